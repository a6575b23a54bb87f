"""Functions of short sums, found by undoing the function on the target."""

from collections.abc import Callable
from functools import partial

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ASIN, COS, EXP, LOG, SIN, TAN
from skodesr._expressions.tree import Expr, call, power
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._search.budget import Budget
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector

# Outermost functions: the inverse, the slope at a result y, and how to apply the function.
_OUTER: list[tuple[Callable[[Array], Array], Callable[[Array], Array], Callable[[Expr], Expr]]] = [
    (lambda y: np.log(np.abs(y)), np.abs, partial(call, EXP)),
    (np.reciprocal, np.square, partial(power, exponent=-1)),
    (np.square, lambda y: 0.5 / (np.abs(y) + 0.1 * np.abs(y).mean()), partial(power, exponent=0.5)),
    (lambda y: y**-2.0, lambda y: 0.5 * np.abs(y) ** 3, partial(power, exponent=-0.5)),
    (np.arcsin, lambda y: np.sqrt(1 - y**2), partial(call, SIN)),
    (np.arccos, lambda y: np.sqrt(1 - y**2), partial(call, COS)),
    (np.exp, lambda y: np.exp(-y), partial(call, LOG)),
    (np.arctan, lambda y: 1 + y**2, partial(call, TAN)),
    (
        lambda y: np.sin(np.where(np.abs(y) < np.pi / 2, y, np.nan)),
        lambda y: 1 / (np.cos(y) + 0.05),
        partial(call, ASIN),
    ),
]


def inside_functions(
    problem: Regression, y: Array, library: Library, prior: Prior, budget: Budget
) -> list[Expr]:
    forms = []
    for inverse, slope, outer in _OUTER[: budget.scaled(len(_OUTER))]:
        inside, weights = inverse(y), problem.mixing * slope(y)
        usable = np.isfinite(inside) & np.isfinite(weights[0])
        if usable.mean() > 0.97 and prior.price(outer(library.monomials[-1])) < np.inf:
            budget.count()
            weights = np.where(usable, weights, 0.0)
            undone = problem._replace(mixing=weights, target=weights[0] * np.where(usable, inside, 0.0))
            selector = Selector(undone, library, prior, Context())
            sums = (*selector.sums(8, 6, plain=True), *selector.sums(6, 3, plain=False))
            fits = [fit_equation(undone, form) for form in sums]
            forms += [outer(fitted) for fitted, error in fits if error < np.inf]
    return forms
