"""Outliers in runs: isolated values that their neighbours in time rule out, and values that a model rules out.

The *score* of a value is the size of its error, in standard deviations of the noise.
"""

from collections.abc import Iterable

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.noise import Smoothed, smooth_state

_SUSPECT = 3.5  # Above this score, a value is left out of the smoothing.
_OUTLIER = 5.5  # Above this score, a suspect counts as an outlier.
_GROSS = 8.0  # Above this score, a model's path alone is enough to rule a value out.
_LEAST_ERROR = 0.05  # However low the noise is, an outlier misses by this share of its state's spread.
_MOST_OUTLIERS = 0.1  # More than this share of a state's values are a feature of the system or of its noise.
_LEAST_VALUES = 20  # A state needs so many values for the smoother to judge them,
_LEAST_VALUES_WITH_MODEL = 10  # and so many for a model to do so.
_MOST_ROUNDS = 6  # The search for suspects ends after so many smoothings.
_LEAST_ROBUST_SCALE = 0.3  # The median score may show the noise to be as low as this share of its estimate.

# These are the median and the 80% quantile of the size of a standard normal error.
_NORMAL_MEDIAN = 0.675
_NORMAL_80_PERCENT = 1.28


def find_outliers(data: Dataset, states: Iterable[int]) -> Array:
    """Return a mask like `data.measured` of the isolated outliers in those `states`. A model may yet explain them.

    The `data` must be rescaled.
    """
    found = np.zeros(data.measured.shape, bool)
    for i in states:
        y = data.x[:, i]
        seen = np.flatnonzero(np.isfinite(y))
        if len(seen) < _LEAST_VALUES:
            continue
        is_first = np.diff(data.run_of_point[seen], prepend=-1) > 0
        is_last = np.roll(is_first, -1)
        is_outlier = _isolated(data, y, seen, is_first | is_last)

        # If several runs, and over a third of them, begin with such a value, it is a sudden start.
        if is_outlier[is_first].sum() > max(is_first.sum() // 3, 1):
            is_outlier[is_first] = False
        if is_outlier.mean() <= _MOST_OUTLIERS:
            found[seen, i] = is_outlier
    return found


def _isolated(data: Dataset, y: Array, seen: Array, is_end: Array) -> Array:
    """Return a mask of the outliers among `y[seen]`, where `is_end` marks the first and last value of each run.

    Outliers inflate the noise and so hide each other. Each round finds those that the last one hid.
    """
    is_ignored = np.zeros(len(y), bool)
    for round_number in range(_MOST_ROUNDS):
        smoothed = smooth_state(data, y, is_ignored)
        scores = _robust_scores(smoothed, seen)
        neighbour_scores = _higher_neighbour(np.where(is_ignored[seen], 0.0, scores))
        is_suspect = (scores > _SUSPECT) & (scores >= neighbour_scores)
        if round_number == 0:
            # A smoother bends to a gross value at an end, and blames its neighbour. So the end is left out first.
            is_suspect_end = is_end & ((scores > _SUSPECT) | (neighbour_scores > _SUSPECT))
            is_beside_one = np.roll(is_suspect_end, 1) | np.roll(is_suspect_end, -1)
            is_suspect = is_suspect_end | (is_suspect & ~is_beside_one)
        if (is_suspect == is_ignored[seen]).all():
            break
        is_ignored[seen] = is_suspect

    # Around a turn that is too sharp for the smoother, the neighbours are off as well.
    is_alone = (neighbour_scores < _SUSPECT) & ~_higher_neighbour(is_suspect)
    is_large = np.abs(smoothed.errors[seen]) > _LEAST_ERROR * smoothed.values.std()
    return np.asarray(is_suspect & is_alone & is_large & (scores > _OUTLIER))


def _robust_scores(smoothed: Smoothed, seen: Array) -> Array:
    """Return the scores of the values `seen`, raised where their median shows that outliers inflate the noise."""
    deviations = np.sqrt(smoothed.noise.variance(smoothed.values))
    scores = np.abs(smoothed.errors / deviations)[seen]
    robust_scale = np.clip(np.median(scores) / _NORMAL_MEDIAN, _LEAST_ROBUST_SCALE, 1.0)
    return np.asarray(scores / robust_scale)


def _higher_neighbour(values: Array) -> Array:
    """Return for each of the `values` the higher of its two neighbours. Beyond the ends they count as 0."""
    padded = np.pad(values, 1)
    return np.asarray(np.maximum(padded[:-2], padded[2:]))


def judged_by_model(data: Dataset, path: Array, deviations: Array, suspecting: Array, left: float) -> Array:
    """Return a mask of the outliers of `data` around a model's `path`, where the noise has those standard `deviations`.

    An earlier outlier that the model explains is none. New ones are sought in the states that are marked as
    `suspecting`. `left` is the share of the noise variance that a fit leaves in its residuals.
    """
    errors = np.abs(data.recorded - path)
    all_scores = errors / deviations
    outliers = data.outliers & (all_scores > _OUTLIER)
    for i in np.flatnonzero(suspecting):
        seen = np.flatnonzero(np.isfinite(data.measured[:, i]))
        if len(seen) < _LEAST_VALUES_WITH_MODEL:
            continue
        scores = all_scores[seen, i]
        robust_scale = np.quantile(scores, 0.8) / _NORMAL_80_PERCENT / np.sqrt(left)
        # A gross value pulls the fit toward itself, and so away from its neighbours, whose scores need not be small.
        stands_out = scores > 2 * _higher_neighbour(scores)
        is_large = errors[seen, i] > _LEAST_ERROR * np.ptp(path[:, i])
        is_gross = stands_out & is_large & (scores > _GROSS * robust_scale)
        if is_gross.mean() <= _MOST_OUTLIERS:
            outliers[seen[is_gross], i] = True
    return outliers
