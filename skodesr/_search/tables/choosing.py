"""The choice between the likeliest law and approximations. See approximations.py."""

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ZERO, Expr, substitute, variable
from skodesr._fitting.regression import fit_equation, uncertainty_of
from skodesr._fitting.table_noise import neighbour_fraction
from skodesr._model.rules import Rule
from skodesr._search.prior import front, size_of
from skodesr._search.settings import Clock, Forms, Tables, Verdicts
from skodesr._search.tables.approximations import approximation_costs, blocks_of, held_out_errors, with_lines
from skodesr._search.tables.problems import Probes, regression_for
from skodesr._search.tables.search import TableSearch
from skodesr._search.tables.units import Formula, Units


def by_held_out_error(
    search: TableSearch,
    units: Units,
    formulas: list[Formula],
    table: Table,
    usable: list[int],
    rule: Rule,
) -> list[Formula]:
    """All by their held-out error, if that is clearly lower than the likeliest law's. Otherwise none."""
    rows, law = table.head(Tables.RANKED_ROWS), formulas[0]
    patterned = law.fraction < Tables.PATTERNED
    if len(rows.y) < Tables.FEW_ROWS or search.exact or not (patterned or len(usable) > Forms.FEW_VARIABLES):
        return []
    if not search.budget.allows(Clock.LINE_PER_CELL * rows.x.size):
        return []
    lines = _lines(ZERO, rows, usable, rule)
    others = [units.convert(0, f.equation) for f in (search.grown() if patterned else ())]
    problem, blocks = regression_for(rows), blocks_of(search.table.head(Tables.RANKED_ROWS).x)
    others = [fit[0] for e in others if (fit := fit_equation(problem, e))[1] < np.inf]
    if len(usable) > len(search.table.x):
        others += [e for base in (law.equation, *others[:1]) for e in _lines(base, rows, usable, rule)]
    equations = [*(formula.equation for formula in formulas), *others, *lines]
    sizes, errors = [size_of((e,)) for e in equations], held_out_errors(equations, rows, blocks)
    totals = errors.sum(axis=1)
    costs = approximation_costs(totals, sizes, len(rows.y), search.prior.parsimony, len(lines))
    costs += [*map(Probes(rows), equations)]
    gains = errors[0] - errors[best := int(costs.argmin())]
    if not gains.mean() > Tables.CLEAR_GAIN * gains.std() / np.sqrt(len(gains)) or best < 1:
        return []
    order = np.argsort(totals).tolist()
    listed = front(order, [sizes[k] for k in order], 0)
    listed = sorted({0, best, *listed[:: -(-len(listed) // Tables.FRONT)]}, key=costs.__getitem__)
    problem, chosen = regression_for(table), []
    for k in listed:
        search.budget.count()
        equation, error = fit_equation(problem._replace(observations=1e8), equations[k])
        if error < np.inf and costs[k] < np.inf:
            residuals = np.sqrt(rows.weights) * (rows.y - evaluate([equation], rows.x)[0])
            fraction = neighbour_fraction(search.table.head(len(rows.y)).x, residuals, ())
            uncertainty = uncertainty_of(problem, equation, max(fraction, Tables.LEAST_FRACTION))
            source, spare = formulas[k].source if k < len(formulas) else "search", len(table.y)
            # However white its residuals, it is no law.
            shown = min(fraction, 0.99 * Verdicts.WHITE) if patterned else fraction
            chosen.append(
                Formula(equation, costs[k], source, uncertainty, shown, spare - equation.n_constants)
            )
    return chosen


def _lines(base: Expr, rows: Table, usable: list[int], rule: Rule) -> list[Expr]:
    """`base` plus straight lines, in any number of columns."""
    places = {column: variable(k) for k, column in enumerate(usable)}
    forward = [places.get(i, ZERO) for i in range(len(rows.x))]
    base = rule.completed(base)
    found = with_lines(substitute(base, forward), rows.with_columns(usable))
    lines = (substitute(equation, list(map(variable, usable))) for equation in found)
    return [line for line in lines if rule.allows(line) and rule.signed(line)]
