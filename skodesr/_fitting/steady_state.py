"""The steady state of repeated doses: the state x that one dosing interval brings back, found by Newton's method.

Let Φ(x) be the state at the end of an interval that begins at x, and M its Jacobian, the monodromy matrix. Where a
total is conserved, Φ(x) = x has many solutions. So a tiny *leak* ε ties x to a first guess x₀, and the equation is

    Φ(x) - x = ε (x - x₀)

A conserved total then keeps its first value. So does a state on which no rate depends, since its Φ is left out.
"""

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import System, variables_of

# From the states `(runs, states)` at the beginning of an interval, it gives Φ and M `(runs, states, states)`.
Period = Callable[[Array], tuple[Array, Array]]
# From the derivatives of Φ and of x₀ by anything else, it gives those of the steady state.
ChainRule = Callable[[Array, Array], Array]

_LEAK = 1e-8
_MOST_NEWTON_STEPS = 20
_TOLERANCE = 1e-7  # Newton's method ends when each step is below this share of its state,
_FAINT = 1e-3  # or of this share of the state's typical size.
_LONGEST_STRIDE = 30  # A step is at most this multiple of all that its state has been.


def unused_states(rates: System) -> Array:
    """Return a mask of the states on which no rate depends, such as a running total."""
    used = {k for rate in rates for k in variables_of(rate)}
    return np.array([i not in used for i in range(len(rates))])


def settled_by_newton(period: Period, first: Array, unused: Array, sizes: Array) -> tuple[Array, ChainRule]:
    """Return the states `(runs, states)` that a `period` brings back, and the chain rule for their derivatives.

    `first` is x₀, and `sizes` holds the typical size of each state. All is NaN if Newton's method fails.
    """
    is_used = ~unused[:, None]
    identity = np.eye(len(unused))
    x = first.copy()
    for _ in range(_MOST_NEWTON_STEPS):
        ends, monodromy = period(x)
        if not np.isfinite(monodromy.sum() + ends.sum()):
            break
        matrix = _LEAK * identity + np.where(is_used, identity - monodromy, 0.0)
        residual = np.where(unused, 0.0, ends - x) - _LEAK * (x - first)
        step = np.linalg.solve(matrix, residual[..., None])[..., 0]

        # A stride far beyond all that the states have been is cut short, as for a drug that saturates.
        longest = _LONGEST_STRIDE * (np.abs(ends) + np.abs(x) + sizes)
        excess = np.maximum(np.abs(step) / longest, 1.0).max(axis=1)
        x = x + step / excess[:, None]
        if (np.abs(step) < _TOLERANCE * (np.abs(x) + _FAINT * sizes)).all():
            return x, _chain_rule(matrix, is_used)
    return np.nan * x, _undefined_derivatives


def _chain_rule(matrix: Array, is_used: Array) -> ChainRule:
    """Return the derivative of the implicit function, where `matrix` is (1 + ε) I - M."""

    def derivatives(by_period: Array, by_first: Array) -> Array:
        return np.linalg.solve(matrix, is_used * by_period + _LEAK * by_first)

    return derivatives


def _undefined_derivatives(by_period: Array, by_first: Array) -> Array:
    return np.nan * by_first


def without_runaways(steady: Array, period: Period, first: Array, sizes: Array) -> Array:
    """Return the `steady` states, with NaN for each run in which more comes in than can ever leave.

    There only the leak holds a state, at a huge value: what leaks in a thousand intervals exceeds all that one brings.
    """
    leaked = 1e3 * _LEAK * np.abs(steady)
    if not (leaked > sizes).any():
        return steady
    first_ends, _ = period(first)
    runs_away = (leaked > sizes + np.abs(first_ends)).any(axis=1, keepdims=True)
    return np.where(runs_away, np.nan, steady)
