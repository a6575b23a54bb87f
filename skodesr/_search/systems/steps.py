"""What is done to the likeliest attempt at a system: outliers, all the data, totals, guesses and a precise fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import settled
from skodesr._fitting.run_statistics import with_outliers_judged
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.model import Model
from skodesr._search.loop import Row, attempted
from skodesr._search.pool import Candidate, Pool
from skodesr._search.settings import Clock
from skodesr._search.systems import moves, ranking, starts
from skodesr._search.systems.attempt import SystemAttempt, cannot_integrate


def judge_outliers(attempt: SystemAttempt, again: bool = False) -> None:
    """By the best model. If it names new ones, a search may go on `again` without them."""
    found = False
    for suspecting in (True, True, False):
        attempt.budget.count()
        pool, best = attempt.pool, attempt.pool.best
        if (problem := with_outliers_judged(best.problem, best.fit, suspecting)) is None:
            break
        found |= problem.count < pool.problem.count
        attempt.pool = pool.on(problem, pool.weighing, attempt.leaders(4), attempt.budget, tolerance=1e-3)
        attempt.history = {}  # whose fits are to other values
    if found and again and attempt.ladder:
        attempt.improve()
        attempt.close()


def has_more_data(attempt: SystemAttempt) -> bool:
    everything = attempt.models.everything
    seconds = (
        Clock.REFIT_PER_VALUE * (everything.x.size + 20 * len(everything)) * (10 if attempt.anchored else 1)
    )
    return len(attempt.pool.problem.data.t) < len(everything.t) and attempt.budget.allows(seconds)


def _carried(attempt: SystemAttempt, problem: Shooting, fit: Fit) -> Fit:
    """To a problem with other points. Its states are found under more process noise, or a chaotic fit would be lost."""
    start = attempt.models.start(problem, fit.model, fit.solution)._replace(alternatives=fit.alternatives)
    ladder = [noise for noise in attempt.settings.systems.ladder[1::2] if noise > problem.process_noise]
    if attempt.anchored:
        n, ladder = len(fit.model.equations), list(attempt.settings.experiments.process_noises)
        states = np.pad(start.states[:, :n], ((0, 0), (0, len(fit.population.spreads)), (0, 0)))
        start = fit._replace(states=states, rows=start.rows).unfitted()
        if not problem.is_stable(start):
            problem = problem.around(start, problem.process_noise)
    for process_noise in ladder:
        attempt.budget.count()
        looser = problem.with_process_noise(process_noise)
        start = start._replace(level=1.0)
        fitted = looser.fit_states(start, tolerance=1.0) if attempt.anchored else looser.fit(start)
        start = fitted if fitted.misfit < np.inf else start
    return start


def on_all_data(attempt: SystemAttempt) -> None:
    """The leaders, refitted on more runs or points than the search saw."""
    pool, best = attempt.pool, attempt.pool.best
    process_noise = pool.problem.process_noise or WHOLE_RUNS
    problem = attempt.models.rough(process_noise, attempt.models.everything)
    if pool.problem.steps.implicit:
        problem = problem.with_implicit_steps()
    if not attempt.anchored:
        problem = problem.around(
            attempt.models.start(problem, best.fit.model, best.fit.solution), process_noise
        )
    leaders = pool.ranked()[: attempt.settings.experiments.refitted] if attempt.anchored else pool.leaders(4)
    starts = [_carried(attempt, problem, candidate.fit) for candidate in leaders]
    larger = Pool(problem.around(starts[0], process_noise), pool.pricing, pool.weighing)
    for start, candidate in zip(starts, leaders, strict=True):
        attempt.budget.count()
        larger.enter(start.unfitted(), candidate.sources, None, 6, 0.01)
    if larger.candidates:
        attempt.pool = larger


def conserve(attempt: SystemAttempt) -> None:
    """The leaders made to conserve the totals, and then cleared of the terms that this made needless."""
    loose, models = attempt.pool, attempt.models
    pool = Pool(loose.problem, loose.pricing, loose.weighing)
    leaders = attempt.leaders(6 if attempt.anchored else 4)
    least = leaders[0]._replace(fit=leaders[0].fit.with_fillings(models.blank(leaders[0].fit.model)))
    for rank, candidate in enumerate([least, *leaders]):
        if rank < 3 or not attempt.budget.cut_short:
            model = models.conserving(candidate.fit.model, attempt.found)
            for start in _conserving(candidate.fit.unfitted(), model):
                pool.enter(start, candidate.sources, tolerance=1e-3)
    if not pool.candidates:
        raise cannot_integrate()
    attempt.pool = pool
    if not attempt.anchored:
        attempt.do(Row("prune", moves.prune))


def _conserving(fit: Fit, model: Model) -> Iterator[Fit]:
    """In each way in which some fillings balance the others. An effect on a flow reaches both its ends."""
    for completed in model.completions(fit.fillings):
        if (fillings := model.admitted(completed)) is not None:
            other = fit._replace(model=model).with_fillings(fillings)
            loadings, places = other.population.loadings, other.places
            for (part, form, inner), k in places.items() if loadings.size else ():
                alike = [
                    j
                    for place, j in places.items()
                    if place[1:] == (form, inner) and 0 <= place[0] < len(fillings)
                ]
                if 0 <= part < len(fillings):
                    loadings[k] = loadings[alike].max(axis=0)
            yield other


def settle(attempt: SystemAttempt) -> None:
    """Precise fits."""
    if not attempt.searches:
        pool, best = attempt.pool, attempt.pool.best
        if best.problem is not attempt.settled:
            problem, fit = settled(best.problem, best.fit)
            others = pool.ranked()[1 : attempt.settings.loop.reported]
            attempt.pool = Pool(problem, pool.pricing, pool.weighing)
            attempt.pool.keep(fit)
            for other in others:
                attempt.pool.enter(other.fit.unfitted(), None, None, 6, 1e-3)
    elif attempt.anchored:
        for _ in range(1 if attempt.pool.problem.is_gaussian else 3):
            attempt.pool = attempt.renewed(WHOLE_RUNS, attempt.settings.loop.reported, True, least=0.0)


def fitted_guesses(attempt: SystemAttempt) -> list[Candidate]:
    """Those that the attempt's layout can hold, each in an attempt of its own."""
    models, fitted = attempt.models, []
    for k, guess in enumerate(guesses := models.knowledge[0].guesses):
        if attempt.anchored or len(guess.equations) == models.data.n_states:
            start = Row("guess", partial(starts.given, model=models.rescaled(guess)), essential=True)
            # So that guesses do not shift other draws.
            own = attempted(attempt.fresh(attempt.rng.spawn(1)[0]), start)
            if own.has_pool:
                fitted.append(own.pool.best._replace(sources=()))
            elif not guess.label.name:
                raise cannot_integrate(f"guesses[{k}]: no solution")
    if (
        attempt.anchored or not attempt.task.must_vary
    ):  # a standard one needs a solution in one placement only
        names = {one.fit.model.label.name for one in fitted} | {"", models.with_found(0).label.name}
        if lost := [guess.label.name for guess in guesses if guess.label.name not in names]:
            raise cannot_integrate(f"guesses: no solution of {lost[0]!r}")
    return fitted


