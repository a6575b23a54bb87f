"""From ranked trials of a population to answers in the user's units."""

from dataclasses import dataclass, replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer, with_guesses
from skodesr._estimators.systems.advice import Experiment
from skodesr._estimators.systems.conventions import stated
from skodesr._estimators.systems.outcome import Outcome, poor_fit, scored
from skodesr._estimators.verdicts import with_distances
from skodesr._expressions.operators import PRICES
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import ZERO, forms_of
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise
from skodesr._fitting.trials import Trial
from skodesr._search.budget import Budget
from skodesr._search.experiments.costs import bends
from skodesr._search.experiments.models import Models
from skodesr._search.experiments.pool import Entry, Pool
from skodesr._search.experiments.seeds import first_rows
from skodesr._search.prior import Prior, written_price
from skodesr._search.settings import Clock, Experiments, Systems, Verdicts


@dataclass
class PopulationReporter:
    layout: Layout
    models: Models
    pool: Pool
    data: Dataset  # all that the user gave
    budget: Budget
    found: int  # hidden states
    runner_up: float  # by how much the best model with another count of them is dearer

    def __call__(self, guesses: list[Trial], notes: list[str]) -> Outcome:
        shooting, best = self.pool.shooting, self.pool.best.trial
        entries = [
            entry
            for rank, entry in enumerate(self.pool.leaders(Systems.REPORTED))
            if rank < 2 or self.budget.allows(-Clock.GRACE / 2)
        ]
        # Those that differ in a hidden start alone would look the same.
        distinct = {
            entry.trial.key[::2] + forms_of(entry.trial.solution.fillings): entry for entry in entries[::-1]
        }
        reports = [self._answer(entry) for entry in sorted(distinct.values(), key=lambda entry: entry.cost)]
        given = self._given(guesses, reports[0][0], best)
        answers = with_guesses([answer for answer, _ in reports], [answer for answer, _, _ in given])
        best, sizes = next(
            ((t, s) for a, s, t in given if a.solution is answers[0].solution), (best, reports[0][1])
        )

        n, m, wide = len(best.model.equations), self.data.n_measured, shooting.path(best)
        path = replace(wide, x=wide.x[:, :n], u=wide.u[:, :-1], doses=wide.doses[:-1])
        scale = Scale(self.models.scale.time, sizes)
        answers = self._with_distances(answers, path.variables * sizes[:, None])
        if self.runner_up < Verdicts.RIVALRY:
            answers[0] = answers[0].found(
                doubt="a model with another number of hidden states fits about as well"
            )
        elif self.found and any(bends(best.model, filling) for filling in best.solution.fillings):
            answers[0] = answers[0].found(
                doubt="a curve in a hidden state can be traded for others by a change of variable"
            )
        noise = Noise(*(best.level * part for part in shooting.base.noise))
        alarms = poor_fit(answers[0], "a missing input, or a term that the search does not know")
        return Outcome(
            self.layout,
            answers,
            sizes,
            Noise(noise.additive * sizes[:m] ** 2, noise.relative),
            Experiment.like(path, scale, shooting.data.never_negative),
            notes + alarms,
            alarms * (not self.budget.cut_short),
        )

    def _answer(self, entry: Entry) -> tuple[Answer, Array]:
        """And the sizes of its variables."""
        (cost, trial), shooting, layout = entry, self.pool.shooting, self.layout
        data, n, m = shooting.data, len(trial.model.equations), self.data.n_measured
        given, doses = self.models.given[trial.model], [n + k for k in self.data.doses]
        model, solution, population, uncertainty, sizes, remarks = stated(
            trial,
            shooting.uncertainty(trial),
            given,
            self.models.sizes[trial.model][:-1],
            layout.variables,
            doses,
        )
        answer = Answer.of(model, solution, uncertainty, cost, "search" if model.holes else "given")
        runs = np.full((self.data.numbers.max() + 1, trial.states.shape[1]), np.nan)
        runs[data.numbers] = first_rows(shooting, trial)
        runs[:, :n] *= sizes[:n]
        for i in (i for i in range(n - len(layout.hidden), n) if i not in model.starts):
            onset = replace(model, equations=(model.onsets.get(i, ZERO),), holes=()).written_out((), [])[0]
            text = f"{quoted(layout.variables[i])} starts at {to_text(to_sympy(onset, layout.variables), 3)}"
            differs = population.scatter[i] > 0.01 * sizes[i]
            remarks.append(
                text + (f", with a spread of {population.scatter[i]:.2g} between runs." if differs else ".")
            )
        if self.found:
            remarks.append(
                "A hidden state is defined only up to a change of variable, so other forms can fit as well."
            )

        # A few runs say little about how far the next one's start may lie from theirs.
        count = len(data)
        scatter = np.hypot(population.scatter * np.sqrt(1 + 3 / count), sizes[:n] / count**2) * (
            population.scatter > 0
        )
        answer = answer._replace(population=population._replace(scatter=scatter), runs=runs).found(
            fraction=shooting.independence(trial), spare=shooting.spare(trial), remarks=tuple(remarks)
        )
        if any(known := [likelihood.absolute for likelihood in model.likelihoods]):
            assert trial.deviances is not None
            share = shooting.base.counts[known].sum() / shooting.count
            spare = max(round(share * (shooting.count - len(solution.unknowns))), 1)
            answer = answer.with_chi_square(float(trial.deviances[known].sum()), spare, all(known))
        path, x = shooting.path(trial).measured * sizes[:m], data.x * sizes[:m]
        return scored(answer, [(x[part], path[part]) for part in data.parts]), sizes

    def _given(self, guesses: list[Trial], answer: Answer, best: Trial) -> list[tuple[Answer, Array, Trial]]:
        """A guess is priced as if the search had written it."""
        models, pool = self.models, Pool(self.pool.task, self.pool.shooting, self.pool.fraction)
        prior = Prior(
            np.ones(len(self.layout.variables)), pool.shooting.count, models.parsimony, PRICES, True
        )
        first = len(self.layout.integrated) - len(self.layout.outputs)
        searched = (
            models.prior(best.model).price(best.model, best.solution.fillings) if best.model.holes else 0.0
        )
        offset, given = searched - written_price(answer.model, answer.solution, prior, first), []
        for trial in guesses:
            entry = pool.enter(replace(trial, level=1.0), None, 8, 1e-3)
            if entry is not None:
                other, sizes = self._answer(entry)
                cost = entry.cost + offset + written_price(other.model, other.solution, prior, first)
                given.append(
                    (other._replace(cost=cost - Experiments.HIDDEN * self.found), sizes, entry.trial)
                )
        return given

    def _with_distances(self, answers: list[Answer], points: Array) -> list[Answer]:
        """Hidden states mean something else in each rival, so those compare by how they would continue some runs."""
        if not self.layout.hidden:
            return with_distances(answers, points)
        runs = np.flatnonzero(np.isfinite(answers[0].runs[self.data.numbers, 0]))[:4]
        n, sizes = len(self.layout.integrated), np.sqrt((points**2).mean(axis=1)) + 1e-300

        def continued(answer: Answer) -> Array:
            paths = []
            for run in runs:
                row, inputs = answer.runs[self.data.numbers[run]], self.data.schedule(run)
                t = self.data.origins[run] + np.linspace(
                    0, Experiments.HORIZON * self.data.durations[run], 40
                )
                paths.append(integrate(answer.own_system(row[n:]), row[:n], t, sizes, 1e-5, 0.01, inputs)[0])
            return np.vstack(paths)[:, : self.data.n_measured]

        expected, result = continued(answers[0]), with_distances(answers[:1], points)
        for answer in answers[1:]:
            gaps = np.abs(continued(answer) - expected) / (
                np.abs(expected) + 0.1 * sizes[: expected.shape[1]]
            )
            result.append(
                answer.found(distance=float(np.quantile(np.nan_to_num(gaps, nan=1e6), Verdicts.QUANTILE)))
            )
        return result
