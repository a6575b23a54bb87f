"""A fixed system's trajectory through a measured run, and how closely it follows it."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.runs import Runs, Scale
from skodesr._expressions.tree import System, mul, number, substitute, variable
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.shooting import Shooter, substeps_for

_FITTED_POINTS = 2000  # from the beginning of a run, which are plenty to fix its start


class Follower:
    """Follows one run, given in the user's units as for `Runs.join`. `units` is each variable's size."""

    def __init__(self, t: Array, columns: Array, units: Array, n_inputs: int = 0, order: int = 1) -> None:
        self.t, (self.x, u) = t, np.hsplit(columns, [columns.shape[1] - n_inputs])
        self.inputs = (t, u)
        firsts = [np.nan_to_num(column[np.argmax(np.isfinite(column))]) for column in self.x.T]
        self.first_rows = np.append(firsts, np.zeros(len(firsts) * (order - 1)))
        head = slice(0, _FITTED_POINTS)
        self.scale, self.runs = Scale(float(t[head][-1] - t[0]), units), None
        if self.scale.time > 0:
            self.runs = Runs.join([(t[head], columns[head])], n_inputs, order).rescaled(self.scale)
            self.smoothed, _ = denoise(self.runs)

    def trajectory(self, system: System, t: Array | None = None) -> Array:
        """The states at sorted times `t`, by default the run's own, from the start that fits the run best."""
        starts = (
            [self.first_rows]
            if self.runs is None
            else [self._fitted_start(system, self.runs), self.first_rows]
        )
        paths = [self._integrate(system, start, self.t) for start in starts]
        best = int(np.argmin([np.nan_to_num(squared_error(self.x, path), nan=np.inf) for path in paths]))
        return paths[best] if t is None else self._integrate(system, starts[best], t)

    def score(self, system: System) -> float:
        """Variance-weighted R², and never below -1."""
        error = squared_error(self.x, self.trajectory(system))
        total = squared_error(
            self.x, np.nansum(self.x, axis=0) / np.maximum(np.isfinite(self.x).sum(axis=0), 1)
        )
        tiny = 1e-20 * np.nansum(self.x**2)
        if total <= tiny:  # nothing varies, so the model is either right or wrong
            return 1.0 if error <= tiny else -1.0
        return float(max(1 - error / total, -1.0)) if np.isfinite(error) else -1.0

    def _integrate(self, system: System, start: Array, t: Array) -> Array:
        """From `start` at the run's first time, to both sides of it."""
        early = t < self.t[0]
        sides = [np.append(self.t[0], side) for side in (t[early][::-1], t[~early])]
        before, after = (
            integrate(system, start, side, self.scale.units, effort=0.2, inputs=self.inputs)[0][1:]
            for side in sides
        )
        return np.vstack([before[::-1], after])

    def _fitted_start(self, system: System, runs: Runs) -> Array:
        """Shooting with the constants held and ever less slack, which also finds the start of a chaotic run."""
        units, path = self.scale.units[: runs.n_states], self.smoothed
        rescaled = [mul(number(unit), variable(i)) for i, unit in enumerate(self.scale.units)]
        system = tuple(
            mul(number(self.scale.time / u), substitute(e, rescaled))
            for e, u in zip(system, units, strict=True)
        )
        # Equal weights in the user's units, as in the score.
        sizes = np.resize(units[: self.x.shape[1]], len(units))
        noise = Noise(1e-4 * np.minimum(sizes.max() / sizes, 1e3) ** 2, np.zeros(len(units)))
        substeps = 2 * substeps_for(system, path, noise)
        shooter, fit = Shooter(runs, path, noise, 1.0, substeps), None
        for slack in (3.0, 0.2, 0.01):
            closer = shooter.at_slack(slack).fit(system, fit, tolerance=1e-4, hold_constants=True)
            fit = closer if np.isfinite(closer.errors).all() else fit
        return np.asarray((path.x[0] if fit is None else fit.states[0, :, 0]) * units)


def squared_error(observed: Array, predicted: Array) -> float:
    """Over the observed cells. NaN if a prediction is missing at one of them."""
    return float(((observed - predicted[..., : observed.shape[1]])[np.isfinite(observed)] ** 2).sum())
