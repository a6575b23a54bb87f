"""The compiled core of multiple shooting. Short segments of all runs are integrated side by side.

The unknowns are the constants and the start of every segment. The gap between one segment's end and
the next one's start is one more residual, so the normal equations are banded, with a dense border.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.program import Program
from skodesr._fitting.bending import couplings, stepped
from skodesr._fitting.initial import chained, initial_states
from skodesr._fitting.linalg import FIRST_DAMPING, damped_solve, inner, next_damping
from skodesr._fitting.steppers import explicit_sweep, implicit_sweep


class Segments(NamedTuple):
    sizes: Array  # (steps, segments): each step's length, zero after the end of a run
    targets: Array  # (steps + 1, states, segments)
    weights: Array  # like targets: one over the standard deviation, zero where nothing was observed
    links: Array  # (states, segments): the weight of the gap to the next segment, zero at the end of a run
    inputs: Array  # (steps + 1, inputs, segments), linear within a step
    firsts: Array  # (runs,): the first segment of each run


class StartPrior(NamedTuple):
    """The normal distribution of the offset at each run's first node. A weight of 0 is a flat prior."""

    centres: Array  # (states,)
    weights: Array  # (states,): one over the standard deviation


class Programs(NamedTuple):
    """The constants of the start formulas follow those of the rates."""

    rates: Program
    start_formulas: Program  # one for each state, or none at all


class Freedom(NamedTuple):
    """How the constants of a program may move. With no rows at all, they move freely."""

    ties: Array  # (constants, directions): the only directions
    limits: Array  # (constants, 2)
    unknowns: Array  # (constants,): which one each is
    coupled: Array  # as `couplings` gives it

    @classmethod
    def of(cls, program: Program, slots: Array, directions: Array, limits: Array) -> "Freedom":
        """Constant k is the unknown `slots[k]`, and the first ones stand in the `program`.

        The `directions` and `limits` are those of the unknowns.
        """
        uses = np.eye(len(directions))[slots[: len(program.free)]]
        coupled = uses.T @ couplings(program) @ uses > 0
        moved = (directions != 0).astype(int)
        coupled[moved @ moved.sum(axis=0) != 1] = False  # or a step that bends would break a tie
        return cls(directions[slots].copy(), limits[slots].copy(), slots, coupled[np.ix_(slots, slots)])


FREE = Freedom(np.zeros((0, 0)), np.zeros((0, 2)), np.zeros(0, np.int64), np.zeros((0, 0), bool))
# Of the way to a bound of zero, at which a constant would silence those that it multiplies.
_TOWARD_ZERO = 0.9


@kernel
def _normal_equations(
    segments: Segments, prior: StartPrior, starts: Array, states: Array, slopes: Array
) -> tuple[Array, Array, Array, Array]:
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
    for j in segments.firsts:
        for i in range(n):
            residual = prior.weights[i] * (prior.centres[i] - starts[i, j])
            errors[i] += residual**2
            corner[n_free, n_free] += residual**2
            band[j * n + i, 0] += prior.weights[i] ** 2
            border[j * n + i, n_free] += prior.weights[i] * residual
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


def eliminated(
    segments: Segments, prior: StartPrior, starts: Array, states: Array, slopes: Array
) -> tuple[Array, Array]:
    """The Cholesky factor of the starts' precision, as a band; and the normal equations of the constants alone,
    with their right-hand side as the last column.
    """
    _, band, border, corner = _normal_equations(segments, prior, starts, states, slopes)
    _eliminate_starts(band, border, corner)
    return band, np.tril(corner) + np.tril(corner, -1).T


@kernel
def _step(corner: Array, freedom: Freedom, constants: Array, damping: float) -> Array:
    """The damped step of the constants. A direction that would pass a bound stops there, and the others adapt."""
    ties, (n, k) = freedom.ties, freedom.ties.shape
    if n == 0:
        return damped_solve(corner, corner[-1], np.full(len(corner) - 1, damping))
    gram, right, room = np.zeros((k, k)), np.zeros(k), np.empty((n, 2))
    lowest, highest = np.full(k, -np.inf), np.full(k, np.inf)
    for a in range(n):
        for side in range(2):
            limit = freedom.limits[a, side]
            room[a, side] = max((2 * side - 1) * (limit - constants[a]), 0.0) * (
                _TOWARD_ZERO if limit == 0 else 1
            )
        for p in range(k):
            if ties[a, p]:
                right[p] += ties[a, p] * corner[-1, a]
                lowest[p] = max(lowest[p], -room[a, int(ties[a, p] < 0)] / abs(ties[a, p]))
                highest[p] = min(highest[p], room[a, int(ties[a, p] > 0)] / abs(ties[a, p]))
                for b in range(n):
                    for q in range(k):
                        gram[p, q] += ties[a, p] * corner[max(a, b), min(a, b)] * ties[b, q]
    dampings, held, reduced = np.full(k, damping), np.zeros(k), np.zeros(k)
    for _ in range(k + 1):
        reduced, stopped = damped_solve(gram, right, dampings), False
        for p in range(k):
            if dampings[p] < np.inf and not lowest[p] <= reduced[p] <= highest[p]:
                held[p], dampings[p], stopped = min(max(reduced[p], lowest[p]), highest[p]), np.inf, True
                for q in range(k):
                    right[q] -= gram[q, p] * held[p]
        if not stopped:
            break
    step, share = np.empty(n), 1.0
    for a in range(n):
        step[a] = inner(ties[a], reduced) + inner(ties[a], held)
        if abs(step[a]) > room[a, int(step[a] > 0)]:  # several directions may push one constant
            share = min(share, room[a, int(step[a] > 0)] / abs(step[a]))
    for a in range(n):
        step[a] *= share
    return step


