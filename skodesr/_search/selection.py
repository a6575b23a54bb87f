"""Edits chosen by their first-order gain, which linear algebra gives for thousands of them at once."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, EXP, VARIABLE
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    ONE,
    Expr,
    add,
    call,
    combination,
    constant,
    mul,
    power,
    terms_of,
)
from skodesr._fitting.regression import Regression, mix, tangent
from skodesr._search.edits import Path, replace, sites
from skodesr._search.library import Library

_NUDGE = 1e-6


class Selector:
    """A library's blocks as unit columns of one regression."""

    def __init__(self, problem: Regression, library: Library) -> None:
        self.problem, self.library = problem, library
        plain, self.multipliers, self.atoms = library.parts(problem.points)
        products = (self.atoms[:, None] * self.multipliers).reshape(-1, plain.shape[1])
        self.columns = self._unit_columns(np.vstack([plain, products]))

    def _unit_columns(self, values: Array) -> Array:
        columns = mix(np.ascontiguousarray(values), self.problem.mixing)
        norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
        columns[~np.isfinite(norms)] = 0.0
        columns /= np.where(norms > 0, norms, 1.0)[:, None]
        return columns

    def sums(self, width: int, depth: int, plain: bool) -> Iterator[Expr]:
        """The best sums of each length that a beam of forward selections finds, among monomials if `plain`."""
        library, problem = self.library, self.problem
        columns = self.columns[: len(library.monomials)] if plain else self.columns
        chosen: list[tuple[int, ...]] = [()]
        bases, residuals = np.zeros((1, 0, columns.shape[1])), problem.target[None]
        left, spent, lowest = np.ones((1, len(columns))), np.zeros(1), np.inf
        for _ in range(depth):
            errors = (residuals**2).sum(axis=1)[:, None] - (residuals @ columns.T) ** 2 / np.maximum(left, 1e-10)
            costs = problem.misfit(errors) + spent[:, None] + library.prices[: len(columns)]
            costs[left < 1e-10] = np.inf
            kept: dict[tuple[int, ...], tuple[int, int]] = {}
            for flat in _lowest(costs.ravel(), 8 * width):
                parent, block = divmod(flat, len(columns))
                kept.setdefault(tuple(sorted(library.families[[*chosen[parent], block]])), (parent, block))
                if len(kept) == width:
                    break
            if not kept:
                return
            parents, blocks = np.array(list(kept.values())).T
            if costs[parents[0], blocks[0]] > lowest + 4 * library.term_price:
                return
            lowest = min(lowest, costs[parents[0], blocks[0]])
            chosen = [(*chosen[parent], block) for parent, block in kept.values()]
            yield from (combination(map(library.block, blocks)) for blocks in chosen[: 4 if plain else 8])
            bases, new = bases[parents], columns[blocks]
            new = new - np.einsum("bkr,bk->br", bases, np.einsum("bkr,br->bk", bases, new))
            new /= np.linalg.norm(new, axis=1, keepdims=True) + 1e-300
            residuals = residuals[parents] - new * (new * residuals[parents]).sum(axis=1, keepdims=True)
            bases = np.concatenate([bases, new[:, None]], axis=1)
            left, spent = left[parents] - (new @ columns.T) ** 2, spent[parents] + library.prices[blocks]

    def neighbours(self, equation: Expr) -> Iterator[Expr]:
        """The most promising forms with a term added, replaced or multiplied, or with a node grown."""
        library, terms = self.library, terms_of(equation)
        slopes, holder = tangent(self.problem, equation)
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
        values = evaluate(terms, self.problem.points)
        mixed = mix(values, self.problem.mixing)
        residual = self.problem.target - mixed.sum(axis=0)
        factors = [*library.multipliers[1:], *library.atoms]
        factor_values = np.vstack([self.multipliers[1:], self.atoms])
        factor_prices = np.concatenate([library.multiplier_prices[1:], library.atom_prices])

        overlaps = self.columns @ np.vstack([slopes, residual, mixed]).T
        for k in range(-1, len(terms)):  # the term that gives way, if any
            staying = holder != k
            view = _View(self.problem, slopes[staying], residual + mixed[k] if k >= 0 else residual)
            with_target = overlaps[:, len(slopes)] + (overlaps[:, len(slopes) + 1 + k] if k >= 0 else 0)
            costs = view.costs(overlaps[:, : len(slopes)][:, staying], with_target) + library.prices
            others = [term for j, term in enumerate(terms) if j != k]
            for block in _one_per_family(costs, library.families, 5 if k < 0 else 4):
                yield add(*others, mul(constant(), library.block(block)))
            if k >= 0:
                costs = view.costs_of(self._unit_columns(values[k] * factor_values)) + factor_prices
                yield from (add(*others, mul(terms[k], factors[j])) for j in _lowest(costs, 2))

        growths = list(self._growths(equation, values))
        if growths:
            view = _View(self.problem, slopes, residual)
            columns = self._unit_columns(np.vstack([effect * self.multipliers for effect, _ in growths]))
            costs = view.costs_of(columns) + np.tile(library.multiplier_prices, len(growths))
            for flat in _lowest(costs, 6):
                site, multiplier = divmod(flat, len(self.multipliers))
                yield from growths[site][1](mul(constant(1e-3), library.multipliers[multiplier]))

    def _growths(self, equation: Expr, values: Array) -> Iterator[tuple[Array, Callable[[Expr], list[Expr]]]]:
        """For each place where a small term can enter: its effect there, and how to build the result."""
        terms = terms_of(equation)
        for k, term in enumerate(terms):
            yield values[k], partial(_modulated, equation, (k,) if len(terms) > 1 else (), term)
        if len(terms) > 1:
            yield values.sum(axis=0), partial(_modulated, equation, (), equation)
        inner = [
            (path, node)
            for path, node, _ in sites(equation)
            if (node.op == ADD and path) or node.op == VARIABLE or (len(node.args) == 1 and node.args[0].op != ADD)
        ]
        inner = [((*path, 0), node.args[0]) if len(node.args) == 1 else (path, node) for path, node in inner]
        nudged = [replace(equation, path, add(node, constant(_NUDGE))) for path, node in inner]
        for (path, node), value in zip(inner, evaluate(nudged, self.problem.points), strict=True):
            yield value - values.sum(axis=0), partial(_extended, equation, path, node)


