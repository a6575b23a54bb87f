"""Which columns are states and which are inputs, and how equations number their variables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skodesr._compiled import Array
from skodesr._data.arguments import listed
from skodesr._data.cells import as_numbers
from skodesr._data.trajectories import Trajectory, read_runs
from skodesr._expressions.tree import System, variable
from skodesr._fitting.following import Follower
from skodesr._fitting.integrator import Inputs

MOST_VARIABLES = 12
TIME = "t"


class Layout(NamedTuple):
    """Variables are the states, their velocities at order 2, the inputs, and time unless `autonomous`."""

    columns: list[str]
    inputs: list[str]
    autonomous: bool
    order: int

    @classmethod
    def checked(cls, columns: Sequence[str], inputs: Any, autonomous: Any, order: Any) -> "Layout":
        if isinstance(order, bool) or order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order!r}.")
        if not isinstance(autonomous, bool | np.bool_):
            raise ValueError(f"autonomous must be True or False, not {autonomous!r}.")
        names = list(map(str, listed(inputs)))
        layout = cls(list(columns), list(dict.fromkeys(names)), bool(autonomous), int(order))
        if unknown := [name for name in names if name not in columns]:
            raise ValueError(f"inputs has {unknown}, which are not among the columns {list(columns)}.")
        if not layout.states:
            raise ValueError("Every column is an input, so no state is left to find an equation for.")
        if len(variables := layout.variables) > MOST_VARIABLES:
            raise ValueError(
                f"There are {len(variables)} states, and the limit is {MOST_VARIABLES}, counting inputs, "
                "velocities and time. A run has one row per time and one column per state."
            )
        if repeated := [name for name in columns if variables.count(name) > 1]:
            raise ValueError(
                f"Rename the column {repeated[0]!r}: equations use that name for time or a velocity."
            )
        return layout

    @property
    def states(self) -> list[str]:
        return [name for name in self.columns if name not in self.inputs]

    @property
    def integrated(self) -> list[str]:
        return self.states + [f"{name}_dot" for name in self.states] * (self.order - 1)

    @property
    def driven(self) -> list[str]:
        return self.inputs + [TIME] * (not self.autonomous)

    @property
    def variables(self) -> list[str]:
        return self.integrated + self.driven

    def first_order(self, system: System) -> System:
        """The derivative of each integrated variable."""
        return (*map(variable, range(len(system), self.order * len(system))), *system)

    def measurements(self, run: Trajectory) -> Trajectory:
        """The run with its states alone."""
        return run.with_columns([self.columns.index(name) for name in self.states])

    def table(self, run: Trajectory, label: str) -> tuple[Array, Array]:
        """Sorted times, and the states, inputs and time. An input is linear across its blanks."""
        t, x = run.observed()
        columns = [x[:, self.columns.index(name)] for name in self.states]
        for name in self.inputs:
            values = x[:, self.columns.index(name)]
            if not (seen := np.isfinite(values)).any():
                raise ValueError(f"{label}: the input {name!r} is blank in every row.")
            columns.append(np.where(seen, values, np.interp(t, t[seen], values[seen])))
        return t, np.column_stack(columns + [t] * (not self.autonomous))

    def follower(self, t: Array, table: Array, units: Array) -> Follower:
        return Follower(t, table, units, len(self.driven), self.order)

    def with_states(self, run: Trajectory, states: Array) -> Any:
        """A container like the caller's, with other states and the same inputs."""
        values = run.x.copy()
        values[:, [self.columns.index(name) for name in self.states]] = states[:, : len(self.states)]
        return run.wrap(values)

    def points(self, x: Any, names: list[str], label: str, time_name: str) -> Array:
        """Values of the variables `names`, given by position or by name, as `(points, names)`."""
        labelled = isinstance(x, pd.DataFrame | pd.Series) and any(isinstance(key, str) for key in x.keys())  # noqa: SIM118
        if isinstance(x, Mapping) or labelled:
            given = {str(key): value for key, value in x.items()}
            if not self.autonomous and time_name in given:
                given.setdefault(TIME, given[time_name])
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"{label} lacks the states {missing}; it has {list(given)}.")
            if unknown := [key for key in given if key not in (*self.variables, time_name)]:
                raise ValueError(f"{label} has {unknown}, which are not among the states {names}.")
            x = np.column_stack(np.broadcast_arrays(*[np.atleast_1d(given[name]) for name in names]))
        elif np.ndim(x) < 2:
            x = np.reshape(x, (-1, 1) if len(names) == 1 else (1, -1))
        points = check_array(x, dtype=np.float64, ensure_all_finite="allow-nan", input_name=label)
        check_width(points, names, label)
        return np.asarray(points)

    def drive(self, inputs: Any, t: Array, time_name: str) -> Inputs:
        """The inputs of a simulation over the times `t`, and time itself, at every corner of any of them."""
        if not self.inputs and inputs is not None:
            raise ValueError("inputs were given, but the model was fitted without any.")
        if self.inputs and not isinstance(inputs, Mapping | pd.DataFrame):
            raise ValueError(
                f"The model is driven by {self.inputs}. Pass inputs= as a DataFrame or a dict of them."
            )
        courses = []
        if self.inputs and (missing := [name for name in self.inputs if name not in inputs]):
            raise ValueError(f"inputs lacks {missing}; it has {list(inputs)}.")
        for name in self.inputs:
            times, values = _course(inputs, name, t, time_name)
            slack = 1e-9 * np.ptp(t)
            if t.min() < times[0] - slack or t.max() > times[-1] + slack:
                raise ValueError(
                    f"The input {name!r} is known from time {times[0]:g} to {times[-1]:g}, but t runs beyond that "
                    f"range, from {t.min():g} to {t.max():g}."
                )
            courses.append((times, values))
        corners = np.unique(np.concatenate([t, *(times for times, _ in courses)]))
        columns = [np.interp(corners, *course) for course in courses] + [corners] * (not self.autonomous)
        return corners, np.reshape(columns, (-1, len(corners))).T


def _course(inputs: Any, name: str, t: Array, time_name: str) -> tuple[Array, Array]:
    """Sorted times and values of one input: its own times if it has any, else `t`."""
    given = inputs[name]
    if isinstance(inputs, pd.DataFrame) and (clocks := [c for c in (time_name, "t", "time") if c in inputs]):
        given = (inputs[clocks[0]], given)
    elif isinstance(given, pd.Series) and (given.index.name or not isinstance(given.index, pd.RangeIndex)):
        given = (given.index, given)
    elif not isinstance(given, tuple) or np.ndim(given[0]) == 0:
        given = list(map(given, t)) if callable(given) else given
        if np.ndim(given) > 1 or np.size(given) not in (1, len(t)):
            raise ValueError(
                f"The input {name!r} has shape {np.shape(given)} and no times. Give one number, one for each "
                f"of the {len(t)} times, a function of time, or a Series indexed by time."
            )
        given = (np.sort(t), np.broadcast_to(given, len(t))[np.argsort(t, kind="stable")])
    values = as_numbers(pd.Series(given[1]), f"the input {name!r}")
    times, values = read_runs((given[0], values), None, None)[0][0].observed()
    if not len(times):
        raise ValueError(f"The input {name!r} is blank in every row.")
    return times, values[:, 0]


def check_width(x: Array, names: list[str], label: str) -> None:
    if x.shape[1] != len(names):
        raise ValueError(
            f"{label} has {x.shape[1]} features, but MIORegressor is expecting {len(names)} features as input: {names}."
        )
