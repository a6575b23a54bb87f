"""The normal equations of multiple shooting, and their solution by a banded Cholesky factorisation.

The unknowns are the start s of every segment, and the constants c. A segment's residuals depend on its own start and
on the constants. The gap to the next segment is one more residual, which also depends on that segment's start. So with
the Jacobian J = (J_s, J_c) and the residuals r, the normal equations are banded, with a dense border:

    ⎡ J_sᵀ J_s   J_sᵀ J_c ⎤ ⎡ δs ⎤   ⎡ J_sᵀ r ⎤
    ⎣ J_cᵀ J_s   J_cᵀ J_c ⎦ ⎣ δc ⎦ = ⎣ J_cᵀ r ⎦

Eliminating δs leaves the Schur complement, which holds the equations of δc alone. Back substitution then gives δs.
The work grows only linearly with the number of segments.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel
from skodesr._fitting.linalg import inner

# These are added to the diagonal of the starts' equations, so that a start that nothing determines stays where it is.
RELATIVE_RIDGE = 1e-12
ABSOLUTE_RIDGE = 1e-6


class Segments(NamedTuple):
    """The steps and the weighted data of all segments. Each segment has a node before and after each step."""

    sizes: Array  # (steps, segments): each step's length, which is zero after the end of a run
    targets: Array  # (nodes, states, segments): the measured values
    weights: Array  # like `targets`: one over the standard deviation, or zero where nothing was observed
    links: Array  # (states, segments): the weight of the gap to the next segment, or zero at the end of a run
    inputs: Array  # (nodes, inputs, segments): they are linear within a step
    firsts: Array  # (runs,): the first segment of each run


class StartPrior(NamedTuple):
    """The normal distribution of the offset at each run's first node. A weight of 0 is a flat prior."""

    centres: Array  # (states,)
    weights: Array  # (states,): one over the standard deviation


class NormalEquations(NamedTuple):
    """The blocks of the symmetric matrix. The residuals count as a last column of J_c, which gives the right-hand side.

    The start of state i in segment j has the row `j * states + i`.
    """

    band: Array  # (starts, 2 × states): J_sᵀ J_s, with the entry k places left of the diagonal at [row, k]
    border: Array  # (starts, constants + 1): J_sᵀ J_c
    corner: Array  # (constants + 1, constants + 1): the lower triangle of J_cᵀ J_c


def eliminated(
    segments: Segments, prior: StartPrior, starts: Array, states: Array, sensitivities: Array
) -> tuple[Array, Array]:
    """Return the Cholesky factor of the starts' precision, and the normal equations of the constants alone.

    The factor is a band with its diagonal inverted. The last column of the equations is their right-hand side.
    """
    _, equations = normal_equations(segments, prior, starts, states, sensitivities)
    eliminate_starts(equations)
    lower = np.tril(equations.corner)
    upper = np.tril(equations.corner, -1).T
    return equations.band, lower + upper


@kernel
def normal_equations(
    segments: Segments, prior: StartPrior, starts: Array, states: Array, sensitivities: Array
) -> tuple[Array, NormalEquations]:
    """Return the squared error of each state, and the normal equations, from the result of a sweep."""
    _, n_states, n_unknowns, n_segments = sensitivities.shape
    n_columns = n_unknowns - n_states + 1
    errors = np.zeros(n_states)
    band = np.zeros((n_segments * n_states, 2 * n_states))
    border = np.zeros((n_segments * n_states, n_columns))
    corner = np.zeros((n_columns, n_columns))

    # The segments are the last axis of these two, so that the innermost loops vectorise.
    rows = np.empty((n_states, n_unknowns + 1, n_segments))
    blocks = np.zeros((n_states, n_unknowns + 1, n_segments))

    _add_values(segments, states, sensitivities, rows, errors, blocks, corner)

    # A gap is a residual at a segment's last node, whose target is the next segment's start.
    following = _following_starts(states)
    for i in range(n_states):
        _set_rows(rows[i], segments.links[i], following[i], states[-1, i], sensitivities[-1, i])
        errors[i] += _add_products(rows[i], blocks, corner)
    _add_following_starts(rows, segments.links, band, border)

    equations = NormalEquations(band, border, corner)
    _add_blocks(blocks, band, border)
    _add_prior(prior, starts, segments.firsts, errors, equations)
    return errors, equations


@in_place
def _add_values(
    segments: Segments,
    states: Array,
    sensitivities: Array,
    rows: Array,
    errors: Array,
    blocks: Array,
    corner: Array,
) -> None:
    """Add the residuals of all measured values to the sums. `rows` is working space."""
    for node in range(len(states)):
        for i in range(len(errors)):
            weights = segments.weights[node, i]
            # Hidden states, effects and the nodes between two points have no values.
            if inner(weights, weights) != 0:
                _set_rows(
                    rows[i], weights, segments.targets[node, i], states[node, i], sensitivities[node, i]
                )
                errors[i] += _add_products(rows[i], blocks, corner)


