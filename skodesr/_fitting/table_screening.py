"""The regression that stands in for a fit to a table, when one filling is replaced.

In the terms of screening.py, a filling f has the error |P (r - R (f - h))|². For a table, R is simply the weighted
∂F/∂h at each row, and the rows themselves are the points at which f is evaluated.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import adapting_basis, arguments_of, influences, jacobian_by_unknowns
from skodesr._fitting.regression import Regression
from skodesr._fitting.rows import Working

_ROUNDING = 1e-18  # No filling is rewarded for an error below this share of the target's sum of squares.


def around_curve(fit: Fit, x: Array, working: Working, hole: int, sizes: Array) -> Regression:
    """Return the regression for replacing the filling of one `hole` in a fit to the rows `x`.

    Its points are the hole's arguments, divided by `sizes`.
    """
    model = fit.model
    solution = fit.solution
    weights = np.sqrt(working.precision)
    points = arguments_of(model, solution, hole, x)

    # `mixing` is the transpose of R, and `target` is r + R h.
    weighted_influences = influences(model, solution, hole, x) * weights
    mixing = np.block([[np.diag(on_target) for on_target in call] for call in weighted_influences])
    residuals = weights * (working.targets - fit.means[:, : x.shape[1]])
    present = evaluate([solution.fillings[hole]], points)[0]
    target = residuals.ravel() + present @ mixing

    # P projects out of both what the other unknowns can do.
    jacobian = jacobian_by_unknowns(model, solution, x) * weights
    basis = adapting_basis(jacobian.reshape(len(jacobian), weights.size).T, solution, hole)
    mixing = mixing - mixing @ basis @ basis.T
    target = target - target @ basis @ basis.T

    return Regression(
        points=points / sizes[:, None],
        mixing=mixing,
        target=target,
        rest=_ROUNDING * float(target @ target),
        observations=weights.size,
        groups=np.zeros(points.shape[1], np.int64),
        spread=_total_squares(working),
    )


def _total_squares(working: Working) -> float:
    """Return the weighted sum of squares of the targets around their means."""
    means = np.average(working.targets, axis=1, weights=working.precision)
    deviations = working.targets - means[:, None]
    return float((working.precision * deviations**2).sum())
