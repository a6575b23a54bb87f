"""Intervals of functions of the constants, from the traces that a fit has kept. traces.py has the formula."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from scipy.interpolate import PchipInterpolator, barycentric_interpolate

from skodesr._compiled import Array
from skodesr._inference.profiles import CALM_STEPS, limit_of
from skodesr._inference.traces import Optimum, Trace, without_own_error

_PLACES = 33  # on each side of a trace, at which a function is looked at
_FLAT = 0.4  # the τ that a walk along an exact ridge may show, since it does not quite come to rest
_MOST_CORNERED = 6  # constants of a function whose box is searched


class Quantity(Protocol):
    """A function of the constants."""

    used: list[int]  # the constants that it depends on

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """Its value and its gradient for each row."""
        ...

    def branches(self, rows: Array) -> Array:
        """`(rows, anything)`. Two rows differ here if a pole or the edge of its domain lies between them."""
        ...


class Region(NamedTuple):
    optima: Sequence[Optimum]  # the best first
    unresolved: Array  # the root of a covariance in the directions that the data do not determine
    limits: Array  # (constants, 2)
    logged: Array  # marks the constants that are log-normal, where no trace says more

    def error(self, quantity: Quantity) -> float:
        """The delta method's, √(∇gᵀ C ∇g). It is infinite if an unresolved direction moves g."""
        best = self.optima[0]
        (gradient,) = quantity(best.values[None])[1]
        error = float(np.linalg.norm(gradient @ best.root))
        return np.inf if self._is_moved(best, quantity, gradient, error) else error

    def _ridges(self, optimum: Optimum) -> list[Trace]:
        """The traces of unresolved constants that are flat around the optimum. Rounding may end one far from there."""
        is_unresolved = np.linalg.norm(self.unresolved, axis=1) > np.linalg.norm(optimum.root, axis=1)
        ridges = []
        for trace in optimum.traces:
            centre = int(np.abs(trace.taus).argmin())
            near = slice(max(centre - 2, 0), centre + 3)
            if is_unresolved[trace.constant] and np.abs(trace.taus[near]).max() < _FLAT:
                ridges.append(trace._replace(taus=trace.taus[near], values=trace.values[near]))
        return ridges

    def _is_moved(self, optimum: Optimum, quantity: Quantity, gradient: Array, error: float) -> bool:
        """Whether an unresolved direction moves g. It may do so only further on, as a·b = 1 moves a + b from a = b."""
        if np.linalg.norm(gradient @ self.unresolved) > error:
            return True
        return any(np.ptp(quantity(ridge.values)[0]) > 2 * error for ridge in self._ridges(optimum))

    def interval(
        self, quantity: Quantity, threshold: float, noise: float = 0.0, *, curved: bool = False
    ) -> tuple[float, float]:
        """Over all optima within the `threshold`. With `noise`, it is that of g plus an error of that deviation.

        With `curved`, a g without noise is also evaluated beside the traces, where it is otherwise taken as linear.
        """
        ends = [
            self._around(optimum, quantity, np.sqrt(threshold**2 - optimum.tau**2), noise, curved)
            for optimum in self.optima
            if optimum.tau < threshold
        ]
        return float(np.nanmin(ends)), float(np.nanmax(ends))

    def _around(
        self, optimum: Optimum, quantity: Quantity, threshold: float, noise: float, curved: bool = False
    ) -> Array:
        (value,), (gradient,) = quantity(optimum.values[None])
        if not np.isfinite([value, *gradient]).all():
            return np.array([value, value])
        traces = {trace.constant: trace for trace in optimum.traces}
        alone = len(quantity.used) == 1
        own = gradient @ optimum.root
        error = float(np.linalg.norm(own))
        is_traced = alone and quantity.used[0] in traces
        if not is_traced and self._is_moved(optimum, quantity, gradient, error):
            if noise:
                return np.array([-np.inf, np.inf])
            if isinstance(quantity, OneConstant):
                return np.asarray(self.limits[quantity.used[0]])
            return self._box(optimum, quantity, threshold)

        sloping = []
        if alone:
            main = quantity.used[0]
            # A constant's own walk cannot cross the plateau of another, so it may miss the values beyond that.
            traces = {k: trace for k, trace in traces.items() if k == main or _leaves_plateau(trace)}
        else:
            # These ridges leave g as it is around the optimum. One that ends in a slope may yet move it there.
            for ridge in self._ridges(optimum):
                if _leaves_plateau(traces[ridge.constant]):
                    sloping.append(ridge.constant)
                else:
                    del traces[ridge.constant]
            # The trace that moves g most leaves the least to its linear approximation.
            others = np.array([*{*quantity.used, *traces}], int)
            lengths = np.linalg.norm(optimum.root[others], axis=1) + 1e-300
            correlations = np.abs(optimum.root[others] @ own) / lengths / (error + 1e-300)
            # A straight line is no guide where it crosses a valley that bends.
            if traces and correlations.max(initial=0) < 0.95:
                correlations[~np.isin(others, list(traces))] = -1.0
            if not len(others):
                return np.array([value - threshold * noise, value + threshold * noise])
            main = int(others[correlations.argmax()])
        if main not in traces:
            traces[main] = self._straight(optimum, main, threshold)

        skews = None
        if curved and not alone and not noise:
            skews = self._skews(optimum, threshold)
        ends = [value]
        for k, trace in traces.items():
            at_bound = optimum.values[k] in self.limits[k]
            leads = k == main or (at_bound and not alone) or k in sloping
            ends += _along(trace, quantity, threshold, noise, error, leads, skews)
        found = np.array([np.nanmin(ends), np.nanmax(ends)])
        if noise:
            return found
        if isinstance(quantity, OneConstant):
            return np.asarray(np.clip(found, *self.limits[main]))
        return np.asarray(np.clip(found, *self._box(optimum, quantity, threshold)))

    def _skews(self, optimum: Optimum, threshold: float) -> Array:
        """Return the κ of each constant, such that its interval is symmetric in u = d / (1 + κ d).

        Here d is the distance from the optimum. A profile that does not reach the threshold on both sides has κ = 0.
        """
        skews = np.zeros(len(optimum.values))
        for trace in optimum.traces:
            trace = _extended(trace, threshold)
            if trace.taus[0] > -threshold or trace.taus[-1] < threshold:
                continue
            distances = trace.values[:, trace.constant] - optimum.values[trace.constant]
            below, above = np.interp([-threshold, threshold], trace.taus, distances)
            if below < 0 < above:
                skews[trace.constant] = -(1 / below + 1 / above) / 2
        return skews

    def _straight(self, optimum: Optimum, k: int, threshold: float) -> Trace:
        """The trace of a constant in a linear model, as far as its bounds allow."""
        values, root = optimum.values, optimum.root
        error = np.linalg.norm(root[k])
        direction = root @ root[k] / (error or 1.0)
        ends = np.array([-threshold, threshold])
        if error and not self.logged[k]:
            ends = np.clip((self.limits[k] - values[k]) / error, -threshold, threshold)
        taus = np.concatenate([np.linspace(ends[0], 0, 5)[:-1], np.linspace(0, ends[1], 5)])
        taus = np.unique(taus)
        steps = np.outer(taus, direction)
        factors = np.exp(np.where(self.logged, steps / np.where(self.logged, values, 1.0), 0.0))
        rows = np.where(self.logged, values * factors, values + steps)
        rows[:, k] = np.clip(rows[:, k], *self.limits[k])
        return Trace(k, taus, rows, factors[:, :, None] * without_own_error(root, k), (True, True))

    def _box(self, optimum: Optimum, quantity: Quantity, threshold: float) -> Array:
        """A function that is monotone in each constant stays within its values at the corners of their intervals."""
        everything = np.array([-np.inf, np.inf])
        used = list(quantity.used)
        if len(used) > _MOST_CORNERED:
            return everything
        traced = {trace.constant for trace in optimum.traces}
        sides = []
        for k in used:
            unknown = np.linalg.norm(self.unresolved[k]) > np.linalg.norm(optimum.root[k]) and k not in traced
            sides.append(self.limits[k] if unknown else self._around(optimum, OneConstant(k), threshold, 0.0))
        # The corners lie a hair inside, so that none is a pole or infinitely far.
        far = 1e50 * np.clip(np.abs(optimum.values[used, None]), 1e50, 1e250)
        sides = np.clip(sides, -far, far)
        sides += 1e-100 * np.sign(optimum.values[used, None] - sides)
        corners = np.tile(optimum.values, (2 ** len(used) + 1, 1))
        corners[1:, used] = list(product(*sides))
        values, gradients = quantity(corners)
        is_monotone = not ((gradients > 0).any(axis=0) & (gradients < 0).any(axis=0)).any()
        branches = quantity.branches(corners)
        if not is_monotone or np.isnan(values).any() or (branches != branches[0]).any():
            return everything
        ends = np.array([values.min(), values.max()])
        size = abs(values[0]) + 1e-50
        ends[np.abs(ends) < 1e-40 * size] = 0.0
        return np.where(np.abs(ends) > 1e40 * size, np.sign(ends) * np.inf, ends)


