"""The last ranking of systems: which account of the data each candidate needs, and what that costs.

Residuals have three accounts. They are independent noise; or a smooth discrepancy, such as drift or a solver's
error, which counts as fewer observations; or process noise, since real systems are jostled and real runs differ.
Process noise also lets a rate of zero wander after any data, so it counts only where no model follows whole runs.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from skodesr._expressions.tree import System, forms_of
from skodesr._fitting.integrator import FINISHED, integrate
from skodesr._fitting.noise import independent_share, noise_around, sign_changes
from skodesr._fitting.shooting import WHOLE_RUNS, Fit, Shooting
from skodesr._fitting.stepping import Steps
from skodesr._search.budget import Budget
from skodesr._search.edits import simplifications
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Ranking
from skodesr._search.systems.costs import cost_of
from skodesr._search.systems.pool import Candidate, Pool

_LADDER = (*Ranking.PROCESS_NOISES, WHOLE_RUNS)


def ranked(pool: Pool, history: Iterable[Candidate], budget: Budget, edit: bool) -> Pool:
    """`history` holds the leaders of every stage of the search."""
    shooting, best = pool.shooting, pool.best.fit
    if pool.fraction >= Ranking.WHITE:
        looser = Shooting(pool.model, shooting.data, pool.path, shooting.noise, _LADDER[1], shooting.steps)
        if looser.misfit(looser.fit(best.solution)) > shooting.misfit(best) - Ranking.JOSTLED_GAIN:
            return pool  # the search has ranked them as independent noise already
    if shooting.process_noise == WHOLE_RUNS and shooting.unexplained(best) < Ranking.FOLLOWS_CLOSELY:
        return _with_discrepancy(pool, history, budget, edit)
    return _with_process_noise(pool, history, budget)


def _counted(shooting: Shooting, fit: Fit) -> float:
    """The fraction of the points that counts. Smooth residuals are as many observations as they change sign.

    But a large discrepancy is less plausible than a small one, so it is not written off so far.
    """
    path, count = shooting.path(fit), shooting.counts.sum()
    large = min(shooting.unexplained(fit) / Ranking.LARGE_DISCREPANCY, 1.0)
    least = Ranking.PER_SIGN_CHANGE * sign_changes(shooting.data, path) + Ranking.LEAST_COUNT * large
    few = Ranking.FEWEST_PER_STATE * shooting.data.n_measured
    return float(
        max(independent_share(shooting.data, path, shooting.noise), min(max(least, few) / count, 0.7))
    )


def _with_discrepancy(pool: Pool, history: Iterable[Candidate], budget: Budget, edit: bool) -> Pool:
    """On whole runs. The search counted more points, so its forms are simplified for as long as that gains."""
    fraction, constants = _counted(pool.shooting, pool.best.fit), pool.best.fit.solution.constants
    final = Pool(pool.shooting, pool.prior, constants, fraction)
    for candidate in {forms_of(c.fit.fillings): c for c in (*history, *pool.candidates.values())}.values():
        budget.count()
        final.enter(candidate.fit.solution, candidate.sources, tolerance=0.01)
    for candidate in _plainest(list(final.candidates.values()), pool.prior):
        final.enter(candidate.fit.solution, candidate.sources, tolerance=0.01)
    tried: set[tuple[str, ...]] = set()
    with budget.stoppable():
        while edit and (
            waiting := [c for c in islice(final.leaders(2), 2) if forms_of(c.fit.fillings) not in tried]
        ):
            _, fit, sources, _ = waiting[0]
            tried.add(forms_of(fit.fillings))
            for k, filling in enumerate(fit.fillings):
                for simpler in simplifications(filling, pool.prior.of_hole[k]):
                    budget.count()
                    final.enter(fit.solution.with_filling(k, simpler), sources, fit, 0.01)
            if len(tried) >= Ranking.SIMPLIFIED:
                break
    return final if final.candidates else pool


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
        judged.update(zip(new, budget.each([partial(_judged, c, budget) for c in new.values()]), strict=True))
        return [entry for entry in judged.values() if entry]

    def costed(entries: list[_Judged], fraction: float) -> list[Candidate]:
        costs = [
            cost_of(c.shooting, c.fit, pool.prior, fraction, misfit) + price
            for misfit, price, _, c in entries
        ]
        return [entry.candidate._replace(cost=cost) for entry, cost in zip(entries, costs, strict=True)]

    if not (entries := judge(history)):
        return pool
    shooting, fit = entries[int(np.argmin([c.cost for c in costed(entries, 0.5)]))].suited
    fraction = independent_share(shooting.data, shooting.path(fit), shooting.noise)
    fraction = min(fraction, _counted(pool.shooting, pool.best.fit))
    fraction = max(fraction, min(Ranking.LEAST_COUNT / shooting.counts.sum(), 0.7))
    return pool.replaced(costed(judge(_plainest(costed(entries, fraction), pool.prior)), fraction), fraction)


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
    return _Judged(
        min(misfits) + Ranking.WHOLE_SHARE * (whole - min(misfits)),
        Ranking.RUNAWAY_PRICE * _runs_away(fit.system, shooting, fit),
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
