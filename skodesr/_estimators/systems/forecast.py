"""One simulation that a user asks for: its checked start, times and inputs, and its integration."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.schedule import Schedule
from skodesr._data.times import DATES, DURATIONS, NUMBERS, Timescale, counted, typed_times
from skodesr._estimators.answers import Answer
from skodesr._expressions.program import evaluate
from skodesr._fitting.dormand_prince import DIVERGED, FINISHED
from skodesr._fitting.integrator import integrate
from skodesr._fitting.prediction import typical_start


class Accuracy(NamedTuple):
    rtol: float
    effort: float  # It scales the integrator's budget of steps.


PRECISE = Accuracy(rtol=1e-9, effort=1.0)
ROUGH = Accuracy(rtol=1e-6, effort=0.1)  # This suffices for one draw among the many of a band.


class Forecast(NamedTuple):
    layout: Layout
    answer: Answer
    start: Array  # It is NaN where it is left to the model.
    times: Array  # The times as the model counts them.
    index: pd.Index  # The times as the user gave them.
    inputs: Schedule
    origin: float  # The time of the start.

    @classmethod
    def checked(
        cls, layout: Layout, answer: Answer, scale: Timescale, *, x0: Any, t: Iterable[float], inputs: Any
    ) -> "Forecast":
        """Return the forecast for the arguments of `simulate`, or raise an error that says what is wrong with them."""
        # The user may give the start of a measured column, even if a search has put a curve before it.
        asked = layout._replace(observe={}) if _has_found_curve(answer) else layout
        given_start = _checked_start(x0, asked, answer, scale)
        start = np.zeros(len(layout.integrated))
        start[np.isin(layout.integrated, asked.true_states)] = given_start
        given_times = _checked_times(t, layout, scale)
        times = counted(given_times)
        schedule = layout.drive(inputs, given_times, scale)

        origin = float(times[0])
        first_dose = _earlier_dose(schedule, layout.of_kind("dose"), times)
        if first_dose is not None:
            if np.isnan(given_start).all():
                # The model's own start is the one before any dose.
                origin = first_dose
            else:
                warnings.warn(
                    f"x0 is the state at time {times[0]:g}, so it must already hold the doses given before that, "
                    f"from time {first_dose:g} on. To simulate those doses, let t begin at {first_dose:g}.",
                    stacklevel=4,
                )
        return cls(layout, answer, start, times, pd.Index(given_times, name=scale.name), schedule, origin)

    def begun_at(self, time: float) -> "Forecast":
        """Return the forecast from that time on, if its whole start is left to the model."""
        is_models_own = np.isnan(self.start[np.isin(self.layout.integrated, self.layout.true_states)]).all()
        return self._replace(origin=min(time, self.origin)) if is_models_own else self

    def unknowns(self, constants: Any) -> Array:
        """Return the typical values of the unknowns, except for those that the user's `constants` replace."""
        values = self.answer.solution.unknowns
        if constants is None:
            return values
        if not isinstance(constants, Mapping | pd.Series):
            raise ValueError(f"constants must be a dict from names to numbers, not {constants!r}.")
        names = self.answer.names(self.layout.variables)
        for name, value in constants.items():
            if name not in names:
                raise ValueError(f"constants has {name!r}, which is not among the model's {names}.")
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ValueError(f"constants[{name!r}] must be a finite number, not {value!r}.")
            values[names.index(name)] = value
        return values

    def states(self, unknowns: Array, accuracy: Accuracy = PRECISE, shift: Array | float = 0.0) -> Array:
        """Return the states `(times, states)` for those `unknowns`, from a start that is moved by `shift`."""
        states, _ = self._integrated(unknowns, accuracy, shift)
        return states

    def typical_states(self) -> Array:
        """Return the states `(times, states)` for the answer's own values of the unknowns."""
        return self.states(self.answer.solution.unknowns)

    def typical_value(self, state: int, time: float) -> float:
        """Return one of the typical states at any one time."""
        (states,) = self._replace(times=np.array([time])).typical_states()
        return float(states[state])

    def states_and_trouble(self, unknowns: Array) -> tuple[Array, str | None]:
        """Return the states, and the text of a warning if they end early."""
        states, status = self._integrated(unknowns, PRECISE, 0.0)
        if status == FINISHED:
            return states, None
        return states, self._trouble(states, status)

    def frame(self, states: Array) -> pd.DataFrame:
        return pd.DataFrame(states, self.index, self.layout.integrated)

    def _integrated(self, unknowns: Array, accuracy: Accuracy, shift: Array | float) -> tuple[Array, int]:
        """Return the states, and the integrator's status."""
        states, status = integrate(
            self.answer.with_unknowns(unknowns).dynamics,
            self._filled_start(unknowns) + shift,
            np.append(self.origin, self.times),
            self.answer.sizes,
            rtol=accuracy.rtol,
            effort=accuracy.effort,
            inputs=self.inputs,
        )
        return states[1:], status

    def _filled_start(self, unknowns: Array) -> Array:
        """Return the start, with the model's own value for each state that the user has left out."""
        model = self.answer.model
        population = self.answer.population
        if population is None:
            start = self.start.copy()
            for state in np.flatnonzero(np.isnan(start)).tolist():
                start[state] = model.starts[state]
            return start
        (inputs,) = self.inputs.at(np.array([self.origin]), "left")
        start = typical_start(model, population, unknowns, self.start, inputs)
        if _has_found_curve(self.answer) and np.isnan(self.start[1]):
            start[1] = self._behind_curve(unknowns)
        if not np.isnan(self.start[list(model.rests)]).any():
            return start
        at_rest = self.answer.with_unknowns(unknowns).with_rests(start, inputs)
        return np.where(np.isnan(self.start), at_rest, start)

    def _behind_curve(self, unknowns: Array) -> float:
        """Return the start of a plant that gives its output the given start. Of several, it is the nearest."""
        curve = self.answer.with_unknowns(unknowns).system[0]
        output = float(self.start[0])

        def gap(x: Array) -> Array:
            return np.asarray(evaluate([curve], np.tile(x, (2, 1)))[0] - output)

        return float(least_squares(gap, output, x_scale=self.answer.sizes[1]).x[0])

    def _trouble(self, states: Array, status: int) -> str:
        if self.inputs.period is not None and np.isnan(states[0]).all():
            return "The doses reach no steady state, as when more comes in than can leave; the rows are NaN."
        if self.answer.model.rests and not np.isfinite(states[0]).all():
            return "The states come to no rest (no steady state) under the initial inputs; the rows are NaN."
        n_reached = int(np.isfinite(states).any(axis=1).sum())
        first_lost = min(n_reached, len(self.times) - 1)
        before = self.times[first_lost - 1]
        after = self.times[first_lost]
        cause = "diverges or leaves the equations' domain" if status == DIVERGED else "needs too many steps"
        return f"The solution {cause} between times {before:g} and {after:g}; later rows are NaN."