class OneConstant:
    """One of them, as a `Quantity`."""

    def __init__(self, index: int) -> None:
        self.used = [index]

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        gradients = np.zeros(rows.shape)
        gradients[:, self.used[0]] = 1.0
        return rows[:, self.used[0]], gradients

    def branches(self, rows: Array) -> Array:
        return np.zeros((len(rows), 0))


def _leaves_plateau(trace: Trace) -> bool:
    """Return whether a trace levels off on one side, and rises on the other."""
    return sum(trace.opened) == 1 and bool(np.abs(trace.taus).max() > _FLAT)


def _along(
    trace: Trace,
    quantity: Quantity,
    threshold: float,
    noise: float,
    error: float,
    leads: bool,
    skews: Array | None,
) -> Iterator[float]:
    """Values that lie in the interval. Only a trace that `leads` adds the error that is left at each node."""
    trace = _extended(trace, threshold)
    centre = int(np.abs(trace.taus).argmin())
    nodes = np.cumsum(np.abs(np.diff(trace.taus, prepend=trace.taus[0])) + 1e-9)
    places = [_places(trace.taus, nodes, centre, side, threshold) for side in (-1, 1)]

    def between(values: Array, at: Array) -> Array:
        if len(nodes) < 2:
            return np.repeat(values, len(at), axis=0)
        # Far out on a plateau, the slopes between the unscaled values could overflow.
        values = np.nan_to_num(values)
        scales = np.maximum(np.abs(values).max(axis=0), 1.0)
        return np.asarray(scales * PchipInterpolator(nodes, values / scales)(at))

    def errors(gradients: Array, roots: Array) -> Array:
        left = np.linalg.norm(np.einsum("nc,ncr->nr", np.nan_to_num(gradients), roots), axis=1)
        return np.asarray(np.hypot(left, noise))

    values, gradients = quantity(trace.values)
    branches = quantity.branches(trace.values)
    is_regular = np.isfinite(values).all() and (branches == branches[centre]).all()
    left = errors(gradients, trace.roots)
    stretches = np.ones((len(nodes), 2))
    if skews is not None and leads and is_regular:
        stretches = _stretches(trace, quantity, threshold, skews)
    for side, at, is_open in zip((-1, 1), places, trace.opened, strict=True):
        taus = np.interp(at, nodes, trace.taus)
        spare = np.sqrt(np.maximum(threshold**2 - taus**2, 0.0)) * leads
        if is_regular and list(quantity.used) != [trace.constant]:
            # Constants between two nodes may lie far off a thin valley, so there g itself is interpolated.
            found, spread = between(np.column_stack([values, left]), at).T
        else:
            rows = between(trace.values, at)
            found, slopes = quantity(rows)
            spread = errors(slopes, trace.roots[np.abs(at[:, None] - nodes).argmin(axis=1)])
            same = np.isfinite(found) & (quantity.branches(rows) == branches[centre]).all(axis=1)
            if not same.all() and len(rows) > 1:
                count = max(int(same.argmin()), 1)
                yield _at_edge(quantity, rows[count - 1], rows[count], error)
                found, spread, spare, is_open = found[:count], spread[:count], spare[:count], False
        down, up = between(stretches, at[: len(found)]).T
        yield float((found - spare * spread * down).min())
        yield float((found + spare * spread * up).max())

        outward = np.arange(centre, -1, -1) if side < 0 else np.arange(centre, len(nodes))
        if is_open and np.abs(trace.taus[outward]).max() < threshold:
            margins = np.sqrt(threshold**2 - trace.taus[outward] ** 2) * left[outward] * leads
            negligible = 0.0
            if list(quantity.used) != [trace.constant]:
                # A node has not quite come to rest, so g jitters within the error that is left to it.
                last = outward[-CALM_STEPS - 1 :]
                negligible = max(left[last].min(), 0.1 * min(error, np.abs(values[last]).min()))
            # A margin that shrinks moves an end inward, and must not carry it past the other.
            yield min(limit_of(values[outward] - margins, negligible), values[centre])
            yield max(limit_of(values[outward] + margins, negligible), values[centre])


