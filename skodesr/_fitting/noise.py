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


def denoise(runs: Runs) -> tuple[Runs, Noise]:
    """Smoothed runs without blanks, and the noise around them. Each estimate improves the other."""
    x = np.array(runs.x.T, order="C")
    values, errors, shape = np.empty_like(x), np.empty_like(x), np.ones_like(x)
    for _ in range(3):
        for i in range(len(x)):
            level, roughness = tune(runs.steps, x[i], shape[i], runs.bounds, 1.0)
            for part, rough in zip(runs.parts, roughness, strict=True):
                variance = level * shape[i, part]
                values[i, part], _slopes, error, spread = smooth(
                    runs.steps[part], x[i, part], variance, rough
                )
                errors[i, part] = error * np.sqrt(variance / np.abs(spread))
        noise = Noise.of(errors.T, values.T)
        shape = np.array((noise.variance(values.T) / noise.variance(np.ones(len(x)))).T, order="C") + 1e-3
    for i in np.flatnonzero(np.nanmin(x, axis=1) >= 0).tolist():  # these keep their roots and logarithms
        values[i] = np.maximum(values[i], np.fmin(0.5 * x[i], 1e-3))
    return Runs(runs.t, np.ascontiguousarray(values.T), runs.bounds), noise


def independent_share(runs: Runs, path: Runs, noise: Noise, n_constants: int) -> float:
    """What share of the points count as independent evidence, given how their residuals hang together.

    A model that cannot be right leaves residuals in long swings. Counting each point in full would pay
    for any term that follows a swing. On few points the constants can hide those swings, so each one
    discounts some points as well.
    """
    residuals = np.nan_to_num((runs.x - path.x) / np.sqrt(noise.variance(path.x) + RESOLUTION**2))
    neighbours = residuals[1:] * residuals[:-1] * (runs.steps[1:, None] > 0)
    correlation = np.abs(neighbours.sum()) / max((residuals**2).sum(), residuals.size)
    correlation = max(correlation - 1.5 / np.sqrt(residuals.size), 0.0)  # less what chance alone gives
    left = 1 / (1 + 8 * n_constants / np.isfinite(runs.x).sum())
    return float(max(left * (1 - correlation) / (1 + correlation), 0.15))
