"""The rows that begin an attempt on latent forms: first without found states, and then with one more.

Each fits many seeds on short stretches, and lets the best of them gain and shed terms and effects.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from skodesr._expressions.rewriting import expand, tidy
from skodesr._expressions.tree import Expr, constant, split, terms_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import fastest_process, guesses_for
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.model import Model, Solution
from skodesr._search.budget import Budget
from skodesr._search.cost import Weighing
from skodesr._search.edits import loosen
from skodesr._search.pool import Candidate, Pool, losing_overflows
from skodesr._search.systems import given, standard
from skodesr._search.systems.attempt import LatentAttempt
from skodesr._search.systems.latent import seeds
from skodesr._search.systems.latent.effect_moves import new_effects
from skodesr._search.systems.latent.moves import descend
from skodesr._search.systems.latent.prices import path_points
from skodesr._search.systems.screening import dearest_filling
from skodesr._search.systems.search import SystemSearch

_LEAST_SEED_SHARE = 0.5  # This effective share counts among seeds, which all leave a pattern.
_LENDING_TERMS = 4  # So many plain leaders lend their terms to the moves.


# Fitting seeds.


def _rough(attempt: LatentAttempt) -> Shooting:
    return attempt.workspace.first_problem(attempt.settings.latent.loose)


def _some(attempt: LatentAttempt, starts: Sequence[Fit]) -> list[Fit]:
    """Return a random sample of as many starts as the effort allows."""
    count = attempt.budget.scaled(attempt.settings.latent.seeds)
    return [starts[k] for k in attempt.rng.permutation(len(starts))[:count]]


def _first_fits(problem: Shooting, starts: Sequence[Fit], budget: Budget) -> list[Fit]:
    """Fit each start under much process noise, and then under the problem's. One fit is made even if time is up."""
    settings = budget.settings.latent
    loosest = problem.with_process_noise(settings.loosest)
    fits: list[Fit] = []
    for start in starts:
        if fits and budget.cut_short:
            break
        with losing_overflows():
            fit = loosest.fit(start, settings.first_iterations, tolerance=1.0)
            if fit.misfit < np.inf:
                fits.append(problem.fit(fit, settings.iterations, 2, tolerance=0.5))
    return fits


def _open_pool(attempt: LatentAttempt, problem: Shooting, starts: Sequence[Fit]) -> None:
    """Make the attempt's pool from the fits of some seeds, which the cores share."""
    settings = attempt.settings.latent
    budget = attempt.budget
    share = min(max(_LEAST_SEED_SHARE, settings.least_count / problem.count), 1.0)
    pool = Pool(problem, attempt.workspace.pricing, Weighing(share))
    size = max(math.ceil(len(starts) / budget.cores), 1)
    tasks = [partial(_first_fits, problem, starts[k : k + size], budget) for k in range(0, len(starts), size)]
    for fits in budget.each(tasks):
        for fit in fits:
            # A fit from another process lies on a copy of the grid.
            pool.keep(fit._replace(rows=problem.grid.rows))
    attempt.pool = pool
    attempt.ladder = (settings.nearly_whole, WHOLE_RUNS)
    attempt.forget_tries()


def _grow(attempt: LatentAttempt, problem: Shooting, starts: Sequence[Fit]) -> None:
    """Fit some seeds, and improve the best of them greedily."""
    _open_pool(attempt, problem, starts)
    with attempt.budget.stoppable():
        for candidate in attempt.pool.ranked()[: attempt.budget.scaled(attempt.settings.latent.descents)]:
            descend(attempt, candidate)


def _plainest_structures(attempt: LatentAttempt, rough: Shooting, model: Model) -> list[Fit]:
    """Return the plainest rates, with each way in which a hidden state that is left to the search may act."""
    roles = attempt.workspace.pricing.roles(model)
    constants = tuple(guesses_for(rough, model).first.tolist())
    starts = [attempt.workspace.start(rough, model, Solution(seeds.plainest(model, roles), constants))]
    for state in roles.unmeasured:
        if state not in model.velocities:
            coupled = [
                other for start in starts for other in seeds.couplings(start, state, roles, attempt.rng)
            ]
            starts = _some(attempt, coupled or starts)
    starts = [other for start in starts for other in seeds.driven(start, roles)]
    return [*starts, *seeds.two_terms(starts[0], roles, path_points(rough, starts[0]))]


