"""Backward differentiation formulas of orders 1 to 5, for stiff systems in lanes as dormand_prince.py has them.

This is the method of Shampine and Reichelt (1997, SIAM J. Sci. Comput. 18), with Klopfenstein's correction. It keeps
the backward differences ∇ʲx of the solution at a constant step h. A step of order k predicts x⁰ = Σ_j≤k ∇ʲx, and finds
the correction d that solves

    d + ψ = (h / α_k) f(x⁰ + d)        where  ψ = Σ_1≤j≤k γ_j ∇ʲx / α_k,  γ_j = 1 + ½ + … + 1/j,  α_k = (1 - κ_k) γ_k

by Newton's method. The lanes lie so close together that the Jacobian of the first serves for all. So a derivative by
one more constant costs a back substitution, and no factorisation. SciPy's solvers cannot share that work.
"""

import numpy as np

from skodesr._compiled import Array, any_int, in_place, kernel
from skodesr._expressions.program import Program
from skodesr._fitting.dormand_prince import DIVERGED, FINISHED, OUT_OF_STEPS, lane_rates
from skodesr._fitting.newton_matrix import factorise, set_jacobian, solve_lanes

_HIGHEST_ORDER = 5
_KAPPA = np.array([0, -0.1850, -1 / 9, -0.0823, -0.0415, 0])
_GAMMA = np.append(0, np.cumsum(1 / np.arange(1, _HIGHEST_ORDER + 1)))
_ALPHA = (1 - _KAPPA) * _GAMMA
_ERROR_CONSTANTS = _KAPPA * _GAMMA + 1 / np.arange(1, _HIGHEST_ORDER + 2)

_MOST_ITERATIONS = 4
_NEWTON_TOLERANCE = 0.03  # Newton's method ends within this share of the step's tolerance.
_SLOW_CONTRACTION = 0.1  # If it converges more slowly than this, the next step gets a new Jacobian.
_SAFETY = 0.8
_LEAST_FACTOR = 0.2
_MOST_FACTOR = 10.0
_WORTH_A_CHANGE = 1.2  # A step grows only by this factor or more, since that needs a new factorisation.

# A system is at rest if its present rates, kept up for as long again, would stay within this share of the tolerance.
_STILL = 0.1
# A slow process may hide below that at first. So rest counts only after this time, or this many of the fastest process.
_LEAST_WAIT = 1e5
_LEAST_TURNOVERS = 1e10


