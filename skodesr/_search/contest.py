"""Candidate systems, fitted by shooting on one common footing so that their costs compare."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skodesr._data.runs import Runs
from skodesr._expressions.tree import ZERO, System, terms_of
from skodesr._fitting.noise import Noise, denoise, independent_share
from skodesr._fitting.shooting import Fit, Shooter, substeps_for
from skodesr._search.prior import Prior, front, size_of

_MARGIN = 12.0  # nats above the best, beyond which a fit is abandoned


class Candidate(NamedTuple):
    cost: float
    fit: Fit
    sources: tuple[str, ...]  # one per equation


class Contest:
    """A candidate costs its price plus `trust` times its misfit.

    The system that stands still is always entered, so there is always a best candidate.
    """

    def __init__(self, shooter: Shooter, prior: Prior, trust: float = 1.0) -> None:
        self.shooter, self.prior, self.trust = shooter, prior, trust
        self.candidates: dict[tuple[str, ...], Candidate] = {}
        n = shooter.runs.n_states
        self.enter((ZERO,) * n, ("search",) * n)

    @property
    def best(self) -> Candidate:
        return min(self.candidates.values(), key=lambda candidate: candidate.cost)

    @property
    def path(self) -> Runs:
        return self.shooter.path(self.best.fit)

    @property
    def lead(self) -> float:
        """By how many nats per observation the best model fits better than standing still."""
        shooter, still = self.shooter, self.candidates[(ZERO.form,) * self.shooter.runs.n_states]
        return (shooter.misfit(still.fit) - shooter.misfit(self.best.fit)) / int(shooter.counts.sum())

    def enter(
        self, system: System, sources: tuple[str, ...], near: Fit | None = None, tolerance: float = 0.1
    ) -> None:
        """Fit a system and keep it. One that starts `near` a fit is dropped early if it cannot win."""
        shooter, key, price = self.shooter, tuple(e.form for e in system), self.prior.system_price(system)
        known, hopeless = self.candidates.get(key), math.inf
        if known and all(e.n_constants == len(terms_of(e)) for e in system):
            return  # without inner constants, another start finds nothing new
        if near is not None:
            best = self.best
            spare = (
                (best.cost + _MARGIN - price) / self.trust - shooter.misfit(best.fit)
            ) / shooter.counts.sum()
            hopeless = (best.fit.errors.sum() + shooter.floor.sum()) * math.exp(min(2 * spare, 50))
        fit = shooter.fit(system, near, 30 if near is None else 15, hopeless, tolerance)
        cost = self.trust * shooter.misfit(fit) + self.prior.system_price(fit.system)
        if cost < (known.cost if known else math.inf):
            self.candidates[key] = Candidate(cost, fit, known.sources if known else sources)

    def leaders(self, close: int) -> list[Candidate]:
        """The `close` best candidates, and those that no smaller one beats."""
        ranked = sorted(self.candidates.values(), key=lambda candidate: candidate.cost)
        return front(ranked, [size_of(candidate.fit.system) for candidate in ranked], close)

    def renewed(
        self, slack: float, close: int = 5, also: Iterable[System] = (), precise: bool = False
    ) -> "Contest":
        """The leaders, refitted with the path and noise of the best. Steps are fine enough for `also` too."""
        runs, path = self.shooter.runs, self.path
        noise = Noise.of(runs.x - path.x, path.x)
        substeps = np.max(
            [substeps_for(system, path, noise) for system in (self.best.fit.system, *also)], axis=0
        )
        shooter = Shooter(runs, path, noise, slack, substeps * (2 if precise else 1))
        renewed = Contest(
            shooter,
            self.prior,
            independent_share(runs, path, noise, sum(e.n_constants for e in self.best.fit.system)),
        )
        for _, fit, sources in self.leaders(close):
            renewed.enter(fit.system, sources, tolerance=1e-3 if precise else 0.1)
        return renewed

    def on(self, runs: Runs, close: int = 4) -> "Contest":
        """The leaders, refitted on more data than the search saw."""
        path, noise = denoise(runs)
        substeps = substeps_for(self.best.fit.system, path, noise)
        larger = Contest(Shooter(runs, path, noise, self.shooter.slack, substeps), self.prior, self.trust)
        for _, fit, sources in self.leaders(close):
            larger.enter(fit.system, sources)
        return larger
