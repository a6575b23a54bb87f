"""The rows that fill a model's holes. Each hole is searched as a table, and its formulas are fitted in the model."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import logit

from skodesr._data.tables import Table, search_scales
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import Expr, add, constant
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import arguments_of
from skodesr._fitting.table_screening import around_curve
from skodesr._model.model import Hole, Solution
from skodesr._model.rules import Rule
from skodesr._search.edits import loosen, unsnapped
from skodesr._search.equations import EquationSearch
from skodesr._search.holes import HoleSearch, Offer, flexible
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior
from skodesr._search.tables import noise
from skodesr._search.tables.hole import Formula, HoleRequest, Rival
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.linearising import (
    TypicalRows,
    is_usable,
    linearise,
    table_of_hole,
    working_around,
)
from skodesr._search.tables.proposing import HolePlan, propose_formulas
from skodesr._search.tables.search import TableSearch, Undefined, with_effective_share
from skodesr._search.tables.shares import inside_logistic, logistic, on_logit_scale
from skodesr._search.tables.templates import linear_starts

# Among groups, so many of a hole's best formulas are also tried with an offset that is typically 0.
_WITH_OFFSET = 3
# A standard model that leaves less than this share of the variance leaves rounding, and no noise.
_LEAST_NOISE = 1e-9


def has_holes(search: TableSearch) -> bool:
    return bool(search.model.holes)


def may_weigh_rows(search: TableSearch) -> bool:
    """Return whether the holes are whole formulas, with enough plain values to show their noise."""
    has_rows = len(search.problem.rows.weights) > search.settings.tables.fewest_rows
    is_whole = has_holes(search) and search.model.is_separable
    return is_whole and has_rows and search.options.fit_constants and not search.problem.is_censored


def weigh_rows(search: TableSearch, plan: HolePlan) -> None:
    """Set suspect values aside. A wide target gets relative weights, if the quick `plan` finds its noise to be so."""
    settings = search.settings.tables
    problem = noise.before_any_fit(search.problem, settings)
    if problem.amended():
        fit = _constant_start(search)
        linearised = linearise(problem, fit)
        for index, hole in enumerate(search.model.holes):
            table = table_of_hole(linearised, index)
            if table is not None:
                proposals = propose_formulas(HoleRequest(hole, table), search.options, plan)
                fit = fit.with_filling(index, proposals.formulas[0].equation)
        problem = noise.cautious(problem.around(problem.with_means(fit)), settings)
    search.adopt_noise(problem)


def fill_holes(search: TableSearch, plan: HolePlan) -> None:
    """Search each hole for the first time."""
    start = _constant_start(search)
    if not search.model.is_separable:
        start = _with_named_constants(search, start)
    _fill_around(search, start, ["search"] * len(start.fillings), plan)
    if not search.pool.candidates and search.design.shape is not None:
        search.pool.keep(search.fitter.fit(search.sample, _constant_start(search)))
        if not search.pool.candidates:
            raise ValueError("No formula was found that keeps monotonic_cst and the range of the target.")
    if not search.pool.candidates:
        raise Undefined("known", search.model)


def _constant_start(search: TableSearch) -> Fit:
    model = search.model
    solution = Solution((constant(),) * len(model.holes), (1.0,) * len(model.constants))
    return search.sample.start(model, solution)


def _with_named_constants(search: TableSearch, start: Fit) -> Fit:
    """Return the best fit from many starts, in which each hole is a constant, a line or a polynomial."""
    budget = search.budget
    polynomials = []
    for hole in search.model.holes:
        polynomial = constant()
        if len(hole.arguments) <= search.settings.tables.columns:
            polynomial = flexible(polynomial, len(hole.arguments), search.settings.holes.flexible_degrees)
        polynomials.append(polynomial)

    fits = []
    for first in (start, start.with_fillings(tuple(polynomials))):
        optima = search.sample.optima(first, search.rng, budget.effort, lambda: budget.cut_short)
        fits += [fit for _, fit in optima]
    for line in linear_starts(search, start):
        if budget.cut_short:
            break
        fit = search.fitter.fit(search.sample, line)
        if fit.misfit < np.inf:
            fits.append(fit)
    if not fits:
        raise Undefined("known", search.model)
    best = min(fits, key=lambda fit: fit.misfit)
    # Gross values are set aside at once, or a form would be bent to meet them.
    search.adopt_noise(search.problem.with_suspects(search.problem.with_means(best)))
    return search.sample.fit(best)


def refill_holes(search: TableSearch, plan: HolePlan) -> None:
    """Judge the noise around the best candidate, and search the holes again for as long as they look different."""
    for _ in range(search.settings.tables.refills):
        problem, best = noise.judged(search, search.pool.best.fit)
        if not _is_stale(search, problem, best):
            return
        _move_pool(search, problem)
        before = search.pool.best
        _fill_around(search, before.fit, list(before.sources), plan)
        if search.pool.best.fit.key == before.fit.key:
            return
    search.budget.exhausted = True


def _is_stale(search: TableSearch, problem: Curves, best: Fit) -> bool:
    """Return whether the holes look different around the `best` fit to that problem than in their last search."""
    assert search.linearised is not None
    depends_on_form = problem.n_groups or not search.model.is_separable
    if depends_on_form and best.key != search.linearised.key:
        return True
    old = working_around(search.sample, search.linearised).precision
    new = working_around(problem.head(old.shape[1]), best).precision
    counts = old > 0
    if not np.array_equal(counts, new > 0):
        return True
    settings = search.settings.tables
    limit = settings.stale_gaussian_weights if problem.is_gaussian else settings.stale_weights
    return bool(np.log(new[counts] / old[counts]).std() > limit)


def _move_pool(search: TableSearch, problem: Curves) -> None:
    """Go on with that problem, to which the leading candidates are refitted."""
    if problem is search.problem:
        return
    old_problem = search.problem
    old_pool = search.pool
    search.adopt_noise(problem)
    try:
        for candidate in old_pool.leaders(search.settings.loop.reported):
            search.pool.keep(search.fitter.refit(search.sample, candidate.fit), candidate.sources)
    finally:
        # Even after Ctrl-C there must be a candidate to compare.
        if not search.pool.candidates:
            search.adopt_noise(old_problem)
            search.pool = old_pool


def _fill_around(search: TableSearch, fit: Fit, sources: list[str], plan: HolePlan) -> None:
    """Search each hole, and add the model with each of its formulas to the pool."""
    search.linearised = fit
    holes = range(len(fit.fillings))
    if not search.model.is_separable:
        for index in holes:
            _add_to_pool(search, fit, sources, index, _search_hole(search, fit, index, plan))
            if search.pool.candidates:
                fit = search.pool.best.fit
                sources = list(search.pool.best.sources)
        return

    # These holes share nothing. All are searched first, so that each formula is fitted beside the best of the others.
    found = [_search_hole(search, fit, index, plan) for index in holes]
    for index, formulas in enumerate(found):
        if formulas:
            fit = fit.with_filling(index, next(_variants(search, formulas[0].equation, 0)))
            sources[index] = formulas[0].source
    for index, formulas in enumerate(found):
        _add_to_pool(search, fit, sources, index, formulas)


def _add_to_pool(
    search: TableSearch, fit: Fit, sources: list[str], index: int, formulas: list[Formula]
) -> None:
    """Fit the model with each of the `formulas` in the hole of that `index`."""
    pool = search.pool
    for rank, formula in enumerate(formulas):
        if rank and pool.candidates and search.sample.n_groups and search.budget.cut_short:
            break
        own_sources = (*sources[:index], formula.source, *sources[index + 1 :])
        for filling in _variants(search, formula.equation, rank):
            pool.keep(search.fitter.fit(search.sample, fit.with_filling(index, filling)), own_sources)
    if pool.candidates:
        search.pool = with_effective_share(pool)


def _variants(search: TableSearch, equation: Expr, rank: int) -> Iterator[Expr]:
    """Yield the fillings for a formula. Among groups any number may vary, and so may an offset that is typically 0."""
    if search.problem.n_groups < 2:
        yield equation
        return
    inner = inside_logistic(equation) if search.pricing.share_targets else None
    if inner is not None:
        yield from map(logistic, _variants(search, inner, rank))
        return
    free = unsnapped(loosen(equation))
    yield free
    if rank < _WITH_OFFSET:
        yield add(free, constant(0.0))


def _search_hole(search: TableSearch, fit: Fit, index: int, plan: HolePlan) -> list[Formula]:
    """Return the formulas that are proposed for one hole, around a fit."""
    # A linear problem needs no fit to all rows, so its search may as well see them all.
    linearised = linearise(search.problem if search.is_linear else search.sample, fit)
    hole = fit.model.holes[index]
    if _takes_link(search, hole):
        return _search_logits(search, linearised, index, plan)
    formulas = []
    table = table_of_hole(linearised, index)
    if table is not None:
        if hole.equation is None:
            request = HoleRequest(hole, table, layouts=Layouts.of(table.x))
        else:
            request = _request_for_target(search, linearised, index, table)
        proposals = search.budget.essential(partial(propose_formulas, request, search.options, plan))
        search.proposals[index] = proposals
        formulas += proposals.formulas
    if hole.equation is None:
        formulas += map(Formula, _inner_fillings(search, linearised, index))
    return formulas


def _request_for_target(
    search: TableSearch, linearised: TypicalRows, index: int, table: Table
) -> HoleRequest:
    """Return the request for a hole that is a target's whole formula."""
    hole = search.model.holes[index]
    assert hole.equation is not None
    layouts, shape, folds = search.design
    if shape is not None and shape.is_open(hole.equation):
        shape = None
    if folds.size:
        working = linearised.working
        usable = is_usable(working.targets[hole.equation], working.precision[hole.equation])
        folds = folds[:, np.flatnonzero(usable)[: search.settings.tables.ranked_rows]]
    return HoleRequest(
        hole, table, _seeds(search, index), _rival(search), search.is_linear, layouts, shape, folds
    )


