"""Which forms of a hole's search are proposed as laws."""

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.operators import ADD
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr
from skodesr._search.clock import Clock
from skodesr._search.edits import freed, replace, sites, without_an_argument
from skodesr._search.equations import Found
from skodesr._search.pareto import front, size_of
from skodesr._search.tables.hole import FormSearch, Formula
from skodesr._search.tables.snapping import without_hidden_constants

# A term is idle if the squares of all the changes that it makes are below this share of the noise's variance.
_IDLE = 1e-3


def likely_laws(search: FormSearch) -> list[Formula]:
    """Return the best forms and some simpler and larger ones, in the user's units and with the best first."""
    settings = search.settings.tables
    if not search.budget.allows(-Clock.GRACE):
        listed = [search.best]
    else:
        listed = [*search.forms.shortlist(settings.proposed, settings.simpler), *_larger_forms(search)]
        listed.sort(key=lambda found: found.cost)
    convertible = [found for found in listed if search.units.keeps_values(found.equation, search.sample.x)]

    formulas = []
    for found in convertible or listed:
        form = without_hidden_constants(_without_idle_terms(search, found), search.prior)
        if search.options.fit_constants and search.prior.contradicts_units(form):
            form = freed(form)  # A constant that happens to be 1 still has a unit.
        formulas.append(Formula(search.units.to_user(form), found.source))
    return formulas


def _without_idle_terms(search: FormSearch, found: Found) -> Expr:
    """Return a form without those terms of its inner sums that change no prediction, as the 1 in log(1 + 1e20)."""
    problem = search.forms.problem
    least_change = _IDLE * found.error / problem.observations
    (values,) = evaluate([found.equation], problem.points)
    for path, node in sites(found.equation):
        if node.op != ADD or not path:
            continue
        for shorter_sum in without_an_argument(node):
            shorter = replace(found.equation, path, shorter_sum)
            changes = problem.mixing[0] * (evaluate([shorter], problem.points)[0] - values)
            if changes @ changes < least_change and search.prior.price(shorter, search.context) < np.inf:
                return _without_idle_terms(search, found._replace(equation=tidy(shorter)))
    return found.equation


def _larger_forms(search: FormSearch) -> list[Found]:
    """Return the smallest forms on the front of size against error, among those that are larger than the best."""
    if search.is_exact:
        return []
    best_size = size_of((search.best.equation,))
    by_error = sorted(search.forms.found.values(), key=lambda found: found.error)
    larger = [found for found in by_error if size_of((found.equation,)) > best_size]
    sizes = [size_of((found.equation,)) for found in larger]
    return front(larger, sizes, 0)[-search.settings.tables.larger :]


def on_front(formulas: list[Formula], rows: Table, close: int) -> list[Formula]:
    """Return the first `close` formulas, and those that none beats in both size and error.

    Of several formulas with the same values at the `rows`, only the first is kept.
    """
    equations = [formula.equation for formula in formulas]
    root_weights = np.sqrt(rows.weights)
    values = np.nan_to_num(evaluate(equations, rows.x)) * root_weights
    errors = np.linalg.norm(values - rows.y * root_weights, axis=1)
    sizes = np.array([size_of((equation,)) for equation in equations])

    kept: list[int] = []
    for k, error in enumerate(errors):
        is_beaten = k >= close and ((sizes <= sizes[k]) & (errors < error)).any()
        tolerance = 1e-4 * error + 1e-9 * np.linalg.norm(values[k])
        is_repeated = (np.linalg.norm(values[kept] - values[k], axis=1) <= tolerance).any()
        if not is_beaten and not is_repeated:
            kept.append(k)
    return [formulas[k] for k in kept]
