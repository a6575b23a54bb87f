"""Noise whose variance is `a + b·x²`, estimated with or without a model."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.runs import Runs
from skodesr._fitting.smoothing import smooth, tune

# In rescaled units, no fit is rewarded for an error below this. It keeps exact data from buying terms
# that only absorb the error of integration.
RESOLUTION = 2e-4
# The additive share of the variance at a typical value. It is never zero, or a point near x = 0 would
# outweigh all others.
_ADDITIVE_SHARES = np.array([1.0, 0.7, 0.3, 0.1, 0.02, 3e-3, 3e-4])


class Noise(NamedTuple):
    additive: Array  # (states,): a
    relative: Array  # (states,): b

    def variance(self, x: Array) -> Array:
        return np.asarray(self.additive + self.relative * x**2)

    @classmethod
    def of(cls, errors: Array, x: Array, evidence: float = 2.0) -> "Noise":
        """The most likely noise behind `errors` at the true values `x`; both are `(points, states)`.

        It is additive unless a relative part lowers the deviance by more than `evidence`.
        """
        additive, relative = np.full(x.shape[1], RESOLUTION**2), np.zeros(x.shape[1])
        for i, (error, value) in enumerate(zip(errors.T, x.T, strict=True)):
            if (seen := np.isfinite(error)).any():
                shapes = _ADDITIVE_SHARES[:, None] + (1 - _ADDITIVE_SHARES[:, None]) * value[seen] ** 2
                levels = ((error[seen] ** 2 + 1e-14) / shapes).mean(axis=1)
                deviance = seen.sum() * np.log(levels) + np.log(shapes).sum(axis=1)
                best = np.argmin(deviance + evidence * (_ADDITIVE_SHARES < 1))
                additive[i] = levels[best] * _ADDITIVE_SHARES[best]
                relative[i] = levels[best] - additive[i]
        return cls(additive, relative)


def noise_around(runs: Runs, path: Runs) -> Noise:
    errors = runs.measured - path.measured
    noise = Noise.of(errors, path.measured)
    for i, (error, x) in enumerate(zip(errors.T, path.measured.T, strict=True)):
        seen = np.isfinite(error)
        if noise.additive[i] < 0.01 * noise.relative[i] and not x.min() < -0.02 < 0.02 < x.max():
            noise.additive[i], noise.relative[i] = _dying_away(
                error[seen], x[seen], noise.additive[i], noise.relative[i]
            )
    return _with_velocities(noise, runs)


def _dying_away(errors: Array, x: Array, additive: float, relative: float) -> tuple[float, float]:
    """Purely relative noise down to the resolution, if that is likelier than the given noise.

    The many tiny errors of a state that dies away would otherwise make all its noise seem low.
    """
    squares, level = errors**2 + RESOLUTION**2, relative
    for _ in range(4):
        variance = level * x**2 + RESOLUTION**2
        level = float(level * (x**2 * squares / variance**2).sum() / (x**2 / variance).sum())

    def deviance(noise: tuple[float, float]) -> float:
        variance = noise[0] + noise[1] * x**2 + RESOLUTION**2
        return float((np.log(variance) + squares / variance).sum())

    return min((additive, relative), (1e-7 * level, level), key=deviance)


def _with_velocities(noise: Noise, runs: Runs) -> Noise:
    """A velocity has no noise of its own, but slack is counted in that of its state."""
    k = len(runs.gearing)
    typical = (noise.additive + noise.relative)[:k]
    return Noise(np.append(noise.additive, typical), np.append(noise.relative, np.zeros(k)))


def smooth_state(runs: Runs, y: Array, ignored: Array) -> tuple[Array, Array, Array, Noise]:
    """Values, slopes, leave-one-out errors and noise of one state. Each estimate improves the other.

    The `ignored` points get their errors, and have no say in anything.
    """
    y = np.ascontiguousarray(y)
    values, slopes, errors, shape = np.empty_like(y), np.empty_like(y), np.empty_like(y), np.ones_like(y)
    for _ in range(3):
        level, roughness = tune(runs.steps, np.where(ignored, np.nan, y), shape, runs.bounds, 1.0)
        variance, extra = level * shape, 1e6 * level * ignored
        for part, rough in zip(runs.parts, roughness, strict=True):
            values[part], slopes[part], error, spread = smooth(
                runs.steps[part], y[part], variance[part] + extra[part], rough
            )
            errors[part] = error * np.sqrt(variance[part] / np.abs(spread - extra[part]))
        noise = Noise.of(np.where(ignored, np.nan, errors)[:, None], values[:, None])
        shape = noise.variance(values) / noise.variance(np.ones(1)) + 1e-3
    return values, slopes / runs.step, errors, noise


def denoise(runs: Runs) -> tuple[Runs, Noise]:
    """Smoothed runs without blanks, and the noise around them."""
    columns, velocities, noises = [], [], []
    for i, y in enumerate(runs.measured.T):
        values, slopes, _, noise = smooth_state(runs, y, np.zeros(len(y), bool))
        positive = not (y < 0).any()  # such a state keeps its roots and logarithms
        columns.append(np.maximum(values, np.fmin(0.5 * y, 1e-3)) if positive else values)
        velocities += [slopes / gearing for gearing in runs.gearing[i : i + 1]]
        noises.append(noise)
    noise = Noise(*np.hstack(noises))
    return runs.with_states(np.column_stack(columns + velocities)), _with_velocities(noise, runs)


def independent_share(runs: Runs, path: Runs, noise: Noise, n_constants: int = 0) -> float:
    """What share of the points count as independent evidence, given how their residuals hang together.

    A model that cannot be right leaves residuals in long swings. Counting each point in full would pay
    for any term that follows a swing. On few points the constants can hide those swings, so each one
    discounts some points as well.
    """
    residuals = runs.with_states((runs.x - path.x) / np.sqrt(noise.variance(path.x) + RESOLUTION**2)).measured
    products = squares = count = 0.0
    for column in residuals.T:
        seen = np.flatnonzero(np.isfinite(column))
        apart = np.diff(runs.t[seen]) > 0
        products += column[seen[1:]] @ (column[seen[:-1]] * apart)
        squares, count = squares + column[seen] @ column[seen], count + len(seen)
    correlation = max(abs(products) / max(squares, count) - 1.5 / np.sqrt(count), 0.0)  # less chance's part
    return float(max((1 - correlation) / (1 + correlation) / (1 + 8 * n_constants / count), 0.15))
