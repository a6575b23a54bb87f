"""From the cells of one source to its runs."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from skodesr._data.arguments import listed
from skodesr._data.inputs import dosing_columns
from skodesr._data.labels import name_key
from skodesr._data.limits import SUFFIX
from skodesr._data.times import TIME_NAMES
from skodesr._data.trajectories import check_run_count
from skodesr._reading.clocks import find_clock, read_times
from skodesr._reading.columns import Cells, Source, naming
from skodesr._reading.events.applying import applied
from skodesr._reading.events.header import event_columns, is_event_table, without_ignored_rows
from skodesr._reading.events.occasions import in_occasions
from skodesr._reading.events.table import Events
from skodesr._reading.grids import Format
from skodesr._reading.splitting import Run, measurements, run_numbers, split_runs
from skodesr._reading.widening import widened


class Roles(NamedTuple):
    """The columns as `read_trajectories` takes them."""

    time: Hashable | None = None
    run: Hashable | Sequence[Hashable] | None = None
    variable: Hashable | None = None
    value: Hashable | None = None
    columns: Sequence[Hashable] | None = None
    # These columns have another role, as inputs do, so none is time. They are kept beside the long format.
    also: Sequence[Hashable] = ()
    expected: Sequence[
        Hashable
    ] = ()  # the columns of a fit, such as AMT_2, after which an event table's are named

    @property
    def labels(self) -> list[Any]:
        return [*(["run"] if self.run is None else listed(self.run)), *listed(self.variable)]

    @property
    def wanted(self) -> list[Any]:
        """The names that mark the header."""
        return [*listed(self.time), *TIME_NAMES, *listed(self.value), *listed(self.columns)]

    def run_columns(self, cells: Cells) -> list[Hashable]:
        """By default the one called "run", or else the ID of an event table."""
        if self.run is not None:
            return [cells.name(name, "run") for name in listed(self.run)]
        named = [name for name in cells.names if name_key(name) == "run"]
        if not named and is_event_table(cells.names):
            return listed(event_columns(cells.names).get("id"))
        return named


class Reading(NamedTuple):
    runs: list[Run]
    beside: list[Hashable]  # the columns that stand beside the variables of the long format
    channels: dict[Hashable, str]  # for a column such as AMT or DV, the compartment or output that it holds


def read_sources(
    sources: Sequence[Source], format: Format, where: Mapping[Hashable, Any] | None, roles: Roles
) -> tuple[list[pd.DataFrame], Cells]:
    """The runs of all, and the cells of the last."""
    frames: list[pd.DataFrame] = []
    beside: list[Hashable] = []
    channels: dict[Hashable, str] = {}
    for source in sources:
        with naming(source):
            cells = Cells.read(source, format, where, roles.wanted, roles.labels, listed(roles.variable))
            reading = runs_of(cells, roles, len(frames))
        frames += [run.frame for run in reading.runs]
        beside += reading.beside
        for name, channel in reading.channels.items():
            if channels.setdefault(name, channel) != channel:
                raise ValueError(
                    f"The sources' {name} belongs to different compartments or outputs, "
                    f"{[channels[name], channel]}. Put them in one table."
                )
    if len(sources) > 1:
        marks = dict.fromkeys(
            c for frame in frames for name in frame for c in _annotations(name) if c in frame
        )
        frames = [frame.assign(**{name: 0.0 for name in marks if name not in frame}) for frame in frames]
    if roles.variable is not None:
        frames = _with_variables(frames, listed(roles.columns), beside)
    return frames, cells


def runs_of(cells: Cells, roles: Roles, earlier: int = 0) -> Reading:
    """`earlier` runs count toward the limit."""
    cells, markers = without_ignored_rows(cells)
    labels = roles.run_columns(cells)
    kinds = [cells.name(name, "variable") for name in listed(roles.variable)]
    marks = cells.labels(labels)
    numbers = run_numbers(marks) if labels else None
    check_run_count(earlier + (0 if numbers is None else int(numbers.max()) + 1))
    variables = cells.labels(kinds).iloc[:, 0] if kinds else None
    value = None if roles.value is None else cells.name(roles.value, "value")
    within = pd.Series(0, cells.frame.index) if numbers is None else numbers
    events = Events.of(cells, within, [*labels, *kinds], value)
    if value is not None and not kinds and events is None:
        raise ValueError("value= belongs to the long format, which needs variable= too.")

    others = [name for name in cells.names if name not in (*labels, *kinds, *markers)]
    named = None if kinds or roles.columns is None else cells.chosen(roles.columns)
    if roles.time is None:
        candidates = [name for name in others if name not in roles.also and not cells.counts_rows(name)]
        clock = find_clock(cells, candidates, named or (), numbers)
    else:
        clock = cells.name(roles.time, "time")
    series = [one for one in (numbers, variables) if one is not None]
    times, dates = read_times(cells, clock, others, series)

    beside = (
        []
        if variables is None
        else _beside(cells, [*listed(roles.columns), *roles.also], variables, [clock, *labels, value])
    )
    if kinds and value is not None:
        named = [value]
    asked = [*(named or ()), *beside]
    if named is None:
        unused = (*cells.filtered, *beside, *(events.spent if events else ()))
        named = [name for name in cells.chosen(None, clock) if name not in unused]
    measured = [name for name in named if name in others and name not in (clock, *dates)]
    table = pd.concat([times, cells.measured(list(dict.fromkeys([*measured, *beside])))], axis=1)
    if events is None:
        study = None
        table = measurements(table)
    else:
        events.report_unapplied(cells, [*table, *labels, *kinds], asked)
        study = applied(events, cells, table, value, labels, variables, roles.expected)
        if kinds:
            beside += [name for name in study.table if name not in table and not str(name).endswith(SUFFIX)]
        table = study.table
    beside += [c for name in beside for c in _annotations(name) if c in table and c not in beside]

    if numbers is None and (variables is not None or (study is not None and study.occasions.any())):
        runs = [Run(table.set_index(clock), table.index.to_numpy(), None)]
    else:
        runs = split_runs(table, marks, numbers, earlier)
    if study is not None:
        check_run_count(earlier + study.occasions.max() + 1)
        runs = [part for run in runs for part in in_occasions(run, study.occasions)]
    if variables is not None:
        runs = [widened(run, variables, [name for name in beside if name in table]) for run in runs]
    if study is not None:
        runs = list(map(study.doses.repeated, runs))
    for run in runs:
        run.frame.attrs = {"time": clock, "run": run.label}
        if study is not None and study.doses.columns:
            run.frame.attrs["doses"] = [
                str(name) for name in study.doses.columns.values() if name in run.frame
            ]
    return Reading(runs, beside, {} if study is None else study.channels)


def _annotations(name: Hashable) -> list[str]:
    return [f"{name}{SUFFIX}", *dosing_columns(str(name))]


def _beside(cells: Cells, columns: list[Any], variables: pd.Series, taken: list[Any]) -> list[Hashable]:
    """Those of the `columns` that name no variable of the long format, but a column of the file."""
    named = set(variables.astype(str).unique())
    found = [cells.name(name, "columns") for name in columns if str(name) not in named and cells.has(name)]
    return [name for name in dict.fromkeys(found) if name not in taken]


def _with_variables(
    frames: list[pd.DataFrame], columns: list[Any], beside: list[Hashable]
) -> list[pd.DataFrame]:
    """Runs of the long format with the same columns, since a variable may be absent from one."""
    spellings: dict[str, list[Hashable]] = {}
    for name in dict.fromkeys(name for frame in frames for name in frame):
        spellings.setdefault(name_key(name), []).append(name)
    for alike in spellings.values():
        if len(alike) > 1 and not any({*alike} <= {*frame} for frame in frames):
            raise ValueError(f"The variables {alike} differ only in how they are written. Write them alike.")
    every = list(dict.fromkeys(name for frame in frames for name in frame))
    chosen: list[Hashable] = []
    for name in columns:
        alike = [own for own in (name, str(name)) if own in every][:1] or spellings.get(name_key(name), [])
        if len(alike) != 1:
            raise ValueError(
                f"columns has {name!r}, which is not among the variables or the columns of numbers."
            )
        chosen += [*alike, *(own for own in _annotations(alike[0]) if own in every)]
    chosen += [name for name in beside if name in every] * bool(chosen)
    return [
        frame.reindex(columns=every if {*chosen} <= {*beside} else list(dict.fromkeys(chosen)))
        for frame in frames
    ]
