"""Cells as numbers and dates. A cell that has a type keeps it, and text that could mean two things is not guessed."""

import datetime
import numbers
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd

from skodesr._reading.dates import DATE, WITH_UNITS, as_dates
from skodesr._reading.messages import unreadable

BLANKS = frozenset(
    ["", "na", "n/a", "nan", "null", "none", "nd", "n.d.", "#n/a", "-", "--", "–", "—", ".", "?"]
)
_SPACE = "[ '’\u00a0\u202f]"  # what groups thousands under either decimal mark
_KINDS = {"a number": numbers.Number, "a date": datetime.date, "a duration": datetime.timedelta}
_SAMPLE = 300
_EXACT_WHOLE = 2**53  # beyond which floats skip whole numbers
_LONGEST_BLANK = max(map(len, BLANKS))


def _number(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{group}]|{_SPACE})[0-9]{{3}})+"
    return re.compile(
        rf"[-+−]?(?:(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?|[iI]nf)"
    )


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}


# What could be either thousands or three decimals; and what could be a number too small to be grouped.
LIKE_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
LIMIT = re.compile(r"^(?:[<>]=?|[≤≥])\s*")  # what stands before a number that is only a limit
UNGROUPED = re.compile(r"[-+−]?[0-9]{1,4}")


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def marks_of(cell: str) -> list[str]:
    """The decimal marks under which a cell is a number."""
    return [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]


