"""From a model and checked runs to ranked answers in the user's units: rescale, propose, search, convert back."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer, with_guesses
from skodesr._estimators.systems.advice import Experiment, constant_totals
from skodesr._expressions.operators import PRICES
from skodesr._expressions.rewriting import expand, in_units
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr, constant, forms_of
from skodesr._fitting.flows import Fitted, fit_flow, on_other_data, tightened
from skodesr._fitting.noise import Noise, denoise, independent_share, noise_around
from skodesr._fitting.outliers import find_outliers
from skodesr._fitting.prediction import Predictor, run_score
from skodesr._fitting.shooting import SHORT_STRETCHES, WHOLE_RUNS
from skodesr._fitting.uncertainty import converted
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer
from skodesr._search.prior import ModelPrior, Prior, written_price
from skodesr._search.settings import Clock, Systems
from skodesr._search.systems.pool import Candidate, cannot_integrate
from skodesr._search.systems.sampling import in_canonical_order, thinned
from skodesr._search.systems.search import SystemSearch

Proposer = Callable[[Dataset], list[list[Expr]]]


class Outcome(NamedTuple):
    """In the user's units."""

    answers: list[Answer]
    sizes: Array  # of each variable
    noise: Noise  # around the best answer
    residuals: Array  # (states,): their root mean square
    experiment: Experiment
    notes: list[str]
    alarms: list[str]  # notes that deserve a warning too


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

    def __call__(self, given: Dataset) -> Outcome:
        given = in_canonical_order(given)
        data, notes = self._without_outliers(given)
        scale = self._scale(data)
        everything, sample = data.rescaled(scale), thinned(data).rescaled(scale)
        model = self.knowledge.model.rescaled(scale.sizes.tolist(), scale.time)
        guesses = [
            self._fitted(guess.rescaled(scale.sizes.tolist(), scale.time), sample, f"guesses[{k}]")
            for k, guess in enumerate(self.knowledge.guesses)
        ]
        if model.holes:
            candidates, fraction = self._search(model, sample, everything, guesses)
        else:
            shooting, fit = self._on_all(self._fitted(model, sample, "known"), everything)
            fraction = independent_share(shooting.data, shooting.path(fit), shooting.noise)
            candidates = [Candidate(fraction * shooting.misfit(fit), fit, (), shooting)]
        if len(sample.t) < len(everything.t):
            whole = candidates[0].shooting.data is everything
            if model.holes or not whole:
                notes.append(
                    f"{'Forms' if whole else 'Forms and constants'} were found on {len(sample.t)} of the points."
                )
        return self.budget.essential(
            lambda: self._outcome(candidates, guesses, fraction, given, scale, list(notes))
        )

    def _without_outliers(self, data: Dataset) -> tuple[Dataset, list[str]]:
        """Only where the user has not said what the noise is."""
        judged = np.array([likelihood.kind == "auto" for likelihood in self.knowledge.model.likelihoods])
        if not judged.any():
            return data, []
        if len(data.t) > Systems.POINTS and not self.budget.allows(
            2 * Clock.OUTLIERS_PER_VALUE * data.measured.size
        ):
            return data, ["There was no time to look for outliers."]
        outliers = find_outliers(data.rescaled(Scale.of(data)))
        outliers[:, : data.n_measured] &= judged
        rows, states = np.nonzero(outliers)
        times = data.t[rows] + data.origins[data.run_of_point[rows]]
        places = [
            f"{quoted(self.layout.states[i])} at time {t:g}" for t, i in zip(times, states, strict=True)
        ]
        notes = [f"{len(rows)} outlier(s) were left out of the fit: {some_of(places, 5)}."] if places else []
        return data.with_states(np.where(outliers, np.nan, data.x)), notes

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
        fitted = fit_flow(model, data, rng, self.budget.effort, lambda: self.budget.cut_short)
        if fitted is None:
            raise cannot_integrate(f"{label}: no solution")
        return fitted

    def _has_time_for(self, data: Dataset) -> bool:
        return self.budget.allows(Clock.REFIT_PER_VALUE * (data.x.size + 20 * len(data)))

    def _on_all(self, fitted: Fitted, data: Dataset) -> Fitted:
        shooting, fit = fitted
        if len(shooting.data.t) == len(data.t) or not self._has_time_for(data):
            return fitted
        return on_other_data(shooting.model, data, fit.solution) or fitted

    def _search(
        self, model: Model, sample: Dataset, everything: Dataset, guesses: list[Fitted]
    ) -> tuple[list[Candidate], float]:
        """The leaders, and the fraction of the points that their costs count. Totals are conserved last."""
        prior = ModelPrior(model, np.isfinite(sample.x).sum(), self.parsimony, self.operators)
        offers = self._offers(model, sample, guesses)
        free = replace(model, laws=None)
        pool = SystemSearch(free, sample, prior, self.budget, self.rng, offers, self.edit).run()
        if len(sample.t) < len(everything.t) and self._has_time_for(everything):
            with self.budget.stoppable():
                pool = pool.on(everything, self.budget.count)
        if model.laws is not None:
            pool = pool.conserving(model.laws, self.budget)
        return [pool.best, *list(pool.leaders(Systems.REPORTED))[1:]], pool.fraction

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

    def _outcome(
        self,
        candidates: list[Candidate],
        guesses: list[Fitted],
        fraction: float,
        data: Dataset,
        scale: Scale,
        notes: list[str],
    ) -> Outcome:
        distinct: dict[tuple[str, ...], Answer] = {}
        for candidate in candidates:
            if len(distinct) < 2 or self.budget.allows(-Clock.GRACE / 2):
                answer = self._answer(self.knowledge.model, candidate)
                distinct.setdefault(forms_of(answer.solution.fillings), answer)
        answers = list(distinct.values())
        best, given = candidates[0], self._given(candidates[0], answers[0], guesses, fraction)
        answers = with_guesses(answers, [answer for answer, _ in given])
        best = next(
            (candidate for answer, candidate in given if answer.solution is answers[0].solution), best
        )

        searched, path, n = best.shooting.data, best.shooting.path(best.fit), data.n_measured
        whole = best.shooting.process_noise == WHOLE_RUNS and len(searched.t) == len(data.t)
        if whole and len(answers) == 1:  # the fit has already followed every run from its best start
            scores = [
                run_score(data.measured[part], path.measured[part] * scale.sizes[:n]) for part in data.parts
            ]
            answers = [answers[0]._replace(score=float(np.mean(scores)))]
        else:
            answers = self._scored(answers, data, scale, notes)
        noise, sizes = noise_around(searched, path, best.shooting.model.likelihoods), scale.sizes[:n]
        remarks = list(self._remarks(best, noise, sizes, poor=answers[0].score < 0.9))
        alarms = [text for text, alarming in remarks if alarming]
        return Outcome(
            answers,
            scale.sizes,
            Noise(noise.additive[:n] * sizes**2, noise.relative[:n]),
            np.sqrt(np.nanmean((searched.measured - path.measured) ** 2, axis=0)) * sizes,
            Experiment.like(path, scale),
            notes + [text for text, alarming in remarks if not alarming] + alarms,
            alarms,
        )

    def _answer(self, model: Model, candidate: Candidate) -> Answer:
        cost, fit, sources, shooting = candidate
        holes = shooting.model.holes
        solution, uncertainty = converted(
            fit.solution,
            shooting.uncertainty(fit),
            lambda k, f: in_units(f, holes[k].scales, holes[k].output),
        )
        searched = self.edit and ("search" in sources or "network" not in sources)
        answer = Answer.of(
            model, solution, uncertainty, cost, ("search" if searched else "network") if holes else "given"
        )
        if any(known := [likelihood.absolute for likelihood in model.likelihoods]):
            share = shooting.counts[: len(known)][known].sum() / shooting.counts.sum()
            chi_square = (
                float(shooting.deviances(fit)[known].sum()),
                max(round(share * shooting.spare(fit)), 1),
            )
            return answer._replace(chi_square=chi_square)
        return answer

    def _given(
        self, best: Candidate, answer: Answer, guesses: list[Fitted], fraction: float
    ) -> list[tuple[Answer, Candidate]]:
        """A guess costs what the best answer does, plus their difference when both are fitted and priced alike."""
        if not guesses:
            return []
        data, first = best.shooting.data, len(self.knowledge.model.velocities)
        prior = Prior(
            np.ones(len(self.layout.variables)), np.isfinite(data.x).sum(), self.parsimony, PRICES, True
        )
        shooting, fit = tightened(best.shooting.model, best.shooting, best.fit)
        offset = (
            best.cost
            - fraction * shooting.misfit(fit)
            - written_price(answer.model, answer.solution, prior, first)
        )
        given = []
        for model, (shooting, fit) in zip(self.knowledge.guesses, guesses, strict=True):
            if len(shooting.data.t) < len(data.t):
                shooting, fit = on_other_data(shooting.model, data, fit.solution) or (shooting, fit)
            misfit = shooting.misfit(fit) if len(shooting.data.t) == len(data.t) else np.inf
            cost = offset + fraction * misfit + written_price(model, fit.solution, prior, first)
            given.append((self._answer(model, candidate := Candidate(cost, fit, (), shooting)), candidate))
        return given

    def _scored(self, answers: list[Answer], data: Dataset, scale: Scale, notes: list[str]) -> list[Answer]:
        """Run by run, so that all answers have seen the same ones when time is up. If not even one run is
        done by then, lesser answers that the search found are dropped.
        """
        systems, scores = [answer.system for answer in answers], list[list[float]]()
        if not self.budget.allows(Clock.REFIT_PER_VALUE * np.diff(data.bounds).max()):
            data = thinned(data)
        for run in np.random.default_rng(0).permutation(len(data)):
            if scores and not self.budget.allows(-Clock.GRACE):
                notes.append(f"R² comes from {len(scores)} of the runs.")
                break
            predictor, row = Predictor(data.with_runs([run]), scale.sizes, self.layout.known_starts), []
            for rank, (answer, system) in enumerate(zip(answers, systems, strict=True)):
                needed = scores or not rank or answer.source == "given" or self.budget.allows(-Clock.GRACE)
                row.append(predictor.score(system) if needed else np.nan)
            kept = np.flatnonzero(np.isfinite(row))
            answers, systems = [answers[k] for k in kept], [systems[k] for k in kept]
            scores.append([row[k] for k in kept])
        return [
            answer._replace(score=float(s))
            for answer, s in zip(answers, np.mean(scores, axis=0), strict=True)
        ]

    def _remarks(self, best: Candidate, noise: Noise, sizes: Array, poor: bool) -> Iterator[tuple[str, bool]]:
        """Reasons not to trust the best answer, and whether each deserves a warning."""
        layout, shooting = self.layout, best.shooting
        data, path = shooting.data, shooting.path(best.fit)
        open_to_laws = shooting.model.holes and not self.knowledge.conserves
        if open_to_laws and (totals := constant_totals(data, path, sizes, layout.states)):
            fact = (
                f"{' and '.join(totals)} {'is' if len(totals) == 1 else 'are each'} constant within every run"
            )
            yield f"{fact}, so other forms fit as well. If that is a law, pass conserve={totals}.", False
        if loose := shooting.process_noise > SHORT_STRETCHES:
            yield "The model cannot follow whole runs, so its constants come from short stretches.", False
        if (poor and loose) or independent_share(data, path, noise) < (0.6 if poor else 0.3):
            order = " (try order=2)" if layout.order == 1 else ""
            text = (
                "The fit is poor: the residuals follow a pattern, so the model misses something. That may be a "
                f"missing state{order}, an input, or a difference between the runs."
            )
            yield text, poor and not self.budget.cut_short
        for hole, given, filling in zip(
            shooting.model.holes, self.knowledge.model.holes, best.fit.fillings, strict=False
        ):
            for k in hole.rule.opposed(filling):
                term = to_text(to_sympy(given.rule.required[k][1], layout.variables))
                yield (
                    f"The data oppose the required sign of {term} for {quoted(hole.name)}, so it is held near 0.",
                    True,
                )
