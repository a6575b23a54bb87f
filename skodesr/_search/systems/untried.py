"""The odds of the untried relatives of a system's leader. `_search/untried.py` derives them."""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._search.systems.latent.prices import path_points
from skodesr._search.systems.search import SystemSearch
from skodesr._search.untried import odds_of_relatives

_POINTS = 200
# So many aliases are counted on each side of a multiple of the sampling frequency.
_ALIASES = 4
# Times are evenly spaced, and a system is linear, to within this share.
_TOLERANCE = 1e-3


def untried_odds(search: SystemSearch) -> float:
    """Return the odds that the truth is none of the forms that were compared. Without a search they are 0."""
    assert search.ranking is not None
    if not search.workspace.model().holes:
        return 0.0
    settings = search.settings.untried
    if search.budget.cut_short:
        return settings.unmeasured
    leader = search.ranking.best
    problem: Shooting = leader.problem
    fit = problem.on_grid(leader.fit)
    points = path_points(problem, fit, _POINTS)
    structure = search.workspace.pricing.structure_price(fit)
    relatives = odds_of_relatives(problem, fit, points, search.ranking.weighing, structure, settings)
    return settings.of_systems * relatives + _odds_of_aliases(problem, fit, points)


def _odds_of_aliases(problem: Shooting, fit: Fit, points: Array) -> float:
    data = problem.data
    gaps = data.gaps[data.gaps > 0]
    if data.u.size or np.ptp(gaps) > _TOLERANCE * gaps.mean():
        return 0.0
    turns_per_step = _linear_frequency(fit, points) * gaps.mean() / (2 * np.pi)
    if turns_per_step > 0.5:  # The form is itself the alias of a slower one.
        return float(2 * _ALIASES)
    multiples = np.arange(1, _ALIASES + 1)
    aliases = np.concatenate([multiples - turns_per_step, multiples + turns_per_step])
    return float((turns_per_step / aliases).sum())


def _linear_frequency(fit: Fit, points: Array) -> float:
    """Return the highest angular frequency of a linear system, or 0 if the rates are not linear at the `points`."""
    rates = evaluate(fit.rates, points).T
    if not np.isfinite(rates).all():
        return 0.0
    design = np.vstack([points, np.ones(points.shape[1])]).T
    coefficients, *_ = np.linalg.lstsq(design, rates, rcond=1e-9)
    if np.linalg.norm(rates - design @ coefficients) > _TOLERANCE * np.linalg.norm(rates):
        return 0.0
    return float(np.abs(np.linalg.eigvals(coefficients[:-1]).imag).max())
