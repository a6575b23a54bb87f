"""Calibration: the x at which a formula of one column has a given value y, with its interval.

The interval holds each x at which the interval of the formula's value, or of a new measurement, holds y. For a
straight line this is Fieller's interval.
"""

from numbers import Real
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer, Findings
from skodesr._estimators.estimates import threshold_of
from skodesr._estimators.final.noise import kind_of
from skodesr._estimators.inversion import Band, roots_of
from skodesr._estimators.quantities import FormulaQuantity, View
from skodesr._estimators.tables.forecast import values_of
from skodesr._expressions.operators import LOG
from skodesr._expressions.tree import Expr
from skodesr._model.likelihood import LogNormal

# The curve is evaluated at this many places within the data's range, and at this many on each side of it.
_WITHIN = 300
_BEYOND = 120


def _places_around(low: float, high: float) -> Array:
    """Return sorted places that are dense in the data's range, and ever further apart outside it.

    A positive range also gets places in each decade, down toward zero.
    """
    width = high - low or abs(high) or 1.0
    distances = width * np.geomspace(1e-3, 1e9, _BEYOND)
    decades = np.zeros(0)
    if 0 <= low < high:
        decades = np.geomspace(1e-9 * (low or high), high, _WITHIN)
    within = np.linspace(low, high, _WITHIN)
    return np.unique(np.concatenate([low - distances, [0.0], decades, within, high + distances]))


def _branch(x: Array, curve: Array, low: float, high: float) -> slice:
    """Return the places of the data's range, and those beyond it as far as the curve is finite and monotonic."""
    first, last = np.searchsorted(x, [low, high]).tolist()
    n_below = _monotonic_reach(curve[first + 1 :: -1])
    n_above = _monotonic_reach(curve[last - 1 :])
    return slice(first - n_below, last + 1 + n_above)


def _monotonic_reach(values: Array) -> int:
    """Return for how many further steps the values stay finite and keep the direction of their first step."""
    steps = np.diff(values)
    direction = np.sign(steps[0])
    rounding = 1e-12 * np.abs(values[1:])
    has_turned = steps * direction < -rounding
    ends = np.flatnonzero(has_turned | ~np.isfinite(steps))
    n_steps = int(ends[0]) if len(ends) else len(steps)
    return max(n_steps - 1, 0)


def _outermost_ends(x: Array, curve: Array, branch: slice) -> Array:
    """Return the lower and the upper end of an interval whose band holds its value to the end of the branch.

    Such an interval is open if the places run out there, or the curve overflows. Otherwise it ends with the branch.
    """
    lower = x[branch.start]
    if branch.start == 0 or np.isinf(curve[branch.start - 1]):
        lower = -np.inf
    upper = x[branch.stop - 1]
    if branch.stop == len(x) or np.isinf(curve[branch.stop]):
        upper = np.inf
    return np.array([lower, upper])


def _given_deviation(noise: Any, findings: Findings) -> float | None:
    """Check the argument `noise`, and return the standard deviation that it gives, or None if it is True or False."""
    if not isinstance(noise, bool | np.bool_):
        if not isinstance(noise, Real) or not 0 <= float(noise) < np.inf:
            raise ValueError(f"noise must be True, False or the standard deviation of y, not {noise!r}.")
        return float(noise)
    if noise and not findings.noise:
        raise ValueError("This model was stored without its noise. Fit it again, or pass noise=False.")
    if noise and findings.uneven_noise:
        raise ValueError(
            "The rows of the fit differ widely in their sigma or weight, so the noise of a new y is not known. "
            "Pass its standard deviation as noise=, or noise=False for an exact level."
        )
    return None


