"""Which account of its residuals each system needs.

There are three. Residuals are independent noise; or a smooth discrepancy, such as drift or a solver's error, which
is judged by its spectrum; or process noise, since real systems are jostled and real runs differ. Process noise also
lets a rate of zero wander after any data, so it counts only where no model follows whole runs.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import ZERO, Expr, add, constant, mul, split, terms_of
from skodesr._fitting.dormand_prince import FINISHED
from skodesr._fitting.fit import Fit
from skodesr._fitting.integrator import integrate
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.dynamics import Dynamics
from skodesr._search.budget import Budget
from skodesr._search.cost import Pricing, Weighing, cost
from skodesr._search.edits import loosen, simplifications
from skodesr._search.library import monomials
from skodesr._search.pool import Candidate, Pool
from skodesr._search.prior import Prior
from skodesr._search.systems.attempt import SystemAttempt


def is_jostled(attempt: SystemAttempt) -> bool:
    """Whether the best system needs process noise."""
    ranking, problem, best = attempt.settings.ranking, attempt.pool.problem, attempt.pool.best.fit
    if problem.process_noise > WHOLE_RUNS:
        return True
    if problem.variance_left(best) <= ranking.follows_closely:
        return False
    looser = problem.with_process_noise(ranking.process_noises[1]).fit(best)
    return attempt.pool.weighing.share < ranking.white or best.misfit - looser.misfit > ranking.jostled_gain


def allow_discrepancy(attempt: SystemAttempt) -> None:
    """The search took residuals for noise, and may have bought terms with a discrepancy. So where there is one, or the
    best form is elaborate, earlier and simpler forms are fitted too.
    """
    ranking, pool, budget = attempt.settings.ranking, attempt.pool, attempt.budget
    if attempt.anchored or not attempt.searches:
        attempt.pool = pool.reweighed(pool.weighing._replace(smooth=True))
        return
    least = min(max(ranking.least_fraction, ranking.fewest / pool.problem.count), 1.0)
    problem = pool.problem.with_input_error(pool.best.fit)
    weighing = Weighing(max(pool.weighing.share**ranking.tempering, least), smooth=True)
    if problem is pool.problem:
        attempt.pool = final = pool.reweighed(weighing)
    else:
        attempt.pool = final = pool.on(problem, weighing, pool.ranked(), budget, tolerance=1e-3)
    plain = max(map(attempt.price_of, range(len(final.best.sources)))) < ranking.elaborate
    overturned = (
        final.best.fit.misfit
        > final.candidates.get(pool.best.fit.key, final.best).fit.misfit + ranking.overturned
    )
    if plain and pool.weighing.share > ranking.white and not overturned:
        return
    left = 2 * pool.affordable(budget)

    def enter(start: Fit, like: Candidate, parent: Candidate | None) -> None:
        nonlocal left
        budget.count()
        start = start.with_fillings(tuple(map(loosen, start.fillings)))
        if left and start.key not in final.candidates:
            left -= 1
            final.enter(start, like.sources, parent, tolerance=0.01)

    linear = _linear(attempt, pool) if attempt.task.edit else ()
    earlier = chain(_plainest(attempt, final.ranked()), linear, reversed(attempt.history.values()))
    for candidate in islice(earlier, pool.affordable(budget)):
        attempt.optional("earlier forms", partial(enter, candidate.fit.unfitted(), candidate, None))
    for _ in range(ranking.simplified if attempt.task.edit else 0):
        if (leader := next((c for c in final.ranked()[:2] if c.fit.key not in final.expanded), None)) is None:
            return
        final.expanded[leader.fit.key] = leader.cost
        for k, filling in enumerate(leader.fit.fillings):
            for simpler in _simpler(filling, attempt.prior.of_hole[k]):
                start = leader.fit.with_filling(k, simpler)
                attempt.optional("simpler forms", partial(enter, start, leader, leader))


def _linear(attempt: SystemAttempt, pool: Pool[Shooting]) -> Iterator[Candidate]:
    """The approximation that an engineer tries first, which a search for small residuals passes by."""
    ranking, best = attempt.settings.ranking, pool.best
    holes = best.fit.model.holes
    if pool.weighing.share < ranking.white and max(len(hole.scales) for hole in holes) <= ranking.linear:
        lines = (
            [mul(constant(-0.1), b) for b in monomials(len(h.scales), 1) if not h.rule.bans(b)] for h in holes
        )
        start = best.fit.with_fillings(
            tuple(h.rule.completed(add(*line)) for h, line in zip(holes, lines, strict=True))
        )
        yield best._replace(
            fit=pool.problem.with_process_noise(ranking.process_noises[0]).fit(start.unfitted())
        )


def _simpler(filling: Expr, prior: Prior) -> list[Expr]:
    """With a part removed, or with all curved terms given way to a constant or a variable."""
    forms = [tidy(form) for form in simplifications(filling, prior)]
    plain = [term for term in terms_of(filling) if not split(term)[1].n_constants]
    if len(plain) < len(terms_of(filling)):
        lines = [mul(constant(0.0), body) for body in monomials(len(prior.scales), 1)]
        forms += [add(*plain, line, offset) for line in lines for offset in (ZERO, lines[0])]
    return forms


def _plainest(attempt: SystemAttempt, candidates: list[Candidate]) -> Iterator[Candidate]:
    """Systems made of each state's cheapest equations among the good candidates.

    The search changes one equation at a time, so those may never have met.
    """
    ranking, prior = attempt.settings.ranking, attempt.prior
    best = min(candidates, key=lambda candidate: candidate.cost)
    good = [candidate for candidate in candidates if candidate.cost < best.cost + ranking.good]
    options = []
    for i, own in enumerate(zip(best.fit.fillings, best.sources, strict=True)):
        held = {c.fit.fillings[i].form: (c.fit.fillings[i], c.sources[i]) for c in good}
        held.pop("0", None)
        cheapest = sorted(
            held.values(), key=lambda option: prior.of_hole[i].price(option[0], prior.context(i, ()))
        )
        options.append(cheapest[:2] or [own])
    for choice in islice(product(*options), ranking.plainest):
        fillings, sources = zip(*choice, strict=True)
        yield best._replace(fit=best.fit.with_fillings(fillings), sources=sources)


class _Judged(NamedTuple):
    misfit: float  # mostly at the process noise that suits it best
    price: float  # for running away
    suited: tuple[Shooting, Fit]
    candidate: Candidate  # with the constants that users get


def allow_process_noise(attempt: SystemAttempt) -> None:
    """Ranked on whole runs alone, a contorted form that threads the points would beat the plain law that is right on
    average. So each is judged mostly at the process noise that suits it best.
    """
    pool, budget = attempt.pool, attempt.budget
    judged: dict[object, _Judged | None] = {}
    leading = {candidate.fit.key for candidate in pool.leaders(2)}

    def judge(candidates: Iterable[Candidate]) -> list[_Judged]:
        new = {key: c for c in candidates if (key := c.fit.key) not in judged}
        kept = leading | {*list(new)[-pool.affordable(budget) // 5 :]}  # each takes five fits
        new = {key: c for key, c in new.items() if key in kept}
        judged.update(zip(new, budget.each([partial(_judged, c, budget) for c in new.values()]), strict=True))
        return [entry for entry in judged.values() if entry]

    def costed(entries: list[_Judged], share: float) -> list[Candidate]:
        return [_costed(entry, pool.pricing, share) for entry in entries]

    attempt.note(6)
    if not (entries := judge(attempt.history.values())):
        return
    problem, fit = entries[int(np.argmin([c.cost for c in costed(entries, 0.5)]))].suited
    share = max(problem.independence(fit._replace(level=1.0)), attempt.settings.systems.least_fraction)
    share = min(share, max(pool.weighing.share, attempt.settings.ranking.least_count / problem.count))
    candidates = costed(entries, share)
    if "plainest mixtures" not in attempt.settings.without:
        lowest = min(one.cost for one in candidates)
        candidates = costed(entries := judge(_plainest(attempt, candidates)), share)
        if min(one.cost for one in candidates) < lowest:
            attempt.settings.on_decisive("plainest mixtures")
    costs = np.array([one.cost for one in candidates])
    if costs.argmin() != (costs - [entry.price for entry in entries]).argmin():
        attempt.settings.on_decisive("running away")
    attempt.pool = Pool(min(candidates, key=lambda c: c.cost).problem, pool.pricing, Weighing(share))
    attempt.pool.candidates = {candidate.fit.key: candidate for candidate in candidates}
    attempt.jostled = attempt.pool


def _costed(judged: _Judged, pricing: Pricing, share: float) -> Candidate:
    _, fit, problem, _ = judged.candidate
    own = cost(problem, fit._replace(misfit=judged.misfit), pricing, Weighing(share))
    return judged.candidate._replace(cost=own + judged.price)


def under_process_noise(attempt: SystemAttempt, candidate: Candidate) -> Candidate:
    """A further one, at a cost that compares with those of `allow_process_noise`."""
    if (judged := _judged(candidate, attempt.budget)) is None:
        return candidate._replace(cost=np.inf)
    return _costed(judged, attempt.pricing, attempt.pool.weighing.share)


def _judged(candidate: Candidate, budget: Budget) -> _Judged | None:
    """From its fit at each process noise, with the noise that it leaves itself."""
    budget.count()
    ranking, problem, fit = budget.settings.ranking, candidate.problem, candidate.fit
    whole, stiff, stages = WHOLE_RUNS, problem.steps.implicit, []
    # The first pass only frees the noise from that of the pool.
    for process_noise in (ranking.process_noises[0], *ranking.process_noises, whole):
        problem = problem.around(fit, process_noise, stiff=stiff)
        if (fit := problem.fit(fit.unfitted(), 30, tolerance=0.01)).misfit == np.inf:
            break
        stages.append((problem, fit))
    if not (stages := stages[1:]):
        return None
    if candidate.problem.process_noise <= whole:  # where optima are many, and it may have had a better one
        problem = candidate.problem.around(candidate.fit, whole, stiff=stiff)
        fit = problem.fit(candidate.fit.unfitted(), 30, tolerance=0.01)
        if stages[-1][0].process_noise == whole and fit.misfit < stages[-1][1].misfit:
            stages[-1] = problem, fit
    misfits = [
        fit.misfit + ranking.process_noise_price * (problem.process_noise > whole) for problem, fit in stages
    ]
    suited, (last, last_fit) = stages[int(np.argmin(misfits))], stages[-1]
    left = last.variance_left(last_fit)
    # Users simulate whole runs, so constants come from those wherever the model can follow them.
    problem, fit = stages[-1] if left < ranking.follows else suited
    on_whole = misfits[-1] + last.count * (last.process_noise > whole)
    runs_away = _runs_away(problem, fit, ranking.horizon)
    price = ranking.runaway_price * runs_away + ranking.astray_price * (left > 2 * ranking.follows)
    return _Judged(
        min(misfits) + ranking.whole_share * (on_whole - min(misfits)),
        0.0 if "running away" in budget.settings.without else price,
        suited,
        Candidate(0.0, fit, problem, candidate.sources),
    )


def _runs_away(problem: Shooting, fit: Fit, horizon: float) -> bool:
    """Whether a run, continued, leaves the data far behind, or takes a positive state below zero."""
    data, path = problem.data, problem.path(fit)
    if data.u.size:  # what the inputs will do is unknown
        return False
    n, t = data.n_measured, np.linspace(0, horizon, 200)
    highest = 2 * np.nanmax(np.abs(data.measured), axis=0)
    lowest = np.where(np.nanmin(data.measured, axis=0) >= 0, -0.1, -1) * highest
    for end in data.bounds[1:5] - 1:
        states, status = integrate(Dynamics(fit.system), path.x[end], t, np.ones(data.n_states), 1e-5, 0.05)
        if status != FINISHED or (states[:, :n] > highest).any() or (states[:, :n] < lowest).any():
            return True
    return False
