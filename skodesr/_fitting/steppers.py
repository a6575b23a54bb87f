"""Fixed steps through many segments side by side, with exact derivatives by the starts and the constants.

For x' = f(x, c), the sensitivities z = ∂x/∂(x₀, c) obey z' = (∂f/∂x) z + ∂f/∂c. A Runge-Kutta method that is applied
to both equations gives the derivatives of its own steps, which is Bock's internal differentiation.

The segments are the last axis of every array, so that the innermost loops, over j, vectorise.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel, uncompiled
from skodesr._expressions.operators import NUMBER, VARIABLE
from skodesr._expressions.program import Program, backward, copy, forward, owners

# The stages of the classical Runge-Kutta method lie at these fractions of a step.
_EXPLICIT_NODES = np.array([0.0, 0.5, 0.5, 1.0])

# This is the Butcher tableau of the L-stable, singly diagonally implicit method of order 4 in table IV.6.5 of Hairer
# and Wanner, Solving Ordinary Differential Equations II. Its last stage is the step's result.
_GAMMA = 1 / 4
_BELOW_DIAGONAL = np.array(
    [
        [0, 0, 0, 0],
        [1 / 2, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12],
    ]
)
_IMPLICIT_NODES = _BELOW_DIAGONAL.sum(axis=1) + _GAMMA
_MOST_NEWTON_STEPS = 30  # From a start far off the slow manifold, each step may only halve the error.


def sweep(
    program: Program, sizes: Array, starts: Array, inputs: Array, newton: float | None
) -> tuple[Array, Array]:
    """Return the states and their sensitivities after each step of `sizes` from `starts` `(states, segments)`.

    The steps are explicit if `newton` is None, and otherwise implicit with that tolerance. The states are
    `(steps + 1, states, segments)`. The sensitivities are `(steps + 1, states, unknowns, segments)`, where the unknowns
    are the starts and then the constants.
    """
    if newton is None:
        return uncompiled(explicit_sweep)(program, sizes, starts, inputs)
    return implicit_sweep(program, sizes, starts, inputs, newton)


@inlined
def linearise(
    program: Program,
    owner: Array,
    x: Array,
    registers: Array,
    adjoints: Array,
    jacobian: Array,
    by_unknown: Array,
) -> None:
    """Leave f(x) in the `registers`, ∂f/∂x in `jacobian`, and ∂f/∂c in the constants' columns of `by_unknown`.

    `owner` holds the equation of each instruction, and `adjoints` is working space. The last states need no rows in
    `jacobian` and `by_unknown` if their rates are 0.
    """
    code = program.code
    n_states = jacobian.shape[1]
    forward(code, program.values, x, registers)
    backward(code, program.outputs, registers, adjoints)
    jacobian.fill(0.0)
    by_unknown.fill(0.0)
    for register in range(len(code)):
        if code[register, 0] == VARIABLE and code[register, 1] < n_states:
            i = owner[register]
            k = code[register, 1]
            for j in range(x.shape[1]):
                jacobian[i, k, j] += adjoints[register, j]
    for constant, register in enumerate(program.free):
        copy(adjoints[register], by_unknown[owner[register], n_states + constant])


@in_place
def _set_inputs(x: Array, inputs: Array, step: int, fraction: float) -> None:
    """Set the inputs, which are the last rows of `x`, to their values at a `fraction` of a step."""
    _, n_inputs, n_segments = inputs.shape
    first = len(x) - n_inputs
    for k in range(n_inputs):
        for j in range(n_segments):
            x[first + k, j] = (1 - fraction) * inputs[step, k, j] + fraction * inputs[step + 1, k, j]


class _Stage(NamedTuple):
    """The working space of explicit steps. The last states may be effects, which have the rate 0; the others *move*."""

    x: Array  # (variables, segments): the states and the inputs at the present stage
    z: Array  # (states, unknowns, segments): the sensitivities there
    z_rate: Array  # (moving states, unknowns, segments)
    z_steps: Array  # (unknowns, segments): the step's length, repeated for each unknown
    jacobian: Array  # (moving states, states, segments)
    registers: Array  # (instructions, segments)
    adjoints: Array  # like `registers`
    owner: Array  # the equation of each instruction
    depends: Array  # the sparsity pattern of the Jacobian


@inlined
def explicit_sweep(program: Program, sizes: Array, starts: Array, inputs: Array) -> tuple[Array, Array]:
    """Return what `sweep` does, by the classical Runge-Kutta method of order 4."""
    n_steps = len(sizes)
    n_states, n_segments = starts.shape
    n_unknowns = n_states + len(program.free)
    owner = owners(program)
    n_moving = n_states
    while n_moving > 0 and _is_still(program, n_moving - 1):
        n_moving -= 1
    stage = _Stage(
        np.empty((n_states + inputs.shape[1], n_segments)),
        np.zeros((n_states, n_unknowns, n_segments)),
        np.empty((n_moving, n_unknowns, n_segments)),
        np.empty((n_unknowns, n_segments)),
        np.empty((n_moving, n_states, n_segments)),
        np.empty((len(owner), n_segments)),
        np.empty((len(owner), n_segments)),
        owner,
        _dependencies(program.code, owner, n_states),
    )
    states = np.empty((n_steps + 1, n_states, n_segments))
    sensitivities = np.empty((n_steps + 1, n_states, n_unknowns, n_segments))
    explicit_steps(program, sizes, starts, inputs, stage, states, sensitivities)
    return states, sensitivities


@in_place
def explicit_steps(
    program: Program,
    sizes: Array,
    starts: Array,
    inputs: Array,
    stage: _Stage,
    states: Array,
    sensitivities: Array,
) -> None:
    """Fill the `states` and the `sensitivities` at every node."""
    x, z, z_rate, z_steps, jacobian, registers, adjoints, owner, depends = stage
    n_states, n_unknowns, n_segments = z.shape
    for i in range(n_states):
        copy(starts[i], x[i])
        z[i, i].fill(1.0)

    # All sensitivities of a state advance in one loop, which is long enough to vectorise even with few segments.
    width = n_unknowns * n_segments
    flat_z = z.reshape(n_states, width)
    flat_rate = z_rate.reshape(len(z_rate), width)
    flat_steps = z_steps.reshape(width)
    at_nodes = sensitivities.reshape(len(states), n_states, width)

    for step in range(len(states)):
        for i in range(n_states):
            copy(x[i], states[step, i])
            copy(flat_z[i], at_nodes[step, i])
        if step == len(sizes):
            break

        # Until the step is done, the next node's place holds the weighted sum of the stages' rates.
        h = sizes[step]
        for q in range(n_unknowns):
            copy(h, z_steps[q])
        for number in range(len(_EXPLICIT_NODES)):
            _set_inputs(x, inputs, step, _EXPLICIT_NODES[number])
            linearise(program, owner, x, registers, adjoints, jacobian, z_rate)
            _add_product(jacobian, depends, z, z_rate)
            for i in range(len(z_rate)):
                if _is_still(program, i):
                    continue
                _advance(number, h, registers[program.outputs[i]], states[step, i], states[step + 1, i], x[i])
                _advance(
                    number, flat_steps, flat_rate[i], at_nodes[step, i], at_nodes[step + 1, i], flat_z[i]
                )


@inlined
def _is_still(program: Program, state: int) -> bool:
    """Return whether a state has the rate 0, as effects and observed columns do."""
    output = program.outputs[state]
    return bool(program.code[output, 0] == NUMBER and program.values[output] == 0)


@kernel
def _dependencies(code: Array, owner: Array, n_states: int) -> Array:
    """Return the sparsity pattern of the Jacobian: whether the rate of state i reads state k, at `[i, k]`."""
    depends = np.zeros((n_states, n_states), np.bool_)
    for register in range(len(code)):
        if code[register, 0] == VARIABLE and code[register, 1] < n_states:
            depends[owner[register], code[register, 1]] = True
    return depends


@inlined
def _add_product(jacobian: Array, depends: Array, z: Array, z_rate: Array) -> None:
    """Add (∂f/∂x) z to `z_rate`. The `jacobian` is zero outside the pattern `depends`."""
    n_states, n_unknowns, n_segments = z.shape
    n_moving = len(z_rate)
    for i in range(n_moving):
        for k in range(n_states):
            if not depends[i, k]:
                continue
            # An effect is sensitive to its own start alone.
            first, last = (0, n_unknowns) if k < n_moving else (k, k + 1)
            for q in range(first, last):
                for j in range(n_segments):
                    z_rate[i, q, j] += jacobian[i, k, j] * z[k, q, j]


@in_place
def _advance(stage: int, h: Array, rate: Array, before: Array, total: Array, point: Array) -> None:
    """Add one stage's `rate` to `total`, and set `point` to the next stage's input or the step's result."""
    if stage == 0:
        for j in range(len(h)):
            total[j] = rate[j]
            point[j] = before[j] + 0.5 * h[j] * rate[j]
    elif stage < 3:
        for j in range(len(h)):
            total[j] += 2 * rate[j]
            point[j] = before[j] + 0.5 * stage * h[j] * rate[j]
    else:
        for j in range(len(h)):
            point[j] = before[j] + h[j] * (total[j] + rate[j]) * (1 / 6)


