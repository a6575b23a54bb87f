"""The moves of a latent attempt: a best-first search among neighbouring forms, and a screening of the holes."""

import math
from collections.abc import Iterator

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._search.cost import Weighing, occam_factor
from skodesr._search.pool import Candidate, Pool
from skodesr._search.systems import moves
from skodesr._search.systems.attempt import LatentAttempt
from skodesr._search.systems.latent.effect_moves import new_effects, other_effects
from skodesr._search.systems.latent.neighbours import TermMoves
from skodesr._search.systems.latent.prices import path_points
from skodesr._search.systems.proposals import proposed
from skodesr._search.systems.search import SystemSearch

_LEAST_GAIN = 0.5  # An expansion that gains fewer nats counts as a failure.
_WIDE_EFFECT = 0.3  # An effect is wide if its first spread is at least this.
_LEAST_SLOPE = 0.1  # An effect follows a covariate if its slope by the logarithm of that is steeper.
_UNSHRINKING = 1.2  # Estimated effects are drawn toward 0, so the true slope is about this much steeper.
_EXPONENTS_TRIED = 2
_POINTS = 400  # The blocks are made to suit so many points of the path.


def _neighbours(attempt: LatentAttempt, fit: Fit, terms: bool) -> Iterator[Fit]:
    """Yield the starts that differ from a fit by one effect, or if `terms` by a term or two."""
    problem = attempt.pool.problem
    pricing = attempt.workspace.pricing
    share = attempt.pool.weighing.share
    settings = attempt.settings.latent
    has_totals = attempt.workspace.knowledge[0].model.laws is not None
    if pricing.chooses_effects:
        least_gain = settings.effect_promise / share
        for start in new_effects(problem, fit, has_totals, least_gain, settings.new_effects):
            yield _with_runs_apart(attempt, start)
        yield from _with_covariates(attempt, fit)
    yield from other_effects(fit, has_totals, pricing.chooses_effects)
    if terms and (fit.model.holes or len(fit.model.equations) > problem.data.n_measured):
        further_terms = attempt.plain_terms or [[] for _ in fit.model.holes]
        term_moves = TermMoves(problem, fit, pricing, further_terms, 0.5 * share / fit.level)
        per_constant = occam_factor(problem, fit, attempt.pool.weighing) / max(len(fit.unknowns), 1)
        yield from term_moves.best(settings.moves, per_constant)


def _with_runs_apart(attempt: LatentAttempt, start: Fit) -> Fit:
    """Return a start whose newest effect, if that is wide, has been fitted under process noise.

    On whole runs, so large a first step would be refused, and the effect would seem idle.
    """
    problem = attempt.pool.problem
    if not problem.has_whole_runs or start.population.spreads[-1] < _WIDE_EFFECT:
        return start
    settings = attempt.settings.latent
    fit = problem.with_process_noise(settings.loose).fit(
        start.unfitted(), settings.first_iterations, tolerance=0.5
    )
    return fit.unfitted() if fit.misfit < math.inf else start


def _with_covariates(attempt: LatentAttempt, fit: Fit) -> Iterator[Fit]:
    """Yield starts in which a named constant is in proportion to a power of a covariate that its effect follows."""
    problem = attempt.pool.problem
    model = fit.model
    n = len(model.equations)
    first_rows = problem.first_rows(fit)
    variables = np.hstack([first_rows[:, :n], problem.data.u[problem.data.bounds[:-1]]])
    covariates = [k for k in attempt.workspace.pricing.roles(model).covariates if variables[:, k].min() > 0]

    for effect, named in np.argwhere(fit.population.loadings[: len(model.constants)].T == 1).tolist():
        bounds = model.constants[named].low, model.constants[named].high
        if any(bound != 0 and math.isfinite(bound) for bound in bounds):
            # Such a bound would no longer hold for the product.
            continue
        for covariate in covariates:
            slope = np.polyfit(np.log(variables[:, covariate]), first_rows[:, n + effect], 1)[0]
            if abs(slope) <= _LEAST_SLOPE:
                continue
            exponents = sorted(attempt.settings.latent.exponents, key=lambda p: abs(p - _UNSHRINKING * slope))
            for exponent in exponents[:_EXPONENTS_TRIED]:
                unknowns = fit.unknowns
                unknowns[named] /= model.sizes[covariate] ** exponent
                with_covariate = attempt.workspace.with_covariate(model, named, covariate, exponent)
                start = fit.with_unknowns(unknowns)._replace(model=with_covariate)
                yield start
                yield start.with_effects(np.arange(len(fit.population.spreads)) != effect)


