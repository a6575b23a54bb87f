"""A file as a grid of cells. Every line of it is data, or part of the header, or named in a warning."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import listed
from skodesr._data.labels import name_key
from skodesr._reading import headers
from skodesr._reading.headers import LIKE_LABEL, SAMPLE, NumberedRow, check_cells, find_header
from skodesr._reading.messages import lines_text, warn
from skodesr._reading.summaries import leading_summary
from skodesr._reading.text import TextFile
from skodesr._reading.values import is_text, is_value

if TYPE_CHECKING:
    from skodesr._reading.workbooks import Sheet

_SAMPLED_CELLS = 200_000


class Format(NamedTuple):
    """What a caller says of how a file is written, as `read_table` takes it."""

    names: Sequence[str] | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    encoding: str | None = None


def _opened(path: Path, format: Format) -> "TextFile | Sheet":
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

        return Sheet(content, format.sheet)
    # A single name says that the commas of a single column are decimal, as more names say that they are not.
    commas = format.decimal == "," if format.names is None else len(listed(format.names)) == 1
    return TextFile(content, format.encoding, commas if format.decimal or format.names else None)


class CellGrid:
    """The table in a file. `wanted` are names in lower case that mark its header."""

    def __init__(self, path: Path, format: Format, wanted: Collection[str]) -> None:
        self._file = file = _opened(path, format)
        self._format = format
        self.separator = file.separator
        everything = np.arange(len(file.lines))
        widest = int(file.widths.max(initial=1))
        check_cells(len(everything), widest)
        comments = self._without_labels(file.comments())
        rows = self._without_footer(np.delete(everything, comments))
        sample = list(islice(self._filled(rows), min(SAMPLE, max(8, _SAMPLED_CELLS // max(widest, 1)))))
        commented = bool(sample) and self._names_in_comment(comments, sample[0]) is not None
        header = find_header(sample, wanted, format.names is not None or commented)
        self._rows = rows[rows >= header.first]
        if not (data := [row.cells for row in sample if row.place >= header.first]):
            raise ValueError("it holds no rows of numbers.")

        if header.names is None:
            first = next(row for row in sample if row.place >= header.first)
            names = self._names_in_comment(comments, first._replace(cells=max(data, key=len)))
            header = header._replace(names=None if names is None or header.fits(names) else names)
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

    def _names_in_comment(self, comments: list[int], row: NumberedRow) -> list[str] | None:
        """numpy.savetxt writes the header as the last comment above the first `row`."""
        if not (above := [k for k in comments if k < row.place]):
            return None
        first, *others = self._file.cells(above[-1])
        names = [first.lstrip("#%/ "), *others]
        names = names[1:] if len(names) == len(row.cells) + 1 and not names[0] else names
        return names if len(names) == len(row.cells) else None

    def _filled(self, rows: Iterable[int]) -> Iterable[NumberedRow]:
        return (
            NumberedRow(int(k), int(self._file.lines[k]), cells)
            for k in rows
            if (cells := self._file.cells(k))
        )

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
        """Without the notes and the summaries at the end, in any order."""
        file, end, notes, summaries = self._file, len(rows), [], []
        while end > 1:
            filled = [cell for cell in file.cells(rows[end - 1]) if cell]
            apart = file.lines[rows[end - 1]] > file.lines[rows[end - 2]] + 1
            if not any(map(is_value, filled)) and (len(filled) < 2 or (apart and all(map(is_text, filled)))):
                notes += [rows[end - 1]] if filled else []
                end -= 1
                continue
            last = list(self._filled(rows[max(end - SAMPLE, 1) : end]))
            first = leading_summary([next(filter(None, row.cells)) for row in last])
            if first == len(last):
                break
            summaries += [row.place for row in last[first:]]
            end = int(np.searchsorted(rows, last[first].place))
        if end > 1:
            self._report(sorted(summaries), "as a summary of the rows above")
            self._report(notes[::-1], "as a note below the table")
        return rows[:end]

    def cells(self, labels: Sequence[Any], verbatim: bool) -> tuple[pd.DataFrame, str | None]:
        """The data by line, and the decimal mark if the first rows prove it.

        The `labels`, by name or position, stay as they were written. With `verbatim`, all columns do.
        """
        file, header, rows = self._file, self._header, self._rows
        given = (
            listed(self._format.names) or header.names or [f"x{k}" for k in range(max(header.numeric) + 1)]
        )
        keys = set(map(name_key, labels))
        labelling = [k for k, name in enumerate(given) if name_key(name) in keys or k in labels]
        # A column without a name or a value does not count, which shifts what the caller's positions mean.
        shifted = "" in (header.names or ()) and (
            self._format.names or any(isinstance(k, int) for k in labels)
        )
        frame, mark = file.table(rows, header, labelling, verbatim or bool(shifted), self._format.decimal)
        empty = np.array([_empty(column) for _, column in frame.items()])
        skipped = np.asarray(empty.all(axis=0))
        for k in np.flatnonzero(skipped).tolist():  # a row of NA stays
            skipped[k] = not file.cells(rows[k])
        skipped[self._repeated_headers(frame)] = True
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

    def _repeated_headers(self, frame: pd.DataFrame) -> list[int]:
        """The places of the rows that repeat the header or its units. Another table's header is refused."""
        file, header = self._file, self._header
        own = [list(map(name_key, cells)) for cells in (header.names, header.units) if cells]
        places = []
        for cells in own:
            texts = [k for k in header.numeric if k < len(cells) and is_text(cells[k])]
            if not texts or any(frame[k].dtype != object for k in texts[:2]):
                continue
            for place, cell in enumerate(frame[texts[0]].tolist()):
                if not isinstance(cell, str) or cell[:1] in "0123456789+-." or not is_text(cell.strip()):
                    continue
                row = file.cells(self._rows[place])
                words = [row[k] for k in header.numeric if k < len(row) and row[k]]
                if list(map(name_key, row)) in own:
                    places.append(place)
                elif len(set(words)) > 1 and all(map(is_text, words)):
                    raise ValueError(
                        f"line {frame.index[place]} looks like the header of another table: {row[:20]}. Put each "
                        "table in a file or a sheet of its own, or join them side by side."
                    )
        return places


def _empty(column: pd.Series) -> Array:
    if column.dtype != object:
        return np.asarray(column.isna())
    return np.asarray(column.to_numpy() == "")
