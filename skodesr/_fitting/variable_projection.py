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

from skodesr._compiled import Array, inlined, kernel
from skodesr._expressions.operators import ADD, CONSTANT, MUL
from skodesr._expressions.program import Program, copy, run_with_slopes
from skodesr._expressions.tree import Expr, System
from skodesr._fitting.linalg import damped_solve, gram_matrix, inner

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


@inlined
def _normal_equations(program: Program, problem: LeastSquares, point: Array) -> Array:
    """Return the normal equations at a `point`. A derivative that is undefined or huge counts as zero."""
    n = len(point)
    n_targets, n_rows = problem.targets.shape
    values, jacobian = run_with_slopes(program, problem.x, problem.slots, point.reshape(1, n))
    columns = np.empty((n + 1, n_targets * n_rows))
    for i in range(n_targets):
        first = i * n_rows
        for j in range(n_rows):
            residual = problem.targets[i, j] - values[0, i, j]
            columns[n, first + j] = residual * problem.roots[i, j]
        for k in range(n):
            for j in range(n_rows):
                derivative = jacobian[0, k, i, j] * problem.roots[i, j]
                columns[k, first + j] = derivative if abs(derivative) < 1e150 else 0.0
    return gram_matrix(columns)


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


@kernel
def _take_step(normal: Array, problem: LeastSquares, point: Array, damping: float) -> None:
    """Move the `point` in place by one damped step. With an infinite `damping`, only the linear unknowns move.

    An unknown that the step would take past its bound is held there, and the others make up for it.
    """
    n = len(point)
    dampings = np.full(n, _LINEAR_DAMPING)
    is_held = np.zeros(n, np.bool_)
    for k in range(n):
        if problem.linear[k]:
            continue
        if damping == np.inf:
            is_held[k] = True
        else:
            dampings[k] = damping

    gram = normal.copy()
    right = normal[n].copy()
    held_step = np.zeros(n)
    for _ in range(n + 1):
        for k in range(n):
            if is_held[k]:
                gram[k, k] = 0.0  # `damped_solve` leaves such an unknown alone.
            right[k] = normal[n, k] - inner(normal[k, :n], held_step)
        step = damped_solve(gram, right, dampings)
        blocked, part = _first_to_reach_bound(point, step, problem.low, problem.high)
        if blocked < 0:
            break
        approach = 1.0 if problem.linear[blocked] else _APPROACH_TO_BOUND
        held_step[blocked] = part * step[blocked] * approach
        is_held[blocked] = True

    for k in range(n):
        moved = point[k] + held_step[k] + step[k]
        point[k] = min(max(moved, problem.low[k]), problem.high[k])


@inlined
def _project(program: Program, problem: LeastSquares, point: Array) -> Array:
    """Solve in place for the linear unknowns of a `point`, and return the normal equations there."""
    is_solved = True
    for k in range(len(point)):
        if problem.linear[k]:
            # The solution is a step from zero. In a step from a large value, digits would cancel.
            point[k] = min(max(0.0, problem.low[k]), problem.high[k])
            is_solved = False
    # The loop runs at most twice. It lets `_normal_equations` stand in one place, since each use is compiled anew.
    while True:
        normal = _normal_equations(program, problem, point)
        if is_solved:
            return normal
        _take_step(normal, problem, point, np.inf)
        is_solved = True


@inlined
def _descend(
    program: Program, problem: LeastSquares, best: Array, iterations: int, tolerance: float
) -> float:
    """Overwrite the start `best` with the optimum that it leads to, and return the error there."""
    n = len(best)
    trial = best.copy()
    best_normal = np.zeros((n + 1, n + 1))
    lowest = np.inf
    damping = _FIRST_DAMPING
    for _ in range(1 + iterations):
        normal = _project(program, problem, trial)
        error = normal[n, n]
        ratio = (lowest + problem.floor) / (error + problem.floor)
        gain = 0.5 * problem.targets.size * np.log(ratio)
        if gain > 0:
            copy(trial, best)
            best_normal = normal
            lowest = error
        has_converged = abs(gain) < tolerance and damping < _LIGHT_DAMPING
        if has_converged or lowest == np.inf or damping > _LAST_DAMPING:
            break
        if gain > 0:
            damping /= _DAMPING_DECREASE
        else:
            damping = max(damping * _DAMPING_INCREASE, _LEAST_DAMPING_AFTER_REJECTION)
        copy(best, trial)
        _take_step(best_normal, problem, trial, damping)
    return lowest


@kernel
def descend_each(
    program: Program, problem: LeastSquares, starts: Array, iterations: int, tolerance: float
) -> Array:
    """Overwrite each row of `starts` with the optimum that it leads to, and return their errors.

    A descent ends once a step gains less than `tolerance` nats. Without `iterations`, only the linear unknowns move.
    """
    errors = np.empty(len(starts))
    for k in range(len(starts)):
        errors[k] = _descend(program, problem, starts[k], iterations, tolerance)
    return errors
