"""From ranked fits to answers in the user's units, with their scores and the reasons to doubt them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._estimators.findings import source_of, with_findings
from skodesr._estimators.posterior import Posterior, distinct
from skodesr._estimators.systems.advice import Experiment, constant_totals
from skodesr._estimators.systems.conventions import stated
from skodesr._estimators.systems.preparing import place_of
from skodesr._estimators.systems.rivals import signature
from skodesr._estimators.verdicts import with_loose_constants
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import ZERO, forms_of
from skodesr._fitting.effects import own_uncertainty
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise
from skodesr._fitting.prediction import Predictor, run_score
from skodesr._fitting.run_statistics import departure
from skodesr._fitting.shooting import SHORT_STRETCHES, Shooting
from skodesr._model.model import Model
from skodesr._search.experiments.prices import bends
from skodesr._search.pool import Candidate
from skodesr._search.settings import Clock, Verdicts
from skodesr._search.systems.attempt import SystemAttempt
from skodesr._search.systems.sampling import thinned

Paths = list[tuple[int, Array, Array]]  # the number of each run, its measured states, and all predicted ones
_SAME_ERROR = 1.02  # times that of the fit, for a run in one piece
_WELL_FIXED = 30  # points of a run, from which on its start hardly depends on how they are weighed


class Outcome(NamedTuple):
    """In the user's units."""

    posterior: Posterior
    data: Dataset  # all runs, as they were fitted
    noise: Noise  # around the best answer
    notes: list[str]
    alarms: list[str]  # notes that deserve a warning too
    spared: bool  # whether hidden states and constants by run were too dear to try unasked


class _Report(NamedTuple):
    answer: Answer
    candidate: Candidate
    sizes: Array  # of its variables


