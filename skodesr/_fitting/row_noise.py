"""What the residuals of a fit say of a table's noise: whether it grows, which rows are gross, and if it is white.

Only a target whose noise the user left to the data has its weighting changed.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.row_neighbours import neighbour_fraction
from skodesr._fitting.squares import TARGET_RESOLUTION
from skodesr._fitting.table_noise import Weighting
from skodesr._fitting.weighted_rows import WeightedRows

_JUDGED_ROWS = 1000  # Only the first rows have their residuals compared with their neighbours'.
_MOST_NEIGHBOUR_COLUMNS = 10  # In more columns, even the nearest rows are far apart.

# A fit is exact if its error is below these multiples of what rounding and the resolution would leave.
_ROUNDING_MARGIN = 2
_RESOLUTION_MARGIN = 100


def weightings_around(problem: WeightedRows, fit: Fit) -> list[Weighting]:
    """Return each target's weighting, with noise that grows with the fit's means where it clearly does."""
    rows = problem.rows
    weightings = list(problem.weightings)
    for k, likelihood in enumerate(problem.likelihoods):
        if not likelihood.stated:
            weightings[k] = weightings[k].around(rows.y[k], fit.means[k], plain_weights(problem, k))
    return weightings


def plain_weights(problem: WeightedRows, k: int) -> Array:
    """Return the weight of each row, with zero where the target `k` is censored or an outlier."""
    return np.where(problem.plain(k), problem.rows.weights, 0.0)


def weightings_with_suspects(problem: WeightedRows, fit: Fit) -> list[Weighting]:
    """Return each target's weighting, whose outliers are the rows that stand out from the `fit`."""
    weightings = list(problem.weightings)
    for k, likelihood in enumerate(problem.likelihoods):
        if not likelihood.stated:
            weightings[k] = weightings[k]._replace(outliers=_suspects(problem, fit, k))
    return weightings


def _suspects(problem: WeightedRows, fit: Fit, k: int) -> Array:
    """Return a mask of the rows whose target `k` stands out from the fit and from their neighbours."""
    rows = problem.rows
    judged: Array | slice = slice(None)
    if problem.is_censored:
        judged = rows.sides[k] == 0
    coordinates = _coordinates(problem, rows.x)
    is_gross = np.zeros(len(rows.weights), bool)
    is_gross[judged] = problem.weightings[k].gross(
        coordinates[:, judged], rows.y[k][judged], fit.means[k][judged], rows.weights[judged]
    )
    return is_gross


def has_new_outliers(old: list[Weighting], new: list[Weighting]) -> bool:
    """Return whether the `new` weightings leave out any row that the `old` ones keep."""
    return any((after.outliers & ~before.outliers).any() for before, after in zip(old, new, strict=True))


def without_new_outliers(old: list[Weighting], new: list[Weighting]) -> list[Weighting]:
    """Return the `new` weightings with only those outliers that the `old` ones have too."""
    weightings = []
    for before, after in zip(old, new, strict=True):
        weightings.append(after._replace(outliers=after.outliers & before.outliers))
    return weightings


def least_effective_share(problem: WeightedRows, fit: Fit) -> float:
    """Return the effective share of the rows, for the target whose neighbouring residuals are most alike."""
    head = problem.head(_JUDGED_ROWS)
    means = fit.means[:, :_JUDGED_ROWS]
    targets, precision, _ = head.working(means)
    shares = []
    for k in range(len(fit.system)):
        residuals = targets[k] - means[k]
        error = (precision[k] * residuals**2).sum()
        rounding = _ROUNDING_MARGIN * problem.rounding_variances[k, :_JUDGED_ROWS]
        unresolved = _RESOLUTION_MARGIN * TARGET_RESOLUTION**2 * targets[k] ** 2
        is_exact = error <= precision[k] @ (rounding + unresolved)
        if is_exact:
            shares.append(1.0)
            continue
        counted = head.plain(k) & (precision[k] > 0)
        standardised = np.sqrt(precision[k]) * residuals
        columns, used = _neighbour_columns(fit, k, len(head.rows.x))
        coordinates = _coordinates(head, head.rows.x[columns])
        shares.append(neighbour_fraction(coordinates[:, counted], standardised[counted], used))
    return min(shares)


def _neighbour_columns(fit: Fit, k: int, n_columns: int) -> tuple[list[int], list[int]]:
    """Return the columns in which to seek neighbours for the target `k`, and any of them for a second look.

    Neighbours are sought in the columns that the formula uses. In a search, they are also sought in all columns,
    since the formula may lack one.
    """
    used = sorted(variables_of(fit.system[k]))
    all_columns = list(range(n_columns))
    if fit.model.holes and n_columns <= _MOST_NEIGHBOUR_COLUMNS:
        return all_columns, used
    if used:
        return used, []
    return all_columns[:_MOST_NEIGHBOUR_COLUMNS], []


def _coordinates(problem: WeightedRows, x: Array) -> Array:
    """Return the columns `x` as coordinates in which the nearest rows belong to one group."""
    if not problem.n_groups:
        return x
    ranks = np.argsort(np.argsort(x, axis=1), axis=1)
    return np.asarray(problem.rows.groups + ranks / x.shape[1])
