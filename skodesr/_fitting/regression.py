"""Least squares for one equation, which is the fit that a search makes of every form.

An equation is a sum of terms, each a *coefficient* times a *body*. The coefficients are solved for directly. The
*inner* constants, which stand in the bodies, are found by Levenberg-Marquardt with the coefficients projected out.
That is Kaufman's form of variable projection.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel, uncompiled
from skodesr._expressions.operators import INVERSE, WHOLE_POW
from skodesr._expressions.program import Program, backward, copy, forward, owners, to_program
from skodesr._expressions.tree import Expr, add, constant, scaled, split, terms_of, with_constants
from skodesr._fitting.bending import couplings, stepped
from skodesr._fitting.linalg import (
    FIRST_DAMPING,
    LAST_DAMPING,
    damped_solve,
    inner,
    next_damping,
    set_gram,
)
from skodesr._fitting.uncertainty import Uncertainty

# There are so many random starts, and so many more for each of the first few inner constants.
_BASE_DRAWS = 12
_DRAWS_PER_CONSTANT = 8
_COUNTED_CONSTANTS = 4
# The size of a random constant is log-normal with these parameters, and its sign is more often positive.
_LOG_SIZE_MEAN = 0.3
_LOG_SIZE_DEVIATION = 1.1
_CHANCE_OF_POSITIVE = 0.65
_DESCENDED_STARTS = 2  # Only the starts with the least error are followed downhill.

_INITIAL_DAMPING = 1e3 * FIRST_DAMPING  # The start may lie far from the optimum.
_NEGLIGIBLE_GAIN = 0.03  # A descent has converged once it expects to gain fewer nats.


class Regression(NamedTuple):
    """A least-squares problem, in which the error of an equation `f` is `rest + |target - f(points) @ mixing|²`."""

    points: Array  # The shape is (variables, points).
    mixing: Array  # The shape is (points, rows), or (1, points) to give each point a weight.
    target: Array  # The shape is (rows,).
    rest: float  # No equation can remove this part of the error.
    observations: float  # So many independent observations stand behind the error.
    groups: Array  # Each point has a group, and no pole may separate two neighbouring points of one group.
    spread: float  # The data's mean would leave this error.

    def misfit(self, error: Array | float) -> Array:
        """Return the negative log likelihood in nats, up to a constant, at the most likely noise level."""
        variance = (self.rest + np.maximum(error, 0)) / self.observations
        return np.asarray(0.5 * self.observations * np.log(variance))


def fit_equation(
    problem: Regression,
    equation: Expr,
    iterations: int = 25,
    hopeless: float = np.inf,
    rng: np.random.Generator | None = None,
) -> tuple[Expr, float]:
    """Return the equation with fitted constants, and its error above `rest`, which is infinite if it is undefined.

    The fit ends early once an error below `hopeless` is out of reach. With `rng`, random values compete
    with the present ones as starts for the inner constants.
    """
    bodies, n_linear = _bodies_of(equation)
    program = to_program(bodies)
    present = program.values[program.free]
    starts = [present]
    if rng is not None and present.size:
        starts.extend(_random_starts(rng, present.size))
        starts.sort(key=lambda start: _error_at(program, n_linear, problem, start))

    # The choice among starts is made in Python, since within a kernel it would compile the descent twice.
    best = None
    lowest = np.inf
    for start in starts[:_DESCENDED_STARTS]:
        inner_constants, coefficients, error = _descend(
            program, n_linear, problem, start, iterations, hopeless
        )
        if error < lowest:
            best = (inner_constants, coefficients)
            lowest = error
    if best is None:
        return equation, np.inf
    return _equation_of(bodies, *best), lowest


def _bodies_of(equation: Expr) -> tuple[list[Expr], int]:
    """Return the bodies of the terms that have a free coefficient, and their number.

    If there are other terms, or none at all, their sum ends the list as one more body without a coefficient.
    """
    bodies = []
    others = []
    for term in terms_of(equation):
        coefficient, body = split(term)
        if coefficient.n_constants:
            bodies.append(body)
        else:
            others.append(term)
    n_linear = len(bodies)
    if others or not bodies:
        bodies.append(add(*others))
    return bodies, n_linear


def _equation_of(bodies: list[Expr], inner_constants: Array, coefficients: Array) -> Expr:
    """Return the sum of the `bodies` with those inner constants. The first bodies get the `coefficients`."""
    values = iter(inner_constants.tolist())
    terms = [with_constants(body, values) for body in bodies]
    for k, coefficient in enumerate(coefficients.tolist()):
        terms[k] = scaled(constant(coefficient), terms[k])
    return add(*terms)


def _random_starts(rng: np.random.Generator, n_constants: int) -> Array:
    """Return rows of random values for the inner constants."""
    count = _BASE_DRAWS + _DRAWS_PER_CONSTANT * min(n_constants, _COUNTED_CONSTANTS)
    shape = (count, n_constants)
    sizes = np.exp(rng.normal(_LOG_SIZE_MEAN, _LOG_SIZE_DEVIATION, shape))
    is_positive = rng.random(shape) < _CHANCE_OF_POSITIVE
    return np.where(is_positive, sizes, -sizes)


def _error_at(program: Program, n_linear: int, problem: Regression, inner_constants: Array) -> float:
    """Return the error that the best coefficients leave, which is infinite if the equation is undefined."""
    _, _, error = _descend(program, n_linear, problem, inner_constants, 1, np.inf)
    return error


def tangent(problem: Regression, equation: Expr) -> tuple[Array, Array]:
    """Return the mixed derivative by each constant, up to a factor, and the index of the term that holds it."""
    terms = [split(term) for term in terms_of(equation)]
    if not terms:
        return np.zeros((0, len(problem.target))), np.zeros(0, np.int64)
    program = to_program([body for _, body in terms])
    # The derivative by a coefficient is its body. The derivatives by the inner constants follow the bodies.
    columns = uncompiled(_columns)(program, program.values, problem, len(program.free))
    inner_holders = owners(program)[program.free]
    holders = np.concatenate([np.arange(len(terms)), inner_holders])
    is_free = np.ones(len(holders), bool)
    is_free[: len(terms)] = [coefficient.n_constants > 0 for coefficient, _ in terms]
    derivatives = np.nan_to_num(columns[is_free], posinf=0, neginf=0)
    return derivatives, holders[is_free]


def uncertainty_of(problem: Regression, equation: Expr) -> Uncertainty:
    """Return the uncertainty of the constants, from left to right. The problem's `mixing` must be weights."""
    n_rows = len(problem.target)
    program = to_program([equation])
    n_constants = len(program.free)
    poles_allowed = problem._replace(groups=np.arange(n_rows))
    columns = uncompiled(_columns)(program, program.values, poles_allowed, n_constants)
    residual = problem.target - columns[0]
    jacobian = columns[1:]
    error = problem.rest + (residual**2).sum()
    degrees_of_freedom = max(n_rows - n_constants, 1)
    return Uncertainty.of_jacobian(jacobian * np.sqrt(degrees_of_freedom / error))


