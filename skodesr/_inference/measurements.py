"""Measured values with their noise, as a function of the model's means.

A column of n plain values has the deviance D at its stated variances, and its noise is a factor s on those. Minus
its log likelihood, or its *misfit*, is

    ½ D / s + ½ n log s - Σ log Φ(z / √s) + a constant

where z are the normal scores of its censored values. The factor is the likeliest one, unless it is known or held.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from skodesr._compiled import Array
from skodesr._model.censoring import Censored
from skodesr._model.likelihood import Likelihood


@dataclass(frozen=True, eq=False)
class Column:
    """One state or target. Its arrays have an entry for each value, censored or not."""

    likelihood: Likelihood
    places: Array  # among the values of all columns
    y: Array  # the value, or its limit
    sides: Array  # 1 if the truth lies below that limit, -1 if above, and else 0
    variances: Array  # but for the factor s; under relative noise, of the logarithm
    weights: Array  # for counts and shares, which have no variances
    error: float  # that the computation of a mean may have. No smaller deviance is believed.
    held: float | None = None  # the factor s, if it is not to be estimated

    @cached_property
    def plain(self) -> Array | slice:
        return self.sides == 0 if self.sides.any() else slice(None)

    @cached_property
    def count(self) -> int:
        return len(self.y[self.plain])

    @cached_property
    def _censored(self) -> Censored | None:
        if not (beyond := self.sides != 0).any():
            return None
        return Censored(
            self.likelihood, *(a[beyond] for a in (self.y, self.sides, self.variances, self.weights))
        )

    @cached_property
    def _plain_parts(self) -> tuple[Array, Array, Array]:
        return self.y[self.plain], self.variances[self.plain], self.weights[self.plain]

    @cached_property
    def _least_deviance(self) -> float:
        if not self.likelihood.has_level:
            return 0.0
        y, variances, weights = self._plain_parts
        errors = np.minimum(self.error, 1e-6 * np.abs(y)) if self.likelihood.positive else self.error
        return float((self.likelihood.working(y, y, variances, weights)[1] * errors**2).sum()) + 1e-280

    @cached_property
    def _constant(self) -> float:
        return self.likelihood.normaliser(*self._plain_parts)

    def deviance(self, means: Array, factor: float = 1.0) -> float:
        """Of the plain values, over the `factor`."""
        y, variances, weights = self._plain_parts
        if self.likelihood.has_heavy_tails:
            return self.likelihood.deviance(y, means[self.plain], factor * variances)
        return (
            self.likelihood.deviance(y, means[self.plain], variances, weights) + self._least_deviance
        ) / factor

    def factor(self, means: Array) -> float:
        if self.held is not None:
            return self.held
        if not self.likelihood.has_level:
            return 1.0
        if self.likelihood.has_heavy_tails:
            y, variances, _ = self._plain_parts
            level = self.likelihood.level(y, means[self.plain], 1 / variances)
            return level + self._least_deviance / self.count
        if self._censored is None:
            return self.deviance(means) / self.count
        return self._censored.dispersion(means[self.sides != 0], self.deviance(means), self.count)

    def misfit(self, means: Array, factor: float) -> float:
        total = 0.5 * (self.deviance(means, factor) + self.count * np.log(factor)) + self._constant
        if self._censored is not None:
            total -= log_ndtr(self._censored.scores(means[self.sides != 0]) / np.sqrt(factor)).sum()
        return float(total)

    def working(self, means: Array, factor: float) -> tuple[Array, Array]:
        """The targets and precisions of a least-squares step toward the maximum."""
        if self.likelihood.has_heavy_tails:
            targets, precisions = self.likelihood.working(self.y, means, factor * self.variances)
        else:
            targets, precisions = self.likelihood.working(self.y, means, self.variances, self.weights)
            precisions = precisions / factor
        if self._censored is not None:
            beyond = self.sides != 0
            targets = targets.copy()
            targets[beyond], own = self._censored.working(means[beyond], factor)
            precisions[beyond] = own / factor
        return targets, precisions


class Weighed(NamedTuple):
    """All values around some means."""

    roots: Array  # of their precisions
    residuals: Array  # in standard deviations


@dataclass(frozen=True, eq=False)
class Measurements:
    """The values of all columns, in the order of their runs or groups."""

    columns: Sequence[Column]
    bounds: Array  # run or group r has the values bounds[r]:bounds[r + 1]

    @property
    def count(self) -> int:
        return sum(column.count for column in self.columns)

    def misfit(self, means: Array) -> float:
        """Infinite where a mean is undefined."""
        if not np.abs(means).max() < 1e150:
            return np.inf
        total = 0.0
        for column in self.columns:
            own = means[column.places]
            total += column.misfit(own, column.factor(own))
        return total if np.isfinite(total) else np.inf

    def factors(self, means: Array) -> list[float]:
        return [column.factor(means[column.places]) for column in self.columns]

    def weighed(self, means: Array) -> Weighed:
        roots = np.empty(len(means))
        residuals = np.empty(len(means))
        for column in self.columns:
            own = means[column.places]
            targets, precisions = column.working(own, column.factor(own))
            roots[column.places] = root = np.sqrt(precisions)
            residuals[column.places] = root * (targets - own)
        return Weighed(roots, residuals)

    def holding(self, factors: Sequence[float | None]) -> "Measurements":
        pairs = zip(self.columns, factors, strict=True)
        return replace(self, columns=[replace(column, held=factor) for column, factor in pairs])
