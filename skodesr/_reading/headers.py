"""Where the header of a table is, and the limits on a table's size."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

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


class Row(NamedTuple):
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


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> Header:
    """The row with the most text over the columns of numbers. Titles stand above it, and units below.

    `wanted` are names in lower case that the caller expects in it.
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
        if wide and texts >= most and not (beneath and _are_units(cells, rows[position - 1].cells, wanted)):
            rival = rows[position - 1] if beneath and texts == most else None
            best, most = position, texts
    if best is None:
        _warn_of_numbers_as_names([row for row in rows if row.place >= plain.first], numeric)
        return plain
    names, below = rows[best], rows[best + 1 : best + 2]
    if rival and len(rival.cells) == len(names.cells) and not _names_any(names.cells, wanted):
        warn(
            f"line {names.line} was taken for the header, but line {rival.line} above it may be. If so, put the "
            "units in brackets, or pass names=."
        )
    if not below or not _are_units(below[0].cells, names.cells, wanted):
        return Header(names.cells, names.place, None, names.place + 1, numeric)
    if not all(map(_UNITS.fullmatch, below[0].cells)):
        warn(f"{lines_text([below[0].line], ' '.join(below[0].cells))} left out, as a line of units.")
    return Header(names.cells, names.place, below[0].cells, below[0].place + 1, numeric)


def _names_any(cells: list[str], wanted: Collection[str]) -> bool:
    return any(cell.lower() in wanted for cell in cells)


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


def _warn_of_numbers_as_names(rows: Sequence[Row], numeric: list[int]) -> None:
    """Columns may be headed by times, doses or positions, which no test tells from data for certain."""
    first, others = rows[0].cells, [row.cells for row in rows[1:]]
    try:
        values = [float(first[k].replace(",", ".")) for k in numeric if k < len(first) and first[k]]
    except ValueError:
        return
    if len(values) < 2 or not others or not all(a < b for a, b in pairwise(values)):
        return
    whole = all(cell.isdigit() for cell in first if is_value(cell))
    fractions = any(re.search(r"[.,]\d*[1-9]", cell) for cells in others for cell in cells)
    cornered = not is_value(first[0]) and all(cells[0] not in ("", first[0]) for cells in others if cells)
    counts = values == list(range(len(values)))
    if (
        counts
        or (whole and fractions and len(values) > 2)
        or (cornered and (len(values) > 3 or not first[0]))
    ):
        warn(
            f"{lines_text([rows[0].line], ' '.join(first))} read as data, but may be a header. If so, give the "
            "columns names with letters. If time runs across the columns, transpose the table."
        )
