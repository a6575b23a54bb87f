"""Candidates that are fitted to the same values and weighed alike, so that their costs compare."""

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
from skodesr._search.pareto import front, size_of

P = TypeVar("P", bound=Problem)
# Where each filling came from: "search" or "network". A whole model that the user gave has no sources.
Sources = tuple[str, ...]
STANDARD: Sources = ("standard",)  # Those of a whole model that the catalogue offered.
_LEAST_FITS = 3  # A move may make so many fits, however dear they are.


@contextmanager
def losing_overflows() -> Iterator[None]:
    """Leave the block if a hopeless form's numbers are too wild for linear algebra. Any other error is a fault."""
    try:
        yield
    except (np.linalg.LinAlgError, ArithmeticError):
        pass
    except (ValueError, RuntimeError) as error:
        # SciPy has no classes of its own for these errors.
        if not re.search("infs or NaNs|not finite|exactly singular", str(error)):
            raise


class Candidate(NamedTuple):
    cost: float
    fit: Fit
    problem: Any  # It is the pool's, unless the candidate needs other steps or another noise.
    sources: Sources

    def source(self, edited: bool) -> str:
        """Return the source that `candidates_` shows. Unless the search has `edited` forms, all are the network's."""
        if not self.fit.model.holes:
            return "standard" if self.sources else "given"
        return "search" if edited and set(self.sources) != {"network"} else "network"


class Pool(Generic[P]):
    """It keeps the best fit of each form, under that fit's key."""

    def __init__(self, problem: P, pricing: Pricing, weighing: Weighing) -> None:
        self.problem = problem
        self.pricing = pricing
        self.weighing = weighing
        self.settings = pricing.settings.loop
        self.candidates: dict[object, Candidate] = {}

    @property
    def best(self) -> Candidate:
        return min(self.candidates.values(), key=lambda candidate: candidate.cost)

    def ranked(self) -> list[Candidate]:
        return sorted(self.candidates.values(), key=lambda candidate: candidate.cost)

    def leaders(self, close: int) -> list[Candidate]:
        """Return the `close` best candidates, and each other one that is smaller than all better ones."""
        ranked = self.ranked()
        sizes = [
            size_of(candidate.fit.fillings) + len(candidate.fit.population.spreads) for candidate in ranked
        ]
        return front(ranked, sizes, close)

    def affordable(self, budget: Budget) -> int:
        """Return how many fits like the best one a move may make."""
        return max(budget.scaled(self.settings.move_work / self.problem.work(self.best.fit)), _LEAST_FITS)

    def enter(
        self,
        start: Fit,
        sources: Sources | None = None,
        parent: Candidate | None = None,
        rounds: int = 3,
        tolerance: float = 0.1,
    ) -> Candidate | None:
        """Fit a start, and return the pool's candidate of that form. A start that fails is only a lost candidate.

        An edit of a `parent` is abandoned early if it cannot come near that.
        """
        problem = self.problem
        fillings = start.model.admitted(start.fillings)
        if fillings is None:
            return None
        if fillings is not start.fillings:
            start = start.with_fillings(fillings)
        if start.key in self.candidates and problem.has_one_optimum(start):
            return self.candidates[start.key]
        price = self.pricing.price(problem, start)
        if price == math.inf:
            return None

        hopeless = math.inf if parent is None else self._hopeless_misfit(start, price, parent)
        iterations = self.settings.iterations if parent is None else self.settings.near_iterations
        with losing_overflows():
            fit = problem.fit(start, iterations, rounds, hopeless, tolerance)
            spreads = fit.population.spreads
            if len(spreads) and fit.misfit > hopeless + 2 * self.settings.margin / self.weighing.share:
                return None
            is_idle = spreads < self.settings.least_effect
            if self.pricing.chooses_effects and is_idle.any():
                return self.enter(fit.with_effects(~is_idle), sources, None, 1, tolerance)
            return self.keep(fit, sources)
        return None

    def _hopeless_misfit(self, start: Fit, price: float, parent: Candidate) -> float:
        """Return the misfit above which an edit of that `price` loses to its parent by the margin."""
        before = parent.fit
        per_constant = -0.5 * math.log(min(max(before.unexplained.mean(), 1e-300), 1.0))
        n_added = len(start.population.loadings) - len(before.population.loadings)
        leeway = (
            self.settings.margin + self.pricing.price(self.problem, before) - price - per_constant * n_added
        )
        return before.misfit + leeway / self.weighing.share

    def keep(self, fit: Fit, sources: Sources | None = None, problem: P | None = None) -> Candidate | None:
        """Take a finished fit, unless it is refused or its form has a better one. Return that form's candidate.

        The fit may be to another `problem` of the same values.
        """
        problem = problem or self.problem
        own_cost = cost(problem, fit, self.pricing, self.weighing)
        known = self.candidates.get(fit.key)
        if own_cost < (known.cost if known else math.inf) and not self._refuses(problem, fit, own_cost):
            sources = known.sources if known else sources or ("search",) * len(fit.fillings)
            self.candidates[fit.key] = Candidate(own_cost, fit, problem, sources)
        return self.candidates.get(fit.key)

    def insist(self, fit: Fit, sources: Sources, problem: P) -> None:
        """Take a fit even if it is refused, for a pool that would otherwise have no answer."""
        self.candidates[fit.key] = Candidate(
            cost(problem, fit, self.pricing, self.weighing), fit, problem, sources
        )

    def _refuses(self, problem: P, fit: Fit, own_cost: float) -> bool:
        settings = self.pricing.settings
        for refusal in self.pricing.refusals:
            if refusal.name not in settings.without and refusal.applies(problem, fit):
                if not self.candidates or own_cost < self.best.cost:
                    settings.on_decisive(refusal.name)
                return True
        return False

    def on(
        self,
        problem: P,
        weighing: Weighing,
        candidates: Iterable[Candidate],
        budget: Budget,
        rounds: int = 4,
        tolerance: float = 0.1,
    ) -> "Pool[P]":
        """Return a pool of those `candidates`, refitted to another problem; or this pool, if none of them can be.

        The first two are always tried, and the others as far as time and work allow.
        """
        pool = Pool(problem, self.pricing, weighing)
        for rank, candidate in enumerate(candidates):
            if rank > 1 and pool.candidates and (budget.cut_short or 2 * rank > self.affordable(budget)):
                break
            pool.enter(candidate.fit.unfitted(), candidate.sources, None, rounds, tolerance)
        return pool if pool.candidates else self

    def reweighed(self, weighing: Weighing, problem: P | None = None) -> "Pool[P]":
        """Return a pool of the same fits, weighed otherwise."""
        pool = Pool(problem or self.problem, self.pricing, weighing)
        for candidate in self.candidates.values():
            pool.keep(candidate.fit, candidate.sources, problem or candidate.problem)
        return pool if pool.candidates else self
