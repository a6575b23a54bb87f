"""What the network sees of a table: some of its points, and a summary from polynomial fits.

The fits are to the target and to several functions of it. Which of those a simple polynomial explains
hints at the outermost operator, and their slopes at each point hint at the rest.
"""

from itertools import product

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._fitting.linalg import damped_solve, inner
from skodesr._networks.grapheq.graphs import MAX_VARIABLES

ROWS = 128  # that the fits use
POINTS = 12
POINT_FEATURES = 3 + 4 * MAX_VARIABLES
_DEGREES = (8, 5, 4, 3, 2)  # by number of variables
_TARGETS = 9


def _exponents(n_variables: int) -> list[tuple[int, ...]]:
    """Of each term: first those of one variable, then interactions, each by rising degree."""
    degree = _DEGREES[n_variables - 1]
    terms = [e for e in product(range(degree + 1), repeat=n_variables) if sum(e) <= degree]
    terms.sort(key=lambda e: (np.count_nonzero(e) > 1, sum(e), e[::-1]))
    return [e + (0,) * (MAX_VARIABLES - n_variables) for e in terms]


_TERMS = np.array([e for n in range(1, MAX_VARIABLES + 1) for e in _exponents(n)])
_FIRST_TERM = np.cumsum([0] + [len(_exponents(n)) for n in range(1, MAX_VARIABLES + 1)])
POLYNOMIAL = len(_TERMS)  # the summary begins with the coefficients of the target's own fit
SUMMARY_FEATURES = 2 * POLYNOMIAL + _TARGETS * (6 + MAX_VARIABLES) + 5 * MAX_VARIABLES + 12


def familiar(y: Array) -> Array:
    """The target, rescaled if pretraining has rarely shown its size."""
    size = np.abs(y).mean()
    return y if 1e-2 < size < 1e3 else y / (size + 1e-300)


@kernel
def _targets(y: Array) -> Array:
    """The target, and the inverse of each outermost operator applied to it."""
    result, tiny = np.empty((_TARGETS, len(y))), 1e-9 * np.abs(y).max() + 1e-300
    for j, v in enumerate(y):
        bounded = min(max(v, -1.0), 1.0)
        logarithm = np.log(abs(v) + tiny)
        inverses = (
            np.exp(min(v, 30.0)),
            np.sin(v),
            np.arctan(v),
            np.arcsin(bounded),
            np.log(abs(logarithm) + 1e-9),
        )
        for k, value in enumerate((v, logarithm, 1 / (abs(v) + tiny), v * v, *inverses)):
            result[k, j] = value
    return result


@kernel
def _legendre(x: Array) -> tuple[Array, Array]:
    """Legendre polynomials over the range of each variable, and their slopes: `(variables, degrees, rows)`."""
    shape = (len(x), _DEGREES[len(x) - 1] + 1, x.shape[1])
    values, slopes = np.ones(shape), np.zeros(shape)
    for i in range(len(x)):
        low, stretch = x[i].min(), 2 / (x[i].max() - x[i].min() + 1e-300)
        for j in range(x.shape[1]):
            values[i, 1, j], slopes[i, 1, j] = stretch * (x[i, j] - low) - 1, stretch
        for d in range(2, shape[1]):
            for j in range(x.shape[1]):
                values[i, d, j] = (
                    (2 * d - 1) * values[i, 1, j] * values[i, d - 1, j] - (d - 1) * values[i, d - 2, j]
                ) / d
                slopes[i, d, j] = slopes[i, d - 2, j] + (2 * d - 1) * stretch * values[i, d - 1, j]
    return values, slopes


@kernel
def _least_squares(basis: Array, targets: Array, sizes: Array) -> tuple[Array, Array]:
    """Coefficients on the whole basis, and the log share of each target that its first `sizes` terms miss."""
    gram, right = basis @ basis.T, targets @ basis.T
    coefficients, missed = np.zeros((len(targets), len(basis))), np.zeros((len(targets), len(sizes)))
    for k in range(len(targets)):
        total = inner(targets[k], targets[k])
        varying = total - targets[k].sum() ** 2 / basis.shape[1]
        for s, size in enumerate(sizes):
            solution = damped_solve(gram, right[k], np.full(size, 1e-12))
            left = max(total - inner(solution, right[k]), 0.0) / (varying + 1e-300)
            missed[k, s] = 0.15 * np.log(left + 1e-11) + 0.7
            for t in range(size):
                coefficients[k, t] = solution[t]
    return coefficients, missed