@kernel
def implicit_sweep(
    program: Program, sizes: Array, starts: Array, inputs: Array, tolerance: float
) -> tuple[Array, Array]:
    """Return what `sweep` does, by an implicit method. The states are NaN from where Newton's method fails.

    Each stage solves X = known + γ h f(X) by Newton's method, and then (I - γ h ∂f/∂x) Z = known + γ h ∂f/∂c. Both have
    the same matrix, so the working arrays hold the state as column 0, and its sensitivities in the columns after it.
    """
    n_steps = len(sizes)
    n_states, n_segments = starts.shape
    n_unknowns = n_states + len(program.free)
    n_stages = len(_IMPLICIT_NODES)
    owner = owners(program)

    states = np.full((n_steps + 1, n_states, n_segments), np.nan)
    sensitivities = np.zeros((n_steps + 1, n_states, n_unknowns, n_segments))
    registers = np.empty((len(owner), n_segments))
    adjoints = np.empty((len(owner), n_segments))
    matrix = np.empty((n_states, n_states, n_segments))
    by_unknown = np.empty((n_states, n_unknowns, n_segments))
    x = np.empty((n_states + inputs.shape[1], n_segments))
    gamma_h = np.empty(n_segments)
    factor = np.empty(n_segments)
    known = np.empty((n_states, 1 + n_unknowns, n_segments))
    solution = np.empty((n_states, 1 + n_unknowns, n_segments))
    increments = np.empty((n_stages, n_states, 1 + n_unknowns, n_segments))  # h times each stage's rate
    for i in range(n_states):
        copy(starts[i], x[i])
        copy(starts[i], states[0, i])
        sensitivities[0, i, i].fill(1.0)

    for step in range(n_steps):
        for j in range(n_segments):
            gamma_h[j] = _GAMMA * sizes[step, j]
        for stage in range(n_stages):
            _set_inputs(x, inputs, step, _IMPLICIT_NODES[stage])
            _set_known(known, states[step], sensitivities[step], increments, stage)

            # One more iteration follows the one that meets the tolerance, and only that solves for the sensitivities.
            error = np.inf
            for iteration in range(_MOST_NEWTON_STEPS + 1):
                is_last = error < tolerance or iteration == _MOST_NEWTON_STEPS
                linearise(program, owner, x, registers, adjoints, matrix, by_unknown)
                _to_newton_matrix(matrix, gamma_h)
                _set_defects(solution, known, gamma_h, x, registers, program.outputs)
                n_columns = 1
                if is_last:
                    _set_right_sides_of_sensitivities(solution, known, gamma_h, by_unknown)
                    n_columns += n_unknowns
                _gauss_jordan(matrix, solution, n_columns, factor)
                error = _correct(x, solution, tolerance)
                if is_last or not error < np.inf:
                    break
            if not error < 1.0:
                return states, sensitivities
            _set_increments(increments[stage], solution, known)

        for i in range(n_states):
            copy(x[i], states[step + 1, i])
            for q in range(n_unknowns):
                copy(solution[i, 1 + q], sensitivities[step + 1, i, q])
    return states, sensitivities


