"""From a model and checked runs to ranked fits: prepare, rescale, propose and search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.systems.advice import total_text
from skodesr._estimators.systems.preparing import (
    abrupt_changes,
    cut_at,
    exact_totals,
    noticed_counts,
    place_of,
)
from skodesr._expressions.rewriting import expand
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import constant
from skodesr._fitting.noise import denoise
from skodesr._fitting.outliers import find_outliers
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Poisson
from skodesr._model.rules import Rule
from skodesr._search import loop
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer
from skodesr._search.loop import Row
from skodesr._search.settings import Clock
from skodesr._search.systems import standard
from skodesr._search.systems.attempt import SystemAttempt, Task, cannot_integrate
from skodesr._search.systems.models import Models
from skodesr._search.systems.plan import PLAN
from skodesr._search.systems.proposals import Proposer
from skodesr._search.systems.sampling import in_canonical_order, thinned
from skodesr._search.systems.steps import fitted_guesses


@dataclass
class Discovery:
    layout: Layout
    knowledge: list[Knowledge]  # with no found state, with one, and so on
    propose: Proposer | None
    edit: bool
    operators: Collection[str]
    parsimony: float
    budget: Budget
    rng: np.random.Generator
    labels: Sequence[Any]  # of the runs
    chooses_effects: bool
    chooses_lags: bool
    asked: bool  # for hidden states or constants by run
    notes: list[str] = field(default_factory=list)
    pieces: Dataset | None = None  # of alike runs, if they were cut where an input leaps

    def __call__(self, alike: Dataset | None, varied: Dataset | None) -> SystemAttempt:
        """The runs are given for each of the two layouts of a `Task` that is to be tried."""
        first = varied if alike is None else alike
        assert first is not None
        self._notice_counts(first)
        cut = self._between_leaps(in_canonical_order(first), alike is not None)
        task = Task(None if alike is None else self._alike(cut), None, self.edit, len(self.knowledge) - 1)
        if varied is not None:
            task.asked = self.asked
            task.varied = self._varied(in_canonical_order(varied), task.alike)
        if self.chooses_lags:
            changes = np.diff(first.u, axis=0)[np.diff(first.run_of_point) == 0]
            task.delayable = [k for k in range(len(self.layout.inputs)) if changes[:, k].any()]
            task.names = self.layout.variables
        task.propose = self.propose
        attempt = SystemAttempt(task, PLAN, self.budget, self.rng)
        task.guesses = fitted_guesses(attempt)
        attempt.do(Row("standard models", standard.glance))
        task.offers = self._offers(attempt)
        if not (attempt := loop.search(attempt)).has_pool:
            raise cannot_integrate() if attempt.searches else self._no_solution(first)
        return attempt

    def _no_solution(self, data: Dataset) -> ValueError:
        """A zero or a negative value is the commonest place for a given equation to be undefined."""
        error, rows = cannot_integrate("known: no solution"), np.argwhere(data.measured <= 0)
        places = [
            f"{quoted(self.layout.states[i])} {place_of(data, row, self.labels)}" for row, i in rows[:3]
        ]
        return (
            ValueError(f"{error} Some values are not above 0: {', '.join(places)}.")
            if 0 < len(rows) <= 10
            else error
        )

    def _amend(self, **changes: Any) -> None:
        """Every model that the user has given."""
        self.knowledge = [one.amended(**changes) for one in self.knowledge]

    def _notice_counts(self, data: Dataset) -> None:
        likelihoods = list(self.knowledge[0].model.likelihoods)
        for i in noticed_counts(thinned(data), tuple(likelihoods)):
            if not (data.x[:, i] < 0).any():
                likelihoods[i] = Poisson()
                self.notes.append(
                    f"{quoted(self.layout.states[i])} holds small counts, so its noise was taken as Poisson's."
                )
                self._amend(likelihoods=tuple(likelihoods))

    def _between_leaps(self, data: Dataset, alike: bool) -> Dataset:
        """Where an input leaps between two rows, its course is unknown, and a fit would make up for it."""
        if not (abrupt := abrupt_changes(data)).any():
            return data
        row, k = np.argwhere(abrupt)[0]
        place = place_of(data, row, self.labels)
        cuts = alike and data.n_states == data.n_measured and not self.knowledge[0].model.starts
        self.notes.append(
            f"The input {quoted(self.layout.driven[k])} leaps between two rows, first {place}. "
            + ("The fit left out such intervals, and predict takes" if cuts else "The fit takes")
            + " it as linear there. If it steps, write two rows at the time of the step, or declare it as 'hold'."
        )
        self.pieces = cut_at(data, np.asarray(abrupt.any(axis=1))) if cuts else None
        return self.pieces or data

    def _with_suspects(self, data: Dataset) -> Dataset:
        """Where the noise is left to the data. A smoother cannot follow doses, so there only a model judges."""
        judged = [
            i for i, likelihood in enumerate(self.knowledge[0].model.likelihoods) if not likelihood.stated
        ]
        if not judged or self.layout.of_kind("dose"):
            return data
        if len(data.t) > self.budget.settings.systems.points and not self.budget.allows(
            2 * Clock.OUTLIERS_PER_VALUE * data.measured.size
        ):
            self.notes.append("There was no time to look for outliers.")
            return data
        return data.with_outliers(find_outliers(data.rescaled(Scale.of(data)), judged))

    def _alike(self, data: Dataset) -> Models:
        knowledge, model = self.knowledge[0], self.knowledge[0].model
        free = len(model.holes) == data.n_states and all(hole.rule == Rule() for hole in model.holes)
        if free and model.is_separable and model.laws is None and len(laws := exact_totals(data)):
            knowledge = knowledge.amended(laws=laws)._replace(guesses=knowledge.guesses, conserves=True)
            totals = " and ".join(total_text(law, self.layout.states) for law in laws)
            self.notes.append(
                f"{totals} is constant within every run to the last digit, so the equations conserve it."
            )
        data = self._with_suspects(data)
        return Models(
            [knowledge], data, self._scale(data), self.parsimony, self.operators, self.budget.settings
        )

    def _scale(self, data: Dataset) -> Scale:
        """A velocity gets its size from its smoothed state."""
        model, scale = self.knowledge[0].model, Scale.of(data)
        if self.layout.order == 2:
            path = denoise(thinned(data).rescaled(scale), model.velocities)[0].x
            for i, k in enumerate(range(data.n_measured, data.n_states)):
                scale.sizes[k] = scale.sizes[i] / scale.time * max(np.sqrt(np.mean(path[:, k] ** 2)), 0.1)
        return scale

    def _varied(self, data: Dataset, alike: Models | None) -> Models:
        """In the same units as `alike` runs, so their forms carry over."""
        data = self._with_suspects(data.with_states(data.x[:, : data.n_measured * self.layout.order]))
        scale = alike.scale if alike else self._scale(data)
        chooses = self.chooses_effects and len(data) > 1
        return Models(
            self.knowledge, data, scale, self.parsimony, self.operators, self.budget.settings, chooses, True
        )

    def _offers(self, attempt: SystemAttempt) -> list[list[Offer]]:
        """From the guesses and the best standard models. The network is asked later, if need be."""
        model = attempt.models.with_found(0)
        offers: list[list[Offer]] = [[] for _ in model.holes]
        fits = attempt.task.seeds if attempt.task.alike else []
        seeds = [fit.model.written_out((), list(map(constant, fit.solution.constants))) for fit in fits]
        for own, hole in zip(offers, model.holes, strict=True):
            if (i := hole.equation) is not None:
                own += [Offer(form, "search") for seed in seeds for form in (seed[i], expand(seed[i]))]
        return offers
