"""A best-first search among the neighbours of fitted experiments."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.catalogue.ordering import keeps_order
from skodesr._search.cost import digits
from skodesr._search.experiments.neighbours import TermMoves, new_effects, other_effects
from skodesr._search.experiments.prices import losses_of, path_points, slow_links
from skodesr._search.pool import Candidate
from skodesr._search.systems.attempt import SystemAttempt
from skodesr._search.systems.prices import SystemPricing


def _neighbours(attempt: SystemAttempt, fit: Fit, terms: bool) -> Iterator[Fit]:
    problem, pricing, share = attempt.pool.problem, attempt.pricing, attempt.pool.weighing.share
    settings, tied = attempt.settings.experiments, attempt.models.knowledge[0].model.laws is not None
    if pricing.chooses_effects:
        yield from new_effects(problem, fit, tied, settings.effect_promise / share, settings.new_effects)
        yield from _explained(attempt, fit)
    yield from other_effects(fit, tied, pricing.chooses_effects)
    if terms and (fit.model.holes or len(fit.model.equations) > problem.data.n_measured):
        offers = [attempt.bodies.get((len(fit.model.equations), k), []) for k in range(len(fit.model.holes))]
        moves = TermMoves(problem, fit, pricing, offers, 0.5 * share / fit.level)
        yield from moves.best(settings.moves, digits(problem, fit, share) / max(len(fit.unknowns), 1))


def _explained(attempt: SystemAttempt, fit: Fit) -> Iterator[Fit]:
    """With a named constant in proportion to a power of a covariate that its effect follows."""
    problem, model, n = attempt.pool.problem, fit.model, len(fit.model.equations)
    rows = problem.first_rows(fit)
    variables = np.hstack([rows[:, :n], problem.data.u[problem.data.bounds[:-1]]])
    for j, k in np.argwhere(fit.population.loadings[: len(model.constants)].T == 1).tolist():
        bounded = any(
            bound and math.isfinite(bound) for bound in (model.constants[k].low, model.constants[k].high)
        )
        for w in attempt.pricing.roles(model).covariates:
            if bounded or variables[:, w].min() <= 0:
                continue
            if abs(slope := np.polyfit(np.log(variables[:, w]), rows[:, n + j], 1)[0]) <= 0.1:
                continue
            for exponent in sorted(
                attempt.settings.experiments.exponents, key=lambda p: abs(p - 1.2 * slope)
            )[:2]:
                unknowns = fit.unknowns
                unknowns[k] /= model.sizes[w] ** exponent
                other = fit.with_unknowns(unknowns)._replace(
                    model=attempt.models.with_covariate(model, k, w, exponent)
                )
                yield other
                yield other.with_effects(np.arange(len(fit.population.spreads)) != j)


def _expand(attempt: SystemAttempt, parent: Candidate, terms: bool = True) -> Candidate:
    """The best of a candidate and its neighbours."""
    pool, found, settings = attempt.pool, [parent], attempt.settings.experiments
    first = parent.fit.key not in pool.expanded
    pool.expanded[parent.fit.key] = parent.cost
    for start in _neighbours(attempt, parent.fit, terms):
        attempt.budget.count()
        if pool.expanded.get(tried := ("tried", start.key), math.inf) < parent.cost + settings.retry:
            found.append(pool.candidates.get(start.key, parent))
        else:
            pool.expanded[tried] = parent.cost
            found.append(pool.enter(start, parent=parent) or parent)
    is_whole = pool.problem.process_noise == WHOLE_RUNS
    if first and is_whole and "swapped rates" not in attempt.settings.without:
        for start in flipped(pool.problem, parent.fit, attempt.pricing):
            if keeps_order(start.model, start.solution.constants):
                lowest = pool.best.cost
                found.append(pool.enter(start) or parent)
                if pool.best.cost < lowest - 0.5:
                    attempt.settings.on_decisive("swapped rates")
    return min(found, key=lambda one: one.cost)


def _is_fresh(attempt: SystemAttempt, candidate: Candidate) -> bool:
    expanded = attempt.pool.expanded.get(candidate.fit.key, math.inf)
    return candidate.cost < expanded - attempt.settings.experiments.retry


def descend(attempt: SystemAttempt, candidate: Candidate, terms: bool = True) -> None:
    """Greedily, for as long as that gains."""
    for _ in range(attempt.settings.experiments.depth):
        if not _is_fresh(attempt, candidate):
            return
        candidate = _expand(attempt, candidate, terms)


def explore(attempt: SystemAttempt) -> None:
    """On whole runs, expand the best that has not been, until so many in a row gain nothing."""
    pool, settings, budget = attempt.pool, attempt.settings.experiments, attempt.budget
    if not attempt.is_last_rung:
        return
    for candidate in attempt.linear(2):
        if candidate.cost < pool.best.cost + 0.5 * pool.problem.count and attempt.turn < len(attempt.ladder):
            attempt.optional("linear rivals", partial(descend, attempt, candidate, terms=False))
    left = budget.scaled(settings.patience)
    for _ in range(budget.scaled(settings.expansions)):
        before = pool.best.cost
        waiting = [c for c in pool.ranked() if c.cost < before + settings.margin and _is_fresh(attempt, c)]
        if not waiting or not left:
            return
        _expand(attempt, waiting[0])
        left = budget.scaled(settings.patience) if pool.best.cost < before - 0.5 else left - 1


def last_terms(attempt: SystemAttempt) -> None:
    """Every building block gets its turn; and residuals that hang together count as few as they are."""
    whole, settings = WHOLE_RUNS, attempt.settings
    if not attempt.refills:
        attempt.refills, attempt.ladder, attempt.rung = True, (whole,), 0
        attempt.improve()
    attempt.pool = attempt.renewed(whole, settings.experiments.renewed, least=0.0)
    if attempt.pool.weighing.share <= settings.systems.least_fraction:
        descend(attempt, attempt.pool.best)


def flipped(shooting: Shooting, fit: Fit, pricing: SystemPricing) -> Iterator[Fit]:
    """With the rates of a slow hidden state and of the one that it feeds exchanged, which gives the same curves.

    Effects that were chosen change places too.
    """
    if not (roles := pricing.roles(fit.model)).unmeasured:
        return
    points, unknowns = path_points(shooting, fit), fit.unknowns
    for pair in map(list, slow_links(fit, points, roles)[:2]):
        losses, nudged = losses_of(fit, points)[pair], unknowns * (1 + 0.01 * np.eye(len(unknowns)))
        slopes = np.reshape(
            [losses_of(fit.with_unknowns(row), points)[pair] / losses - 1 for row in nudged], (-1, 2)
        )
        if not len(slopes) or len({*(places := slopes.argmax(axis=0))}) < 2:
            continue
        values, loadings = unknowns.copy(), fit.population.loadings.copy()
        values[places] *= losses[::-1] / losses
        if any(not c.low <= value <= c.high for c, value in zip(fit.model.constants, values, strict=False)):
            continue
        if pricing.chooses_effects and not fit.population.additive.any():
            loadings[places] = loadings[places[::-1]]
        other = fit.with_unknowns(values)
        other = other._replace(population=other.population._replace(loadings=loadings))
        for process_noise in pricing.settings.experiments.process_noises:
            other = shooting.with_process_noise(process_noise).fit(other._replace(level=1.0), tolerance=1.0)
        yield other._replace(misfit=np.inf)