@dataclass
class Reporter:
    attempt: SystemAttempt
    layouts: Sequence[Layout]  # with no found state, with one, and so on
    given: Dataset  # all runs, in the user's units
    labels: Sequence[Any]
    first_times: Array  # of each run that the user passed, whether or not it has a value then

    def _layout(self, model: Model) -> Layout:
        first = self.layouts[0]
        if model.label.hidden is not None:
            return first.with_hidden(model.label.hidden)
        return self.layouts[len(model.equations) - len(first.integrated)]

    def __call__(self, notes: list[str]) -> Outcome:
        attempt, budget, m = self.attempt, self.attempt.budget, self.given.n_measured
        loop, guesses = attempt.settings.loop, attempt.guesses
        others = sorted([*attempt.standard, *attempt.rivals], key=lambda one: one.cost)
        candidates = [
            *attempt.leaders(loop.reported),
            *(one for one in others[: loop.reported] if one.cost < np.inf),
        ]
        shown: dict[object, _Report] = {}  # those that differ in a hidden start alone would look the same
        for candidate in sorted(candidates, key=lambda one: one.cost):
            if len(shown) < 2 or budget.allows(-Clock.GRACE / 2):
                report = self._report(candidate, bool(shown) or len(candidates) + len(guesses) == 1)
                shown.setdefault((*candidate.fit.key[::2], forms_of(report.answer.solution.fillings)), report)
        reports = sorted(
            [*(self._report(guess, False) for guess in guesses), *shown.values()], key=lambda r: r.answer.cost
        )
        first, best, sizes = reports[0]
        additive, relative = (best.fit.level * part[:m] for part in best.problem.noise)
        noise = Noise(additive * sizes[:m] ** 2, relative)
        stiff = any(report.candidate.problem.steps.implicit for report in reports)
        answers = self._predicted([report.answer for report in reports], sizes, noise, stiff, notes)
        remarks = list(self._remarks(best, answers[0], sizes))
        alarms = [text for text, alarming in remarks if alarming]
        notes = notes + [text for text, alarming in remarks if not alarming] + alarms

        n, hidden = len(best.fit.model.equations), len(first.model.label.hidden or ())
        points = np.delete(self._path(best).variables * sizes[:, None], range(n - hidden, n), axis=0)
        answers = distinct(answers, [signature(answer, self.given, points) for answer in answers])
        listed = {id(one) for one in candidates}
        unlisted = [one.cost for one in (*attempt.pool.ranked(), *others) if id(one) not in listed]
        return Outcome(
            Posterior(answers, unlisted), self.given, noise, notes, alarms, attempt.spares_experiments
        )

    @staticmethod
    def _path(candidate: Candidate) -> Dataset:
        """Of the states and the user's inputs."""
        path = candidate.problem.path(candidate.fit)
        if not candidate.problem.anchored:
            return path
        n = len(candidate.fit.model.equations)
        return replace(path, x=path.x[:, :n], u=path.u[:, :-1], doses=path.doses[:-1], dosing=None)

    def _report(self, candidate: Candidate, quick: bool) -> _Report:
        """Following each run afresh is dear. If `quick`, the fit's own path stands in wherever that is the same."""
        problem: Shooting = candidate.problem
        fit, layout = candidate.fit, self._layout(candidate.fit.model)
        independence = problem.independence(fit)
        sizes = np.array(fit.model.sizes[: len(layout.variables)])
        doses = [len(fit.model.equations) + k for k in self.given.doses]
        fitted = problem.uncertainty(fit, independence)
        model, solution, population, uncertainty, sizes, remarks, jacobian = stated(
            fit, fitted, sizes, layout.variables, doses
        )
        model = replace(model, label=model.label._replace(hidden=tuple(layout.hidden)))
        source, path = source_of(candidate, self.attempt.task.edit), self._path(candidate)
        next_run = Experiment.like(
            path, Scale(self.attempt.models.scale.time, sizes), problem.data.never_negative
        )
        answer = Answer.of(model, solution, uncertainty, candidate.cost, source)
        answer = answer._replace(sizes=sizes, next_run=next_run._asdict()).with_likelihood(
            *problem.log_likelihood(fit)
        )
        if len(layout.hidden) > len(self.layouts[0].hidden) and any(
            bends(fit.model, f) for f in fit.fillings
        ):
            answer = answer.found(
                doubt="a curve in a hidden state can be traded for others by a change of variable"
            )
        if problem.anchored:
            # A few runs say little about how far the next one's start may lie from theirs.
            count, n = len(problem.data), len(model.equations)
            remarks += self._hidden_starts(answer, layout, population.scatter, sizes)
            scatter = np.hypot(population.scatter * np.sqrt(1 + 3 / count), sizes[:n] / count**2)
            answer = answer._replace(
                population=population._replace(scatter=scatter * (population.scatter > 0))
            )
        answer = with_findings(
            answer.found(remarks=tuple(remarks)), problem, fit, independence, layout.states, sizes
        )
        if problem.process_noise > SHORT_STRETCHES:
            answer = answer.found(fraction=0.0)
        whole = problem.process_noise <= problem.whole_runs and np.array_equal(
            problem.data.bounds, self.given.bounds
        )
        quick &= whole and np.diff(problem.data.bounds).min() >= _WELL_FIXED
        if problem.anchored or (quick and departure(problem, fit) < _SAME_ERROR):
            data, states, n = problem.data, problem.path(fit).x.copy(), len(model.equations)
            states[:, :n] *= sizes[:n]
            x = data.measured * sizes[: data.n_measured]
            answer = self._followed(
                answer, [(data.numbers[r], x[p], states[p]) for r, p in enumerate(data.parts)], sizes
            )
        if len(population.spreads):
            answer = self._with_own_errors(answer, candidate, fitted.covariance, jacobian)
        answer = with_loose_constants(answer, path.variables[:, :: len(path.t) // 300 + 1] * sizes[:, None])
        return _Report(answer, candidate, sizes)

    def _with_own_errors(
        self, answer: Answer, candidate: Candidate, covariance: Array, jacobian: Array
    ) -> Answer:
        """From the `covariance` of the fit's unknowns, and the `jacobian` of the answer's by those."""
        assert answer.population is not None
        problem, numbers = candidate.problem, candidate.problem.data.numbers
        given, leaning = own_uncertainty(problem, candidate.fit, problem.widening(answer.findings.fraction))
        by_unknowns, by_effects = answer.population.own_slopes(
            answer.model, answer.solution.unknowns, answer.effects[numbers]
        )
        slopes = by_unknowns @ jacobian + by_effects @ leaning
        own, links = np.full((2, len(answer.runs), *answer.covariance.shape), np.nan)
        own[numbers] = slopes @ covariance @ slopes.swapaxes(1, 2) + by_effects @ given @ by_effects.swapaxes(
            1, 2
        )
        links[numbers] = slopes @ covariance @ jacobian.T
        return answer._replace(own_covariances=own, own_links=links)

    def _hidden_starts(self, answer: Answer, layout: Layout, scatter: Array, sizes: Array) -> Iterator[str]:
        model, names, n = answer.model, layout.variables, len(answer.model.equations)
        for i in (i for i in range(n - len(layout.hidden), n) if i not in model.starts):
            onset = replace(model, equations=(model.onsets.get(i, ZERO),), holes=()).written_out((), [])[0]
            spread = f", with a spread of {scatter[i]:.2g} between runs" * bool(scatter[i] > 0.01 * sizes[i])
            yield f"{quoted(names[i])} starts at {to_text(to_sympy(onset, names), 3)}{spread}."
        if model.holes and len(layout.hidden) > len(self.layouts[0].hidden):
            yield "A hidden state is defined only up to a change of variable, so other forms can fit as well."

    @cached_property
    def _kept(self) -> Dataset:
        """The given runs without the outliers of the fit, which may have seen them thinned or cut."""
        data, fitted, scale = self.given, self.attempt.pool.best.problem.data, self.attempt.models.scale
        times, outliers = data.t + data.origins[data.run_of_point], np.zeros(data.measured.shape, bool)
        for row, i in np.argwhere(fitted.outliers):
            run = fitted.run_of_point[row]
            there = np.abs(times - scale.time * fitted.t[row] - fitted.origins[run]) < 1e-9 * scale.time
            there &= np.isclose(data.x[:, i], fitted.recorded[row, i] * scale.sizes[i], 1e-9, 0.0)
            outliers[there & (data.numbers[data.run_of_point] == fitted.numbers[run]), i] = True
        return data.with_outliers(outliers)

    def _predicted(
        self, answers: list[Answer], sizes: Array, noise: Noise, stiff: bool, notes: list[str]
    ) -> list[Answer]:
        """Those without a score, run by run, so that all have seen the same ones when time is up. If not even one
        run is done by then, lesser answers that the search found are dropped.
        """
        data, budget = self._kept, self.attempt.budget
        paths: dict[int, Paths] = {k: [] for k, answer in enumerate(answers) if np.isnan(answer.score)}
        if paths and not budget.allows(Clock.REFIT_PER_VALUE * np.diff(data.bounds).max()):
            data = thinned(data)
        systems = {k: answers[k].system for k in paths}
        for done, run in enumerate(np.random.default_rng(0).permutation(len(data)) if paths else ()):
            if done and not budget.allows(-Clock.GRACE):
                notes.append(f"R² comes from {done} of the runs.")
                break
            predictor = Predictor(data.with_runs([run]), sizes, answers[0].model.starts, noise, stiff)
            for k, own in paths.items():
                if own or (
                    not done and (not k or answers[k].source == "given" or budget.allows(-Clock.GRACE))
                ):
                    path = predictor.trajectory(systems[k], predictor.anchors(systems[k]), predictor.t)
                    own.append((data.numbers[run], predictor.x, path))
        return [
            self._followed(a, paths[k], sizes) if k in paths else a
            for k, a in enumerate(answers)
            if paths.get(k, True)
        ]

    def _followed(self, answer: Answer, runs: Paths, sizes: Array) -> Answer:
        """With its score, and each run's state at the first time that the user gave."""
        data, starts = self.given, np.full((len(self.first_times), runs[0][2].shape[1]), np.nan)
        starts[[number for number, _, _ in runs]] = [path[0] for _, _, path in runs]
        for run in np.flatnonzero(self.first_times[data.numbers] < data.origins).tolist():
            if np.isfinite(start := starts[number := data.numbers[run]]).all():
                times = np.array([data.origins[run], self.first_times[number]])
                start[:] = integrate(answer.system, start, times, sizes, 1e-9, 0.2, data.schedule(run))[0][1]
        return scored(answer._replace(runs=starts), [(x, path[:, : x.shape[1]]) for _, x, path in runs])

    def _remarks(self, best: Candidate, answer: Answer, sizes: Array) -> Iterator[tuple[str, bool]]:
        """On the data and on the best answer, and whether each deserves a warning."""
        attempt, layout, (_, fit, problem, _) = self.attempt, self._layout(answer.model), best
        models, data = attempt.models, problem.data
        if len(models.data.t) < len(models.everything.t) and (
            attempt.searches or len(data.t) < len(models.everything.t)
        ):
            what = "Forms" if len(data.t) == len(models.everything.t) else "Forms and constants"
            part = (
                f"{len(models.data)} of the runs"
                if attempt.anchored
                else f"{len(models.data.t)} of the points"
            )
            yield f"{what} were found on {part}.", False
        time = models.scale.time
        places = [
            f"{quoted(layout.states[i])} {place_of(data, row, self.labels, time)}"
            for row, i in np.argwhere(data.outliers)
        ]
        if places:
            yield f"{len(places)} outlier(s) were left out of the fit: {some_of(places, 6)}.", False
        open_to_laws = attempt.searches and not attempt.anchored and not models.knowledge[0].conserves
        if open_to_laws and (
            totals := constant_totals(data, problem.path(fit), sizes[: data.n_measured], layout.states)
        ):
            fact = (
                f"{' and '.join(totals)} {'is' if len(totals) == 1 else 'are each'} constant within every run"
            )
            yield f"{fact}, so other forms fit as well. If that is a law, pass conserve={totals}.", False
        if problem.process_noise > SHORT_STRETCHES:
            yield "The model cannot follow whole runs, so its constants come from short stretches.", False
        if answer.score < Verdicts.POOR_FIT and answer.findings.fraction < Verdicts.WHITE:
            order = " (try order=2)" if layout.order == 1 else ""
            cause = f"a missing state{order}, an input, or a difference between the runs"
            cause = "a missing input, or a term that the search does not know" if attempt.anchored else cause
            text = "The fit is poor: the residuals follow a pattern, so the model misses something."
            yield f"{text} That may be {cause}.", not attempt.budget.cut_short
        for hole, given, filling in zip(fit.model.holes, answer.model.holes, fit.fillings, strict=True):
            for k in hole.rule.opposed(filling):
                term = to_text(to_sympy(given.rule.required[k][1], layout.variables))
                yield (
                    f"The data oppose the required sign of {term} for {quoted(hole.name)}, so it is held near 0.",
                    True,
                )


def scored(answer: Answer, runs: list[tuple[Array, Array]]) -> Answer:
    """`runs` hold the measured states and their prediction. One that has diverged explains nothing."""
    x, predicted = (np.vstack(parts) for parts in zip(*runs, strict=True))
    seen, squares = np.isfinite(x), (x - predicted) ** 2
    counts, followed = np.maximum(seen.sum(axis=0), 1), np.isfinite(squares)
    variance = ((x - x.sum(axis=0, where=seen) / counts) ** 2).sum(axis=0, where=seen) / counts
    mean_squares = squares.sum(axis=0, where=followed) / np.maximum(followed.sum(axis=0), 1)
    mean_squares[~followed.any(axis=0)] = np.inf
    lost = (seen & ~followed).any(axis=0)
    still = variance <= 1e-20 * np.nanmax(np.nan_to_num(x) ** 2, axis=0)
    explained = np.where(
        still, 1.0 * (mean_squares <= 1e-12 * np.nan_to_num(x**2).max(axis=0)), 1 - mean_squares / variance
    )
    explained = np.where(lost, -1.0, np.maximum(explained, -1.0))
    answer = answer.found(
        explained=tuple(explained.tolist()), residuals=tuple(np.sqrt(mean_squares).tolist())
    )
    return answer._replace(score=float(np.mean([run_score(*run) for run in runs])))