def is_value(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark, or a limit or a date."""
    cell = LIMIT.sub("", cell) if cell[:1] in "<>≤≥" else cell
    return bool(_NUMBERS["."].fullmatch(cell) or _NUMBERS[","].fullmatch(cell) or DATE.fullmatch(cell))


def exact_number(text: str) -> Decimal | None:
    """With all its digits, as a barcode needs."""
    if re.fullmatch(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?", text):
        return Decimal(text.replace(",", "."))
    return None


def says_nothing(column: pd.Series) -> bool:
    """Whether a typed column holds one text or date alone. An amount such as "100 mg" or "<0.1" is data."""
    if column.nunique() != 1 or column.dtype.kind in "biufm":
        return False
    return column.dtype.kind == "M" or not _like_numbers(column.dropna().head(1).astype(str)).any()


def is_text(cell: str) -> bool:
    return not is_blank(cell) and not is_value(cell)


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some of the cells need it and none needs the other."""
    needed = {marks[0] for marks in map(marks_of, cells) if len(marks) == 1}
    return needed.pop() if len(needed) == 1 else None


def _texts(cells: pd.Series) -> pd.Series:
    """The cells that hold text, stripped."""
    if pd.api.types.infer_dtype(cells, skipna=False) != "string":
        cells = cells[np.array([isinstance(cell, str) for cell in cells.to_numpy(object)], bool)]
    return pd.Series([cell.strip() for cell in cells.tolist()], cells.index, object, cells.name)


def decimal_mark(columns: Sequence[pd.Series], separator: str, expected: str | None) -> tuple[str, bool]:
    """The mark under which more of the text cells are numbers, and whether there is one. Columns are indexed by line.

    Otherwise it is the mark that such a file has as a rule. If another is `expected`, the file is refused.
    """
    columns = [column for column in columns if re.search("[.,]", "".join(map(str, column.tolist())))]
    columns = [_texts(column.drop_duplicates()) for column in columns]
    marked = [column[column.str.contains("[.,]").astype(bool)] for column in columns]
    counts = {mark: sum(c.str.fullmatch(pattern).sum() for c in marked) for mark, pattern in _NUMBERS.items()}
    if counts["."] != counts[","]:
        return max(counts, key=lambda mark: counts[mark]), True
    mark = "."
    for cells in marked:  # every number looks like 1,234 or 1.234
        if (cells := cells[cells.str.fullmatch(_NUMBERS["."]).astype(bool)]).empty:
            continue
        own = "," if cells.str.contains(",").any() else "."
        if (own == "," and separator != ";") or expected not in (None, own):
            raise _two_readings(cells)
        mark = "," if own == "," else mark
    return mark, False


def check_grouping(column: pd.Series, mark: str, proven: bool) -> None:
    """Refuse 1.200 beside 850.

    Where other columns have `proven` the mark, that is only if the column runs more smoothly with thousands.
    """
    if not all(map(could_be_grouped, map(str, column.head(_SAMPLE).tolist()))):
        return
    cells = pd.Series([str(cell).strip() for cell in column.tolist()], column.index, object)
    marked = cells.str.contains(mark, regex=False).astype(bool) & cells.index.isin(_texts(column).index)
    marked &= cells.str.contains("[0-9]").astype(bool)
    if not marked.any() or not cells[marked].str.fullmatch(LIKE_GROUPED).all():
        return
    counted = marked | cells.str.fullmatch(UNGROUPED).astype(bool)
    sizes = cells[counted].str.replace(",", ".").str.lstrip("-+−").astype(float)
    logs, grouped = np.log10(sizes[sizes > 0].to_numpy()), marked[counted][sizes > 0].to_numpy()
    smoother = np.abs(np.diff(logs + 3 * grouped)).sum() < np.abs(np.diff(logs)).sum() - 1e-9
    if smoother or (not proven and ((logs >= 1) & (logs < 3) & ~grouped).any()):
        raise _two_readings(cells[marked])


def could_be_grouped(cell: str) -> bool:
    """Whether a cell could stand in a column of whole numbers whose thousands are grouped."""
    return bool(LIKE_GROUPED.fullmatch(cell := cell.strip()) or UNGROUPED.fullmatch(cell) or is_blank(cell))


def _two_readings(cells: pd.Series) -> ValueError:
    return ValueError(
        f"line {cells.index[0]}: {cells.iloc[0]!r} could have decimals or grouped thousands. "
        "Say which mark is the decimal one, with decimal='.' or decimal=','."
    )


def converted(cells: pd.Series, decimal: str, dayfirst: bool | None) -> pd.Series:
    """Numbers, dates or durations if most cells are; else the text. One cell that is not stays an error."""
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        if cells.head(_SAMPLE).str.fullmatch(r"\d{4}-\d\d-\d\d.*").all():
            with suppress(ValueError):  # a logger's time stamps need no look at each cell
                return as_dates(cells, dayfirst)
        codes, _ = pd.factorize(cells)  # labels and times repeat, and each is looked at once
        firsts = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
        distinct = _from_text(_texts(cells[firsts]), decimal, dayfirst)
        return distinct.take(codes).set_axis(cells.index)
    texts = _texts(cells)
    typed = cells.drop(texts.index).dropna().astype(object)
    if typed.empty:
        return _from_text(texts, decimal, dayfirst).reindex(cells.index)
    kinds = typed.map(_kind)
    kind, filled = kinds.mode()[0], texts[~texts.str.lower().isin(BLANKS)]
    if kind == "text" or 2 * (len(typed) + _like_numbers(filled).sum()) < len(typed) + len(filled):
        return _from_text(_texts(cells.dropna().map(str)), decimal, dayfirst).reindex(cells.index)
    if (kinds != kind).any():
        raise unreadable(typed[kinds != kind].map(str), kind)
    if kind == "a number":
        typed = typed.astype(float)
    else:
        typed = pd.to_datetime(typed) if kind == "a date" else pd.to_timedelta(typed)
    if len(filled):
        read = _as_numbers(filled, decimal) if kind == "a number" else as_dates(filled, dayfirst)
        if read.dtype.kind != typed.dtype.kind:
            raise unreadable(filled, kind)
        typed = pd.concat([typed, read])
    return typed.reindex(cells.index)


def _kind(cell: object) -> str:
    matching = (name for name, kind in _KINDS.items() if isinstance(cell, kind))
    return "text" if isinstance(cell, bool) else next(matching, "text")


def _like_numbers(cells: pd.Series) -> pd.Series:
    return cells.str.match(r"[-+−<>≤≥~≈$€£]?=? ?[.,]?[0-9]").astype(bool)


def _from_text(cells: pd.Series, decimal: str, dayfirst: bool | None) -> pd.Series:
    filled = cells[
        np.array([len(cell) > _LONGEST_BLANK or not is_blank(cell) for cell in cells.tolist()], bool)
    ]
    dated = filled.head(_SAMPLE).str.fullmatch(DATE).astype(bool)
    # Labels such as "24h" and "control" are text, but a 0 among durations needs no unit.
    with_units = filled.head(_SAMPLE).str.fullmatch(WITH_UNITS).astype(bool)
    if with_units.any() and (filled.str.fullmatch(DATE).astype(bool) | (filled == "0")).all():
        return as_dates(filled.replace("0", "0s"), dayfirst).reindex(cells.index)
    if (dated & ~with_units).mean() > 0.5:
        return as_dates(filled, dayfirst).reindex(cells.index)
    try:
        numbers = _as_numbers(filled, decimal)
        if not (is_inexact(numbers) and filled.str.isdigit().all()):
            return numbers.reindex(cells.index)
        if len(filled) == len(cells) and numbers.max() < 2.0**63:
            return filled.map(int).astype(np.int64)
    except ValueError:
        if _like_numbers(filled).mean() >= 0.5 and filled.str.fullmatch(_NUMBERS[decimal]).any():
            raise
    return cells.astype(str).where(cells != "")


def is_inexact(numbers: pd.Series) -> bool:
    """Whether floats cannot hold these whole numbers, as with barcodes."""
    return bool(numbers.abs().max() >= _EXACT_WHOLE)


def _as_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    if re.fullmatch(f"[-+0-9eE{decimal}]*", "".join(cells.tolist())):  # nothing is grouped, so this is quick
        with suppress(ValueError):
            return (cells if decimal == "." else cells.str.replace(",", ".")).astype(float)
    if not (is_number := cells.str.fullmatch(_NUMBERS[decimal]).astype(bool)).all():
        raise unreadable(cells[~is_number], "a number")
    plain = cells.str.replace(f"{_SPACE}|[{',' if decimal == '.' else '.'}]", "", regex=True)
    return plain.str.replace(",", ".").str.replace("−", "-").astype(float)
