"""Of a finished fit in segments: its degrees of freedom, its errors, its outliers, and how whole runs follow it."""

import numpy as np

from skodesr._fitting import effects
from skodesr._fitting.fit import Fit
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import STATE_RESOLUTION
from skodesr._fitting.outliers import judged_by_model
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.uncertainty import Uncertainty

_FREE_SPREAD = 0.02  # A start or an effect with a wider spread varies freely between runs.


def degrees_of_freedom(shooting: Shooting, fit: Fit) -> int:
    """A start or an effect that varies freely takes up to one in each run."""
    n_runs = len(shooting.data)
    n_varying = (np.append(fit.population.scatter, fit.population.spreads) > _FREE_SPREAD).sum()
    left = shooting.count - shooting.directions(fit).shape[1]
    # A prior on those pools what the runs leave.
    least = 1 if fit.population.is_flat else min(left, n_runs - 1)
    return int(max(left - n_varying * n_runs, least, 1))


def _level(shooting: Shooting, fit: Fit) -> float:
    """The factor on the working variances. The deviances hold the priors' errors, so only free starts are spent."""
    free_starts = len(shooting.data) * np.isinf(fit.population.scatter).sum()
    spent = shooting.directions(fit).shape[1] + free_starts
    share_left = max(shooting.count - spent, 1) / shooting.count
    levels = [
        likelihood.dispersion(deviance + 1e-250, share_left * count) * likelihood.inefficiency
        for likelihood, deviance, count in zip(
            shooting.likelihoods, fit.deviances, shooting.counts, strict=True
        )
    ]
    return float(np.average(levels, weights=shooting.counts))


def uncertainty(shooting: Shooting, fit: Fit) -> Uncertainty:
    """Of the typical values, with the arbitrary scales held."""
    wide, own = effects.with_free_centres(fit, shooting.data.n_measured)
    centres = np.eye(own.shape[1])[:, ~own.any(axis=0)]
    directions = np.hstack([own.T @ shooting.directions(fit), centres])
    information = directions.T @ shooting.normal_equations(wide)[:-1, :-1] @ directions
    return Uncertainty.of(information / _level(shooting, fit)).mapped(own @ directions)


def with_outliers_judged(shooting: Shooting, fit: Fit, suspecting: bool) -> Shooting | None:
    """With the values back that a fit explains and, if `suspecting`, without those that it rules out.

    New outliers count only if the fit leaves white residuals without them. None means that nothing changes.
    """
    data = shooting.data
    m = data.n_measured
    path = shooting.path(fit).measured
    variances = shooting.noise.additive[:m] + shooting.noise.relative[:m] * path**2
    deviations = np.sqrt(fit.level * variances + STATE_RESOLUTION**2)
    is_judged = np.array([suspecting and not likelihood.stated for likelihood in shooting.likelihoods])
    share_left = degrees_of_freedom(shooting, fit) / shooting.count
    outliers = judged_by_model(data, path, deviations, is_judged, share_left)
    if np.array_equal(outliers, data.outliers):
        return None
    other = shooting.around(fit, shooting.process_noise, data=data.with_outliers(outliers))
    if (outliers & ~data.outliers).any() and not other.is_white(other.fit(fit.unfitted())):
        return with_outliers_judged(shooting, fit, suspecting=False)
    return other


def departure(shooting: Shooting, fit: Fit) -> float:
    """The longest run's squared error if it is integrated in one piece, as by `predict`, over that of the fit.

    However little process noise there is, an unstable model can be steered along any data by it.
    """
    data = shooting.data
    run = int(data.durations.argmax())
    part = data.parts[run]
    in_segments = shooting.path(fit).x[part]
    dynamics = fit.dynamics[0]
    sizes = np.ones(len(dynamics.equations))
    in_one_piece = integrate(dynamics, in_segments[0], data.t[part], sizes, 1e-5, 0.02, data.schedules[run])[
        0
    ]

    # At the time of a dose the integrator gives only the state after it.
    values = data.measured[part]
    seen = np.isfinite(values) & ~np.roll(data.jumps[part], -1)[:, None]
    error_in_segments = ((in_segments[:, : data.n_measured] - values)[seen] ** 2).sum()
    error_in_one_piece = ((in_one_piece[:, : data.n_measured] - values)[seen] ** 2).sum()
    floor = seen.sum() * (10 * STATE_RESOLUTION) ** 2 + 1e-300
    return float(np.nan_to_num(error_in_one_piece / (error_in_segments + floor), nan=np.inf))
