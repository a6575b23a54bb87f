"""Runs cut into segments of equally many steps, so that all segments can be integrated side by side.

A *point* is a row of the data. A *node* is where a step begins or ends, so each point lies on a node.
"""

from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.schedule import IMPULSE
from skodesr._fitting.run_spline import RunSpline

STEPS = 8  # A segment usually has so many steps.
# At time 0 no rounding limits how short a pulse can be. The rates must not act during it, or a tiny start is lost.
_FIRST_IMPULSE = 1e-30


class Grid(NamedTuple):
    """The nodes of all segments. A run's last segment ends in steps of no length."""

    where: Any  # the index of each point into an array `(nodes, states, segments)`
    firsts: Array  # (runs + 1,): the first segment of each run
    sizes: Array  # (steps, segments): the length of each step
    inputs: Array  # (nodes, inputs, segments)
    guess: Array  # (nodes, states, segments)
    rows: Array  # (nodes, segments): each node as a fractional row number, by which grids compare
    times: Array  # (nodes, segments)
    measured: Array  # (nodes, measured states, segments): whether a node has a value

    @classmethod
    def of(cls, data: Dataset, guess: Array, counts: Array, whole: bool = False) -> "Grid":
        """Return the grid with `counts` steps before each point, where `guess` holds the states at the points.

        With `whole`, each run is one segment.
        """
        where, firsts, interpolation = _layout(data, counts, whole)
        times = interpolation.at_nodes(data.t)
        rows = interpolation.at_nodes(np.arange(len(data.t)))
        inputs = interpolation.at_nodes(_inputs_with_pulses(data))
        states = _guess_at_nodes(data, guess, interpolation)

        sizes = np.diff(times, axis=0)
        if data.doses:
            sizes += _pulse_sides(data, interpolation) * _pulse_lengths(times[1:])

        n_nodes, n_segments = times.shape
        measured = np.zeros((n_nodes, data.n_measured, n_segments), bool)
        np.logical_or.at(measured, where, data.is_measured)
        return cls(where, firsts, sizes, inputs, states, rows, times, measured)

    def previous(self, rows: Array | slice) -> Array:
        """Return for each node the last node of its segment that holds one of those `rows` at an earlier time.

        The result is `(nodes, segments)`. At time 0 it is the node itself, and without such a row it is node 0.
        """
        node_of_point, _, segment_of_point = self.where
        is_row = np.zeros(self.times.shape, bool)
        is_row[node_of_point[rows], segment_of_point[rows]] = True
        time_moves_on = np.diff(self.times, axis=0) > 0

        nodes = np.arange(len(self.times))[:, None]
        previous = np.zeros(self.times.shape, int)
        previous[1:] = np.where(is_row[:-1] & time_moves_on, nodes[:-1], 0)
        previous = np.maximum.accumulate(previous)
        return np.where(self.times == 0, nodes, previous)

    @property
    def run_of_segment(self) -> Array:
        return _run_of_segment(self.firsts)


class _Interpolation(NamedTuple):
    """The place of each node between two points. All fields are `(nodes, segments)`."""

    left: Array
    right: Array
    fraction: Array  # of the way from the left point to the right one

    @classmethod
    def between(cls, point_places: Array, node_places: Array) -> "_Interpolation":
        """Return the interpolation from whole-numbered places on one axis. Of points at one place, the first counts."""
        places, points = np.unique(point_places, return_index=True)
        left = np.searchsorted(places, node_places, "right") - 1
        right = np.minimum(left + 1, len(places) - 1)
        distance = np.maximum(places[right] - places[left], 1)
        return cls(points[left], points[right], (node_places - places[left]) / distance)

    def at_nodes(self, values: Array) -> Array:
        """Return `values` `(points,)` or `(points, columns)` at the nodes, with the segments as the last axis."""
        if values.ndim == 1:
            return np.asarray((1 - self.fraction) * values[self.left] + self.fraction * values[self.right])
        fraction = self.fraction[..., None]
        return _segments_last((1 - fraction) * values[self.left] + fraction * values[self.right])


class _Layout(NamedTuple):
    """The cut of the runs into segments."""

    where: Any  # as in `Grid`
    firsts: Array  # as in `Grid`
    interpolation: _Interpolation


def _run_of_segment(firsts: Array) -> Array:
    return np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))


