"""Where a table's noise is left to the data: which rows are outliers, and whether the noise grows with the target.

The tests themselves are those of `Curves`. This module says when a fit can be trusted with them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.row_outliers import gross
from skodesr._fitting.table_noise import Weighting, levelled
from skodesr._search.cost import Weighing, cost
from skodesr._search.pool import Candidate, Pool, Sources
from skodesr._search.tables.fitter import PRECISE
from skodesr._search.tables.search import TableSearch, is_exact
from skodesr._search.tables.settings import Tables

# Of the rounds in which the noise is judged, these may name new outliers. A last one can only take some back.
_SUSPECTING_ROUNDS = 2
# A form that leaves a pattern may raise the size of a row's target to at most this multiple of the measured one.
_MOST_OVERSHOOT = 10.0


def is_wide(y: Array, floor: float, settings: Tables) -> bool:
    """Return whether it matters much that the noise of a target is relative above that `floor`."""
    low, high = np.quantile(np.abs(y[: settings.ranked_rows]), [0.1, 0.9])
    return bool(high > settings.wide_ratio * max(floor, low))


def before_any_fit(problem: Curves, settings: Tables) -> Curves:
    """Return the problem with relative noise on wide targets, and without the values that neighbours rule out."""
    weightings = list(problem.weightings)
    for k, y in enumerate(problem.rows.y):
        if problem.likelihoods[k].stated or not y.any():
            continue
        floor = float(np.quantile(np.abs(y[y != 0]), 0.1))
        if is_wide(y, floor, settings):
            weightings[k] = weightings[k]._replace(floor=floor)
        level = levelled(y, weightings[k].floor)
        outliers = np.zeros(len(y), bool)
        # Each group is judged alone, or else a whole one could be taken for outliers.
        for own in _rows_by_group(problem.rows.groups):
            outliers[own] = gross(problem.rows.x[:, own], level[own], level[own])
        weightings[k] = weightings[k]._replace(outliers=outliers)
    return problem.with_weightings(weightings)


def _rows_by_group(groups: Array) -> list[Array]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def cautious(problem: Curves, settings: Tables) -> Curves:
    """Return the problem whose noise was judged around a poor form, with only what does not rest on that form.

    A pattern that grows with the target is no noise, so only a wide target keeps its relative weights.
    """
    weightings = []
    for y, weighting in zip(problem.rows.y, problem.weightings, strict=True):
        floor = weighting.floor if is_wide(y, weighting.floor, settings) else np.inf
        measured = np.abs(y)
        sizes = np.clip(np.abs(weighting.sizes), measured, _MOST_OVERSHOOT * measured)
        weightings.append(Weighting(floor, sizes, weighting.outliers))
    return problem.with_weightings(weightings)


def judged(search: TableSearch, fit: Fit) -> tuple[Curves, Fit]:
    """Return the problem of all rows with its noise judged around a fit, and that form's fit to it."""
    problem = search.problem
    fit = problem.with_means(fit)
    for turn in range(_SUSPECTING_ROUNDS + 1):
        refit = partial(search.fitter.refit, start=fit)
        other = problem.with_outliers_judged(fit, turn < _SUSPECTING_ROUNDS, refit)
        if other is None:
            other = _with_growth_judged(search, problem, fit)
            if not other.amended() and not problem.amended():
                break
        other_fit = refit(other)
        if other_fit.misfit == np.inf:
            break
        problem = other
        fit = other_fit
    return problem, fit


def _can_show_growth(search: TableSearch, fit: Fit) -> bool:
    """Return whether a fit's residuals can show how noise grows. A found form may all but interpolate the rows."""
    if not search.model.holes:
        return True
    return len(search.problem.rows.weights) > search.settings.tables.fewest_rows and not is_exact(fit)


def _is_trusted(search: TableSearch, problem: Curves, fit: Fit) -> bool:
    """Return whether a fit's residuals count as noise. Those of a model that the user gave always do."""
    return not search.model.holes or not problem.amended() or problem.is_white(fit)


def _with_growth_judged(search: TableSearch, problem: Curves, fit: Fit) -> Curves:
    if not _can_show_growth(search, fit):
        return problem
    other = problem.around(fit)
    if _is_trusted(search, other, fit):
        return other
    return cautious(other, search.settings.tables)


def settled(search: TableSearch, fit: Fit) -> tuple[Curves, Fit]:
    """Return what `judged` does, but with the exact likelihoods, and with the weights and the fit converged."""
    problem, fit = judged(search, fit)
    converged, converged_fit = problem.settled(fit)
    if _can_show_growth(search, fit) and _is_trusted(search, converged, converged_fit):
        problem = converged
        fit = converged_fit
    else:
        problem = converged.with_weightings(problem.weightings)
    precise = search.fitter.fit(problem, fit, PRECISE)
    return problem, precise if precise.misfit < np.inf else fit


class NoiseModels:
    """Fits forms under each model of the noise that is left open, and finds the one that suits each form best."""

    def __init__(self, search: TableSearch, problem: Curves, weighing: Weighing, leader: Fit | None) -> None:
        """Noise that is partly additive and partly relative is tried only if there is a `leader` to estimate it."""
        self._search = search
        self._weighing = weighing
        self._problems = [problem]
        # On a long table, judging the noise around one fit has already shown what it is.
        is_short = len(problem.rows.weights) <= search.settings.tables.rows
        has_noise = leader is None or not is_exact(leader)
        if search.model.holes and is_short and has_noise and not search.budget.cut_short:
            self._problems = problem.noise_models(leader)
        self._lowest_costs = np.full(len(self._problems), np.inf)

    def enter(self, pool: Pool[Curves], start: Fit, sources: Sources) -> None:
        """Put a form into the pool, under the noise that suits it best."""
        best = self.best_fit(start)
        if best.cost < np.inf:
            pool.keep(best.fit, sources, best.problem)

    def best_fit(self, start: Fit) -> Candidate:
        """Return the form at its lowest cost. Unless it has effects, they are chosen under the likeliest noise."""
        search = self._search
        fit_form: Callable[[Curves, Fit], Fit] = search.fitter.refit
        if not len(start.population.spreads):
            fit_form = search.fitter.fit
        candidates = []
        for k in np.argsort(self._lowest_costs, kind="stable").tolist():
            problem = self._problems[k]
            fit = fit_form(problem, start)
            fit_form = search.fitter.refit
            own_cost = cost(problem, fit, search.pricing, self._weighing)
            candidates.append(Candidate(own_cost, search.fitter.compact(problem, fit), problem, ()))
            if own_cost < np.inf:
                start = fit
                self._lowest_costs[k] = min(self._lowest_costs[k], own_cost)
        return min(candidates, key=lambda candidate: candidate.cost)
