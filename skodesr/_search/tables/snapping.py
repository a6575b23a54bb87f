"""Fixing constants at simple values, wherever that shortens the description."""

import math

from skodesr._expressions.numbers import as_simple, nearest_simple
from skodesr._expressions.operators import CONSTANT, POW
from skodesr._expressions.rewriting import in_units, tidy
from skodesr._expressions.tree import Expr, constants_of, mul, number, substitute, variable, with_leaves
from skodesr._fitting.regression import uncertainty_of
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.prior import Prior


def without_hidden_constants(equation: Expr, prior: Prior) -> Expr:
    """A number that is simple only in the search's own scales is a constant like any other, and is set free."""
    if (prior.scales == 1).all():
        return equation
    converted = in_units(equation, prior.scales.tolist(), 1.0, spread=False)
    if converted.n_constants <= equation.n_constants:
        return equation
    return substitute(converted, [mul(number(scale), variable(i)) for i, scale in enumerate(prior.scales)])


def _exponents(expr: Expr) -> list[bool]:
    """For each constant from left to right, whether it is one."""
    if expr.op == POW and expr.args[1].op == CONSTANT:
        return [*_exponents(expr.args[0]), True]
    return [False] if expr.op == CONSTANT else [flag for arg in expr.args for flag in _exponents(arg)]


def _is_sharp(simple: float, error: float, most: float) -> bool:
    """Whether an error is so far below the gap between simple numbers that a match is hardly chance."""
    named = as_simple(simple)
    return named is None or error / abs(simple) * math.exp(named.price) < most


def snap(search: EquationSearch, found: Found) -> Found:
    """Fix one constant after another, the nearest to a simple value first, and refit the others."""
    refused: set[tuple[str, int]] = set()
    failures, best, settings = 0, found, search.settings.tables

    def plain_cost(form: Found) -> float:
        """Only the last constant that is fixed may show that the units are natural."""
        return form.cost - search.prior.coincidence_price(form.equation)

    while failures < settings.snap_failures:
        options = sorted(
            (distance, k, simple)
            for k, value in enumerate(constants_of(found.equation))
            for distance, simple in [_nearest(value)]
            if distance < settings.snap_reach and (found.equation.form, k) not in refused
        )
        if any(simple for _, _, simple in options):
            errors = uncertainty_of(search.problem, found.equation).errors
            exponents = _exponents(found.equation)
            options = [
                (d, k, simple)
                for d, k, simple in options
                if exponents[k] or _is_sharp(simple, errors[k], settings.snap_error)
            ]
        if not options:
            break
        certain = {k: simple for distance, k, simple in options if distance < 1e-6}
        _, k, simple = options[0]
        refused.add((found.equation.form, k))
        changes = certain if certain and not failures else {k: simple}
        # However few the rows count as, a simple value must not be one that they clearly rule out.
        rest, rows = search.problem.rest, len(search.problem.target)
        worst = (rest + found.error) * (1 + 9 / rows) - rest
        fixed = (number(changes[j]) if j in changes else None for j in range(found.equation.n_constants))
        simpler, fitted = tidy(with_leaves(found.equation, fixed)), None
        if without_hidden_constants(simpler, search.prior).n_constants < found.equation.n_constants:
            fitted = search.fit(simpler, found.source, margin=math.inf, worst=worst)
        if fitted is not None and plain_cost(fitted) < plain_cost(found):
            found, best = fitted, min(best, fitted, key=lambda form: form.cost)
        else:
            failures += 1
    return best


def _nearest(value: float) -> tuple[float, float]:
    """How far the simple value to try is, and that value."""
    simple, distance = nearest_simple(value)
    return min((distance, simple), (abs(value), 0.0))
