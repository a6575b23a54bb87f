"""The row that makes the searched forms conserve the user's totals.

The search ignores the totals until then, since the way to a form that conserves them leads through some that do not.
"""

from collections.abc import Iterator

from skodesr._expressions.tree import ZERO
from skodesr._fitting.fit import Fit
from skodesr._model.model import Model
from skodesr._search.plan import Row
from skodesr._search.pool import Pool
from skodesr._search.systems import moves
from skodesr._search.systems.attempt import PlainAttempt
from skodesr._search.systems.search import SystemSearch, cannot_integrate

_LEADERS = 6  # So many leaders, and the simpler forms, are made to conserve the totals.
_ESSENTIAL = 3  # The first few are fitted even when time is up.


def has_totals(search: SystemSearch) -> bool:
    has_laws = search.workspace.knowledge[0].model.laws is not None
    return has_laws and search.attempt is not None and search.attempt.has_holes


def conserve(search: SystemSearch) -> None:
    """Replace the searched forms by ones that conserve the totals, and drop the terms that this makes needless."""
    attempt = search.attempt
    assert attempt is not None
    leaders = attempt.pool.leaders(_LEADERS)
    best = leaders[0]
    blank = best._replace(fit=best.fit.with_fillings((ZERO,) * len(best.fit.fillings)))
    pool = Pool(attempt.pool.problem, attempt.pool.pricing, attempt.pool.weighing)
    for rank, candidate in enumerate([blank, *leaders]):
        if rank < _ESSENTIAL or not search.budget.cut_short:
            model = search.workspace.conserving(candidate.fit.model)
            for start in _conserving(candidate.fit.unfitted(), model):
                pool.enter(start, candidate.sources, tolerance=1e-3)
    if not pool.candidates:
        raise cannot_integrate()

    attempt.pool = pool
    search.history = {}
    search.shelf = {
        key: candidate for key, candidate in search.shelf.items() if not candidate.fit.model.holes
    }
    if isinstance(attempt, PlainAttempt):
        attempt.follow([Row("prune", moves.prune)])


def _conserving(fit: Fit, model: Model) -> Iterator[Fit]:
    """Yield a start for each way in which some fillings can balance the others."""
    for completed in model.completions(fit.fillings):
        fillings = model.admitted(completed)
        if fillings is not None:
            yield _with_effects_on_both_ends(fit._replace(model=model).with_fillings(fillings))


def _with_effects_on_both_ends(fit: Fit) -> Fit:
    """Return a fit in which an effect on a flow reaches every equation that holds that flow."""
    if not fit.population.loadings.size:
        return fit
    flows: dict[tuple[str, int], list[int]] = {}
    for (part, form, inner), unknown in fit.places.items():
        if 0 <= part < len(fit.fillings):
            flows.setdefault((form, inner), []).append(unknown)
    loadings = fit.population.loadings.copy()
    for unknowns in flows.values():
        loadings[unknowns] = loadings[unknowns].max(axis=0)
    return fit._replace(population=fit.population._replace(loadings=loadings))
