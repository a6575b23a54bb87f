"""Noise whose variance is `a + b·x²`, estimated around a model's path or around a smooth curve."""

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
STATE_RESOLUTION = 2e-4

# These are tried as the additive share of the variance at a typical value. It is never zero, or a point near x = 0
# would outweigh all others.
_ADDITIVE_SHARES = np.array([1.0, 0.7, 0.3, 0.1, 0.02, 3e-3, 3e-4])
_RELATIVE_PENALTY = 2.0  # Noise is additive unless a relative part lowers the deviance by more than this.
_FEW_POINTS = 16  # The noise of a state with fewer values than this leans on that of the other states.

_MOSTLY_RELATIVE = 0.01  # Noise may be purely relative if a / b is below this,
_CLEAR_SIGN = 0.02  # unless the state goes this far to both sides of 0.
_PURELY_RELATIVE = 1e-7  # Such noise gets this ratio a / b.
_LEVEL_ITERATIONS = 4  # Its level is found by so many steps of a fixed-point iteration.

_IGNORED = 1e6  # The smoother gives a point that it is to ignore this multiple of the noise variance.
_LEAST_SHAPE = 1e-3  # It gives each point at least this share of the variance at a typical value.
# A smoothed state that is never negative stays above half of each measured value, or above this if that is less.
_POSITIVE_FLOOR = 1e-3


class Noise(NamedTuple):
    """The two parts of each state's variance `a + b·x²`."""

    additive: Array  # (states,): a
    relative: Array  # (states,): b

    def variance(self, x: Array) -> Array:
        return np.asarray(self.additive + self.relative * x**2)

    @classmethod
    def of(cls, errors: Array, x: Array) -> "Noise":
        """Return the most likely noise behind `errors` at the true values `x`. Both are `(points, states)`."""
        n_states = x.shape[1]
        additive = np.full(n_states, STATE_RESOLUTION**2)
        relative = np.zeros(n_states)
        for i in range(n_states):
            is_seen = np.isfinite(errors[:, i])
            if is_seen.any():
                additive[i], relative[i] = _most_likely(errors[is_seen, i], x[is_seen, i])
        return cls(additive, relative)


class _Parts(NamedTuple):
    """The two parts of one state's variance."""

    additive: float
    relative: float


def _most_likely(errors: Array, x: Array) -> _Parts:
    """Return the noise of one state that has the lowest penalised deviance, among the `_ADDITIVE_SHARES`."""
    shares = _ADDITIVE_SHARES[:, None]
    shapes = shares + (1 - shares) * x**2
    levels = ((errors**2 + 1e-14) / shapes).mean(axis=1)
    deviances = len(errors) * np.log(levels) + np.log(shapes).sum(axis=1)
    deviances[_ADDITIVE_SHARES < 1] += _RELATIVE_PENALTY
    best = np.argmin(deviances)
    additive = levels[best] * _ADDITIVE_SHARES[best]
    return _Parts(additive, levels[best] - additive)


def noise_around(data: Dataset, path: Dataset, likelihoods: Sequence[Likelihood] = ()) -> Noise:
    """Return the noise of the `data` around a `path`. It is of the kind that a state's likelihood states, if any."""
    errors = data.measured - path.measured
    additive, relative = Noise.of(errors, path.measured)
    pooled_variance = np.nanmean(errors**2)
    for i in range(data.n_measured):
        is_seen = np.isfinite(errors[:, i])
        x = path.measured[is_seen, i]
        if likelihoods and likelihoods[i].stated:
            additive[i], relative[i] = _stated(likelihoods[i], data.x[is_seen, i], x, data.sigma[is_seen, i])
            continue
        if additive[i] < _MOSTLY_RELATIVE * relative[i] and not _changes_sign(path.measured[:, i]):
            additive[i], relative[i] = _dying_away(errors[is_seen, i], x, _Parts(additive[i], relative[i]))
        # A few points can be met almost exactly at the expense of the other states, so their level leans on those.
        if len(x) < _FEW_POINTS and data.n_measured > 1:
            additive[i] += pooled_variance / is_seen.sum()
    return _with_unmeasured(Noise(additive, relative), data)


def _changes_sign(x: Array) -> bool:
    return bool(x.min() < -_CLEAR_SIGN and x.max() > _CLEAR_SIGN)


def _stated(likelihood: Likelihood, y: Array, mean: Array, sigma: Array) -> _Parts:
    """Return the noise that a `likelihood` implies for the values `y` around their `mean`."""
    level = float(np.mean(sigma**2)) if likelihood.absolute else likelihood.level(y, mean) + 1e-14
    additive, linear, relative = likelihood.terms(level)
    if linear:
        # A variance that is linear in x is replaced by the a + b·x² that touches it at a typical value.
        typical = y.mean() + likelihood.unit
        additive += 0.5 * linear * typical
        relative += 0.5 * linear / typical
    return _Parts(additive, relative)


