"""A library's blocks as the columns of one regression, and what each would gain beside a fitted equation."""

from functools import cached_property

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, constant, scaled
from skodesr._fitting.regression import Regression, mix
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior

# To find the best blocks of different families, this many times as many blocks are looked at.
_BLOCKS_PER_FAMILY = 10


def unit_columns(problem: Regression, values: Array) -> tuple[Array, Array]:
    """Return functions' values at the points as columns of length 1, and their former lengths.

    Here, as everywhere in the search, a column is stored as a row. One that is not finite becomes zero.
    """
    columns = mix(np.ascontiguousarray(values), problem.mixing)
    norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
    columns[~np.isfinite(norms)] = 0.0
    divisors = np.where(norms > 0, norms, 1.0)
    columns *= 1 / divisors[:, None]
    return columns, norms


class BlockColumns:
    """The `columns` of all blocks, with their `norms`, `prices` and `families`.

    The terms that `context` shares come first, and then the library's blocks. The first `n_plain` have no atom.
    """

    def __init__(self, problem: Regression, library: Library, prior: Prior, context: Context) -> None:
        self.problem = problem
        self.library = library
        self.settings = prior.settings.forms
        self._shared, shared_prices = _shared_terms(prior, context)
        n_shared = len(self._shared)
        self.n_plain = n_shared + len(library.monomials)
        self.prices = np.concatenate([shared_prices, library.prices])
        self.families = np.concatenate([-1 - np.arange(n_shared), library.families])
        self.values = library.values_at(problem.points)
        self.columns, self.norms = unit_columns(problem, self._block_values())

    def _block_values(self) -> Array:
        monomials, multipliers, atoms = self.values
        values = np.empty((len(self.prices), monomials.shape[1]))
        shared = evaluate(self._shared, self.problem.points)
        values[: self.n_plain] = np.vstack([shared, monomials])
        # The products are written in place, since they may fill many megabytes.
        products = values[self.n_plain :].reshape(len(atoms), *multipliers.shape)
        np.multiply(atoms[:, None], multipliers, out=products)
        return values

    def block(self, index: int) -> Expr:
        if index < len(self._shared):
            return self._shared[index]
        return self.library.block(index - len(self._shared))

    @property
    def product_indices(self) -> Array:
        """The index of each block with an atom, in the shape `(atoms, multipliers)`. The first multiplier is 1."""
        indices = np.arange(self.n_plain, len(self.columns))
        return indices.reshape(-1, len(self.library.multipliers))

    @cached_property
    def squares(self) -> Array:
        """The squares of the columns' entries, in single precision for speed."""
        return self.columns.astype(np.float32) ** 2


def _shared_terms(prior: Prior, context: Context) -> tuple[list[Expr], list[float]]:
    """Return the terms of the other equations that are allowed here, and their prices."""
    beside_others = Context(shared=context.shared)
    bodies = []
    prices = []
    for body in context.shared.values():
        if context.rule.bans(body):
            continue
        price = prior.price(scaled(constant(), body), beside_others)
        if price < np.inf:
            bodies.append(body)
            prices.append(price)
    return bodies, prices


class Projection:
    """A target with the span of a Jacobian projected out. To first order, that refits an equation's constants.

    The Jacobian has a row of length 1 for each constant, and need not have full rank.
    """

    def __init__(self, problem: Regression, jacobian: Array, target: Array) -> None:
        self.problem = problem
        self.jacobian = jacobian
        self.target = target
        eigenvalues, eigenvectors = np.linalg.eigh(jacobian @ jacobian.T)
        in_span = eigenvalues > 1e-12
        # This maps inner products with the Jacobian's rows to coordinates in an orthonormal basis of their span.
        self._whitening = eigenvectors[:, in_span] / np.sqrt(eigenvalues[in_span])
        self._explained = jacobian @ target @ self._whitening
        self._error = target @ target - self._explained @ self._explained

    def misfits_with(self, columns: Array) -> Array:
        """Return the misfit after adding each of these unit columns. It is infinite for one within the span."""
        return self.misfits_from_products(columns @ self.jacobian.T, columns @ self.target)

    def misfits_from_products(self, with_jacobian: Array, with_target: Array) -> Array:
        """Return what `misfits_with` does, given the columns' inner products with the Jacobian and the target."""
        coordinates = with_jacobian @ self._whitening
        outside_span = 1 - np.einsum("ij,ij->i", coordinates, coordinates)
        with_residual = with_target - coordinates @ self._explained
        gains = with_residual**2 / np.maximum(outside_span, 1e-9)
        misfits = self.problem.misfit(self._error - gains)
        return np.where(outside_span > 1e-9, misfits, np.inf)


def cheapest(costs: Array, count: int) -> list[int]:
    """Return the indices of the `count` lowest finite costs, the lowest first."""
    is_long = len(costs) > count
    indices = np.argpartition(costs, count)[:count] if is_long else np.arange(len(costs))
    order = np.argsort(costs[indices], kind="stable")
    return [int(i) for i in indices[order] if costs[i] < np.inf]


def cheapest_of_families(costs: Array, families: Array, count: int) -> list[int]:
    """Return the index of the cheapest member in each of the `count` best families."""
    best: dict[int, int] = {}
    for index in cheapest(costs, _BLOCKS_PER_FAMILY * count):
        best.setdefault(families[index], index)
    return list(best.values())[:count]
