"""Choosing rows and columns of a source, and giving its cells their types."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from skodesr._data.arguments import listed
from skodesr._data.cells import as_pandas, is_polars
from skodesr._data.inputs import dosing_columns
from skodesr._data.labels import label_text, name_key, visible
from skodesr._data.limits import SUFFIX
from skodesr._reading.grids import CellGrid, Format
from skodesr._reading.limits import with_marks, without_signs
from skodesr._reading.messages import unreadable, warn
from skodesr._reading.summaries import without_summaries
from skodesr._reading.values import check_grouping, converted, decimal_mark, exact_number, is_blank, is_value

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_ROW_NUMBERS = ("", "rownames", "index", "row", "unnamed: 0")


def is_source(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | pd.DataFrame) or is_polars(source)


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Let every refusal name its source."""
    if not is_source(source):
        raise TypeError(f"source must be a path or a DataFrame, not {type(source).__name__}.")
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"{source if isinstance(source, str | os.PathLike) else 'The frame'}: {error}"
        ) from error


class Cells(NamedTuple):
    frame: pd.DataFrame  # indexed by line
    format: Format
    separator: str | None  # None for a caller's DataFrame
    proven: str | None  # the decimal mark, if the file's first rows show it
    header: list[Hashable]  # the names in the source, before the caller's replaced them
    first_column: pd.Series  # before any rows were chosen
    filtered: Sequence[Hashable] = ()  # the columns by which they were
    expected: str | None = None  # the decimal mark of a file that this one should be like

    @classmethod
    def read(
        cls,
        source: Source,
        format: Format,
        where: Mapping[Any, Any] | None = None,
        wanted: Sequence[Any] = (),
        labels: Sequence[Any] = (),
        exempt: Sequence[Any] = (),
        verbatim: bool = False,
    ) -> "Cells":
        """The rows that `where` keeps. `wanted` and `labels` are columns that the caller expects.

        Labels stay as they were written, and with `verbatim` so does all else, until it is `typed`. A label such
        as "total" marks no summary in the columns of `where`, or in the `exempt` ones.
        """
        if format.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {format.decimal!r}.")
        expected, names = [*labels, *(where or ())], format.names
        if isinstance(source := as_pandas(source), pd.DataFrame):
            indexed = any(source.index.names) or source.index.dtype.kind in "mM"
            frame, separator, proven = source.reset_index(drop=not indexed).dropna(how="all"), None, None
        else:
            grid = CellGrid(Path(source), format, set(map(name_key, [*wanted, *expected])))
            frame, proven = grid.cells(expected, verbatim)
            separator = grid.separator
        if frame.empty:
            raise ValueError("it holds no rows of numbers.")
        header = list(frame.columns)
        if names is not None:
            if len(names := listed(names)) != frame.shape[1]:
                raise ValueError(f"names has {len(names)} entries, but there are {frame.shape[1]} columns.")
            frame = frame.set_axis(names, axis=1)
        if repeated := frame.columns[frame.columns.duplicated()].tolist():
            raise ValueError(
                f"the column names {repeated} appear more than once. Rename them, or pass names=."
            )
        cells = cls(frame, format, separator, proven, header, frame.iloc[:, 0])
        exempt = [cells.name(name, "where") for name in (*(where or ()), *exempt) if cells.has(name)]
        cells = cells._replace(frame=without_summaries(frame, exempt))
        return cells._replace(first_column=cells.frame.iloc[:, 0]).where(where, labels)

    @property
    def names(self) -> list[Hashable]:
        return list(self.frame.columns)

    def has(self, name: Any) -> bool:
        placed = isinstance(name, int) and 0 <= name < len(self.names)
        return placed or (name is not None and name_key(name) in map(name_key, self.names))

    def name(self, name: Any, role: str) -> Hashable:
        """A column by name, by position, or by name in another case."""
        if name in self.frame.columns:
            return name  # type: ignore[no-any-return]
        if isinstance(name, int) and 0 <= name < len(self.names):
            return self.names[name]
        alike = [column for column in self.names if visible(str(column)) == visible(str(name))]
        alike = alike or [column for column in self.names if name_key(column) == name_key(name)]
        if len(alike) != 1:
            raise ValueError(f"{role}={name!r} is not among the columns {self.names}.")
        return alike[0]

    def labels(self, names: Sequence[Hashable]) -> pd.DataFrame:
        """A file's labels are text. Those that look the same are all written as the first of them is."""
        columns = {}
        for name in names:
            column = self.frame[name]
            if self.separator is not None or column.dtype.kind in "OUT":
                codes, distinct = pd.factorize(column, use_na_sentinel=False)
                spellings: dict[str, Any] = {}
                written = np.empty(len(distinct), object)
                for k, cell in enumerate(distinct):
                    if self.separator is not None:
                        cell = cell.strip() if isinstance(cell, str) else label_text(cell)
                    written[k] = spellings.setdefault(visible(cell), cell) if isinstance(cell, str) else cell
                column = pd.Series(written[codes], column.index, object)
            columns[name] = column
        return pd.DataFrame(columns, self.frame.index)

    def where(self, conditions: Mapping[Hashable, Any] | None, labels: Sequence[Any] = ()) -> "Cells":
        """Numbers are compared by their value, unless their column is among the `labels`."""
        cells = self
        for given, allowed in (conditions or {}).items():
            name = cells.name(given, "where")
            column = cells.labels([name]).iloc[:, 0]
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            labelling = name_key(name) in map(name_key, labels)
            kept = pd.Series(_among(list(distinct), listed(allowed), name, labelling)[codes], column.index)
            if not kept.any():
                raise ValueError(
                    f"no row has {name} = {allowed!r}. Its values include {distinct[:8].tolist()}. "
                    "Choose among them with where=."
                )
            if (blank := (column.isna() | (column == "")) & ~kept).any():
                _check_blanks(column, kept, blank)
            cells = cells._replace(frame=cells.frame[kept], filtered=(*cells.filtered, name))
        return cells

    def counts_rows(self, name: Hashable) -> bool:
        """Whether it is a first column of row numbers, as pandas and R write them."""
        numbers = self._whole_first_column() if name == self.names[0] else None
        if numbers is None:
            return False
        if name_key(name) in ("rownames", "row") and numbers.is_unique:
            return True
        first, steps = numbers.min(), numbers.diff()
        complete = numbers.is_unique and numbers.max() - first == len(numbers) - 1
        stacked = ((steps == 1) | (numbers == first)).all() and (steps == 1).mean() >= 0.5
        return bool(first in (0, 1) and (complete or stacked))

    def _whole_first_column(self) -> pd.Series | None:
        if name_key(self.names[0]) not in _ROW_NUMBERS:
            return None
        numbers = pd.to_numeric(self.first_column, errors="coerce")
        return numbers if self.first_column.dtype.kind not in "mM" and (numbers % 1 == 0).all() else None

    def chosen(self, columns: Iterable[Hashable] | None, time: Hashable | None = None) -> list[Hashable]:
        """By default all, but for a first one that only numbers the rows."""
        if columns is not None:
            return list(dict.fromkeys(self.name(name, "columns") for name in listed(columns)))
        first, numbers = self.names[0], self._whole_first_column()
        if numbers is None or first == time:
            return self.names
        # Rows that were chosen from a longer table keep their numbers. Beside a time, they can be nothing else.
        if self.counts_rows(first) or (time is not None and numbers.is_unique):
            return self.names[1:]
        raise ValueError(
            f"the first column, {first!r}, could hold data or the numbers of the rows. Name the columns to keep "
            "with columns=, or all of them with names=."
        )

    def measured(self, names: Sequence[Hashable]) -> pd.DataFrame:
        """`typed`, but a limit such as "<0.1" is a number with a mark. A column brings those that annotate it."""
        beside = (
            c for name in names for c in (f"{name}{SUFFIX}", *dosing_columns(str(name))) if c in self.frame
        )
        names, frame, sides = list(dict.fromkeys([*names, *beside])), self.frame.copy(deep=False), {}
        for name in (name for name in names if frame[name].dtype.kind in "OUT"):
            bare, own = without_signs(frame[name].astype(object))
            if own is not None:
                frame.isetitem(frame.columns.get_loc(name), bare)
                sides[name] = own
        return with_marks(self._replace(frame=frame).typed(names), sides)

    def typed(self, names: Sequence[Hashable]) -> pd.DataFrame:
        table = self.frame[list(names)]
        table = table if self.separator is not None else table.infer_objects()
        untyped = {
            name: column.astype(object) for name, column in table.items() if column.dtype.kind in "OUT"
        }
        mark, proven = self.format.decimal or self.proven, True
        if mark is None:
            mark, proven = decimal_mark(list(untyped.values()), self.separator or "", self.expected)
        if untyped:
            table = table.copy(deep=False)
        for name, column in untyped.items():
            if self.format.decimal is None:
                check_grouping(column, mark, proven)
            table.isetitem(table.columns.get_loc(name), converted(column, mark, self.format.dayfirst))
        return table

    def numbers(self, name: Hashable, strict: bool) -> pd.Series:
        """A column as floats. One that holds anything else is refused if `strict`, and otherwise blank."""
        column = self.typed([name])[name]
        if column.dtype.kind in "biuf":
            return column.astype(float)
        if strict and column.notna().any():
            texts = column.dropna().astype(str)
            if not (odd := texts[[not is_value(text) and not is_blank(text) for text in texts]]).empty:
                texts = odd
            raise unreadable(texts, "a number")
        return pd.Series(np.nan, column.index)


