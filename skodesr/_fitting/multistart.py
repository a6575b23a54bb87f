"""Fitting a system from many first values of its named constants, and then precisely along whole runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._fitting.aliasing import ALIAS_PRICE
from skodesr._fitting.fit import Fit
from skodesr._fitting.guessing import CLOSE, SAME_OPTIMUM, Guesses, apart
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._fitting.stepping import swings_between_points
from skodesr._model.model import Model

# Hidden states can follow any data under much process noise, so a pooled fit is judged only after these stages.
# Each has its process noise, its iterations, and its rounds of new spreads.
_STAGES = ((30.0, 10, 1), (4.0, 25, 2), (0.5, 25, 3))
_MOST_STARTS = 60
_LEAST_POOLED_STARTS = 12
_MOST_REWEIGHTINGS = 10
_FINALISTS = 3  # So many optima are followed to whole runs.
_HOPELESS = 30.0  # An optimum that trails by more nats is dropped.
_FASTEST_POOLED = 30.0  # The most by which a first value is faster than a whole run, under a pooled prior.
_NEARLY_WHOLE = 0.3  # The process noise of the last stage before whole runs.


class Fitted(NamedTuple):
    """A fit, with the problem whose steps and weights it was fitted with."""

    problem: Shooting
    fit: Fit


class _Optimum(NamedTuple):
    score: float  # This is the misfit, plus any price for aliasing.
    problem: Shooting
    fit: Fit


def guesses_for(shooting: Shooting, model: Model) -> Guesses:
    """The natural sizes of the named constants, along the guessed path."""
    data = shooting.data
    n = len(model.equations)
    points = np.ones((n + data.u.shape[1], len(data.t)))
    points[: data.n_states] = shooting.grid.guess[shooting.grid.where].T
    points[n:] = data.u.T
    points[model.dose_variables] = 1.0
    if model.start_formulas:
        model = replace(model, equations=(*model.equations, *model.start_formulas.values()))
    return Guesses.of(model, points, np.ones(len(model.equations)), output_levels(model, data))


def fastest_process(data: Dataset, start: Fit) -> float:
    """How much faster than a whole run a process may be, and still show in the points."""
    fastest = max(data.durations.mean() / min(data.pace.min(), data.step), 1.0)
    return float(fastest if start.population.is_flat else min(fastest, _FASTEST_POOLED))


def output_levels(model: Model, data: Dataset) -> list[float]:
    """The mean of each column that is an output, and NaN for the others."""
    means = np.nanmean(data.measured, axis=0).tolist()
    return [mean if i in model.outputs else np.nan for i, mean in enumerate(means)]


def best_optimum(
    rough: Shooting, start: Fit, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
) -> Fitted | None:
    """The maximum of the likelihood on whole runs. None if the model is undefined, whatever its constants."""
    finalists: list[Fitted] = []
    for optimum in optima(rough, start, rng, effort, stop):
        if not (finalists and stop()):
            finalists.append(settled(*optimum))
    lowest = min((one.fit.misfit for one in finalists), default=np.inf)
    return next((one for one in finalists if one.fit.misfit < lowest + SAME_OPTIMUM), None)


def optima(
    rough: Shooting, start: Fit, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
) -> list[Fitted]:
    """The best few on short stretches, with the one that the user will have meant first.

    First values are tried until several of them agree.
    """
    model = start.model
    is_flat = start.population.is_flat
    guesses = guesses_for(rough, model)
    n_draws = round(_MOST_STARTS * effort) if model.constants else 0
    first_values = [guesses.first, *guesses.draw(rng, n_draws, fastest_process(rough.data, start))]
    is_guessing = any(named.guess is None for named in model.constants)
    same = SAME_OPTIMUM if is_flat else 4 * SAME_OPTIMUM

    found: list[_Optimum] = []
    lowest = np.inf
    for n_tried, constants in enumerate(first_values, 1):
        drawn = start._replace(solution=start.solution._replace(constants=tuple(constants.tolist())))
        problem, fit = descended(rough, drawn, lowest + _HOPELESS, implicit=is_flat or n_tried % 4 == 0)
        if fit.misfit < np.inf:
            price = _aliasing_price(problem, fit) if is_guessing else 0.0
            found.append(_Optimum(fit.misfit + price, problem, fit))
        if not found:
            continue
        best = min(found, key=lambda one: one.score)
        lowest = best.score
        n_agreeing = sum(one.score < lowest + same for one in found)
        needed = _agreement_needed(rough, best.fit, n_tried / effort, is_guessing)
        if n_agreeing >= needed * max(effort, 1) or stop():
            break
    return _finalists(found, guesses)


def _agreement_needed(rough: Shooting, best: Fit, n_tried: float, is_guessing: bool) -> float:
    """How many first values must reach the `best` optimum, for the others to be spared."""
    if not best.population.is_flat:
        return 3 if n_tried >= _LEAST_POOLED_STARTS else np.inf
    if rough.has_whole_runs:
        # There the optima are many, and agreement says little.
        return np.inf
    is_as_close_as_smoother = (best.deviances < 1.3 * rough.counts).all()
    if is_as_close_as_smoother:
        return 2 if is_guessing else 1
    return 4 + 2 * len(best.solution.constants)


def _finalists(found: list[_Optimum], guesses: Guesses) -> list[Fitted]:
    """Of each group of equally good optima, the one that is nearest to the natural sizes."""
    lowest = min((one.score for one in found), default=np.inf)
    close = sorted((one for one in found if one.score < lowest + CLOSE), key=lambda one: one.score)
    alternatives = tuple(apart(np.array(one.fit.solution.constants) for one in close))

    def oddness(one: _Optimum) -> float:
        return float(guesses.oddness(np.array(one.fit.solution.constants)))

    chosen: list[Fitted] = []
    left = [one for one in found if one.score < lowest + _HOPELESS]
    while left and len(chosen) < _FINALISTS:
        lowest = min(one.score for one in left)
        _, problem, fit = min((one for one in left if one.score < lowest + SAME_OPTIMUM), key=oddness)
        chosen.append(Fitted(problem, fit._replace(alternatives=alternatives)))
        left = [one for one in left if one.score >= lowest + 4 * SAME_OPTIMUM]
    return chosen


def _aliasing_price(problem: Shooting, fit: Fit) -> float:
    """Return what a fit pays if it oscillates too fast for the times to show. aliasing.py says why."""
    can_oscillate = len(fit.model.equations) > 1
    if can_oscillate and swings_between_points(fit.dynamics[0].rates, problem.path(fit)):
        return ALIAS_PRICE
    return 0.0


def descended(rough: Shooting, start: Fit, hopeless: float, implicit: bool) -> Fitted:
    """From one start. If `implicit`, a start that is too stiff for explicit steps gets implicit ones."""
    problem = rough
    if implicit and not rough.is_stable(start):
        problem = rough.with_implicit_steps()
    if not start.population.is_flat:
        return _descended_in_stages(problem, start, hopeless)
    fit = problem.fit(start, 40)
    if problem is rough and fit.misfit < np.inf and not rough.is_stable(fit):
        problem = rough.with_implicit_steps()
        fit = problem.fit(fit.unfitted(), 40)
    return Fitted(problem, fit)


def _descended_in_stages(problem: Shooting, fit: Fit, hopeless: float) -> Fitted:
    for stage, (process_noise, iterations, rounds) in enumerate(_STAGES):
        problem = problem.with_process_noise(process_noise)
        fit = problem.fit(
            fit._replace(misfit=np.inf), iterations, rounds, tolerance=min(process_noise / 6, 1.0)
        )
        if fit.misfit == np.inf or (stage == 1 and fit.misfit > hopeless):
            return Fitted(problem, fit._replace(misfit=np.inf))
    return Fitted(problem, fit)


def settled(problem: Shooting, fit: Fit) -> Fitted:
    """Refitted with ever less process noise, and then with new weights until they no longer change."""
    if problem.process_noise > _NEARLY_WHOLE:
        closer = problem.around(fit, _NEARLY_WHOLE)
        refit = closer.fit(fit.unfitted(), 60, 6, tolerance=0.01)
        if refit.misfit == np.inf:
            return Fitted(problem, fit)
        problem, fit = closer, refit

    is_reweighted = problem.is_censored or not all(one.is_gaussian for one in fit.model.likelihoods)
    before = np.inf
    for _ in range(_MOST_REWEIGHTINGS):
        closer = problem.around(fit, WHOLE_RUNS, precise=True)
        refit = closer.fit(fit.unfitted(), 60, 6, tolerance=1e-3)
        if refit.misfit == np.inf or (is_reweighted and refit.misfit > before + SAME_OPTIMUM):
            break
        changes = closer.path(refit).measured - problem.path(fit).measured
        variances = closer.noise.variance(np.ones(1))[: changes.shape[1]] + 1e-8
        moved = (changes**2 / variances).sum()
        problem, fit = closer, refit
        if moved < (0.01 if is_reweighted else 1.0) or abs(fit.misfit - before) < 0.01:
            break
        before = fit.misfit
    return Fitted(problem, fit)
