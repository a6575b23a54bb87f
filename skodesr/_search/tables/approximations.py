"""The row that proposes approximations where no form is a law: forms grown from plain parts, and straight lines."""

import math
from collections.abc import Iterator

import numpy as np

from skodesr._data.tables import Table, stepwise_columns
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ZERO, Expr, add, constant, mul, substitute, variable
from skodesr._fitting.regression import fit_equation
from skodesr._search.clock import Clock
from skodesr._search.edits import completed_products, factorings
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.library import Library
from skodesr._search.pareto import front, size_of
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector
from skodesr._search.tables.held_out import HeldOutCriterion, length_penalty
from skodesr._search.tables.hole import FormSearch, Formula
from skodesr._search.tables.plainness import count_ornaments, unreadable_nodes
from skodesr._search.tables.probes import Probes
from skodesr._search.tables.problems import regression_for
from skodesr._search.tables.settings import Tables
from skodesr._search.tables.shortlist import likely_laws
from skodesr._search.tables.table_prior import TablePrior

_NO_CONTEXT = Context()
# Among grown forms of one size, the usual price breaks ties. A form pays this multiple of its root.
_USUAL_PRICE_WEIGHT = 0.3
# A factor pays this multiple of its usual price.
_USUAL_FACTOR_WEIGHT = 0.1
# So many of the best grown forms are judged, beside the front of size against error.
_BEST_GROWN = 8
# Straight lines of so many different lengths are judged.
_LINE_LENGTHS = 14


def may_have_no_law(search: FormSearch) -> bool:
    """Return whether the best form is in doubt, or the table has so many columns that it may miss some."""
    if not (search.request.may_approximate and search.may_edit and search.options.fit_constants):
        return False
    rows = search.criterion.rows
    has_rows = len(rows.y) >= search.settings.tables.few_rows or search.request.folds.size > 0
    if not has_rows or search.is_exact:
        return False
    has_many_columns = len(search.columns.usable) > search.settings.forms.few_variables
    has_time = search.budget.allows(Clock.LINE_PER_CELL * rows.x.size)
    return has_time and (has_many_columns or _needs_curves(search))


def _needs_curves(search: FormSearch) -> bool:
    """Return whether the best form is in doubt. The user's folds may show that any form overfits."""
    return not search.leaves_noise or _is_contrived(search) or search.request.folds.size > 0


def _is_contrived(search: FormSearch) -> bool:
    """Return whether the best form is both unreadable and ornate. Such a form can follow anything, and is no law."""
    equation = search.best.equation
    is_unreadable = unreadable_nodes(equation, search.settings.tables) > 0
    return is_unreadable and count_ornaments(equation, search.layouts.switches) > 0


def offer_approximations(search: FormSearch) -> None:
    """Propose approximations, if the best has a clearly lower held-out error than the law and any standard model."""
    criterion = search.criterion
    laws = likely_laws(search)
    lines = _with_lines(search, ZERO)
    criterion.hold_to_lines(lines)
    curves = _curves(search, laws[0].equation)
    formulas = [*laws, *map(Formula, curves), *map(Formula, lines)]
    best = min(formulas, key=lambda formula: criterion.cost(formula.equation))

    to_beat = [laws[0].equation] if _may_be_law(search, laws[0].equation) else []
    if search.request.rival is not None:
        to_beat.append(search.request.rival.equation)
    if all(criterion.clearly_beats(best.equation, other) for other in to_beat):
        spread = _along_front(formulas, criterion, search.settings.tables.approximations)
        costs = {formula: criterion.cost(formula.equation) for formula in (best, laws[0], *spread)}
        finite = [formula for formula, cost in costs.items() if cost < np.inf]
        search.approximations = sorted(finite, key=costs.__getitem__)


def _may_be_law(search: FormSearch, equation: Expr) -> bool:
    """Return whether the best form leaves only noise, or is so short and plain that the pattern may be the data's."""
    is_short = search.best.price < search.settings.tables.short_price * search.prior.parsimony
    if search.leaves_noise:
        return not _is_contrived(search)
    return is_short and search.criterion.ornaments(equation) < 1


def _curves(search: FormSearch, law: Expr) -> list[Expr]:
    """Return fitted approximations that are not straight, in the user's units."""
    curves = []
    if _needs_curves(search):
        for found in _grown_forms(search):
            curve, error = fit_equation(search.criterion.problem, search.units.to_user(found.equation))
            if error < np.inf and _keeps_shape(search, curve):
                curves.append(curve)
    if len(search.columns.usable) > len(search.columns.searched):
        for base in [law, *curves[:1]]:
            curves += _with_lines(search, base)
    return curves


def _along_front(formulas: list[Formula], criterion: HeldOutCriterion, count: int) -> list[Formula]:
    """Return at most `count` formulas, spread evenly along the front of size against held-out error."""
    by_error = sorted(formulas, key=lambda formula: criterion.error(formula.equation))
    sizes = [size_of((formula.equation,)) for formula in by_error]
    unbeaten = front(by_error, sizes, 0)
    return unbeaten[:: math.ceil(len(unbeaten) / count)]


