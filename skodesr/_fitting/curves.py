"""Fitting a given formula to a table, with or without a first guess.

Levenberg-Marquardt runs from many starts at once. Unknowns in which the model is linear are solved for after
each step (variable projection; Golub and Pereyra 1973), so only the others need a start.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, COS, MUL, SIN
from skodesr._expressions.program import evaluate, run_with_slopes, to_program
from skodesr._expressions.tree import Expr, System, walk
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.table_noise import table_variances
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.model import Model, Solution

RESOLUTION = 1e-9  # of a target's root mean square: no fit is rewarded for a smaller error
_SAMPLED_ROWS = 300  # on which starts compete
_STARTS = 48  # in a round
_MOST_ROUNDS, _PATIENCE = 14, 3  # rounds without gain; twice as many for waves, which have many optima
_MOST_REWEIGHTINGS = 40
_SAME = 0.01  # nats


class Rows(NamedTuple):
    """A table with all its targets. The rows are in random order."""

    x: Array  # (columns, rows)
    y: Array  # (targets, rows)
    weights: Array  # (rows,), all positive
    sigma: Array  # like y: known standard deviations, else NaN

    def head(self, count: int) -> "Rows":
        return Rows(*(np.ascontiguousarray(part[..., :count]) for part in self))


class CurveFit(NamedTuple):
    solution: Solution
    means: Array  # (targets, rows)
    targets: Array  # the working ones
    precision: Array
    misfit: float  # in nats, up to a constant
    deviances: Array  # (targets,)


class _Squares:
    """The working sum of squares of one model, as a function of rows of unknowns."""

    def __init__(self, model: Model, solution: Solution, x: Array, targets: Array, precision: Array) -> None:
        self.system, self.slots = model.assembled(solution)
        self.program, self.x, self.targets, self.roots = (
            to_program(self.system),
            x,
            targets,
            np.sqrt(precision),
        )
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
            cleared = np.where(
                self.linear, np.clip(0.0, self.low, self.high), unknowns
            )  # or digits would cancel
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


def weighed(model: Model, rows: Rows, solution: Solution, means: Array | None) -> CurveFit:
    """The likelihoods around `means`. Without any, they are taken around the values themselves."""
    targets, precision, deviances, misfit = np.empty(rows.y.shape), np.empty(rows.y.shape), [], 0.0
    for k, (likelihood, y) in enumerate(zip(model.likelihoods, rows.y, strict=True)):
        size = 1.0 if likelihood.kind == "relative" else float(np.mean(y**2)) or 1.0
        mean = y + 0.5 * (likelihood.kind == "poisson") if means is None else means[k]
        if likelihood.absolute:
            variance = rows.sigma[k] ** 2 / rows.weights
        elif means is None:
            variance = (1.0 if likelihood.kind == "relative" else np.var(y) or size) / rows.weights
        else:
            variance = table_variances(likelihood, y, mean, rows.weights) + RESOLUTION**2 * size
        targets[k], precision[k] = likelihood.working(y, mean, variance, rows.weights)
        deviances.append(likelihood.deviance(y, mean, variance, rows.weights))
        unresolved = 0.0 if likelihood.absolute or likelihood.kind == "poisson" else RESOLUTION**2 * size
        misfit += likelihood.misfit(deviances[-1] + (unresolved / variance).sum(), len(y))
        misfit -= likelihood.log_weights(y, variance)
    return CurveFit(
        solution, rows.y if means is None else means, targets, precision, misfit, np.array(deviances)
    )


def refit_curve(
    model: Model, rows: Rows, solution: Solution, near: CurveFit | None = None, precise: bool = False
) -> CurveFit | None:
    """The nearest maximum of the likelihood, from the weights of `near`. None if the model is undefined."""
    fit, unknowns = (
        near or _around(model, rows, solution) or first_weights(model, rows, solution),
        solution.unknowns,
    )
    for turn in range(_MOST_REWEIGHTINGS):
        squares, before = _Squares(model, solution, rows.x, fit.targets, fit.precision), fit
        if len(unknowns):
            (unknowns,), (error,) = squares.descend(
                unknowns[None], 200 if precise else 30, 1e-7 if precise else 1e-3
            )
            unknowns = squares.polished(unknowns) if precise and error < np.inf else unknowns
        if not np.isfinite(means := squares.values(unknowns[None])[0][0]).all():
            return None
        fit = weighed(model, rows, solution.with_unknowns(unknowns), means)
        ratios = fit.precision / before.precision
        if np.ptp(ratios) < 1e-6 * ratios.mean() and np.array_equal(fit.targets, before.targets):
            break
        if turn and abs(fit.misfit - before.misfit) < (1e-6 if precise else _SAME):
            break
    return fit


def first_weights(model: Model, rows: Rows, solution: Solution) -> CurveFit:
    """Before any fit, the model is taken to meet the values; or, if some may be gross, their median."""
    if not any(likelihood.kind == "robust" for likelihood in model.likelihoods):
        return weighed(model, rows, solution, None)
    return weighed(model, rows, solution, np.median(rows.y, axis=1, keepdims=True) + np.zeros_like(rows.y))


def fit_curve(
    model: Model,
    rows: Rows,
    fillings: System,
    rng: np.random.Generator,
    effort: float,
    stop: Callable[[], bool],
) -> CurveFit | None:
    """The highest maximum of the likelihood over the named constants. Of equal ones, that nearest to the guesses."""
    sample = rows.head(_SAMPLED_ROWS)
    guesses = Guesses.of(model, sample.x, np.sqrt((sample.y**2).mean(axis=1)))
    solution = Solution(fillings, tuple(guesses.first.tolist()))
    working, best = first_weights(model, sample, solution), None
    # Heavy tails weigh the rows by a fit, so a second search follows with the weights of the first.
    for _ in range(1 + any(likelihood.kind == "robust" for likelihood in model.likelihoods)):
        found = (
            _lowest(model, sample, solution, working, guesses, rng, effort, stop)
            if model.constants
            else solution
        )
        fit = found and refit_curve(model, rows, found, precise=True)
        if not fit:
            break
        best = fit if best is None or fit.misfit < best.misfit - _SAME else best
        working = weighed(model, sample, solution, fit.means[:, :_SAMPLED_ROWS])
    return best


def _around(model: Model, rows: Rows, solution: Solution) -> CurveFit | None:
    means = evaluate(model.assembled(solution)[0], rows.x)
    return weighed(model, rows, solution, means) if np.isfinite(means).all() else None


def _lowest(
    model: Model,
    sample: Rows,
    solution: Solution,
    working: CurveFit,
    guesses: Guesses,
    rng: np.random.Generator,
    effort: float,
    stop: Callable[[], bool],
) -> Solution | None:
    """Of the `working` sum of squares. After a first round of random starts, they vary the best optima."""
    n, start = len(model.constants), solution.unknowns
    squares = _Squares(model, solution, sample.x, working.targets, working.precision)
    waves = any(node.op in (SIN, COS) and node.n_constants for e in squares.system for node in walk(e))
    searched = np.flatnonzero(~squares.linear[:n])

    def nats(errors: Array) -> Array:
        return np.asarray(0.5 * sample.y.size * np.log(errors + squares.floor))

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
    return solution.with_unknowns(equal[guesses.oddness(equal[:, :n]).argmin()])


def curve_uncertainty(model: Model, rows: Rows, fit: CurveFit, fraction: float = 1.0) -> Uncertainty:
    """Of the unknowns, if that `fraction` of the rows counts."""
    unknowns, count = fit.solution.unknowns, rows.y.shape[1]
    left = max(count - len(unknowns) / len(rows.y), 1)
    columns = zip(model.likelihoods, fit.deviances, strict=True)
    levels = np.array([p.dispersion(deviance + 1e-250, left) * p.inefficiency for p, deviance in columns])
    squares = _Squares(model, fit.solution, rows.x, fit.targets, fraction * fit.precision / levels[:, None])
    return Uncertainty.of_slopes(squares.linearised(unknowns[None])[1][0])
