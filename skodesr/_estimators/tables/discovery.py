"""From a checked table to ranked formulas in the user's units: screen, propose, search, convert back."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table, informative_columns, most_relevant, search_units
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import Expr, substitute, variable
from skodesr._fitting.regression import covariance_of
from skodesr._fitting.uncertainty import converted
from skodesr._networks.grapheq.graphs import MAX_VARIABLES
from skodesr._search.budget import Budget
from skodesr._search.prior import Prior, front, size_of
from skodesr._search.tables.search import SEARCHED_ROWS, TableSearch, regression_for

SEARCHED_COLUMNS = 10
# Given a table of few columns and the number that each has in the answer, the network's forms: a few, then more.
Proposer = Callable[[Table, list[int]], Iterator[list[Expr]]]


class Formula(NamedTuple):
    """In the user's units."""

    equation: Expr
    cost: float
    source: str
    covariance: Array


@dataclass
class Discovery:
    propose: Proposer | None
    edit: bool
    fit_constants: bool
    operators: Collection[str]
    parsimony: float
    budget: Budget
    rng: np.random.Generator

    def __call__(self, table: Table, names: list[str]) -> tuple[list[Formula], list[str]]:
        """The best formula, its close rivals and the best smaller ones; and notes for the summary."""
        notes, columns = [], informative_columns(table)
        if dropped := [name for i, name in enumerate(names) if i not in columns]:
            notes.append(f"Columns that are constant or repeat another were left out: {', '.join(dropped)}.")
        if len(columns) > SEARCHED_COLUMNS:
            columns = [
                columns[i] for i in most_relevant(table.with_columns(columns), SEARCHED_COLUMNS, self.rng)
            ]
            notes.append(
                f"Only the {len(columns)} most relevant columns were searched: {', '.join(names[i] for i in columns)}."
            )
        searchable = bool(columns) and np.ptp(table.y) > 0
        table = table.with_columns(columns or [0])
        units = search_units(table) if self.fit_constants else np.ones(len(table.x))
        table = table.with_columns(range(len(table.x)), units)

        search = TableSearch(
            table,
            Prior(units, min(len(table.y), 3 * SEARCHED_ROWS), self.parsimony, self.operators),
            self.budget,
        )
        proposals: list[Expr] = []
        with self.budget.stoppable():
            if searchable:
                self._search(search, proposals)
        if searchable and self.fit_constants and self.budget.cut_short:
            search.salvage(proposals, self.edit)
        ranked = self.budget.essential(
            lambda: (
                search.finish(self.edit and searchable)
                if self.fit_constants
                else search.without_constants(proposals)
            )
        )

        def in_user_units(equation: Expr) -> Expr:
            return in_units(equation, units.tolist(), 1.0, spread=False) if self.fit_constants else equation

        def convert(_: int, equation: Expr) -> Expr:
            return substitute(in_user_units(equation), [variable(i) for i in columns or [0]])

        def survives(equation: Expr) -> bool:
            """With high powers of large units, a constant may leave the range of floats."""
            x = search.sample.x
            before, after = evaluate([equation], x), evaluate([in_user_units(equation)], x * units[:, None])
            return bool(np.allclose(after, before, 1e-6, 1e-6 * np.abs(before).max(), equal_nan=True))

        ranked = [found for found in ranked if survives(found.equation)] or ranked
        formulas: dict[str, Formula] = {}
        problem = regression_for(search.table)
        for found in front(ranked, [size_of((found.equation,)) for found in ranked], 8):
            covariance = covariance_of(problem, found.equation) / max(search.trust, 0.02)
            (equation,), covariance = converted((found.equation,), covariance, convert)
            formulas.setdefault(equation.form, Formula(equation, found.cost, found.source, covariance))
        if search.trust < 0.3:
            notes.append(
                "The residuals follow a pattern, so the formula is an approximation. Do not extrapolate it."
            )
        return list(formulas.values()), notes

    def _search(self, search: TableSearch, proposals: list[Expr]) -> None:
        """Quickly at first, and widely unless that convinces. The network's forms are added to `proposals`."""
        batches: Iterator[list[Expr]] = iter(())
        if self.propose:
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
