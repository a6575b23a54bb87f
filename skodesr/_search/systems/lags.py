"""The step that tries the leaders with an input that acts late, and searches again if that wins."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from skodesr._expressions.tree import parameter, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import settled
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Constant, Model, Solution
from skodesr._search import loop
from skodesr._search.holes import Offer
from skodesr._search.pool import Candidate, losing_overflows
from skodesr._search.systems import standard
from skodesr._search.systems.attempt import SystemAttempt
from skodesr._search.systems.steps import beside_pool


def may_lag(attempt: SystemAttempt) -> bool:
    return bool(attempt.task.delayable) and attempt.task.edit and not attempt.budget.cut_short


def _late(given: Model, k: int, taken: Collection[str], guess: float | None = None) -> Model:
    """With a lag of input k as its last named constant."""
    name = "lag"
    while name in (*taken, *(one.name for one in given.constants)):
        name += "_"
    constants = (*given.constants, Constant(name, 0.0, guess))
    return replace(given, constants=constants, lags={k: parameter(len(given.constants))})


def _with_lag(fit: Fit, k: int, value: float, taken: Collection[str]) -> Fit:
    """`value` is in the fit's unit of time."""
    count = len(fit.model.constants)
    return fit._replace(
        model=_late(fit.model.original or fit.model, k, taken).rescaled(fit.model.sizes, fit.model.time),
        solution=Solution(fit.fillings, (*fit.solution.constants, value * fit.model.time)),
        population=fit.population._replace(loadings=np.insert(fit.population.loadings, count, 0.0, axis=0)),
        misfit=np.inf,
    )


def _promise(problem: Shooting, fit: Fit) -> tuple[float, float]:
    """The nats that the last named constant gains to first order if it grows, and by how much it would."""
    normal, k = problem.normal_equations(fit), len(fit.solution.constants) - 1
    sizes = np.sqrt(np.abs(normal.diagonal()[:-1])) + 1e-150
    inverse = np.linalg.pinv(normal[:-1, :-1] / sizes / sizes[:, None], 1e-10, hermitian=True)
    step = inverse[k] @ (normal[-1, :-1] / sizes)
    gain = max(step, 0.0) ** 2 / (inverse[k, k] + 1e-300) / (fit.deviances.sum() + 1e-300)
    return float(-0.5 * problem.count * np.log(max(1 - gain, 1e-3))), float(step / sizes[k] / fit.model.time)


def _lagged(attempt: SystemAttempt, candidate: Candidate) -> Iterator[Candidate]:
    """For each input whose score test promises to pay for a lag, and to close much of the gap to the leader."""
    _, fit, problem, sources = candidate
    settings, n = attempt.settings.experiments, len(fit.model.equations)
    used = {k - n for equation in fit.system for k in variables_of(equation)}
    needed = settings.lag + 0.3 * (candidate.cost - attempt.leader.cost)
    for k in sorted(used & set(attempt.task.delayable)):
        gain, step = _promise(problem, _with_lag(fit, k, 1e-3 * problem.data.step, attempt.task.names))
        if attempt.pool.weighing.share * gain < needed:
            continue
        loose, fits = problem.around(fit, LOOSE), []
        for value in np.minimum(step * np.array(settings.first_lags), 0.5):
            attempt.budget.count()
            start = _with_lag(fit, k, float(value), attempt.task.names).unfitted()
            for process_noise in (LOOSE, 0.3):
                start = loose.with_process_noise(process_noise).fit(start._replace(misfit=np.inf), 30, 2)
            fits.append(start)
        if (best := min(fits, key=lambda one: one.misfit)).misfit < np.inf:
            own, best = settled(loose, best)
            yield beside_pool(attempt, Candidate(0.0, best, own, sources))


def _searched_again(attempt: SystemAttempt, lagged: Fit) -> list[Candidate]:
    """The forms so far were chosen to mimic the lag, and the right one may have looked too poor to keep."""
    (k,), task = lagged.model.lags, attempt.task
    late = _late(attempt.models.knowledge[0].model, k, task.names, lagged.solution.constants[-1])
    models = attempt.models.amended(constants=late.constants, lags=late.lags)
    alike, varied = (None, models) if attempt.anchored else (models, None)
    offers: list[list[Offer]] = [[] for _ in late.holes]
    task = replace(task, alike=alike, varied=varied, offers=offers, guesses=[], delayable=())
    again = SystemAttempt(task, attempt.plan, attempt.budget, attempt.rng)
    standard.glance(again)
    if not (again := loop.search(again)).has_pool:
        return []
    count = attempt.settings.experiments.lagged
    return [beside_pool(attempt, one) for one in (*again.standard[:count], *again.leaders(1)[:count])]


def enter(attempt: SystemAttempt) -> None:
    count, lagged = attempt.settings.experiments.lagged, []
    for candidate in (*attempt.standard[:count], *attempt.leaders(1)[:count], *attempt.rivals[:1]):
        if candidate.cost < np.inf:
            with losing_overflows():
                lagged += list(_lagged(attempt, candidate))
    attempt.rivals += lagged
    if lagged and (best := min(lagged, key=lambda one: one.cost)).cost < attempt.leader.cost:
        attempt.optional(
            "search after a lag", lambda: attempt.rivals.extend(_searched_again(attempt, best.fit))
        )
