"""The shape of the likelihood around its optima, which is kept so that intervals need no data.

The *trace* of a constant follows its profile: at some values of τ it holds all constants, and the covariance that
is left to the others. Any function g then has about the interval

    from the least of  g(τ) - √(t² - τ²) · error(τ)  to the greatest of  g(τ) + √(t² - τ²) · error(τ)

over |τ| ≤ t, where error(τ) is the standard error of g given that constant. This is exact for a function of that
constant alone. It is also exact where the model and g are linear in the others, as for Fieller's ratio.

A formula such as Vm/Km is far from linear in a constant that stays uncertain by a third. For formulas, regions.py
therefore takes the change of g itself over the matching step of the other constants, where that is the smaller margin.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._inference.covariance import Covariance
from skodesr._inference.descent import Function, Surface
from skodesr._inference.objective import Point
from skodesr._inference.profiles import Significance, Walk

_STRAIGHT = 0.02  # of τ: a profile that is this near to a parabola needs no trace
_GENTLE = 0.08  # of τ: a side whose first step lands this near to the threshold needs no other node
_LOPSIDED = 1.4  # unless one side is so many times as long as the other
_TOLERANCE = 0.03  # of τ, for the node at the usual threshold
_BEYOND, _LOOSELY = 1.5, 0.15  # times that threshold, and the tolerance, for the last node
_MOST_TRACES = 16


class Trace(NamedTuple):
    constant: int
    taus: Array  # (nodes,), negative before the optimum, and measured from it
    values: Array  # (nodes, constants)
    roots: Array  # (nodes, constants, rank)
    # For each side: whether the constant goes no further, and whether that is because the misfit levelled off.
    ended: tuple[bool, bool] = (False, False)
    opened: tuple[bool, bool] = (False, False)


class Optimum(NamedTuple):
    tau: float  # by which it trails the best
    values: Array  # of the reported constants
    root: Array  # L, where their covariance is L Lᵀ
    traces: Sequence[Trace] = ()  # of those whose profile is no parabola


class Report(NamedTuple):
    """The constants that users see are `offset + matrix @ shared`."""

    offset: Array
    matrix: Array
    traced: Sequence[int]  # those that get an interval of their own

    def values(self, z: Array) -> Array:
        return np.asarray(self.offset + self.matrix @ z[: self.matrix.shape[1]])

    def constant(self, k: int) -> Function:
        """Return one of the constants as a function of the shared unknowns."""
        row = self.matrix[k]
        return lambda shared: (float(self.offset[k] + row @ shared), row)


def without_own_error(root: Array, constant: int) -> Array:
    """The root of the covariance given that constant."""
    if not (length := np.linalg.norm(root[constant])):
        return root
    along = root[constant] / length
    left = root - np.outer(root @ along, along)
    left[constant] = 0.0
    return np.asarray(left)


class Tracer:
    """`threshold` is the τ of the usual interval, and `least` the best misfit of all optima."""

    def __init__(
        self, surface: Surface, significance: Significance, report: Report, least: float, threshold: float
    ) -> None:
        self.surface = surface
        self.significance = significance
        self.report = report
        self.least = least
        self.threshold = threshold
        self.lowest: Point | None = None  # a better point than `least`, if a walk has met one
        self.is_complete = True  # whether every crooked profile has its trace

    def optimum(self, point: Point, covariance: Covariance, work: float) -> Optimum:
        """Traces are added, the most crooked first, until so much `work` is spent."""
        objective = self.surface.objective
        rise = point.misfit - self.least
        root = self.report.matrix @ covariance.root * self.significance.error_factor(rise)
        tau = self.significance.tau(rise)
        traces: list[Trace] = []
        limit = objective.response.work + work
        # A trace that was begun may take as much again.
        surface = self.surface.until(lambda: objective.response.work > limit + work)
        departures = {
            k: self._departure(point, covariance, k) if work else np.inf for k in self.report.traced
        }
        crooked = [k for k, departure in departures.items() if departure >= _STRAIGHT]
        for k in sorted(crooked, key=lambda k: -departures[k])[:_MOST_TRACES]:
            if objective.response.work >= limit:
                break
            trace = self._trace(surface, point, k, tau)
            if surface.stop():
                break
            traces.append(trace)
        self.is_complete &= len(traces) == len(crooked)
        return Optimum(tau, self.report.values(point.z), root, traces)

    def _departure(self, point: Point, covariance: Covariance, k: int) -> float:
        """By what share τ misses the threshold at the ends of a constant's linear interval."""
        row = self.report.matrix[k]
        along = row @ covariance.root
        if np.linalg.norm(row @ covariance.unresolved) > np.linalg.norm(along):
            return _STRAIGHT  # it comes last, since without a trace its interval is at least not too narrow
        if not along.any():
            return 0.0
        if self.surface.stop():
            return np.inf
        shared = covariance.root @ along / np.linalg.norm(along)
        step = np.append(shared, covariance.leaning @ shared)
        step *= self.threshold * self.significance.error_factor(point.misfit - self.least)
        departure = 0.0
        for z in (point.z - step, point.z + step):
            if (z < self.surface.low).any() or (z > self.surface.high).any():
                return np.inf
            tau = self.significance.tau(self.surface.objective.misfit(z) - point.misfit)
            departure = max(departure, abs(tau / self.threshold - 1))
        return departure

    def _trace(self, surface: Surface, point: Point, k: int, own_tau: float) -> Trace:
        constant = self.report.constant(k)
        walks = [Walk(surface, self.significance, self.least, point, constant, side) for side in (-1, 1)]
        goal = max(self.threshold, 1.2 * own_tau)
        for walk in walks:
            walk.reach(goal, _GENTLE)
        shorter, longer = sorted(abs(walk.nodes[-1].value - walk.nodes[0].value) for walk in walks)
        for walk in walks:
            if len(walk.nodes) > 2:
                walk.reach(goal, _TOLERANCE)
            if len(walk.nodes) > 2 or longer > _LOPSIDED * shorter:
                walk.reach(_BEYOND * self.threshold, _LOOSELY)
            walk.conclude()
            walk.drop_spikes()
        lower, upper = walks
        self.is_complete &= not (lower.is_stuck or upper.is_stuck)
        nodes = [*lower.nodes[:0:-1], *upper.nodes]
        signs = np.sign(np.arange(len(nodes)) - len(lower.nodes) + 1)
        # A node that is no worse than the optimum still shows on which side it lies.
        taus = signs * np.sqrt(np.maximum([node.tau**2 - own_tau**2 for node in nodes], 1e-12))
        lowest = min((node.point for node in nodes), key=lambda one: one.misfit)
        if lowest.misfit < (self.least if self.lowest is None else self.lowest.misfit):
            self.lowest = lowest
        return Trace(
            k,
            taus,
            np.array([self.report.values(node.point.z) for node in nodes]),
            np.array([self._conditional_root(node.point, k) for node in nodes]),
            (lower.has_ended and not lower.is_stuck, upper.has_ended and not upper.is_stuck),
            (lower.is_open, upper.is_open),
        )

    def _conditional_root(self, point: Point, k: int) -> Array:
        """Given that constant, and those that lie on a bound."""
        matrix = self.report.matrix
        held = (point.z <= self.surface.low) | (point.z >= self.surface.high)
        if alone := np.count_nonzero(matrix[k]) == 1:
            held[np.flatnonzero(matrix[k])] = True
        own = matrix @ Covariance.at(self.surface.objective, point, held).root
        root = np.zeros(matrix.shape)
        root[:, : own.shape[1]] = own * self.significance.error_factor(point.misfit - self.least)
        return root if alone else without_own_error(root, k)
