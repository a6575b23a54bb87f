"""A fitted system's trajectory through one run: that run's own start and effects, from the values that it has.

They are drawn toward those of the population, unless its prior is flat. All constants stay as they are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ZERO, number
from skodesr._fitting.fit import Fit
from skodesr._fitting.grid import STEPS
from skodesr._fitting.integrator import integrate
from skodesr._fitting.multistart import Fitted
from skodesr._fitting.noise import STATE_RESOLUTION, Noise
from skodesr._fitting.rough import rough_path
from skodesr._fitting.scores import squared_error
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.dynamics import Dynamics
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

_LADDER = (30.0, 3.0, 0.3, 0.01)  # The process noises of the fits, from loose to nearly whole runs.
_UNUSUAL = 3.0  # A start far from all of the population's must fit better by so many nats.
# A gap below this share of a state's size is rounding, even to the run of a chaotic system.
_SHADOWING = 1e-4
_FITTED_POINTS = 2000  # So many points from the beginning of a run are plenty to fix its start.
_STEP_VARIANCE = 1e-6  # The steps are fine enough for noise of this variance.


class Individual(NamedTuple):
    """What is particular to one run, in the user's units."""

    # The states at the `times`, from which its trajectory goes on. There is one row, unless the run is chaotic.
    anchors: Array
    times: Array
    effects: Array


def typical_start(model: Model, population: Population, values: Array, known: Array, inputs: Array) -> Array:
    """`known` `(states,)`, with its blanks filled. `values` are those of the model's constants."""
    is_blank = np.isnan(known)
    start = np.where(is_blank, population.centres, known)
    if not model.start_formulas:
        return start
    formulas = Model(tuple(model.start_formulas.get(i, ZERO) for i in range(len(start))), ())
    written = formulas.written_out((), list(map(number, values)))
    added = evaluate(written, np.append(start, inputs)[:, None])[:, 0]
    return np.asarray(start + is_blank * added)


def trajectory(dynamics: Dynamics, own: Individual, run: Dataset, sizes: Array, t: Array) -> Array:
    """The states at sorted times, each from the last anchor before it, or else backward from the first."""
    inputs = run.schedule(0)
    collections = run.collection_times(0)
    # With doses, a time just before the run's first one stands for the rows above a dose at that time.
    is_early = (t < own.times[0]) & bool(run.doses)
    t = np.where(is_early, own.times[0], t)

    pieces = np.searchsorted(own.times, t, "right") - 1
    states = np.empty((len(t), own.anchors.shape[1]))
    for piece in np.unique(pieces).tolist():
        rows = np.flatnonzero(pieces == piece)
        if piece < 0:
            rows = rows[::-1]
        anchor = max(piece, 0)
        times = np.append(own.times[anchor], t[rows])
        early = np.append(False, is_early[rows])
        states[rows] = integrate(
            dynamics, own.anchors[anchor], times, sizes, 1e-9, 0.2, inputs, early, collections
        )[0][1:]
    return states


def individual(
    model: Model,
    constants: Array,
    population: Population,
    run: Dataset,
    sizes: Array,
    noise: Noise,
    stiff: bool = True,
) -> Individual:
    """All is in the user's units, and every unknown of the `model` is a named constant.

    `sizes` holds the size of each variable. Unless the model may be `stiff`, no implicit steps are taken, which
    saves compiling them for a hopeless candidate.
    """
    n = len(model.equations)
    n_effects = len(population.spreads)
    seen = np.flatnonzero(run.is_measured.any(axis=1))
    is_free = n_effects or population.scatter.any()
    if not len(seen) or not run.t[seen[-1]] or not is_free:
        start = typical_start(model, population, constants, first_values(run, population), run.u[0])
        return Individual(start[None], run.origins, np.zeros(n_effects))

    last = min(seen[-1], seen[0] + _FITTED_POINTS) if population.is_flat else seen[-1]
    head = run.with_points(np.arange(len(run.t)) <= last)
    fitter = _RunFitter(model, constants, population, head, sizes, noise, stiff)
    in_segments = fitter.in_segments()
    in_one_piece = fitter.in_one_piece(in_segments)
    if fitter.is_chaotic(in_segments, in_one_piece):
        rows = np.arange(0, len(head.t), STEPS)
        path = in_segments.problem.path(in_segments.fit).x[rows]
        return Individual(path[:, :n] * sizes[:n], run.origins + head.t[rows], path[0, n:])
    first = in_one_piece.problem.first_rows(in_one_piece.fit)[0]
    return Individual(first[None, :n] * sizes[:n], run.origins, first[n:])


def first_values(run: Dataset, population: Population) -> Array:
    """The measured values at the first time and before any dose, where the start is not known; else NaN."""
    is_opening = run.t == 0
    if run.doses:
        is_opening &= run.u[:, run.doses].any(axis=1).cumsum() == 0
    values = np.full(len(population.centres), np.nan)
    for i, column in enumerate(run.measured[is_opening].T):
        if population.scatter[i] > 0 and np.isfinite(column).any():
            values[i] = np.nanmean(column)
    return values