def _stretches(trace: Trace, quantity: Quantity, threshold: float, skews: Array) -> Array:
    """Return `(nodes, 2)`: how far g falls and rises beside each node, as a multiple of its linear approximation.

    The other constants take the step that changes g most and uses up the threshold. That step is straight on the
    scales that make their own intervals symmetric, since the likelihood is nearest to a parabola on those. The
    multiple is 1 where the step says nothing, because it passes a pole or a turning point of g.
    It is at most 1, since g may seem to run away only because the straight step leaves a valley that bends.
    """
    values, gradients = quantity(trace.values)
    branches = quantity.branches(trace.values)
    centre = trace.values[np.abs(trace.taus).argmin()]
    spare = np.sqrt(np.maximum(threshold**2 - trace.taus**2, 0.0))
    stretches = np.ones((len(values), 2))
    with np.errstate(all="ignore"):
        along = np.einsum("nc,ncr->nr", gradients, trace.roots)
        errors = np.linalg.norm(along, axis=1)
        steps = np.einsum("ncr,nr->nc", trace.roots, along) * (spare / errors)[:, None]
        local_skews = skews / (1 + skews * (trace.values - centre))
        for column, sign in enumerate((-1, 1)):
            divisors = 1 - sign * steps * local_skews
            rows = trace.values + sign * steps / divisors
            reached, slopes = quantity(rows)
            stretch = sign * (reached - values) / (spare * errors)
            is_valid = np.isfinite(stretch) & (stretch > 0)
            is_valid &= (divisors[:, quantity.used] > 0).all(axis=1)
            is_valid &= (quantity.branches(rows) == branches).all(axis=1)
            is_valid &= (slopes * steps / divisors**2).sum(axis=1) > 0
            stretches[is_valid, column] = np.minimum(stretch[is_valid], 1.0)
    return stretches


