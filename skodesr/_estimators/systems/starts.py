"""The runs that have no start to fit, state by state. The last step and `predict` share these rules."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._fitting.integrator import integrate
from skodesr._fitting.openings import Openings, steady_runs

_REMEMBERED = 1e-3  # A steady state depends on a start if it keeps at least this share of a change in it.


class HeldStarts(NamedTuple):
    """Two masks `(runs, states)` of starts that are not fitted. Neither marks a start that the model states."""

    empty: Array  # These are 0, as that of a drug is before its first dose.
    forgotten: Array  # These are replaced by a steady state, whatever they are.

    @classmethod
    def of(cls, answer: Answer, data: Dataset) -> "HeldStarts":
        if not data.doses and not data.exact_zeros.any():
            shape = (len(data), len(answer.model.equations))
            return cls(np.zeros(shape, bool), np.zeros(shape, bool))
        empty = _empty_starts(answer, data)
        return cls(empty, _forgotten_starts(answer, data, empty))

    @property
    def either(self) -> Array:
        return np.asarray(self.empty | self.forgotten)


def steady_start(answer: Answer, data: Dataset, run: int, guess: Array) -> Array:
    """Return the states of a run in a steady state, just before its first dose."""
    states, _ = integrate(
        answer.dynamics,
        guess,
        data.origins[[run]],
        answer.sizes,
        rtol=1e-9,
        effort=0.2,
        inputs=data.schedule(run),
        early=np.ones(1, bool),
    )
    return np.asarray(states[0])


def _empty_starts(answer: Answer, data: Dataset) -> Array:
    model = answer.model
    openings = Openings(model, answer.system, data)
    empty = np.zeros((len(data), len(model.equations)), bool)
    empty[:, : data.n_measured] = openings.exact_zeros()
    if answer.starts is not None and answer.starts.detection_limits.size:
        empty |= openings.empty_drugs(answer.starts.detection_limits)
    empty[:, [*model.starts, *model.start_formulas]] = False
    return empty


def _forgotten_starts(answer: Answer, data: Dataset, empty: Array) -> Array:
    """Return a mask of the starts that a steady state replaces. The first run in a steady state decides for all."""
    forgotten = np.zeros_like(empty)
    is_steady = steady_runs(data)
    if not is_steady.any():
        return forgotten
    first_steady = int(is_steady.argmax())
    is_open = ~empty[first_steady]
    is_open[list(answer.model.starts)] = False
    for state in np.flatnonzero(is_open).tolist():
        forgotten[is_steady, state] = _is_forgotten(answer, data, first_steady, state)
    return forgotten


def _is_forgotten(answer: Answer, data: Dataset, run: int, state: int) -> bool:
    """Return whether the run's steady state ignores that start. It does not ignore a running or a conserved total."""
    sizes = answer.sizes[: len(answer.model.equations)]
    doubled = sizes.copy()
    doubled[state] *= 2
    change = steady_start(answer, data, run, doubled) - steady_start(answer, data, run, sizes)
    return bool(np.abs(change / sizes).max() < _REMEMBERED)
