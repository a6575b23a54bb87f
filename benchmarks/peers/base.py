"""What gives every peer skodesr's `fit`, `predict`, `score` and `equations_`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import sympy
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import least_squares
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from benchmarks.measures import r2
from benchmarks.problems import Array, Flow, Run, values
from skodesr._data.tables import search_scales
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


def in_search_units(discover: Callable[[Array, Array], sympy.Expr], X: Array, y: Array) -> sympy.Expr:
    """PySR and Operon draw constants near 1 and work in single precision, so they get the units of our search."""
    scales, (size,) = search_scales(X.T), search_scales(y[None])
    pairs = zip(sympy.symbols(f"x:{len(scales)}"), scales, strict=True)
    found = discover(X / scales, y / size).xreplace({x: x / scale for x, scale in pairs if scale != 1})
    return found * (size if size != 1 else 1)


class WithIndicators(BaseEstimator):
    """A table peer that gets a column of 0 and 1 for each group but the first."""

    def __init__(self, peer: TablePeer, group: str | None = None) -> None:
        self.peer, self.group = peer, group

    def _columns(self, X: pd.DataFrame) -> Array:
        if self.group is None:
            return np.asarray(X, float)
        return np.column_stack(
            [X.drop(columns=self.group), *(X[self.group] == one for one in self.labels_[1:])]
        ).astype(float)

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        self.labels_ = X[self.group].unique() if self.group else []
        self.peer.fit(self._columns(X), y)
        return self

    def predict(self, X: pd.DataFrame) -> Array:
        return self.peer.predict(self._columns(X))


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
