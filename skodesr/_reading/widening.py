"""The long format, which has a row for each value, as runs with a column for each variable."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from skodesr._data.labels import name_key
from skodesr._data.limits import SUFFIX
from skodesr._data.times import restarts
from skodesr._reading.splitting import Run, check_letter_case, unlabelled


def widened(run: Run, variables: pd.Series, beside: list[Hashable]) -> Run:
    """Rows at one time merge, unless they differ `beside` the value, or are events of their own."""
    rows = run.frame.reset_index().set_axis(run.lines)
    rows, inputs = rows.drop(columns=beside), rows[beside]
    marks = rows.pop(marked) if (marked := f"{rows.columns[1]}{SUFFIX}") in rows else None
    if rows.shape[1] != 2:
        raise ValueError(f"each of the columns {list(rows.columns[1:])} could hold the values. Pass value=.")
    times, values = rows.iloc[:, 0], rows.iloc[:, 1]
    kinds = variables.loc[run.lines].astype(object).map(lambda kind: "" if pd.isna(kind) else str(kind))
    if (unnamed := (kinds == "") & (values.notna() | (not beside))).any():
        raise ValueError(f"line {unnamed.idxmax()} names no variable.")
    codes, names = pd.factorize(kinds)
    check_letter_case(list(names), codes, times)
    for _, own in times[values.notna()].groupby(kinds):
        if (starts := restarts(pd.to_numeric(own).to_numpy(float)).rows).size:
            raise unlabelled(own.index[starts[0]])

    before = inputs.groupby(times).shift()
    changed = ((inputs != before) & (inputs.notna() | before.notna())).any(axis=1)
    # A wide table that was melted repeats a dose for each variable. Otherwise each row without a value is an event.
    melted = len(rows) == len(names) * kinds.groupby(times).ngroups and values.groupby(kinds).count().all()
    event = values.isna() & inputs.fillna(0).any(axis=1)
    if not melted or name_key(variables.name) == "cmt":
        changed |= event & event.groupby(times).shift(fill_value=False)
    stretch = changed.groupby(times).cumsum()
    keys = [times, stretch, rows.groupby([times, stretch, kinds]).cumcount()]
    wide = values.set_axis(pd.MultiIndex.from_arrays([*keys, kinds])).unstack()
    measured = set(kinds[~event])  # a compartment that only takes doses is no variable
    wide = wide[[kind for kind in names if kind and kind in measured]].rename_axis(columns=None)
    if marks is not None:
        sides = marks.set_axis(pd.MultiIndex.from_arrays([*keys, kinds])).unstack()[list(wide)]
        wide = wide.join(sides.loc[:, sides.fillna(0).any()].add_suffix(SUFFIX).rename_axis(columns=None))
    if beside:
        wide = wide.join(inputs.groupby(keys).first().set_axis(wide.index))
    lines = pd.Series(run.lines, run.lines).groupby(keys).first()
    return Run(wide.droplevel([1, 2]), np.asarray(lines), run.label)
