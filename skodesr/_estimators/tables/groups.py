"""From a table whose rows fall into groups to ranked answers.

A search on the pooled rows proposes forms, and each is fitted with constants by group. The best fit then moves every
group onto the typical curve, where the next search sees what the groups' differences hid.
"""

from dataclasses import dataclass, replace

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.tables.discovery import Discovery
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import add, constant, forms_of
from skodesr._fitting.curves import Rows
from skodesr._fitting.groups import GroupedCurve, GroupFit
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._search.edits import loosen, unsnapped
from skodesr._search.prior import front, size_of, written_price
from skodesr._search.settings import Experiments, Tables
from skodesr._search.tables.holes import cannot_evaluate, independent_fraction, weighed_cost, written_prior
from skodesr._search.tables.problems import counted_rows

_Entry = tuple[Model, GroupFit, str]


@dataclass
class GroupDiscovery:
    pooled: Discovery
    groups: Array  # the number of each given row's
    count: int
    chosen: bool  # whether the data choose the constants that differ

    def __call__(self) -> tuple[list[Answer], list[str]]:
        discovery, budget = self.pooled, self.pooled.search.budget
        rows, groups = discovery.rows, self.groups[discovery.order]
        sample, entries = rows.head(max(Tables.RANKED_ROWS, 4 * self.count)), dict[object, _Entry]()
        for turn in range(Tables.ROUNDS):
            answers, notes = discovery()
            before = self._ranked(entries, sample)[0][1] if turn else None
            for rank, answer in enumerate(answers):
                for solution in _freed(answer, rank < 3):
                    if not (entries and budget.cut_short):
                        self._enter(entries, answer, solution, sample, groups)
            if not entries:
                raise cannot_evaluate("known")
            model, best, _ = self._ranked(entries, sample)[0][1]
            if not self.pooled.knowledge.model.holes or budget.cut_short or (before and before[1] is best):
                break
            typical = evaluate(model.assembled(best.curve.solution)[0], sample.x)
            aligned = np.where(np.isfinite(typical), typical + sample.y - best.curve.means, sample.y)
            positive = [not likelihood.is_gaussian for likelihood in model.likelihoods]
            aligned[positive] = np.nan_to_num(np.abs(sample.y * typical / best.curve.means))[positive]
            discovery = replace(discovery, given=sample._replace(y=aligned))

        ranked = self._ranked(entries, sample)
        sizes = [size_of(model.assembled(fit.curve.solution)[0]) for _, (model, fit, _) in ranked]
        listed = front(range(len(ranked)), sizes, Tables.REPORTED[0])
        answers = []
        for k, (cost, (model, fit, source)) in enumerate(ranked):
            if k in listed or source == "given":
                if len(sample.weights) < len(groups) and (not k or not budget.cut_short):
                    curve = GroupedCurve(model, fit.curve.solution, rows, groups, self.count)
                    fit = curve.fit(fit.spreads > 0, False, 0.0) or fit
                answers.append(self._answer(model, fit, cost, source, groups))
        return answers, [note for note in notes if "weighted" not in note]

    def _enter(
        self, entries: dict[object, _Entry], answer: Answer, solution: Solution, rows: Rows, groups: Array
    ) -> None:
        model, price = answer.model, Experiments.EFFECT * self.pooled.search.parsimony
        if not all(
            one.rule.allows(filling) for one, filling in zip(model.holes, solution.fillings, strict=True)
        ):
            return
        varying = np.zeros(len(solution.unknowns), bool)
        varying[: len(model.constants)] = [named.per_run for named in model.constants]
        curve = GroupedCurve(model, solution, rows, groups[: len(rows.weights)], self.count)
        fit = curve.fit(varying & (self.count > 1), self.chosen and self.count > 1, price)
        known = entries.get(key := (model, forms_of(solution.fillings)))
        if (
            fit
            and np.isfinite(fit.solved.misfit)
            and (not known or fit.solved.misfit < known[1].solved.misfit - 1)
        ):
            entries[key] = model, fit, answer.source

    def _fraction(self, model: Model, fit: GroupFit, groups: Array) -> float:
        """Neighbours are those of one group."""
        rows = self.pooled.rows.head(count := min(fit.curve.means.shape[1], Tables.RANKED_ROWS))
        places = groups[:count] + np.argsort(np.argsort(rows.x, axis=1), axis=1) / count
        curve = fit.curve._replace(
            **{k: getattr(fit.curve, k)[:, :count] for k in ("means", "targets", "precision")}
        )
        return independent_fraction(model, rows._replace(x=places), curve)

    def _ranked(self, entries: dict[object, _Entry], rows: Rows) -> list[tuple[float, _Entry]]:
        parsimony, n = self.pooled.search.parsimony, len(rows.weights)
        prior = written_prior(rows, parsimony)

        def cost(entry: _Entry, share: float) -> float:
            model, fit, _ = entry
            price = written_price(model, fit.curve.solution, prior)
            price += Experiments.EFFECT * parsimony * np.count_nonzero(fit.spreads)
            return weighed_cost(rows, fit.curve._replace(misfit=fit.solved.misfit), share) + price

        model, closest, _ = min(entries.values(), key=lambda entry: cost(entry, 1.0))
        fraction = self._fraction(model, closest, self.groups[self.pooled.order])
        share = counted_rows(fraction, n, Tables.LEAST_COUNT) / n
        return sorted(((cost(entry, share), entry) for entry in entries.values()), key=lambda pair: pair[0])

    def _answer(self, model: Model, fit: GroupFit, cost: float, source: str, groups: Array) -> Answer:
        free, fraction = fit.spreads > 0, self._fraction(model, fit, groups)
        population = Population(
            np.zeros(0), np.zeros(0), (), np.eye(len(free))[:, free], fit.spreads[free], free[free]
        )
        spare = max(fit.curve.means.size - len(free) - (self.count - 1) * int(free.sum()), 1)
        answer = Answer.of(model, fit.curve.solution, fit.uncertainty, cost, source)._replace(
            population=population,
            runs=fit.effects[:, free],
            own_covariances=fit.solved.level * fit.solved.own,
        )
        answer = answer.found(fraction=fraction, spare=spare)
        if any(known := [likelihood.absolute for likelihood in model.likelihoods]):
            return answer.with_chi_square(float(fit.curve.deviances[known].sum()), spare, all(known))
        return answer


def _freed(answer: Answer, with_offset: bool) -> list[Solution]:
    """Any number may differ by group, and so may an offset that is typically 0."""
    fillings = tuple(unsnapped(loosen(filling)) for filling in answer.solution.fillings)
    variants = [fillings] + [tuple(add(f, constant(0.0)) for f in fillings)] * (
        with_offset and bool(fillings)
    )
    return [answer.solution._replace(fillings=variant) for variant in variants]
