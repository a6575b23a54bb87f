"""The moves that change a system's fillings by screening, and those that make them simpler."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    add,
    combination,
    has_inner_constants,
    terms_of,
)
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.run_statistics import uncertainty
from skodesr._fitting.shooting import WHOLE_RUNS
from skodesr._fitting.stepping import Steps
from skodesr._search.edits import simplifications
from skodesr._search.library import monomials
from skodesr._search.pool import Candidate
from skodesr._search.systems.attempt import Attempt, PlainAttempt
from skodesr._search.systems.screening import filling_price


def refill(attempt: Attempt, holes: Sequence[int] | None = None) -> None:
    """Screen some `holes`, or all, around the best candidate. Fit what that finds: all at once, and one by one."""
    best = attempt.pool.best
    problem = attempt.pool.problem
    fit = best.fit
    screening = attempt.screening
    holes = range(len(fit.fillings)) if holes is None else holes
    lists = screening.shortlists(
        screening.around(problem, fit), holes, attempt.pool.weighing.share, fit.model, best
    )

    fillings = list(fit.fillings)
    sources = list(best.sources)
    for k, shortlist in lists.items():
        fillings[k] = shortlist[0].equation
        sources[k] = shortlist[0].source
    if fit.population.is_flat and not problem.steps.implicit:
        rates = fit.with_fillings(tuple(fillings)).system
        needed = Steps.enough([rates], problem.path(fit), problem.noise)
        if (needed.counts > 2 * problem.steps.counts).any():
            attempt.use_steps_for(rates)
    attempt.enter(tuple(fillings), tuple(sources), attempt.pool.best)
    attempt.try_one_by_one(lists)


def _has_stalled(attempt: PlainAttempt) -> bool:
    return attempt.is_last_rung and attempt.gain < attempt.settings.loop.stalled


def wants_restart(attempt: PlainAttempt) -> bool:
    """Restart when the moves have stalled, and once before, since a dead end may keep gaining a little for long."""
    if not attempt.screening.edits:
        return False
    is_due = attempt.round == attempt.settings.systems.restart_round
    return is_due or (_has_stalled(attempt) and not attempt.has_restarted)


def restart(attempt: PlainAttempt) -> None:
    """Screen around a full quadratic in place of each elaborate filling.

    Such a filling often marks a dead end: it mimics the data along a path that is itself wrong.
    """
    settings = attempt.settings
    screening = attempt.screening
    pool = attempt.pool
    attempt.has_restarted |= _has_stalled(attempt)
    for k, hole in enumerate(pool.best.fit.model.holes):
        best = pool.best
        elaborate = settings.systems.elaborate * screening.libraries[k].term_price
        if (
            filling_price(screening.pricing, best.fit, k) <= elaborate
            or len(hole.scales) > settings.forms.few_variables
        ):
            continue
        attempt.budget.count()
        quadratic = combination(monomials(len(hole.scales), 2))
        quadratic = fit_equation(screening.around(pool.problem, best.fit)(k), quadratic)[0]
        fit = pool.problem.fit(best.fit.with_filling(k, quadratic), settings.loop.iterations)
        if fit.misfit < math.inf:
            regressions = screening.around(pool.problem, fit)
            lists = screening.shortlists(
                regressions, [k], pool.weighing.share, fit.model, best._replace(fit=fit)
            )
            attempt.try_one_by_one(lists)


def to_whole_runs(attempt: PlainAttempt) -> None:
    """Refit the leaders without process noise, by way of the last rung if the moves did not reach that."""
    systems = attempt.settings.systems
    if attempt.pool.problem.process_noise > systems.ladder[-1] and not attempt.budget.cut_short:
        attempt.tighten(systems.ladder[-1], systems.finalists)
    attempt.tighten(WHOLE_RUNS, systems.finalists)


class _Pruning(NamedTuple):
    """A filling with one weak term removed or made simpler."""

    strength: float  # That term's weakest constant lies so many standard errors from 0.
    hole: int
    filling: Expr


def may_edit(attempt: Attempt) -> bool:
    return attempt.screening.edits


def prune(attempt: Attempt, breadth: int = 1) -> None:
    """Try each of the `breadth` best forms without each weak term, and with each curve made simpler.

    That goes on until none of them is new, or the work is spent.
    """
    pool = attempt.pool
    fits_left = 2 * pool.affordable(attempt.budget)
    pruned: set[object] = set()
    while fits_left > 0:
        parent = next((one for one in pool.ranked()[:breadth] if one.fit.key not in pruned), None)
        if parent is None:
            return
        pruned.add(parent.fit.key)
        distinct = {(one.hole, one.filling.form): one for one in _prunings(attempt, parent)}
        weakest_first = sorted(distinct.values(), key=lambda pruning: pruning.strength)
        for pruning in weakest_first[: math.ceil(fits_left / 2)]:
            attempt.budget.count()
            fits_left -= 1
            fillings = parent.fit.solution.with_filling(pruning.hole, pruning.filling).fillings
            attempt.enter(fillings, parent.sources, parent, tolerance=1e-3)


def _prunings(attempt: Attempt, candidate: Candidate) -> Iterator[_Pruning]:
    fit = candidate.fit
    if not len(fit.unknowns):
        return
    needed = attempt.settings.systems.needed
    priors = attempt.screening.pricing.prior(fit.model).of_hole
    errors = uncertainty(candidate.problem, fit).errors / np.sqrt(candidate.problem.effective_share(fit))
    strengths = np.nan_to_num(np.abs(fit.unknowns) / errors)

    first = len(fit.solution.constants)
    for hole, filling in enumerate(fit.fillings):
        terms = terms_of(filling)
        for k, term in enumerate(terms):
            strength = strengths[first : first + term.n_constants].min(initial=np.inf)
            first += term.n_constants
            if term.n_constants > 1:
                # A curve may have a simpler twin, however well its constants are known.
                strength = min(strength, needed)
            if strength > needed and not term.is_scalar:
                continue
            simpler = simplifications(term, priors[hole]) if has_inner_constants(term) else [ZERO]
            for other in simpler:
                yield _Pruning(strength, hole, tidy(add(*terms[:k], other, *terms[k + 1 :])))
