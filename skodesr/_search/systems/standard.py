"""The row that fits the catalogue's models, and shelves the best of them.

All get a screening fit under much process noise. The leaders then get more first values, whole runs and effects.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from skodesr._fitting import squares
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import Fitted, descended, guesses_for, optima
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._fitting.squares import Squares
from skodesr._fitting.variation import LEAST_SPREAD
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.pool import STANDARD, Candidate, Pool, losing_overflows
from skodesr._search.standard.families import members
from skodesr._search.standard.mirrors import refitted_in_order
from skodesr._search.systems.latent.effect_moves import own_estimates, possible_loadings
from skodesr._search.systems.latent.moves import with_best_effects
from skodesr._search.systems.search import SystemSearch

_MARGIN_PER_VALUE = 0.1  # The margin grows with the data, for what tighter runs or an effect may overturn.
_NEARLY_WHOLE = 0.3
_LEAST_FIRST_SPREAD = 0.1


def has_catalogue(search: SystemSearch) -> bool:
    return search.workspace.knowledge[0].catalogue is not None


def shelve_best(search: SystemSearch) -> None:
    workspace = search.workspace
    settings = search.settings.standard
    chooses_effects = workspace.pricing.chooses_effects
    rough = workspace.first_problem(LOOSE)
    # Where effects are still to be chosen, much of what a model leaves may be theirs.
    screened = Pool(rough, workspace.pricing, Weighing(settings.pooled if chooses_effects else 1.0))
    on_whole_runs = Pool(rough, workspace.pricing, Weighing())
    with search.budget.stoppable():
        _screen(search, screened)
        for problem, fit in _finalists(search, screened):
            search.budget.count()
            with losing_overflows():
                problem, fit = _on_whole_runs(*refitted_in_order(rough, problem, fit, settles=False))
                on_whole_runs.keep(fit, STANDARD, problem)
                if chooses_effects and fit.misfit < np.inf:
                    _with_every_effect(on_whole_runs, problem, fit)
        if chooses_effects:
            leaders = _each_model_once(on_whole_runs)[: settings.varied]
            for candidate in (*leaders, *_under_additive_noise(leaders[:1])):
                with losing_overflows():
                    _keep_with_best_effects(search, candidate, on_whole_runs)
    search.shelve(_worth_comparing(search, on_whole_runs, screened))


def _suitable_models(search: SystemSearch) -> list[Model]:
    """Return the catalogue's models that the workspace can hold and the data can test, rescaled."""
    workspace = search.workspace
    catalogue = workspace.knowledge[0].catalogue
    assert catalogue is not None
    fewest_states = most_states = len(workspace.model().equations)
    if search.is_latent:
        most_states += search.request.most_found
    if workspace is not search.request.workspace and not search.may_have_effects:
        # Those without a hidden state have had their turn in the plain workspace, and nothing new can be tried.
        fewest_states += 1
    most_constants = workspace.pricing.count - workspace.data.n_measured - 1
    return [
        workspace.rescaled(model)
        for model in catalogue.models()
        if fewest_states <= len(model.equations) <= most_states
        and len(model.constants) <= most_constants
        and model.label not in search.ruled_out
    ]


