"""Least squares for a formula, with or without a first guess.

Levenberg-Marquardt runs from many starts at once. Unknowns in which the model is linear are solved for after
each step (variable projection; Golub and Pereyra 1973), so only the others need a start.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import least_squares

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, COS, MUL, SIN
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.tree import Expr, System, walk
from skodesr._fitting.guessing import Guesses
from skodesr._model.model import Model, Solution

RESOLUTION = 1e-9  # of a target's root mean square: no fit is rewarded for a smaller error
_STARTS = 48  # in a round
_MOST_ROUNDS, _PATIENCE = 14, 3  # rounds without gain; twice as many for waves, which have many optima
_SAME = 0.01  # nats


class Squares:
    """The working sum of squares of one model, as a function of rows of unknowns."""

    def __init__(self, model: Model, solution: Solution, x: Array, targets: Array, precision: Array) -> None:
        self.system, self.slots = model.assembled(solution)
        self.program = to_program(self.system)
        self.x = x
        self.targets = targets
        self.roots = np.sqrt(precision)
        self.low, self.high = model.limits(solution.fillings).T
        self.linear = _linear_unknowns(self.system, self.slots, len(self.low))
        self.floor = float(RESOLUTION**2 * ((self.roots * targets) ** 2).sum()) + 1e-300

    def values(self, unknowns: Array) -> tuple[Array, Array]:
        return run_with_slopes(self.program, self.x, self.slots, np.array(unknowns, order="C"))

    def linearised(self, unknowns: Array) -> tuple[Array, Array]:
        """Residuals `(starts, points)`, and the slopes of the values `(starts, unknowns, points)`."""
        values, slopes = self.values(unknowns)
        residuals = ((self.targets - values) * self.roots).reshape(len(values), -1)
        slopes *= self.roots
        slopes[~np.isfinite(slopes)] = 0.0
        return residuals, slopes.reshape(*unknowns.shape, residuals.shape[1])

    def _stepped(self, unknowns: Array, residuals: Array, slopes: Array, dampings: Array) -> Array:
        """One with an infinite damping stays, and so does one that the step would push past its bound."""
        gram, right = slopes @ slopes.transpose(0, 2, 1), (slopes @ residuals[..., None])[..., 0]
        sizes = np.sqrt(np.einsum("sii->si", gram))
        held = np.isinf(dampings) | ~(sizes > 1e-150) | ~np.isfinite(sizes + right.sum(axis=1, keepdims=True))
        held |= ((unknowns <= self.low) & (right < 0)) | ((unknowns >= self.high) & (right > 0))
        sizes[held] = np.inf
        gram = np.nan_to_num(gram / sizes[:, None] / sizes[..., None])
        np.einsum("sii->si", gram)[:] = 1 + 1e-13 + np.where(held, 0.0, dampings)
        step = np.linalg.solve(gram, np.nan_to_num(right / sizes)[..., None])[..., 0] / sizes
        return np.asarray(np.clip(unknowns + step, self.low, self.high))

    def _projected(self, unknowns: Array) -> tuple[Array, Array, Array, Array]:
        """With the linear unknowns at their best; and the residuals, slopes and errors there."""
        if self.linear.any():
            # Or digits would cancel.
            cleared = np.where(self.linear, np.clip(0.0, self.low, self.high), unknowns)
            dampings = np.where(self.linear, 0.0, np.full_like(unknowns, np.inf))
            unknowns = self._stepped(cleared, *self.linearised(cleared), dampings)
        residuals, slopes = self.linearised(unknowns)
        return (
            unknowns,
            residuals,
            slopes,
            np.nan_to_num((residuals**2).sum(axis=1), nan=np.inf, posinf=np.inf),
        )

    def descend(self, starts: Array, iterations: int, tolerance: float) -> tuple[Array, Array]:
        """Each start's optimum and its error. One ends once a step gains less than `tolerance` nats."""
        state = list(self._projected(starts))
        unknowns, errors = state[0], state[3]
        dampings, active = np.full(len(starts), 1e-2), np.flatnonzero(np.isfinite(errors))
        for _ in range(
            iterations if not self.linear.all() or np.isfinite([self.low, self.high]).any() else 0
        ):
            if not active.size:
                break
            bounded = np.isfinite(self.low) | np.isfinite(self.high)
            damped = dampings[active, None] * (~self.linear | bounded)
            trial = self._projected(
                self._stepped(state[0][active], state[1][active], state[2][active], damped)
            )
            gain = 0.5 * self.targets.size * np.log((errors[active] + self.floor) / (trial[3] + self.floor))
            better = gain > 0
            for part, new in zip(state, trial, strict=True):
                part[active[better]] = new[better]
            settled = (np.abs(gain) < tolerance) & (dampings[active] < 1e-3) | (dampings[active] > 1e6)
            dampings[active] = np.where(better, dampings[active] / 6, np.maximum(dampings[active] * 8, 1e-7))
            active = active[~settled]
        return unknowns, errors

    def polished(self, unknowns: Array) -> Array:
        """To the last digit. SciPy works on the slopes themselves, which keeps what normal equations lose."""
        before = (self.linearised(unknowns[None])[0] ** 2).sum()
        result = least_squares(
            lambda values: -self.linearised(values[None])[0][0],
            unknowns,
            lambda values: self.linearised(values[None])[1][0].T,
            (self.low, self.high),
            x_scale="jac",
            ftol=1e-14,
            xtol=1e-15,
            gtol=None,
            max_nfev=max(5, min(300, 10**7 // self.targets.size)),
        )
        return np.asarray(result.x if 2 * result.cost < before else unknowns)


def _linear_unknowns(system: System, slots: Array, count: int) -> Array:
    """A large set of unknowns in which the system is jointly linear."""

    def degree(node: Expr, chosen: Iterator[bool]) -> int:
        degrees = [degree(arg, chosen) for arg in node.args]
        if node.op == CONSTANT:
            return int(next(chosen))
        return sum(degrees) if node.op == MUL else max(degrees) if node.op == ADD else 2 * sum(degrees)

    linear = np.zeros(count, bool)
    for k in range(count):
        linear[k] = True
        chosen = iter(linear[slots].tolist())
        linear[k] = all(degree(equation, chosen) <= 1 for equation in system)
    return linear


def lowest(
    squares: Squares,
    start: Array,
    guesses: Guesses,
    rng: np.random.Generator,
    effort: float,
    stop: Callable[[], bool],
) -> Array | None:
    """The unknowns with the least squares, from any values of the named ones. Of equal optima, the likeliest meant.

    After a first round of random starts, they vary the best optima.
    """
    n = len(guesses.sizes)
    waves = any(node.op in (SIN, COS) and node.n_constants for e in squares.system for node in walk(e))
    searched = np.flatnonzero(~squares.linear[:n])

    def nats(errors: Array) -> Array:
        return np.asarray(0.5 * squares.targets.size * np.log(errors + squares.floor))

    optima, errors = squares.descend(start[None], 200, 1e-6)
    idle = 0
    for turn in range(round(_MOST_ROUNDS * (1 + waves) * effort) + 1 if len(searched) else 0):
        if stop() and errors.min() < np.inf:
            break
        starts = np.tile(start, (_STARTS, 1))
        starts[:, :n] = guesses.draw(rng, _STARTS)
        if turn:  # most starts change only a few constants of a good optimum
            leaders = np.unique(nats(errors).round(1), return_index=True)[1][:3]
            parents = optima[rng.choice(leaders, _STARTS)]
            kept = rng.random(starts.shape) > rng.choice([1.0, 1.5, 2.5, 99], (_STARTS, 1)) / len(searched)
            kept[np.arange(_STARTS), rng.choice(searched, _STARTS)] = False
            starts = np.where(kept, parents, starts)
        found, new = squares.descend(starts, 50, 1e-4)
        idle = 0 if nats(new).min() < nats(errors).min() - 0.1 else idle + 1
        optima, errors = np.vstack([optima, found]), np.append(errors, new)
        unanimous = np.mean(nats(new) < nats(errors).min() + 0.1) > 0.5 and not waves
        if idle >= _PATIENCE * (1 + 2 * waves) * max(effort, 1) or (unanimous and not turn):
            break
    if errors.min() == np.inf:
        return None
    # A constant that only stands squared may as well be positive.
    best = optima[np.argsort(errors)[:12]]
    flipped = np.vstack(
        [best[:1] * np.where(np.arange(len(start)) == k, np.sign(best[:1]), 1) for k in range(n)]
    )
    rivals = np.clip(np.vstack([optima[:1], best, flipped, np.abs(best[:1])]), squares.low, squares.high)
    optima, errors = squares.descend(rivals, 100, 1e-7)
    equal = optima[nats(errors) < nats(errors).min() + _SAME]
    return np.asarray(equal[guesses.oddness(equal[:, :n]).argmin()])
