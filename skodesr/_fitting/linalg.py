"""The small dense solve behind the compiled Levenberg-Marquardt fits, and a rule for their damping.

The fits of one equation and of runs over time follow `next_damping`. Those in `variable_projection.py` and in
`_inference/descent.py` have rules of their own.
"""

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel

FIRST_DAMPING = 1e-6  # A fit that starts near its optimum begins with almost a Gauss-Newton step.
LAST_DAMPING = 1e4  # Beyond this damping, steps are too short to be worth trying.

# An accepted step divides the damping by the first number, down to the second.
_DAMPING_DECREASE = 8.0
_LEAST_DAMPING = 1e-10
# A rejected step multiplies the damping by the first number, and raises it at least to the second.
_DAMPING_INCREASE = 12.0
_LEAST_DAMPING_AFTER_REJECTION = 1e-5

# An unknown is redundant if the ones before it leave less than this fraction of its diagonal entry.
_LEAST_PIVOT = 1e-13


@inlined
def _damped_cholesky(gram: Array, damping: Array, lower: Array) -> None:
    """Set `lower` to the Cholesky factor of the damped matrix, with the reciprocal of each entry on its diagonal.

    The column of a redundant unknown is zero.
    """
    n = len(damping)
    for i in range(n):
        for j in range(i + 1):
            total = gram[i, j]
            if j == i:
                total *= 1 + damping[i]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = total * lower[j, j]
            elif total > _LEAST_PIVOT * gram[i, i] and total > 0:
                lower[i, i] = 1 / np.sqrt(total)
            else:
                lower[i, i] = 0.0


@inlined
def damped_solve(gram: Array, right: Array, damping: Array) -> Array:
    """Solve the leading `len(damping)` normal equations, with Marquardt's relative `damping` on each.

    Only the lower triangle of `gram` is read. An unknown that the ones before it make redundant is left at zero.
    """
    n = len(damping)
    x = np.empty(n)
    damped_solve_into(gram, right, damping, np.empty((n, n)), x)
    return x


@in_place
def damped_solve_into(gram: Array, right: Array, damping: Array, lower: Array, x: Array) -> None:
    """Set `x` to what `damped_solve` returns. `lower` is working space."""
    n = len(damping)
    _damped_cholesky(gram, damping, lower)
    for i in range(n):  # This is the forward substitution.
        total = right[i]
        for k in range(i):
            total -= lower[i, k] * x[k]
        x[i] = total * lower[i, i]
    for i in range(n - 1, -1, -1):  # This is the back substitution.
        total = x[i]
        for k in range(i + 1, n):
            total -= lower[k, i] * x[k]
        x[i] = total * lower[i, i]


@kernel
def next_damping(damping: float, accepted: bool) -> float:
    """Return the damping of the next step, given whether the last one was accepted."""
    if accepted:
        return max(damping / _DAMPING_DECREASE, _LEAST_DAMPING)
    return max(damping * _DAMPING_INCREASE, _LEAST_DAMPING_AFTER_REJECTION)


@in_place
def inner(a: Array, b: Array) -> float:
    """Return the inner product of two vectors."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@in_place
def set_gram(vectors: Array, gram: Array) -> None:
    """Set `gram` to the inner products of all pairs of the rows of `vectors`."""
    for a in range(len(vectors)):
        for b in range(a + 1):
            gram[a, b] = gram[b, a] = inner(vectors[a], vectors[b])
