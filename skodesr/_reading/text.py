"""A text file as rows of cells. Lines are found with NumPy and the table is parsed by pandas, so neither loops."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._reading.dates import DATE
from skodesr._reading.headers import LIKE_LABEL, SAMPLE, Header, check_cells, is_comment
from skodesr._reading.messages import lines_text, warn
from skodesr._reading.values import BLANKS, is_value, proven_mark

_SEPARATORS = ("\t", ";", "|", ",", " ")
_BLANK_SPELLINGS = sorted({"NaN", *(f(blank) for blank in BLANKS for f in (str.lower, str.upper, str.title))})
_WORD = re.compile(r'"[^"]*"|\S+')
# Since version 3.1, pandas rounds every number correctly without being asked.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
_LONGEST_SAMPLED_LINE = 2000  # characters of a line that have a say in the separator


def _cells(text: str, separator: str) -> list[str]:
    """Without trailing empty ones."""
    if '"' in text:
        text = text.strip().replace("\t", " ") if separator == " " else text
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(None if separator == " " else separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _plausibility(lines: list[str], separator: str) -> int:
    """How much of the text this separator makes into values."""
    rows = [_cells(line, separator) for line in lines if separator in line or separator == " "]
    return sum(len(cell) + 1 for cells in rows if len(cells) > 1 for cell in cells if is_value(cell))


class TextFile:
    """Row `k` is a line, or several that a quoted cell spans. It begins in line `lines[k]`."""

    def __init__(self, content: bytes) -> None:
        from bs4 import UnicodeDammit

        text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        if "\0" in text:
            raise ValueError("it is not a text or xlsx file. Save it as CSV.")
        data = io.IncrementalNewlineDecoder(None, True).decode(text.removesuffix("\x1a"), True).encode()
        self._data = data if data.endswith(b"\n") else data + b"\n"
        self._bytes = np.frombuffer(self._data, np.uint8)
        ends = np.flatnonzero(self._bytes == ord("\n")) + 1
        starts = np.append(0, ends[:-1])
        filled = np.flatnonzero(ends - starts > 1)
        self.lines, self._starts, self._ends = filled + 1, starts[filled], ends[filled]
        texts = (self.text(k)[:_LONGEST_SAMPLED_LINE] for k in range(len(self.lines)))
        rows = (line for line in texts if line.strip() and (not is_comment(line) or LIKE_LABEL.match(line)))
        sample = list(islice(rows, SAMPLE))
        self.separator = max(
            _SEPARATORS, key=lambda s: (_plausibility(sample, s), all(s in line for line in sample))
        )
        if b'"' in self._data and sample:
            self._join_quoted(int(np.median([self._separators_in(line) for line in sample])))

    def text(self, row: int) -> str:
        return self._data[self._starts[row] : self._ends[row] - 1].decode()

    def cells(self, row: int) -> list[str]:
        try:
            return _cells(self.text(row), self.separator)
        except csv.Error as error:
            raise ValueError(f"line {self.lines[row]}: {error}.") from error

    def comments(self) -> list[int]:
        """The rows that begin like a comment."""
        if not any(mark in self._data for mark in (b"#", b"%", b"/")):
            return []
        places = [found.start() for found in re.finditer(rb'\n[ \t]*"?(?:#|%|//)', b"\n" + self._data)]
        rows = np.flatnonzero(np.isin(self._starts, places)).tolist()
        return [row for row in rows if is_comment(self.text(row).lstrip(' \t"'))]

    def _separators_in(self, line: str) -> int:
        return len(line.split()) - 1 if self.separator == " " else line.count(self.separator)

    def _counts(self, marked: Array) -> Array:
        """How many bytes of each row are `marked`."""
        places = np.flatnonzero(marked)
        if (each := len(places) // max(len(self.lines), 1)) and each * len(self.lines) == len(places):
            even = (places[::each] >= self._starts).all() and (places[each - 1 :: each] < self._ends).all()
            if even:  # as in a clean file, where searching would take as long as parsing
                return np.full(len(self.lines), each)
        return np.diff(np.searchsorted(places, self._ends), prepend=0)

    def _join_quoted(self, usual: int) -> None:
        """Make one row of the lines that a quoted cell spans. `usual` is the count of separators in a row."""
        kept = np.ones(len(self.lines), bool)

        def lines_from(row: int) -> Iterator[str]:
            yield from (self.text(k) + "\n" for k in range(row, len(kept)))
            raise csv.Error("the file ends")

        for row in np.flatnonzero(self._counts(self._bytes == ord('"')) % 2).tolist():
            if not kept[row] or is_comment(self.text(row)):
                continue
            reader = csv.reader(lines_from(row), delimiter=self.separator, skipinitialspace=True)
            stray = (
                f"line {self.lines[row]}: a quote is opened and not closed in its row. Remove or close it."
            )
            try:
                next(reader)
            except csv.Error as error:
                raise ValueError(stray) from error
            spanned = [self.text(k) for k in range(row, row + reader.line_num)]
            whole = [line.replace('"', "") for line in spanned if self._separators_in(line) >= usual]
            if sum(any(map(is_value, _cells(line, self.separator))) for line in whole) > 1:
                raise ValueError(stray)
            self._ends[row] = self._ends[row + len(spanned) - 1]
            kept[row + 1 : row + len(spanned)] = False
        self.lines, self._starts, self._ends = self.lines[kept], self._starts[kept], self._ends[kept]

    @cached_property
    def widths(self) -> Array:
        """At least as many as each row has cells."""
        if self.separator != " ":
            return np.asarray(self._counts(self._bytes == ord(self.separator)) + 1)
        filled = self._bytes > ord(" ")
        return np.asarray(self._counts(filled[:-1] & ~filled[1:]))

    def table(
        self, rows: Array, header: Header, verbatim: Collection[int], decimal: str | None
    ) -> tuple[pd.DataFrame, str | None]:
        """The cells of `rows`, by line and position; and the decimal mark, if the first rows prove it.

        A column of plain numbers comes as floats unless it is wanted `verbatim`. All else stays text.
        """
        widths = self.widths[rows]
        width = max(int(widths.max()), len(header.names or ()))
        check_cells(len(rows), width)
        body = self._joined(rows, self._realigned(rows, widths, header))
        sample = [self.cells(row) for row in rows[: max(3, 2 * SAMPLE // width)]]
        mark = decimal or proven_mark(cells[k] for cells in sample for k in header.numeric if k < len(cells))
        # pandas would take a point for a decimal mark even beside decimal commas.
        plain_mark = mark if mark == "." or b"." not in body else None
        others = {
            *verbatim,
            *(
                k
                for k, cell in enumerate(sample[int(np.argmax([len(cells) for cells in sample]))])
                if DATE.fullmatch(cell)
            ),
        }
        plain = [k for k in header.numeric if k not in others]
        frame = self._parsed(body, width, plain, plain_mark or ".")
        if len(frame) != len(rows):
            raise ValueError("a quote is opened and not closed in its row. Remove or close it.")
        if again := [k for k in plain if frame[k].dtype.kind not in ("iuf" if plain_mark else "iu")]:
            frame[again] = self._parsed(body, width, [], ".", again)
        frame = frame.astype({k: float for k in plain if k not in again}).set_axis(self.lines[rows])
        self._warn_of_short(frame, rows, widths, header)
        return frame, mark

    def _joined(self, rows: Array, changed: dict[int, str]) -> bytes:
        """Stretches of neighbouring rows are copied whole."""
        edited = np.isin(rows, list(changed))
        apart = (self._starts[rows[1:]] != self._ends[rows[:-1]]) | edited[1:] | edited[:-1]
        firsts, lasts = rows[np.append(True, apart)].tolist(), rows[np.append(apart, True)].tolist()
        return b"".join(
            f"{changed[a]}\n".encode() if a in changed else self._data[self._starts[a] : self._ends[b]]
            for a, b in zip(firsts, lasts, strict=True)
        )

    def _parsed(
        self, body: bytes, width: int, plain: list[int], decimal: str, only: list[int] | None = None
    ) -> pd.DataFrame:
        separator = r"\s+" if self.separator == " " else self.separator
        # A first row that is as wide as the widest tells pandas how many columns there are.
        names = self.separator.join(map(str, range(width))).encode()
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                return pd.read_csv(
                    io.BytesIO(names + b"\n" + body),
                    sep=separator,
                    header=0,
                    names=range(width),
                    usecols=only,
                    dtype=dict.fromkeys(set(range(width)) - set(plain), object),
                    na_values=dict.fromkeys(plain, _BLANK_SPELLINGS),
                    keep_default_na=False,
                    decimal=decimal,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    **_EXACT,
                )
        except pd.errors.ParserError as error:
            raise ValueError("a quote is opened and not closed in its row. Remove or close it.") from error

    def _realigned(self, rows: Array, widths: Array, header: Header) -> dict[int, str]:
        """Where spaces separate, a blank leaves no trace but the positions of the cells beside it.

        Returns each row that lacks a cell, with its blanks written out.
        """
        if self.separator != " ":
            return {}
        width = len(header.names) if header.names else int(widths.max())
        short = rows[(widths < width) & (widths > 0)].tolist()
        full = (list(_WORD.finditer(self.text(row).expandtabs())) for row in rows[widths >= width][:SAMPLE])
        guides = [words for words in full if len(words) == width] if short else []
        if header.row is not None and short:
            guides.append(list(_WORD.finditer(self.text(header.row).expandtabs())))
        columns: dict[int, set[int]] = {}  # by position in the line
        for k, word in (pair for words in guides for pair in enumerate(words)):
            for place in range(*word.span()):
                columns.setdefault(place, set()).add(k)
        aligned, changed = all(len(ks) == 1 for ks in columns.values()), {}
        for row in short:
            words = list(_WORD.finditer(line := self.text(row).expandtabs().rstrip()))
            under = [{k for place in range(*word.span()) for k in columns.get(place, ())} for word in words]
            if aligned and all(len(ks) == 1 for ks in under) and len(set().union(*under)) == len(words):
                placed = {ks.pop(): word[0] for ks, word in zip(under, words, strict=True)}
                changed[row], widths[np.searchsorted(rows, row)] = (
                    " ".join(placed.get(k, '""') for k in range(width)),
                    width,
                )
            elif re.search("^ |  ", line) and not all(ks == {k} for k, ks in enumerate(under)):
                raise ValueError(
                    f"line {self.lines[row]} has {len(words)} cells for {width} columns, and spaces do not show "
                    "which is blank. Write NA there."
                )
        return changed

    def _warn_of_short(self, frame: pd.DataFrame, rows: Array, widths: Array, header: Header) -> None:
        """A row that lacks a separator may have lost any of its cells."""
        narrow = np.flatnonzero(widths <= max(header.numeric))
        if short := [k for k in narrow.tolist() if any(map(is_value, self.cells(rows[k])))]:
            place = lines_text(frame.index[short].tolist(), self.text(rows[short[0]]))
            warn(
                f"{place} short of cells, so the last columns were left blank. Check that no value has moved."
            )
