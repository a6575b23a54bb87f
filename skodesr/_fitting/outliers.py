"""Isolated values that their neighbours in time rule out."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.noise import smooth_state

_SUSPECT, _OUTLIER = 3.5, 5.5  # standard deviations
_MOST = 0.1  # of a state's values; any more are a feature of the system or of its noise
_LEAST_VALUES = 20


def find_outliers(data: Dataset) -> Array:
    """A mask like `data.x`, which is rescaled. A run's first value is spared, since it may be a sudden start."""
    found = np.zeros(data.x.shape, bool)
    for i, y in enumerate(data.measured.T):
        seen = np.flatnonzero(np.isfinite(y))
        if len(seen) < _LEAST_VALUES:
            continue
        later = np.diff(np.searchsorted(data.bounds, seen, side="right"), prepend=0) == 0
        suspects = np.zeros(len(y), bool)
        # Outliers inflate the noise and so hide each other. Each round finds those that the last one hid.
        for _ in range(5):
            values, _, errors, noise = smooth_state(data, y, suspects)
            sizes = np.abs(errors / np.sqrt(noise.variance(values)))[seen]
            sizes /= np.clip(np.median(sizes) / 0.675, 0.3, 1.0)
            trusted = np.pad(np.where(suspects[seen], 0.0, sizes), 1)
            beside = np.maximum(trusted[:-2], trusted[2:])
            chosen = (sizes > _SUSPECT) & (sizes >= beside) & later
            if (chosen == suspects[seen]).all():
                break
            suspects[seen] = chosen
        # Around a turn that is too sharp for the smoother, the neighbours are off as well.
        alone = (beside < _SUSPECT) & (np.convolve(chosen, np.ones(3), "same") == 1)
        far = (sizes > _OUTLIER) & (np.abs(errors[seen]) > 0.05 * values.std())
        if (outliers := chosen & alone & far).mean() <= _MOST:
            found[seen, i] = outliers
    return found
