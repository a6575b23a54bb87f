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
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.program import to_program
from skodesr._expressions.tree import System
from skodesr._fitting.discrepancy import smoothness_gain
from skodesr._fitting.grid import Grid
from skodesr._fitting.noise import RESOLUTION, Noise, independent_share
from skodesr._fitting.segments import FREE, Freedom, Segments, descend, information
from skodesr._fitting.stepping import Steps
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.model import Model, Solution

WHOLE_RUNS = 0.02  # a process noise so small that each run is one piece
SHORT_STRETCHES = 0.5  # above this process noise, a fit says little about whole runs
_LEAST_FRACTION = 0.02  # residuals that hang together widen standard errors by at most its inverse root
_LEAST_COUNT = 0.2  # a smaller mean gets no more weight
_CERTAIN = 1e12  # the precision of a known start
_IMPLICIT_WORK = 4  # explicit steps that take as long as an implicit one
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
        self.grid = grid = Grid.of(data, guess.x, steps.counts)
        self._where, self.guess, self.run_of_segment = grid.where, grid.guess, grid.run_of_segment
        targets, precision = self._observe(guess, grid.firsts[:-1])
        variance = noise.variance(self.guess.transpose(0, 2, 1)).mean(axis=0).T + RESOLUTION**2
        share = grid.sizes.sum(axis=0) / data.durations[self.run_of_segment] + 1e-6
        links = np.ascontiguousarray(1 / (process_noise * np.sqrt(variance * share)))
        links[:, grid.firsts[1:] - 1] = 0.0
        self.segments = Segments(grid.sizes, targets, np.sqrt(precision), links, grid.inputs)
        self._log_weights += np.log(links[links > 0]).sum()

    def _observe(self, guess: Dataset, firsts: Array) -> tuple[Array, Array]:
        """The working target and precision at each node. Replicates become their mean, and their scatter a constant.

        A known start is one more target, of a precision that outweighs all others.
        """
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
            y, mean = data.x[seen, i], guess.x[seen, i]
            if likelihood.kind == "poisson":  # or a path that dies out would force every other model to
                mean = np.maximum(mean, _LEAST_COUNT * likelihood.unit)
            self._working[seen, i], self._precision[seen, i] = likelihood.working(y, mean, variances[seen])
            self._log_weights += likelihood.log_weights(y, variances[seen])
            if not likelihood.absolute and likelihood.kind != "poisson":
                unresolved[seen, i] = RESOLUTION**2 / variances[seen]
        total, targets = np.zeros_like(self.guess), np.zeros_like(self.guess)
        np.add.at(total, self._where, self._precision)
        np.add.at(targets, self._where, self._precision * self._working)
        targets /= np.maximum(total, 1e-300)
        for i, start in self.model.starts.items():
            self.guess[0, i, firsts], targets[0, i, firsts], total[0, i, firsts] = start, start, _CERTAIN
            self._log_weights += 0.5 * np.log(_CERTAIN) * len(firsts)
        self.counts, n = self._seen.sum(axis=0), data.n_measured
        weights, values = self._precision[:, :n], self._working[:, :n]
        means = (weights * values).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        self.spreads = (weights * (values - means) ** 2).sum(
            axis=0
        ) + 1e-300  # the errors that those would leave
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

    def with_implicit_steps(self) -> "Shooting":
        other = copy.copy(self)
        other.steps, other.newton = self.steps._replace(implicit=True), _NEWTON_TOLERANCE
        return other

    def with_input_error(self, fit: Fit) -> "Shooting":
        """With a floor raised by how far the fit would move if its inputs were curved between their rows.

        Nobody knows whether they were, so an error of that size is no evidence for another term.
        """
        data = self.data.with_curved_inputs()
        if np.array_equal(data.u, self.data.u):  # no inputs, or only steps and doses
            return self
        curved = Shooting(self.model, data, self.path(fit), self.noise, self.process_noise, self.steps)
        if not np.isfinite((moved := curved.fit(fit.solution, fit)).errors).all():
            return self
        shifts = (self._precision * (moved.states - fit.states)[self._where] ** 2).sum(axis=0)
        unstated = [likelihood.kind == "auto" for likelihood in self.model.likelihoods]
        other = copy.copy(self)
        other.floor = self.floor + shifts * np.resize(unstated, len(shifts))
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

    def work(self, solution: Solution) -> float:
        """Of one iteration: steps times sensitivities."""
        n, steps = (
            self.data.n_states,
            self.segments.sizes.size * (_IMPLICIT_WORK if self.steps.implicit else 1),
        )
        return float(steps * n * (n + len(solution.unknowns)))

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

    @cached_property
    def moving(self) -> Array:
        """Whether each measured state changes within its runs by far more than its noise."""
        data, path = self.data, self.guess[:, : self.data.n_measured]
        firsts = np.searchsorted(self.run_of_segment, np.arange(len(data)))
        ranges = np.maximum.reduceat(path.max(axis=0), firsts, 1) - np.minimum.reduceat(
            path.min(axis=0), firsts, 1
        )
        steps = [np.diff(column[np.isfinite(column)]) for column in data.measured.T]
        rises = np.array([abs(np.sign(s).mean()) * np.sqrt(len(s)) for s in steps])
        return np.asarray(
            (rises > 1.7) | (ranges.max(axis=1) > 6 * np.sqrt(self._variances.mean(axis=0))[: len(rises)])
        )

    def of_holes(self, values: Array) -> list[float]:
        """For each hole, the value of the measured state that it drives; for a function, their mean."""
        return [
            values.mean() if h.equation is None else values[h.equation % len(values)]
            for h in self.model.holes
        ]

    def path(self, fit: Fit) -> Dataset:
        """The fitted states at the points of the data."""
        return self.data.with_states(fit.states[self._where])

    def smoothness(self, fit: Fit) -> list[float]:
        """For each measured state, what its residuals gain as a smooth discrepancy."""
        residuals, gains = np.sqrt(self._precision) * (self._working - fit.states[self._where]), []
        for i in range(self.data.n_measured):
            runs = [residuals[part, i][self._seen[part, i]] for part in self.data.parts]
            gains.append(
                smoothness_gain(runs, RESOLUTION**2 * np.mean(1 / self._variances[self._seen[:, i], i]))
            )
        return gains

    def unexplained(self, fit: Fit) -> float:
        """The share of a state's variance that the fit leaves, on average."""
        x, path = self.data.measured, self.path(fit).measured
        return float(np.mean(np.nanmean((x - path) ** 2, axis=0) / (np.nanvar(x, axis=0) + 1e-6)))

    def spare(self, fit: Fit) -> int:
        """The degrees of freedom that the constants and the starts leave."""
        spent = self.model.directions(fit.fillings).shape[1] + len(self.data) * (
            self.data.n_states - len(self.model.starts)
        )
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
            level /= max(independent_share(self.data, self.path(fit), self.noise), _LEAST_FRACTION)
        return Uncertainty.of(ties.T @ precision @ ties / level).mapped(directions)
