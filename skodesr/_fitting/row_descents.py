"""The descent of a formula without effects to the nearest maximum of its likelihood.

This is iteratively reweighted least squares. Each round minimises the working sum of squares, and then weighs the
rows anew around the result.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr
from skodesr._fitting.fit import Fit
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._fitting.rows import Working
from skodesr._fitting.squares import Squares, least_error
from skodesr._fitting.weighted_rows import Scored, WeightedRows

_MOST_REWEIGHTINGS = 40
_MOST_HALVINGS = 7  # A step that overshoots is halved up to so many times.
# Weights whose ratios to the earlier ones differ by a smaller fraction have not changed.
_SAME_WEIGHTS = 1e-6
_PRECISE_TOLERANCE = 1e-4  # A smaller tolerance asks for a precise fit.

_BLOCK_ROWS = 50_000  # The Jacobian of no more rows is held at once.
_MOST_BLOCK_STEPS = 8  # A longer table gets up to so many Gauss-Newton steps in a round.
# Those steps end once the next would lower the error by less than this many variances.
_LEAST_BLOCK_GAIN = 1e-3

# A regression that is said to rest on so many observations takes even a tiny gain for many nats, and so converges.
_MANY_OBSERVATIONS = 1e8


class _Accuracy(NamedTuple):
    """How far a fit goes."""

    iterations: int  # Levenberg-Marquardt takes up to so many steps in a round.
    step_gain: float  # It ends at a step that gains fewer nats.
    round_gain: float  # The fit ends at a round that gains fewer nats.
    polishes: bool  # It says whether each round goes on to the last digit.


_ROUGH = _Accuracy(iterations=30, step_gain=1e-3, round_gain=0.01, polishes=False)
_PRECISE = _Accuracy(iterations=200, step_gain=1e-7, round_gain=1e-8, polishes=True)


def fit_without_effects(problem: WeightedRows, start: Fit, tolerance: float) -> Fit:
    """Return the optimum that is nearest to the `start`. Its misfit is infinite if the formula is undefined."""
    accuracy = _PRECISE if tolerance < _PRECISE_TOLERANCE else _ROUGH
    current = _scored(problem, start)
    if not len(start.unknowns):
        return current.fit
    for _ in range(_MOST_REWEIGHTINGS):
        previous = current
        goal = _least_squares(problem, previous, accuracy)
        current = _step_toward(problem, previous.fit, goal)
        if current.fit.misfit == np.inf or current.fit.misfit > previous.fit.misfit + 1e-9:
            return previous.fit
        if problem.is_gaussian and _have_same_weights(previous.working, current.working):
            break
        if previous.fit.misfit - current.fit.misfit < accuracy.round_gain:
            break
    return current.fit


def triangular_factor(problem: WeightedRows, fit: Fit, working: Working) -> Array:
    """Return a matrix R of few rows with Rᵀ R = [J r]ᵀ [J r], for the weighted Jacobian J and residuals r.

    It stacks the triangular QR factor of each block of rows, so the whole Jacobian is never held.
    """
    factors = []
    for first in range(0, len(problem.rows.weights), _BLOCK_ROWS):
        block = slice(first, first + _BLOCK_ROWS)
        x = problem.rows.x[:, block]
        squares = Squares(fit.model, fit.solution, x, working.targets[:, block], working.precision[:, block])
        residuals, jacobian = squares.linearised(fit.unknowns)
        columns = np.vstack([jacobian, residuals]).T
        factors.append(np.linalg.qr(columns, "r"))
    return np.vstack(factors)


def _scored(problem: WeightedRows, fit: Fit) -> Scored:
    return problem.scored(fit, evaluate(fit.system, problem.rows.x))


def _step_toward(problem: WeightedRows, origin: Fit, goal: Fit) -> Scored:
    """Return the `goal`, or a point on the way there from the `origin` if the goal is worse.

    Unless the noise is Gaussian, the working squares only approximate the likelihood, so their optimum may overshoot.
    """
    reached = _scored(problem, goal)
    if problem.is_gaussian:
        return reached
    length = 1.0
    for _ in range(_MOST_HALVINGS):
        if reached.fit.misfit <= origin.misfit:
            break
        length /= 2
        unknowns = origin.unknowns + length * (goal.unknowns - origin.unknowns)
        reached = _scored(problem, goal.with_unknowns(unknowns))
    return reached


def _have_same_weights(earlier: Working, later: Working) -> bool:
    """Return whether the precisions differ only by a common factor, so that another round would change nothing."""
    counted = earlier.precision > 0
    ratios = later.precision[counted] / earlier.precision[counted]
    return bool(np.ptp(ratios) < _SAME_WEIGHTS * ratios.mean())


def _least_squares(problem: WeightedRows, start: Scored, accuracy: _Accuracy) -> Fit:
    """Return the fit that minimises the working sum of squares of the `start`, by the quickest method that serves."""
    fit, working = start
    x = problem.rows.x
    if not fit.model.is_unconstrained:
        return _jointly_descended(x, fit, working, accuracy)
    if x.shape[1] > _BLOCK_ROWS:
        return _stepped_in_blocks(problem, fit, working)
    # Where the targets share nothing and nothing is bounded, the compiled regression of each is far quicker.
    fillings = []
    for hole, filling in zip(fit.model.holes, fit.fillings, strict=True):
        k = hole.equation
        fillings.append(_regressed(filling, x, working.targets[k], working.precision[k]))
    return fit.with_fillings(tuple(fillings))


def _jointly_descended(x: Array, fit: Fit, working: Working, accuracy: _Accuracy) -> Fit:
    """Return the fit after Levenberg-Marquardt on all its unknowns at once, within their bounds."""
    squares = Squares(fit.model, fit.solution, x, working.targets, working.precision)
    (unknowns,), (error,) = squares.descend(fit.unknowns[None], accuracy.iterations, accuracy.step_gain)
    if accuracy.polishes and error < np.inf:
        unknowns = squares.polished(unknowns)
    return fit.with_unknowns(unknowns)


def _regressed(filling: Expr, x: Array, target: Array, precision: Array) -> Expr:
    """Return the `filling` with its constants fitted to one target, unless the fit would change its form."""
    roots = np.sqrt(precision)
    weighted_target = roots * target
    regression = Regression(
        points=x,
        mixing=roots[None],
        target=weighted_target,
        rest=least_error(weighted_target),
        observations=_MANY_OBSERVATIONS,
        groups=np.arange(len(target)),  # Each row is a group of its own, so a pole may lie anywhere.
        spread=np.inf,
    )
    fitted, _ = fit_equation(regression, filling)
    if fitted.form != filling.form:
        return filling
    return fitted


def _stepped_in_blocks(problem: WeightedRows, fit: Fit, working: Working) -> Fit:
    """Return the fit after Gauss-Newton steps on a long table, for as long as they gain.

    They need no damping, since the `fit` was made to the first rows of the same table.
    """
    best = fit
    lowest = np.inf
    for _ in range(_MOST_BLOCK_STEPS):
        factor = triangular_factor(problem, fit, working)
        jacobian = factor[:, :-1]
        residuals = factor[:, -1]
        error = float((residuals**2).sum())
        if not error < lowest:
            break
        best = fit
        lowest = error
        norms = np.linalg.norm(jacobian, axis=0) + 1e-300
        scaled_step, *_ = np.linalg.lstsq(jacobian / norms, residuals, rcond=1e-9)
        step = scaled_step / norms
        predicted_gain = ((jacobian @ step) ** 2).sum()
        if problem.count * predicted_gain < _LEAST_BLOCK_GAIN * error:
            break
        fit = fit.with_unknowns(fit.unknowns + step)
    return best
