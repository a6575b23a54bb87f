"""The rows through which a solver passes: the times that were asked for, the corners of the inputs, and the doses."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.schedule import Schedule

# A dose is an input that is so high for this share of the whole time that it adds up to its amount. No clock
# could tell so short a time, so the rows hold their distances, and not their times.
_PULSE = 1e-30
_STRAIGHT = 1e-9  # A slope that changes by less than this share makes no corner.
_ROWS_OF_A_JUMP = 2
_ROWS_OF_A_DOSE = 4  # The middle two bound its pulse.


class Timeline(NamedTuple):
    """The rows of one solution. The inputs run straight from each row to the next."""

    lengths: Array  # (rows,): the time from the row before, which is 0 across a jump of an input
    inputs: Array  # (rows, inputs)
    before: Array  # for each time that was asked for, its row before any jump or dose at that time
    after: Array  # for each time that was asked for, its row after those

    @classmethod
    def of(cls, schedule: Schedule | None, t: Array) -> "Timeline":
        """Return the rows for the times `t`, which rise or fall.

        In either direction, the first row holds the state before any dose at the first of the times.
        """
        if schedule is None or not schedule.values.size:
            rows = np.arange(len(t))
            return cls(np.diff(t, prepend=t[0]), np.empty((len(t), 0)), rows, rows)

        doses = _doses_passed(schedule, t)
        is_inside = (t.min() < schedule.times) & (schedule.times < t.max())
        times = np.unique(np.concatenate([t, schedule.times[is_inside], doses[:, 0]]))
        timeline = cls._forward(schedule, times, doses)

        asked = np.searchsorted(times, t)
        timeline = timeline._replace(before=timeline.before[asked], after=timeline.after[asked])
        if t[-1] < t[0]:
            return timeline._reversed()
        return timeline

    @classmethod
    def _forward(cls, schedule: Schedule, times: Array, doses: Array) -> "Timeline":
        """Return the rows for strictly rising `times`, among which are those of all corners and `doses`."""
        left = schedule.at(times, "left")
        right = schedule.at(times, "right")
        amounts = np.zeros(left.shape)
        np.add.at(amounts, np.searchsorted(times, doses[:, 0]), doses[:, 1:])
        is_dosed = amounts.any(axis=1)

        counts = np.ones(len(times), int)
        counts[(left != right).any(axis=1)] = _ROWS_OF_A_JUMP
        counts[is_dosed] = _ROWS_OF_A_DOSE
        after = np.cumsum(counts) - 1
        before = after + 1 - counts

        duration = times[-1] - times[0]
        pulse = _PULSE * (duration or 1.0)
        inputs = np.repeat(right + amounts / pulse, counts, axis=0)
        inputs[after] = right
        inputs[before] = left
        lengths = np.zeros(len(inputs))
        lengths[before[1:]] = np.diff(times)
        lengths[after[is_dosed] - 1] = pulse
        return cls(lengths, inputs, before, after)

    def pieces(self, first: int) -> Iterator[tuple[slice, Array, Array]]:
        """Yield the rows from the `first` on, cut at each jump. Each piece has its times from 0, and its corners.

        A corner is a row at which an input bends, or the last one.
        """
        jumps = np.flatnonzero(self.lengths == 0)
        for begin, end in pairwise([first, *jumps[jumps > first].tolist(), len(self.lengths)]):
            lengths = self.lengths[begin + 1 : end]
            slopes = np.diff(self.inputs[begin:end], axis=0) / lengths[:, None]
            bends = (np.abs(np.diff(slopes, axis=0)) > _STRAIGHT * np.abs(slopes[1:])).any(axis=1)
            corners = np.append(np.flatnonzero(bends) + 1, len(lengths))
            yield slice(begin, end), np.append(0.0, np.cumsum(lengths)), corners

    def _reversed(self) -> "Timeline":
        """Return the same rows from the last to the first."""
        last = len(self.inputs) - 1
        lengths = np.append(0.0, -self.lengths[1:][::-1])
        return Timeline(lengths, self.inputs[::-1].copy(), last - self.before, last - self.after)


def _doses_passed(schedule: Schedule, t: Array) -> Array:
    """Return the rows of `schedule.doses` through which a solution passes on its way along the times `t`."""
    if not len(schedule.doses):
        return np.zeros((0, 1 + schedule.values.shape[1]))
    dose_times = schedule.doses[:, 0]
    is_passed = (t.min() <= dose_times) & (dose_times <= t.max())
    if t[-1] < t[0]:
        is_passed &= dose_times < t.max()
    return np.asarray(schedule.doses[is_passed])
