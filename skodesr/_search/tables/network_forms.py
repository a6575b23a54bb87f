"""Giving constants to the network's forms, which have none, and fitting them."""

from collections.abc import Sequence

from skodesr._expressions.tree import Expr, add, constant
from skodesr._search.edits import with_inner_constants
from skodesr._search.tables.hole import FormSearch
from skodesr._search.tables.snapping import snap

# So many forms are fitted before the rows are first counted, and before an exact one may end the fitting.
_ALWAYS_FITTED = 5
# So many of the best forms, and so many simpler ones, are then tried with simple numbers.
_SNAPPED_BEST = 6
_SNAPPED_SIMPLER = 4


def fit_network_forms(search: FormSearch, proposals: Sequence[Expr]) -> None:
    """Fit the `proposals` in their order. Those at the head also get inner factors and exponents."""
    if not (search.options.fit_constants or search.options.edit):
        return  # The forms will be judged as they stand.
    elaborated = search.budget.scaled(search.settings.tables.elaborated)
    for count, proposal in enumerate(proposals, start=1):
        forms = _elaborations(proposal) if count <= elaborated else [proposal]
        for form in forms:
            search.forms.offer(form, "network")
            search.forms.offer(add(form, constant(0.0)), "network")
        if count == _ALWAYS_FITTED:
            search.recount()
        if count >= _ALWAYS_FITTED and search.is_exact:
            break
    search.recount()
    for found in search.forms.shortlist(_SNAPPED_BEST, _SNAPPED_SIMPLER):
        snap(search.forms, found)


def _elaborations(proposal: Expr) -> list[Expr]:
    with_factors = with_inner_constants(proposal, False)
    with_exponents = with_inner_constants(proposal, True)
    with_both = with_inner_constants(with_exponents, False)
    return [proposal, with_factors, with_exponents, with_both]
