"""The public readers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from skodesr._data.arguments import listed
from skodesr._data.limits import with_noted_limits
from skodesr._docstrings import with_shared_text
from skodesr._reading.columns import Cells, Source, is_source, naming
from skodesr._reading.grids import Format
from skodesr._reading.runs import Roles, read_sources

# The parts of the docstrings that both readers share.
_SHARED_TEXT = {
    "options": """
    where : dict, default=None
        The rows to keep. It maps the name of a column to a value or a list of values, as in ``{"dose": [0, 1]}``.
        A row is kept if it matches in every named column.
    names : list of str, default=None
        A name for every column of the file. Use it for a file with two header lines, or to say that a first row of
        numbers is data and not a header. Without a header or ``names``, the columns are called ``x0``, ``x1``, ...
    sheet : str or int, default=None
        The sheet of a workbook, by name or by position from 0. It is needed only if several sheets hold data.
    decimal : {".", ","}, default=None
        The decimal mark. It is needed only if the file is ambiguous, as with ``1,234``.
    dayfirst : bool, default=None
        Whether the day comes before the month in dates. It is needed only if the file is ambiguous, as with
        ``01/02/2024``.
    encoding : str, default=None
        The encoding of a text file, such as ``"cp850"``. UTF-8, UTF-16 with a byte-order mark and Windows-1252 are
        recognised without it.
    """,
    "problems": """
    Raises
    ------
    ValueError
        If part of the file is unreadable, or could be read in two ways. The message gives the line and the remedy.

    Warns
    -----
    UserWarning
        If part of the file is left out, such as a row of totals, a note below the data or an empty column.
    """,
}


@with_shared_text(_SHARED_TEXT)
def read_table(
    source: Source,
    *,
    columns: Iterable[Hashable] | None = None,
    where: Mapping[Hashable, Any] | None = None,
    names: Sequence[str] | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table from a CSV, TSV or Excel file.

    The delimiter, the decimal mark, the encoding and the header are recognised without options in most files. Titles,
    comments, a line of units and blank rows are skipped. Read more in the :doc:`user guide </docs/guide/files>`.

    Parameters
    ----------
    source : str, path-like or DataFrame
        A CSV, TSV or xlsx file, or a DataFrame to clean in the same way.
    columns : list of str or int, default=None
        The columns to keep, by name or position. Names match in any letter case. By default all columns are kept,
        except a column that only numbers the rows.
    {options}

    Returns
    -------
    table : pandas.DataFrame
        The table, with numbers as floats. Empty cells, and markers such as ``NA``, ``ND`` or a dash, are NaN. A cell
        such as ``<0.1`` or ``>500`` becomes that number, and is marked in a further column ``NAME_censored``, which
        the estimators recognise.

    {problems}

    See Also
    --------
    read_trajectories : Read time courses.
    """
    columns = None if columns is None else listed(columns)
    with naming(source):
        cells = Cells.read(source, Format(names, sheet, decimal, dayfirst, encoding), where, columns or ())
        return with_noted_limits(cells.measured(cells.chosen(columns)).reset_index(drop=True))


@with_shared_text(_SHARED_TEXT)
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
    encoding: str | None = None,
) -> list[pd.DataFrame]:
    """Read time courses from CSV, TSV or Excel files, as runs for :class:`MIORegressor`.

    Files are read as by :func:`read_table`, and then split into runs. They may be in the wide format, with a column
    for each variable; in the long format, with a row for each value; or :doc:`event tables </docs/guide/event-tables>`
    as NONMEM, Monolix and rxode2 use them. Read more in the :doc:`user guide </docs/guide/files>`.

    Parameters
    ----------
    source : str, path-like, DataFrame, or list of these
        One or more CSV, TSV or xlsx files, or DataFrames. A run never spans two sources.
    time : str or int, default=None
        The name or position of the column of times, which may be numbers, dates or durations. By default it is the
        column called ``t`` or ``time``, or else the only column of dates. Here and in the other options, names match
        in any letter case.
    run : str, int, or list of these, default=None
        The column or columns whose values label the runs. By default it is the column called ``run``, or else the
        ``ID`` of an event table.
    variable : str or int, default=None
        For the long format, the column that says which variable each row measures.
    value : str or int, default=None
        For the long format, the column that holds the measured values. In an event table, ``value`` without
        ``variable`` names the column of measurements to which ``EVID`` and ``MDV`` refer.
    columns : list of str or int, default=None
        The states and inputs to keep. By default they are all other columns. In the long format, list the variables
        to keep, and any columns to keep beside them, such as doses.
    {options}

    Returns
    -------
    runs : list of pandas.DataFrame
        One DataFrame for each run, indexed by time, with the label of the run in ``attrs["run"]``.

    {problems}

    See Also
    --------
    read_table : Read a table that is not split into runs.
    """
    sources = [source] if is_source(source) else listed(source)
    if not sources:
        raise ValueError("source is empty. Pass a path, a DataFrame, or a list of them.")
    format = Format(names, sheet, decimal, dayfirst, encoding)
    roles = Roles(time, run, variable, value, None if columns is None else listed(columns))
    return read_sources(sources, format, where, roles)[0]
