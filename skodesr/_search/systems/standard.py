"""The catalogue's part in the search for a system. Its models are fitted apart, and then weighed as the pool is."""

from collections.abc import Iterator, Sequence

import numpy as np

from skodesr._expressions.rewriting import in_units
from skodesr._fitting import squares
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import descended, guesses_for, optima, settled
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.screening import around
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._fitting.squares import Squares
from skodesr._fitting.variation import LEAST_SPREAD
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.experiments.moves import descend
from skodesr._search.experiments.neighbours import own_estimates, possible_loadings
from skodesr._search.experiments.prices import path_points
from skodesr._search.library import Library
from skodesr._search.pool import STANDARD, Candidate, Pool, losing_overflows
from skodesr._search.prior import Prior
from skodesr._search.standard import EXTENDED, members, refitted_in_order, single_terms, with_hole, with_term
from skodesr._search.systems.attempt import SystemAttempt
from skodesr._search.systems.steps import beside_pool


def _optima(
    attempt: SystemAttempt, rough: Shooting, models: Sequence[Model], effort: float, pool: Pool[Shooting]
) -> None:
    rng, budget = np.random.default_rng(len(pool.candidates)), attempt.budget
    for model in models:
        budget.count()
        with losing_overflows():
            start = attempt.models.start(rough, model, Solution((), (1.0,) * len(model.constants)))
            for problem, fit in optima(rough, start, rng, effort * budget.effort, lambda: budget.cut_short):
                pool.keep(fit, STANDARD, problem)


