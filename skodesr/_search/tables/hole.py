"""The state of the search for one hole's forms, on which the rows of `plan.ONE_HOLE` work.

That search sees a table with one target and fixed weights. Its costs only steer it, and never reach the user.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.folds import NO_FOLDS
from skodesr._data.tables import Table, most_relevant, search_scales
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ZERO, Expr, constant, variables_of
from skodesr._fitting.table_noise import neighbour_fraction
from skodesr._fitting.whiteness import is_white
from skodesr._model.model import Hole
from skodesr._model.shapes import Shape
from skodesr._networks.grapheq.graphs import MAX_VARIABLES
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.evidence import evidence
from skodesr._search.library import Library
from skodesr._search.plan import Search
from skodesr._search.prior import Context
from skodesr._search.selection import Selector
from skodesr._search.tables.coherent import Coherent
from skodesr._search.tables.columns import choose_columns
from skodesr._search.tables.held_out import HeldOutCriterion
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.options import TableOptions
from skodesr._search.tables.probes import Probes
from skodesr._search.tables.problems import counted_rows, is_exact, regression_for
from skodesr._search.tables.shape_test import ShapeTest
from skodesr._search.tables.table_prior import TablePrior
from skodesr._search.tables.units import Units


class Formula(NamedTuple):
    """A filling in the user's columns and units."""

    equation: Expr
    source: str = "search"  # Or else it is "network".


class Rival(NamedTuple):
    """The best standard model, in the user's units."""

    equation: Expr
    price: float
    n_constants: int
    leaves_noise: bool  # Its residuals are white noise. Exact data leave none.


class HoleRequest(NamedTuple):
    """One hole, with all that its search is told. The first rows of the `table` are a fair sample."""

    hole: Hole
    table: Table
    seeds: Sequence[Expr] = ()  # These formulas are tried first.
    rival: Rival | None = None
    may_approximate: bool = False  # Whether formulas that are no law may be proposed.
    layouts: Layouts = Layouts()
    shape: Shape | None = None  # The filling must keep this, as the formula of its hole's equation.
    folds: Array = NO_FOLDS  # These hold out rows of the table, if the user has said which.


