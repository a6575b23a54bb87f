"""Products of simple powers, for tables with too few rows to fit each exponent.

In logarithms such a product is a point of a lattice, and the nearest ones are found as in sequential decoding:
fix one exponent after another, and let those that are still open take their best real values.
"""

import numpy as np

from skodesr._compiled import Array

EXPONENTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1.5, -1.5, 4, -4])
_TYPICAL = 1.2  # the standard deviation of an exponent that is still open


def nearest_powers(logs: Array, target: Array, prices: Array, noise: float, width: int) -> Array:
    """Up to `width` rows of exponents, for which `exponents @ logs` is near the `target`.

    `logs` are `(bases, rows)`, and `prices` `(bases, EXPONENTS)`. A constant factor is projected out already.
    `noise` is the expected size of a residual.
    """
    chosen, residuals, spent = np.zeros((1, 0)), target[None], np.zeros(1)
    for k, column in enumerate(logs):
        open_ = logs[k + 1 :]
        variances, directions = np.linalg.eigh(_TYPICAL**2 * open_.T @ open_)
        whitening = (directions / np.sqrt(noise**2 + variances.clip(0))).T
        residuals = (residuals[:, None] - EXPONENTS[:, None] * column).reshape(-1, len(target))
        spent = (spent[:, None] + prices[k]).ravel()
        chosen = np.column_stack([np.repeat(chosen, len(EXPONENTS), axis=0), np.tile(EXPONENTS, len(chosen))])
        squares = ((residuals @ whitening.T) ** 2).sum(axis=1)
        costs = 0.5 * len(target) * np.log1p(squares / len(target)) + spent  # the noise may be larger
        kept = np.argsort(costs, kind="stable")[: min(width, np.isfinite(costs).sum())]
        chosen, residuals, spent = chosen[kept], residuals[kept], spent[kept]
    return chosen
