"""Fitting a system's constants and starts to the raw data, by multiple shooting.

*Slack* is how far a run may drift from the model over its length, in standard deviations of the noise.
With much of it the fit sees short segments, and even a poor or chaotic model converges. With little
it sees whole runs.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from skodesr._compiled import Array
from skodesr._data.runs import Runs
from skodesr._expressions.program import Program, run, to_program
from skodesr._expressions.tree import System, with_constants
from skodesr._fitting.noise import RESOLUTION, Noise, independent_share
from skodesr._fitting.segments import Segments, descend, information
from skodesr._fitting.uncertainty import invert

WHOLE_RUNS = 0.02  # a slack so small that each run is one piece
SHORT_STRETCHES = 0.5  # above this slack, a fit says little about whole runs
_STEPS = 8  # per segment
_MOST_SUBSTEPS = 12  # on average; a sudden start may take five times as many


class Fit(NamedTuple):
    system: System
    states: Array  # (steps + 1, states, segments)
    errors: Array  # (states,): weighted squares, infinite if the system cannot be integrated
    sharpness: float = 0.0  # half the log determinant of the starts' precision


def least_substeps(runs: Runs, total: int = 80) -> Array:
    """Steps from each point's predecessor to it: none longer than is typical, and `total` or more in all."""
    return np.asarray(np.ceil(0.75 * runs.steps * max(1.0, total / runs.steps.sum())), np.int64)


def substeps_for(system: System, path: Runs, noise: Noise) -> Array:
    """Enough steps to keep the error of integration well below the noise, near the states of `path`."""
    n, program, nudge = path.n_states, to_program(system), 1e-6
    points = path.variables
    rates = run(program, points)
    jacobian = (
        np.stack([run(program, points + nudge * unit[:, None]) - rates for unit in np.eye(n, len(points))]).T
        / nudge
    )
    jacobian = np.clip(np.nan_to_num(jacobian), -1e6, 1e6)
    # The norm of a power of the Jacobian is close to its fastest rate, and cheaper than eigenvalues.
    speed = (np.linalg.matrix_power(jacobian, 4) ** 2).sum(axis=(1, 2)) ** 0.125
    speed = np.maximum(speed, np.roll(speed, 1))
    longest = min(0.8, 1.6 * (noise.variance(np.ones(n)).min() + RESOLUTION**2) ** 0.125)
    least = least_substeps(path)
    wanted = np.ceil(speed * path.steps * path.step / longest)
    wanted = np.clip(wanted, least, 5 * _MOST_SUBSTEPS * least)
    if wanted.sum() > _MOST_SUBSTEPS * least.sum():
        wanted = np.minimum(wanted, _MOST_SUBSTEPS * least)
    return np.asarray(wanted, np.int64)


