"""Fitting a given ODE model to runs, with or without a first guess."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import System
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.noise import Noise, denoise, noise_around
from skodesr._fitting.shooting import WHOLE_RUNS, Fit, Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution

Fitted = tuple[Shooting, Fit]

_LOOSE = 10.0  # the process noise of a first fit, at which a start that is far off still converges
_TIGHTER = (0.3,)
_MOST_STARTS = 60
_MOST_REWEIGHTINGS = 10
_SAME = 0.5  # nats within which two starts have reached one optimum
_FINALISTS, _CLOSE = 3, 30.0  # optima that are followed to whole runs, and the nats that they may trail by


def fit_flow(
    model: Model, data: Dataset, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
) -> Fitted | None:
    """The maximum of the likelihood on whole runs, for a model without holes. None if it cannot be integrated."""
    fitted: list[Fitted] = []
    for shooting, fit in first_fits(model, data, (), rng, effort, stop):
        if not (fitted and stop()):
            fitted.append(tightened(model, shooting, fit))
    return min(fitted, key=lambda pair: round(pair[0].misfit(pair[1]) / _SAME), default=None)


def first_fits(
    model: Model,
    data: Dataset,
    fillings: System,
    rng: np.random.Generator,
    effort: float,
    stop: Callable[[], bool],
) -> list[Fitted]:
    """The best few optima of the named constants, on short stretches and with plain least squares.

    Starts are tried until several agree. Two suffice if they come as close to the data as a smoother does, or
    one if it is the user's.
    """
    path, smoothed = denoise(data, model.velocities, rounds=1)
    noise = Noise(np.clip(smoothed.variance(np.ones(1)), 1e-4, 0.1), np.zeros(data.n_states))
    plain, steps = replace(model, likelihoods=(Likelihood(),) * data.n_measured), Steps.least(data).times(2)
    explicit = Shooting(plain, data, path, noise, _LOOSE, steps)
    implicit = explicit.with_implicit_steps()
    guesses = Guesses.of(model, path.variables, np.ones(data.n_states))
    fastest = data.durations.mean() / min(data.pace.min(), data.step)
    count = round(_MOST_STARTS * effort) if model.constants else 0
    guessing = any(named.guess is None for named in model.constants)
    found: list[tuple[float, float, Fitted]] = []
    for constants in [guesses.first, *guesses.draw(rng, count, fastest)]:
        solution = Solution(fillings, tuple(constants.tolist()))
        shooting = explicit if steps.are_stable(model.assembled(solution)[0], path) else implicit
        fit = shooting.fit(solution, iterations=40)
        if shooting is explicit and not steps.are_stable(fit.system, path):
            shooting, fit = implicit, implicit.fit(fit.solution, iterations=40)
        if np.isfinite(misfit := shooting.misfit(fit)):
            found.append((misfit, float(guesses.oddness(np.array(fit.solution.constants))), (shooting, fit)))
        if found:
            lowest, _, (shooting, fit) = min(found, key=lambda entry: entry[0])
            agreeing = sum(misfit < lowest + _SAME for misfit, _, _ in found)
            close = (shooting.deviances(fit) < 1.3 * shooting.counts[: data.n_measured]).all()
            if agreeing >= (1 + guessing if close else 4 + 2 * len(constants)) * max(effort, 1) or stop():
                break
    optima: list[Fitted] = []
    found = [entry for entry in found if entry[0] < min(misfit for misfit, _, _ in found) + _CLOSE]
    while found and len(optima) < _FINALISTS:
        lowest = min(misfit for misfit, _, _ in found)
        optima.append(
            min((entry for entry in found if entry[0] < lowest + _SAME), key=lambda entry: entry[1])[2]
        )
        found = [entry for entry in found if entry[0] >= lowest + 4 * _SAME]
    return optima


def tightened(model: Model, shooting: Shooting, fit: Fit) -> Fitted:
    """Refit with ever less process noise, and then with new weights until they settle."""
    data, before = shooting.data, np.inf
    reweighted = not all(likelihood.is_gaussian for likelihood in model.likelihoods)
    for process_noise in (*_TIGHTER, *[WHOLE_RUNS] * _MOST_REWEIGHTINGS):
        path, final = shooting.path(fit), process_noise == WHOLE_RUNS
        noise = noise_around(data, path, model.likelihoods)
        steps = Steps.enough([fit.system], path, noise, stiff=True).times(1 + final)
        closer = Shooting(model, data, path, noise, process_noise, steps)
        refit = closer.fit(fit.solution, iterations=60, tolerance=1e-4 if final else 0.01)
        if not np.isfinite(misfit := closer.misfit(refit)):
            break
        moved = np.abs(closer.path(refit).x - path.x) ** 2 / (noise.variance(path.x) + 1e-8)
        shooting, fit = closer, refit
        if final and (moved.sum() < (0.01 if reweighted else 1.0) or abs(misfit - before) < 0.01):
            break
        before = misfit
    return shooting, fit


def on_other_data(model: Model, data: Dataset, solution: Solution) -> Fitted | None:
    """From a solution that is nearly right."""
    path, noise = denoise(data, model.velocities)
    steps = Steps.enough([model.assembled(solution)[0]], path, noise, stiff=True)
    shooting = Shooting(
        replace(model, likelihoods=(Likelihood(),) * data.n_measured), data, path, noise, 1.0, steps
    )
    fit = shooting.fit(solution)
    return tightened(model, shooting, fit) if np.isfinite(fit.errors).all() else None
