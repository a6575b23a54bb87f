"""The public readers."""

import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skodesr._data.arguments import listed
from skodesr._data.cells import as_numbers
from skodesr._data.trajectories import MOST_RUNS, TIME_NAMES, restarts
from skodesr._reading.grids import read_grid
from skodesr._reading.values import converted, decimal_mark

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_VARIABLE = "\0"  # a name for the long format's labels that no column of a file can have
_ROW_NUMBERS = ("", "rownames", "index", "row", "unnamed: 0")


def read_table(
    source: Source,
    *,
    columns: Iterable[Hashable] | None = None,
    where: Mapping[Hashable, Any] | None = None,
    names: Sequence[str] | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV or xlsx file as people keep it: numbers become floats, and blanks NaN.

    Parameters
    ----------
    source : path or DataFrame
    columns : list of names or positions, default=None
        The columns to keep. By default all, except one that only numbers the rows.
    where : dict, default=None
        Keeps the rows in which each named column has the given value, or one of a list of them.
    names : list of str, default=None
        A name for every column. Without a header they are otherwise "x0", "x1", ...
    sheet : str or int, default=None
        Needed if several sheets of a workbook hold data.
    decimal : {".", ","}, default=None
        Needed only if the file leaves it open, as with "1,234".
    dayfirst : bool, default=None
        Needed only if the file leaves it open, as with "01/02/2024".
    """
    with _naming(source):
        cells, separator = _cells(source, where, names, sheet, [*listed(columns), *(where or ())])
        kept = _chosen(cells, columns)
        return _typed(cells[kept], separator, decimal, dayfirst).reset_index(drop=True)


def read_trajectories(
    source: Source | Iterable[Source],
    time: Hashable | None = None,
    run: Hashable | Sequence[Hashable] | None = None,
    *,
    variable: Hashable | None = None,
    value: Hashable | None = None,
    columns: Iterable[Hashable] | None = None,
    where: Mapping[Hashable, Any] | None = None,
    names: Sequence[str] | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
) -> list[pd.DataFrame]:
    """Read runs for `MIORegressor`: one DataFrame each, indexed by time, with its label in `attrs["run"]`.

    Parameters
    ----------
    source : path, DataFrame, or a list of them
        CSV, TSV or xlsx. No run spans two sources.
    time : name or position, default=None
        By default the column called "t" or "time", else the only one of dates.
    run : name, position, or a list of them, default=None
        What labels the runs. By default the column called "run", if there is one.
    variable, value : name or position, default=None
        For the long format: the column that names each row's variable, and the one with its value.
    columns : list of names or positions, default=None
        The states and inputs. By default all other columns.
    where, names, sheet, decimal, dayfirst
        As for `read_table`.
    """
    runs: list[pd.DataFrame] = []
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else listed(source)
    if not sources:
        raise ValueError("source is empty. Pass a path, a DataFrame, or a list of them.")
    for one in sources:
        with _naming(one):
            cells, separator = _cells(one, where, names, sheet, [time, *listed(run), *TIME_NAMES])
            default = [name for name in cells if str(name).lower() == "run"]
            labels = [_column(cells, name, "run") for name in (default if run is None else listed(run))]
            kinds = [_column(cells, name, "variable") for name in listed(variable)]
            clock = _time_column(cells, time)
            if kinds:
                measured = _chosen(cells, None if value is None else [value])
            elif value is not None:
                raise ValueError("value= belongs to the long format, which needs variable= too.")
            else:
                measured = _chosen(cells, columns)
            measured = [name for name in measured if name not in (*labels, *kinds, clock)]
            if columns is None or kinds:
                measured = [name for name in measured if name not in (where or ())]
            table = _typed(cells[[*listed(clock), *measured]], separator, decimal, dayfirst)
            table = _measurements(table, clock if clock is not None else _only_dates(table))
            table = table.assign(**{_VARIABLE: cells[kinds[0]]}) if kinds else table
            runs += [_as_run(rows, label) for label, rows in _split(table, cells[labels], bool(kinds))]
    if len(runs) > MOST_RUNS:
        raise ValueError(f"There are {len(runs):,} runs, and the limit is {MOST_RUNS:,}.")
    if variable is not None:  # a variable may be absent from a run
        every = list(dict.fromkeys(name for frame in runs for name in frame))
        if unknown := [name for name in listed(columns) if name not in every]:
            raise ValueError(f"columns has {unknown}, which are not among the variables.")
        runs = [frame.reindex(columns=listed(columns) or every) for frame in runs]
    return runs


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise TypeError(f"source must be a path or a DataFrame, not {type(source).__name__}.")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{'The frame' if isinstance(source, pd.DataFrame) else source}: {error}") from error


def _cells(
    source: Source,
    where: Mapping[Hashable, Any] | None,
    names: Sequence[str] | None,
    sheet: Any,
    wanted: list[Any],
) -> tuple[pd.DataFrame, str]:
    """The rows that `where` keeps, indexed by line, and the file's separator."""
    if isinstance(source, pd.DataFrame):
        indexed = any(source.index.names) or source.index.dtype.kind in "mM"
        cells, separator = source.reset_index(drop=not indexed).dropna(how="all"), ""
    else:
        cells, separator = read_grid(Path(source), sheet, {str(name).lower() for name in wanted})
    if names is not None:
        if len(names := listed(names)) != cells.shape[1]:
            raise ValueError(f"names has {len(names)} entries, but there are {cells.shape[1]} columns.")
        cells = cells.set_axis(names, axis=1)
    if repeated := cells.columns[cells.columns.duplicated()].tolist():
        raise ValueError(f"the column names {repeated} appear more than once. Rename them, or pass names=.")
    for name, allowed in (where or {}).items():
        column, options = cells[_column(cells, name, "where")], pd.Series(listed(allowed), dtype=object)
        numbers = [
            pd.to_numeric(c.astype(str).str.replace(",", "."), errors="coerce") for c in (column, options)
        ]
        kept = column.astype(str).isin(options.astype(str)) | numbers[0].isin(numbers[1].dropna())
        if not kept.any():
            raise ValueError(
                f"no row has {name} = {allowed!r}. Its values include {column.unique()[:8].tolist()}."
            )
        cells = cells[kept]
    return cells, separator


def _column(cells: pd.DataFrame, name: Any, role: str) -> Hashable:
    """By name, by position, or by name in another case."""
    if name in cells.columns:
        return name  # type: ignore[no-any-return]
    if isinstance(name, int) and 0 <= name < cells.shape[1]:
        return cells.columns[name]  # type: ignore[no-any-return]
    alike = [column for column in cells if str(column).strip().lower() == str(name).strip().lower()]
    if len(alike) != 1:
        raise ValueError(f"{role}={name!r} is not among the columns {list(cells.columns)}.")
    return alike[0]


def _chosen(cells: pd.DataFrame, columns: Iterable[Hashable] | None) -> list[Hashable]:
    if columns is not None:
        return list(dict.fromkeys(_column(cells, name, "columns") for name in listed(columns)))
    first = pd.to_numeric(cells.iloc[:, 0], errors="coerce")
    counts = str(first.name).lower() in _ROW_NUMBERS and (first % 1 == 0).all() and first.is_unique
    return list(cells.columns[int(counts) :])


def _typed(cells: pd.DataFrame, separator: str, decimal: str | None, dayfirst: bool | None) -> pd.DataFrame:
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    table = cells.infer_objects()
    texts = {
        name: column.astype(object).fillna("").astype(str).str.strip()
        for name, column in table.items()
        if column.dtype.kind in "OUT"
    }
    mark = decimal or decimal_mark(list(texts.values()), separator)
    for name, column in texts.items():
        table[name] = converted(column, mark, dayfirst)
    return table


def _time_column(cells: pd.DataFrame, time: Hashable | None) -> Hashable | None:
    if time is not None:
        return _column(cells, time, "time")
    found = [name for name in cells if str(name).strip().lower() in TIME_NAMES]
    if len(found) > 1:
        raise ValueError(f"each of the columns {found} could be time. Choose one with time=.")
    return found[0] if found else None


def _only_dates(table: pd.DataFrame) -> Hashable:
    dated = [name for name, column in table.items() if column.dtype.kind in "mM"]
    if len(dated) != 1:
        raise ValueError(
            f"none of the columns {list(table.columns)} is called 't' or 'time'. Name one with time=."
        )
    return dated[0]  # type: ignore[no-any-return]


def _measurements(table: pd.DataFrame, clock: Hashable) -> pd.DataFrame:
    """Time first, and then the columns of numbers. Empty columns and rows, and constant text, are dropped."""
    times, kept = table[clock], {}
    for name, column in table.drop(columns=[clock]).items():
        if column.dtype.kind in "biuf" and column.notna().any():
            kept[name] = as_numbers(column, f"column {name!r}")
        elif column.isna().all():
            warnings.warn(f"The column {name!r} is empty, and was left out.", stacklevel=3)
        elif column.nunique() > 1:
            raise ValueError(
                f"column {name!r} holds {column.dropna().iloc[0]!r}, which is not a number. If it labels runs or "
                "variables, pass it as run= or variable=. Otherwise choose the states with columns=."
            )
    if not kept:
        raise ValueError("there is no column of numbers besides time.")
    values = pd.DataFrame(kept, table.index)
    if times.dtype.kind not in "iufmM":
        raise ValueError(
            f"the time column {clock!r} holds {times.dropna().iloc[0]!r}, which is no number or date."
        )
    if (lost := times.isna() & values.notna().any(axis=1)).any():
        raise ValueError(f"line {lost.idxmax()} has values but no time.")
    return pd.concat([times, values], axis=1)[times.notna()]


def _split(table: pd.DataFrame, labels: pd.DataFrame, long: bool) -> list[tuple[Any, pd.DataFrame]]:
    """By the labels; or, without any, where time starts again."""
    labels = labels.loc[table.index]
    if labels.shape[1]:
        if (blank := (labels.isna() | (labels == "")).any(axis=1)).any():
            raise ValueError(
                f"line {blank.idxmax()} has no label in {list(labels.columns)}. Fill it in on every row."
            )
        groups = table.groupby([labels[name] for name in labels], sort=False, observed=True)
        return [(key[0] if len(key) == 1 else key, rows) for key, rows in groups]
    starts = restarts(pd.to_numeric(table.iloc[:, 0]).to_numpy(float))
    if long or not starts.size:
        return [(None, table)]
    groups = table.groupby(np.searchsorted(starts, np.arange(len(table)), side="right"))
    again = f"time starts again in line {table.index[starts[0]]}"
    if likely := [
        name for name in table.columns[1:] if groups[name].nunique().max() == 1 < table[name].nunique()
    ]:
        raise ValueError(f"{again}, and {likely} may label the runs. Say which does with run=.")
    warnings.warn(f"{again.capitalize()}, so the rows were split into {len(groups)} runs.", stacklevel=3)
    return list(groups)


def _as_run(rows: pd.DataFrame, label: Any) -> pd.DataFrame:
    clock = rows.columns[0]
    if _VARIABLE not in rows:
        frame = rows.set_index(clock)
    else:
        if rows.shape[1] != 3:
            raise ValueError(
                f"each of the columns {list(rows.columns[1:-1])} could hold the values. Pass value=."
            )
        kinds = rows[_VARIABLE].astype(object).fillna("").astype(str)
        if (kinds == "").any():
            raise ValueError(f"line {(kinds == '').idxmax()} names no variable.")
        replicate = rows.groupby([rows[clock], kinds]).cumcount()
        wide = rows.iloc[:, 1].set_axis(pd.MultiIndex.from_arrays([rows[clock], replicate, kinds])).unstack()
        frame = wide.droplevel(1)[list(kinds.unique())].rename_axis(columns=None)
    frame.attrs = {"time": clock, "run": label}
    return frame
