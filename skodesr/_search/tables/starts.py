"""The rows that offer first forms for one hole, and the conditions under which they are wanted."""

from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import ONE, variables_of
from skodesr._fitting.regression import fit_equation
from skodesr._search.edits import loosen
from skodesr._search.evidence import evidence
from skodesr._search.tables.editing import edit_in_rounds
from skodesr._search.tables.hole import FormSearch, Rival
from skodesr._search.tables.network_forms import fit_network_forms
from skodesr._search.tables.outermost import inside_functions
from skodesr._search.tables.products import products, simple_products
from skodesr._search.tables.waves import with_plane_wave, with_waves

# Tables of up to so many columns can afford sums of like curves.
_FEW_COLUMNS = 2


def is_open(search: FormSearch) -> bool:
    """Return whether more forms are worth trying. They are not once a short form is exact."""
    if not search.may_edit or search.rival_stands:
        return False
    is_short = search.best.price < search.settings.tables.short_price * search.prior.parsimony
    return not (search.is_exact and is_short)


def is_inexact(search: FormSearch) -> bool:
    return is_open(search) and not search.is_exact


def has_strong_rival(search: FormSearch) -> bool:
    rival = search.request.rival
    return rival is not None and rival.leaves_noise


def has_network(search: FormSearch) -> bool:
    return search.options.propose is not None and not search.rival_stands


def has_few_rows(search: FormSearch) -> bool:
    return is_inexact(search) and len(search.sample.y) <= search.settings.tables.few_rows


def has_few_columns(search: FormSearch) -> bool:
    return is_open(search) and len(search.sample.x) <= _FEW_COLUMNS


def may_need_waves(search: FormSearch) -> bool:
    return is_inexact(search) and not search.prior.operators.isdisjoint({"sin", "cos"})


def offer_seeds(search: FormSearch) -> None:
    """Offer the formulas that the request names, and the standard curves that may fill the hole."""
    request = search.request
    seeds = list(request.seeds)
    if request.rival is not None:
        seeds.append(request.rival.equation)
    for seed in seeds:
        if variables_of(seed).issubset(search.units.columns):
            form = search.units.to_search(seed)
            search.forms.offer_all([form, expand(form)])
    for curve, _ in request.hole.curves:
        search.forms.offer(curve, rng=search.options.rng)


def challenge_rival(search: FormSearch) -> None:
    """Try the quickest forms and a few edits against the standard model, which stands unless they gain on it."""
    rival = search.request.rival
    assert rival is not None
    settings = search.settings.tables
    offer_products(search)
    if may_need_waves(search):
        offer_waves(search)
    for plain in (True, False):
        search.forms.offer_all(search.selector.sums(settings.block_beam, settings.block_terms, plain=plain))
    for beside in ([], [ONE]):
        search.forms.offer_all(search.selector.curves(beside, search.budget.scaled(settings.curves)))
    edit_in_rounds(search, [settings.generous_count], settings.brief_patience)
    search.rival_stands = _cost_of_rival(search, rival) < search.forms.lowest + search.settings.forms.gain


def _cost_of_rival(search: FormSearch, rival: Rival) -> float:
    problem = search.forms.problem
    _, error = fit_equation(problem, search.units.to_search(rival.equation))
    unexplained = (problem.rest + error) / problem.spread
    return evidence(unexplained, problem.observations, rival.n_constants) + rival.price


def offer_network_forms(search: FormSearch) -> None:
    """Offer the network's first batch of forms. If no edits will follow, offer the second batch too."""
    fit_network_forms(search, search.ask_network())
    if not search.options.edit:
        fit_network_forms(search, search.ask_network())


def offer_products(search: FormSearch) -> None:
    search.forms.offer_all(products(search.forms.problem, search.sample.y, search.prior))


def offer_lattice_products(search: FormSearch) -> None:
    search.forms.offer_all(simple_products(search.forms.problem, search.sample.y, search.prior))


def offer_waves(search: FormSearch) -> None:
    """Add one wave after another to the best form, for as long as that gains."""
    settings = search.settings
    rows = search.table.head(settings.tables.spectrum_rows)
    for form in list(with_plane_wave(search.best.equation, search.sample, search.prior)):
        search.forms.fit(
            loosen(form), "search"
        )  # One form may come with several starts, which `offer` would skip.
    for _ in range(settings.tables.waves):
        before = search.forms.lowest
        search.forms.offer_all(with_waves(search.best.equation, rows, search.prior))
        if not search.forms.lowest < before - settings.forms.gain:
            return


def offer_monomial_sums(search: FormSearch) -> None:
    settings = search.settings.tables
    search.forms.offer_all(search.selector.sums(settings.monomial_beam, settings.monomial_terms, plain=True))


def offer_block_sums(search: FormSearch) -> None:
    settings = search.settings.tables
    for factor in (1.0, settings.thrifty_price_factor):
        sums = search.selector.sums(
            settings.block_beam, settings.block_terms, plain=False, price_factor=factor
        )
        search.forms.offer_all(sums)


def offer_repeated_curves(search: FormSearch) -> None:
    """Offer sums of curves that differ in their constants alone, such as two exponentials."""
    search.forms.offer_all(search.selector.repeats())


def offer_outer_functions(search: FormSearch) -> None:
    search.recount()
    forms = inside_functions(
        search.forms.problem, search.sample.y, search.library, search.prior, search.budget
    )
    search.forms.offer_all(forms)
