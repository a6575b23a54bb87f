"""Fixed steps through many segments side by side, with exact derivatives by the starts and the constants.

For x' = f(x, c), the slopes z = ∂x/∂(x₀, c) obey z' = (∂f/∂x) z + ∂f/∂c. A Runge-Kutta method that is applied
to both equations gives the derivatives of its own steps, which is Bock's internal differentiation.
"""

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.program import Program, backward, copy, forward, owners

# The L-stable, singly diagonally implicit method of order 4 in table IV.6.5 of Hairer and Wanner, Solving
# Ordinary Differential Equations II. Its last stage is the step's result.
_DIAGONAL = 1 / 4
_STAGES = np.array(
    [
        [0, 0, 0, 0],
        [1 / 2, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12],
    ]
)
_NODES = _STAGES.sum(axis=1) + _DIAGONAL
_NEWTON_STEPS = 30  # from a start far off the slow manifold, each may only halve the error


def sweep(
    program: Program, sizes: Array, starts: Array, inputs: Array, newton: float | None
) -> tuple[Array, Array]:
    """Steps of `sizes` from `starts` `(states, segments)`: explicit, or implicit to the tolerance `newton`.

    Returns the states `(steps + 1, states, segments)`, and their slopes by the starts and then by the
    constants, `(steps + 1, states, unknowns, segments)`.
    """
    if newton is None:
        return explicit_sweep(program, sizes, starts, inputs)
    return implicit_sweep(program, sizes, starts, inputs, newton)


@kernel
def linearise(
    program: Program, owner: Array, x: Array, registers: Array, adjoints: Array, jacobian: Array, rate: Array
) -> None:
    """At `x`, leave f in the registers, ∂f/∂x in `jacobian`, and ∂f/∂c in the constants' part of `rate`."""
    code, n = program.code, len(jacobian)
    forward(code, program.values, x, registers)
    backward(code, program.outputs, registers, adjoints)
    jacobian.fill(0.0)
    rate.fill(0.0)
    for r in range(len(code)):
        if code[r, 0] == VARIABLE and code[r, 1] < n:
            i, k = owner[r], code[r, 1]
            for j in range(x.shape[1]):
                jacobian[i, k, j] += adjoints[r, j]
    for q, r in enumerate(program.free):
        copy(adjoints[r], rate[owner[r], n + q])


@kernel
def explicit_sweep(program: Program, sizes: Array, starts: Array, inputs: Array) -> tuple[Array, Array]:
    """The classical method of order 4."""
    code, owner = program.code, owners(program)
    (n, lanes), unknowns = starts.shape, len(starts) + len(program.free)
    states, slopes = np.empty((len(sizes) + 1, n, lanes)), np.empty((len(sizes) + 1, n, unknowns, lanes))
    registers, adjoints = np.empty((len(code), lanes)), np.empty((len(code), lanes))
    x = np.empty((n + inputs.shape[1], lanes))
    z, rate = np.zeros((n, unknowns, lanes)), np.empty((n, unknowns, lanes))
    jacobian, coupled = np.empty((n, n, lanes)), np.zeros((n, n), np.bool_)
    for r in range(len(code)):
        if code[r, 0] == VARIABLE and code[r, 1] < n:
            coupled[owner[r], code[r, 1]] = True
    for i in range(n):
        copy(starts[i], x[i])
        z[i, i].fill(1.0)
    for step in range(len(sizes) + 1):
        for i in range(n):
            copy(x[i], states[step, i])
            for q in range(unknowns):
                copy(z[i, q], slopes[step, i, q])
        if step == len(sizes):
            break
        h, next_x, next_z = sizes[step], states[step + 1], slopes[step + 1]
        for stage in range(4):
            share = (stage + 1) // 2 / 2
            for k in range(inputs.shape[1]):
                for j in range(lanes):
                    x[n + k, j] = (1 - share) * inputs[step, k, j] + share * inputs[step + 1, k, j]
            linearise(program, owner, x, registers, adjoints, jacobian, rate)
            for i in range(n):
                for k in range(n):
                    for q in range(unknowns if coupled[i, k] else 0):
                        for j in range(lanes):
                            rate[i, q, j] += jacobian[i, k, j] * z[k, q, j]
            for i in range(n):
                _advance(stage, h, registers[program.outputs[i]], states[step, i], next_x[i], x[i])
                for q in range(unknowns):
                    _advance(stage, h, rate[i, q], slopes[step, i, q], next_z[i, q], z[i, q])
    return states, slopes


