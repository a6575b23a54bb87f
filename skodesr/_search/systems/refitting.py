"""Carrying a fit from the problem that proposed it to another problem of the same system."""

import numpy as np

from skodesr._fitting.effects import pooled, pooled_start
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import Fitted
from skodesr._fitting.shooting import Shooting
from skodesr._search.pool import Candidate
from skodesr._search.systems.workspace import LatentWorkspace, Workspace

# The states at new points are found under these process noises in turn, or a chaotic fit would be lost.
_FLAT_LADDER = (4.0, 0.2)
_POOLED_LADDER = (30.0, 4.0, 0.5)


def has_same_points(first: Shooting, second: Shooting) -> bool:
    return first.data.t is second.data.t or np.array_equal(first.data.t, second.data.t)


def has_same_values(first: Shooting, second: Shooting) -> bool:
    if first.data.x is second.data.x:
        return True
    return has_same_points(first, second) and np.array_equal(
        first.data.measured, second.data.measured, equal_nan=True
    )


def as_start(candidate: Candidate, problem: Shooting) -> Fit:
    """Return a candidate as a start in a `problem`, with states at that problem's points."""
    fit = candidate.fit
    if has_same_points(candidate.problem, problem):
        return fit._replace(level=1.0, misfit=np.inf)
    if fit.population.is_flat:
        start = fit.unfitted()
        for process_noise in _FLAT_LADDER:
            if process_noise > problem.process_noise:
                looser = problem.with_process_noise(process_noise).fit(start._replace(level=1.0))
                start = looser if looser.misfit < np.inf else start
        return problem.on_grid(start)._replace(level=1.0, misfit=np.inf)

    first = pooled_start(problem, fit.model, fit.solution)
    n_effects = len(fit.population.spreads)
    states = np.pad(first.states[:, : len(fit.model.equations)], ((0, 0), (0, n_effects), (0, 0)))
    start = fit._replace(states=states, rows=first.rows, level=1.0, misfit=np.inf)
    if not problem.is_stable(start):
        problem = problem.around(start, problem.process_noise)
    for process_noise in _POOLED_LADDER:
        looser = problem.with_process_noise(process_noise).fit_states(start, tolerance=1.0)
        if looser.misfit < np.inf:
            start = looser._replace(level=1.0, misfit=np.inf)
    return start


def on_own_problem(problem: Shooting, start: Fit, process_noise: float, tolerance: float = 0.01) -> Fitted:
    """Fit a start to the values of a `problem`, with the noise that it leaves itself and steps that suit it."""
    own = problem.around(start, process_noise)
    return Fitted(own, own.fit(start.unfitted(), 60, 8, tolerance=tolerance))


def on_same_values(candidate: Candidate, problem: Shooting, workspace: Workspace) -> Candidate:
    """Return a candidate as fitted to the values of a `problem`, and under the workspace's prior on the starts."""
    must_pool = isinstance(workspace, LatentWorkspace) and candidate.fit.population.is_flat
    if not must_pool and has_same_values(candidate.problem, problem):
        return candidate
    start = as_start(candidate, problem)
    if must_pool:
        start = pooled(start)
    own, fit = on_own_problem(problem, start, candidate.problem.process_noise)
    return Candidate(np.inf, fit, own, candidate.sources)
