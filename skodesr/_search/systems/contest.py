"""Candidate systems, fitted by shooting on one common footing so that their costs compare."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.runs import Runs
from skodesr._expressions.tree import ZERO, System, add, forms_of, has_inner_constants, terms_of
from skodesr._fitting.noise import denoise, independent_share, noise_around
from skodesr._fitting.shooting import Fit, Shooter, substeps_for
from skodesr._search.budget import Budget
from skodesr._search.prior import Prior, front, size_of
from skodesr._search.systems.conservation import balanced, completions, ties

_MARGIN = 12.0  # nats above the best, beyond which a fit is abandoned

Entry = tuple[System, tuple[str, ...]]  # a system, and the source of each equation


class Candidate(NamedTuple):
    cost: float
    fit: Fit
    sources: tuple[str, ...]  # one per equation
    shooter: Shooter


class Contest:
    """A candidate costs its price plus `trust` times its misfit.

    The least system that the rules allow is always entered, so there is a best candidate. With `laws`, as
    in conservation.py, every candidate conserves their totals.
    """

    def __init__(self, shooter: Shooter, prior: Prior, trust: float = 1.0, laws: Array | None = None) -> None:
        self.shooter, self.prior, self.trust, self.laws = shooter, prior, trust, laws
        self.candidates: dict[tuple[str, ...], Candidate] = {}
        self._states = range(shooter.runs.n_states)
        self.enter_conserving(tuple(prior.rule(i).completed(ZERO) for i in self._states))

    @property
    def best(self) -> Candidate:
        if not self.candidates:
            raise ValueError(
                "No model that obeys known=, require=, forbid= and conserve= can be integrated along the data. "
                "Check that their terms are defined there, and that known constants are in the data's units."
            )
        return min(self.candidates.values(), key=lambda candidate: candidate.cost)

    @property
    def path(self) -> Runs:
        return self.shooter.path(self.best.fit)

    @property
    def lead(self) -> float:
        """By how many nats per observation the best model fits better than standing still."""
        still = self.shooter.misfit(self.shooter.fit((ZERO,) * len(self._states)))
        return (still - self.shooter.misfit(self.best.fit)) / int(self.shooter.counts.sum())

    def ties(self, system: System) -> Array | None:
        return None if self.laws is None else ties(system, self.laws)

    def _price(self, system: System) -> float:
        directions = self.ties(system)
        tied = 0 if directions is None else len(directions) - directions.shape[1]
        return self.prior.system_price(system) - self.prior.constants_price(tied)

    def enter(
        self, system: System, sources: tuple[str, ...], near: Fit | None = None, tolerance: float = 0.1
    ) -> None:
        """Fit a system and keep it. One that starts `near` a fit is dropped early if it cannot win."""
        self._keep(self._fitted(system, sources, near, tolerance))

    def enter_all(
        self, entries: Iterable[Entry], budget: Budget, near: Fit | None = None, tolerance: float = 0.1
    ) -> None:
        """As `enter`, but no fit knows of the others, so that they may run side by side."""
        tasks = [partial(self._fitted, system, sources, near, tolerance) for system, sources in entries]
        for candidate in [task() for task in tasks]:
            self._keep(candidate)

    def _keep(self, candidate: Candidate | None) -> None:
        if candidate is not None:
            known = self.candidates.get(key := forms_of(candidate.fit.system))
            if candidate.cost < (known.cost if known else math.inf):
                self.candidates[key] = candidate._replace(sources=(known or candidate).sources)

    def _fitted(
        self, system: System, sources: tuple[str, ...], near: Fit | None, tolerance: float
    ) -> Candidate | None:
        if self.laws is not None and not (system := balanced(system, self.laws) or ()):
            return None
        shooter, price, hopeless = self.shooter, self._price(system), math.inf
        if price == math.inf:
            return None
        if forms_of(system) in self.candidates and not any(map(has_inner_constants, system)):
            return None  # without inner constants, another start finds nothing new
        if near is not None:
            best = self.best
            spare = (best.cost + _MARGIN - price) / self.trust - shooter.misfit(best.fit)
            growth = math.exp(min(2 * spare / shooter.counts.sum(), 50))
            hopeless = (best.fit.errors.sum() + shooter.floor.sum()) * growth
        fit = shooter.fit(
            system, near, 30 if near is None else 15, hopeless, tolerance, ties=self.ties(system)
        )
        pinned = tuple(self.prior.rule(i).pinned(equation) for i, equation in enumerate(fit.system))
        if pinned != fit.system:
            return self._fitted(pinned, sources, near, tolerance)
        return Candidate(self.trust * shooter.misfit(fit) + self._price(fit.system), fit, sources, shooter)

    def enter_conserving(self, system: System, sources: tuple[str, ...] | None = None) -> None:
        """Enter a system and, under laws, those in which some of its equations balance the others."""
        free = [i for i in self._states if self.prior.rule(i).known is None]
        for variant in (system, *(() if self.laws is None else completions(system, self.laws, free))):
            variant = tuple(self.prior.rule(i).completed(equation) for i, equation in enumerate(variant))
            self.enter(variant, sources or ("search",) * len(system), tolerance=1e-3)

    def conserving(self, laws: Array) -> "Contest":
        """The leaders made to conserve totals, and then cleared of the terms that this made needless."""
        contest = Contest(self.shooter, self.prior, self.trust, laws)
        for _, fit, sources, _ in self.leaders(4):
            contest.enter_conserving(fit.system, sources)
        contest.prune()
        return contest

    def prune(self, count: Callable[[], None] = lambda: None) -> None:
        """Try the best system without each of its terms, for as long as that gains. `count` is called each time."""
        before = math.inf
        while (best := self.best).cost < before:
            before, system = best.cost, best.fit.system
            for i, equation in enumerate(system):
                terms = terms_of(equation)
                for k in range(
                    len(terms) if equation.n_constants and self.prior.rule(i).known is None else 0
                ):
                    count()
                    shorter = (*system[:i], add(*terms[:k], *terms[k + 1 :]), *system[i + 1 :])
                    self.enter(shorter, best.sources, best.fit, 1e-3)

    def replaced(self, candidates: list[Candidate]) -> "Contest":
        """With candidates that were ranked elsewhere, on the footing of the best of them."""
        contest = copy.copy(self)
        contest.candidates = {forms_of(c.fit.system): c for c in candidates}
        contest.shooter = contest.best.shooter
        return contest

    def leaders(self, close: int) -> list[Candidate]:
        """The `close` best candidates, and those that no smaller one beats."""
        ranked = sorted(self.candidates.values(), key=lambda candidate: candidate.cost)
        return front(ranked, [size_of(candidate.fit.system) for candidate in ranked], close)

    def renewed(
        self,
        slack: float,
        budget: Budget,
        close: int = 5,
        also: Iterable[System] = (),
        precise: bool = False,
        prior: Prior | None = None,
    ) -> "Contest":
        """The leaders, refitted with the path and noise of the best. Steps are fine enough for `also` too."""
        runs, path = self.shooter.runs, self.path
        noise = noise_around(runs, path)
        substeps = np.max(
            [substeps_for(system, path, noise) for system in (self.best.fit.system, *also)], axis=0
        )
        shooter = Shooter(runs, path, noise, slack, substeps * (2 if precise else 1))
        renewed = Contest(
            shooter,
            prior or self.prior,
            independent_share(runs, path, noise, sum(e.n_constants for e in self.best.fit.system)),
        )
        entries = [(fit.system, sources) for _, fit, sources, _ in self.leaders(close)]
        renewed.enter_all(entries, budget, tolerance=1e-3 if precise else 0.1)
        return renewed

    def on(self, runs: Runs, count: Callable[[], None]) -> "Contest":
        """The leaders, refitted on more data than the search saw. `count` is called before each long step."""
        count()
        path, noise = denoise(runs)
        substeps = substeps_for(self.best.fit.system, path, noise)
        larger = Contest(Shooter(runs, path, noise, self.shooter.slack, substeps), self.prior, self.trust)
        for _, fit, sources, _ in self.leaders(4):
            count()
            larger.enter(fit.system, sources)
        return larger