class Calibration:
    """The inverse of an answer that uses one of its `width` variables.

    `group` is the number of the group whose curve it is, or -1 for a new one. `noise` is as `invert` takes it.
    """

    def __init__(self, answer: Answer, width: int, group: int, level: float, noise: Any) -> None:
        self.answer = answer
        self.width = width
        self.group = group
        self.level = level
        self.has_noise = bool(noise)
        self.deviation = _given_deviation(noise, answer.findings)
        self.likelihood = kind_of(answer.findings, 0)
        # Relative noise is even in the logarithm, so there the band is drawn on that scale.
        self.is_logged = self.has_noise and self.likelihood is LogNormal

        owners = []
        if group >= 0 and answer.effects.size:
            owners.append(group)
        view = View.of(answer, owners)
        self.region = view.region
        (equation,) = answer.parametrised.equations
        if self.is_logged:
            equation = Expr(LOG, (equation,))
        # The group's own unknowns, if it has any, stand last in the view.
        places = view.places[len(view.places) - answer.n_unknowns :]
        self.formula = FormulaQuantity(equation, places)

    def inverted(self, span: Array, targets: Array) -> Array:
        """Return the x for each target and the ends of its interval, as `(targets, 3)`. The data lay in the `span`."""
        low, high = span.tolist()
        everywhere = _places_around(low, high)
        values = self._curve(everywhere)
        branch = _branch(everywhere, values, low, high)
        x = everywhere[branch]
        outermost = _outermost_ends(everywhere, values, branch)
        band = Band(x, self._value_at, lambda k: self._edges_at(x[k]), outermost)

        rows = np.full((len(targets), 3), np.nan)
        for k, target in enumerate(targets.tolist()):
            roots = roots_of(self._value_at, target, x, values[branch])
            if roots:
                root = _root_nearest_to_data(roots, target, low, high)
                lower, upper = band.interval(root, target)
                rows[k] = root, lower, upper
        return rows

    def _curve(self, x: Array) -> Array:
        # The formula uses only one variable, so all of them may hold x.
        inputs = np.tile(x[:, None], self.width)
        groups = np.full(len(x), self.group)
        return values_of(self.answer, inputs, groups)[:, 0]

    def _value_at(self, x: float) -> float:
        (value,) = self._curve(np.array([x]))
        return float(value)

    def _edges_at(self, x: float) -> tuple[float, float]:
        """Return the lower and the upper edge of the band at x."""
        self.formula.point = np.full((self.width, 1), x)
        threshold = threshold_of(self.answer, self.region, self.formula, self.level)
        below, above = self._deviations(threshold)
        lower, upper = self.region.interval(self.formula, threshold, below)
        if not np.isclose(above, below, rtol=1e-6, atol=0):
            _, upper = self.region.interval(self.formula, threshold, above)
        if self.is_logged:
            return float(np.exp(lower)), float(np.exp(upper))
        return lower, upper

    def _deviations(self, threshold: float) -> tuple[float, float]:
        """Return the standard deviations of a new value at the formula's point, downward and upward."""
        if not self.has_noise:
            return 0.0, 0.0
        answer = self.answer
        value, gradient = self.formula.at(self.region.optima[0].values)
        of_noise = self._deviations_of_noise(value, threshold)
        between_groups = 0.0
        if self.group < 0:
            between_groups = float(np.linalg.norm(gradient[: answer.n_unknowns] * answer.spreads))
        below, above = np.nan_to_num(np.hypot(of_noise, between_groups)).tolist()
        return below, above

    def _deviations_of_noise(self, value: float, threshold: float) -> Array:
        """Return the noise's standard deviations around a value, downward and upward.

        Skewed noise gets the two that, times the `threshold`, reach its quantiles.
        """
        findings = self.answer.findings
        if self.deviation is not None:
            return np.full(2, self.deviation)
        if self.is_logged:
            _, _, relative = findings.noise[0]
            return np.full(2, np.sqrt(relative))
        mean = np.array([value])
        levels = np.array([1 - self.level, 1 + self.level]) / 2
        quantiles = self.likelihood.quantile(levels, mean, findings.variance(0, mean), findings.freedom)
        return np.asarray(np.abs(quantiles - value) / threshold)


def _root_nearest_to_data(roots: list[float], target: float, low: float, high: float) -> float:
    """Return the root that lies in the data's range, or else nearest to it. Several in the range are refused."""
    inside = [root for root in roots if low <= root <= high]
    if len(inside) > 1:
        raise ValueError(
            f"The curve has the value {target:g} more than once within the data, at {inside[0]:.4g} and "
            f"{inside[-1]:.4g}. Fit only the rows on one side of its turning point."
        )
    return min(roots, key=lambda root: max(low - root, root - high))
