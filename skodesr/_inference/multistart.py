"""The search for the best of many optima, among constants that span decades.

Each unknown z moves on a scale u on which a step of 1 is a large change: u = log z if its lower bound is positive, and
else u = asinh(z / size). Levenberg and Marquardt's descents on that scale set out from fresh draws, and in turn from
good optima of which some constants are drawn anew (basin hopping; Wales and Doye 1997).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._inference.objective import Objective, Point
from skodesr._inference.quadratic import Quadratic

SAME_OPTIMUM = 0.1  # Descents that end within so many nats of each other have found one optimum.
_LONGEST_STEP = 2.0  # No unknown moves further in u.
_FIRST_RADIUS = 1.0
_WIDEST_RADIUS = 100.0
# A descent is judged by what it has gained in so many iterations. It ends if that is less than the tolerance, or
# if it would need more than so many such gains to reach the best optimum.
_WINDOW = 8
_PATIENCE = 12


class Settings(NamedTuple):
    tolerance: float = 0.01
    iterations: int = 200
    least_starts: int = 40  # The search goes on for so many descents after its last gain,
    agreeing: int = 4  # and until so many from fresh draws have reached the best optimum.
    most_starts: int = 2000
    work: float = np.inf  # The search ends after so many steps of the integrator,
    most_iterations: float = np.inf  # or so many iterations of all descents together.
    tries: int = 4  # A descent begins at the best of so many draws.
    parents: int = 4  # Hops set out from so many of the best optima.


class Landscape:
    """An objective on the scale u. `sizes` holds the least size of each unknown that may be 0 or negative.

    The `gains` are the unknowns that only turn states into measured values, such as scales and offsets.
    """

    def __init__(self, objective: Objective, sizes: Array, gains: Array, stop: Callable[[], bool]) -> None:
        self.objective = objective
        self.stop = stop
        self.low = objective.unknowns.low
        self.high = objective.unknowns.high
        self.iterations = 0
        self._sizes = sizes
        self._gains = gains
        self._is_logged = self.low > 0

    def to_scale(self, z: Array) -> Array:
        return np.where(self._is_logged, np.log(z), np.arcsinh(z / self._sizes))

    def from_scale(self, u: Array) -> Array:
        z = np.where(self._is_logged, np.exp(u), self._sizes * np.sinh(u))
        return np.asarray(np.clip(z, self.low, self.high))

    def _step(self, point: Point, radius: float) -> tuple[Array, float]:
        """Return the damped step in u, and its promised gain. Unknowns that it would push through a bound are held."""
        z = point.z
        stretch = np.where(self._is_logged, z, np.hypot(z, self._sizes))
        scales = radius * stretch
        while True:
            quadratic = Quadratic(point, scales, self.objective.unknowns.n_shared)
            step = quadratic.step
            is_blocked = np.where(step < 0, z <= self.low, z >= self.high) & (step != 0)
            if not is_blocked.any():
                return step / stretch, quadratic.gain
            scales = np.where(is_blocked, 0.0, scales)

    def with_best_gains(self, z: Array) -> Array:
        """Return `z` after a full Gauss-Newton step in the gains, if that helps. They may be off by many decades."""
        if not self._gains.any():
            return z
        point = self.objective.at(z)
        if point.misfit == np.inf:
            return z
        columns = point.slopes[:, -self.objective.unknowns.n_shared :][:, np.flatnonzero(self._gains)]
        lengths = np.linalg.norm(columns, axis=0) + 1e-300
        moved = z.copy()
        moved[self._gains] += np.linalg.lstsq(columns / lengths, point.residuals)[0] / lengths
        moved = np.where(moved > self.low, np.minimum(moved, self.high), z)
        return moved if self.objective.misfit(moved) < point.misfit else z

    def descend(self, z: Array, tolerance: float, iterations: int, best: float = np.inf) -> Point:
        """Return the optimum that `z` leads to, or the point at which it had no hope left of reaching `best`."""
        point = self.objective.at(z)
        history = [point.misfit]
        radius = _FIRST_RADIUS
        while point.misfit < np.inf and len(z) and len(history) <= iterations and not self.stop():
            step, promised = self._step(point, radius)
            while (longest := np.abs(step).max()) > _LONGEST_STEP:
                radius *= min(0.5, np.sqrt(_LONGEST_STEP / longest))
                step, promised = self._step(point, radius)
            if not promised > 0.01 * tolerance and radius >= _FIRST_RADIUS:
                break

            trial = self.objective.at(self.from_scale(self.to_scale(point.z) + step))
            self.iterations += 1
            gain = point.misfit - trial.misfit
            if gain > 0:
                point = trial
            if gain > 0.5 * promised:
                radius = min(2 * radius, _WIDEST_RADIUS)
            elif not gain > 0.1 * promised:
                # The damping must come to outweigh the curvature along that step.
                radius = min(0.5 * radius, float(np.linalg.norm(step)) / np.sqrt(promised + 1e-300))
            history.append(point.misfit)
            if len(history) > _WINDOW:
                recent = history[-1 - _WINDOW] - point.misfit
                if recent < max(tolerance, (point.misfit - best) / _PATIENCE):
                    break
        return point


class Optima(NamedTuple):
    """The distinct optima, the best first, and whether the search ended because its starts agreed."""

    points: list[Point]
    is_settled: bool


def best_optima(
    landscape: Landscape, first: Array, draws: Iterator[Array], rng: np.random.Generator, settings: Settings
) -> Iterator[Optima]:
    """Descend from `first`, and then from `draws` and from hops in turn. Yield all that is known after each descent."""
    response = landscape.objective.response
    limit = response.work + settings.work
    optima: list[Point] = []
    n_agreeing = 0
    last_gain = 0
    for count in range(settings.most_starts if len(first) else 1):
        is_hop = count % 2 == 0 and len(optima) > 1
        if count:
            parents = optima[: settings.parents] if is_hop else []
            tries = [
                landscape.with_best_gains(_next_start(landscape, parents, draws, rng))
                for _ in range(settings.tries)
            ]
            first = min(tries, key=landscape.objective.misfit)
        lowest = optima[0].misfit if optima else np.inf
        point = landscape.descend(first, settings.tolerance, settings.iterations, lowest)

        if point.misfit < lowest - SAME_OPTIMUM:
            n_agreeing = 0
            last_gain = count
        n_agreeing += not is_hop and point.misfit < lowest + SAME_OPTIMUM
        optima = _with_optimum(optima, point)
        has_agreed = n_agreeing >= settings.agreeing and count - last_gain >= settings.least_starts
        yield Optima(optima, has_agreed or not len(first))
        is_spent = response.work > limit or landscape.iterations > settings.most_iterations
        if has_agreed or is_spent or (optima and landscape.stop()):
            return


def _next_start(
    landscape: Landscape, parents: list[Point], draws: Iterator[Array], rng: np.random.Generator
) -> Array:
    """Return a fresh draw, or one of the `parents` with some of its unknowns taken from that or shaken."""
    drawn = next(draws)
    if not parents:
        return drawn
    parent = parents[min(rng.integers(len(parents), size=2))].z
    if rng.random() < 0.5:
        return np.where(rng.random(len(drawn)) < rng.uniform(0.1, 0.5), drawn, parent)
    return landscape.from_scale(
        landscape.to_scale(parent) + rng.uniform(0.5, 3) * rng.standard_normal(len(parent))
    )


def _with_optimum(optima: list[Point], point: Point) -> list[Point]:
    """Return the sorted optima with one more. Of two that are equally good, the earlier stays."""
    if point.misfit == np.inf or any(abs(point.misfit - one.misfit) < SAME_OPTIMUM for one in optima):
        return optima
    # Only the place and the misfit are kept, since the slopes of many optima would fill the memory.
    return sorted([*optima, Point(point.z, point.misfit, np.zeros(0))], key=lambda one: one.misfit)