def _dying_away(errors: Array, x: Array, noise: _Parts) -> _Parts:
    """Return purely relative noise down to the resolution if that is likelier, and otherwise the given `noise`.

    The many tiny errors of a state that dies away would otherwise make all its noise seem low.
    """
    squares = errors**2 + STATE_RESOLUTION**2
    level = noise.relative
    for _ in range(_LEVEL_ITERATIONS):
        variance = level * x**2 + STATE_RESOLUTION**2
        observed = (x**2 * squares / variance**2).sum()
        expected = (x**2 / variance).sum()
        level = float(level * observed / expected)

    def deviance(candidate: _Parts) -> float:
        variance = candidate.additive + candidate.relative * x**2 + STATE_RESOLUTION**2
        return float((np.log(variance) + squares / variance).sum())

    return min(noise, _Parts(_PURELY_RELATIVE * level, level), key=deviance)


def _with_unmeasured(noise: Noise, data: Dataset) -> Noise:
    """Return the `noise` of the measured states, followed by an entry for each velocity.

    A velocity has no noise of its own, but its process noise is measured in units of its state's typical noise.
    """
    n_unmeasured = data.n_states - data.n_measured
    typical = np.resize(noise.additive + noise.relative, n_unmeasured)
    return Noise(np.append(noise.additive, typical), np.append(noise.relative, np.zeros(n_unmeasured)))


class Smoothed(NamedTuple):
    """One state at the points of all runs."""

    values: Array
    derivatives: Array  # by time
    errors: Array  # the leave-one-out errors, scaled to the size of the noise alone
    noise: Noise


def smooth_state(data: Dataset, y: Array, ignored: Array, rounds: int = 3) -> Smoothed:
    """Return the smooth curve through the values `y` of one state. Each round refits it with the last one's noise.

    The `ignored` points get their errors, and have no say in anything.
    """
    y = np.ascontiguousarray(y)
    steps = data.gaps / data.pace
    values = np.empty_like(y)
    derivatives = np.empty_like(y)
    errors = np.empty_like(y)
    shape = np.ones_like(y)  # each point's variance, relative to that at a typical value
    for _ in range(rounds):
        level, roughnesses = tune(steps, np.where(ignored, np.nan, y), shape, data.bounds, 1.0)
        variance = level * shape
        inflation = np.where(ignored, _IGNORED * level, 0.0)
        for part, roughness in zip(data.parts, roughnesses, strict=True):
            smoothed = smooth(steps[part], y[part], variance[part] + inflation[part], roughness)
            values[part], derivatives[part], own_errors, error_variance = smoothed
            errors[part] = own_errors * np.sqrt(variance[part] / np.abs(error_variance - inflation[part]))
        trusted_errors = np.where(ignored, np.nan, errors)
        noise = Noise.of(trusted_errors[:, None], values[:, None])
        shape = noise.variance(values) / noise.variance(np.ones(1)) + _LEAST_SHAPE
    return Smoothed(values, derivatives / data.pace, errors, noise)


def denoise(
    data: Dataset, velocities: Mapping[int, tuple[int, float]] | None = None, rounds: int = 3
) -> tuple[Dataset, Noise]:
    """Return the smoothed runs without blanks, and the noise around them. `velocities` are as in `Model`."""
    none_ignored = np.zeros(len(data.t), bool)
    states = [smooth_state(data, y, none_ignored, rounds) for y in data.measured.T]

    path = np.zeros(data.x.shape)
    for i, y in enumerate(data.measured.T):
        path[:, i] = states[i].values
        # Such a state must stay positive, so that its roots and logarithms are defined.
        if not (y < 0).any():
            floor = np.fmin(0.5 * y + 1e-9, _POSITIVE_FLOOR)
            path[:, i] = np.maximum(path[:, i], floor)
    for k, (i, factor) in (velocities or {}).items():
        if k < data.n_states:
            path[:, k] = states[i].derivatives / factor

    additive = np.concatenate([state.noise.additive for state in states])
    relative = np.concatenate([state.noise.relative for state in states])
    return data.with_states(path), _with_unmeasured(Noise(additive, relative), data)


def independent_share(data: Dataset, path: Dataset, noise: Noise, guess: Dataset | None = None) -> float:
    """Return the effective share of the points, from the correlation of neighbouring residuals around a `path`.

    A model that cannot be right leaves residuals in long swings. Counting each point in full would pay
    for any term that follows a swing.

    Residuals that are far smaller than the noise show no pattern. So relative noise must be taken where its level was
    estimated: at the `guess` that gave the fit its weights, if that is not the path itself.
    """
    if guess is None:
        guess = path
    deviations = np.sqrt(noise.variance(guess.x) + STATE_RESOLUTION**2)
    standardised = data.with_states((data.x - path.x) / deviations)
    products = 0.0
    squares = 0.0
    count = 0
    for column in standardised.measured.T:
        is_seen = np.isfinite(column)
        residuals = column[is_seen]
        # Replicates are no neighbours, and neither are the end of one run and the start of the next.
        is_later = np.diff(data.t[is_seen]) > 0
        products += residuals[1:] @ np.where(is_later, residuals[:-1], 0.0)
        squares += residuals @ residuals
        count += len(residuals)
    correlation = abs(products) / max(squares, count)
    return effective_share(float(correlation), count)
