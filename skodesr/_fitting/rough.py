"""The problems of first fits, before any model can say where the runs go or how noisy they are."""

from collections.abc import Mapping

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Automatic
from skodesr._model.model import Model

LOOSE = 10.0  # The process noise of a first fit, at which a start that is far off still converges.
_LEAST_SMOOTHED = 9  # A smoother needs so many values of each state in each run.
# Where nothing shows the noise, it is taken as a tenth of a typical value, and mostly relative.
_ASSUMED_ADDITIVE = 0.003
_ASSUMED_RELATIVE = 0.007

Velocities = Mapping[int, tuple[int, float]]


def _straight_lines(data: Dataset, velocities: Velocities) -> Array:
    """Between the values of each run. A run without any gets the mean of all."""
    path = np.zeros(data.x.shape)
    for i, column in enumerate(data.measured.T):
        typical = np.nansum(column) / max(np.isfinite(column).sum(), 1)
        for part in data.parts:
            times = data.t[part]
            seen = np.isfinite(column[part])
            path[part, i] = np.interp(times, times[seen], column[part][seen]) if seen.any() else typical
        if data.never_negative[i]:
            # Such a state keeps its roots and logarithms, even where it was measured as 0.
            path[path[:, i] == 0, i] = 1e-3

    rows = np.flatnonzero(data.gaps > 0)
    for k, (i, factor) in velocities.items():
        if k < data.n_states:
            slopes = (path[rows, i] - path[rows - 1, i]) / (factor * data.gaps[rows])
            path[:, k] = np.interp(np.arange(len(path)), rows - 0.5, slopes)
    return path


def rough_path(data: Dataset, velocities: Velocities) -> tuple[Dataset, Noise]:
    """The smoothed runs and their noise. A smoother cannot follow doses or very few values, but lines can."""
    counts = np.add.reduceat(np.isfinite(data.measured), data.bounds[:-1], dtype=int)
    if data.doses or counts.min() < _LEAST_SMOOTHED:
        noise = Noise(np.full(data.n_states, _ASSUMED_ADDITIVE), np.full(data.n_states, _ASSUMED_RELATIVE))
        return data.with_states(_straight_lines(data, velocities)), noise
    path, noise = denoise(data, velocities)
    return path, Noise(np.clip(noise.additive, 1e-5, 0.03), np.minimum(noise.relative, 0.03))


def smoothed_problem(model: Model, data: Dataset, process_noise: float) -> Shooting:
    """For plain models: unweighted least squares, at the level of noise that a smoother leaves."""
    path, smoothed = denoise(data, model.velocities, rounds=1)
    noise = Noise(np.clip(smoothed.variance(np.ones(1)), 1e-4, 0.1), np.zeros(data.n_states))
    steps = Steps.least(data).times(2)
    return Shooting((Automatic(),) * data.n_measured, data, path, noise, process_noise, steps)


def latent_problem(model: Model, data: Dataset, process_noise: float) -> Shooting:
    """For models with hidden states, doses or effects. Those show in the tails, so small values weigh more."""
    path, noise = rough_path(data, model.velocities)
    return Shooting(
        (Automatic(),) * data.n_measured, data, path, noise, process_noise, Steps.for_hidden(data)
    )
