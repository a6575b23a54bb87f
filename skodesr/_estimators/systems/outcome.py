"""From ranked fits to answers in the user's units, with their scores and the reasons to doubt them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.final.statement import Care
from skodesr._estimators.posterior import Posterior, distinct
from skodesr._estimators.systems.advice import constant_totals
from skodesr._estimators.systems.discovery import Discovered
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.finishing import along_whole_runs, from_segments
from skodesr._estimators.systems.preparing import Prepared, place_of
from skodesr._estimators.systems.rivals import signature
from skodesr._estimators.systems.runs import individual_of
from skodesr._estimators.systems.starts import HeldStarts, steady_start
from skodesr._estimators.systems.study import scored
from skodesr._estimators.verdicts import on_residuals, with_loose_constants
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import ZERO, add, forms_of, number
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise
from skodesr._fitting.prediction import trajectory
from skodesr._fitting.resting import steady_runs
from skodesr._search.pool import STANDARD, Candidate
from skodesr._search.prior import front, size_of
from skodesr._search.settings import Clock
from skodesr._search.systems.sampling import thinned


class Outcome(NamedTuple):
    """In the user's units."""

    answers: list[Answer]
    data: Dataset  # all runs, as they were fitted
    noise: Noise  # around the best answer
    notes: list[str]
    alarms: list[str]  # what deserves a warning
    spared: bool  # whether hidden states and constants by run were too dear to try unasked