def beside_pool(attempt: SystemAttempt, candidate: Candidate) -> Candidate:
    """A further candidate on the pool's values and weighed like them, so that one form has one cost.

    It has the noise and the steps of the pool, or its own if those suit it better.
    """
    pool, problem = attempt.pool, attempt.pool.problem
    start, own = candidate.fit.unfitted(), Pool(problem, pool.pricing, pool.weighing)
    if attempt.is_jostled and np.array_equal(candidate.problem.data.measured, problem.data.measured, True):
        return ranking.under_process_noise(attempt, candidate)
    if attempt.anchored and candidate.fit.population.is_flat:
        start = attempt.models.start(
            problem, attempt.models.rescaled(start.model.original or start.model), start.solution
        )
        start = _carried(attempt, problem, start)
    elif len(candidate.problem.data.t) != len(problem.data.t):
        start = _carried(attempt, problem, candidate.fit)
    elif problem.process_noise > WHOLE_RUNS or not attempt.anchored:
        # It begins on the path of the data, unless it has hidden states or effects, which that path lacks.
        width = len(start.model.equations) + len(start.population.spreads)
        if width == problem.grid.guess.shape[1]:
            start = start._replace(states=np.zeros(0))
    if attempt.is_jostled:
        return ranking.under_process_noise(
            attempt, Candidate(0.0, problem.on_grid(start), problem, candidate.sources)
        )
    entered = own.enter(start, candidate.sources, None, 8, 1e-3)
    if entered is not None and problem.is_stable(entered.fit):
        start = entered.fit
    else:
        own.candidates.clear()
    if not own.candidates or start.model.label.name or start.model.lags:
        suited = problem.around(start, problem.process_noise)
        if (
            fit := suited.fit(start.unfitted(), 60, 8, tolerance=1e-3)
        ).misfit < np.inf and not attempt.anchored:
            fit = (suited := suited.with_input_error(fit)).fit(fit, tolerance=1e-3)
        own.keep(fit, candidate.sources, suited)
    # The pool's noise may be that of a far worse model, from which one refit does not lead back to the candidate's.
    is_alike = attempt.anchored and candidate.problem.process_noise == problem.process_noise
    if is_alike and np.array_equal(candidate.problem.data.measured, problem.data.measured, True):
        own.keep(candidate.fit, candidate.sources, candidate.problem)
    return own.best if own.candidates else candidate._replace(cost=np.inf)


def enter_rivals(attempt: SystemAttempt) -> None:
    attempt.rivals = [beside_pool(attempt, rival) for rival in attempt.rivals]


def enter_guesses(attempt: SystemAttempt) -> None:
    guesses = attempt.task.guesses if attempt.models is attempt.task.first else fitted_guesses(attempt)
    attempt.guesses = [beside_pool(attempt, guess) for guess in guesses]
