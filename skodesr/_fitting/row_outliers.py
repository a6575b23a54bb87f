"""Gross outliers among a table's rows.

A row is gross if its residual stands far out from all residuals, and also from those of its neighbours. Where the
neighbours are as far off, it is the formula that is wrong.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from skodesr._compiled import Array

_FEWEST_ROWS = 20  # A shorter table has no outliers.
_JUDGED_ROWS = 3000  # Only the first rows are compared with their neighbours.
_NEIGHBOURS = 10
_LOCAL_QUANTILE = 0.7  # This quantile of the neighbours' distances from their median is their scatter.

_GROSS = 8.0  # An outlier lies so many times the scatter of its neighbours from their median.
# A row is suspect, or far out, if it lies so many median absolute deviations from the median of all residuals.
_SUSPECT = 0.5 * _GROSS
_FAR = 1.5 * _GROSS
_VISIBLE = 0.05  # An outlier is also off by this fraction of the target's interdecile range.

# If this fraction of the judged rows that are far out are isolated, the later ones count as such.
_MOSTLY = 0.8
_LONGEST_RUN_AT_END = 2  # More outliers in a row at the end of a column's range are a change of the law.
_MOST_OUTLIERS = 0.1  # A larger fraction of outliers is a feature of the data.


def gross(x: Array, y: Array, residuals: Array) -> Array:
    """Return a mask of the rows whose residuals stand far out from all, and from those of their neighbours in `x`."""
    no_outliers = np.zeros(len(y), bool)
    if len(y) < _FEWEST_ROWS or not np.isfinite(residuals).all():
        return no_outliers
    visible = _VISIBLE * np.ptp(np.quantile(y, [0.1, 0.9]))
    deviations = np.abs(residuals - np.median(residuals))
    median_deviation = np.median(deviations)
    is_suspect = deviations > max(_SUSPECT * median_deviation, visible)
    if not visible or not is_suspect.any():
        return no_outliers

    judged = slice(_JUDGED_ROWS)
    is_isolated = _stand_out_from_neighbours(x[:, judged], residuals[judged])
    is_gross = np.zeros(len(y), bool)
    is_gross[judged] = is_suspect[judged] & is_isolated

    # The later rows follow the verdict on the judged ones.
    is_far = deviations > max(_FAR * median_deviation, visible)
    n_far = np.count_nonzero(is_far[judged])
    n_far_and_isolated = np.count_nonzero(is_far[judged] & is_isolated)
    if n_far_and_isolated >= _MOSTLY * n_far:
        is_gross[_JUDGED_ROWS:] = is_far[_JUDGED_ROWS:]

    if is_gross.any():
        is_gross = _without_runs_at_ends(is_gross, x, residuals)
    if is_gross.mean() > _MOST_OUTLIERS:
        return no_outliers
    return is_gross


def _stand_out_from_neighbours(x: Array, residuals: Array) -> Array:
    """Return a mask of the residuals that lie far from those of the nearest rows, by the ranks of `x`."""
    ranks = rankdata(x, axis=1).T
    _, neighbours = KDTree(ranks).query(ranks, k=_NEIGHBOURS + 1)
    nearby = residuals[neighbours]
    centres = np.median(nearby, axis=1)
    scatter = np.quantile(np.abs(nearby - centres[:, None]), _LOCAL_QUANTILE, axis=1)
    scatter = np.maximum(scatter, np.median(scatter))
    return np.asarray(np.abs(residuals - centres) > _GROSS * scatter)


def _without_runs_at_ends(is_gross: Array, x: Array, residuals: Array) -> Array:
    """Return the mask without any run of outliers of one sign at either end of a column's range.

    Such a run shows that the law itself changes at that end of the data.
    """
    is_gross = is_gross.copy()
    for column in x:
        for order in (np.argsort(column), np.argsort(-column)):
            signs = np.where(is_gross, np.sign(residuals), 0.0)[order]
            run_length = int(np.argmax(signs != signs[0]))
            if run_length > _LONGEST_RUN_AT_END:
                is_gross[order[:run_length]] = False
    return is_gross
