"""The measurements of an event table: which values count, which are limits, and which output each is of."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from skodesr._data.limits import SUFFIX
from skodesr._reading.events.header import OUTPUTS
from skodesr._reading.events.table import Events, channels, with_column
from skodesr._reading.messages import first_of, warn

_MOST_OUTPUTS = 100


class FlaggedValues(NamedTuple):
    columns: list[Hashable]  # that the flags speak of
    measured: pd.Series  # whether a row has a value that counts
    outputs: pd.Series  # the kind of each such row, from DVID or its kin

    @classmethod
    def of(cls, events: Events, table: pd.DataFrame, value: Hashable | None) -> "FlaggedValues":
        """The `table` is typed, and has time first."""
        unmeasured = _unmeasured(events, table)
        columns = _value_columns(events, table, unmeasured, value)
        filled = table[columns].notna().any(axis=1) if columns else ~events.dosed
        measured = filled & ~unmeasured
        keys = [key for key in OUTPUTS if key in events.labels]
        return cls(columns, measured, channels(events.labels.loc[measured, keys]))


def _unmeasured(events: Events, table: pd.DataFrame) -> pd.Series:
    """Without EVID and MDV, a DV of 0 beside a dose only fills its cell."""
    if "evid" not in events.names and "mdv" not in events.names and events.names.get("dv") in table:
        return events.dosed & (table[events.names["dv"]] == 0)
    return (events.column("evid") != 0) | (events.column("mdv") != 0)


def _value_columns(
    events: Events, table: pd.DataFrame, unmeasured: pd.Series, value: Hashable | None
) -> list[Hashable]:
    """`value`, or DV, or else those that move within a run. Doses and covariates count on every row."""
    if value is not None:
        return [value] if value in table else []
    if events.names.get("dv") in table:
        return [events.names["dv"]]
    apart = [*events.names.values(), *(f"{name}{SUFFIX}" for name in table)]
    others = table.iloc[:, 1:].drop(columns=apart, errors="ignore").select_dtypes("number")
    moving = [
        name
        for name, column in others.items()
        if column[~unmeasured].fillna(0).any() and column.groupby(events.runs).nunique().max() > 1
    ]
    if not moving and others.shape[1] == 1 and others[events.dosed].isna().all(axis=None):
        return list(others)  # each run has one sample
    flagged = table.loc[unmeasured, moving].fillna(0).ne(0)
    if len(moving) > 1 and flagged.any(axis=None):
        line = flagged[flagged.any().idxmax()].idxmax()
        flag = events.names.get("evid", events.names.get("mdv"))
        raise ValueError(
            f"line {line} is marked as no measurement by {flag}, which could refer to any of the "
            f"columns {moving}. Name the measured one with value=."
        )
    return moving


def with_values(events: Events, table: pd.DataFrame, values: FlaggedValues) -> pd.DataFrame:
    """With blanks for what is no measurement, and with the marks of limits."""
    written = (table[values.columns].notna() & table[values.columns].ne(0)).any(axis=1)
    events.report(
        "evid",
        written & (events.column("evid") != 0) & (events.column("mdv") == 0),
        "is no measurement, so the value in that row was left out",
        "Give a measurement a row of its own, or mark the value with MDV = 1.",
    )
    if events.certain and len(values.columns) == 1 and (both := events.dosed & values.measured).any():
        warn(
            f"line {both.idxmax()} has a dose and a measurement, which was taken to follow it{first_of(both)}. "
            "If the sample was drawn before the dose, give it a row of its own above."
        )
    table = table.copy()
    for name in values.columns:
        table[name] = table[name].where(values.measured)
    return _with_limits(events, table, values) if values.columns else table


def _with_limits(events: Events, table: pd.DataFrame, values: FlaggedValues) -> pd.DataFrame:
    events.report(
        "cens",
        (events.column("cens") != 0) & ~values.measured & ~events.dosed & ~_unmeasured(events, table),
        "has no value, so it was left out",
        "Write the limit as that row's value.",
    )
    sides = events.column("cens") * values.measured
    censored = sides != 0
    events.refuse(
        "cens",
        ~sides.isin([-1, 0, 1]),
        "does not say on which side of its limit the value lies",
        "Write 1 for below, and -1 for above.",
    )
    bounded = values.measured & events.column("limit").abs().between(0, np.inf, inclusive="neither")
    events.refuse(
        "limit",
        bounded & censored,
        "bounds a value on both sides, which cannot be fitted",
        "Empty that cell.",
    )
    events.report("limit", bounded, "was not applied, since that value is not censored", "Empty that cell.")
    if not censored.any():
        return table
    if len(values.columns) > 1:
        events.refuse("cens", censored, f"could refer to any of {values.columns}", "Name one with value=.")
    marks = f"{values.columns[0]}{SUFFIX}"
    return table.assign(**{marks: sides.where(censored, table.get(marks, 0.0))})


def by_output(
    events: Events, table: pd.DataFrame, values: FlaggedValues, expected: Collection[Hashable]
) -> pd.DataFrame:
    """With DV_1, DV_2, ... in the place of DV, if its values are of several kinds, or such a name is `expected`."""
    if not values.columns:
        return table
    name, outputs = values.columns[0], values.outputs
    kinds = [kind for kind in outputs.unique() if kind]
    if not any(f"{name}_{kind}" in expected for kind in kinds):
        if outputs.nunique() < 2:
            return table
        if len(kinds) == 1 or events.names[_output_key(events, values)] in table:
            report_mixed(events, values, pd.Series(0, outputs.index))
            return table
    key = _output_key(events, values)
    events.refuse(key, outputs == "", "does not say which output its value belongs to", "Fill it in.")
    if len(values.columns) > 1:
        events.refuse(
            key, values.measured, f"could refer to any of {values.columns}", "Name one with value=."
        )
    if len(kinds) > _MOST_OUTPUTS:
        raise ValueError(
            f"the column {events.names[key]!r} tells {len(kinds):,} outputs apart. If it means something else, "
            "rename it."
        )
    suffixes = [suffix for suffix in ("", SUFFIX) if f"{name}{suffix}" in table]
    for kind in kinds:
        rows = (outputs == kind).reindex(table.index, fill_value=False)
        for suffix in suffixes:
            table = with_column(table, f"{name}_{kind}{suffix}", table[f"{name}{suffix}"].where(rows))
    return table.drop(columns=[f"{name}{suffix}" for suffix in suffixes])


def report_mixed(events: Events, values: FlaggedValues, series: pd.Series) -> None:
    """Warn if one of the `series`, which stay whole, holds values of several kinds."""
    firsts = values.outputs.groupby(series[values.outputs.index], dropna=False).transform("first")
    if values.columns and (others := values.outputs != firsts).any():
        events.report(
            _output_key(events, values),
            others,
            "differs from that of earlier values, with which it now shares a column",
            "To keep outputs apart, fill that column in, and name it as variable= or leave it out of columns=.",
        )


def _output_key(events: Events, values: FlaggedValues) -> str:
    """The column that tells the most kinds apart."""
    keys = [key for key in OUTPUTS if key in events.labels]
    return str(events.labels.loc[values.measured, keys].nunique().idxmax())
