"""The time at which a state first reaches a target, as `invert` gives it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from skodesr._compiled import Array
from skodesr._data.cells import as_numbers
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.crossing_interval import crossing_interval
from skodesr._estimators.systems.forecast import Forecast, dose_times

# It returns the user's forecast for any times.
Forecaster = Callable[[Array], Forecast]

_HORIZONS = 4.0 ** np.arange(6)  # A target is sought within each of these multiples of the fit's longest run.
_LATER = 10.0  # The end of an interval is sought for at least so many times as long as the target takes.
_EVEN_TIMES = 2001  # A grid has so many even times. About as many more are shared among its doses.
# It also has times at these shares of its length.
_EARLY_TIMES = np.geomspace(1e-9, 1, _EVEN_TIMES // 4)[:-1]
_LEAST_AFTER_DOSE = 8
_MOST_AFTER_DOSE = 400
# Further times lie at these shares of the way from a crossing to either end of the grid.
_AROUND_CROSSING = np.geomspace(1e-10, 1, 300)[:-1]


def times_to_reach(
    layout: Layout, answer: Answer, forecast_at: Forecaster, targets: Any, level: float
) -> pd.DataFrame:
    """Return a row for each of the user's `targets`, with its time and the interval of that at the given `level`."""
    _check_targets(targets, layout)
    search = _CrossingSearch(layout, answer, forecast_at)
    names = []
    rows = []
    for name, given in dict(targets).items():
        for target in as_numbers(pd.Series(np.ravel(given)), f"levels[{name!r}]").tolist():
            names.append(name)
            rows.append(search.time_and_interval(layout.integrated.index(name), target, level))
    return pd.DataFrame(rows, pd.Index(names, name="name"), ["value", "lower", "upper"], dtype=float)


def _check_targets(targets: Any, layout: Layout) -> None:
    if not isinstance(targets, Mapping | pd.Series) or not len(targets):
        raise ValueError(
            f"levels must be a dict from states to numbers, such as {{'N': 1e6}}, not {targets!r}."
        )
    unknown = [name for name in dict(targets) if name not in layout.integrated]
    if unknown:
        raise ValueError(f"levels has {unknown}, which are not among the states {layout.integrated}.")
    for name in dict(targets):
        if name in layout.increases:
            raise ValueError(f"{name!r} is an increase between two rows, so it has no value at any one time.")


class _CrossingSearch:
    """It looks for the time at which a state crosses a target, in ever longer forecasts."""

    def __init__(self, layout: Layout, answer: Answer, forecast_at: Forecaster) -> None:
        self.forecast_at = forecast_at
        longest_run = answer.next_run["t"]
        self.origin = float(longest_run[0]) if layout.driven else 0.0
        self.duration = float(np.ptp(longest_run))
        schedule = forecast_at(np.array([self.origin])).inputs
        self.doses = dose_times(schedule, layout.of_kind("dose"))
        # By this time, the last dose has been followed for as long as a run lasts.
        self.settled = self.doses.max(initial=self.origin) + self.duration

        ends = self.origin + _HORIZONS * self.duration
        ends = np.append(ends, max(ends[-1], self.settled))
        self.latest = self._latest_time(ends[-1], known_until=float(schedule.times.max()))
        self.ends = np.unique(np.minimum(ends, self.latest))

    def time_and_interval(self, state: int, target: float, level: float) -> tuple[float, float, float]:
        time = self._first_crossing(state, target)
        if np.isnan(time) or time <= self.origin:
            return time, time, time
        far_later = self.origin + _LATER * (time - self.origin)
        end = min(max(far_later, time + self.duration, self.settled), self.latest)
        forecast = self.forecast_at(_finer_around(time, self._grid(end)))
        lower, upper = crossing_interval(forecast, state, target, time, level)
        return time, lower, upper

    def _latest_time(self, end: float, known_until: float) -> float:
        """Return where any search must stop. That is nowhere, unless some input is not known up to the `end`."""
        try:
            self.forecast_at(np.array([self.origin, end]))
        except ValueError:
            if known_until <= self.origin:
                raise
            return known_until
        return np.inf

    def _first_crossing(self, state: int, target: float) -> float:
        """Return the time at which the state first reaches the target, or NaN if it never does."""
        for end in self.ends:
            forecast = self.forecast_at(self._grid(end))
            sides = np.sign(forecast.typical_states()[:, state] - target)
            is_crossed = sides[1:] * sides[:-1] <= 0
            if is_crossed.any():
                step = is_crossed.argmax()
                early, late = forecast.times[step : step + 2].tolist()
                return _crossing_between(forecast, state, target, early, late)
        return np.nan

    def _grid(self, end: float) -> Array:
        """Return even times up to the `end`, with more near the origin, on both sides of each dose, and after it."""
        origin = self.origin
        even = np.linspace(origin, end, _EVEN_TIMES)
        early = origin + (end - origin) * _EARLY_TIMES

        doses = self.doses[(origin < self.doses) & (self.doses < end)]
        before_doses = np.nextafter(doses, -np.inf)
        per_dose = int(np.clip(_EVEN_TIMES // max(len(doses), 1), _LEAST_AFTER_DOSE, _MOST_AFTER_DOSE))
        # The times after a dose reach to the next dose, but no further than a run lasts.
        reaches = np.minimum(np.diff(doses, append=end), self.duration)
        shares = np.linspace(0, 1, per_dose, endpoint=False) ** 2
        after_doses = doses[:, None] + np.outer(reaches, shares)
        return np.unique(np.concatenate([even, early, before_doses, after_doses.ravel()]))


def _finer_around(time: float, grid: Array) -> Array:
    """Return the grid with further times, so that an interval of any width around that `time` spans many."""
    distances = np.outer(grid[[0, -1]] - time, _AROUND_CROSSING)
    return np.union1d(grid, time + distances)


def _crossing_between(forecast: Forecast, state: int, target: float, early: float, late: float) -> float:
    """Return the time of a crossing between two times. A dose may leap past the target, so the gap need never be 0."""

    def gap(time: float) -> float:
        return forecast.typical_value(state, time) - target

    changes_sign = np.sign(gap(early)) * np.sign(gap(late)) < 0
    if not changes_sign:
        # One of the two times meets the target, to within rounding.
        return min(early, late, key=lambda time: abs(gap(time)))
    time = brentq(gap, early, late, xtol=1e-12 * (late - early), disp=False)
    if np.isclose(time, late, rtol=1e-11, atol=0):
        return late
    return float(time)