def _expand(attempt: LatentAttempt, parent: Candidate, terms: bool = True) -> Candidate:
    """Fit the neighbours of a candidate, and return the best of them all."""
    pool = attempt.pool
    attempt.expanded[parent.fit.key] = parent.cost
    best = parent
    for start in _neighbours(attempt, parent.fit, terms):
        attempt.budget.count()
        # A neighbour is fitted again only from a much better parent.
        if attempt.tried.get(start.key, math.inf) < parent.cost + attempt.settings.latent.retry:
            neighbour = pool.candidates.get(start.key)
        else:
            attempt.tried[start.key] = parent.cost
            neighbour = pool.enter(start, parent=parent)
        if neighbour is not None and neighbour.cost < best.cost:
            best = neighbour
    return best


def _is_unexpanded(attempt: LatentAttempt, candidate: Candidate) -> bool:
    cost_then = attempt.expanded.get(candidate.fit.key, math.inf)
    return candidate.cost < cost_then - attempt.settings.latent.retry


def descend(attempt: LatentAttempt, candidate: Candidate, terms: bool = True) -> None:
    """Go from a candidate to its best neighbour, for as long as that gains. Unless `terms`, only effects change."""
    for _ in range(attempt.settings.latent.depth):
        if not _is_unexpanded(attempt, candidate):
            return
        candidate = _expand(attempt, candidate, terms)


def with_best_effects(search: SystemSearch, candidate: Candidate, weighing: Weighing) -> Candidate | None:
    """Return a form whose effects were added and removed one by one, for as long as that gained; or None if refused."""
    attempt = search.new_latent_attempt()
    attempt.pool = Pool(candidate.problem, search.workspace.pricing, weighing)
    first = attempt.pool.keep(candidate.fit, candidate.sources)
    if first is None:
        return None
    descend(attempt, first, terms=False)
    return attempt.pool.best


def is_on_whole_runs(attempt: LatentAttempt) -> bool:
    return attempt.is_last_rung


def explore(attempt: LatentAttempt) -> None:
    """Expand the best form that has not been, until so many in a row gain nothing."""
    pool = attempt.pool
    settings = attempt.settings.latent
    failures = 0
    for _ in range(attempt.budget.scaled(settings.expansions)):
        lowest = pool.best.cost
        close = [candidate for candidate in pool.ranked() if candidate.cost < lowest + settings.margin]
        waiting = [candidate for candidate in close if _is_unexpanded(attempt, candidate)]
        if not waiting or failures == attempt.budget.scaled(settings.patience):
            return
        _expand(attempt, waiting[0])
        failures = 0 if pool.best.cost < lowest - _LEAST_GAIN else failures + 1


def wants_refill(attempt: LatentAttempt) -> bool:
    """Say whether the other moves have stalled at a form whose holes have not been screened."""
    if not attempt.screens or not attempt.has_holes or not attempt.is_last_rung:
        return False
    forms = {k: filling.form for k, filling in enumerate(attempt.pool.best.fit.fillings)}
    return attempt.gain < attempt.settings.loop.fast and attempt.screening.last_forms != forms


def refill(attempt: LatentAttempt) -> None:
    """Screen the holes along the best form's own path, with the network's forms for that path among the offers."""
    best = attempt.pool.best
    model = best.fit.model
    screening = attempt.screening
    screening.stock(best.fit, path_points(best.problem, best.fit, _POINTS))
    if attempt.propose is not None:
        data = best.problem.data
        path = data.with_states(np.nan_to_num(best.problem.path(best.fit).x[:, : len(model.equations)]))
        forms = proposed(attempt.propose, model, data, path, attempt.budget, attempt.rng.spawn(1)[0])
        earlier = screening.offers if len(screening.offers) == len(forms) else [[] for _ in forms]
        screening.offers = [[*old, *new] for old, new in zip(earlier, forms, strict=True)]
        attempt.propose = None

    # A column that never changes within a run is a covariate, and its rate stays 0.
    changing = attempt.workspace.pricing.roles(model).states
    moves.refill(attempt, [k for k, hole in enumerate(model.holes) if hole.equation in (None, *changing)])
