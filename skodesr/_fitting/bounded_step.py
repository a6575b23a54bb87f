"""A step of Levenberg-Marquardt for constants that are tied to each other, or that have bounds.

The step is a combination T y of the directions T that the ties allow, so its normal equations are Tᵀ A T y = Tᵀ b.
Bounds are met by an active set: a direction that would pass a bound is held there, and the others are solved anew.

Normal equations come as a lower triangle that holds A, with the right-hand side b as a last row.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel
from skodesr._expressions.program import Program
from skodesr._fitting.bending import couplings
from skodesr._fitting.linalg import damped_solve, inner

# One step goes only this share of the way to a bound of zero, since a constant of zero would silence those that it
# multiplies.
_TOWARD_ZERO = 0.9


class Freedom(NamedTuple):
    """How the constants of a program may move. With no rows at all, they move freely."""

    ties: Array  # (constants, directions): the only directions in which they move
    limits: Array  # (constants, 2): the lower and the upper bound
    unknowns: Array  # (constants,): which unknown each constant is
    coupled: Array  # (constants, constants): as `couplings` gives it

    @classmethod
    def of(cls, program: Program, slots: Array, directions: Array, limits: Array) -> "Freedom":
        """Return the freedom of the constants, from the `directions` and the `limits` of the unknowns.

        Constant k is the unknown `slots[k]`. The first constants are those of the `program`.
        """
        uses = np.eye(len(directions))[slots[: len(program.free)]]
        coupled = uses.T @ couplings(program) @ uses > 0

        # A step that bends would break a tie, so only an unknown with one direction all to itself may bend.
        moves = (directions != 0).astype(int)
        unknowns_per_direction = moves.sum(axis=0)
        is_tied = moves @ unknowns_per_direction != 1
        coupled[is_tied] = False
        return cls(directions[slots].copy(), limits[slots].copy(), slots, coupled[np.ix_(slots, slots)])


FREE = Freedom(np.zeros((0, 0)), np.zeros((0, 2)), np.zeros(0, np.int64), np.zeros((0, 0), bool))


@kernel
def bounded_step(normal: Array, freedom: Freedom, constants: Array, damping: float) -> Array:
    """Return the damped step of the `constants` that keeps to their ties and within their bounds."""
    ties = freedom.ties
    if len(ties) == 0:
        return damped_solve(normal, normal[-1], np.full(len(normal) - 1, damping))

    room_below = np.empty(len(ties))
    room_above = np.empty(len(ties))
    for a in range(len(ties)):
        lower = freedom.limits[a, 0]
        upper = freedom.limits[a, 1]
        room_below[a] = _room(constants[a] - lower, lower)
        room_above[a] = _room(upper - constants[a], upper)

    gram, right = _along_directions(normal, ties)
    lowest, highest = _ranges_of_directions(ties, room_below, room_above)
    solved, held = _solve_within(gram, right, lowest, highest, damping)
    step = np.empty(len(ties))
    for a in range(len(ties)):
        step[a] = inner(ties[a], solved) + inner(ties[a], held)
    _shorten(step, room_below, room_above)
    return step


@inlined
def _room(distance: float, bound: float) -> float:
    """Return how far a constant may move toward a `bound` that lies at that `distance`."""
    room = max(distance, 0.0)
    if bound == 0:
        room *= _TOWARD_ZERO
    return room


@inlined
def _along_directions(normal: Array, ties: Array) -> tuple[Array, Array]:
    """Return the matrix Tᵀ A T and the right-hand side Tᵀ b."""
    n_constants, n_directions = ties.shape
    gram = np.zeros((n_directions, n_directions))
    right = np.zeros(n_directions)
    for a in range(n_constants):
        for p in range(n_directions):
            if ties[a, p] == 0:
                continue
            right[p] += ties[a, p] * normal[-1, a]
            for b in range(n_constants):
                for q in range(n_directions):
                    gram[p, q] += ties[a, p] * normal[max(a, b), min(a, b)] * ties[b, q]
    return gram, right


@inlined
def _ranges_of_directions(ties: Array, room_below: Array, room_above: Array) -> tuple[Array, Array]:
    """Return the lowest and the highest multiple of each direction that, on its own, passes no bound."""
    n_constants, n_directions = ties.shape
    lowest = np.full(n_directions, -np.inf)
    highest = np.full(n_directions, np.inf)
    for a in range(n_constants):
        for p in range(n_directions):
            tie = ties[a, p]
            if tie > 0:
                lowest[p] = max(lowest[p], -room_below[a] / tie)
                highest[p] = min(highest[p], room_above[a] / tie)
            elif tie < 0:
                lowest[p] = max(lowest[p], room_above[a] / tie)
                highest[p] = min(highest[p], -room_below[a] / tie)
    return lowest, highest


@inlined
def _solve_within(
    gram: Array, right: Array, lowest: Array, highest: Array, damping: float
) -> tuple[Array, Array]:
    """Return the solution in two parts: that of the free directions, and that of those which are held at a bound.

    Infinite damping takes a held direction out of the equations, and its effect moves into `right`.
    """
    n_directions = len(right)
    dampings = np.full(n_directions, damping)
    solved = np.zeros(n_directions)
    held = np.zeros(n_directions)
    for _ in range(n_directions + 1):
        solved = damped_solve(gram, right, dampings)
        is_feasible = True
        for p in range(n_directions):
            if dampings[p] < np.inf and not lowest[p] <= solved[p] <= highest[p]:
                is_feasible = False
                held[p] = min(max(solved[p], lowest[p]), highest[p])
                dampings[p] = np.inf
                for q in range(n_directions):
                    right[q] -= gram[q, p] * held[p]
        if is_feasible:
            break
    return solved, held


@inlined
def _shorten(step: Array, room_below: Array, room_above: Array) -> None:
    """Scale the `step` down until it passes no bound, as it may where several directions push one constant."""
    fraction = 1.0
    for a in range(len(step)):
        if step[a] > room_above[a]:
            fraction = min(fraction, room_above[a] / step[a])
        elif -step[a] > room_below[a]:
            fraction = min(fraction, room_below[a] / -step[a])
    for a in range(len(step)):
        step[a] *= fraction


@in_place
def predicted_reduction(normal: Array, step: Array) -> float:
    """Return by how much a `step` δ lowers the squared error of the linearised model, which is 2 bᵀδ - δᵀ A δ."""
    reduction = 0.0
    for a in range(len(step)):
        off_diagonal = inner(step[:a], normal[a])
        reduction += step[a] * (2 * normal[-1, a] - normal[a, a] * step[a] - 2 * off_diagonal)
    return reduction
