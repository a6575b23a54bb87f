"""One simulation that a user asks for, checked."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.schedule import Schedule
from skodesr._data.times import DATES, DURATIONS, NUMBERS, Timescale, counted, typed_times
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import DRAWS, band, drawn_values, is_bent, measured
from skodesr._estimators.systems.advice import Experiment
from skodesr._fitting.dormand_prince import DIVERGED, FINISHED
from skodesr._fitting.integrator import integrate
from skodesr._fitting.prediction import typical_start

_STEP = 1e-4  # of a draw's distance, for slopes


def _checked_times(t: Any) -> tuple[pd.Series, str]:
    """A Series keeps its index, by which inputs from the same frame are recognised."""
    sequence = list(t) if isinstance(t, Iterable) and not hasattr(t, "shape") else t
    if np.ndim(sequence) == 1 and len(sequence):
        times, kind = typed_times(sequence)
        if times.dtype.kind in "iufmM" and times.notna().all() and not times.isin([np.inf, -np.inf]).any():
            return times.set_axis(t.index) if isinstance(t, pd.Series) else times, kind
    raise ValueError(
        "t must be a sequence of finite numbers, such as numpy.linspace(0, 10, 101), or of dates or durations."
    )


def _origin(inputs: Schedule, doses: Sequence[int], times: Array, is_left_to_model: bool) -> float:
    """A start that is left to the model is that before any dose, so it lies at the first one if that is earlier."""
    boluses = inputs.doses[:, 0] if len(inputs.doses) else np.zeros(0)
    infusing = inputs.times[inputs.values[:, doses].any(axis=1)]
    first = float(np.min([*boluses, *infusing], initial=np.inf))
    if first >= times[0] or times[-1] < times[0] or inputs.period is not None:
        return float(times[0])
    if is_left_to_model:
        return first
    warnings.warn(
        f"x0 is the state at time {times[0]:g}, so it must already hold what was given before that, from time "
        f"{first:g} on. To follow those doses, let t begin there.",
        stacklevel=4,
    )
    return float(times[0])


def _resting_states(layout: Layout, answer: Answer) -> list[str]:
    """Those whose start before a dose the model gives, so that it was not fitted."""
    if not layout.of_kind("dose"):
        return []
    is_given = np.isin(np.arange(len(layout.integrated)), list(answer.model.starts))
    if answer.starts is not None and answer.population is not None:
        is_given |= ~answer.starts.fitted & (answer.population.centres == 0)
    return [name for name in layout.true_states if is_given[layout.integrated.index(name)]]


class Forecast(NamedTuple):
    layout: Layout
    answer: Answer
    start: Array  # NaN where it is left to the model
    times: Array  # as the model counts them
    index: pd.Index  # as they were given
    inputs: Schedule
    origin: float  # the time of the start

    @classmethod
    def checked(
        cls, layout: Layout, answer: Answer, x0: Any, t: Iterable[float], inputs: Any, scale: Timescale
    ) -> "Forecast":
        optional = [*layout.hidden, *layout.starts, *_resting_states(layout, answer)]
        starts = layout.points(
            {} if x0 is None else x0, names := layout.true_states, "x0", scale.name, optional
        )
        if len(starts) != 1 or np.isnan(starts[0, ~np.isin(names, optional)]).any():
            raise ValueError(f"x0 must be one number for each of the states {names}, not {x0!r}.")
        start = np.zeros(len(layout.integrated))
        start[np.isin(layout.integrated, names)] = starts[0]
        given, kind = _checked_times(t)
        if kind != NUMBERS:  # numbers are in the model's unit, which for dates is days
            scale.check(kind, "t")
        times = counted(given)
        steps = np.diff(times)
        if (steps > 0).any() and (steps < 0).any():
            raise ValueError("t must be sorted, since x0 is the state at its first entry.")
        if kind == DATES and scale.kind == DURATIONS and not layout.autonomous:
            raise ValueError("t has dates, which do not say when time is 0. Give durations, as in the fit.")
        driven = layout.drive(inputs, given, scale)
        origin = _origin(driven, layout.of_kind("dose"), times, is_left_to_model=bool(np.isnan(starts).all()))
        return cls(layout, answer, start, times, pd.Index(given, name=scale.name), driven, origin)

    def unknowns(self, constants: Any) -> Array:
        """The typical values, but for those that `constants` names."""
        values, names = self.answer.solution.unknowns, self.answer.names(self.layout.variables)
        if not isinstance(constants, Mapping | pd.Series | None):
            raise ValueError(f"constants must be a dict from names to numbers, not {constants!r}.")
        for name, value in () if constants is None else constants.items():
            if name not in names:
                raise ValueError(f"constants has {name!r}, which is not among the model's {names}.")
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ValueError(f"constants[{name!r}] must be a finite number, not {value!r}.")
            values[names.index(name)] = value
        return values

    def _start(self, unknowns: Array) -> Array:
        if (population := self.answer.population) is None:
            known = self.answer.model.starts
            return np.array([known[i] if np.isnan(x) else x for i, x in enumerate(self.start)])
        inputs = self.inputs.at(np.array([self.origin]))[0]
        return typical_start(self.answer.model, population, unknowns, self.start, inputs)

    def run(
        self, unknowns: Array, rough: bool = False, shift: Array | float = 0.0
    ) -> tuple[Array, str | None]:
        """The states, and a warning if they end early. A `rough` run is one of many."""
        times, (rtol, effort) = self.times, (1e-6, 0.1) if rough else (1e-9, 1.0)
        dynamics, start = self.answer.with_unknowns(unknowns).dynamics, self._start(unknowns) + shift
        whole = np.append(self.origin, times)
        states, status = integrate(dynamics, start, whole, self.answer.sizes, rtol, effort, self.inputs)
        states = states[1:]
        if status == FINISHED:
            return states, None
        if self.inputs.period is not None and np.isnan(states[0]).all():
            return (
                states,
                "The doses reach no steady state, as when more comes in than can leave; the rows are NaN.",
            )
        last = min(int(np.isfinite(states).any(axis=1).sum()), len(times) - 1) - 1
        cause = "diverges or leaves the equations' domain" if status == DIVERGED else "needs too many steps"
        return (
            states,
            f"The solution {cause} between times {times[last]:g} and {times[last + 1]:g}; later rows are NaN.",
        )

    def bands(self, mixture: Sequence[tuple[Answer, int]], level: float, noise: bool) -> tuple[Array, Array]:
        """Hidden states are this answer's alone. So are all, if the start of a hidden one was given."""
        centre, findings = self.run(self.answer.solution.unknowns)[0], self.answer.findings
        shared = len(self.start) - len(self.layout.hidden)
        if np.isfinite(self.start[shared:]).any():
            mixture = [(self.answer, DRAWS)]
        forecasts = [(self._of(answer), count) for answer, count in mixture]
        drawn = np.concatenate([one._drawn(count, noise)[..., :shared] for one, count in forecasts])
        if self.layout.hidden:
            drawn = np.concatenate([drawn, self._drawn(len(drawn), noise)[..., shared:]], axis=2)
        return band(centre, drawn, level, findings)

    def _of(self, rival: Answer) -> "Forecast":
        if rival is self.answer:
            return self
        layout = self.layout.with_hidden(rival.model.label.hidden or ())
        start = np.append(
            self.start[: len(layout.integrated) - len(layout.hidden)], [np.nan] * len(layout.hidden)
        )
        return self._replace(layout=layout, answer=rival, start=start)

    def _drawn(self, count: int, noise: bool) -> Array:
        """Whether they must be linearised shows on a run like those of the fit."""
        answer, m, unknowns = self.answer, len(self.layout.states), self.answer.solution.unknowns
        like, sizes = Experiment(**answer.next_run), answer.sizes

        def usual(row: Array) -> Array:
            dynamics = answer.with_unknowns(row).dynamics
            return (
                integrate(dynamics, like.start, like.t, sizes, 1e-9, 0.1, like.schedule)[0][:, :m] / sizes[:m]
            )

        bent = is_bent(answer, usual, _STEP)
        if noise and answer.population and not bent:
            drawn = self._new_runs(answer.drawn_unknowns(), count)
        else:
            drawn = drawn_values(
                answer, lambda row: self.run(row, not bent)[0], _STEP if bent else None, count
            )
            if noise and answer.population:
                drawn += self._new_runs(unknowns[None], count) - self.run(unknowns)[0]
        return measured(drawn, answer.findings) if noise else drawn

    def _new_runs(self, rows: Array, count: int) -> Array:
        """With starts and constants of their own, around these `rows` of typical values. Each stands twice."""
        rng, population, paths = np.random.default_rng(0), self.answer.population, []
        assert population is not None
        for row in np.resize(rows, (-(-count // 2), rows.shape[1])):
            effects = population.spreads * rng.standard_normal(len(population.spreads))
            own = self.answer.with_unknowns(row).own_values(effects[None])[0]
            shift = np.isnan(self.start) * population.scatter * rng.standard_normal(len(self.start))
            paths.append(self.run(own, True, shift)[0])
        return np.array(paths)[np.arange(count) % len(paths)]

    def frame(self, states: Array) -> pd.DataFrame:
        return pd.DataFrame(states, self.index, self.layout.integrated)
