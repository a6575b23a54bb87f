"""From ranked fits to answers in the user's units, with their scores and the reasons to doubt them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer, with_guesses
from skodesr._estimators.systems.advice import Experiment, constant_totals
from skodesr._estimators.verdicts import with_distances
from skodesr._expressions.operators import PRICES
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import forms_of
from skodesr._fitting.flows import Fitted, on_other_data, tightened
from skodesr._fitting.noise import Noise, independent_share, noise_around
from skodesr._fitting.prediction import Predictor, run_score
from skodesr._fitting.shooting import SHORT_STRETCHES, WHOLE_RUNS
from skodesr._fitting.uncertainty import converted
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model
from skodesr._search.budget import Budget
from skodesr._search.prior import Prior, written_price
from skodesr._search.settings import Clock, Forms, Verdicts
from skodesr._search.systems.costs import Weighing, digits_of, weighed_misfit
from skodesr._search.systems.pool import Candidate
from skodesr._search.systems.sampling import thinned

_WELL_FIXED = 30  # points of a run, from which on its start hardly depends on how they are weighed


class Outcome(NamedTuple):
    """In the user's units."""

    layout: Layout
    answers: list[Answer]
    sizes: Array  # of each variable
    noise: Noise  # around the best answer
    experiment: Experiment
    notes: list[str]
    alarms: list[str]  # notes that deserve a warning too


