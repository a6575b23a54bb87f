"""The runs that have no start to fit, state by state. The last step and `predict` share these rules."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._fitting.integrator import integrate
from skodesr._fitting.resting import Openings, steady_runs

_REMEMBERED = 1e-3  # the share of a change in a start that a steady state keeps, if it depends on that start


class HeldStarts(NamedTuple):
    """Masks `(runs, states)`. Neither marks a start that the model states."""

    empty: Array  # 0, as a drug's is before its first dose
    forgotten: Array  # replaced by a steady state, whatever they are

    @classmethod
    def of(cls, answer: Answer, data: Dataset) -> "HeldStarts":
        model = answer.model
        empty, forgotten = np.zeros((2, len(data), len(model.equations)), bool)
        if not data.doses and not data.exact_zeros.any():
            return cls(empty, forgotten)

        openings = Openings(model, answer.system, data)
        empty[:, : data.n_measured] = openings.exact_zeros()
        if answer.starts is not None and answer.starts.detection_limits.size:
            empty |= openings.empty_drugs(answer.starts.detection_limits)
        empty[:, [*model.starts, *model.start_formulas]] = False

        if (steady := steady_runs(data)).any():
            first = int(steady.argmax())
            is_open = ~empty[first]
            is_open[list(model.starts)] = False
            for i in np.flatnonzero(is_open).tolist():
                forgotten[steady, i] = not _is_remembered(answer, data, first, i)
        return cls(empty, forgotten)

    @property
    def either(self) -> Array:
        return np.asarray(self.empty | self.forgotten)


def steady_start(answer: Answer, data: Dataset, run: int, guess: Array) -> Array:
    """The states of a run in a steady state, just before its first dose."""
    times = data.origins[[run]]
    before_dose = np.ones(1, bool)
    states = integrate(
        answer.dynamics, guess, times, answer.sizes, 1e-9, 0.2, data.schedule(run), before_dose
    )[0]
    return np.asarray(states[0])


def _is_remembered(answer: Answer, data: Dataset, run: int, state: int) -> bool:
    """Whether the run's steady state depends on that start, as it does on a running or a conserved total."""
    sizes = answer.sizes[: len(answer.model.equations)]
    nudged = sizes.copy()
    nudged[state] *= 2
    change = steady_start(answer, data, run, nudged) - steady_start(answer, data, run, sizes)
    return not np.abs(change / sizes).max() < _REMEMBERED
