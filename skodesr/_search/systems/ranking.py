"""The last ranking of systems: which account of the data each candidate needs, and what that costs.

Residuals have three accounts. They are independent noise; or a smooth discrepancy, such as drift or a solver's
error, which is judged by its spectrum; or process noise, since real systems are jostled and real runs differ.
Process noise also lets a rate of zero wander after any data, so it counts only where no model follows whole runs.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, combinations, islice, product
from typing import NamedTuple

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import ZERO, Expr, System, add, constant, forms_of, mul, split, terms_of
from skodesr._fitting.integrator import FINISHED, integrate
from skodesr._fitting.noise import independent_share, noise_around
from skodesr._fitting.screening import arguments_of
from skodesr._fitting.shooting import WHOLE_RUNS, Fit, Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.model import Solution
from skodesr._search.blocks import fitted_atoms
from skodesr._search.budget import Budget
from skodesr._search.edits import in_users_units, simplifications
from skodesr._search.library import monomials
from skodesr._search.prior import ModelPrior, Prior
from skodesr._search.settings import Forms, Ranking, Systems
from skodesr._search.systems.costs import Weighing, cost_of
from skodesr._search.systems.pool import Candidate, Pool

_LADDER = (*Ranking.PROCESS_NOISES, WHOLE_RUNS)


def ranked(pool: Pool, history: Iterable[Candidate], budget: Budget, edit: bool) -> Pool:
    """`history` holds the leaders of every stage of the search."""
    shooting, best = pool.shooting, pool.best.fit
    whole = shooting.process_noise == WHOLE_RUNS
    if not whole or shooting.unexplained(best) > Ranking.FOLLOWS_CLOSELY:
        looser = Shooting(pool.model, shooting.data, pool.path, shooting.noise, _LADDER[1], shooting.steps)
        gain = shooting.misfit(best) - looser.misfit(looser.fit(best.solution))
        if not whole or pool.fraction < Ranking.WHITE or gain > Ranking.JOSTLED_GAIN:
            return _with_process_noise(pool, history, budget)
    return _on_whole_runs(pool, history, budget, edit)


def _on_whole_runs(pool: Pool, history: Iterable[Candidate], budget: Budget, edit: bool) -> Pool:
    """The search took residuals for noise, and may have bought terms with a discrepancy. So where there is one, or the
    best form is elaborate, earlier and simpler forms are fitted too.
    """
    least = min(max(Ranking.LEAST_FRACTION, Ranking.FEWEST / pool.shooting.counts.sum()), 1.0)
    weighing = Weighing(max(pool.fraction**Ranking.TEMPERING, least), smooth=True)
    shooting = pool.shooting.with_input_error(pool.best.fit)
    candidates = [
        c._replace(cost=cost_of(shooting, c.fit, pool.prior, weighing), shooting=shooting)
        for c in pool.candidates.values()
    ]
    final = pool.replaced(candidates, weighing)
    best = final.best.fit
    dearest = max(
        pool.prior.of_hole[k].price(f, pool.prior.context(k, ())) for k, f in enumerate(best.fillings)
    )

    def is_overturned() -> bool:
        return shooting.misfit(final.best.fit) > shooting.misfit(pool.best.fit) + Ranking.OVERTURNED

    if dearest < Ranking.ELABORATE and pool.fraction > Ranking.WHITE and not is_overturned():
        return final
    tried: set[tuple[str, ...]] = set()
    allowance = iter(range(2 * pool.affordable(budget)))

    def is_worth_a_fit(fillings: System) -> bool:
        budget.count()
        return forms_of(fillings) not in final.candidates and next(allowance, None) is not None

    with budget.stoppable():
        earlier = chain(_plainest(candidates, pool.prior), _linear(pool) if edit else (), list(history)[::-1])
        for candidate in islice(earlier, pool.affordable(budget)):
            if is_worth_a_fit(candidate.fit.fillings):
                final.enter(candidate.fit.solution, candidate.sources, tolerance=0.01)
        for _ in range(Ranking.SIMPLIFIED * edit):
            waiting = (c for c in islice(final.leaders(2), 2) if forms_of(c.fit.fillings) not in tried)
            if (leader := next(waiting, None)) is None:
                break
            tried.add(forms_of(leader.fit.fillings))
            for k, filling in enumerate(leader.fit.fillings):
                for simpler in _simpler(filling, pool.prior.of_hole[k], leader.fit.solution, k):
                    if is_worth_a_fit(simpler.fillings):
                        final.enter(simpler, leader.sources, leader.fit, 0.01)
        if edit and is_overturned():
            for k in range(len(best.fillings)):
                _try_blocks(final, k, budget)
    return final


def _linear(pool: Pool) -> Iterator[Candidate]:
    """The approximation that an engineer tries first, which a search for small residuals passes by."""
    best, shooting = pool.best, pool.shooting
    if pool.fraction < Ranking.WHITE and max(len(hole.scales) for hole in pool.model.holes) <= Ranking.LINEAR:
        loose = Shooting(pool.model, shooting.data, pool.path, shooting.noise, _LADDER[0], shooting.steps)
        fillings = tuple(
            hole.rule.completed(
                add(
                    *[mul(constant(-0.1), b) for b in monomials(len(hole.scales), 1) if not hole.rule.bans(b)]
                )
            )
            for hole in pool.model.holes
        )
        yield best._replace(fit=loose.fit(best.fit.solution._replace(fillings=fillings)))


def _simpler(filling: Expr, prior: Prior, solution: Solution, k: int) -> Iterator[Solution]:
    """With a part removed, or with all curved terms given way to a constant or a variable."""
    forms = [tidy(form) for form in simplifications(filling, prior)]
    if len(plain := [term for term in terms_of(filling) if not split(term)[1].n_constants]) < len(
        terms_of(filling)
    ):
        lines = [mul(constant(0.0), body) for body in monomials(len(prior.scales), 1)]
        forms += [add(*plain, line, offset) for line in lines for offset in (ZERO, lines[0])]
    return (solution.with_filling(k, form) for form in forms)


def _try_blocks(pool: Pool, k: int, budget: Budget) -> None:
    """Let one or two terms of the best filling `k` give way to one of the library's curves, the cheapest forms first.

    Over a short range a few plain terms imitate any curve, and a search that chased a discrepancy may never have
    tried it alone.
    """
    (_, fit, sources, _), prior = pool.best, pool.prior.of_hole[k]
    terms = terms_of(fit.fillings[k])
    if not terms or len(prior.scales) > Forms.FEW_VARIABLES:
        return
    points = np.nan_to_num(arguments_of(pool.model, fit.solution, k, pool.path.variables))
    atoms = [
        a for atom in fitted_atoms(points, prior, rich=False) for a in (atom, *in_users_units(atom, prior))
    ]
    blocks = [mul(constant(0.0), factor, atom) for factor, atom in product(monomials(len(points), 1), atoms)]
    kept = [*combinations(terms, len(terms) - 1), *combinations(terms, max(len(terms) - 2, 1))]
    forms = {(form := add(*others, block)).form: form for others, block in product(kept, blocks)}
    sources = (*sources[:k], "search", *sources[k + 1 :])
    for form in sorted(forms.values(), key=prior.price)[: pool.affordable(budget)]:
        budget.count()
        pool.enter(fit.solution.with_filling(k, form), sources, fit, 0.01)


class _Judged(NamedTuple):
    misfit: float
    price: float  # for running away
    suited: tuple[Shooting, Fit]
    candidate: Candidate


def _with_process_noise(pool: Pool, history: Iterable[Candidate], budget: Budget) -> Pool:
    """Ranked on whole runs alone, a contorted form that threads the points would beat the plain law that is right on
    average. So each is judged mostly at the process noise that suits it best.
    """
    judged: dict[tuple[str, ...], _Judged | None] = {}

    def judge(candidates: Iterable[Candidate]) -> list[_Judged]:
        new = {key: c for c in candidates if (key := forms_of(c.fit.fillings)) not in judged}
        kept = {forms_of(c.fit.fillings) for c in pool.leaders(2, budget)} | {
            *list(new)[-pool.affordable(budget) // 5 :]
        }
        new = {key: c for key, c in new.items() if key in kept}  # each takes five fits
        judged.update(zip(new, budget.each([partial(_judged, c, budget) for c in new.values()]), strict=True))
        return [entry for entry in judged.values() if entry]

    def costed(entries: list[_Judged], fraction: float) -> list[Candidate]:
        costs = [
            cost_of(c.shooting, c.fit, pool.prior, Weighing(fraction))
            + fraction * (misfit - c.shooting.misfit(c.fit))
            + price
            for misfit, price, _, c in entries
        ]
        return [entry.candidate._replace(cost=cost) for entry, cost in zip(entries, costs, strict=True)]

    if not (entries := judge(history)):
        return pool
    shooting, fit = entries[int(np.argmin([c.cost for c in costed(entries, 0.5)]))].suited
    fraction = independent_share(shooting.data, shooting.path(fit), shooting.noise)
    fraction = min(
        max(fraction, Systems.LEAST_FRACTION),
        max(pool.fraction, Ranking.LEAST_COUNT / shooting.counts.sum()),
    )
    return pool.replaced(
        costed(judge(_plainest(costed(entries, fraction), pool.prior)), fraction), Weighing(fraction)
    )


def _judged(candidate: Candidate, budget: Budget) -> _Judged | None:
    budget.count()
    if not (stages := _stages(candidate)):
        return None
    prices = [Ranking.PROCESS_NOISE_PRICE * (shooting.process_noise > WHOLE_RUNS) for shooting, _ in stages]
    misfits = [shooting.misfit(fit) + price for (shooting, fit), price in zip(stages, prices, strict=True)]
    suited = stages[int(np.argmin(misfits))]
    # Users simulate whole runs, so constants come from those wherever the model can follow them.
    shooting, fit = stages[-1] if stages[-1][0].unexplained(stages[-1][1]) < Ranking.FOLLOWS else suited
    whole = misfits[-1] + shooting.counts.sum() * (stages[-1][0].process_noise > WHOLE_RUNS)
    astray = stages[-1][0].unexplained(stages[-1][1]) > 2 * Ranking.FOLLOWS
    return _Judged(
        min(misfits) + Ranking.WHOLE_SHARE * (whole - min(misfits)),
        Ranking.RUNAWAY_PRICE * _runs_away(fit.system, shooting, fit) + Ranking.ASTRAY_PRICE * astray,
        suited,
        Candidate(0.0, fit, candidate.sources, shooting),
    )


def _plainest(candidates: list[Candidate], prior: ModelPrior) -> Iterator[Candidate]:
    """Systems made of each state's cheapest equations among the good candidates.

    The search changes one equation at a time, so those may never have met.
    """
    best = min(candidates, key=lambda candidate: candidate.cost)
    good = [candidate for candidate in candidates if candidate.cost < best.cost + Ranking.GOOD]
    options = []
    for i in range(len(best.sources)):
        held = {
            c.fit.fillings[i].form: (c.fit.fillings[i], c.sources[i])
            for c in good
            if c.fit.fillings[i].form != "0"
        }
        ranked = sorted(
            held.values(), key=lambda option: prior.of_hole[i].price(option[0], prior.context(i, ()))
        )
        options.append(ranked[:2] or [(best.fit.fillings[i], best.sources[i])])
    for choice in islice(product(*options), Ranking.PLAINEST):
        fillings, sources = zip(*choice, strict=True)
        yield best._replace(
            fit=best.fit._replace(solution=best.fit.solution._replace(fillings=fillings)), sources=sources
        )


def _stages(candidate: Candidate) -> list[tuple[Shooting, Fit]]:
    """Its fit at each process noise, with the noise that it leaves itself."""
    model, data, fit = candidate.shooting.model, candidate.shooting.data, candidate.fit
    path = candidate.shooting.path(fit)
    stages = []
    for process_noise in _LADDER[:1] + _LADDER:  # the first pass only frees the noise from the last ranking's
        noise = noise_around(data, path, model.likelihoods)
        steps = Steps.enough(
            [model.assembled(fit.solution)[0]], path, noise, candidate.shooting.steps.implicit
        )
        shooting = Shooting(model, data, path, noise, process_noise, steps)
        fit = shooting.fit(fit.solution, iterations=30, tolerance=0.01)
        if not np.isfinite(shooting.misfit(fit)):
            break
        path = shooting.path(fit)
        stages.append((shooting, fit))
    return stages[1:]


def _runs_away(system: System, shooting: Shooting, fit: Fit) -> bool:
    """Whether a run, continued, leaves the data far behind, or takes a positive state below zero."""
    data, path = shooting.data, shooting.path(fit)
    if data.u.size:  # what the inputs will do is unknown
        return False
    n, t = data.measured.shape[1], np.linspace(0, Ranking.HORIZON, 200)
    highest = 2 * np.nanmax(np.abs(data.measured), axis=0)
    lowest = np.where(np.nanmin(data.measured, axis=0) >= 0, -0.1, -1) * highest
    for end in data.bounds[1:5] - 1:
        states, status = integrate(system, path.x[end], t, np.ones(data.n_states), 1e-5, 0.05)
        if status != FINISHED or (states[:, :n] > highest).any() or (states[:, :n] < lowest).any():
            return True
    return False
