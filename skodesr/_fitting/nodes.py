"""Steps of shooting that end wherever an input changes, although such times move with the constants."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.schedule import IMPULSE, Schedule

_ROUNDING = 1e-12  # of a time


class Corners(NamedTuple):
    """Where one input bends, steps or is given as a dose, in all runs. Each run has one at least."""

    run: Array
    time: Array
    before: Array
    after: Array
    amount: Array
    slope: Array  # until the next

    @classmethod
    def of(cls, schedules: Sequence[Schedule], k: int, boluses: bool) -> "Corners":
        parts = []
        for run, schedule in enumerate(schedules):
            given = schedule.doses[:, [0, 1 + k]] if boluses and len(schedule.doses) else np.zeros((0, 2))
            t = np.union1d(schedule.times, given[:, 0])
            before, after = (schedule.at(t, side)[:, k] for side in ("left", "right"))
            amounts = np.bincount(np.searchsorted(t, given[:, 0]), given[:, 1], len(t))
            slopes = np.append((before[1:] - after[:-1]) / np.diff(t), 0.0)
            kept = (amounts != 0) | (before != after) | (np.abs(np.diff(slopes, prepend=np.inf)) > 1e-9)
            parts.append(np.array([np.full(len(t), run), t, before, after, amounts, slopes])[:, kept])
        runs, *others = np.hstack(parts)
        return cls(runs.astype(int), *others)


class Nodes(NamedTuple):
    """Those of all segments, end to end."""

    run: Array
    lane: Array  # the segment
    time: Array
    pulse: Array  # the length of the step to it, where that takes no time
    inputs: Array  # (nodes, inputs)
    original: Array  # whether the grid has it

    @classmethod
    def of(cls, runs: Array, times: Array, sizes: Array, inputs: Array) -> "Nodes":
        """From the arrays of a `Grid`, and the run of each segment."""
        count, lanes = times.shape
        pulses = np.vstack([np.zeros(lanes), np.where(np.diff(times, axis=0) == 0, sizes, 0.0)])
        flat = inputs.transpose(2, 0, 1).reshape(times.size, -1)
        lane = np.repeat(np.arange(lanes), count)
        return cls(runs[lane], lane, times.T.ravel(), pulses.T.ravel(), flat, np.ones(times.size, bool))

    def _inserted(self, places: Array, times: Array, pulses: Array, k: int, values: Array) -> "Nodes":
        """Before each of the `places`, with those `values` of input k. The others run straight there."""
        lengths = self.time[places] - self.time[places - 1]
        shares = ((times - self.time[places - 1]) / lengths)[:, None]
        inputs = (1 - shares) * self.inputs[places - 1] + shares * self.inputs[places]
        inputs[:, k] = values
        added = (self.run[places], self.lane[places], times, pulses, inputs, np.zeros(len(places), bool))
        order = np.append(2 * np.arange(len(self.run)), 2 * places - 1).argsort(kind="stable")
        return Nodes(*(np.concatenate(pair).take(order, axis=0) for pair in zip(self, added, strict=True)))

    def with_course(self, k: int, corners: Corners, lags: Array, replacing: bool) -> "Nodes":
        """With the course of input k, later by each run's lag, in its place or on top of it.

        Until its first corner an input has its first value. A dose precedes a measurement at the same time.
        """
        times = np.maximum(corners.time + lags[corners.run], 2 * _ROUNDING)
        # Complex numbers sort by their real parts first.
        own, theirs = self.run + 1j * self.time, corners.run + 1j * (times - _ROUNDING)
        last, first = np.searchsorted(theirs, own, "right") - 1, np.searchsorted(corners.run, self.run)
        course = corners.after[last] + corners.slope[last] * (self.time - times[last])
        inputs = self.inputs.copy()
        inputs[:, k] = np.where(last < first, corners.before[first], course) + (not replacing) * inputs[:, k]

        places = np.minimum(np.searchsorted(own, theirs), len(own) - 1)
        within = (self.run[places] == corners.run) & (self.time[places] >= theirs.imag)
        _, _, before, after, amounts, _ = (part[within] for part in corners)
        values, widths = [before], [0 * before]
        if amounts.any():
            values, widths = (
                [before, after + amounts / IMPULSE, after],
                [0 * before, *[IMPULSE * (amounts != 0)] * 2],
            )
        elif (before != after).any():
            values, widths = [before, after], widths * 2
        places, times = (part[within].repeat(len(values)) for part in (places, times))
        return self._replace(inputs=inputs)._inserted(
            places, np.minimum(times, self.time[places]), np.ravel(widths, "F"), k, np.ravel(values, "F")
        )

    def with_sign(self, arguments: Array) -> "Nodes":
        """With one more input: the sign of those `arguments`, which steps where they pass zero."""
        moves, above = np.diff(self.time) * (np.diff(self.lane) == 0) > 0, arguments > 0
        places = 1 + np.flatnonzero(moves & (above[1:] != above[:-1]))
        signs, a, b = np.sign(arguments), arguments[places - 1], arguments[places]
        signs[places - 1], signs[places] = 2.0 * above[places - 1] - 1, 2.0 * above[places] - 1
        times = self.time[places - 1] + a / (a - b) * (self.time[places] - self.time[places - 1])
        values = np.ravel([signs[places - 1], signs[places]], "F")
        wider = self._replace(inputs=np.column_stack([self.inputs, signs]))
        return wider._inserted(np.repeat(places, 2), np.repeat(times, 2), 0 * values, -1, values)

    def laid(self) -> tuple[Array, Array, Array]:
        """`sizes` and `inputs` as a `Grid` has them; and `(nodes, segments)`, where its own nodes are now."""
        counts = np.bincount(self.lane)
        firsts = np.cumsum(counts) - counts
        ranks = np.arange(counts.max())[:, None]
        rows = firsts + np.minimum(ranks, counts - 1)
        sizes = (times := self.time[rows])[1:] - times[:-1] + self.pulse[rows[1:]] * (ranks[1:] < counts)
        own = np.flatnonzero(self.original).reshape(len(counts), -1).T - firsts
        return sizes, np.ascontiguousarray(self.inputs[rows].transpose(0, 2, 1)), own
