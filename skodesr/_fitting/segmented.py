"""Runs cut into segments and weighed, as multiple shooting needs them. shooting.py has the maths."""

import copy
from typing import NamedTuple, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.program import evaluate
from skodesr._fitting.banded import Segments, StartPrior
from skodesr._fitting.fit import Fit
from skodesr._fitting.grid import Grid
from skodesr._fitting.grid_dosing import GridDosing
from skodesr._fitting.noise import STATE_RESOLUTION, Noise
from skodesr._fitting.observations import Observations
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Likelihood

_EFFECT_LINK = 1e5  # The weight of a change in an effect, which must be the same along its run.
_NEWTON_TOLERANCE = 1e-5  # One more iteration follows, which squares it.


class Arrangement(NamedTuple):
    """The least-squares problem of one fit, with rows for its own hidden states, effects and priors."""

    segments: Segments
    prior: StartPrior
    starts: Array  # (states + effects, segments); at a run's first segment, the offset from its start formula
    log_weights: float  # of those further rows


class SegmentedRuns:
    """Rescaled runs. `guess` holds an estimate of the true state at each point.

    The data have a column for each measured state, and at order 2 for each velocity. A fit may have further states.
    Without process noise, each run is one segment.
    """

    def __init__(
        self,
        likelihoods: tuple[Likelihood, ...],
        data: Dataset,
        guess: Dataset,
        noise: Noise,
        process_noise: float,
        steps: Steps,
    ) -> None:
        self.likelihoods = likelihoods
        self.data = data
        self.guess = guess
        self.noise = noise
        self.process_noise = process_noise
        self.steps = steps
        self.grid = grid = Grid.of(data, guess.x, steps.counts, whole=not process_noise)
        self.dosing = GridDosing(data, grid)
        self.firsts = grid.firsts[:-1].copy()
        self.observations = observations = Observations(likelihoods, data, guess.x, noise, grid)
        self.counts = observations.counts

        self._run_shares = grid.sizes.sum(axis=0) / data.durations[grid.run_of_segment]
        variances = noise.variance(grid.guess.transpose(0, 2, 1)).mean(axis=0).T + STATE_RESOLUTION**2
        drifts = (process_noise or 1.0) * np.sqrt(variances * (self._run_shares + 1e-6))
        links = np.ascontiguousarray(1 / drifts)
        links[:, grid.firsts[1:] - 1] = 0.0
        weights = np.sqrt(observations.node_precision)
        self.segments = Segments(
            grid.sizes, observations.node_targets, weights, links, grid.inputs, self.firsts
        )
        self.log_weights = observations.log_weights + np.log(links[links > 0]).sum()

    @property
    def newton(self) -> float | None:
        """The tolerance of implicit steps, or None for explicit ones."""
        return _NEWTON_TOLERANCE if self.steps.implicit else None

    def with_process_noise(self, process_noise: float) -> Self:
        ratio = self.process_noise / process_noise
        links = self.segments.links
        other = copy.copy(self)
        other.process_noise = process_noise
        other.segments = self.segments._replace(links=links * ratio)
        other.log_weights += np.count_nonzero(links) * np.log(ratio)
        return other

    def with_implicit_steps(self) -> Self:
        other = copy.copy(self)
        other.steps = self.steps._replace(implicit=True)
        return other

    def has_hidden_states(self, fit: Fit) -> bool:
        return len(fit.model.equations) > self.data.n_states

    def on_grid(self, fit: Fit) -> Fit:
        """With its states at the nodes of this grid. Its own grid must lay out the same points."""
        if fit.states.size and fit.rows is self.grid.rows:
            return fit
        if not fit.states.size or fit.population.is_flat:
            return fit._replace(states=self.grid.guess, rows=self.grid.rows)
        old_rows = fit.rows.T.ravel()
        states = [
            np.interp(self.grid.rows, old_rows, state.T.ravel()) for state in fit.states.transpose(1, 0, 2)
        ]
        return fit._replace(states=np.stack(states, axis=1), rows=self.grid.rows)

    def path(self, fit: Fit) -> Dataset:
        """The states and the effects at the points of the data."""
        return self.data.with_states(self.on_grid(fit).states[self.grid.where])

    def first_rows(self, fit: Fit) -> Array:
        """Each run's start and effects, `(runs, states + effects)`."""
        return np.asarray(self.path(fit).x[self.data.bounds[:-1]])

    def arranged(self, fit: Fit) -> Arrangement:
        """For a fit on this grid."""
        population = fit.population
        segments, log_links = self._with_latent_rows(fit)
        centres = np.append(population.centres, np.zeros(len(population.spreads)))
        deviations = np.append(population.scatter, population.spreads)
        is_known = deviations == 0
        weights = np.sqrt(fit.level) / np.where(is_known, 1.0, deviations)
        # Process noise would swamp any greater weight of a known start.
        weights[is_known] = 1e6 if self.process_noise else 1e20
        log_priors = len(self.data) * np.log(weights[weights > 0]).sum()

        starts = self._offsets(fit, is_known)
        if is_known.any():
            starts[np.ix_(is_known, self.firsts)] = centres[is_known, None]
        return Arrangement(segments, StartPrior(centres, weights), starts, float(log_links + log_priors))

    def _offsets(self, fit: Fit, is_known: Array) -> Array:
        """The start of each segment, less any start formula that is still to be added to it."""
        starts = fit.states[0].copy()
        formulas = {i: formula for i, formula in fit.dynamics[0].start_formulas.items() if not is_known[i]}
        if formulas:
            points = np.vstack([starts[:, self.firsts], self.segments.inputs[0][:, self.firsts]])
            starts[np.ix_(np.array([*formulas]), self.firsts)] -= evaluate(list(formulas.values()), points)
        return starts

    def _with_latent_rows(self, fit: Fit) -> tuple[Segments, float]:
        """The segments with a row for each hidden state and each effect, and the logarithm of their links."""
        base = self.segments
        n_columns = self.data.n_states
        n_states = len(fit.model.equations)
        if fit.states.shape[1] == n_columns:
            return base, 0.0

        targets = np.zeros(fit.states.shape)
        weights = np.zeros(fit.states.shape)
        links = np.full(fit.states.shape[1:], _EFFECT_LINK)
        targets[:, :n_columns] = base.targets
        weights[:, :n_columns] = base.weights
        links[:n_columns] = base.links
        if n_states > n_columns and self.process_noise:
            links[n_columns:n_states] = 1 / self._hidden_drifts(fit)
        links[:, self.grid.firsts[1:] - 1] = 0.0
        own_links = links[n_columns:]
        return base._replace(targets=targets, weights=weights, links=links), np.log(
            own_links[own_links > 0]
        ).sum()

    def _hidden_drifts(self, fit: Fit) -> Array:
        """The process noise of each hidden state in each segment. It is as large, for its size, as a measured one's."""
        hidden = slice(self.data.n_states, len(fit.model.equations))
        squares = fit.states[-1, hidden] ** 2
        typical = squares.mean(axis=1, keepdims=True) + fit.population.scatter[hidden, None] ** 2
        level = self.noise.variance(np.ones(1)).mean() + STATE_RESOLUTION**2
        variances = level * (squares + 0.3 * typical + 1e-8)
        return np.asarray(self.process_noise * np.sqrt(variances * (self._run_shares + 1e-3)))
