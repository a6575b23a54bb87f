"""The solution of a system with its doses, lags, steady state and observed columns, under error control.

Its work is bounded by a budget of steps, and not by a clock.
"""

from collections.abc import Callable, Mapping

import numpy as np

from skodesr._compiled import Array
from skodesr._data.schedule import Schedule
from skodesr._expressions.program import Program, evaluate, to_program
from skodesr._expressions.tree import System, variables_of
from skodesr._fitting.dormand_prince import FINISHED, OUT_OF_STEPS, STIFF, dormand_prince, lane_registers
from skodesr._fitting.stiff import finish_stiff
from skodesr._fitting.timeline import Timeline
from skodesr._model.dynamics import Dynamics, with_increases

# The budget of explicit steps, and of an implicit solver's calls. Each row of a timeline adds to both.
_EXPLICIT_STEPS = 500_000
_IMPLICIT_CALLS = 50_000
_STEPS_PER_ROW = 300
_STEPS_PER_CALL = 10  # explicit steps that take about as long as one call from Python
_MOST_NEWTON_STEPS, _LEAK = 20, 1e-8  # for a steady state
_DEEP = 1e-24  # the factor on the absolute tolerance, for a state that fades by many decades


class Solver:
    """For lanes of one system, as dormand_prince.py has them. `sizes` holds the typical size of each state."""

    def __init__(self, program: Program, sizes: Array, rtol: float, effort: float = 1.0) -> None:
        self.program = program
        self.sizes = sizes[: len(program.outputs)]
        self.rtol = rtol
        self.effort = effort
        self.depth = 1.0  # the factor on the absolute tolerance
        self.steps = 0  # taken so far, by all lanes together
        self.strain = 0.0  # the highest effort that a solution has needed
        self.defeats = 0  # solutions that needed more than the `effort`

    def absolute_tolerance(self, start: Array) -> Array:
        """A state that starts far below its typical size must be followed from there, since it may be a seed."""
        sizes = np.where(start != 0, np.minimum(np.abs(start), self.sizes), self.sizes)
        return np.asarray(1e-3 * self.depth * self.rtol * sizes + 1e-300)

    def solve(self, constants: Array, start: Array, timeline: Timeline) -> tuple[Array, int]:
        """The states `(rows, states, lanes)`, NaN where they were not reached, and how it ended.

        `constants` are those of the program, `(constants, lanes)`, and `start` is `(states, lanes)`.
        """
        program = self.program
        registers = lane_registers(program, constants)
        atol = self.absolute_tolerance(start[:, 0])
        for_rows = round(len(timeline.lengths) * (2 + self.effort * _STEPS_PER_ROW))
        states, status, steps = dormand_prince(
            program,
            registers,
            np.array(start, np.float64, order="C"),
            timeline.lengths,
            timeline.inputs,
            self.rtol,
            atol,
            round(self.effort * _EXPLICIT_STEPS) + for_rows,
            np.inf,
            True,
        )
        strain = steps / _EXPLICIT_STEPS
        if status == STIFF:
            most_calls = round(max(self.effort, 0.1) * _IMPLICIT_CALLS) + for_rows
            status, calls = finish_stiff(program, registers, timeline, states, self.rtol, atol, most_calls)
            steps += _STEPS_PER_CALL * calls
            strain = max(strain, calls / _IMPLICIT_CALLS)
        if status == FINISHED:
            self.strain = max(self.strain, strain)
        self.defeats += status == OUT_OF_STEPS
        self.steps += steps * start.shape[1]
        return states, status

    def steady_state(self, constants: Array, start: Array, period: Schedule, unused: Array) -> Array:
        """The start of each lane that a dosing interval brings back, just before a dose."""
        n, lanes = start.shape
        timeline = Timeline.of(period, period.times[[0, -1]])
        repeated = np.repeat(constants, 1 + n, axis=1)

        def after_period(x: Array) -> tuple[Array, Array]:
            nudges = 1e-6 * (np.abs(x) + self.sizes)
            starts = x[:, None] + np.eye(1 + n, n, -1) * nudges[:, None]
            ends = self.solve(repeated, starts.reshape(-1, n).T, timeline)[0][-1].T.reshape(lanes, 1 + n, n)
            slopes = (ends[:, 1:] - ends[:, :1]) / nudges[:, :, None]
            return ends[:, 0], slopes.swapaxes(1, 2)

        steady = settled_by_newton(after_period, start.T, unused, self.sizes)[0]
        # If more comes in than can ever leave, only the leak of that method holds a state, at a huge value.
        leaked = 1e3 * _LEAK * np.abs(steady)
        if (leaked > self.sizes).any():
            steady[(leaked > self.sizes + np.abs(after_period(start.T)[0])).any(axis=1)] = np.nan
        return np.asarray(steady.T)


