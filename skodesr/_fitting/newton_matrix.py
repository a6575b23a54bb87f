"""The matrix I - c J of an implicit step: the Jacobian J of a program, and Gaussian elimination for many lanes."""

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel
from skodesr._expressions.operators import ADD, MUL, NUMBER, SIGN, VARIABLE, WHEN, WHOLE_POW, apply
from skodesr._expressions.program import Program

_NUDGE = 1e-7  # The slope of a function is a difference over this share of its argument.


@kernel
def set_jacobian(program: Program, registers: Array, moving: Array, jacobian: Array) -> float:
    """Set the `jacobian` of the `moving` states, and return its largest diagonal entry, which is the fastest rate.

    The `registers` must hold a run of the program, of which the first lane counts. The chain rule is applied forward,
    so that a flux has the same derivative at both of its ends, and a conserved total stays conserved.
    """
    code = program.code
    n = len(moving)
    tangents = np.zeros((len(code), n))
    varies = np.zeros(len(code), np.bool_)
    for i in range(len(code)):
        op, left, right = code[i, 0], code[i, 1], code[i, 2]
        if op == VARIABLE:
            for k in range(n):
                if moving[k] == left:
                    tangents[i, k] = 1.0
                    varies[i] = True
        elif op > NUMBER and (varies[left] or varies[right]):
            by_left, by_right = _partials(op, registers[left, 0], registers[right, 0], registers[i, 0])
            varies[i] = True
            for k in range(n):
                tangents[i, k] = by_left * tangents[left, k] + by_right * tangents[right, k]

    fastest = 0.0
    for i in range(n):
        for k in range(n):
            jacobian[i, k] = tangents[program.outputs[moving[i]], k]
        fastest = max(fastest, abs(jacobian[i, i]))
    return fastest


@kernel
def _partials(op: int, a: float, b: float, value: float) -> tuple[float, float]:
    """Return the derivatives of an operation by its operands. One that is undefined counts as 0."""
    by_a = by_b = 0.0
    if op == ADD:
        by_a = by_b = 1.0
    elif op == MUL:
        by_a, by_b = b, a
    elif op == WHEN:
        by_b = 1.0 if a > 0 else 0.0
    elif op != SIGN:
        step = _NUDGE * abs(a) + 1e-30
        by_a = (apply(op, a + step, b) - value) / step
        if op != WHOLE_POW:
            step = _NUDGE * abs(b) + 1e-30
            by_b = (apply(op, a, b + step) - value) / step
    return (by_a if abs(by_a) < np.inf else 0.0), (by_b if abs(by_b) < np.inf else 0.0)


@in_place
def factorise(jacobian: Array, c: float, factors: Array, pivots: Array) -> None:
    """Set `factors` to L and U of I - c J, with partial pivoting. Step k swaps the rows k and `pivots[k]`."""
    n = len(jacobian)
    for i in range(n):
        for k in range(n):
            factors[i, k] = (i == k) - c * jacobian[i, k]
    for k in range(n):
        pivots[k] = k
        for i in range(k + 1, n):
            if abs(factors[i, k]) > abs(factors[pivots[k], k]):
                pivots[k] = i
        _swap(factors, k, pivots[k])
        for i in range(k + 1, n):
            if factors[i, k] != 0:
                factors[i, k] /= factors[k, k]
                for m in range(k + 1, n):
                    factors[i, m] -= factors[i, k] * factors[k, m]


@in_place
def solve_lanes(factors: Array, pivots: Array, values: Array) -> None:
    """Replace the right-hand sides `values` `(rows, lanes)` by the solutions. A network's many zeros cost nothing."""
    n = len(factors)
    for k in range(n):
        _swap(values, k, pivots[k])
    for i in range(n):
        for k in range(i):
            _subtract(values, i, k, factors[i, k])
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            _subtract(values, i, k, factors[i, k])
        inverse = 1 / factors[i, i]
        for j in range(values.shape[1]):
            values[i, j] *= inverse


@inlined
def _swap(matrix: Array, first: int, second: int) -> None:
    if first != second:
        for j in range(matrix.shape[1]):
            matrix[first, j], matrix[second, j] = matrix[second, j], matrix[first, j]


@inlined
def _subtract(matrix: Array, row: int, other: int, factor: float) -> None:
    if factor != 0:
        for j in range(matrix.shape[1]):
            matrix[row, j] -= factor * matrix[other, j]
