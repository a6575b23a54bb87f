"""Measured time courses for methods that know nothing of blanks, replicates, inputs or doses. SciPy integrates."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import odeint
from scipy.optimize import least_squares
from sklearn.base import BaseEstimator

from benchmarks.peers.base import SystemPeer
from benchmarks.problems import Array

Inputs = Sequence[str] | Mapping[str, str]
Rates = Callable[[Array, Array], Any]  # of the states and the inputs
_FAR = 10.0  # standard deviations, for a value that a solution does not reach


class Course(NamedTuple):
    times: Array  # each once
    rows: Array  # the place in `times` of each row
    x: Array  # (rows, states), with blanks
    u: Array  # (times, inputs)
    kinds: Array  # of the inputs: "linear", "hold" or "dose"

    @classmethod
    def of(cls, run: pd.DataFrame, states: Sequence[str], inputs: Inputs) -> "Course":
        kinds = dict(inputs) if isinstance(inputs, Mapping) else dict.fromkeys(inputs, "linear")
        times, rows = np.unique(run["time"].to_numpy(float), return_inverse=True)
        u = np.zeros((len(times), len(kinds)))
        for k, (name, kind) in enumerate(kinds.items()):
            column = run[name].groupby(rows)
            u[:, k] = column.sum() if kind == "dose" else column.last().ffill().bfill()
        return cls(times, rows, run[list(states)].to_numpy(float), u, np.array(list(kinds.values()), str))

    @property
    def filled(self) -> Array:
        """`(times, states)`: the means of replicates, and straight lines over blanks."""
        means = pd.DataFrame(self.x).groupby(self.rows).mean().set_axis(self.times)
        return np.asarray(means.interpolate("index", limit_direction="both").fillna(0.0))

    def solution(self, rates: Rates, start: Array) -> Array:
        """At each row, before any dose there. It is integrated anew from each dose, and each step of a held input."""
        t, doses, linear = self.times, self.u * (self.kinds == "dose"), np.flatnonzero(self.kinds == "linear")
        held = self.u * (self.kinds == "hold")
        breaks = np.flatnonzero(doses[1:].any(axis=1) | np.diff(held, axis=0).any(axis=1)) + 1
        path, now = np.tile(start, (len(t), 1)), np.zeros(len(self.kinds))

        def field(x: Array, time: float) -> Any:
            for k in linear:
                now[k] = np.interp(time, t, self.u[:, k])
            return rates(x, now)

        with warnings.catch_warnings(action="ignore"):
            for first, last in pairwise(np.unique([0, *breaks, len(t) - 1])):
                now[:], x = held[first], path[first]
                if doses[first].any():
                    x = x + np.subtract(rates(x, now + doses[first]), rates(x, now))
                piece, report = odeint(field, x, t[first : last + 1], rtol=1e-6, atol=1e-9, full_output=True)
                path[first + 1 : last + 1] = piece[1:] if "successful" in report["message"] else np.nan
        return path[self.rows]

    def residuals(self, rates: Rates, start: Array, spreads: Array) -> Array:
        gaps = (self.solution(rates, start)[:, : len(spreads)] - self.x) / spreads
        return np.asarray(np.nan_to_num(gaps[np.isfinite(self.x)], nan=_FAR).clip(-_FAR, _FAR))


class CoursePeer(BaseEstimator):
    """Takes a list of tables, each with a column "time". A run is forecast from the start that suits it best."""

    inputs: Inputs
    starts: Mapping[str, float] | None

    def _discover(self, courses: list[Course]) -> None:
        """Sets `rates_`."""
        raise NotImplementedError

    def _with_hidden(self, start: Array) -> Array:
        return start

    def _start(self, course: Course) -> tuple[Array, Array]:
        """The first values, and which of them are free."""
        given = np.array([(self.starts or {}).get(name, np.nan) for name in self.states_], float)
        return np.where(np.isnan(given), course.filled[0], given), np.isnan(given)

    def fit(self, X: Sequence[pd.DataFrame], y: None = None) -> Self:
        self.states_ = [name for name in X[0] if name != "time" and name not in self.inputs]
        self.spreads_ = pd.concat(X)[self.states_].std().replace(0, 1).to_numpy()
        self.rates_: Rates
        self._discover([Course.of(run, self.states_, self.inputs) for run in X])
        return self

    def predict(self, X: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
        paths = (self._forecast(Course.of(run, self.states_, self.inputs)) for run in X)
        return [pd.DataFrame(path[:, : len(self.states_)], columns=self.states_) for path in paths]

    def _forecast(self, course: Course) -> Array:
        start, free = self._start(course)

        def residuals(values: Array) -> Array:
            start[free] = values
            return course.residuals(self.rates_, self._with_hidden(start), self.spreads_)

        if free.any():
            start[free] = least_squares(residuals, start[free], diff_step=1e-4, x_scale="jac", max_nfev=20).x
        return course.solution(self.rates_, self._with_hidden(start))


class OnCourses(CoursePeer):
    """A system peer sees filled runs of at least five times, and inputs as further states. It cannot use doses."""

    def __init__(self, peer: SystemPeer, inputs: Inputs = ()) -> None:
        self.peer, self.inputs, self.starts = peer, inputs, None

    def _discover(self, courses: list[Course]) -> None:
        seen = np.flatnonzero(courses[0].kinds != "dose")
        runs = []
        for course in courses:
            measured = np.unique(course.rows[np.isfinite(course.x).any(axis=1)])
            if len(measured) >= 5:
                runs.append((course.times[measured], np.hstack([course.filled, course.u[:, seen]])[measured]))
        # Thresholds and first constants presume values near 1.
        sizes = np.sqrt(np.mean(np.vstack([x for _, x in runs]) ** 2, axis=0)) + 1e-300
        unit, n = np.mean([np.ptp(t) for t, _ in runs]) / 10, len(self.states_)
        self.equations_ = self.peer._discover([(t / unit, x / sizes) for t, x in runs])[:n]
        function = sympy.lambdify([sympy.symbols(f"x:{len(sizes)}")], self.equations_)
        self.rates_ = lambda x, u: np.multiply(function(np.append(x, u[seen]) / sizes), sizes[:n] / unit)
