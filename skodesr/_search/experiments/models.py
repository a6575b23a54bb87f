"""The models that the search of an experiment moves between, each in the user's units and rescaled."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.operators import PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr, mul, parameter, power, variable
from skodesr._fitting.guessing import Guesses
from skodesr._model.model import Constant, Model
from skodesr._search.prior import ModelPrior


class Models:
    """`read` gives the user's model with so many found states. `scale` is that of the `data`, which are anchored.

    `preset` holds the sizes of any unmeasured states that already have one.
    """

    def __init__(
        self,
        read: Callable[[int], Model],
        data: Dataset,
        scale: Scale,
        preset: dict[int, float],
        parsimony: float,
        operators: Collection[str],
    ) -> None:
        self.read, self.data, self.scale, self.parsimony, self.operators = (
            read,
            data,
            scale,
            parsimony,
            operators,
        )
        self.preset = preset
        self.given: dict[Model, Model] = {}
        self.sizes: dict[Model, Array] = {}  # of the states and inputs
        self._made: dict[object, Model] = {}
        self._priors: dict[object, ModelPrior] = {}

    def with_found(self, count: int) -> Model:
        """Totals are conserved last, so it has no laws."""
        if count not in self._made:
            self._made[count] = self.rescaled(replace(self.read(count), laws=None))
        return self._made[count]

    def conserving(self, model: Model, laws: Array) -> Model:
        return self._variant((model, "laws"), replace(self.given[model], laws=laws), model)

    def with_covariate(self, model: Model, named: int, covariate: int, exponent: float) -> Model:
        """With a named constant times a power of a variable, wherever it stands."""

        def change(node: Expr) -> Expr:
            chosen = node.op == PARAMETER and node.value == named
            return mul(node, power(variable(covariate), exponent)) if chosen else node

        return self._variant(
            (model, named, covariate, exponent), _rewritten(self.given[model], change), model
        )

    def _variant(self, key: object, given: Model, like: Model) -> Model:
        if key not in self._made:
            self._made[key] = self.rescaled(given, self.sizes[like])
        return self._made[key]

    def prior(self, model: Model) -> ModelPrior:
        if (n := (len(model.equations), len(model.holes))) not in self._priors:
            self._priors[n] = ModelPrior(
                model, np.isfinite(self.data.x).sum(), self.parsimony, self.operators
            )
        return self._priors[n]

    def rescaled(self, given: Model, sizes: Array | None = None) -> Model:
        sizes = self._sizes(given) if sizes is None else sizes
        model = given.rescaled(sizes.tolist(), self.scale.time)
        self.given[model], self.sizes[model] = given, sizes
        return model

    def _sizes(self, given: Model) -> Array:
        """An unmeasured state is as large as its known start, or else as the equations around it suggest."""
        m, n, known = self.data.n_measured, len(given.equations), len(given.constants)
        sizes = np.insert(self.scale.sizes, m, np.full(n - m, np.exp(np.log(self.scale.sizes[:m]).mean())))
        fixed = {i: abs(start) for i, start in given.starts.items() if i >= m and start}
        sizes[list(fixed)] = list(fixed.values())
        unknown = {i: parameter(known + k) for k, i in enumerate(sorted({*range(m, n)} - {*fixed}))}
        model = _rewritten(
            given.rescaled(sizes.tolist(), self.scale.time),
            lambda node: unknown.get(int(node.value), node) if node.op == VARIABLE else node,
        )
        pairs = [*enumerate(model.equations), *model.onsets.items()]
        relative = tuple(mul(e, power(unknown[i], -1)) if i in unknown else e for i, e in pairs)
        model = replace(model, equations=relative, constants=(Constant(""),) * (known + len(unknown)))
        logs = Guesses.of(model, np.ones((len(sizes), 1)), np.ones(len(relative))).sizes[known:]
        sizes[list(unknown)] *= np.exp(logs)
        for k, (i, factor) in given.velocities.items():
            sizes[k] = self.preset.get(k, 3 * sizes[i] / (self.scale.time * abs(factor)))
        return sizes


def _rewritten(model: Model, change: Callable[[Expr], Expr]) -> Model:
    onsets = Model(tuple(model.onsets.values()), ()).rewritten(change)
    return replace(
        model, equations=model.rewritten(change), onsets=dict(zip(model.onsets, onsets, strict=True))
    )
