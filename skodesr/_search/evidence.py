"""The cost of a form: minus the log of its posterior probability, in nats. Systems and tables share it.

Let a form with k constants leave the error E on n observations, where their mean would leave S. The noise level
is unknown, so it is integrated out. The constants are too, under a prior as wide as the signal (Zellner's g-prior,
with g at its most likely value; George and Foster 2000, Biometrika 87). That gives

    cost = ½ (n - k) log(E / S) + ½ k log n + structure

So only the n - k residual degrees of freedom count as evidence: a form that interpolates gains nothing by its zero
error. The part -½ k log(E / S) is an Occam factor: a constant pays for the precision to which it is fitted, so a
tiny term needs a large gain. `Prior` has the last two parts of the cost.

Correlated errors, such as drift or those of a solver, are fewer observations than they seem. So n is an effective
number, from the residuals of the closest form. And E never falls below the data's rounding.

In the functions below, `unexplained` is E / S, `count` is n, and `spent` is k.
"""

import math

_LARGEST_EXPONENT = 600  # The exponential of this is still finite.


def digits_price(spent: float, count: float, unexplained: float) -> float:
    """Return minus the log of the Occam factor, -½ k log(E / S). It is zero for a form no better than the mean."""
    if not 0 < unexplained < 1:
        return 0.0
    return -0.5 * min(spent, count) * math.log(unexplained)


def evidence(unexplained: float, count: float, spent: float) -> float:
    """Return the part of the cost that depends on the error, ½ (n - k) log(E / S)."""
    misfit = 0.5 * count * math.log(unexplained)
    return misfit + digits_price(spent, count, unexplained)


def worst_within(cost: float, count: float, spent: float) -> float:
    """Return the largest E / S whose `evidence` is at most the `cost`."""
    degrees_of_freedom = max(count - spent, 1e-9)
    if cost > 0:  # The form is worse than the mean, so it has no Occam factor.
        degrees_of_freedom = count
    return math.exp(min(2 * cost / degrees_of_freedom, _LARGEST_EXPONENT))
