"""The profile likelihood (Bates and Watts 1988, Nonlinear Regression Analysis, chapter 6).

The profile of a function g is the least misfit at each of its values. Its rise ΔF above the optimum gives

    τ² = n (exp(2 ΔF / n) - 1) / inflation,    or 2 ΔF / inflation where the noise is known,

which for a linear model is the square of Student's t. The interval of g holds the values whose τ is at most the
quantile. Each end is found by walking outward: a bent step along the valley, and then a descent with g tied by a
spring. Wherever that comes to rest is a point of the profile, so g need not meet any value exactly.

An end is open if τ levels off. It is also open if, after a plateau, only the arithmetic ends the walk: the derivatives
fail, or the formula overflows.
"""

from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._inference.descent import Function, Spring, Surface
from skodesr._inference.objective import Point
from skodesr._inference.quadratic import Quadratic

_MOST_STEPS = 60  # to one threshold
_CORRECTIONS = 12  # iterations after each step
_STIFFNESS = 0.1  # the spring's standard deviation, as a share of the step in g
_LEAST_CURVATURE = 0.6  # where the misfit is flatter than that, the damping limits a step
_LEAST_SHARE = 1e-4  # of a full step
# A change of g is negligible below this share of its size, and of its distance from the optimum.
_LEAP = 1e-4
_FAR = 0.1  # An unknown has moved far if it has changed by this share of its size.
_ENDLESS = 1e20  # Once g has changed by this factor, a plateau is open even if τ jitters along it.
_UNINFORMED = 0.9  # The data say nothing about g if its damped error exceeds this share of its value.
_SPIKE = 0.3  # Nodes that have come to rest jitter by less than this in τ.
_LEVEL = 0.15  # Along a plateau, τ varies by less than this share of what is left to the threshold.
_SECANTS = (1e-2, 1e-4)  # These shares of a step check the derivatives along it.
_MOST_MISMATCH = 0.25  # Sound derivatives predict the means after a step to so many standard deviations.
CALM_STEPS = 4  # in which the misfit levels off, after which an end is open


class Significance(NamedTuple):
    """How a rise of the misfit reads as τ."""

    n: float  # the values from which the noise is estimated anew at each point; infinite if it is held
    inflation: float  # the factor on each variance, for the degrees of freedom and for correlated residuals
    inefficiency: float = 1.0  # the information of a least-squares step over Fisher's

    def tau(self, rise: float) -> float:
        return float(np.sqrt(self.squares(max(rise, 0.0)) / self.inflation))

    def squares(self, rise: float) -> float:
        """By how much the squared residuals must grow, in the noise that they had before."""
        return 2 * rise if self.n == np.inf else self.n * float(np.expm1(min(2 * rise / self.n, 100)))

    def rise(self, tau: float) -> float:
        squared = tau**2 * self.inflation
        return 0.5 * float(squared if self.n == np.inf else self.n * np.log1p(squared / self.n))

    def error_factor(self, rise: float) -> float:
        """Takes standard errors at a point's own noise to those at the optimum's."""
        return float(np.sqrt(self.inflation * self.inefficiency * np.exp(-2 * max(rise, 0.0) / self.n)))


class Node(NamedTuple):
    point: Point
    value: float  # of g
    tau: float


def limit_of(values: Sequence[float] | Array, negligible: float) -> float:
    """Where a sequence is heading, from its last steps. It is infinite unless they shrink."""
    last = np.asarray(values[-CALM_STEPS - 1 :])
    steps = np.diff(last)
    if len(steps) < CALM_STEPS or abs(np.sign(steps).sum()) < CALM_STEPS or abs(steps.sum()) <= negligible:
        return float(last[-1])
    earlier, later = steps.reshape(2, -1).sum(axis=1)
    if (ratio := later / earlier) > 0.6:
        return float(np.sign(later) * np.inf)
    limit = last[-1] + later * ratio / (1 - ratio)
    return 0.0 if abs(limit) < abs(later) else float(limit)


def _is_calm(taus: Array, threshold: float) -> bool:
    earlier, later = np.diff(taus).reshape(2, -1).sum(axis=1)
    left = threshold - taus[-1]
    return bool(abs(later) < 0.01 * left and (later < 0.5 * earlier or abs(later) < 1e-4 * left))


