"""Smoothing with a third-order penalty, whose weight is chosen by marginal likelihood.

The penalty is written as a Kalman smoother on (value, slope, curvature), which takes irregular times,
replicates and blanks as they come, and gives the likelihood and leave-one-out errors on the way.
Values must be of order 1.
"""

import numpy as np

from skodesr._compiled import Array, kernel

_PRIOR_VARIANCE = 100.0
_LEAST_VARIANCE = 1e-11


@kernel
def _filter(
    steps: Array, y: Array, variance: Array, roughness: float, trace: Array
) -> tuple[float, float, int]:
    """Sums of squared standardised innovations and of their log variances, and their count.

    The first three observations only pin down the start. `trace` receives each prediction.
    """
    a0 = a1 = a2 = p01 = p02 = p12 = squares = logs = 0.0
    p00 = p11 = p22 = _PRIOR_VARIANCE + roughness
    seen = 0
    for i in range(len(y)):
        h = steps[i]
        g, q = 0.5 * h * h, roughness * h
        a0, a1 = a0 + h * a1 + g * a2, a1 + h * a2
        u0, u1, u2 = p00 + h * p01 + g * p02, p01 + h * p11 + g * p12, p02 + h * p12 + g * p22
        v1, v2 = p11 + h * p12, p12 + h * p22
        p00, p01, p02 = u0 + h * u1 + g * u2 + q * g * g / 5, u1 + h * u2 + q * g * h / 4, u2 + q * g / 3
        p11, p12, p22 = v1 + h * v2 + q * h * h / 3, v2 + q * h / 2, p22 + q
        total = max(p00, 0.0) + variance[i]
        for k, entry in enumerate((a0, a1, p00, p01, p02, p11, p12, total)):
            trace[i, k] = entry
        if np.isnan(y[i]):
            continue
        surprise = y[i] - a0
        k0, k1, k2 = p00 / total, p01 / total, p02 / total
        a0, a1, a2 = a0 + k0 * surprise, a1 + k1 * surprise, a2 + k2 * surprise
        p11, p12, p22 = p11 - k1 * p01, p12 - k1 * p02, p22 - k2 * p02
        kept = variance[i] / total
        p00, p01, p02 = p00 * kept, p01 * kept, p02 * kept
        seen += 1
        if seen > 3:
            squares += surprise * surprise / total
            logs += np.log(total)
    return squares, logs, max(seen - 3, 0)


@kernel
def smooth(steps: Array, y: Array, variance: Array, roughness: float) -> Array:
    """Rows of value, slope, leave-one-out error, and that error's variance, `(4, points)`.

    `steps[i]` is the time since point `i - 1`, in typical steps. Blanks in `y` are NaN.
    """
    trace, result = np.empty((len(y), 8)), np.full((4, len(y)), np.nan)
    _filter(steps, y, variance, roughness, trace)
    r0 = r1 = r2 = n00 = n01 = n02 = n11 = n12 = n22 = 0.0  # Durbin and Koopman's r and N
    for i in range(len(y) - 1, -1, -1):
        a0, a1, p00, p01, p02 = trace[i, 0], trace[i, 1], trace[i, 2], trace[i, 3], trace[i, 4]
        p11, p12, total = trace[i, 5], trace[i, 6], trace[i, 7]
        if not np.isnan(y[i]):
            k0, k1, k2 = p00 / total, p01 / total, p02 / total
            pull = (y[i] - a0) / total - (k0 * r0 + k1 * r1 + k2 * r2)
            m0, m1 = n00 * k0 + n01 * k1 + n02 * k2, n01 * k0 + n11 * k1 + n12 * k2
            m2 = n02 * k0 + n12 * k1 + n22 * k2
            precision = 1 / total + k0 * m0 + k1 * m1 + k2 * m2
            result[2, i], result[3, i] = pull / precision, 1 / precision
            r0 += pull
            n00, n01, n02 = n00 - 2 * m0 + precision, n01 - m1, n02 - m2
        result[0, i] = a0 + p00 * r0 + p01 * r1 + p02 * r2
        result[1, i] = a1 + p01 * r0 + p11 * r1 + p12 * r2
        h = steps[i]
        g = 0.5 * h * h
        r1, r2 = r1 + h * r0, r2 + h * r1 + g * r0
        u1, v1 = n01 + h * n00, n11 + h * n01
        u2, v2, w2 = n02 + h * n01 + g * n00, n12 + h * n11 + g * n01, n22 + h * n12 + g * n02
        n01, n02, n11, n12, n22 = u1, u2, v1 + h * u1, v2 + h * u2, w2 + h * v2 + g * u2
    return result


@kernel
def tune(steps: Array, y: Array, shape: Array, bounds: Array, spacing: float) -> tuple[float, Array]:
    """The most likely noise level, shared by all runs, and roughness of each run.

    The noise variance is the level times `shape`. Run `r` is `bounds[r]:bounds[r + 1]`. Ratios of
    roughness to noise are tried on a logarithmic grid with the given `spacing`.
    """
    n_runs = len(bounds) - 1
    ratios = np.exp(np.arange(-24.0, 12.0, spacing))
    squares, logs = np.empty((n_runs, len(ratios))), np.empty((n_runs, len(ratios)))
    count, trace, unit = 0, np.empty((len(y), 8)), 1e-4
    variance = unit * shape
    for r in range(n_runs):
        part = slice(bounds[r], bounds[r + 1])
        for k in range(len(ratios)):
            squares[r, k], logs[r, k], n = _filter(
                steps[part], y[part], variance[part], unit * ratios[k], trace
            )
        count += n
    if count == 0:
        return unit, np.full(n_runs, unit)
    # Start from the best ratio for all runs together; runs with many points then choose their own.
    common, lowest = 0, np.inf
    for k in range(len(ratios)):
        deviance = count * np.log(squares[:, k].sum() / count + _LEAST_VARIANCE / unit) + logs[:, k].sum()
        if deviance < lowest:
            common, lowest = k, deviance
    chosen, level = np.full(n_runs, common), squares[:, common].sum() / count + _LEAST_VARIANCE / unit
    for _ in range(3):
        total = 0.0
        for r in range(n_runs):
            lowest = np.inf
            for k in range(len(ratios)):
                deviance = squares[r, k] / level + logs[r, k] + (spacing * (k - common) / 3) ** 2
                if deviance < lowest:
                    chosen[r], lowest = k, deviance
            total += squares[r, chosen[r]]
        level = total / count + _LEAST_VARIANCE / unit
    return unit * level, unit * level * ratios[chosen]
