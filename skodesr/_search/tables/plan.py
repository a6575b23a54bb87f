"""The starts, moves and steps of the search for a table's model, as loop.py takes them."""

import numpy as np

from skodesr._expressions.tree import constant
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.edits import freed
from skodesr._search.holes import flexible
from skodesr._search.loop import Plan, Row
from skodesr._search.pool import Candidate, Pool
from skodesr._search.tables import moves, standard
from skodesr._search.tables.attempt import TableAttempt, is_exact


class Undefined(Exception):
    """A given model has no value in some rows, whatever its constants."""

    def __init__(self, parameter: str, model: Model) -> None:
        self.parameter, self.model = parameter, model


def _given(attempt: TableAttempt, problem: Curves, model: Model, parameter: str) -> tuple[Curves, Fit]:
    """Differences between groups are no noise, so their weights wait for the effects."""
    budget, rng = attempt.budget, attempt.rng.spawn(1)[0]  # so that guesses do not shift the search's draws
    if (fitted := problem.best_optimum(model, rng, budget.effort, lambda: budget.cut_short)) is None:
        raise Undefined(parameter, model)
    return (problem, attempt.fitted(problem, fitted[1])) if problem.n_groups else fitted


def _fit_guesses(attempt: TableAttempt) -> None:
    for k, guess in enumerate(attempt.knowledge.guesses[len(attempt.guesses) :], len(attempt.guesses)):
        problem, fit = _given(attempt, attempt.sample, guess, f"guesses[{k}]")
        attempt.guesses.append(Candidate(np.inf, fit, problem, ()))


def given(attempt: TableAttempt) -> None:
    _fit_guesses(attempt)
    problem, fit = _given(attempt, attempt.everything, attempt.model, "known")
    attempt.pool = Pool(problem, attempt.pricing, Weighing())
    attempt.pool.keep(fit)


def searched(attempt: TableAttempt) -> None:
    """While the named constants are sought, a hole is first a constant and then a polynomial."""
    _fit_guesses(attempt)
    if standard.has_catalogue(attempt):
        standard.glance_first(attempt)
    model, problem, budget, settings = attempt.model, attempt.sample, attempt.budget, attempt.settings
    start = problem.start(model, Solution((constant(),) * len(model.holes), (1.0,) * len(model.constants)))
    if not model.is_separable:
        bent = (
            flexible(constant(), n, settings.holes.flexible_degrees)
            if n <= settings.tables.columns
            else constant()
            for n in (len(hole.arguments) for hole in model.holes)
        )
        starts = (start, start.with_fillings(tuple(bent)))
        fits = [
            fit
            for one in starts
            for _, fit in problem.optima(one, attempt.rng, budget.effort, lambda: budget.cut_short)
        ]
        if not fits:
            return
        start = min(fits, key=lambda fit: fit.misfit)
        start = (problem := problem.with_suspects(start)).fit(start)  # or a form would be bent to meet them
    attempt.pool = Pool(problem, attempt.pricing, Weighing())
    moves.refill(attempt, start)
    attempt.ladder = () if attempt.is_plain else (0.0,)


def on_all_rows(attempt: TableAttempt) -> None:
    """Only a plain search has weighed them all."""
    pool, problem = attempt.pool, attempt.everything
    attempt.move_to(
        problem, pool.ranked() if attempt.is_plain else pool.leaders(attempt.settings.loop.reported)
    )


def settle(attempt: TableAttempt) -> None:
    problem, fit = attempt.pool.problem.settled(attempt.pool.problem.revived(attempt.pool.best.fit))
    others, sources = attempt.pool.leaders(attempt.settings.loop.reported)[1:], attempt.pool.best.sources
    attempt.move_to(problem, [Candidate(0.0, fit, problem, sources), *others], precise=True)


def allow_other_noise(attempt: TableAttempt) -> None:
    leaders = attempt.pool.leaders(attempt.settings.loop.reported)
    attempt.enter_under_each_noise(attempt.pool, [candidate.fit for candidate in leaders], None)