@kernel
def describe(x: Array, y: Array) -> tuple[Array, Array]:
    """Features of `POINTS` rows, and the summary, for inputs `(variables, rows)` in random order."""
    n, rows = x.shape
    terms, targets, (values, slopes) = _TERMS[_FIRST_TERM[n - 1] : _FIRST_TERM[n]], _targets(y), _legendre(x)
    terms = terms[: max(1 + n, rows // 2)]  # more would follow the noise
    basis, logs = np.ones((len(terms), rows)), np.ones((2 * n + 1, rows))
    for i in range(n):
        for t in range(len(terms)):
            for j in range(rows):
                basis[t, j] *= values[i, terms[t, i], j]
        for j in range(rows):
            logs[1 + i, j], logs[1 + n + i, j] = np.log(abs(x[i, j]) + 1e-9), x[i, j]
    sizes = np.minimum(np.array([1 + n, 1 + 2 * n, 1 + n * _DEGREES[n - 1], len(terms)]), len(terms))
    coefficients, missed = _least_squares(basis, targets, sizes)
    powers, missed_by_logs = _least_squares(logs, targets, np.array([2 * n + 1, n + 1]))

    summary, spreads = np.zeros(SUMMARY_FEATURES), np.array([target.std() + 1e-300 for target in targets])
    for k in range(2):
        for t in range(len(terms)):
            summary[k * POLYNOMIAL + _FIRST_TERM[n - 1] + t] = 0.3 * np.arcsinh(
                30 * coefficients[k, t] / spreads[k]
            )
    at = 2 * POLYNOMIAL
    for k in range(_TARGETS):
        for s in range(6):
            summary[at + s] = missed[k, s] if s < 4 else missed_by_logs[k, s - 4]
        for i in range(n):
            summary[at + 6 + i] = np.arcsinh(powers[k, 1 + i])
        at += 6 + MAX_VARIABLES
    for i in range(n):
        linear = (coefficients[0, 1 + i] * slopes[i, 1, 0], coefficients[1, 1 + i] * slopes[i, 1, 0])
        for s, value in enumerate((1.2, 3 * x[i].min(), x[i].max(), linear[0], linear[1])):
            summary[at + 5 * i + s] = np.arcsinh(value)
    ordered = np.sort(y)
    for s in range(5):
        level = ordered[s * (rows - 1) // 4]
        summary[-12 + s], summary[-7 + s] = np.arcsinh(2 * level), 0.3 * np.log(abs(level) + 1e-5)
    summary[-2], summary[-1] = 0.4 * np.log(spreads[0] + 1e-6), np.arcsinh(coefficients[0, 0])

    points = np.zeros((POINTS, POINT_FEATURES))
    for p in range(POINTS):
        j, row = p % rows, points[p]
        row[0], row[1], row[2] = (
            np.arcsinh(y[j]),
            0.4 * targets[1, j],
            (y[j] - coefficients[0, 0]) / spreads[0],
        )
        for i in range(n):
            slope = relative = 0.0
            for t in range(len(terms)):
                change = slopes[i, terms[t, i], j]
                for other in range(n):
                    change *= values[other, terms[t, other], j] if other != i else 1.0
                slope, relative = slope + coefficients[0, t] * change, relative + coefficients[1, t] * change
            for s, value in enumerate((2 * x[i, j], logs[1 + i, j], slope, x[i, j] * relative)):
                row[3 + 4 * i + s] = np.arcsinh(value)
    return _bounded(points.ravel()).reshape(points.shape), _bounded(summary)


@kernel
def _bounded(features: Array) -> Array:
    result = np.zeros(len(features), np.float32)
    for k, value in enumerate(features):
        if not np.isnan(value):
            result[k] = min(max(value, -6.0), 6.0)
    return result
