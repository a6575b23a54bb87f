"""Take the listed drafts through the last step: along whole runs, or from segments if they cannot follow those."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.refining import refined_fit, reweighed
from skodesr._estimators.final.statement import Care, stated
from skodesr._estimators.systems.discovery import Discovered
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.following import individual_of
from skodesr._estimators.systems.listing import ALWAYS_LISTED
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.reported_starts import with_reported_starts, with_start_of_next_run
from skodesr._estimators.systems.scoring import PredictedRun, scored
from skodesr._estimators.systems.segments import from_segments
from skodesr._estimators.systems.study import RunStudy
from skodesr._estimators.systems.whole_runs import along_whole_runs
from skodesr._estimators.verdicts import with_loose_constants
from skodesr._fitting.prediction import trajectory
from skodesr._search.clock import Clock
from skodesr._search.systems.sampling import thinned

_MOST_PROBES = 300  # Whether a constant is loose is judged on at most so many points of the fitted path.


class Finisher:
    """It finishes the drafts of one search. Its `notes` say what there was no time for."""

    def __init__(self, discovered: Discovered, runs: Prepared) -> None:
        self.search = discovered.search
        self.budget = discovered.search.budget
        self.runs = runs
        self.refinements = runs.knowledge.refinements
        self.data = discovered.data
        self.pieces = discovered.pieces
        self.notes: list[str] = []

    def finish(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Return as many drafts as there is time for, each with its finished answer, and the best first."""
        cares = Care.for_each([draft.answer for draft in drafts], self.budget.effort)
        finished: list[Draft] = []
        losses = []
        for draft, care in zip(drafts, cares, strict=True):
            is_needed = len(finished) < ALWAYS_LISTED or draft.answer.source == "given"
            if is_needed or self.budget.allows(-Clock.GRACE):
                answer, loss = self._finished(draft, care)
                finished.append(draft._replace(answer=answer))
                losses.append(loss)
        if self.refinements.is_empty:
            return finished
        if min(losses) == np.inf:
            raise ValueError(
                "No model could be fitted with starts='steady' or a formula for sigma. Check that the model can "
                "follow whole runs, that it reaches a steady state under the inputs of each run's first row, and "
                "that the formula for sigma is above 0."
            )
        answers = reweighed([draft.answer for draft in finished], np.array(losses))
        finished = [draft._replace(answer=answer) for draft, answer in zip(finished, answers, strict=True)]
        possible = [draft for draft, loss in zip(finished, losses, strict=True) if loss < np.inf]
        return sorted(possible, key=lambda draft: draft.answer.cost)

    def _finished(self, draft: Draft, care: Care) -> tuple[Answer, float]:
        """Return the finished answer, and the nats of likelihood that it has lost to the user's refinements."""
        data = self._affordable_data(draft)
        is_cut = self.pieces is not None
        n_outliers = tuple(data.outliers.sum(axis=0).tolist())
        draft = draft._replace(answer=draft.answer.found(outliers=n_outliers, between_leaps=is_cut))

        answer = along_whole_runs(draft, data, care, self.budget)
        if answer is None:
            answer = from_segments(draft, partial(self._scored_by_prediction, draft))
        loss = 0.0
        if not self.refinements.is_empty:
            plain = answer
            answer = self._refined(plain.found(remarks=draft.answer.findings.remarks), data, care) or plain
            loss = np.inf if answer is plain else plain.log_likelihood - answer.log_likelihood
        if not is_cut:
            answer = with_start_of_next_run(answer, self.data)
        answer = with_reported_starts(answer, self.runs, self.data)

        stride = len(draft.path.t) // _MOST_PROBES + 1
        points = draft.path.variables[:, ::stride] * answer.sizes[:, None]
        return with_loose_constants(answer, points), loss

    def _refined(self, answer: Answer, data: Dataset, care: Care) -> Answer | None:
        if answer.findings.in_segments:
            return None
        names = self.runs.layout.states
        relative_error = float(np.min(answer.findings.residuals / answer.sizes[: len(names)]))
        study = RunStudy(data, answer.runs[data.numbers], names, relative_error)
        fit = refined_fit(answer, self.refinements, study, care, lambda: not self.budget.allows(-Clock.GRACE))
        return None if fit is None else stated(fit, care)

    def _affordable_data(self, draft: Draft) -> Dataset:
        """Return the data of the last step. They are thinned if the search's were and there is no time for all."""
        data = self._kept_data
        was_thinned = len(draft.problem.data.t) < len(self.search.workspace.all_data.t)
        if was_thinned and not self.budget.allows(Clock.REFIT_PER_VALUE * data.measured.size):
            data = thinned(data)
            self.notes.append(f"Within max_time, the final fit could use only {len(data.t):,} of the points.")
        return data

    @cached_property
    def _kept_data(self) -> Dataset:
        """All the runs, or their pieces if they were cut, without the outliers of the search."""
        if self.pieces is None:
            return self._without_outliers(self.data)
        return self._without_outliers(self.pieces)

    def _without_outliers(self, data: Dataset) -> Dataset:
        """Return the data with the search's outliers set aside.

        The search may have seen the runs thinned or cut, so each outlier is looked up by its run, time and value.
        """
        assert self.search.ranking is not None
        searched = self.search.ranking.problem.data
        scale = self.search.workspace.scale
        times = data.t + data.origins[data.run_of_point]
        run_numbers = data.numbers[data.run_of_point]
        outliers = np.zeros(data.measured.shape, bool)
        for row, state in np.argwhere(searched.outliers):
            run = searched.run_of_point[row]
            time_gaps = times - scale.time * searched.t[row] - searched.origins[run]
            value = searched.recorded[row, state] * scale.sizes[state]
            is_it = run_numbers == searched.numbers[run]
            is_it &= np.abs(time_gaps) < 1e-9 * scale.time
            is_it &= np.isclose(data.x[:, state], value, rtol=1e-9, atol=0.0)
            outliers[is_it, state] = True
        return data.with_outliers(outliers)

    def _scored_by_prediction(self, draft: Draft, answer: Answer) -> Answer:
        """Return the answer with the score and the starts that `predict` gives it, on as many runs as time allows."""
        data = self._without_outliers(self.data)
        most_points = np.diff(data.bounds).max()
        if not self.budget.allows(Clock.REFIT_PER_VALUE * most_points):
            data = thinned(data)

        dynamics = answer.dynamics
        noise = draft.search_noise
        starts = answer.runs.copy()
        predicted_runs: list[PredictedRun] = []
        for k in np.random.default_rng(0).permutation(len(data)):
            if predicted_runs and not self.budget.allows(-Clock.GRACE):
                self.notes.append("Within max_time, R² could be computed on only some of the runs.")
                break
            run = data.with_runs([k])
            individual = individual_of(answer, run, noise, stiff=draft.problem.steps.implicit)
            path = trajectory(dynamics, individual, run, answer.sizes, run.origins[0] + run.t)
            starts[data.numbers[k]] = path[0]
            predicted_runs.append(PredictedRun(run.measured, path[:, : data.n_measured]))
        return scored(answer._replace(runs=starts), predicted_runs)
