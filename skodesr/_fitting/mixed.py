"""Multiple shooting for a `Population`.

Hidden states and effects are further states of shooting.py's problem, so the normal equations stay banded, and the
work is linear in the runs. Their distributions are priors on each run's first node: one more residual, (s - centre)
/ scatter or η / spread. Laplace's term then integrates them out, which gives the marginal likelihood as in FOCE.
Fits alternate with new estimates of the spreads (Lindstrom and Bates 1990, Biometrics 46).
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtbtrs

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.inputs import with_events
from skodesr._expressions.program import to_program
from skodesr._expressions.tree import System, forms_of
from skodesr._fitting.noise import RESOLUTION, Noise, denoise, independent_share, noise_around
from skodesr._fitting.segments import FREE, Freedom, Segments, descend, eliminated
from skodesr._fitting.shooting import Fit, Shooting
from skodesr._fitting.steppers import sweep
from skodesr._fitting.stepping import FEW_GAPS, Steps
from skodesr._fitting.trials import Trial
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._fitting.variation import Estimates
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model
from skodesr._model.population import Population
from skodesr._model.symmetries import Symmetries

TIGHT = 0.01  # the process noise of whole runs
FIRST_ROW = 2  # of each run, after the two of the pulse
_CERTAIN, _STEADY = 1e6, 1e5  # the weights of a known start, and of a change in an effect
_WIDEST_EFFECT = 1.5
NEARLY_EMPTY = 1e-3  # the scatter of a drug before its first dose, if that was not measured
_SETTLED = 0.2  # nats that new spreads must promise


def anchored(data: Dataset) -> Dataset:
    """The measured states alone, and one more input: the pulse at each run's first time."""
    pulse = np.zeros((len(data.t), 1))
    pulse[data.bounds[:-1]] = 1.0
    return with_events(replace(data, x=data.measured, u=np.hstack([data.u, pulse])), [], [data.u.shape[1]])


def drugs_in(data: Dataset) -> Array:
    """Which measured states are empty before a dose: they are small then, or else not yet measured and small later."""
    first, sizes = np.fmax.reduce(np.abs(data.x[data.t == 0])), np.fmax.reduce(np.abs(data.x))
    lowest = np.where(np.isnan(first), np.fmin.reduce(np.abs(data.x)), first)
    return np.asarray((lowest < 0.1 * sizes) & (len(data.doses) > 1))


def rough_path(data: Dataset) -> tuple[Dataset, Noise]:
    """Straight lines between the values of a run, unless there are enough to smooth."""
    path, noise = np.empty(data.x.shape), Noise(*np.outer([0.003, 0.007], np.ones(data.n_states)))
    for i, column in enumerate(data.x.T):
        typical = np.nansum(column) / max(np.isfinite(column).sum(), 1)
        for part in data.parts:
            seen = np.isfinite(y := column[part])
            path[part, i] = np.interp(data.t[part], data.t[part][seen], y[seen]) if seen.any() else typical
    counts = np.add.reduceat(np.isfinite(data.x), data.bounds[:-1], dtype=int)
    if len(data.doses) == 1 and counts.min() > 8:
        smoothed, own = denoise(data)
        return smoothed, Noise(np.clip(own.additive, 1e-5, 0.03), np.minimum(own.relative, 0.03))
    return data.with_states(path), noise


def least_steps(data: Dataset) -> Steps:
    """A hidden state may be faster than what the points show."""
    counts = Steps.least(data).counts
    return Steps(
        np.where(data.jumps | (data.steps.sum() <= FEW_GAPS) | (len(data.t) > 1500), counts, 2 * counts)
    )


class Linearised(NamedTuple):
    segments: Segments
    states: Array
    slopes: Array
    ties: Array  # (constants of the flow, unknowns)

    def normal(self, lanes: slice = slice(None)) -> Array:
        """The equations of the unknowns, from some whole runs. The right-hand side is the last column."""
        segments = Segments(*(np.ascontiguousarray(part[..., lanes]) for part in self.segments))
        parts = (np.ascontiguousarray(part[..., lanes]) for part in (self.states, self.slopes))
        ties = np.pad(self.ties, ((0, 1), (0, 1)))
        ties[-1, -1] = 1.0
        return np.asarray(ties.T @ np.nan_to_num(eliminated(segments, *parts)[1], posinf=0, neginf=0) @ ties)


