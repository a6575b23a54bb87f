"""Steps of shooting that end wherever an input changes, although such times move with the constants.

A step of Runge-Kutta is accurate only where its inputs are smooth. So each corner of an input, and each switch of a
sign, adds nodes to those of the grid. A jump takes two nodes at one time, and a dose three, which outline its pulse.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._data.schedule import IMPULSE, Schedule

_ROUNDING = 1e-12  # Rescaled times that differ by less than this count as the same.
_LEAST_BEND = 1e-9  # A smaller change of an input's slope is no corner.


class Corners(NamedTuple):
    """The times at which one input bends, jumps or is given as a dose, in all runs. Each run has at least one."""

    run: Array
    time: Array
    before: Array  # the input's value just before that time
    after: Array  # its value just after that time
    amount: Array  # the dose that is given then, or 0
    slope: Array  # the input's slope until the next corner

    @classmethod
    def of(cls, schedules: Sequence[Schedule], k: int, boluses: bool) -> "Corners":
        """Return the corners of input `k` in the schedule of each run. Its doses count only with `boluses`."""
        runs = [cls._of_run(run, schedule, k, boluses) for run, schedule in enumerate(schedules)]
        return cls(*(np.concatenate(field) for field in zip(*runs, strict=True)))

    @classmethod
    def _of_run(cls, run: int, schedule: Schedule, k: int, boluses: bool) -> "Corners":
        dose_times = np.zeros(0)
        dose_amounts = np.zeros(0)
        if boluses and len(schedule.doses):
            dose_times = schedule.doses[:, 0]
            dose_amounts = schedule.doses[:, 1 + k]

        times = np.union1d(schedule.times, dose_times)
        before = schedule.at(times, "left")[:, k]
        after = schedule.at(times, "right")[:, k]
        amounts = np.bincount(np.searchsorted(times, dose_times), dose_amounts, len(times)).astype(float)
        slopes = np.append((before[1:] - after[:-1]) / np.diff(times), 0.0)

        bends = np.abs(np.diff(slopes, prepend=np.inf)) > _LEAST_BEND
        is_corner = bends | (before != after) | (amounts != 0)
        return cls(np.full(len(times), run), times, before, after, amounts, slopes).selected(is_corner)

    def selected(self, mask: Array) -> "Corners":
        return Corners(*(field[mask] for field in self))

    def outlines(self) -> tuple[Array, Array]:
        """Return the input's values at the nodes that each corner needs, and their `pulse` as `Nodes` has it.

        Both are `(corners, nodes)`. All corners get as many nodes as any of them needs.
        """
        no_pulse = np.zeros(len(self.time))
        if self.amount.any():
            peak = self.after + self.amount / IMPULSE
            side = np.where(self.amount != 0, IMPULSE, 0.0)
            return np.column_stack([self.before, peak, self.after]), np.column_stack([no_pulse, side, side])
        if (self.before != self.after).any():
            return np.column_stack([self.before, self.after]), np.zeros((len(no_pulse), 2))
        return self.before[:, None], no_pulse[:, None]


class LaidSteps(NamedTuple):
    """Steps with further nodes. A segment with fewer nodes than others ends in steps of no length."""

    sizes: Array  # as a `Grid` has them
    inputs: Array  # as a `Grid` has them
    places: Array  # (nodes, segments): the new place of each of the grid's own nodes


class Nodes(NamedTuple):
    """The nodes of all segments, end to end."""

    run: Array
    segment: Array
    time: Array
    pulse: Array  # the length of the step to the node, where that step takes no time on the clock
    inputs: Array  # (nodes, inputs)
    is_original: Array  # whether the grid has the node

    @classmethod
    def of(cls, runs: Array, times: Array, sizes: Array, inputs: Array) -> "Nodes":
        """Return the nodes of a `Grid` from its arrays, where `runs` holds the run of each segment."""
        nodes_per_segment, n_segments = times.shape
        segment = np.repeat(np.arange(n_segments), nodes_per_segment)
        pulses = np.zeros(times.shape)
        pulses[1:] = np.where(np.diff(times, axis=0) == 0, sizes, 0.0)
        return cls(
            run=runs[segment],
            segment=segment,
            time=times.T.ravel(),
            pulse=pulses.T.ravel(),
            inputs=inputs.transpose(2, 0, 1).reshape(times.size, -1),
            is_original=np.ones(times.size, bool),
        )

    def with_course(self, k: int, corners: Corners, lags: Array, replacing: bool) -> "Nodes":
        """Return the nodes with the course of input `k` that the `corners` describe, delayed by each run's lag.

        The course is `replacing` the input's present values, or else is added to them. Until its first corner an input
        has its first value. A dose precedes a measurement at the same time.
        """
        corners = corners._replace(time=np.maximum(corners.time + lags[corners.run], 2 * _ROUNDING))
        # Complex numbers sort by their real parts first, so these keys sort by run and then by time.
        node_keys = self.run + 1j * self.time
        corner_keys = corners.run + 1j * (corners.time - _ROUNDING)

        last_corners = np.searchsorted(corner_keys, node_keys, "right") - 1
        inputs = self.inputs.copy()
        if replacing:
            inputs[:, k] = 0.0
        inputs[:, k] += self._course(corners, last_corners)

        # Each corner goes before the first node that does not precede it, unless its run is over by then.
        places = np.minimum(np.searchsorted(node_keys, corner_keys), len(node_keys) - 1)
        is_within_run = (self.run[places] == corners.run) & (self.time[places] >= corner_keys.imag)
        return self._replace(inputs=inputs)._with_corners(
            k, corners.selected(is_within_run), places[is_within_run]
        )

    def _course(self, corners: Corners, last_corners: Array) -> Array:
        """Return an input's value at each node, given the last of its `corners` that precedes the node."""
        first_corners = np.searchsorted(corners.run, self.run)
        elapsed = self.time - corners.time[last_corners]
        values = corners.after[last_corners] + corners.slope[last_corners] * elapsed
        return np.where(last_corners < first_corners, corners.before[first_corners], values)

    def _with_corners(self, k: int, corners: Corners, places: Array) -> "Nodes":
        """Return the nodes with those that outline the `corners` of input `k`, each before the node at its place."""
        values, pulses = corners.outlines()
        nodes_per_corner = values.shape[1]
        times = np.minimum(corners.time, self.time[places]).repeat(nodes_per_corner)
        places = places.repeat(nodes_per_corner)
        added = self._before(places, times)
        added.inputs[:, k] = values.ravel()
        added.pulse[:] = pulses.ravel()
        return self._merged(added, places)

    def with_sign(self, arguments: Array) -> "Nodes":
        """Return the nodes with one more input: the sign of the `arguments`, which jumps where they pass zero."""
        is_positive = arguments > 0
        takes_time = (np.diff(self.time) > 0) & (np.diff(self.segment) == 0)
        left = np.flatnonzero(takes_time & (is_positive[1:] != is_positive[:-1]))
        right = left + 1

        # Beside a crossing, an argument of exactly 0 counts as negative.
        signs = np.sign(arguments)
        signs[left] = np.where(is_positive[left], 1.0, -1.0)
        signs[right] = np.where(is_positive[right], 1.0, -1.0)
        widened = self._replace(inputs=np.column_stack([self.inputs, signs]))

        fractions = arguments[left] / (arguments[left] - arguments[right])
        crossings = self.time[left] + fractions * (self.time[right] - self.time[left])
        places = right.repeat(2)
        added = widened._before(places, crossings.repeat(2))
        added.inputs[0::2, -1] = signs[left]
        added.inputs[1::2, -1] = signs[right]
        return widened._merged(added, places)

    def _before(self, places: Array, times: Array) -> "Nodes":
        """Return new nodes at `times` within the steps that lead to the `places`, with interpolated inputs."""
        previous = places - 1
        lengths = self.time[places] - self.time[previous]
        fractions = ((times - self.time[previous]) / lengths)[:, None]
        return Nodes(
            run=self.run[places],
            segment=self.segment[places],
            time=times,
            pulse=np.zeros(len(places)),
            inputs=(1 - fractions) * self.inputs[previous] + fractions * self.inputs[places],
            is_original=np.zeros(len(places), bool),
        )

    def _merged(self, added: "Nodes", places: Array) -> "Nodes":
        """Return these nodes, with each of the `added` ones before the node at its place."""
        ranks = np.append(2 * np.arange(len(self.run)), 2 * places - 1)
        order = ranks.argsort(kind="stable")
        fields = (np.concatenate(pair) for pair in zip(self, added, strict=True))
        return Nodes(*(field.take(order, axis=0) for field in fields))

    def laid(self) -> LaidSteps:
        """Return the nodes with the segments side by side."""
        counts = np.bincount(self.segment)
        firsts = np.cumsum(counts) - counts
        ranks = np.arange(counts.max())[:, None]
        nodes = firsts + np.minimum(ranks, counts - 1)

        times = self.time[nodes]
        pulses = np.where(ranks[1:] < counts, self.pulse[nodes[1:]], 0.0)
        sizes = times[1:] - times[:-1] + pulses
        inputs = np.ascontiguousarray(self.inputs[nodes].transpose(0, 2, 1))
        originals = np.flatnonzero(self.is_original).reshape(len(counts), -1)
        return LaidSteps(sizes, inputs, originals.T - firsts)


@kernel
def _gathered(values: Array, places: Array) -> Array:
    found = np.empty((len(places), *values.shape[1:]))
    for node in range(len(places)):
        for k in range(values.shape[1]):
            for lane in range(values.shape[2]):
                found[node, k, lane] = values[places[node, lane], k, lane]
    return found


def at_nodes(values: Array, places: Array) -> Array:
    """Return `values[places[node, lane], ..., lane]`, which are those at the grid's own nodes."""
    flat = values.reshape(len(values), -1, values.shape[-1])
    return np.asarray(_gathered(flat, np.ascontiguousarray(places)).reshape(len(places), *values.shape[1:]))
