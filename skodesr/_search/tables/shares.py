"""Formulas for a target that is a share: the scale on which they are sought, and the test of their range.

A share stays between 0 and 1 however far a column goes. Few sums of terms do, but the logistic function of any does.
So the search runs on the working response of logistic regression (McCullagh and Nelder 1989, section 4.4),

    z = η + (y - p) / (p (1 - p))        with the weight n p (1 - p),

where p is the share that the best fit so far gives a row, η is its logit, and n is the row's number of trials.
"""

import numpy as np
from scipy.special import logit

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._expressions.operators import ADD, EXP
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, Expr, add, as_power, call, number, power

# The working response takes no share as nearer to 0 or 1 than this, or one row could outweigh all others.
_LEAST_SHARE = 0.01
# Each column is followed outward in both directions, by these multiples of its range.
_REACHES = (0.1, 0.3, 1.0, 3.0, 10.0, 1000.0)
# So many rows are moved in that way.
_MOVED_ROWS = 30
_ROUNDING = 1e-9


def logistic(inner: Expr) -> Expr:
    """Return 1 / (1 + exp(inner)), which is the share whose logit is -inner."""
    return power(add(ONE, call(EXP, inner)), number(-1))


def inside_logistic(formula: Expr) -> Expr | None:
    """Return u if the formula is 1 / (1 + exp(u)), and else None."""
    base, exponent = as_power(formula)
    if exponent.form != "-1" or base.op != ADD or len(base.args) != 2:
        return None
    first, second = base.args
    if first.form == "1" and second.op == EXP:
        return second.args[0]
    return None


def on_logit_scale(x: Array, y: Array, trials: Array, shares: Array) -> Table:
    """Return the working regression of the measured shares `y`, around the fitted `shares`."""
    p = np.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE)
    variances = p * (1 - p)
    weights = trials * variances
    return Table(x, logit(p) + (y - p) / variances, weights / weights.max())


def far_points(x: Array) -> Array:
    """Return rows like those of `x` `(columns, rows)`, with one column at a time far beyond the data.

    A column of two values is a switch, which stays as it is.
    """
    rows = x[:, :_MOVED_ROWS]
    points = [x]
    for k, column in enumerate(x):
        if len(np.unique(column)) > 2:
            for value in _far_values(column.min(), column.max()):
                moved = rows.copy()
                moved[k] = value
                points.append(moved)
    return np.hstack(points)


def _far_values(low: float, high: float) -> Array:
    """Return values beyond both ends of a range, and 0, near which a positive column may end."""
    distances = (high - low) * np.array(_REACHES)
    return np.concatenate([low - distances, high + distances, [0.0]])


def leaves_unit_range(formula: Expr, points: Array) -> bool:
    """Return whether a formula is below 0 or above 1 at any of the points where it has a value."""
    (values,) = evaluate([formula], points)
    return bool(((values < -_ROUNDING) | (values > 1 + _ROUNDING)).any())
