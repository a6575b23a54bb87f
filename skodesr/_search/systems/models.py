"""One layout of the runs, and the models that the search moves between, rescaled like it."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.operators import PARAMETER, VARIABLE
from skodesr._expressions.tree import ZERO, Expr, System, mul, parameter, power, variable
from skodesr._fitting.effects import pooled_start
from skodesr._fitting.fit import Fit
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.multistart import output_levels
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.resting import at_rest, before_doses
from skodesr._fitting.rough import latent_problem, smoothed_problem
from skodesr._fitting.shooting import Shooting
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Constant, Label, Model, Solution
from skodesr._model.population import Population
from skodesr._search.pool import Candidate
from skodesr._search.settings import Settings
from skodesr._search.systems.prices import SystemPricing
from skodesr._search.systems.sampling import thinned


class Models:
    """`knowledge` holds what the user knows, with no found state, with one, and so on.

    `data` is in the user's units.
    """

    def __init__(
        self,
        knowledge: Sequence[Knowledge],
        data: Dataset,
        scale: Scale,
        parsimony: float,
        operators: Collection[str],
        settings: Settings,
        chooses_effects: bool = False,
        pools_starts: bool = False,
    ) -> None:
        self.knowledge, self.scale = knowledge, scale
        self.pools_starts = pools_starts
        self.everything = self._with_zeros = data.rescaled(scale)
        if data.doses and data.relative:  # no model could give 0 just after a bolus
            self.everything = self.everything.without_zeros(~before_doses(data))
        runs = settings.experiments.runs if pools_starts else settings.systems.runs
        self.data = thinned(self.everything, runs, settings.systems.points)  # which the search sees
        self.first_solution: Solution | None = None
        self._made: dict[object, Model] = {}
        self.ruled_out: set[Label] = set()  # the standard models that are not worth a fit
        self.standard: list[Candidate] | None = None  # the catalogue's finalists, once it has had its glance
        self.pricing = SystemPricing(
            self.with_found(0), self.data, parsimony, operators, settings, chooses_effects, knowledge[0]
        )

    def amended(self, **changes: Any) -> Self:
        """For another search of these data and at these prices, with those fields of the user's model changed."""
        other = copy.copy(self)
        other.knowledge = [one._replace(guesses=[]).amended(**changes) for one in self.knowledge]
        other.first_solution, other._made, other.ruled_out, other.standard = None, {}, set(), None
        return other

    def rough(self, process_noise: float, data: Dataset | None = None) -> Shooting:
        problem = latent_problem if self.pools_starts else smoothed_problem
        return problem(self.with_found(0), data or self.data, process_noise)

    def start(self, problem: Shooting, model: Model, solution: Solution) -> Fit:
        if self.pools_starts:
            return pooled_start(problem, model, solution)
        return Fit(model, solution, Population.alike(model, solution))

    @cached_property
    def smoothed(self) -> tuple[Dataset, Noise]:
        return denoise(self.data, self.with_found(0).velocities)

    def with_found(self, count: int) -> Model:
        """Totals are conserved last, so it has no laws."""
        if count not in self._made:
            self._made[count] = self.rescaled(replace(self.knowledge[count].model, laws=None))
        return self._made[count]

    @staticmethod
    def blank(model: Model) -> System:
        return (ZERO,) * len(model.holes)

    def conserving(self, model: Model, found: int) -> Model:
        assert model.original is not None
        return self._variant(
            (model.key, "laws"), replace(model.original, laws=self.knowledge[found].model.laws), model
        )

    def with_covariate(self, model: Model, named: int, covariate: int, exponent: float) -> Model:
        """With a named constant times a power of a variable, wherever it stands."""

        def change(node: Expr) -> Expr:
            chosen = node.op == PARAMETER and node.value == named
            return mul(node, power(variable(covariate), exponent)) if chosen else node

        assert model.original is not None
        # The texts no longer hold, and blank ones have it written out with its named constants.
        label = model.label._replace(texts=("",) * len(model.equations))
        given = replace(_rewritten(model.original, change), label=label)
        return self._variant((model.key, named, covariate, exponent), given, model)

    def _variant(self, key: object, given: Model, like: Model) -> Model:
        if key not in self._made:
            self._made[key] = given.rescaled(like.sizes, self.scale.time)
        return self._made[key]

    def rescaled(self, given: Model) -> Model:
        if len(given.equations) == self.data.n_states and not given.doses:
            return given.rescaled(self.scale.sizes.tolist(), self.scale.time)
        given = at_rest(given, self._with_zeros)
        return given.rescaled(self._sizes(given).tolist(), self.scale.time)

    def _sizes(self, given: Model) -> Array:
        """An unmeasured state is as large as its known start, or else as the equations around it suggest."""
        m, n, known = self.data.n_states, len(given.equations), len(given.constants)
        sizes = np.insert(
            self.scale.sizes,
            m,
            np.full(n - m, np.exp(np.log(self.scale.sizes[: self.data.n_measured]).mean())),
        )
        fixed = {i: abs(start) for i, start in given.starts.items() if i >= m and start}
        sizes[list(fixed)] = list(fixed.values())
        unknown = {i: parameter(known + k) for k, i in enumerate(sorted({*range(m, n)} - {*fixed}))}
        model = _rewritten(
            given.rescaled(sizes.tolist(), self.scale.time),
            lambda node: unknown.get(int(node.value), node) if node.op == VARIABLE else node,
        )
        pairs = [*enumerate(model.equations), *model.start_formulas.items()]
        relative = tuple(mul(e, power(unknown[i], -1)) if i in unknown else e for i, e in pairs)
        model = replace(model, equations=relative, constants=(Constant(""),) * (known + len(unknown)))
        levels = output_levels(given, self.data)
        logs = Guesses.of(model, np.ones((len(sizes), 1)), np.ones(len(relative)), levels).sizes[known:]
        sizes[list(unknown)] *= np.exp(logs)
        for k, (i, factor) in given.velocities.items():
            if k >= m:
                sizes[k] = 3 * sizes[i] / (self.scale.time * abs(factor))
        return sizes


def _rewritten(model: Model, change: Callable[[Expr], Expr]) -> Model:
    start_formulas = Model(tuple(model.start_formulas.values()), ()).rewritten(change)
    return replace(
        model,
        equations=model.rewritten(change),
        start_formulas=dict(zip(model.start_formulas, start_formulas, strict=True)),
    )
