"""Notice the states that hold small counts, whose noise is Poisson's although the user has not said so."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.noise import smooth_state
from skodesr._model.likelihood import Likelihood

_SMALL_COUNT = 3  # Counts that never come down to this are as good as Gaussian.
_LEAST_VALUES = 16
_LEAST_ERRORS = 5  # The dispersion is judged from at least so many of the counts that are not small.
# Counts scatter about as Poisson's do if their variance over their mean lies between these.
_LEAST_DISPERSION = 0.4
_MOST_DISPERSION = 4.0
_MEDIAN_SQUARE = 0.455  # This is the median of the square of a standard normal variable.


def noticed_counts(data: Dataset, likelihoods: tuple[Likelihood, ...]) -> list[int]:
    """Return the states with no stated kind of noise that hold small whole numbers, with about a Poisson's scatter."""
    states = []
    for state, (likelihood, y) in enumerate(zip(likelihoods, data.measured.T, strict=True)):
        if not likelihood.stated and _are_small_counts(y) and _scatters_like_poisson(data, y):
            states.append(state)
    return states


def _are_small_counts(y: Array) -> bool:
    values = y[np.isfinite(y)]
    are_whole = not (values % 1).any()
    return bool(0 <= values.min() <= _SMALL_COUNT and len(values) >= _LEAST_VALUES and are_whole)


def _scatters_like_poisson(data: Dataset, y: Array) -> bool:
    # Anscombe's transform gives Poisson counts a variance of 1, unless they are small.
    transformed = 2 * np.sqrt(y + 3 / 8)
    size = np.nanmax(transformed)
    none_ignored = np.zeros(len(y), bool)
    _, _, scaled_errors, _ = smooth_state(data, transformed / size, none_ignored, 1)
    errors = size * scaled_errors[y > _SMALL_COUNT]
    if len(errors) < _LEAST_ERRORS:
        return False
    dispersion = np.median(errors**2) / _MEDIAN_SQUARE
    return bool(_LEAST_DISPERSION < dispersion < _MOST_DISPERSION)