class _RunFitter:
    """The fits of one run, in units in which it lasts 1 and each variable is about 1."""

    def __init__(
        self,
        model: Model,
        constants: Array,
        population: Population,
        run: Dataset,
        sizes: Array,
        noise: Noise,
        stiff: bool,
    ) -> None:
        n = len(model.equations)
        m = run.n_measured
        scale = Scale(float(run.t[-1]), sizes)
        known_noise = (Likelihood(absolute=True),) * m
        self.model = replace(model, likelihoods=known_noise).rescaled(sizes.tolist(), scale.time)
        self.solution = Solution((), tuple(constants.tolist()))
        self.stiff = stiff

        data = run.rescaled(scale)
        has_velocities = self.model.velocities.keys() == {*range(m, 2 * m)}
        self.data = data.with_states(data.x[:, : 2 * m if has_velocities else m])
        additive = noise.additive / sizes[:m] ** 2
        self.noise = Noise(
            np.resize(additive, self.data.n_states), np.resize(noise.relative, self.data.n_states)
        )

        self.rough = rough_path(self.data, self.model.velocities)[0].x
        centres = population.centres / sizes[:n]
        # A flat prior has no centre of its own, so there a fit begins at the run's first values.
        is_flat = np.flatnonzero(np.isinf(population.scatter[: self.data.n_states]))
        centres[is_flat] = self.rough[0, is_flat]
        self.population = population._replace(centres=centres, scatter=population.scatter / sizes[:n])
        self.dynamics = self.population.dynamics(self.model, self.solution, fixed=True)[0]

    def _integrated(self, first: Array, rtol: float) -> Array:
        sizes = np.ones(len(first))
        return integrate(self.dynamics, first, self.data.t, sizes, rtol, 0.05, self.data.schedules[0])[0]

    def _typical_path(self) -> Array:
        """That of a run with the typical start and no effects. Where it has no value, each state is 1."""
        n = len(self.model.equations)
        constants = np.array(self.solution.constants)
        start = typical_start(self.model, self.population, constants, np.full(n, np.nan), self.data.u[0])
        first = np.append(start, np.zeros(len(self.population.spreads)))
        path = self._integrated(first, 1e-5)
        path[0] = first
        return np.where(np.isfinite(path), path, np.append(np.ones(n), first[n:]))

    def _problem(self, path: Array, process_noise: float) -> Shooting:
        """With the noise around a `path` of all states and effects, and steps that suit it."""
        data = self.data
        guess = path[:, : data.n_states]
        sigma = np.sqrt(self.noise.variance(guess) + STATE_RESOLUTION**2)[:, : data.n_measured]
        step_noise = Noise(np.full(path.shape[1], _STEP_VARIANCE), np.zeros(path.shape[1]))
        steps = Steps.enough([self.dynamics.rates], data.with_states(path), step_noise, self.stiff)
        steps = steps._replace(counts=np.maximum(steps.counts, Steps.for_hidden(data).counts))
        weighed = replace(data, sigma=sigma)
        return Shooting(
            self.model.likelihoods, weighed, data.with_states(guess), self.noise, process_noise, steps
        )

    def _down_the_ladder(
        self, problem: Shooting, path: Array, population: Population, ladder: tuple[float, ...]
    ) -> Fit:
        rows = problem.grid.rows
        states = np.stack([np.interp(rows, np.arange(len(path)), column) for column in path.T], axis=1)
        start = fit = Fit(self.model, self.solution, population, states, rows)
        for process_noise in ladder:
            fit = problem.with_process_noise(process_noise).fit_states(start._replace(level=1.0), 40, 1e-3)
            if fit.misfit < np.inf:
                start = fit
        return fit

    def in_segments(self) -> Fitted:
        """The better of two fits: from the typical path, and from the run's own values under a wider prior."""
        typical = self._typical_path()
        rough = typical.copy()
        has_values = np.isfinite(self.data.measured).any(axis=0)
        columns = np.flatnonzero(np.resize(has_values, self.data.n_states))
        rough[:, columns] = self.rough[:, columns]
        problem = self._problem(rough, _LADDER[-1])

        population = self.population
        usual = self._down_the_ladder(problem, typical, population, _LADDER[-1:])
        if population.is_flat:
            from_values = self._down_the_ladder(problem, rough, population, _LADDER)
            return Fitted(problem, min(usual, from_values, key=lambda fit: fit.misfit))

        wider = np.where(population.scatter > 0, np.maximum(3 * population.scatter, 1), 0)
        unusual = self._down_the_ladder(problem, rough, population._replace(scatter=wider), _LADDER)
        drawn_back = problem.fit_states(unusual._replace(population=population, level=1.0), 40, 1e-3)
        best = min(usual, drawn_back, key=lambda fit: fit.misfit)
        return Fitted(problem, unusual if unusual.misfit + _UNUSUAL < best.misfit else best)

    def in_one_piece(self, in_segments: Fitted) -> Fitted:
        """Without any process noise, as the run is then predicted; and with the noise around the first fit."""
        if in_segments.fit.misfit == np.inf:
            return in_segments
        problem = self._problem(in_segments.problem.path(in_segments.fit).x, 0.0)
        fit = problem.fit_states(in_segments.fit._replace(level=1.0), 20, 1e-4)
        return Fitted(problem, fit) if fit.misfit < np.inf else in_segments

    def is_chaotic(self, in_segments: Fitted, in_one_piece: Fitted) -> bool:
        """Whether rounding grows until no one start follows the run, although segments without gaps do."""
        problem, fit = in_segments
        if self.data.doses or self.model.outputs or fit.misfit == np.inf:
            return False
        gaps = fit.states[-1, :, :-1] - fit.states[0, :, 1:]
        if not (np.abs(gaps) < _SHADOWING).all():
            return False
        roots = 1 / problem.data.sigma

        def error(path: Array) -> float:
            return squared_error(roots * self.data.measured, roots * path[:, : self.data.n_measured])

        whole_path = self._integrated(in_one_piece.problem.first_rows(in_one_piece.fit)[0], 1e-9)
        return not error(whole_path) <= 4 * error(problem.path(fit).x) + 1
