"""The compiled core of multiple shooting. Short segments of all runs are integrated side by side.

The unknowns are the constants and the start of every segment. The gap between one segment's end and
the next one's start is one more residual, so the normal equations are banded, with a dense border.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.program import Program, backward, copy, forward, owners
from skodesr._fitting.linalg import FIRST_DAMPING, damped_solve, inner, next_damping
from skodesr._fitting.steps import couplings, stepped


class Segments(NamedTuple):
    sizes: Array  # (steps, segments): each step's length, zero after the end of a run
    targets: Array  # (steps + 1, states, segments)
    weights: Array  # like targets: one over the standard deviation, zero where nothing was observed
    links: Array  # (states, segments): the weight of the gap to the next segment, zero at the end of a run
    inputs: Array  # (steps + 1, inputs, segments), linear within a step


@kernel
def sweep(program: Program, sizes: Array, starts: Array, inputs: Array) -> tuple[Array, Array]:
    """Classical Runge-Kutta steps from `starts` `(states, segments)`, and their exact derivatives.

    Returns the states `(steps + 1, states, segments)`, and their slopes by the starts and then by the
    constants, `(steps + 1, states, unknowns, segments)`.
    """
    code, owner = program.code, owners(program)
    (n, lanes), unknowns = starts.shape, len(starts) + len(program.free)
    states, slopes = np.empty((len(sizes) + 1, n, lanes)), np.empty((len(sizes) + 1, n, unknowns, lanes))
    registers, adjoints = np.empty((len(code), lanes)), np.empty((len(code), lanes))
    x = np.empty((n + inputs.shape[1], lanes))
    z, rate = np.zeros((n, unknowns, lanes)), np.empty((n, unknowns, lanes))
    jacobian, coupled = np.empty((n, n, lanes)), np.zeros((n, n), np.bool_)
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
            forward(code, program.values, x, registers)
            backward(code, program.outputs, registers, adjoints)
            jacobian.fill(0.0)
            rate.fill(0.0)
            for r in range(len(code)):
                if code[r, 0] == VARIABLE and code[r, 1] < n:
                    i, k = owner[r], code[r, 1]
                    coupled[i, k] = True
                    for j in range(lanes):
                        jacobian[i, k, j] += adjoints[r, j]
            for q, r in enumerate(program.free):
                copy(adjoints[r], rate[owner[r], n + q])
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
def _normal_equations(segments: Segments, states: Array, slopes: Array) -> tuple[Array, Array, Array, Array]:
    """The squared error of each state, and the band, border and corner of the normal equations.

    `band[row, k]` is the entry `k` places left of the diagonal. The right-hand side is the last column
    of the border and of the corner.
    """
    nodes, n, unknowns, lanes = slopes.shape
    n_free = unknowns - n
    errors, corner = np.zeros(n), np.zeros((n_free + 1, n_free + 1))
    band, border = np.zeros((lanes * n, 2 * n)), np.zeros((lanes * n, n_free + 1))
    local, rows = np.zeros((n, unknowns + 1, lanes)), np.zeros((unknowns + 1, lanes))
    for node in range(nodes + 1):  # the extra node holds the gaps
        for i in range(n):
            at = min(node, nodes - 1)
            weight = segments.weights[node, i] if node < nodes else segments.links[i]
            for j in range(lanes):
                goal = segments.targets[node, i, j] if node < nodes else states[0, i, min(j + 1, lanes - 1)]
                rows[unknowns, j] = weight[j] * (goal - states[at, i, j])
            for q in range(unknowns):
                for j in range(lanes):
                    rows[q, j] = weight[j] * slopes[at, i, q, j]
            errors[i] += inner(rows[unknowns], rows[unknowns])
            for a in range(n):
                for q in range(a, unknowns + 1):
                    for j in range(lanes):
                        local[a, q, j] += rows[a, j] * rows[q, j]
            for a in range(n_free + 1):
                for b in range(a + 1):
                    corner[a, b] += inner(rows[n + a], rows[n + b])
            for j in range(lanes - 1 if node == nodes else 0):
                row = (j + 1) * n + i
                band[row, 0] += weight[j] ** 2
                for a in range(n):
                    band[row, n + i - a] -= weight[j] * rows[a, j]
                for q in range(n_free + 1):
                    border[row, q] -= weight[j] * rows[n + q, j]
    for j in range(lanes):
        for a in range(n):
            for b in range(a, n):
                band[j * n + b, b - a] += local[a, b, j]
            for q in range(n_free + 1):
                border[j * n + a, q] += local[a, n + q, j]
    return errors, band, border, corner


@kernel
def _eliminate_starts(band: Array, border: Array, corner: Array) -> None:
    """Banded Cholesky in place, which leaves in `corner` the equations of the constants alone."""
    width = band.shape[1]
    for row in range(len(band)):
        reach = min(row, width - 1)
        for k in range(reach, 0, -1):
            total = band[row, k]
            for m in range(k + 1, reach + 1):
                total -= band[row, m] * band[row - k, m - k]
            band[row, k] = total * band[row - k, 0]
        total = band[row, 0] * (1 + 1e-12) + 1e-6  # a start that nothing determines stays where it is
        for k in range(1, reach + 1):
            total -= band[row, k] ** 2
            for q in range(border.shape[1]):
                border[row, q] -= band[row, k] * border[row - k, q]
        band[row, 0] = 1 / np.sqrt(total)  # the diagonal is kept inverted
        for a in range(border.shape[1]):
            border[row, a] *= band[row, 0]
            for b in range(a + 1):
                corner[a, b] -= border[row, a] * border[row, b]


@kernel
def _moved_starts(band: Array, border: Array, step: Array, starts: Array, share: float) -> Array:
    change, moved = np.empty(len(band)), starts.copy()
    for row in range(len(band) - 1, -1, -1):
        total = border[row, -1] - inner(step, border[row])
        for k in range(1, min(band.shape[1], len(band) - row)):
            total -= band[row + k, k] * change[row + k]
        change[row] = total * band[row, 0]
        moved[row % len(starts), row // len(starts)] += share * change[row]
    return moved


def information(program: Program, segments: Segments, starts: Array) -> Array:
    """The precision matrix of the constants, with the starts left free."""
    _, band, border, corner = _normal_equations(
        segments, *sweep(program, segments.sizes, starts, segments.inputs)
    )
    _eliminate_starts(band, border, corner)
    return np.asarray(np.tril(corner[:-1, :-1]) + np.tril(corner[:-1, :-1], -1).T)


@kernel
def _step(corner: Array, ties: Array, damping: float) -> Array:
    """The damped step of the constants, within the directions `ties` if there are fewer of those."""
    n, k = ties.shape
    if k >= n:
        return damped_solve(corner, corner[-1], np.full(len(corner) - 1, damping))
    gram, right = np.zeros((k, k)), np.zeros(k)
    for a in range(n):
        for p in range(k):
            right[p] += ties[a, p] * corner[-1, a]
            for b in range(n if ties[a, p] else 0):
                for q in range(k):
                    gram[p, q] += ties[a, p] * corner[max(a, b), min(a, b)] * ties[b, q]
    reduced, step = damped_solve(gram, right, np.full(k, damping)), np.empty(n)
    for a in range(n):
        step[a] = inner(ties[a], reduced)
    return step


@kernel
def descend(
    program: Program,
    segments: Segments,
    starts: Array,
    ties: Array,
    iterations: int,
    hopeless: float,
    tolerance: float,
) -> tuple[Array, Array, Array, float]:
    """Levenberg-Marquardt. Returns the constants, the states, the squared error of each state, and the
    log of how sharply the starts are determined.

    It ends when less than `tolerance` is left to gain, or when an error below `hopeless` is out of reach.
    """
    n_free = len(program.free)
    program = Program(program.code, program.values.copy(), program.outputs, program.free)
    constants = program.values[program.free]
    best = (constants, np.zeros((0, 0, 0)), np.full(len(starts), np.inf), 0.0)
    band = border = corner = np.zeros((0, 0))
    coupled = couplings(program)
    if ties.shape[1] < len(ties):  # which only straight steps keep
        coupled.fill(False)
    trial, trial_starts, merit, damping, share = constants, starts, np.inf, FIRST_DAMPING, 1.0
    for iteration in range(iterations):
        for k in range(n_free):
            program.values[program.free[k]] = trial[k]
        states, slopes = sweep(program, segments.sizes, trial_starts, segments.inputs)
        errors, new_band, new_border, new_corner = _normal_equations(segments, states, slopes)
        _eliminate_starts(new_band, new_border, new_corner)
        total, closed = errors.sum(), max(new_corner[-1, -1], 0.0)
        sharpness = -np.log(new_band[:, 0]).sum()
        if total < best[2].sum() and np.isfinite(sharpness):
            best = (trial, states, errors, sharpness)
        # A good step opens small gaps, which the next step closes. Judging steps mostly by the error that
        # remains once they are closed keeps the fit from crawling.
        new_merit = 0.97 * closed + 0.03 * total + 0 * new_corner.sum()
        accepted, gained = new_merit < merit, merit - new_merit
        if accepted:
            constants, starts, merit, share = trial, trial_starts, new_merit, min(1.0, 2 * share)
            band, border, corner = new_band, new_border, new_corner
            reachable = closed - inner(_step(corner, ties, 1e-9), corner[-1])
            if total - reachable < tolerance or (gained < 0.3 * tolerance and total - closed < tolerance):
                break
            if iteration >= 1 and reachable - 0.3 * (total - reachable) > hopeless:
                break
        elif merit == np.inf or share < 0.02:
            break
        else:
            share *= 0.6
        damping = next_damping(damping, accepted)
        step = _step(corner, ties, damping)
        trial = stepped(constants, share * step, coupled, corner, 0)
        trial_starts = _moved_starts(band, border, step, starts, share)
    return best
