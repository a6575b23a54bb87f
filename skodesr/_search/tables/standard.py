"""The rows that propose standard models, as they stand and with one more term."""

from collections.abc import Iterator

import numpy as np

from skodesr._data.tables import search_scales
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import variables_of
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.table_screening import around_curve
from skodesr._model.model import Model
from skodesr._search.cost import Weighing
from skodesr._search.library import Library
from skodesr._search.pool import STANDARD, Candidate, Pool
from skodesr._search.prior import Prior
from skodesr._search.standard.extensions import single_terms, with_hole, with_term
from skodesr._search.tables.catalogue import finalists
from skodesr._search.tables.linearising import linearise
from skodesr._search.tables.noise import NoiseModels
from skodesr._search.tables.search import TableSearch, is_exact


def has_catalogue(search: TableSearch) -> bool:
    """Return whether standard models compete. A constant target is no curve, although many have a flat limit."""
    target_varies = bool(np.ptp(search.problem.rows.y, axis=1).any())
    return search.knowledge.catalogue is not None and target_varies


def has_curves_to_screen(search: TableSearch) -> bool:
    """Return whether there is one column. Among several, only a search can show which ones a model should take."""
    return has_catalogue(search) and bool(search.model.holes) and len(search.problem.rows.x) == 1


def may_extend(search: TableSearch) -> bool:
    return bool(search.standard_leaders) and not is_exact(search.pool.best.fit)


def screen_curves(search: TableSearch) -> None:
    """Find the best standard curves before any search. If one leaves only noise, that search can be brief."""
    catalogue = search.knowledge.catalogue
    assert catalogue is not None
    search.standard_finalists = finalists(search, search.sample, catalogue.models(), families=())
    _fit_leaders(search)


def _fit_leaders(search: TableSearch) -> None:
    """Fit the first few finalists to the sample, each with its effects and under the noise that suits it."""
    pool = Pool(search.sample, search.pricing, Weighing())
    noise_models = NoiseModels(search, search.sample, pool.weighing, leader=None)
    for finalist in search.standard_finalists[: search.settings.standard.probed]:
        noise_models.enter(pool, finalist, STANDARD)
        search.standard_leaders = pool.ranked()
        search.budget.count()


def propose_models(search: TableSearch) -> None:
    """Add the best standard models to the pool.

    The catalogue is screened now, unless that was done before and the search has not made the rows look different.
    """
    catalogue = search.knowledge.catalogue
    assert catalogue is not None
    best = min([search.pool.best, *search.standard_leaders], key=lambda candidate: candidate.cost)
    has_outliers = any(weighting.outliers.any() for weighting in search.sample.weightings)
    has_effects = len(best.fit.population.spreads) > 0
    if has_outliers or has_effects or not search.standard_finalists:
        earlier = search.standard_finalists[: search.settings.standard.probed]
        problem = _on_typical_curve(search, best)
        screened = finalists(search, problem, _models_beside(search, best.fit), list(catalogue.families()))
        search.standard_finalists = list({fit.key: fit for fit in (*screened, *earlier)}.values())
        search.standard_leaders = []
        _fit_leaders(search)
    for leader in search.standard_leaders:
        search.pool.keep(leader.fit, STANDARD, leader.problem)


def _models_beside(search: TableSearch, best: Fit) -> list[Model]:
    """Return the standard models of the same columns as the `best` fit, or of none. None has more than two."""
    catalogue = search.knowledge.catalogue
    assert catalogue is not None
    if len(search.problem.rows.x) == 1:
        return list(catalogue.models())
    used = sorted({column for equation in best.system for column in variables_of(equation)})
    if len(used) > 2:
        return []
    return [
        model for model in catalogue.models(used) if len(variables_of(model.equations[0])) in (0, len(used))
    ]


def _on_typical_curve(search: TableSearch, best: Candidate) -> Curves:
    """Return the sample as it would be if every group had the typical constants of a candidate."""
    sample = search.sample
    if not len(best.fit.population.spreads):
        return sample
    targets = linearise(best.problem, best.fit).working.targets
    # Moved onto that curve, a share may leave the range that its likelihood allows.
    if search.pricing.share_targets:
        targets = np.clip(targets, 0.0, 1.0)
    typical = Curves(sample.likelihoods, sample.rows._replace(y=targets), sample.n_groups)
    return typical.with_weightings(sample.weightings)


def propose_extensions(search: TableSearch) -> None:
    """Propose the best standard models with one more term each."""
    if len(search.sample.rows.x) > search.settings.forms.few_variables:
        return
    most_unknowns = search.sample.count - search.settings.evidence.spare_rows
    for leader in search.standard_leaders[: search.settings.standard.extended]:
        # A constant with one more term is no standard model, but any short formula.
        has_columns = bool(variables_of(leader.fit.system[0]))
        if has_columns and len(leader.fit.unknowns) < most_unknowns:
            search.extensions += _extensions(search, leader)


def _extensions(search: TableSearch, candidate: Candidate) -> Iterator[Fit]:
    catalogue = search.knowledge.catalogue
    assert catalogue is not None
    options = search.options
    linearised = linearise(candidate.problem, candidate.fit)
    fit = linearised.fit
    x, working = linearised.head(search.settings.tables.rows)
    scales = search_scales(x, natural=False)
    regression = around_curve(with_hole(fit, 0, len(x)), x, working, 0, scales)
    prior = Prior(scales, candidate.problem.count, options.parsimony, options.operators, search.settings)
    library = Library.for_states(regression.points, prior)
    for found in single_terms(regression, library, prior, search.budget):
        term = in_units(found.equation, scales.tolist(), 1.0, spread=False)
        yield with_term(fit, 0, term, prior.extension_price(found.equation), catalogue.setting.variables)
