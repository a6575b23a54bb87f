"""The course of a run's inputs, which fitting and simulation share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from skodesr._compiled import Array

# A dose acts as a triangular pulse of unit area, whose sides each last this share of a run.
IMPULSE = 1e-9


class Schedule(NamedTuple):
    """Inputs are linear between rows, and constant beyond them. Rows at one time write a step, in their order.

    A dose is 0 among the values, and has a row in `doses` for each time that it is given.
    """

    times: Array  # (rows,), sorted
    values: Array  # (rows, inputs)
    doses: Array = np.zeros((0, 0))  # (events, 1 + inputs): the time, sorted, and the amounts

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
        doses, place = np.zeros((0, 1 + values.shape[1])), 1
        for _, own, given in schedules:
            if len(given):
                doses = np.pad(doses, ((len(given), 0), (0, 0)))
                doses[: len(given), [0, *range(place, place + own.shape[1])]] = given
            place += own.shape[1]
        return cls(np.repeat(corners, 2)[kept], values[kept], doses[np.argsort(doses[:, 0], kind="stable")])

    def at(self, times: Array, side: Literal["left", "right"] | str = "right") -> Array:
        """Values `(times, inputs)`. At a step, those on the given `side` of it."""
        after = np.searchsorted(self.times, times, "left" if side == "left" else "right")
        a, b = np.maximum(after - 1, 0), np.minimum(after, len(self.times) - 1)
        span = self.times[b] - self.times[a]
        share = ((times - self.times[a]) / np.where(span > 0, span, np.inf))[:, None]
        return np.asarray((1 - share) * self.values[a] + share * self.values[b])

    def along(self, t: Array) -> tuple["Schedule", Array]:
        """The rows that a solver passes on its way through `t`, which rises or falls; and the row of each time."""
        times, values, _ = Schedule.merged([self], t)
        inside = (times >= t.min()) & (times <= t.max())
        times, values = times[inside], values[inside]
        rows = np.searchsorted(times, t)
        if t[-1] < t[0]:
            times, values, rows = times[::-1], values[::-1], len(times) - 1 - rows
        return Schedule(times.copy(), values.copy()), rows