class Shooter:
    """Runs laid out as segments. `guess` holds an estimate of the true state at each of their points."""

    def __init__(self, runs: Runs, guess: Runs, noise: Noise, slack: float, substeps: Array) -> None:
        self.runs, self.noise, self.slack, self.substeps = runs, noise, slack, substeps
        times, nodes, lanes, estimates, inputs, first_lanes = [], [], [], [], [], [0]
        for part in runs.parts:
            t, position = runs.t[part], np.cumsum(substeps[part])
            n_lanes = -(-position[-1] // _STEPS)
            grid = np.arange(_STEPS + 1)[:, None] + _STEPS * np.arange(n_lanes)
            position, distinct, inverse = np.unique(position, return_index=True, return_inverse=True)
            times.append(np.interp(grid, position, t[distinct]))
            estimates.append(_interpolate(t[distinct], guess.x[part][distinct], times[-1]))
            known = [np.interp(times[-1], t[distinct], u) for u in runs.u[part][distinct].T]
            inputs.append(np.reshape(known, (-1, *grid.shape)).transpose(1, 0, 2))
            lane = np.maximum(position[inverse] - 1, 0) // _STEPS
            nodes.append(position[inverse] - _STEPS * lane)
            lanes.append(first_lanes[-1] + lane)
            first_lanes.append(first_lanes[-1] + n_lanes)
        where: Any = (np.concatenate(nodes), slice(None), np.concatenate(lanes))
        self._where = where
        self.run_of_segment = np.repeat(np.arange(len(runs)), np.diff(first_lanes))
        self.guess = np.ascontiguousarray(np.concatenate(estimates, axis=1).transpose(0, 2, 1))

        # Replicates at one time become their weighted mean, and their scatter a constant.
        seen, x = np.isfinite(runs.x), np.nan_to_num(runs.x)
        precision = seen / (noise.variance(guess.x) + RESOLUTION**2)
        total, targets = np.zeros_like(self.guess), np.zeros_like(self.guess)
        np.add.at(total, where, precision)
        np.add.at(targets, where, precision * x)
        targets /= np.maximum(total, 1e-300)
        self.counts = seen.sum(axis=0)
        self.floor = (precision * ((x - targets[self._where]) ** 2 + RESOLUTION**2)).sum(axis=0)

        sizes = np.ascontiguousarray(np.diff(np.concatenate(times, axis=1), axis=0))
        variance = noise.variance(self.guess.transpose(0, 2, 1)).mean(axis=0).T + RESOLUTION**2
        duration = runs.t[runs.bounds[1:] - 1][self.run_of_segment]
        links = np.ascontiguousarray(1 / (slack * np.sqrt(variance * (sizes.sum(axis=0) / duration + 1e-6))))
        links[:, np.array(first_lanes[1:]) - 1] = 0.0
        self.segments = Segments(
            sizes, targets, np.sqrt(total), links, np.array(np.concatenate(inputs, 2), order="C")
        )
        self._log_weights = 0.5 * np.log(precision[seen]).sum() + np.log(links[links > 0]).sum()

    def at_slack(self, slack: float) -> "Shooter":
        other, links = copy.copy(self), self.segments.links
        other.slack, other.segments = slack, self.segments._replace(links=links * (self.slack / slack))
        other._log_weights += np.count_nonzero(links) * np.log(self.slack / slack)
        return other

    def fit(
        self,
        system: System,
        near: Fit | None = None,
        iterations: int = 20,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
        hold_constants: bool = False,
        ties: Array | None = None,
    ) -> Fit:
        """Fit from the system's present constants, and from the starts of `near` or of the guess.

        `ties` holds the only directions `(constants, directions)` in which the constants may move.
        """
        program = to_program(system)
        if hold_constants:
            program = Program(program.code, program.values, program.outputs, program.free[:0])
        starts = (self.guess if near is None else near.states)[0].copy()
        ties = np.zeros((0, 0)) if ties is None else np.array(ties, order="C")
        constants, states, errors, sharpness = descend(
            program, self.segments, starts, ties, iterations, hopeless, tolerance
        )
        if not hold_constants:
            values = iter(constants.tolist())
            system = tuple(with_constants(equation, values) for equation in system)
        return Fit(system, states, errors, sharpness)

    def misfit(self, fit: Fit) -> float:
        """The negative log likelihood in nats, up to a constant, at each state's most likely noise level.

        The starts are integrated out. Otherwise a model could gain by amplifying the slack.
        """
        counts = self.counts[: self.runs.measured.shape[1]]
        errors = (
            (fit.errors + self.floor).reshape(-1, len(counts)).sum(axis=0)
        )  # a velocity's go to its state
        deviance = counts @ np.log(errors / counts)
        return float(0.5 * deviance + fit.sharpness - self._log_weights)

    def path(self, fit: Fit) -> Runs:
        """The fitted states at the points of the runs."""
        return self.runs.with_states(fit.states[self._where])

    def unexplained(self, fit: Fit) -> float:
        """The share of a state's variance that the fit leaves, on average."""
        x, path = self.runs.measured, self.path(fit).measured
        return float(np.mean(np.nanmean((x - path) ** 2, axis=0) / (np.nanvar(x, axis=0) + 1e-6)))

    def covariance(self, fit: Fit, ties: Array | None = None) -> Array:
        """Of the constants, at the noise level that `fit` leaves. Residuals that hang together widen it."""
        precision = information(to_program(fit.system), self.segments, fit.states[0].copy())
        ties = np.eye(len(precision)) if ties is None else ties
        spare = max(self.counts.sum() - ties.shape[1] - len(self.runs) * self.runs.n_states, 1)
        level = (
            (fit.errors + self.floor).sum() / spare / independent_share(self.runs, self.path(fit), self.noise)
        )
        return np.asarray(level * ties @ invert(ties.T @ precision @ ties) @ ties.T)


def _interpolate(t: Array, x: Array, times: Array) -> Array:
    """A cubic through the points, held near their range, and on their side of zero."""
    low, high = x.min(axis=0), x.max(axis=0)
    margin = 0.1 * (high - low)
    low = np.where(low >= 0, np.maximum(low - margin, 0.5 * low), low - margin)
    return np.asarray(np.clip(CubicSpline(t, x)(times), low, high + margin))
