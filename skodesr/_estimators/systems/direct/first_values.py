"""The sizes of a model's variables and the first values of its unknowns, before anything has been fitted."""

from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._estimators.answers import Answer
from skodesr._expressions.tree import parameters_of
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.multistart import output_levels
from skodesr._model.likelihood import LIKELIHOODS
from skodesr._model.model import Model

_FASTEST = 30.0  # A drawn process may be so many times as fast as a whole run.
_FIRST_RELATIVE_NOISE = 0.5


def _scale_of(data: Dataset) -> Scale:
    """Return the scale of the measured columns and the inputs. Runs that are only seen at rest take no time."""
    scale = Scale.of(data.with_states(data.measured))
    durations = data.durations[data.durations > 0]
    return Scale(float(np.median(durations)) if len(durations) else 1.0, scale.sizes)


def first_sizes(model: Model, data: Dataset) -> Array:
    """Return the size of each variable. An unmeasured state is as large as its start, or else as the others are."""
    scale = _scale_of(data)
    unmeasured = range(data.n_measured, len(model.equations))
    origins = {
        i: rest.origin.value for i, rest in model.rests.items() if rest.origin and rest.origin.is_scalar
    }
    starts = np.abs([origins.get(i, model.starts.get(i, 0.0)) for i in unmeasured])
    known = starts[starts > 0] if starts.any() else scale.sizes[: data.n_measured]
    usual = np.exp(np.log(known).mean())
    sizes = np.insert(scale.sizes, data.n_measured, np.where(starts > 0, starts, usual))
    for velocity, (state, factor) in model.velocities.items():
        sizes[velocity] = sizes[state] / (scale.time * abs(factor))
    return sizes


class FirstValues:
    """Values for all unknowns of a draft. They come from natural sizes and guesses, and in turn from the bounds."""

    def __init__(self, answer: Answer, data: Dataset) -> None:
        model = answer.parametrised
        scale = _scale_of(data)
        rescaled = model.rescaled(answer.sizes.tolist(), scale.time)
        n_variables = len(answer.sizes)
        starts = {**rescaled.start_formulas}
        rescaled = replace(rescaled, equations=(*rescaled.equations, *starts.values()))
        levels = output_levels(model, data.with_states(data.measured).rescaled(scale))
        self._guesses = Guesses.of(
            rescaled, np.ones((n_variables, 1)), np.ones(len(rescaled.equations)), levels
        )
        self.first = self._guesses.first.copy()
        self._low, self._high = answer.limits.T
        self._is_boxed = np.isfinite(self._high - self._low)

        # Noise begins as large as the data, so that it does not hold the first steps back.
        others = {k for formula in rescaled.equations for k in parameters_of(formula)}
        self._of_noise: list[int] = []
        for column, formula in model.sigmas.items():
            own = sorted(parameters_of(formula) - others)
            size = scale.sizes[column]
            is_relative = LIKELIHOODS[answer.findings.likelihoods[column]].positive
            alone = replace(Model((formula,), ()), constants=model.constants)
            points = np.append(size, scale.sizes[data.n_measured :])[:, None]
            self.first[own] = Guesses.of(
                alone, points, np.array([_FIRST_RELATIVE_NOISE if is_relative else size])
            ).first[own]
            self._of_noise += own

    def draw(self, rng: np.random.Generator) -> Array:
        (values,) = self._guesses.draw(rng, 1, _FASTEST)
        if rng.random() < 0.5:
            shares = rng.random(len(values))
            low, high = self._low, self._high
            within = np.where(low > 0, low * (high / low) ** shares, low + shares * (high - low))
            values = np.where(self._is_boxed, within, values)
        values[self._of_noise] = self.first[self._of_noise]
        return np.asarray(values)
