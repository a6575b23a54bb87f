"""A table as the fitter holds it, and its likelihoods as least squares."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array


class Rows(NamedTuple):
    """A table with all its targets."""

    x: Array  # (columns, rows)
    y: Array  # (targets, rows)
    weights: Array  # (rows,), all positive
    sigma: Array  # like y: known standard deviations, else NaN
    groups: Array  # (rows,): the number of each one's, from 0; or -1 in a table without any
    # Like y, if any value is only a limit: 1 if the truth is below it, -1 above.
    sides: Array = np.zeros((0, 0))

    def taken(self, rows: Array | slice) -> Rows:
        return Rows(*(np.ascontiguousarray(part[..., rows]) if part.size else part for part in self))

    def shuffled(self, rng: np.random.Generator, merged: bool) -> tuple[Rows, Array]:
        """Those with a weight, in random order; and where each row went, or -1.

        If `merged`, the given order has no say, and equal rows become one with their summed weight.
        """
        places, kept = np.full(len(self.weights), -1), np.flatnonzero(self.weights > 0)
        firsts = inverse = np.arange(len(kept))
        if merged:
            _, firsts, inverse = np.unique(np.vstack([self.x, self.y]).T[kept], True, True, axis=0)
        order = rng.permutation(len(firsts))
        places[kept] = np.argsort(order)[inverse.ravel()]
        weights = np.bincount(places[kept], self.weights[kept])
        return self.taken(kept[firsts[order]])._replace(weights=weights), places


class Working(NamedTuple):
    """The likelihoods as least squares. Each is `(targets, rows)`, and an outlier has no precision."""

    targets: Array
    precision: Array
    variances: Array