@kernel
def _gain(corner: Array, step: Array) -> float:
    """By how much a step lowers the error, to second order."""
    gain = 0.0
    for a in range(len(step)):
        gain += step[a] * (2 * corner[-1, a] - corner[a, a] * step[a] - 2 * inner(step[:a], corner[a]))
    return gain


@kernel
def with_values(program: Program, constants: Array, first: int) -> Program:
    """With the `constants` from `first` on as its own."""
    values = program.values.copy()
    for k in range(len(program.free)):
        values[program.free[k]] = constants[first + k]
    return Program(program.code, values, program.outputs, program.free)


@kernel
def compiled_sweep(
    programs: Programs, constants: Array, segments: Segments, starts: Array, newton: float | None
) -> tuple[Array, Array]:
    """The states at the nodes, and their sensitivities by the `starts` and then by the `constants`."""
    rates = with_values(programs.rates, constants, 0)
    has_formulas = len(programs.start_formulas.outputs) > 0
    jacobian = np.zeros((0, 0, 0))
    if has_formulas:
        formulas = with_values(programs.start_formulas, constants, len(rates.free))
        starts, jacobian = initial_states(formulas, starts, segments.inputs, segments.firsts)
    if newton is None:  # Numba compiles only the branch that is taken.
        states, sensitivities = explicit_sweep(rates, segments.sizes, starts, segments.inputs)
    else:
        states, sensitivities = implicit_sweep(rates, segments.sizes, starts, segments.inputs, newton)
    if has_formulas:
        sensitivities = chained(sensitivities, jacobian, segments.firsts)
    return states, sensitivities


@kernel
def descend(
    programs: Programs,
    constants: Array,
    segments: Segments,
    prior: StartPrior,
    starts: Array,
    freedom: Freedom,
    iterations: int,
    hopeless: float,
    tolerance: float,
    newton: float | None,
    sweeper: Callable[[Array, Array], tuple[Array, Array]] | None,
) -> tuple[Array, Array, Array, Array, float]:
    """Levenberg-Marquardt. Returns the constants, the starts, the states, the squared error of each state, and the
    half log determinant of the starts' precision.

    It ends when less than `tolerance` is left to gain, or when an error below `hopeless` is out of reach.
    A `sweeper` replaces the compiled sweeps, and then this must run as plain Python.
    """
    best = (constants, starts, np.zeros((0, 0, 0)), np.full(len(starts), np.inf), 0.0)
    band = border = corner = np.zeros((0, 0))
    coupled, unknowns = freedom.coupled, freedom.unknowns
    if not len(unknowns):
        coupled, unknowns = couplings(programs.rates), np.arange(len(constants))
    trial, trial_starts, merit, damping, share = constants, starts, np.inf, FIRST_DAMPING, 1.0
    for iteration in range(iterations):
        if sweeper is None:
            states, slopes = compiled_sweep(programs, trial, segments, trial_starts, newton)
        else:
            states, slopes = sweeper(trial, trial_starts)
        errors, new_band, new_border, new_corner = _normal_equations(
            segments, prior, trial_starts, states, slopes
        )
        _eliminate_starts(new_band, new_border, new_corner)
        total, closed = errors.sum(), max(new_corner[-1, -1], 0.0)
        log_determinant = -np.log(new_band[:, 0]).sum()
        if total < best[3].sum() and np.isfinite(log_determinant):
            best = (trial, trial_starts, states, errors, log_determinant)
        # A good step opens small gaps, which the next step closes. Judging steps mostly by the error that
        # remains once they are closed keeps the fit from crawling.
        # A dose that moves into another segment opens a wide one.
        counted = total if sweeper is None else min(total, 3 * closed)
        new_merit = 0.97 * closed + 0.03 * counted if np.isfinite(new_corner.sum()) else np.inf
        accepted, gained = new_merit < merit, merit - new_merit
        if accepted:
            constants, starts, merit, share = trial, trial_starts, new_merit, min(1.0, 2 * share)
            band, border, corner = new_band, new_border, new_corner
            reachable = closed - _gain(corner, _step(corner, freedom, constants, 1e-9))
            if total - reachable < tolerance or (gained < 0.3 * tolerance and total - closed < tolerance):
                break
            if iteration >= 1 and reachable - 0.3 * (total - reachable) > hopeless:
                break
        elif merit == np.inf or share < 0.02:
            break
        else:
            share *= 0.6
        damping = next_damping(damping, accepted)
        step = _step(corner, freedom, constants, damping)
        trial = stepped(constants, share * step, coupled, unknowns, corner, 0)
        for k in range(len(freedom.limits)):
            if not freedom.limits[k, 0] <= trial[k] <= freedom.limits[k, 1]:  # as a bent step may be
                trial[k] = constants[k] + share * step[k]
        trial_starts = _moved_starts(band, border, step, starts, share)
    return best