@kernel
def mix(values: Array, mixing: Array) -> Array:
    """Map values at the points, `(functions, points)`, to the rows of the target."""
    n_functions, n_points = values.shape
    is_matrix = len(mixing) != 1 or n_points == 1
    if is_matrix:
        return np.asarray(values @ mixing)
    mixed = np.empty_like(values)
    for k in range(n_functions):
        for j in range(n_points):
            mixed[k, j] = values[k, j] * mixing[0, j]
    return mixed


@in_place
def _has_pole(code: Array, values: Array, registers: Array, groups: Array) -> bool:
    """Return whether some divisor reaches zero between two neighbouring points of one group."""
    for i in range(len(code)):
        operation = code[i, 0]
        if operation == INVERSE or (operation == WHOLE_POW and values[code[i, 2]] < 0):
            divisor = registers[code[i, 1]]
            # Counting without a branch lets the loop be vectorised.
            crossings = 0
            for j in range(1, len(divisor)):
                changes_sign = divisor[j] * divisor[j - 1] <= 0
                is_same_group = groups[j] == groups[j - 1]
                crossings += changes_sign & is_same_group
            if crossings:
                return True
    return False


@inlined
def _columns(program: Program, values: Array, problem: Regression, n_derivatives: int) -> Array:
    """Return the program's mixed outputs, followed by their derivatives by the first `n_derivatives` constants.

    All are NaN if a pole splits a group.
    """
    code = program.code
    n_outputs = len(program.outputs)
    n_points = problem.points.shape[1]
    registers = np.empty((len(code), n_points))
    columns = np.empty((n_outputs + n_derivatives, n_points))
    forward(code, values, problem.points, registers)
    if _has_pole(code, values, registers, problem.groups):
        return np.full((len(columns), len(problem.target)), np.nan)
    for k in range(n_outputs):
        copy(registers[program.outputs[k]], columns[k])
    if n_derivatives:
        adjoints = np.empty_like(registers)
        backward(code, program.outputs, registers, adjoints)
        for k in range(n_derivatives):
            copy(adjoints[program.free[k]], columns[n_outputs + k])
    return mix(columns, problem.mixing)


