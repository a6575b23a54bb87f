"""A fixed system's trajectory through a measured run, and how closely it follows it."""

from collections.abc import Mapping

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.operators import CONSTANT
from skodesr._expressions.tree import System, map_leaves, number
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution

_FITTED_POINTS = 2000  # from the beginning of a run, which are plenty to fix its start


class Predictor:
    """For one run, in the user's units. `sizes` holds the size of each variable, and `starts` those that are known."""

    def __init__(self, run: Dataset, sizes: Array, starts: Mapping[int, float]) -> None:
        self.x, self.inputs = run.measured, run.schedule(0)
        self.t = self.inputs.times
        self.first_rows = np.array(
            [np.nan_to_num(column[np.argmax(np.isfinite(column))]) for column in run.x.T]
        )
        self.starts = starts
        self.first_rows[list(starts)] = list(starts.values())
        head = run.with_points(np.arange(len(run.t)) < _FITTED_POINTS)
        self.scale = Scale(float(head.t[-1]), sizes)
        self._data = head.rescaled(self.scale) if self.scale.time > 0 and len(starts) < run.n_states else None
        self._smoothed: Dataset | None = None

    def trajectory(self, system: System, t: Array | None = None) -> Array:
        """The states at sorted times `t`, by default the run's own, from the start that fits the run best."""
        starts = [self.first_rows]
        if self._data is not None:
            starts.insert(0, self._fitted_start(system, self._data))
        paths = [self._integrate(system, start, self.t) for start in starts]
        best = int(np.argmin([np.nan_to_num(squared_error(self.x, path), nan=np.inf) for path in paths]))
        return paths[best] if t is None else self._integrate(system, starts[best], t)

    def score(self, system: System) -> float:
        return run_score(self.x, self.trajectory(system))

    def _integrate(self, system: System, start: Array, t: Array) -> Array:
        """From `start` at the run's first time, to both sides of it."""
        early, path = t < self.t[0], np.empty((len(t), len(start)))
        for side, order in ((early, slice(None, None, -1)), (~early, slice(None))):
            if side.any():
                times = np.append(self.t[0], t[side][order])
                path[side] = integrate(system, start, times, self.scale.sizes, 1e-9, 0.2, self.inputs)[0][1:][
                    order
                ]
        return path

    def _fitted_start(self, system: System, data: Dataset) -> Array:
        """Shooting with ever less process noise, which also finds the start of a chaotic run."""
        fixed = tuple(
            map_leaves(e, lambda leaf: number(leaf.value) if leaf.op == CONSTANT else leaf) for e in system
        )
        model = Model(fixed, (Likelihood(),) * data.n_measured, starts=self.starts).rescaled(
            self.scale.sizes.tolist(), self.scale.time
        )
        path = self._smoothed = self._smoothed or denoise(data, model.velocities)[0]
        # Equal weights in the user's units, as in the score.
        sizes = np.resize(self.scale.sizes[: data.n_measured], data.n_states)
        noise = Noise(1e-4 * np.minimum(sizes.max() / sizes, 1e3) ** 2, np.zeros(data.n_states))
        steps = Steps.enough([model.equations], path, noise, stiff=True).times(2)
        shooting, fit = Shooting(model, data, path, noise, 1.0, steps), None
        for process_noise in (3.0, 0.2, 0.01):
            closer = shooting.with_process_noise(process_noise).fit(Solution(), fit, tolerance=1e-4)
            fit = closer if np.isfinite(closer.errors).all() else fit
        return np.asarray(
            (path.x[0] if fit is None else fit.states[0, :, 0]) * self.scale.sizes[: data.n_states]
        )


def run_score(x: Array, path: Array) -> float:
    """Variance-weighted R², and never below -1."""
    error, total = (
        squared_error(x, path),
        squared_error(x, np.nansum(x, axis=0) / np.maximum(np.isfinite(x).sum(axis=0), 1)),
    )
    tiny = 1e-20 * np.nansum(x**2)
    if total <= tiny:  # nothing varies, so the model is either right or wrong
        return 1.0 if error <= tiny else -1.0
    return float(max(1 - error / total, -1.0)) if np.isfinite(error) else -1.0


def squared_error(observed: Array, predicted: Array) -> float:
    """Over the observed cells. NaN if a prediction is missing at one of them."""
    return float(((observed - predicted[..., : observed.shape[1]])[np.isfinite(observed)] ** 2).sum())
