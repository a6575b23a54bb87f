"""The row that tries the best standard model with one more term."""

from collections.abc import Iterator

import numpy as np

from skodesr._expressions.rewriting import in_units
from skodesr._fitting.fit import Fit
from skodesr._fitting.screening import around
from skodesr._fitting.shooting import Shooting
from skodesr._search.library import Library
from skodesr._search.pool import STANDARD, Pool
from skodesr._search.prior import Prior
from skodesr._search.standard.extensions import single_terms, with_hole, with_term
from skodesr._search.systems.latent.prices import path_points
from skodesr._search.systems.search import SystemSearch

_REACH_PER_VALUE = 0.25  # One term may gain so many nats for each value, beyond twice the catalogue's margin.
_FAR = 4.0  # A model that trails by so many times that reach is far behind.
_POINTS = 400  # The blocks are made to suit so many points of the path.


def may_gain_a_term(search: SystemSearch) -> bool:
    if search.attempt is None or not search.standard or search.workspace.knowledge[0].model.laws is not None:
        return False
    best = search.standard[0]
    problem = best.problem
    is_too_large = len(best.fit.model.sizes) > search.settings.forms.few_variables
    if is_too_large or len(best.fit.unknowns) + len(problem.counts) + 2 >= problem.count:
        return False
    deficit = search.deficit(best)
    reach = 2 * search.settings.standard.margin + _REACH_PER_VALUE * problem.count
    leaves_noise = search.leaves_noise(search.leader)
    if leaves_noise and deficit > reach:
        return False
    if best.fit.model.label.hidden:
        return True
    # The search for fillings began from this model, so it has tried the likeliest neighbours.
    return deficit <= _FAR * reach and not (leaves_noise and deficit <= 0)


def one_more_term(search: SystemSearch) -> None:
    best = search.standard[0]
    pool = Pool(best.problem, search.workspace.pricing, search.pool.weighing)
    for start in _extensions(search, best.problem, best.fit):
        search.budget.count()
        pool.enter(start, STANDARD)
    search.shelve(pool.ranked()[: search.settings.standard.terms])


def _extensions(search: SystemSearch, problem: Shooting, fit: Fit) -> Iterator[Fit]:
    """Yield a start for each of the likeliest terms in the equation of each measured state."""
    pricing = search.workspace.pricing
    catalogue = pricing.catalogue
    assert catalogue is not None
    model = fit.model
    names = list(catalogue.setting.variables)
    hidden = model.label.hidden or ()
    names[len(model.equations) - len(hidden) : catalogue.setting.n_states] = hidden

    scales = np.array(model.sizes)
    are_amounts = bool(problem.data.never_negative.all())
    prior = Prior(
        scales, pricing.count, pricing.parsimony, pricing.operators, search.settings, True, are_amounts
    )
    library = Library.for_states(np.nan_to_num(path_points(problem, fit, _POINTS)), prior)
    library = library.without(frozenset(model.dose_variables), prior)

    first = len(catalogue.setting.model.velocities)
    equations = range(first, first + len(problem.counts))
    for i in equations:
        regression = around(problem, with_hole(fit, i, len(scales)), lambda _: library.span)(0)
        for found in single_terms(regression, library, prior, search.budget):
            term = in_units(found.equation, scales.tolist(), 1.0, spread=False)
            price = prior.extension_price(found.equation) + np.log(len(equations))
            yield with_term(fit, i, term, price, names)
