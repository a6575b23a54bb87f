"""The moves that change a system's fillings by screening, and those that make them simpler."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    add,
    combination,
    constant,
    has_inner_constants,
    mul,
    split,
    terms_of,
)
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.run_statistics import uncertainty
from skodesr._fitting.screening import Regressions
from skodesr._fitting.shooting import WHOLE_RUNS
from skodesr._fitting.stepping import Steps
from skodesr._model.model import Hole
from skodesr._search.edits import loosen, simplifications
from skodesr._search.equations import Found
from skodesr._search.experiments.prices import path_points
from skodesr._search.library import monomials
from skodesr._search.systems.attempt import SystemAttempt
from skodesr._search.systems.proposals import proposed


def _propose(attempt: SystemAttempt) -> None:
    """Once for each attempt on experiments."""
    _, fit, problem, _ = attempt.pool.best
    if attempt.task.propose is not None and not attempt.proposed and not attempt.is_explained:
        path = problem.data.with_states(np.nan_to_num(problem.path(fit).x[:, : len(fit.model.equations)]))
        rng = attempt.rng.spawn(1)[0]
        attempt.proposed = proposed(attempt.task.propose, fit.model, problem.data, path, attempt.budget, rng)


def refill(attempt: SystemAttempt) -> None:
    """Screen every hole around the best candidate, and fit what that finds: all at once, and one by one."""
    best, problem = attempt.pool.best, attempt.pool.problem
    holes = range(len(best.fit.fillings))
    if attempt.anchored:
        attempt.stock(best.fit, path_points(problem, best.fit, 400))
        _propose(attempt)
        states = attempt.pricing.roles(best.fit.model).states
        holes = [k for k in holes if best.fit.model.holes[k].equation in (None, *states)]  # type: ignore[assignment]
    problems = cache(attempt.around(best.fit))
    lists = attempt.screen(problems, attempt.pool.weighing.share, best, holes)
    fillings = tuple(lists[k][0].equation if k in lists else own for k, own in enumerate(best.fit.fillings))
    sources = tuple(lists[k][0].source if k in lists else own for k, own in enumerate(best.sources))
    flow = best.fit.with_fillings(fillings).dynamics[0].rates
    if not attempt.anchored and not problem.steps.implicit:
        needed = Steps.enough([flow], problem.path(best.fit), problem.noise)
        if (needed.counts > 2 * problem.steps.counts).any():
            attempt.pool = attempt.renewed(
                problem.process_noise, attempt.settings.systems.renewed, also=[flow]
            )
            attempt.gain += attempt.pool.best.cost - best.cost  # so that only the new forms count as a gain
    before = attempt.pool.best
    attempt.enter(fillings, sources, before)
    attempt.swap(lists)
    systems = attempt.settings.systems
    if (
        attempt.task.edit
        and not attempt.anchored
        and "exchanges" not in attempt.settings.without
        and attempt.pool.best.cost > before.cost - systems.exchange_below
    ):
        best, count = attempt.pool.best, attempt.budget.scaled(systems.exchanges) * bool(systems.exchanges)
        rivals = [attempt.remembered[k] for k in holes]
        for exchanged in exchanges(best.fit.fillings, rivals, problems, best.fit.model.holes, count):
            attempt.budget.count()
            with attempt.watching("exchanges"):
                attempt.enter(exchanged, None, best)


def exchanges(
    system: System,
    rivals: Sequence[Sequence[Found]],
    problems: Regressions,
    holes: Sequence[Hole],
    count: int,
) -> Iterator[System]:
    """For each state, up to `count` systems in which a rival form's new terms replace the shared ones that it drops.

    A shared term is cheap, so a wrong one holds its place against any change to one equation alone.
    """
    free = [k for k, hole in enumerate(holes) if hole.equation is not None]
    for i in free:
        others = [j for j in free if j != i]
        changes = (_exchanged(system, i, rival.equation, others) for rival in rivals[i])
        for change in islice(filter(None, changes), count):
            fitted = {
                j: form if j == i else fit_equation(problems(j), holes[j].rule.completed(form))[0]
                for j, form in change.items()
            }
            yield tuple(fitted.get(j, equation) for j, equation in enumerate(system))


def _exchanged(system: System, state: int, rival: Expr, others: list[int]) -> dict[int, Expr]:
    """The new equations by state, or none if no other one changes."""
    before, after = _bodies(system[state]), _bodies(rival)
    dropped = {form for form, body in before.items() if form not in after and body.args}
    new = [mul(constant(), body) for form, body in after.items() if form not in before and body.args]
    change = {
        j: add(*[term for term in terms_of(system[j]) if split(term)[1].form not in dropped], *new)
        for j in others
        if new and not dropped.isdisjoint(_bodies(system[j]))
    }
    return change and change | {state: rival}


def _bodies(equation: Expr) -> dict[str, Expr]:
    return {body.form: body for _, body in map(split, terms_of(equation))}


def wants_restart(attempt: SystemAttempt) -> bool:
    """When the moves have stalled, and once before: a dead end may keep gaining a little for long."""
    stalled = attempt.is_last_rung and attempt.gain < attempt.settings.loop.stalled and not attempt.restarted
    return (
        attempt.task.edit
        and not attempt.anchored
        and (stalled or attempt.turn == attempt.settings.systems.restart_round)
    )


def restart(attempt: SystemAttempt) -> None:
    """Screen around a full quadratic in place of each elaborate filling.

    Such a one often marks a dead end: it mimics the data along a path that is itself wrong.
    """
    pool, settings, before = attempt.pool, attempt.settings, attempt.pool.best
    attempt.restarted |= attempt.is_last_rung and attempt.gain < settings.loop.stalled
    for k, hole in enumerate(before.fit.model.holes):
        elaborate = attempt.price_of(k) > settings.systems.elaborate * attempt.libraries[k].term_price
        if elaborate and len(hole.scales) <= settings.forms.few_variables:
            attempt.budget.count()
            quadratic, _ = fit_equation(
                attempt.around(pool.best.fit)(k), combination(monomials(len(hole.scales), 2))
            )
            fit = pool.problem.fit(pool.best.fit.with_filling(k, quadratic), settings.loop.iterations)
            if fit.misfit < math.inf:
                attempt.swap(
                    attempt.screen(attempt.around(fit), pool.weighing.share, before._replace(fit=fit), [k])
                )


def shoot_offers(attempt: SystemAttempt) -> None:
    """With few points, screening is rough and a real fit is quick, so each offer gets one."""
    for k, offers in enumerate(attempt.task.offers):
        _, fit, _, sources = attempt.pool.best
        problem = attempt.around(fit)(k) if offers else None
        for filling, source, guessed in offers:
            attempt.budget.count()
            assert problem is not None
            filling, error = fit_equation(
                problem, tidy(loosen(filling)), rng=attempt.rng if guessed else None
            )
            if error < np.inf:
                attempt.enter(
                    fit.solution.with_filling(k, filling).fillings, (*sources[:k], source, *sources[k + 1 :])
                )


def to_whole_runs(attempt: SystemAttempt) -> None:
    systems, short = attempt.settings.systems, attempt.budget.cut_short
    if attempt.pool.problem.process_noise > systems.ladder[-1] and not short:
        attempt.tighten(systems.ladder[-1], systems.finalists)
    attempt.tighten(WHOLE_RUNS, systems.finalists, precise=not short)


def prune(attempt: SystemAttempt) -> None:
    """Try the best candidate without each weak term, and with each curve made simpler, for as long as that gains."""
    pool, needed = attempt.pool, attempt.settings.systems.needed
    before, left = math.inf, 2 * pool.affordable(attempt.budget)
    while left > 0 and (best := pool.best).cost < before - 0.1:
        before, unknowns = best.cost, best.fit.unknowns
        sizes = np.abs(unknowns) / uncertainty(best.problem, best.fit).errors if len(unknowns) else unknowns
        sizes = sizes * np.sqrt(best.problem.independence(best.fit))
        first, options = len(best.fit.solution.constants), []
        for i, terms in enumerate(map(terms_of, best.fit.fillings)):
            for k, term in enumerate(terms):
                own = np.nan_to_num(sizes[first : first + term.n_constants])
                first += term.n_constants
                weakest = own.min(initial=needed if len(own) > 1 else np.inf)
                if weakest <= needed or term.is_scalar:
                    smaller = (
                        simplifications(term, attempt.prior.of_hole[i])
                        if has_inner_constants(term)
                        else [ZERO]
                    )
                    options += [(weakest, i, tidy(add(*terms[:k], s, *terms[k + 1 :]))) for s in smaller]
        for _, i, filling in sorted(options, key=lambda option: option[0])[: (left + 1) // 2]:
            attempt.budget.count()
            left -= 1
            attempt.enter(best.fit.solution.with_filling(i, filling).fillings, best.sources, best, 1e-3)
