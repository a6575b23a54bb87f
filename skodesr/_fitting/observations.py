"""The values of runs as weighted squares, and the likelihood of a path through them.

Every likelihood is fitted by iteratively reweighted least squares: around a path, each value has a working target and
a precision, as `_model/likelihood.py` gives them. Replicates share a node of the grid, so they count as their mean, and
their scatter is a constant.
"""

import copy
from typing import Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.grid import Grid
from skodesr._fitting.noise import STATE_RESOLUTION, Noise
from skodesr._model.censoring import Censored
from skodesr._model.likelihood import Likelihood


class Observations:
    """The values of rescaled `data`, weighed by the `noise` around a `path`. Arrays are `(points, states)`."""

    def __init__(
        self, likelihoods: tuple[Likelihood, ...], data: Dataset, path: Array, noise: Noise, grid: Grid
    ) -> None:
        self.likelihoods = likelihoods
        self.data = data
        self.where = grid.where
        self.seen = np.isfinite(data.x)
        self.counts = self.seen.sum(axis=0)[: data.n_measured]
        self.variances = noise.variance(path) + STATE_RESOLUTION**2
        self.working = np.zeros(data.x.shape)
        self.precision = np.zeros(data.x.shape)
        self.log_weights = 0.0
        for i in range(len(likelihoods)):
            self._weigh(i, path[:, i], noise)

        self.node_precision = np.zeros_like(grid.guess)
        self.node_targets = np.zeros_like(grid.guess)
        np.add.at(self.node_precision, self.where, self.precision)
        np.add.at(self.node_targets, self.where, self.precision * self.working)
        self.node_targets /= np.maximum(self.node_precision, 1e-300)

        # No path has a squared error below the floor. Part of it is the scatter of replicates, and the rest is the
        # resolution, below which no error counts.
        unresolved = self._unresolved()
        replicates = self.precision * (self.working - self.node_targets[self.where]) ** 2
        self.floor = (replicates + unresolved).sum(axis=0)
        self.unresolved = float(unresolved.sum())
        self.total_squares = self._total_squares()

    def _weigh(self, i: int, path: Array, noise: Noise) -> None:
        likelihood = self.likelihoods[i]
        if likelihood.absolute:
            self.variances[:, i] = self.data.sigma[:, i] ** 2
        else:
            self.variances[:, i] = (
                likelihood.variance(noise.additive[i], noise.relative[i], path) + STATE_RESOLUTION**2
            )

        seen = self.seen[:, i]
        values = self.data.x[seen, i]
        means = np.maximum(path[seen], likelihood.least_mean)
        variances = self.variances[seen, i]
        self.working[seen, i], self.precision[seen, i] = likelihood.working(values, means, variances)
        self.log_weights += likelihood.log_weights(values, variances)

        if (censored := self._censored(i)) is not None:
            rows, beyond = censored
            deviance = likelihood.deviance(values, means, variances)
            dispersion = max(beyond.dispersion(path[rows], deviance + 1e-12, len(values)), 1.0)
            self.working[rows, i], self.precision[rows, i] = beyond.working(path[rows], dispersion)

    def _censored(self, i: int) -> tuple[Array, Censored] | None:
        """The points at which a measured state lies beyond a limit, and their part of the likelihood."""
        if self.data.limits is None:
            return None
        limits, sides = self.data.censored(i)
        rows = np.flatnonzero(sides)
        if not len(rows):
            return None
        return rows, Censored(self.likelihoods[i], limits[rows], sides[rows], self.variances[rows, i])

    def _unresolved(self) -> Array:
        squares = np.zeros(self.data.x.shape)
        for i, likelihood in enumerate(self.likelihoods):
            if likelihood.has_level:
                seen = self.seen[:, i]
                squares[seen, i] = STATE_RESOLUTION**2 / self.variances[seen, i]
        return squares

    def _total_squares(self) -> Array:
        """The squared error that the mean of each measured state would leave."""
        weights = self.precision[:, : self.data.n_measured]
        values = self.working[:, : self.data.n_measured]
        means = (weights * values).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        return np.asarray((weights * (values - means) ** 2).sum(axis=0) + 1e-300)

    def with_higher_floor(self, squares: Array) -> Self:
        """With further squared errors of each state, which no model is expected to remove."""
        other = copy.copy(self)
        other.floor = self.floor + squares
        other.unresolved = self.unresolved + float(squares.sum())
        return other

    def misfit(self, i: int, states: Array, squares: float) -> tuple[float, float]:
        """Minus the log likelihood of a measured state, and its deviance. `squares` is its working squared error."""
        likelihood = self.likelihoods[i]
        count = int(self.counts[i])
        if likelihood.is_gaussian and self.data.limits is None:
            return likelihood.misfit(squares, count), squares

        # The working squares only stand in for the deviance, so they give way to it.
        seen = self.seen[:, i]
        path = states[self.where][:, i]
        deviance = squares - self.precision[:, i] @ (self.working[:, i] - path) ** 2
        deviance += likelihood.deviance(self.data.x[seen, i], path[seen], self.variances[seen, i])
        if (censored := self._censored(i)) is None:
            return likelihood.misfit(deviance, count), deviance
        rows, beyond = censored
        return beyond.misfit(path[rows], deviance, count)

    def residuals(self, states: Array) -> list[list[Array]]:
        """For each measured state and each run, the standardised residuals in the order of time."""
        path = states[self.where][:, : self.data.n_states]
        standardised = np.sqrt(self.precision) * (self.working - path)
        return [
            [standardised[part, i][self.seen[part, i]] for part in self.data.parts]
            for i in range(self.data.n_measured)
        ]