def _takes_link(search: TableSearch, hole: Hole) -> bool:
    """Return whether a hole is a share, and the user's settings allow the logistic function around its formula."""
    options = search.options
    is_allowed = options.fit_constants and {"exp", "div"} <= set(options.operators)
    has_no_rule = hole.rule._replace(largest=np.inf) == Rule()
    return hole.equation in search.pricing.share_targets and is_allowed and has_no_rule


def _search_logits(search: TableSearch, linearised: TypicalRows, index: int, plan: HolePlan) -> list[Formula]:
    """Return formulas for a share, each the logistic function of one that was found for its logit."""
    fit, x, working = linearised
    hole = fit.model.holes[index]
    y = working.targets[hole.equation]
    trials = search.sample.rows.weights
    # Before any fit, each row has its own share with half a trial more on each side.
    shares = fit.means[hole.equation] if fit.misfit < np.inf else (trials * y + 0.5) / (trials + 1)
    inners = [inside_logistic(seed) for seed in _seeds(search, index)]
    seeds = [inner for inner in inners if inner is not None]
    # The search is for minus the logit, which is what stands in the exponential.
    table = on_logit_scale(x, 1 - y, trials, 1 - shares)
    layouts, shape, _ = search.design
    if shape is not None:
        shape = shape._replace(signs=-shape.signs, limits=-logit(shape.limits[:, ::-1].clip(0, 1)))
    request = HoleRequest(hole, table, seeds, layouts=layouts, shape=shape)
    proposals = search.budget.essential(partial(propose_formulas, request, search.options, plan))
    search.proposals[index] = proposals
    return [one._replace(equation=logistic(one.equation)) for one in proposals.formulas]