class MixedShooting:
    """`data` is rescaled and `anchored`. It serves models with any hidden states, so their misfits compare."""

    def __init__(
        self,
        likelihoods: tuple[Likelihood, ...],
        data: Dataset,
        guess: Dataset,
        noise: Noise,
        process_noise: float,
        steps: Steps,
    ) -> None:
        self.base = Shooting(Model((), likelihoods), data, guess, noise, process_noise, steps)
        self.data, self.grid, self.likelihoods = data, self.base.grid, likelihoods
        self.firsts, self.count = self.grid.firsts[:-1], int(self.base.counts.sum())
        self.unseen_drugs = drugs_in(data) & np.isnan(data.x[data.t == 0]).all(axis=0)
        self._symmetries: dict[tuple[object, ...], Symmetries] = {}

    def with_process_noise(self, process_noise: float) -> MixedShooting:
        other = copy.copy(self)
        other.base = self.base.with_process_noise(process_noise)
        return other

    def with_implicit_steps(self) -> MixedShooting:
        other = copy.copy(self)
        other.base = self.base.with_implicit_steps()
        return other

    def around(self, trial: Trial, process_noise: float, refinement: int = 1) -> MixedShooting:
        """With the noise around a fit, and steps that suit it."""
        wide, data = self.path(trial), self.data
        path = data.with_states(wide.measured)
        noise = noise_around(data, path, trial.model.likelihoods)
        padded = Noise(*(np.resize(part, wide.n_states) for part in noise))
        steps = Steps.enough([self._flow(trial)[0]], wide, padded, stiff=True)
        counts = np.where(data.jumps, 1, refinement * np.maximum(steps.counts, least_steps(data).counts))
        other = MixedShooting(
            trial.model.likelihoods, data, path, noise, process_noise, steps._replace(counts=counts)
        )
        other._symmetries = self._symmetries
        return other

    def on_grid(self, trial: Trial) -> Trial:
        """With its states at the nodes of this grid, which lays out the same points."""
        if trial.rows is self.grid.rows:
            return trial
        old = trial.rows.T.ravel()
        states = [
            np.interp(self.grid.rows, old, state.T.ravel()) for state in trial.states.transpose(1, 0, 2)
        ]
        return trial._replace(states=np.stack(states, axis=1), rows=self.grid.rows)

    def path(self, trial: Trial) -> Dataset:
        """The states and the effects at the points of the data. Before a run's first row, those at that row."""
        x, firsts = self.on_grid(trial).states[self.grid.where], self.data.bounds[:-1]
        for row in range(FIRST_ROW):
            x[firsts + row] = x[firsts + FIRST_ROW]
        return self.data.with_states(x)

    def independence(self, trial: Trial) -> float:
        path = self.data.with_states(self.path(trial).measured)
        return independent_share(self.data, path, Noise(*(trial.level * part for part in self.base.noise)))

    def is_stable(self, trial: Trial) -> bool:
        return self.base.steps.are_stable(self._flow(trial)[0], self.path(trial))

    def _flow(self, trial: Trial, bare: bool = False, fixed: bool = False) -> tuple[System, Array]:
        return trial.population.flow(trial.model, trial.solution, self.data.u.shape[1], bare, fixed)

    def symmetries(self, trial: Trial) -> Symmetries:
        if (key := (trial.model, *forms_of(trial.parts))) not in self._symmetries:
            self._symmetries[key] = Symmetries.of(trial.model, *self._flow(trial, True), len(trial.unknowns))
        return self._symmetries[key]

    def held(self, trial: Trial) -> list[int]:
        """The unknowns that fix the arbitrary scales. Or a hidden state would shrink, to escape its prior."""
        if not (symmetries := self.symmetries(trial)).count:
            return []
        merits = np.minimum(np.abs(trial.unknowns), 1.0)
        for (part, _, inner), k in trial.places.items():
            owner = trial.model.holes[part].equation if 0 <= part < len(trial.model.holes) else None
            merits[k] *= 1.0 if owner is not None and owner < self.data.n_measured and not inner else 0.2
        return symmetries.pivots(merits)

    def directions(self, trial: Trial) -> Array:
        """In which the unknowns may move."""
        directions = np.eye(len(trial.unknowns))
        if trial.model.laws is not None:
            tied = trial.model.directions(trial.solution.fillings)
            directions = np.hstack(
                [np.pad(tied, ((0, len(directions) - len(tied)), (0, 0))), directions[:, len(tied) :]]
            )
        return np.asarray(directions[:, ~directions[self.held(trial)].any(axis=0)])

    def _segments(self, trial: Trial) -> tuple[Segments, float]:
        """With rows for the unmeasured states and the priors; and the logarithm of the weights that this adds."""
        base, population, m = self.base.segments, trial.population, self.data.n_measured
        n, width = len(population.centres), trial.states.shape[1]
        targets, weights = np.zeros((2, *trial.states.shape))
        links = np.empty((width, trial.states.shape[2]))
        targets[:, :m], weights[:, :m], links[:m], links[n:] = base.targets, base.weights, base.links, _STEADY
        if n > m:  # their process noise is as large, beside their size, as that of the measured states
            squares = trial.states[-1, m:n] ** 2
            spreads = 0.3 * population.scatter[m:, None] ** 2 + 1e-8
            level = self.base.noise.variance(np.ones(1)).mean() + RESOLUTION**2
            variance = level * (squares + 0.3 * squares.mean(axis=1, keepdims=True) + spreads)
            share = base.sizes.sum(axis=0) / self.data.durations[self.grid.run_of_segment] + 1e-3
            links[m:n] = 1 / (self.base.process_noise * np.sqrt(variance * share))
        links[:, self.grid.firsts[1:] - 1] = 0.0
        deviations = np.append(population.scatter, population.spreads)
        priors = np.where(deviations > 0, np.sqrt(trial.level) / deviations, _CERTAIN)
        targets[0][:n, self.firsts] = (population.centres + population.lifts(trial.model))[:, None]
        weights[0][:, self.firsts] = priors[:, None]
        added = np.log(links[m:][links[m:] > 0]).sum() + len(self.data) * np.log(priors).sum()
        return Segments(base.sizes, targets, weights, links, base.inputs), float(added)

    def fit(
        self,
        trial: Trial,
        iterations: int = 20,
        rounds: int = 1,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
        fixed: bool = False,
    ) -> Trial:
        """From the trial's present values. Each further round has new spreads. A `fixed` fit keeps all constants.

        It may be abandoned if a misfit below `hopeless` seems out of reach of a trial that was fitted before.
        """
        trial = self.on_grid(trial)
        flow, slots = self._flow(trial, fixed=fixed)
        program, freedom = to_program(flow), FREE
        if len(slots):
            limits = np.full((len(trial.unknowns), 2), (-np.inf, np.inf))
            bounds = trial.model.limits(trial.solution.fillings)
            limits[: len(bounds)] = bounds
            freedom = Freedom.of(self.directions(trial)[slots], limits[slots])
        best, unknowns = trial._replace(misfit=np.inf), trial.unknowns
        growth = (
            np.exp(min(2 * (hopeless - trial.misfit) / self.count, 50))
            if np.isfinite(trial.misfit)
            else np.inf
        )
        for turn in range(rounds):
            segments, log_weights = self._segments(trial)
            starts = trial.states[0].copy()
            known = np.flatnonzero(trial.population.scatter == 0)
            starts[np.ix_(known, self.firsts)] = segments.targets[0][np.ix_(known, self.firsts)]
            reach = growth * trial.level * self.count if not turn else np.inf
            values, states, errors, sharpness = descend(
                program, segments, starts, freedom, iterations, reach, tolerance, self.base.newton
            )
            if not np.isfinite(errors).all():
                break
            unknowns[slots] = program.values[program.free] = values
            trial = self._scored(trial.with_unknowns(unknowns), states, errors, sharpness - log_weights)
            worse, best = trial.misfit > best.misfit + 1, min(trial, best, key=lambda one: one.misfit)
            if turn + 1 == rounds or trial.misfit > hopeless + 2 * len(self.data):
                break
            if worse:  # spreads that compete for the same differences may overshoot together
                trial = best._replace(population=_halfway(best, trial))
                continue
            best = trial
            band = eliminated(
                segments, *sweep(program, segments.sizes, states[0].copy(), segments.inputs, self.base.newton)
            )[0]
            trial, gain = self._with_new_spreads(trial, band, segments)
            if gain < min(_SETTLED, 2 * tolerance):
                break
        return best

    def _scored(self, trial: Trial, states: Array, errors: Array, sharpness: float) -> Trial:
        """The measured states share the errors of the others, so all weights scale with the noise level."""
        m, counts = self.data.n_measured, self.base.counts
        fit = Fit(
            trial.solution, (), states[:, :m], errors[:m] + errors[m:].sum() * counts / self.count, sharpness
        )
        deviances = self.base.deviances(fit)
        levels = [p.dispersion(d, n) for p, d, n in zip(self.likelihoods, deviances, counts, strict=True)]
        level = max(float(levels @ counts) / self.count, 1e-12)
        misfit = self.base.misfit(fit)
        return trial._replace(
            states=states, deviances=deviances, level=level, misfit=misfit if misfit == misfit else np.inf
        )

    def _with_new_spreads(self, trial: Trial, band: Array, segments: Segments) -> tuple[Trial, float]:
        """Dividing each first node's posterior by its prior leaves what that run's data say."""
        population, m, width = trial.population, self.data.n_measured, trial.states.shape[1]
        n, factor = len(population.centres), band.T[::-1].copy()
        factor[-1] = 1 / factor[-1]
        units = np.zeros((len(band), width))
        units[(self.firsts[:, None] * width + np.arange(width)), np.arange(width)] = 1.0
        solved = dtbtrs(factor, units, uplo="U", trans="T")[0]
        posterior = 1 / np.add.reduceat(solved**2, self.firsts * width).T
        precisions = np.maximum(posterior - segments.weights[0][:, self.firsts] ** 2, 1e-7 * posterior)
        values = (trial.states[0] - segments.targets[0])[:, self.firsts] * posterior / precisions
        present = np.append(population.scatter, population.spreads)
        free = present > 0
        free[:m] &= len(self.data) > 2
        if not free.any() or not np.isfinite(values[free]).all():
            return trial, 0.0
        centred = np.ones(width, bool)
        centred[:n] = [onset.form != "0" for onset in population.onsets]
        centred[:m], effects = ~self.unseen_drugs, np.arange(width) >= n
        estimates = Estimates(values[free], precisions[free] / trial.level, centred[free], effects[free])
        widest = np.where(effects, _WIDEST_EFFECT, 10.0)
        widest[:m][self.unseen_drugs] = NEARLY_EMPTY
        if len(self.data.doses) > 1:  # a hidden state with no level of its own waits for a dose
            widest[[i for i in range(m, n) if not centred[i] and i not in trial.model.velocities]] = (
                NEARLY_EMPTY
            )
        moves, present[free], gains = estimates.likeliest(present[free], widest[free])
        centres = population.centres.copy()
        centres[:m][free[:m]] += moves[: free[:m].sum()]
        shifts = 0.5 * len(self.data) * ((centres - population.centres) / (present[:n] + 1e-9)) ** 2
        population = population._replace(centres=centres, scatter=present[:n], spreads=present[n:])
        return trial._replace(population=population), float(gains.sum() + np.minimum(shifts, 1).sum())

    def linearised(self, trial: Trial) -> Linearised:
        trial = self.on_grid(trial)
        (flow, slots), segments = self._flow(trial), self._segments(trial)[0]
        swept = sweep(
            to_program(flow), segments.sizes, trial.states[0].copy(), segments.inputs, self.base.newton
        )
        return Linearised(segments, *swept, np.eye(len(trial.unknowns))[slots])

    def spare(self, trial: Trial) -> int:
        """Degrees of freedom. A start or an effect that varies freely takes up to one in each run."""
        varying = (np.append(trial.population.scatter, trial.population.spreads) > 0.02).sum()
        left = self.count - self.directions(trial).shape[1]
        return int(max(left - varying * len(self.data), min(left, len(self.data) - 1), 1))

    def uncertainty(self, trial: Trial) -> Uncertainty:
        """Of the typical values, with the arbitrary scales held."""
        directions = self.directions(trial)
        level = trial.level * np.mean([likelihood.inefficiency for likelihood in self.likelihoods])
        if not all(likelihood.absolute for likelihood in self.likelihoods):
            level *= self.count / max(self.count - directions.shape[1], 1)
        if all(likelihood.kind == "auto" for likelihood in self.likelihoods):
            level /= max(self.independence(trial), 0.02)
        precision = self.linearised(trial).normal()[:-1, :-1]
        return Uncertainty.of(directions.T @ precision @ directions / level).mapped(directions)


def _halfway(one: Trial, other: Trial) -> Population:
    a, b = one.population, other.population
    return a._replace(scatter=np.sqrt(a.scatter * b.scatter), spreads=np.sqrt(a.spreads * b.spreads))
