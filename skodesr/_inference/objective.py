"""Minus the log likelihood of a model, as a function of one flat vector of unknowns.

The vector holds the P *shared* unknowns, and then q *local* ones for each of the R runs or groups. A local unknown
may have a normal prior around 0, which makes it a random effect. From these, each run gets its *arguments*: its
constants and its starts. A `Response` turns those into the means of its values.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dgeqrf

from skodesr._compiled import Array
from skodesr._inference.measurements import Measurements
from skodesr._inference.noise_formula import NoiseFormula

# From the arguments `(R, A)` and the local unknowns: other arguments, their derivatives by themselves `(R, A)`, and
# those by the local unknowns `(R, A, q)`.
Link = Callable[[Array, Array], tuple[Array, Array, Array]]

_FAINT = 1e-3


class Response(Protocol):
    @property
    def resolution(self) -> float:
        """Among derivatives of equal length, a combination that is shorter than this cannot be told from none."""
        ...

    @property
    def work(self) -> float:
        """Done so far, in about the time of one step of an integrator."""
        ...

    @property
    def defeats(self) -> int:
        """How often means were NaN for want of work, and not because the model has none there."""
        ...

    def means(self, arguments: Array) -> Array: ...

    def sharpen(self) -> bool:
        """Take more care over the derivatives from now on. False if they can get no better."""
        ...

    def linearised(self, arguments: Array, moving: Array) -> tuple[Array, Array]:
        """The means, and their derivatives `(values, moving)` by the arguments with those numbers."""
        ...


@dataclass(frozen=True, eq=False)
class Unknowns:
    """The arguments are `link(base + by_shared @ shared) + by_local @ local`."""

    base: Array  # (R, A)
    by_shared: Array  # (R, A, P)
    by_local: Array  # (A, q)
    link: Link | None
    priors: Array  # (q,): one over each standard deviation, or 0 for none
    low: Array  # the bounds of the flat vector
    high: Array

    @property
    def n_shared(self) -> int:
        return int(self.by_shared.shape[2])

    def local(self, z: Array) -> Array:
        return z[self.n_shared :].reshape(len(self.base), len(self.priors))

    def arguments(self, z: Array) -> tuple[Array, Array]:
        """`(R, A)`, and their derivatives `(R, A, q + P)` by each run's local unknowns and then the shared ones."""
        arguments = self.base + self.by_shared @ z[: self.n_shared]
        if not len(self.priors):
            return arguments, self.by_shared
        local = self.local(z)
        by_shared = self.by_shared
        by_local = np.broadcast_to(self.by_local, (len(local), *self.by_local.shape))
        if self.link is not None:
            arguments, stretch, by_link = self.link(arguments, local)
            by_shared = stretch[:, :, None] * by_shared
            by_local = by_local + by_link
        return arguments + local @ self.by_local.T, np.concatenate([by_local, by_shared], axis=2)


class Point(NamedTuple):
    """The objective at z, with the least-squares problem of a step from there."""

    z: Array
    misfit: float
    means: Array
    roots: Array = np.zeros(0)  # of the values' precisions
    residuals: Array = np.zeros(0)  # in standard deviations
    slopes: Array = np.zeros((0, 0))  # (values, q + P), in standard deviations too
    # For each run, or without local unknowns for all together: few rows with the inner products of its slopes, its
    # residuals and its priors. `(blocks, rows, q + P + 1)`.
    blocks: Array = np.zeros((0, 0, 0))
    # If the noise is a formula, the further row of each value: its slopes and its residual. See noise_formula.py.
    noise_rows: Array = np.zeros((0, 0))


def triangle(matrix: Array) -> Array:
    """The square factor R of a QR decomposition."""
    width = matrix.shape[1]
    if len(matrix) < width:
        matrix = np.vstack([matrix, np.zeros((width - len(matrix), width))])
    return np.asarray(dgeqrf(matrix)[0][:width] * _upper(width))


def _upper(width: int) -> Array:
    return np.asarray(np.arange(width)[:, None] <= np.arange(width))