def _has_found_curve(answer: Answer) -> bool:
    """Return whether the measured column is a curve of the next state, as it is for some machines."""
    return bool(answer.model.label.name and answer.model.outputs)


def dose_times(schedule: Schedule, doses: Sequence[int]) -> Array:
    """Return the sorted times of the boluses, and of the rows at which an infusion runs, of those inputs."""
    boluses = schedule.doses[:, 0] if len(schedule.doses) else np.zeros(0)
    is_infusing = schedule.values[:, doses].any(axis=1)
    return np.union1d(boluses, schedule.times[is_infusing])


def _earlier_dose(schedule: Schedule, doses: Sequence[int], times: Array) -> float | None:
    """Return the time of the first dose, if it precedes a simulation that runs forward and has no steady state."""
    first = float(dose_times(schedule, doses).min(initial=np.inf))
    runs_backward = times[-1] < times[0]
    if first >= times[0] or runs_backward or schedule.period is not None:
        return None
    return first


def _checked_start(x0: Any, layout: Layout, answer: Answer, scale: Timescale) -> Array:
    """Return the start of each true state, which is NaN if the user may leave it out and has done so."""
    names = layout.true_states
    optional = [*layout.hidden, *layout.starts, *_resting_states(layout, answer)]
    if isinstance(x0, pd.DataFrame) and len(x0) > 1:
        raise ValueError(
            f"x0 must be one number for each of the states {names}, but it is a table of {len(x0)} rows. "
            "simulate, bands and invert take an initial condition, and not the measurements of a run. "
            "To forecast a run from its own measurements, pass it to predict, which gives no interval."
        )
    given = {} if x0 is None else x0
    if _has_found_curve(answer) and isinstance(given, Mapping) and names[1] in given:
        optional.append(names[0])
    starts = layout.points(given, names, "x0", scale.name, optional)
    is_required = ~np.isin(names, optional)
    if len(starts) != 1 or np.isnan(starts[0, is_required]).any():
        raise ValueError(f"x0 must be one number for each of the states {names}, not {x0!r}.")
    return np.asarray(starts[0])


def _resting_states(layout: Layout, answer: Answer) -> list[str]:
    """Return the states whose start before a dose the model gives, so that it was not fitted."""
    if not layout.of_kind("dose"):
        return []
    is_given = np.isin(np.arange(len(layout.integrated)), list(answer.model.starts))
    if answer.starts is not None and answer.population is not None:
        is_given |= ~answer.starts.fitted & (answer.population.centres == 0)
    return [name for name in layout.true_states if is_given[layout.integrated.index(name)]]


def _checked_times(t: Any, layout: Layout, scale: Timescale) -> pd.Series:
    """Return the user's times, if they are sorted and of a kind that suits the fit's."""
    times, kind = _finite_times(t)
    # Plain numbers suit any fit. They are in the model's unit, which for dates is days.
    if kind != NUMBERS:
        scale.check(kind, "t")
    steps = np.diff(counted(times))
    if (steps > 0).any() and (steps < 0).any():
        raise ValueError("t must be sorted, since x0 is the state at its first entry.")
    if kind == DATES and scale.kind == DURATIONS and not layout.autonomous:
        raise ValueError("t has dates, which do not say when time is 0. Give durations, as in the fit.")
    return times


def _finite_times(t: Any) -> tuple[pd.Series, str]:
    """Return the times and their kind. A Series keeps its index, by which inputs from the same frame are recognised."""
    refusal = ValueError(
        "t must be a sequence of finite numbers, such as numpy.linspace(0, 10, 101), or of dates or durations."
    )
    if isinstance(t, Iterable) and not hasattr(t, "shape"):
        t = list(t)
    if np.ndim(t) != 1 or not len(t):
        raise refusal
    times, kind = typed_times(t)
    is_number_or_time = times.dtype.kind in "iufmM"
    if not is_number_or_time or times.isna().any() or times.isin([np.inf, -np.inf]).any():
        raise refusal
    if isinstance(t, pd.Series):
        times = times.set_axis(t.index)
    return times, kind
