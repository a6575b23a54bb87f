"""Dormand and Prince's explicit pair of orders 5 and 4, for several copies of one system at once.

The copies, or *lanes*, differ in their constants and starts, and all take the same steps. The difference between two
lanes is then free of the noise of step control, and gives a derivative (Bock's internal numerical differentiation).

Within the solver, states and rates are flat: state i of lane j is at `i * lanes + j`.
"""

from typing import NamedTuple

import numpy as np
from scipy.integrate import RK45

from skodesr._compiled import Array, in_place, inlined, kernel
from skodesr._expressions.operators import ADD, INVERSE, MUL, NUMBER, SIGN, SQUARE, VARIABLE, apply
from skodesr._expressions.program import Program

# These say how a solution ended.
FINISHED, DIVERGED, OUT_OF_STEPS, STIFF, SLIDING = range(5)

# This is the Butcher tableau. Its last stage lies at the step's result, and serves as the first of the next step.
_N_STAGES = 7
_STAGE_WEIGHTS = np.vstack([np.pad(RK45.A, ((0, 0), (0, 1))), RK45.B])
_NODES = np.append(RK45.C, 1.0)
_ERROR_WEIGHTS = RK45.E.copy()
_DENSE_OUTPUT = RK45.P.copy()

# The first step is a share of the whole time. After that, the step size changes by a safety factor times what the
# error calls for, within two limits.
_FIRST_SHARE = 1e-2
_SAFETY = 0.9
_LEAST_FACTOR = 0.2
_MOST_FACTOR = 5.0
_OVERSHOOT = 1.001  # The last step is longer than needed by this factor, so that rounding leaves no row out.

# Where a sign holds a state at a jump, as friction does, no step meets the tolerance. After many short steps, steps of
# a fixed length then slide along the jump.
_SLIDING_SHARE = 2e-5  # A sliding step is this share of the whole time,
_SLIDING_INTERVAL_SHARE = 0.02  # but at most this share of the interval between two rows of an input.
_SHORT_STEP = 4  # A step is short if it is less than so many sliding steps.
_STEPS_TO_CROSS = 150  # Each lane may take so many short steps to cross a jump.

# A step is held back by stability if its length times the fastest rate exceeds this (Hairer and Wanner, Solving
# Ordinary Differential Equations II, section IV.2).
_STABILITY_LIMIT = 2.5
_STIFF_STEPS = 30  # After so many such steps, an implicit method is considered.
_WORTH_A_CHANGE = 2_000  # That is cheaper if so many explicit steps are still to come,
_WORTH_A_CORNER = 100  # and so many more for each corner of an input.


@in_place
def lane_rates(program: Program, point: Array, registers: Array, rates: Array) -> None:
    """Set the flat `rates` to those at `point` `(variables, lanes)`. The `registers` hold each lane's constants."""
    code = program.code
    n_lanes = point.shape[1]
    for i in range(len(code)):
        op = code[i, 0]
        left = code[i, 1]
        right = code[i, 2]
        if op == MUL or op == SQUARE:
            for j in range(n_lanes):
                registers[i, j] = registers[left, j] * registers[right, j]
        elif op == ADD:
            for j in range(n_lanes):
                registers[i, j] = registers[left, j] + registers[right, j]
        elif op == VARIABLE:
            for j in range(n_lanes):
                registers[i, j] = point[left, j]
        elif op == INVERSE:
            for j in range(n_lanes):
                registers[i, j] = 1.0 / registers[left, j]
        elif op > NUMBER:
            for j in range(n_lanes):
                registers[i, j] = apply(op, registers[left, j], registers[right, j])
    for i in range(len(program.outputs)):
        for j in range(n_lanes):
            rates[i * n_lanes + j] = registers[program.outputs[i], j]


def lane_registers(program: Program, constants: Array) -> Array:
    """Return the registers of a program whose constants have the values `(constants, lanes)`."""
    registers = np.repeat(program.values[:, None], constants.shape[1], axis=1)
    registers[program.free] = constants
    return registers


class _Stages(NamedTuple):
    """The working space of a step."""

    rates: Array  # (stages, states × lanes)
    point: Array  # (variables, lanes): the states and the inputs at the present stage
    trial: Array  # the flat view of `point`
    previous_trial: Array  # the flat states at the stage before
    mean_rate: Array  # the weighted sum of the earlier stages' rates


