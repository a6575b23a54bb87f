"""A few points of a path at which every function of interest is, nearly, fixed by its values.

These *anchors* are the pivots of a pivoted Cholesky factorisation of the functions' Gram matrix (Harbrecht, Peters and
Schneider 2012). A form is then evaluated only at the anchors, so screening it does not slow with more data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from skodesr._compiled import Array
from skodesr._fitting.grid import Grid

# Given points (arguments, points), it returns two sets of values whose products span the functions of interest.
Span = Callable[[Array], tuple[Array, Array]]

_EXPLAINED = 1e-11  # The factorisation ends when no point has more than this share of its variance left.


class Anchors(NamedTuple):
    points: Array  # (arguments, anchors)
    runs: Array  # (anchors,): the run of each
    weights: Array  # (calls, nodes, segments, anchors): they give a function's value at every node

    @classmethod
    def of(cls, grid: Grid, points: Array, span: Span) -> "Anchors":
        """Return the anchors among `points` `(arguments, calls × segments × nodes)`, in their order along the runs."""
        n_nodes, n_segments = grid.times.shape
        n_arguments, n_points = points.shape
        # Functions of more arguments need more anchors, but beyond three arguments each adds fewer.
        most_anchors = min(64 + 32 * n_arguments, 96 + 20 * n_arguments, n_points)
        factor, pivots = _pivoted_cholesky(*span(points), most_anchors)

        order = np.argsort(pivots)
        chosen = pivots[order]
        weights = linalg.solve_triangular(factor[:, pivots], factor, check_finite=False)[order]
        weights = weights.reshape(len(chosen), -1, n_segments, n_nodes).transpose(1, 3, 2, 0)
        segments = chosen // n_nodes % n_segments
        return cls(
            points=np.ascontiguousarray(points[:, chosen]),
            runs=grid.run_of_segment[segments],
            weights=np.ascontiguousarray(weights),
        )


def _pivoted_cholesky(left: Array, right: Array, most_pivots: int) -> tuple[Array, Array]:
    """Return the factor `(pivots, points)` and the pivots of the Gram matrix of all products of two sets of functions.

    That matrix is the elementwise product of leftᵀ left and rightᵀ right. Only the pivots' columns are ever formed.
    """
    diagonal = (left**2).sum(axis=0) * (right**2).sum(axis=0)
    remaining = diagonal.copy()
    factor = np.zeros((most_pivots, len(diagonal)))
    pivots = []
    for k in range(most_pivots):
        pivot = int(np.argmax(remaining / diagonal))
        if remaining[pivot] < _EXPLAINED * diagonal[pivot]:
            break
        column = (left[:, pivot] @ left) * (right[:, pivot] @ right)
        explained = factor[:k, pivot] @ factor[:k]
        factor[k] = (column - explained) / np.sqrt(remaining[pivot])
        remaining -= factor[k] ** 2
        pivots.append(pivot)
    return factor[: len(pivots)], np.array(pivots, int)