@dataclass
class Reporter:
    layout: Layout
    knowledge: Knowledge
    data: Dataset  # all that the user gave
    scale: Scale
    edit: bool
    parsimony: float
    budget: Budget

    def __call__(
        self, candidates: list[Candidate], guesses: list[Fitted], weighing: Weighing, notes: list[str]
    ) -> Outcome:
        distinct: dict[tuple[str, ...], Answer] = {}
        for candidate in candidates:
            if len(distinct) < 2 or self.budget.allows(-Clock.GRACE / 2):
                answer = self._answer(self.knowledge.model, candidate)
                # Following each run afresh is dear for many states, so there a rival's own path stands in.
                alone = len(candidates) + len(guesses) == 1
                if (self.data.n_states > Forms.FEW_VARIABLES if distinct else alone) and (
                    followed := self._own_paths(candidate)
                ):
                    answer = self._followed(answer, followed)
                distinct.setdefault(forms_of(answer.solution.fillings), answer)
        answers = list(distinct.values())
        given = self._given(candidates[0], answers[0], guesses, weighing)
        answers = with_guesses(answers, [answer for answer, _ in given])
        best = next((fit for answer, fit in given if answer.solution is answers[0].solution), candidates[0])

        shooting, n = best.shooting, self.data.n_measured
        path, sizes = shooting.path(best.fit), self.scale.sizes[:n]
        stiff = shooting.steps.implicit or any(candidate.shooting.steps.implicit for _, candidate in given)
        waiting = self._predicted([a for a in answers if np.isnan(a.score)], stiff, notes)
        answers = sorted([*waiting, *(a for a in answers if not np.isnan(a.score))], key=lambda a: a.cost)
        answers = with_distances(answers, path.variables * self.scale.sizes[:, None])
        experiment = Experiment.like(path, self.scale, shooting.data.never_negative)
        if len(answers[0].errors) and not experiment.can_forecast(
            [answers[0].system, *answers[0].draws(Verdicts.DRAWS // 2)], self.scale.sizes
        ):
            answers[0] = answers[0].found(distance=np.inf)
        noise = noise_around(shooting.data, path, shooting.model.likelihoods)
        remarks = list(self._remarks(best, answers[0]))
        alarms = [text for text, alarming in remarks if alarming]
        return Outcome(
            self.layout,
            answers,
            self.scale.sizes,
            Noise(noise.additive[:n] * sizes**2, noise.relative[:n]),
            experiment,
            notes + [text for text, alarming in remarks if not alarming] + alarms,
            alarms,
        )

    def _own_paths(self, candidate: Candidate) -> list[tuple[int, Array, Array]]:
        """As `_followed` takes them. There are none unless `predict` would give nearly the same."""
        path, data = candidate.shooting.path(candidate.fit), self.data
        whole = candidate.shooting.process_noise == WHOLE_RUNS and np.array_equal(path.bounds, data.bounds)
        if not whole or np.diff(path.bounds).min() < _WELL_FIXED:
            return []
        states = path.x * self.scale.sizes[: path.n_states]
        return [(data.numbers[r], data.measured[p], states[p]) for r, p in enumerate(path.parts)]

    def _answer(self, model: Model, candidate: Candidate) -> Answer:
        cost, fit, sources, shooting = candidate
        holes, path = shooting.model.holes, shooting.path(fit)
        solution, uncertainty = converted(
            fit.solution,
            shooting.uncertainty(fit),
            lambda k, f: in_units(f, holes[k].scales, holes[k].output),
        )
        searched = self.edit and ("search" in sources or "network" not in sources)
        source = ("search" if searched else "network") if holes else "given"
        jostled = shooting.process_noise > SHORT_STRETCHES
        fraction = 0.0 if jostled else independent_share(shooting.data, path, shooting.noise)
        answer = Answer.of(model, solution, uncertainty, cost, source).found(
            fraction=fraction, spare=shooting.spare(fit)
        )
        if any(known := [likelihood.absolute for likelihood in model.likelihoods]):
            share = shooting.counts[: len(known)][known].sum() / shooting.counts.sum()
            spare = max(round(share * shooting.spare(fit)), 1)
            return answer.with_chi_square(float(shooting.deviances(fit)[known].sum()), spare, all(known))
        return answer

    def _given(
        self, best: Candidate, answer: Answer, guesses: list[Fitted], weighing: Weighing
    ) -> list[tuple[Answer, Candidate]]:
        """A guess costs what the best answer does, plus their difference when both are fitted and priced alike."""
        if not guesses:
            return []
        data, first = best.shooting.data, len(self.knowledge.model.velocities)
        prior = Prior(
            np.ones(len(self.layout.variables)), np.isfinite(data.x).sum(), self.parsimony, PRICES, True
        )
        shooting, fit = tightened(best.shooting.model, best.shooting, best.fit)
        price = written_price(answer.model, answer.solution, prior, first)
        offset = best.cost - weighed_misfit(shooting, fit, weighing) - price
        digit = digits_of(shooting, fit, weighing.fraction) / max(
            shooting.model.directions(fit.fillings).shape[1], 1
        )
        offset, given = offset - digit * shooting.model.directions(fit.fillings).shape[1], []
        for model, (shooting, fit) in zip(self.knowledge.guesses, guesses, strict=True):
            if shooting.counts.sum() < best.shooting.counts.sum():
                shooting, fit = on_other_data(shooting.model, data, fit.solution) or (shooting, fit)
            alike = shooting.counts.sum() == best.shooting.counts.sum()
            misfit = weighed_misfit(shooting, fit, weighing) if alike else np.inf
            price = written_price(model, fit.solution, prior, first) + digit * len(model.constants)
            candidate = Candidate(offset + misfit + price, fit, (), shooting)
            given.append((self._answer(model, candidate), candidate))
        return given

    def _predicted(self, answers: list[Answer], stiff: bool, notes: list[str]) -> list[Answer]:
        """Run by run, so that all answers have seen the same ones when time is up. If not even one run is
        done by then, lesser answers that the search found are dropped.
        """
        data, entries = (
            self.data,
            [(answer, answer.system, list[tuple[int, Array, Array]]()) for answer in answers],
        )
        if not entries:
            return []
        if not self.budget.allows(Clock.REFIT_PER_VALUE * np.diff(data.bounds).max()):
            data = thinned(data)
        for done, run in enumerate(np.random.default_rng(0).permutation(len(data))):
            if done and not self.budget.allows(-Clock.GRACE):
                notes.append(f"R² comes from {done} of the runs.")
                break
            predictor = Predictor(data.with_runs([run]), self.scale.sizes, self.layout.known_starts, stiff)
            for rank, (answer, system, pairs) in enumerate(entries):
                if done or not rank or answer.source == "given" or self.budget.allows(-Clock.GRACE):
                    path = predictor.trajectory(system)
                    pairs.append((data.numbers[run], predictor.x, path))
            entries = [entry for entry in entries if entry[2]]
        return [self._followed(answer, pairs) for answer, _, pairs in entries]

    def _followed(self, answer: Answer, runs: list[tuple[int, Array, Array]]) -> Answer:
        """`runs` hold the number of a run, its measured states, and the predicted ones."""
        starts = np.full((self.data.numbers.max() + 1, self.data.n_states), np.nan)
        starts[[number for number, _, _ in runs]] = [path[0] for _, _, path in runs]
        return scored(answer._replace(runs=starts), [(x, path[:, : x.shape[1]]) for _, x, path in runs])

    def _remarks(self, best: Candidate, answer: Answer) -> Iterator[tuple[str, bool]]:
        """Reasons not to trust the best answer, and whether each deserves a warning."""
        layout, shooting = self.layout, best.shooting
        data, path, sizes = shooting.data, shooting.path(best.fit), self.scale.sizes[: self.data.n_measured]
        open_to_laws = shooting.model.holes and not self.knowledge.conserves
        if open_to_laws and (totals := constant_totals(data, path, sizes, layout.states)):
            fact = (
                f"{' and '.join(totals)} {'is' if len(totals) == 1 else 'are each'} constant within every run"
            )
            yield f"{fact}, so other forms fit as well. If that is a law, pass conserve={totals}.", False
        if shooting.process_noise > SHORT_STRETCHES:
            yield "The model cannot follow whole runs, so its constants come from short stretches.", False
        order = " (try order=2)" if layout.order == 1 else ""
        for text in poor_fit(answer, f"a missing state{order}, an input, or a difference between the runs"):
            yield text, not self.budget.cut_short
        holes = zip(shooting.model.holes, self.knowledge.model.holes, best.fit.fillings, strict=False)
        for hole, given, filling in holes:
            for k in hole.rule.opposed(filling):
                term = to_text(to_sympy(given.rule.required[k][1], layout.variables))
                yield (
                    f"The data oppose the required sign of {term} for {quoted(hole.name)}, so it is held near 0.",
                    True,
                )


def poor_fit(answer: Answer, cause: str) -> list[str]:
    poor = answer.score < Verdicts.POOR_FIT and answer.findings.fraction < Verdicts.WHITE
    text = "The fit is poor: the residuals follow a pattern, so the model misses something."
    return [f"{text} That may be {cause}."] * poor


def scored(answer: Answer, runs: list[tuple[Array, Array]]) -> Answer:
    """`runs` hold the measured states and their prediction. One that has diverged explains nothing."""
    x, predicted = (np.vstack(parts) for parts in zip(*runs, strict=True))
    squares, variance = (x - predicted) ** 2, np.ma.masked_invalid(x).var(axis=0).filled(0.0)
    mean_squares = np.ma.masked_invalid(squares).mean(axis=0).filled(np.inf)
    lost = (np.isfinite(x) & ~np.isfinite(squares)).any(axis=0)
    still = variance <= 1e-20 * np.nanmax(np.nan_to_num(x) ** 2, axis=0)
    explained = np.where(
        still, 1.0 * (mean_squares <= 1e-12 * np.nan_to_num(x**2).max(axis=0)), 1 - mean_squares / variance
    )
    explained = np.where(lost, -1.0, np.maximum(explained, -1.0))
    answer = answer.found(
        explained=tuple(explained.tolist()), residuals=tuple(np.sqrt(mean_squares).tolist())
    )
    return answer._replace(score=float(np.mean([run_score(*run) for run in runs])))