@kernel
def backward_differences(
    program: Program,
    registers: Array,
    moving: Array,
    t: Array,
    u: Array,
    ends: Array,
    rtol: float,
    atol: Array,
    max_steps: int,
    settles: bool,
    states: Array,
) -> tuple[int, int]:
    """Fill the rows of `states` `(times, states, lanes)` from its first, and return how it ended and the steps tried.

    The times `t` lead away from 0. The inputs `u` run straight between those rows whose numbers are the `ends`. Only
    the `moving` states have a rate. If it `settles`, the last row gets the state at which the system comes to rest.
    """
    n_rows, n_states, n_lanes = states.shape
    n_moving = len(moving)
    direction = np.sign(t[-1])
    point = np.empty((n_states + u.shape[1], n_lanes))
    flat_rates = np.empty(n_states * n_lanes)
    rates = flat_rates.reshape(n_states, n_lanes)
    differences = np.zeros((_HIGHEST_ORDER + 3, n_moving, n_lanes))
    psi = np.empty((n_moving, n_lanes))
    correction = np.empty((n_moving, n_lanes))
    update = np.empty((n_moving, n_lanes))
    scales = np.empty(n_moving)
    jacobian = np.empty((n_moving, n_moving))
    factors = np.empty((n_moving, n_moving))
    pivots = np.empty(n_moving, np.int64)

    # The first step is Euler's, and so short that no state or rate can change by much.
    for i in range(n_states):
        for j in range(n_lanes):
            point[i, j] = states[0, i, j]
    first = any_int(0)  # The present stretch of the inputs runs from this row to its end.
    _set_inputs(point, u, first, first, 0.0)
    lane_rates(program, point, registers, flat_rates)
    fastest = set_jacobian(program, registers, moving, jacobian)
    speed = 1e-300
    for i in range(n_moving):
        speed = max(speed, abs(rates[moving[i], 0]) / (atol[moving[i]] + rtol * abs(point[moving[i], 0])))
    h = direction * min(1e-4 * abs(t[ends[0]]), 1 / speed, 1e-2 / (fastest + 1e-300))
    for i in range(n_moving):
        for j in range(n_lanes):
            differences[0, i, j] = point[moving[i], j]
            differences[1, i, j] = h * rates[moving[i], j]

    now = 0.0
    order = any_int(1)
    equal_steps = 0
    row = 1
    stretch = 0
    factor = 1.0
    is_factorised = False
    is_fresh = True  # Whether the Jacobian is that of the present step.
    for step in range(max_steps):
        end = ends[stretch]
        reaches_end = abs(factor * h) >= 0.999 * abs(t[end] - now)
        if reaches_end:
            factor = (t[end] - now) / h
        if factor != 1:
            _change_step(differences, order, factor)
            h *= factor
            factor = 1.0
            equal_steps = 0
            is_factorised = False
        if not abs(h) > 1e-15 * abs(now) + 1e-300:
            return DIVERGED, step
        then = t[end] if reaches_end else now + h

        # Predict.
        _predict(differences, order, moving, point, psi)
        correction.fill(0.0)
        for i in range(n_moving):
            scales[i] = atol[moving[i]] + rtol * max(abs(point[moving[i], 0]), abs(differences[0, i, 0]))
        _set_inputs(point, u, first, end, (then - t[first]) / (t[end] - t[first]))

        # Correct. Even an easy step takes two iterations, which the differences between the lanes need.
        c = h / _ALPHA[order]
        has_converged = False
        contraction = 0.0
        previous = 0.0
        for iteration in range(_MOST_ITERATIONS):
            lane_rates(program, point, registers, flat_rates)
            if not is_factorised:
                if iteration == 0 and not is_fresh:
                    fastest = set_jacobian(program, registers, moving, jacobian)
                    is_fresh = True
                factorise(jacobian, c, factors, pivots)
                is_factorised = True
            for i in range(n_moving):
                for j in range(n_lanes):
                    update[i, j] = c * rates[moving[i], j] - psi[i, j] - correction[i, j]
            solve_lanes(factors, pivots, update)
            for i in range(n_moving):
                for j in range(n_lanes):
                    point[moving[i], j] += update[i, j]
                    correction[i, j] += update[i, j]
            size = _norm(update, scales)
            if iteration > 0:
                contraction = size / (previous + 1e-3 * _NEWTON_TOLERANCE)
                has_converged = contraction < 1 and size * contraction < _NEWTON_TOLERANCE * (1 - contraction)
            if has_converged or not (size < np.inf and contraction < 1):
                break
            previous = size
        if not has_converged:
            if is_fresh:
                factor = 0.3
            is_fresh = False
            is_factorised = False
            continue
        is_fresh = False
        is_factorised = contraction < _SLOW_CONTRACTION

        error = _ERROR_CONSTANTS[order] * _norm(correction, scales)
        if error > 1:
            factor = max(_LEAST_FACTOR, _SAFETY * error ** (-1 / (order + 1)))
            continue

        # Accept the step, and write the rows that it has passed.
        now = then
        equal_steps += 1
        _add_correction(differences, order, correction)
        while row < n_rows and abs(t[row]) <= abs(now):
            _interpolate(differences, order, (t[row] - now) / h, moving, states[0], states[row])
            row += 1
        may_rest = settles and (now > _LEAST_WAIT or now * fastest > _LEAST_TURNOVERS)
        if may_rest and _norm(differences[1], scales) * now / h < _STILL:
            _interpolate(differences, order, 0.0, moving, states[0], states[-1])
            return FINISHED, step
        if row == n_rows:
            return (DIVERGED if settles else FINISHED), step
        if reaches_end:
            first = end
            stretch += 1
        if equal_steps > order:
            order, factor = _next_order(differences, order, error, scales)
    return OUT_OF_STEPS, max_steps


