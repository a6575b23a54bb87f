"""A cubic spline through each run, which carries a guess of the states from the points to the nodes between them.

The slope m at each point is chosen so that the curvature is continuous. With h the gap and d the secant's slope, on the
left (-) and on the right (+) of an inner point, that is the tridiagonal system

    m₋ / h₋ + 2 (1 / h₋ + 1 / h₊) m + m₊ / h₊ = 3 (d₋ / h₋ + d₊ / h₊)

The end pieces are parabolas, so at a run's first point (m + m₊) / h₊ = 2 d₊ / h₊. A run of two points is a line. The
gap between two runs counts as infinite, so one system serves all of them.
"""

import numpy as np
from scipy.linalg import solve_banded

from skodesr._compiled import Array

_STEEPEST = 3  # A cubic piece does not overshoot if its slopes are at most this multiple of its secant's.
_MARGIN = 0.1  # The spline may leave the range of a run's values by this share of that range.
_TOWARD_ZERO = 0.5  # A state that is never negative keeps at least this share of its lowest value.


class RunSpline:
    """The spline through the states `x` `(points, states)` at the times `t`, which rise strictly within each `run`."""

    def __init__(self, t: Array, x: Array, run: Array) -> None:
        self.t = t
        self.x = x
        self.run = run
        self.has_next = np.append(run[1:] == run[:-1], False)
        self.has_previous = np.roll(self.has_next, 1)
        self.gaps = np.where(self.has_next, np.append(np.diff(t), 1.0), np.inf)
        self.secants_after = np.diff(x, axis=0, append=x[-1:]) / self.gaps[:, None]
        self.secants_before = np.roll(self.secants_after, 1, axis=0)
        self.slopes = self._smooth_slopes()

    def _smooth_slopes(self) -> Array:
        """Return the slopes at which the curvature is continuous."""
        is_inner = self.has_next & self.has_previous
        is_neighbour_inner = np.where(self.has_next, np.roll(is_inner, -1), np.roll(is_inner, 1))
        is_line = ~is_inner & ~is_neighbour_inner
        after = 1 / self.gaps
        before = np.roll(after, 1)

        upper = np.where(is_line, 0.0, after)
        diagonal = np.where(is_inner, 2.0, 1.0) * (after + before)
        lower = np.where(is_line, 0.0, before)
        bands = np.array([np.roll(upper, 1), diagonal, np.roll(lower, -1)])

        factors = np.full(len(self.t), 2.0)
        factors[is_inner] = 3.0
        factors[is_line] = 1.0
        secants = after[:, None] * self.secants_after + before[:, None] * self.secants_before
        return np.asarray(solve_banded((1, 1), bands, secants * factors[:, None], check_finite=False))

    def limit_slopes(self) -> None:
        """Limit the slopes so that no piece overshoots, as a long piece beside a short one would."""
        after = np.where(self.has_next[:, None], np.abs(self.secants_after), np.inf)
        before = np.where(self.has_previous[:, None], np.abs(self.secants_before), np.inf)
        steepest = _STEEPEST * np.minimum(after, before)
        self.slopes = np.clip(self.slopes, -steepest, steepest)

    def at(self, places: Array) -> Array:
        """Return the states at fractional point numbers, held near their run's range and on its side of zero."""
        left = np.floor(places + 1e-9).astype(int)
        right = np.where(self.has_next[left], left + 1, left)
        fraction = (places - left)[:, None]
        rise = self.x[right] - self.x[left]
        gap = (self.t[right] - self.t[left])[:, None]

        # This is Hermite's cubic, written as the chord and a bend that vanishes at both ends.
        left_bend = gap * self.slopes[left] - rise
        right_bend = rise - gap * self.slopes[right]
        bend = (1 - fraction) * left_bend + fraction * right_bend
        values = self.x[left] + fraction * (rise + (1 - fraction) * bend)

        floors, ceilings = self._bounds()
        runs = self.run[left]
        return np.asarray(np.clip(values, floors[runs], ceilings[runs]))

    def _bounds(self) -> tuple[Array, Array]:
        """Return the lowest and the highest value that the spline may take, each as `(runs, states)`."""
        firsts = np.flatnonzero(~self.has_previous)
        lowest = np.minimum.reduceat(self.x, firsts)
        highest = np.maximum.reduceat(self.x, firsts)
        margin = _MARGIN * (highest - lowest)
        floors = lowest - margin
        floors = np.where(lowest >= 0, np.maximum(floors, _TOWARD_ZERO * lowest), floors)
        return floors, highest + margin