@in_place
def _set_rows(rows: Array, weights: Array, targets: Array, values: Array, sensitivities: Array) -> None:
    """Set `rows` `(unknowns + 1, segments)` to the weighted rows of (J, r), for one state at one node."""
    n_unknowns, n_segments = sensitivities.shape
    for unknown in range(n_unknowns):
        for j in range(n_segments):
            rows[unknown, j] = weights[j] * sensitivities[unknown, j]
    for j in range(n_segments):
        rows[n_unknowns, j] = weights[j] * (targets[j] - values[j])


@in_place
def _add_products(rows: Array, blocks: Array, corner: Array) -> float:
    """Add the outer product of each of the `rows` with itself to the sums, and return their squared error.

    The products with a segment's own start go to its part of the `blocks`. All segments share the `corner`.
    """
    n_states, width, n_segments = blocks.shape
    for a in range(n_states):
        for b in range(a, width):
            for j in range(n_segments):
                blocks[a, b, j] += rows[a, j] * rows[b, j]
    for a in range(len(corner)):
        for b in range(a + 1):
            corner[a, b] += inner(rows[n_states + a], rows[n_states + b])
    return inner(rows[-1], rows[-1])


@inlined
def _following_starts(states: Array) -> Array:
    """Return the states at the next segment's first node, `(states, segments)`. The last segment gets its own."""
    _, n_states, n_segments = states.shape
    following = np.empty((n_states, n_segments))
    for i in range(n_states):
        for j in range(n_segments):
            following[i, j] = states[0, i, min(j + 1, n_segments - 1)]
    return following


@inlined
def _add_following_starts(rows: Array, links: Array, band: Array, border: Array) -> None:
    """Add the products of the gaps' `rows` with their derivative by the next segment's start, which is -`links`."""
    n_states, n_segments = links.shape
    for i in range(n_states):
        for j in range(n_segments - 1):
            row = (j + 1) * n_states + i
            band[row, 0] += links[i, j] ** 2
            for a in range(n_states):
                band[row, n_states + i - a] -= links[i, j] * rows[i, a, j]
            for column in range(border.shape[1]):
                border[row, column] -= links[i, j] * rows[i, n_states + column, j]


@inlined
def _add_blocks(blocks: Array, band: Array, border: Array) -> None:
    """Add the products with each segment's own start to their places in the `band` and the `border`."""
    n_states, _, n_segments = blocks.shape
    for j in range(n_segments):
        first = j * n_states
        for a in range(n_states):
            for b in range(a, n_states):
                band[first + b, b - a] += blocks[a, b, j]
            for column in range(border.shape[1]):
                border[first + a, column] += blocks[a, n_states + column, j]


@inlined
def _add_prior(
    prior: StartPrior, starts: Array, firsts: Array, errors: Array, equations: NormalEquations
) -> None:
    """Add one residual for the distance of each run's start from the centre of the `prior`."""
    n_states = len(errors)
    for j in firsts:
        for i in range(n_states):
            row = j * n_states + i
            residual = prior.weights[i] * (prior.centres[i] - starts[i, j])
            errors[i] += residual**2
            equations.corner[-1, -1] += residual**2
            equations.band[row, 0] += prior.weights[i] ** 2
            equations.border[row, -1] += prior.weights[i] * residual


@in_place
def eliminate_starts(equations: NormalEquations) -> None:
    """Factorise the `equations` in place, which leaves those of the constants alone in the corner.

    The band becomes the Cholesky factor L, with its diagonal inverted, and the border is multiplied by L⁻¹. The last
    entry of the corner becomes the error that would remain after the best change of the starts alone.
    """
    band, border, corner = equations
    for row in range(len(band)):
        reach = min(row, band.shape[1] - 1)
        for k in range(reach, 0, -1):
            total = band[row, k]
            for m in range(k + 1, reach + 1):
                total -= band[row, m] * band[row - k, m - k]
            band[row, k] = total * band[row - k, 0]

        total = band[row, 0] * (1 + RELATIVE_RIDGE) + ABSOLUTE_RIDGE
        for k in range(1, reach + 1):
            total -= band[row, k] ** 2
            for column in range(border.shape[1]):
                border[row, column] -= band[row, k] * border[row - k, column]
        band[row, 0] = 1 / np.sqrt(total)

        for a in range(border.shape[1]):
            border[row, a] *= band[row, 0]
            for b in range(a + 1):
                corner[a, b] -= border[row, a] * border[row, b]


@kernel
def moved_starts(band: Array, border: Array, step: Array, starts: Array, fraction: float) -> Array:
    """Return the `starts` after a `fraction` of the change that goes with that `step` of the constants.

    This is back substitution in the `band` and the `border` that `eliminate_starts` leaves.
    """
    n_states = len(starts)
    change = np.empty(len(band))
    moved = starts.copy()
    for row in range(len(band) - 1, -1, -1):
        total = border[row, -1] - inner(step, border[row])
        for k in range(1, min(band.shape[1], len(band) - row)):
            total -= band[row + k, k] * change[row + k]
        change[row] = total * band[row, 0]
        moved[row % n_states, row // n_states] += fraction * change[row]
    return moved
