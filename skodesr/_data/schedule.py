"""The course of a run's inputs, which fitting and simulation share."""

from collections.abc import Mapping, Sequence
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
    # If the first dose has been given so often that a steady state is reached: the inputs over one interval from 0.
    period: "Schedule | None" = None
    steady_time: float = np.nan  # and that dose's time

    @classmethod
    def of_doses(cls, times: Array, amounts: Array, durations: Array, intervals: Array) -> "Schedule":
        """One input. A dose with a duration runs in evenly, and one with an interval ends a long series of such."""
        infused, rates = durations > 0, amounts / np.where(durations > 0, durations, np.inf)
        corners, places = np.unique(
            [*times[infused], *(times + durations)[infused], times.min()], return_inverse=True
        )
        changes, flowing = (
            np.bincount(places, [*own[infused], *-own[infused], 0]) for own in (rates, np.ones(len(rates)))
        )
        levels = np.append(0, np.cumsum(changes) * (np.cumsum(flowing) > 0))
        own = cls(
            np.repeat(corners, 2),
            np.repeat(levels, 2)[1:-1, None],
            np.column_stack([times, amounts])[~infused],
        )
        if not len(steady := np.flatnonzero(intervals)):
            return own
        (k, *others), zero = steady, np.zeros(1)
        if others or times[k] > times.min() or durations[k] > intervals[k]:
            raise ValueError(
                "Only a run's first dose can be in a steady state, and its infusion must end within its interval."
            )
        one = cls.of_doses(zero, amounts[[k]], durations[[k]], zero)
        return own._replace(
            period=cls.merged([one], np.array([0, intervals[k]])), steady_time=float(times[k])
        )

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
        for _, own, given, *_ in schedules:
            if len(given):
                doses = np.pad(doses, ((len(given), 0), (0, 0)))
                doses[: len(given), [0, *range(place, place + own.shape[1])]] = given
            place += own.shape[1]
        whole = cls(np.repeat(corners, 2)[kept], values[kept], doses[np.argsort(doses[:, 0], kind="stable")])
        if not (steady := [one for one in schedules if one.period is not None]):
            return whole
        if len(steady) > 1 or steady[0].steady_time > times.min():
            raise ValueError("Only one dose, at a run's first time, can be in a steady state.")
        first, zero = np.array([steady[0].steady_time]), np.zeros(1)
        period = cls.merged([one.period or cls(zero, one.at(first, "left")) for one in schedules], zero)
        return whole._replace(period=period, steady_time=steady[0].steady_time)

    def column(self, k: int) -> "Schedule":
        """One input, without any steady state."""
        doses = self.doses[:, [0, 1 + k]] if len(self.doses) else np.zeros((0, 2))
        return Schedule(self.times, self.values[:, [k]], doses[doses[:, 1] != 0])

    def delayed(self, lags: Mapping[int, float]) -> "Schedule":
        """With some inputs later. Until then each has its first value."""
        columns = [self.column(k) for k in range(self.values.shape[1])]
        for k, lag in lags.items():
            times, values, doses, *_ = columns[k]
            columns[k] = Schedule(times + lag, values, doses + np.array([lag, 0.0]))
        period = self.period and self.period.delayed(lags)
        if period and self.period:  # its last time is its length
            period = period.along(self.period.times[[0, -1]])[0]._replace(doses=period.doses)
        return Schedule.merged(columns, self.times[:1])._replace(period=period, steady_time=self.steady_time)

    def at(self, times: Array, side: Literal["left", "right"] | str = "right") -> Array:
        """Values `(times, inputs)`. At a step, those on the given `side` of it."""
        after = np.searchsorted(self.times, times, "left" if side == "left" else "right")
        a, b = np.maximum(after - 1, 0), np.minimum(after, len(self.times) - 1)
        span = self.times[b] - self.times[a]
        share = ((times - self.times[a]) / np.where(span > 0, span, np.inf))[:, None]
        return np.asarray((1 - share) * self.values[a] + share * self.values[b])

    def along(self, t: Array) -> tuple["Schedule", Array]:
        """The rows that a solver passes on its way through `t`, which rises or falls; and the row of each time."""
        times, values, *_ = Schedule.merged([self._replace(period=None)], t)
        inside = (times >= t.min()) & (times <= t.max())
        times, values = times[inside], values[inside]
        rows = np.searchsorted(times, t)
        if t[-1] < t[0]:
            times, values, rows = times[::-1], values[::-1], len(times) - 1 - rows
        return Schedule(times.copy(), values.copy()), rows
