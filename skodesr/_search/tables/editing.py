"""The rows that edit the leading forms of one hole, in a best-first search."""

from collections.abc import Sequence
from functools import partial

from skodesr._expressions.tree import has_inner_constants
from skodesr._search.edits import completed_products, differences, factorings, rewrappings, unsnapped
from skodesr._search.equations import Found
from skodesr._search.plan import Row
from skodesr._search.tables.hole import FormSearch
from skodesr._search.tables.network_forms import fit_network_forms
from skodesr._search.tables.snapping import snap

# An exact form is convincing at a price that is so many times higher.
_EXACT_ALLOWANCE = 1.3
# The line of edits that starts from more proposals takes only so many other forms, which would crowd them out.
_BESIDE_PROPOSALS = 4
# Without a network, that line takes so many forms.
_WITHOUT_PROPOSALS = 30
# The other line takes so many forms.
_MANY_FORMS = 200


def edit_leaders(search: FormSearch) -> None:
    """Make one round of edits."""
    settings = search.settings.tables
    edit_in_rounds(search, [settings.generous_count], settings.first_patience)


def edit_in_rounds(search: FormSearch, least_counts: Sequence[float], patience: int) -> None:
    """Make rounds of edits until one settles on a form that leaves only noise, or hardly comes closer.

    Each round counts at least as many rows as its entry in `least_counts`. Many rows favour long forms, and few rows
    favour short ones, so changing the count leads out of dead ends.
    """
    settings = search.settings.tables
    fits = search.budget.scaled(settings.fits_per_edit * patience)
    for turn, least in enumerate(least_counts):
        search.recount(least)
        error_before = search.lowest_error
        failures = search.budget.scaled(settings.exact_patience if search.is_exact else patience)
        has_settled = search.forms.explore(partial(_offer_edits, search), fits, failures)
        search.ran_out_of_fits = not has_settled
        search.recount(least)
        enough = max(settings.stalled_round * error_before, settings.near_law * search.forms.problem.spread)
        has_stalled = turn > 0 and search.lowest_error > enough
        if has_stalled or (has_settled and search.leaves_noise):
            return


def _offer_edits(search: FormSearch, found: Found) -> None:
    forms = search.forms
    if snap(forms, found).cost < found.cost - search.settings.forms.gain:
        return  # The form with simple numbers will take its turn instead.
    if has_inner_constants(found.equation):
        found = found._replace(equation=unsnapped(found.equation))
    forms.offer_all(factorings(found.equation))
    if search.layouts.floating:
        forms.offer_all(completed_products(found.equation))
    forms.offer_all(differences(found.equation, search.prior))
    forms.edit(found, search.selector)
    forms.offer_all(search.selector.grafts(found.equation))
    forms.offer_all(rewrappings(found.equation, search.prior))


def is_unconvincing(search: FormSearch) -> bool:
    """Return whether a wider search may well beat the best form, because that is long or leaves a pattern."""
    if not search.may_edit or search.rival_stands:
        return False
    if not search.options.fit_constants:
        return True
    limit = search.settings.tables.short_price * search.prior.parsimony / search.budget.effort**0.25
    if search.is_exact:
        return search.best.price >= _EXACT_ALLOWANCE * limit
    return search.best.price >= limit or not search.leaves_noise


def has_given_origins(search: FormSearch) -> bool:
    """Return whether some column is as it was measured. If a scaler has moved all, the row "origins" proposes more."""
    return len(search.layouts.standardised) < len(search.sample.x) - len(search.layouts.switches)


def widen(search: FormSearch, lines: Sequence[Row]) -> None:
    """Follow each of the `lines` on a branch of its own, and take over all that they find."""
    has_network = search.options.propose is not None and has_given_origins(search)
    proposals = search.ask_network() if has_network else []
    tasks = []
    for line in lines:
        branch = search.branch()
        branch.network_forms = proposals
        tasks.append(partial(_followed, branch, line))
    for branch in search.budget.each(tasks):
        search.forms.adopt(branch.forms.found.values())
        search.budget.exhausted |= branch.ran_out_of_fits
    search.recount()


def _followed(branch: FormSearch, line: Row) -> FormSearch:
    branch.follow([line])
    return branch


def edit_more_proposals(branch: FormSearch) -> None:
    """Edit the network's second batch of forms. Without one, edit the leaders with many rows counted."""
    settings = branch.settings.tables
    if branch.network_forms:
        branch.forms = branch.forms.branch(_BESIDE_PROPOSALS)
        fit_network_forms(branch, branch.network_forms)
        first_count = settings.generous_count
    else:
        branch.forms = branch.forms.branch(_WITHOUT_PROPOSALS)
        first_count = 4 * settings.generous_count
    least_counts = [first_count, settings.least_count / 2, settings.generous_count]
    edit_in_rounds(branch, least_counts, settings.wider_patience)


def edit_many_forms(branch: FormSearch) -> None:
    """Go on editing the forms that have been found."""
    settings = branch.settings.tables
    branch.forms = branch.forms.branch(_MANY_FORMS)
    least_counts = [
        settings.generous_count,
        settings.least_count / 2,
        2 * settings.generous_count,
        settings.least_count,
    ]
    edit_in_rounds(branch, least_counts, settings.wider_patience)
