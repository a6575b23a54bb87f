"""A table as a regression, and how many of its rows count as evidence."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.precision import rounding_variance
from skodesr._data.tables import Table
from skodesr._fitting.regression import Regression
from skodesr._fitting.squares import TARGET_RESOLUTION
from skodesr._search.equations import Found

# A target has long tails if its largest deviation from the median is so many times their upper quartile.
_LONG_TAIL = 20.0
# The least count of rows that a caller asks for is never more than this share of all rows.
_MOST_GENEROUS_SHARE = 0.7


def has_long_tails(y: Array) -> bool:
    """Return whether a target has the long tails that a pole among the rows would give it."""
    deviations = np.abs(y - np.median(y))
    return bool(deviations.max() > _LONG_TAIL * np.quantile(deviations, 0.75))


def regression_for(table: Table) -> Regression:
    """Return the weighted regression on a table, scaled so that the target has the size 1."""
    count = len(table.y)
    size = np.sqrt(np.average(table.y**2, weights=table.weights)) or 1.0
    root_weights = np.sqrt(table.weights / table.weights.mean()) / size

    # No pole may lie between two rows of one group, so poles are allowed by giving each row a group of its own.
    groups = np.arange(count) if has_long_tails(table.y) else np.zeros(count, np.int64)

    rounding = count * TARGET_RESOLUTION**2 + float(root_weights**2 @ rounding_variance(table.y))
    mean = np.average(table.y, weights=table.weights)
    spread = rounding + float(root_weights**2 @ (table.y - mean) ** 2)
    return Regression(
        points=table.x,
        mixing=root_weights[None],
        target=root_weights * table.y,
        rest=rounding,
        observations=float(count),
        groups=groups,
        spread=spread,
    )


def is_exact(problem: Regression, found: Found) -> bool:
    """Return whether a form leaves nothing but rounding, although it has far fewer constants than there are rows."""
    rows = len(problem.target)
    rounding = 100 * rows * TARGET_RESOLUTION**2 + 2 * problem.rest
    return found.error < rounding and rows > 2 * found.equation.n_constants + 4


def counted_rows(effective_share: float, count: int, least: float) -> float:
    """Return how many of `count` rows weigh in the choice of a form, given the effective share of the residuals."""
    return max(effective_share**2 * count, min(least, _MOST_GENEROUS_SHARE * count))
