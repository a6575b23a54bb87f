"""The row that tries the leaders with an input that acts late, and searches again if that wins."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._expressions.tree import parameter, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import settled
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.shooting import Shooting
from skodesr._model.constants import Constant
from skodesr._model.model import Model, Solution
from skodesr._search.pool import Candidate, losing_overflows
from skodesr._search.systems.search import SystemSearch

_LONGEST = 0.5  # A first lag is at most this share of a run.
_PROCESS_NOISES = (LOOSE, 0.3)


class _ScoreTest(NamedTuple):
    """What one Gauss-Newton step says of a lag that is still near 0."""

    gain: float  # in nats
    lag: float  # in the fit's unit of time


def may_lag(search: SystemSearch) -> bool:
    return search.attempt is not None and bool(search.request.delayable) and search.request.edits


def try_lags(search: SystemSearch) -> None:
    count = search.settings.latent.lagged
    others = [candidate for candidate in search.shelf.values() if candidate.fit.model.holes]
    rival = sorted(others, key=lambda candidate: candidate.cost)[:1]
    lagged: list[Candidate] = []
    for candidate in (*search.standard[:count], *search.pool.leaders(1)[:count], *rival):
        if candidate.cost < np.inf:
            with losing_overflows():
                lagged += list(_with_lags(search, candidate))
    search.shelve(lagged)


def _best_lagged(search: SystemSearch) -> Candidate | None:
    n_given = len(search.workspace.model().lags)
    lagged = (candidate for candidate in search.shelf.values() if len(candidate.fit.model.lags) > n_given)
    return min(lagged, key=lambda candidate: candidate.cost, default=None)


def has_found_lag(search: SystemSearch) -> bool:
    """Say whether a form with a lag is at least as good as the leader, if all values count."""
    lagged = _best_lagged(search) if may_lag(search) else None
    return lagged is not None and search.cheaper(lagged, search.leader, share=1.0) is lagged


def search_with_lag(search: SystemSearch) -> None:
    """Search anew with the best form's lag in every model.

    The forms so far were chosen to mimic the lag, and the right one may have looked too poor to keep.
    """
    lagged = _best_lagged(search)
    assert lagged is not None
    (late_input,) = lagged.fit.model.lags
    given = search.workspace.knowledge[0].model
    late = _late(given, late_input, search.request.names, guess=lagged.fit.solution.constants[-1])
    workspace = search.workspace.amended(constants=late.constants, lags=late.lags)
    request = replace(search.request, workspace=workspace, latent=None, delayable=())
    again = SystemSearch(request, search.plan, search.budget, search.rng)
    again.follow(search.plan.proposals)
    if again.attempt is not None:
        count = search.settings.latent.lagged
        search.shelve([*again.standard[:count], *again.pool.leaders(1)[:count]])


def _late(given: Model, late_input: int, taken: Collection[str], guess: float | None = None) -> Model:
    """Return a model with the lag of one input as its last named constant."""
    name = "lag"
    while name in (*taken, *(named.name for named in given.constants)):
        name += "_"
    constants = (*given.constants, Constant(name, 0.0, guess))
    return replace(given, constants=constants, lags={late_input: parameter(len(given.constants))})


def _with_lag(fit: Fit, late_input: int, lag: float, taken: Collection[str]) -> Fit:
    """Return a start in which one input acts late. The `lag` is in the fit's unit of time."""
    model = fit.model
    loadings = np.insert(fit.population.loadings, len(model.constants), 0.0, axis=0)
    return fit._replace(
        model=_late(model.original or model, late_input, taken).rescaled(model.sizes, model.time),
        solution=Solution(fit.fillings, (*fit.solution.constants, lag * model.time)),
        population=fit.population._replace(loadings=loadings),
        misfit=np.inf,
    )


def _score_test(problem: Shooting, fit: Fit) -> _ScoreTest:
    """Test whether the last named constant should grow, while all other unknowns adapt."""
    normal = problem.normal_equations(fit)
    k = len(fit.solution.constants) - 1
    sizes = np.sqrt(np.abs(normal.diagonal()[:-1])) + 1e-150
    inverse = np.linalg.pinv(normal[:-1, :-1] / sizes / sizes[:, None], 1e-10, hermitian=True)
    step = inverse[k] @ (normal[-1, :-1] / sizes)
    removed_share = max(step, 0.0) ** 2 / (inverse[k, k] + 1e-300) / (fit.deviances.sum() + 1e-300)
    gain = -0.5 * problem.count * np.log(max(1 - removed_share, 1e-3))
    return _ScoreTest(float(gain), float(step / sizes[k] / fit.model.time))


def _with_lags(search: SystemSearch, candidate: Candidate) -> Iterator[Candidate]:
    """Yield a candidate with a lag of each input whose score test promises to pay for one.

    All values count in that test, since the pattern that lowers their effective share may be the lag itself.
    """
    fit, problem = candidate.fit, candidate.problem
    settings = search.settings.latent
    names = search.request.names
    used = {k - len(fit.model.equations) for equation in fit.system for k in variables_of(equation)}
    for late_input in sorted(used & set(search.request.delayable)):
        test = _score_test(problem, _with_lag(fit, late_input, 1e-3 * problem.data.step, names))
        if test.gain < settings.lag:
            continue
        loose = problem.around(fit, LOOSE)
        fits = []
        for factor in settings.first_lags:
            search.budget.count()
            start = _with_lag(fit, late_input, min(factor * test.lag, _LONGEST), names).unfitted()
            for process_noise in _PROCESS_NOISES:
                start = loose.with_process_noise(process_noise).fit(start._replace(misfit=np.inf), 30, 2)
            fits.append(start)
        best = min(fits, key=lambda one: one.misfit)
        if best.misfit < np.inf:
            own, best = settled(loose, best)
            yield Candidate(np.inf, best, own, candidate.sources)
