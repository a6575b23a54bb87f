"""From a model and checked runs to ranked fits: prepare, rescale, propose and search."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.systems.advice import total_text
from skodesr._estimators.systems.outcome import Outcome, Reporter
from skodesr._estimators.systems.preparing import abrupt_changes, cut_at, exact_totals, noticed_counts
from skodesr._expressions.rewriting import expand
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import Expr, constant
from skodesr._fitting.flows import Fitted, fit_flow, on_other_data
from skodesr._fitting.noise import denoise, independent_share
from skodesr._fitting.outliers import explained_by, find_outliers
from skodesr._fitting.shooting import WHOLE_RUNS
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model
from skodesr._model.rules import Rule
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Clock, Experiments, Systems
from skodesr._search.systems.costs import Weighing, weighed_misfit
from skodesr._search.systems.pool import Candidate, cannot_integrate
from skodesr._search.systems.sampling import in_canonical_order, thinned
from skodesr._search.systems.search import SystemSearch

Proposer = Callable[[Dataset], list[list[Expr]]]


class Pooled(NamedTuple):
    """What a search finds that takes all runs alike."""

    candidates: list[Candidate]
    scale: Scale
    report: Callable[[], Outcome]

    @property
    def is_settled(self) -> bool:
        """Whether the best leaves only low noise on whole runs."""
        _, fit, _, shooting = self.candidates[0]
        white = independent_share(shooting.data, shooting.path(fit), shooting.noise) > Experiments.WHITE
        quiet = np.nanmean((shooting.data.x - shooting.path(fit).x) ** 2) < Experiments.QUIET**2
        return (
            white
            and bool(quiet)
            and shooting.process_noise == WHOLE_RUNS
            and shooting.counts.sum() > Experiments.MANY
        )


@dataclass
class Discovery:
    layout: Layout
    knowledge: Knowledge
    propose: Proposer | None
    edit: bool
    operators: Collection[str]
    parsimony: float
    budget: Budget
    rng: np.random.Generator
    labels: Sequence[Any]  # of the runs

    def __call__(self, given: Dataset) -> Outcome:
        return self.pooled(given).report()

    def pooled(self, given: Dataset) -> Pooled:
        given, notes = in_canonical_order(given), list[str]()
        data = self._between_leaps(given, notes)
        model = self.knowledge.model
        free = len(model.holes) == data.n_states and all(hole.rule == Rule() for hole in model.holes)
        if free and model.is_separable and model.laws is None and len(laws := exact_totals(data)):
            self.knowledge = self.knowledge._replace(model=replace(model, laws=laws), conserves=True)
            totals = " and ".join(total_text(law, self.layout.states) for law in laws)
            notes.append(
                f"{totals} is constant within every run to the last digit, so the equations conserve it."
            )
        likelihoods, outliers = self.noise(data, notes)
        kept = data.with_states(np.where(outliers, np.nan, data.x))
        scale = self._scale(kept)
        everything, sample = kept.rescaled(scale), thinned(kept).rescaled(scale)
        model, *others = (
            replace(one, likelihoods=likelihoods).rescaled(scale.sizes.tolist(), scale.time)
            for one in (self.knowledge.model, *self.knowledge.guesses)
        )
        guesses = [self._fitted(guess, sample, f"guesses[{k}]") for k, guess in enumerate(others)]

        def reprieved(fitted: Fitted) -> Dataset | None:
            """The data with those suspects that the fit explains, as it does a sharp peak; None if there are none."""
            shooting, fit = fitted
            if not outliers.any() or len(shooting.data.t) < len(data.t):
                return None
            innocent = outliers & explained_by(data.rescaled(scale), shooting.path(fit), shooting.noise)
            outliers[innocent] = False
            return (
                data.with_states(np.where(outliers, np.nan, data.x)).rescaled(scale)
                if innocent.any()
                else None
            )

        if model.holes:
            candidates, weighing = self._search(model, sample, everything, guesses, reprieved)
        else:
            fitted = self._fitted(model, sample, "known")
            if len(sample.t) < len(data.t) and self._has_time_for(data):
                fitted = on_other_data(model, everything, fitted[1].solution) or fitted
            if fuller := reprieved(fitted):
                fitted = on_other_data(model, fuller, fitted[1].solution) or fitted
            weighing = Weighing(smooth=True)
            candidates = [Candidate(weighed_misfit(*fitted, weighing), fitted[1], (), fitted[0])]
        notes += self.outlier_notes(data, outliers)
        whole = len(candidates[0].shooting.data.t) == len(data.t)
        if len(sample.t) < len(data.t) and (model.holes or not whole):
            notes.append(
                f"{'Forms' if whole else 'Forms and constants'} were found on {len(sample.t)} of the points."
            )
        reporter = Reporter(self.layout, self.knowledge, given, scale, self.edit, self.parsimony, self.budget)
        return Pooled(
            candidates,
            scale,
            partial(self.budget.essential, lambda: reporter(candidates, guesses, weighing, list(notes))),
        )

    def outlier_notes(self, data: Dataset, outliers: Array) -> list[str]:
        places = [
            f"{quoted(self.layout.states[i])} {self._place(data, row)}" for row, i in np.argwhere(outliers)
        ]
        return [f"{len(places)} outlier(s) were left out of the fit: {some_of(places, 6)}."] * bool(places)

    def _place(self, data: Dataset, row: int) -> str:
        run = data.run_of_point[row]
        return f"at time {data.t[row] + data.origins[run]:g} of run {self.labels[data.numbers[run]]}"

    def _between_leaps(self, data: Dataset, notes: list[str]) -> Dataset:
        """Where an input leaps between two rows, its course is unknown, and a search would invent terms for it."""
        if not (abrupt := abrupt_changes(data)).any():
            return data
        row, k = np.argwhere(abrupt)[0]
        model = self.knowledge.model
        cuts = bool(model.holes) and data.n_states == data.n_measured and not model.starts
        notes.append(
            f"The input {quoted(self.layout.driven[k])} leaps between two rows, first {self._place(data, row)}. "
            + ("The fit left out such intervals, and predict takes" if cuts else "The fit takes")
            + " it as linear there. If it steps, write two rows at the time of the step, or declare it as 'hold'."
        )
        return cut_at(data, np.asarray(abrupt.any(axis=1))) if cuts else data

    def noise(self, data: Dataset, notes: list[str]) -> tuple[tuple[Likelihood, ...], Array]:
        """Each state's likelihood, and a mask of suspected outliers. Only noise that is left to "auto" is judged."""
        likelihoods, outliers = list(self.knowledge.model.likelihoods), np.zeros(data.x.shape, bool)
        for i in noticed_counts(thinned(data), tuple(likelihoods)):
            if not (data.x[:, i] < 0).any():
                likelihoods[i] = Likelihood("poisson")
                notes.append(
                    f"{quoted(self.layout.states[i])} holds small counts, so its noise was taken as Poisson's."
                )
        if any(judged := [likelihood.kind == "auto" for likelihood in likelihoods]):
            if len(data.t) > Systems.POINTS and not self.budget.allows(
                2 * Clock.OUTLIERS_PER_VALUE * data.measured.size
            ):
                notes.append("There was no time to look for outliers.")
            else:
                outliers = find_outliers(data.rescaled(Scale.of(data)), np.flatnonzero(judged).tolist())
        return tuple(likelihoods), outliers

    def _scale(self, data: Dataset) -> Scale:
        """A velocity gets its size from its smoothed state."""
        scale, velocities = Scale.of(data), self.knowledge.model.velocities
        if velocities:
            path = denoise(thinned(data).rescaled(scale), velocities)[0].x
            for k, (i, _) in velocities.items():
                scale.sizes[k] = scale.sizes[i] / scale.time * max(np.sqrt(np.mean(path[:, k] ** 2)), 0.1)
        return scale

    def _fitted(self, model: Model, data: Dataset, label: str) -> Fitted:
        rng = self.rng.spawn(1)[0]  # so that guesses do not shift the search's draws
        if (fitted := fit_flow(model, data, rng, self.budget.effort, lambda: self.budget.cut_short)) is None:
            raise cannot_integrate(f"{label}: no solution")
        return fitted

    def _has_time_for(self, data: Dataset) -> bool:
        return self.budget.allows(Clock.REFIT_PER_VALUE * (data.x.size + 20 * len(data)))

    def _search(
        self,
        model: Model,
        sample: Dataset,
        everything: Dataset,
        guesses: list[Fitted],
        reprieved: Callable[[Fitted], Dataset | None],
    ) -> tuple[list[Candidate], Weighing]:
        """The leaders, and how their misfits count. Totals are conserved last."""
        amounts = sample.n_measured > 2 and bool(sample.never_negative.all()) and not sample.u.size
        prior = ModelPrior(model, np.isfinite(sample.x).sum(), self.parsimony, self.operators, amounts)
        offers = self._offers(model, sample, guesses)
        pool = SystemSearch(
            replace(model, laws=None), sample, prior, self.budget, self.rng, offers, self.edit
        ).run()
        with self.budget.stoppable():
            if len(sample.t) < len(everything.t) and self._has_time_for(everything):
                pool = pool.on(everything, self.budget.count)
            self.budget.count()
            if fuller := reprieved((pool.best.shooting, pool.best.fit)):
                pool = pool.on(fuller, self.budget.count)
        if model.laws is not None:
            pool = pool.conserving(model.laws, self.budget)
        return [pool.best, *list(pool.leaders(Systems.REPORTED))[1:]], pool.weighing

    def _offers(self, model: Model, data: Dataset, guesses: list[Fitted]) -> list[list[Offer]]:
        """The network knows only measured states, so it sees velocities and inputs as further ones."""
        proposals: list[list[Expr]] = [[] for _ in model.equations]
        if self.propose is not None and not self.budget.cut_short:
            velocities = denoise(data, model.velocities)[0].x if model.velocities else data.x
            seen = np.hstack([data.measured, velocities[:, data.n_measured :], data.u])
            proposals = self.propose(Dataset.join([(data.t[part], seen[part]) for part in data.parts]))
        seeds = [s.model.written_out((), list(map(constant, fit.solution.constants))) for s, fit in guesses]
        offers: list[list[Offer]] = [[] for _ in model.holes]
        for own, hole in zip(offers, model.holes, strict=True):
            if (i := hole.equation) is not None:
                own += [Offer(form, "network", guessed=True) for form in proposals[i]]
                own += [Offer(form, "search") for seed in seeds for form in (seed[i], expand(seed[i]))]
        return offers
