"""Text as dates, clock times and durations."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from skodesr._reading.messages import unreadable

# A lone m is no unit of time, since it is more often metres. Letters are small, since 2D and 5S are labels.
_SECONDS = {
    "weeks?|wks?": 604_800,
    "days?|(?-i:d)": 86_400,
    "hours?|hrs?|(?-i:h)": 3600,
    "minutes?|mins?|(?-i:m(?!s))": 60,
    "seconds?|secs?|(?-i:s)": 1,
    "msecs?|(?-i:ms)": 1e-3,
}
_AMOUNT = r"\d+(?:[.,]\d+)?"
WITH_UNITS = re.compile(
    rf"(?=[-+]?{_AMOUNT} ?[a-z])(?![-+]?{_AMOUNT} ?m$)([-+]?)"
    + "".join(rf"(?:({_AMOUNT}) ?(?:{unit})[ ,:]*)?" for unit in _SECONDS),
    re.IGNORECASE,
)
_CLOCK = re.compile(r"([-+]?)(?:(\d+)(?: ?days?,? |d ?|\.))?(\d+):(\d\d):(\d\d(?:[.,]\d+)?)", re.IGNORECASE)
DURATION = re.compile(
    rf"{_CLOCK.pattern}|\d+:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?|{WITH_UNITS.pattern}", re.IGNORECASE
)
DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})"
    rf"([ T,]+\d{{1,2}}:.*)?|{DURATION.pattern}",
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(r"^(\d\d?)([-/. ])(\d\d?|[A-Za-z]{3,9})[-/. ](\d\d?)(?![\d:])")


def as_dates(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Dates, or durations for clock times. `cells` are indexed by line."""
    first = cells.iloc[0]
    if re.fullmatch(r"\d+:[\d:.]+ ?[ap]m", first, re.IGNORECASE):
        times = _only(cells, _readings("2000/01/01 " + cells, None))
        return times - times.dt.normalize()
    if DURATION.fullmatch(first):
        return _durations(cells)
    if _SHORT_YEAR.match(first):
        return _with_short_years(cells, dayfirst)
    return _only(cells, _readings(cells, dayfirst))


def _durations(cells: pd.Series) -> pd.Series:
    """From 29:45:00, 1.05:45:00, 1 day 05:45:00, 107100s or 29 h 45 min, in any mixture."""
    seconds = pd.Series(np.nan, cells.index, name=cells.name)
    for pattern, units in ((_CLOCK, (86_400, 3600, 60, 1)), (WITH_UNITS, tuple(_SECONDS.values()))):
        found = [pattern.fullmatch(cell) for cell in cells[seconds.isna()].tolist()]
        seconds[seconds.isna()] = [_seconds(match.groups(), units) if match else np.nan for match in found]
    if seconds.hasnans:
        line = seconds.isna().idxmax()
        if re.fullmatch(r"\d+:\d\d", cell := cells[line]):
            raise ValueError(
                f"line {line}: {cell!r} could be hours or minutes. Write it as 0:{cell} or {cell}:00."
            )
        raise unreadable(cells[seconds.isna()], "a duration")
    return pd.to_timedelta((seconds * 1e6).round().astype(np.int64), unit="us")


def _seconds(parts: tuple[str | None, ...], units: tuple[float, ...]) -> float:
    sign, *amounts = parts
    total = sum(float(n.replace(",", ".")) * unit for n, unit in zip(amounts, units, strict=True) if n)
    return -total if sign == "-" else total


def _readings(cells: pd.Series, dayfirst: bool | None) -> list[pd.Series]:
    """The dates in each order of day and month that is open. Every cell must be like the first."""
    first = cells.iloc[0]
    if re.match(r"\d{4}", first):
        orders = [False]
    elif dayfirst is not None:
        orders = [dayfirst]
    else:  # nobody writes the month first with dots
        orders = [True] if re.match(r"\d+\.", first) else [False, True]
    readings = []
    with warnings.catch_warnings(action="ignore"):
        for order in orders:
            form = "ISO8601" if re.match(r"\d{4}-\d\d", first) else guess_datetime_format(first, order)
            dates = pd.to_datetime(cells, format=form or "mixed", dayfirst=order, errors="coerce", utc=True)
            readings.append(dates.dt.tz_localize(None))
    return readings


def _only(cells: pd.Series, readings: list[pd.Series]) -> pd.Series:
    """The one reading that takes every cell."""
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        raise unreadable(cells[max(readings, key=pd.Series.count).isna()], "a date like the first one")
    if (differ := np.flatnonzero(whole[0] != whole[-1])).size:
        raise ValueError(
            f"line {cells.index[differ[0]]}: {cells.iloc[differ[0]]!r} could have the day or the month first. "
            "Say which with dayfirst=True or dayfirst=False."
        )
    return whole[0]


def _with_short_years(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    """The year stands last, unless no date can be read so. Its century is the one nearest to today."""
    today = pd.Timestamp.now().year

    def year(digits: str) -> int:
        return (int(digits) - today + 50) % 100 + today - 50

    last = cells.str.replace(_SHORT_YEAR, lambda m: m[2].join([m[1], m[3], str(year(m[4]))]), regex=True)
    first = cells.str.replace(_SHORT_YEAR, lambda m: f"{year(m[1])}/{m[3]}/{m[4]}", regex=True)
    year_last, (year_first,) = _readings(last, dayfirst), _readings(first, None)
    # Nobody writes the year first beside the name of a month, or the others with one digit.
    could_lead = year_first.notna().all() and cells.str.match(r"\d\d\D\d\d\D\d\d").all()
    leading = int(cells.str.extract(r"^(\d+)")[0].astype(float).max())
    place = f"line {cells.index[0]}: {cells.iloc[0]!r}"
    if could_lead and (leading > (12 if dayfirst is False else 31) or all(d.isna().any() for d in year_last)):
        dates = year_first
    else:
        dates = _only(cells, year_last)
        if could_lead and dayfirst is None and (dates != year_first).any():
            raise ValueError(
                f"{place} could have the year first or last. Write years with four digits, or say whether the day "
                "stands first, with dayfirst=True or dayfirst=False."
            )
    if dates.diff().abs().max() > pd.Timedelta(days=50 * 365):
        raise ValueError(
            f"{place} has no century, and the dates leap by over 50 years. Write years with four digits."
        )
    return dates
