"""Choosing rows and columns of a source, and giving its cells their types."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from skodesr._data.arguments import listed
from skodesr._reading.grids import Grid
from skodesr._reading.headers import SAMPLE
from skodesr._reading.messages import warn
from skodesr._reading.values import converted, decimal_mark

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_ROW_NUMBERS = ("", "rownames", "index", "row", "unnamed: 0")


class Cells(NamedTuple):
    frame: pd.DataFrame  # indexed by line
    separator: str | None  # None for a caller's DataFrame
    decimal: str | None  # as the caller gave it
    proven: str | None  # the decimal mark of the columns that came as floats
    n_rows: int  # before any were chosen

    @classmethod
    def read(
        cls,
        source: Source,
        names: Sequence[str] | None,
        sheet: str | int | None,
        decimal: str | None,
        wanted: list[Any],
        labels: list[Any],
    ) -> "Cells":
        """`wanted` and `labels` are columns that the caller expects. The latter stay as they were written."""
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        if isinstance(source, pd.DataFrame):
            indexed = any(source.index.names) or source.index.dtype.kind in "mM"
            frame, separator, proven = source.reset_index(drop=not indexed).dropna(how="all"), None, None
        else:
            grid = Grid(Path(source), sheet, {str(name).strip().lower() for name in (*wanted, *labels)})
            by_name = names is None and all(isinstance(name, str) for name in labels)
            frame, proven = grid.cells(
                {name.strip().lower() for name in labels} if by_name else None, decimal
            )
            separator = grid.separator
        if names is not None:
            if len(names := listed(names)) != frame.shape[1]:
                raise ValueError(f"names has {len(names)} entries, but there are {frame.shape[1]} columns.")
            frame = frame.set_axis(names, axis=1)
        if repeated := frame.columns[frame.columns.duplicated()].tolist():
            raise ValueError(
                f"the column names {repeated} appear more than once. Rename them, or pass names=."
            )
        return cls(frame, separator, decimal, proven, len(frame))

    @property
    def names(self) -> list[Hashable]:
        return list(self.frame.columns)

    def name(self, name: Any, role: str) -> Hashable:
        """A column by name, by position, or by name in another case."""
        if name in self.frame.columns:
            return name  # type: ignore[no-any-return]
        if isinstance(name, int) and 0 <= name < len(self.names):
            return self.names[name]
        alike = [column for column in self.names if str(column).strip().lower() == str(name).strip().lower()]
        if len(alike) != 1:
            raise ValueError(f"{role}={name!r} is not among the columns {self.names}.")
        return alike[0]

    def labels(self, names: list[Hashable]) -> pd.DataFrame:
        """A file's labels are text."""
        frame = self.frame[names]
        for name in names if self.separator is not None else ():
            codes, distinct = pd.factorize(frame[name])
            frame = frame.assign(
                **{str(name): np.array([str(cell).strip() for cell in distinct], object)[codes]}
            )
        return frame

    def where(self, conditions: Mapping[Hashable, Any] | None) -> "Cells":
        cells = self
        for name, allowed in (conditions or {}).items():
            column = cells.labels([cells.name(name, "where")]).iloc[:, 0]
            options = pd.Series(listed(allowed), dtype=object)
            numbers = [
                pd.to_numeric(c.astype(str).str.replace(",", "."), errors="coerce") for c in (column, options)
            ]
            kept = column.astype(str).isin(options.astype(str)) | numbers[0].isin(numbers[1].dropna())
            if not kept.any():
                raise ValueError(
                    f"no row has {name} = {allowed!r}. Its values include {column.unique()[:8].tolist()}."
                )
            if (blank := (column.isna() | (column == "")) & ~kept).any():
                warn(
                    f"{blank.sum()} row(s) have no {name!r}, and were left out. The first is line {blank.idxmax()}."
                )
            cells = cells._replace(frame=cells.frame[kept])
        return cells

    def chosen(self, columns: Iterable[Hashable] | None, time: Hashable | None = None) -> list[Hashable]:
        """By default all, but for a first one that only numbers the rows."""
        if columns is not None:
            return list(dict.fromkeys(self.name(name, "columns") for name in listed(columns)))
        first = self.names[0]
        if str(first).lower() not in _ROW_NUMBERS or first == time:
            return self.names
        numbers = pd.to_numeric(self.frame[first], errors="coerce")
        if not ((numbers % 1 == 0).all() and numbers.is_unique):
            return self.names
        counts = numbers.iloc[0] in (0, 1) and np.ptp(numbers.to_numpy()) < self.n_rows
        if not counts and len(numbers) == self.n_rows and str(first).lower() != "rownames":
            warn(
                f"the first column, {first!r}, was left out as row numbers. If it is data, name it in columns=."
            )
        return self.names[1:]

    def typed(self, names: list[Hashable], dayfirst: bool | None) -> pd.DataFrame:
        table = self.frame[names] if self.separator is not None else self.frame[names].infer_objects()
        kinds = [dtype.kind for dtype in table.dtypes]
        untyped = {
            name: table[name].astype(object) for name, k in zip(names, kinds, strict=True) if k in "OUT"
        }
        mark = self.decimal
        if mark is None and self.proven and (table.head(SAMPLE).select_dtypes(float) % 1 > 0).any(axis=None):
            mark = self.proven
        mark = mark or decimal_mark(list(untyped.values()), self.separator or "")
        for name, column in untyped.items():
            table[name] = converted(column, mark, dayfirst)
        return table