@in_place
def _set_known(known: Array, states: Array, sensitivities: Array, increments: Array, stage: int) -> None:
    """Set the explicit part of a stage: the values at the step's beginning, plus what the earlier stages add."""
    n_states, n_columns, n_segments = known.shape
    for i in range(n_states):
        copy(states[i], known[i, 0])
        for q in range(1, n_columns):
            copy(sensitivities[i, q - 1], known[i, q])
        for q in range(n_columns):
            for earlier in range(stage):
                weight = _BELOW_DIAGONAL[stage, earlier]
                for j in range(n_segments):
                    known[i, q, j] += weight * increments[earlier, i, q, j]


@in_place
def _to_newton_matrix(jacobian: Array, gamma_h: Array) -> None:
    """Replace the `jacobian` ∂f/∂x by I - γ h ∂f/∂x."""
    for i in range(len(jacobian)):
        for k in range(len(jacobian)):
            identity = 1.0 if i == k else 0.0
            for j in range(len(gamma_h)):
                jacobian[i, k, j] = identity - gamma_h[j] * jacobian[i, k, j]


@in_place
def _set_defects(
    right: Array, known: Array, gamma_h: Array, x: Array, registers: Array, outputs: Array
) -> None:
    """Set the first column of `right` to known + γ h f(x) - x, where the `registers` hold a run of the program."""
    for i in range(len(right)):
        for j in range(len(gamma_h)):
            right[i, 0, j] = known[i, 0, j] + gamma_h[j] * registers[outputs[i], j] - x[i, j]


