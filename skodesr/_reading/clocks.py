"""The time of each row: which column holds it, and what a time of day means."""

import re
import warnings
from collections.abc import Hashable, Sequence

import pandas as pd

from skodesr._data.times import DAY, default_time, restarts
from skodesr._reading.columns import Cells
from skodesr._reading.dates import DATE, DURATION
from skodesr._reading.headers import SAMPLE
from skodesr._reading.values import is_blank, is_value

_ZERO = pd.Timedelta(0)


def find_clock(
    cells: Cells, names: Sequence[Hashable], preferred: Sequence[Hashable], runs: pd.Series | None
) -> Hashable:
    """Among the `names`: "t" or "time", else the only column of dates, first among the `preferred` ones."""
    clock = default_time(
        names, lambda name: _typed_or_text(cells, name), None if runs is None else runs.to_numpy()
    )
    if clock is not None:
        return clock
    dated = [name for name in names if _dated_kind(cells, name)]
    dated = [name for name in dated if name in preferred] or dated
    if [_dated_kind(cells, name) for name in dated] in (
        ["M", "m"],
        ["m", "M"],
    ):  # a date, and the time of day
        return next(name for name in dated if _dated_kind(cells, name) == "m")
    if len(dated) != 1:
        across = sum(bool(re.search(r"\d", str(name))) for name in names) > 2
        raise ValueError(
            f"none of the columns {list(names)[:30]} is called 't' or 'time'. Name one with time=."
            + (" If time runs across the columns, transpose the table." if across else "")
        )
    return dated[0]


def _typed_or_text(cells: Cells, name: Hashable) -> pd.Series:
    try:
        return cells.typed([name])[name]
    except ValueError:  # a column that was not asked for need not be readable
        return cells.frame[name]


def _dated_kind(cells: Cells, name: Hashable) -> str:
    """ "M" if a column looks like dates, and "m" if like durations, whether or not all its cells can be read."""
    column = cells.frame[name]
    if column.dtype.kind not in "OUT":
        return column.dtype.kind if column.dtype.kind in "mM" else ""
    texts = [text for cell in column.head(SAMPLE).dropna() if not is_blank(text := str(cell).strip())]
    for kind, pattern in (("m", DURATION), ("M", DATE)):
        if 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts):
            return kind
    return ""


def read_times(
    cells: Cells, clock: Hashable, names: Sequence[Hashable], series: list[pd.Series]
) -> tuple[pd.Series, list[Hashable]]:
    """The times by line, and any column of dates among the `names` that went into them.

    `series` tell apart the runs, and the variables of the long format.
    """
    times = cells.typed([clock])[clock]
    if times.dtype.kind not in "iufmM":
        text = times.dropna().astype(str)
        text = text[~text.map(is_value).astype(bool)] if not text.map(is_value).all() else text
        place = f"line {text.index[0]}: " if len(text) else ""
        held = repr(text.iloc[0]) if len(text) else "nothing"
        raise ValueError(
            f"{place}the time column {clock!r} holds {held}, which is no number, date or duration."
        )
    if times.dtype.kind != "m" or times.max() >= DAY:
        return times, []
    keys = series or [pd.Series(0, times.index)]
    steps = times.dropna().groupby(keys).diff()
    elapsed = (times.groupby(keys).first() == _ZERO).all() and not (steps < _ZERO).any()
    dated = [name for name in names if name != clock and _dated_kind(cells, name) == "M"]
    dated = [name for name in dated if _filled_down(cells.frame[name]).groupby(keys).nunique().max() > 1]
    if dated and not (elapsed and (steps != _ZERO).all()):
        dates = _filled_down(cells.typed(dated[:1])[dated[0]])
        if len(dated) > 1 or dates.dtype.kind != "M":
            raise ValueError(
                f"{clock!r} is a time of day, and {dated} may hold its date. Join the two in one column."
            )
        return (dates.dt.normalize() + times).rename(clock), dated
    for _, own in times.dropna().groupby(keys):
        _check_midnight(own)
    return times, []


def _filled_down(dates: pd.Series) -> pd.Series:
    """A date is often written only on its first row."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of the type that pandas 2 gives
        return dates.mask(dates.astype(object).eq("")).ffill()


def _check_midnight(times: pd.Series) -> None:
    """Refuse a clock that steps back, unless it only falls, or stacked runs each start it from zero."""
    steps = times.diff().dropna()
    falls = steps[steps < _ZERO]
    if falls.empty or (len(falls) > 1 and (steps <= _ZERO).all()):
        return
    from_zero = times.iloc[0] == _ZERO and (times[falls.index] == _ZERO).all()
    # A clock that passes midnight or noon comes within about a step of it.
    near_turn = any(_ZERO <= turn - times.max() <= 2 * steps.max() for turn in (DAY, DAY / 2))
    if not from_zero or near_turn or not restarts(pd.to_numeric(times).to_numpy(float)).certain:
        raise ValueError(
            f"line {falls.index[0]}: the clock steps back, as it does past midnight. Add the dates, or count the "
            "hours on, as in 25:00:00. If a run starts there, label the runs and pass run=. Otherwise sort the rows."
        )
