"""The forms that a library's blocks suggest for one regression: sums of blocks, and edits of a fitted equation."""

import math
from collections.abc import Iterator

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, Expr, combination
from skodesr._fitting.regression import Regression
from skodesr._search.block_columns import (
    BlockColumns,
    Projection,
    cheapest,
    cheapest_of_families,
    unit_columns,
)
from skodesr._search.guided_edits import Neighbourhood, grafts
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior
from skodesr._stepwise import Design, Subsets

# To fill the beam with subsets of different families, this many times as many subsets are looked at.
_SUBSETS_PER_PLACE = 8
# The beam stops once its best subset trails the best of a smaller size by the price of this many cheapest columns.
_HOPELESS_TERMS = 4
# This many sums of each length are offered: of monomials alone, and of any blocks.
_PLAIN_SUMS = 4
_BLOCK_SUMS = 8
# A family is tried several times in one sum if it has at least this many members. The beam has that width and depth.
_LEAST_MEMBERS = 3
_REPEATS_WIDTH = 4
_REPEATS_DEPTH = 3


def forward_selection(
    problem: Regression, columns: Array, prices: Array, families: Array, width: int, depth: int, shown: int
) -> Iterator[tuple[int, ...]]:
    """Yield the `shown` best subsets of unit `columns` of each size up to `depth`, by a beam search.

    The beam holds `width` subsets, no two of which have the same families. A subset's cost is its misfit plus the
    `prices` of its columns.
    """
    beam = Subsets.empty(Design.of_unit_columns(columns, problem.target))
    subset_prices = np.zeros(1)
    lowest = np.inf
    for size in range(1, depth + 1):
        costs = problem.misfit(beam.errors_with_each())
        costs += subset_prices[:, None]
        costs += prices
        chosen = beam.chosen.tolist()
        extensions = _best_extensions(costs, chosen, families, width)
        if not extensions:
            return
        best = costs[extensions[0]]
        if best > lowest + _HOPELESS_TERMS * prices.min():
            return
        lowest = min(lowest, best)
        for parent, column in extensions[:shown]:
            yield (*chosen[parent], column)
        if size < depth:
            parents, added = np.array(extensions).T
            beam = beam.extended(parents, added)
            subset_prices = subset_prices[parents] + prices[added]


def _best_extensions(
    costs: Array, chosen: list[list[int]], families: Array, width: int
) -> list[tuple[int, int]]:
    """Return the cheapest pairs of a subset and a further column, best first, that have different families.

    `costs` has the shape `(subsets, columns)`.
    """
    n_columns = costs.shape[1]
    by_families: dict[tuple[int, ...], tuple[int, int]] = {}
    for index in cheapest(costs.ravel(), _SUBSETS_PER_PLACE * width):
        parent, column = divmod(index, n_columns)
        members = [*chosen[parent], column]
        by_families.setdefault(tuple(sorted(families[members])), (parent, column))
        if len(by_families) == width:
            break
    return list(by_families.values())


class Selector:
    """The source of all forms that are built from a library's blocks, for one regression."""

    def __init__(self, problem: Regression, library: Library, prior: Prior, context: Context) -> None:
        self.problem = problem
        self.library = library
        self._blocks = BlockColumns(problem, library, prior, context)

    def sums(self, width: int, depth: int, plain: bool, price_factor: float = 1.0) -> Iterator[Expr]:
        """Yield the best sums of each length up to `depth`, from a beam of that `width`.

        If `plain`, they have no atoms. `price_factor` multiplies the prices of the blocks.
        """
        blocks = self._blocks
        if plain:
            count = blocks.n_plain
            shown = _PLAIN_SUMS
        else:
            count = len(blocks.columns)
            shown = _BLOCK_SUMS
        subsets = forward_selection(
            self.problem,
            columns=blocks.columns[:count],
            prices=price_factor * blocks.prices[:count],
            families=blocks.families,
            width=width,
            depth=depth,
            shown=shown,
        )
        for subset in subsets:
            yield combination(map(blocks.block, subset))

    def curves(self, beside: list[Expr], count: int) -> Iterator[Expr]:
        """Yield the terms `beside` plus one block without a wave, for each of the `count` best families.

        A library holds few values of each inner constant, so the right family often leads only once it is fitted.
        """
        blocks = self._blocks
        problem = self.problem
        present, _ = unit_columns(problem, evaluate(beside, problem.points))
        projection = Projection(problem, present, problem.target)
        costs = projection.misfits_with(blocks.columns) + blocks.prices

        # Half of the places go to bare atoms, which the products would crowd out.
        without_waves = blocks.product_indices[~self.library.waves]
        bare = without_waves[:, 0]
        products = without_waves[:, 1:].ravel()
        for indices in (bare, products):
            for k in cheapest_of_families(costs[indices], blocks.families[indices], math.ceil(count / 2)):
                yield combination([*beside, blocks.block(indices[k])])

    def repeats(self) -> Iterator[Expr]:
        """Yield sums of a few atoms that differ in their constants alone, without and with an offset."""
        blocks = self._blocks
        bare = blocks.product_indices[:, 0]
        families, sizes = np.unique(blocks.families[bare], return_counts=True)
        for family in families[sizes >= _LEAST_MEMBERS]:
            members = bare[blocks.families[bare] == family]
            columns = blocks.columns[members]
            for atoms in self._best_repeats(self.problem, columns, members):
                yield combination(atoms)
            centred_problem, centred_columns = _centred(self.problem, columns)
            for atoms in self._best_repeats(centred_problem, centred_columns, members):
                yield combination([ONE, *atoms])

    def _best_repeats(self, problem: Regression, columns: Array, members: Array) -> Iterator[list[Expr]]:
        """Yield the best subset of each size among the `members` of one family, which have these `columns`."""
        subsets = forward_selection(
            problem,
            columns,
            prices=np.full(len(members), 2 * self.library.term_price),  # Each has about two constants.
            families=members,
            width=_REPEATS_WIDTH,
            depth=_REPEATS_DEPTH,
            shown=1,
        )
        for subset in subsets:
            yield [self._blocks.block(members[k]) for k in subset]

    def neighbours(self, equation: Expr) -> Iterator[Expr]:
        """Yield the most promising forms with a term or a factor added or replaced, or with a node grown."""
        yield from Neighbourhood(self._blocks, equation)

    def grafts(self, equation: Expr) -> Iterator[Expr]:
        """Yield the most promising forms in which a block joins or replaces an inner node, for weighted points."""
        yield from grafts(self._blocks, equation)


def _centred(problem: Regression, columns: Array) -> tuple[Regression, Array]:
    """Return the regression and its unit columns with an offset projected out."""
    (offset,), _ = unit_columns(problem, evaluate([ONE], problem.points))
    columns = columns - np.outer(columns @ offset, offset)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True) + 1e-12
    target = problem.target - (problem.target @ offset) * offset
    return problem._replace(target=target), columns
