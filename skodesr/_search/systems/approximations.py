"""The last ranking, for data that no candidate explains down to their noise, or that are too few to tell.

Real systems are jostled, and real runs differ. Ranked on whole runs alone, a contorted form that threads
the points then beats the plain law that is right on average. So each candidate is judged mostly at the
process noise that suits it best, and one that runs away beyond the data pays for that.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from skodesr._expressions.tree import System, forms_of
from skodesr._fitting.integrator import FINISHED, integrate
from skodesr._fitting.noise import independent_share, noise_around
from skodesr._fitting.shooting import WHOLE_RUNS, Fit, Shooting
from skodesr._fitting.stepping import Steps
from skodesr._search.budget import Budget
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Approximations
from skodesr._search.systems.pool import Candidate, Pool

_LADDER = (*Approximations.PROCESS_NOISES, WHOLE_RUNS)


def is_rough(pool: Pool) -> bool:
    shooting, best = pool.shooting, pool.best.fit
    if pool.fraction < Approximations.ROUGH_FRACTION:
        return True
    looser = Shooting(pool.model, shooting.data, pool.path, shooting.noise, _LADDER[1], shooting.steps)
    return looser.misfit(looser.fit(best.solution)) < shooting.misfit(best) - Approximations.ROUGH_GAIN


class _Judged(NamedTuple):
    misfit: float
    price: float
    suited: tuple[Shooting, Fit]
    candidate: Candidate


def ranked_roughly(pool: Pool, history: Iterable[Candidate], budget: Budget) -> Pool:
    """`history` holds the leaders of every stage of the search."""
    judged: dict[tuple[str, ...], _Judged | None] = {}

    def judge(candidates: Iterable[Candidate]) -> list[_Judged]:
        new = {key: c for c in candidates if (key := forms_of(c.fit.fillings)) not in judged}
        verdicts = budget.each([partial(_judged, c, pool.prior, budget) for c in new.values()])
        judged.update(zip(new, verdicts, strict=True))
        return [entry for entry in judged.values() if entry]

    if not (entries := judge(history)):
        return pool
    shooting, fit = min(entries, key=lambda entry: 0.5 * entry.misfit + entry.price).suited
    n_constants = len(fit.solution.unknowns)
    fraction = independent_share(shooting.data, shooting.path(fit), shooting.noise, n_constants)
    fraction = min(fraction, max(pool.fraction, min(0.25, 50 / shooting.counts.sum())))

    def costed(entries: list[_Judged]) -> list[Candidate]:
        return [entry.candidate._replace(cost=fraction * entry.misfit + entry.price) for entry in entries]

    return pool.replaced(costed(judge(_plainest(costed(entries), pool.prior))), fraction)


def _judged(candidate: Candidate, prior: ModelPrior, budget: Budget) -> _Judged | None:
    budget.count()
    if not (stages := _stages(candidate)):
        return None
    misfits = [
        shooting.misfit(fit) + Approximations.PROCESS_NOISE_PRICE * (shooting.process_noise > _LADDER[-1])
        for shooting, fit in stages
    ]
    suited = stages[int(np.argmin(misfits))]
    # Users simulate whole runs, so constants come from those wherever the model can follow them.
    shooting, fit = (
        stages[-1] if stages[-1][0].unexplained(stages[-1][1]) < Approximations.FOLLOWS else suited
    )
    price = prior.price(shooting.model, fit.fillings) + Approximations.RUNAWAY_PRICE * _runs_away(
        fit.system, shooting, fit
    )
    whole = misfits[-1] + shooting.counts.sum() * (stages[-1][0].process_noise > _LADDER[-1])
    return _Judged(
        min(misfits) + Approximations.WHOLE_SHARE * (whole - min(misfits)),
        price,
        suited,
        Candidate(0.0, fit, candidate.sources, shooting),
    )


def _plainest(candidates: list[Candidate], prior: ModelPrior) -> Iterator[Candidate]:
    """Systems made of each state's cheapest equations among the good candidates.

    The search changes one equation at a time, so those may never have met.
    """
    best = min(candidates, key=lambda candidate: candidate.cost)
    good = [candidate for candidate in candidates if candidate.cost < best.cost + Approximations.GOOD]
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
    for choice in islice(product(*options), Approximations.PLAINEST):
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
    n, t = data.measured.shape[1], np.linspace(0, Approximations.HORIZON, 200)
    highest = 2 * np.nanmax(np.abs(data.measured), axis=0)
    lowest = np.where(np.nanmin(data.measured, axis=0) >= 0, -0.1, -1) * highest
    for end in data.bounds[1:5] - 1:
        states, status = integrate(system, path.x[end], t, np.ones(data.n_states), 1e-5, 0.05)
        if status != FINISHED or (states[:, :n] > highest).any() or (states[:, :n] < lowest).any():
            return True
    return False
