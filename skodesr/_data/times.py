"""Which column is time, what its values are, and whether they are of the kind that a model counts in."""

import datetime
import re
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.cells import as_numbers, as_pandas
from skodesr._data.labels import name_key

TIME_NAMES = ("t", "time")
# The kinds of time. Dates count in days since a run's first, durations in days, and rows from 0.
NUMBERS, DATES, DURATIONS, ROWS = "numbers", "dates", "durations", "row numbers"
DAY = pd.Timedelta(days=1)
_LIKE_TIME = re.compile(
    r"(?<![a-z])(time|timestamp|date|datetime|elapsed|zeit|temps|tiempo)(?![a-z])"
    r"|^(time)?(sec|second|min|minute|hr|hour|day|week|month|year)s?$|^t[ _]*[(\[]"
)
_UNITS_OF_TIME = ("ms", "s", "h", "d")  # which are as likely to name a state
_LONG_STRETCH = 4  # rows, on average, of rising stretches that are no accident of a shuffle


class Timescale(NamedTuple):
    """What a fitted model calls time, and the kind of times that it was fitted to."""

    name: str
    kind: str

    @property
    def dated(self) -> bool:
        return self.kind in (DATES, DURATIONS)

    def check(self, kind: str, what: str) -> None:
        """Refuse times of a `kind` whose unit may be another than the fit's."""
        if kind == self.kind or (self.dated and kind in (DATES, DURATIONS)):
            return
        if self.dated:
            remedy = "Give dates or durations, as with pandas.to_timedelta."
        elif self.kind == ROWS:
            remedy = "Leave the times out, or fit the model with them."
        else:
            remedy = "Give numbers in the fit's unit" + (", or the step with dt=." if kind == ROWS else ".")
        raise ValueError(f"The times of {what} are {kind}, but those of the fit were {self.kind}. {remedy}")


def default_time(
    names: Sequence[Hashable], column: Callable[[Hashable], Any], runs: Array | None = None
) -> Hashable | None:
    """The one of the `names` that is "t" or "time", if any. `runs` numbers the run of each row.

    A t is as often a temperature, so it is refused if another `column` could be the clock.
    """
    found = [name for name in names if name_key(name) in TIME_NAMES]
    if len(found) == 1 and name_key(found[0]) == "t":
        own = _Course.of(column(found[0]), runs)
        capital = str(found[0]).strip() == "T"
        rivals = (name for name in names if name != found[0] and _is_rival(name, column, runs, own, capital))
        found += list(islice(rivals, 1))
    if len(found) > 1:
        raise ValueError(f"each of the columns {found} could be time. Choose one with time=.")
    return found[0] if found else None


class _Course(NamedTuple):
    """How a column moves down the rows of each run."""

    rises: bool  # and falls only where runs are stacked
    falls: bool  # and never rises
    even: bool  # whether all its steps but those are the same
    dated: bool  # or else not numbers, so that it is no temperature

    @classmethod
    def of(cls, values: Any, runs: Array | None) -> "_Course":
        values = np.asarray(values)
        if values.dtype.kind not in "iufmM":
            return cls(False, False, False, dated=True)
        seen = ~pd.isna(values)
        t = values[seen].astype(float)
        steps = np.diff(t)
        if runs is not None:
            order = np.argsort(runs[seen], kind="stable")
            steps = np.diff(t[order])[np.diff(runs[seen][order]) == 0]
        elif steps.min(initial=0) < 0 and (stacked := restarts(t)).certain:
            steps = np.delete(steps, stacked.rows - 1)
        low, high = steps.min(initial=0), steps.max(initial=0)
        moves = steps[steps != 0]
        even = len(moves) > 1 and np.ptp(moves) <= 0.01 * (high - low)
        return cls(low == 0 < high, low < 0 == high, bool(even), values.dtype.kind in "mM")


