"""The search for one target's formula: products, sums of blocks and proposals feed one set of edits."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from skodesr._data.precision import rounding_variance
from skodesr._data.tables import Table
from skodesr._expressions.operators import TAN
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
    walk,
)
from skodesr._fitting.curves import RESOLUTION
from skodesr._fitting.noise import neighbour_fraction, table_variances
from skodesr._fitting.regression import Regression
from skodesr._model.likelihood import Likelihood
from skodesr._search.budget import Budget
from skodesr._search.edits import (
    differences,
    factorings,
    rewrappings,
    simplifications,
    unsnapped,
    variations,
    with_inner_constants,
)
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.evidence import evidence
from skodesr._search.library import Library, monomials
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector
from skodesr._search.settings import Clock, Evidence, Forms, Tables
from skodesr._search.tables.outermost import inside_functions
from skodesr._search.tables.products import products, simple_products
from skodesr._search.tables.snapping import snap, without_hidden_constants


def regression_for(table: Table) -> Regression:
    """Poles may lie among the points only if the target has the long tails that a pole would give it."""
    size = np.sqrt(np.average(table.y**2, weights=table.weights)) or 1.0
    mixing, count = np.sqrt(table.weights / table.weights.mean())[None] / size, len(table.y)
    deviations = np.abs(table.y - np.median(table.y))
    groups = np.arange(count) * int(deviations.max() > Tables.POLE_TAIL * np.quantile(deviations, 0.75))
    rest = count * RESOLUTION**2 + float(mixing[0] ** 2 @ rounding_variance(table.y))
    spread = rest + float(mixing[0] ** 2 @ (table.y - np.average(table.y, weights=table.weights)) ** 2)
    return Regression(table.x, mixing, mixing[0] * table.y, rest, float(count), groups, spread)


def is_exact(problem: Regression, found: Found) -> bool:
    """Whether a form with rows to spare leaves nothing but rounding."""
    rows = len(problem.target)
    return (
        found.error < 100 * rows * RESOLUTION**2 + 2 * problem.rest
        and rows > 2 * found.equation.n_constants + 4
    )


def counted_rows(fraction: float, count: int, least: float) -> float:
    """How many of `count` rows weigh in the choice of a form, if that `fraction` of them is independent."""
    return max(fraction**2 * count, min(least, 0.7 * count))


class Probes:
    """Points between the rows, and the price of a formula that leaves the data's range there."""

    def __init__(self, table: Table) -> None:
        rng = np.random.default_rng(0)
        (a, b), shares = rng.integers(len(table.y), size=(2, Evidence.PROBES)), rng.random(Evidence.PROBES)
        self.points = shares * table.x[:, a] + (1 - shares) * table.x[:, b]
        self.middle, self.width = (table.y.max() + table.y.min()) / 2, np.ptp(table.y) + 1e-300

    def __call__(self, equation: Expr) -> float:
        reach = np.abs(evaluate([equation], self.points)[0] - self.middle).max() / self.width
        angles = (
            [node.args[0] for node in walk(equation) if node.op == TAN] if "tan(" in equation.form else []
        )
        if angles and np.ptp(np.round(evaluate(angles, self.points) / np.pi), axis=1).any():
            return Evidence.WILDEST  # a pole, however narrow
        if np.isnan(reach):
            return Evidence.WILD_PRICE
        return float(min(Evidence.WILD_PRICE * np.log(max(reach / 0.7, 1.0)), Evidence.WILDEST))


