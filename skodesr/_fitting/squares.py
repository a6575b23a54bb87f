"""The weighted sum of squares of a model on rows, and the quick screening fit of a model without a first guess.

variable_projection.py holds the compiled descent, and row_multistart.py the thorough search among many optima.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from skodesr._compiled import Array
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._fitting.aliasing import has_waves
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.variable_projection import LeastSquares, descend_each, linear_unknowns
from skodesr._model.model import Model, Solution

# No fit is rewarded for an error below this fraction of the target's root mean square.
TARGET_RESOLUTION = 1e-9
EQUALLY_GOOD = 0.01  # Optima within so many nats of each other fit equally well.

# A screening fit draws so many starts for each nonlinear unknown, and keeps the best few of them.
_DRAWS_PER_UNKNOWN = 16
_KEPT_PER_UNKNOWN = 3
_DRAWS_FACTOR_FOR_WAVES = 16  # Waves have many optima, so they get so many times more draws.

# Polishing computes about so many residuals in all, within these limits on the evaluations of the model.
_POLISHING_WORK = 10**7
_FEWEST_POLISHING_EVALUATIONS = 5
_MOST_POLISHING_EVALUATIONS = 300
# Polishing follows a ridge to infinity if an unknown grows by this factor, for a gain of fewer nats than this.
_RUNAWAY_FACTOR = 100.0
_RUNAWAY_GAIN = 0.1


class _Runaway(Exception):
    """Polishing has set out along a ridge to infinity."""


class Optima(NamedTuple):
    """The ends of descents from several starts."""

    unknowns: Array  # The shape is (starts, unknowns).
    errors: Array  # An error is infinite where the model is undefined.

    def best(self, count: int) -> Array:
        """Return the unknowns of the `count` optima with the least errors, the best first."""
        order = np.argsort(self.errors)
        return self.unknowns[order[:count]]


class Squares:
    """The working sum of squares of one model, as a function of its unknowns.

    `x` is `(columns, rows)`, and the `targets` and their `precision` are `(targets, rows)`.
    """

    def __init__(self, model: Model, solution: Solution, x: Array, targets: Array, precision: Array) -> None:
        self.system, self.slots = model.assembled(solution)
        self.program = to_program(self.system)
        self.x = np.ascontiguousarray(x)
        limits = model.limits(solution.fillings)
        self.low, self.high = np.array(limits.T, np.float64, order="C")
        self.linear = linear_unknowns(self.system, self.slots, len(self.low))
        self.n_nonlinear = int(np.count_nonzero(~self.linear))
        self.reweigh(targets, precision)

    def reweigh(self, targets: Array, precision: Array) -> None:
        """Replace the targets and their precision."""
        self.targets = np.ascontiguousarray(targets)
        self.roots = np.ascontiguousarray(np.sqrt(precision))
        self.floor = least_error(self.roots * targets) + 1e-300

    def linearised(self, unknowns: Array) -> tuple[Array, Array]:
        """Return the weighted residuals `(points,)`, and the weighted Jacobian of the values `(unknowns, points)`."""
        one_row = np.array(unknowns[None], order="C")
        (values,), (jacobian,) = run_with_slopes(self.program, self.x, self.slots, one_row)
        residuals = (self.targets - values) * self.roots
        jacobian *= self.roots
        jacobian[~np.isfinite(jacobian)] = 0.0
        return residuals.ravel(), jacobian.reshape(len(unknowns), residuals.size)

    def error(self, unknowns: Array) -> float:
        """Return the sum of the squared weighted residuals."""
        residuals, _ = self.linearised(unknowns)
        return float((residuals**2).sum())

    def descend(self, starts: Array, iterations: int, tolerance: float) -> Optima:
        """Return the optimum from each row of `starts`. A descent ends at a gain below `tolerance` nats."""
        problem = LeastSquares(
            slots=self.slots,
            x=self.x,
            targets=self.targets,
            roots=self.roots,
            floor=self.floor,
            low=self.low,
            high=self.high,
            linear=self.linear,
        )
        if not self.n_nonlinear:
            iterations = 0
        unknowns = np.array(starts, np.float64, order="C")
        errors = descend_each(self.program, problem, unknowns, iterations, tolerance)
        return Optima(unknowns, errors)

    def polished(self, unknowns: Array) -> Array:
        """Return the optimum near the `unknowns`, to the last digit.

        SciPy works on the Jacobian itself, which keeps the digits that normal equations lose. On a ridge to infinity
        the `unknowns` stay as they are, since at its end a formula such as A·(1 - exp(-k·x)) gives rounding errors.
        """
        first_error = self.error(unknowns)
        hardly_better = first_error * np.exp(-2 * _RUNAWAY_GAIN / self.targets.size)
        largest = np.where(unknowns == 0, np.inf, _RUNAWAY_FACTOR * np.abs(unknowns))

        def excess(point: Array) -> Array:
            residuals, _ = self.linearised(point)
            return -residuals

        def excess_jacobian(point: Array) -> Array:
            residuals, jacobian = self.linearised(point)
            if (np.abs(point) > largest).any() and residuals @ residuals > hardly_better:
                raise _Runaway
            return jacobian.T

        affordable = min(_POLISHING_WORK // self.targets.size, _MOST_POLISHING_EVALUATIONS)
        try:
            result = least_squares(
                excess,
                unknowns,
                excess_jacobian,
                bounds=(self.low, self.high),
                x_scale="jac",
                ftol=1e-14,
                xtol=1e-15,
                gtol=None,
                max_nfev=max(affordable, _FEWEST_POLISHING_EVALUATIONS),
            )
        except _Runaway:
            return unknowns
        last_error = 2 * result.cost

        # SciPy stays a hair within the bounds, which would show as a term of 1e-24.
        on_bounds = np.where(result.active_mask < 0, self.low, result.x)
        on_bounds = np.where(result.active_mask > 0, self.high, on_bounds)
        if self.error(on_bounds) <= (1 + 1e-12) * min(last_error, first_error):
            return on_bounds
        if last_error < first_error:
            return np.asarray(result.x)
        return unknowns


def least_error(weighted_targets: Array) -> float:
    """Return the sum of squares below which no fit to these targets is rewarded."""
    return float(TARGET_RESOLUTION**2 * (weighted_targets**2).sum())


def promising(squares: Squares, guesses: Guesses, rng: np.random.Generator) -> Array:
    """Return the best starts for a screening fit, among the first guess and some random draws."""
    first = guesses.first[None]
    if not squares.n_nonlinear:
        return first
    n_draws = _DRAWS_PER_UNKNOWN * squares.n_nonlinear
    if has_waves(squares.system):
        n_draws *= _DRAWS_FACTOR_FOR_WAVES
    starts = np.vstack([first, guesses.draw(rng, n_draws)])
    projected = squares.descend(starts, iterations=0, tolerance=0.0)
    return projected.best(1 + _KEPT_PER_UNKNOWN * squares.n_nonlinear)


def screening_fit(squares: Squares, starts: Array, guesses: Guesses) -> tuple[Array, float]:
    """Return the unknowns and the error of a screening fit, which is quick enough to try a whole catalogue.

    Only the `starts` that lead after a few steps descend further. Of equal optima, the likeliest meant is returned.
    """
    n_finalists = 1 + squares.n_nonlinear
    if len(starts) > n_finalists:
        begun = squares.descend(starts, iterations=5, tolerance=1e-2)
        starts = begun.best(n_finalists)
    optima = squares.descend(starts, iterations=40, tolerance=1e-3)
    least = float(optima.errors.min())
    allowed_ratio = np.exp(2 * EQUALLY_GOOD / squares.targets.size)
    is_equal = optima.errors + squares.floor <= (least + squares.floor) * allowed_ratio
    equal = optima.unknowns[is_equal]
    if len(equal) == 1:
        return equal[0], least
    return equal[guesses.oddness(equal).argmin()], least
