"""The prior of a system: the prices of its forms, of its population, and of what it does."""

import copy
import math
from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import PRICES
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, ZERO, split, terms_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.run_statistics import departure
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Pricing
from skodesr._search.experiments import prices as population
from skodesr._search.experiments.terms import Roles
from skodesr._search.prior import ModelPrior, Prior, written_price
from skodesr._search.settings import Settings


class SystemPricing(Pricing):
    """For rescaled models of the `data`. `searched` is the user's own, with holes where the search is to fill it."""

    def __init__(
        self,
        searched: Model,
        data: Dataset,
        parsimony: float,
        operators: Collection[str],
        settings: Settings,
        chooses_effects: bool,
        knowledge: Knowledge,
    ) -> None:
        self.searched, self.data, self.parsimony, self.operators = searched, data, parsimony, operators
        self.settings, self.chooses_effects, self.has_guesses = (
            settings,
            chooses_effects,
            bool(knowledge.guesses),
        )
        self.count, self.catalogue = int(np.isfinite(data.x).sum()), knowledge.catalogue
        scales = np.ones(len(searched.sizes))
        self.whole = Prior(scales, self.count, parsimony, PRICES, settings, rates=True)  # for whole models
        self._priors: dict[tuple[int, int], ModelPrior] = {}
        self._roles: dict[int, Roles] = {}
        self._written: dict[object, float] = {}

    def restricted(self, operators: Collection[str]) -> "SystemPricing":
        other = copy.copy(self)
        other.operators, other._priors = {*self.operators} & {*operators}, {}
        return other

    def prior(self, model: Model) -> ModelPrior:
        if (key := (len(model.equations), len(model.holes))) not in self._priors:
            data = self.data
            amounts = data.n_measured > 2 and bool(data.never_negative.all()) and not data.u.size
            self._priors[key] = ModelPrior(
                model, self.count, self.parsimony, self.operators, self.settings, amounts
            )
        return self._priors[key]

    def roles(self, model: Model) -> Roles:
        if (n := len(model.equations)) not in self._roles:
            self._roles[n] = Roles.of(model, self.data)
        return self._roles[n]

    def price(self, problem: Shooting, fit: Fit) -> float:
        model = fit.model
        total = self.prior(model).price(model, fit.fillings) if model.holes else self._given_price(fit)
        if len(model.lags) > len(self.searched.lags):
            total += self.parsimony * self.settings.experiments.lag
        if not fit.population.is_flat:
            total += self.parsimony * population.choices(problem, fit, self.settings)
        return float(total)

    def _given_price(self, fit: Fit) -> float:
        """That of a whole model, as if the search had written what it adds to the user's own."""
        if fit.model.label.name:
            allowed = self.catalogue is None or self.catalogue.obeys(
                fit.model.original or fit.model, fit.solution.constants
            )
            return self.whole.standard_price(fit.model) if allowed else math.inf
        if not self.has_guesses:
            return 0.0
        if fit.model.key not in self._written:
            searched, total = self.searched, 0.0
            blank = tuple(ONE if hole.equation is None else ZERO for hole in searched.holes)
            known = Solution(blank, (1.1,) * len(searched.constants))
            for model, solution, sign in (
                (fit.model, fit.solution, 1),
                (searched, known, -bool(searched.holes)),
            ):
                scales = np.ones(len(model.sizes))
                prior = Prior(scales, self.count, self.parsimony, PRICES, self.settings, rates=True)
                given = replace(model.original or model, laws=None)
                total += sign * written_price(given, solution, prior, len(model.velocities))
            total += sum(self.whole.price(filling) + self.whole.normaliser for filling in blank)
            self._written[fit.model.key] = total
        return self._written[fit.model.key]

    def penalties(self, problem: Shooting, fit: Fit, share: float) -> dict[str, float]:
        if not fit.population.is_flat:
            roles = self.roles(fit.model)
            found = population.implausibility(problem, fit, roles, self.settings, bool(self.searched.holes))
            found = {name: self.parsimony * value for name, value in found.items()}
            offered = fit.model.holes or (self.searched.holes and fit.model.label.hidden)
            if offered and problem.process_noise == WHOLE_RUNS and sum(found.values()) < math.inf:
                steered = departure(problem, fit) / self.settings.experiments.steered
                found["steered"] = 0.5 * share * problem.count * math.log(np.clip(steered, 1, 1e3))
            return found
        if not self.searched.holes:
            return {}
        found = self._implausibility(problem, fit) | {"flows": -self._flows(fit)}
        return {name: self.parsimony * value for name, value in found.items()}

    def _implausibility(self, problem: Shooting, fit: Fit) -> dict[str, float]:
        """The price of rates that no measured system has, whatever their form."""
        prices, n, states = self.settings.prices, problem.data.n_measured, fit.states[::4]
        if problem.data.n_states > n:
            return {}
        still = sum(
            rate.form == "0" and moves for rate, moves in zip(fit.system, _moving(problem), strict=True)
        )
        points = np.concatenate([states, problem.segments.inputs[::4]], axis=1)
        points = points.transpose(1, 0, 2).reshape(-1, states[:, 0].size)
        points = points[:, :: max(points.shape[1] // 30, 1)]
        emptied = np.repeat(points[:, None], n + 1, axis=1)
        emptied[np.arange(n), np.arange(n)] = 0.0
        rates = evaluate(fit.system, emptied.reshape(len(points), -1)).reshape(n, n + 1, -1)
        usual = np.abs(rates[:, n]).mean(axis=1, keepdims=True)
        draining = (rates[np.arange(n), np.arange(n)] < -0.02 * usual).mean(axis=1) > 0.2
        return {
            "standing still": prices.standing_still * still,
            "draining": prices.from_nothing * np.sum(draining & problem.data.never_negative),
        }

    def _flows(self, fit: Fit) -> float:
        """What is saved where a term leaves one state as fast as it enters another, in the user's units."""
        rates: dict[str, list[float]] = {}
        for hole, filling in zip(fit.model.holes, fit.fillings, strict=True):
            for coefficient, body in map(split, terms_of(filling) if hole.equation is not None else ()):
                if body.form != "1":
                    rates.setdefault(body.form, []).append(coefficient.value * hole.output)
        saved = 0.0
        for values in rates.values() if fit.model.laws is None else ():
            gaps = [abs(a + b) / (abs(a) + abs(b)) for a, b in combinations(values, 2) if a * b < 0]
            saved += max(math.log(self.settings.prices.flow / (min(gaps, default=1.0) + 0.01)), 0.0)
        return saved


def _moving(problem: Shooting) -> Array:
    """Whether each measured state changes within its runs by far more than its noise."""
    if "moving" not in vars(problem):
        path = problem.grid.guess[:, : problem.data.n_measured]
        highest = np.maximum.reduceat(path.max(axis=0), problem.firsts, 1)
        ranges = highest - np.minimum.reduceat(path.min(axis=0), problem.firsts, 1)
        steps = [np.diff(column[np.isfinite(column)]) for column in problem.data.measured.T]
        rises = np.array([abs(np.sign(s).mean()) * np.sqrt(len(s)) for s in steps])
        deviations = np.sqrt(problem.observations.variances.mean(axis=0))[: len(rises)]
        vars(problem)["moving"] = (rises > 1.7) | (ranges.max(axis=1) > 6 * deviations)
    return np.asarray(vars(problem)["moving"])