class FormSearch(Search):
    """The forms that have been found for one hole, in the search's own columns and units."""

    def __init__(self, request: HoleRequest, options: TableOptions) -> None:
        super().__init__(options.budget)
        self.request = request
        self.options = options
        self.columns = choose_columns(request.table, request.hole.rule, options.budget, options.rng)
        self.units = self._choose_units()
        self.table = self.units.table(request.table)
        self.sample = self.table.head(self.settings.tables.rows)

        observations = min(len(self.table.y), 3 * self.settings.tables.rows)
        self.layouts = request.layouts.for_columns(self.units.columns)
        self.prior = TablePrior(
            self.units.scales,
            observations,
            options.parsimony,
            options.operators,
            self.settings,
            self.layouts,
            self.units.dimensions,
        )
        rule = request.hole.rule.for_columns(self.units.columns).rescaled(self.units.user_scales)
        self.context = Context(rule=rule, curves=request.hole.curves)

        self.shape_test = None
        if request.shape is not None and request.hole.equation is not None:
            self.shape_test = ShapeTest(request.shape, request.hole.equation, self.units)

        self.forms = self._first_forms()
        # This is the effective share of the closest form's residuals, as `recount` last found it.
        self.effective_share = 1.0
        # These are the network's forms, as far as it has been asked for them.
        self.network_forms: list[Expr] = []
        self._batches = self._network_batches()
        # A brief search has not beaten the standard model of the request, so no more is tried.
        self.rival_stands = False
        # The last round of edits ran out of fits while it still gained.
        self.ran_out_of_fits = False
        # These are the forms without ornaments on the front of size against error, before the move to more rows.
        self.earlier_front: list[Found] = []
        # Where no form is a law, these formulas are proposed instead, with the best first.
        self.approximations: list[Formula] = []
        self.criterion = HeldOutCriterion(
            request.table,
            request.folds,
            self.units.columns,
            request.layouts.switches,
            options.parsimony,
            self.settings,
        )

    def _choose_units(self) -> Units:
        columns = self.columns.searched or [0]
        if not self.options.fit_constants:
            return Units(columns, np.ones(len(columns)), has_constants=False)
        # Where a standard model leaves only noise, nothing suggests that the user's units are natural ones.
        rival = self.request.rival
        may_be_natural = rival is None or not rival.leaves_noise
        coherent = Coherent.of(self.request.hole)
        if coherent is None:
            return Units(columns, search_scales(self.request.table.x[columns], may_be_natural), True)
        x = coherent.points(self.request.table.x)[columns]
        return Units(columns, search_scales(x, may_be_natural), True, coherent, coherent.dimensions(columns))

    def _first_forms(self) -> EquationSearch:
        forms = self.no_forms_on(self.sample)
        forms.probe = self.probes.wave_price
        # Full probing takes time, so at first it is kept for tables in which a form can easily hide between the rows.
        if len(self.table.y) <= self.settings.tables.few_rows or len(self.table.x) == 1:
            forms.probe = self.probes.wildness
        forms.offer(constant())
        # The least that the rule allows is its required terms alone, or 0 if it has none.
        forms.fit(self.context.rule.completed(ZERO), "search", margin=np.inf)
        if not forms.found:
            name = self.request.hole.name
            raise ValueError(f"No formula for {name!r} obeys require, max_size and any shape in every row.")
        return forms

    def no_forms_on(self, table: Table) -> EquationSearch:
        """Return an empty set of forms, which will be fitted to those rows."""
        forms = EquationSearch(regression_for(table), self.prior, self.budget, self.context)
        forms.test = self.shape_test
        forms.most_constants = max(len(table.y) - self.settings.evidence.spare_rows, 1)
        return forms

    @property
    def best(self) -> Found:
        return min(self.forms.found.values(), key=lambda found: found.cost)

    @property
    def lowest_error(self) -> float:
        return min(found.error for found in self.forms.found.values())

    @property
    def leading_form(self) -> object:
        if self.rival_stands or not self.forms.found:
            return None
        if self.approximations:
            return self.approximations[0].equation.form
        return self.best.equation.form

    @cached_property
    def is_searchable(self) -> bool:
        """Whether the target varies, and there is a column to explain that."""
        return bool(self.columns.searched) and bool(np.ptp(self.table.y) > 0)

    @property
    def may_edit(self) -> bool:
        """Whether forms may be tried that the network did not propose."""
        return self.options.edit and self.is_searchable

    @property
    def is_exact(self) -> bool:
        """Whether the best form leaves nothing but rounding."""
        return is_exact(self.forms.problem, self.best)

    @property
    def leaves_noise(self) -> bool:
        """Whether the closest form left white residuals when the rows were last counted."""
        return is_white(self.effective_share)

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.table.head(self.settings.tables.ranked_rows), self.settings.evidence)

    @cached_property
    def library(self) -> Library:
        return Library.for_table(self.sample.x, self.prior)

    @cached_property
    def selector(self) -> Selector:
        """The selector of building blocks on the sample."""
        return Selector(self.forms.problem, self.library, self.prior, self.context)

    def finalists(self) -> list[Found]:
        """Return the best forms, and some simpler ones."""
        return self.forms.shortlist(self.settings.tables.finalists, self.settings.tables.simpler)

    def recount(self, least: float | None = None) -> None:
        """Count the rows as fewer if even the closest form leaves residuals that neighbours share.

        No form is then right, and the full count would pay for any term that bends toward the data. At `least` so
        many rows count, and by default a generous number.
        """
        problem = self.forms.problem
        count = len(problem.target)

        def lenient_cost(found: Found) -> float:
            unexplained = (found.error + problem.rest) / problem.spread
            return evidence(unexplained, count, found.equation.n_constants) + found.price / 2

        closest = min(self.forms.found.values(), key=lenient_cost)
        if is_exact(problem, closest):
            self.effective_share = 1.0
        else:
            x, y, weights = self.table.head(min(count, self.settings.tables.ranked_rows))
            residuals = np.sqrt(weights) * (y - evaluate([closest.equation], x)[0])
            self.effective_share = neighbour_fraction(x, residuals, sorted(variables_of(closest.equation)))
        least = least or self.settings.tables.generous_count
        self.forms.recount(counted_rows(self.effective_share, count, least))

    def ask_network(self) -> list[Expr]:
        """Return the network's next batch of forms, which is empty if it has no more."""
        batch = next(self._batches, [])
        self.network_forms = [*self.network_forms, *batch]
        return batch

    def _network_batches(self) -> Iterator[list[Expr]]:
        if self.options.propose is not None:
            shown = most_relevant(self.table, MAX_VARIABLES, self.options.rng)
            yield from self.options.propose(self.table.with_columns(shown), shown)

    def branch(self) -> Self:
        """Return a copy that holds the sample alone and has no network, so that another process can take it."""
        branch = copy.copy(self)
        branch.table = self.sample
        branch.request = self.request._replace(table=self.request.table.head(len(self.sample.y)))
        branch.options = replace(self.options, propose=None)
        branch._batches = iter(())
        return branch

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own selector, which is quicker than sending one to another process."""
        return {name: value for name, value in vars(self).items() if name != "selector"}
