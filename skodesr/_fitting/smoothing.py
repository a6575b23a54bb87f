"""Smoothing with a third-order penalty, whose weight is chosen by marginal likelihood.

The penalty is written as a Kalman smoother on (value, slope, curvature), which takes irregular times,
replicates and blanks as they come, and gives the likelihood and leave-one-out errors on the way.
Values must be of order 1.

The curvature is a random walk, whose variance grows by the *roughness* in each unit of time. Over a time h, the
transition T and the process noise Q are

        ⎡ 1  h  h²/2 ⎤                    ⎡ h⁵/20  h⁴/8  h³/6 ⎤
    T = ⎢ 0  1  h    ⎥    Q = roughness × ⎢ h⁴/8   h³/3  h²/2 ⎥
        ⎣ 0  0  1    ⎦                    ⎣ h³/6   h²/2  h    ⎦

The letters are those of Durbin and Koopman, Time Series Analysis by State Space Methods: the state has the mean a and
the covariance P, the gain is k, and the backward pass carries r and N. The matrices are written out, so that p01 is
the entry P[0, 1], since the tuning runs the filter dozens of times.
"""

import numpy as np

from skodesr._compiled import Array, in_place, inlined, kernel

_PRIOR_VARIANCE = 100.0  # The state before the first point is as good as unknown.
_LEAST_VARIANCE = 1e-11  # Exact data are given this much noise.
_ORDER = 3  # So many observations only pin down the start, and do not count in the likelihood.
_N_PREDICTED = 8  # The filter keeps so many numbers of each prediction for the backward pass.

# The tuning filters at this noise variance, and rescales the likelihood to any other.
_TRIAL_VARIANCE = 1e-4
# It tries ratios of roughness to noise whose logarithms lie between these.
_LOWEST_LOG_RATIO = -24.0
_HIGHEST_LOG_RATIO = 12.0
_LOG_RATIO_SPREAD = 3  # This is the prior's standard deviation of one run's log ratio around the common one.
_TUNING_ROUNDS = 3


@in_place
def _filter(
    steps: Array, y: Array, variance: Array, roughness: float, predictions: Array
) -> tuple[float, float, int]:
    """Return the sums of the squared standardised innovations and of their log variances, and their count.

    Each row of `predictions` receives what the filter expects at a point before it sees the value there.
    """
    a0 = a1 = a2 = p01 = p02 = p12 = squares = logs = 0.0
    p00 = p11 = p22 = _PRIOR_VARIANCE + roughness
    seen = 0
    for i in range(len(y)):
        # Predict a = T a and P = T P Tᵀ + Q. The first two rows of T P are u and v.
        h = steps[i]
        g = 0.5 * h * h
        q = roughness * h
        a0 = a0 + h * a1 + g * a2
        a1 = a1 + h * a2
        u0 = p00 + h * p01 + g * p02
        u1 = p01 + h * p11 + g * p12
        u2 = p02 + h * p12 + g * p22
        v1 = p11 + h * p12
        v2 = p12 + h * p22
        p00 = u0 + h * u1 + g * u2 + q * g * g / 5
        p01 = u1 + h * u2 + q * g * h / 4
        p02 = u2 + q * g / 3
        p11 = v1 + h * v2 + q * h * h / 3
        p12 = v2 + q * h / 2
        p22 = p22 + q
        innovation_variance = max(p00, 0.0) + variance[i]
        for k, entry in enumerate((a0, a1, p00, p01, p02, p11, p12, innovation_variance)):
            predictions[i, k] = entry
        if np.isnan(y[i]):
            continue

        # Update a and P with the value.
        innovation = y[i] - a0
        k0 = p00 / innovation_variance
        k1 = p01 / innovation_variance
        k2 = p02 / innovation_variance
        a0 = a0 + k0 * innovation
        a1 = a1 + k1 * innovation
        a2 = a2 + k2 * innovation
        p11 = p11 - k1 * p01
        p12 = p12 - k1 * p02
        p22 = p22 - k2 * p02
        kept = variance[i] / innovation_variance  # This is 1 - k0, without the cancellation.
        p00 = p00 * kept
        p01 = p01 * kept
        p02 = p02 * kept

        seen += 1
        if seen > _ORDER:
            squares += innovation * innovation / innovation_variance
            logs += np.log(innovation_variance)
    return squares, logs, max(seen - _ORDER, 0)


