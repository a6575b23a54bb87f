"""A typed table as runs over time."""

import re
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.cells import as_numbers
from skodesr._data.times import restarts
from skodesr._data.trajectories import check_run_count
from skodesr._reading.dates import check_midnight
from skodesr._reading.messages import warn


def measurements(table: pd.DataFrame, clock: Hashable | None) -> pd.DataFrame:
    """Time first, and then the columns of numbers. Without a `clock`, time is the only column of dates."""
    clock = _only_dates(table) if clock is None else clock
    times, kept = table[clock], {}
    if times.dtype.kind not in "iufmM":
        raise ValueError(
            f"the time column {clock!r} holds {times.dropna().iloc[0]!r}, which is no number or date."
        )
    for name, column in table.drop(columns=[clock]).items():
        if column.isna().all():
            warn(f"the column {name!r} is empty, and was left out.")
        elif column.dtype.kind in "biuf":
            kept[name] = as_numbers(column, f"column {name!r}")
        elif column.nunique() == 1:
            warn(f"the column {name!r} holds only {column.dropna().iloc[0]!r}, and was left out.")
        else:
            raise ValueError(
                f"column {name!r} holds {column.dropna().iloc[0]!r}, which is not a number. If it labels runs or "
                "variables, pass it as run= or variable=. Otherwise choose the states with columns=."
            )
    if not kept:
        raise ValueError("there is no column of numbers besides time.")
    values = pd.DataFrame(kept, table.index, copy=False)
    if times.hasnans and (lost := times.isna() & values.notna().any(axis=1)).any():
        raise ValueError(f"line {lost.idxmax()} has values but no time.")
    table = pd.concat([times, values], axis=1)
    return table[times.notna()] if times.hasnans else table


def _only_dates(table: pd.DataFrame) -> Hashable:
    dated = [name for name, column in table.items() if column.dtype.kind in "mM"]
    if len(dated) != 1:
        across = sum(bool(re.search(r"\d", str(name))) for name in table.columns) > 2
        raise ValueError(
            f"none of the columns {list(table.columns)[:30]} is called 't' or 'time'. Name one with time=."
            + (" If time runs across the columns, transpose the table." if across else "")
        )
    return dated[0]  # type: ignore[no-any-return]


def split_runs(
    table: pd.DataFrame,
    labels: pd.DataFrame,
    variables: pd.Series | None,
    beside: list[Hashable],
    earlier: int,
) -> list[pd.DataFrame]:
    """By the labels; or, without any, where time starts again. `earlier` runs count toward the limit.

    In the long format, the columns `beside` the values stay as they are.
    """
    clock, labels = table.columns[0], labels.loc[table.index] if len(labels) > len(table) else labels
    if labels.shape[1]:
        numbers, names = _by_labels(labels)
    elif variables is None:
        numbers, names = _by_restarts(table, earlier)
    else:
        numbers, names = np.zeros(len(table), np.int64), [None]
    if table[clock].dtype.kind == "m":
        series = [numbers] if variables is None else [numbers, variables.loc[table.index]]
        for _, times in table[clock].groupby(series, sort=False):
            check_midnight(times)
    order = np.argsort(numbers, kind="stable")
    bounds = np.searchsorted(numbers[order], np.arange(len(names) + 1)).tolist()
    table = table.iloc[order] if variables is not None else table.iloc[order].set_index(clock)
    runs = []
    for label, (first, end) in zip(names, pairwise(bounds), strict=True):
        rows = table.iloc[first:end]
        runs.append(
            run := rows.copy() if variables is None else _widened(rows, variables.loc[rows.index], beside)
        )
        run.attrs = {"time": clock, "run": label}
    return runs


def _by_labels(labels: pd.DataFrame) -> tuple[Array, list[Any]]:
    """The number of each row's run, and each run's label."""
    numbers = labels.groupby(list(labels), sort=False, observed=True, dropna=False).ngroup().to_numpy()
    firsts = labels.iloc[np.unique(numbers, return_index=True)[1]]
    if (blank := (firsts.isna() | (firsts == "")).any(axis=1)).any():
        raise ValueError(
            f"line {blank.idxmax()} has no label in {list(labels.columns)}. Fill it in on every row."
        )
    return numbers, [key[0] if len(key) == 1 else key for key in firsts.itertuples(index=False, name=None)]


def _by_restarts(table: pd.DataFrame, earlier: int) -> tuple[Array, list[Any]]:
    times = table.iloc[:, 0]
    starts = restarts(pd.to_numeric(times).to_numpy(float))
    numbers = np.searchsorted(starts, np.arange(len(table)), side="right")
    if not starts.size:
        return numbers, [None]
    check_run_count(earlier + len(starts) + 1)
    groups, again = table.groupby(numbers), f"time starts again in line {table.index[starts[0]]}"
    if likely := [n for n in table.columns[1:] if groups[n].nunique().max() == 1 < table[n].nunique()]:
        raise ValueError(f"{again}, and {likely} may label the runs. Say which does with run=.")
    midnight = " If the clock passes midnight, add the dates." if times.dtype.kind == "m" else ""
    warn(f"{again}, so the rows were split into {len(starts) + 1} runs.{midnight}")
    return numbers, list(range(len(starts) + 1))


def _widened(rows: pd.DataFrame, variables: pd.Series, beside: list[Hashable]) -> pd.DataFrame:
    """The long format with a column for each variable. Rows at one time merge, unless they differ `beside`."""
    rows, inputs = rows.drop(columns=beside), rows[beside]
    if rows.shape[1] != 2:
        raise ValueError(f"each of the columns {list(rows.columns[1:])} could hold the values. Pass value=.")
    times, values, kinds = rows.iloc[:, 0], rows.iloc[:, 1], variables.astype(object).fillna("").astype(str)
    if (unnamed := (kinds == "") & (values.notna() | (not beside))).any():
        raise ValueError(f"line {unnamed.idxmax()} names no variable.")
    before = inputs.groupby(times).shift()
    changed = ((inputs != before) & (inputs.notna() | before.notna())).any(axis=1)
    stretch = changed.groupby(times).cumsum()
    keys = [times, stretch, rows.groupby([times, stretch, kinds]).cumcount()]
    wide = values.set_axis(pd.MultiIndex.from_arrays([*keys, kinds])).unstack()
    wide = wide[[kind for kind in kinds.unique() if kind]].rename_axis(columns=None)
    return (wide.join(inputs.groupby(keys).first().set_axis(wide.index)) if beside else wide).droplevel(
        [1, 2]
    )


def without_events(table: pd.DataFrame, flags: pd.DataFrame, value: Hashable) -> pd.DataFrame:
    """NONMEM's layout marks the rows that hold no measurement, and often writes 0 for their value."""
    marked = flags.apply(pd.to_numeric, errors="coerce").fillna(0).ne(0).any(axis=1) & table[value].notna()
    if marked.any():
        warn(
            f"{' or '.join(map(str, flags))} marks {marked.sum()} value(s) of {value!r} as no measurement, so they "
            f"were left out. The first is in line {marked.idxmax()}."
        )
    return table.assign(**{str(value): table[value].mask(marked)})
