"""The x at which a curve has a given value, and the stretch around it on which the curve's band holds that value."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq

from skodesr._compiled import Array


def roots_of(curve: Callable[[float], float], target: float, x: Array, values: Array) -> list[float]:
    """Return, in order, where a curve meets the `target`. A leap past the target is no root.

    The curve has those `values` at the sorted places `x`, and a root is sought between each two that differ in sign.
    """

    def gap(at: float) -> float:
        return float(np.nan_to_num(curve(at) - target, nan=np.inf))

    gaps = values - target
    signs = np.sign(gaps)
    roots = x[gaps == 0].tolist()
    for k in np.flatnonzero(signs[:-1] * signs[1:] < 0).tolist():
        left, right = x[k : k + 2]
        distances = np.abs(gaps[k : k + 2])
        if np.sign(gap(left)) == np.sign(gap(right)):
            # One end lies within rounding of the target.
            roots.append(x[k + distances.argmin()])
            continue
        root = brentq(gap, left, right, xtol=1e-12 * (right - left), disp=False)
        if abs(gap(root)) <= distances.min():
            roots.append(root)
    return sorted(roots)


class Band:
    """A band around a `curve`, on the sorted places `x`.

    `ends` gives its lower and its upper edge at the place with a number. That is dear, so it is asked only where an
    interval needs it. `beyond` holds the two ends of an interval that reaches the first or the last place.
    """

    def __init__(
        self,
        x: Array,
        curve: Callable[[float], float],
        ends: Callable[[int], tuple[float, float]],
        beyond: Array,
    ) -> None:
        self.x = x
        self.curve = curve
        self.ends = cache(ends)
        self.beyond = beyond

    def interval(self, root: float, target: float) -> tuple[float, float]:
        """Return the stretch around the `root` on which the band holds the `target`."""
        return self._end(root, target, side=-1), self._end(root, target, side=1)

    def _holds(self, place: int, target: float) -> bool:
        """Return whether the band holds the target at that place. An edge that is NaN rules nothing out."""
        lower, upper = self.ends(place)
        return not (target < lower or target > upper)

    def _end(self, root: float, target: float, side: int) -> float:
        """Return the end of the interval below the root if `side` is -1, and above it if that is 1."""
        bracket = self._bracket(root, target, side)
        if bracket is None:
            lowest, highest = self.beyond
            return float(highest if side > 0 else lowest)
        inner, outer = bracket
        while abs(outer - inner) > 1:
            middle = (inner + outer) // 2
            if self._holds(middle, target):
                inner = middle
            else:
                outer = middle

        # If the band lets go before the first place beyond the root, the search begins at the root itself.
        is_root_further = side * (root - self.x[inner]) > 0
        start = root if is_root_further else self.x[inner]
        return self._crossing(target, inner, outer, start)

    def _bracket(self, root: float, target: float, side: int) -> tuple[int, int] | None:
        """Return an inner place and an outer one between which the band lets go of the target.

        The strides from the root double. The result is None if the band holds the target to the last place.
        """
        last = len(self.x) - 1
        if side > 0:
            outer = int(np.searchsorted(self.x, root, "right"))
            final = last
        else:
            outer = int(np.searchsorted(self.x, root)) - 1
            final = 0
        if not 0 <= outer <= last:
            return None
        inner = outer - side
        stride = 1
        while self._holds(outer, target):
            if outer == final:
                return None
            inner = outer
            outer = int(np.clip(outer + side * stride, 0, last))
            stride *= 2
        return inner, outer

    def _crossing(self, target: float, inner: int, outer: int, start: float) -> float:
        """Return where the band's edge meets the target, between `start` and the `outer` of two adjacent places.

        Between those places, the distance of the edge from the curve is interpolated.
        """
        _, outer_upper = self.ends(outer)
        places = sorted([inner, outer])
        distances = []
        for place in places:
            lower, upper = self.ends(place)
            edge = upper if target > outer_upper else lower
            distances.append(edge - self.curve(self.x[place]))
        finite_distances = np.nan_to_num(distances, posinf=1e100, neginf=-1e100)

        def gap(at: float) -> float:
            distance = float(np.interp(at, self.x[places], finite_distances))
            return self.curve(at) + distance - target

        stretch = np.sort([self.x[outer], start])
        gaps = np.array([gap(at) for at in stretch])
        roots = roots_of(gap, 0.0, stretch, gaps)
        if not roots:
            return float(self.x[outer])
        return roots[0]
