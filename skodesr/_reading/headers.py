"""Where the header of a table is, and the limits on a table's size."""

import math
import operator
import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skodesr._data.labels import name_key
from skodesr._reading.messages import lines_text, warn
from skodesr._reading.values import is_text, is_value

MOST_BYTES = 200_000_000
MOST_CELLS = 100_000_000  # blank ones too; a text file within MOST_BYTES cannot fill more
MOST_COLUMNS = 100_000
SAMPLE = 300  # rows that decide on the separator and the header

LIKE_LABEL = re.compile(r"#\d|%[^\s%]")
_COMMENT = re.compile(r"\s*(%|//|#(?!N/A|DIV/0|VALUE!|REF!|NUM!|NAME\?|NULL!))")
_UNIT = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|[lL]|mol|M|A|V|W|J|N|K|Pa|Hz|bar|Ω|[oO]hms?|rad|Wh|eV|U)|[°º]? ?[CF]|deg ?[CF]?|°|%"
    r"|h|d|(?:sec|second|min|minute|hr|hour|day|week|month|yr|year|cell|count|degree)s?|pp[mb]|rpm|psi|atm|ft|in|lb"
    r"|a\.u\.|AU|OD|RFU|CFU|IU)(?:\^?-?\d|[²³]|⁻[¹²³])?"
)
_UNITS = re.compile(rf"\(.*\)|\[.*]|-?|(?:1/)?{_UNIT}(?:[/*·. ]{_UNIT})*")


class NumberedRow(NamedTuple):
    place: int  # among the rows of the file
    line: int
    cells: list[str]  # without trailing empty ones


class Header(NamedTuple):
    names: list[str] | None
    row: int | None  # the place of the names
    units: list[str] | None
    first: int  # the place of the first row of data
    numeric: list[int]  # the columns that hold numbers or dates

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether a row has values in most of the columns that hold them."""
        return 2 * sum(is_value(cells[k]) for k in self.numeric if k < len(cells)) > len(self.numeric)


def check_cells(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"it has {rows:,} rows of up to {columns:,} cells, and the limit is {MOST_CELLS:,} cells."
        )


def is_comment(text: str) -> bool:
    return bool(_COMMENT.match(text))


def find_header(rows: Sequence[NumberedRow], wanted: Collection[str], named: bool) -> Header:
    """The row with the most text over the columns of numbers. Titles stand above it, and units below.

    `wanted` are names in lower case that the caller expects in it. If the caller has `named` the columns, a doubt
    about which line names them does not matter, and a first row of numbers is data.
    """
    later = [row.cells for row in rows[len(rows) // 2 :]]
    width = max(map(len, later), default=0)
    later = [cells for cells in later if any(map(is_value, cells))]
    numeric = [
        k for k in range(width) if sum(is_value(c[k]) - is_text(c[k]) for c in later if k < len(c)) > 0
    ]
    if not numeric:
        raise ValueError("it holds no rows of numbers.")
    fewest = min(width, 2)  # a lone cell is a title, unless the table has one column
    plain = Header(None, None, None, next(row.place for row in rows if len(row.cells) >= fewest), numeric)
    best, most, streak, rival = None, 1, 0, None
    for position, (_, _, cells) in enumerate(rows):
        texts, wide = sum(is_text(cells[k]) for k in numeric if k < len(cells)), len(cells) >= fewest
        streak = streak + 1 if wide and not texts and plain.fits(cells) else 0
        if streak >= fewest:
            break
        beneath = best == position - 1
        if (
            best is not None and not beneath and cells == rows[best].cells
        ):  # a short block, and its header again
            break
        if wide and texts >= most and not (beneath and _are_units(cells, rows[position - 1].cells, wanted)):
            rival = rows[position - 1] if beneath and texts == most and _heads(rows, position - 1) else None
            best, most = position, texts
    if best is None:
        data = [row for row in rows if row.place >= plain.first]
        if not named and _may_be_names(data[0].cells, [row.cells for row in data[1:]], numeric):
            raise ValueError(
                f"line {data[0].line} could be data or a header of numbers. If it is data, name the columns with "
                "names=. If it is a header, give the columns names with letters; or if time runs across the "
                "columns, transpose the table."
            )
        return plain
    names, below = rows[best], rows[best + 1 : best + 2]
    if rival and not named and not _names_any(names.cells, wanted):
        raise ValueError(
            f"line {rival.line} and line {names.line} could each be the header. Put any units in brackets, or "
            "name the columns with names=."
        )
    if not below or not _are_units(below[0].cells, names.cells, wanted):
        return Header(names.cells, names.place, None, names.place + 1, numeric)
    if not all(map(_UNITS.fullmatch, below[0].cells)):
        warn(f"{lines_text([below[0].line], ' '.join(below[0].cells))} left out, as a line of units.")
    return Header(names.cells, names.place, below[0].cells, below[0].place + 1, numeric)


def _heads(rows: Sequence[NumberedRow], position: int) -> bool:
    """Whether a row could be a header over the next, rather than the last of some remarks such as "Operator:,Ada"."""
    row, below = rows[position], rows[position + 1]
    listed = position > 0 and rows[position - 1].line == row.line - 1 and len(rows[position - 1].cells) > 1
    remark = listed or row.cells[0].endswith((":", "=")) or below.line > row.line + 1
    return len(row.cells) == len(below.cells) and not remark


def _names_any(cells: list[str], wanted: Collection[str]) -> bool:
    return any(name_key(cell) in wanted for cell in cells)


def _are_units(cells: list[str], above: list[str], wanted: Collection[str]) -> bool:
    """Whether a row without values is a second line of the header `above`."""
    if any(map(is_value, cells)) or not any(map(is_text, cells)):
        return False
    named = _names_any(above, wanted), _names_any(cells, wanted)
    if named == (True, False):
        return True
    # A cell that is merged over both lines repeats. Lone capitals, such as V and N, are as likely to be names.
    own = [cell for k, cell in enumerate(cells) if cell not in above[k : k + 1]]
    like_names = all(re.fullmatch("[A-Z]?", cell) for cell in own) or _names_any(own, wanted)
    return not like_names and all(map(_UNITS.fullmatch, own))


def _may_be_names(first: list[str], others: list[list[str]], numeric: list[int]) -> bool:
    """Columns may be headed by their positions, or by times or doses. Such a row is unlike those below it."""
    own = {k: _number(first, k) for k in numeric if not math.isnan(_number(first, k))}
    if len(own) < 2 or not others:
        return False
    values = list(own.values())
    rising, falling = (all(order(a, b) for a, b in pairwise(values)) for order in (operator.lt, operator.gt))
    cornered = not is_value(first[0]) and all(cells[0] not in ("", first[0]) for cells in others if cells)
    if values == list(range(len(values))) or (cornered and (not first[0] or (rising and len(values) > 3))):
        return True
    whole = all(cell.isdigit() for cell in first if is_value(cell))
    fractions = any(re.search(r"[.,]\d*[1-9]", cell) for cells in others for cell in cells)
    if rising and whole and fractions and len(values) > 2:
        return True
    below = np.array([[_number(cells, k) for k in own] for cells in others])
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    apart = np.maximum(low - values, values - high) > 2 * (high - low)
    return (rising or falling) and len(others) > 2 and apart.sum() > max(1, len(values) / 2)


def _number(cells: list[str], k: int) -> float:
    try:
        return float(cells[k].replace(",", "."))
    except (ValueError, IndexError):
        return math.nan
