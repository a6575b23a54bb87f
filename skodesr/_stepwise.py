"""Stepwise regression: the error and the coefficients of a subset of columns, and the gain of each further column.

Let Q be an orthonormal basis of the subset's columns, and r = y - QQᵀy the residual of the target y. Then the error
is |r|². A further column c of length 1 has the squared length 1 - |Qᵀc|² outside the subset's span, and adding it
lowers the error by

    gain = (cᵀr)² / (1 - |Qᵀc|²)

So one pass over the columns scores them all. Adding a column is one step of the Gram-Schmidt process.

A problem that is given by its normal equations G β = b gets its columns from a square root. With G = V Λ Vᵀ, the
matrix X = Λ^½ Vᵀ and the target y = Λ^-½ Vᵀ b have XᵀX = G and Xᵀy = b. So every subset has the same coefficients
as in the problem itself, and the same error up to a constant.

The arrays here store each column as a row.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, kernel

# By default, a column lies within a span if less than this share of its squared length is outside it.
_TOLERANCE = 1e-10


class Design(NamedTuple):
    """A linear least-squares problem, whose columns are scaled to length 1. A column may also be zero."""

    columns: Array  # (columns, rows)
    target: Array  # (rows,)
    scales: Array  # Each column was multiplied by this.
    rest: float = 0.0  # This part of the error lies outside the rows, so no column can remove it.

    @classmethod
    def of_unit_columns(cls, columns: Array, target: Array) -> Design:
        """Return the problem with columns that are already scaled. They are not copied."""
        return cls(columns, target, np.ones(len(columns)))

    @classmethod
    def of_columns(cls, columns: Array, target: Array, negligible: float = 0.0) -> Design:
        """Return the problem with columns of any length. One whose squared length is `negligible` counts as zero."""
        scales = _scales(np.einsum("ij,ij->i", columns, columns), negligible)
        return cls(columns * scales[:, None], target, scales)

    @classmethod
    def of_normal_equations(cls, gram: Array, right: Array, ridge: float, total: float = 0.0) -> Design:
        """Return the problem with the finite normal equations `gram` β = `right`, and the error `total` at β = 0.

        `ridge` is added to the diagonal after the scaling, so that no column depends on the others.
        """
        scales = _scales(gram.diagonal(), 0.0)
        eigenvalues, eigenvectors = np.linalg.eigh(gram * scales * scales[:, None])
        # Rounding can leave an eigenvalue a little below zero.
        roots = np.sqrt(np.maximum(eigenvalues, 0.0) + ridge)
        target = (right * scales) @ eigenvectors / roots
        return cls(eigenvectors * roots, target, scales, rest=total - float(target @ target))


def _scales(squared_lengths: Array, negligible: float) -> Array:
    """Return the factors that give columns the length 1, and 0 for the negligible ones."""
    scales = np.zeros(len(squared_lengths))
    counts = squared_lengths > negligible
    scales[counts] = 1 / np.sqrt(squared_lengths[counts])
    return scales


class Subsets(NamedTuple):
    """The least-squares fits of any number of subsets of a design's columns, which all have the same size."""

    design: Design
    chosen: Array  # (subsets, size): the indices of the columns
    bases: Array  # (subsets, size, rows): an orthonormal basis of each subset's span
    residuals: Array  # (subsets, rows)
    outside: Array  # (subsets, columns): the squared length of each column outside each span

    @classmethod
    def empty(cls, design: Design) -> Subsets:
        """Return the one subset without columns."""
        n_columns, n_rows = design.columns.shape
        return cls(
            design,
            chosen=np.zeros((1, 0), int),
            bases=np.zeros((1, 0, n_rows)),
            residuals=design.target[None],
            outside=np.ones((1, n_columns)),
        )

    @classmethod
    def of(cls, design: Design, subsets: Sequence[Sequence[int]]) -> Subsets:
        """Return the fits of these subsets, by QR decomposition. The columns of each must be independent."""
        chosen = np.array(subsets, int)
        matrices = design.columns[chosen].transpose(0, 2, 1)
        orthonormal, _ = np.linalg.qr(matrices)
        bases = orthonormal.transpose(0, 2, 1)
        fitted = np.einsum("bk,bkr->br", bases @ design.target, bases)
        inside = ((bases @ design.columns.T) ** 2).sum(axis=1)
        return cls(design, chosen, bases, residuals=design.target - fitted, outside=1 - inside)

    def extended(self, parents: Array | list[int], added: Array | list[int]) -> Subsets:
        """Return the fit of each of the subsets `parents` with the matching one of the columns `added`."""
        columns = self.design.columns
        bases = self.bases[parents]
        directions = columns[added]
        coordinates = np.einsum("bkr,br->bk", bases, directions)
        directions -= np.einsum("bkr,bk->br", bases, coordinates)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300

        residuals = self.residuals[parents]
        residuals -= directions * (directions * residuals).sum(axis=1, keepdims=True)
        outside = self.outside[parents]
        overlaps = directions @ columns.T
        outside -= np.square(overlaps, out=overlaps)
        return Subsets(
            self.design,
            chosen=np.column_stack([self.chosen[parents], added]),
            bases=np.concatenate([bases, directions[:, None]], axis=1),
            residuals=residuals,
            outside=outside,
        )

    def errors(self) -> Array:
        """Return the squared error of each subset."""
        return np.asarray(self.design.rest + self._squared_residuals())

    def coefficients(self) -> Array:
        """Return the coefficients of each subset's columns, as those were before scaling, in the order of `chosen`."""
        design = self.design
        triangles = self.bases @ design.columns[self.chosen].transpose(0, 2, 1)
        coordinates = self.bases @ design.target
        solutions = np.linalg.solve(triangles, coordinates[..., None])
        return np.asarray(solutions[..., 0] * design.scales[self.chosen])

    def errors_with_each(self, tolerance: float = _TOLERANCE) -> Array:
        """Return the error of each subset with each further column, in the shape `(subsets, columns)`.

        It is infinite for a column with less than `tolerance` of its squared length outside the subset's span.
        """
        overlaps = self.residuals @ self.design.columns.T
        return _errors_with_each(
            self._squared_residuals(), overlaps, self.outside, self.design.rest, tolerance
        )

    def gains(self, tolerance: float = _TOLERANCE) -> Array:
        """Return how much each further column lowers each subset's error. One within the span gains nothing."""
        gains = self.errors()[:, None] - self.errors_with_each(tolerance)
        return np.asarray(np.maximum(gains, 0.0))

    def _squared_residuals(self) -> Array:
        return np.asarray((self.residuals**2).sum(axis=1))


@kernel
def _errors_with_each(
    squares: Array, overlaps: Array, outside: Array, rest: float, tolerance: float
) -> Array:
    """Return the errors in the memory of `overlaps`, which holds cᵀr. `squares` holds |r|²."""
    least = 0.0  # A smaller difference would be rounding. Numba takes long to compile an array's own `max`.
    for square in squares:
        least = max(least, 1e-14 * square)
    for i in range(len(squares)):
        for j in range(overlaps.shape[1]):
            gain = overlaps[i, j] ** 2 / outside[i, j]
            error = rest + max(squares[i] - gain, least)
            overlaps[i, j] = error if outside[i, j] >= tolerance else np.inf
    return overlaps
