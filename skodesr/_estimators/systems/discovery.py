"""From prepared runs to a finished search: decide what is sought, lay out the runs for it, and follow the plan."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skodesr._data.arguments import is_auto, listed
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import MOST_FOUND, MOST_VARIABLES
from skodesr._estimators.systems.advice import total_text
from skodesr._estimators.systems.preparing import (
    Prepared,
    abrupt_changes,
    cut_at,
    exact_totals,
    noticed_counts,
    place_of,
)
from skodesr._expressions.symbolic import quoted
from skodesr._fitting.noise import denoise
from skodesr._fitting.outliers import find_outliers
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Likelihood, Poisson
from skodesr._model.rules import Rule
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock
from skodesr._search.systems.plan import PLAN
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.proposals import Proposer
from skodesr._search.systems.sampling import in_canonical_order, thinned
from skodesr._search.systems.search import Request, SystemSearch, cannot_integrate
from skodesr._search.systems.workspace import LatentWorkspace, Workspace

_SLOWEST_VELOCITY = 0.1  # A velocity counts as moving its state by at least this share of its size in a run.
_MOST_NAMED_VALUES = 10  # An error points at values that are not above 0 only if they are so few.


class Scope(NamedTuple):
    """What the estimator's parameters leave to the search, beyond the fillings of holes."""

    finds_states: bool
    most_found: int
    chooses_effects: bool
    chooses_lags: bool
    is_asked: bool  # Whether the user has asked for hidden states or constants by run to be tried.
    is_network_only: bool
    may_be_latent: bool  # Whether any model of the fit may have a hidden state or an effect.
    begins_plain: bool

    @classmethod
    def of(cls, parameters: Mapping[str, Any], runs: Prepared) -> "Scope":
        model = runs.knowledge.model
        layout = runs.layout
        searches = any(hole.equation is not None for hole in model.holes)
        is_network_only = parameters["proposals"] == "network"

        def is_open(name: str) -> bool:
            is_default = parameters[name] is None
            return is_auto(parameters[name]) or (is_default and searches and not is_network_only)

        finds_states = is_open("hidden")
        most_found = 0
        if finds_states and not model.label.name:
            most_found = min(MOST_FOUND, MOST_VARIABLES - len(layout.variables))
        n_tracked = len(layout.states) * layout.order
        has_hidden_states = any(len(one.equations) > n_tracked for one in (model, *runs.knowledge.guesses))
        may_be_latent = (
            finds_states or is_open("per_run") or bool(listed(parameters["per_run"])) or has_hidden_states
        )

        has_parts = model.outputs or model.doses or model.lags or model.start_formulas
        is_plain = len(model.equations) == n_tracked and not has_parts
        return cls(
            finds_states=finds_states,
            most_found=most_found,
            chooses_effects=is_open("per_run"),
            chooses_lags=searches and parameters["lags"] is None,
            is_asked=is_auto(parameters["hidden"]) or is_auto(parameters["per_run"]),
            is_network_only=is_network_only and searches,
            may_be_latent=may_be_latent,
            # A given model has no plain search to begin with.
            begins_plain=is_plain and (bool(model.holes) or not may_be_latent),
        )


class Discovered(NamedTuple):
    search: SystemSearch
    data: Dataset  # The runs that it ended on, in the user's units.
    pieces: Dataset | None  # Those runs as they were cut where an input leaps, if they were.
    notes: list[str]


