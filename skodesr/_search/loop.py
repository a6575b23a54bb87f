"""The one loop of every search.

A `Plan` is three tables of named rows. Its *course* is a list of stages and steps. A stage holds *starts*, each of
which fills the pool of a new attempt; the likeliest attempt goes on. A step changes that attempt's pool. Within an
attempt, rounds of *moves* improve the pool. The process noise is lowered when they stall, and they end when they
stall at the lowest, or when the work is spent. The *closing* rows then finish the attempt.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from skodesr._search.budget import Budget
from skodesr._search.pool import Candidate, P, Pool, losing_overflows

A = TypeVar("A", bound="Attempt[Any]")


def _always(_: object) -> bool:
    return True


class Row(NamedTuple):
    """A start, a move or a step. `Settings.without` switches one off by its name."""

    name: str
    run: Callable[[Any], None]  # on an attempt
    wanted: Callable[[Any], bool] = _always  # asked of that attempt; for a start, of the likeliest one so far
    essential: bool = False  # whether it runs even when time is up

    def applies(self, attempt: Attempt[Any]) -> bool:
        return self.name not in attempt.settings.without and self.wanted(attempt)


class Plan(NamedTuple):
    course: Sequence[Sequence[Row] | Row]
    moves: Sequence[Row]
    closing: Sequence[Row] = ()


class Attempt(ABC, Generic[P]):
    """One line of search, and all that it changes. So several may run at once."""

    pool: Pool[P]  # once a start has made it

    def __init__(self, plan: Plan, budget: Budget, rng: np.random.Generator) -> None:
        self.plan, self.budget, self.settings, self.rng = plan, budget, budget.settings, rng
        self.earlier: Self | None = None  # the likeliest attempt before this one
        self.history: dict[object, Candidate] = {}  # the leaders of every round
        self.exhausted = False  # whether it would have gone on with more effort
        self._begin()

    def _begin(self) -> None:
        self.ladder: Sequence[float] = ()  # the process noises that a start leaves to the moves
        self.rung = self.turn = 0
        self.gain = self.spent = 0.0  # of this round; and the work so far
        self.stalled = self.settings.loop.stalled

    def fresh(self, seed: int | np.random.Generator) -> Self:
        other = copy.copy(self)
        other.earlier = self if self.has_pool else None
        other.rng, other.history = np.random.default_rng(seed), {}
        vars(other).pop("pool", None)
        other._begin()
        return other

    @property
    def has_pool(self) -> bool:
        return "pool" in vars(self) and bool(self.pool.candidates)

    @property
    def is_last_rung(self) -> bool:
        return self.rung == len(self.ladder) - 1

    @property
    def has_work_left(self) -> bool:
        return True

    @abstractmethod
    def renew(self) -> bool:
        """Weigh the values by the best fit, at this rung or a later one. False if the moves should end instead."""

    def likeliest(self, others: Sequence[Self]) -> Self:
        """Of this attempt, which may have no pool yet, and the `others`, which have."""
        return others[-1]

    def improve(self) -> None:
        loop = self.settings.loop
        for turn in range(loop.rounds + self.budget.scaled(loop.rounds) if self.ladder else 0):
            self.budget.count()
            self.turn = turn
            if not self.has_work_left:
                break
            if not self.renew():
                return
            self.gain = 0.0
            for move in self.plan.moves:
                if move.applies(self):
                    before = self.pool.best.cost if self.has_pool else math.inf
                    count = self.pool.problem.count
                    with losing_overflows(), self.watching(move.name):
                        move.run(self)
                    self.gain += (
                        before - self.pool.best.cost if self.pool.problem.count == count else math.inf
                    )
            if self.is_last_rung and self.gain < self.stalled:
                return
            if not self.is_last_rung and self.gain < loop.fast:
                self.rung += 1
        self.exhausted |= bool(self.ladder)

    @property
    def leading_form(self) -> object:
        return self.pool.best.fit.key if self.has_pool else None

    @contextmanager
    def watching(self, name: str) -> Iterator[None]:
        """Report the rule of that name as decisive if the block changes the leader."""
        before = self.leading_form
        yield
        if self.leading_form != before:
            self.settings.on_decisive(name)

    def optional(self, name: str, stage: Callable[[], object]) -> None:
        """Run a stage within a row, unless it is switched off."""
        if name not in self.settings.without:
            with self.watching(name):
                stage()

    def do(self, row: Row) -> None:
        if row.essential:
            self.budget.essential(partial(row.run, self))
        else:
            with self.budget.stoppable(), losing_overflows():
                self.budget.count()
                row.run(self)

    def close(self) -> None:
        for row in self.plan.closing:
            if self.has_pool and row.applies(self):
                with self.watching(row.name):
                    self.do(row)


def attempted(attempt: A, start: Row) -> A:
    """Begun by a start, improved and closed. It has no pool if the start found nothing."""
    attempt.do(start)
    if attempt.has_pool:
        with attempt.budget.stoppable(), losing_overflows():
            attempt.improve()
        attempt.close()
    return attempt


def search(best: A) -> A:
    """Follow an attempt's plan. Only if no start finds anything is the result without a pool."""
    budget, rng = best.budget, best.rng
    for entry in best.plan.course:
        if isinstance(entry, Row):
            if best.has_pool and entry.applies(best):
                with best.watching(entry.name):
                    best.do(entry)
            continue
        starts = [start for start in entry if start.applies(best)]
        seeds = rng.integers(2**63, size=len(starts)).tolist()
        tasks = [
            partial(attempted, best.fresh(seed), start) for start, seed in zip(starts, seeds, strict=True)
        ]
        attempts: list[A] = []
        if best.has_pool:
            with budget.stoppable():
                attempts = budget.each(tasks)
        else:
            attempts = [task() for task in tasks]
        history, exhausted = dict(best.history), best.exhausted
        for attempt in attempts:
            attempt.budget = budget  # which another process had copied
            history |= attempt.history
            exhausted |= attempt.exhausted
        if found := [attempt for attempt in attempts if attempt.has_pool]:
            before = best.leading_form
            best = best.likeliest(found)
            if best.leading_form != before:
                best.settings.on_decisive(starts[attempts.index(best)].name)
        best.history, best.exhausted = history, exhausted
    budget.exhausted |= best.exhausted
    return best
