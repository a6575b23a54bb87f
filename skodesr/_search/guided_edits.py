"""Edits of a fitted equation that are chosen by their first-order gain.

Each edit adds one column to the regression: a block, or a block times the equation's derivative by one of its
nodes. Linear algebra gives the gains of thousands of such columns at once, and only the best are really fitted.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.dimensions import Path
from skodesr._expressions.operators import ADD, EXP, VARIABLE
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    as_power,
    call,
    constant,
    factors_of,
    mul,
    power,
    split,
    terms_of,
)
from skodesr._fitting.regression import Regression, mix, tangent
from skodesr._search.block_columns import (
    BlockColumns,
    Projection,
    cheapest,
    cheapest_of_families,
    unit_columns,
)
from skodesr._search.edits import is_within_term, replace, sites

_FINITE_STEP = 1e-6  # The derivative by a node is taken by adding this to it.
_SMALL_COEFFICIENT = 1e-3  # A term that grows within an equation starts with this coefficient.
_BLOCKS_PER_GRAFT = 2
_SINGLE_PRECISION_MARGIN = 1.00001  # This keeps a rounded squared length from being too small.


def _unit_jacobian(problem: Regression, equation: Expr) -> tuple[Array, Array]:
    """Return the derivative by each constant, scaled to length 1, and the index of the term that holds it."""
    jacobian, holders = tangent(problem, equation)
    jacobian /= np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300
    return jacobian, holders


def _nudged(equation: Expr, places: list[tuple[Path, Expr]]) -> list[Expr]:
    """Return the equation with a small step added to each of these nodes in turn."""
    step = constant(_FINITE_STEP)
    return [replace(equation, path, add(node, step)) for path, node in places]


class _Growth(NamedTuple):
    """A place where a small term can enter an equation."""

    derivative: Array  # This is the equation's derivative by the small term, up to a factor.
    forms_with: Callable[[Expr], list[Expr]]  # This builds the forms that have a given small term there.


class Neighbourhood:
    """The most promising forms that differ from a fitted equation by one block or factor."""

    def __init__(self, blocks: BlockColumns, equation: Expr) -> None:
        problem = blocks.problem
        self._blocks = blocks
        self._problem = problem
        self._equation = equation
        self._terms = terms_of(equation)
        self._jacobian, self._holders = _unit_jacobian(problem, equation)
        self._term_values = evaluate(self._terms, problem.points)
        self._term_columns = mix(self._term_values, problem.mixing)
        self._residual = problem.target - self._term_columns.sum(axis=0)
        self._factor_values = np.vstack([blocks.values.multipliers[1:], blocks.values.atoms])

        # One pass over the blocks gives their inner products with all that the edits need.
        n_constants = len(self._jacobian)
        products = blocks.columns @ np.vstack([self._jacobian, self._residual, self._term_columns]).T
        self._with_jacobian = products[:, :n_constants]
        self._with_residual = products[:, n_constants]
        self._with_terms = products[:, n_constants + 1 :]

    def __iter__(self) -> Iterator[Expr]:
        yield from self._with_added_term()
        for k in range(len(self._terms)):
            yield from self._with_changed_term(k)
        yield from self._with_grown_node()

    def _with_added_term(self) -> Iterator[Expr]:
        refitted = np.ones(len(self._jacobian), bool)
        projection = Projection(self._problem, self._jacobian, self._residual)
        count = self._blocks.settings.added_blocks
        for term in self._best_terms(projection, refitted, self._with_residual, count):
            yield add(*self._terms, term)

    def _with_changed_term(self, k: int) -> Iterator[Expr]:
        """Yield forms in which term `k` gives way to a block, gains a factor, or exchanges a factor."""
        others = self._terms[:k] + self._terms[k + 1 :]
        refitted = self._holders != k
        target = self._residual + self._term_columns[k]
        with_target = self._with_residual + self._with_terms[:, k]
        projection = Projection(self._problem, self._jacobian[refitted], target)
        count = self._blocks.settings.replacing_blocks
        for term in self._best_terms(projection, refitted, with_target, count):
            yield add(*others, term)
        for term in self._with_best_factors(self._terms[k], projection):
            yield add(*others, term)

    def _best_terms(
        self, projection: Projection, refitted: Array, with_target: Array, count: int
    ) -> Iterator[Expr]:
        """Yield the `count` best blocks of different families, each with a free coefficient.

        `refitted` marks the constants that the projection holds, and `with_target` has the inner products of the
        blocks with its target.
        """
        blocks = self._blocks
        misfits = projection.misfits_from_products(self._with_jacobian[:, refitted], with_target)
        for index in cheapest_of_families(misfits + blocks.prices, blocks.families, count):
            yield mul(constant(), blocks.block(index))

    def _with_best_factors(self, term: Expr, projection: Projection) -> Iterator[Expr]:
        """Yield the term with one more factor, or with a factor in the place of one of its functions."""
        library = self._blocks.library
        stems = [term, *_without_a_function(term)]
        stem_values = evaluate(stems, self._problem.points)
        for stem, values in zip(stems, stem_values, strict=True):
            columns, _ = unit_columns(self._problem, values * self._factor_values)
            costs = projection.misfits_with(columns) + library.factor_prices
            for index in cheapest_of_families(costs, library.factor_families, self._blocks.settings.factors):
                yield mul(stem, library.factors[index])

    def _with_grown_node(self) -> Iterator[Expr]:
        """Yield forms in which a small multiple of a monomial modulates a term, or joins an inner node."""
        growths = [*self._modulations(), *self._extensions()]
        if not growths:
            return
        library = self._blocks.library
        multiplier_values = self._blocks.values.multipliers
        values = np.vstack([growth.derivative * multiplier_values for growth in growths])
        columns, _ = unit_columns(self._problem, values)
        projection = Projection(self._problem, self._jacobian, self._residual)
        costs = projection.misfits_with(columns) + np.tile(library.multiplier_prices, len(growths))
        for index in cheapest(costs, self._blocks.settings.growths):
            place, multiplier = divmod(index, len(library.multipliers))
            small = mul(constant(_SMALL_COEFFICIENT), library.multipliers[multiplier])
            yield from growths[place].forms_with(small)

    def _modulations(self) -> Iterator[_Growth]:
        """Yield a growth for each term, and one for their sum, by which that gains a factor near 1."""
        equation = self._equation
        if len(self._terms) == 1:
            yield _Growth(self._term_values[0], partial(_modulated, equation, (), equation))
        elif self._terms:
            for k, term in enumerate(self._terms):
                yield _Growth(self._term_values[k], partial(_modulated, equation, (k,), term))
            yield _Growth(self._term_values.sum(axis=0), partial(_modulated, equation, (), equation))

    def _extensions(self) -> Iterator[_Growth]:
        """Yield a growth for each inner sum, variable and argument, by which that gains a term."""
        places = []
        for path, node in sites(self._equation):
            is_inner_sum = node.op == ADD and len(path) > 0
            if is_inner_sum or node.op == VARIABLE:
                places.append((path, node))
            elif len(node.args) == 1 and node.args[0].op != ADD:
                places.append(((*path, 0), node.args[0]))
        values = self._term_values.sum(axis=0)
        nudged_values = evaluate(_nudged(self._equation, places), self._problem.points)
        for (path, node), nudged in zip(places, nudged_values, strict=True):
            derivative = nudged - values
            yield _Growth(derivative, partial(_extended, self._equation, path, node, ONE))
            for column in _interacting_columns(node):
                column_values = self._problem.points[int(column.value)]
                yield _Growth(
                    derivative * column_values, partial(_extended, self._equation, path, node, column)
                )


def _interacting_columns(node: Expr) -> list[Expr]:
    """Return the variables of a sum that is linear in several. That sum may lack a product of two of them."""
    columns = [body for _, body in map(split, terms_of(node)) if body.op == VARIABLE]
    return columns if len(columns) > 1 else []


def _without_a_function(term: Expr) -> list[Expr]:
    """Return the term without each of its functions in turn, if it has several. A lone one is replaced as a block."""
    factors = factors_of(term)
    functions = []
    for k, factor in enumerate(factors):
        base, _ = as_power(factor)
        if base.args:
            functions.append(k)
    if len(functions) < 2:
        return []
    return [mul(*factors[:k], *factors[k + 1 :]) for k in functions]


def _modulated(equation: Expr, path: Path, node: Expr, small: Expr) -> list[Expr]:
    """Return the equation with the node divided by 1 + small, and with the node times exp(small)."""
    factors = [power(add(ONE, small), -1), call(EXP, small)]
    return [replace(equation, path, mul(node, factor)) for factor in factors]


def _extended(equation: Expr, path: Path, node: Expr, factor: Expr, small: Expr) -> list[Expr]:
    return [replace(equation, path, add(node, mul(factor, small)))]


class _GraftSite(NamedTuple):
    """An inner node that a block may join or replace."""

    path: Path
    kept: Expr  # This is the node if the block joins it, and zero if the block replaces it.
    derivative: Array  # This is the equation's derivative by the node.
    projection: Projection


def grafts(blocks: BlockColumns, equation: Expr) -> Iterator[Expr]:
    """Yield the most promising forms in which a block joins an inner node, or replaces it.

    The regression must only weight its points, and not mix them.
    """
    graft_sites = list(_graft_sites(blocks, equation))
    if not graft_sites:
        return
    for site, products in zip(graft_sites, _graft_products(blocks, graft_sites), strict=True):
        projection = site.projection
        misfits = projection.misfits_from_products(products[:-1].T, products[-1])
        for index in cheapest(misfits + blocks.prices, _BLOCKS_PER_GRAFT):
            column = blocks.columns[index] * site.derivative
            design = np.vstack([column, projection.jacobian]).T
            solution, *_ = np.linalg.lstsq(design, projection.target)
            coefficient = constant(solution[0] / blocks.norms[index])
            graft = mul(coefficient, blocks.block(index))
            yield replace(equation, site.path, add(site.kept, graft))


def _graft_sites(blocks: BlockColumns, equation: Expr) -> Iterator[_GraftSite]:
    """Yield two sites for each inner node: one where a block joins it, and then one where a block replaces it."""
    problem = blocks.problem
    weights = problem.mixing[0]
    jacobian, holders = _unit_jacobian(problem, equation)
    places = [(path, node) for path, node in sites(equation) if is_within_term(equation, path)]
    places = places[: blocks.settings.grafts]
    nodes = [node for _, node in places]
    fitted, *others = evaluate([equation, *_nudged(equation, places), *nodes], problem.points)
    nudged_values = others[: len(places)]
    node_values = others[len(places) :]
    residual = problem.target - weights * fitted

    for k, (path, node) in enumerate(places):
        derivative = (nudged_values[k] - fitted) / _FINITE_STEP
        if not np.isfinite(derivative).all():
            continue
        yield _GraftSite(path, node, derivative, Projection(problem, jacobian, residual))
        term = path[0] if equation.op == ADD else 0
        of_other_terms = jacobian[holders != term]
        without_node = residual + weights * derivative * node_values[k]
        yield _GraftSite(path, ZERO, derivative, Projection(problem, of_other_terms, without_node))


def _graft_products(blocks: BlockColumns, graft_sites: list[_GraftSite]) -> Iterator[Array]:
    """Yield for each site the inner products of its unit columns with its Jacobian and, last, with its target.

    A site's columns are the blocks times its derivative. They are never formed: the derivative multiplies the
    other side of each product instead, so that one pass over the blocks serves all sites.
    """
    # The two sites of a node have the same derivative, and so the same lengths.
    squared_derivatives = np.array([site.derivative**2 for site in graft_sites[::2]], np.float32)
    squared_lengths = blocks.squares @ squared_derivatives.T
    weighted = []
    for site in graft_sites:
        rows = np.vstack([site.projection.jacobian, site.projection.target])
        weighted.append(rows * site.derivative)
    products = np.vstack(weighted) @ blocks.columns.T
    ends = np.cumsum([len(rows) for rows in weighted[:-1]])
    for k, own in enumerate(np.split(products, ends)):
        lengths = np.sqrt(squared_lengths[:, k // 2] * _SINGLE_PRECISION_MARGIN + 1e-30)
        yield own / lengths
