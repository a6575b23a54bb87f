"""Which columns are states and which are inputs, and how equations number their variables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skodesr._compiled import Array
from skodesr._data.arguments import by_name, checked_sigma, is_auto, listed
from skodesr._data.cells import as_pandas
from skodesr._data.collecting import collection_ends
from skodesr._data.dataset import Dataset
from skodesr._data.events import check_states
from skodesr._data.inputs import (
    across_blanks,
    checked_dosing,
    checked_kinds,
    course,
    dosing_columns,
    with_events,
    with_times,
)
from skodesr._data.limits import ABOVE, BELOW, checked_limits, marked, marks_in
from skodesr._data.schedule import Schedule
from skodesr._data.times import Timescale, counted
from skodesr._data.trajectories import Trajectory, run_name

MOST_VARIABLES = 12  # of a system with an equation to search for
MOST_STATES = 40  # of one whose equations are all given
MOST_COLUMNS = 500
MOST_FOUND = 2  # hidden states, for hidden="auto"
TIME = "t"


class Layout(NamedTuple):
    """Variables are the states, any velocities, hidden states, the inputs, and time unless `autonomous`."""

    columns: list[str]
    inputs: list[str]
    autonomous: bool
    order: int
    sigma: Mapping[str, float | str] = {}  # by state: its known standard deviation, or that one's column
    starts: Mapping[
        str, float | str
    ] = {}  # by state: its known value at each run's first time, or text for it
    kinds: Mapping[str, str] = {}  # of the inputs
    hidden: Sequence[str] = ()
    censored: Mapping[str, float | str] = {}  # by state: its lower limit, or the column of its marks
    observe: Mapping[
        str, str
    ] = {}  # the measured columns that are no true states, although they count among them
    relative: Sequence[str] = ()  # the states whose noise was stated to be relative

    @classmethod
    def checked(
        cls,
        columns: Sequence[str],
        inputs: Any,
        autonomous: Any,
        order: Any,
        sigma: Any,
        starts: Any,
        hidden: Any,
        censored: Any = None,
        observe: Any = None,
        known: Any = None,
        define: Any = None,
    ) -> "Layout":
        given_states = list(known) if isinstance(known, Mapping) else []
        # These limits are checked at once, since what follows is quadratic.
        if len(given_states) > MOST_STATES:
            raise _too_many_given(len(given_states))
        if given_states and len(columns) > MOST_COLUMNS:
            raise ValueError(f"There are {len(columns):,} columns, and the limit is {MOST_COLUMNS}.")
        if not given_states and len(columns) > 2 * MOST_VARIABLES:
            raise _too_many(len(columns))
        if isinstance(order, bool) or order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order!r}.")
        if not isinstance(autonomous, bool | np.bool_):
            raise ValueError(f"autonomous must be True or False, not {autonomous!r}.")
        names = list(kinds := checked_kinds(inputs))
        layout = cls(list(columns), names, bool(autonomous), int(order), kinds=kinds)
        if unknown := [name for name in names if name not in columns]:
            raise ValueError(f"inputs has {unknown}, which are not among the columns {list(columns)}.")
        given = sigma.values() if isinstance(sigma, Mapping) else [sigma]
        apart = {*names, *(name for name in given if isinstance(name, str))}
        apart |= {*layout.annotations}
        measured = [c for c in columns if c not in apart and c not in marks_in(censored, columns)]
        layout = layout._replace(
            sigma=checked_sigma(sigma, measured, columns),
            censored=checked_limits(censored, measured, columns),
        )
        if not layout.states:
            raise ValueError("Every column is an input, so no state is left to find an equation for.")
        check_states(layout.states, "dose" in kinds.values())
        layout = layout._with_observed(observe, define)
        if hidden is None and set(layout.true_states) <= set(given_states):
            # Every measured state has its equation, so any further one is that of a hidden state.
            hidden = [name for name in given_states if name not in (*columns, *layout.variables)]
        layout = layout._with_given(hidden)
        variables = layout.variables
        if not set(layout.outputs) <= {*given_states, *layout.observe} and len(variables) > MOST_VARIABLES:
            raise _too_many(len(variables))
        if len(layout.true_states) > MOST_STATES:
            raise _too_many_given(len(layout.true_states))
        if repeated := [name for name in columns if variables.count(name) > 1]:
            raise ValueError(
                f"Rename the column {repeated[0]!r}: equations use that name for time or a velocity."
            )
        if not isinstance(starts, Mapping | None) and not (isinstance(starts, str) and starts == "steady"):
            raise ValueError(
                f"starts must be a dict from the names of the states to numbers, or 'steady', not {starts!r}."
            )
        for name, value in (stated := by_name("starts", starts, layout.true_states, "states")).items():
            number = isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
            if not number and not isinstance(value, str):
                raise ValueError(f"starts[{name!r}] must be a finite number or text, not {value!r}.")
        return layout._replace(starts={k: v if isinstance(v, str) else float(v) for k, v in stated.items()})

    def _with_given(self, hidden: Any) -> "Layout":
        if hidden is None or is_auto(hidden):
            return self
        if (
            isinstance(hidden, Integral)
            and not isinstance(hidden, bool)
            and 0 <= int(hidden) < MOST_VARIABLES
        ):
            return self.with_found(int(hidden))
        if not all(isinstance(name, str) and name and "`" not in name for name in listed(hidden)):
            raise ValueError(
                f"hidden must be 'auto', a count below {MOST_VARIABLES}, or a list of names, not {hidden!r}."
            )
        names = listed(hidden)
        if len(names) > MOST_STATES:
            raise _too_many(len(names))
        if taken := [
            name for name in names if name in (*self.columns, *self.variables) or names.count(name) > 1
        ]:
            raise ValueError(
                f"hidden has {taken[0]!r}, which is already a column or a state. A hidden state is never measured."
            )
        return self._replace(hidden=names)

    def _with_observed(self, observe: Any, define: Any) -> "Layout":
        if not isinstance(observe, Mapping | None):
            raise ValueError(f"observe must be a dict from measured columns to text, not {observe!r}.")
        texts = by_name("observe", observe, self.states, "measured columns")
        if isinstance(define, Mapping):
            # A column that is named after a definition measures that.
            texts = {name: str(define[name]) for name in self.states if name in define} | texts
        if odd := [name for name, text in texts.items() if not isinstance(text, str)]:
            raise ValueError(f"observe[{odd[0]!r}] must be text, such as 'A + B', not {texts[odd[0]]!r}.")
        if texts and self.order == 2:
            raise ValueError("observe needs order=1. Write each velocity as a hidden state.")
        return self._replace(observe=texts)

    def with_found(self, count: int, taken: Sequence[str] = ()) -> "Layout":
        """With so many more hidden states: h0, h1, ..., with underscores if such a name is in use."""
        names = list(self.hidden)
        for k in range(len(names), len(names) + count):
            names.append(f"h{k}")
            while names[-1] in (*self.columns, *taken):
                names[-1] += "_"
        return self._replace(hidden=names)

    def with_hidden(self, names: Sequence[str]) -> "Layout":
        """With those in place of its own."""
        starts = {
            name: start for name, start in self.starts.items() if name in names or name not in self.hidden
        }
        return self._replace(hidden=list(names), starts=starts)

    def with_observed(self, texts: Mapping[int, str | None]) -> "Layout":
        """With those measured columns, by their index, as observed ones too. A search may have found them to be so."""
        found = {self.states[i]: str(text) for i, text in texts.items()}
        return self._replace(observe={**found, **self.observe})

    @property
    def known_starts(self) -> dict[int, Any]:
        starts = {**dict.fromkeys(self.observe, 0.0), **self.starts}
        return {self.integrated.index(name): value for name, value in starts.items()}

    @property
    def increases(self) -> list[str]:
        """The columns that hold a rise since an earlier row."""
        return [name for name, text in self.observe.items() if re.search(r"\bincrease`?\s*\(", text)]

    @property
    def true_states(self) -> list[str]:
        """`integrated`, without the observed columns."""
        return [name for name in self.integrated if name not in self.observe]

    def of_kind(self, kind: str) -> list[int]:
        """Positions among the inputs."""
        return [k for k, name in enumerate(self.inputs) if self.kinds.get(name) == kind]

    @property
    def states(self) -> list[str]:
        return [name for name in self.columns if name not in self.inputs and name not in self.annotations]

    @property
    def annotations(self) -> list[str]:
        """The columns that only say how others were measured or given."""
        named = [*self.sigma.values(), *self.censored.values()]
        named += [
            c for k in self.of_kind("dose") for c in dosing_columns(self.inputs[k]) if c not in self.inputs
        ]
        return [name for name in self.columns if name in named] if named else []

    @property
    def integrated(self) -> list[str]:
        return [*self.states, *[f"{name}_dot" for name in self.states] * (self.order - 1), *self.hidden]

    @property
    def outputs(self) -> list[str]:
        """The states that have an equation of their own."""
        return [*self.states, *self.hidden]

    @property
    def driven(self) -> list[str]:
        return self.inputs + [TIME] * (not self.autonomous)

    @property
    def variables(self) -> list[str]:
        return self.integrated + self.driven

    def dataset(
        self, trajectories: Sequence[Trajectory], first_times: bool = False, ends: bool = False
    ) -> Dataset:
        """The rows that hold a value, sorted by time. A run with none is left out. Where starts are known or
        hidden, or with `first_times`, each run's first time stays.

        A run ends with its last measurement, since no later dose or input can change a value. With `ends`, as for a
        prediction, it keeps those, and its last time too if time is a variable.

        Rows at one time keep their order if an input differs between them or they give doses, and are otherwise sorted.
        """
        t, table = np.concatenate([run.t for run in trajectories]), np.vstack([run.x for run in trajectories])
        run = np.repeat(np.arange(len(trajectories)), [len(one.t) for one in trajectories])
        columns = dict(zip(self.columns, table.T, strict=True))
        kept = np.any([np.isfinite(columns[name]) for name in self.states + self.inputs], axis=0)
        kept |= bool(increases := self.increases)
        if self.starts or self.hidden or first_times:
            kept |= t == np.minimum.reduceat(t, np.searchsorted(run, np.arange(len(trajectories))))[run]
        if ends and not self.autonomous:
            kept |= t == np.maximum.reduceat(t, np.searchsorted(run, np.arange(len(trajectories))))[run]
        rows = np.flatnonzero(kept)
        if ((np.diff(t[rows]) < 0) & (np.diff(run[rows]) == 0)).any():
            rows = rows[np.lexsort((t[rows], run[rows]))]
        t, run = t[rows], run[rows]
        u = np.empty((len(t), len(self.driven)))
        for k, name in enumerate(self.inputs):
            u[:, k] = across_blanks(self.kinds.get(name, "linear"), t, columns[name][rows], run)
            if (blank := np.isnan(u[:, k])).any():
                label = run_name(trajectories, run[blank.argmax()])
                raise ValueError(f"Run {label}: the input {name!r} is blank in every row.")
        u[:, len(self.inputs) :] = t[:, None]
        apart = (np.diff(t) != 0) | (np.diff(run) != 0) | (np.diff(u, axis=0) != 0).any(axis=1)
        apart |= u[1:, self.of_kind("dose")].any(axis=1)
        if not apart.all():
            rows = rows[
                np.lexsort((*(columns[name][rows] for name in self.states), np.cumsum(np.append(0, apart))))
            ]
        collected = self._collected(t, run, table[rows]) if increases else None
        if not ends:
            measured = np.any([np.isfinite(columns[name][rows]) for name in self.states], axis=0)
            needed = _until_last(measured, run)
            rows, t, run, u = rows[needed], t[needed], run[needed], u[needed]
            collected = None if collected is None else collected[needed]
        x = np.full((len(t), len(self.integrated)), np.nan)
        sigma = np.full((len(t), len(self.states)), np.nan)
        limits = np.full((len(t), 2, len(self.states)), np.nan)
        for i, name in enumerate(self.states):
            given = self.sigma.get(name, np.nan)
            values, sides = (part[rows] for part in marked(columns[name], self.censored.get(name), columns))
            x[:, i], *limits[..., i].T[:] = (
                np.where(sides == side, values, np.nan) for side in (0, BELOW, ABOVE)
            )
            sigma[:, i] = columns[given][rows] if isinstance(given, str) else given
        numbers, firsts, sizes = np.unique(run, return_index=True, return_counts=True)
        bounds = np.append(firsts, len(t))
        for i in map(self.states.index, increases):  # no row precedes the first
            first = t == np.repeat(t[firsts], sizes)
            x[first, i], limits[first, :, i] = np.nan, np.nan
        data = Dataset(
            t - np.repeat(t[firsts], sizes),
            x,
            bounds,
            u,
            sigma,
            t[firsts],
            numbers,
            collected=collected,
            relative=tuple(map(self.states.index, self.relative)),
        )
        data = replace(data, limits=limits) if np.isfinite(limits).any() else data
        held, doses = self.of_kind("hold"), self.of_kind("dose")
        dosing = np.zeros((len(t), 2, u.shape[1]))
        for k in doses:
            for j, name in enumerate(dosing_columns(self.inputs[k])):
                if name in self.annotations:
                    dosing[:, j, k] = checked_dosing(columns[name][rows], name) * (u[:, k] != 0)
        data = replace(data, dosing=dosing) if dosing.any() else data
        return with_events(data, held, doses) if held or doses else data

    def _collected(self, t: Array, run: Array, table: Array) -> Array:
        """As a `Dataset` has it, for the sorted rows of a `table` with all columns."""
        doses = [self.inputs[k] for k in self.of_kind("dose")]
        others = [name for name in self.inputs if name not in doses]
        states, amounts, inputs = (
            table[:, [self.columns.index(name) for name in names]] for names in (self.states, doses, others)
        )
        has_value = np.isfinite(states)
        is_dose = np.asarray(np.nan_to_num(amounts).any(axis=1))
        collected = np.ones(states.shape, bool)
        increases = [self.states.index(name) for name in self.increases]
        for rows in np.split(np.arange(len(t)), np.flatnonzero(np.diff(run)) + 1):
            changes = np.fmin.reduce(inputs[rows]) < np.fmax.reduce(inputs[rows])
            has_other = has_value[rows].any(axis=1) | np.isfinite(inputs[rows][:, changes]).any(axis=1)
            for i in increases:
                collected[rows, i] = collection_ends(
                    t[rows], has_value[rows, i], is_dose[rows], np.asarray(has_other)
                )
        return collected

    def moments(self, run: Trajectory) -> Array:
        """The time of each row, but a shade earlier if a dose stands below it at the same time."""
        doses = [self.columns.index(self.inputs[k]) for k in self.of_kind("dose")]
        if not doses:
            return run.t
        rows = pd.Series(np.arange(len(run.t)))
        last = rows.where(np.nan_to_num(run.x[:, doses]).any(axis=1)).groupby(run.t).transform("max")
        return np.where(rows < last, np.nextafter(run.t, -np.inf), run.t)

    def with_states(self, run: Trajectory, states: Array) -> Any:
        """A container like the caller's, with other states and the same inputs."""
        values = run.x.copy()
        values[:, [self.columns.index(name) for name in self.states]] = states[:, : len(self.states)]
        return run.wrap(values)

    def points(
        self, x: Any, names: list[str], label: str, time_name: str, optional: Sequence[str] = ()
    ) -> Array:
        """Values of the variables `names`, given by position or by name, as `(points, names)`.

        The `optional` ones are NaN if they are left out.
        """
        x = as_pandas(x)
        labelled = isinstance(x, pd.DataFrame | pd.Series) and any(isinstance(key, str) for key in x.keys())  # noqa: SIM118
        if isinstance(x, Mapping) or labelled:
            given = dict.fromkeys(optional, np.nan) | {str(key): value for key, value in x.items()}
            if not self.autonomous and time_name in given:
                given.setdefault(TIME, given[time_name])
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"{label} lacks the states {missing}; it has {list(given)}.")
            if unknown := [key for key in given if key not in (*self.variables, time_name)]:
                raise ValueError(f"{label} has {unknown}, which are not among the states {names}.")
            x = np.column_stack(np.broadcast_arrays(*[np.atleast_1d(given[name]) for name in names]))
        elif np.ndim(x) < 2:
            if self.hidden and optional and np.size(x) == len(names) - len(self.hidden):
                x = np.append(x, [np.nan] * len(self.hidden))
            x = np.reshape(x, (-1, 1) if len(names) == 1 else (1, -1))
        points = check_array(x, dtype=np.float64, ensure_all_finite="allow-nan", input_name=label)
        check_width(points, names, label)
        return np.asarray(points)

    def drive(self, inputs: Any, times: pd.Series, scale: Timescale) -> Schedule:
        """The inputs of a simulation over those `times`, and time itself, at every corner of any of them."""
        inputs, t = as_pandas(inputs), counted(times)
        if not self.inputs and inputs is not None:
            raise ValueError("inputs were given, but the model was fitted without any.")
        if self.inputs and not isinstance(inputs, Mapping | pd.DataFrame):
            raise ValueError(
                f"The model is driven by {self.inputs}. Pass inputs= as a DataFrame or a dict of them."
            )
        if self.inputs and (missing := [name for name in self.inputs if name not in inputs]):
            raise ValueError(f"inputs lacks {missing}; it has {list(inputs)}.")
        kinds = {name: self.kinds.get(name, "linear") for name in self.inputs}
        further = {
            c: "dose" for name in kinds if kinds[name] == "dose" for c in dosing_columns(name) if c in inputs
        }
        given = with_times(inputs, further | kinds, times, scale)
        courses = [
            course(given[name], name, kind, t, [given.get(c, 0.0) for c in dosing_columns(name)])
            for name, kind in kinds.items()
        ]
        span = np.array([t.min(), t.max()])
        return Schedule.merged(
            courses if self.autonomous else [*courses, Schedule(span, span[:, None])], span
        )


def _until_last(marked: Array, run: Array) -> Array:
    """A mask of each run's rows up to its last marked one. A run without any keeps its first row."""
    marked = marked | (np.diff(run, prepend=-1) != 0)
    marked_rows = np.flatnonzero(marked)
    lasts = marked_rows[np.searchsorted(run[marked_rows], run, side="right") - 1]
    return np.asarray(np.arange(len(run)) <= lasts)


def _too_many(count: int) -> ValueError:
    return ValueError(
        f"There are {count} states, and the limit is {MOST_VARIABLES}, counting inputs, velocities and time. "
        "A run has one row per time and one column per state."
    )


def _too_many_given(count: int) -> ValueError:
    return ValueError(f"There are {count:,} states, and the limit for a given model is {MOST_STATES}.")


def check_width(x: Array, names: list[str], label: str) -> None:
    if x.shape[1] != len(names):
        raise ValueError(
            f"{label} has {x.shape[1]} features, but MIORegressor is expecting {len(names)} features as input: {names}."
        )