def _extended(trace: Trace, threshold: float) -> Trace:
    """A side that stops short of the threshold for no reason goes on as its last nodes do."""
    taus, values, roots = trace.taus, trace.values, trace.roots
    for last, before, ended in zip((0, -1), (1, -2), trace.ended, strict=True):
        if ended or len(taus) < 2 or abs(taus[last]) >= threshold:
            continue
        goal = threshold if last else -threshold
        rise = max(abs(taus[last]) - abs(taus[before]), 1e-6)
        row = values[last] + (values[last] - values[before]) * (threshold - abs(taus[last])) / rise
        if len(three := np.arange(len(taus))[-3:] if last else np.arange(len(taus))[:3]) == 3:
            with np.errstate(all="ignore"):
                bent = np.asarray(barycentric_interpolate(taus[three], values[three], goal))
                stretch = ((bent - values[last]) / (row - values[last]))[trace.constant]
            row = bent if 0.5 < stretch < 2 else row
        place = len(taus) if last else 0
        roots = np.insert(roots, place, roots[last], axis=0)
        values = np.insert(values, place, row, axis=0)
        taus = np.insert(taus, place, goal)
    return trace._replace(taus=taus, values=values, roots=roots)


def _places(taus: Array, nodes: Array, centre: int, side: int, threshold: float) -> Array:
    """From the centre outward, to where τ first reaches the threshold. They include the nodes on the way."""
    sizes, own = np.abs(taus[centre::side]), nodes[centre::side]
    end = own[-1]
    if (beyond := sizes >= threshold).any():
        k = int(beyond.argmax())
        end = np.interp(threshold, sizes[k - 1 : k + 1], own[k - 1 : k + 1])
    places = np.union1d(np.linspace(own[0], end, _PLACES), own[side * own < side * end])
    return places[::side]


def _at_edge(quantity: Quantity, inside: Array, outside: Array, error: float) -> float:
    """The limit of g toward the pole, or the edge of its domain, that lies between two rows."""
    branch = quantity.branches(inside[None])
    low, high = 0.0, 1.0
    for _ in range(45):
        row = (inside + (middle := (low + high) / 2) * (outside - inside))[None]
        if np.isfinite(quantity(row)[0][0]) and (quantity.branches(row) == branch).all():
            low = middle
        else:
            high = middle
    shares = low * (1 - np.geomspace(1e-2, 1e-10, 5))
    return limit_of(quantity(inside + shares[:, None] * (outside - inside))[0], 1e-3 * error)