class TableSearch:
    """The rows of `table` are in random order, so that its first rows are a fair sample."""

    def __init__(self, table: Table, prior: Prior, budget: Budget) -> None:
        self.table, self.prior, self.budget = table, prior, budget
        self.sample = table.head(Tables.ROWS)
        self.search = self._search_on(
            self.sample, probing=len(table.y) <= Tables.FEW_ROWS or len(table.x) == 1
        )
        self.search.offer(constant())
        self.search.fit(ZERO, "search", margin=np.inf)
        self.fraction, self.settled = 1.0, True

    def _search_on(self, table: Table, probing: bool) -> EquationSearch:
        search = EquationSearch(regression_for(table), self.prior, self.budget, Context())
        search.most_constants = max(len(table.y) - Evidence.SPARE_ROWS, 1)
        search.probe = Probes(self.table.head(Tables.RANKED_ROWS)) if probing else None
        return search

    @property
    def exact(self) -> bool:
        """Whether the best form leaves nothing but rounding."""
        return is_exact(self.search.problem, self.search.ranked()[0])

    def take(self, proposals: Sequence[Expr]) -> None:
        """Fit the network's forms, the best first: their coefficients, an offset, inner factors and exponents."""
        search = self.search
        for rank, equation in enumerate(proposals):
            forms = [equation]
            if rank < self.budget.scaled(Tables.ELABORATED):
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
        limit = Tables.SHORT * self.prior.parsimony * (1.3 if self.exact else 1) / self.budget.effort**0.25
        return self.fraction > Tables.WHITE and self.search.ranked()[0].price < limit

    def begin(self) -> None:
        """Forms that need no edits, and a first round of those."""
        search, sample = self.search, self.sample
        if not self.exact:
            search.offer_all(products(search.problem, sample.y, self.prior))
            if len(sample.y) <= Tables.FEW_ROWS:
                search.offer_all(simple_products(search.problem, sample.y, self.prior))
        if self.exact and search.ranked()[0].price < Tables.SHORT * self.prior.parsimony:
            return
        self._offer_blocks()
        self._weigh(search, sample)
        if not self.exact:
            search.offer_all(
                inside_functions(search.problem, sample.y, self._library, self.prior, self.budget)
            )
        self.edit([Tables.GENEROUS_COUNT], Tables.FIRST_PATIENCE)

    def _offer_blocks(self) -> None:
        search, selector, few = self.search, self._selector, len(self.sample.x) <= 2
        search.offer_all(selector.sums(*Tables.PLAIN_SUMS, plain=True))
        for price_factor in Tables.PRICE_FACTORS:
            search.offer_all(selector.sums(*Tables.BLOCK_SUMS, plain=False, price_factor=price_factor))
        for beside in ([], [ONE]):
            search.offer_all(selector.curves(beside, self.budget.scaled(Tables.CURVES[not few])))
        search.offer_all(selector.repeats() if few else ())

    def widen(self, more: Callable[[], Sequence[Expr]] | None) -> None:
        """Edit along two lines, which need nothing of each other. One starts from `more` proposals, if any."""
        own, other = self._branch(30 if more is None else 4), self._branch(200)
        with self.budget.stoppable():
            if more is not None:
                own.take(more())
        first = Tables.GENEROUS_COUNT if more else 4 * Tables.GENEROUS_COUNT
        lines = (
            [first, Tables.LEAST_COUNT / 2, Tables.GENEROUS_COUNT],
            [Tables.GENEROUS_COUNT, Tables.LEAST_COUNT / 2, 2 * Tables.GENEROUS_COUNT, Tables.LEAST_COUNT],
        )
        own, other = self.budget.each([partial(own._edited, lines[0]), partial(other._edited, lines[1])])
        self.search.adopt([*own.search.found.values(), *other.search.found.values()])
        self._weigh(self.search, self.sample)
        if not (other.settled and own.settled):
            self.budget.exhausted = True

    def _branch(self, size: int) -> "TableSearch":
        branch = copy.copy(self)
        branch.table, branch.search = self.sample, self.search.branch(size)
        return branch

    def _edited(self, least_counts: Sequence[float]) -> "TableSearch":
        with self.budget.stoppable():
            self.edit(least_counts)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own selector, which is quicker than sending one to another process."""
        return {name: value for name, value in vars(self).items() if name != "_selector"}

    @cached_property
    def _selector(self) -> Selector:
        return Selector(self.search.problem, self._library, self.prior, Context())

    @cached_property
    def _library(self) -> Library:
        return Library.for_table(self.sample.x, self.prior)

    def edit(self, least_counts: Sequence[float], patience: int = Tables.PATIENCE) -> None:
        """Rounds of edits, until one settles on a form that leaves only noise."""
        search, budget = self.search, self.budget

        def edit(found: Found) -> None:
            if snap(search, found).cost < found.cost - Forms.GAIN:
                return  # the simpler form takes its turn instead
            if has_inner_constants(found.equation):
                found = found._replace(equation=unsnapped(found.equation))
            search.offer_all([*factorings(found.equation), *differences(found.equation)])
            search.edit(found, self._selector)
            search.offer_all(self._selector.grafts(found.equation))
            search.offer_all(rewrappings(found.equation, self.prior))

        for least in least_counts:
            self._weigh(search, self.sample, least)
            fits, tries = (
                budget.scaled(Tables.FITS_PER_EDIT * patience),
                budget.scaled(Tables.EXACT_PATIENCE if self.exact else patience),
            )
            self.settled = search.explore(edit, fits, tries)
            self._weigh(search, self.sample, least)
            if self.settled and self.fraction > Tables.WHITE:
                return

    def _weigh(self, search: EquationSearch, table: Table, least: float = Tables.GENEROUS_COUNT) -> None:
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
        x, y, weights = table.head(Tables.RANKED_ROWS)
        residuals = np.sqrt(weights) * (y - evaluate([closest.equation], x)[0])
        exact = is_exact(search.problem, closest)
        self.fraction = (
            1.0 if exact else neighbour_fraction(x, residuals, sorted(variables_of(closest.equation)))
        )
        search.recount(counted_rows(self.fraction, len(table.y), least))

    def fraction_of(self, found: Found) -> float:
        """Of one form's own residuals."""
        x, y, weights = sample = self.table.head(Tables.ROWS if self.budget.cut_short else 3 * Tables.ROWS)
        residuals = np.sqrt(weights) * (y - evaluate([found.equation], x)[0])
        problem = regression_for(sample)
        error = float(np.mean(problem.mixing[0] ** 2 / weights) * (residuals @ residuals))
        if not np.isfinite(error) or is_exact(problem, found._replace(error=error)):
            return 1.0
        return neighbour_fraction(x, residuals, sorted(variables_of(found.equation)))

    def finish(self, edit: bool, reweight: bool) -> list[Found]:
        """The leaders, ranked on more rows, and with constants from all. `reweight` lets noise grow with the target."""
        self._weigh(self.search, self.sample)
        if reweight and len(self.table.y) <= Tables.FEWEST_ROWS and not self.exact:
            self._choose_noise()
        elif reweight and self.fraction > Tables.WHITE and not self.exact:
            self._reweight(self.search.ranked()[0].equation)
        if not self.budget.allows(-Clock.GRACE):
            return self._refit(self.search.ranked()[:1], self.table, len(self.table.y)).ranked()
        ranked = self.table.head(Tables.RANKED_ROWS)
        closest = sorted(self.search.found.values(), key=lambda found: found.error)[:4]
        final = self._refit([*self.search.shortlist(*Tables.FINALISTS), *closest], ranked, len(ranked.y))
        self._weigh(final, ranked, Tables.LEAST_COUNT)

        def polish(found: Found) -> None:
            snap(final, found)
            if edit:
                final.offer_all([*factorings(found.equation), *differences(found.equation)])
                final.offer_all(simplifications(found.equation, self.prior))
                final.offer_all(variations(found.equation, len(ranked.x)) if not self.exact else ())

        if not self.budget.cut_short:
            final.explore(polish, self.budget.scaled(Tables.POLISHING_FITS), 4)
        for found in final.shortlist(*Tables.REPORTED):
            snap(final, found)
        # Where no form is right, more rows are no more evidence.
        count = final.problem.observations * (len(self.table.y) / len(ranked.y) if self.fraction > 0.9 else 1)
        final = self._refit(
            final.shortlist(*Tables.REPORTED), self.table, count=1e8
        )  # which fits to many digits
        final.recount(count)
        return final.ranked()

    def _choose_noise(self) -> None:
        """Few rows cannot show how noise grows, so the leaders are weighed under both additive and relative noise."""
        x, y, weights = self.table
        if not (y * y[0] > 0).all() or np.abs(y).max() < Tables.WIDE * np.abs(y).min():
            return
        costs, tables = [], (self.table, Table(x, y, weights * (np.abs(y).min() / y) ** 2))
        for table in tables:
            search = self._refit(self.search.shortlist(*Tables.FINALISTS), table, len(y))
            # Costs are measured from the mean, so its own misfit makes them compare.
            spread = table.weights @ (y - np.average(y, weights=table.weights)) ** 2 + 1e-300
            costs.append(search.lowest + 0.5 * (len(y) * np.log(spread) - np.log(table.weights).sum()))
        self.table = tables[int(costs[1] + Tables.RELATIVE_PRICE < costs[0])]

    def _reweight(self, equation: Expr) -> None:
        """Weight the rows by their noise, if that clearly grows with the target."""
        x, y, weights = self.table
        variances = table_variances(Likelihood(), y, evaluate([equation], x)[0], weights)
        if 0 < variances.min() <= variances.max() < np.inf:
            self.table = Table(x, y, variances.min() / variances)

    def without_constants(self, proposals: Iterable[Expr]) -> list[Found]:
        """`proposals` as they stand, and the forms found whose constants all snap, ranked on all rows."""
        snapped = [snap(self.search, found) for found in self.search.shortlist(*Tables.FINALISTS)]
        final = EquationSearch(regression_for(self.table), self.prior, self.budget, Context())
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
