"""Inputs that leap between two rows, so that their course there is unknown, and runs that are cut at those leaps."""

from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset

_ABRUPT = 5.0  # An input leaps if it changes so many times as fast as in the intervals before and after.
_LEAST_LEAP = 0.1  # It must also change by this share of its range.
_CLOSE = 0.2  # A change within this share of the typical time step is sampled closely enough to be known.
_LEAST_PIECE = 6  # Leaps count only if the pieces between them have so many points on average.


def abrupt_changes(data: Dataset) -> Array:
    """Return a mask `(points, inputs)` of the inputs that leap between a point and the one before it."""
    changes = np.abs(np.diff(data.u, axis=0, prepend=data.u[:1]))
    changes[data.gaps == 0] = 0.0
    rates = changes / np.maximum(data.gaps, 1e-300)[:, None]
    rates_beside = np.maximum(np.roll(rates, 1, axis=0), np.roll(rates, -1, axis=0))

    is_abrupt = rates > _ABRUPT * rates_beside
    is_abrupt &= changes > _LEAST_LEAP * np.ptp(data.u, axis=0)
    is_abrupt &= (data.steps > _CLOSE)[:, None]

    n_pieces = is_abrupt.any(axis=1).sum() + len(data)
    if _LEAST_PIECE * n_pieces > len(data.t):
        return np.zeros_like(is_abrupt)
    return np.asarray(is_abrupt)


def cut_at(data: Dataset, cuts: Array) -> Dataset:
    """Return the data with a new run from each point that `cuts` marks. Pieces that show no change are left out."""
    first_points = np.union1d(data.bounds[:-1], np.flatnonzero(cuts))
    first_times = data.t[first_points]
    bounds = np.append(first_points, len(data.t))
    run_of_piece = data.run_of_point[first_points]
    pieces = replace(
        data,
        t=data.t - np.repeat(first_times, np.diff(bounds)),
        bounds=bounds,
        origins=data.origins[run_of_piece] + first_times,
        numbers=data.numbers[run_of_piece],
    )

    has_value = np.isfinite(data.measured).any(axis=1)
    n_measured_points = np.add.reduceat(has_value, first_points, dtype=int)
    shows_change = (pieces.durations > 0) & (n_measured_points > 1)
    return pieces.with_runs(np.flatnonzero(shows_change))
