"""Functions of short sums, found by undoing the function on the target."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ASIN, COS, EXP, LOG, SIN, TAN
from skodesr._expressions.tree import ONE, Expr, add, call, combination, power
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._search.budget import Budget
from skodesr._search.edits import distributions, factorings
from skodesr._search.library import Library, monomials
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector


class _Outer(NamedTuple):
    apply: Callable[[Expr], Expr]
    inside: Array  # the argument that gives each target
    slope: Array  # of the function there
    least_share: float = 0.97  # of the targets that must lie in its range
    repeats: bool = False  # whether sums of like curves are tried inside it


def _outer_functions(y: Array) -> list[_Outer]:
    size, share = np.abs(y), y / (1.01 * y[np.argmax(np.abs(y))])
    return [
        _Outer(partial(call, EXP), np.log(size), size),
        _Outer(partial(power, exponent=-1), 1 / y, y**2, repeats=True),
        _Outer(_logistic, np.log(1 / share - 1), size * (1 - share), 0.5),  # noise crosses its lower plateau
        _Outer(partial(power, exponent=0.5), y**2, 0.5 / (size + 0.1 * size.mean())),
        _Outer(partial(power, exponent=-0.5), 1 / y**2, 0.5 * size**3),
        _Outer(partial(call, SIN), np.arcsin(y), np.sqrt(1 - y**2)),
        _Outer(partial(call, COS), np.arccos(y), np.sqrt(1 - y**2)),
        _Outer(partial(call, LOG), np.exp(y), np.exp(-y)),
        _Outer(partial(call, TAN), np.arctan(y), 1 + y**2),
        _Outer(partial(call, ASIN), np.sin(np.where(size < np.pi / 2, y, np.nan)), 1 / (np.cos(y) + 0.05)),
    ]


def _logistic(argument: Expr) -> Expr:
    return power(add(ONE, call(EXP, argument)), -1)


def inside_functions(
    problem: Regression, y: Array, library: Library, prior: Prior, budget: Budget
) -> list[Expr]:
    outers = _outer_functions(y)
    outers = outers[: budget.scaled(len(outers))]
    return [form for outer in outers for form in _inside(outer, problem, library, prior, budget)]


def _inside(outer: _Outer, problem: Regression, library: Library, prior: Prior, budget: Budget) -> list[Expr]:
    weights, n = problem.mixing * outer.slope, len(problem.points)
    usable = np.isfinite(outer.inside) & np.isfinite(weights[0])
    if usable.mean() <= outer.least_share or prior.price(outer.apply(library.monomials[-1])) == np.inf:
        return []
    budget.count()
    weights = np.where(usable, weights, 0.0)
    undone = problem._replace(mixing=weights, target=weights[0] * np.where(usable, outer.inside, 0.0))
    selector = Selector(undone, library, prior, Context())
    sums = [
        combination(monomials(n, 1)),
        *selector.sums(8, 6, plain=True),
        *selector.sums(6, 3, plain=False),
        *(selector.repeats() if n == 1 and outer.repeats else ()),
    ]
    forms = []
    for fitted, error in (fit_equation(undone, form) for form in sums):
        if error < np.inf:
            forms.append(outer.apply(fitted))
            for factored in factorings(fitted):  # what all terms share may stand outside a root
                forms += distributions(outer.apply(factored))
    return forms
