"""The starts, moves and steps of the search for a table's model, as loop.py takes them."""

import numpy as np

from skodesr._expressions.tree import constant
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import fit_given
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.holes import flexible
from skodesr._search.loop import Plan, Row
from skodesr._search.pool import Candidate, Pool
from skodesr._search.tables import moves
from skodesr._search.tables.attempt import TableAttempt


class Undefined(Exception):
    """A given model has no value in some rows, whatever its constants."""

    def __init__(self, parameter: str, model: Model) -> None:
        self.parameter, self.model = parameter, model


def _given(attempt: TableAttempt, problem: Curves, model: Model, parameter: str) -> tuple[Curves, Fit]:
    """Differences between groups are no noise, so their weights wait for the effects."""
    budget, rng = attempt.budget, attempt.rng.spawn(1)[0]  # so that guesses do not shift the search's draws
    if (fitted := fit_given(problem, model, rng, budget.effort, lambda: budget.cut_short)) is None:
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


def enter_guesses(attempt: TableAttempt) -> None:
    """On the rows and at the weights of the best candidate, so that one form has one cost."""
    pool = attempt.pool
    for k, guess in enumerate(attempt.guesses):
        own = Pool(pool.problem, pool.pricing, pool.weighing)
        if (entered := own.keep(attempt.fitted(pool.problem, guess.fit, precise=True))) is None:
            raise Undefined(f"guesses[{k}]", guess.fit.model)
        attempt.guesses[k] = entered


def by_held_out_error(attempt: TableAttempt) -> None:
    """Approximations compare by that, from the cost of the one that it chose."""
    costs = {
        k: {formula.equation.form: formula.cost - found.ranked[0].cost for formula in found.ranked}
        for k, found in attempt.lists.items()
        if found.approximate
    }
    pool = attempt.pool
    losses = {
        key: sum(own[c.fit.fillings[k].form] for k, own in costs.items())
        for key, c in pool.candidates.items()
    }
    anchor = min(
        (c for key, c in pool.candidates.items() if losses[key] == min(losses.values())), key=lambda c: c.cost
    )
    for key, candidate in pool.candidates.items():
        if losses[key]:
            pool.candidates[key] = candidate._replace(cost=anchor.cost + losses[key])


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