class Walk:
    """Along the profile of a function, from a local optimum toward one `side`. `least` is the best misfit of all."""

    def __init__(
        self,
        surface: Surface,
        significance: Significance,
        least: float,
        start: Point,
        function: Function,
        side: int,
    ) -> None:
        _, gradient = function(start.z[: surface.n_shared])
        self.surface = surface.with_margins(exempt=np.flatnonzero(gradient))
        self.significance = significance
        self.least = least
        self.function = function
        self.side = side
        self.nodes = [self._node(start)]  # in the order of g
        self.is_open = False  # whether the misfit has levelled off
        self.has_ended = False  # so, or at a bound, or where the model is undefined
        self.is_stuck = False  # whether it ended for no such reason, so that its last node is a linear guess
        # This says whether the last `reach` took all its steps and stayed below its threshold.
        self._has_run_out = False
        self._share = 1.0
        self._has_met_no_value = False  # whether a step has led to where the model is undefined
        self._meets_pole = False  # whether g has leapt to the other sign in the last step
        # This guesses the next node's unknowns, unless the model has none beyond this one.
        self._guess: Array | None = None

    def _node(self, point: Point) -> Node:
        value = self.function(point.z[: self.surface.n_shared])[0]
        return Node(point, value, self.significance.tau(point.misfit - self.least))

    @property
    def _limit(self) -> float:
        """The value toward which g is heading, as the last nodes show."""
        return limit_of([node.value for node in self.nodes], 0.0)

    def end(self, threshold: float, tolerance: float) -> float:
        """The value of g at which τ first reaches the `threshold`, or as far as g goes below it."""
        self.reach(threshold, tolerance)
        inner, outer = self._bracket(threshold)
        if outer is not None:
            share = (threshold - inner.tau) / (outer.tau - inner.tau)
            return inner.value + share * (outer.value - inner.value)
        if self.is_open:
            return self._limit
        if self.has_ended or len(self.nodes) < 2:
            return inner.value
        if threshold - inner.tau > tolerance * threshold:  # the steps ran out, so nothing is ruled out
            return self.side * np.inf
        before = self.nodes[-2]
        share = np.clip((threshold - inner.tau) / (inner.tau - before.tau + 1e-300), 0.0, 1.0)
        return float(inner.value + share * (inner.value - before.value))

    def _bracket(self, threshold: float) -> tuple[Node, Node | None]:
        for k, node in enumerate(self.nodes[1:]):
            if node.tau >= threshold:
                return self.nodes[k], node
        return self.nodes[-1], None

    def reach(self, threshold: float, tolerance: float) -> None:
        """Add nodes until one has that τ, to within a relative `tolerance`, or until the walk ends."""
        self._walk(threshold, tolerance)
        if not self.is_open and not self.surface.stop():
            self._doubt_rise_after_plateau(threshold)
        if self.has_ended and not self.is_stuck and self._has_met_no_value:
            self._pass_overflow()

    def _walk(self, threshold: float, tolerance: float) -> None:
        self._has_run_out = False
        for _ in range(_MOST_STEPS):
            inner, outer = self._bracket(threshold)
            gaps = [abs(node.tau - threshold) for node in (inner, outer) if node is not None]
            if (
                min(gaps) <= tolerance * threshold
                or (outer is None and self.has_ended)
                or self.surface.stop()
            ):
                return
            if outer is not None and self._leaps_between(inner, outer):
                if not self._lie_apart(inner, outer):
                    return
                # The profile itself would leap without moving the other unknowns, so that node has left the valley.
                self.nodes = [node for node in self.nodes if node is not outer]
                continue
            node = self._advanced(inner, outer, threshold, tolerance)
            if node is None:
                self._share /= 3
                if self._share < _LEAST_SHARE:
                    if outer is None:
                        self._give_up(threshold)
                    return
                continue
            self.nodes.insert(1 + [one is inner for one in self.nodes].index(True), node)
            self._share = min(1.5 * self._share, 1.0)
            if outer is None and (np.isinf(node.value) or self._has_levelled(threshold)):
                self.has_ended = True
                self.is_open = bool(np.isfinite(node.value))
        self._has_run_out = self._bracket(threshold)[1] is None

    def _leaps_between(self, inner: Node, outer: Node) -> bool:
        """Say whether g changes negligibly from a node below the threshold to one above it."""
        scale = min(abs(outer.value - self.nodes[0].value), abs(outer.value) + abs(inner.value))
        return abs(outer.value - inner.value) < _LEAP * scale

    def _lie_apart(self, first: Node, second: Node) -> bool:
        """Say whether any unknown differs much between two nodes."""
        moves = np.abs(second.point.z - first.point.z)
        return bool((moves > _FAR * self.surface.sizes(first.point.z)).any())

    def _doubt_rise_after_plateau(self, threshold: float) -> None:
        """End the walk as open on its last plateau, if it went no further or rose only as its derivatives failed.

        A valley that leads to infinity gets ever thinner. Where differences cannot resolve it, every descent stalls
        on its side, and that looks like a rise of the profile.
        """
        nodes = self.nodes
        windows = range(CALM_STEPS, len(nodes))
        ends = [k for k in windows if self._is_plateau(nodes[k - CALM_STEPS : k + 1], threshold)]
        if not ends or (not self.is_stuck and self._has_sound_derivatives(nodes[-1].point)):
            return
        last = next((k for k in reversed(ends) if self._has_sound_derivatives(nodes[k].point)), ends[0])
        del nodes[last + 1 :]
        self.has_ended = True
        self.is_open = True
        self.is_stuck = False

    def _is_plateau(self, nodes: Sequence[Node], threshold: float) -> bool:
        taus = [node.tau for node in nodes]
        is_level = np.ptp(taus) < _LEVEL * (threshold - max(taus))
        return bool(is_level) and all(starmap(self._lie_apart, pairwise(nodes)))

    def _has_sound_derivatives(self, point: Point) -> bool:
        """Say whether a secant confirms the derivatives of the means along the valley."""
        objective = self.surface.objective
        _, direction, error = self._direction(point)
        if not error:
            return True
        for share in _SECANTS:
            ahead, behind = (self.surface.moved(point.z, side * share * direction) for side in (1, -1))
            change = point.roots * (objective.means(ahead) - objective.means(behind))
            mismatch = change - objective.pushed_forward(point, ahead - behind)
            if np.linalg.norm(mismatch) < _MOST_MISMATCH * 2 * share:
                return True
        return False

    def conclude(self) -> None:
        """End the walk as open if its steps ran out while g was still heading for infinity.

        Nodes lie a little above the profile, so τ may jitter too much to be seen to level off. The last node of
        such a walk shows only how far it got.
        """
        if self.has_ended or not self._has_run_out:
            return
        if np.isinf(self._limit):
            self.has_ended = True
            self.is_open = True

    def drop_spikes(self) -> None:
        """Drop each node of an open walk that lies far above both its neighbours, since its descent has stalled."""
        if not self.is_open:
            return
        triples = zip(self.nodes, self.nodes[1:], self.nodes[2:], strict=False)
        inner = [node for before, node, after in triples if node.tau < max(before.tau, after.tau) + _SPIKE]
        self.nodes = [self.nodes[0], *inner, self.nodes[-1]]

    def _give_up(self, threshold: float) -> None:
        """To fail to go on is no evidence against the values beyond."""
        self.has_ended = True
        if self._meets_pole:
            self.nodes.append(self.nodes[-1]._replace(value=self.side * np.inf))
        elif self._guess is not None:
            self.is_stuck = True
            node = self._node(self.nodes[-1].point._replace(z=self._guess))
            self.nodes.append(node._replace(tau=threshold))

    def _pass_overflow(self) -> None:
        """End the walk as open if g had lost all effect as it grew, before the model ceased to have a value.

        That is an overflow, as of x^n for a step, and no limit. Further nodes show where the unknowns of g are heading.
        """
        self._has_met_no_value = False
        if self.is_open and np.isinf(self._limit):
            return
        last = self.nodes[-1]
        _, direction, error = self._direction(last.point)
        if not 0 < _UNINFORMED * self.side * last.value < error:
            return
        _, gradient = self.function(last.point.z[: self.surface.n_shared])
        own = np.flatnonzero(gradient)
        step = np.zeros(len(direction))
        step[own] = direction[own]
        for doubling in range(CALM_STEPS + 1):
            z = self.surface.moved(last.point.z, 2**doubling * step)
            self.nodes.append(self._node(last.point._replace(z=z)))
        self.is_open = True

    def _has_levelled(self, threshold: float) -> bool:
        """Whether τ has been calm after each of the last two steps. One short step could feign that."""
        if len(self.nodes) < CALM_STEPS + 2:
            return False
        first, last = abs(self.nodes[0].value), abs(self.nodes[-1].value)
        if 0 < _ENDLESS * min(first, last) < max(first, last):
            return self._is_plateau(self.nodes[-CALM_STEPS - 1 :], threshold)
        taus = np.array([node.tau for node in self.nodes[-CALM_STEPS - 2 :]])
        return _is_calm(taus[:-1], threshold) and _is_calm(taus[1:], threshold)

    def _direction(self, point: Point) -> tuple[Quadratic, Array, float]:
        """Return the quadratic at a point, the direction of the valley, and the slope of g along that.

        Along this direction the misfit and the damping together have the curvature 1, so that slope is the error
        of g. It is 0 where g can go no further.
        """
        surface = self.surface
        gradient = np.zeros(len(point.z))
        gradient[: surface.n_shared] = self.side * self.function(point.z[: surface.n_shared])[1]
        sizes = surface.sizes(point.z)
        # In this unit, the variance of a huge g does not overflow.
        unit = float(np.abs(gradient * sizes).max()) or 1.0
        gradient /= unit
        quadratic, direction = surface.bounded(point, sizes, lambda one: one.solve(gradient))
        variance = float(gradient @ direction)
        if not 0 < variance < np.inf:
            return quadratic, direction, 0.0
        error = float(np.sqrt(variance))
        return quadratic, direction / error, unit * error

    def _advanced(self, inner: Node, outer: Node | None, threshold: float, tolerance: float) -> Node | None:
        """A node between the two, or past the `inner` one. None if the step was too long."""
        surface, objective, point = self.surface, self.surface.objective, inner.point
        quadratic, direction, error = self._direction(point)
        if not error:
            self._share, self._guess = 0.0, None
            return None

        sizes = surface.sizes(point.z)
        slope = max(objective.slope(point, direction), 0.0)
        damping = np.divide(direction, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        curvature = max(1 - damping @ damping, _LEAST_CURVATURE)
        wanted = self.significance.squares(self.significance.rise(threshold) - (point.misfit - self.least))
        length = (np.sqrt(slope**2 + curvature * wanted) - slope) / curvature
        if outer is not None:
            share = np.clip((threshold - inner.tau) / (outer.tau - inner.tau), 0.1, 0.95)
            length = min(length, share * abs(outer.value - inner.value) / error)
        step = self._share * length * direction
        bent = surface.bent(point, quadratic, step)
        if surface.room(point.z, bent) < 1 and (room := surface.room(point.z, step)) < 1:
            bent = surface.short_of_singularity(point.z, room * step)
        if not self._gains(inner, bent):
            bent = step
        self._meets_pole = False
        self._guess, defeats = surface.moved(point.z, length * direction), objective.response.defeats
        trial = objective.at(surface.moved(point.z, bent))
        if trial.misfit == np.inf:
            self._has_met_no_value = True
            if objective.response.defeats == defeats:
                self._guess = None
            return None

        node = self._node(trial)
        if not (advance := self.side * (node.value - inner.value)) > 0:
            self._guess = None
            self._meets_pole = self.side * inner.value > 0 > self.side * node.value
            return None
        if advance == np.inf:
            self._guess = None
            return node if node.tau < threshold else None
        # The misfit will pull g back against the spring, so that is anchored as much further out.
        deviation = _STIFFNESS * self._local_advance(trial, bent, advance)
        pull = deviation * (deviation / advance) * 2 * min(node.point.misfit - point.misfit, wanted / 2)
        spring = Spring(self.function, node.value + self.side * max(pull, 0.0), deviation)
        slack = max(0.15 * tolerance, 2e-3) * self.significance.rise(threshold)
        trial, converged = surface.descend(trial, slack, _CORRECTIONS, spring)
        node = self._node(trial)
        ahead = self.side * (node.value - inner.value) > 0
        between = outer is None or self.side * (outer.value - node.value) > 0
        # A point that has not come to rest lies above the profile, so it can only show that a value is allowed. And
        # a step that ends far too high may have left the valley.
        trusted = node.tau < threshold or (converged and node.tau < 1.5 * threshold + 0.2 / self._share)
        return node if ahead and between and trusted else None

    def _gains(self, node: Node, step: Array) -> bool:
        """Whether a step takes g further."""
        shared = self.surface.moved(node.point.z, step)[: self.surface.n_shared]
        return bool(self.side * (self.function(shared)[0] - node.value) > 0)

    def _local_advance(self, point: Point, step: Array, advance: float) -> float:
        """Where g has shrunk by decades, the last part of its advance says how closely it must be held."""
        count = self.surface.n_shared
        gradient = self.function(point.z[:count])[1]
        moves = np.minimum(np.abs(step), np.abs(point.z) + 1e-3 * np.abs(step))[:count]
        return min(advance, float(np.abs(gradient) @ moves) or advance)
