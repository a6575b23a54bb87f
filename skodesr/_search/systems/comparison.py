"""The last row of the search for a system: it refits all survivors in one pool, and so gives their costs.

Whatever proposed a form, it now meets the same values, the same prior on the runs' starts, the same effective share,
and the same models of the residuals. There are three of those: independent noise; a smooth discrepancy, such as drift
or a solver's error, which cost.py allows for; and process noise, which process_noise.py explains.
"""

from functools import partial

import numpy as np

from skodesr._fitting.effects import pooled
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import Fitted, settled
from skodesr._fitting.run_statistics import with_outliers_judged
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock
from skodesr._search.cost import Weighing
from skodesr._search.dispersion import with_shared_dispersions
from skodesr._search.pool import STANDARD, Candidate, Pool, losing_overflows
from skodesr._search.systems.latent.moves import with_best_effects
from skodesr._search.systems.process_noise import Disturbed, needs_process_noise, under_process_noise
from skodesr._search.systems.refitting import as_start, has_same_values, on_own_problem
from skodesr._search.systems.search import SystemSearch
from skodesr._search.systems.settings import Comparison

_POOLED_SLOWDOWN = 10  # A fit with hidden states or effects takes so many times as long as a plain one.
_VALUES_PER_RUN = 20  # Laying out a run takes as long as so many of its values.
_FITS_PER_LADDER = 5


def has_proposals(search: SystemSearch) -> bool:
    return search.attempt is not None


def compare(search: SystemSearch) -> None:
    leader = search.leader
    survivors = _survivors(search)
    reference = _without_outliers(_on_all_data(search, leader), search)
    if _may_be_disturbed(search, reference) and needs_process_noise(reference, search.settings.comparison):
        with search.budget.stoppable():
            _compare_under_process_noise(search, leader, reference, survivors)
    if search.ranking is None:
        _compare_under_noise(search, leader, reference, survivors)


def _survivors(search: SystemSearch) -> list[Candidate]:
    """Return the forms that are refitted beside the leader: the guesses first, and then the likeliest."""
    settings = search.settings.comparison
    deficits = {candidate.fit.key: search.deficit(candidate) for candidate in search.shelf.values()}
    shelved = sorted(search.shelf.values(), key=lambda candidate: deficits[candidate.fit.key])
    # The best standard models are shown however far they trail, since users know them.
    shown = [candidate for candidate in shelved if candidate.sources == STANDARD][: settings.standard_shown]
    close = [candidate for candidate in shelved if deficits[candidate.fit.key] < settings.hopeless]
    searched = search.pool.leaders(settings.finalists) if search.has_choice_of_forms else [search.pool.best]
    survivors: dict[object, Candidate] = {}
    first = (*search.guesses, *searched[:1], *shown, *search.nominees)
    for candidate in (*first, *close[: settings.finalists], *searched[1:]):
        survivors.setdefault(candidate.fit.key, candidate)
    survivors.pop(search.leader.fit.key, None)
    return list(survivors.values())


def _on_all_data(search: SystemSearch, leader: Candidate) -> Fitted:
    """Return the leader under the pooled prior on the starts, and on all runs and points if there is time for them."""
    problem, fit = leader.problem, leader.fit
    all_data = search.workspace.all_data
    seconds = Clock.REFIT_PER_VALUE * (all_data.x.size + _VALUES_PER_RUN * len(all_data))
    if search.is_latent:
        seconds *= _POOLED_SLOWDOWN
    if len(problem.data.t) < len(all_data.t) and search.budget.allows(seconds):
        rough = search.workspace.first_problem(problem.process_noise, all_data)
        if problem.steps.implicit:
            rough = rough.with_implicit_steps()
        if fit.population.is_flat:
            rough = rough.around(fit.unfitted(), problem.process_noise)
        larger = on_own_problem(rough, as_start(leader, rough), problem.process_noise)
        if larger.fit.misfit < np.inf:
            problem, fit = larger
    return Fitted(problem, fit)


def _without_outliers(reference: Fitted, search: SystemSearch) -> Fitted:
    """Return the reference without the values that it rules out, and with those that it explains."""
    # A new outlier may have hidden another. The last turn only takes back values that the final fit explains.
    for suspecting in (True, True, False):
        if search.budget.cut_short:
            break
        problem = with_outliers_judged(reference.problem, reference.fit, suspecting)
        if problem is None:
            break
        fit = problem.fit(reference.fit.unfitted(), 30, 4, tolerance=1e-3)
        if fit.misfit == np.inf:
            break
        reference = Fitted(problem, fit)
    return reference


def _may_be_disturbed(search: SystemSearch, reference: Fitted) -> bool:
    """Say whether process noise competes at all.

    It does where plain forms were searched for. But only many values can tell it from a hidden state or an effect.
    """
    if not search.history:
        return False
    problem, fit = reference
    return problem.is_plain_form(fit) or problem.count >= search.settings.comparison.many


def _pooled_start(candidate: Candidate, problem: Shooting) -> Fit:
    return pooled(as_start(candidate, problem))


