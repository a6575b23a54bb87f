"""The rows that finish the search for one hole: they move its leaders to more rows, and tidy them there."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from skodesr._expressions.tree import ZERO, add, combination, constant
from skodesr._search.clock import Clock
from skodesr._search.edits import differences, factorings, freed, simplifications, unsnapped, variations
from skodesr._search.equations import Found
from skodesr._search.library import monomials
from skodesr._search.pareto import size_of
from skodesr._search.selection import Selector
from skodesr._search.tables.hole import FormSearch
from skodesr._search.tables.plainness import count_ornaments
from skodesr._search.tables.problems import regression_for
from skodesr._search.tables.snapping import snap, without_hidden_constants

# A search that was cut short still fits so many of the network's forms.
_HURRIED_PROPOSALS = 5
# So many of the closest forms go on to more rows whatever their price, since more rows may pay for them.
_CLOSEST = 4
# Weak terms are sought in tables of up to so many columns, and at most so many are added.
_WEAK_COLUMNS = 3
_WEAK_TERMS = 3
# The last edits end after so many without a gain.
_LAST_PATIENCE = 4


def fits_constants(search: FormSearch) -> bool:
    return search.options.fit_constants


def fits_no_constants(search: FormSearch) -> bool:
    return not search.options.fit_constants


def was_cut_short(search: FormSearch) -> bool:
    return search.is_searchable and fits_constants(search) and search.budget.cut_short


def has_time_to_snap(search: FormSearch) -> bool:
    return fits_constants(search) and search.budget.allows(-Clock.GRACE)


def may_have_weak_terms(search: FormSearch) -> bool:
    is_long = len(search.table.y) > 2 * search.settings.tables.rows
    is_narrow = len(search.table.x) <= _WEAK_COLUMNS
    return fits_constants(search) and search.may_edit and is_long and is_narrow and not search.is_exact


def offer_straight_line(search: FormSearch) -> None:
    """Offer what takes only milliseconds to fit, since the search may have been cut short before it fitted much."""
    for proposal in search.network_forms[:_HURRIED_PROPOSALS]:
        search.forms.offer(add(proposal, constant(0.0)), "network")
    if search.options.edit:
        search.forms.offer(combination(monomials(len(search.sample.x), 1)))


def move_to_larger_sample(search: FormSearch) -> None:
    """Refit the finalists to more rows than the sample has, and forget all other forms."""
    search.recount()
    if search.budget.allows(-Clock.GRACE):
        by_error = sorted(search.forms.found.values(), key=lambda found: found.error)
        if search.request.may_approximate and not search.is_exact:
            search.earlier_front = _plain_front(by_error, search.layouts.switches)
        _refit(search, [*search.finalists(), *by_error[:_CLOSEST]])
    else:
        _refit(search, [search.best])


def _plain_front(by_error: list[Found], switches: set[int]) -> list[Found]:
    """Return the forms without ornaments that are smaller than all such forms before them."""
    chosen = []
    smallest = np.inf
    for found in by_error:
        size = size_of((found.equation,))
        if size < smallest and not count_ornaments(found.equation, switches):
            chosen.append(found)
            smallest = size
    return chosen


def _refit(search: FormSearch, kept: Iterable[Found]) -> None:
    forms = search.no_forms_on(search.table.head(search.settings.tables.ranked_rows))
    forms.probe = search.probes.wildness
    for found in kept:
        forms.fit(without_hidden_constants(found.equation, search.prior), found.source, margin=np.inf)
    forms.fit(constant(), "search", margin=np.inf)
    if forms.found:
        search.forms = forms
        search.recount(search.settings.tables.least_count)


def drop_forms_with_constants(search: FormSearch) -> None:
    """Keep the network's forms as they stand, and the finalists whose constants all snap. Rank them on all rows."""
    offers = [(proposal, "network") for proposal in search.network_forms]
    for finalist in search.finalists():
        snapped = snap(search.forms, finalist)
        offers.append((snapped.equation, snapped.source))
    offers.append((ZERO, "search"))

    forms = search.no_forms_on(search.table)
    for equation, source in offers:
        if not equation.n_constants:
            forms.fit(equation, source, margin=np.inf)
    if not forms.found:
        raise ValueError(f"No formula without constants for {search.request.hole.name!r} obeys require.")
    search.forms = forms
    search.recount()


def offer_weak_terms(search: FormSearch) -> None:
    """Add terms to the best form that are too weak for the sample to show."""
    problem = regression_for(search.table.head(3 * search.settings.tables.rows))
    selector = Selector(problem, search.library, search.prior, search.context)
    for _ in range(_WEAK_TERMS):
        best = search.best
        search.forms.offer_all(selector.neighbours(unsnapped(best.equation)))
        if not search.forms.lowest < best.cost - search.settings.forms.gain:
            return


def edit_slightly(search: FormSearch) -> None:
    """Try the leaders with simpler or freer numbers, and with the edits that need no building blocks."""
    fits = search.budget.scaled(search.settings.tables.last_fits)
    search.forms.explore(partial(_offer_slight_edits, search), fits, _LAST_PATIENCE)


def _offer_slight_edits(search: FormSearch, found: Found) -> None:
    forms = search.forms
    snap(forms, found)
    forms.offer(freed(found.equation))
    if not search.may_edit:
        return
    forms.offer_all(factorings(found.equation))
    forms.offer_all(differences(found.equation, search.prior))
    forms.offer_all(simplifications(found.equation, search.prior))
    if not search.is_exact:
        forms.offer_all(variations(found.equation, search.prior))


def snap_leaders(search: FormSearch) -> None:
    settings = search.settings.tables
    for found in search.forms.shortlist(settings.proposed, settings.simpler):
        snap(search.forms, found)
