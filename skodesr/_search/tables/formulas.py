"""From a table with one target to ranked formulas in the user's units: screen, propose, search, convert back."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._data.tables import Table, informative_columns, most_relevant, search_scales
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import expand, in_units
from skodesr._expressions.tree import ZERO, Expr, mul, number, substitute, variable, variables_of
from skodesr._fitting.regression import uncertainty_of
from skodesr._fitting.uncertainty import Uncertainty, converted
from skodesr._model.model import Solution
from skodesr._networks.grapheq.graphs import MAX_VARIABLES
from skodesr._search.budget import Budget
from skodesr._search.prior import Prior, front, size_of
from skodesr._search.settings import Clock, Tables
from skodesr._search.tables.search import TableSearch, regression_for

# Given a table of few columns and the number that each has in the answer, the network's forms: a few, then more.
Proposer = Callable[[Table, list[int]], Iterator[list[Expr]]]


class Formula(NamedTuple):
    """In the user's units."""

    equation: Expr
    cost: float
    source: str
    uncertainty: Uncertainty
    fraction: float  # of its residuals that counts as independent
    spare: int  # rows beyond its constants


@dataclass
class FormulaSearch:
    propose: Proposer | None
    edit: bool
    fit_constants: bool
    operators: Collection[str]
    parsimony: float
    budget: Budget
    rng: np.random.Generator

    def __call__(
        self, table: Table, names: list[str], seeds: Sequence[Expr], reweight: bool
    ) -> tuple[list[Formula], list[str]]:
        """The best formula, its close rivals and the best smaller ones; and notes for the summary.

        The search begins with the `seeds`. With `reweight`, the noise may grow with the target.
        """
        notes, columns = [], informative_columns(table)
        if dropped := [names[i] for i in np.setdiff1d(np.arange(len(names)), columns).tolist()]:
            notes.append(
                f"Columns that are constant or repeat another were left out: {some_of(dropped, 30)}."
            )
        if len(columns) > Tables.COLUMNS:
            in_time = self.budget.allows(2 * Clock.FOREST_PER_CELL * len(columns) * min(len(table.y), 2000))
            columns = [
                columns[i]
                for i in most_relevant(table.with_columns(columns), Tables.COLUMNS, self.rng, in_time)
            ]
            notes.append(
                f"Only the {len(columns)} most relevant columns were searched: {', '.join(names[i] for i in columns)}."
            )
        searchable = bool(columns) and np.ptp(table.y) > 0
        table = table.with_columns(columns or [0])
        scales = search_scales(table.x) if self.fit_constants else np.ones(len(table.x))
        table = table.with_columns(range(len(table.x)), scales)

        search = TableSearch(
            table,
            Prior(scales, min(len(table.y), 3 * Tables.ROWS), self.parsimony, self.operators),
            self.budget,
        )
        proposals: list[Expr] = []
        with self.budget.stoppable():
            if searchable:
                places = [mul(number(scale), variable(k)) for k, scale in enumerate(scales)]
                renumbered = dict(zip(columns, places, strict=True))
                for seed in seeds:
                    if variables_of(seed) <= set(columns):
                        seed = substitute(seed, [renumbered.get(i, ZERO) for i in range(max(columns) + 1)])
                        search.search.offer_all([seed, expand(seed)])
                self._search(search, proposals)
        if searchable and self.fit_constants and self.budget.cut_short:
            search.salvage(proposals, self.edit)
        ranked = self.budget.essential(
            lambda: (
                search.finish(self.edit and searchable, reweight)
                if self.fit_constants
                else search.without_constants(proposals)
            )
        )

        def in_user_units(equation: Expr) -> Expr:
            return in_units(equation, scales.tolist(), 1.0, spread=False) if self.fit_constants else equation

        def convert(_: int, equation: Expr) -> Expr:
            return substitute(in_user_units(equation), [variable(i) for i in columns or [0]])

        def survives(equation: Expr) -> bool:
            """With high powers of large units, a constant may leave the range of floats."""
            x = search.sample.x
            before, after = evaluate([equation], x), evaluate([in_user_units(equation)], x * scales[:, None])
            return bool(np.allclose(after, before, 1e-6, 1e-6 * np.abs(before).max(), equal_nan=True))

        ranked = [found for found in ranked if survives(found.equation)] or ranked
        formulas: dict[str, Formula] = {}
        problem = regression_for(search.table)
        if not self.budget.allows(-Clock.GRACE):
            ranked = ranked[:1]
        for found in front(ranked, [size_of((found.equation,)) for found in ranked], Tables.REPORTED[0]):
            uncertainty = uncertainty_of(problem, found.equation, max(search.fraction, Tables.LEAST_FRACTION))
            ((equation,), _), uncertainty = converted(Solution((found.equation,)), uncertainty, convert)
            spare = len(table.y) - equation.n_constants
            formulas.setdefault(
                equation.form,
                Formula(equation, found.cost, found.source, uncertainty, search.fraction_of(found), spare),
            )
        return list(formulas.values()), notes

    def _search(self, search: TableSearch, proposals: list[Expr]) -> None:
        """Quickly at first, and widely unless that convinces. The network's forms are added to `proposals`."""
        batches: Iterator[list[Expr]] = iter(())
        if self.propose:
            self.budget.count()
            shown = most_relevant(search.table, MAX_VARIABLES, self.rng)
            batches = self.propose(search.table.with_columns(shown), shown)

        def next_batch() -> list[Expr]:
            proposals.extend(batch := next(batches, []))
            return batch if self.fit_constants or self.edit else []

        search.take(next_batch())
        if not self.edit:
            search.take(next_batch())
            return
        search.begin()
        if not (self.fit_constants and search.convincing):
            search.widen(next_batch if self.propose else None)