@kernel
def smooth(steps: Array, y: Array, variance: Array, roughness: float) -> Array:
    """Return four rows: the smoothed value, its slope, the leave-one-out error, and that error's variance.

    `steps[i]` is the time since point `i - 1`, in typical steps. Blanks in `y` are NaN, and so are their errors.
    """
    predictions = np.empty((len(y), _N_PREDICTED))
    result = np.full((4, len(y)), np.nan)
    _filter(steps, y, variance, roughness, predictions)
    r0 = r1 = r2 = n00 = n01 = n02 = n11 = n12 = n22 = 0.0
    for i in range(len(y) - 1, -1, -1):
        a0 = predictions[i, 0]
        a1 = predictions[i, 1]
        p00 = predictions[i, 2]
        p01 = predictions[i, 3]
        p02 = predictions[i, 4]
        p11 = predictions[i, 5]
        p12 = predictions[i, 6]
        innovation_variance = predictions[i, 7]

        # Take the value into r and N, with m = N k. The smoothing error over its variance is the leave-one-out error.
        if not np.isnan(y[i]):
            k0 = p00 / innovation_variance
            k1 = p01 / innovation_variance
            k2 = p02 / innovation_variance
            smoothing_error = (y[i] - a0) / innovation_variance - (k0 * r0 + k1 * r1 + k2 * r2)
            m0 = n00 * k0 + n01 * k1 + n02 * k2
            m1 = n01 * k0 + n11 * k1 + n12 * k2
            m2 = n02 * k0 + n12 * k1 + n22 * k2
            precision = 1 / innovation_variance + k0 * m0 + k1 * m1 + k2 * m2
            result[2, i] = smoothing_error / precision
            result[3, i] = 1 / precision
            r0 += smoothing_error
            n00 = n00 - 2 * m0 + precision
            n01 = n01 - m1
            n02 = n02 - m2

        # The smoothed state is a + P r.
        result[0, i] = a0 + p00 * r0 + p01 * r1 + p02 * r2
        result[1, i] = a1 + p01 * r0 + p11 * r1 + p12 * r2

        # Go back by one step, to r = Tᵀ r and N = Tᵀ N T. The rows of N T are u, v and w.
        h = steps[i]
        g = 0.5 * h * h
        r2 = r2 + h * r1 + g * r0
        r1 = r1 + h * r0
        u1 = n01 + h * n00
        v1 = n11 + h * n01
        u2 = n02 + h * n01 + g * n00
        v2 = n12 + h * n11 + g * n01
        w2 = n22 + h * n12 + g * n02
        n01 = u1
        n02 = u2
        n11 = v1 + h * u1
        n12 = v2 + h * u2
        n22 = w2 + h * v2 + g * u2
    return result


@kernel
def tune(steps: Array, y: Array, shape: Array, bounds: Array, spacing: float) -> tuple[float, Array]:
    """Return the most likely noise level, which all runs share, and the most likely roughness of each run.

    The noise variance is the level times `shape`. Run `r` is `bounds[r]:bounds[r + 1]`. Ratios of
    roughness to noise are tried on a logarithmic grid with the given `spacing`.
    """
    n_runs = len(bounds) - 1
    ratios = np.exp(np.arange(_LOWEST_LOG_RATIO, _HIGHEST_LOG_RATIO, spacing))
    squares, logs, count = _filter_at_each_ratio(steps, y, shape, bounds, ratios)
    if count == 0:
        return _TRIAL_VARIANCE, np.full(n_runs, _TRIAL_VARIANCE)

    # All runs begin with the ratio that suits them best together. Those with many points then choose their own.
    common = _best_common_ratio(squares, logs, count)
    chosen = np.full(n_runs, common)
    level = _level(squares[:, common].sum(), count)
    for _ in range(_TUNING_ROUNDS):
        total = 0.0
        for run in range(n_runs):
            lowest = np.inf
            for k in range(len(ratios)):
                penalty = (spacing * (k - common) / _LOG_RATIO_SPREAD) ** 2
                deviance = squares[run, k] / level + logs[run, k] + penalty
                if deviance < lowest:
                    chosen[run] = k
                    lowest = deviance
            total += squares[run, chosen[run]]
        level = _level(total, count)
    roughness = np.empty(n_runs)
    for run in range(n_runs):
        roughness[run] = _TRIAL_VARIANCE * level * ratios[chosen[run]]
    return _TRIAL_VARIANCE * level, roughness


@inlined
def _filter_at_each_ratio(
    steps: Array, y: Array, shape: Array, bounds: Array, ratios: Array
) -> tuple[Array, Array, int]:
    """Return the two sums of `_filter` as `(runs, ratios)`, and the number of innovations in all runs."""
    n_runs = len(bounds) - 1
    squares = np.empty((n_runs, len(ratios)))
    logs = np.empty((n_runs, len(ratios)))
    predictions = np.empty((len(y), _N_PREDICTED))
    variance = _TRIAL_VARIANCE * shape
    count = 0
    for run in range(n_runs):
        part = slice(bounds[run], bounds[run + 1])
        for k in range(len(ratios)):
            roughness = _TRIAL_VARIANCE * ratios[k]
            squares[run, k], logs[run, k], own_count = _filter(
                steps[part], y[part], variance[part], roughness, predictions
            )
        count += own_count
    return squares, logs, count


@inlined
def _best_common_ratio(squares: Array, logs: Array, count: int) -> int:
    """Return the index of the ratio with the lowest deviance over all runs, each at its own best noise level."""
    best = 0
    lowest = np.inf
    for k in range(squares.shape[1]):
        level = _level(squares[:, k].sum(), count)
        deviance = count * np.log(level) + logs[:, k].sum()
        if deviance < lowest:
            best = k
            lowest = deviance
    return best


@inlined
def _level(squares: float, count: int) -> float:
    """Return the most likely noise variance as a multiple of the trial's, from `count` standardised innovations."""
    return squares / count + _LEAST_VARIANCE / _TRIAL_VARIANCE