@kernel
def dormand_prince(
    program: Program,
    registers: Array,
    start: Array,
    lengths: Array,
    u: Array,
    rtol: float,
    atol: Array,
    max_steps: int,
    bound: float,
    may_yield: bool,
    has_jumps: bool,
) -> tuple[Array, int, int]:
    """Return the states `(rows, states, lanes)` from `start` `(states, lanes)`, how it ended, and the steps it tried.

    Each row lies its length after the one before it. The inputs `u` `(rows, inputs)` run straight between rows, and
    step where a length is 0. Rows that were not reached are NaN. A state beyond `bound` counts as divergence.
    If it `has_jumps`, a state may be held at the switch of a sign. If it `may_yield` to another method, it stops where
    that happens, or where the system turns out to be stiff.
    """
    n_states, n_lanes = start.shape
    n_rows, n_inputs = u.shape
    width = n_states * n_lanes
    states = np.full((n_rows, width), np.nan)
    result = states.reshape(n_rows, n_states, n_lanes)
    x = start.copy().reshape(-1)
    rates = np.zeros((_N_STAGES, width))
    point = np.empty((n_states + n_inputs, n_lanes))
    trial = point.reshape(-1)  # It begins with the states of the present stage.
    previous_trial = np.empty(width)
    stages = _Stages(rates, point, trial, previous_trial, np.empty(width))

    remaining = _duration(lengths)
    longest_sliding_size = _SLIDING_SHARE * remaining if has_jumps else 0.0
    size = _FIRST_SHARE * remaining
    short_steps = 0
    stiff_steps = 0
    first_stage = 0  # It is 1 while the last stage of the previous step still holds.
    row = 0
    until_row = 0.0

    for step in range(max_steps):
        # Write the rows that lie at the present time.
        while until_row == 0:
            for i in range(width):
                states[row, i] = x[i]
            row += 1
            if row == n_rows:
                return result, FINISHED, step
            until_row = lengths[row]
            if until_row == 0:
                first_stage = 0

        # Inputs have a corner at each row, so a step ends there. Without inputs it may pass many rows.
        h = np.copysign(size, until_row)
        is_cut_short = False
        if n_inputs > 0 and size >= abs(until_row):
            h = until_row
            is_cut_short = True
        elif n_inputs == 0 and size >= remaining:
            h = np.copysign(_OVERSHOOT * max(remaining, abs(until_row)), until_row)
            is_cut_short = True

        # Try the step.
        _run_stages(program, registers, x, h, u, row, until_row, lengths[row], first_stage, stages)
        first_stage = 1
        error = _squared_error(x, trial, rates, h, rtol, atol, n_lanes)

        # Find out whether the solution slides along a jump.
        sliding_size = longest_sliding_size
        if n_inputs > 0:
            sliding_size = min(sliding_size, _SLIDING_INTERVAL_SHARE * abs(lengths[row]))
        if size < _SHORT_STEP * sliding_size:
            short_steps += 1
        elif error <= 1:
            short_steps = 0
        slides = short_steps > _STEPS_TO_CROSS * n_lanes and error < np.inf
        if slides and may_yield:
            return result, SLIDING, step

        # Reject a step whose error is too large, unless it slides and cannot be shorter.
        if error > 1 and not (slides and size <= sliding_size):
            size = abs(h) * max(_LEAST_FACTOR, _step_factor(error))
            if slides:
                size = max(size, sliding_size)
            if size <= 1e-15 * abs(lengths[row] - until_row) + 1e-300:
                return result, DIVERGED, step
            continue

        # Write the rows that lie within the step, and move to its end.
        while abs(until_row) < abs(h):
            _interpolate(x, rates, h, until_row / h, states, row)
            row += 1
            if row == n_rows:
                return result, FINISHED, step
            until_row += lengths[row]
        until_row -= h
        remaining -= abs(h)
        for i in range(width):
            x[i] = trial[i]
            rates[0, i] = rates[-1, i]
            if not abs(x[i]) < bound:
                return result, DIVERGED, step

        # An implicit method takes over if it is cheaper, or if explicit steps would use up the budget.
        if not has_jumps and _is_held_back(x, previous_trial, rates, h, atol, n_lanes):
            stiff_steps += 1
        if may_yield and stiff_steps > _STIFF_STEPS:
            n_corners = n_rows - row if n_inputs > 0 else 0
            break_even = _WORTH_A_CHANGE + _WORTH_A_CORNER * n_corners
            affordable = (max_steps - step) / 2
            if remaining > size * min(break_even, affordable):
                return result, STIFF, step
            stiff_steps = 0

        if not is_cut_short:
            size *= min(_MOST_FACTOR, _step_factor(error))
            if slides:
                size = max(size, sliding_size)
    return result, OUT_OF_STEPS, max_steps


