"""The row that proposes simpler forms where the leader may have bought terms with a smooth discrepancy.

The moves take all residuals for noise. So a drift or a solver's error pays for terms, which the comparison will not
reward. It can only prefer a form without them if one has been proposed.
"""

from skodesr._search.cost import Weighing
from skodesr._search.systems import moves
from skodesr._search.systems.comparison import compared_share
from skodesr._search.systems.search import SystemSearch

_BREADTH = 3  # Under a discrepancy the leaders lie close together, so this many are pruned.


def may_fit_discrepancy(search: SystemSearch) -> bool:
    if search.attempt is None or not search.attempt.has_holes or not search.request.edits:
        return False
    best = search.pool.best
    return best.problem.has_whole_runs and not search.leaves_noise(best)


def prune_under_discrepancy(search: SystemSearch) -> None:
    attempt = search.attempt
    assert attempt is not None
    pool = attempt.pool
    share = compared_share(pool.best.problem, pool.best.fit, search.settings.comparison)
    attempt.pool = pool.reweighed(Weighing(share, smooth=True))
    try:
        moves.prune(attempt, _BREADTH)
    finally:
        search.nominees += attempt.pool.ranked()[:_BREADTH]
        attempt.pool = pool
