"""The starts, moves and steps of the search for a system, as loop.py takes them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from skodesr._search.experiments import moves as experiment_moves
from skodesr._search.experiments import starts as experiment_starts
from skodesr._search.loop import Plan, Row
from skodesr._search.systems import lags, moves, ranking, standard, starts, steps
from skodesr._search.systems.attempt import SystemAttempt


def _on_alike_runs(attempt: SystemAttempt) -> bool:
    return not attempt.anchored and attempt.searches


def _edits_alike_runs(attempt: SystemAttempt) -> bool:
    return _on_alike_runs(attempt) and attempt.task.edit


def _is_first(attempt: SystemAttempt) -> bool:
    return _on_alike_runs(attempt) and not attempt.has_pool


def _has_many_states(attempt: SystemAttempt) -> bool:
    many = attempt.models.data.n_states > attempt.settings.forms.few_variables
    return _is_first(attempt) and many and starts.may_be_polynomial(attempt)


def _may_be_plain(attempt: SystemAttempt) -> bool:
    """Many a form leaves only noise in sparse runs, so there it takes a standard model to spare the network."""
    if not _is_first(attempt) or not attempt.task.edit or _has_many_states(attempt):
        return False
    return attempt.is_explained or not starts.is_sparse(attempt)


def _wants_network(attempt: SystemAttempt) -> bool:
    """Experiments get its forms later, from their fitted paths."""
    spared = attempt.is_explained or attempt.budget.cut_short
    return _is_first(attempt) and attempt.task.propose is not None and not spared


def _has_proposals(attempt: SystemAttempt) -> bool:
    proposed = any(offer.source == "network" for own in attempt.task.offers for offer in own)
    return _is_first(attempt) and attempt.task.edit and proposed


def _wants_another(rank: int, attempt: SystemAttempt) -> bool:
    """Whether the first attempt leaves more than low noise, and effort allows the further start of that `rank`."""
    if not _on_alike_runs(attempt) or not attempt.has_pool or attempt.budget.cut_short:
        return False
    systems = attempt.settings.systems
    if attempt.is_explained:
        return False
    if attempt.models.smoothed[1].variance(np.ones(1)).max() < systems.quiet**2 and attempt.is_adequate():
        return False
    attempt.exhausted |= not attempt.has_work_left
    return attempt.has_work_left and rank <= (attempt.budget.scaled(1) if attempt.task.edit else 0)


def _wants_random(attempt: SystemAttempt) -> bool:
    return _wants_another(0, attempt) and starts.is_sparse(attempt)


def _further(name: str, rank: int, start: Callable[..., None], raw: bool, rung: int) -> Row:
    return Row(name, partial(start, raw=raw, rung=rung), partial(_wants_another, rank))


def _is_given(attempt: SystemAttempt) -> bool:
    return not attempt.searches


def _has_no_experiment(attempt: SystemAttempt) -> bool:
    return attempt.anchored and attempt.searches and not attempt.has_pool


def _has_standard(attempt: SystemAttempt) -> bool:
    return bool(attempt.models.standard or (attempt.alike and attempt.alike.standard))


_STANDARD = Row("standard models", standard.enter, _has_standard, essential=True)


def _first_on_sparse_runs(attempt: SystemAttempt) -> bool:
    return attempt.earlier is None and bool(attempt.libraries) and starts.is_sparse(attempt)


def _refills(attempt: SystemAttempt) -> bool:
    """Experiments are screened where their own moves have stalled, unless a search on alike runs has done that."""
    if not attempt.anchored or not attempt.searches:
        return attempt.searches
    stalled = attempt.is_last_rung and attempt.gain < attempt.settings.loop.fast
    return (
        stalled
        and attempt.refills
        and attempt.screened != {k: f.form for k, f in enumerate(attempt.pool.best.fit.fillings)}
    )


def _is_jostled(attempt: SystemAttempt) -> bool:
    return _on_alike_runs(attempt) and ranking.is_jostled(attempt)


def _ranks_alike_runs(attempt: SystemAttempt) -> bool:
    return _on_alike_runs(attempt) and attempt.jostled is None


def _is_unranked(attempt: SystemAttempt) -> bool:
    return not _on_alike_runs(attempt)


def _has_laws(attempt: SystemAttempt) -> bool:
    return attempt.searches and attempt.models.knowledge[0].model.laws is not None


def _searches_experiment(attempt: SystemAttempt) -> bool:
    return attempt.anchored and attempt.searches


def _is_anchored(attempt: SystemAttempt) -> bool:
    return attempt.anchored


PLAN = Plan(
    course=(
        [Row("given", starts.given, _is_given, essential=True)],
        [Row("plain sums", starts.quick, _may_be_plain)],
        [Row("network", starts.ask_network, _wants_network)],
        [Row("polynomials", starts.polynomials, _has_many_states)],
        [Row("network", starts.quick, _has_proposals)],
        [Row("integral form", starts.integral, _is_first)],
        [Row("least", starts.least, _is_first, essential=True)],
        [
            Row("random systems", starts.scattered, _wants_random),
            _further("raw data", 0, starts.integral, raw=True, rung=0),
            _further("raw polynomials", 1, starts.polynomials, raw=True, rung=0),
            _further("smooth polynomials", 2, starts.polynomials, raw=False, rung=1),
            _further("raw data, tighter", 3, starts.integral, raw=True, rung=1),
            _further("smooth data, looser", 4, starts.integral, raw=False, rung=0),
        ],
        Row("outliers", partial(steps.judge_outliers, again=True), _on_alike_runs),
        Row("process noise", ranking.allow_process_noise, _is_jostled),
        Row("discrepancy", ranking.allow_discrepancy, _ranks_alike_runs),
        [Row("plainest rates", experiment_starts.plainest, _has_no_experiment, essential=True)],
        _STANDARD,
        [
            Row(
                "runs that differ",
                experiment_starts.from_alike_runs,
                experiment_starts.may_vary,
                essential=True,
            )
        ],
        _STANDARD,
        [Row("hidden state", experiment_starts.another_state, partial(experiment_starts.wants_state, 1))],
        _STANDARD,
        [
            Row(
                "second hidden state",
                experiment_starts.another_state,
                partial(experiment_starts.wants_state, 2),
            )
        ],
        _STANDARD,
        Row(
            "alike runs",
            experiment_starts.back_to_alike_runs,
            experiment_starts.came_from_alike_runs,
            essential=True,
        ),
        Row("last terms", experiment_moves.last_terms, _searches_experiment),
        Row("outliers", partial(steps.judge_outliers, again=True), _searches_experiment),
        Row("all data", steps.on_all_data, steps.has_more_data),
        Row("outliers", steps.judge_outliers),
        Row("totals", steps.conserve, _has_laws, essential=True),
        Row("precision", steps.settle, essential=True),
        Row("discrepancy", ranking.allow_discrepancy, _is_unranked, essential=True),
        _STANDARD,
        Row("one more term", standard.extend, _has_standard),
        Row("precision", standard.settle, _has_standard, essential=True),
        Row("rivals", steps.enter_rivals),
        Row("lag", lags.enter, lags.may_lag),
        Row("guesses", steps.enter_guesses, essential=True),
    ),
    moves=(
        Row("terms and effects", experiment_moves.explore, _is_anchored),
        Row("refill", moves.refill, _refills),
        Row("restart", moves.restart, moves.wants_restart),
    ),
    closing=(
        Row("offers", moves.shoot_offers, _first_on_sparse_runs),
        Row("whole runs", moves.to_whole_runs, _on_alike_runs, essential=True),
        Row("prune", moves.prune, _edits_alike_runs),
    ),
)
