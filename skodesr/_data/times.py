"""Which column is time, and what its values are."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.cells import as_numbers

TIME_NAMES = ("t", "time")
_WITH_UNIT = re.compile(
    r"time[ _/]*(\(.*\)|\[.*]|ms|s|sec|min|h|hr|d|(second|minute|hour|day)s?)", re.IGNORECASE
)
_LIKE_TIME = re.compile(
    r"(?<![a-z])(time|timestamp|date|datetime|elapsed|zeit|temps|tiempo)(?![a-z])"
    r"|^(sec|second|min|minute|hr|hour|day|week|month|year)s?$|^t[ _]*[(\[]",
    re.IGNORECASE,
)


def default_time(names: Sequence[Hashable], warn: Callable[[str], None]) -> Hashable | None:
    """The one called "t" or "time", if any. T is often a temperature, so other names of time count against it."""
    found = [name for name in names if str(name).strip().lower() in TIME_NAMES]
    if len(found) == 1 and str(found[0]).strip() == "T":
        found += [name for name in names if _WITH_UNIT.fullmatch(str(name).strip())]
    if len(found) > 1:
        raise ValueError(f"each of the columns {found} could be time. Choose one with time=.")
    short = found and str(found[0]).strip().lower() == "t"
    if short and (rivals := [name for name in names if _LIKE_TIME.search(str(name).strip())]):
        warn(
            f"The column {found[0]!r} was taken for time, but {rivals[0]!r} could be. Choose one with time=."
        )
    return found[0] if found else None


def as_times(values: Any) -> tuple[Array, bool]:
    """One run's times as numbers, and whether they were dates or durations, which become days."""
    if (
        isinstance(getattr(values, "dtype", None), np.dtype)
        and values.dtype.kind in "iuf"
        and not np.ma.isMA(values)
    ):
        t, dated = np.array(values, np.float64), False
    else:
        series = pd.Series(values).reset_index(drop=True)
        if dated := series.dtype.kind in "mM":
            series = (series - series.min()) / pd.Timedelta(days=1)
        t = as_numbers(series, "time")
    if not np.isfinite(t).all():
        raise ValueError(f"time is blank or infinite in row {np.argmin(np.isfinite(t))}.")
    if (rows := restarts(t)).size:
        raise ValueError(
            f"time starts again in row {rows[0]} ({t[rows[0] - 1]:g}, then {t[rows[0]]:g}), so this looks like several "
            "runs. Split them with skodesr.read_trajectories(frame, run=...). If they are replicates of one run, "
            "sort the rows by time."
        )
    return t, dated


def restarts(t: Array) -> Array:
    """The rows at which stacked runs begin: rising stretches that overlap. Rows in no order at all have none."""
    falls = (t[1:] < t[:-1]).nonzero()[0] + 1
    if not falls.size:
        return falls
    low, high = t[np.append(0, falls)], t[np.append(falls, len(t)) - 1]
    overlap = np.minimum(high[:-1], high[1:]) - np.maximum(low[:-1], low[1:])
    long_overlaps = overlap >= 0.5 * np.minimum(high[:-1] - low[:-1], high[1:] - low[1:])
    return falls if len(t) >= 4 * len(low) and np.mean(long_overlaps & (overlap > 0)) > 0.5 else falls[:0]