def _by_slopes(attempt: SystemAttempt, rough: Shooting, models: Sequence[Model]) -> list[Fit]:
    """Starts whose rates match the slopes of the smoothed runs, the likeliest first. That takes no integration."""
    path, rng, scored = attempt.models.smoothed[0], np.random.default_rng(0), []
    rows = np.flatnonzero(path.gaps > 0)
    rows = rows[:: len(rows) // attempt.settings.standard.slopes + 1]
    points = (path.variables[:, rows] + path.variables[:, rows - 1]) / 2
    slopes = (path.x[rows] - path.x[rows - 1]).T / path.gaps[rows]
    precision = path.gaps[rows] / (((slopes**2) @ path.gaps[rows])[:, None] + 1e-3)
    for model in models:
        attempt.budget.count()
        guesses = guesses_for(rough, model)
        solution = Solution((), tuple(guesses.first.tolist()))
        with losing_overflows():
            fitted = Squares(model, solution, points, slopes, precision)
            unknowns, error = squares.glance(fitted, squares.promising(fitted, guesses, rng), guesses)
            if error < np.inf:
                start = attempt.models.start(rough, model, solution.with_unknowns(unknowns))
                misfit = 0.5 * len(rows) * np.log(error + 1e-3)
                scored.append((misfit + attempt.pricing.whole.standard_price(model), start))
    return [start for _, start in sorted(scored, key=lambda pair: pair[0])]


def _first_fits(attempt: SystemAttempt, models: Sequence[Model], loose: Pool[Shooting]) -> None:
    """Under much process noise. Unless the slopes are good, the leaders get more first values."""
    rough, settings = loose.problem, attempt.settings.standard
    dense = not attempt.anchored and rough.count > settings.dense
    if attempt.anchored:
        if (alike := attempt.task.alike) is not None:
            models = [model for model in models if model.label not in alike.ruled_out]
        _optima(attempt, rough, models, settings.efforts[0], loose)
    else:
        starts = _by_slopes(attempt, rough, models)[: settings.finalists // 2 if dense else None]
        attempt.models.ruled_out = {model.label for model in models} - {one.model.label for one in starts}
        for start in starts:
            attempt.budget.count()
            with losing_overflows():
                problem, fit = descended(rough, start, np.inf, implicit=False)
                loose.keep(fit, STANDARD, problem)
    if not dense:
        again = [one.fit.model for one in loose.ranked()[: settings.finalists // 2]]
        _optima(attempt, rough, [m for m in again if len(m.constants) > 2], settings.efforts[1], loose)


def _leading(ranked: list[Candidate], problem: Shooting, count: int, margin: float) -> list[Candidate]:
    """The margin grows with the data, for what tighter runs or an effect may overturn."""
    return [one for one in ranked[:count] if one.cost < ranked[0].cost + margin + 0.1 * problem.count]


def _finalists(loose: Pool[Shooting]) -> list[Candidate]:
    """Process noise on a hidden state can steer a model along any data, so those with one compete apart."""
    settings, chosen = loose.pricing.settings.standard, []
    for hidden in (False, True):
        own = [one for one in loose.ranked() if bool(one.fit.model.label.hidden) == hidden]
        chosen.append(_leading(own, loose.problem, settings.finalists, settings.margin))
    count = settings.finalists // max(sum(map(bool, chosen)), 1)
    return [one for own in chosen for one in own[:count]]


def _on_whole_runs(problem: Shooting, fit: Fit) -> tuple[Shooting, Fit]:
    for process_noise in (0.3, WHOLE_RUNS):
        problem = problem.around(fit, process_noise)
        if (fit := problem.fit(fit.unfitted(), 40, 3, tolerance=0.03)).misfit == np.inf:
            break
    return problem, fit


def glance(attempt: SystemAttempt) -> None:
    """At every model that suits the attempt's layout. The leaders get more first values, whole runs and effects."""
    models, task, settings = attempt.models, attempt.task, attempt.settings.standard
    if (catalogue := models.knowledge[0].catalogue) is None or models.standard is not None:
        return
    base, varies = models.with_found(0), attempt.anchored and models.pricing.chooses_effects
    most = len(base.equations) + task.most_found * attempt.anchored
    least = len(base.equations) + bool(attempt.anchored and task.alike and not varies)
    spare = models.pricing.count - len(base.likelihoods)
    placed = [m for m in catalogue.models() if least <= len(m.equations) <= most and len(m.constants) < spare]
    rough, models.standard = models.rough(LOOSE), []
    loose = Pool(rough, models.pricing, Weighing(settings.pooled if varies else 1.0))
    whole = Pool(rough, models.pricing, Weighing())
    with attempt.budget.stoppable():
        _first_fits(attempt, list(map(models.rescaled, placed)), loose)
        finalists = []
        for family in catalogue.families():
            with losing_overflows():
                bare = rough.fit(attempt.models.start(rough, models.rescaled(family.member(())), Solution()))
                if bare.misfit < np.inf:
                    fits = members(family, rough, bare, models.pricing.whole, attempt.budget)
                    finalists += [(rough, fit) for fit in fits]
        while finalists and not attempt.anchored:  # where all are at one process noise
            loose.keep(finalists.pop()[1], STANDARD)
        finalists = [(one.problem, one.fit) for one in _finalists(loose)] + finalists
        for problem, fit in finalists:
            attempt.budget.count()
            with losing_overflows():
                problem, fit = refitted_in_order(rough, problem, fit, settles=False)
                problem, fit = _on_whole_runs(problem, fit)
                whole.keep(fit, STANDARD, problem)
                if varies and fit.misfit < np.inf:
                    _with_every_effect(whole, problem, fit)
        for candidate in _distinct(whole)[: settings.varied] if varies else ():
            with losing_overflows():
                _with_best_effects(attempt, candidate, whole)
    ranked = [one for one in _distinct(whole) if _left(one) < settings.most_left]
    models.standard = chosen = _leading(ranked, rough, settings.finalists, settings.margin)
    if chosen and not attempt.anchored and _left(chosen[0]) > attempt.settings.ranking.follows_closely:
        keys = {one.fit.key for one in loose.ranked()[: settings.probed]}  # which may win under process noise
        chosen += [one for one in ranked[len(chosen) :] if one.fit.key in keys]


def _left(candidate: Candidate) -> float:
    return float(candidate.problem.variance_left(candidate.fit))


def _distinct(pool: Pool[Shooting]) -> list[Candidate]:
    """Each model with its best choice of effects."""
    best = {one.fit.model.key: one for one in reversed(pool.ranked())}
    return sorted(best.values(), key=lambda one: one.cost)


def _with_every_effect(pool: Pool[Shooting], problem: Shooting, fit: Fit) -> None:
    """On each constant for which a score test promises any gain. One by one, each may be too weak to stay.

    They are first fitted under process noise, since on whole runs so large a step would be refused.
    """
    settings, loadings = pool.pricing.settings, possible_loadings(fit, tied=True)
    if not len(loadings):
        return
    estimates = own_estimates(problem, fit, loadings)
    _, spreads, gains = estimates.likeliest(np.full(len(loadings), LEAST_SPREAD), 1.0)
    chosen = np.argsort(-gains)[: settings.standard.effects]
    if not len(chosen := chosen[gains[chosen] > settings.experiments.effect_promise]):
        return
    for k in chosen:
        fit = fit.with_effect(loadings[k], max(spreads[k], 0.1))
    problem = problem.with_process_noise(settings.experiments.process_noises[1])
    if (fit := problem.fit(fit.unfitted(), 25, tolerance=0.5)).misfit < np.inf:
        problem, fit = _on_whole_runs(problem, fit)
        if fit.misfit < np.inf and (idle := fit.population.spreads < settings.loop.least_effect).any():
            fit = problem.fit(fit.with_effects(~idle).unfitted())
        pool.keep(fit, STANDARD, problem)


def _with_best_effects(attempt: SystemAttempt, candidate: Candidate, pool: Pool[Shooting]) -> None:
    own = attempt.fresh(0)
    own.pool = Pool(candidate.problem, pool.pricing, pool.weighing)
    own.pool.candidates[candidate.fit.key] = candidate
    descend(own, candidate, terms=False)
    if own.pool.best is not candidate:
        _, fit, problem, _ = own.pool.best
        problem = problem.around(fit, problem.process_noise)
        pool.keep(problem.fit(fit.unfitted(), 30, 3), STANDARD, problem)


def enter(attempt: SystemAttempt) -> None:
    """Anew, if the pool is not the one beside which they were last weighed."""
    if attempt.models.standard is None or attempt.standard_beside is attempt.pool:
        return
    starts, alike = list(attempt.models.standard), attempt.task.alike
    if attempt.anchored and alike is not None and not attempt.pricing.chooses_effects:
        starts += alike.standard or ()
    entered: list[Candidate] = []
    for candidate in starts:
        if entered and attempt.budget.cut_short:
            break
        if len(entered) > 1 and not (attempt.anchored or attempt.is_jostled):
            behind = max(entered[0].cost - attempt.pool.best.cost, 0.0) + candidate.cost - starts[0].cost
            if attempt.pool.weighing.share * behind > attempt.settings.standard.hopeless:
                break
        with losing_overflows():
            entered.append(beside_pool(attempt, candidate))
    attempt.standard = sorted((one for one in entered if one.cost < np.inf), key=lambda one: one.cost)
    leader, pool = attempt.leader, attempt.pool
    if (
        leader is not pool.best and not attempt.is_jostled
    ):  # the pool was weighed by a worse model's residuals
        share = max(pool.weighing.share, leader.problem.independence(leader.fit))
        attempt.pool = pool = pool.reweighed(pool.weighing._replace(share=share))
        own = Pool(pool.problem, pool.pricing, pool.weighing)
        for one in attempt.standard:
            own.keep(one.fit, STANDARD, one.problem)
        attempt.standard = own.ranked()
    attempt.standard_beside = attempt.pool


def extend(attempt: SystemAttempt) -> None:
    """The best standard model plus one term, unless it trails far behind."""
    plain = [one for one in attempt.standard if not one.fit.model.label.name.endswith(EXTENDED)]
    if not plain:
        return
    leader, reach = attempt.leader, 2 * attempt.settings.standard.margin + 0.25 * attempt.pool.problem.count
    behind, is_noise = plain[0].cost - leader.cost, attempt.leaves_noise(leader)
    if is_noise and behind > reach:
        return
    if not plain[0].fit.model.label.hidden and (behind > 4 * reach or (is_noise and behind <= 0)):
        return  # the search began from it, and has tried its neighbours
    _, fit, problem, _ = _as_searched(attempt, plain[0])
    if len(fit.unknowns) + len(problem.counts) + 2 >= problem.count:
        return
    own = Pool(problem, attempt.pricing, attempt.pool.weighing)
    for start in _extensions(attempt, problem, fit):
        attempt.budget.count()
        own.enter(start, STANDARD)
    longer = [beside_pool(attempt, one) for one in own.ranked()[: attempt.settings.standard.terms]]
    attempt.standard = sorted([*attempt.standard, *longer], key=lambda one: one.cost)


def _as_searched(attempt: SystemAttempt, candidate: Candidate) -> Candidate:
    """Its fit to the sample that the search sees, since screening takes kilobytes for each point."""
    if len(candidate.problem.data.t) <= len(attempt.models.data.t):
        return candidate
    key = candidate.fit.model.key
    return next((one for one in attempt.models.standard or () if one.fit.model.key == key), candidate)


def _extensions(attempt: SystemAttempt, problem: Shooting, fit: Fit) -> Iterator[Fit]:
    pricing, catalogue = attempt.pricing, attempt.models.knowledge[0].catalogue
    assert catalogue is not None and fit.model.original is not None
    width, n = len(fit.model.sizes), len(fit.model.equations)
    if width > attempt.settings.forms.few_variables or catalogue.setting.model.laws is not None:
        return
    names = list(catalogue.setting.variables)
    hidden = fit.model.label.hidden or ()
    names[n - len(hidden) : catalogue.setting.n_states] = hidden
    scales, points = np.array(fit.model.sizes[:width]), path_points(problem, fit, 400)[:width]
    prior = Prior(
        scales,
        pricing.count,
        pricing.parsimony,
        pricing.operators,
        attempt.settings,
        True,
        bool(problem.data.never_negative.all()),
    )
    library = Library.for_states(np.nan_to_num(points), prior)
    library = library.without(frozenset(n + k for k in problem.data.doses), prior)
    first = len(catalogue.setting.model.velocities)
    equations = range(first, first + len(problem.counts))
    for i in equations:
        regression = around(problem, with_hole(fit, i, width), lambda _: library.span)(0)
        for found in single_terms(regression, library, prior, attempt.budget):
            term = in_units(found.equation, scales.tolist(), 1.0, spread=False)
            yield with_term(
                fit, i, term, prior.extension_price(found.equation) + np.log(len(equations)), names
            )


def settle(attempt: SystemAttempt) -> None:
    """The leader, precisely. It keeps its cost."""
    best = attempt.leader
    if best is not attempt.pool.best and best.problem.process_noise <= WHOLE_RUNS:
        problem, fit = settled(best.problem, best.fit)
        attempt.standard[0] = best._replace(fit=fit, problem=problem)
