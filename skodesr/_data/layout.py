"""Which columns are states and which are inputs, and how equations number their variables."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skodesr._compiled import Array
from skodesr._data.arguments import by_name, checked_sigma, listed
from skodesr._data.cells import as_numbers
from skodesr._data.dataset import Dataset
from skodesr._data.schedule import Schedule
from skodesr._data.trajectories import Trajectory, read_runs

MOST_VARIABLES = 12
TIME = "t"


class Layout(NamedTuple):
    """Variables are the states, their velocities at order 2, the inputs, and time unless `autonomous`."""

    columns: list[str]
    inputs: list[str]
    autonomous: bool
    order: int
    sigma: Mapping[
        str, float | str
    ] = {}  # by state: its known standard deviation, or the column that holds it
    starts: Mapping[str, float] = {}  # by state: its known value at each run's first time

    @classmethod
    def checked(
        cls, columns: Sequence[str], inputs: Any, autonomous: Any, order: Any, sigma: Any, starts: Any
    ) -> "Layout":
        if len(columns) > 2 * MOST_VARIABLES:  # at once, since what follows is quadratic
            raise _too_many(len(columns))
        if isinstance(order, bool) or order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order!r}.")
        if not isinstance(autonomous, bool | np.bool_):
            raise ValueError(f"autonomous must be True or False, not {autonomous!r}.")
        names = list(map(str, listed(inputs)))
        layout = cls(list(columns), list(dict.fromkeys(names)), bool(autonomous), int(order))
        if unknown := [name for name in names if name not in columns]:
            raise ValueError(f"inputs has {unknown}, which are not among the columns {list(columns)}.")
        given = sigma.values() if isinstance(sigma, Mapping) else [sigma]
        apart = {*names, *(name for name in given if isinstance(name, str))}
        layout = layout._replace(sigma=checked_sigma(sigma, [c for c in columns if c not in apart], columns))
        if not layout.states:
            raise ValueError("Every column is an input, so no state is left to find an equation for.")
        if len(variables := layout.variables) > MOST_VARIABLES:
            raise _too_many(len(variables))
        if repeated := [name for name in columns if variables.count(name) > 1]:
            raise ValueError(
                f"Rename the column {repeated[0]!r}: equations use that name for time or a velocity."
            )
        if not isinstance(starts, Mapping | None):
            raise ValueError(
                f"starts must be a dict from the names of the states to numbers, not {starts!r}."
            )
        for name, value in (known := by_name("starts", starts, layout.integrated, "states")).items():
            if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ValueError(f"starts[{name!r}] must be a finite number, not {value!r}.")
        return layout._replace(starts={name: float(value) for name, value in known.items()})

    @property
    def known_starts(self) -> dict[int, float]:
        return {self.integrated.index(name): value for name, value in self.starts.items()}

    @property
    def states(self) -> list[str]:
        return [name for name in self.columns if name not in self.inputs and name not in self.sigma_columns]

    @property
    def sigma_columns(self) -> list[str]:
        return [name for name in self.columns if name in self.sigma.values()] if self.sigma else []

    @property
    def integrated(self) -> list[str]:
        return self.states + [f"{name}_dot" for name in self.states] * (self.order - 1)

    @property
    def driven(self) -> list[str]:
        return self.inputs + [TIME] * (not self.autonomous)

    @property
    def variables(self) -> list[str]:
        return self.integrated + self.driven

    def dataset(self, trajectories: Sequence[Trajectory]) -> Dataset:
        """The rows that hold a value, sorted by time. A run with none is left out. Where starts are known, each
        run's first time stays.

        Rows at one time keep their order if an input differs between them. Otherwise it does not matter.
        """
        t, table = np.concatenate([run.t for run in trajectories]), np.vstack([run.x for run in trajectories])
        run = np.repeat(np.arange(len(trajectories)), [len(one.t) for one in trajectories])
        columns = dict(zip(self.columns, table.T, strict=True))
        kept = np.any([np.isfinite(columns[name]) for name in self.states + self.inputs], axis=0)
        if self.starts:
            kept |= t == np.minimum.reduceat(t, np.searchsorted(run, np.arange(len(trajectories))))[run]
        rows = np.flatnonzero(kept)
        if ((np.diff(t[rows]) < 0) & (np.diff(run[rows]) == 0)).any():
            rows = rows[np.lexsort((t[rows], run[rows]))]
        t, run = t[rows], run[rows]
        u = np.empty((len(t), len(self.driven)))
        for k, name in enumerate(self.inputs):
            u[:, k] = _across_blanks(t, columns[name][rows], run)
            if (blank := np.isnan(u[:, k])).any():
                raise ValueError(f"Run {run[blank.argmax()]}: the input {name!r} is blank in every row.")
        u[:, len(self.inputs) :] = t[:, None]
        apart = (np.diff(t) != 0) | (np.diff(run) != 0) | (np.diff(u, axis=0) != 0).any(axis=1)
        if not apart.all():
            rows = rows[
                np.lexsort((*(columns[name][rows] for name in self.states), np.cumsum(np.append(0, apart))))
            ]
        x = np.full((len(t), len(self.integrated)), np.nan)
        sigma = np.full((len(t), len(self.states)), np.nan)
        for i, name in enumerate(self.states):
            given = self.sigma.get(name, np.nan)
            x[:, i], sigma[:, i] = (
                columns[name][rows],
                columns[given][rows] if isinstance(given, str) else given,
            )
        numbers, firsts, sizes = np.unique(run, return_index=True, return_counts=True)
        bounds = np.append(firsts, len(t))
        return Dataset(t - np.repeat(t[firsts], sizes), x, bounds, u, sigma, t[firsts], numbers)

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

    def drive(self, inputs: Any, t: Array, time_name: str) -> Schedule:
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
            courses.append(Schedule(times, values))
        span = np.array([t.min(), t.max()])
        return Schedule.merged(
            courses if self.autonomous else [*courses, Schedule(span, span[:, None])], span
        )


def _too_many(count: int) -> ValueError:
    return ValueError(
        f"There are {count} states, and the limit is {MOST_VARIABLES}, counting inputs, velocities and time. "
        "A run has one row per time and one column per state."
    )


def _across_blanks(t: Array, values: Array, run: Array) -> Array:
    """Linear between the rows of a run that have a value, and constant beyond them. NaN in a run with none."""
    rows, seen = np.arange(len(t)), np.isfinite(values)
    before = np.maximum.accumulate(np.where(seen, rows, 0))
    after = np.minimum.accumulate(np.where(seen, rows, len(t) - 1)[::-1])[::-1]
    has_before, has_after = (seen[other] & (run[other] == run) for other in (before, after))
    before, after = np.where(has_before, before, after), np.where(has_after, after, before)
    span = t[after] - t[before]
    share = (t - t[before]) / np.where(span > 0, span, np.inf)
    return np.where(has_before | has_after, values[before] + share * (values[after] - values[before]), np.nan)


def _course(inputs: Any, name: str, t: Array, time_name: str) -> Schedule:
    """One input, at its own times if it has any, else at `t`."""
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
        rising = slice(None, None, -1 if t[-1] < t[0] else 1)
        given = (t[rising], np.broadcast_to(given, len(t))[rising])
    values = as_numbers(pd.Series(given[1]), f"the input {name!r}")
    times = read_runs((given[0], values), None, None)[0][0].t
    rows = np.flatnonzero(np.isfinite(values))
    if not len(rows):
        raise ValueError(f"The input {name!r} is blank in every row.")
    rows = rows[np.argsort(times[rows], kind="stable")]
    return Schedule(times[rows], values[rows, None])


def check_width(x: Array, names: list[str], label: str) -> None:
    if x.shape[1] != len(names):
        raise ValueError(
            f"{label} has {x.shape[1]} features, but MIORegressor is expecting {len(names)} features as input: {names}."
        )
