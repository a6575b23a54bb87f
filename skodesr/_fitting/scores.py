"""How closely a trajectory follows a measured run."""

import numpy as np
from scipy.linalg import orth

from skodesr._compiled import Array

_MOST_LEVERAGE = 0.9


def left_out(residuals: Array, jacobian: Array, weights: Array, values: Array, precisions: Array) -> Array:
    """Each residual as it would be if its value had no part in the run's own unknowns: r / (1 - leverage).

    The `jacobian` is `(residuals, unknowns)`, and the unknowns have those `values` and prior `precisions` around 0.
    A value about which the others say next to nothing cannot be tested, and is given their root mean square.
    """
    count = len(weights)
    roots = np.sqrt(weights)
    rows = np.vstack([jacobian * roots[:, None], np.diag(np.sqrt(precisions))])
    basis = orth(rows / (np.linalg.norm(rows, axis=0) + 1e-300), 1e-6)
    if precisions.any():
        # The formula holds at the optimum of these very weights.
        whole = np.append(roots * residuals, -np.sqrt(precisions) * values)
        residuals = (whole - basis @ (basis.T @ whole))[:count] / roots
    leverages = (basis[:count] ** 2).sum(axis=1)
    errors = residuals / (1 - np.minimum(leverages, _MOST_LEVERAGE))
    is_tested = leverages < _MOST_LEVERAGE
    typical = np.sqrt(np.mean(errors[is_tested] ** 2)) if is_tested.any() else np.inf
    return np.where(is_tested, errors, typical)


def run_score(x: Array, path: Array) -> float:
    """Variance-weighted R², and never below -1."""
    error = squared_error(x, path)
    means = np.nansum(x, axis=0) / np.maximum(np.isfinite(x).sum(axis=0), 1)
    total = squared_error(x, means)
    tiny = 1e-20 * np.nansum(x**2)
    if total <= tiny:
        # Nothing varies, so the model is either right or wrong.
        return 1.0 if error <= tiny else -1.0
    return float(max(1 - error / total, -1.0)) if np.isfinite(error) else -1.0


def squared_error(observed: Array, predicted: Array) -> float:
    """Over the observed cells. NaN if a prediction is missing at one of them."""
    differences = observed - predicted[..., : observed.shape[1]]
    return float((differences[np.isfinite(observed)] ** 2).sum())
