"""Whether neighbouring rows of a table share their errors, which shows that a formula leaves a pattern."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from skodesr._compiled import Array
from skodesr._fitting.whiteness import effective_share

_FEWEST_ROWS = 6  # Fewer residuals show no correlation.


def neighbour_fraction(x: Array, residuals: Array, used: Sequence[int]) -> float:
    """Return the effective share of the rows `x`, given the correlation between the residuals of neighbours.

    Neighbours are sought in all columns, and again in the `used` ones alone. The higher correlation counts.
    """
    correlation = _neighbour_correlation(x, residuals)
    if 0 < len(used) < len(x):
        correlation = max(correlation, _neighbour_correlation(x[list(used)], residuals))
    return effective_share(correlation, max(len(residuals), 1))


def _neighbour_correlation(x: Array, residuals: Array) -> float:
    """Return the rank correlation between each residual and that of the nearest row."""
    if len(residuals) < _FEWEST_ROWS:
        return 0.0
    nearest = _nearest_rows(np.asarray(x, np.float64).tobytes(), len(x))
    mean_rank = (len(residuals) + 1) / 2
    scores = rankdata(residuals) - mean_rank
    return float(scores @ scores[nearest] / max(scores @ scores, 1.0))


@lru_cache(4)
def _nearest_rows(x_bytes: bytes, n_columns: int) -> Array:
    """Return the index of the row that is nearest to each, by the ranks in every column.

    Every candidate of a table asks for the same neighbours, so the columns come as bytes, which can key a cache.
    """
    x = np.frombuffer(x_bytes).reshape(n_columns, -1)
    ranks = rankdata(x, axis=1).T
    _, nearest_two = KDTree(ranks).query(ranks, k=2)
    first, second = nearest_two.T
    # The first is the row itself, unless another row has the same ranks.
    is_itself = first == np.arange(len(ranks))
    return np.where(is_itself, second, first)
