"""From a table with one target to ranked formulas in the user's units: screen, propose, search, convert back."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._data.tables import Table, informative_columns, most_relevant, search_scales
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import ZERO, Expr, mul, number, substitute, variable, variables_of
from skodesr._fitting.table_noise import Weighting
from skodesr._model.model import Hole
from skodesr._networks.grapheq.graphs import MAX_VARIABLES
from skodesr._search.budget import Budget
from skodesr._search.prior import Context, Prior
from skodesr._search.settings import Clock
from skodesr._search.tables.choosing import by_held_out_error
from skodesr._search.tables.search import Rival, TableSearch
from skodesr._search.tables.units import Formula, Units, on_front

# Given a table of few columns and the number that each has in the answer, the network's forms: a few, then more.
Proposer = Callable[[Table, list[int]], Iterator[list[Expr]]]


class Formulas(NamedTuple):
    ranked: list[Formula]  # the best, its close rivals, and the front of size against error
    notes: list[str]
    weighting: Weighting
    approximate: bool  # whether they were chosen by held-out error
    patterned: bool  # whether the closest law leaves residuals that neighbours share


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
        self,
        table: Table,
        hole: Hole,
        seeds: Sequence[Expr],
        reweight: bool,
        approximate: bool,
        rival: Rival | None,
    ) -> Formulas:
        """The search begins with the `seeds`. With `reweight`, it judges the noise for itself.

        With `approximate`, a table that has no exact law gets the formula with the best held-out error. Where a
        standard `rival` leaves only noise, nothing suggests natural units, so the search has its own.
        """
        (usable, columns, notes), settings = self._columns(table, hole), self.budget.settings
        searchable = bool(columns) and np.ptp(table.y) > 0
        columns = columns or [0]
        brief = rival is not None and rival.leaves_noise
        scales = search_scales(table.x[columns], not brief) if self.fit_constants else np.ones(len(columns))
        prior = Prior(
            scales, min(len(table.y), 3 * settings.tables.rows), self.parsimony, self.operators, settings
        )
        rule = hole.rule.for_columns(columns).rescaled(scales.tolist())
        search = TableSearch(
            table.with_columns(columns, scales), prior, self.budget, Context(rule=rule, curves=hole.curves)
        )
        if not search.search.found:
            raise ValueError(f"No formula for {hole.name!r} obeys require and max_size in every row.")
        proposals: list[Expr] = []
        with self.budget.stoppable():
            if searchable:
                if reweight and self.fit_constants:
                    search.notice_noise()
                places = [ZERO] * len(table.x)
                for k, i in enumerate(columns):
                    places[i] = mul(number(scales[k]), variable(k))
                for seed in [*seeds, *([rival.equation] if rival else [])]:
                    if variables_of(seed) <= set(columns):
                        search.search.offer_all([seed := substitute(seed, places), expand(seed)])
                for law, _ in hole.curves:
                    search.search.offer(law, rng=self.rng)
                scaled = rival and rival._replace(equation=substitute(rival.equation, places))
                self._search(search, proposals, reweight, scaled if brief else None)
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
        units, whole = Units(search, columns, self.fit_constants), search.weighed._replace(given=table).table
        ranked = [found for found in ranked if units.survives(found.equation)] or ranked
        formulas = [
            units.formula(found) for found in ranked[: None if self.budget.allows(-Clock.GRACE) else 1]
        ]
        better: list[Formula] = []
        approximate &= "approximations" not in settings.without
        if approximate and searchable and self.edit and self.fit_constants and not self.budget.cut_short:
            with self.budget.stoppable():
                better = by_held_out_error(search, units, formulas, whole, usable, hole.rule, rival)
        if better:
            settings.on_decisive("approximations")
            formulas = better
        if len(columns) < len(usable) and variables_of(formulas[0].equation) <= set(columns):
            notes.append(
                f"Only the {len(columns)} most relevant columns were searched: "
                f"{', '.join(hole.arguments[i] for i in columns)}."
            )
        if formulas[0].equation.n_constants == settings.forms.most_constants:
            notes.append(
                f"The search fits at most {settings.forms.most_constants} constants, and this formula has as many."
            )
        if rule.opposed(ranked[0].equation):
            notes.append("The data oppose a required sign, so that term is held near 0.")
        formulas = on_front(formulas, whole.head(settings.tables.rows), settings.tables.reported[0])
        weighting = search.weighed.weighting
        return Formulas(formulas, notes, weighting, bool(better), search.fraction < settings.tables.patterned)

    def _columns(self, table: Table, hole: Hole) -> tuple[list[int], list[int], list[str]]:
        """Those that a formula may use, those that are searched, and notes."""
        names, notes, columns = hole.arguments, [], informative_columns(table)
        needed = {i for _, body in hole.rule.required for i in variables_of(body)}
        if dropped := [names[i] for i in sorted({*range(len(names))} - {*columns} - needed)]:
            notes.append(
                f"Columns that are constant or repeat another were left out: {some_of(dropped, 30)}."
            )
        usable = columns = sorted({*columns, *needed} - hole.rule.banned_variables)
        if len(columns) > self.budget.settings.tables.columns:
            in_time = self.budget.allows(2 * Clock.FOREST_PER_CELL * len(columns) * min(len(table.y), 2000))
            free = [i for i in columns if i not in needed]
            chosen = most_relevant(
                table.with_columns(free),
                max(self.budget.settings.tables.columns - len(needed), 1),
                self.rng,
                in_time,
            )
            columns = sorted({*needed, *(free[i] for i in chosen)})
        return usable, columns, notes

    def _search(
        self, search: TableSearch, proposals: list[Expr], reweight: bool, rival: Rival | None
    ) -> None:
        """Quickly at first, and widely unless that convinces or leaves a `rival` unbeaten.

        The network's forms are added to `proposals`.
        """
        batches = self._batches(search.table)

        def next_batch() -> list[Expr]:
            proposals.extend(batch := next(batches, []))
            return batch if self.fit_constants or self.edit else []

        if rival is not None and "brief search" not in self.budget.settings.without:
            search.sketch()
            if search.lead_over(rival) < 0:
                self.budget.settings.on_decisive("brief search")
                return
        search.optional("network", lambda: search.take(next_batch()))
        if not self.edit:
            search.take(next_batch())
            return
        search.begin()
        if reweight and self.fit_constants and search.reconsider_noise():
            search.take(proposals)
            search.begin()
        if not (self.fit_constants and search.convincing):
            search.widen(next_batch if self.propose else None)

    def _batches(self, table: Table) -> Iterator[list[Expr]]:
        if self.propose:
            self.budget.count()
            shown = most_relevant(table, MAX_VARIABLES, self.rng)
            yield from self.propose(table.with_columns(shown), shown)
