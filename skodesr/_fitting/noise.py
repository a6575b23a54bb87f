"""Noise whose variance is `a + b·x²`, estimated with or without a model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.smoothing import smooth, tune
from skodesr._fitting.whiteness import effective_share
from skodesr._model.likelihood import Likelihood

# In rescaled units, no fit is rewarded for an error below this. It keeps exact data from buying terms
# that only absorb the error of integration.
RESOLUTION = 2e-4
# The additive share of the variance at a typical value. It is never zero, or a point near x = 0 would
# outweigh all others.
_ADDITIVE_SHARES = np.array([1.0, 0.7, 0.3, 0.1, 0.02, 3e-3, 3e-4])


_FEW_POINTS = 16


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


def noise_around(data: Dataset, path: Dataset, likelihoods: Sequence[Likelihood] = ()) -> Noise:
    """Each state's, of the kind that its likelihood names, and by default "auto"."""
    errors = data.measured - path.measured
    noise = Noise.of(errors, path.measured)
    for i, (error, x) in enumerate(zip(errors.T, path.measured.T, strict=True)):
        seen = np.isfinite(error)
        if likelihoods and likelihoods[i].stated:
            noise.additive[i], noise.relative[i] = _stated(
                likelihoods[i], data.x[seen, i], x[seen], data.sigma[seen, i]
            )
        elif noise.additive[i] < 0.01 * noise.relative[i] and not x.min() < -0.02 < 0.02 < x.max():
            noise.additive[i], noise.relative[i] = _dying_away(
                error[seen], x[seen], noise.additive[i], noise.relative[i]
            )
    # A few points can be met almost exactly at the expense of the other states, so their level leans on those.
    counts, pooled = np.isfinite(errors).sum(axis=0), np.nanmean(errors**2)
    auto = np.array([not likelihoods or not likelihoods[i].stated for i in range(len(counts))])
    noise.additive[:] += np.where(auto & (counts < _FEW_POINTS) & (len(counts) > 1), pooled / counts, 0.0)
    return _with_unmeasured(noise, data)


def _stated(likelihood: Likelihood, y: Array, mean: Array, sigma: Array) -> tuple[float, float]:
    level = float(np.mean(sigma**2)) if likelihood.absolute else likelihood.level(y, mean) + 1e-14
    additive, linear, relative = likelihood.terms(level)
    if not linear:
        return additive, relative
    typical = y.mean() + likelihood.unit  # a + b x² touches a variance that is linear in x at the mean
    return additive + 0.5 * linear * typical, relative + 0.5 * linear / typical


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


def _with_unmeasured(noise: Noise, data: Dataset) -> Noise:
    """A velocity has no noise of its own, but process noise is counted in that of its state."""
    k = data.n_states - data.n_measured
    typical = np.resize(noise.additive + noise.relative, k)
    return Noise(np.append(noise.additive, typical), np.append(noise.relative, np.zeros(k)))


def smooth_state(
    data: Dataset, y: Array, ignored: Array, rounds: int = 3
) -> tuple[Array, Array, Array, Noise]:
    """Values, slopes, leave-one-out errors and noise of one state. Each estimate improves the other.

    The `ignored` points get their errors, and have no say in anything.
    """
    y, steps = np.ascontiguousarray(y), data.gaps / data.pace
    values, slopes, errors, shape = np.empty_like(y), np.empty_like(y), np.empty_like(y), np.ones_like(y)
    for _ in range(rounds):
        level, roughness = tune(steps, np.where(ignored, np.nan, y), shape, data.bounds, 1.0)
        variance, extra = level * shape, 1e6 * level * ignored
        for part, rough in zip(data.parts, roughness, strict=True):
            values[part], slopes[part], error, spread = smooth(
                steps[part], y[part], variance[part] + extra[part], rough
            )
            errors[part] = error * np.sqrt(variance[part] / np.abs(spread - extra[part]))
        noise = Noise.of(np.where(ignored, np.nan, errors)[:, None], values[:, None])
        shape = noise.variance(values) / noise.variance(np.ones(1)) + 1e-3
    return values, slopes / data.pace, errors, noise


def denoise(
    data: Dataset, velocities: Mapping[int, tuple[int, float]] | None = None, rounds: int = 3
) -> tuple[Dataset, Noise]:
    """Smoothed runs without blanks, and the noise around them. `velocities` are as in `Model`."""
    path, rates, noises = np.zeros(data.x.shape), [], []
    for i, y in enumerate(data.measured.T):
        values, slopes, _, noise = smooth_state(data, y, np.zeros(len(y), bool), rounds)
        positive = not (y < 0).any()  # such a state keeps its roots and logarithms
        path[:, i] = np.maximum(values, np.fmin(0.5 * y + 1e-9, 1e-3)) if positive else values
        rates.append(slopes)
        noises.append(noise)
    for k, (i, factor) in (velocities or {}).items():
        if k < data.n_states:
            path[:, k] = rates[i] / factor
    return data.with_states(path), _with_unmeasured(Noise(*np.hstack(noises)), data)


def independent_share(data: Dataset, path: Dataset, noise: Noise) -> float:
    """What share of the points count as independent evidence, given how their residuals hang together.

    A model that cannot be right leaves residuals in long swings. Counting each point in full would pay
    for any term that follows a swing.
    """
    residuals = data.with_states((data.x - path.x) / np.sqrt(noise.variance(path.x) + RESOLUTION**2)).measured
    products = squares = count = 0.0
    for column in residuals.T:
        seen = np.flatnonzero(np.isfinite(column))
        apart = np.diff(data.t[seen]) > 0
        products += column[seen[1:]] @ (column[seen[:-1]] * apart)
        squares, count = squares + column[seen] @ column[seen], count + len(seen)
    return effective_share(float(abs(products) / max(squares, count)), count)