def _check_blanks(column: pd.Series, kept: pd.Series, blank: pd.Series) -> None:
    """Rows without a value are left out, unless each value is written once, to stand for the rows below it."""
    below_kept = blank & kept.astype(float).mask(blank).ffill().eq(1)
    if below_kept.any() and column[~blank].is_unique:
        raise ValueError(
            f"line {below_kept.idxmax()} has no {column.name!r}, and may have that of the row above. "
            "Fill it in on every row."
        )
    warn(
        f"{blank.sum()} row(s) have no {column.name!r}, and were left out. The first is line {blank.idxmax()}."
    )


def _among(values: list[Any], options: list[Any], name: Hashable, labelling: bool) -> Any:
    """Which of a column's distinct `values` are meant by the `options`."""
    texts = np.array([label_text(value) for value in values], object)
    numbers = np.array([exact_number(text) for text in texts], object)
    written = np.isin(texts, [label_text(option) for option in options])
    kept = written.copy()
    for option in options:
        text = label_text(option)
        number = exact_number(text)
        equal = np.array([number is not None and own == number for own in numbers], bool)
        if isinstance(option, str) and text in texts and number is not None and (equal & ~written).any():
            if labelling:
                continue
            if len({re.sub(r"[.,]0*$", "", other) for other in texts[equal]}) > 1:
                raise ValueError(
                    f"{name!r} has {texts[equal].tolist()}, which could be one number or several labels. "
                    "List each of them with where=."
                )
        kept |= equal
    return kept