def set_numbers_free(attempt: TableAttempt) -> None:
    _, fit, problem, sources = attempt.pool.best
    if (start := fit.with_fillings(tuple(map(freed, fit.fillings)))).key != fit.key:
        attempt.pool.keep(twin := attempt.fitted(problem, start), sources, problem)
        attempt.twin = twin.key


def polish(attempt: TableAttempt) -> None:
    """The leaders to many digits, so that one function can be told in any spelling."""
    pool = attempt.pool
    for _, fit, problem, sources in pool.ranked()[: attempt.settings.standard.probed]:
        if not attempt.is_long(problem):
            pool.keep(problem.fit(fit, tolerance=1e-7), sources, problem)


def enter_guesses(attempt: TableAttempt) -> None:
    """On the rows of the pool, and as its candidates are weighed, so that one form has one cost."""
    pool = attempt.pool
    for k, guess in enumerate(attempt.guesses):
        own = Pool(pool.problem, pool.pricing, pool.weighing)
        if own.keep(fit := attempt.fitted(pool.problem, guess.fit, precise=True)) is None:
            if fit.misfit == np.inf:
                raise Undefined(f"guesses[{k}]", guess.fit.model)
            attempt.guesses[k] = guess._replace(fit=fit, problem=pool.problem)  # which a rule forbids
            continue
        if attempt.searches:
            attempt.enter_under_each_noise(own, [fit], None)
        attempt.guesses[k] = own.best


def by_held_out_error(attempt: TableAttempt) -> None:
    """Approximations compare by that, from the cost of the one that it chose. Standard models follow the best law."""
    costs = {
        k: {formula.equation.form: formula.cost - found.ranked[0].cost for formula in found.ranked}
        for k, found in attempt.lists.items()
        if found.approximate
    }
    pool = attempt.pool
    found = {key: c for key, c in pool.candidates.items() if c.fit.fillings}
    losses = {key: sum(own[c.fit.fillings[k].form] for k, own in costs.items()) for key, c in found.items()}
    anchor = min((c for key, c in found.items() if losses[key] == min(losses.values())), key=lambda c: c.cost)
    lowest, law = pool.best.cost, min(found, key=lambda key: found[key].cost)
    for key, candidate in pool.candidates.items():
        if loss := losses.get(key, losses[law] + candidate.cost - lowest + 1.0):
            pool.candidates[key] = candidate._replace(cost=anchor.cost + loss)


def _is_noisy(attempt: TableAttempt) -> bool:
    return attempt.searches and not is_exact(attempt.pool)


def _may_free(attempt: TableAttempt) -> bool:
    approximate = any(found.approximate for found in attempt.lists.values())
    return _is_noisy(attempt) and attempt.search.fit_constants and not approximate


def _may_extend(attempt: TableAttempt) -> bool:
    return standard.has_catalogue(attempt) and _is_noisy(attempt)


def _has_more_rows(attempt: TableAttempt) -> bool:
    return len(attempt.pool.problem.rows.weights) < len(attempt.everything.rows.weights)


def _is_unweighed(attempt: TableAttempt) -> bool:
    return not attempt.is_plain


PLAN = Plan(
    course=(
        [Row("given", given, lambda attempt: not attempt.searches, essential=True)],
        [Row("search", searched, lambda attempt: attempt.searches, essential=True)],
        Row("all data", on_all_rows, _has_more_rows, essential=True),
        Row("outliers", TableAttempt.judge_noise, _is_unweighed, essential=True),
        Row("precision", settle, _is_unweighed, essential=True),
        Row("noise", allow_other_noise, _is_noisy),
        Row("standard models", standard.enter, standard.has_catalogue),
        Row("one more term", standard.extend, _may_extend),
        Row("free numbers", set_numbers_free, _may_free),
        Row("polish", polish, _is_noisy),
        Row("discrepancy", TableAttempt.weigh, essential=True),
        Row("guesses", enter_guesses, essential=True),
        Row(
            "held-out error",
            by_held_out_error,
            lambda a: any(f.approximate for f in a.lists.values()),
            essential=True,
        ),
    ),
    moves=(Row("refill", moves.refill, moves.is_stale),),
)
