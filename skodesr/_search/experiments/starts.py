"""Where an attempt on experiments begins: first without found states, and then with one more.

Each start fits many seeds on short stretches, and lets the best of them grow and shed terms and effects.
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from skodesr._expressions.rewriting import expand, tidy
from skodesr._expressions.tree import constant, split, terms_of
from skodesr._fitting.effects import pooled_start
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import fastest_process, guesses_for
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.edits import loosen
from skodesr._search.experiments import seeds
from skodesr._search.experiments.moves import descend
from skodesr._search.experiments.neighbours import new_effects
from skodesr._search.experiments.prices import path_points
from skodesr._search.pool import Pool, losing_overflows
from skodesr._search.systems import standard
from skodesr._search.systems.attempt import SystemAttempt


def _rough(attempt: SystemAttempt) -> Shooting:
    loose = attempt.settings.experiments.process_noises[1]
    return attempt.models.rough(loose)


def _some(attempt: SystemAttempt, starts: Sequence[Fit]) -> list[Fit]:
    count = attempt.budget.scaled(attempt.settings.experiments.seeds)
    return [starts[k] for k in attempt.rng.permutation(len(starts))[:count]]


def _first_fits(problem: Shooting, starts: Sequence[Fit], attempt: SystemAttempt) -> list[Fit]:
    """Under much process noise and then under the problem's. After the first that can be fitted, time may be up."""
    settings, fits = attempt.settings.experiments, list[Fit]()
    loosest = problem.with_process_noise(settings.process_noises[0])
    for start in starts:
        if fits and attempt.budget.cut_short:
            break
        with losing_overflows():
            if (fit := loosest.fit(start, settings.first_iterations, tolerance=1.0)).misfit < np.inf:
                fits.append(problem.fit(fit, settings.iterations, 2, tolerance=0.5))
    return fits