@dataclass(frozen=True, eq=False)
class Objective:
    response: Response
    measurements: Measurements
    unknowns: Unknowns
    tilt: Array = field(default_factory=lambda: np.zeros(0))  # a slope that is added, by each shared unknown
    noise: NoiseFormula | None = None  # It replaces the variances of some columns.

    @cached_property
    def parts(self) -> list[slice]:
        return [slice(first, end) for first, end in pairwise(self.measurements.bounds.tolist())]

    def means(self, z: Array) -> Array:
        return self.response.means(self.unknowns.arguments(z)[0])

    def measurements_at(self, z: Array, means: Array) -> Measurements:
        """The measurements, with the variances that any formulas give there."""
        if self.noise is None:
            return self.measurements
        return self.noise.applied(self.measurements, self.unknowns.arguments(z)[0], means)

    def misfit(self, z: Array, means: Array | None = None) -> float:
        """With the priors of the random effects, and the tilt."""
        if not np.isfinite(z).all():
            return np.inf
        means = self.means(z) if means is None else means
        return self._misfit(z, means, self.measurements_at(z, means))

    def _misfit(self, z: Array, means: Array, measurements: Measurements) -> float:
        penalty = 0.5 * float(((self.unknowns.local(z) * self.unknowns.priors) ** 2).sum())
        return measurements.misfit(means) + penalty + self._tilted(z)

    def _tilted(self, z: Array) -> float:
        return float(self.tilt @ z[: len(self.tilt)])

    def at(self, z: Array) -> Point:
        if not np.isfinite(z).all():
            return Point(z, np.inf, np.zeros(0))
        arguments, jacobians = self.unknowns.arguments(z)
        moving = np.flatnonzero(jacobians.any(axis=(0, 2)))
        means, by_arguments = self.response.linearised(arguments, moving)
        measurements = self.measurements_at(z, means)
        if (misfit := self._misfit(z, means, measurements)) == np.inf:
            return Point(z, np.inf, means)
        roots, residuals = weighed = measurements.weighed(means)
        table = np.empty((len(means), jacobians.shape[2] + 1), order="F")
        for part, jacobian in zip(self.parts, jacobians[:, moving], strict=True):
            table[part, :-1] = by_arguments[part] @ jacobian
        table[:, :-1] *= roots[:, None]
        table[:, -1] = residuals
        tables = [table]
        if self.noise is not None:
            tables.append(self.noise.rows(measurements, arguments, jacobians, means, weighed, table[:, :-1]))
        if not all(np.abs(one).max() < 1e150 for one in tables):
            return Point(z, np.inf, means)
        return Point(z, misfit, means, roots, residuals, table[:, :-1], self._blocks(z, tables), *tables[1:])

    def _blocks(self, z: Array, tables: list[Array]) -> Array:
        table = tables[0]

        def compressed(part: slice) -> Array:
            return triangle(table[part] if len(tables) == 1 else np.vstack([one[part] for one in tables]))

        if not len(priors := self.unknowns.priors):
            return compressed(slice(None))[None]
        prior_rows = np.zeros((len(self.parts), len(priors), table.shape[1]))
        prior_rows[:, :, : len(priors)] = np.diag(priors)
        prior_rows[:, :, -1] = -priors * self.unknowns.local(z)
        # A faint row with a huge residual adds a slope, and next to no curvature.
        tilt_rows = np.zeros((len(self.parts), int(self.tilt.size > 0), table.shape[1]))
        if self.tilt.size:
            tilt_rows[0, 0, len(priors) :] = np.append(_FAINT * self.tilt, -1 / _FAINT)
        return np.concatenate([[compressed(part) for part in self.parts], tilt_rows, prior_rows], axis=1)

    def slope(self, point: Point, direction: Array) -> float:
        """Of the misfit."""
        unknowns = self.unknowns
        of_priors = (unknowns.priors**2 * unknowns.local(point.z) * unknowns.local(direction)).sum()
        descent = self.pulled_back(point, point.residuals)
        if point.noise_rows.size:
            descent += self.pulled_back(
                point._replace(slopes=point.noise_rows[:, :-1]), point.noise_rows[:, -1]
            )
        return float(of_priors + self._tilted(direction) - descent @ direction)

    def pushed_forward(self, point: Point, step: Array) -> Array:
        """J times a flat `step`, which is the change of the standardised means to first order."""
        q = len(self.unknowns.priors)
        change = point.slopes[:, q:] @ step[: self.unknowns.n_shared]
        if q:
            for part, local in zip(self.parts, self.unknowns.local(step), strict=True):
                change[part] += point.slopes[part, :q] @ local
        return np.asarray(change)

    def pulled_back(self, point: Point, values: Array) -> Array:
        """Jᵀ times standardised `values`, as a flat vector."""
        q = len(self.unknowns.priors)
        shared = values @ point.slopes[:, q:]
        if not q:
            return np.asarray(shared)
        local = [values[part] @ point.slopes[part, :q] for part in self.parts]
        return np.concatenate([shared, *local])

    def lengths(self, point: Point) -> Array:
        """One over the standard error that each unknown would have if all others were known."""
        q = len(self.unknowns.priors)
        # The squares of the slopes by a huge constant, such as a in a·exp(-k·year), would underflow.
        by_block = np.hypot.reduce(point.blocks[:, :, :-1], axis=1, initial=0.0)
        return np.concatenate(
            [np.hypot.reduce(by_block[:, q:], axis=0, initial=0.0), by_block[:, :q].ravel()]
        )

    def laplace_term(self, point: Point) -> float:
        """What integrating out the random effects adds to the misfit; see laplace.py."""
        priors = self.unknowns.priors
        columns = point.blocks[:, :, np.flatnonzero(priors)] / priors[priors > 0]
        return 0.5 * float(np.linalg.slogdet(columns.swapaxes(1, 2) @ columns)[1].sum())

    def log_likelihood(self, point: Point) -> float:
        return self._tilted(point.z) - point.misfit - self.laplace_term(point)
