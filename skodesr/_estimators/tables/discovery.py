"""From a model and a checked table to ranked answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.tables import Table
from skodesr._estimators.answers import Answer, with_guesses
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, constant
from skodesr._fitting.curves import CurveFit, Rows, curve_uncertainty, fit_curve, refit_curve
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search.prior import written_price
from skodesr._search.settings import Tables
from skodesr._search.tables.formulas import Formula, FormulaSearch
from skodesr._search.tables.holes import (
    ModelSearch,
    cannot_evaluate,
    independent_fraction,
    weighed_cost,
    written_prior,
)
from skodesr._search.tables.problems import counted_rows


@dataclass
class Discovery:
    knowledge: Knowledge
    given: Rows  # in the user's order, and perhaps with weights of zero
    search: FormulaSearch
    alike: bool = True  # whether one set of constants suits all rows
    # By target, a mask of the given rows that the search left out.
    outliers: dict[int, Array] = field(default_factory=dict)

    @cached_property
    def order(self) -> Array:
        return np.random.default_rng(0).permutation(np.flatnonzero(self.given.weights > 0))

    @cached_property
    def rows(self) -> Rows:
        return Rows(*(np.ascontiguousarray(part[..., self.order]) for part in self.given))

    def __call__(self) -> tuple[list[Answer], list[str]]:
        """The answers, the best first, and notes for the summary."""
        model = self.knowledge.model
        guesses = [self._fitted(guess, f"guesses[{k}]") for k, guess in enumerate(self.knowledge.guesses)]
        written = [
            guess.written_out((), list(map(constant, fit.solution.constants)))
            for guess, fit in zip(self.knowledge.guesses, guesses, strict=True)
        ]
        seeds = [[] if hole.equation is None else [w[hole.equation] for w in written] for hole in model.holes]
        plain = model.is_separable and all(p.is_gaussian and not p.absolute for p in model.likelihoods)
        if not model.holes:
            fit = self._fitted(model, "known")
            price = written_price(model, fit.solution, written_prior(self.rows, self.search.parsimony))
            answers = [
                self._answer(
                    model, fit, weighed_cost(self.rows, fit, self._share(model, fit)) + price, "given"
                )
            ]
            notes: list[str] = []
        elif plain:
            answers, notes = self._by_target(seeds)
        else:
            search = ModelSearch(model, self.rows, self.search, seeds)
            candidates, share = search.run()
            answers, notes = [], search.notes
            for rank, (near, price, source) in enumerate(candidates):
                if refit := refit_curve(model, self.rows, near.solution, precise=not rank):
                    answers.append(
                        self._answer(model, refit, weighed_cost(search.rows, near, share) + price, source)
                    )
            if not answers:
                raise cannot_evaluate("known")
        if guesses:
            answers = with_guesses(answers, self._given(answers[0], guesses))
        return answers, list(dict.fromkeys(notes))

    def _fitted(self, model: Model, label: str) -> CurveFit:
        budget, rng = (
            self.search.budget,
            self.search.rng.spawn(1)[0],
        )  # so that guesses do not shift the search's draws
        if fit := fit_curve(model, self.rows, (), rng, budget.effort, lambda: budget.cut_short):
            return fit
        x, y = self.given.x, self.given.y
        start = Solution((), tuple(Guesses.of(model, x, np.sqrt((y**2).mean(axis=1))).first.tolist()))
        rows = np.flatnonzero(~np.isfinite(evaluate(model.assembled(start)[0], x)).all(axis=0)).tolist()
        raise cannot_evaluate(label, f"rows {some_of(rows)}" if rows else "some rows")

    def _share(self, model: Model, fit: CurveFit) -> float:
        n = len(self.rows.weights)
        return counted_rows(independent_fraction(model, self.rows, fit), n, Tables.LEAST_COUNT) / n

    def _answer(self, model: Model, fit: CurveFit, cost: float, source: str) -> Answer:
        """Residuals that hang together widen the errors, unless the user has said what the noise is."""
        stated = any(likelihood.kind != "auto" for likelihood in model.likelihoods)
        fraction = independent_fraction(model, self.rows, fit)
        uncertainty = curve_uncertainty(
            model, self.rows, fit, 1.0 if stated else max(fraction, Tables.LEAST_FRACTION)
        )
        answer = Answer.of(model, fit.solution, uncertainty, cost, source)
        answer = answer.found(fraction=fraction, spare=max(self.rows.y.size - uncertainty.rank, 1))
        if any(known := [likelihood.absolute for likelihood in model.likelihoods]):
            spare = max(round(np.mean(known) * answer.findings.spare), 1)
            return answer.with_chi_square(float(fit.deviances[known].sum()), spare, all(known))
        return answer

    def _by_target(self, seeds: Sequence[Sequence[Expr]]) -> tuple[list[Answer], list[str]]:
        """Where targets share nothing, and least squares is all that they need."""
        model, search, lists, notes = self.knowledge.model, self.search, [], []
        for hole, own in zip(model.holes, seeds, strict=True):
            assert hole.equation is not None
            table = Table.of(self.given.x.T, self.given.y[hole.equation], self.given.weights, search.rng)
            reweight = model.likelihoods[hole.equation].kind == "auto"
            formulas, remarks, outliers = search.budget.essential(
                partial(search, table, hole, own, reweight, approximate=self.alike)
            )
            if len(outliers.y) and self.alike:
                self.outliers[hole.equation] = outliers.holds(self.given.x, self.given.y[hole.equation])
            lists.append(formulas)
            notes += [f"{hole.name}: {note}" if len(model.equations) > 1 else note for note in remarks]
        answers = []
        for choice in _combinations(lists):
            source = (
                "search" if search.edit and any(option.source == "search" for option in choice) else "network"
            )
            uncertainty = Uncertainty.joined([option.uncertainty for option in choice])
            solution = Solution(tuple(option.equation for option in choice))
            answer = Answer.of(model, solution, uncertainty, sum(option.cost for option in choice), source)
            fraction, spare = min(o.fraction for o in choice), max(min(o.spare for o in choice), 1)
            answers.append(answer.found(fraction=fraction, spare=spare))
        return answers, notes

    def _given(self, best: Answer, guesses: list[CurveFit]) -> list[Answer]:
        """A guess costs what the best answer does, plus their difference when both are fitted and priced alike."""
        models, prior = [best.model, *self.knowledge.guesses], written_prior(self.rows, self.search.parsimony)
        fits = [refit_curve(best.model, self.rows, best.solution, precise=True) or guesses[0], *guesses]
        share = self._share(*min(zip(models, fits, strict=True), key=lambda pair: pair[1].misfit))
        solutions = [best.solution, *(fit.solution for fit in guesses)]
        costs = [
            weighed_cost(self.rows, fit, share) + written_price(model, solution, prior)
            for model, fit, solution in zip(models, fits, solutions, strict=True)
        ]
        return [
            self._answer(model, fit, best.cost + cost - costs[0], "given")
            for model, fit, cost in zip(models[1:], guesses, costs[1:], strict=True)
        ]


def _combinations(lists: list[list[Formula]]) -> list[list[Formula]]:
    """The best formula of every target, then each other formula beside the best of the other targets."""
    best = [options[0] for options in lists]
    others = [
        [*best[:k], option, *best[k + 1 :]] for k, options in enumerate(lists) for option in options[1:]
    ]
    return [best, *sorted(others, key=lambda choice: sum(option.cost for option in choice))]
