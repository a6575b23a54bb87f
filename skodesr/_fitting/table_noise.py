"""How the noise on a table's target grows with its mean, and the weights that the rows get for it.

Noise of variance v (u² + m²) around the mean m is additive below the *floor* u, and relative above it. An infinite
floor stands for purely additive noise. The noise is nearly uniform in asinh(y / u), which is the variance-stabilising
transformation. So that is the scale on which floors compare, and on which outliers are judged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.row_neighbours import neighbour_fraction as neighbour_fraction
from skodesr._fitting.row_outliers import gross
from skodesr._model.likelihood import Student

_CLEAR_LEAD = 12.0  # A floor must beat additive noise by so many nats.
_JUDGED_ROWS = 3000  # The floor is estimated from the first rows only.
# So many floors are tried. They reach from a little below the first quantile of |y| to a little above the second.
_TRIED_FLOORS = 12
_FLOOR_QUANTILES = (0.02, 0.9)


class Weighting(NamedTuple):
    """How one target's rows count: less where its noise grows with it, and not at all if they are outliers."""

    floor: float
    sizes: Array  # These are the target's means, as far as they are known.
    outliers: Array  # It marks the rows that are left out.

    @classmethod
    def plain(cls, y: Array) -> Weighting:
        """Return the weighting for additive noise without outliers."""
        return cls(floor=np.inf, sizes=y, outliers=np.zeros(len(y), bool))

    def head(self, count: int) -> Weighting:
        """Return the weighting of the first `count` rows."""
        return Weighting(self.floor, self.sizes[:count], self.outliers[:count])

    @property
    def is_additive(self) -> bool:
        """Whether the noise is equally large at every mean."""
        return self.floor == np.inf

    @property
    def shape(self) -> Array:
        """The variance of each row, up to a common factor."""
        return np.minimum(_relative_variance(self.sizes, self.floor), 1e250)

    def around(self, y: Array, mean: Array, weights: Array, lead: float = _CLEAR_LEAD) -> Weighting:
        """Return the weighting whose floor best explains the scatter of `y` around a fitted `mean`.

        The noise is additive unless a floor beats that by `lead` nats. The outliers stay as they are.
        """
        kept = ~self.outliers & (weights > 0)
        floor = _likeliest_floor(y[kept], mean[kept], weights[kept], lead)
        # Where the form has no value, the measured one says how large the target is.
        return Weighting(floor, np.where(np.isfinite(mean), mean, y), self.outliers)

    def gross(self, x: Array, y: Array, mean: Array, weights: Array) -> Array:
        """Return a mask of the rows that are gross outliers from a fitted `mean`, under this noise."""
        stabilised = levelled(y, self.floor)
        residuals = stabilised - levelled(mean, self.floor)
        return gross(x, stabilised, np.sqrt(weights) * residuals)


def levelled(y: Array, floor: float) -> Array:
    """Return `y` on the scale on which noise with that `floor` has nearly one variance."""
    if floor == np.inf:
        return y
    return np.asarray(np.arcsinh(y / floor))


def _relative_variance(mean: Array, floor: float) -> Array:
    """Return the variance at each `mean`, over the variance at a mean of zero."""
    return np.asarray(1 + (mean / floor) ** 2)


def _likeliest_floor(y: Array, mean: Array, weights: Array, lead: float) -> float:
    """Return the likeliest floor under heavy tails. It is infinite unless it beats additive noise by `lead` nats."""
    y = y[:_JUDGED_ROWS]
    mean = mean[:_JUDGED_ROWS]
    weights = weights[:_JUDGED_ROWS]
    if not np.isfinite(mean).all() or not y.any() or np.array_equal(y, mean):
        return np.inf
    small, large = np.quantile(np.abs(y[y != 0]), _FLOOR_QUANTILES)

    best_floor = np.inf
    lowest = _robust_misfit((y - mean) / large, weights, _relative_variance(y, np.inf))
    for floor in np.geomspace(small / 3, 2 * large, _TRIED_FLOORS):
        errors = levelled(y, floor) - levelled(mean, floor)
        misfit = _robust_misfit(errors * floor / large, weights, _relative_variance(y, floor))
        if misfit + lead < lowest:
            best_floor = float(floor)
            lowest = misfit + lead
    return best_floor


def _robust_misfit(errors: Array, weights: Array, relative_variances: Array) -> float:
    """Return the negative log likelihood of transformed `errors` under Student's distribution, up to a constant.

    The `relative_variances` give the Jacobian of the transformation, which makes different floors comparable.
    """
    student = Student()
    zeros = np.zeros_like(errors)
    variances = student.level(errors, zeros, weights) / weights
    log_variances = np.log(variances * relative_variances).sum()
    return float(0.5 * (student.deviance(errors, zeros, variances) + log_variances))