@kernel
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
    """Each stage solves X = known + γ h f(X) by Newton's method, and then (I - γ h ∂f/∂x) Z = known + γ h ∂f/∂c.

    The state is kept as one more column beside its slopes. All is NaN if Newton's method fails.
    """
    owner, (n, lanes), unknowns = owners(program), starts.shape, len(starts) + len(program.free)
    states = np.full((len(sizes) + 1, n, lanes), np.nan)
    slopes = np.zeros((len(sizes) + 1, n, unknowns, lanes))
    registers, adjoints = np.empty((len(owner), lanes)), np.empty((len(owner), lanes))
    x, jacobian, rate = (
        np.empty((n + inputs.shape[1], lanes)),
        np.empty((n, n, lanes)),
        np.empty((n, unknowns, lanes)),
    )
    known, changes = np.empty((n, 1 + unknowns, lanes)), np.empty((len(_STAGES), n, 1 + unknowns, lanes))
    right, h = np.empty((n, 1 + unknowns, lanes)), np.empty(lanes)
    for i in range(n):
        copy(starts[i], x[i])
        copy(starts[i], states[0, i])
        slopes[0, i, i].fill(1.0)
    for step in range(len(sizes)):
        for j in range(lanes):
            h[j] = _DIAGONAL * sizes[step, j]
        for stage in range(len(_STAGES)):
            share = _NODES[stage]
            for k in range(inputs.shape[1]):
                for j in range(lanes):
                    x[n + k, j] = (1 - share) * inputs[step, k, j] + share * inputs[step + 1, k, j]
            for i in range(n):
                for q in range(1 + unknowns):
                    copy(slopes[step, i, q - 1] if q else states[step, i], known[i, q])
                    for earlier in range(stage):
                        weight, total, change = _STAGES[stage, earlier], known[i, q], changes[earlier, i, q]
                        for j in range(lanes):
                            total[j] += weight * change[j]
            error = np.inf
            for iteration in range(_NEWTON_STEPS + 1):
                last = error < tolerance or iteration == _NEWTON_STEPS
                error, columns = 0.0, 1 + unknowns if last else 1
                linearise(program, owner, x, registers, adjoints, jacobian, rate)
                for i in range(n):
                    value = registers[program.outputs[i]]
                    for k in range(n):
                        for j in range(lanes):
                            jacobian[i, k, j] = (i == k) - h[j] * jacobian[i, k, j]
                    for j in range(lanes):
                        right[i, 0, j] = known[i, 0, j] + h[j] * value[j] - x[i, j]
                    for q in range(1, columns):
                        for j in range(lanes):
                            right[i, q, j] = known[i, q, j] + h[j] * rate[i, q - 1, j]
                _eliminate(jacobian, right, columns)
                for i in range(n):
                    for j in range(lanes):
                        x[i, j] += right[i, 0, j]
                        error += abs(right[i, 0, j]) / (abs(x[i, j]) + tolerance)
                        right[i, 0, j] = x[i, j]
                    for q in range(columns if last else 0):
                        for j in range(lanes):
                            changes[stage, i, q, j] = (right[i, q, j] - known[i, q, j]) * (1 / _DIAGONAL)
                if not error < (1.0 if last else np.inf):
                    return states, slopes
                if last:
                    break
        for i in range(n):
            copy(x[i], states[step + 1, i])
            for q in range(unknowns):
                copy(right[i, 1 + q], slopes[step + 1, i, q])
    return states, slopes


@kernel
def _eliminate(matrix: Array, right: Array, columns: int) -> None:
    """Gauss-Jordan in all lanes at once, which leaves the solutions in the first `columns` of `right`.

    Lanes cannot pivot apart. None needs to where the fast modes decay, since the diagonal then grows with them.
    """
    n, factor = len(matrix), np.empty(matrix.shape[2])
    for k in range(n):
        for i in range(k, k + n):  # the pivot's own row first
            row, largest = i % n, 0.0
            for j in range(len(factor)):
                factor[j] = matrix[row, k, j] if row != k else 1 / matrix[k, k, j]
                largest += abs(factor[j])
            for q in range(k + 1, n + columns if largest else 0):
                own, pivot = (matrix[row, q], matrix[k, q]) if q < n else (right[row, q - n], right[k, q - n])
                if row == k:
                    for j in range(len(factor)):
                        own[j] *= factor[j]
                else:
                    for j in range(len(factor)):
                        own[j] -= factor[j] * pivot[j]