@in_place
def _run_stages(
    program: Program,
    registers: Array,
    x: Array,
    h: float,
    u: Array,
    row: int,
    until_row: float,
    length: float,
    first_stage: int,
    stages: _Stages,
) -> None:
    """Compute the rates of a step of size `h` from `x`, and leave its result in the `stages`' trial.

    The step begins `until_row` before a `row` of the inputs `u`, which lies `length` after the row before it.
    """
    rates, point, trial, previous_trial, mean_rate = stages
    n_inputs = u.shape[1]
    n_states = len(point) - n_inputs
    for stage in range(first_stage, _N_STAGES):
        for i in range(len(x)):
            previous_trial[i] = trial[i]
            mean_rate[i] = 0.0
        for k in range(stage):
            for i in range(len(x)):
                mean_rate[i] += _STAGE_WEIGHTS[stage, k] * rates[k, i]
        for i in range(len(x)):
            trial[i] = x[i] + h * mean_rate[i]
        for k in range(n_inputs):
            elapsed = _NODES[stage] * h if stage > 0 else 0.0
            share_left = (until_row - elapsed) / length
            for j in range(point.shape[1]):
                point[n_states + k, j] = u[row, k] + share_left * (u[row - 1, k] - u[row, k])
        lane_rates(program, point, registers, rates[stage])


@inlined
def _duration(lengths: Array) -> float:
    """Return the time from the first row to the last."""
    total = 0.0
    for length in lengths[1:]:
        total += abs(length)
    return total


@inlined
def _has_jumps(code: Array) -> bool:
    """Return whether a program holds a sign, so that its rates can jump."""
    found = False
    for op in code[:, 0]:
        found |= op == SIGN
    return found


@in_place
def _squared_error(
    x: Array, trial: Array, rates: Array, h: float, rtol: float, atol: Array, n_lanes: int
) -> float:
    """Return the mean square of a step's error over its tolerance, in the worst lane. It is infinite if undefined."""
    n_states = len(x) // n_lanes
    worst = 0.0
    for j in range(n_lanes):
        mean_square = 0.0
        for i in range(n_states):
            at = i * n_lanes + j
            rate_error = 0.0
            for k in range(_N_STAGES):
                rate_error += _ERROR_WEIGHTS[k] * rates[k, at]
            tolerance = atol[i] + rtol * max(abs(x[at]), abs(trial[at]))
            mean_square += (h * rate_error / tolerance) ** 2 / n_states
        worst = max(worst, mean_square) if mean_square < np.inf else np.inf
    return worst


@inlined
def _step_factor(squared_error: float) -> float:
    """Return the factor on the step size that would meet the tolerance. The error grows as its fifth power."""
    return _SAFETY * squared_error**-0.1


@in_place
def _interpolate(x: Array, rates: Array, h: float, s: float, states: Array, row: int) -> None:
    """Set one `row` of the `states` to the method's polynomial at the fraction `s` of a step from `x`."""
    for i in range(len(x)):
        total = 0.0
        for k in range(_N_STAGES):
            highest_terms = _DENSE_OUTPUT[k, 2] + s * _DENSE_OUTPUT[k, 3]
            weight = _DENSE_OUTPUT[k, 0] + s * (_DENSE_OUTPUT[k, 1] + s * highest_terms)
            total += weight * rates[k, i]
        states[row, i] = x[i] + h * s * total


@in_place
def _is_held_back(x: Array, previous_trial: Array, rates: Array, h: float, atol: Array, n_lanes: int) -> bool:
    """Return whether stability limited the step that ended at `x`.

    The last two stages lie at the same time, so the difference of their rates over that of their states estimates the
    fastest rate.
    """
    rate_squares = 0.0
    state_squares = 0.0
    for i in range(len(x)):
        tolerance = atol[i // n_lanes]
        rate_squares += ((rates[-1, i] - rates[-2, i]) / tolerance) ** 2
        state_squares += ((x[i] - previous_trial[i]) / tolerance) ** 2
    return h * h * rate_squares > _STABILITY_LIMIT**2 * state_squares


@kernel
def plain_run(
    program: Program, start: Array, t: Array, u: Array, rtol: float, atol: Array, max_steps: int, bound: float
) -> tuple[Array, int]:
    """Return the states `(times, states)` of one lane with the program's own constants, and how it ended."""
    lengths = np.zeros(len(t))
    for row in range(1, len(t)):
        lengths[row] = t[row] - t[row - 1]
    registers = program.values.copy().reshape(-1, 1)
    lane = start.copy().reshape(-1, 1)
    states, status, _ = dormand_prince(
        program, registers, lane, lengths, u, rtol, atol, max_steps, bound, False, _has_jumps(program.code)
    )
    return states.reshape(len(t), len(start)), status
