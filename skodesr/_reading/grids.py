"""A file as a grid of cells. Every line of it is data, or part of the header, or named in a warning."""

import re
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._reading import headers
from skodesr._reading.headers import LIKE_LABEL, SAMPLE, Row, check_cells, find_header
from skodesr._reading.messages import lines_text, warn
from skodesr._reading.text import TextFile
from skodesr._reading.values import is_text, is_value

if TYPE_CHECKING:
    from skodesr._reading.workbooks import Sheet

_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.IGNORECASE)
_SAMPLED_CELLS = 200_000


def _opened(path: Path, sheet: str | int | None) -> "TextFile | Sheet":
    with path.open("rb") as file:  # a pipe has no size, so no more than the limit is read
        size = path.stat().st_size
        content = b"" if size > headers.MOST_BYTES else file.read(size or headers.MOST_BYTES + 1)
    if max(size, len(content)) > headers.MOST_BYTES:
        raise ValueError(
            f"it has {max(size, len(content)):,} bytes, and the limit is {headers.MOST_BYTES:,}."
        )
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is in Excel's old .xls format. Save it as .xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        from skodesr._reading.workbooks import Sheet

        return Sheet(content, sheet)
    return TextFile(content)


class Grid:
    """The table in a file. `wanted` are names in lower case that mark its header."""

    def __init__(self, path: Path, sheet: str | int | None, wanted: Collection[str]) -> None:
        self._file = file = _opened(path, sheet)
        self.separator = file.separator
        everything = np.arange(len(file.lines))
        widest = int(file.widths.max(initial=1))
        check_cells(len(everything), widest)
        comments = self._without_labels(file.comments())
        rows = self._without_footer(np.delete(everything, comments))
        sample = list(islice(self._filled(rows), min(SAMPLE, max(8, _SAMPLED_CELLS // max(widest, 1)))))
        header = find_header(sample, wanted)
        self._rows = rows[rows >= header.first]
        if not (data := [row.cells for row in sample if row.place >= header.first]):
            raise ValueError("it holds no rows of numbers.")

        above = [k for k in comments if k < header.first]
        if header.names is None and above:  # numpy.savetxt writes the header as a comment
            names, width = file.cells(above[-1]), max(map(len, data))
            names = [names[0].lstrip("#%/ "), *names[1:]]
            names = names[1:] if len(names) == width + 1 and not names[0] else names
            if len(names) == width and not header.fits(names):
                header = header._replace(names=names)
        numbered = all(cells[0] == str(k) for k, cells in enumerate(data, 1))
        if (
            header.names
            and numbered
            and sum(len(cells) == len(header.names) + 1 for cells in data) > len(data) / 2
        ):
            header = header._replace(names=["", *header.names])  # R does not name its row numbers
        self._header = header

        titles = [row.place for row in sample if row.place < header.first]
        self._report([k for k in titles if self._like_data(k)], "as a title above the header")
        self._report([k for k in comments if k >= header.first or self._like_data(k)], "as a comment")

    def _filled(self, rows: Iterable[int]) -> Iterable[Row]:
        return (Row(int(k), int(self._file.lines[k]), cells) for k in rows if (cells := self._file.cells(k)))

    def _like_data(self, row: int) -> bool:
        cells = self._file.cells(row)
        bare = [cell.lstrip("#%/ ") for cell in cells[:1]] + cells[1:]
        return row != self._header.row and (self._header.fits(bare) or all(map(is_value, bare)))

    def _report(self, rows: list[int], reason: str) -> None:
        if rows:
            first = next(filter(None, self._file.cells(rows[0])))
            warn(f"{lines_text(self._file.lines[rows].tolist(), first)} left out, {reason}.")

    def _without_labels(self, comments: list[int]) -> list[int]:
        """A label such as "#2b" or "%O2" begins a row of data, unless another row has it without that mark."""
        file = self._file
        like_labels = {
            k: cells[0]
            for k in comments
            if LIKE_LABEL.match((cells := file.cells(k))[0]) and any(map(is_value, cells[1:]))
        }
        if not like_labels:
            return comments
        others = [row.cells for row in self._filled(np.delete(np.arange(len(file.lines)), comments))]
        firsts = [cells[0] for cells in others if any(map(is_value, cells))]
        if 2 * sum(map(is_text, firsts)) < len(firsts):  # the first column holds numbers
            return comments
        taken = set(firsts)
        return [k for k in comments if k not in like_labels or like_labels[k][1:] in taken]

    def _without_footer(self, rows: Array) -> Array:
        file, end, notes, summaries = self._file, len(rows), [], []
        while end > 1:
            filled = [cell for cell in file.cells(rows[end - 1]) if cell]
            apart = file.lines[rows[end - 1]] > file.lines[rows[end - 2]] + 1
            if not any(map(is_value, filled)) and (len(filled) < 2 or (apart and all(map(is_text, filled)))):
                notes += [rows[end - 1]] if filled else []
            elif _SUMMARY.fullmatch(filled[0]) and filled[0] not in file.cells(rows[end - 2]):
                summaries.append(rows[end - 1])
            else:
                break
            end -= 1
        if end > 1:
            self._report(summaries[::-1], "as a summary of the rows above")
            self._report(notes[::-1], "as a note below the table")
        return rows[:end]

    def cells(self, verbatim: Collection[str] | None, decimal: str | None) -> tuple[pd.DataFrame, str | None]:
        """The data by line, and the decimal mark of those columns that come as floats.

        The columns that `verbatim` names in lower case stay as they were written. None names all.
        """
        file, header, rows = self._file, self._header, self._rows
        given = header.names or [f"x{k}" for k in range(max(header.numeric) + 1)]
        kept = (
            header.numeric if verbatim is None else [k for k, n in enumerate(given) if n.lower() in verbatim]
        )
        frame, mark = file.table(rows, header, kept, decimal)
        empty = np.array([_empty(column) for _, column in frame.items()])
        skipped = np.asarray(empty.all(axis=0))
        for k in np.flatnonzero(skipped).tolist():  # a row of NA stays
            skipped[k] = not file.cells(rows[k])
        for repeated in filter(None, (header.names, header.units)):
            column = next(k for k, cell in enumerate(repeated) if cell)
            if all(frame[k].dtype == object for k in header.numeric if k < len(repeated) and repeated[k]):
                for k in np.flatnonzero(frame[column].astype(str).str.strip() == repeated[column]).tolist():
                    skipped[k] |= file.cells(rows[k]) == repeated
        if skipped.all():
            raise ValueError("it holds no rows of numbers.")
        filled = np.asarray(~(empty | skipped).all(axis=1))
        names = header.names or [f"x{k}" for k in range(np.flatnonzero(filled)[-1] + 1)]
        if filled[len(names) :].any():
            row = rows[np.argmax(~empty[len(names) :].all(axis=0) & ~skipped)]
            cells = file.cells(row)
            raise ValueError(
                f"line {file.lines[row]} has {len(cells)} cells, but the header has {len(names)}: {cells[:20]}."
            )
        columns = [k for k, name in enumerate(names) if name or filled[k]]
        frame = frame[~skipped] if skipped.any() else frame
        return frame[columns].set_axis([names[k] for k in columns], axis=1), mark


def _empty(column: pd.Series) -> Array:
    if column.dtype != object:
        return np.asarray(column.isna())
    return np.asarray(column.to_numpy() == "")