class Discovery:
    def __init__(self, runs: Prepared, scope: Scope, preferences: Preferences, budget: Budget) -> None:
        self.runs = runs
        self.layout = runs.layout
        self.scope = scope
        self.preferences = preferences
        self.budget = budget
        self.notes: list[str] = []
        self.likelihoods = self._with_noticed_counts()
        self.data = in_canonical_order(runs.data)
        self.leaps = abrupt_changes(self.data)
        self.pieces = self._between_leaps()

    def search(self, propose: Proposer | None, rng: np.random.Generator) -> Discovered:
        scope = self.scope
        request = Request(
            workspace=self._plain_workspace if scope.begins_plain else self._latent_workspace(),
            latent=self._latent_workspace if scope.begins_plain and scope.may_be_latent else None,
            edits=not (scope.is_network_only and scope.begins_plain and propose is not None),
            most_found=scope.most_found,
            chooses_effects=scope.chooses_effects and len(self.data) > 1,
            asks_for_latent=scope.is_asked,
            propose=propose,
            delayable=self._changing_inputs() if scope.chooses_lags else (),
            names=self.layout.variables,
        )
        search = SystemSearch(request, PLAN, self.budget, rng)
        search.follow(PLAN.proposals)
        search.follow(PLAN.comparison)
        if search.ranking is None:
            raise cannot_integrate() if request.workspace.model().holes else self._no_solution()

        if search.is_latent:
            return Discovered(search, self._latent_data, None, [*self.notes, *self._on_leaps(is_cut=False)])
        is_cut = self.pieces is not None
        return Discovered(search, self.data, self.pieces, [*self.notes, *self._on_leaps(is_cut)])

    def _changing_inputs(self) -> list[int]:
        changes = np.diff(self.data.u, axis=0)[np.diff(self.data.run_of_point) == 0]
        return [k for k in range(len(self.layout.inputs)) if changes[:, k].any()]

    def _no_solution(self) -> ValueError:
        """Return the error for a given model. It is most often undefined at a zero or a negative value."""
        error = cannot_integrate("known: no solution")
        data = self.runs.data
        cells = np.argwhere(data.measured <= 0)
        if not 0 < len(cells) <= _MOST_NAMED_VALUES:
            return error
        places = [
            f"{quoted(self.layout.states[i])} {place_of(data, row, self.runs.labels)}" for row, i in cells[:3]
        ]
        return ValueError(f"{error} Some values are not above 0: {', '.join(places)}.")

    def _with_noticed_counts(self) -> tuple[Likelihood, ...]:
        """Return the user's likelihoods, with Poisson's for each state that holds small counts."""
        data = self.runs.data
        likelihoods = list(self.runs.knowledge.model.likelihoods)
        for i in noticed_counts(thinned(data), tuple(likelihoods)):
            if not (data.x[:, i] < 0).any():
                likelihoods[i] = Poisson()
                name = quoted(self.layout.states[i])
                self.notes.append(f"{name} holds small counts, so it was fitted with Poisson noise.")
        return tuple(likelihoods)

    def _knowledge(self, n_found: int) -> Knowledge:
        knowledge = self.runs.with_found(n_found)
        if self.likelihoods == knowledge.model.likelihoods:
            return knowledge
        return knowledge.amended(likelihoods=self.likelihoods)

    def _between_leaps(self) -> Dataset | None:
        """Return the runs cut where an input leaps between two rows, since its course there is unknown.

        Each piece needs a start of its own, so that works only if all states are measured and no start is known.
        """
        knowledge = self.runs.knowledge
        is_start_free = not knowledge.model.starts and knowledge.refinements.is_empty
        can_cut = self.scope.begins_plain and self.layout.order == 1 and is_start_free
        if not can_cut or not self.leaps.any():
            return None
        return cut_at(self.data, np.asarray(self.leaps.any(axis=1)))

    def _on_leaps(self, is_cut: bool) -> list[str]:
        if not self.leaps.any():
            return []
        row, k = np.argwhere(self.leaps)[0]
        place = place_of(self.data, row, self.runs.labels)
        who = (
            "The fit left out such intervals, and predict interpolates" if is_cut else "The fit interpolates"
        )
        return [
            f"The input {quoted(self.layout.driven[k])} leaps between two rows, first {place}. {who} it "
            "linearly there. If it changes in steps, write two rows at the time of each step, or declare it as "
            "'hold' in inputs."
        ]

    def _with_suspects(self, data: Dataset) -> Dataset:
        """Return the runs without the values that a smoother rules out, where the noise is left to the data."""
        judged = [i for i, likelihood in enumerate(self.likelihoods) if not likelihood.stated]
        if not judged or data.doses:
            # A smoother cannot follow doses, so there only a model judges.
            return data
        is_long = len(data.t) > self.budget.settings.systems.points
        if is_long and not self.budget.allows(2 * Clock.OUTLIERS_PER_VALUE * data.measured.size):
            self.notes.append("max_time left no time to look for outliers.")
            return data
        return data.with_outliers(find_outliers(data.rescaled(Scale.of(data)), judged))

    def _scale(self, data: Dataset) -> Scale:
        """Return the search's units. A velocity gets its size from its smoothed state."""
        scale = Scale.of(data)
        if self.layout.order == 2:
            path = denoise(thinned(data).rescaled(scale), self.runs.knowledge.model.velocities)[0].x
            for state, velocity in enumerate(range(data.n_measured, data.n_states)):
                speed = max(np.sqrt(np.mean(path[:, velocity] ** 2)), _SLOWEST_VELOCITY)
                scale.sizes[velocity] = scale.sizes[state] / scale.time * speed
        return scale

    @cached_property
    def _plain_data(self) -> Dataset:
        return self._with_suspects(self.pieces or self.data)

    @cached_property
    def _plain_workspace(self) -> Workspace:
        data = self._plain_data
        knowledge = self._with_exact_totals(self._knowledge(0), self.pieces or self.data)
        return Workspace([knowledge], data, self._scale(data), self.preferences)

    def _with_exact_totals(self, knowledge: Knowledge, data: Dataset) -> Knowledge:
        """Return the knowledge with any total that the data obey to the last digit, if the search is wholly free."""
        model = knowledge.model
        is_free = len(model.holes) == data.n_states and all(hole.rule == Rule() for hole in model.holes)
        if not is_free or not model.is_separable or model.laws is not None:
            return knowledge
        laws = exact_totals(data)
        if not len(laws):
            return knowledge
        totals = " and ".join(total_text(law, self.layout.states) for law in laws)
        self.notes.append(
            f"{totals} is constant within every run to the last digit, so the equations conserve it."
        )
        return knowledge.amended(laws=laws)._replace(guesses=knowledge.guesses, conserves=True)

    @cached_property
    def _latent_data(self) -> Dataset:
        """The runs whole and from their first times, since that is when a hidden state or an effect sets out."""
        return in_canonical_order(self.runs.from_first_times())

    def _latent_workspace(self) -> LatentWorkspace:
        """Return it in the units of any plain workspace, so that forms carry over."""
        data = self._latent_data
        if self.scope.begins_plain and np.array_equal(data.t, self._plain_data.t):
            data = self._plain_data
        else:
            data = self._with_suspects(data.with_states(data.x[:, : data.n_measured * self.layout.order]))
        scale = self._plain_workspace.scale if self.scope.begins_plain else self._scale(data)
        knowledge = [self._knowledge(n_found) for n_found in range(self.scope.most_found + 1)]
        if self.scope.begins_plain:
            knowledge[0] = self._plain_workspace.knowledge[0]
        preferences = self.preferences._replace(chooses_effects=self.scope.chooses_effects and len(data) > 1)
        return LatentWorkspace(knowledge, data, scale, preferences, self.budget.effort)