@kernel
def solve_linear(columns: Array, n_outputs: int, n_linear: int, target: Array) -> tuple[Array, Array, Array]:
    """Return the best coefficients, the residual that they leave, and the Gram matrix of all the `columns`.

    The first `n_linear` columns get a coefficient. If `n_outputs` is larger, the next one is added as it is.
    """
    gram = np.empty((len(columns), len(columns)))
    set_gram(columns, gram)
    residual = target - columns[n_linear] if n_outputs > n_linear else target.copy()
    coefficients = np.zeros(n_linear)
    right = np.empty(n_linear)
    # The second pass is iterative refinement, which wins back the digits that normal equations lose.
    for _ in range(2):
        for k in range(n_linear):
            right[k] = inner(columns[k], residual)
        change = damped_solve(gram, right, np.zeros(n_linear))
        for k in range(n_linear):
            coefficients[k] += change[k]
            for j in range(len(residual)):
                residual[j] -= change[k] * columns[k, j]
    return coefficients, residual, gram


@inlined
def _jacobian_rows(program: Program, owner: Array, coefficients: Array) -> tuple[Array, Array]:
    """Return for each coefficient, and then each inner constant, a row of `_columns` and a factor.

    The derivative of the equation by that unknown is the factor times the row.
    """
    n_linear = len(coefficients)
    n_inner = len(program.free)
    rows = np.arange(n_linear + n_inner)
    factors = np.ones(n_linear + n_inner)
    for k in range(n_inner):
        rows[n_linear + k] = len(program.outputs) + k
        term = owner[program.free[k]]
        if term < n_linear:
            factors[n_linear + k] = coefficients[term]
    return rows, factors


@inlined
def _has_converged(problem: Regression, error: float, gained: float, predicted: float) -> bool:
    """Return whether a descent may end, given what its last step `gained` and the `predicted` gain of the next."""
    one_nat = 2 * (problem.rest + error) / problem.observations
    # The linearised model may promise too much, so no more is expected than a few steps like the last would gain.
    expected = min(predicted, 3 * gained)
    return expected < _NEGLIGIBLE_GAIN * one_nat


@inlined
def _least_reachable(error: float, gained: float, predicted: float) -> float:
    """Return an optimistic estimate of the error at which a descent will end."""
    return error - min(1.5 * predicted, 30 * gained)


@kernel
def _descend(
    program: Program, n_linear: int, problem: Regression, trial: Array, iterations: int, hopeless: float
) -> tuple[Array, Array, float]:
    """Return the inner constants, the coefficients and the error that Levenberg-Marquardt reaches from `trial`."""
    n_inner = len(program.free)
    size = n_linear + n_inner
    owner = owners(program)
    coupled = couplings(program)
    values = program.values.copy()

    best = trial.copy()
    best_coefficients = np.zeros(n_linear)
    lowest = np.inf
    normal = np.zeros((size, size))
    gradient = np.zeros(size)
    damping = _INITIAL_DAMPING
    dampings = np.zeros(size)  # The coefficients stay undamped, which projects them out.
    for iteration in range(iterations):
        for k in range(n_inner):
            values[program.free[k]] = trial[k]
        n_derivatives = n_inner if iteration + 1 < iterations else 0
        columns = _columns(program, values, problem, n_derivatives)
        coefficients, residual, gram = solve_linear(columns, len(program.outputs), n_linear, problem.target)
        error = inner(residual, residual)
        accepted = error < lowest
        gained = lowest - error
        if accepted:
            best = trial.copy()
            best_coefficients = coefficients
            lowest = error
        damping = next_damping(damping, accepted)
        if n_derivatives == 0 or lowest == np.inf or damping > LAST_DAMPING:
            break

        if accepted:
            rows, factors = _jacobian_rows(program, owner, coefficients)
            for a in range(size):
                gradient[a] = factors[a] * inner(columns[rows[a]], residual)
                for b in range(size):
                    normal[a, b] = factors[a] * factors[b] * gram[rows[a], rows[b]]
            gauss_newton = damped_solve(normal, gradient, np.full(size, 1e-10))
            predicted = inner(gradient, gauss_newton)
            if _has_converged(problem, lowest, gained, predicted):
                break
            if iteration >= 2 and _least_reachable(lowest, gained, predicted) > hopeless:
                break

        for k in range(n_inner):
            dampings[n_linear + k] = damping
        step = damped_solve(normal, gradient, dampings)
        trial = stepped(best, step[n_linear:], coupled, np.arange(n_inner), normal, n_linear)
    return best, best_coefficients, lowest
