"""One line of search for a system: a pool of forms, which rounds of moves improve.

Each round begins by weighing the values anew around the best form. The process noise goes down a *ladder* as the
gains of the rounds shrink, and the rounds end when they stall at its last rung, or when the work is spent.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from skodesr._expressions.tree import ZERO, Expr, System
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Solution
from skodesr._search.budget import Budget
from skodesr._search.cost import Weighing
from skodesr._search.edits import loosen
from skodesr._search.plan import Row, Search
from skodesr._search.pool import Candidate, Pool, Sources
from skodesr._search.systems.proposals import Proposer
from skodesr._search.systems.screening import Screening, Shortlists
from skodesr._search.systems.workspace import Workspace

# By this name, `Settings.without` makes a plain attempt go on to whole runs even if its best form is lost there.
STRETCHES_SWITCH = "short stretches"


class Attempt(Search):
    """A start fills its pool and sets its ladder. Its `moves` are the rows of each round."""

    def __init__(
        self, workspace: Workspace, screening: Screening, moves: Sequence[Row], budget: Budget
    ) -> None:
        super().__init__(budget)
        self.workspace = workspace
        self.screening = screening
        self.moves = moves
        self.rng = screening.rng
        self.ladder: Sequence[float] = ()
        self.rung = 0
        self.round = 0
        self.least_gain = self.settings.loop.stalled  # A round that gains less has stalled.
        self.spent = 0.0  # The work of its fits, counted as `Shooting.work` is.
        self._pool: Pool[Shooting] | None = None
        self._cost_before = np.inf

    @property
    def pool(self) -> Pool[Shooting]:
        assert self._pool is not None, "A start must make the pool first."
        return self._pool

    @pool.setter
    def pool(self, pool: Pool[Shooting]) -> None:
        self._pool = pool

    @property
    def has_candidates(self) -> bool:
        return self._pool is not None and bool(self._pool.candidates)

    @property
    def leading_form(self) -> object:
        return self.pool.best.fit.key if self.has_candidates else None

    @property
    def has_holes(self) -> bool:
        return bool(self.pool.best.fit.model.holes)

    @property
    def is_last_rung(self) -> bool:
        return self.rung == len(self.ladder) - 1

    @property
    def gain(self) -> float:
        """The nats that this round has gained so far."""
        return self._cost_before - self.pool.best.cost

    @property
    def has_work_left(self) -> bool:
        return self.spent + self.screening.spent <= self.budget.effort * self.settings.systems.work

    def improve(self) -> None:
        """Run rounds of moves, down the ladder."""
        if not self.ladder:
            return
        loop = self.settings.loop
        for self.round in range(loop.rounds + self.budget.scaled(loop.rounds)):  # noqa: B020
            self.budget.count()
            if not self.has_work_left:
                break
            if not self._begin_round():
                return
            self._cost_before = self.pool.best.cost
            self.follow(self.moves)
            if self.is_last_rung and self.gain < self.least_gain:
                return
            if not self.is_last_rung and self.gain < loop.fast:
                self.rung += 1
        self.budget.exhausted = True

    def _begin_round(self) -> bool:
        """Weigh the values around the best form, and return whether the rounds should go on."""
        self.pool = self.renewed(self.ladder[self.rung], self.settings.latent.renewed)
        return True

    def _least_share(self, problem: Shooting) -> float:
        """Return the effective share that counts while searching, however the residuals hang together."""
        return self.settings.systems.least_share

    def renewed(self, process_noise: float, count: int, also: Iterable[System] = ()) -> Pool[Shooting]:
        """Return the `count` leaders and the simpler forms, refitted around the path and the noise of the best.

        The steps suit the rates `also` too.
        """
        best = self.pool.best
        problem = best.problem.around(best.fit, process_noise, also=also)
        share = max(problem.effective_share(best.fit.unfitted()), self._least_share(problem))
        return self.pool.on(problem, Weighing(share), self.pool.leaders(count), self.budget)

    def use_steps_for(self, rates: System) -> None:
        """Move to steps that also suit those rates. What that changes in the costs is no gain of the round."""
        before = self.pool.best.cost
        self.pool = self.renewed(self.pool.problem.process_noise, self.settings.systems.renewed, also=[rates])
        self._cost_before += self.pool.best.cost - before

    def enter(
        self, fillings: System, sources: Sources | None, parent: Candidate, tolerance: float = 0.1
    ) -> None:
        """Fit an edit of a `parent`, with a free coefficient on each term."""
        start = parent.fit.with_fillings(tuple(map(loosen, fillings)))
        self.pool.enter(start, sources, parent, tolerance=tolerance)

    def try_one_by_one(self, shortlists: Shortlists) -> None:
        """Fit each listed form in the best candidate so far, one hole at a time. Where a fit is dear, only a few."""
        for k, shortlist in shortlists.items():
            best = self.pool.best
            count = max(self.pool.affordable(self.budget) // len(shortlists), 2)
            for found in shortlist[:count]:
                self.budget.count()
                self.spent += self.pool.problem.work(best.fit)
                sources = (*best.sources[:k], found.source, *best.sources[k + 1 :])
                self.enter(best.fit.solution.with_filling(k, found.equation).fillings, sources, best)


class PlainAttempt(Attempt):
    """A search for the rates of states that are all measured. Its moves screen thousands of forms."""

    def __init__(
        self, workspace: Workspace, screening: Screening, moves: Sequence[Row], budget: Budget
    ) -> None:
        super().__init__(workspace, screening, moves, budget)
        self.history: dict[object, Candidate] = {}  # The leaders of every round, by their form.
        self.has_restarted = False

    def note_leaders(self, count: int) -> None:
        self.history |= {candidate.fit.key: candidate for candidate in self.pool.leaders(count)}

    def give_up(self) -> None:
        """Empty the pool, so that another start gets its turn."""
        self.note_leaders(2)
        self._pool = None

    def _begin_round(self) -> bool:
        if not self.is_last_rung and self.is_adequate():
            # A model that is as close as the smoother needs little process noise. From the loosest, it goes one rung.
            is_loosest = self.ladder[self.rung] >= self.settings.systems.ladder[0]
            self.rung = 1 if is_loosest else len(self.ladder) - 1
        return self.tighten(self.ladder[self.rung], self.settings.systems.renewed)

    def tighten(self, process_noise: float, count: int) -> bool:
        """Move `count` leaders to another process noise, unless a form that follows short stretches is lost there.

        That is the fate of a nearly right model of a chaotic system, which is still the better answer.
        """
        self.note_leaders(2)
        self.spent += 2 * count * self.pool.problem.work(self.pool.best.fit)
        renewed = self.renewed(process_noise, count)
        if process_noise < self.pool.problem.process_noise and self._loses_its_runs(renewed):
            return False
        self.pool = renewed
        return True

    def _loses_its_runs(self, renewed: Pool[Shooting]) -> bool:
        systems = self.settings.systems
        before = self.pool.problem.variance_left(self.pool.best.fit)
        after = renewed.problem.variance_left(renewed.best.fit)
        if after <= systems.lost_variance + systems.lost_factor * before:
            return False
        if (
            STRETCHES_SWITCH in self.settings.without
            or self._lead_over_standing_still() <= systems.chaotic_lead
        ):
            return False
        self.settings.on_decisive(STRETCHES_SWITCH)
        return True

    def _lead_over_standing_still(self) -> float:
        """Return by how many nats for each value the best form fits better than rates of zero."""
        problem = self.pool.problem
        best = self.pool.best.fit
        still = replace(
            best.model, equations=(ZERO,) * len(best.model.equations), constants=(), holes=(), lags={}
        )
        misfit = problem.fit(self.workspace.start(problem, still, Solution())).misfit
        return (misfit - best.misfit) / problem.count

    def is_adequate(self) -> bool:
        """Say whether the best form is about as close to the data as the smoother is, and that is close."""
        systems = self.settings.systems
        data = self.pool.problem.data
        path = self.pool.problem.path(self.pool.best.fit).x
        smoothed = self.workspace.smoothed[1].variance(path)
        variances = np.minimum(smoothed, systems.noisiest**2 * (1 + path**2)) + 1e-6
        squares = ((data.x - path) ** 2 / variances)[:, : data.n_measured]
        return bool((np.nanmean(squares, axis=0) < systems.adequate).all())


class LatentAttempt(Attempt):
    """A search for hidden states and effects. Its moves add and remove one term or effect at a time."""

    def __init__(
        self, workspace: Workspace, screening: Screening, moves: Sequence[Row], budget: Budget
    ) -> None:
        super().__init__(workspace, screening, moves, budget)
        self.least_gain = self.settings.latent.stalled
        self.screens = False  # Whether its holes are screened too, once its other moves have stalled.
        self.propose: Proposer | None = None  # The network, until it has been asked once.
        self.plain_terms: list[list[Expr]] = []  # For each hole, the terms that the plain search ended with.
        # The cost at which each form of this pool last had its neighbours tried.
        self.expanded: dict[object, float] = {}
        # For each neighbour, the cost of the parent from which it was tried.
        self.tried: dict[object, float] = {}

    def _begin_round(self) -> bool:
        self.forget_tries()
        return super()._begin_round()

    def forget_tries(self) -> None:
        """Let every form be tried again, as it must be when the costs change."""
        self.expanded = {}
        self.tried = {}

    def _least_share(self, problem: Shooting) -> float:
        least_count = self.settings.latent.least_count
        return min(max(super()._least_share(problem), least_count / problem.count), 1.0)
