"""What gives every peer skodesr's `fit`, `predict`, `score` and `equations_`."""

from typing import Any, Self

import numpy as np
import sympy
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import least_squares
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from benchmarks.measures import r2
from benchmarks.problems import Array, Flow, Run, values
from skodesr._data.trajectories import read_runs


class TablePeer(RegressorMixin, BaseEstimator):
    """`equations_` is over x0, x1, ..., in the order of the columns."""

    def _discover(self, X: Array, y: Array) -> sympy.Expr:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        self.equations_ = [self._discover(*validate_data(self, X, y, dtype=np.float64, y_numeric=True))]
        self.mean_ = float(np.mean(y))
        return self

    def predict(self, X: Any) -> Array:
        """As in skodesr, the training mean stands in where the formula is undefined."""
        check_is_fitted(self)
        predicted = values(self.equations_[0], validate_data(self, X, dtype=np.float64, reset=False))
        return np.where(np.isfinite(predicted), predicted, self.mean_)


class SystemPeer(BaseEstimator):
    """Takes runs as MIORegressor does, without blanks. `equations_` is over x0, x1, ..."""

    def _discover(self, runs: list[Run]) -> list[sympy.Expr]:
        raise NotImplementedError

    def fit(self, X: Any, y: None = None) -> Self:
        runs = [run.observed() for run in read_runs(X, None, None)[0]]
        if any(np.isnan(x).any() for _, x in runs):
            raise ValueError(f"{type(self).__name__} cannot use blank cells.")
        self.equations_ = self._discover(runs)
        self.n_features_in_ = len(self.equations_)
        return self

    def predict(self, X: Any) -> Any:
        """The trajectory through each run, from the start that fits it best."""
        trajectories, collect = read_runs(X, None, None)
        return collect([run.wrap(self._follow(run.t, run.x)) for run in trajectories])

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        scores = [max(r2(run.x, self._follow(run.t, run.x)), -1) for run in read_runs(X, None, None)[0]]
        return float(np.average(scores, weights=sample_weight))

    def _follow(self, t: Array, x: Array) -> Array:
        check_is_fitted(self)
        flow, (times, first, rows) = (
            Flow(self.equations_),
            np.unique(t, return_index=True, return_inverse=True),
        )

        def residuals(start: Array) -> Array:
            return np.nan_to_num(flow(start, times)[rows] - x, nan=10 * np.abs(x).max()).ravel()

        return flow(least_squares(residuals, x[first[0]], diff_step=1e-4, max_nfev=10).x, times)[rows]


def smoothed(t: Array, x: Array) -> Run:
    """States and slopes from a smoothing spline whose penalty is chosen by generalised cross-validation."""
    splines = [make_smoothing_spline(t, column) for column in x.T]
    return np.column_stack([s(t) for s in splines]), np.column_stack([s.derivative()(t) for s in splines])


def closest(systems: list[list[sympy.Expr]], runs: list[Run], starts: list[Array]) -> list[sympy.Expr]:
    """The system whose simulations follow the runs best, by the Bayesian information criterion."""

    def criterion(system: list[sympy.Expr]) -> float:
        flow, error, count = Flow(system, rtol=1e-5, most_calls=3000), 1e-12, sum(x.size for _, x in runs)
        for (t, x), start in zip(runs, starts, strict=True):
            error += min(1 - r2(x, flow(start, t)), 2)
        return float(count * np.log(error) + np.log(count) * sum(len(sympy.Add.make_args(e)) for e in system))

    return min(systems, key=criterion)


class OnSlopes(SystemPeer):
    """A table peer applied to each state's slopes: by `numpy.gradient` as in the MIO paper, or `smooth`."""

    def __init__(self, regressor: TablePeer, smooth: bool = False) -> None:
        self.regressor, self.smooth = regressor, smooth

    def _discover(self, runs: list[Run]) -> list[sympy.Expr]:
        parts = [smoothed(t, x) if self.smooth else (x, np.gradient(x, t, axis=0)) for t, x in runs]
        states, slopes = map(np.vstack, zip(*parts, strict=True))
        return [self.regressor._discover(states, column) for column in slopes.T]
