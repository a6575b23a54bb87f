"""What the data cannot tell apart, and which further run would."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from scipy.stats import qmc

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.schedule import Schedule
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._expressions.symbolic import to_text
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import RESOLUTION, Noise
from skodesr._model.dynamics import Dynamics

_STARTS = 64
_LOOSEST_TOTAL = 0.1  # of a state's deviation: a larger residual may be the model's fault, and no noise


def total_text(weights: Array, names: Sequence[str]) -> str:
    """Weights that are nearly whole are rounded."""
    rounded = [round(w) if abs(w - round(w)) < 0.05 * abs(w) < 0.5 else w for w in weights.tolist()]
    terms = [to_text(w * sympy.Symbol(name), 3) for w, name in zip(rounded, names, strict=True) if w]
    return terms[0] + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in terms[1:])


def constant_totals(runs: Dataset, path: Dataset, sizes: Array, names: Sequence[str]) -> list[str]:
    """Weighted sums of clearly changing states that vary by no more than their noise within each run."""
    noise = np.sqrt(np.nanmean((runs.measured - path.measured) ** 2, axis=0)) + RESOLUTION
    noise = np.minimum(noise, _LOOSEST_TOTAL * np.nanstd(runs.measured, axis=0) + RESOLUTION)
    filled = np.where(np.isnan(runs.measured), path.measured, runs.measured) / noise
    changes = np.vstack([filled[part] - filled[part].mean(axis=0) for part in runs.parts])
    moving, spare = np.flatnonzero(changes.std(axis=0) > 3), len(changes) - len(runs)
    totals = []
    independent: list[int] = []
    for i in moving.tolist() if spare > 5 * len(moving) else ():
        # Either this state is a sum of those before it, or it joins them.
        chosen = [*independent, i]
        _, spreads, directions = np.linalg.svd(changes[:, chosen], full_matrices=False)
        if spreads[-1] > 1.15 * np.sqrt(spare):
            independent.append(i)
            continue
        shares = np.abs(directions[-1]) * changes[:, chosen].std(axis=0)
        weights = np.where(shares > 0.5, directions[-1] / noise[chosen] / sizes[chosen], 0.0)
        if np.count_nonzero(weights) > 1:
            weights /= np.abs(weights[weights != 0]).min() * np.sign(weights[weights != 0][0])
            totals.append(total_text(weights, [names[k] for k in chosen]))
    return totals


class Rival(NamedTuple):
    dynamics: Dynamics
    hidden: Array  # the typical starts of its hidden states, which no experimenter can set
    sizes: Array


class Experiment(NamedTuple):
    """What one more run could be: like the longest so far, from a start around the states seen."""

    start: Array  # that run's own
    low: Array
    high: Array
    t: Array
    inputs: Array  # (times, inputs)
    doses: Array = np.zeros((0, 0))  # as in a `Schedule`

    @classmethod
    def like(cls, path: Dataset, scale: Scale, never_negative: Array) -> "Experiment":
        """The box of starts is a quarter wider than the data on each side, and keeps positive states positive."""
        states = path.x * scale.sizes[: path.n_states]
        low, high = states.min(axis=0), states.max(axis=0)
        margin = 0.25 * (high - low)
        positive = (low > -0.1 * margin) | np.append(
            never_negative, np.zeros(len(low) - len(never_negative), bool)
        )
        low = np.where(positive, np.maximum(low - margin, 0.02 * np.abs(high)), low - margin)
        high = np.maximum(high, low)
        run = int(path.durations.argmax())
        t = np.linspace(0, path.durations[run], min(len(path.t[path.parts[run]]), 100))
        inputs = (
            Schedule(path.t[path.parts[run]], path.u[path.parts[run]]).at(t) * scale.sizes[path.n_states :]
        )
        doses = replace(path, origins=0 * path.origins, dosing=None).schedule(run).doses * scale.time
        doses[:, 0] += path.origins[run]
        doses[:, 1:] *= scale.sizes[path.n_states :]
        return cls(
            states[path.bounds[run]], low, high + margin, path.origins[run] + scale.time * t, inputs, doses
        )

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.t, self.inputs, self.doses)

    def telling_start(self, model: Rival, rivals: Sequence[Rival], odds: Array, noise: Noise) -> Array:
        """The start from which `rivals`, weighted by their `odds`, stray the most noise levels from `model`."""
        n, sizes = len(noise.additive), model.sizes

        def run(rival: Rival, start: Array) -> Array:
            start = np.append(start[: len(start) - len(model.hidden)], rival.hidden)
            return integrate(rival.dynamics, start, self.t, rival.sizes, 1e-5, 0.005, self.schedule)[0][:, :n]

        def merit(start: Array) -> float:
            if not np.isfinite(expected := run(model, start)).all():
                return -np.inf
            variance = noise.variance(expected) + (RESOLUTION * sizes[:n]) ** 2
            gaps = [((run(rival, start) - expected) ** 2 / variance).sum() for rival in rivals]
            return float(odds @ np.log1p(np.fmin(gaps, 1e4)))  # beyond that, a rival is refuted anyway

        starts = self.low + (self.high - self.low) * qmc.Sobol(len(self.low), seed=0).random(_STARTS)
        chosen = np.append(max(starts, key=merit)[: len(self.low) - len(model.hidden)], model.hidden)
        return np.array([float(f"{value:.3g}") for value in chosen])


def options_to_try(answer: Answer, hidden: bool, per_run: bool, n_runs: int) -> list[str]:
    """A note that names which of the two was not tried, if the model lacks something."""
    options = []
    if not per_run and n_runs > 1:
        options.append('per_run="auto", for constants that differ by run')
    if not hidden:
        options.append('hidden="auto", for a state that was not measured, or order=2 if that is a velocity')
    if options and answer.findings.adequacy in (Adequacy.PATTERN, Adequacy.STRETCHES, Adequacy.LOST):
        return [f"To find what the model lacks, try {', or '.join(options)}."]
    return []
