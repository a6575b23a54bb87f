"""The choice between the likeliest law and approximations. See approximations.py."""

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.tree import ZERO, Expr, substitute, variable
from skodesr._fitting.regression import fit_equation
from skodesr._model.rules import Rule
from skodesr._search.prior import front, size_of
from skodesr._search.settings import Clock
from skodesr._search.tables.approximations import approximation_costs, blocks_of, held_out_errors, with_lines
from skodesr._search.tables.problems import Probes, regression_for
from skodesr._search.tables.search import Rival, TableSearch
from skodesr._search.tables.settings import Tables
from skodesr._search.tables.units import Formula, Units


def by_held_out_error(
    search: TableSearch,
    units: Units,
    formulas: list[Formula],
    table: Table,
    usable: list[int],
    rule: Rule,
    rival: Rival | None,
) -> list[Formula]:
    """All by their held-out error, if that is clearly lower than the likeliest law's and a `rival`'s. Else none."""
    prior, settings = search.prior, search.settings
    rows, law, patterned = table.head(settings.ranked_rows), formulas[0], search.fraction < settings.patterned
    if (
        len(rows.y) < settings.few_rows
        or search.exact
        or not (patterned or len(usable) > prior.settings.forms.few_variables)
    ):
        return []
    if not search.budget.allows(Clock.LINE_PER_CELL * rows.x.size):
        return []
    lines = _lines(ZERO, rows, usable, rule, settings)
    others = [units.convert(f.equation) for f in (search.grown() if patterned else ())]
    problem = regression_for(rows)
    blocks = blocks_of(search.table.head(settings.ranked_rows).x, settings.blocks)
    others = [fit[0] for e in others if (fit := fit_equation(problem, e))[1] < np.inf]
    if len(usable) > len(search.table.x):
        others += [
            e for base in (law.equation, *others[:1]) for e in _lines(base, rows, usable, rule, settings)
        ]
    equations = [*(formula.equation for formula in formulas), *others, *lines]
    sizes, errors = [size_of((e,)) for e in equations], held_out_errors(equations, rows, blocks)
    totals = errors.sum(axis=1)
    costs = approximation_costs(totals, sizes, len(rows.y), prior, len(lines))
    costs += [*map(Probes(rows, prior.settings.evidence), equations)]
    laws = np.vstack([errors[:1], *([held_out_errors([rival.equation], rows, blocks)] if rival else [])])
    gains = laws - errors[best := int(costs.argmin())]
    if not (gains.mean(axis=1) > settings.clear_gain * gains.std(axis=1) / np.sqrt(gains.shape[1])).all():
        return []
    order = np.argsort(totals).tolist()
    listed = front(order, [sizes[k] for k in order], 0)
    listed = sorted({0, best, *listed[:: -(-len(listed) // settings.front)]}, key=costs.__getitem__)
    return [
        formulas[k]._replace(cost=costs[k])
        if k < len(formulas)
        else Formula(equations[k], costs[k], "search")
        for k in listed
        if costs[k] < np.inf
    ]


def _lines(base: Expr, rows: Table, usable: list[int], rule: Rule, settings: Tables) -> list[Expr]:
    """`base` plus straight lines, in any number of columns."""
    places = {column: variable(k) for k, column in enumerate(usable)}
    forward = [places.get(i, ZERO) for i in range(len(rows.x))]
    base = rule.completed(base)
    found = with_lines(substitute(base, forward), rows.with_columns(usable), settings)
    lines = (substitute(equation, list(map(variable, usable))) for equation in found)
    return [line for line in lines if rule.allows(line) and rule.signed(line)]
