"""A file as a grid of text cells: its separator, and where the header and the data are."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from skodesr._reading.values import is_blank, is_value

MOST_BYTES = 200_000_000
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.IGNORECASE)
_SAMPLE = 300  # rows that decide on the separator and the header

Rows = list[tuple[int, list[str]]]  # line numbers, and cells without trailing empty ones


def read_grid(path: Path, sheet: str | int | None, wanted: Collection[str]) -> tuple[pd.DataFrame, str]:
    """The data's cells, indexed by line, and the separator. `wanted` are names that mark the header."""
    if (size := path.stat().st_size) > MOST_BYTES:
        raise ValueError(f"it has {size:,} bytes, and the limit is {MOST_BYTES:,}.")
    content = path.read_bytes()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is in Excel's old .xls format. Save it as .xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        return _framed(_sheet_rows(content, sheet), wanted), ""
    text = _decoded(content)
    separator = max(_SEPARATORS, key=lambda candidate: _plausibility(text, candidate))
    return _framed(list(_text_rows(text, separator)), wanted), separator


def _decoded(content: bytes) -> str:
    try:
        text = content.decode("utf-16" if content.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise ValueError("it is not a text or xlsx file. Save it as CSV.")
    return text.removesuffix("\x1a")


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _text_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    # A comment may hold a lone quote, which would swallow the lines after it.
    lines = (
        line.replace('"', "") if line.lstrip().startswith("#") else line for line in io.StringIO(text, None)
    )
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.count("\n") > 3 for cell in cells):
                raise csv.Error("a quote is opened and never closed")
            if cells := _trimmed(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"at or before line {reader.line_num}: {error}.") from error


def _plausibility(text: str, separator: str) -> float:
    """The share of the text that this separator makes into values."""
    try:
        rows = [cells for _, cells in islice(_text_rows(text[: 1000 * _SAMPLE], separator), _SAMPLE)]
    except ValueError:
        return 1e-9
    rows = [cells for cells in rows if len(cells) > 1 and not _is_comment(cells)]
    return sum(len(cell) + 1 for cells in rows for cell in cells if is_value(cell))


def _sheet_rows(content: bytes, sheet: str | int | None) -> Rows:
    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()) > 2 * MOST_BYTES:
            raise ValueError(f"it unpacks to more than {2 * MOST_BYTES:,} bytes, which is the limit")
        book = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # openpyxl raises many kinds for a damaged file
        raise ValueError(f"it is not a readable xlsx file: {error}.") from error
    sheets = {
        name: [
            (k, cells)
            for k, row in enumerate(frame.to_numpy(), 1)
            if (cells := _trimmed(list(map(str, row))))
        ]
        for name, frame in book.items()
    }
    if sheet is None:
        filled = [
            name for name, rows in sheets.items() if any(sum(map(is_value, c)) > 1 for _, c in rows[:_SAMPLE])
        ]
        if len(filled) > 1:
            raise ValueError(f"the sheets {filled} all hold data. Choose one with sheet=.")
        return sheets[filled[0]] if filled else []
    choices = dict(enumerate(sheets.values())) | sheets
    if sheet not in choices:
        raise ValueError(f"sheet={sheet!r} is not among the sheets {list(sheets)}.")
    return choices[sheet]


def _is_comment(cells: list[str]) -> bool:
    return bool(re.match(r"(#|%|//)", cells[0])) and not re.match(
        r"#(N/A|DIV|VALUE|REF|NUM|NAME|\d+$)", cells[0]
    )


def _is_text(cell: str) -> bool:
    return not is_blank(cell) and not is_value(cell)


def _framed(everything: Rows, wanted: Collection[str]) -> pd.DataFrame:
    rows = [(line, cells) for line, cells in everything if not _is_comment(cells)]
    while rows and not any(map(is_value, rows[-1][1])) and sum(map(bool, rows[-1][1])) == 1:
        rows.pop()  # notes below the table
    while (
        rows and _SUMMARY.fullmatch(rows[-1][1][0]) and rows[-1][1][0] not in [c[0] for _, c in rows[-2:-1]]
    ):
        line, cells = rows.pop()
        warnings.warn(
            f"Line {line} ({cells[0]!r}) was left out, as a summary of the rows above it.", stacklevel=5
        )
    header, first = _find_header(rows[:_SAMPLE], wanted)
    rows = [(line, cells) for line, cells in rows[first:] if cells != header]
    if not rows:
        raise ValueError("it holds no rows of numbers in two or more columns.")
    width = max(len(cells) for _, cells in rows)
    if header is None:  # numpy.savetxt writes the header as a comment
        above = [cells for line, cells in everything[:_SAMPLE] if line < rows[0][0] and _is_comment(cells)]
        names = [above[-1][0].lstrip("#%/ "), *above[-1][1:]] if above else []
        names = names[1:] if len(names) == width + 1 and not names[0] else names
        header = names if len(names) == width else [f"x{k}" for k in range(width)]
    if len(header) == width - 1 and all(cells[0] == str(k) for k, (_, cells) in enumerate(rows, 1)):
        header = ["", *header]  # R leaves the column of row numbers out of the header
    for line, cells in rows if width > len(header) else ():
        if len(cells) > len(header):
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header has {len(header)}: {cells}."
            )
    padded = [cells + [""] * (len(header) - len(cells)) for _, cells in rows]
    frame = pd.DataFrame(padded, [line for line, _ in rows], header, dtype=str)
    return frame.loc[:, (frame.columns != "") | (frame != "").any().to_numpy()]


def _find_header(rows: Rows, wanted: Collection[str]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the position of the first row of data.

    It is the row with the most text over the columns of numbers. Titles stand above it, and units below.
    """
    later = [cells for _, cells in rows[len(rows) // 2 :]]
    numeric = [
        k
        for k in range(max(map(len, later), default=0))
        if sum(is_value(cells[k]) - _is_text(cells[k]) for cells in later if k < len(cells)) > 0
    ]
    if not numeric or max(map(len, later)) < 2:
        return None, len(rows)
    best, most, streak = None, 1, 0
    for position, (_, cells) in enumerate(rows):
        shown = [cells[k] for k in numeric if k < len(cells)]
        texts, wide = sum(map(_is_text, shown)), len(cells) > 1
        streak = streak + 1 if wide and not texts and 2 * sum(map(is_value, shown)) > len(numeric) else 0
        if streak >= 2:
            break
        if (
            wide
            and texts >= most
            and not (best == position - 1 and _are_units(cells, rows[position - 1][1], wanted))
        ):
            best, most = position, texts
    if best is None:
        return None, next(k for k, (_, cells) in enumerate(rows) if len(cells) > 1)
    header = rows[best][1]
    return header, best + 1 + (best + 1 < len(rows) and _are_units(rows[best + 1][1], header, wanted))


def _are_units(cells: list[str], above: list[str], wanted: Collection[str]) -> bool:
    """Whether a row without values is a second line of the header `above`."""
    if any(map(is_value, cells)) or not any(map(_is_text, cells)):
        return False
    named = [any(cell.lower() in wanted for cell in row) for row in (above, cells)]
    return named == [True, False] or all(re.fullmatch(r"\(.*\)|\[.*\]|-?", cell) for cell in cells)
