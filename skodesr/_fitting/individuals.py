"""One run's own start and constants, from the values that it has, drawn toward those of the population."""

from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ZERO, number
from skodesr._fitting.effects import anchored, rough_path
from skodesr._fitting.fit import Fit
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import RESOLUTION, Noise
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

_UNUSUAL = 3.0  # nats by which a start far from all of the population's must fit better
_LADDER = (30.0, 3.0, 0.3, 0.01)


def typical_start(model: Model, population: Population, values: Array, known: Array, inputs: Array) -> Array:
    """`known` `(states,)`, with its blanks filled. `values` are those of the model's constants."""
    start = np.where(np.isnan(known), population.centres, known)
    onsets = Model(tuple(model.onsets.get(i, ZERO) for i in range(len(start))), ())
    written = onsets.written_out((), list(map(number, values)))
    return np.asarray(start + np.isnan(known) * evaluate(written, np.append(start, inputs)[:, None])[:, 0])


def individual(
    model: Model,
    unknowns: Array,
    population: Population,
    run: Dataset,
    sizes: Array,
    noise: Noise,
    whole: bool,
) -> tuple[Array, Array]:
    """The start and the effects. All is in the user's units, and every unknown is a named constant of `model`.

    If `whole`, the last fit is of the run in one piece, as it is then predicted.
    """
    n, m, seen = len(model.equations), run.n_measured, np.flatnonzero(run.is_measured.any(axis=1))
    blank = np.full(n, np.nan)
    if not len(seen):
        return typical_start(model, population, unknowns, blank, run.u[0]), np.zeros(len(population.spreads))
    head = run.with_points(np.arange(len(run.t)) <= seen[-1])
    if not head.t[-1]:  # only the start was seen
        blank[:m] = np.where(
            population.scatter[:m] > 0,
            np.fmax.reduce(
                head.measured[head.u.any(axis=1).cumsum() == 0] if head.doses else head.measured,
                initial=np.nan,
            ),
            np.nan,
        )
        return typical_start(model, population, unknowns, blank, run.u[0]), np.zeros(len(population.spreads))
    scale = Scale(float(head.t[-1]), sizes)
    data = anchored(head.rescaled(scale))
    known_noise = (Likelihood(absolute=True),) * m
    model = replace(model, likelihoods=known_noise).rescaled(sizes.tolist(), scale.time)
    population = population._replace(
        centres=population.centres / sizes[:n], scatter=population.scatter / sizes[:n]
    )
    noise = Noise(noise.additive / sizes[:m] ** 2, noise.relative)
    solution = Solution((), tuple(unknowns.tolist()))
    flow = population.flow(model, solution, data.u.shape[1], fixed=True)[0]
    first = np.append(population.centres + population.lifts(model), np.zeros(len(population.spreads)))
    usual = integrate(
        flow, first, data.t, np.ones(len(first)), 1e-5, 0.05, data.schedules[0]._replace(period=None)
    )[0]
    usual = np.where(np.isfinite(usual), usual, np.append(np.ones(n), first[n:]))
    rough = np.hstack(
        [np.where(np.isfinite(data.x).any(axis=0), rough_path(data)[0].x, usual[:, :m]), usual[:, m:]]
    )

    def laid(path: Array, process_noise: float = _LADDER[-1]) -> Shooting:
        sigma = np.sqrt(noise.variance(path[:, :m]) + RESOLUTION**2)
        steps = Steps.enough(
            [flow], data.with_states(path), Noise(*np.outer([1e-6, 0], np.ones(len(first)))), stiff=True
        )
        steps = steps._replace(counts=np.maximum(steps.counts, Steps.for_hidden(data).counts))
        return Shooting(
            model, replace(data, sigma=sigma), data.with_states(path[:, :m]), noise, process_noise, steps
        )

    shooting, found = laid(rough), []
    wide = population._replace(
        scatter=np.where(population.scatter > 0, np.maximum(3 * population.scatter, 1), 0)
    )
    for path, prior, ladder in ((usual, population, _LADDER[-1:]), (rough, wide, _LADDER)):
        states = np.stack([np.interp(shooting.grid.rows, np.arange(len(path)), x) for x in path.T], axis=1)
        states[0, :, 0] = first
        fit = Fit(model, solution, prior, states, shooting.grid.rows)
        for process_noise in ladder:
            fitted = shooting.with_process_noise(process_noise).fit(
                fit._replace(level=1.0), 40, tolerance=1e-3, fixed=True
            )
            fit = fitted if np.isfinite(fitted.misfit) else fit
        found.append(fitted._replace(misfit=fitted.misfit + _UNUSUAL * (prior is wide)))
    found.append(shooting.fit(found[-1]._replace(population=population), 40, tolerance=1e-3, fixed=True))
    best = min(found, key=lambda fit: fit.misfit)
    if np.isfinite(best.misfit):  # with the noise around the fit
        closer = laid(shooting.path(best).x, 0.0 if whole else _LADDER[-1])
        if np.isfinite((refit := closer.fit(best, 20, tolerance=1e-4, fixed=True)).misfit):
            shooting, best = closer, refit
    row = shooting.first_rows(best)[0]
    return row[:n] * sizes[:n], row[n:]
