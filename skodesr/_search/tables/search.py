"""The search for one target's formula: products, sums of blocks and proposals feed one set of edits."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    combination,
    constant,
    has_inner_constants,
    variables_of,
)
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.table_noise import Weighting, neighbour_fraction
from skodesr._search.budget import Budget
from skodesr._search.edits import (
    differences,
    factorings,
    freed,
    rewrappings,
    simplifications,
    unsnapped,
    variations,
    with_inner_constants,
)
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.evidence import evidence
from skodesr._search.library import Library, monomials
from skodesr._search.prior import Context, Prior, front, size_of
from skodesr._search.selection import Selector
from skodesr._search.settings import Clock
from skodesr._search.tables.approximations import SizePrior, node_worth
from skodesr._search.tables.outermost import inside_functions
from skodesr._search.tables.problems import Probes, counted_rows, is_exact, regression_for
from skodesr._search.tables.products import products, simple_products
from skodesr._search.tables.snapping import snap, without_hidden_constants
from skodesr._search.tables.waves import with_waves
from skodesr._search.tables.weighting import Weighed


class Rival(NamedTuple):
    """The best standard model."""

    equation: Expr
    price: float
    n_constants: int
    leaves_noise: bool  # and nothing else; exact data leave none


class TableSearch:
    """The rows of `table` are in random order, so that its first rows are a fair sample."""

    def __init__(self, table: Table, prior: Prior, budget: Budget, context: Context) -> None:
        self.prior, self.budget, self.context = prior, budget, context
        self.fraction, self.settled, self.settings = 1.0, True, prior.settings.tables
        self._count_rows(Weighed(table, Weighting.plain(table.y), self.settings))

    def _count_rows(self, weighed: Weighed, kept: Iterable[Found] = ()) -> None:
        """Begin again under another weighting, with the `kept` forms."""
        self.weighed, self.table = weighed, weighed.table
        self.sample = self.table.head(self.settings.rows)
        self.search = self._search_on(
            self.sample, len(self.table.y) <= self.settings.few_rows or len(self.table.x) == 1
        )
        vars(self).pop("_selector", None)
        self.search.offer(constant())
        self.search.fit(ZERO, "search", margin=np.inf)
        for found in kept:
            self.search.fit(found.equation, found.source, margin=np.inf)

    def _search_on(self, table: Table, probing: bool) -> EquationSearch:
        search = EquationSearch(regression_for(table), self.prior, self.budget, self.context)
        search.most_constants = max(len(table.y) - self.prior.settings.evidence.spare_rows, 1)
        search.probe = (
            Probes(self.table.head(self.settings.ranked_rows), self.prior.settings.evidence)
            if probing
            else None
        )
        return search

    def optional(self, name: str, stage: Callable[[], object], search: EquationSearch | None = None) -> None:
        """Run a stage unless it is switched off, and report it as decisive if it changes the best form."""
        if name not in self.budget.settings.without:
            before = (search or self.search).ranked()[0].equation.form
            stage()
            if (search or self.search).ranked()[0].equation.form != before:
                self.budget.settings.on_decisive(name)

    @property
    def exact(self) -> bool:
        """Whether the best form leaves nothing but rounding."""
        return is_exact(self.search.problem, self.search.ranked()[0])

    def notice_noise(self) -> None:
        """Before any search. Whether a wide target's noise is relative shows around the best product."""
        if len(self.table.y) <= self.settings.fewest_rows or "first weights" in self.budget.settings.without:
            return
        weighed = self.weighed.before_any_form()
        if weighed.is_wide:
            trial = self._search_on(sample := weighed.table.head(self.settings.rows), probing=False)
            trial.offer_all([constant(), *products(trial.problem, sample.y, self.prior)])
            weighed = weighed.around(trial.ranked()[0].equation, False) if trial.found else self.weighed
        if weighed.is_wide or weighed.weighting.outliers.any():
            self.budget.settings.on_decisive("first weights")
            self._count_rows(weighed, self.search.ranked())

    def reconsider_noise(self) -> bool:
        """Around the best form. Returns whether that changed so much that a search should begin again."""
        before, best = self.weighed, self.search.ranked()[0]
        if len(self.table.y) <= self.settings.fewest_rows or (
            self.exact and not before.weighting.outliers.any()
        ):
            return False
        if "second weights" in self.budget.settings.without:
            return False
        after = before.around(best.equation, self.fraction > self.settings.white)
        shifted = after.is_wide != before.is_wide or (
            after.is_wide and not 0.1 < after.weighting.floor / before.weighting.floor < 10
        )
        if not shifted and np.array_equal(after.weighting.outliers, before.weighting.outliers):
            return False
        self.budget.settings.on_decisive("second weights")
        self._count_rows(after, self.search.shortlist(*self.settings.finalists))
        self._weigh(self.search, self.sample)
        return not self.convincing

    def take(self, proposals: Sequence[Expr]) -> None:
        """Fit the network's forms, the best first: their coefficients, an offset, inner factors and exponents."""
        search = self.search
        for rank, equation in enumerate(proposals):
            forms = [equation]
            if rank < self.budget.scaled(self.settings.elaborated):
                forms += [with_inner_constants(equation, exponents) for exponents in (False, True)]
                forms.append(with_inner_constants(forms[-1], False))
            for form in forms:
                search.offer(form, "network")
                search.offer(add(form, constant(0.0)), "network")
            if rank == 4:
                self._weigh(search, self.sample)
            if rank >= 4 and self.exact:
                break
        self._weigh(search, self.sample)
        for found in search.shortlist(6, 4):
            snap(search, found)

    def salvage(self, proposals: Sequence[Expr], edit: bool) -> None:
        """What takes milliseconds, for a search that was cut short before it fitted much."""
        for equation in proposals[:5]:
            self.search.offer(add(equation, constant(0.0)), "network")
        if edit:
            self.search.offer(combination(monomials(len(self.sample.x), 1)))

    @property
    def convincing(self) -> bool:
        """Whether the best form leaves only noise, and is so short that a wider search would hardly beat it."""
        limit = (
            self.settings.short * self.prior.parsimony * (1.3 if self.exact else 1) / self.budget.effort**0.25
        )
        return self.fraction > self.settings.white and self.search.ranked()[0].price < limit

    def lead_over(self, rival: Rival) -> float:
        """Of the best form, in nats. The `rival` is in the search's units."""
        problem = self.search.problem
        error = fit_equation(problem, rival.equation)[1]
        cost = evidence((problem.rest + error) / problem.spread, problem.observations, rival.n_constants)
        return cost + rival.price - self.search.lowest

    def sketch(self) -> None:
        """The quickest part of `begin`, for a table of one column that a standard model already explains."""
        search = self.search
        search.offer_all(products(search.problem, self.sample.y, self.prior))
        self._offer_waves()
        search.offer_all(self._selector.sums(*self.settings.block_sums, plain=True))
        search.offer_all(self._selector.sums(*self.settings.block_sums, plain=False))
        for beside in ([], [ONE]):
            search.offer_all(self._selector.curves(beside, self.budget.scaled(self.settings.curves[1])))
        self.edit([self.settings.generous_count], self.settings.brief_patience)

    def begin(self) -> None:
        """Forms that need no edits, and a first round of those."""
        search, sample = self.search, self.sample
        if not self.exact:
            self.optional(
                "products", lambda: search.offer_all(products(search.problem, sample.y, self.prior))
            )
            if len(sample.y) <= self.settings.few_rows:
                self.optional(
                    "lattice", lambda: search.offer_all(simple_products(search.problem, sample.y, self.prior))
                )
        if self.exact and search.ranked()[0].price < self.settings.short * self.prior.parsimony:
            return
        self.optional("waves", self._offer_waves)
        self.optional("blocks", self._offer_blocks)
        self._weigh(search, sample)
        if not self.exact:
            self.optional(
                "outer functions",
                lambda: search.offer_all(
                    inside_functions(search.problem, sample.y, self._library, self.prior, self.budget)
                ),
            )
        edit = partial(self.edit, [self.settings.generous_count], self.settings.first_patience)
        self.optional("edits", edit)
        self.optional("waves after edits", lambda: self._offer_waves() and edit())

    def _offer_waves(self) -> bool:
        """One after another, from more rows than the sample has. Returns whether any gained."""
        search, rows, first = self.search, self.table.head(self.settings.spectrum_rows), self.search.lowest
        for _ in range(
            self.settings.waves if self.prior.operators & {"sin", "cos"} and not self.exact else 0
        ):
            before = search.lowest
            search.offer_all(with_waves(search.ranked()[0].equation, rows, self.prior))
            if not search.lowest < before - self.prior.settings.forms.gain:
                break
        return search.lowest < first - self.prior.settings.forms.gain

    def _offer_blocks(self) -> None:
        search, selector, few = self.search, self._selector, len(self.sample.x) <= 2
        search.offer_all(selector.sums(*self.settings.plain_sums, plain=True))
        for price_factor in self.settings.price_factors:
            search.offer_all(selector.sums(*self.settings.block_sums, plain=False, price_factor=price_factor))
        for beside in ([], [ONE]):
            search.offer_all(selector.curves(beside, self.budget.scaled(self.settings.curves[not few])))
        search.offer_all(selector.repeats() if few else ())

    def widen(self, more: Callable[[], Sequence[Expr]] | None) -> None:
        """Edit along two lines, which need nothing of each other. One starts from `more` proposals, if any."""
        own, other = self._branch(30 if more is None else 4), self._branch(200)
        with self.budget.stoppable():
            if more is not None:
                own.take(more())
        first = self.settings.generous_count if more else 4 * self.settings.generous_count
        lines = (
            [first, self.settings.least_count / 2, self.settings.generous_count],
            [
                self.settings.generous_count,
                self.settings.least_count / 2,
                2 * self.settings.generous_count,
                self.settings.least_count,
            ],
        )
        own, other = self.budget.each([partial(own._edited, lines[0]), partial(other._edited, lines[1])])
        self.optional("wider edits", partial(self.search.adopt, own.search.found.values()))
        self.optional("second wider edits", partial(self.search.adopt, other.search.found.values()))
        self._weigh(self.search, self.sample)
        if not (other.settled and own.settled):
            self.budget.exhausted = True

    def _branch(self, size: int) -> "TableSearch":
        branch = copy.copy(self)
        branch.table, branch.search = self.sample, self.search.branch(size)
        branch.weighed = Weighed(self.sample, Weighting.plain(self.sample.y), self.settings)
        return branch

    def _edited(self, least_counts: Sequence[float]) -> "TableSearch":
        with self.budget.stoppable():
            self.edit(least_counts, self.settings.patience)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own selector, which is quicker than sending one to another process."""
        return {name: value for name, value in vars(self).items() if name != "_selector"}

    @cached_property
    def _selector(self) -> Selector:
        return Selector(self.search.problem, self._library, self.prior, self.context)

    @cached_property
    def _library(self) -> Library:
        return Library.for_table(self.sample.x, self.prior)

    def edit(self, least_counts: Sequence[float], patience: int) -> None:
        """Rounds of edits, until one settles on a form that leaves only noise."""
        search, budget = self.search, self.budget

        def edit(found: Found) -> None:
            if snap(search, found).cost < found.cost - self.prior.settings.forms.gain:
                return  # the simpler form takes its turn instead
            if has_inner_constants(found.equation):
                found = found._replace(equation=unsnapped(found.equation))
            search.offer_all([*factorings(found.equation), *differences(found.equation, self.prior)])
            search.edit(found, self._selector)
            search.offer_all(self._selector.grafts(found.equation))
            search.offer_all(rewrappings(found.equation, self.prior))

        for least in least_counts:
            self._weigh(search, self.sample, least)
            fits = budget.scaled(self.settings.fits_per_edit * patience)
            tries = budget.scaled(self.settings.exact_patience if self.exact else patience)
            self.settled = search.explore(edit, fits, tries)
            self._weigh(search, self.sample, least)
            if self.settled and self.fraction > self.settings.white:
                return

    def _weigh(self, search: EquationSearch, table: Table, least: float | None = None) -> None:
        """Count the rows as fewer if even the closest form leaves residuals that neighbours share.

        No form is then right, and the full count would pay for any term that bends toward the data.
        """
        problem = search.problem
        closest = min(
            search.found.values(),
            key=lambda found: (
                evidence(
                    (found.error + problem.rest) / problem.spread, len(table.y), found.equation.n_constants
                )
                + found.price / 2
            ),
        )
        x, y, weights = table.head(self.settings.ranked_rows)
        residuals = np.sqrt(weights) * (y - evaluate([closest.equation], x)[0])
        exact = is_exact(search.problem, closest)
        self.fraction = (
            1.0 if exact else neighbour_fraction(x, residuals, sorted(variables_of(closest.equation)))
        )
        search.recount(counted_rows(self.fraction, len(table.y), least or self.settings.generous_count))

    def finish(self, edit: bool, reweight: bool) -> list[Found]:
        """The leaders, ranked on more rows. `reweight` lets noise grow with the target."""
        self._weigh(self.search, self.sample)
        reweight &= len(self.table.y) > self.settings.fewest_rows
        if reweight and (not self.exact or self.weighed.weighting.outliers.any()):
            self.weighed = self.weighed.around(
                self.search.ranked()[0].equation, self.fraction > self.settings.white
            )
            self.table = self.weighed.table
        ranked = self.table.head(self.settings.ranked_rows)
        if not self.budget.allows(-Clock.GRACE):
            return self._refit(self.search.ranked()[:1], ranked, len(ranked.y)).ranked()
        closest = sorted(self.search.found.values(), key=lambda found: found.error)[:4]
        final = self._refit(
            [*self.search.shortlist(*self.settings.finalists), *closest], ranked, len(ranked.y)
        )
        self._weigh(final, ranked, self.settings.least_count)

        def polish(found: Found) -> None:
            snap(final, found)
            final.offer(freed(found.equation))
            if edit:
                final.offer_all([*factorings(found.equation), *differences(found.equation, self.prior)])
                final.offer_all(simplifications(found.equation, self.prior))
                final.offer_all(variations(found.equation, self.prior) if not self.exact else ())

        if edit and len(ranked.y) > 2 * self.settings.rows and len(ranked.x) <= 3 and not self.exact:
            with self.budget.stoppable():
                self.optional("weak terms", partial(self._offer_weak_terms, final), final)
        if not self.budget.cut_short:
            fits = self.budget.scaled(self.settings.polishing_fits)
            self.optional("last edits", partial(final.explore, polish, fits, 4), final)
        for found in final.shortlist(*self.settings.reported):
            snap(final, found)
        count = final.problem.observations
        listed = [*final.shortlist(*self.settings.reported), *self._larger(final)]
        final = self._refit(listed, ranked, count=1e8)  # which fits to many digits
        final.recount(count)
        return final.ranked()

    def _offer_weak_terms(self, final: EquationSearch) -> None:
        """Those that only more rows than the sample's can show."""
        problem = regression_for(self.table.head(3 * self.settings.rows))
        selector = Selector(problem, self._library, self.prior, self.context)
        for _ in range(self.settings.rounds):
            best = final.ranked()[0]
            final.offer_all(selector.neighbours(unsnapped(best.equation)))
            if not final.lowest < best.cost - self.prior.settings.forms.gain:
                return

    def _larger(self, final: EquationSearch) -> list[Found]:
        """The front of size against error, beyond the best form."""
        least = size_of((final.ranked()[0].equation,))
        closest = sorted(final.found.values(), key=lambda found: found.error)
        larger = [f for f in closest if size_of((f.equation,)) > least and not self.exact]
        return front(larger, [size_of((f.equation,)) for f in larger], 0)[-self.settings.larger :]

    def grown(self) -> list[Found]:
        """Where no form is right: the front of size against error, with every row counted and every node alike."""
        rows = self.table.head(self.settings.growing_rows)
        prior = SizePrior(self.prior, 0.5 * len(rows.y) * node_worth(len(rows.y), self.prior))
        search = EquationSearch(regression_for(rows), prior, self.budget, self.context)
        search.probe = Probes(rows, self.prior.settings.evidence)
        with self.budget.stoppable():
            library = self._library
            library = Library(library.monomials, library.multipliers, library.atoms, prior)
            selector = Selector(search.problem, library, prior, self.context)
            search.offer_all(found.equation for found in self.search.shortlist(*self.settings.finalists))
            for plain in (True, False):
                search.offer_all(selector.sums(*self.settings.plain_sums, plain=plain))

            def edit(found: Found) -> None:
                search.edit(found, selector)
                search.offer_all([*factorings(found.equation), *selector.grafts(found.equation)])

            search.explore(
                edit,
                self.budget.scaled(self.settings.growing_fits),
                self.budget.scaled(self.settings.patience),
            )
        closest = sorted(search.found.values(), key=lambda found: found.error)
        return [*search.ranked()[:8], *front(closest, [size_of((f.equation,)) for f in closest], 0)]

    def without_constants(self, proposals: Iterable[Expr]) -> list[Found]:
        """`proposals` as they stand, and the forms found whose constants all snap, ranked on all rows."""
        snapped = [snap(self.search, found) for found in self.search.shortlist(*self.settings.finalists)]
        final = EquationSearch(regression_for(self.table), self.prior, self.budget, self.context)
        for equation, source in [
            *((e, "network") for e in proposals),
            *((f.equation, f.source) for f in snapped),
            (ZERO, "search"),
        ]:
            if not equation.n_constants:
                final.fit(equation, source, margin=np.inf)
        self._weigh(final, self.table)
        return final.ranked()

    def _refit(self, forms: Iterable[Found], table: Table, count: float) -> EquationSearch:
        search = self._search_on(table, probing=True)
        search.recount(count)
        for found in forms:
            search.fit(without_hidden_constants(found.equation, self.prior), found.source, margin=np.inf)
        search.fit(constant(), "search", margin=np.inf)
        return search
