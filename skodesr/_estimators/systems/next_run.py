"""A run like the longest one of a fit. Each answer keeps one, since a fitted model does not keep its data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.schedule import Schedule
from skodesr._estimators.answers import Answer

_MOST_TIMES = 100
_MARGIN = 0.25  # A start may lie beyond the states that were seen by this share of their range.
_DIP = 0.1  # A state still counts as positive if it dips below 0 by less than this share of its margin.
_LEAST_POSITIVE = 0.02  # A positive state starts at no less than this share of its highest value.


class NextRun(NamedTuple):
    """What one more run could be, in the user's units. The names of the fields are part of the stored format."""

    start: Array  # The longest run's own start.
    low: Array  # Another start may lie in the box between `low` and `high`.
    high: Array
    t: Array
    inputs: Array  # (times, inputs)
    doses: Array = np.zeros((0, 0))  # They are laid out as in a `Schedule`.

    @classmethod
    def of(cls, answer: Answer) -> "NextRun":
        return cls(**answer.next_run)

    @classmethod
    def like_longest(cls, path: Dataset, scale: Scale, never_negative: Array) -> "NextRun":
        """Return a run like the longest of a fitted `path`, which is in the units of that `scale`."""
        state_sizes, input_sizes = np.split(scale.sizes, [path.n_states])
        states = path.x * state_sizes
        low, high = _box_of_starts(states, never_negative)

        run = int(path.durations.argmax())
        rows = path.parts[run]
        n_times = min(len(path.t[rows]), _MOST_TIMES)
        t = np.linspace(0, path.durations[run], n_times)
        inputs = Schedule(path.t[rows], path.u[rows]).at(t)

        # A rescaled dose is an amount per unit of time, so the times and the amounts both take that unit.
        from_zero = replace(path, origins=np.zeros(len(path)), dosing=None)
        doses = from_zero.schedule(run).doses * scale.time
        doses[:, 0] += path.origins[run]
        doses[:, 1:] *= input_sizes
        return cls(
            start=states[path.bounds[run]],
            low=low,
            high=high,
            t=path.origins[run] + scale.time * t,
            inputs=inputs * input_sizes,
            doses=doses,
        )

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.t, self.inputs, self.doses)


def _box_of_starts(states: Array, never_negative: Array) -> tuple[Array, Array]:
    """Return the lowest and the highest start around the `states`. Positive states are kept positive.

    `never_negative` is a mask of the measured states, which come first.
    """
    lowest = states.min(axis=0)
    highest = states.max(axis=0)
    margin = _MARGIN * (highest - lowest)
    is_positive = lowest > -_DIP * margin
    is_positive[: len(never_negative)] |= never_negative

    low = lowest - margin
    low = np.where(is_positive, np.maximum(low, _LEAST_POSITIVE * np.abs(highest)), low)
    high = np.maximum(highest, low) + margin
    return low, high