def _segments_last(values: Array) -> Array:
    """Return `values` `(nodes, segments, columns)` as `(nodes, columns, segments)`."""
    return np.ascontiguousarray(values.transpose(0, 2, 1))


def _layout(data: Dataset, counts: Array, whole: bool) -> _Layout:
    """Return the cut of the runs into segments, with the arguments of `Grid.of`."""
    length = STEPS
    if data.increases and not whole:
        counts, length = _by_whole_intervals(data, counts)

    run = data.run_of_point
    last_points = data.bounds[1:] - 1
    steps_taken = np.cumsum(counts)
    steps_taken -= steps_taken[data.bounds[:-1]][run]
    if whole:
        length = int(steps_taken.max())
    segments_per_run = (steps_taken[last_points] + length - 1) // length
    firsts = np.append(0, np.cumsum(segments_per_run))

    # A point on the border of two segments belongs to the earlier one.
    segment_in_run = np.maximum(steps_taken - 1, 0) // length
    node_of_point = steps_taken - length * segment_in_run
    where = (node_of_point, slice(None), firsts[run] + segment_in_run)

    # On one axis that counts steps, the runs lie apart, and so do the two sides of an input's jump.
    run_of_segment = _run_of_segment(firsts)
    point_places = steps_taken + length * firsts[run] + run
    segment_places = length * np.arange(firsts[-1]) + run_of_segment
    run_ends = point_places[last_points]
    node_places = np.minimum(np.arange(length + 1)[:, None] + segment_places, run_ends[run_of_segment])
    return _Layout(where, firsts, _Interpolation.between(point_places, node_places))


def _by_whole_intervals(data: Dataset, counts: Array) -> tuple[Array, int]:
    """Return the `counts` with further steps, so that each segment begins where all collections do, and its length.

    An increase is counted from the end of the previous collection, which must therefore lie in the same segment.
    """
    assert data.collected is not None
    follows_collections = np.roll(data.collected.all(axis=1), 1)
    interval_firsts = np.flatnonzero((data.gaps > 0) & follows_collections)
    runs = data.run_of_point[interval_firsts]
    opens_run = np.diff(runs, prepend=-1) > 0
    borders = np.where(opens_run, data.bounds[runs], interval_firsts)
    interval_steps = np.add.reduceat(counts, borders).tolist()

    length = max(STEPS, *interval_steps)
    counts = counts.copy()
    filled = 0
    for k, steps in enumerate(interval_steps):
        if opens_run[k]:
            filled = 0
        if filled + steps > length:
            # This interval does not fit, so the one before it takes the rest of the segment.
            counts[interval_firsts[k - 1]] += length - filled
            filled = 0
        filled += steps
    return counts, length


def _pulse_lengths(times: Array) -> Array:
    """Return how long each side of a dose's triangular pulse would last at those `times`."""
    return np.where(times == 0, _FIRST_IMPULSE, IMPULSE)


def _inputs_with_pulses(data: Dataset) -> Array:
    """Return the inputs at the points, with each bolus as the height of a pulse whose area is its amount."""
    inputs = data.boluses.astype(float)
    inputs[:, list(data.doses)] /= _pulse_lengths(data.t)[:, None]
    return inputs


def _pulse_sides(data: Dataset, interpolation: _Interpolation) -> Array:
    """Return how much of a side of a pulse lies within each step, as `(steps, segments)`."""
    changes = np.diff(data.u[:, data.doses], axis=0, prepend=0)
    sides_so_far = np.cumsum(changes.any(axis=1))
    return np.diff(interpolation.at_nodes(sides_so_far), axis=0)


def _guess_at_nodes(data: Dataset, guess: Array, interpolation: _Interpolation) -> Array:
    """Return the states `(nodes, states, segments)` on a spline through the `guess` at each time's first point."""
    run = data.run_of_point
    is_new_time = np.append(True, (np.diff(data.t) != 0) | (np.diff(run) != 0))
    spline = RunSpline(data.t[is_new_time], guess[is_new_time], run[is_new_time])
    if (data.pace != data.step).any():
        spline.limit_slopes()
    time_numbers = interpolation.at_nodes(np.cumsum(is_new_time) - 1)
    states = spline.at(time_numbers.ravel())
    return _segments_last(states.reshape(*time_numbers.shape, -1))