class _PlainPrior(Prior):
    """A prior that allows those forms of the `usual` one that have no ornament, and prices them by their length."""

    def __init__(self, usual: TablePrior, rows: int) -> None:
        super().__init__(usual.scales, rows, usual.parsimony, usual.operators, usual.settings)
        self._usual_prior = usual
        self._switches = usual.layouts.switches
        self._rows = rows

    def price(self, equation: Expr, context: Context = _NO_CONTEXT) -> float:
        if count_ornaments(equation, self._switches):
            return math.inf
        usual = max(self._usual_prior.price(equation, context), 0.0)
        return self._length_price(equation) + _USUAL_PRICE_WEIGHT * math.sqrt(usual)

    def factor_price(self, factor: Expr) -> float:
        if count_ornaments(factor, self._switches):
            return math.inf
        usual = self._usual_prior.factor_price(factor)
        return self._length_price(factor) + _USUAL_FACTOR_WEIGHT * usual

    def _length_price(self, expr: Expr) -> float:
        return 0.5 * self._rows * length_penalty(expr, self._rows, self.parsimony, self.settings.tables)


def _grown_forms(search: FormSearch) -> list[Found]:
    """Return the best forms and the front of size against error, from edits in which every row counts."""
    rows = search.table.head(search.settings.tables.growing_rows)
    prior = _PlainPrior(search.prior, len(rows.y))
    forms = EquationSearch(regression_for(rows), prior, search.budget, search.context)
    forms.test = search.shape_test
    probes = Probes(rows, search.settings.evidence)
    per_wave = 0.5 * len(rows.y) * prior.parsimony * search.settings.tables.ornament_worth
    forms.probe = lambda equation: probes.wildness(equation) + per_wave * probes.doubt_of_waves(equation)
    with search.budget.stoppable():
        _grow(search, forms)
    by_error = sorted(forms.found.values(), key=lambda found: found.error)
    sizes = [size_of((found.equation,)) for found in by_error]
    return [*forms.ranked()[:_BEST_GROWN], *front(by_error, sizes, 0)]


def _grow(search: FormSearch, forms: EquationSearch) -> None:
    settings = search.settings.tables
    usual = search.library
    library = Library(usual.monomials, usual.multipliers, usual.atoms, forms.prior)
    selector = Selector(forms.problem, library, forms.prior, search.context)
    forms.offer_all(found.equation for found in [*search.finalists(), *search.earlier_front])
    for plain in (True, False):
        forms.offer_all(selector.sums(settings.monomial_beam, settings.monomial_terms, plain=plain))

    def offer_edits(found: Found) -> None:
        forms.edit(found, selector)
        forms.offer_all(factorings(found.equation))
        forms.offer_all(completed_products(found.equation))
        forms.offer_all(selector.grafts(found.equation))

    fits = search.budget.scaled(settings.growing_fits)
    forms.explore(offer_edits, fits, search.budget.scaled(settings.wider_patience))


def _with_lines(search: FormSearch, base: Expr) -> list[Expr]:
    """Return fitted sums of the formula `base` and straight lines in any usable columns, as far as the rule allows."""
    rule = search.request.hole.rule
    usable = search.columns.usable
    rows = search.criterion.rows
    narrowing = [ZERO] * len(rows.x)
    for k, column in enumerate(usable):
        narrowing[column] = variable(k)
    widening = [variable(column) for column in usable]

    narrow_base = substitute(rule.completed(base), narrowing)
    narrow_sums = _stepwise_sums(narrow_base, rows.with_columns(usable), search.settings.tables)
    sums = [substitute(narrow_sum, widening) for narrow_sum in narrow_sums]
    return [one for one in sums if rule.allows(one) and rule.signed(one) and _keeps_shape(search, one)]


def _keeps_shape(search: FormSearch, equation: Expr) -> bool:
    shape = search.request.shape
    target = search.request.hole.equation
    return shape is None or target is None or shape.breach(equation, target) is None


def _stepwise_sums(base: Expr, table: Table, settings: Tables) -> Iterator[Expr]:
    """Yield fits of `base` and an offset plus ever more columns. The last has all that the rows can bear."""
    base_values = np.nan_to_num(np.sqrt(table.weights) * evaluate([base], table.x))
    most = min(settings.line_columns, settings.line_work // table.x.size)
    order = stepwise_columns(table, base_values, most)
    if not order:
        return
    lengths = np.geomspace(1, len(order), _LINE_LENGTHS).round()
    problem = regression_for(table)
    equation = add(base, constant(0.0))
    for length, column in enumerate(order, start=1):
        equation = add(equation, mul(constant(0.0), variable(column)))
        if length in lengths:
            fitted, error = fit_equation(problem, equation)
            if error < np.inf:
                yield fitted
