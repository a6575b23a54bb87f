"""Forms that grow a state from a *seed*: a start too small to be seen, on which the later rise depends.

Growth from an unseen inoculum is such a form. But any delayed rise can be mimicked in that way, from a start that the
experiment did not have, and that start is one more free constant for each run. To first order, a state x with the rate
f owes its start the amount

    x(0) exp(∫ ∂f/∂x dt)

So that start is a seed if it was measured within the noise of 0, and this amount stands far out of the noise.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting

# A value is within the noise up to the first number of standard deviations, and far out of it from the second.
_WITHIN_NOISE = 2.0
_OUT_OF_NOISE = 5.0
# This is the step of a finite difference, in rescaled units.
_STEP = 1e-6
# No seed counts as smaller than this share of the value that it grows to.
_SMALLEST = 1e-8


class Seed(NamedTuple):
    """The seed of one state in one run."""

    digits: float  # The natural logarithm of the factor by which it grows.
    # Whether the state was recorded as exactly 0 there, and never later. Later zeros only show a limit of detection.
    is_denied: bool


def seeds_of(problem: Shooting, fit: Fit) -> Iterator[Seed]:
    """Yield the seeds on which a fit depends. Runs with doses have none, since their starts have their own rules."""
    data = problem.data
    deviations = np.sqrt(problem.noise.additive[: data.n_measured])
    first_values = data.measured[data.bounds[:-1]]
    # A state that swings below 0 is no amount, and 0 is a start like any other for it.
    is_amount = ~(data.measured < -_OUT_OF_NOISE * deviations).any(axis=0)
    # One whose values are all positive has shown its starts, however much a poor fit makes of the noise.
    reaches_zero = (data.measured <= 0).any(axis=0)
    is_unseen = (first_values <= _WITHIN_NOISE * deviations) & is_amount & reaches_zero
    if data.doses or not is_unseen.any():
        return

    states = problem.path(fit).x[:, : len(fit.model.equations)]
    points = np.vstack([states.T, data.u.T])
    for state in np.flatnonzero(is_unseen.any(axis=0)).tolist():
        feedback = _feedback(fit, state, points)
        has_later_zeros = (data.measured[data.gaps > 0, state] == 0).any()
        for run in np.flatnonzero(is_unseen[:, state]).tolist():
            rows = data.parts[run]
            values = np.abs(states[rows, state])
            growth = np.exp(cumulative_trapezoid(feedback[rows], data.t[rows], initial=0).max())
            owed = min(values[0] * growth, values.max())
            if owed > _OUT_OF_NOISE * deviations[state]:
                digits = -np.log(max(values[0] / values.max(), _SMALLEST))
                is_denied = first_values[run, state] == 0 and not has_later_zeros
                yield Seed(float(digits), bool(is_denied))


def _feedback(fit: Fit, state: int, points: Array) -> Array:
    """Return the derivative of a state's rate by that state, at the `points` `(variables, points)`."""
    nudged = points.copy()
    nudged[state] += _STEP
    rate = [fit.rates[state]]
    return np.asarray(np.nan_to_num(evaluate(rate, nudged)[0] - evaluate(rate, points)[0]) / _STEP)
