"""Fitting a model's unknowns and its runs' starts to the raw data, by multiple shooting.

Each run is cut into short segments, and segment j has a start s_j of its own. With x(t; s, c) the solution for
the constants c, the fit minimises

    E = Σ_points w (y - x(t; s_j, c))² + Σ_segments |s_j+1 - x(end of j; s_j, c)|² / (q² σ² τ_j)

where w is a point's precision, σ² the noise variance and τ_j the segment's share of its run. This is Bock's
method (Bock and Plitt 1984; Peifer and Timmer 2007, IET Syst. Biol. 1), with the gaps as residuals rather than as
constraints. So q is *process noise*: how far a run may drift from the model over its length, in standard
deviations of the noise. With much of it, even a poor or chaotic model converges. With little, whole runs count.

The *misfit* is minus the log likelihood, with the starts integrated out by Laplace's approximation:

    Σ_states ½ n log(E / n) + ½ log det(∂²E / 2 ∂s²) - Σ log(weights)

Without the determinant, a model could gain by amplifying the process noise.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.schedule import Schedule
from skodesr._expressions.program import to_program
from skodesr._expressions.tree import System
from skodesr._fitting.noise import RESOLUTION, Noise, independent_share
from skodesr._fitting.segments import FREE, Freedom, Segments, descend, information
from skodesr._fitting.stepping import Steps
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.model import Model, Solution

WHOLE_RUNS = 0.02  # a process noise so small that each run is one piece
SHORT_STRETCHES = 0.5  # above this process noise, a fit says little about whole runs
_STEPS = 8  # per segment
_NEWTON_TOLERANCE = 1e-5  # one more iteration follows, which squares it


class Fit(NamedTuple):
    solution: Solution
    system: System  # as `Model.assembled` gives it
    states: Array  # (steps + 1, states, segments)
    errors: Array  # (states,): weighted squares, infinite if the system cannot be integrated
    sharpness: float = 0.0  # half the log determinant of the starts' precision

    @property
    def fillings(self) -> System:
        return self.solution.fillings


class Shooting:
    """A model's data, laid out as segments. `guess` holds an estimate of the true state at each point."""

    def __init__(
        self, model: Model, data: Dataset, guess: Dataset, noise: Noise, process_noise: float, steps: Steps
    ) -> None:
        self.model, self.data, self.noise, self.process_noise, self.steps = (
            model,
            data,
            noise,
            process_noise,
            steps,
        )
        self.newton = _NEWTON_TOLERANCE if steps.implicit else None
        times, nodes, lanes, estimates, inputs, first_lanes = [], [], [], [], [], [0]
        for part in data.parts:
            t, position = data.t[part], np.cumsum(steps.counts[part])
            n_lanes = -(-position[-1] // _STEPS)
            grid = np.arange(_STEPS + 1)[:, None] + _STEPS * np.arange(n_lanes)
            position, distinct, inverse = np.unique(position, return_index=True, return_inverse=True)
            times.append(np.interp(grid, position, t[distinct]))
            estimates.append(_interpolate(t, guess.x[part], times[-1], data.pace[part.start] == data.step))
            # Counted in steps, even the two sides of an input's step lie apart.
            schedule = Schedule(position, data.u[part][distinct])
            inputs.append(schedule.at(grid.ravel()).reshape(*grid.shape, data.u.shape[1]).transpose(0, 2, 1))
            lane = np.maximum(position[inverse] - 1, 0) // _STEPS
            nodes.append(position[inverse] - _STEPS * lane)
            lanes.append(first_lanes[-1] + lane)
            first_lanes.append(first_lanes[-1] + n_lanes)
        where: Any = (np.concatenate(nodes), slice(None), np.concatenate(lanes))
        self._where = where
        self.run_of_segment = np.repeat(np.arange(len(data)), np.diff(first_lanes))
        self.guess = np.ascontiguousarray(np.concatenate(estimates, axis=1).transpose(0, 2, 1))
        targets, precision = self._observe(guess)

        sizes = np.ascontiguousarray(np.diff(np.concatenate(times, axis=1), axis=0))
        variance = noise.variance(self.guess.transpose(0, 2, 1)).mean(axis=0).T + RESOLUTION**2
        share = sizes.sum(axis=0) / data.durations[self.run_of_segment] + 1e-6
        links = np.ascontiguousarray(1 / (process_noise * np.sqrt(variance * share)))
        links[:, np.array(first_lanes[1:]) - 1] = 0.0
        self.segments = Segments(
            sizes, targets, np.sqrt(precision), links, np.array(np.concatenate(inputs, 2), order="C")
        )
        self._log_weights += np.log(links[links > 0]).sum()

    def _observe(self, guess: Dataset) -> tuple[Array, Array]:
        """The working target and precision at each node. Replicates become their mean, and their scatter a constant."""
        data, self._log_weights = self.data, 0.0
        self._seen, self._variances = np.isfinite(data.x), self.noise.variance(guess.x) + RESOLUTION**2
        self._working, self._precision = np.zeros((2, *data.x.shape))
        unresolved = np.zeros(data.x.shape)
        for i, likelihood in enumerate(self.model.likelihoods):
            seen, variances = self._seen[:, i], self._variances[:, i]
            if likelihood.absolute:
                variances[:] = data.sigma[:, i] ** 2
            elif likelihood.kind == "relative":
                variances[:] = self.noise.relative[i] + RESOLUTION**2
            y = data.x[seen, i]
            self._working[seen, i], self._precision[seen, i] = likelihood.working(
                y, guess.x[seen, i], variances[seen]
            )
            self._log_weights += likelihood.log_weights(y, variances[seen])
            if not likelihood.absolute and likelihood.kind != "poisson":
                unresolved[seen, i] = RESOLUTION**2 / variances[seen]
        total, targets = np.zeros_like(self.guess), np.zeros_like(self.guess)
        np.add.at(total, self._where, self._precision)
        np.add.at(targets, self._where, self._precision * self._working)
        targets /= np.maximum(total, 1e-300)
        self.counts = self._seen.sum(axis=0)
        self.floor = (self._precision * (self._working - targets[self._where]) ** 2 + unresolved).sum(axis=0)
        return targets, total

    def with_process_noise(self, process_noise: float) -> "Shooting":
        other, links, ratio = copy.copy(self), self.segments.links, self.process_noise / process_noise
        other.process_noise, other.segments = process_noise, self.segments._replace(links=links * ratio)
        other._log_weights += np.count_nonzero(links) * np.log(ratio)
        return other

    def with_model(self, model: Model) -> "Shooting":
        """For another model of the same states and likelihoods."""
        other = copy.copy(self)
        other.model = model
        return other

    def at_guess(self, solution: Solution) -> Fit:
        """Not fitted, but taken to follow the guess."""
        return Fit(solution, self.model.assembled(solution)[0], self.guess, np.zeros(self.data.n_states))

    def fit(
        self,
        solution: Solution,
        near: Fit | None = None,
        iterations: int = 20,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
    ) -> Fit:
        """Fit from the solution's present values, and from the starts of `near` or of the guess."""
        system, slots = self.model.assembled(solution)
        starts = (self.guess if near is None else near.states)[0].copy()
        freedom = self._freedom(solution, slots)
        values, states, errors, sharpness = descend(
            to_program(system), self.segments, starts, freedom, iterations, hopeless, tolerance, self.newton
        )
        if freedom is not FREE:
            unknowns = solution.unknowns
            unknowns[slots] = values
            values = unknowns
        solution = solution.with_unknowns(values)
        return Fit(solution, self.model.assembled(solution)[0], states, errors, sharpness)

    def _freedom(self, solution: Solution, slots: Array) -> Freedom:
        if self.model.is_unconstrained or not len(slots):
            return FREE
        return Freedom.of(
            self.model.directions(solution.fillings)[slots], self.model.limits(solution.fillings)[slots]
        )

    def deviances(self, fit: Fit) -> Array:
        """Of each measured state. An unmeasured one has only gaps, which count for the state that it is the rate of."""
        deviances = (fit.errors + self.floor).reshape(-1, self.data.n_measured).sum(axis=0)
        for i, likelihood in enumerate(self.model.likelihoods):
            if not likelihood.is_gaussian and np.isfinite(deviances[i]):
                seen = self._seen[:, i]
                mean = fit.states[self._where][seen, i]
                deviances[i] -= self._precision[seen, i] @ (self._working[seen, i] - mean) ** 2
                deviances[i] += likelihood.deviance(self.data.x[seen, i], mean, self._variances[seen, i])
        return np.asarray(deviances)

    def misfit(self, fit: Fit) -> float:
        """In nats, up to a constant."""
        columns = zip(
            self.model.likelihoods, self.deviances(fit).tolist(), self.counts.tolist(), strict=False
        )
        total = sum(likelihood.misfit(deviance, count) for likelihood, deviance, count in columns)
        return float(total + fit.sharpness - self._log_weights)

    def path(self, fit: Fit) -> Dataset:
        """The fitted states at the points of the data."""
        return self.data.with_states(fit.states[self._where])

    def unexplained(self, fit: Fit) -> float:
        """The share of a state's variance that the fit leaves, on average."""
        x, path = self.data.measured, self.path(fit).measured
        return float(np.mean(np.nanmean((x - path) ** 2, axis=0) / (np.nanvar(x, axis=0) + 1e-6)))

    def spare(self, fit: Fit) -> int:
        """The degrees of freedom that the constants and the starts leave."""
        spent = self.model.directions(fit.fillings).shape[1] + len(self.data) * self.data.n_states
        return max(int(self.counts.sum()) - spent, 1)

    def uncertainty(self, fit: Fit) -> Uncertainty:
        """Of the unknowns, at the noise level that `fit` leaves.

        Residuals that hang together widen it, unless the user has said what the noise is.
        """
        likelihoods, directions = self.model.likelihoods, self.model.directions(fit.fillings)
        ties = directions[self.model.assembled(fit.solution)[1]]
        precision = information(to_program(fit.system), self.segments, fit.states[0].copy(), self.newton)
        left, counts = self.spare(fit) / self.counts.sum(), self.counts[: len(likelihoods)]
        columns = zip(likelihoods, self.deviances(fit), counts, strict=True)
        level = np.average(
            [p.dispersion(d, left * n) * p.inefficiency for p, d, n in columns], weights=counts
        )
        if all(likelihood.kind == "auto" for likelihood in likelihoods):
            level /= independent_share(self.data, self.path(fit), self.noise)
        return Uncertainty.of(ties.T @ precision @ ties / level).mapped(directions)


def _interpolate(t: Array, x: Array, times: Array, even: bool) -> Array:
    """A cubic through the points, held near their range, and on their side of zero."""
    distinct = np.append(True, np.diff(t) > 0)
    low, high = x[distinct].min(axis=0), x[distinct].max(axis=0)
    margin = 0.1 * (high - low)
    low = np.where(low >= 0, np.maximum(low - margin, 0.5 * low), low - margin)
    cubic = (CubicSpline if even else PchipInterpolator)(t[distinct], x[distinct])
    return np.asarray(np.clip(cubic(times), low, high + margin))
