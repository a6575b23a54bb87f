"""A table as the fitter holds it, and its likelihoods as least squares."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array


class Rows(NamedTuple):
    """A table with all its targets. The last axis of every array runs over the rows."""

    x: Array  # The shape is (columns, rows).
    y: Array  # The shape is (targets, rows).
    weights: Array  # Each row has one weight, which must be positive in a fit.
    sigma: Array  # These are the known standard deviations of y, or NaN.
    groups: Array  # Each row has the number of its group, from 0; or -1 in a table without groups.
    # Where a value of y is only a limit, its side is 1 if the truth lies below it, and -1 if above. Other values have
    # the side 0. The array may be empty if no value is censored.
    sides: Array = np.zeros((0, 0))

    def taken(self, rows: Array | slice) -> Rows:
        """Return the table of the selected `rows`."""
        parts = []
        for part in self:
            if part.size:
                parts.append(np.ascontiguousarray(part[..., rows]))
            else:
                parts.append(part)
        return Rows(*parts)

    def shuffled(self, rng: np.random.Generator, merged: bool) -> tuple[Rows, Array]:
        """Return the rows of positive weight in random order, and the new index of each old row, or -1.

        If they are `merged`, equal rows become one with their summed weight, and the given order has no say.
        """
        kept = np.flatnonzero(self.weights > 0)
        # `distinct` indexes the kept rows that stay, and `stand_ins` says which of those stands for each kept row.
        distinct = np.arange(len(kept))
        stand_ins = distinct
        if merged:
            cells = np.vstack([self.x, self.y]).T[kept]
            _, distinct, stand_ins = np.unique(cells, return_index=True, return_inverse=True, axis=0)
        order = rng.permutation(len(distinct))

        new_indices = np.full(len(self.weights), -1)
        new_indices[kept] = np.argsort(order)[stand_ins.ravel()]
        weights = np.bincount(new_indices[kept], self.weights[kept])
        rows = self.taken(kept[distinct[order]])
        return rows._replace(weights=weights), new_indices


class Working(NamedTuple):
    """The likelihoods as weighted least squares, which `_model/likelihood.py` derives.

    Each array is `(targets, rows)`.
    """

    targets: Array
    precision: Array  # It is zero for an outlier.
    variances: Array  # These are the noise variances, as a `Likelihood` takes them.