def _screen(search: SystemSearch, screened: Pool[Shooting]) -> None:
    """Give each model its first fits. Unless the data are so dense that slopes suffice, the leaders get more."""
    settings = search.settings.standard
    rough = screened.problem
    models = _suitable_models(search)
    is_dense = not search.is_latent and rough.count > settings.dense
    if search.is_latent:
        _from_first_values(search, models, settings.screening_effort, screened)
    else:
        starts = _by_slopes(search, rough, models)
        if is_dense:
            starts = starts[: settings.finalists // 2]
        search.ruled_out = {model.label for model in models} - {start.model.label for start in starts}
        for start in starts:
            search.budget.count()
            with losing_overflows():
                problem, fit = descended(rough, start, np.inf, implicit=False)
                screened.keep(fit, STANDARD, problem)
    if not is_dense:
        leaders = [candidate.fit.model for candidate in screened.ranked()[: settings.finalists // 2]]
        with_several_optima = [model for model in leaders if len(model.constants) > 2]
        _from_first_values(search, with_several_optima, settings.leader_effort, screened)


def _from_first_values(
    search: SystemSearch, models: Sequence[Model], effort: float, pool: Pool[Shooting]
) -> None:
    budget = search.budget
    # The catalogue has its own generator, so that it does not shift the draws of the search.
    rng = np.random.default_rng(len(pool.candidates))
    for model in models:
        budget.count()
        with losing_overflows():
            start = search.workspace.start(pool.problem, model, Solution((), (1.0,) * len(model.constants)))
            found = optima(pool.problem, start, rng, effort * budget.effort, lambda: budget.cut_short)
            for problem, fit in found[:1]:
                pool.keep(fit, STANDARD, problem)


def _by_slopes(search: SystemSearch, rough: Shooting, models: Sequence[Model]) -> list[Fit]:
    """Return starts whose rates match the smoothed slopes, the likeliest first. No integration is needed."""
    workspace = search.workspace
    path = workspace.smoothed[0]
    rows = np.flatnonzero(path.gaps > 0)
    rows = rows[:: len(rows) // search.settings.standard.slopes + 1]
    gaps = path.gaps[rows]
    midpoints = (path.variables[:, rows] + path.variables[:, rows - 1]) / 2
    slopes = (path.x[rows] - path.x[rows - 1]).T / gaps
    precision = gaps / (((slopes**2) @ gaps)[:, None] + 1e-3)

    rng = np.random.default_rng(0)
    costs: dict[Fit, float] = {}
    for model in models:
        search.budget.count()
        guesses = guesses_for(rough, model)
        solution = Solution((), tuple(guesses.first.tolist()))
        with losing_overflows():
            mismatch = Squares(model, solution, midpoints, slopes, precision)
            unknowns, error = squares.screening_fit(
                mismatch, squares.promising(mismatch, guesses, rng), guesses
            )
            if error < np.inf:
                start = workspace.start(rough, model, solution.with_unknowns(unknowns))
                costs[start] = 0.5 * len(rows) * np.log(
                    error + 1e-3
                ) + workspace.pricing.whole.standard_price(model)
    return sorted(costs, key=costs.__getitem__)


def _family_members(search: SystemSearch, rough: Shooting) -> Iterator[Fit]:
    workspace = search.workspace
    catalogue = workspace.knowledge[0].catalogue
    assert catalogue is not None
    for family in catalogue.families():
        with losing_overflows():
            bare = rough.fit(workspace.start(rough, workspace.rescaled(family.member(())), Solution()))
            if bare.misfit < np.inf:
                yield from members(family, rough, bare, workspace.pricing.whole, search.budget)


def _close_to_best(search: SystemSearch, ranked: list[Candidate]) -> list[Candidate]:
    settings = search.settings.standard
    margin = settings.margin + _MARGIN_PER_VALUE * search.workspace.pricing.count
    return [
        candidate for candidate in ranked[: settings.finalists] if candidate.cost < ranked[0].cost + margin
    ]


def _finalists(search: SystemSearch, screened: Pool[Shooting]) -> list[Fitted]:
    """Return the screened fits that go on to whole runs.

    Process noise on a hidden state can steer a model along any data, so the models with one compete apart.
    """
    rough = screened.problem
    finalists = []
    for member in _family_members(search, rough):
        if search.is_latent:
            # There the others have been screened under less process noise, so the costs would not compare.
            finalists.append(Fitted(rough, member))
        else:
            screened.keep(member, STANDARD)

    ranked = screened.ranked()
    without_hidden = _close_to_best(search, [one for one in ranked if not one.fit.model.label.hidden])
    with_hidden = _close_to_best(search, [one for one in ranked if one.fit.model.label.hidden])
    count = search.settings.standard.finalists
    if without_hidden and with_hidden:
        count //= 2
    return [
        Fitted(one.problem, one.fit) for one in (*without_hidden[:count], *with_hidden[:count])
    ] + finalists


def _on_whole_runs(problem: Shooting, fit: Fit) -> Fitted:
    for process_noise in (_NEARLY_WHOLE, WHOLE_RUNS):
        problem = problem.around(fit, process_noise)
        fit = problem.fit(fit.unfitted(), 40, 3, tolerance=0.03)
        if fit.misfit == np.inf:
            break
    return Fitted(problem, fit)


def _each_model_once(pool: Pool[Shooting]) -> list[Candidate]:
    """Return each model with its best choice of effects, the best first."""
    best: dict[object, Candidate] = {}
    for candidate in pool.ranked():
        best.setdefault(candidate.fit.model.key, candidate)
    return list(best.values())


def _worth_comparing(
    search: SystemSearch, on_whole_runs: Pool[Shooting], screened: Pool[Shooting]
) -> list[Candidate]:
    """Return the models that are close to the best. If none follows its runs, process noise may favour others."""
    settings = search.settings

    def variance_left(candidate: Candidate) -> float:
        return float(candidate.problem.variance_left(candidate.fit))

    ranked = [
        one for one in _each_model_once(on_whole_runs) if variance_left(one) < settings.standard.most_left
    ]
    chosen = _close_to_best(search, ranked)
    if chosen and not search.is_latent and variance_left(chosen[0]) > settings.comparison.follows_closely:
        best_on_stretches = {one.fit.key for one in screened.ranked()[: settings.standard.probed]}
        chosen += [one for one in ranked[len(chosen) :] if one.fit.key in best_on_stretches]
    return chosen


def _with_every_effect(pool: Pool[Shooting], problem: Shooting, fit: Fit) -> None:
    """Try an effect on each constant for which a score test promises any gain. Alone, each may be too weak to stay.

    They are first fitted under process noise, since on whole runs so large a step would be refused.
    """
    settings = pool.pricing.settings
    loadings = possible_loadings(fit, tied=True)
    if not len(loadings):
        return
    _, spreads, gains = own_estimates(problem, fit, loadings).likeliest(
        np.full(len(loadings), LEAST_SPREAD), 1.0
    )
    chosen = [
        k
        for k in np.argsort(-gains)[: settings.standard.effects]
        if gains[k] > settings.latent.effect_promise
    ]
    if not chosen:
        return
    for k in chosen:
        fit = fit.with_effect(loadings[k], max(spreads[k], _LEAST_FIRST_SPREAD))
    problem = problem.with_process_noise(settings.latent.loose)
    fit = problem.fit(fit.unfitted(), 25, tolerance=0.5)
    if fit.misfit == np.inf:
        return
    problem, fit = _on_whole_runs(problem, fit)
    is_idle = fit.population.spreads < settings.loop.least_effect
    if fit.misfit < np.inf and is_idle.any():
        fit = problem.fit(fit.with_effects(~is_idle).unfitted())
    pool.keep(fit, STANDARD, problem)


def _under_additive_noise(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Yield those with effects and growing noise, refitted under additive noise.

    Noise that grows can stand in for an effect, and an effect on the smallest values can feign such noise.
    """
    for candidate in candidates:
        if len(candidate.fit.population.spreads) and candidate.problem.noise.relative.any():
            problem = candidate.problem.with_additive_noise(candidate.fit)
            yield candidate._replace(problem=problem, fit=problem.fit(candidate.fit.unfitted(), 30, 3))


def _keep_with_best_effects(search: SystemSearch, candidate: Candidate, pool: Pool[Shooting]) -> None:
    """Choose a model's effects, and keep it with the noise that it then leaves."""
    best = with_best_effects(search, candidate, pool.weighing)
    if best is None:
        return
    problem = best.problem.around(best.fit, WHOLE_RUNS)
    pool.keep(problem.fit(best.fit.unfitted(), 30, 3), STANDARD, problem)
