"""Calibration: the x at which a curve has a given value, and all x whose band holds that value."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq

from skodesr._compiled import Array

_WITHIN, _BEYOND = 300, 120  # places


def places_around(low: float, high: float) -> Array:
    """Dense in the data's range, and ever wider from there. Decades count too, down toward zero."""
    outward = (high - low or abs(high) or 1.0) * np.geomspace(1e-3, 1e9, _BEYOND)
    decades = np.geomspace(1e-9 * (low or high), high, _WITHIN) if 0 <= low < high else np.zeros(0)
    return np.unique([*(low - outward), 0.0, *decades, *np.linspace(low, high, _WITHIN), *(high + outward)])


def _branch(x: Array, curve: Array, low: float, high: float) -> slice:
    """The data's range, and beyond it as far as the curve is finite and keeps its direction."""
    first, last = np.searchsorted(x, [low, high]).tolist()

    def reach(values: Array) -> int:
        """They begin with the last step inside the range."""
        steps = np.diff(values)
        turned = ~np.isfinite(steps) | (
            steps * np.sign(steps[0]) < -1e-12 * np.abs(values[1:]) * np.abs(np.sign(steps[0]))
        )
        return max(int(np.append(turned, True).argmax()) - 1, 0)

    return slice(first - reach(curve[first + 1 :: -1]), last + 1 + reach(curve[last - 1 :]))


def _roots(function: Callable[[float], float], x: Array, values: Array) -> list[float]:
    """A change of sign at a pole is none."""
    roots = x[values == 0].tolist()
    for k in np.flatnonzero(values[:-1] * values[1:] < 0).tolist():
        root = brentq(
            lambda at: np.nan_to_num(function(at)), x[k], x[k + 1], xtol=1e-12 * (x[k + 1] - x[k]), disp=False
        )
        roots += [root] * bool(abs(function(root)) <= np.abs(values[k : k + 2]).min())
    return sorted(roots)


def inverted(
    curve: Callable[[Array], Array], band: Callable[[Array], Array], span: Array, targets: Array
) -> Array:
    """`(targets, 3)`: the x, and the ends of its interval. The data lay within the `span`."""
    low, high = span.tolist()
    everywhere = places_around(low, high)
    branch = _branch(everywhere, values := curve(everywhere), low, high)
    outside = values[[max(branch.start - 1, 0), min(branch.stop, len(values) - 1)]]
    x, values = everywhere[branch], values[branch]
    # Where the band holds a value to the last, the interval is open, unless the curve's domain ends there.
    last = np.where(np.isnan(outside), x[[0, -1]], [-np.inf, np.inf])
    offsets = np.nan_to_num(band(x) - values, nan=0.0, posinf=1e100, neginf=-1e100)

    def gap(target: float, offset: Array, at: float) -> float:
        return float(curve(np.array([at]))[0] + np.interp(at, x, offset) - target)

    rows = np.full((len(targets), 3), np.nan)
    for row, target in zip(rows, targets.tolist(), strict=True):
        roots = _roots(partial(gap, target, 0 * x), x, values - target)
        if len(inside := [root for root in roots if low <= root <= high]) > 1:
            raise ValueError(
                f"The curve has the value {target:g} more than once within the data, at {inside[0]:.4g} and "
                f"{inside[-1]:.4g}. Fit the rows on one side of its turn."
            )
        if roots:
            root = min(roots, key=lambda at: max(low - at, at - high))
            ends = [at for o in offsets for at in _roots(partial(gap, target, o), x, values + o - target)]
            holds = (values + offsets[0] <= target) & (target <= values + offsets[1])
            ends += [root, *last[holds[[0, -1]]]]
            row[:] = root, min(ends), max(ends)
    return rows
