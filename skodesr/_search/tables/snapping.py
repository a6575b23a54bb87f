"""Fixing constants at simple values, wherever that shortens the description."""

import math

from skodesr._expressions.numbers import nearest_simple
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import constants_of, number, with_leaves
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.settings import Tables


def snap(search: EquationSearch, found: Found) -> Found:
    """Fix one constant after another, the nearest to a simple value first, and refit the others."""
    refused: set[tuple[str, int]] = set()
    failures, best = 0, found

    def plain_cost(form: Found) -> float:
        """Until the last inner constant is fixed, each simple number counts as a coincidence."""
        return form.cost - search.prior.coincidence_price(form.equation)

    while failures < Tables.SNAP_FAILURES:
        options = sorted(
            (distance, k, simple)
            for k, value in enumerate(constants_of(found.equation))
            for distance, simple in [_nearest(value)]
            if distance < Tables.SNAP_REACH and (found.equation.form, k) not in refused
        )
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
        fitted = search.fit(
            tidy(with_leaves(found.equation, fixed)), found.source, margin=math.inf, worst=worst
        )
        if fitted is not None and plain_cost(fitted) < plain_cost(found):
            found, best = fitted, min(best, fitted, key=lambda form: form.cost)
        else:
            failures += 1
    return best


def _nearest(value: float) -> tuple[float, float]:
    """How far the simple value to try is, and that value."""
    simple, distance = nearest_simple(value)
    return min((distance, simple), (abs(value), 0.0))
