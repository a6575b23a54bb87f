"""The course of a run's inputs, which fitting and simulation share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from skodesr._compiled import Array


class Schedule(NamedTuple):
    """Inputs are linear between rows, and constant beyond them. Rows at one time write a step, in their order."""

    times: Array  # (rows,), sorted
    values: Array  # (rows, inputs)

    @classmethod
    def merged(cls, schedules: Sequence["Schedule"], times: Array) -> "Schedule":
        """Side by side, with a row at each of `times` and at each corner of theirs, and two at each step."""
        corners = np.unique(np.concatenate([times, *(schedule.times for schedule in schedules)]))
        before, after = (
            np.hstack([np.empty((len(corners), 0)), *(schedule.at(corners, side) for schedule in schedules)])
            for side in ("left", "right")
        )
        kept = np.column_stack([(before != after).any(axis=1), np.ones(len(corners), bool)]).ravel()
        values = np.stack([before, after], axis=1).reshape(len(kept), -1 if before.size else 0)
        return cls(np.repeat(corners, 2)[kept], values[kept])

    def at(self, times: Array, side: Literal["left", "right"] | str = "right") -> Array:
        """Values `(times, inputs)`. At a step, those on the given `side` of it."""
        after = np.searchsorted(self.times, times, "left" if side == "left" else "right")
        a, b = np.maximum(after - 1, 0), np.minimum(after, len(self.times) - 1)
        span = self.times[b] - self.times[a]
        share = ((times - self.times[a]) / np.where(span > 0, span, np.inf))[:, None]
        return np.asarray((1 - share) * self.values[a] + share * self.values[b])

    def along(self, t: Array) -> tuple["Schedule", Array]:
        """The rows that a solver passes on its way through `t`, which rises or falls; and the row of each time."""
        times, values = Schedule.merged([self], t)
        inside = (times >= t.min()) & (times <= t.max())
        times, values = times[inside], values[inside]
        rows = np.searchsorted(times, t)
        if t[-1] < t[0]:
            times, values, rows = times[::-1], values[::-1], len(times) - 1 - rows
        return Schedule(times.copy(), values.copy()), rows
