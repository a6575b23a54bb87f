"""A fixed system's trajectory through a measured run, and how closely it follows it."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import orth

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.marks import lags_in, replaced, without_lags
from skodesr._expressions.operators import CONSTANT
from skodesr._expressions.tree import System, number
from skodesr._fitting.grid import STEPS
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import RESOLUTION, Noise, denoise
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Automatic
from skodesr._model.model import Model, Solution

_SHADOWING = 1e-4  # a gap below this share of a state's size is rounding, even to the run of a chaotic system
_MOST_LEVERAGE = 0.9
_FITTED_POINTS = 2000  # from the beginning of a run, which are plenty to fix its start


class Predictor:
    """For one run, in the user's units. `sizes` holds the size of each variable, and `starts` those that are known.

    Values are weighed by their `noise`, or else alike. Without `stiff`, no implicit steps are taken, which saves
    compiling them for a hopeless candidate.
    """

    def __init__(
        self, run: Dataset, sizes: Array, starts: Mapping[int, float], noise: Noise | None, stiff: bool = True
    ) -> None:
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
        own = sizes[: run.n_measured]
        additive, relative = noise or (np.ones(len(own)), np.zeros(len(own)))
        additive = additive / own**2 + (RESOLUTION**2 if noise else 0.0)
        level = 1e-4 / (additive + relative).min()  # only their ratios matter, and this suits the steps
        self._noise = Noise(np.minimum(level * additive, 100.0), np.minimum(level * relative, 100.0))
        self.weights = own**-2.0 / self._noise.variance(np.nan_to_num(self.x) / own)
        self._smoothed: Dataset | None = None
        self._shootings: dict[tuple[bytes, bool], Shooting] = {}

    def anchors(self, system: System) -> Array:
        """The start that fits the run best, as one row. Under chaos, the states at its first many points."""
        options = [self.first_rows[None]]
        if self._data is None:
            return options[0]
        path, is_tight = self._fitted_path(system, self._data)

        def error(path: Array) -> float:
            roots = np.sqrt(self.weights[: len(path)])
            total = squared_error(roots * self.x[: len(path)], roots * path[:, : roots.shape[1]])
            return float(np.nan_to_num(total, nan=np.inf))

        errors = [error(self.trajectory(system, states, self.t)) for states in (path[:1], *options)]
        least, best = min(errors), path[:1] if errors[0] <= errors[1] else options[0]
        # Chaos magnifies rounding until no start follows the run, although the fit does.
        lost = is_tight and 4 * error(path) < least
        return path if lost and 2 * error(self.trajectory(system, path, self.t)) < least else best

    def trajectory(self, system: System, states: Array, t: Array) -> Array:
        """At sorted times, each from the last of the anchoring `states` before it, or else backward from the first."""
        rows = np.arange(0, len(states), STEPS)
        pieces, path = np.searchsorted(self.t[rows], t, "right") - 1, np.empty((len(t), states.shape[1]))
        for piece in np.unique(pieces):
            chosen = pieces == piece
            row = rows[max(piece, 0)]
            order = slice(None, None, -1 if piece < 0 else 1)
            times = np.append(self.t[row], t[chosen][order])
            path[chosen] = integrate(system, states[row], times, self.scale.sizes, 1e-9, 0.2, self.inputs)[0][
                1:
            ][order]
        return path

    def _fitted_path(self, system: System, data: Dataset) -> tuple[Array, bool]:
        """By shooting with ever less process noise; and whether its gaps have closed."""
        fixed = tuple(
            replaced(e, lambda leaf: number(leaf.value) if leaf.op == CONSTANT else None) for e in system
        )
        lags = {k - len(fixed): lag for k, lag in lags_in(fixed).items()}
        model = Model(
            without_lags(fixed), (Automatic(),) * data.n_measured, starts=self.starts, lags=lags
        ).rescaled(self.scale.sizes.tolist(), self.scale.time)
        path = self._smoothed = self._smoothed or denoise(data, model.velocities)[0]
        noise = Noise(*(np.resize(part, data.n_states) for part in self._noise))
        steps = Steps.enough([model.equations], path, noise, self._stiff).times(2)
        if (key := (steps.counts.tobytes(), steps.implicit)) not in self._shootings:
            self._shootings[key] = Shooting(model, data, path, noise, 1.0, steps)
        shooting = self._shootings[key]
        fit = shooting.start(model, Solution())
        for process_noise in (3.0, 0.2, 0.01):
            closer = shooting.with_process_noise(process_noise).fit(fit, tolerance=1e-4)
            fit = closer if closer.misfit < np.inf else fit
        if fit.misfit == np.inf:
            return path.x * self.scale.sizes[: data.n_states], False
        gaps = fit.states[-1, :, :-1] - fit.states[0, :, 1:]
        return shooting.path(fit).x * self.scale.sizes[: data.n_states], bool(
            (np.abs(gaps) < _SHADOWING).all()
        )


def left_out(residuals: Array, slopes: Array, weights: Array, values: Array, precisions: Array) -> Array:
    """Each residual as it would be if its value had no part in the run's own unknowns: r / (1 - leverage).

    `slopes` are `(residuals, unknowns)`, and the unknowns have those `values` and prior `precisions` around 0. A
    value about which the others say next to nothing cannot be tested, and is given their mean square.
    """
    rows = np.vstack([slopes * np.sqrt(weights)[:, None], np.diag(np.sqrt(precisions))])
    basis = orth(rows / (np.linalg.norm(rows, axis=0) + 1e-300), 1e-6)
    if precisions.any():  # the formula holds at the optimum of these very weights
        whole = np.append(np.sqrt(weights) * residuals, -np.sqrt(precisions) * values)
        residuals = (whole - basis @ (basis.T @ whole))[: len(weights)] / np.sqrt(weights)
    leverages = (basis[: len(weights)] ** 2).sum(axis=1)
    tested, errors = leverages < _MOST_LEVERAGE, residuals / (1 - np.minimum(leverages, _MOST_LEVERAGE))
    return np.where(tested, errors, np.sqrt(np.mean(errors[tested] ** 2)) if tested.any() else np.inf)


def run_score(x: Array, path: Array) -> float:
    """Variance-weighted R², and never below -1."""
    error = squared_error(x, path)
    total = squared_error(x, np.nansum(x, axis=0) / np.maximum(np.isfinite(x).sum(axis=0), 1))
    tiny = 1e-20 * np.nansum(x**2)
    if total <= tiny:  # nothing varies, so the model is either right or wrong
        return 1.0 if error <= tiny else -1.0
    return float(max(1 - error / total, -1.0)) if np.isfinite(error) else -1.0


def squared_error(observed: Array, predicted: Array) -> float:
    """Over the observed cells. NaN if a prediction is missing at one of them."""
    return float(((observed - predicted[..., : observed.shape[1]])[np.isfinite(observed)] ** 2).sum())
