"""Intervals from the profile likelihood (Bates and Watts 1988, Nonlinear Regression Analysis, chapter 6).

The interval of g(θ) is its range over all θ whose misfit is at most that of the best fit plus

    ½ n log(1 + t² / (n - k)),    or ½ z² where the noise is known.

Each end is found by walking outward along the valley: a Gauss-Newton step that moves g as told, at the least cost,
and further ones that keep g there. Steps are taken in asinh(θ / s), in which a valley such as Vmax / Km = c is
straight. An end is open if the valley goes on while a constant grows or shrinks by many powers of ten.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from skodesr._compiled import Array
from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem

Function = Callable[
    [Array], tuple[Array, Array]
]  # of the unknowns: its value and its gradient, each in one row

_MOST_STRIDES, _MOST_STEPS = 80, 25
_LONGEST_STEP, _FAR = 1.0, 14.0  # in the logarithm of any constant
_CLOSE = 1e-3  # of the allowed misfit


class _Point(NamedTuple):
    fit: Fit
    value: float  # of g
    rise: float  # of the misfit, as a share of what is allowed


class Profile:
    def __init__(
        self, problem: Problem, fit: Fit, directions: Array, level: float, freedom: float, known_noise: bool
    ) -> None:
        self.problem, self.directions, self.best = problem, directions, problem.held(fit)
        squared = problem.widening(problem.independence(fit)) * student.ppf((1 + level) / 2, freedom) ** 2
        self.allowed = 0.5 * (squared if known_noise else problem.count * np.log1p(squared / freedom))
        self.low, self.high = np.full((2, len(fit.unknowns)), [[-np.inf], [np.inf]])
        limits = fit.model.limits(fit.fillings)
        self.low[: len(limits)], self.high[: len(limits)] = limits.T
        sizes, errors = np.abs(fit.unknowns), problem.uncertainty(fit).errors
        self.errors = np.where(np.isfinite(errors), errors, sizes) + 1e-12 * sizes + 1e-300
        one_sided = ((self.low >= 0) | (self.high <= 0)) & (sizes > 1e-3 * self.errors)
        self.scales = np.where(one_sided, 1e-9 * sizes, 0.1 * np.maximum(sizes, 0.01 * self.errors))
        self.best = self._valley(lambda unknowns: (np.zeros(1), 0 * unknowns[None]), self.best, 1.0, 0.0).fit

    def interval(self, function: Function) -> tuple[float, float]:
        return self._end(function, -1), self._end(function, 1)

    def _coordinates(self, unknowns: Array) -> Array:
        return np.asarray(np.arcsinh(unknowns / self.scales))

    def _end(self, function: Function, side: int) -> float:
        """g is stepped in its own asinh, which is its logarithm far from zero."""
        (first,), (gradient,) = function(self.best.unknowns)
        error = float(np.linalg.norm(gradient * self.errors)) + 1e-300
        scale = 0.01 * (abs(first) or error)
        inner, outer = _Point(self.best, float(first), 0.0), None
        stride = min(error / np.hypot(first, scale), 0.5)
        for _ in range(_MOST_STRIDES):
            here = np.arcsinh(inner.value / scale)
            goal = here + side * stride
            if outer is not None:  # the root of the rise is nearly straight
                a, b = np.sqrt(max(inner.rise, 0.0)), np.sqrt(min(outer.rise, 1e6))
                goal = here + np.clip((1 - a) / (b - a), 0.02, 0.98) * (
                    np.arcsinh(outer.value / scale) - here
                )
            point = self._valley(function, inner.fit, scale, goal)
            if abs(point.rise - 1) < _CLOSE:
                return point.value
            advance = side * (np.arcsinh(point.value / scale) - here)
            if point.rise > 1 and (outer is not None or stride < 0.1 or point.rise < 4 * max(inner.rise, 1)):
                outer = point
            elif point.rise > 1:  # so long a stride may have lost the valley
                stride /= 4
            else:
                before, inner, stride = inner, point, min(1.5 * stride, _LONGEST_STEP)
                far = np.abs(
                    self._coordinates(point.fit.unknowns) - self._coordinates(self.best.unknowns)
                ).max()
                if advance < 1e-9 or (far > _FAR and outer is None):  # at a bound, or at no end of the valley
                    grows = advance > 0.1 and abs(point.value) > abs(before.value) > abs(first)
                    return side * np.inf if grows else 0.0 if abs(point.value) < 1e-3 * scale else point.value
        return inner.value if outer is None else outer.value

    def _valley(self, function: Function, fit: Fit, scale: float, goal: float) -> _Point:
        """The best fit at which asinh(g / scale) meets the `goal`, or comes as near as the bounds let it."""
        problem, damping = self.problem, 1e-9
        directions, (value,) = self.directions, function(fit.unknowns)[0]
        for _ in range(_MOST_STEPS):
            unknowns, (gradient,) = fit.unknowns, function(fit.unknowns)[1]
            gap, stretch = goal - np.arcsinh(value / scale), np.hypot(unknowns, self.scales)
            normal = problem.normal_equations(fit)
            step = self._step(normal, gradient / np.hypot(value, scale), gap, directions, unknowns, damping)
            step = step / stretch / max(np.abs(step / stretch).max() / (2 * _LONGEST_STEP), 1.0)
            change = self.scales * np.sinh(self._coordinates(unknowns) + step) - unknowns
            if directions.shape[1] < len(unknowns):  # a bent step would break the ties
                change = directions @ np.linalg.lstsq(directions / stretch[:, None], change / stretch)[0]
            moved = np.clip(unknowns + change, self.low, self.high)
            trial, (reached,) = problem.held(fit.with_unknowns(moved)), function(moved)[0]
            left = goal - np.arcsinh(reached / scale)
            closing = abs(gap) > 1e-5 and abs(left) < abs(gap)
            if not np.isfinite([trial.misfit, reached]).all():
                goal, damping = goal - gap / 2, 100 * damping
            elif closing or trial.misfit < fit.misfit:
                gain, fit, value, damping = fit.misfit - trial.misfit, trial, float(reached), damping / 10
                if abs(gain) < _CLOSE * self.allowed and abs(left) < 1e-3 and abs(gap) < 1e-2:
                    break
            elif damping > 1 or trial.misfit < fit.misfit + _CLOSE * self.allowed:
                break
            else:
                damping = max(100 * damping, 1e-4)
        return _Point(fit, float(value), (fit.misfit - self.best.misfit) / self.allowed)

    def _step(
        self, normal: Array, gradient: Array, gap: float, directions: Array, unknowns: Array, damping: float
    ) -> Array:
        """Of least squares with gradient · step = gap, by Lagrange's multiplier. No constant passes a bound."""
        step = np.zeros(len(unknowns))
        while directions.size:
            gram, pull = directions.T @ normal[:-1, :-1] @ directions, directions.T @ gradient
            floor = 1e-12 * normal[-1, -1] / (directions.T**2 @ (unknowns**2 + self.scales**2))
            sizes = np.sqrt(np.abs(gram.diagonal()) + floor + 1e-300)
            damped = gram / sizes / sizes[:, None] + (damping + 1e-13) * np.eye(len(gram))
            rights = np.column_stack([directions.T @ normal[-1, :-1], pull]) / sizes[:, None]
            free, forced = (np.linalg.lstsq(damped, rights, 1e-15)[0] / sizes[:, None]).T
            step = directions @ (free + forced * (gap - pull @ free) / (pull @ forced or np.inf))
            blocked = np.where(step < 0, unknowns <= self.low, unknowns >= self.high) & (step != 0)
            if not blocked.any():
                break
            directions, step = directions[:, ~directions[blocked].any(axis=0)], 0 * step
        return np.nan_to_num(step)
