"""A sheet of an xlsx file as rows of cells that keep their types. Only cells that hold something are visited."""

import datetime
import io
import re
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from openpyxl import load_workbook
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from skodesr._compiled import Array
from skodesr._reading.headers import MOST_BYTES, SAMPLE, Header, check_cells, is_comment
from skodesr._reading.values import is_value

_LONGEST_CLOCK_TIME = datetime.timedelta(days=3650)  # anything later is a date that is shown without its day

Row = tuple[int, dict[int, Any]]  # its number, and its cells by column


class _Parser(WorkSheetParser):
    """openpyxl's public iterators fill the whole rectangle up to the farthest cell, and know no merged ones."""

    def __init__(self, sheet: Any, source: Any) -> None:
        book = sheet.parent
        clocks = {k for k in book._date_formats if _shows_no_day(book, book._cell_styles[k].numFmtId)}
        durations = clocks | set(book._timedelta_formats)
        super().__init__(source, sheet._shared_strings, True, book.epoch, book._date_formats, durations)

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        value = cell["value"]
        if value is None and cell["data_type"] == "n" and (formula := element.find(FORMULA_TAG)) is not None:
            cell["value"] = f"={formula.text or ''}"  # it was never computed, and must not pass for a blank
        elif isinstance(value, datetime.time):
            cell["value"] = pd.Timedelta(value.isoformat())
        elif isinstance(value, datetime.timedelta) and value > _LONGEST_CLOCK_TIME:
            cell["value"] = self.epoch + value
        elif isinstance(value, str | bool):
            cell["value"] = str(value).strip() or None
        return cell

    def rows(self) -> Iterator[Row]:
        for number, cells in self.parse():
            if filled := {cell["column"]: cell["value"] for cell in cells if cell["value"] is not None}:
                yield number, filled


def _shows_no_day(book: Any, number: int) -> bool:
    custom = number - BUILTIN_FORMATS_MAX_SIZE
    form = book._number_formats[custom] if custom >= 0 else BUILTIN_FORMATS.get(number, "")
    letters = set(re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", form).lower())
    return bool(letters & set("hs")) and not letters & set("dy")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which hold no data
            yield
    except Exception as error:  # openpyxl raises many kinds for a damaged file
        raise ValueError(f"it is not a readable xlsx file: {error}.") from error


def _holds_data(sheet: Any) -> bool:
    with _reading(), sheet._get_source() as source:
        rows = islice(_Parser(sheet, source).rows(), SAMPLE)
        return any(sum(is_value(str(cell)) for cell in cells.values()) > 1 for _, cells in rows)


def _chosen(content: bytes, sheet: str | int | None) -> Any:
    with _reading():
        size = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
    if size > 2 * MOST_BYTES:
        raise ValueError(f"it unpacks to {size:,} bytes, and the limit is {2 * MOST_BYTES:,}.")
    with _reading():
        book = load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
        sheets = {one.title: one for one in book.worksheets}
        first = book.worksheets[0]
    if sheet is None:
        filled = [name for name, one in sheets.items() if _holds_data(one)]
        if len(filled) > 1:
            raise ValueError(f"the sheets {filled} all hold data. Choose one with sheet=.")
        return sheets[filled[0]] if filled else first
    choices = dict(enumerate(sheets.values())) | sheets
    if sheet not in choices:
        raise ValueError(f"sheet={sheet!r} is not among the sheets {list(sheets)}.")
    return choices[sheet]


class Sheet:
    """Row `k` is the sheet's row `lines[k]`. Columns that are empty throughout do not count."""

    separator = ""

    def __init__(self, content: bytes, sheet: str | int | None) -> None:
        chosen = _chosen(content, sheet)
        with _reading(), chosen._get_source() as source:
            parser = _Parser(chosen, source)
            rows = dict(parser.rows())
            merged = [area.bounds for area in parser.merged_cells.mergeCell] if parser.merged_cells else []
        lines = sorted(rows)
        used = sorted({column for cells in rows.values() for column in cells})
        check_cells(len(rows), len(used))
        for column, top, _, bottom in merged:  # a label that is merged downward stands for each of its rows
            if (label := rows.get(top, {}).get(column)) is not None:
                for line in lines[bisect_right(lines, top) : bisect_right(lines, bottom)]:
                    rows[line][column] = label
        positions = {column: k for k, column in enumerate(used)}
        self.lines = np.array(lines, np.int64)
        self._rows = [{positions[column]: cell for column, cell in rows[line].items()} for line in lines]
        self.widths = np.array([max(cells) + 1 for cells in self._rows], np.int64)

    def cells(self, row: int) -> list[str]:
        """As text, which serves only to find the header."""
        return [str(self._rows[row].get(k, "")) for k in range(max(self._rows[row]) + 1)]

    def comments(self) -> list[int]:
        return [row for row, cells in enumerate(self._rows) if is_comment(str(cells[min(cells)]))]

    def table(
        self, rows: Array, header: Header, labels: Collection[int], verbatim: bool, decimal: str | None
    ) -> tuple[pd.DataFrame, None]:
        """The cells of `rows`, by line and position. An empty one is ""."""
        width = max(int(self.widths[rows].max()), len(header.names or ()))
        cells = np.full((len(rows), width), "", object)
        for place, row in enumerate(rows):
            for k, cell in self._rows[row].items():
                cells[place, k] = cell
        return pd.DataFrame(cells, self.lines[rows], dtype=object), None
