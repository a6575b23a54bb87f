"""The cost of a form: minus the log of its posterior probability, in nats. Systems and tables share it.

Let a form with k constants leave the error E on n observations, where their mean would leave S. The noise level
is unknown, so it is integrated out. The constants are too, under a prior as wide as the signal (Zellner's g-prior,
with g at its most likely value; George and Foster 2000, Biometrika 87). That gives

    cost = ½ (n - k) log(E / S) + ½ k log n + structure

So only the spare observations count as evidence: a form that interpolates gains nothing by its zero error. And a
constant pays for each digit to which it is fitted, so a tiny term needs a large gain. `Prior` has the last two parts.

Errors that hang together, such as drift or those of a solver, are fewer observations than they seem. So n is an
effective number, from the residuals of the closest form. And E never falls below the data's rounding.
"""

import math


def digits_price(spent: float, count: float, unexplained: float) -> float:
    """-½ k log(E / S), for `spent` constants on `count` observations."""
    if not 0 < unexplained < 1:
        return 0.0
    return -0.5 * min(spent, count) * math.log(unexplained)


def evidence(unexplained: float, count: float, spent: float) -> float:
    """½ (n - k) log(E / S)."""
    return 0.5 * count * math.log(unexplained) + digits_price(spent, count, unexplained)


def worst_within(cost: float, count: float, spent: float) -> float:
    """The inverse of `evidence`."""
    spare = count if cost > 0 else max(count - spent, 1e-9)
    return math.exp(min(2 * cost / spare, 600))
