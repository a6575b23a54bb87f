"""Text cells as numbers and dates. What could mean two things is refused, never guessed."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

BLANKS = frozenset(
    ["", "na", "n/a", "nan", "null", "none", "nd", "n.d.", "#n/a", "-", "--", "–", "—", ".", "?"]
)
_SPACE = "[ '’\u00a0\u202f]"  # what groups thousands under either decimal mark
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})"
    r"([ T,]+\d{1,2}:.*)?|\d+:\d\d(:\d\d([.,]\d+)?)?",
    re.IGNORECASE,
)


def _number(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{group}]|{_SPACE})[0-9]{{3}})+"
    return re.compile(
        rf"[-+−]?(?:(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?|[iI]nf)"
    )


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def is_value(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark, or a date."""
    return any(pattern.fullmatch(cell) for pattern in (*_NUMBERS.values(), _DATE))


def decimal_mark(columns: Sequence[pd.Series], separator: str) -> str:
    """The mark under which more cells are numbers. Columns are indexed by line."""
    marked = [column[column.str.contains("[.,]")] for column in columns]
    counts = {mark: sum(c.str.fullmatch(pattern).sum() for c in marked) for mark, pattern in _NUMBERS.items()}
    if counts["."] != counts[","]:
        return max(counts, key=lambda mark: counts[mark])
    for column, cells in zip(columns, marked, strict=True):  # every one looks like 1,234 or 1.234
        cells = cells[cells.str.fullmatch(_NUMBERS["."])]
        commas, beside_whole = cells.str.contains(",").any(), column.str.fullmatch("-?[0-9]{2,3}").any()
        if len(cells) and (
            (commas and (separator != ";" or beside_whole)) or (separator == ";" and beside_whole)
        ):
            raise ValueError(
                f"line {cells.index[0]}: {cells.iloc[0]!r} could have decimals or grouped thousands. "
                "Say which mark is the decimal one, with decimal='.' or decimal=','."
            )
    return "," if separator == ";" and any(cells.str.contains(",").any() for cells in marked) else "."


def converted(cells: pd.Series, decimal: str, dayfirst: bool | None) -> pd.Series:
    """Numbers, dates or durations if most cells are; else the text. One cell that is not stays an error."""
    filled = cells[~cells.str.lower().isin(BLANKS)]
    is_number = filled.str.fullmatch(_NUMBERS[decimal]).astype(bool)
    if is_number.all():
        plain = filled.str.replace(f"{_SPACE}|[{',' if decimal == '.' else '.'}]", "", regex=True)
        return plain.str.replace(",", ".").str.replace("−", "-").astype(float).reindex(cells.index)
    if filled.str.fullmatch(_DATE).mean() > 0.5:
        return _dates(filled, dayfirst).reindex(cells.index)
    if filled.str.match(r"[-+−<>$€£]? ?[.,]?[0-9]").mean() >= 0.5 and is_number.any():
        raise _unreadable(filled[~is_number], "a number")
    return cells.where(cells != "")


def _unreadable(cells: pd.Series, kind: str) -> ValueError:
    return ValueError(
        f"line {cells.index[0]}: column {cells.name!r} holds {cells.iloc[0]!r}, which is not {kind}. "
        "Mend or empty that cell, or leave the column out with columns=."
    )


def _dates(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    first = cells.iloc[0]
    if re.fullmatch(r"\d+:\d\d", first):
        raise ValueError(
            f"line {cells.index[0]}: {first!r} could be hours or minutes. Write it as 0:{first} or {first}:00."
        )
    if re.match(r"\d+:", first):
        readings = [pd.to_timedelta(cells.str.replace(",", "."), errors="coerce")]
    else:
        dotted = (
            [True] if re.match(r"\d+\.", first) else [False, True]
        )  # nobody writes the month first with dots
        orders = [False] if re.match(r"\d{4}", first) else dotted if dayfirst is None else [dayfirst]
        with warnings.catch_warnings(action="ignore"):
            forms = [
                "ISO8601"
                if re.match(r"\d{4}-\d\d", first)
                else guess_datetime_format(first, dayfirst=order) or "mixed"
                for order in orders
            ]
            readings = [
                pd.to_datetime(cells, format=form, dayfirst=order, errors="coerce", utc=True).dt.tz_localize(
                    None
                )
                for form, order in zip(forms, orders, strict=True)
            ]
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        raise _unreadable(cells[max(readings, key=pd.Series.count).isna()], "a date like the first one")
    if (differ := np.flatnonzero(whole[0] != whole[-1])).size:
        raise ValueError(
            f"line {cells.index[differ[0]]}: {cells.iloc[differ[0]]!r} could have the day or the month first. "
            "Say which with dayfirst=True or dayfirst=False."
        )
    return whole[0]
