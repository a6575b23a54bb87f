"""Candidate solutions of one model, fitted by shooting on one common footing so that their costs compare."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import ZERO, System, add, forms_of, has_inner_constants, terms_of
from skodesr._fitting.noise import denoise, independent_share, noise_around
from skodesr._fitting.shooting import Fit, Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.model import Solution
from skodesr._search.budget import Budget
from skodesr._search.edits import loosen, simplifications
from skodesr._search.prior import ModelPrior, front, size_of
from skodesr._search.settings import Ranking, Systems
from skodesr._search.systems.costs import Weighing, cost_of, digits_of

Sources = tuple[str, ...]  # of each filling


class Candidate(NamedTuple):
    cost: float
    fit: Fit
    sources: Sources
    shooting: Shooting


class Pool:
    """Its `weighing` says how their misfits count.

    The least fillings that the rules allow are always entered, with the named `constants` as their start.
    """

    def __init__(
        self,
        shooting: Shooting,
        prior: ModelPrior,
        constants: tuple[float, ...],
        weighing: Weighing,
    ) -> None:
        self.shooting, self.model, self.prior, self.weighing = shooting, shooting.model, prior, weighing
        self.candidates: dict[tuple[str, ...], Candidate] = {}
        self.enter_completed(Solution((ZERO,) * len(self.model.holes), constants))

    @property
    def fraction(self) -> float:
        return self.weighing.fraction

    @property
    def best(self) -> Candidate:
        if not self.candidates:
            raise cannot_integrate()
        return min(self.candidates.values(), key=lambda candidate: candidate.cost)

    @property
    def path(self) -> Dataset:
        return self.shooting.path(self.best.fit)

    @property
    def lead(self) -> float:
        """By how many nats per observation the best model fits better than standing still."""
        still = self.shooting.with_model(
            replace(self.model, equations=(ZERO,) * len(self.model.equations), constants=(), holes=())
        )
        gain = still.misfit(still.fit(Solution())) - self.shooting.misfit(self.best.fit)
        return gain / int(self.shooting.counts.sum())

    def enter(
        self, solution: Solution, sources: Sources, near: Fit | None = None, tolerance: float = 0.1
    ) -> None:
        """Fit a solution and keep it. One that starts `near` a fit is dropped early if it cannot win."""
        fillings = self.model.admitted(tuple(map(loosen, solution.fillings)))
        if fillings is None or (price := self.prior.price(self.model, fillings)) == math.inf:
            return
        linear = self.model.is_separable and not any(map(has_inner_constants, fillings))
        if linear and forms_of(fillings) in self.candidates:
            return  # another start finds nothing new
        shooting, hopeless = self.shooting, math.inf
        if near is not None and self.candidates and not self.weighing.smooth:
            best = self.best
            digits = digits_of(shooting, best.fit._replace(solution=solution), self.fraction)
            spare = (best.cost + Systems.MARGIN - price - digits) / self.fraction - shooting.misfit(best.fit)
            growth = math.exp(min(2 * spare / shooting.counts.sum(), 50))
            hopeless = (best.fit.errors.sum() + shooting.floor.sum()) * growth
        elif near is not None:  # a discrepancy may be much larger than the best one's, and still win
            hopeless = Ranking.MOST_DISCREPANCY * (near.errors.sum() + shooting.floor.sum())
        iterations = Systems.ITERATIONS if near is None else Systems.NEAR_ITERATIONS
        fit = shooting.fit(solution._replace(fillings=fillings), near, iterations, hopeless, tolerance)
        cost = cost_of(shooting, fit, self.prior, self.weighing)
        known = self.candidates.get(key := forms_of(fit.fillings))
        if cost < (known.cost if known else math.inf):
            self.candidates[key] = Candidate(cost, fit, known.sources if known else sources, shooting)

    def enter_completed(self, solution: Solution, sources: Sources | None = None) -> None:
        """Enter it with the required terms and, under laws, in each way in which some fillings balance the others."""
        for fillings in self.model.completions(solution.fillings):
            self.enter(
                solution._replace(fillings=fillings), sources or ("search",) * len(fillings), tolerance=1e-3
            )

    def conserving(self, laws: Array, budget: Budget) -> "Pool":
        """The leaders made to conserve totals, and then cleared of the terms that this made needless."""
        shooting = self.shooting.with_model(replace(self.model, laws=laws))
        pool = Pool(shooting, self.prior, self.best.fit.solution.constants, self.weighing)
        for _, fit, sources, _ in self.leaders(4, budget):
            pool.enter_completed(fit.solution, sources)
        with budget.stoppable():
            pool.prune(budget)
        return pool

    def affordable(self, budget: Budget) -> int:
        """How many fits like the best one a stage of the search may make."""
        return max(budget.scaled(Systems.STAGE_WORK / self.shooting.work(self.best.fit.solution)), 3)

    def prune(self, budget: Budget) -> None:
        """Try the best solution without each weak term, and with each curve made simpler, for as long as that gains."""
        before, left = math.inf, 2 * self.affordable(budget)
        while left > 0 and (best := self.best).cost < before - 0.1:
            before = best.cost
            unknowns, first, options = best.fit.solution.unknowns, len(best.fit.solution.constants), []
            sizes = (
                np.abs(unknowns) / best.shooting.uncertainty(best.fit).errors if len(unknowns) else unknowns
            )
            for i, terms in enumerate(map(terms_of, best.fit.fillings)):
                for k, term in enumerate(terms):
                    own, first = sizes[first : first + term.n_constants], first + term.n_constants
                    smaller = (
                        simplifications(term, self.prior.of_hole[i]) if has_inner_constants(term) else [ZERO]
                    )
                    weakest = min(
                        np.nan_to_num(own).min(initial=np.inf), Systems.NEEDED if len(own) > 1 else np.inf
                    )
                    if weakest <= Systems.NEEDED or term.is_scalar:
                        options += [(weakest, i, tidy(add(*terms[:k], s, *terms[k + 1 :]))) for s in smaller]
            for _, i, filling in sorted(options, key=lambda option: option[0])[: (left + 1) // 2]:
                budget.count()
                left -= 1
                self.enter(best.fit.solution.with_filling(i, filling), best.sources, best.fit, 1e-3)

    def replaced(self, candidates: list[Candidate], weighing: Weighing) -> "Pool":
        """With candidates that were ranked elsewhere, on the footing of the best of them."""
        pool = copy.copy(self)
        pool.candidates, pool.weighing = {forms_of(c.fit.fillings): c for c in candidates}, weighing
        pool.shooting = pool.best.shooting
        return pool

    def leaders(self, close: int, budget: Budget | None = None) -> Iterable[Candidate]:
        """The `close` best candidates, and those that no smaller one beats. Under a budget, perhaps only two."""
        ranked = sorted(self.candidates.values(), key=lambda candidate: candidate.cost)
        for rank, candidate in enumerate(front(ranked, [size_of(c.fit.fillings) for c in ranked], close)):
            if rank > 1 and budget and (budget.cut_short or 2 * rank > self.affordable(budget)):
                return
            yield candidate

    def renewed(
        self,
        process_noise: float,
        budget: Budget,
        close: int = Systems.RENEWED,
        also: Iterable[System] = (),
        precise: bool = False,
        prior: ModelPrior | None = None,
    ) -> "Pool":
        """The leaders, refitted with the path and noise of the best. Steps are fine enough for `also` too."""
        data, path, best = self.shooting.data, self.path, self.best.fit
        noise = noise_around(data, path, self.model.likelihoods)
        steps = Steps.enough([best.system], path, noise, stiff=True)
        if also and not steps.implicit:
            steps = Steps.enough([best.system, *also], path, noise)
        shooting = Shooting(self.model, data, path, noise, process_noise, steps.times(1 + precise))
        fraction = max(independent_share(data, path, noise), Systems.LEAST_FRACTION)
        renewed = Pool(shooting, prior or self.prior, best.solution.constants, Weighing(fraction))
        for _, fit, sources, _ in self.leaders(close, budget):
            renewed.enter(fit.solution, sources, tolerance=1e-3 if precise else 0.1)
        return renewed if renewed.candidates else self

    def on(self, data: Dataset, count: Callable[[], None]) -> "Pool":
        """The leaders, refitted on more data than the search saw. `count` is called before each long step."""
        count()
        noise, process_noise, same = self.shooting.noise, self.shooting.process_noise, self.shooting.data.t
        if np.array_equal(data.t, same):
            path, steps = data.with_states(self.path.x), self.shooting.steps
        else:
            path = denoise(data, self.model.velocities)[0]
            steps = Steps.enough([self.best.fit.system], path, noise, stiff=True)
        shooting = Shooting(self.model, data, path, noise, process_noise, steps)
        larger = Pool(shooting, self.prior, self.best.fit.solution.constants, self.weighing)
        for _, (solution, *_), sources, _ in self.leaders(4):
            near = None
            for looser in (
                q for q in Systems.LADDER[1::2] if q > process_noise
            ):  # or a chaotic fit would be lost
                count()
                fit = shooting.with_process_noise(looser).fit(solution, near)
                solution, near = (fit.solution, fit) if np.isfinite(fit.errors).all() else (solution, near)
            count()
            larger.enter(solution, sources, near)
        return larger


def cannot_integrate(what: str = "No model that obeys known=, require=, forbid= and conserve=") -> ValueError:
    return ValueError(
        f"{what} can be integrated along the data. Check that their terms are defined there, and that known "
        "constants are in the data's units."
    )
