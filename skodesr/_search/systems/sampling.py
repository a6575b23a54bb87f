"""The runs and points that the search sees."""

import math

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset

_LEAST_RUNS = 4  # This many runs are kept at least, and as many for a state that the longest runs lack.
_POINTS_PER_RUN = 100  # In choosing how many runs to keep, a longer run counts as this many points.
_LEAST_POINTS = 16  # A run keeps about this many values of each column, however it is thinned or cut.
_LOST_BETWEEN_POINTS = 0.03  # Thinning may lose this share of a column's standard deviation.
_WORTH_SAMPLING = 2 / 3  # A sample that holds a larger share of the values would save too little.
_POINTS_PER_JUMP = 4  # The jumps of inputs are all kept if there is room for this many points for each.


def in_canonical_order(data: Dataset) -> Dataset:
    """Return the runs in an order that does not depend on the one in which they were passed."""
    table = np.nan_to_num(np.hstack([data.measured, data.u]))
    keys = []
    for run in data.parts:
        length = run.stop - run.start
        keys.append((length, table[run].tobytes(), data.t[run].tobytes()))
    order = sorted(range(len(data)), key=keys.__getitem__)
    return data.with_runs(order)


def thinned(data: Dataset, most_runs: int = 150, most_points: int = 2400) -> Dataset:
    """Return few enough runs and points to search quickly. Every state keeps some of its values.

    The points are evenly spread, unless that would lose the course between them. A long record of something fast is
    cut short instead.
    """
    sample = _longest_runs(data, most_runs, most_points)
    wanted_stride = math.ceil(len(sample.t) / most_points)
    if wanted_stride == 1 or data.increases:
        return sample
    stride = _followed_stride(sample, wanted_stride)
    if stride < wanted_stride:
        sample = _with_heads(sample, most_points * stride / len(sample.t))
        if stride == 1:
            return sample

    kept = _strided_points(sample, stride)
    if data.doses or _POINTS_PER_JUMP * sample.jumps.sum() < most_points:
        before_jumps = np.roll(sample.jumps, -1)
        kept |= sample.jumps | before_jumps
    return sample.with_points(kept)


def varied_runs(data: Dataset, least_runs: int, least_values: int) -> Dataset:
    """Return a sample of the runs that spans their levels, inputs and durations, so that no dose or design is missed.

    It begins with the run that has the most values. Each further one is the farthest from those before it, where a
    run with more values counts for more.
    """
    values_per_run = np.add.reduceat(data.is_measured.sum(axis=1), data.bounds[:-1])
    features = _features_of_runs(data)
    distances = np.full(len(data), np.inf)
    chosen = [int(values_per_run.argmax())]
    while values_per_run[chosen].sum() <= _WORTH_SAMPLING * values_per_run.sum():
        if len(chosen) >= least_runs and values_per_run[chosen].sum() >= least_values:
            return data.with_runs(sorted(chosen))
        distances = np.minimum(distances, np.linalg.norm(features - features[chosen[-1]], axis=1))
        merits = distances * values_per_run
        merits[chosen] = -1.0
        chosen.append(int(merits.argmax()))
    return data


def _features_of_runs(data: Dataset) -> Array:
    """Return a standardised row for each run: its duration, the mean of each column, and which columns it has."""
    columns = np.hstack([data.measured, data.u])
    counts = np.add.reduceat(np.isfinite(columns), data.bounds[:-1], dtype=int)
    means = np.add.reduceat(np.nan_to_num(columns), data.bounds[:-1]) / np.maximum(counts, 1)
    features = np.column_stack([data.durations, means, counts > 0])
    return np.asarray(features / (features.std(axis=0) + 1e-9))


def decimated(data: Dataset, least_points: int) -> Dataset:
    """Return all runs whole, at the lowest rate that keeps their course and about so many points.

    Each sharp corner of an input stays. A step that came late would look like one more lag of the system.
    """
    stride = _followed_stride(data, len(data.t) // least_points)
    if stride <= 1:
        return data
    bends = np.abs(np.diff(data.u, 2, axis=0))
    is_corner = (bends > _LOST_BETWEEN_POINTS / stride * data.u.std(axis=0)).any(axis=1)
    return data.with_points(_strided_points(data, stride) | np.pad(is_corner, 1))


def _longest_runs(data: Dataset, most_runs: int, most_points: int) -> Dataset:
    """Return the longest runs, and for each state that those do not measure, the runs that measure it most."""
    lengths = np.diff(data.bounds)
    affordable = most_points // min(lengths.max(), _POINTS_PER_RUN)
    count = max(_LEAST_RUNS, min(most_runs, affordable))
    if count >= len(data):
        return data
    runs = _largest(lengths, count)
    for is_measured in np.isfinite(data.measured).T:
        values_per_run = np.bincount(data.run_of_point[is_measured], minlength=len(data))
        if not values_per_run[runs].any():
            runs += _largest(values_per_run, _LEAST_RUNS)
    return data.with_runs(list(dict.fromkeys(runs)))


def _largest(values: Array, count: int) -> list[int]:
    order = np.argsort(-values, kind="stable")
    return list(order[:count].tolist())


def _followed_stride(data: Dataset, stride: int) -> int:
    """Return the widest stride, up to the given one, at which straight lines still follow every state and input."""
    inputs = [k for k in range(data.u.shape[1]) if k not in data.doses]
    columns = [*data.measured.T, *data.u[:, inputs].T]
    columns = [column[np.isfinite(column)] for column in columns]

    variances = np.array([column.var() for column in columns])
    allowed = _LOST_BETWEEN_POINTS**2 * variances
    # Between neighbours, the error of a state is its noise, which is no loss. That of an input is real roughness.
    n_states = data.n_measured
    allowed[:n_states] += 2 * _interpolation_errors(columns[:n_states], 1)

    while stride > 1:
        errors = _interpolation_errors(columns, (stride + 1) // 2)
        if not (errors > allowed).any():
            break
        stride = stride * 2 // 3
    return stride


def _interpolation_errors(columns: list[Array], lag: int) -> Array:
    """Return for each column the median squared gap between a value and the mean of the two that are `lag` away."""
    errors = np.zeros(len(columns))
    for k, column in enumerate(columns):
        before = column[: -2 * lag]
        after = column[2 * lag :]
        gaps = column[lag:-lag] - (after + before) / 2
        if len(gaps):
            errors[k] = np.median(gaps**2)
    return errors


def _with_heads(data: Dataset, share: float) -> Dataset:
    """Return that share of each run, from its beginning, unless a state would then keep fewer than three values."""
    lengths = np.diff(data.bounds)
    steps = np.maximum((share * lengths).astype(int), _LEAST_POINTS)
    last_points = data.bounds[:-1] + np.minimum(steps, lengths - 1)
    end_times = data.t[last_points]
    heads = data.with_points(data.t <= end_times[data.run_of_point])
    values_per_state = np.isfinite(heads.measured).sum(axis=0)
    if (values_per_state > 2).all():
        return heads
    return data


def _strided_points(data: Dataset, stride: int) -> Array:
    """Return a mask of each run's first and last points, and of the points at that stride."""
    kept = np.zeros(len(data.t), bool)
    kept[data.bounds[:-1]] = True
    kept[data.bounds[1:] - 1] = True
    has_value = np.hstack([data.is_measured, np.isfinite(data.u)])
    for run in data.parts:
        # Each column is thinned by itself, since sensors may take turns.
        for column in has_value[run].T:
            points = run.start + np.flatnonzero(column)
            widest = max(1, len(points) // _LEAST_POINTS)
            kept[points[:: min(stride, widest)]] = True
    return kept
