"""Candidates that are fitted to one problem and weighed alike, so that their costs compare."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._search.budget import Budget
from skodesr._search.cost import Pricing, Weighing, cost
from skodesr._search.prior import front, size_of

P = TypeVar("P", bound=Problem)
Sources = tuple[str, ...]  # of each filling
STANDARD: Sources = ("standard",)  # of a whole model that the catalogue offered


@contextmanager
def losing_overflows() -> Iterator[None]:
    """Leave the block if a hopeless form's numbers are too wild for linear algebra. Any other error is a fault."""
    try:
        yield
    except (np.linalg.LinAlgError, ArithmeticError):
        pass
    except (ValueError, RuntimeError) as error:  # SciPy has no classes of its own for these
        if not re.search("infs or NaNs|not finite|exactly singular", str(error)):
            raise


class Candidate(NamedTuple):
    cost: float
    fit: Fit
    problem: Any  # the pool's, unless the candidate needs other steps or another process noise
    sources: Sources

    def source(self, edited: bool) -> str:
        """As `candidates_` gives it. Unless the search has `edited` forms, every one is the network's."""
        if not self.fit.model.holes:
            return "standard" if self.sources else "given"
        return "search" if edited and set(self.sources) != {"network"} else "network"


class Pool(Generic[P]):
    def __init__(self, problem: P, pricing: Pricing, weighing: Weighing) -> None:
        self.problem, self.pricing, self.weighing = problem, pricing, weighing
        self.settings = pricing.settings.loop
        self.candidates: dict[object, Candidate] = {}
        self._penalties: dict[object, dict[str, float]] = {}
        self.expanded: dict[object, float] = {}  # for the moves: the cost at which each key last had its turn

    @property
    def best(self) -> Candidate:
        return min(self.candidates.values(), key=lambda candidate: candidate.cost)

    def ranked(self) -> list[Candidate]:
        return sorted(self.candidates.values(), key=lambda candidate: candidate.cost)

    def leaders(self, close: int) -> list[Candidate]:
        """The `close` best candidates, and those that no smaller one beats."""
        ranked = self.ranked()
        return front(ranked, [size_of(c.fit.fillings) + len(c.fit.population.spreads) for c in ranked], close)

    def affordable(self, budget: Budget) -> int:
        """How many fits like the best one a move may make."""
        return max(budget.scaled(self.settings.move_work / self.problem.work(self.best.fit)), 3)

    def enter(
        self,
        start: Fit,
        sources: Sources | None = None,
        parent: Candidate | None = None,
        rounds: int = 3,
        tolerance: float = 0.1,
    ) -> Candidate | None:
        """Fit a start, and return the pool's candidate of that form. One that fails is only a lost candidate.

        An edit of a `parent` is abandoned early if it cannot come near that.
        """
        problem = self.problem
        if (fillings := start.model.admitted(start.fillings)) is None:
            return None
        if fillings is not start.fillings:
            start = start.with_fillings(fillings)
        if start.key in self.candidates and problem.has_one_optimum(start):
            return self.candidates[start.key]
        if (price := self.pricing.price(problem, start)) == math.inf:
            return None
        hopeless = math.inf if parent is None else self._hopeless(start, price, parent)
        iterations = self.settings.iterations if parent is None else self.settings.near_iterations
        with losing_overflows():
            fit = problem.fit(start, iterations, rounds, hopeless, tolerance)
            spreads = fit.population.spreads
            if len(spreads) and fit.misfit > hopeless + 2 * self.settings.margin / self.weighing.share:
                return None  # which saves judging it
            if self.pricing.chooses_effects and (idle := spreads < self.settings.least_effect).any():
                return self.enter(fit.with_effects(~idle), sources, None, 1, tolerance)
            return self.keep(fit, sources)
        return None

    def _hopeless(self, start: Fit, price: float, parent: Candidate) -> float:
        """The misfit above which an edit loses to its parent by the margin."""
        problem, before = self.problem, parent.fit
        if self.weighing.smooth:  # a discrepancy may be much larger than the parent's, and still win
            return before.misfit + 0.5 * problem.count * math.log(self.settings.most_discrepancy)
        digit = -0.5 * math.log(min(max(before.unexplained.mean(), 1e-300), 1.0))
        added = digit * (len(start.population.loadings) - len(before.population.loadings))
        spare = self.settings.margin + self.pricing.price(problem, before) - price - added
        return before.misfit + spare / self.weighing.share

    def keep(self, fit: Fit, sources: Sources | None = None, problem: P | None = None) -> Candidate | None:
        """A finished fit, perhaps to another `problem` of the same values, unless its form has a better one."""
        problem = problem or self.problem
        penalties = self.pricing.penalties(problem, fit, self.weighing.share) if fit.misfit < math.inf else {}
        own = cost(problem, fit, self.pricing, self.weighing, penalties)
        self._report_decisive(fit, own, penalties)
        known = self.candidates.get(fit.key)
        if own < (known.cost if known else math.inf) and not self._refuses(problem, fit, own):
            self._penalties[fit.key] = penalties
            sources = known.sources if known else sources or ("search",) * len(fit.fillings)
            self.candidates[fit.key] = Candidate(own, fit, problem, sources)
        return self.candidates.get(fit.key)

    def _refuses(self, problem: P, fit: Fit, own_cost: float) -> bool:
        settings = self.pricing.settings
        for refusal in self.pricing.refusals:
            if refusal.name not in settings.without and refusal.applies(problem, fit):
                if not self.candidates or own_cost < self.best.cost:
                    settings.on_decisive(refusal.name)
                return True
        return False

    def _report_decisive(self, fit: Fit, own: float, penalties: dict[str, float]) -> None:
        """Name each penalty without which a new fit and the leader would change places."""
        if not self.candidates or (leader := self.best).fit.key == fit.key:
            return
        theirs = self._penalties.get(leader.fit.key, {})
        for name in {*penalties, *theirs}:
            is_ahead = own - penalties.get(name, 0.0) < leader.cost - theirs.get(name, 0.0)
            if is_ahead != (own < leader.cost):
                self.pricing.settings.on_decisive(name)

    def on(
        self,
        problem: P,
        weighing: Weighing,
        candidates: Iterable[Candidate],
        budget: Budget,
        rounds: int = 4,
        tolerance: float = 0.1,
    ) -> "Pool[P]":
        """Those `candidates`, refitted to another problem: two at least. The same pool if none can be."""
        pool = Pool(problem, self.pricing, weighing)
        for rank, candidate in enumerate(candidates):
            if rank > 1 and pool.candidates and (budget.cut_short or 2 * rank > self.affordable(budget)):
                break
            pool.enter(candidate.fit.unfitted(), candidate.sources, None, rounds, tolerance)
        return pool if pool.candidates else self

    def reweighed(self, weighing: Weighing, problem: P | None = None) -> "Pool[P]":
        """The same fits, weighed otherwise."""
        pool = Pool(problem or self.problem, self.pricing, weighing)
        for candidate in self.candidates.values():
            pool.keep(candidate.fit, candidate.sources, problem or candidate.problem)
        return pool if pool.candidates else self