def _seeds(search: TableSearch, index: int) -> list[Expr]:
    """Return the formulas that the guesses and the leading candidates have for a hole that is a whole equation."""
    equation = search.model.holes[index].equation
    if equation is None:
        return []
    leaders = search.pool.leaders(search.settings.loop.reported)
    return [guess.written_out[equation] for guess in search.guesses] + [
        candidate.fit.fillings[index] for candidate in leaders
    ]


def _rival(search: TableSearch) -> Rival | None:
    if not search.standard_leaders:
        return None
    leader = search.standard_leaders[0]
    fit = leader.fit
    (equation,) = fit.written_out
    price = search.pricing.standard_price(fit.model) - search.pricing.prior.normaliser
    leaves_noise = fit.unexplained[0] > _LEAST_NOISE and leader.problem.is_white(fit)
    return Rival(equation, price, len(fit.unknowns), bool(leaves_noise))


def _inner_fillings(search: TableSearch, linearised: TypicalRows, index: int) -> list[Expr]:
    """Return fillings for a function inside an equation, from a search in which the named constants adapt.

    This search also works where the model calls the function with several different arguments.
    """
    options = search.options
    fit = linearised.fit
    x, working = linearised.head(search.settings.tables.rows)
    scales = search_scales(np.nan_to_num(arguments_of(fit.model, fit.solution, index, x)))
    fillings = []
    with search.budget.stoppable():
        search.budget.count()
        problem = around_curve(fit, x, working, index, scales)
        prior = Prior(scales, problem.observations, options.parsimony, options.operators, search.settings)
        curves = fit.model.holes[index].curves
        forms = EquationSearch(problem, prior, search.budget, Context(curves=curves))
        offers = [Offer(curve, "search", guessed=True) for curve, _ in curves]
        library = Library.for_states(np.nan_to_num(problem.points), prior)
        shortlist, _ = HoleSearch(forms, offers, library, 1.0, int(options.rng.integers(2**63))).run()
        fillings = [in_units(found.equation, scales.tolist(), 1.0, spread=False) for found in shortlist]
    return fillings or [constant()]