def integrate(
    dynamics: Dynamics,
    start: Array,
    t: Array,
    scale: Array,
    rtol: float = 1e-9,
    effort: float = 1.0,
    inputs: Schedule | None = None,
    early: Array | None = None,
    collections: Mapping[int, Array] | None = None,
) -> tuple[Array, int]:
    """States `(times, states)` from `start` at `t[0]`, NaN where not reached, and how it ended.

    `t` runs in one direction and may repeat. `scale` is the typical size of each variable, and `effort`
    scales the budget of steps. The state at the time of a dose is the one after it, unless `early` marks that
    time; `start` is before it. A steady state replaces the `start`.
    An observed column's increase is that since the previous one of the times, or of those among them that
    `collections` holds for that column.
    """
    rates = dynamics.rates
    n = len(rates)
    t = np.asarray(t, np.float64)
    start = np.asarray(start, np.float64).reshape(n, 1)
    solver = Solver(program := to_program(rates), scale, rtol, effort)
    constants = program.values[program.free, None]

    if inputs is not None and (lags := dynamics.lags):
        values = evaluate(list(lags.values()), start)[:, 0].clip(0)
        inputs = inputs.delayed(dict(zip(lags, values.tolist(), strict=True)))
    times = t
    if inputs is not None and inputs.period is not None:
        start = solver.steady_state(constants, start, inputs.period, unused_states(rates))
        times = np.append(inputs.steady_time, t)
    timeline = Timeline.of(inputs, times)
    states, status = solver.solve(constants, start, timeline)
    is_faint = (states != 0) & (np.abs(states) < 1e4 * solver.absolute_tolerance(start[:, 0])[:, None])
    if rtol < 1e-8 and status == FINISHED and is_faint[timeline.after].any():
        # Such values have few digits, or even the wrong sign. Rounding may rule out a closer look.
        solver.depth, solver.effort = _DEEP, 0.1 * effort
        closer, own_status = solver.solve(constants, start, timeline)
        states = closer if own_status == FINISHED else states
    rows = timeline.after.copy()
    if early is not None:
        rows[len(times) - len(t) :][early] = timeline.before[len(times) - len(t) :][early]
    states = states[rows, :, 0]

    if observed := dynamics.output_formulas:
        now = np.hstack([states, timeline.inputs[rows]]).T
        for i, value in observed.items():
            then = now[:, previous_times(times, (collections or {}).get(i))]
            states[:, i] = evaluate([with_increases(value, len(now))], np.vstack([now, then]))[0]
    reached = status == FINISHED or np.isfinite(states[-1]).all()
    return states[len(times) - len(t) :], FINISHED if reached else status


def previous_times(t: Array, among: Array | None = None) -> Array:
    """For each time, the place of the last one before it. The first time stands for itself.

    If `t` rises, only those count that are `among` some sorted times.
    """
    way = 1 if t[-1] >= t[0] else -1
    rounding = 1e-12 * np.abs(t).max()
    places = np.arange(len(t))
    if among is not None:
        places = places[np.searchsorted(among, t - rounding) < np.searchsorted(among, t + rounding, "right")]
    earlier = np.searchsorted(way * t[places], way * t - rounding) - 1
    return np.where(earlier < 0, np.arange(len(t)), places[earlier])


def unused_states(rates: System) -> Array:
    """A mask of those on which no rate depends, such as a running total."""
    used = {k for rate in rates for k in variables_of(rate)}
    return np.array([i not in used for i in range(len(rates))])


def settled_by_newton(
    period: Callable[[Array], tuple[Array, Array]], first: Array, unused: Array, sizes: Array
) -> tuple[Array, Callable[[Array, Array], Array]]:
    """The states `(runs, states)` that a `period` brings back. It gives their ends Φ, and the slopes M of those.

    The equation is Φ(x) - x = ε (x - first), so that a conserved total keeps its first value, as `unused` states do.
    Also returns the function from slopes of Φ and of `first` by anything else to those of x.
    """
    x, used, identity = first.copy(), ~unused[:, None], np.eye(len(unused))
    for _ in range(_MOST_NEWTON_STEPS):
        ends, slopes = period(x)
        if not np.isfinite(slopes.sum() + ends.sum()):
            return np.nan * x, lambda _, by_first: np.nan * by_first
        matrix = _LEAK * identity + used * (identity - slopes)
        step = np.linalg.solve(matrix, used * (ends - x)[..., None] - _LEAK * (x - first)[..., None])[..., 0]
        # A stride beyond all that the states have been is cut short, as for a drug that saturates.
        x = (
            x
            + step
            / np.maximum(np.abs(step) / (30 * (np.abs(ends) + np.abs(x) + sizes)), 1.0).max(axis=1)[:, None]
        )
        if (np.abs(step) < 1e-7 * (np.abs(x) + 1e-3 * sizes)).all():
            return x, lambda by_period, by_first: np.linalg.solve(matrix, used * by_period + _LEAK * by_first)  # noqa: B023
    return np.nan * x, lambda _, by_first: np.nan * by_first
