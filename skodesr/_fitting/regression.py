"""Least squares for one equation: linear coefficients solved directly, inner constants by iteration."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.operators import INVERSE, WHOLE_POW
from skodesr._expressions.program import Program, backward, forward, owners, to_program
from skodesr._expressions.tree import Expr, add, constant, scaled, split, terms_of, with_constants
from skodesr._fitting.bending import couplings, stepped
from skodesr._fitting.linalg import FIRST_DAMPING, LAST_DAMPING, damped_solve, inner, next_damping
from skodesr._fitting.uncertainty import Uncertainty


class Regression(NamedTuple):
    """The error of an equation `f` is `rest + |target - f(points) @ mixing|²`."""

    points: Array  # (variables, points)
    mixing: Array  # (points, rows); or (1, points), to weight each point
    target: Array  # (rows,)
    rest: float
    observations: float  # how many independent ones stand behind it
    groups: Array  # (points,): no pole may separate two neighbouring points of one group
    spread: float  # the error that the data's mean would leave

    def misfit(self, error: Array | float) -> Array:
        """The negative log likelihood in nats, up to a constant, at the most likely noise level."""
        return np.asarray(
            0.5 * self.observations * np.log((self.rest + np.maximum(error, 0)) / self.observations)
        )


class _Parts(NamedTuple):
    """An equation as bodies with free coefficients, followed by the sum of its other terms, if any."""

    bodies: list[Expr]
    n_linear: int

    @classmethod
    def of(cls, equation: Expr) -> "_Parts":
        bodies, others = [], []
        for term in terms_of(equation):
            coefficient, body = split(term)
            if coefficient.n_constants:
                bodies.append(body)
            else:
                others.append(term)
        return cls([*bodies, add(*others)] if others or not bodies else bodies, len(bodies))


def fit_equation(
    problem: Regression,
    equation: Expr,
    iterations: int = 25,
    hopeless: float = np.inf,
    rng: np.random.Generator | None = None,
) -> tuple[Expr, float]:
    """The equation with fitted constants, and its error above `rest`: infinite if it is undefined.

    The fit ends early once an error below `hopeless` is out of reach. With `rng`, random values compete
    with the present ones as starts for the inner constants.
    """
    bodies, n_linear = _Parts.of(equation)
    program = to_program(bodies)
    starts = program.values[program.free][None]
    if rng is not None and starts.size:
        shape = (12 + 8 * min(starts.size, 4), starts.size)
        sizes = np.exp(rng.normal(0.3, 1.1, shape))
        starts = np.vstack([starts, np.where(rng.random(shape) < 0.65, sizes, -sizes)])
    values, coefficients, error = _fit(program, n_linear, problem, starts, iterations, hopeless)
    if not np.isfinite(error):
        return equation, np.inf
    inner_values = iter(values.tolist())
    bodies = [with_constants(body, inner_values) for body in bodies]
    terms = [scaled(constant(c), body) for c, body in zip(coefficients.tolist(), bodies, strict=False)]
    return add(*terms, *bodies[n_linear:]), error


def tangent(problem: Regression, equation: Expr) -> tuple[Array, Array]:
    """Mixed derivatives by each constant, up to a factor, and the index of the term that holds it."""
    pairs = [split(term) for term in terms_of(equation)]
    if not pairs:
        return np.zeros((0, len(problem.target))), np.zeros(0, np.int64)
    program = to_program([body for _, body in pairs])
    columns = _columns(program, program.values, problem, True)
    holder = np.concatenate([np.arange(len(pairs)), owners(program)[program.free]])
    free = np.ones(len(holder), bool)
    free[: len(pairs)] = [coefficient.n_constants > 0 for coefficient, _ in pairs]
    return np.nan_to_num(columns[free], posinf=0, neginf=0), holder[free]


def uncertainty_of(problem: Regression, equation: Expr, fraction: float = 1.0) -> Uncertainty:
    """Of the constants from left to right, if that `fraction` of the points counts. For weighted points only."""
    program = to_program([equation])
    columns = _columns(program, program.values, problem._replace(groups=np.arange(len(problem.target))), True)
    error = problem.rest + ((problem.target - columns[0]) ** 2).sum()
    return Uncertainty.of_slopes(
        columns[1:] * np.sqrt(fraction * max(len(problem.target) - len(program.free), 1) / error)
    )


@kernel
def mix(values: Array, mixing: Array) -> Array:
    """Map values at the points, `(functions, points)`, to the rows of the target."""
    if len(mixing) != 1 or values.shape[1] == 1:
        return np.asarray(values @ mixing)
    mixed = np.empty_like(values)
    for k in range(len(values)):
        for j in range(values.shape[1]):
            mixed[k, j] = values[k, j] * mixing[0, j]
    return mixed


@kernel
def _columns(program: Program, values: Array, problem: Regression, with_slopes: bool) -> Array:
    """The mixed outputs, then their derivatives by each constant. All NaN if a pole splits a group."""
    code, n_outputs, n_points = program.code, len(program.outputs), problem.points.shape[1]
    registers = np.empty((len(code), n_points))
    columns = np.empty((n_outputs + len(program.free) * with_slopes, n_points))
    forward(code, values, problem.points, registers)
    for i in range(len(code)):
        if code[i, 0] == INVERSE or (code[i, 0] == WHOLE_POW and values[code[i, 2]] < 0):
            below, crossings = registers[code[i, 1]], 0
            for j in range(1, n_points):
                crossings += (below[j] * below[j - 1] <= 0) & (problem.groups[j] == problem.groups[j - 1])
            if crossings:
                return np.full((len(columns), len(problem.target)), np.nan)
    for k in range(n_outputs):
        for j in range(n_points):
            columns[k, j] = registers[program.outputs[k], j]
    if len(columns) > n_outputs:
        adjoints = np.empty_like(registers)
        backward(code, program.outputs, registers, adjoints)
        for k in range(len(program.free)):
            for j in range(n_points):
                columns[n_outputs + k, j] = adjoints[program.free[k], j]
    return mix(columns, problem.mixing)


@kernel
def solve_linear(columns: Array, n_outputs: int, n_linear: int, target: Array) -> tuple[Array, Array, Array]:
    """The best coefficients, the residual that they leave, and the Gram matrix of `columns`."""
    gram = np.empty((len(columns), len(columns)))
    for a in range(len(columns)):
        for b in range(a + 1):
            gram[a, b] = gram[b, a] = inner(columns[a], columns[b])
    residual = target - columns[n_linear] if n_outputs > n_linear else target.copy()
    coefficients, right = np.zeros(n_linear), np.empty(n_linear)
    for _ in range(2):  # the second pass wins back the digits that normal equations lose
        for k in range(n_linear):
            right[k] = inner(columns[k], residual)
        change = damped_solve(gram, right, np.zeros(n_linear))
        for k in range(n_linear):
            coefficients[k] += change[k]
            for j in range(len(residual)):
                residual[j] -= change[k] * columns[k, j]
    return coefficients, residual, gram


def _fit(
    program: Program, n_linear: int, problem: Regression, starts: Array, iterations: int, hopeless: float
) -> tuple[Array, Array, float]:
    """Descend from the two best of `starts`. It is no kernel, since that would compile the descent twice."""

    def error_at(start: Array) -> float:
        values = program.values.copy()
        values[program.free] = start
        columns = _columns(program, values, problem, False)
        residual = solve_linear(columns, len(program.outputs), n_linear, problem.target)[1]
        return error if (error := float(residual @ residual)) < np.inf else np.inf

    chosen = sorted(starts, key=error_at)[:2] if len(starts) > 1 else starts
    return min(
        (_descend(program, n_linear, problem, s, iterations, hopeless) for s in chosen), key=itemgetter(2)
    )


@kernel
def _descend(
    program: Program, n_linear: int, problem: Regression, trial: Array, iterations: int, hopeless: float
) -> tuple[Array, Array, float]:
    """Levenberg-Marquardt on the inner constants, with the linear ones projected out (Kaufman's method)."""
    n_outputs, n_free, owner = len(program.outputs), len(program.free), owners(program)
    size, coupled = n_linear + n_free, couplings(program)
    values, best, best_coefficients, lowest = program.values.copy(), trial.copy(), np.zeros(n_linear), np.inf
    normal, gradient, dampings = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    rows, factors, damping = np.arange(size), np.ones(size), 1e3 * FIRST_DAMPING
    for iteration in range(iterations):
        for k in range(n_free):
            values[program.free[k]] = trial[k]
        columns = _columns(program, values, problem, n_free > 0)
        coefficients, residual, gram = solve_linear(columns, n_outputs, n_linear, problem.target)
        error = inner(residual, residual)
        accepted = error < lowest
        gained = lowest - error
        if accepted:
            best, best_coefficients, lowest = trial.copy(), coefficients, error
            for k in range(n_free):
                term = owner[program.free[k]]
                rows[n_linear + k] = n_outputs + k
                factors[n_linear + k] = coefficients[term] if term < n_linear else 1.0
            for a in range(size):
                gradient[a] = factors[a] * inner(columns[rows[a]], residual)
                for b in range(size):
                    normal[a, b] = factors[a] * factors[b] * gram[rows[a], rows[b]]
        damping = next_damping(damping, accepted)
        if n_free == 0 or lowest == np.inf or damping > LAST_DAMPING:
            break
        if accepted:
            within_reach = inner(gradient, damped_solve(normal, gradient, np.full(size, 1e-10)))
            one_nat = 2 * (problem.rest + lowest) / problem.observations
            if min(within_reach, 3 * gained) < 0.03 * one_nat:
                break
            if iteration >= 2 and lowest - min(1.5 * within_reach, 30 * gained) > hopeless:
                break
        for k in range(n_free):
            dampings[n_linear + k] = damping
        step = damped_solve(normal, gradient, dampings)
        trial = stepped(best, step[n_linear:], coupled, np.arange(n_free), normal, n_linear)
    return best, best_coefficients, lowest