def _is_rival(
    name: Hashable, column: Callable[[Hashable], Any], runs: Array | None, own: _Course, capital: bool
) -> bool:
    """Whether a column that rises has as good a claim to be time as the one called t, which moves as `own`."""
    named, unit = _LIKE_TIME.search(name_key(name)), str(name).strip() in _UNITS_OF_TIME
    if own.dated or (own.rises and not (named or unit or capital)):
        return False
    other = _Course.of(column(name), runs)
    if not other.rises:
        return False
    if named:
        return capital or not (other.dated and own.rises and own.even == other.even)
    if unit and capital:
        return True
    in_order = own.rises or (own.falls and not capital)
    return not in_order or (other.even and not own.even)


def typed_times(values: Any) -> tuple[pd.Series, str]:
    """Times in any container as one series, and their kind."""
    series = pd.Series(as_pandas(values)).reset_index(drop=True)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object).infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype == object and series.notna().any():
        first = series.dropna().iloc[0]
        if isinstance(first, datetime.date):
            series = pd.to_datetime(series, utc=getattr(first, "tzinfo", None) is not None)
        elif isinstance(first, datetime.timedelta):
            series = pd.to_timedelta(series)
    return series, {"M": DATES, "m": DURATIONS}.get(series.dtype.kind, NUMBERS)


def counted(times: pd.Series, origin: Any = None) -> Array:
    """Times as finite numbers. Dates count from the `origin`, by default their first."""
    if times.dtype.kind == "M":
        times = times - (times.min() if origin is None else origin)
    return _finite(as_numbers(times / DAY if times.dtype.kind == "m" else times, "time"))


def _finite(t: Array) -> Array:
    if not np.isfinite(t).all():
        raise ValueError(f"time is blank or infinite in row {np.argmin(np.isfinite(t))}.")
    return t


def as_times(values: Any) -> tuple[Array, str]:
    """One run's times as numbers, and their kind."""
    plain = isinstance(getattr(values, "dtype", None), np.dtype) and not np.ma.isMA(values)
    if plain and values.dtype.kind in "iuf":  # pandas is slow on short runs
        t, kind = _finite(np.array(values, np.float64)), NUMBERS
    else:
        series, kind = typed_times(values)
        t = counted(series)
    if (rows := restarts(t).rows).size:
        raise ValueError(
            f"time starts again in row {rows[0]} ({t[rows[0] - 1]:g}, then {t[rows[0]]:g}), so this looks like several "
            "runs. Split them with skodesr.read_trajectories(frame, run=...). If they are replicates of one run, "
            "sort the rows by time."
        )
    return t, kind


class Restarts(NamedTuple):
    rows: Array  # at which a further run seems to begin
    certain: bool  # or else the rows may be those of one run, out of order


def restarts(t: Array) -> Restarts:
    """Stacked runs are ordered stretches that pass over the same times. A row out of place makes none."""
    steps = np.diff(t)
    falls = np.flatnonzero(steps < 0) + 1
    if not falls.size:
        return Restarts(falls, False)
    if len(falls) > np.count_nonzero(steps > 0):  # the newest row stands first
        return restarts(-t)
    firsts, lasts = np.append(0, falls), np.append(falls, len(t)) - 1
    stretch = np.repeat(np.arange(len(firsts)), lasts - firsts + 1)
    low, high = t[firsts], t[lasts]

    def rows_within(offset: int) -> Array:
        """For each stretch, how many of its rows lie within the span of a neighbour."""
        other = np.clip(stretch + offset, 0, len(firsts) - 1)
        return np.bincount(stretch, (t >= low[other]) & (t <= high[other]))

    moving = low < high
    same_start = (low[1:] == low[:-1]) & moving[1:] & moving[:-1]
    interleaved = (rows_within(1)[:-1] > 1) & (rows_within(-1)[1:] > 1) & moving[1:] & moving[:-1]
    if np.mean(same_start | interleaved) < 0.5:
        return Restarts(falls[:0], False)
    overlap = np.minimum(high[:-1], high[1:]) - np.maximum(low[:-1], low[1:])
    covering = overlap >= 0.5 * np.minimum((high - low)[:-1], (high - low)[1:])
    long = len(t) >= _LONG_STRETCH * len(firsts)
    return Restarts(falls, bool(moving.all() and (same_start.all() or (long and covering.all()))))
