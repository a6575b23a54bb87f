"""Every form in which users pass trajectories, as checked arrays and back again."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array

from skodesr._compiled import Array
from skodesr._data.arguments import listed, some_of
from skodesr._data.cells import as_numbers, as_pandas, is_polars
from skodesr._data.dataset import Dataset
from skodesr._data.labels import name_key
from skodesr._data.times import DATES, DURATIONS, NUMBERS, ROWS, TIME_NAMES, Timescale, as_times, default_time

LEAST_POINTS = 4
MOST_POINTS = 2_000_000
MOST_RUNS = 20_000


@dataclass(frozen=True)
class Trajectory:
    """One run, in the order of the caller's rows. Blanks are NaN."""

    t: Array  # (points,)
    x: Array  # (points, states)
    names: tuple[str, ...] | None
    time_name: str | None  # None if no times were given
    wrap: Callable[[Array], Any]  # puts other states into a container like the caller's
    time_kind: str  # as in times.py
    label: Any = None  # as in a frame's attrs["run"]

    def observed(self) -> tuple[Array, Array]:
        """The times and states of the rows that hold a value, sorted by time."""
        rows = np.flatnonzero(np.isfinite(self.x).any(axis=1))
        rows = rows[np.lexsort((*self.x[rows].T, self.t[rows]))]
        return self.t[rows], self.x[rows]

    def with_columns(self, columns: Sequence[int]) -> "Trajectory":
        return replace(self, x=self.x[:, columns], names=self.names and tuple(self.names[i] for i in columns))

    def with_blank(self, names: Sequence[str]) -> "Trajectory":
        """With a blank column for each of `names` that it lacks."""
        if self.names is None or not (missing := [name for name in names if name not in self.names]):
            return self
        x = np.pad(self.x, ((0, 0), (0, len(missing))), constant_values=np.nan)
        return replace(
            self, x=x, names=(*self.names, *missing), wrap=lambda x: self.wrap(x[:, : -len(missing)])
        )

    def starting_at(self, time: float, label: str) -> "Trajectory":
        """With a blank row at that time, unless it begins there."""
        first = self.t.min(initial=np.inf)
        if first < time:
            raise ValueError(f"{label} has a row at time {first:g}, which is before start_time={time:g}.")
        if first == time:
            return self
        x = np.pad(self.x, ((1, 0), (0, 0)), constant_values=np.nan)
        return replace(self, t=np.append(time, self.t), x=x, wrap=lambda x: self.wrap(x[1:]))

    def aligned(self, names: Sequence[str], label: str) -> "Trajectory":
        """With its columns in the order of `names`."""
        if self.names is None or self.names == tuple(names):
            return self
        if set(self.names) != set(names):
            raise ValueError(f"{label} has the states {list(self.names)}, but {list(names)} are expected.")
        order = [self.names.index(name) for name in names]
        back = np.argsort(order)
        return replace(self.with_columns(order), wrap=lambda x: self.wrap(x[:, back]))


