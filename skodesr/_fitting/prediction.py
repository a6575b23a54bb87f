"""A fixed system's trajectory through a measured run, and how closely it follows it."""

from collections.abc import Mapping

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.operators import CONSTANT
from skodesr._expressions.tree import System, map_leaves, number
from skodesr._fitting.grid import STEPS
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution

_SHADOWING = 1e-4  # a gap below this share of a state's size is rounding, even to the run of a chaotic system
_FITTED_POINTS = 2000  # from the beginning of a run, which are plenty to fix its start


class Predictor:
    """For one run, in the user's units. `sizes` holds the size of each variable, and `starts` those that are known.

    Without `stiff`, no implicit steps are taken, which saves compiling them for a hopeless candidate.
    """

    def __init__(self, run: Dataset, sizes: Array, starts: Mapping[int, float], stiff: bool = True) -> None:
        self.x, self.inputs = run.measured, run.schedule(0)
        self.t = self.inputs.times
        self.first_rows = np.array(
            [np.nan_to_num(column[np.argmax(np.isfinite(column))]) for column in run.x.T]
        )
        self.starts, self._stiff = starts, stiff
        self.first_rows[list(starts)] = list(starts.values())
        head = run.with_points(np.arange(len(run.t)) < _FITTED_POINTS)
        self.scale = Scale(float(head.t[-1]), sizes)
        self._data = head.rescaled(self.scale) if self.scale.time > 0 and len(starts) < run.n_states else None
        self._smoothed: Dataset | None = None
        self._shootings: dict[tuple[bytes, bool], Shooting] = {}

    def trajectory(self, system: System, t: Array | None = None) -> Array:
        """The states at sorted times `t`, by default the run's own, from the start that fits the run best."""
        t, options = self.t if t is None else t, [self.first_rows[None]]
        if self._data is not None:
            path, is_tight = self._fitted_path(system, self._data)
            options.insert(0, path[:1])
        paths = [self._integrate(system, option, self.t) for option in options]
        errors = [np.nan_to_num(squared_error(self.x, one), nan=np.inf) for one in paths]
        best = int(np.argmin(errors))
        if (
            self._data is not None
            and is_tight
            and 4 * squared_error(self.x[: len(path)], path) < errors[best]
        ):
            # Chaos magnifies rounding until no start follows the run, although the fit does.
            pieces = self._integrate(system, path, self.t)
            if 2 * squared_error(self.x, pieces) < errors[best]:
                return pieces if t is self.t else self._integrate(system, path, t)
        return paths[best] if t is self.t else self._integrate(system, options[best], t)

    def _integrate(self, system: System, states: Array, t: Array) -> Array:
        """Each time from the last of the run's first few `states` before it, or else backward from the first."""
        rows = np.arange(0, len(states), STEPS)
        pieces, path = np.searchsorted(self.t[rows], t, "right") - 1, np.empty((len(t), states.shape[1]))
        for piece in np.unique(pieces):
            chosen, row, order = (
                pieces == piece,
                rows[max(piece, 0)],
                slice(None, None, -1 if piece < 0 else 1),
            )
            times = np.append(self.t[row], t[chosen][order])
            path[chosen] = integrate(system, states[row], times, self.scale.sizes, 1e-9, 0.2, self.inputs)[0][
                1:
            ][order]
        return path

    def _fitted_path(self, system: System, data: Dataset) -> tuple[Array, bool]:
        """By shooting with ever less process noise; and whether its gaps have closed."""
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
        steps = Steps.enough([model.equations], path, noise, self._stiff).times(2)
        if (key := (steps.counts.tobytes(), steps.implicit)) not in self._shootings:
            self._shootings[key] = Shooting(model, data, path, noise, 1.0, steps)
        shooting, fit = self._shootings[key].with_model(model), None
        for process_noise in (3.0, 0.2, 0.01):
            closer = shooting.with_process_noise(process_noise).fit(Solution(), fit, tolerance=1e-4)
            fit = closer if np.isfinite(closer.errors).all() else fit
        if fit is None:
            return path.x * self.scale.sizes[: data.n_states], False
        gaps = fit.states[-1, :, :-1] - fit.states[0, :, 1:]
        return shooting.path(fit).x * self.scale.sizes[: data.n_states], bool(
            (np.abs(gaps) < _SHADOWING).all()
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
