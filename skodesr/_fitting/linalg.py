"""The small dense solve and the damping rule behind every Levenberg-Marquardt fit."""

import numpy as np

from skodesr._compiled import Array, kernel

FIRST_DAMPING = 1e-6
LAST_DAMPING = 1e4


@kernel
def damped_solve(gram: Array, right: Array, damping: Array) -> Array:
    """Solve the leading `len(damping)` normal equations, with Marquardt's relative `damping` on each.

    An unknown that the ones before it make redundant is left at zero.
    """
    n = len(damping)
    lower, x = np.zeros((n, n)), np.zeros(n)
    for i in range(n):
        for j in range(i + 1):
            total = gram[i, j] if j < i else gram[i, i] * (1 + damping[i])
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = total * lower[j, j]
            elif total > 1e-13 * gram[i, i] and total > 0:
                lower[i, i] = 1 / np.sqrt(total)  # the diagonal is kept inverted
        total = right[i]
        for k in range(i):
            total -= lower[i, k] * x[k]
        x[i] = total * lower[i, i]
    for i in range(n - 1, -1, -1):
        total = x[i]
        for k in range(i + 1, n):
            total -= lower[k, i] * x[k]
        x[i] = total * lower[i, i]
    return x


@kernel
def next_damping(damping: float, accepted: bool) -> float:
    return max(damping / 8, 1e-10) if accepted else max(damping * 12, 1e-5)


@kernel
def inner(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
