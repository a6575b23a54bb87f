"""The rescaled runs that a search works on, and the user's models in the same units."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.operators import PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr, mul, parameter, power, variable
from skodesr._fitting.effects import pooled_start
from skodesr._fitting.fit import Fit
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.multistart import output_levels
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.openings import before_doses
from skodesr._fitting.resting import at_rest
from skodesr._fitting.rough import latent_problem, smoothed_problem
from skodesr._fitting.shooting import Shooting
from skodesr._model.constants import Constant
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._search.systems.prices import Preferences, SystemPricing
from skodesr._search.systems.sampling import thinned, varied_runs

_TURNS_OF_A_VELOCITY = 3.0  # A hidden velocity is taken to move its state by so many sizes in a run.


class Workspace:
    """The workspace of plain forms: every state is measured, and each run has a start of its own.

    `knowledge` holds what the user knows, for a model with no found state, with one, and so on. The `data` are in
    the user's units, and have a column for each measured state and each velocity.
    """

    def __init__(
        self,
        knowledge: Sequence[Knowledge],
        data: Dataset,
        scale: Scale,
        preferences: Preferences,
        effort: float = 1.0,
    ) -> None:
        self.knowledge = knowledge
        self.scale = scale
        self.settings = preferences.settings
        self._with_zeros = data.rescaled(scale)
        self.all_data = self._with_zeros
        if data.doses and data.relative:
            # No model could give 0 just after a bolus.
            self.all_data = self.all_data.without_zeros(~before_doses(data))
        self.data = self._sample(effort)
        self._models: dict[object, Model] = {}
        self.first_solution: Solution | None = None  # Every start of a plain search begins from the same one.
        self.pricing = SystemPricing(self.model(), self.data, knowledge[0], preferences)

    def _sample(self, effort: float) -> Dataset:
        """Return the runs and the points that the search sees."""
        return thinned(self.all_data, self.settings.systems.runs, self.settings.systems.points)

    def first_problem(self, process_noise: float, data: Dataset | None = None) -> Shooting:
        """Return the problem for first fits to the search's sample, or to other `data`."""
        return smoothed_problem(self.model(), data or self.data, process_noise)

    def start(self, problem: Shooting, model: Model, solution: Solution) -> Fit:
        """Return a model as the start of a fit, under this workspace's prior on the runs' starts."""
        return Fit(model, solution, Population.alike(model, solution))

    @cached_property
    def smoothed(self) -> tuple[Dataset, Noise]:
        return denoise(self.data, self.model().velocities)

    def model(self, n_found: int = 0) -> Model:
        """Return the user's model with so many found hidden states. Totals are conserved last, so it has no laws."""
        if n_found not in self._models:
            self._models[n_found] = self.rescaled(replace(self.knowledge[n_found].model, laws=None))
        return self._models[n_found]

    def n_found(self, model: Model) -> int:
        """Return how many hidden states a model has beyond those that the user named."""
        return len(model.equations) - len(self.model().equations)

    def amended(self, **changes: Any) -> Self:
        """Return a workspace of the same data and prices, with those fields of the user's model changed."""
        other = copy.copy(self)
        other.knowledge = [one._replace(guesses=[]).amended(**changes) for one in self.knowledge]
        other.first_solution = None
        other._models = {}
        return other

    def conserving(self, model: Model) -> Model:
        """Return a searched model with the user's conserved totals as its laws."""
        assert model.original is not None
        laws = self.knowledge[self.n_found(model)].model.laws
        return self._variant((model.key, "laws"), replace(model.original, laws=laws), model)

    def with_covariate(self, model: Model, named: int, covariate: int, exponent: float) -> Model:
        """Return a model in which a named constant is multiplied by a power of a variable, wherever it stands."""

        def multiplied(node: Expr) -> Expr:
            if node.op == PARAMETER and node.value == named:
                return mul(node, power(variable(covariate), exponent))
            return node

        assert model.original is not None
        # The user's texts no longer hold. With blank ones, it is written out with its named constants.
        label = model.label._replace(texts=("",) * len(model.equations))
        given = replace(_rewritten(model.original, multiplied), label=label)
        return self._variant((model.key, named, covariate, exponent), given, model)

    def _variant(self, key: object, given: Model, like: Model) -> Model:
        if key not in self._models:
            self._models[key] = given.rescaled(like.sizes, self.scale.time)
        return self._models[key]

    def rescaled(self, given: Model) -> Model:
        """Return a model in the units of the search. In a study with doses, its resting starts become known ones."""
        if given.doses:
            given = at_rest(given, self._with_zeros)
        sizes = self.scale.sizes
        if len(given.equations) > self.data.n_states:
            sizes = self._with_hidden_sizes(given)
        return given.rescaled(sizes.tolist(), self.scale.time)

    def _with_hidden_sizes(self, given: Model) -> Array:
        """Return the size of each variable. A hidden state is as large as its known start, if it has one."""
        hidden = range(self.data.n_states, len(given.equations))
        typical = np.exp(np.log(self.scale.sizes[: self.data.n_measured]).mean())
        sizes = np.insert(self.scale.sizes, hidden.start, np.full(len(hidden), typical))
        unknown = []
        for i in hidden:
            if given.starts.get(i):
                sizes[i] = abs(given.starts[i])
            else:
                unknown.append(i)
        sizes[unknown] *= self._natural_sizes(given, sizes, unknown)
        for k, (i, factor) in given.velocities.items():
            if k in hidden:
                sizes[k] = _TURNS_OF_A_VELOCITY * sizes[i] / (self.scale.time * abs(factor))
        return sizes

    def _natural_sizes(self, given: Model, sizes: Array, states: list[int]) -> Array:
        """Return the factors on the `sizes` of those `states` that dimensional analysis of the equations suggests.

        Each such state is treated as one more named constant.
        """
        n_named = len(given.constants)
        constants = {i: parameter(n_named + k) for k, i in enumerate(states)}

        def as_constant(node: Expr) -> Expr:
            return constants.get(int(node.value), node) if node.op == VARIABLE else node

        model = _rewritten(given.rescaled(sizes.tolist(), self.scale.time), as_constant)
        # Relative to its own state, each rate and each start formula is about 1.
        formulas = [*enumerate(model.equations), *model.start_formulas.items()]
        relative = tuple(
            mul(formula, power(constants[i], -1)) if i in constants else formula for i, formula in formulas
        )
        model = replace(model, equations=relative, constants=(Constant(""),) * (n_named + len(states)))
        guesses = Guesses.of(
            model, np.ones((len(sizes), 1)), np.ones(len(relative)), output_levels(given, self.data)
        )
        return np.asarray(np.exp(guesses.sizes[n_named:]))


class LatentWorkspace(Workspace):
    """The workspace of forms with hidden states, doses, outputs or effects. Its runs share a distribution of starts."""

    def _sample(self, effort: float) -> Dataset:
        """Its fits take far longer than plain ones, so it sees fewer runs."""
        latent = self.settings.latent
        factor = max(effort, 1.0)
        varied = varied_runs(self.all_data, round(factor * latent.least_runs), round(factor * latent.values))
        return thinned(varied, latent.runs, self.settings.systems.points)

    def first_problem(self, process_noise: float, data: Dataset | None = None) -> Shooting:
        return latent_problem(self.model(), data or self.data, process_noise)

    def start(self, problem: Shooting, model: Model, solution: Solution) -> Fit:
        return pooled_start(problem, model, solution)


def _rewritten(model: Model, change: Callable[[Expr], Expr]) -> Model:
    """Return a model with `change` applied to each leaf of its equations and its start formulas."""
    formulas = Model(tuple(model.start_formulas.values()), ()).rewritten(change)
    start_formulas = dict(zip(model.start_formulas, formulas, strict=True))
    return replace(model, equations=model.rewritten(change), start_formulas=start_formulas)
