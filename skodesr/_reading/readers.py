"""The public readers."""

import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from skodesr._data.arguments import listed
from skodesr._data.times import TIME_NAMES, default_time
from skodesr._data.trajectories import check_run_count
from skodesr._reading.columns import Cells, Source
from skodesr._reading.messages import warn
from skodesr._reading.splitting import measurements, split_runs, without_events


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
        cells = Cells.read(source, names, sheet, decimal, wanted=listed(columns), labels=list(where or ()))
        cells = cells.where(where)
        return cells.typed(cells.chosen(columns), dayfirst).reset_index(drop=True)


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
        The states and inputs. By default all other columns. In the long format, it names variables, and any
        columns to keep beside them, such as doses.
    where, names, sheet, decimal, dayfirst
        As for `read_table`.
    """
    runs: list[pd.DataFrame] = []
    kept: list[Hashable] = []  # beside the long format
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else listed(source)
    if not sources:
        raise ValueError("source is empty. Pass a path, a DataFrame, or a list of them.")
    for one in sources:
        with _naming(one):
            labelling = [*(["run"] if run is None else listed(run)), *listed(variable), *(where or ())]
            cells = Cells.read(one, names, sheet, decimal, wanted=[time, *TIME_NAMES], labels=labelling)
            cells = cells.where(where)
            default = [name for name in cells.names if str(name).lower() == "run"]
            labels = [cells.name(name, "run") for name in (default if run is None else listed(run))]
            kinds = [cells.name(name, "variable") for name in listed(variable)]
            if value is not None and not kinds:
                raise ValueError("value= belongs to the long format, which needs variable= too.")
            if time is None:
                clock = default_time([name for name in cells.names if name not in (*labels, *kinds)], warn)
            else:
                clock = cells.name(time, "time")
            measured = cells.chosen((None if value is None else [value]) if kinds else columns, clock)
            measured = [name for name in measured if name not in (*labels, *kinds, clock)]
            if columns is None or kinds:
                measured = [name for name in measured if name not in (where or ())]
            marks = cells.labels(labels)
            check_run_count(len(runs) + (len(marks.drop_duplicates()) if labels else 0))
            variables = cells.labels(kinds).iloc[:, 0] if kinds else None
            beside = (
                []
                if variables is None
                else _beside(cells, listed(columns), variables, [clock, *labels, value])
            )
            if clock is None and columns is not None and not kinds:
                measured += _date_columns(cells, [*labels, *measured], dayfirst)
            table = cells.typed(list(dict.fromkeys([*listed(clock), *measured, *beside])), dayfirst)
            flags = [name for name in cells.names if name in ("MDV", "EVID") and name not in table]
            if flags and "DV" in table:
                table = without_events(table, cells.frame[flags], "DV")
            table, kept = measurements(table, clock), [*kept, *beside]
            runs += split_runs(table, marks, variables, [name for name in beside if name in table], len(runs))
    if variable is not None:  # a variable may be absent from a run
        every = list(dict.fromkeys(name for frame in runs for name in frame))
        chosen = [name if name in every else str(name) for name in listed(columns)]
        if unknown := [name for name in chosen if name not in every]:
            raise ValueError(
                f"columns has {unknown}, which are not among the variables or the columns of numbers."
            )
        runs = [frame.reindex(columns=every if {*chosen} <= {*kept} else chosen) for frame in runs]
    return runs


def _date_columns(cells: Cells, taken: list[Hashable], dayfirst: bool | None) -> list[Hashable]:
    """Those besides the `taken` ones, unless these hold the dates."""
    with warnings.catch_warnings(action="ignore"):
        dated = [name for name in cells.names if _holds_dates(cells, name, dayfirst)]
    return [] if {*dated} & {*taken} else dated


def _holds_dates(cells: Cells, name: Hashable, dayfirst: bool | None) -> bool:
    try:
        return cells.typed([name], dayfirst)[name].dtype.kind in "mM"
    except ValueError:  # a column that was not asked for need not be readable
        return False


def _beside(cells: Cells, columns: list[Any], variables: pd.Series, taken: list[Any]) -> list[Hashable]:
    """Those of the `columns` that name no variable of the long format, but a column of the file."""
    named = set(variables.astype(str).unique())
    return [
        name
        for name in dict.fromkeys(columns)
        if name in cells.names and name not in taken and str(name) not in named
    ]


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise TypeError(f"source must be a path or a DataFrame, not {type(source).__name__}.")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{'The frame' if isinstance(source, pd.DataFrame) else source}: {error}") from error
