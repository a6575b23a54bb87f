"""A stored answer as a fit to its runs again, around which the likelihood can be explored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from skodesr._compiled import Array
from skodesr._data.dataset import Scale
from skodesr._data.layout import Layout
from skodesr._data.trajectories import Trajectory
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.runs import follow
from skodesr._expressions.operators import NUMBER
from skodesr._expressions.tree import ZERO, constant, map_leaves
from skodesr._fitting import effects
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import in_one_piece
from skodesr._fitting.noise import Noise
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import LIKELIHOODS
from skodesr._model.model import Solution
from skodesr._model.population import Population


def refitted(
    answer: Answer, layout: Layout, trajectories: Sequence[Trajectory], noise: Noise
) -> tuple[Shooting, Fit, Array]:
    """With its constants, and any typical starts, as named unknowns; and the directions in which those may move."""
    population, sizes, n = answer.population, answer.sizes, len(answer.model.equations)
    data = layout.dataset(trajectories, population is not None)
    data = data.with_runs(np.flatnonzero(data.durations > 0))
    runs = follow(answer, layout, [trajectories[k] for k in data.numbers], noise)
    names = answer.findings.likelihoods or ("auto",) * data.n_measured
    likelihoods = tuple(
        LIKELIHOODS[kind].of(values, name in layout.sigma)
        for kind, values, name in zip(names, data.measured.T, layout.states, strict=True)
    )
    scale = Scale(float(data.durations.mean()), sizes)
    model = replace(answer.parametrised, likelihoods=likelihoods).rescaled(sizes.tolist(), scale.time)
    solution, data = Solution((), tuple(answer.solution.unknowns.tolist())), data.rescaled(scale)
    if population is None:
        population = Population.alike(model, solution)
    else:
        data, found = effects.anchored(data), {i: e for i, e in model.onsets.items() if i not in model.starts}
        freed = [
            map_leaves(found.get(i, ZERO), lambda e: constant(e.value) if e.op == NUMBER and e.value else e)
            for i in range(n)
        ]
        model = replace(model, onsets={i: e for i, e in model.onsets.items() if i not in found})
        population = population._replace(
            centres=population.centres / sizes[:n],
            scatter=population.scatter / sizes[:n],
            onsets=tuple(freed),
        )
    pieces = zip(runs, data.parts, data.origins, strict=True)
    path = np.vstack(
        [
            np.hstack(
                [
                    run.at(origin + scale.time * data.t[part]) / sizes[:n],
                    np.tile(run.effects, (part.stop - part.start, 1)),
                ]
            )
            for run, part, origin in pieces
        ]
    )
    if not np.isfinite(path).all():
        raise ValueError("The model has no solution through some of these runs, so it has no profile there.")
    rough = Noise(np.full(data.n_states, 0.01), np.zeros(data.n_states))
    shooting = Shooting(
        model, data, data.with_states(path[:, : data.n_states]), rough, 1.0, Steps.least(data)
    )
    states = np.stack([np.interp(shooting.grid.rows, np.arange(len(path)), x) for x in path.T], axis=1)
    fit = Fit(model, solution, population, states, shooting.grid.rows)
    kept = Noise(noise.additive / sizes[: data.n_measured] ** 2, noise.relative)
    for _ in range(2):
        shooting = shooting.around(fit, shooting.whole_runs, precise=True, kept=kept)
        fit = shooting.held(fit.unfitted())
    if fit.misfit < np.inf:
        shooting = shooting.with_outliers_judged(fit, suspecting=True) or shooting
        shooting, fit = in_one_piece(shooting, shooting.held(fit.unfitted()))
    if shooting.anchored and fit.misfit < np.inf:
        fit = effects.with_free_centres(shooting, fit)[0]
    tied = _ties(answer)
    further = np.eye(len(fit.unknowns))[:, len(tied) :]
    return shooting, fit, np.hstack([np.pad(tied, ((0, further.shape[1]), (0, 0))), further])


def _ties(answer: Answer) -> Array:
    """A conserved total or a hidden state's unit ties constants, which shows as a direction without variance."""
    known, basis = (
        np.flatnonzero(np.isfinite(answer.errors) & (answer.errors > 0)),
        np.eye(len(answer.errors)),
    )
    if not answer.model.holes or not len(known):
        return basis
    errors = answer.errors[known]
    correlations = answer.covariance[np.ix_(known, known)] / errors / errors[:, None]
    factor, order = qr(correlations, mode="r", pivoting=True)
    free = order[np.abs(factor.diagonal()) > 1e-13]
    tied = np.linalg.solve(correlations[np.ix_(free, free)], correlations[free]).T.round(6)
    return np.hstack([basis[:, known] @ (tied * errors[:, None]), basis[:, np.isinf(answer.errors)]])