def _from_whole_models(search: SystemSearch, whole: Sequence[Fit], rough: Shooting) -> list[Fit]:
    """Return some guesses or standard models as fillings, if the holes are whole equations of the same states."""
    model = search.workspace.model()
    if any(hole.equation is None for hole in model.holes):
        return []
    starts = []
    for fit in whole:
        if len(fit.model.equations) != len(model.equations) or fit.model.sizes != model.sizes:
            continue
        equations = fit.model.written_out((), list(map(constant, fit.solution.constants)))
        fillings = tuple(loosen(expand(equations[hole.equation or 0])) for hole in model.holes)
        values = dict(zip((named.name for named in fit.model.constants), fit.solution.constants, strict=True))
        constants = tuple(values.get(named.name, 1.0) for named in model.constants)
        starts.append(search.workspace.start(rough, model, Solution(fillings, constants)))
    return starts


# A search that is latent from the outset.


def has_no_attempt(search: SystemSearch) -> bool:
    return search.is_latent and search.attempt is None and bool(search.workspace.model().holes)


def plainest_rates(search: SystemSearch) -> None:
    search.run(search.new_latent_attempt(), partial(_from_plainest_rates, search))


def _from_plainest_rates(search: SystemSearch, attempt: LatentAttempt) -> None:
    model = attempt.workspace.model()
    rough = _rough(attempt)
    starts = _plainest_structures(attempt, rough, model)
    if model.constants:
        # The structures take turns with many first values of the named constants.
        guesses = guesses_for(rough, model)
        count = max(attempt.budget.scaled(attempt.settings.latent.draws), len(starts))
        drawn = guesses.draw(attempt.rng, count - 1, fastest_process(rough.data, starts[0]))
        starts = [
            start._replace(solution=start.solution._replace(constants=tuple(constants)))
            for start, constants in zip(
                cycle(starts), np.vstack([guesses.first, drawn]).tolist(), strict=False
            )
        ]
    attempt.screens = True
    _grow(attempt, rough, [*_from_whole_models(search, search.seeds, rough), *starts])


# A search that goes on from plain forms.


def may_be_latent(search: SystemSearch) -> bool:
    """Say whether the user or the best plain form calls for a hidden state or an effect, or values are too few."""
    if search.is_latent or search.request.latent is None or search.attempt is None:
        return False
    if search.must_go_latent:
        return True
    leader = search.leader
    fit, problem = leader.fit, leader.problem
    is_exact = fit.deviances.sum() < 2 * problem.observations.unresolved
    if is_exact or search.spares_latent_search or search.budget.cut_short:
        return False
    settings = search.settings.latent
    if search.request.asks_for_latent or not search.leaves_noise(leader):
        return True
    if search.request.most_found and problem.count <= settings.few:
        return True
    return search.request.chooses_effects and any(new_effects(problem, fit, False, settings.effect_gain, 1))


def from_plain_forms(search: SystemSearch) -> None:
    """Move to the latent workspace, and try the plain leaders there with effects."""
    assert search.request.latent is not None
    plain_leaders = search.pool.leaders(search.settings.comparison.finalists)
    plain_seeds = search.seeds
    plain_standard = search.standard
    with search.in_workspace(search.request.latent()):
        given.fit_guesses(search)
        if standard.has_catalogue(search) and "standard models" not in search.settings.without:
            standard.shelve_best(search)
        search.run(
            search.new_latent_attempt(),
            partial(_from_plain_leaders, search, plain_leaders, plain_seeds, plain_standard),
        )


def _terms_of(leaders: Sequence[Candidate], hole: int) -> list[Expr]:
    bodies = (split(term)[1] for leader in leaders for term in terms_of(tidy(leader.fit.fillings[hole])))
    return list({body.form: body for body in bodies}.values())


def _from_plain_leaders(
    search: SystemSearch,
    leaders: Sequence[Candidate],
    whole_models: Sequence[Fit],
    plain_standard: Sequence[Candidate],
    attempt: LatentAttempt,
) -> None:
    """Choose effects for the plain leaders. Other terms are tried if the best then has one, or leaves a pattern."""
    workspace = attempt.workspace
    model = workspace.model()
    rough = _rough(attempt)
    solutions = [leader.fit.solution for leader in leaders]
    starts = [
        workspace.start(rough, model, one._replace(fillings=tuple(map(loosen, one.fillings))))
        for one in solutions
    ]
    attempt.plain_terms = [_terms_of(leaders[:_LENDING_TERMS], k) for k in range(len(model.holes))]

    _open_pool(attempt, rough, starts)
    if attempt.has_candidates:
        for process_noise in attempt.ladder:
            attempt.pool = attempt.renewed(process_noise, attempt.settings.latent.renewed)
        with attempt.budget.stoppable():
            descend(attempt, attempt.pool.best, terms=False)
        search.attempt = attempt
        if not search.may_have_effects:
            search.shelve(plain_standard)
        if not _may_need_other_terms(search):
            # The plain search has already screened these forms.
            attempt.ladder = ()
            attempt.screens = True
            return
    whole = _from_whole_models(search, whole_models, rough)
    _grow(attempt, rough, [*starts, *whole, *_plainest_structures(attempt, rough, model)])


