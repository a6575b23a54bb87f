"""The state of the search for a system, on which the rows of plan.py work.

The rows only propose forms. Those that are still being edited lie in the pool of the likeliest `attempt`. Those that
are finished, such as standard models and guesses, wait on the `shelf`. Their costs only steer the search, until
comparison.py refits all of them in one pool.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Label, Model
from skodesr._search.budget import Budget
from skodesr._search.cost import Weighing, cost
from skodesr._search.holes import Offer
from skodesr._search.plan import Row, Search
from skodesr._search.pool import STANDARD, Candidate, Pool, losing_overflows
from skodesr._search.systems.attempt import Attempt, LatentAttempt, PlainAttempt
from skodesr._search.systems.proposals import Proposer
from skodesr._search.systems.refitting import on_same_values
from skodesr._search.systems.screening import Screening, dearest_filling
from skodesr._search.systems.seeding import seeds_of
from skodesr._search.systems.workspace import LatentWorkspace, Workspace

A = TypeVar("A", bound=Attempt)


class Plan(NamedTuple):
    """The tables of rows. `proposals` and `comparison` work on the search, and the others on an attempt."""

    proposals: Sequence[Row]
    plain_moves: Sequence[Row]
    plain_closing: Sequence[Row]
    latent_moves: Sequence[Row]
    comparison: Sequence[Row]


@dataclass(frozen=True)
class Request:
    """What the estimator asks of a search."""

    workspace: Workspace  # The one in which the search begins.
    # It makes the latent workspace, if the search begins in a plain one and may go on there.
    latent: Callable[[], LatentWorkspace] | None = None
    edits: bool = True  # If not, the network's forms are the only ones that are tried for a whole equation.
    most_found: int = 0  # So many hidden states may be found.
    chooses_effects: bool = False
    # Whether the user has asked for hidden states or constants by run to be tried.
    asks_for_latent: bool = False
    propose: Proposer | None = None
    delayable: Sequence[int] = ()  # The inputs for which a lag may be found.
    names: Collection[str] = ()  # The names of the variables, which a found lag must not take.


class Stage(NamedTuple):
    """All that a search has found in one workspace."""

    workspace: Workspace
    attempt: Attempt | None
    shelf: dict[object, Candidate]


class SystemSearch(Search):
    def __init__(self, request: Request, plan: Plan, budget: Budget, rng: np.random.Generator) -> None:
        super().__init__(budget)
        self.request = request
        self.plan = plan
        self.rng = rng
        self.workspace = request.workspace
        self.attempt: Attempt | None = None
        self.shelf: dict[object, Candidate] = {}
        self.nominees: list[Candidate] = []  # These forms are compared however far they trail.
        self.left_behind: Stage | None = None  # The plain stage, once the search has gone on to latent forms.
        self.offers: list[list[Offer]] = [[] for _ in self.workspace.model().holes]
        self.history: dict[object, Candidate] = {}  # The leaders of every round of every plain attempt.
        self.ruled_out: set[Label] = set()  # The standard models whose rates do not match the slopes at all.
        self.ranking: Pool[Shooting] | None = None  # The result, once the comparison has made it.
        self._leader_among: tuple[object, ...] = ()
        self._leader: Candidate | None = None

    @property
    def is_latent(self) -> bool:
        """Whether the search is now in a latent workspace."""
        return isinstance(self.workspace, LatentWorkspace)

    @cached_property
    def _users_models(self) -> tuple[Model, ...]:
        knowledge = self.request.workspace.knowledge[0]
        return (knowledge.model, *knowledge.guesses)

    @cached_property
    def _has_named_effects(self) -> bool:
        return any(named.per_run for model in self._users_models for named in model.constants)

    @property
    def may_have_effects(self) -> bool:
        """Whether the user has named a constant that differs by run, or has left those to the search."""
        return self._has_named_effects or self.request.chooses_effects

    @cached_property
    def must_go_latent(self) -> bool:
        """Whether the user has named a constant that differs by run, or has a guess with a hidden state."""
        known, *guesses = self._users_models
        return self._has_named_effects or any(len(one.equations) > len(known.equations) for one in guesses)

    @property
    def pool(self) -> Pool[Shooting]:
        assert self.attempt is not None
        return self.attempt.pool

    @property
    def has_choice_of_forms(self) -> bool:
        """Whether the attempt's candidates differ in more than their first values and starts."""
        return bool(self.pool.best.fit.model.holes) or self.workspace.pricing.chooses_effects

    @property
    def guesses(self) -> list[Candidate]:
        return [candidate for candidate in self.shelf.values() if not candidate.sources]

    @property
    def standard(self) -> list[Candidate]:
        """The standard models on the shelf, the best first."""
        own = (candidate for candidate in self.shelf.values() if candidate.sources == STANDARD)
        return sorted(own, key=lambda candidate: candidate.cost)

    @property
    def seeds(self) -> list[Fit]:
        """The whole models from which a search for fillings may begin."""
        return [candidate.fit for candidate in (*self.guesses, *self.standard[:2])]

    def shelve(self, candidates: Iterable[Candidate]) -> None:
        """Set finished forms aside. Each gets the cost that it has if all values count."""
        for candidate in candidates:
            if self.attempt is not None:
                candidate = on_same_values(candidate, self.pool.best.problem, self.workspace)
            own_cost = cost(candidate.problem, candidate.fit, self.workspace.pricing, Weighing())
            known = self.shelf.get(candidate.fit.key)
            if known is None or own_cost < known.cost:
                sources = known.sources if known else candidate.sources
                self.shelf[candidate.fit.key] = candidate._replace(cost=own_cost, sources=sources)

    def reshelve(self) -> None:
        """Refit the shelf to the values of the attempt, after those have changed."""
        candidates = list(self.shelf.values())
        self.shelf = {}
        self.shelve(candidates)

    @property
    def leader(self) -> Candidate:
        """The best of the attempt and the shelf."""
        best = self.pool.best
        if not self.shelf:
            return best
        shelved = min(self.shelf.values(), key=lambda candidate: candidate.cost)
        if self._leader is None or self._leader_among != (best.fit, shelved.fit):
            self._leader_among = best.fit, shelved.fit
            self._leader = best
            if shelved.cost < np.inf:
                share = max(self.pool.weighing.share, shelved.problem.effective_share(shelved.fit))
                self._leader = self.cheaper(best, shelved, share)
        return self._leader

    def cheaper(self, first: Candidate, second: Candidate, share: float) -> Candidate:
        """Return the one of two fits to the same values that costs less, if that effective `share` counts."""
        pricing = self.workspace.pricing
        return min(first, second, key=lambda one: cost(one.problem, one.fit, pricing, Weighing(share)))

    def deficit(self, candidate: Candidate) -> float:
        """Return by how many nats a candidate trails the leader, at the attempt's effective share."""
        pricing = self.workspace.pricing
        leader = self.leader
        own = cost(candidate.problem, candidate.fit, pricing, self.pool.weighing)
        return own - cost(leader.problem, leader.fit, pricing, self.pool.weighing)

    @property
    def leading_form(self) -> object:
        if self.ranking is not None:
            return self.ranking.best.fit.key
        if self.attempt is not None:
            return self.leader.fit.key
        return tuple(self.shelf)

    @contextmanager
    def in_workspace(self, workspace: Workspace) -> Iterator[None]:
        """Go on in another workspace, with no attempt and an empty shelf. If the block finds no form, come back."""
        self.left_behind = Stage(self.workspace, self.attempt, self.shelf)
        self.workspace, self.attempt, self.shelf = workspace, None, {}
        try:
            yield
        except BaseException:
            self.come_back()
            raise
        if self.attempt is None:
            self.come_back()

    def come_back(self) -> None:
        """Return to the workspace that was left, as it was."""
        assert self.left_behind is not None
        self.workspace, self.attempt, self.shelf = self.left_behind
        self.left_behind = None

    def new_plain_attempt(self) -> PlainAttempt:
        return PlainAttempt(self.workspace, self._new_screening(), self.plan.plain_moves, self.budget)

    def new_latent_attempt(self) -> LatentAttempt:
        attempt = LatentAttempt(self.workspace, self._new_screening(), self.plan.latent_moves, self.budget)
        if not self.is_explained:
            attempt.propose = self.request.propose
        return attempt

    def _new_screening(self) -> Screening:
        rng = np.random.default_rng(self.rng.integers(2**63))
        screening = Screening(self.workspace.pricing, self.offers, self.request.edits, self.budget, rng)
        if self.is_explained:
            screening.depth = self.settings.standard.brief
        return screening

    def run(self, attempt: A, start: Callable[[A], object]) -> None:
        """Begin an attempt with a `start`, improve it, and let it go on if it is the likeliest so far."""
        try:
            start(attempt)
            if attempt.has_candidates:
                with self.budget.stoppable(), losing_overflows():
                    attempt.improve()
                if isinstance(attempt, PlainAttempt) and attempt.has_holes:
                    attempt.follow(self.plan.plain_closing)
        finally:
            # An attempt that ran out of time still counts with what it has.
            self._consider(attempt)

    def _consider(self, attempt: Attempt) -> None:
        """Let the likelier of two attempts go on. The leaders of the other go to the shelf."""
        if isinstance(attempt, PlainAttempt):
            if attempt.has_candidates:
                attempt.note_leaders(self.settings.systems.renewed)
            self.history |= attempt.history
        if not attempt.has_candidates:
            return
        other = self.attempt
        if other is None or other is attempt:
            self.attempt = attempt
            return
        share = max(attempt.pool.weighing.share, other.pool.weighing.share)
        if self.cheaper(other.pool.best, attempt.pool.best, share) is attempt.pool.best:
            self.attempt, other = attempt, other
        else:
            other = attempt
        self.shelve(other.pool.ranked()[:2])

    @property
    def is_explained(self) -> bool:
        """Whether a standard model leaves only noise, so that a brief search is enough.

        That noise must be low, since turns that the points are too few to show look like noise too.
        """
        if not self.standard:
            return False
        best = self.standard[0]
        is_close = best.problem.variance_left(best.fit) < self.settings.latent.close
        return is_close and self.leaves_noise(best)

    def _is_short(self, candidate: Candidate) -> bool:
        """Say whether a form follows whole runs, and is too short to hide a pattern. Larger systems may be longer."""
        longest = self.settings.systems.short * max(candidate.problem.data.n_measured / 2, 1)
        return (
            candidate.problem.has_whole_runs
            and dearest_filling(self.workspace.pricing, candidate.fit) < longest
        )

    def leaves_noise(self, candidate: Candidate) -> bool:
        """Say whether a form leaves only noise. Few values show no pattern, so there a found one must also be close.

        A found form that needs unseen seeds may have hidden its pattern in them.
        """
        settings = self.settings.latent
        fit, problem = candidate.fit, candidate.problem
        if fit.fillings and problem.count <= settings.few and problem.variance_left(fit) >= settings.close:
            return False
        if fit.fillings and any(seeds_of(problem, fit)):
            return False
        return self._is_short(candidate) and problem.is_white(fit)

    def is_enough(self, candidate: Candidate) -> bool:
        """Say whether a form leaves noise, or too little to tell a hidden state from a drift or a solver's error."""
        is_slight = candidate.fit.unexplained.max() < self.settings.latent.slight
        return (is_slight and self._is_short(candidate)) or self.leaves_noise(candidate)

    @property
    def spares_latent_search(self) -> bool:
        """Whether runs are taken as alike and wholly measured, because to try anything else would take minutes."""
        if self.is_latent or self.request.asks_for_latent or self.must_go_latent:
            return False
        leader = self.leader
        return bool(leader.problem.work(leader.fit) > self.budget.effort * self.settings.latent.unasked_work)


def cannot_integrate(what: str = "No model that obeys known=, require=, forbid= and conserve=") -> ValueError:
    return ValueError(
        f"{what} can be integrated along the data. Check that their terms are defined there, and that known "
        "constants are in the data's units."
    )
