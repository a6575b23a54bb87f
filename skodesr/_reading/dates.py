"""Text as dates and clock times."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from skodesr._reading.messages import unreadable, warn

DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})"
    r"([ T,]+\d{1,2}:.*)?|(\d+ days?,? )?\d+:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?",
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(r"^(\d\d?)([-/. ])(\d\d?|[A-Za-z]{3,9})[-/. ](\d\d?)(?![\d:])")
_DAY = pd.Timedelta(days=1)


def as_dates(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Dates, or durations for clock times. `cells` are indexed by line."""
    first = cells.iloc[0]
    if re.fullmatch(r"\d+:\d\d", first):
        raise ValueError(
            f"line {cells.index[0]}: {first!r} could be hours or minutes. Write it as 0:{first} or {first}:00."
        )
    if re.fullmatch(r"\d+:[\d:.]+ ?[ap]m", first, re.IGNORECASE):
        times = _only(cells, _readings("2000/01/01 " + cells, None))
        return times - times.dt.normalize()
    if re.match(r"\d+(:| day)", first):
        clock = cells.where(cells.str.fullmatch(DATE).astype(bool)).str.replace(r",(?=\d)", ".", regex=True)
        return _only(cells, [pd.to_timedelta(clock, errors="coerce")])
    if _SHORT_YEAR.match(first):
        return _with_short_years(cells, dayfirst)
    return _only(cells, _readings(cells, dayfirst))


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
    could_lead = year_first.notna().all() and cells.str.match(r"\d\d\D(\d\d|[A-Za-z]+)\D\d\d").all()
    place = f"line {cells.index[0]}: {cells.iloc[0]!r}"
    if could_lead and (int(cells.iloc[0][:2]) > 31 or all(dates.isna().any() for dates in year_last)):
        dates = year_first
    else:
        dates = _only(cells, year_last)
        if could_lead and dayfirst is None and (dates != year_first).any():
            warn(
                f"{place} was read as {dates.iloc[0]:%d %B %Y}, but could have the year first. Write years with "
                "four digits, or confirm this with dayfirst=True or dayfirst=False."
            )
    if dates.diff().abs().max() > 50 * 365 * _DAY:
        warn(f"{place} has no century, and the dates leap by over 50 years. Write years with four digits.")
    return dates


def check_midnight(times: pd.Series) -> None:
    """Refuse, or warn of, clock times that step back as they do at midnight. `times` are indexed by line."""
    if times.dtype.kind != "m" or times.max() >= _DAY:
        return
    steps = times.diff().dropna()
    falls = steps[steps < pd.Timedelta(0)]
    if falls.empty or (steps <= pd.Timedelta(0)).all():
        return
    doubt = f"line {falls.index[0]}: the clock steps back, as it does past midnight"
    remedy = (
        "Add the dates, or count the hours on, as in 25:00:00. If it does not pass midnight, sort the rows."
    )
    # Sorting the rows would tear a longer gap than the one over midnight.
    if len(falls) == 1 and times.iloc[0] - times.iloc[-1] > falls.iloc[0] + _DAY:
        raise ValueError(f"{doubt}. {remedy}")
    warn(f"{doubt}, but all times were taken to be of one day. {remedy}")