@in_place
def _predict(differences: Array, order: int, moving: Array, point: Array, psi: Array) -> None:
    """Set the `moving` states of the `point` to the prediction x⁰, and set ψ."""
    n_moving, n_lanes = psi.shape
    for i in range(n_moving):
        x = point[moving[i]]
        for j in range(n_lanes):
            x[j] = differences[0, i, j]
            psi[i, j] = 0.0
        for k in range(1, order + 1):
            weight = _GAMMA[k] / _ALPHA[order]
            for j in range(n_lanes):
                x[j] += differences[k, i, j]
                psi[i, j] += weight * differences[k, i, j]


@in_place
def _set_inputs(point: Array, u: Array, first: int, end: int, share: float) -> None:
    """Set the last rows of `point` to the inputs at that share of the way from one row to another."""
    n_states = len(point) - u.shape[1]
    for k in range(u.shape[1]):
        value = u[first, k] + share * (u[end, k] - u[first, k])
        for j in range(point.shape[1]):
            point[n_states + k, j] = value


@in_place
def _norm(values: Array, scales: Array) -> float:
    """Return the root mean square of the values `(states, lanes)`, each in units of its state's scale."""
    total = 0.0
    for i in range(len(values)):
        squares = 0.0
        for j in range(values.shape[1]):
            squares += values[i, j] ** 2
        total += squares / scales[i] ** 2
    return np.sqrt(total / max(values.size, 1))


@in_place
def _add_correction(differences: Array, order: int, correction: Array) -> None:
    """Move the differences on by one step. The correction is the new difference of the next higher order."""
    n_moving, n_lanes = correction.shape
    for i in range(n_moving):
        for j in range(n_lanes):
            differences[order + 2, i, j] = correction[i, j] - differences[order + 1, i, j]
            differences[order + 1, i, j] = correction[i, j]
        for k in range(order, -1, -1):
            for j in range(n_lanes):
                differences[k, i, j] += differences[k + 1, i, j]


@in_place
def _interpolate(
    differences: Array, order: int, s: float, moving: Array, start: Array, states: Array
) -> None:
    """Set the `states` to those `s` steps from now, by Newton's backward formula. The others keep their `start`."""
    for i in range(len(states)):
        for j in range(states.shape[1]):
            states[i, j] = start[i, j]
    for i in range(len(moving)):
        x = states[moving[i]]
        weight = 1.0
        for j in range(len(x)):
            x[j] = differences[0, i, j]
        for k in range(1, order + 1):
            weight *= (s + k - 1) / k
            for j in range(len(x)):
                x[j] += weight * differences[k, i, j]


@kernel
def _change_step(differences: Array, order: int, factor: float) -> None:
    """Replace the differences by those of the same polynomial at a step that is longer by the `factor`."""
    # Entry (k, m) begins as the weight of the old difference m in the value k new steps ago.
    weights = np.empty((order + 1, order + 1))
    for k in range(order + 1):
        weights[k, 0] = 1.0
        for m in range(1, order + 1):
            weights[k, m] = weights[k, m - 1] * (m - 1 - k * factor) / m
    # Differencing those values k times leaves the weights of the new difference k, which are 0 for m < k.
    for level in range(1, order + 1):
        for k in range(order, level - 1, -1):
            for m in range(order + 1):
                weights[k, m] = weights[k - 1, m] - weights[k, m]
    flat = differences.reshape(len(differences), -1)
    for k in range(1, order + 1):
        own = factor**k
        for i in range(flat.shape[1]):
            flat[k, i] *= own
        for m in range(k + 1, order + 1):
            for i in range(flat.shape[1]):
                flat[k, i] += weights[k, m] * flat[m, i]


@in_place
def _next_order(differences: Array, order: int, error: float, scales: Array) -> tuple[int, float]:
    """Return the neighbouring order that allows the longest step, and the factor on the step."""
    best_order = order
    best_factor = (error + 1e-300) ** (-1 / (order + 1))
    for other in (order - 1, order + 1):
        if 1 <= other <= _HIGHEST_ORDER:
            other_error = _ERROR_CONSTANTS[other] * _norm(differences[other + 1], scales)
            factor = (other_error + 1e-300) ** (-1 / (other + 1))
            if factor > best_factor:
                best_order, best_factor = other, factor
    best_factor = min(_SAFETY * best_factor, _MOST_FACTOR)
    if 1 <= best_factor < _WORTH_A_CHANGE:
        return order, 1.0
    return best_order, best_factor
