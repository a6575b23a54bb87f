"""The likelihood of a table's rows: how much each value counts, and the misfit of any means.

The fits in row_descents.py and groups.py both build on this, and curves.py chooses between them.
"""

from __future__ import annotations

import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.precision import rounding_variance
from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._fitting.rows import Rows, Working
from skodesr._fitting.squares import TARGET_RESOLUTION
from skodesr._fitting.table_noise import Weighting
from skodesr._model.censoring import Censored
from skodesr._model.likelihood import Likelihood


class Scored(NamedTuple):
    """A fit with its misfit, and the working least squares around its means."""

    fit: Fit
    working: Working


class WeightedRows(Problem):
    """A table with a likelihood and a weighting for each target. `Curves` adds the ways to fit it.

    The `rows` are in random order, so that the first are a fair sample. A value is *plain* if it is neither censored
    nor an outlier. An argument `k` is the index of a target.
    """

    def __init__(self, likelihoods: tuple[Likelihood, ...], rows: Rows, n_groups: int = 0) -> None:
        self.likelihoods = likelihoods
        self.rows = rows
        self.n_groups = n_groups
        self.weightings = [Weighting.plain(y) for y in rows.y]
        self.is_censored = bool(rows.sides.any())
        self.counts = self._count_plain()

    def with_weightings(self, weightings: list[Weighting]) -> Self:
        """Return the problem with another weighting for each target."""
        other = copy.copy(self)
        other.weightings = weightings
        other.counts = other._count_plain()
        return other

    def with_likelihoods(self, likelihoods: tuple[Likelihood, ...]) -> Self:
        """Return the problem with another likelihood for each target."""
        other = copy.copy(self)
        other.likelihoods = likelihoods
        return other

    def head(self, count: int) -> Self:
        """Return the problem on its first `count` rows."""
        if count >= len(self.rows.weights):
            return self
        other = type(self)(self.likelihoods, self.rows.taken(slice(count)), self.n_groups)
        return other.with_weightings([weighting.head(count) for weighting in self.weightings])

    def plain(self, k: int) -> Array:
        """Return a mask of a target's plain values."""
        is_plain = ~self.weightings[k].outliers
        if self.is_censored:
            is_plain &= self.rows.sides[k] == 0
        return is_plain

    @cached_property
    def rounding_variances(self) -> Array:
        """The variance that each value has from the digits with which it was written, `(targets, rows)`."""
        return np.array([rounding_variance(y) for y in self.rows.y])

    def working(self, means: Array | None) -> Working:
        """Return the working least squares around the `means`, or with None, those for a first fit."""
        targets, precision, variances = np.empty((3, *self.rows.y.shape))
        for k in range(len(self.likelihoods)):
            if means is None:
                targets[k], precision[k], variances[k] = self._first_working(k)
            else:
                targets[k], precision[k], variances[k] = self._working_around(k, means[k])
        return Working(targets, precision, variances)

    def scored(self, fit: Fit, means: Array, penalty: float = 0.0, integrated: float = 0.0) -> Scored:
        """Return the fit with these `means` and their misfit, which is infinite if they are undefined.

        For a fit with effects, `penalty` is their share of the deviance, which is divided among the targets. The
        nats that it costs to integrate them out are `integrated`.
        """
        is_defined = np.abs(means).max() < 1e150
        if not is_defined:
            return Scored(fit._replace(misfit=np.inf, means=means), self.working(None))
        working = self.working(means)
        floors = self._least_deviances(working)
        deviances = penalty * self.counts / self.count
        misfit = integrated
        for k, likelihood in enumerate(self.likelihoods):
            variances = working.variances[k]
            deviances[k] += self._deviance(k, means[k], variances)
            deviance = deviances[k] + floors[k]
            if self._has_limits(k):
                limited, censored = self._censored(k, variances)
                own_misfit, deviances[k] = censored.misfit(means[k, limited], deviance, self.counts[k])
            else:
                own_misfit = likelihood.misfit(deviance, self.counts[k])
            plain = self.plain(k)
            misfit += own_misfit
            misfit -= likelihood.log_weights(self.rows.y[k][plain], variances[plain])
        if np.isnan(misfit):
            misfit = np.inf
        unexplained = (deviances + floors) / (_null_deviances(working) + floors + 1e-300)
        fit = fit._replace(misfit=float(misfit), means=means, deviances=deviances, unexplained=unexplained)
        return Scored(fit, working)

    def _count_plain(self) -> Array:
        return np.array([np.count_nonzero(self.plain(k)) for k in range(len(self.weightings))])

    def _has_limits(self, k: int) -> bool:
        """Return whether any of a target's values is censored."""
        return self.is_censored and bool(self.rows.sides[k].any())

    def _censored(self, k: int, variances: Array) -> tuple[Array, Censored]:
        """Return the indices of a target's censored rows, and their part of the likelihood."""
        rows = self.rows
        limited = np.flatnonzero(rows.sides[k])
        censored = Censored(
            likelihood=self.likelihoods[k],
            limits=rows.y[k][limited],
            sides=rows.sides[k][limited],
            variances=variances[limited],
            weights=rows.weights[limited],
        )
        return limited, censored

    def _first_working(self, k: int) -> Working:
        """Return one target's working least squares before any fit.

        The noise is taken to be as large as the scatter around the median. The means are taken to meet the values;
        but if some values may be gross, the means are the median too.
        """
        likelihood = self.likelihoods[k]
        y = self.rows.y[k]
        median = np.full(len(y), np.median(y))
        variances = self._variances(k, median)
        mean = median if likelihood.has_heavy_tails else np.maximum(y, likelihood.least_mean)
        targets, precision = self._plain_working(k, mean, variances)
        if self._has_limits(k):
            limited, censored = self._censored(k, variances)
            targets[limited], precision[limited] = censored.working(None)
        return Working(targets, precision, variances)

    def _working_around(self, k: int, mean: Array) -> Working:
        """Return one target's working least squares around a fitted `mean`."""
        variances = self._variances(k, mean)
        targets, precision = self._plain_working(k, mean, variances)
        if self._has_limits(k):
            limited, censored = self._censored(k, variances)
            deviance = self._deviance(k, mean, variances) + 1e-12
            dispersion = censored.dispersion(mean[limited], deviance, self.counts[k])
            targets[limited], precision[limited] = censored.working(mean[limited], dispersion)
        return Working(targets, precision, variances)

    def _plain_working(self, k: int, mean: Array, variances: Array) -> tuple[Array, Array]:
        """Return new arrays of one target's working values and their precision, which only plain values have."""
        rows = self.rows
        targets, precision = self.likelihoods[k].working(rows.y[k], mean, variances, rows.weights)
        return np.array(targets, np.float64), np.where(self.plain(k), precision, 0.0)

    def _variances(self, k: int, mean: Array) -> Array:
        """Return the noise variance of each of a target's values: as stated, or as estimated around the `mean`."""
        rows = self.rows
        likelihood = self.likelihoods[k]
        if likelihood.absolute:
            return np.asarray(rows.sigma[k] ** 2 / rows.weights)
        shape = self.weightings[k].shape / rows.weights
        plain = self.plain(k)
        y = rows.y[k][plain]
        weights = 1 / shape[plain]
        level = likelihood.level(y, mean[plain], weights)
        if likelihood.has_level:
            # Even an exact fit leaves as much noise as means that are off by the resolution.
            level += likelihood.level(y, (1 + TARGET_RESOLUTION) * y, weights)
        if level == 0:
            level = 1.0
        return np.asarray(level * shape)

    def _deviance(self, k: int, mean: Array, variances: Array) -> float:
        """Return the deviance of a target's plain values."""
        rows = self.rows
        plain = self.plain(k)
        return self.likelihoods[k].deviance(
            rows.y[k][plain], mean[plain], variances[plain], rows.weights[plain]
        )

    def _least_deviances(self, working: Working) -> Array:
        """Return the deviance of each target that is due to the data's rounding, since no fit is closer than that.

        It is zero where the noise level is not estimated.
        """
        least_variances = self.rounding_variances + TARGET_RESOLUTION**2 * self.rows.y**2
        floors = (working.precision * least_variances).sum(axis=1) + 1e-300
        has_level = [likelihood.has_level for likelihood in self.likelihoods]
        return np.where(has_level, floors, 0.0)


def _null_deviances(working: Working) -> Array:
    """Return the working sum of squares that each target's weighted mean would leave."""
    targets, precision, _ = working
    totals = (precision * targets).sum(axis=1, keepdims=True)
    centres = totals / precision.sum(axis=1, keepdims=True)
    return np.asarray((precision * (targets - centres) ** 2).sum(axis=1))