def _modulated(equation: Expr, path: Path, node: Expr, small: Expr) -> list[Expr]:
    return [replace(equation, path, mul(node, factor)) for factor in (power(add(ONE, small), -1), call(EXP, small))]


def _extended(equation: Expr, path: Path, node: Expr, small: Expr) -> list[Expr]:
    return [replace(equation, path, add(node, small))]


class _View:
    """A target with the span of `slopes` projected out, which stands for refitting the present constants."""

    def __init__(self, problem: Regression, slopes: Array, target: Array) -> None:
        self.problem, self.slopes, self.target = problem, slopes, target
        strengths, directions = np.linalg.eigh(slopes @ slopes.T)
        self.whiten = directions[:, strengths > 1e-12] / np.sqrt(strengths[strengths > 1e-12])
        self.explained = slopes @ target @ self.whiten
        self.error = target @ target - self.explained @ self.explained

    def costs(self, with_slopes: Array, with_target: Array) -> Array:
        """The misfit after adding each unit column, given its inner products."""
        shared = with_slopes @ self.whiten
        left = 1 - np.einsum("ij,ij->i", shared, shared)
        gain = (with_target - shared @ self.explained) ** 2 / np.maximum(left, 1e-9)
        return np.where(left > 1e-9, self.problem.misfit(self.error - gain), np.inf)

    def costs_of(self, columns: Array) -> Array:
        return self.costs(columns @ self.slopes.T, columns @ self.target)


def _lowest(costs: Array, count: int) -> list[int]:
    """The indices of the lowest finite costs, in order."""
    indices = np.argpartition(costs, count)[:count] if count < len(costs) else np.arange(len(costs))
    return [int(i) for i in indices[np.argsort(costs[indices], kind="stable")] if costs[i] < np.inf]


def _one_per_family(costs: Array, families: Array, count: int) -> list[int]:
    best: dict[int, int] = {}
    for index in _lowest(costs, 4 * count):
        best.setdefault(families[index], index)
    return list(best.values())[:count]
