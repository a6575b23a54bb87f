"""The noise on a table's target: how it grows, which rows are gross, and whether neighbours share their errors.

Noise of variance v (u² + m²) around the mean m is additive below the *floor* u, and relative above it. It is
nearly uniform in asinh(y / u), so that is where floors compare and where outliers are judged.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from skodesr._compiled import Array
from skodesr._fitting.whiteness import effective_share
from skodesr._model.likelihood import Student

_CLEARLY = 12.0  # nats by which a floor must beat additive noise
_JUDGED = 3000  # rows
_GROSS, _VISIBLE = 8.0, 0.05  # an outlier is so many deviations off, and that share of the target's range
_NEIGHBOURS, _LEAST_ROWS, _MOST = 10, 20, 0.1


class Weighting(NamedTuple):
    """How one target's rows count: less where its noise grows with it, and not at all if they are gross."""

    floor: float
    sizes: Array  # of the target, as far as they are known
    outliers: Array

    @classmethod
    def plain(cls, y: Array) -> "Weighting":
        return cls(np.inf, y, np.zeros(len(y), bool))

    def head(self, count: int) -> "Weighting":
        return Weighting(self.floor, self.sizes[:count], self.outliers[:count])

    @property
    def shape(self) -> Array:
        """The variance, up to a factor."""
        return np.minimum(shape_of(self.sizes, self.floor), 1e250)

    def around(self, y: Array, mean: Array, weights: Array, lead: float = _CLEARLY) -> "Weighting":
        kept = ~self.outliers & (weights > 0)
        return Weighting(relative_floor(y[kept], mean[kept], weights[kept], lead), mean, self.outliers)

    def gross(self, x: Array, y: Array, mean: Array, weights: Array) -> Array:
        level = levelled(y, self.floor)
        return gross(x, level, np.sqrt(weights) * (level - levelled(mean, self.floor)))


def levelled(y: Array, floor: float) -> Array:
    return y if floor == np.inf else np.asarray(np.arcsinh(y / floor))


def shape_of(mean: Array, floor: float) -> Array:
    return np.asarray(1 + (mean / floor) ** 2)


def relative_floor(y: Array, mean: Array, weights: Array, lead: float = _CLEARLY) -> float:
    """The likeliest floor under heavy tails. It is infinite unless it beats additive noise by that `lead`."""
    y, mean, weights = y[:_JUDGED], mean[:_JUDGED], weights[:_JUDGED]
    if not np.isfinite(mean).all() or not y.any() or np.array_equal(y, mean):
        return np.inf
    robust, (low, high) = Student(), np.quantile(np.abs(y[y != 0]), [0.02, 0.9])

    def misfit(floor: float) -> float:
        errors = (levelled(y, floor) - levelled(mean, floor)) * (floor if floor < np.inf else 1.0) / high
        variance = robust.level(errors, 0 * errors, weights) / weights
        spread = np.log(variance * shape_of(y, floor)).sum()
        return 0.5 * (robust.deviance(errors, 0 * errors, variance) + spread) + lead * (floor < np.inf)

    return float(min([np.inf, *np.geomspace(low / 3, 2 * high, 12)], key=misfit))


def gross(x: Array, y: Array, residuals: Array) -> Array:
    """The rows whose residuals stand far out from all, and from those of their neighbours in `x`.

    Too many are a feature of the data. Rows past the first few thousand follow the verdict on those.
    """
    if len(y) < _LEAST_ROWS or not np.isfinite(residuals).all():
        return np.zeros(len(y), bool)
    sizes, visible = np.abs(residuals - np.median(residuals)), _VISIBLE * np.ptp(np.quantile(y, [0.1, 0.9]))
    if not visible or not (found := sizes > max(0.5 * _GROSS * np.median(sizes), visible)).any():
        return np.zeros(len(y), bool)
    places, head = rankdata(x[:, :_JUDGED], axis=1).T, residuals[:_JUDGED]
    around = head[KDTree(places).query(places, k=_NEIGHBOURS + 1)[1]]
    centres = np.median(around, axis=1)
    spreads = np.quantile(np.abs(around - centres[:, None]), 0.7, axis=1)
    isolated = np.abs(head - centres) > _GROSS * np.maximum(spreads, np.median(spreads))
    far = sizes > max(_GROSS * 1.5 * np.median(sizes), visible)
    found[_JUDGED:] = far[_JUDGED:] & (isolated[far[:_JUDGED]].sum() >= 0.8 * far[:_JUDGED].sum())
    found[:_JUDGED] &= isolated
    for order in (np.argsort(sign * column) for column in x for sign in (1, -1)) if found.any() else ():
        sides = (found * np.sign(residuals))[order]
        if (run := int(np.argmax(sides != sides[0]))) > 2:  # the law itself changes at that end of the data
            found[order[:run]] = False
    return np.asarray(found & (found.mean() <= _MOST))


def neighbour_fraction(x: Array, residuals: Array, used: Sequence[int]) -> float:
    """What share of the rows `x` count as independent. Neighbours are sought in all columns, then in `used`."""
    views = [x, x[list(used)]] if 0 < len(used) < len(x) else [x]
    return effective_share(
        max(_neighbour_correlation(view, residuals) for view in views), max(len(residuals), 1)
    )


@lru_cache(4)
def _nearest(x: bytes, n_columns: int) -> Array:
    """Each row's neighbour by rank. Every candidate of a table asks for the same ones."""
    places = rankdata(np.frombuffer(x).reshape(n_columns, -1), axis=1).T
    nearest = KDTree(places).query(places, k=2)[1]
    return np.where(nearest[:, 0] == np.arange(len(places)), nearest[:, 1], nearest[:, 0])


def _neighbour_correlation(x: Array, residuals: Array) -> float:
    """The rank correlation between each residual and its nearest neighbour's."""
    if len(residuals) <= 5:
        return 0.0
    other = _nearest(np.asarray(x, np.float64).tobytes(), len(x))
    scores = rankdata(residuals) - (len(residuals) + 1) / 2
    return float(scores @ scores[other] / max(scores @ scores, 1.0))