def read_runs(
    X: Any, time: Hashable | None, dt: float | None, usual: str | None = None, inputs: Collection[str] = ()
) -> tuple[list[Trajectory], Callable[[list[Any]], Any]]:
    """The trajectories in `X`, and a function that collects one result for each like `X`.

    Unless `time` names another, a frame's column of time is the `usual` one, if it has that. None of the
    declared `inputs` is taken for time.
    """
    if X is None:
        raise ValueError("X is None. Pass a list of (t, x) pairs, of DataFrames, or of arrays with dt=.")
    if isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise TypeError(
            f"X is the text or path {X!r}, not data. Read the file with skodesr.read_trajectories."
        )
    items, collect = _items(X)
    if not items:
        raise ValueError("X holds no trajectory. At least one is required.")
    check_run_count(len(items))
    if (points := sum(map(_length, items))) > MOST_POINTS:
        raise ValueError(
            f"X holds {points:,} points, and the limit is {MOST_POINTS:,}. Average or thin them."
        )
    trajectories = []
    for k, item in enumerate(items):
        try:
            named = time is None and usual is not None and usual in getattr(item, "columns", ())
            trajectories.append(_read_one(item, usual if named else time, dt, inputs))
        except (ValueError, TypeError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Run {k}: {error}") from error
    return trajectories, collect


def check_run_count(count: int) -> None:
    if count > MOST_RUNS:
        raise ValueError(f"There are {count:,} runs, and the limit is {MOST_RUNS:,}. Pass a sample of them.")


def _length(item: Any) -> int:
    rows = item[0] if _is_pair(item) else item
    return (
        next(iter(getattr(rows, "shape", ())), 0) if hasattr(rows, "shape") or not _depth(rows) else len(rows)
    )


def _depth(item: Any) -> int:
    """The number of axes, read along first elements so that ragged lists have one too."""
    if isinstance(item, list | tuple):
        return 1 + (_depth(item[0]) if len(item) else 0)
    return len(item.shape) if hasattr(item, "shape") else int(np.ndim(item))


def _is_pair(item: Any) -> bool:
    """A list of two flat lists is a table of two rows; a tuple of them, or two arrays, is `(t, x)`."""
    if not isinstance(item, list | tuple) or len(item) != 2 or _depth(item[0]) != 1 or _depth(item[1]) < 1:
        return False
    return isinstance(item, tuple) or _depth(item[1]) > 1 or not isinstance(item[0], list | tuple)


def _items(X: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    if isinstance(X, dict) and not issparse(X):
        raise TypeError(
            "X is a dict. Pass list(X.values()) if it holds runs, or pandas.DataFrame(X) if columns."
        )
    if isinstance(X, np.ndarray) and X.ndim == 3:
        return list(X), np.stack
    if isinstance(X, list | tuple):
        timed = [isinstance(item, pd.Series) and item.index.name is not None for item in X]
        if all(timed) or (not _is_pair(X) and any(_depth(item) > 1 for item in X)):
            return list(X), list
        if not _is_pair(X) and all(isinstance(item, np.ndarray) and item.ndim == 1 for item in X):
            raise ValueError(
                "X is a list of 1-D arrays, which could be runs or rows. Pass (t, x) pairs, "
                "arrays of shape (points, states), or one 2-D array."
            )
    return [X], lambda results: results[0]


def _read_one(item: Any, time: Hashable | None, dt: float | None, inputs: Collection[str]) -> Trajectory:
    if is_polars(item):
        return _from_polars(item, _read_one(as_pandas(item), time, dt, inputs))
    if isinstance(item, pd.Series):
        run = _read_frame(item.to_frame("x0" if item.name is None else item.name), time, dt, inputs)
        return replace(run, wrap=lambda x: pd.Series(x[:, 0], item.index, name=item.name))
    if isinstance(item, pd.DataFrame):
        return _read_frame(item, time, dt, inputs)
    if _is_pair(item):
        return _read_pair(*item)
    if hasattr(item, "columns"):
        raise TypeError(f"a {type(item).__name__} is not a pandas or polars DataFrame. Convert it to one.")
    if time is not None and dt is None:
        raise ValueError(f"time={time!r} names a column, but an array has no names. Pass a (t, x) pair.")
    x = _states(item)
    return Trajectory(np.arange(len(x)) * (dt or 1.0), x, None, None, lambda x: x, NUMBERS if dt else ROWS)


def _from_polars(item: Any, run: Trajectory) -> Trajectory:
    return replace(run, wrap=lambda x: _like_polars(item, run.wrap(x), run.names or ()))


def _like_polars(item: Any, result: Any, names: Sequence[str]) -> Any:
    """A polars frame or series like `item`, with those columns of a pandas `result`."""
    if not hasattr(item, "columns"):
        return type(item)(item.name, np.asarray(result))
    return item.with_columns(type(item)({name: result[name].to_numpy() for name in names}))


def _read_pair(times: Any, states: Any) -> Trajectory:
    if is_polars(states):
        run = _read_pair(times, as_pandas(states))
        return replace(run, wrap=lambda x: (times, _like_polars(states, run.wrap(x)[1], run.names or ())))
    flat, frame = (
        _depth(states) == 1,
        pd.DataFrame(states) if isinstance(states, pd.DataFrame | pd.Series) else None,
    )
    x = _states(frame if frame is not None else np.asanyarray(states).reshape(-1, 1) if flat else states)
    t, kind = as_times(times)
    if len(t) != len(x):
        hint = " Transpose x." if len(t) == x.shape[1] else ""
        raise ValueError(
            f"t has {len(t)} times, but x has shape {x.shape}; it must be (points, states).{hint}"
        )

    def wrap(values: Array) -> Any:
        if isinstance(states, pd.Series):
            return times, pd.Series(values[:, 0], states.index, name=states.name)
        if frame is not None:
            return times, pd.DataFrame(values, frame.index, frame.columns)
        return times, values[:, 0] if flat else values

    return Trajectory(t, x, None if frame is None else _names(frame.columns), "t", wrap, kind)


def _read_frame(
    frame: pd.DataFrame, time: Hashable | None, dt: float | None, inputs: Collection[str]
) -> Trajectory:
    every = frame.columns.tolist()
    _names(every)
    label, place = _find_time(frame, every, time, dt, inputs)
    columns = [column for k, column in enumerate(every) if k != place]
    if not columns:
        raise ValueError("the frame has no column besides time.")
    values = frame.to_numpy()
    if (
        values.dtype.kind in "iuf" and len(values) and not np.isinf(values).any()
    ):  # pandas is slow on short runs
        x = np.array(values if place is None else np.delete(values, place, 1), np.float64, order="C")
        times = frame.index if place is None else values[:, place]
    else:
        x, times = _states(frame[columns]), frame.index if place is None else frame[label]
    if label is None:
        t, kind = np.arange(len(x)) * (dt or 1.0), NUMBERS if dt else ROWS
    else:
        t, kind = as_times(times)
    run = frame.attrs.get("run")

    def wrap(values: Array) -> pd.DataFrame:
        result = frame.copy()
        for column, series in zip(columns, values.T, strict=True):
            result[column] = series
        return result

    return Trajectory(t, x, _names(columns), None if label is None else str(label), wrap, kind, run)


def _find_time(
    frame: pd.DataFrame,
    columns: list[Hashable],
    time: Hashable | None,
    dt: float | None,
    inputs: Collection[str],
) -> tuple[Hashable | None, int | None]:
    """The label of a frame's times, and their position unless they are its index. `dt` may stand in for them."""
    index = frame.index
    if index.nlevels > 1:
        raise ValueError(
            "the frame has a MultiIndex. Pass one frame per run, each with a time column or index."
        )
    if time is None and index.name is not None and frame.attrs.get("time") == index.name:
        time = index.name  # as read_trajectories chose it
    dated = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
    candidates = [column for column in columns if str(column) not in inputs]
    if time is None and any(name_key(column) in TIME_NAMES for column in candidates):
        named = [] if index.name in columns else [index.name or "time"] if dated else listed(index.name)
        time = default_time([*candidates, *named], lambda name: frame[name] if name in columns else index)
    if time is not None and time in columns:
        return time, columns.index(time)
    if time is not None and index.name != time:
        raise ValueError(f"time={time!r} is not among the columns {columns}.")
    if index.name is not None or dated:
        return index.name or "t", None
    # Reading a column such as "Year" as one more state would be a silent mistake.
    if dt is None and _names(frame.columns) is not None:
        raise ValueError(
            f"none of the columns {candidates} is called 't' or 'time', and the index has no name. "
            "Name the time column with time=, or give the step between rows with dt=."
        )
    return None, None


def _names(columns: Sequence[Hashable]) -> tuple[str, ...] | None:
    names = tuple(map(str, columns))
    if len(set(names)) < len(names):
        repeated = sorted(name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"the column names {repeated} appear more than once.")
    return names if any(isinstance(column, str) for column in columns) else None


def _states(values: Any) -> Array:
    columns = None
    if type(values) is np.ndarray and values.dtype.kind in "iuf" and values.ndim == 2 and values.size:
        if not np.isinf(values).any():  # check_array takes longer than all else that a short run needs
            return np.array(values, np.float64, order="C")
    elif isinstance(values, pd.DataFrame) and not all(dtype.kind in "iuf" for dtype in values.dtypes):
        columns = list(values.columns)
        values = np.column_stack([as_numbers(values[column], f"column {column!r}") for column in columns])
    elif isinstance(values, pd.DataFrame):
        columns, values = list(values.columns), values.to_numpy(np.float64, na_value=np.nan)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if _depth(values) > 2:
        raise ValueError(f"the states have {_depth(values)} axes; a run has shape (points, states).")
    x = check_array(values, dtype=np.float64, ensure_all_finite=False, copy=True, order="C")
    if np.isinf(x).any():
        row, state = np.argwhere(np.isinf(x))[0]
        where = f"state {state}" if columns is None else f"column {columns[state]!r}"
        raise ValueError(
            f"{where} is infinite (inf) in row {row}. Mend it, or make it NaN to mark it as missing."
        )
    return np.asarray(x)


def with_same_columns(trajectories: Sequence[Trajectory], names: Sequence[str]) -> list[Trajectory]:
    for k, run in enumerate(trajectories):
        if run.x.shape[1] != len(names) and run.names is None:
            raise ValueError(f"Run {k} has {run.x.shape[1]} states, but run 0 has {len(names)}.")
    return [run.aligned(names, f"Run {k}") for k, run in enumerate(trajectories)]


def fitted_timescale(trajectories: Sequence[Trajectory], dt: float | None) -> Timescale:
    """That of the runs of a fit, which must agree with each other, and with `dt`."""
    scale = Timescale(trajectories[0].time_name or "t", trajectories[0].time_kind)
    for k, run in enumerate(trajectories):
        if run.time_kind != scale.kind:
            raise ValueError(
                f"Run {k} and run 0 differ in their times: one has {run.time_kind}, and the other {scale.kind}."
            )
        _check_name(run, scale, k)
    if all(run.time_name for run in trajectories):
        for k, run in enumerate(trajectories):
            _check_step(run, dt, k)
    return scale


def on_timescale(run: Trajectory, k: int, scale: Timescale, dt: float | None, autonomous: bool) -> Trajectory:
    """Run `k` of a prediction, with its times counted as those of the fit were."""
    counts_rows = run.time_kind == NUMBERS and run.time_name and (np.diff(run.t) == 1).all()
    if not (scale.kind == ROWS and counts_rows):
        scale.check(run.time_kind, f"run {k}")
    if run.time_name and name_key(run.time_name) not in (*TIME_NAMES, name_key(scale.name)):
        _check_name(run, scale, k)
        _check_step(run, dt, k)
    if (scale.kind, run.time_kind) == (DURATIONS, DATES) and not autonomous:
        raise ValueError(f"Run {k} has dates, which do not say when t is 0. Give durations, as in the fit.")
    return replace(run, t=run.t - run.t.min()) if scale.kind == DATES else run


def _check_name(run: Trajectory, scale: Timescale, k: int) -> None:
    """Numbers called "minute" are not those called "hour"."""
    names = {name_key(run.time_name or "t"), name_key(scale.name)}
    if len(names - {*TIME_NAMES}) > 1 and not scale.dated:
        raise ValueError(
            f"Run {k} calls its time {run.time_name!r}, where {scale.name!r} is expected. If the two have the "
            "same unit, give them the same name."
        )


def _check_step(run: Trajectory, dt: float | None, k: int) -> None:
    if dt is not None and not np.allclose(np.diff(run.t), dt, rtol=1e-3, atol=0):
        raise ValueError(
            f"Run {k} has times in {run.time_name!r} whose step is not dt={dt:g}. Leave out dt, or else those times."
        )


def run_name(trajectories: Sequence[Trajectory], k: int) -> Any:
    """Its label, or else its position."""
    return int(k) if trajectories[k].label is None else trajectories[k].label


def measured_runs(
    trajectories: Sequence[Trajectory], data: Dataset, names: Sequence[str]
) -> tuple[Dataset, list[str]]:
    """Of `data`, which holds those `trajectories`, the runs that have any value; and notes on how they were read."""
    for name, values in zip(names, data.measured.T, strict=True):
        if np.isnan(values).all():
            beyond = "" if data.limits is None else " Values beyond a limit do not count."
            raise ValueError(f"Too few points: the column {name!r} has no value in any run.{beyond}")
    usable = np.unique(data.run_of_point[data.is_measured.any(axis=1)])
    skipped = np.setdiff1d(np.arange(len(trajectories)), data.numbers[usable]).tolist()
    notes = []
    if skipped:
        notes.append(f"Runs without any value were skipped: {_named(trajectories, skipped)}.")
    return data.with_runs(usable), [*notes, *_notes_on_times(trajectories)]


def _named(trajectories: Sequence[Trajectory], runs: list[int]) -> str:
    return some_of([run_name(trajectories, k) for k in runs])


def _notes_on_times(trajectories: Sequence[Trajectory]) -> list[str]:
    notes = []
    unsorted = [k for k, run in enumerate(trajectories) if (np.diff(run.t) < 0).any()]
    if unsorted:
        notes.append(
            f"Time steps backwards in run {_named(trajectories, unsorted)}, so rows were sorted by time."
        )
    if trajectories[0].time_kind in (DATES, DURATIONS):
        notes.append("Times were dates or durations, so rates are per day.")
    return notes


def usable_runs(
    trajectories: Sequence[Trajectory], data: Dataset, names: Sequence[str], has_given_start: bool
) -> tuple[Dataset, list[str]]:
    """Of `data`, which holds those `trajectories`, the runs that show a change; and notes on what was set aside.

    If a run `has_given_start`, as a known one or a dose, its first time counts as one with a value.
    """
    seen = np.isfinite(data.measured)

    def changes(rows: Array) -> Array:
        """For each run, how often time moves on among these rows."""
        rows = rows | (has_given_start & (data.t == 0))
        t, run = data.t[rows], data.run_of_point[rows]
        return np.bincount(run[1:][(np.diff(t) > 0) & (np.diff(run) == 0)], minlength=len(data))

    usable = np.flatnonzero(changes(np.asarray(data.is_measured.any(axis=1))))
    skipped = np.setdiff1d(np.arange(len(trajectories)), data.numbers[usable]).tolist()
    for k in skipped:
        if len(t := trajectories[k].t) > 1 and np.ptp(t) == 0:
            raise ValueError(
                f"Run {k}: time is constant ({t[0]:g} in all {len(t)} rows), so nothing changes over it."
            )
    enough = any(changes(column).sum() >= LEAST_POINTS - 1 for column in seen.T)
    for name, column in zip(names, seen.T, strict=True):
        if not enough or column[np.isin(data.run_of_point, usable)].sum() < 2:
            counts = np.bincount(data.numbers[data.run_of_point[column]], minlength=1)
            beyond = "" if data.limits is None else " Values beyond a limit do not count."
            raise ValueError(
                f"Too few points: state {name!r} needs {LEAST_POINTS} distinct times in one run, or as many intervals "
                "between times over several runs. If another state has that many, 2 times are enough. "
                f"Run {run_name(trajectories, int(counts.argmax()))}, the fullest, has {counts.max()} sample(s)."
                + beyond
            )
    notes, sizes = [], [len(run.t) for run in trajectories]
    if skipped:
        notes.append(
            f"Runs with values at fewer than two times were skipped: {_named(trajectories, skipped)}."
        )
    if not data.doses and (blanks := sum(sizes) * len(names) - int(data.is_measured.sum())):
        notes.append(f"{blanks} blank cell(s) were left out of the fit.")
    return data.with_runs(usable), [*notes, *_notes_on_times(trajectories)]