class Reporter:
    def __init__(self, discovered: Discovered, runs: Prepared) -> None:
        self.search = discovered.search
        assert self.search.ranking is not None
        self.ranking = self.search.ranking
        self.budget = self.search.budget
        self.runs = runs
        self.given = discovered.data
        self.pieces = discovered.pieces
        self.notes = discovered.notes
        self.labels = runs.labels
        self.first_times = runs.first_times
        self._layout = runs.layout_of

    def __call__(self, ranked: Callable[[Posterior], list[Answer]]) -> Outcome:
        notes = list(self.notes)
        drafts, unlisted = self._drafts()
        _, best, path, _ = drafts[0]
        n, hidden = len(best.fit.model.equations), len(drafts[0].answer.model.label.hidden or ())
        points = np.delete(path.variables * drafts[0].answer.sizes[:, None], range(n - hidden, n), axis=0)
        answers = [draft.answer for draft in drafts]
        answers = distinct(answers, [signature(answer, self.given, points) for answer in answers])
        answers = ranked(Posterior(answers, unlisted))

        # Merging and ranking leave each answer its solution.
        by_solution = {id(draft.answer.solution): draft for draft in drafts}
        drafts = [by_solution[id(answer.solution)]._replace(answer=answer) for answer in answers]
        budget = self.budget
        cares = Care.for_each(answers, budget.effort)
        answers = []
        for draft, care in zip(drafts, cares, strict=True):
            if len(answers) < 2 or draft.answer.source == "given" or budget.allows(-Clock.GRACE):
                answers.append(self._finished(draft, care, notes))

        remarks = list(self._remarks(drafts[0], answers[0]))
        alarms = [text for text, alarming in remarks if alarming]
        notes = [*dict.fromkeys(notes), *(text for text, alarming in remarks if not alarming), *alarms]
        if answers[0].findings.adequacy == Adequacy.LOST and not budget.cut_short:
            verdict = on_residuals(answers[0], self._layout(answers[0].model).outputs, system=True)
            alarms += [f"The fit is {verdict.word}: {verdict.reason}"] if verdict else []
        noise = self._noise(drafts[0], answers[0])
        return Outcome(answers, self.given, noise, notes, alarms, self.search.spares_latent_search)

    def _drafts(self) -> tuple[list[Draft], list[float]]:
        """By cost; and the costs of the candidates that are not listed."""
        settings = self.search.settings
        ranked = self.ranking.ranked()
        searched = [one for one in ranked if one.fit.model.holes]
        sizes = [size_of(one.fit.fillings) + len(one.fit.population.spreads) for one in searched]
        standard = [one for one in ranked if one.sources == STANDARD]
        listed = {one.fit.key for one in ranked[: settings.loop.reported]}
        listed |= {one.fit.key for one in front(searched, sizes, 1)}
        listed |= {one.fit.key for one in standard[: settings.comparison.standard_shown]}
        listed |= {one.fit.key for one in ranked if not one.sources}
        candidates = [one for one in ranked if one.fit.key in listed]
        unlisted = [one.cost for one in ranked if one.fit.key not in listed]
        # A guess stands even if a rule forbids it.
        candidates += [one._replace(cost=np.inf) for one in self.search.guesses if one.fit.key not in listed]

        shown: dict[object, Draft] = {}  # those that differ in a hidden start alone would look the same
        for candidate in candidates:
            if len(shown) < 2 or not candidate.sources or self.budget.allows(-Clock.GRACE / 2):
                draft = self._draft(candidate)
                shown.setdefault((*candidate.fit.key[::2], forms_of(draft.answer.solution.fillings)), draft)
        return list(shown.values()), unlisted

    def _draft(self, candidate: Candidate) -> Draft:
        layout = self._layout(candidate.fit.model)
        source = candidate.source(self.search.task.edits)
        return Draft.of(candidate, source, layout, self.runs.layout, self.given, len(self.first_times))

    def _finished(self, draft: Draft, care: Care, notes: list[str]) -> Answer:
        data, layout, budget = self._kept, self._layout(draft.answer.model), self.budget
        if len(draft.candidate.problem.data.t) < len(self.search.workspace.all_data.t) and not budget.allows(
            Clock.REFIT_PER_VALUE * data.measured.size
        ):
            data = thinned(data)
            notes.append(f"There was time for the last fit to {len(data.t):,} of the points only.")
        outliers = tuple(data.outliers.sum(axis=0).tolist())
        draft = draft._replace(answer=draft.answer.found(outliers=outliers, between_leaps=self._is_cut))
        if (answer := along_whole_runs(draft, data, layout.states, care, budget)) is None:
            answer = from_segments(draft, layout.states, lambda own: self._predicted(draft, own, notes))
        answer = self._with_starts(answer, layout)
        path = draft.path
        return with_loose_constants(
            answer, path.variables[:, :: len(path.t) // 300 + 1] * answer.sizes[:, None]
        )

    @property
    def _is_cut(self) -> bool:
        return self.pieces is not None

    @staticmethod
    def _noise(draft: Draft, answer: Answer) -> Noise:
        """By which `predict` weighs a run's values. For counts it is the search's approximation."""
        fit, problem, m = draft.candidate.fit, draft.candidate.problem, len(answer.findings.noise)
        additive, linear, relative = np.transpose(answer.findings.noise)
        return Noise(
            np.where(linear > 0, fit.level * problem.noise.additive[:m] * answer.sizes[:m] ** 2, additive),
            np.where(linear > 0, fit.level * problem.noise.relative[:m], relative),
        )

    def _with_starts(self, answer: Answer, layout: Layout) -> Answer:
        """With each run's state at the first time that the user gave, and with what a new run's start may be."""
        data, runs, n = self.given, answer.runs.copy(), len(answer.model.equations)
        longest = runs[data.numbers[data.durations.argmax()], :n]
        if np.isfinite(longest).all() and not self._is_cut:
            answer = answer._replace(next_run={**answer.next_run, "start": longest.copy()})
        for run in np.flatnonzero(self.first_times[data.numbers] < data.origins).tolist():
            if np.isfinite(start := runs[label := data.numbers[run], :n]).all():
                times = np.array([data.origins[run], self.first_times[label]])
                start[:] = integrate(
                    answer.dynamics, start, times, answer.sizes, 1e-9, 0.2, data.schedule(run)
                )[0][1]
        if (population := answer.population) is None:
            return answer._replace(runs=runs)
        remarks = (*answer.findings.remarks, *self._hidden_starts(answer, layout))
        states = answer.of_states(range(n))
        for run in np.flatnonzero(steady_runs(data)).tolist():
            label = data.numbers[run]
            if np.isfinite(runs[label]).all():
                own = answer.with_unknowns(answer.own_values(runs[[label], n:])[0])
                runs[label, states] = steady_start(own, data, run, runs[label, :n])[states]
        # A few runs say little about how far the next one's start may lie from theirs.
        scatter = np.hypot(population.scatter * np.sqrt(1 + 3 / len(data)), answer.sizes[:n] / len(data) ** 2)
        assert answer.starts is not None
        population = population._replace(
            scatter=scatter * (answer.starts.fitted | (answer.starts.spreads > 0))
        )
        return answer._replace(runs=runs, population=population).found(remarks=remarks)

    def _hidden_starts(self, answer: Answer, layout: Layout) -> Iterator[str]:
        assert answer.population is not None
        model, names, n = answer.model, layout.variables, len(answer.model.equations)
        is_forgotten = np.asarray(HeldStarts.of(answer, self.given).forgotten.all(axis=0))
        for i in range(n - len(layout.hidden), n):
            if i in model.starts or is_forgotten[i]:
                continue
            formula = add(model.start_formulas.get(i, ZERO), number(answer.population.centres[i]))
            scatter = np.nanstd(answer.runs[:, i]) * (formula.is_scalar and len(self.given) > 1)
            spread = f", with a spread of {scatter:.2g} between runs" * bool(scatter > 0.01 * answer.sizes[i])
            yield f"{quoted(names[i])} starts at {to_text(to_sympy(formula, names), 3)}{spread}."
        if model.holes and len(layout.hidden) > len(self.runs.layout.hidden):
            yield "A hidden state is defined only up to a change of variable, so other forms can fit as well."

    @cached_property
    def _kept(self) -> Dataset:
        """The runs without the outliers of the fit, which may have seen them thinned or cut."""
        return self._without_outliers(self.pieces if self.pieces is not None and self._is_cut else self.given)

    def _without_outliers(self, data: Dataset) -> Dataset:
        fitted, scale = self.ranking.problem.data, self.search.workspace.scale
        times, outliers = data.t + data.origins[data.run_of_point], np.zeros(data.measured.shape, bool)
        for row, i in np.argwhere(fitted.outliers):
            run = fitted.run_of_point[row]
            there = np.abs(times - scale.time * fitted.t[row] - fitted.origins[run]) < 1e-9 * scale.time
            there &= np.isclose(data.x[:, i], fitted.recorded[row, i] * scale.sizes[i], 1e-9, 0.0)
            outliers[there & (data.numbers[data.run_of_point] == fitted.numbers[run]), i] = True
        return data.with_outliers(outliers)

    def _predicted(self, draft: Draft, answer: Answer, notes: list[str]) -> Answer:
        """With the score and the starts that `predict` gives it, from as many runs as there is time for."""
        data, budget, problem = (
            self._without_outliers(self.given),
            self.budget,
            draft.candidate.problem,
        )
        if not budget.allows(Clock.REFIT_PER_VALUE * np.diff(data.bounds).max()):
            data = thinned(data)
        m, dynamics, runs, pairs = (
            data.n_measured,
            answer.dynamics,
            answer.runs.copy(),
            list[tuple[Array, Array]](),
        )
        additive, relative = (draft.candidate.fit.level * part[:m] for part in problem.noise)
        noise = Noise(additive * answer.sizes[:m] ** 2, relative)
        for run in np.random.default_rng(0).permutation(len(data)):
            if pairs and not budget.allows(-Clock.GRACE):
                notes.append("There was no time to take R² from all the runs.")
                break
            one = data.with_runs([run])
            own = individual_of(answer, one, noise, problem.steps.implicit)
            path = trajectory(dynamics, own, one, answer.sizes, one.origins[0] + one.t)
            runs[data.numbers[run]] = path[0]
            pairs.append((one.measured, path[:, :m]))
        return scored(answer._replace(runs=runs), pairs)

    def _remarks(self, best: Draft, answer: Answer) -> Iterator[tuple[str, bool]]:
        """On the data and on the best answer, and whether each deserves a warning."""
        search, layout, (_, fit, problem, _) = self.search, self._layout(answer.model), best.candidate
        workspace, data = search.workspace, problem.data
        has_searched = bool(search.pool.best.fit.model.holes)
        if len(workspace.data.t) < len(workspace.all_data.t) and has_searched:
            part = (
                f"{len(workspace.data)} of the runs"
                if search.is_latent
                else f"{len(workspace.data.t)} of the points"
            )
            yield f"Forms were found on {part}.", False
        time = workspace.scale.time
        places = [
            f"{quoted(layout.states[i])} {place_of(data, row, self.labels, time)}"
            for row, i in np.argwhere(data.outliers)
        ]
        if places:
            yield f"{len(places)} outlier(s) were left out of the fit: {some_of(places, 6)}.", False
        open_to_laws = has_searched and problem.is_plain_form(fit) and not workspace.knowledge[0].conserves
        if open_to_laws and (
            totals := constant_totals(data, problem.path(fit), answer.sizes[: data.n_measured], layout.states)
        ):
            fact = (
                f"{' and '.join(totals)} {'is' if len(totals) == 1 else 'are each'} constant within every run"
            )
            yield f"{fact}, so other forms fit as well. If that is a law, pass conserve={totals}.", False
        for hole, given, filling in zip(fit.model.holes, answer.model.holes, fit.fillings, strict=True):
            for k in hole.rule.opposed(filling):
                term = to_text(to_sympy(given.rule.required[k][1], layout.variables))
                yield (
                    f"The data oppose the required sign of {term} for {quoted(hole.name)}, so it is held near 0.",
                    True,
                )
