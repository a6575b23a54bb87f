"""How many steps shooting takes between two points, and whether they are implicit.

A *gap* is the time between two neighbouring points of a run.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.program import run, to_program
from skodesr._expressions.tree import System
from skodesr._fitting.grid import STEPS
from skodesr._fitting.noise import STATE_RESOLUTION, Noise

FEW_GAPS = 60  # Data are sparse if all runs together last no more than so many typical gaps.
# This is rounded up, so a gap gets a second step only if it is clearly longer than is typical.
_STEPS_PER_GAP = 0.75
# Data that are not sparse get as many steps as if they lasted at least so many typical gaps.
_LEAST_GAPS = 80
_MANY_POINTS = 1500  # With more points than this, hidden states get no further steps.

# The next three are multiples of the least number of steps.
_MOST_SUBSTEPS = 12  # On average, a fast system may take so many.
_MOST_LOCAL_SUBSTEPS = 60  # A few gaps may take so many, as after a sudden start.
_IMPLICIT_SUBSTEPS = 3  # Implicit steps need to follow only what the data show.

# The next three concern the product of a step's length and the system's fastest rate.
_STABILITY_LIMIT = 2.5  # The classical Runge-Kutta method is unstable where the product exceeds 2.78.
_ACCURACY_LIMIT = 0.8  # However noisy the data are, it should not exceed this.
# The error grows as its fourth power, so it may be this times the noise's fourth root.
_ACCURACY_FACTOR = 1.6

_SAMPLED_POINTS = 30  # Eigenvalues are computed at no more than so many points.
# A fit hides growth if its steps are too long for it at more than this share of those.
_EXPLODING_SHARE = 0.1
_NUDGE = 1e-6  # This is the step of the finite differences, in rescaled units.


class Steps(NamedTuple):
    """The steps of shooting. Where an input jumps, that takes one step of no length."""

    counts: Array  # (points,): the number of steps to each point from the one before it
    implicit: bool = False

    @classmethod
    def least(cls, data: Dataset) -> "Steps":
        """Return the fewest steps that suit the times. Where points are few, each gap is a segment of its own."""
        if _is_sparse(data):
            segments = np.where(data.steps > 0, np.maximum(data.steps.round(), 1), 0)
            counts = STEPS * segments
        else:
            refinement = max(1.0, _LEAST_GAPS / data.steps.sum())
            counts = np.ceil(_STEPS_PER_GAP * data.steps * refinement)
        counts[data.jumps] += 1
        return cls(np.asarray(counts, np.int64))

    @classmethod
    def for_hidden(cls, data: Dataset) -> "Steps":
        """Return the fewest steps for a model with a hidden state, which may be faster than what the points show."""
        least = cls.least(data)
        if _is_sparse(data) or len(data.t) > _MANY_POINTS:
            return least
        return cls(np.where(data.jumps, least.counts, 2 * least.counts))

    @classmethod
    def enough(cls, systems: Iterable[System], path: Dataset, noise: Noise, stiff: bool = False) -> "Steps":
        """Return so many steps that the error of integration stays well below the noise, near the states of `path`.

        Where explicit steps cannot even be stable, and a system may be `stiff`, they are implicit.
        """
        variance = noise.variance(np.ones(path.n_states)).min() + STATE_RESOLUTION**2
        longest_step = min(_ACCURACY_LIMIT, _ACCURACY_FACTOR * variance**0.125)
        least = cls.least(path).counts
        counts = least
        for system in systems:
            scaled_gaps = _scaled_gaps(system, path)
            wanted = _affordable(np.ceil(scaled_gaps / longest_step), least)
            if stiff and (scaled_gaps > _STABILITY_LIMIT * wanted).any():
                return cls(_IMPLICIT_SUBSTEPS * least, implicit=True)
            counts = np.maximum(counts, wanted)
        if _is_sparse(path):
            whole_segments = STEPS * np.ceil(counts / STEPS)
            counts = np.where(path.jumps, counts, whole_segments)
        return cls(np.asarray(counts, np.int64))

    def times(self, factor: int) -> "Steps":
        """Return `factor` times as many steps."""
        return self._replace(counts=factor * self.counts)

    def are_stable(self, system: System, path: Dataset) -> bool:
        """Return whether these steps integrate the `system` stably near the states of `path`."""
        if self.implicit:
            return True
        return bool((_scaled_gaps(system, path) <= _STABILITY_LIMIT * self.counts).all())


def _is_sparse(data: Dataset) -> bool:
    return bool(data.steps.sum() <= FEW_GAPS)


def _affordable(wanted: Array, least: Array) -> Array:
    """Return the `wanted` numbers of steps, held between the `least` and what a fit can afford."""
    counts = np.clip(wanted, least, _MOST_LOCAL_SUBSTEPS * least)
    if counts.sum() > _MOST_SUBSTEPS * least.sum():
        counts = np.minimum(counts, _MOST_SUBSTEPS * least)
    return np.asarray(counts)


def hides_growth(system: System, path: Dataset, counts: Array) -> bool:
    """Return whether implicit steps damp a mode that in truth explodes, as they do one that grows too fast for them."""
    rows = _sampled_rows(path)
    growth_rates = _eigenvalues(system, path, rows).real.max(axis=1)
    is_too_fast = growth_rates * path.gaps[rows] > 2 * _STABILITY_LIMIT * counts[rows]
    return bool(is_too_fast.mean() > _EXPLODING_SHARE)


def swings_between_points(system: System, path: Dataset) -> bool:
    """Return whether the system mostly oscillates by over half a cycle within the shortest gap, as an alias does."""
    shortest_gap = path.gaps[path.gaps > 0].min()
    frequencies = _eigenvalues(system, path, _sampled_rows(path)).imag.max(axis=1)
    return bool(np.median(frequencies) * shortest_gap > np.pi)


def _sampled_rows(path: Dataset) -> Array:
    """Return a few rows that follow a gap, spread evenly over all runs."""
    rows = np.flatnonzero(path.gaps > 0)
    stride = len(rows) // _SAMPLED_POINTS + 1
    return rows[::stride]


def _eigenvalues(system: System, path: Dataset, rows: Array) -> Array:
    """Return the eigenvalues of the system's Jacobian at some `rows` of the `path`, as `(rows, states)`."""
    points = path.variables[:, rows].copy()
    return np.linalg.eigvals(_jacobians(system, points).T)


def _scaled_gaps(system: System, path: Dataset) -> Array:
    """Return the gap before each point, times about the largest eigenvalue of the Jacobian at either of its ends."""
    # The fourth root of the norm of J⁴ is close to the fastest rate of a Jacobian J, and cheaper than eigenvalues.
    power = _jacobians(system, path.variables)
    for _ in range(2):
        power = np.einsum("ijp,jkp->ikp", power, power)
    rates = (power**2).sum(axis=(0, 1)) ** 0.125
    return np.asarray(np.maximum(rates, np.roll(rates, 1)) * path.gaps)


def _jacobians(system: System, points: Array) -> Array:
    """Return the derivative of rate i by state k at `[k, i, point]`, by finite differences."""
    program = to_program(system)
    rates = run(program, points)
    directions = np.eye(len(system), len(points))
    nudged = [run(program, points + _NUDGE * direction[:, None]) for direction in directions]
    derivatives = (np.array(nudged) - rates) / _NUDGE
    return np.nan_to_num(np.clip(derivatives, -1e12, 1e12))
