"""The row that judges outliers by the leading model, and lets its attempt go on without any new ones."""

from skodesr._fitting.run_statistics import with_outliers_judged
from skodesr._search.pool import losing_overflows
from skodesr._search.systems.attempt import LatentAttempt, PlainAttempt
from skodesr._search.systems.search import SystemSearch

_REFITTED = 4  # So many leaders, and the simpler forms, go on to the other values.


def has_searched(search: SystemSearch) -> bool:
    return search.attempt is not None and search.attempt.has_holes


def search_without_outliers(search: SystemSearch) -> None:
    """A gross value may have bought a term, so the moves are run again if the best form names one."""
    attempt = search.attempt
    assert attempt is not None
    before = attempt.pool.problem
    # A new outlier may have hidden another. The last turn only takes back values that the final fit explains.
    for suspecting in (True, True, False):
        search.budget.count()
        pool = attempt.pool
        problem = with_outliers_judged(pool.best.problem, pool.best.fit, suspecting)
        if problem is None:
            break
        attempt.pool = pool.on(problem, pool.weighing, pool.leaders(_REFITTED), search.budget, tolerance=1e-3)
    if attempt.pool.problem is before:
        return

    search.reshelve()
    if (attempt.pool.problem.data.outliers & ~before.data.outliers).any():
        if isinstance(attempt, LatentAttempt):
            attempt.forget_tries()
        with search.budget.stoppable(), losing_overflows():
            attempt.improve()
        if isinstance(attempt, PlainAttempt):
            attempt.follow(search.plan.plain_closing)
