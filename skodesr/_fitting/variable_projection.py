"""Compiled Levenberg-Marquardt for a whole model on rows, within bounds.

Unknowns in which the model is linear are solved for after each step (variable projection; Golub and Pereyra 1973),
so only the others need a start.

With the weighted Jacobian J and the weighted residuals r, the *normal equations* here are the matrix [J r]ᵀ [J r].
Its last row holds their right-hand side, and its last entry is the error.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel
from skodesr._expressions.operators import ADD, CONSTANT, MUL
from skodesr._expressions.program import Program, backward, copy, forward, owners
from skodesr._expressions.tree import Expr, System
from skodesr._fitting.linalg import damped_solve_into, inner, set_gram

# A step that gains divides the damping by the first factor. Any other multiplies it by the second.
_DAMPING_DECREASE = 6.0
_DAMPING_INCREASE = 8.0
_FIRST_DAMPING = 6e-2  # Most starts are random, so the first steps are short.
_LEAST_DAMPING_AFTER_REJECTION = 1e-7
_LIGHT_DAMPING = 1e-3  # Only below this damping does a small gain show that the descent has converged.
_LAST_DAMPING = 1e6  # Beyond this damping, steps are too short to be worth trying.
_LINEAR_DAMPING = 1e-13  # The linear unknowns are all but undamped.

# A curve is often undefined with a nonlinear unknown at its bound, so a step takes it only this part of the way.
_APPROACH_TO_BOUND = 0.9

# Rounding errors may make up this share of the squared error, or for exact data this multiple of its floor.
_ROUNDING_SHARE = 1e-8
_ROUNDING_FLOORS = 1e4
_EPSILON = float(np.finfo(float).eps)

_BLOCK = 256  # The program runs on so many rows at once.


class LeastSquares(NamedTuple):
    """The rows to which a program is fitted, and the bounds of its unknowns."""

    slots: Array  # It says which unknown each constant of the program is.
    x: Array  # The shape is (columns, rows).
    targets: Array  # The shape is (targets, rows).
    roots: Array  # These are the square roots of the targets' precisions.
    floor: float  # It is added to every error, so that no fit is rewarded for a smaller one.
    low: Array
    high: Array
    linear: Array  # It marks the unknowns in which the program is jointly linear.


def linear_unknowns(system: System, slots: Array, count: int) -> Array:
    """Return a mask of the `count` unknowns in which the system is jointly linear. They are chosen greedily."""
    uses = iter(slots.tolist())
    conflicts: set[tuple[int, int]] = set()
    for equation in system:
        _, own_conflicts = _unknowns_and_conflicts(equation, uses)
        conflicts |= own_conflicts
    linear = [False] * count
    for k in range(count):
        linear[k] = True
        if any(linear[a] and linear[b] for a, b in conflicts):
            linear[k] = False
    return np.array(linear, bool)


def _unknowns_and_conflicts(node: Expr, uses: Iterator[int]) -> tuple[set[int], set[tuple[int, int]]]:
    """Return the unknowns below a node, and the pairs of them in which it is not jointly linear.

    Two unknowns conflict if they are multiplied. One that stands within a function conflicts with itself.
    `uses` yields the unknown of each constant, from left to right.
    """
    if node.op == CONSTANT:
        return {next(uses)}, set()
    unknowns: set[int] = set()
    conflicts: set[tuple[int, int]] = set()
    for argument in node.args:
        if not argument.n_constants:
            continue
        own_unknowns, own_conflicts = _unknowns_and_conflicts(argument, uses)
        conflicts |= own_conflicts
        if node.op == MUL:
            conflicts.update(product(unknowns, own_unknowns))
        unknowns |= own_unknowns
    if node.op not in (ADD, MUL):
        conflicts.update((k, k) for k in unknowns)
    return unknowns, conflicts


class _Space(NamedTuple):
    """The working space of the descents. For few rows, making these arrays anew would take most of the time."""

    values: Array  # (instructions,): the program's values at the present point
    owner: Array  # (instructions,): the target of each instruction
    block: Array  # (columns, rows of a block)
    registers: Array  # (instructions, rows of a block)
    adjoints: Array  # like `registers`
    columns: Array  # (unknowns + 1, targets × rows): [J r]ᵀ
    normal: Array  # (unknowns + 1, unknowns + 1): the normal equations at the trial
    best_normal: Array  # those at the best point
    matrices: Array  # (2, unknowns + 1, unknowns + 1), for one step
    vectors: Array  # (4, unknowns), for one step
    trial: Array  # (unknowns,)


@in_place
def _set_normal_equations(program: Program, problem: LeastSquares, space: _Space) -> None:
    """Set the normal equations at the trial. A derivative that is undefined or huge counts as zero."""
    n = len(space.trial)
    n_rows = problem.targets.shape[1]
    size = space.block.shape[1]
    for k in range(len(program.free)):
        space.values[program.free[k]] = space.trial[problem.slots[k]]
    for start in range(0, n_rows, size):
        first = min(start, n_rows - size)  # The last block overlaps the one before it.
        for i in range(len(space.block)):
            copy(problem.x[i, first : first + size], space.block[i])
        forward(program.code, space.values, space.block, space.registers)
        backward(program.code, program.outputs, space.registers, space.adjoints)

        for i in range(len(program.outputs)):
            roots = problem.roots[i, first : first + size]
            place = slice(i * n_rows + first, i * n_rows + first + size)
            residuals = space.columns[n, place]
            for j in range(size):
                residuals[j] = (
                    problem.targets[i, first + j] - space.registers[program.outputs[i], j]
                ) * roots[j]
            for unknown in range(n):
                _set_derivatives(
                    program, problem.slots, space, i, unknown, roots, space.columns[unknown, place]
                )
    set_gram(space.columns, space.normal)


@inlined
def _set_derivatives(
    program: Program, slots: Array, space: _Space, target: int, unknown: int, roots: Array, out: Array
) -> None:
    """Set `out` to the weighted derivatives of one target by one unknown, which are summed over all its uses."""
    for j in range(len(out)):
        out[j] = 0.0
    for k in range(len(slots)):
        register = program.free[k]
        if slots[k] == unknown and space.owner[register] == target:
            for j in range(len(out)):
                out[j] += space.adjoints[register, j]
    for j in range(len(out)):
        weighted = out[j] * roots[j]
        out[j] = weighted if abs(weighted) < 1e150 else 0.0


@in_place
def _squared_rounding(program: Program, problem: LeastSquares, space: _Space) -> float:
    """Return about how much of the squared error is rounding, as the last block of the program's last run shows.

    A sum is rounded in proportion to its terms, and its adjoint carries that to the output.
    """
    n_rows = problem.targets.shape[1]
    size = space.block.shape[1]
    total = 0.0
    for i in range(len(program.code)):
        if program.code[i, 0] == ADD:
            term = program.code[i, 1]
            target = space.owner[i]
            for j in range(size):
                change = (
                    space.registers[term, j] * space.adjoints[i, j] * problem.roots[target, n_rows - size + j]
                )
                total += change**2 if abs(change) < np.inf else 0.0
    return _EPSILON**2 * total * n_rows / size


@inlined
def _first_to_reach_bound(point: Array, step: Array, low: Array, high: Array) -> tuple[int, float]:
    """Return the unknown that a `step` takes to its bound first, or -1, and the part of the step that gets there."""
    first = -1
    least = 1.0
    for k in range(len(point)):
        if step[k] == 0:
            continue
        bound = low[k] if step[k] < 0 else high[k]
        part = (bound - point[k]) / step[k]
        if part < least:
            first = k
            least = part
    return first, least


@in_place
def _take_step(normal: Array, problem: LeastSquares, space: _Space, damping: float) -> None:
    """Move the trial by one damped step. With an infinite `damping`, only the linear unknowns move.

    An unknown that the step would take past its bound is held there, and the others make up for it.
    """
    point = space.trial
    n = len(point)
    gram = space.matrices[0]
    dampings = space.vectors[0]
    right = space.vectors[1]
    step = space.vectors[2]
    held_step = space.vectors[3]
    # An unknown is held by a 0 on the diagonal, for which the solve leaves it alone.
    for k in range(n):
        copy(normal[k], gram[k])
        held_step[k] = 0.0
        dampings[k] = _LINEAR_DAMPING
        if problem.linear[k]:
            continue
        if damping == np.inf:
            gram[k, k] = 0.0
        else:
            dampings[k] = damping

    for _ in range(n + 1):
        for k in range(n):
            right[k] = normal[n, k] - inner(held_step, normal[k])
        damped_solve_into(gram, right, dampings, space.matrices[1], step)
        blocked, part = _first_to_reach_bound(point, step, problem.low, problem.high)
        if blocked < 0:
            break
        approach = 1.0 if problem.linear[blocked] else _APPROACH_TO_BOUND
        held_step[blocked] = part * step[blocked] * approach
        gram[blocked, blocked] = 0.0

    for k in range(n):
        moved = point[k] + held_step[k] + step[k]
        point[k] = min(max(moved, problem.low[k]), problem.high[k])


@inlined
def _project(program: Program, problem: LeastSquares, space: _Space) -> None:
    """Solve for the linear unknowns of the trial, and set the normal equations there."""
    point = space.trial
    is_solved = True
    for k in range(len(point)):
        if problem.linear[k]:
            # The solution is a step from zero. In a step from a large value, digits would cancel.
            point[k] = min(max(0.0, problem.low[k]), problem.high[k])
            is_solved = False
    if not is_solved:
        _set_normal_equations(program, problem, space)
        _take_step(space.normal, problem, space, np.inf)
    _set_normal_equations(program, problem, space)


@inlined
def _descend(
    program: Program, problem: LeastSquares, space: _Space, best: Array, iterations: int, tolerance: float
) -> float:
    """Overwrite the start `best` with the optimum that it leads to, and return the error there."""
    n = len(best)
    trial = space.trial
    copy(best, trial)
    lowest = np.inf
    damping = _FIRST_DAMPING
    for _ in range(1 + iterations):
        _project(program, problem, space)
        error = space.normal[n, n]
        # Where huge terms cancel, their rounding errors could fit the noise better than the formula itself does.
        allowed_rounding = _ROUNDING_SHARE * error + _ROUNDING_FLOORS * problem.floor
        if error < lowest and _squared_rounding(program, problem, space) > allowed_rounding:
            error = np.inf
        ratio = (lowest + problem.floor) / (error + problem.floor)
        gain = 0.5 * problem.targets.size * np.log(ratio)
        if gain > 0:
            copy(trial, best)
            for k in range(n + 1):
                copy(space.normal[k], space.best_normal[k])
            lowest = error
        has_converged = abs(gain) < tolerance and damping < _LIGHT_DAMPING
        if has_converged or lowest == np.inf or damping > _LAST_DAMPING:
            break
        if gain > 0:
            damping /= _DAMPING_DECREASE
        else:
            damping = max(damping * _DAMPING_INCREASE, _LEAST_DAMPING_AFTER_REJECTION)
        copy(best, trial)
        _take_step(space.best_normal, problem, space, damping)
    return lowest


@kernel
def descend_each(
    program: Program, problem: LeastSquares, starts: Array, iterations: int, tolerance: float
) -> Array:
    """Overwrite each row of `starts` with the optimum that it leads to, and return their errors.

    A descent ends once a step gains less than `tolerance` nats. Without `iterations`, only the linear unknowns move.
    """
    n = starts.shape[1]
    size = min(_BLOCK, problem.x.shape[1])
    space = _Space(
        program.values.copy(),
        owners(program),
        np.empty((len(problem.x), size)),
        np.empty((len(program.code), size)),
        np.empty((len(program.code), size)),
        np.empty((n + 1, problem.targets.size)),
        np.empty((n + 1, n + 1)),
        np.empty((n + 1, n + 1)),
        np.empty((2, n + 1, n + 1)),
        np.empty((4, n)),
        np.empty(n),
    )
    errors = np.empty(len(starts))
    for k in range(len(starts)):
        errors[k] = _descend(program, problem, space, starts[k], iterations, tolerance)
    return errors
