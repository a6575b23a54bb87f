"""The move that refills a table's holes.

Linearised around the best fit, a hole is a weighted table of its own, and every group lies on the typical curve.
The forms that a search finds there are then fitted in the model itself.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table, search_scales
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import Expr, add, constant
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.rows import Working
from skodesr._fitting.screening import arguments_of, around_curve, influences
from skodesr._search.edits import loosen, unsnapped
from skodesr._search.equations import EquationSearch
from skodesr._search.holes import HoleSearch, Offer
from skodesr._search.library import Library
from skodesr._search.pool import Pool
from skodesr._search.prior import Context, Prior
from skodesr._search.tables.attempt import TableAttempt
from skodesr._search.tables.search import Rival
from skodesr._search.tables.units import Formula


def is_stale(attempt: TableAttempt) -> bool:
    """Whether the holes would look different now than in their last search."""
    before, best, problem = attempt.linearised, attempt.pool.best.fit, attempt.pool.problem
    if before is None or before.key == best.key:
        return before is None
    if problem.n_groups or not attempt.model.is_separable:
        return True
    old, new = (problem.working(fit.means if fit.means.size else None).precision for fit in (before, best))
    return bool(np.log(new[old > 0] / old[old > 0]).std() > 0.3)


def typical(problem: Curves, fit: Fit) -> tuple[Fit, Working]:
    """The fit with the typical constants, and the rows as they would be if every group had those."""
    working = problem.working(fit.means if fit.means.size else None)
    if not len(fit.population.spreads):
        return fit, working
    typical = np.where(np.isfinite(values := evaluate(fit.system, problem.rows.x)), values, fit.means)
    positive = np.array([[likelihood.positive] for likelihood in problem.likelihoods]) & (
        typical * fit.means > 0
    )
    ratios = np.where(positive, typical / fit.means, 1.0)
    targets = typical + ratios * (working.targets - fit.means)
    return fit._replace(means=typical), working._replace(
        targets=targets, precision=working.precision / ratios**2
    )


def _search(attempt: TableAttempt, fit: Fit, k: int) -> list[Formula]:
    """For one hole. Where the noise is left to the data, the search for a whole formula judges it for itself."""
    problem = attempt.everything if attempt.is_plain else attempt.pool.problem
    model = fit.model
    hole = fit.model.holes[k]
    (fit, working), x = typical(problem, fit), problem.rows.x
    whole, formulas = hole.equation, list[Formula]()
    points = x if whole is not None else np.nan_to_num(arguments_of(model, fit.solution, k, x))
    reweight = whole is not None and not model.likelihoods[whole].stated and not problem.is_censored
    target = weights = np.zeros(0)
    if whole is not None:
        target = working.targets[whole]
        weights = problem.rows.weights if reweight else working.precision[whole]
    elif len(model.calls(k)) == 1:
        slopes = influences(model, fit.solution, k, x)[0]
        weights = (slopes**2 * working.precision).sum(axis=0)
        change = (slopes * working.precision * (working.targets - fit.means)).sum(axis=0) / weights
        target = evaluate([fit.fillings[k]], points)[0] + change
    if (usable := np.isfinite(target) & (weights > 0) & (weights < np.inf)).any():
        if not usable.all():
            points, target, weights = points[:, usable], target[usable], weights[usable]
        table = Table(np.ascontiguousarray(points), target, (weights / weights.max()).clip(1e-250))
        guessed = [guess.fit for guess in attempt.guesses] if whole is not None else []
        seeds = [
            g.model.written_out((), list(map(constant, g.solution.constants)))[whole or 0] for g in guessed
        ]
        found = attempt.lists[k] = attempt.budget.essential(
            partial(attempt.search, table, hole, seeds, reweight, attempt.is_plain, _rival(attempt))
        )
        formulas = found.ranked
        if reweight and attempt.is_plain:
            weightings = [found.weighting if j == whole else own for j, own in enumerate(problem.weightings)]
            attempt.everything = problem.with_weightings(weightings)
    if whole is None:
        formulas = [
            *formulas,
            *(Formula(filling, 0.0, "search") for filling in _screened(attempt, fit, working, k)),
        ]
    return formulas


def _rival(attempt: TableAttempt) -> Rival | None:
    if attempt.leader is None:
        return None
    _, fit, problem, _ = attempt.leader
    (equation,) = fit.model.written_out((), list(map(constant, fit.solution.constants)))
    price = attempt.pricing.standard_price(fit.model) - attempt.pricing.prior.normaliser
    noisy = fit.unexplained[0] > 1e-9 and problem.independence(fit) > attempt.settings.tables.white
    return Rival(equation, price, len(fit.unknowns), bool(noisy))


def _screened(attempt: TableAttempt, fit: Fit, working: Working, k: int) -> list[Expr]:
    """Here the named constants adapt, and the function may stand with several arguments."""
    search, count, fillings = attempt.search, attempt.settings.tables.rows, []
    x: Array = np.ascontiguousarray(attempt.pool.problem.rows.x[:, :count])
    scales = search_scales(np.nan_to_num(arguments_of(fit.model, fit.solution, k, x)))
    with search.budget.stoppable():
        search.budget.count()
        problem = around_curve(fit, x, Working(*(part[:, :count] for part in working)), k, scales)
        prior = Prior(scales, problem.observations, search.parsimony, search.operators, attempt.settings)
        curves = fit.model.holes[k].curves
        forms = EquationSearch(problem, prior, search.budget, Context(curves=curves))
        offers = [Offer(law, "search", guessed=True) for law, _ in curves]
        library = Library.for_states(np.nan_to_num(problem.points), prior)
        found, _ = HoleSearch(forms, offers, library, 1.0, int(search.rng.integers(2**63))).run()
        fillings = [in_units(one.equation, scales.tolist(), 1.0, spread=False) for one in found]
    return fillings or [constant()]


def _variants(attempt: TableAttempt, formula: Formula, rank: int) -> Iterator[Expr]:
    """Any number may differ by group, and so may an offset that is typically 0."""
    if attempt.everything.n_groups < 2:
        yield formula.equation
        return
    yield (freed := unsnapped(loosen(formula.equation)))
    if rank < 3:
        yield add(freed, constant(0.0))


def refill(attempt: TableAttempt, start: Fit | None = None) -> None:
    """Each hole in turn, around the best candidate or a first `start`. Holes that share nothing are searched first."""
    fit = attempt.linearised = start or attempt.pool.best.fit
    holes = range(len(fit.fillings))
    sources = ["search"] * len(fit.fillings) if start else [*attempt.pool.best.sources]
    lists = {k: _search(attempt, fit, k) for k in holes} if attempt.model.is_separable else {}
    for k, formulas in lists.items():
        for formula in formulas if attempt.is_plain else ():
            attempt.pricing.note(k, formula)
        if formulas:
            fit = fit.with_filling(k, next(_variants(attempt, formulas[0], 0)))
            sources[k] = formulas[0].source
    if attempt.is_plain:
        attempt.pool = Pool(attempt.sample, attempt.pricing, attempt.pool.weighing)
    pool = attempt.pool
    for k in holes:
        for rank, formula in enumerate(lists[k] if k in lists else _search(attempt, fit, k)):
            for filling in _variants(attempt, formula, rank):
                if pool.problem.n_groups and pool.candidates and rank and attempt.budget.cut_short:
                    break
                other = attempt.fitted(pool.problem, fit.with_filling(k, filling))
                pool.keep(other, (*sources[:k], formula.source, *sources[k + 1 :]))
        if pool.candidates and not attempt.is_plain:
            attempt.weigh()
            pool = attempt.pool
            fit, sources = pool.best.fit, [*pool.best.sources]
