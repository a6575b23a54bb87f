"""The prior of a system: the prices of its forms, and of its hidden states, effects and lags."""

import copy
import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import PRICES
from skodesr._expressions.tree import ONE, ZERO, constant
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Pricing
from skodesr._search.prior import ModelPrior, Prior, written_price
from skodesr._search.settings import Settings
from skodesr._search.systems.latent.prices import has_idle_state, latent_price
from skodesr._search.systems.latent.terms import VariableRoles
from skodesr._search.systems.refusals import REFUSALS
from skodesr._search.systems.seeding import seeds_of


class Preferences(NamedTuple):
    """What the estimator's parameters say of the prior."""

    parsimony: float
    operators: Collection[str]
    settings: Settings
    # If not, the only constants that differ by run are those that the user named.
    chooses_effects: bool = False


class SystemPricing(Pricing):
    """It prices rescaled models of the `data`. `searched` is the user's own, with holes for the search to fill."""

    def __init__(
        self, searched: Model, data: Dataset, knowledge: Knowledge, preferences: Preferences
    ) -> None:
        self.searched = searched
        self.data = data
        self.parsimony = preferences.parsimony
        self.operators = preferences.operators
        self.settings = preferences.settings
        self.chooses_effects = preferences.chooses_effects
        self.catalogue = knowledge.catalogue
        self.count = int(np.isfinite(data.x).sum())
        self.whole = self._prior_of_whole(searched)
        if searched.holes:
            # A model that the user gives alone is fitted whatever it does.
            self.refusals = REFUSALS
        self._has_guesses = bool(knowledge.guesses)
        self._priors: dict[tuple[int, int], ModelPrior] = {}
        self._roles: dict[int, VariableRoles] = {}
        self._written_prices: dict[object, float] = {}

    def _prior_of_whole(self, model: Model) -> Prior:
        """Return the prior for models that were written down whole, which may hold any operator."""
        return Prior(np.ones(len(model.sizes)), self.count, self.parsimony, PRICES, self.settings, rates=True)

    def for_polynomials(self) -> Self:
        """Return the same pricing, but with no operator allowed beyond sums and products."""
        other = copy.copy(self)
        other.operators = ()
        other._priors = {}
        return other

    def prior(self, model: Model) -> ModelPrior:
        key = len(model.equations), len(model.holes)
        if key not in self._priors:
            data = self.data
            are_amounts = data.n_measured > 2 and bool(data.never_negative.all()) and not data.u.size
            self._priors[key] = ModelPrior(
                model, self.count, self.parsimony, self.operators, self.settings, are_amounts
            )
        return self._priors[key]

    def roles(self, model: Model) -> VariableRoles:
        n = len(model.equations)
        if n not in self._roles:
            self._roles[n] = VariableRoles.of(model, self.data)
        return self._roles[n]

    def price(self, problem: Shooting, fit: Fit) -> float:
        model = fit.model
        if model.holes and problem.has_hidden_states(fit) and has_idle_state(fit):
            return math.inf
        if model.holes:
            total = self.prior(model).price(model, fit.fillings)
        elif model.label.name:
            total = self._standard_price(fit)
        else:
            total = self._given_price(fit)
        if len(model.lags) > len(self.searched.lags):
            total += self.parsimony * self.settings.latent.lag
        if self.searched.holes:
            total += self._seeds_price(problem, fit)
        return float(total + self.parsimony * latent_price(problem, fit, self.settings))

    def structure_price(self, fit: Fit) -> float:
        """Return the mean price of a form's fillings without their constants, whatever the parsimony."""
        if not fit.fillings or not self.parsimony:
            return 0.0
        n_constants = sum(filling.n_constants for filling in fit.fillings)
        price = self.prior(fit.model).price(fit.model, fit.fillings) - self.whole.constants_price(n_constants)
        return price / self.parsimony / len(fit.fillings)

    def _seeds_price(self, problem: Shooting, fit: Fit) -> float:
        """Return what a form pays for growing from starts that nobody saw.

        Such a start is as unlikely as it is small. But a standard model of growth expects one, unless a 0 denies it.
        """
        seeds = seeds_of(problem, fit)
        if fit.model.label.name:
            least = self.settings.prices.denied_seed
            return sum(max(seed.digits, least) for seed in seeds if seed.is_denied)
        return sum(seed.digits for seed in seeds)

    def _standard_price(self, fit: Fit) -> float:
        given = fit.model.original or fit.model
        if self.catalogue is not None and not self.catalogue.obeys(given, fit.solution.constants):
            return math.inf
        return self.whole.standard_price(fit.model)

    def _given_price(self, fit: Fit) -> float:
        """Return the price of a whole model, as if the search had written what it adds to the user's own."""
        if not self._has_guesses:
            return 0.0
        if fit.model.key not in self._written_prices:
            price = self._written_price(fit.model, fit.solution)
            searched = self.searched
            if searched.holes:
                blanks = tuple(ONE if hole.equation is None else ZERO for hole in searched.holes)
                price -= self._written_price(searched, Solution(blanks, (1.1,) * len(searched.constants)))
                price += sum(self.whole.price(blank) + self.whole.normaliser for blank in blanks)
            self._written_prices[fit.model.key] = price
        return self._written_prices[fit.model.key]

    def _written_price(self, model: Model, solution: Solution) -> float:
        given = replace(model.original or model, laws=None)
        prior = self._prior_of_whole(model)
        price = written_price(given, solution, prior, len(model.velocities))

        # The unit of a hidden state is free, so each one explains a coefficient of exactly 1.
        n_hidden = len(model.equations) - len(model.likelihoods) - len(model.velocities)
        equations = given.written_out(solution.fillings, list(map(constant, solution.constants)))
        coincidences = sum(map(prior.coincidence_price, equations[len(model.velocities) :]))
        return price - min(coincidences, n_hidden * self.parsimony * self.settings.prices.coincidence)
