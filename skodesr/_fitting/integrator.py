"""The solution of a system with its doses, lags, steady state and observed columns, under error control.

Its work is bounded by a budget of steps, and not by a clock.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from skodesr._compiled import Array
from skodesr._data.schedule import Schedule
from skodesr._expressions.operators import NUMBER
from skodesr._expressions.program import Program, evaluate, to_program
from skodesr._fitting.dormand_prince import (
    FINISHED,
    OUT_OF_STEPS,
    SLIDING,
    STIFF,
    dormand_prince,
    lane_registers,
)
from skodesr._fitting.holding import Ramped, with_ramped_switches
from skodesr._fitting.ramps import has_ramps, with_ramps
from skodesr._fitting.steady_state import settled_by_newton, unused_states, without_runaways
from skodesr._fitting.stiff import backward_differences
from skodesr._fitting.switches import Switches
from skodesr._fitting.timeline import Timeline
from skodesr._model.dynamics import Dynamics, with_increases

# At an effort of 1, a solution may take so many explicit steps, and so many implicit ones.
_EXPLICIT_STEPS = 500_000
_IMPLICIT_STEPS = 50_000
_LEAST_IMPLICIT_EFFORT = 0.1  # With less than this, an implicit solver would finish hardly any run.
_STEPS_PER_ROW = 300  # Each row of a timeline adds so many to both budgets, at an effort of 1,
_LEAST_STEPS_PER_ROW = 2  # and so many more at any effort.
_TIGHTEST_IMPLICIT = 1e-13  # Rounding rules out a closer relative tolerance.
_IMPLICIT_CAUTION = 0.2  # Implicit steps add up to larger errors, so they get this share of the tolerance.
_FEW_JUMPS = 30  # Implicit steps start anew at each jump of an input, so with more they are a last resort.
_FOR_EVER = 1e20  # A system that is not at rest after this time has no rest.

_NEGLIGIBLE = 1e-3  # Below this share of a state's size, its tolerance is absolute rather than relative.
_NUDGE = 1e-6  # The finite differences of a dosing interval move each state by this share of its size.

# A precise solution is repeated if a state fades by so many decades that it has few digits left.
_PRECISE = 1e-8  # A solution is precise if its relative tolerance is below this.
_FAINT = 1e4  # A state has faded if it is below this multiple of its absolute tolerance.
_DEEP = 1e-24  # The repetition multiplies the absolute tolerance by this,
_DEEP_EFFORT = 0.1  # and the effort by this.


class Solver:
    """A solver for lanes of one system, as dormand_prince.py has them, which keeps count of its work.

    `sizes` holds the typical size of each state, and `effort` scales the budget of steps.
    """

    def __init__(self, program: Program, sizes: Array, rtol: float, effort: float = 1.0) -> None:
        self.program = program
        self.sizes = sizes[: len(program.outputs)]
        self.rtol = rtol
        self.effort = effort
        self.switches = Switches(program)
        self.is_stiff = False  # Once this is set, all steps are implicit.
        self.may_stick = False  # Whether a state may rest on a steep ramp, which is stiff only while it does.
        self._slots: Array | slice = slice(None)  # These pick the constants of the present program.
        self.depth = 1.0  # the factor on the absolute tolerance
        self.steps = 0  # the steps that all lanes together have taken so far
        self.strain = 0.0  # the highest effort that a finished solution has needed
        self.defeats = 0  # the number of solutions that needed more than the `effort`

    def absolute_tolerance(self, start: Array) -> Array:
        """Return the absolute tolerance of each state.

        A state that starts far below its typical size must be followed from there, since it may be a seed.
        """
        sizes = np.where(start != 0, np.minimum(np.abs(start), self.sizes), self.sizes)
        return np.asarray(_NEGLIGIBLE * self.depth * self.rtol * sizes + 1e-300)

    def solve(self, constants: Array, start: Array, timeline: Timeline) -> tuple[Array, int]:
        """Return the states `(rows, states, lanes)`, NaN where they were not reached, and how the solution ended.

        `constants` are those of the program, `(constants, lanes)`, and `start` is `(states, lanes)`.
        """
        registers = lane_registers(self.program, constants[self._slots])
        atol = self.absolute_tolerance(start[:, 0])
        given_timeline = timeline
        timeline, asked = self.switches.refined(timeline, registers)
        is_smooth = bool(np.count_nonzero(timeline.lengths == 0) <= _FEW_JUMPS)
        # Among many jumps, implicit steps are too dear to take up for a moment of sticking.
        is_patient = self.may_stick and not is_smooth
        if self.is_stiff or self.holds_state:
            states = np.full((len(timeline.lengths), *start.shape), np.nan)
            states[0] = start
            status = STIFF
        else:
            may_yield = self._ramped is not None if self.switches.may_slide else not is_patient
            states, status = self._explicit(registers, start, timeline, atol, may_yield)
        if status == SLIDING:
            self._take_ramps()
            return self.solve(constants, start, given_timeline)
        # Explicit steps cannot tell stiffness from the jumps of a sign, so there they give way only when spent.
        waits = self.may_stick or (self.switches.may_slide and is_smooth)
        if status == STIFF or (status == OUT_OF_STEPS and waits):
            status = self._implicit(registers, timeline, atol, states)
            self.is_stiff |= status == FINISHED and is_smooth
        self.defeats += status == OUT_OF_STEPS
        return states[asked], status

    @cached_property
    def _ramped(self) -> Ramped | None:
        return with_ramped_switches(self.program, self.sizes)

    @property
    def holds_state(self) -> bool:
        """Whether a state has been held at a switch, which is therefore a ramp now."""
        return not isinstance(self._slots, slice)

    def _take_ramps(self) -> None:
        """Go on with a ramp for each switch of the states, since one of them is held."""
        assert self._ramped is not None
        self.program, self._slots = self._ramped
        self.switches = Switches(self.program)
        self.may_stick = True

    def at_rest(self, constants: Array, start: Array, inputs: Array) -> Array:
        """Return the states `(states, lanes)` to which the system settles under constant inputs, or else NaN."""
        timeline = Timeline(np.array([0.0, _FOR_EVER]), np.tile(inputs, (2, 1)), np.arange(2), np.arange(2))
        states = np.array([start, np.nan * start])
        registers = lane_registers(self.program, constants[self._slots])
        status = self._implicit(
            registers, timeline, self.absolute_tolerance(start[:, 0]), states, settles=True
        )
        return np.asarray(states[1] if status == FINISHED else np.nan * start)

    def _budget(self, steps: float, timeline: Timeline) -> int:
        return round(steps + len(timeline.lengths) * (_LEAST_STEPS_PER_ROW + self.effort * _STEPS_PER_ROW))

    def _explicit(
        self, registers: Array, start: Array, timeline: Timeline, atol: Array, may_yield: bool
    ) -> tuple[Array, int]:
        states, status, steps = dormand_prince(
            self.program,
            registers,
            np.array(start, np.float64, order="C"),
            timeline.lengths,
            timeline.inputs,
            self.rtol,
            atol,
            max_steps=self._budget(self.effort * _EXPLICIT_STEPS, timeline),
            bound=np.inf,
            may_yield=may_yield,
            has_jumps=self.switches.may_slide,
        )
        self.steps += steps * start.shape[1]
        if status == FINISHED:
            self.strain = max(self.strain, steps / _EXPLICIT_STEPS)
        return states, status

    def _implicit(
        self, registers: Array, timeline: Timeline, atol: Array, states: Array, settles: bool = False
    ) -> int:
        """Fill the rows of `states` that are still NaN, and return how the solution ended."""
        program = self.program
        is_constant = (program.code[program.outputs, 0] == NUMBER) & (program.values[program.outputs] == 0)
        moving = np.flatnonzero(~is_constant)
        rtol = max(_IMPLICIT_CAUTION * self.rtol, _TIGHTEST_IMPLICIT)
        budget = self._budget(max(self.effort, _LEAST_IMPLICIT_EFFORT) * _IMPLICIT_STEPS, timeline)
        last_done = max(int(np.isfinite(states[:, 0, 0]).sum()) - 1, 0)

        status = FINISHED
        steps = 0
        for rows, t, corners in timeline.pieces(last_done):
            if rows.start > last_done:
                states[rows.start] = states[rows.start - 1]
            if len(t) > 1:
                inputs = np.ascontiguousarray(timeline.inputs[rows])
                status, taken = backward_differences(
                    program,
                    registers,
                    moving,
                    t,
                    inputs,
                    corners,
                    rtol,
                    atol,
                    budget - steps,
                    settles,
                    states[rows],
                )
                steps += taken
            if status != FINISHED:
                break
        self.steps += steps * states.shape[2]
        if status == FINISHED:
            self.strain = max(self.strain, steps / _IMPLICIT_STEPS)
        return status

    def steady_state(self, constants: Array, start: Array, period: Schedule, unused: Array) -> Array:
        """Return the start of each lane that a dosing interval brings back, just before a dose.

        The states that are marked as `unused` keep their `start`; see steady_state.py.
        """
        n_states, n_lanes = start.shape
        timeline = Timeline.of(period, period.times[[0, -1]])
        # Each lane is followed by one copy for each state, in which that state is nudged.
        n_copies = 1 + n_states
        repeated_constants = np.repeat(constants, n_copies, axis=1)
        directions = np.eye(n_copies, n_states, -1)

        def after_period(x: Array) -> tuple[Array, Array]:
            nudges = _NUDGE * (np.abs(x) + self.sizes)
            starts = x[:, None] + directions * nudges[:, None]
            states, _ = self.solve(repeated_constants, starts.reshape(-1, n_states).T, timeline)
            ends = states[-1].T.reshape(n_lanes, n_copies, n_states)
            derivatives = (ends[:, 1:] - ends[:, :1]) / nudges[:, :, None]
            return ends[:, 0], derivatives.swapaxes(1, 2)

        steady, _ = settled_by_newton(after_period, start.T, unused, self.sizes)
        return without_runaways(steady, after_period, start.T, self.sizes).T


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
    depth: float = 1.0,
) -> tuple[Array, int]:
    """Return the states `(times, states)` from `start` at `t[0]`, NaN where not reached, and how the solution ended.

    `t` runs in one direction and may repeat. `scale` is the typical size of each variable, and `effort`
    scales the budget of steps. The state at the time of a dose is the one after it, unless `early` marks that
    time; `start` is before it. A steady state replaces the `start`.
    An observed column's increase is that since the previous one of the times, or of those among them that
    `collections` holds for that column. `depth` is the factor on the absolute tolerance.
    """
    rates = with_ramps(dynamics.rates, scale)
    t = np.asarray(t, np.float64)
    start = np.asarray(start, np.float64).reshape(len(rates), 1)
    program = to_program(rates)
    constants = program.values[program.free, None]
    solver = Solver(program, scale, rtol, effort)
    solver.depth = depth
    solver.may_stick = has_ramps(rates, dynamics.rates)

    if inputs is not None and dynamics.lags:
        inputs = inputs.delayed(_lags(dynamics, start))
    times = t
    if inputs is not None and inputs.period is not None:
        start = solver.steady_state(constants, start, inputs.period, unused_states(rates))
        times = np.append(inputs.steady_time, t)
    asked = slice(len(times) - len(t), None)

    timeline = Timeline.of(inputs, times)
    all_states, status = _solve_closely(solver, constants, start, timeline)
    rows = timeline.after.copy()
    if early is not None:
        rows[asked][early] = timeline.before[asked][early]
    states = all_states[rows, :, 0]

    _write_outputs(dynamics, states, timeline.inputs[rows], times, collections or {})
    if np.isfinite(states[-1]).all():
        status = FINISHED
    return states[asked], status


def _lags(dynamics: Dynamics, start: Array) -> dict[int, float]:
    """Return the lag of each input that has one, which may depend on the effects among the `start`."""
    values = evaluate(list(dynamics.lags.values()), start)[:, 0].clip(0)
    return dict(zip(dynamics.lags, values.tolist(), strict=True))


def _solve_closely(solver: Solver, constants: Array, start: Array, timeline: Timeline) -> tuple[Array, int]:
    """Return what `solver.solve` does for one lane, with a far lower absolute tolerance if a state fades away.

    Values near that tolerance have few digits, or even the wrong sign.
    """
    states, status = solver.solve(constants, start, timeline)
    if status != FINISHED or solver.rtol >= _PRECISE:
        return states, status
    values = states[timeline.after, :, 0]
    is_faint = (values != 0) & (np.abs(values) < _FAINT * solver.absolute_tolerance(start[:, 0]))
    if not is_faint.any():
        return states, status

    solver.depth = _DEEP
    solver.effort *= _DEEP_EFFORT
    closer_states, closer_status = solver.solve(constants, start, timeline)
    if closer_status == FINISHED:  # Rounding may rule out a closer look.
        states = closer_states
    return states, status


def _write_outputs(
    dynamics: Dynamics, states: Array, inputs: Array, times: Array, collections: Mapping[int, Array]
) -> None:
    """Compute each observed column from the `states` and the `inputs`, and put it into its place among the states."""
    formulas = dynamics.output_formulas
    if not formulas:
        return
    now = np.hstack([states, inputs]).T
    for i, formula in formulas.items():
        before = now[:, previous_times(times, collections.get(i))]
        output = with_increases(formula, len(now))
        # Adding 0 turns -0.0, which a negative factor makes of no increase, into 0.0.
        states[:, i] = evaluate([output], np.vstack([now, before]))[0] + 0.0


def previous_times(t: Array, among: Array | None = None) -> Array:
    """Return for each time the index of the last one before it. The first time stands for itself.

    If `t` rises, only those count that are `among` some sorted times.
    """
    direction = 1 if t[-1] >= t[0] else -1
    rounding = 1e-12 * np.abs(t).max()
    indices = np.arange(len(t))
    candidates = indices
    if among is not None:
        n_below = np.searchsorted(among, t - rounding)
        n_up_to = np.searchsorted(among, t + rounding, "right")
        candidates = indices[n_below < n_up_to]
    earlier = np.searchsorted(direction * t[candidates], direction * t - rounding) - 1
    return np.where(earlier < 0, indices, candidates[earlier])