def _may_need_other_terms(search: SystemSearch) -> bool:
    leader = search.leader
    if len(leader.fit.population.spreads) and not leader.fit.model.label.hidden:
        return True
    return search.workspace.pricing.chooses_effects and not search.is_enough(leader)


def leads_with_latent_form(search: SystemSearch) -> bool:
    """Say whether a latent attempt is still in the running: no plain search has settled the matter."""
    if not search.is_latent or search.attempt is None or not search.attempt.has_holes:
        return False
    return search.left_behind is None or not search.leader.problem.is_plain_form(search.leader.fit)


def has_better_plain_data(search: SystemSearch) -> bool:
    """Say whether a plain form leads after all, and the plain workspace lays out the runs otherwise.

    It may have cut them where an input leaps, or have dropped blank rows at their beginning.
    """
    if search.left_behind is None or search.must_go_latent:
        return False
    has_other_data = not np.array_equal(search.left_behind.workspace.all_data.t, search.workspace.all_data.t)
    return has_other_data and search.leader.problem.is_plain_form(search.leader.fit)


# One more hidden state.


def _has_room_for_state(search: SystemSearch, count: int) -> bool:
    """Say whether the likeliest attempt has one found state fewer than `count`, and may have that many."""
    if count > search.request.most_found or not search.is_latent or search.attempt is None:
        return False
    n_variables = len(search.leader.fit.model.sizes)
    n_found = search.workspace.n_found(search.pool.best.fit.model)
    return n_found == count - 1 and n_variables < search.settings.latent.most_variables


def wants_first_state(search: SystemSearch) -> bool:
    """A dose mostly acts by way of a depot, so there a searched form gets one even if it leaves only noise."""
    if not _has_room_for_state(search, 1):
        return False
    leader = search.leader
    return not search.is_enough(leader) or bool(leader.fit.fillings and leader.fit.model.doses)


def wants_second_state(search: SystemSearch) -> bool:
    """Say whether the leader is elaborate, leaves a pattern, or would gain by process noise."""
    if not _has_room_for_state(search, 2):
        return False
    settings = search.settings
    fit, problem = search.leader.fit, search.leader.problem
    if dearest_filling(search.workspace.pricing, fit) >= settings.latent.elaborate or not problem.is_white(
        fit
    ):
        return True
    looser = problem.with_process_noise(settings.latent.loose).fit(fit)
    return bool(fit.misfit - looser.misfit >= settings.comparison.process_noise_gain)


def another_state(search: SystemSearch) -> None:
    search.run(search.new_latent_attempt(), partial(_with_another_state, search.pool))


def _with_another_state(earlier: Pool[Shooting], attempt: LatentAttempt) -> None:
    """Seed an attempt with the leaders of an `earlier` one, on which one more hidden state acts in many ways."""
    workspace = attempt.workspace
    count = workspace.n_found(earlier.best.fit.model) + 1
    model = workspace.model(count)
    roles = workspace.pricing.roles(model)
    state = len(model.equations) - 1
    loose = attempt.settings.latent.loose
    if count == 1:
        problem = workspace.first_problem(loose, earlier.problem.data)
    else:
        problem = earlier.problem.around(earlier.best.fit, loose)

    bases = [seeds.widened(problem, candidate.fit, model) for candidate in earlier.leaders(1)[:count]]
    starts = _some(
        attempt, [start for base in bases for start in seeds.couplings(base, state, roles, attempt.rng)]
    )
    if count == 1:
        # Without a hidden state the leaders may be contorted, so the first one mostly acts on the plainest rates.
        afresh = seeds.couplings(bases[0], state, roles, attempt.rng, afresh=True)
        on_plainest = _some(attempt, [start for one in afresh for start in seeds.driven(one, roles)])
        compartments = _some(attempt, list(seeds.compartments(bases[0], state, roles)))
        starts = [*on_plainest, *starts[: len(starts) // 3], *compartments]
        if len(roles.measured) > 1:
            starts += _plainest_structures(attempt, problem, model)[: len(starts) // 3]
    _grow(attempt, problem, starts)
