"""Isolated values in runs that their neighbours in time rule out, and those that a model does."""

from collections.abc import Iterable

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.noise import smooth_state

_SUSPECT, _OUTLIER, _GROSS = 3.5, 5.5, 8.0  # standard deviations
_MOST = 0.1  # of a state's values; any more are a feature of the system or of its noise
_LEAST_VALUES = 20


def find_outliers(data: Dataset, states: Iterable[int]) -> Array:
    """A mask like `data.measured`, which is rescaled. It holds suspects: a model may yet explain them."""
    found = np.zeros(data.measured.shape, bool)
    for i in states:
        seen = np.flatnonzero(np.isfinite(y := data.x[:, i]))
        if len(seen) < _LEAST_VALUES:
            continue
        first = np.diff(data.run_of_point[seen], prepend=-1) > 0
        outliers = _isolated(data, y, seen, first | np.roll(first, -1))
        if outliers[first].sum() > max(first.sum() // 3, 1):  # most runs begin so, and that is a sudden start
            outliers[first] = False
        if outliers.mean() <= _MOST:
            found[seen, i] = outliers
    return found


def _isolated(data: Dataset, y: Array, seen: Array, ends: Array) -> Array:
    """Outliers inflate the noise and so hide each other. Each round finds those that the last one hid."""
    suspects = np.zeros(len(y), bool)
    for turn in range(6):
        values, _, errors, noise = smooth_state(data, y, suspects)
        sizes = np.abs(errors / np.sqrt(noise.variance(values)))[seen]
        sizes /= np.clip(np.median(sizes) / 0.675, 0.3, 1.0)
        trusted = np.pad(np.where(suspects[seen], 0.0, sizes), 1)
        beside = np.maximum(trusted[:-2], trusted[2:])
        chosen = (sizes > _SUSPECT) & (sizes >= beside)
        if not turn:  # a smoother bends to a gross value at an end, and blames its neighbour
            blamed = ends & ((sizes > _SUSPECT) | (beside > _SUSPECT))
            chosen = blamed | (chosen & ~np.roll(blamed, 1) & ~np.roll(blamed, -1))
        if (chosen == suspects[seen]).all():
            break
        suspects[seen] = chosen
    # Around a turn that is too sharp for the smoother, the neighbours are off as well.
    alone = (beside < _SUSPECT) & (np.convolve(chosen, np.ones(3), "same") == 1)
    return np.asarray(chosen & alone & (sizes > _OUTLIER) & (np.abs(errors[seen]) > 0.05 * values.std()))


def judged_by_model(data: Dataset, path: Array, deviations: Array, suspecting: Array, left: float) -> Array:
    """The outliers of `data` around a model's `path`, where the noise has those standard `deviations`.

    One that the model explains is none. New ones are sought in the states that are marked as `suspecting`. `left`
    is the share of the noise that a fit leaves in its residuals.
    """
    errors = np.abs(data.recorded - path)
    sizes = errors / deviations
    outliers = data.outliers & (sizes > _OUTLIER)
    for i in np.flatnonzero(suspecting):
        seen = np.flatnonzero(np.isfinite(data.measured[:, i]))
        if len(seen) < _LEAST_VALUES / 2:
            continue
        own = np.pad(sizes[seen, i], 1)
        usual = np.quantile(own[1:-1], 0.8) / 1.28 / np.sqrt(left)
        # A gross value pulls the fit toward itself, and so away from its neighbours.
        alone = own[1:-1] > 2 * np.maximum(own[:-2], own[2:])
        gross = alone & (own[1:-1] > _GROSS * usual) & (errors[seen, i] > 0.05 * np.ptp(path[:, i]))
        if gross.mean() <= _MOST:
            outliers[seen[gross], i] = True
    return outliers