def _seed(attempt: SystemAttempt, problem: Shooting, starts: Sequence[Fit], grown: bool = True) -> None:
    settings, budget = attempt.settings.experiments, attempt.budget
    share = min(max(0.5, settings.least_count / problem.count), 1.0)
    pool = Pool(problem, attempt.pricing, Weighing(share))
    size = -(-len(starts) // budget.cores) or 1
    tasks = [
        partial(_first_fits, problem, starts[k : k + size], attempt) for k in range(0, len(starts), size)
    ]
    for fit in (fit for fits in budget.each(tasks) for fit in fits):
        pool.keep(fit._replace(rows=problem.grid.rows))
    attempt.pool, attempt.ladder = pool, (settings.process_noises[2], WHOLE_RUNS)
    attempt.stalled = settings.stalled
    with budget.stoppable():
        for candidate in pool.ranked()[: budget.scaled(settings.descents) if grown else 0]:
            descend(attempt, candidate)


def _structures(attempt: SystemAttempt, rough: Shooting, model: Model) -> list[Fit]:
    """The plainest rates, with each way in which a hidden state that is left to the search may act."""
    roles, values = attempt.pricing.roles(model), guesses_for(rough, model).first
    starts = [pooled_start(rough, model, Solution(seeds.plainest(model, roles), tuple(values.tolist())))]
    for state in roles.unmeasured:
        if state not in model.velocities:
            coupled = [
                other for start in starts for other in seeds.couplings(start, state, roles, attempt.rng)
            ]
            starts = _some(attempt, coupled or starts)
    starts = [other for start in starts for other in seeds.driven(start, roles)]
    return [*starts, *seeds.two_terms(starts[0], roles, path_points(rough, starts[0]))]


def _guessed(attempt: SystemAttempt, rough: Shooting, model: Model) -> list[Fit]:
    """The guesses and the best standard models, as fillings of a model whose holes are whole equations."""
    starts = []
    for fit in attempt.task.seeds if all(hole.equation is not None for hole in model.holes) else ():
        if (
            len(fit.model.equations) == len(model.equations)
            and fit.model.sizes == model.sizes[: len(fit.model.sizes)]
        ):
            written = fit.model.written_out((), list(map(constant, fit.solution.constants)))
            values = {
                named.name: value
                for named, value in zip(fit.model.constants, fit.solution.constants, strict=True)
            }
            fillings = tuple(loosen(expand(written[hole.equation or 0])) for hole in model.holes)
            starts.append(
                pooled_start(
                    rough, model, Solution(fillings, tuple(values.get(c.name, 1.0) for c in model.constants))
                )
            )
    return starts


def plainest(attempt: SystemAttempt) -> None:
    """With many first values for any named constants."""
    model, rough = attempt.models.with_found(0), _rough(attempt)
    starts, guesses = _structures(attempt, rough, model), guesses_for(rough, model)
    fastest = fastest_process(rough.data, starts[0])
    if model.constants:
        count = max(attempt.budget.scaled(attempt.settings.experiments.draws), len(starts))
        rows = np.vstack([guesses.first, guesses.draw(attempt.rng, count - 1, fastest)]).tolist()
        starts = [
            s._replace(solution=s.solution._replace(constants=tuple(row)))
            for s, row in zip(cycle(starts), rows, strict=False)
        ]
    attempt.refills = True
    _seed(attempt, rough, [*_guessed(attempt, rough, model), *starts])


def may_vary(alike: SystemAttempt) -> bool:
    """Whether the best system for alike runs calls for a hidden state or an effect, or has too few values to tell."""
    task, settings = alike.task, alike.settings.experiments
    if alike.anchored or task.varied is None or not alike.has_pool:
        return False
    _, fit, problem, _ = leader = alike.leader
    if task.must_vary:
        return True
    if alike.spares_experiments or fit.deviances.sum() < 2 * problem.observations.unresolved:
        return False
    if not alike.leaves_noise(leader) or (task.most_found and problem.count <= settings.few):
        return True
    promising = new_effects(problem, problem.on_grid(fit), False, settings.effect_gain, 1)
    return task.varied.pricing.chooses_effects and any(promising)


def from_alike_runs(attempt: SystemAttempt) -> None:
    """From the leaders there, with any effects. Other terms are tried if the best has one, or leaves a pattern."""
    alike = attempt.alike = attempt.earlier
    assert alike is not None and attempt.task.varied is not None
    attempt.use(attempt.task.varied)
    attempt.standard = []
    standard.glance(attempt)
    model, rough = attempt.models.with_found(0), _rough(attempt)
    solutions = [candidate.fit.solution for candidate in alike.pool.leaders(attempt.settings.loop.reported)]
    starts = [
        pooled_start(rough, model, s._replace(fillings=tuple(map(loosen, s.fillings)))) for s in solutions
    ]
    for k in range(len(model.holes)):
        bodies = (
            split(term)[1] for solution in solutions[:4] for term in terms_of(tidy(solution.fillings[k]))
        )
        attempt.bodies[len(model.equations), k] = list({body.form: body for body in bodies}.values())
    _seed(attempt, rough, starts[: attempt.settings.standard.finalists], grown=False)
    for process_noise in attempt.ladder if attempt.has_pool else ():
        attempt.tighten(process_noise)
    if attempt.has_pool:
        with attempt.budget.stoppable():
            descend(attempt, attempt.pool.best, terms=False)
        standard.enter(attempt)
        leader = attempt.leader
        differs = len(leader.fit.population.spreads) and not leader.fit.model.label.hidden
        if not differs and (attempt.is_enough(leader) or not attempt.pricing.chooses_effects):
            attempt.ladder, attempt.refills = (), True
            return
    _seed(attempt, rough, [*starts, *_guessed(attempt, rough, model), *_structures(attempt, rough, model)])


def wants_state(count: int, attempt: SystemAttempt) -> bool:
    """Whether the best model so far, standard or found, leaves more than noise."""
    if count > attempt.task.most_found or not (attempt.anchored and attempt.has_pool):
        return False
    settings, ranking, leader = attempt.settings.experiments, attempt.settings.ranking, attempt.leader
    _, best, problem, _ = leader
    if (
        attempt.found != count - 1
        or len(best.model.equations) + problem.data.u.shape[1] >= settings.most_variables
    ):
        return False
    if count == 1:
        return not attempt.is_enough(leader) or (bool(best.fillings) and bool(problem.data.doses))
    if max(map(attempt.price_of, range(len(best.fillings))), default=0.0) >= settings.elaborate:
        return True
    gain = best.misfit - problem.with_process_noise(settings.process_noises[1]).fit(best).misfit
    return problem.independence(best) <= ranking.white or gain >= ranking.jostled_gain


def another_state(attempt: SystemAttempt) -> None:
    """Without a hidden state the leaders may be contorted, so the first one also acts on the plainest rates."""
    assert attempt.earlier is not None
    earlier, count, rng = attempt.earlier.pool, attempt.earlier.found + 1, attempt.rng
    model, loose = attempt.models.with_found(count), attempt.settings.experiments.process_noises[1]
    problem = _rough(attempt) if count == 1 else earlier.problem.around(earlier.best.fit, loose)
    roles, state = attempt.pricing.roles(model), len(model.equations) - 1
    bases = [seeds.widened(problem, candidate.fit, model) for candidate in earlier.leaders(1)[:count]]
    starts = _some(attempt, [start for base in bases for start in seeds.couplings(base, state, roles, rng)])
    if count == 1:
        afresh = seeds.couplings(bases[0], state, roles, rng, afresh=True)
        starts = [
            *_some(attempt, [start for one in afresh for start in seeds.driven(one, roles)]),
            *starts[: len(starts) // 3],
            *_some(attempt, list(seeds.compartments(bases[0], state, roles))),
        ]
        if len(roles.measured) > 1:
            starts += _structures(attempt, problem, model)[: len(starts) // 3]
    _seed(attempt, problem, starts)


def came_from_alike_runs(attempt: SystemAttempt) -> bool:
    return attempt.anchored and attempt.alike is not None


def back_to_alike_runs(attempt: SystemAttempt) -> None:
    """Unless runs differ or a state may be hidden. Process noise must not explain as much, as it does in chaos."""
    alike, pool, leader, settings = attempt.alike, attempt.pool, attempt.leader, attempt.settings.experiments
    assert alike is not None
    n, best = len(attempt.models.with_found(0).equations), leader.fit
    close = [one.fit for one in attempt.standard if one.cost < leader.cost + settings.rivalry]
    differs = bool(len(best.population.spreads)) or any(
        len(fit.model.equations) > n for fit in (best, *close)
    )
    if attempt.task.must_vary:
        return
    is_checked = "process noise instead" not in attempt.settings.without
    if differs and pool.problem.count >= settings.many and is_checked:
        costs, problem = [], leader.problem  # whose steps and noise suit it, if it is a standard model
        for start in (
            best,
            pooled_start(problem, attempt.models.with_found(0), alike.pool.best.fit.solution),
        ):
            lowest = np.inf
            for process_noise in (*attempt.settings.ranking.process_noises, WHOLE_RUNS):
                own = Pool(problem.with_process_noise(process_noise), pool.pricing, pool.weighing)
                if entered := own.enter(start):
                    lowest, start = min(lowest, entered.cost), best if start is best else entered.fit
            costs.append(lowest)
        if not (differs := costs[0] < costs[1]):
            attempt.settings.on_decisive("process noise instead")
    if not differs:
        attempt.use(alike.models)
        attempt.pool, attempt.rivals = alike.pool, []
        attempt.standard, attempt.standard_beside = alike.standard, alike.standard_beside