@in_place
def _set_right_sides_of_sensitivities(right: Array, known: Array, gamma_h: Array, by_unknown: Array) -> None:
    """Set all columns of `right` but the first to known + γ h ∂f/∂c."""
    n_states, n_columns, n_segments = right.shape
    for i in range(n_states):
        for q in range(1, n_columns):
            for j in range(n_segments):
                right[i, q, j] = known[i, q, j] + gamma_h[j] * by_unknown[i, q - 1, j]


@in_place
def _correct(x: Array, solution: Array, tolerance: float) -> float:
    """Add Newton's correction to `x`, and return the sum of its relative sizes.

    The correction is column 0 of the `solution`, where the new state replaces it.
    """
    n_states, _, n_segments = solution.shape
    size = 0.0
    for i in range(n_states):
        for j in range(n_segments):
            x[i, j] += solution[i, 0, j]
            size += abs(solution[i, 0, j]) / (abs(x[i, j]) + tolerance)
            solution[i, 0, j] = x[i, j]
    return size


@in_place
def _set_increments(increments: Array, solution: Array, known: Array) -> None:
    """Set h times the rates of a stage, which follow from its equation without another call of the program."""
    n_states, n_columns, n_segments = solution.shape
    for i in range(n_states):
        for q in range(n_columns):
            for j in range(n_segments):
                increments[i, q, j] = (solution[i, q, j] - known[i, q, j]) * (1 / _GAMMA)


@in_place
def _gauss_jordan(matrix: Array, right: Array, n_columns: int, factor: Array) -> None:
    """Solve the equations of all segments at once, and leave the solutions in the first `n_columns` of `right`.

    Segments cannot pivot apart. None needs to where the fast modes decay, since the diagonal then grows with them.
    `factor` is working space, with one number for each segment.
    """
    n, _, n_segments = matrix.shape
    for pivot in range(n):
        for j in range(n_segments):
            factor[j] = 1 / matrix[pivot, pivot, j]
        if not _is_zero(factor):
            for column in range(pivot + 1, n):
                for j in range(n_segments):
                    matrix[pivot, column, j] *= factor[j]
            for column in range(n_columns):
                for j in range(n_segments):
                    right[pivot, column, j] *= factor[j]

        for row in range(n):
            for j in range(n_segments):
                factor[j] = matrix[row, pivot, j]
            if row == pivot or _is_zero(factor):
                continue
            for column in range(pivot + 1, n):
                for j in range(n_segments):
                    matrix[row, column, j] -= factor[j] * matrix[pivot, column, j]
            for column in range(n_columns):
                for j in range(n_segments):
                    right[row, column, j] -= factor[j] * right[pivot, column, j]


@in_place
def _is_zero(values: Array) -> bool:
    """Return whether all `values` are zero. Unlike an early exit, a sum vectorises."""
    total = 0.0
    for j in range(len(values)):
        total += abs(values[j])
    return total == 0
