"""Levenberg-Marquardt within bounds, with steps that bend along a valley of the misfit.

Damping is in proportion to each unknown's own size, so no step depends on units. Where a straight step d fails, the
second derivative of the means along d gives the acceleration a that keeps it in the valley (geodesic acceleration;
Transtrum and Sethna 2012, arXiv:1201.5885). Each unknown then moves along the exponential with that d and a, which
is exact for a factor such as c in c·exp(b·x). A valley in which products of constants stay the same is straight in
their logarithms, so that path is tried too.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from skodesr._compiled import Array
from skodesr._inference.objective import Objective, Point
from skodesr._inference.quadratic import Quadratic

# Of the shared unknowns: a value and its gradient.
Function = Callable[[Array], tuple[float, Array]]

_FIRST_RADIUS, _WIDEST_RADIUS = 10.0, 1e3  # times each unknown's size
_PROBE = 0.03  # of a step, for its second derivative
_SHARPEST_BEND = 3.0  # e-folds of an unknown's speed in one step
_MARGIN = 0.01  # A change that moves the means by less than so many standard deviations is negligible.
# The model is singular on a bound if the misfit rises by so many nats over the last, tiny share of a step to it.
_LEAP, _LAST_SHARE = 1.0, 1e-4
_APPROACH = 0.9  # A step goes this share of the way to such a bound.


class Spring(NamedTuple):
    """One more measurement: that a function has a value, with that standard deviation."""

    function: Function
    value: float
    deviation: float

    def row(self, shared: Array) -> Array:
        value, gradient = self.function(shared)
        return np.append(gradient, self.value - value) / self.deviation


class Surface:
    """An objective around a point, from which it learns how far each unknown is from negligible."""

    def __init__(self, objective: Objective, point: Point, stop: Callable[[], bool] = lambda: False) -> None:
        self.objective = objective
        self.stop = stop
        self.n_shared = objective.unknowns.n_shared
        self.low = objective.unknowns.low
        self.high = objective.unknowns.high
        self.least_sizes = self._least_sizes(point)
        # So near to a bound, an unknown without effect counts as on it.
        self._margins = np.zeros(len(point.z))

    def _least_sizes(self, point: Point) -> Array:
        """The change that moves the means by one standard deviation, so that an unknown near 0 can leave it.

        An unknown may also have little effect because it is huge. The means then do not follow it that far.
        """
        lengths = self.objective.lengths(point)
        sizes = np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=lengths > 1e-290)
        for k in np.flatnonzero((sizes > 3 * np.abs(point.z))[: self.n_shared]).tolist():
            moved = point.z.copy()
            moved[k] += 0.1 * sizes[k] * (1 if point.z[k] < self.high[k] else -1)
            if self.low[k] <= moved[k] <= self.high[k]:
                change = np.linalg.norm(point.roots * (self.objective.means(moved) - point.means))
                if 0.03 < change < 0.3:
                    continue
            width = self.high[k] - self.low[k]
            sizes[k] = 0.0 if point.z[k] else 1e-3 * min(sizes[k], width)
            if moved[k] > self.high[k] or moved[k] < self.low[k]:
                sizes[k] = 0.1 * width if width < np.inf else sizes[k]
        return sizes

    def until(self, stop: Callable[[], bool]) -> "Surface":
        """The same, with one more reason to stop."""
        other = copy.copy(self)
        other.stop = lambda: self.stop() or stop()
        return other

    def with_margins(self, exempt: Array) -> "Surface":
        """Return the same, on which unknowns that have all but reached a bound are held there, except the `exempt`.

        The model may be singular on the bound itself, and then every step would be cut short by the last bit of room.
        """
        other = copy.copy(self)
        other._margins = _MARGIN * self.least_sizes
        other._margins[exempt] = 0.0
        return other

    def short_of_singularity(self, z: Array, step: Array) -> Array:
        """Return a `step` that ends on a bound, or most of it if the misfit leaps up there, as that of 1^∞ would."""
        on_bound, near = (
            self.objective.misfit(self.moved(z, share * step)) for share in (1.0, 1 - _LAST_SHARE)
        )
        return step if on_bound < near + _LEAP else _APPROACH * step

    def sizes(self, z: Array) -> Array:
        return np.asarray(np.abs(z) + self.least_sizes)

    def bounded(
        self, point: Point, scales: Array, direction: Callable[[Quadratic], Array], row: Array | None = None
    ) -> tuple[Quadratic, Array]:
        """The `direction` of a quadratic in which the unknowns that it would push through a bound are held."""
        while True:
            quadratic = Quadratic(point, scales, self.n_shared, row)
            step = direction(quadratic)
            room = np.where(step < 0, point.z - self.low, self.high - point.z)
            blocked = (room <= 0) & (step != 0)
            is_near = (room > 0) & (room < self._margins) & (step != 0)
            if is_near.any():
                blocked |= is_near & (room * self.objective.lengths(point) < _MARGIN)
            if not blocked.any():
                return quadratic, step
            scales = np.where(blocked, 0.0, scales)

    def room(self, z: Array, step: Array) -> float:
        """The share of a step that reaches the first bound of a shared unknown, or 1."""
        shares = (np.where(step < 0, self.low, self.high) - z) / np.where(step == 0, np.nan, step)
        return float(np.fmin.reduce(shares[: self.n_shared], initial=1.0))

    def moved(self, z: Array, step: Array) -> Array:
        """Within the bounds, and exactly on one that rounding alone would miss."""
        nearest = np.where(step < 0, self.low, self.high)
        reached = np.abs(z + step - nearest) <= 1e-10 * np.abs(step)
        return np.asarray(np.where(reached & (step != 0), nearest, np.clip(z + step, self.low, self.high)))

    def bent(self, point: Point, quadratic: Quadratic, step: Array, spring: Spring | None = None) -> Array:
        """Return the step along the curve that stays lower in the valley. The `quadratic` includes any `spring`."""
        geometric = self._geometric(point.z, step)
        steps = [self._accelerated(point, quadratic, step), geometric]
        if spring is not None:
            steps.append(self._true_to_spring(point.z, step, geometric, spring))

        def merit(one: Array) -> float:
            z = self.moved(point.z, one)
            return self._merit(z, self.objective.misfit(z), spring)

        return min(steps, key=merit)

    def _merit(self, z: Array, misfit: float, spring: Spring | None) -> float:
        """Return the `misfit` at `z`, plus that of the `spring`."""
        if spring is None or misfit == np.inf:
            return misfit
        return float(np.nan_to_num(misfit + 0.5 * spring.row(z[: self.n_shared])[-1] ** 2, nan=np.inf))

    def _true_to_spring(self, z: Array, straight: Array, curved: Array, spring: Spring) -> Array:
        """Return a `curved` step that stretches the spring as far as the `straight` one promised.

        The correction is one step of Newton's method, with the least relative change of the unknowns.
        """
        count = self.n_shared
        before = spring.row(z[:count])
        reached = self.moved(z, curved)
        after = spring.row(reached[:count])
        excess = after[-1] - (before[-1] - before[:-1] @ straight[:count])
        direction = after[:-1] * self.sizes(reached)[:count] ** 2
        correction = direction * excess / (direction @ after[:-1])
        if not np.isfinite(correction).all():
            return curved
        return np.concatenate([curved[:count] + correction, curved[count:]])

    def _geometric(self, z: Array, step: Array) -> Array:
        """Return the step that begins alike, and is straight in the logarithms of the shared unknowns."""
        rates = np.divide(step, z, out=np.zeros(len(z)), where=np.abs(step) < _SHARPEST_BEND * np.abs(z))
        rates[self.n_shared :] = 0.0
        return np.asarray(step * exprel(rates))

    def _accelerated(self, point: Point, quadratic: Quadratic, step: Array) -> Array:
        """Return the step with its acceleration."""
        objective = self.objective
        probe = _PROBE * self.room(point.z, _PROBE * step)
        change = point.roots * (objective.means(point.z + probe * step) - point.means)
        change -= objective.pushed_forward(point, probe * step)
        if not np.isfinite(change).all():
            return step
        acceleration = -quadratic.solve(objective.pulled_back(point, 2 * change / probe**2))
        bends = np.divide(acceleration, step, out=np.full(len(step), np.inf), where=step != 0)
        # An unknown that hardly moves at first has no exponential to follow.
        smooth = np.abs(bends) < _SHARPEST_BEND
        return np.where(smooth, step * exprel(np.where(smooth, bends, 0.0)), step + acceleration / 2)

    def descend(
        self, point: Point, tolerance: float, iterations: int, spring: Spring | None = None
    ) -> tuple[Point, bool]:
        """The best point seen, and whether less than `tolerance` nats were left to gain there."""
        n_shared = self.n_shared

        def merit(one: Point) -> float:
            return self._merit(one.z, one.misfit, spring)

        radius = _FIRST_RADIUS
        for iteration in range(iterations + 1):
            scales = radius * self.sizes(point.z)
            row = None if spring is None else spring.row(point.z[:n_shared])
            quadratic, step = self.bounded(point, scales, lambda quadratic: quadratic.step, row)
            if not quadratic.gain > tolerance:
                return point, True
            if iteration == iterations or self.stop():
                break
            share = self.room(point.z, step)
            promised = quadratic.gain * share * (2 - share)
            before = merit(point)
            trial = self.objective.at(self.moved(point.z, share * step))
            if not before - merit(trial) > 0.3 * promised:
                bent = self.objective.at(
                    self.moved(point.z, self.bent(point, quadratic, share * step, spring))
                )
                trial = min(trial, bent, key=merit)
            gained = before - merit(trial)
            if gained > 0 or (share < 1e-6 and gained > -tolerance):
                point = trial
            if gained > 0.5 * promised:
                radius = min(4 * radius, _WIDEST_RADIUS)
            elif not gained > 0.1 * promised:
                # The new damping outweighs the curvature along that step, and so shortens it to a third or less.
                damping = float((np.divide(step, scales, out=0 * step, where=scales > 0) ** 2).sum())
                radius *= 0.6 * np.sqrt(damping / (2 * quadratic.gain)) * np.sqrt(share)
        return point, False