def _compare_under_noise(
    search: SystemSearch, leader: Candidate, reference: Fitted, survivors: list[Candidate]
) -> None:
    """Rank the forms on whole runs, with the noise and the steps of the leader's precise fit."""
    budget = search.budget
    problem, fit = settled(reference.problem, pooled(reference.fit))
    share = compared_share(problem, fit, search.settings.comparison)
    allowing = problem.with_input_error(fit) if survivors else problem
    if allowing is not problem:
        problem, fit = allowing, allowing.fit(fit, tolerance=1e-3)
    pool = Pool(problem, search.workspace.pricing, Weighing(share, smooth=True))
    pool.keep(fit, leader.sources)

    for candidate in survivors:
        is_guess = not candidate.sources
        if pool.candidates and not is_guess and budget.cut_short:
            break
        with losing_overflows():
            _refit_into(pool, candidate)
    if search.workspace.pricing.chooses_effects and len(problem.data) > len(search.workspace.data):
        with budget.stoppable(), losing_overflows():
            _choose_effects_again(search, pool)
    if not pool.candidates:
        # Even a leader that is refused on whole runs is better than no answer.
        pool.insist(leader.fit, leader.sources, leader.problem)
    search.ranking = with_shared_dispersions(pool)


def _refit_into(pool: Pool[Shooting], candidate: Candidate) -> None:
    """Fit a form to the pool's problem. If it needs other steps or another noise, it gets its own too."""
    problem = pool.problem
    start = _pooled_start(candidate, problem)
    settings = pool.pricing.settings.comparison
    fit = problem.fit(start, 30, 2, tolerance=0.1)
    if fit.misfit < np.inf and problem.is_stable(fit):
        # Only a form that may yet matter is worth a precise fit.
        kept = pool.keep(fit, candidate.sources)
        if kept is None or kept.cost < pool.best.cost + settings.hopeless:
            fit = problem.fit(fit, 30, 6, tolerance=0.01)
            kept = pool.keep(fit, candidate.sources)
        if kept is None or kept.cost > pool.best.cost + settings.close:
            return
        start = fit
    own, fit = on_own_problem(problem, start, WHOLE_RUNS)
    if fit.misfit < np.inf:
        own = own.with_input_error(fit)
        pool.keep(own.fit(fit, tolerance=1e-3), candidate.sources, own)


def _choose_effects_again(search: SystemSearch, pool: Pool[Shooting]) -> None:
    """Give each close form the effects that all runs call for. The search's sample may have hidden or feigned one."""
    settings = search.settings.comparison
    leaders = pool.ranked()[: settings.varied]
    for candidate in leaders:
        if candidate.cost < leaders[0].cost + settings.close:
            best = with_best_effects(search, candidate, pool.weighing)
            if best is not None and best.fit.key != candidate.fit.key:
                del pool.candidates[candidate.fit.key]
                pool.keep(best.fit, candidate.sources, best.problem)


def compared_share(problem: Shooting, fit: Fit, settings: Comparison) -> float:
    """Return the share of the values that count, where the leader's residuals hang together.

    A smooth discrepancy misses part of that, and an elaborate leader flatters the share, so it is raised to a power.
    """
    least = max(settings.least_share, settings.least_count / problem.count)
    return min(max(problem.effective_share(fit) ** settings.tempering, least), 1.0)


def _compare_under_process_noise(
    search: SystemSearch, leader: Candidate, reference: Fitted, survivors: list[Candidate]
) -> None:
    """Rank the forms mostly on short stretches. The leaders of earlier rounds, which were plainer, compete too."""
    settings = search.settings.comparison
    budget = search.budget
    candidates = {candidate.fit.key: candidate for candidate in (leader, *survivors)}
    n_earlier = int(np.ceil(search.pool.affordable(budget) / _FITS_PER_LADDER))
    for candidate in list(search.history.values())[-n_earlier:]:
        candidates.setdefault(candidate.fit.key, candidate)

    tasks = [
        partial(_disturbed, candidate, reference.problem, search.budget) for candidate in candidates.values()
    ]
    judged = [
        (candidate, one)
        for candidate, one in zip(candidates.values(), budget.each(tasks), strict=True)
        if one
    ]
    if not judged:
        return

    def pool_at(share: float) -> Pool[Shooting]:
        pool = Pool(reference.problem, search.workspace.pricing, Weighing(share))
        for candidate, one in judged:
            # A form is costed by its misfit under process noise, whichever fit gives its constants.
            pool.keep(one.reported.fit._replace(misfit=one.misfit), candidate.sources, one.reported.problem)
        return pool

    # The form that leads if half of the values count decides how many do.
    trial = pool_at(0.5)
    if not trial.candidates:
        return
    problem, fit = next(one.suited for _, one in judged if one.reported.fit.key == trial.best.fit.key)
    on_stretches = max(problem.effective_share(fit._replace(level=1.0)), search.settings.systems.least_share)
    on_whole_runs = max(search.pool.weighing.share, settings.least_count / problem.count)
    search.ranking = pool_at(min(on_stretches, on_whole_runs))


def _disturbed(candidate: Candidate, problem: Shooting, budget: Budget) -> Disturbed | None:
    budget.count()
    with losing_overflows():
        own = candidate.problem if has_same_values(candidate.problem, problem) else problem
        start = _pooled_start(candidate, own)
        return under_process_noise(own, start, candidate.problem.has_whole_runs, budget.settings.comparison)
    return None
