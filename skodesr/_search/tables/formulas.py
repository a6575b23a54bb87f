"""From a table with one target to ranked formulas in the user's units: screen, propose, search, convert back."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._data.tables import Table, informative_columns, most_relevant, search_scales
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import expand, in_units, with_centres
from skodesr._expressions.tree import ZERO, Expr, mul, number, substitute, variable, variables_of
from skodesr._fitting.regression import Regression, fit_equation, uncertainty_of
from skodesr._fitting.table_noise import neighbour_fraction
from skodesr._fitting.uncertainty import Uncertainty, converted
from skodesr._model.model import Hole, Solution
from skodesr._model.rules import Rule
from skodesr._networks.grapheq.graphs import MAX_VARIABLES
from skodesr._search.budget import Budget
from skodesr._search.equations import Found
from skodesr._search.prior import Prior, front, size_of
from skodesr._search.settings import Clock, Forms, Tables, Verdicts
from skodesr._search.tables.approximations import approximation_costs, blocks_of, held_out_errors, with_lines
from skodesr._search.tables.problems import Probes, regression_for
from skodesr._search.tables.search import TableSearch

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


class Formulas(NamedTuple):
    ranked: list[Formula]  # the best, its close rivals, and the front of size against error
    notes: list[str]
    outliers: Table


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
        self, table: Table, hole: Hole, seeds: Sequence[Expr], reweight: bool, approximate: bool = False
    ) -> Formulas:
        """The search begins with the `seeds`. With `reweight`, it judges the noise for itself.

        With `approximate`, a table that has no exact law gets the formula with the best held-out error.
        """
        usable, columns, notes = self._columns(table, hole)
        searchable = bool(columns) and np.ptp(table.y) > 0
        columns = columns or [0]
        scales = search_scales(table.x[columns]) if self.fit_constants else np.ones(len(columns))
        prior = Prior(scales, min(len(table.y), 3 * Tables.ROWS), self.parsimony, self.operators)
        rule = hole.rule.for_columns(columns).rescaled(scales.tolist())
        search = TableSearch(table.with_columns(columns, scales), prior, self.budget, rule)
        if not search.search.found:
            raise ValueError(f"No formula for {hole.name!r} obeys require and max_size in every row.")
        proposals: list[Expr] = []
        with self.budget.stoppable():
            if searchable:
                if reweight and self.fit_constants:
                    search.notice_noise()
                places = {i: mul(number(scales[k]), variable(k)) for k, i in enumerate(columns)}
                for seed in seeds:
                    if variables_of(seed) <= set(columns):
                        seed = substitute(seed, [places.get(i, ZERO) for i in range(max(columns) + 1)])
                        search.search.offer_all([seed, expand(seed)])
                self._search(search, proposals, reweight)
        if searchable and self.fit_constants and self.budget.cut_short:
            search.salvage(proposals, self.edit)
        ranked = self.budget.essential(
            lambda: (
                search.finish(self.edit and searchable, reweight and searchable)
                if self.fit_constants
                else search.without_constants(proposals)
            )
        )
        if not ranked:
            raise ValueError(f"No formula without constants for {hole.name!r} obeys require.")
        weighting, units = search.weighting, _Units(search, columns, self.fit_constants)
        whole = weighting._replace(given=table).table
        ranked = [found for found in ranked if units.survives(found.equation)] or ranked
        formulas = [
            units.formula(found) for found in ranked[: None if self.budget.allows(-Clock.GRACE) else 1]
        ]
        if approximate and searchable and self.edit and self.fit_constants and not self.budget.cut_short:
            with self.budget.stoppable():
                if better := self._approximations(search, units, formulas, whole, usable, hole.rule):
                    formulas = better
                    notes.append(
                        "No short law explains the data, so the formula was chosen by its held-out error."
                    )
        if len(columns) < len(usable) and variables_of(formulas[0].equation) <= set(columns):
            notes.append(
                f"Only the {len(columns)} most relevant columns were searched: "
                f"{', '.join(hole.arguments[i] for i in columns)}."
            )
        if formulas[0].equation.n_constants == Forms.MOST_CONSTANTS:
            notes.append(
                f"The search fits at most {Forms.MOST_CONSTANTS} constants, and this formula has as many."
            )
        if weighting.floor < np.inf and not search.exact:
            notes.append("The noise grows with the target, so rows were weighted for relative noise.")
        if rule.opposed(ranked[0].equation):
            notes.append("The data oppose a required sign, so that term is held near 0.")
        left_out = Table(*(part[..., weighting.outliers] for part in table))
        return Formulas(_on_front(formulas, whole.head(Tables.ROWS)), notes, left_out)

    def _columns(self, table: Table, hole: Hole) -> tuple[list[int], list[int], list[str]]:
        """Those that a formula may use, those that are searched, and notes."""
        names, notes, columns = hole.arguments, [], informative_columns(table)
        needed = {i for _, body in hole.rule.required for i in variables_of(body)}
        if dropped := [names[i] for i in sorted({*range(len(names))} - {*columns} - needed)]:
            notes.append(
                f"Columns that are constant or repeat another were left out: {some_of(dropped, 30)}."
            )
        usable = columns = sorted({*columns, *needed} - hole.rule.banned_variables)
        if len(columns) > Tables.COLUMNS:
            in_time = self.budget.allows(2 * Clock.FOREST_PER_CELL * len(columns) * min(len(table.y), 2000))
            free = [i for i in columns if i not in needed]
            chosen = most_relevant(
                table.with_columns(free), max(Tables.COLUMNS - len(needed), 1), self.rng, in_time
            )
            columns = sorted({*needed, *(free[i] for i in chosen)})
        return usable, columns, notes

    def _approximations(
        self,
        search: TableSearch,
        units: "_Units",
        formulas: list[Formula],
        table: Table,
        usable: list[int],
        rule: Rule,
    ) -> list[Formula]:
        """All by their held-out error, if that is clearly lower than the likeliest law's. Otherwise none."""
        rows, law = table.head(Tables.RANKED_ROWS), formulas[0]
        patterned = law.fraction < Tables.PATTERNED
        if (
            len(rows.y) < Tables.FEW_ROWS
            or search.exact
            or not (patterned or len(usable) > Forms.FEW_VARIABLES)
        ):
            return []
        lines = self._lines(ZERO, rows, usable, rule)
        others = [units.convert(0, f.equation) for f in (search.grown() if patterned else ())]
        problem, blocks = regression_for(rows), blocks_of(search.table.head(Tables.RANKED_ROWS).x)
        others = [fit[0] for e in others if (fit := fit_equation(problem, e))[1] < np.inf]
        if len(usable) > len(search.table.x):
            others += [
                e for base in (law.equation, *others[:1]) for e in self._lines(base, rows, usable, rule)
            ]
        equations = [*(formula.equation for formula in formulas), *others, *lines]
        sizes, errors = [size_of((e,)) for e in equations], held_out_errors(equations, rows, blocks)
        totals = errors.sum(axis=1)
        costs = approximation_costs(totals, sizes, len(rows.y), self.parsimony, len(lines))
        costs += [*map(Probes(rows), equations)]
        gains = errors[0] - errors[best := int(costs.argmin())]
        if not gains.mean() > Tables.CLEAR_GAIN * gains.std() / np.sqrt(len(gains)) or best < 1:
            return []
        order = np.argsort(totals).tolist()
        listed = front(order, [sizes[k] for k in order], 0)
        listed = sorted({0, best, *listed[:: -(-len(listed) // Tables.FRONT)]}, key=costs.__getitem__)
        problem, chosen = regression_for(table), []
        for k in listed:
            self.budget.count()
            equation, error = fit_equation(problem._replace(observations=1e8), equations[k])
            if error < np.inf and costs[k] < np.inf:
                residuals = np.sqrt(rows.weights) * (rows.y - evaluate([equation], rows.x)[0])
                fraction = neighbour_fraction(search.table.head(len(rows.y)).x, residuals, ())
                uncertainty = uncertainty_of(problem, equation, max(fraction, Tables.LEAST_FRACTION))
                source, spare = formulas[k].source if k < len(formulas) else "search", len(table.y)
                # However white its residuals, it is no law.
                shown = min(fraction, 0.99 * Verdicts.WHITE) if patterned else fraction
                chosen.append(
                    Formula(equation, costs[k], source, uncertainty, shown, spare - equation.n_constants)
                )
        return chosen

    @staticmethod
    def _lines(base: Expr, rows: Table, usable: list[int], rule: Rule) -> list[Expr]:
        """`base` plus straight lines, in any number of columns."""
        forward = [variable(usable.index(i)) if i in usable else ZERO for i in range(len(rows.x))]
        base = rule.completed(base)
        found = with_lines(substitute(base, forward), rows.with_columns(usable))
        lines = (substitute(equation, list(map(variable, usable))) for equation in found)
        return [line for line in lines if rule.allows(line) and rule.signed(line)]

    def _search(self, search: TableSearch, proposals: list[Expr], reweight: bool) -> None:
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
        if reweight and self.fit_constants and search.reconsider_noise():
            search.take(proposals)
            search.begin()
        if not (self.fit_constants and search.convincing):
            search.widen(next_batch if self.propose else None)


@dataclass
class _Units:
    """From a finished search's columns and scales to the user's."""

    search: TableSearch
    columns: list[int]
    scaled: bool

    def _unscaled(self, equation: Expr) -> Expr:
        scales = self.search.prior.scales.tolist()
        return with_centres(in_units(equation, scales, 1.0, spread=False)) if self.scaled else equation

    def convert(self, _: int, equation: Expr) -> Expr:
        return substitute(self._unscaled(equation), list(map(variable, self.columns)))

    def survives(self, equation: Expr) -> bool:
        """With high powers of large units, a constant may leave the range of floats."""
        x, scales = self.search.sample.x, self.search.prior.scales
        before, after = evaluate([equation], x), evaluate([self._unscaled(equation)], x * scales[:, None])
        return bool(np.allclose(after, before, 1e-6, 1e-6 * np.abs(before).max(), equal_nan=True))

    @cached_property
    def _problem(self) -> Regression:
        return regression_for(self.search.table)

    def formula(self, found: Found) -> Formula:
        search = self.search
        uncertainty = uncertainty_of(
            self._problem, found.equation, max(search.fraction, Tables.LEAST_FRACTION)
        )
        ((equation,), _), uncertainty = converted(Solution((found.equation,)), uncertainty, self.convert)
        spare = len(search.table.y) - equation.n_constants
        return Formula(equation, found.cost, found.source, uncertainty, search.fraction_of(found), spare)


def _on_front(formulas: list[Formula], rows: Table) -> list[Formula]:
    """The first few, and those that none beats in both size and error. Of those that are one function, the first."""
    equations = [formula.equation for formula in formulas]
    values = np.nan_to_num(evaluate(equations, rows.x)) * np.sqrt(rows.weights)
    errors = np.linalg.norm(values - rows.y * np.sqrt(rows.weights), axis=1)
    sizes, kept = np.array([size_of((equation,)) for equation in equations]), list[int]()
    for k, error in enumerate(errors):
        tolerance = 1e-4 * error + 1e-9 * np.linalg.norm(values[k])
        beaten = k >= Tables.REPORTED[0] and ((sizes <= sizes[k]) & (errors < error)).any()
        if not beaten and not (np.linalg.norm(values[kept] - values[k], axis=1) <= tolerance).any():
            kept.append(k)
    return [formulas[k] for k in kept]
