"""What is reported of a finished fit to runs: its likelihood, noise and errors, and whether `predict` can follow it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import parameters_of
from skodesr._fitting import effects
from skodesr._fitting.fit import Fit
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import RESOLUTION
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.likelihood import Terms

if TYPE_CHECKING:
    from skodesr._fitting.shooting import Shooting


def log_likelihood(shooting: Shooting, fit: Fit) -> tuple[float, int]:
    """In the user's units. Starts are parameters, unless enough runs or effects make them draws."""
    population, n_runs, path = fit.population, len(shooting.data), shooting.path(fit).measured
    drawn = shooting.anchored and bool(n_runs > 2 or len(population.spreads))
    total, count = -fit.misfit * drawn, shooting.directions(fit).shape[1] + len(population.spreads)
    free = population.scatter > 2 * effects.NEARLY_EMPTY
    count += free.sum() + free[: len(shooting.counts)].sum() if drawn else free.sum() * n_runs
    if shooting.anchored and not drawn:  # an onset is then the start itself
        count -= sum(onset.n_constants > 0 for onset in population.onsets)
    for i, likelihood in enumerate(shooting.likelihoods):
        seen = shooting.seen[:, i]
        y, variances, deviance = shooting.data.x[seen, i], shooting.variances[seen, i], fit.deviances[i]
        if not drawn:
            deviance = likelihood.deviance(y, path[seen, i], variances)
            total += likelihood.log_weights(y, variances) - shooting.misfit_of(i, path[:, i], deviance)[0]
        total -= likelihood.omitted(y, deviance, variances) + len(y) * np.log(fit.model.sizes[i])
        count += likelihood.has_level + (not likelihood.stated and shooting.noise.relative[i] > 0)
    return float(total), int(count)


def degrees_of_freedom(shooting: Shooting, fit: Fit) -> int:
    """A start or an effect that varies freely takes up to one in each run."""
    varying = (np.append(fit.population.scatter, fit.population.spreads) > 0.02).sum()
    left = shooting.count - shooting.directions(fit).shape[1]
    least = min(left, len(shooting.data) - 1) if shooting.anchored else 1  # a prior pools what the runs leave
    return int(max(left - varying * len(shooting.data), least, 1))


def _levels(shooting: Shooting, fit: Fit) -> Array:
    """The priors' errors are among the deviances, so only starts without a prior are spent."""
    free = len(shooting.data) * np.isinf(fit.population.scatter).sum()
    return shooting.levels(fit.deviances, shooting.directions(fit).shape[1] + free)


def noise_terms(shooting: Shooting, fit: Fit) -> list[Terms]:
    terms = []
    for i, (likelihood, level) in enumerate(zip(shooting.likelihoods, _levels(shooting, fit), strict=True)):
        level /= likelihood.inefficiency
        counted = likelihood.terms(level)
        terms.append(
            counted
            if counted[1]
            else (level * shooting.noise.additive[i], 0.0, level * shooting.noise.relative[i])
        )
    return terms


def uncertainty(shooting: Shooting, fit: Fit, widening: float) -> Uncertainty:
    """Of the typical values, with the arbitrary scales held.

    A value stops informing on a lag once the lag passes its time, so the misfit has a kink there. The curvature
    is then that at two standard errors further on, if it is the weaker one.
    """
    level = widening * np.average(_levels(shooting, fit), weights=shooting.counts)
    wide, kept = (
        effects.with_free_centres(shooting, fit) if shooting.anchored else (fit, np.eye(len(fit.unknowns)))
    )
    directions = np.hstack([kept.T @ shooting.directions(fit), np.eye(kept.shape[1])[:, ~kept.any(axis=0)]])

    def at(point: Fit) -> Uncertainty:
        information = directions.T @ shooting.linearised(point).normal()[:-1, :-1] @ directions
        return Uncertainty.of(information / level).mapped(kept @ directions)

    found = at(wide)
    for k in sorted({k for lag in fit.model.lags.values() for k in parameters_of(lag)}):
        if 0 < (error := found.errors[k]) < np.inf:
            later = at(wide.with_unknowns(wide.unknowns + 2 * error * np.eye(len(wide.unknowns))[k]))
            found = later if error < later.errors[k] < np.inf else found
    return found


def departure(shooting: Shooting, fit: Fit) -> float:
    """The longest run's squared error if it is integrated in one piece, as by `predict`, over that of the fit.

    However little process noise there is, an unstable model can be steered along any data by it.
    """
    data, path = shooting.data, shooting.path(fit)
    part, m = data.parts[run := int(data.durations.argmax())], data.n_measured
    flow, inputs = shooting.flow(fit, fixed=True)[0], replace(data, origins=np.zeros(len(data))).schedule(run)
    if shooting.anchored:
        inputs.doses[:, -1] = 0.0  # the path begins past the onsets
    whole = integrate(flow, path.x[part][0], data.t[part], np.ones(len(flow)), 1e-5, 0.02, inputs)[0]
    # At the time of a dose the integrator gives only the state after it.
    seen = np.isfinite(data.measured[part]) & ~np.roll(data.jumps[part], -1)[:, None]
    pieces, one = (((x[:, :m] - data.measured[part])[seen] ** 2).sum() for x in (path.x[part], whole))
    return float(np.nan_to_num(one / (pieces + seen.sum() * (10 * RESOLUTION) ** 2 + 1e-300), nan=np.inf))
