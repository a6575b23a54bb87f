"""The neighbours of a fit that have other random effects: one more, one fewer, or one on other constants.

An effect's *loading* has an entry for each unknown, which is 1 for those that the effect scales.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.variation import LEAST_SPREAD, Estimates

# A new effect starts with this many times the spread that a first-order estimate gives, and at least with the second.
_SPREAD_MARGIN = 2
_LEAST_FIRST_SPREAD = 0.1
_WIDEST_ESTIMATE = 1.0  # A first-order estimate of a spread goes no higher than this.
_WIDE_SPREAD = 0.6  # An effect with a larger spread may belong to a constant that changes sign between runs.


def possible_loadings(fit: Fit, tied: bool) -> Array:
    """Return a row for each new loading that an effect may have.

    An effect may scale a process, which is a term in all the rates that hold it; a single constant; or a whole rate.
    If the constants are `tied` by a conserved total, it may only scale a process, which keeps that total.
    """
    processes = _processes(fit)
    groups = set(processes)
    if not tied:
        groups.update((k,) for process in processes for k in process)
        groups.update(tuple(fit.coefficients(part)) for part in range(len(fit.model.holes)))
    groups.discard(())
    for loading in fit.population.loadings.T:
        groups.discard(tuple(np.flatnonzero(loading).tolist()))

    loadings = np.zeros((len(groups), len(fit.unknowns)))
    for loading, group in zip(loadings, sorted(groups), strict=True):
        loading[list(group)] = 1.0
    return loadings


def _processes(fit: Fit) -> list[tuple[int, ...]]:
    """Return the groups of unknowns that have the same place in terms of one form. A named constant is alone."""
    groups: dict[tuple[str, int], list[int]] = {}
    for (part, form, position), k in fit.places.items():
        is_start_formula = part >= len(fit.model.holes)
        if not is_start_formula:
            groups.setdefault((form, position), []).append(k)
    return [tuple(group) for group in groups.values()]


def own_estimates(shooting: Shooting, fit: Fit, loadings: Array) -> Estimates:
    """Return each run's own estimate of a new effect with each of the `loadings`, from one Gauss-Newton step."""
    linearised = shooting.linearised(fit)
    runs = [slice(first, end) for first, end in pairwise(shooting.grid.firsts.tolist())]
    normals = np.array([linearised.normal(run) for run in runs])
    grams = normals[:, :-1, :-1]
    gradients = normals[:, -1, :-1]

    directions = loadings * fit.unknowns  # These are the derivatives of the unknowns by each effect.
    curvatures = np.einsum("ea,rab,eb->er", directions, grams, directions)
    curvatures = np.maximum(curvatures, 1e-9)
    return Estimates(
        values=directions @ gradients.T / curvatures,
        precisions=curvatures / fit.level,
        centred=np.ones(len(loadings), bool),
        restricted=np.zeros(len(loadings), bool),
    )


def new_effects(shooting: Shooting, fit: Fit, tied: bool, least_gain: float, count: int) -> Iterator[Fit]:
    """Yield the fit with each of the `count` most promising new effects, if it promises more than `least_gain`."""
    loadings = possible_loadings(fit, tied)
    if not len(loadings):
        return
    estimates = own_estimates(shooting, fit, loadings)
    no_spreads = np.full(len(loadings), LEAST_SPREAD)
    _, spreads, gains = estimates.likeliest(no_spreads, _WIDEST_ESTIMATE)
    for k in np.argsort(-gains)[:count]:
        if gains[k] > least_gain:
            spread = max(_SPREAD_MARGIN * spreads[k], _LEAST_FIRST_SPREAD)
            yield fit.with_effect(loadings[k], spread)


def other_effects(fit: Fit, tied: bool, chosen: bool) -> Iterator[Fit]:
    """Yield the fit with each wide effect made additive.

    If the effects were `chosen` by the search, also yield it without each, and with each moved to every other
    loading that overlaps its own.
    """
    population = fit.population
    effects = np.arange(len(population.spreads))
    for effect, loading in enumerate(population.loadings.T):
        spread = population.spreads[effect]
        without = fit.with_effects(effects != effect)
        if spread > _WIDE_SPREAD and not population.additive[effect] and not _has_bounds(fit, loading):
            yield without.with_effect(loading * fit.unknowns, 1.0, additive=True)
        if chosen:
            yield without
            for other in possible_loadings(fit, tied):
                if (other * loading).any():
                    yield without.with_effect(other, spread)


def _has_bounds(fit: Fit, loading: Array) -> bool:
    """Return whether the loading reaches a named constant with a bound, which an additive effect could cross."""
    for k, constant in enumerate(fit.model.constants):
        if loading[k] and np.isfinite([constant.low, constant.high]).any():
            return True
    return False
