"""The last ranking, for data that no candidate explains down to their noise, or that are too few to tell.

Real systems are jostled, and real runs differ. Ranked on whole runs alone, a contorted form that threads
the points then beats the plain law that is right on average. So each candidate is judged mostly at the
slack that suits it best, and one that runs away beyond the data pays for that.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from skodesr._expressions.tree import System, forms_of
from skodesr._fitting.integrator import FINISHED, integrate
from skodesr._fitting.noise import independent_share, noise_around
from skodesr._fitting.shooting import WHOLE_RUNS, Fit, Shooter, substeps_for
from skodesr._search.budget import Budget
from skodesr._search.prior import Context, Prior
from skodesr._search.systems.contest import Candidate, Contest

_SLACKS = (10.0, 4.0, 1.0, WHOLE_RUNS)
_SLACK_PRICE = 1.0
_WHOLE_SHARE = (
    0.2  # of the verdict stays with whole runs, or dense data would pick mere step-by-step predictors
)
_RUNAWAY_PRICE = 8.0
_HORIZON = 30.0  # lengths of a run


def is_rough(contest: Contest) -> bool:
    shooter, best = contest.shooter, contest.best.fit
    if contest.trust < 0.7:
        return True
    looser = Shooter(shooter.runs, contest.path, shooter.noise, _SLACKS[1], shooter.substeps)
    return looser.misfit(looser.fit(best.system)) < shooter.misfit(best) - 3


class _Judged(NamedTuple):
    misfit: float
    price: float
    suited: tuple[Shooter, Fit]
    candidate: Candidate


def ranked_roughly(contest: Contest, pool: Iterable[Candidate], budget: Budget) -> Contest:
    """`pool` holds the leaders of every stage of the search."""
    judged: dict[tuple[str, ...], _Judged | None] = {}

    def judge(candidates: Iterable[Candidate]) -> list[_Judged]:
        new = {key: c for c in candidates if (key := forms_of(c.fit.system)) not in judged}
        verdicts = budget.each([partial(_judged, c, contest.prior, budget) for c in new.values()])
        judged.update(zip(new, verdicts, strict=True))
        return [entry for entry in judged.values() if entry]

    if not (entries := judge(pool)):
        return contest
    shooter, fit = min(entries, key=lambda entry: 0.5 * entry.misfit + entry.price).suited
    n_constants = sum(equation.n_constants for equation in fit.system)
    trust = independent_share(shooter.runs, shooter.path(fit), shooter.noise, n_constants)
    trust = min(trust, max(contest.trust, min(0.25, 50 / shooter.counts.sum())))

    def costed(entries: list[_Judged]) -> list[Candidate]:
        return [entry.candidate._replace(cost=trust * entry.misfit + entry.price) for entry in entries]

    return contest.replaced(costed(judge(_plainest(costed(entries), contest.prior))))


def _judged(candidate: Candidate, prior: Prior, budget: Budget) -> _Judged | None:
    budget.count()
    if not (stages := _stages(candidate)):
        return None
    misfits = [shooter.misfit(fit) + _SLACK_PRICE * (shooter.slack > _SLACKS[-1]) for shooter, fit in stages]
    suited = stages[int(np.argmin(misfits))]
    # Users simulate whole runs, so constants come from those wherever the model can follow them.
    shooter, fit = stages[-1] if stages[-1][0].unexplained(stages[-1][1]) < 0.2 else suited
    if any(prior.rule(i).pinned(equation) is not equation for i, equation in enumerate(fit.system)):
        return None
    price = prior.system_price(fit.system) + _RUNAWAY_PRICE * _runs_away(fit.system, shooter, fit)
    whole = misfits[-1] + shooter.counts.sum() * (stages[-1][0].slack > _SLACKS[-1])
    return _Judged(
        min(misfits) + _WHOLE_SHARE * (whole - min(misfits)),
        price,
        suited,
        Candidate(0.0, fit, candidate.sources, shooter),
    )


def _plainest(candidates: list[Candidate], prior: Prior) -> Iterator[Candidate]:
    """Systems made of each state's cheapest equations among the good candidates.

    The search changes one equation at a time, so those may never have met.
    """
    best = min(candidates, key=lambda candidate: candidate.cost)
    good = [candidate for candidate in candidates if candidate.cost < best.cost + 8]
    options = []
    for i in range(len(best.sources)):
        held = {
            c.fit.system[i].form: (c.fit.system[i], c.sources[i]) for c in good if c.fit.system[i].form != "0"
        }
        ranked = sorted(held.values(), key=lambda option: prior.price(option[0], Context(i)))
        options.append(ranked[:2] or [(best.fit.system[i], best.sources[i])])
    for choice in islice(product(*options), 8):
        system, sources = zip(*choice, strict=True)
        yield best._replace(fit=best.fit._replace(system=system), sources=sources)


def _stages(candidate: Candidate) -> list[tuple[Shooter, Fit]]:
    """Its fit at each slack, with the noise that it leaves itself."""
    system, runs, path = candidate.fit.system, candidate.shooter.runs, candidate.shooter.path(candidate.fit)
    stages = []
    for slack in _SLACKS[:1] + _SLACKS:  # the first pass only frees the noise from the last ranking's
        noise = noise_around(runs, path)
        shooter = Shooter(runs, path, noise, slack, substeps_for(system, path, noise))
        fit = shooter.fit(system, iterations=30, tolerance=0.01)
        if not np.isfinite(shooter.misfit(fit)):
            break
        system, path = fit.system, shooter.path(fit)
        stages.append((shooter, fit))
    return stages[1:]


def _runs_away(system: System, shooter: Shooter, fit: Fit) -> bool:
    """Whether a run, continued, leaves the data far behind, or takes a positive state below zero."""
    runs, path = shooter.runs, shooter.path(fit)
    if runs.u.size:  # what the inputs will do is unknown
        return False
    n, t = runs.measured.shape[1], np.linspace(0, _HORIZON, 200)
    highest = 2 * np.nanmax(np.abs(runs.measured), axis=0)
    lowest = np.where(np.nanmin(runs.measured, axis=0) >= 0, -0.1, -1) * highest
    for end in runs.bounds[1:5] - 1:
        states, status = integrate(system, path.x[end], t, np.ones(runs.n_states), 1e-5, 0.05)
        if status != FINISHED or (states[:, :n] > highest).any() or (states[:, :n] < lowest).any():
            return True
    return False
