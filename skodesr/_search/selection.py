"""Edits chosen by their first-order gain, which linear algebra gives for thousands of them at once."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import product

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.operators import ADD, EXP, VARIABLE
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    as_power,
    call,
    combination,
    constant,
    factors_of,
    mul,
    power,
    scaled,
    terms_of,
)
from skodesr._fitting.regression import Regression, mix, tangent
from skodesr._search.edits import Path, replace, sites
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior

_NUDGE = 1e-6


@kernel
def _errors_after(errors: Array, overlaps: Array, left: Array) -> Array:
    """Of each subset with each column added, in place of `overlaps`. `left` is what of a column is new to a subset."""
    least = 1e-14 * errors.max()
    for i in range(len(errors)):
        for j in range(overlaps.shape[1]):
            error = max(errors[i] - overlaps[i, j] ** 2 / left[i, j], least)
            overlaps[i, j] = error if left[i, j] >= 1e-10 else np.inf
    return overlaps


def forward_selection(
    problem: Regression, columns: Array, prices: Array, families: Array, width: int, depth: int, shown: int
) -> Iterator[tuple[int, ...]]:
    """A beam search among unit `columns`. Yields the `shown` best subsets of each size, each of other families."""
    chosen: list[tuple[int, ...]] = [()]
    bases, residuals = np.zeros((1, 0, columns.shape[1])), problem.target[None]
    left, spent, lowest = np.ones((1, len(columns))), np.zeros(1), np.inf
    for _ in range(depth):
        errors = _errors_after((residuals**2).sum(axis=1), residuals @ columns.T, left)
        costs = problem.misfit(errors)
        costs += spent[:, None]
        costs += prices
        kept: dict[tuple[int, ...], tuple[int, int]] = {}
        for flat in _lowest(costs.ravel(), 8 * width):
            parent, column = divmod(flat, len(columns))
            kept.setdefault(tuple(sorted(families[[*chosen[parent], column]])), (parent, column))
            if len(kept) == width:
                break
        if not kept:
            return
        parents, added = np.array(list(kept.values())).T
        if costs[parents[0], added[0]] > lowest + 4 * prices.min():
            return
        lowest = min(lowest, costs[parents[0], added[0]])
        chosen = [(*chosen[parent], column) for parent, column in kept.values()]
        yield from chosen[:shown]
        bases, new = bases[parents], columns[added]
        new = new - np.einsum("bkr,bk->br", bases, np.einsum("bkr,br->bk", bases, new))
        new /= np.linalg.norm(new, axis=1, keepdims=True) + 1e-300
        residuals = residuals[parents] - new * (new * residuals[parents]).sum(axis=1, keepdims=True)
        bases = np.concatenate([bases, new[:, None]], axis=1)
        left, spent, shared = left[parents], spent[parents] + prices[added], new @ columns.T
        left -= np.square(shared, out=shared)


class Selector:
    """A library's blocks as unit columns of one regression. The terms that `context` shares come first."""

    def __init__(self, problem: Regression, library: Library, prior: Prior, context: Context) -> None:
        self.problem, self.library, self.settings = problem, library, prior.settings
        prices = {
            body: prior.price(scaled(constant(), body), Context(shared=context.shared))
            for body in context.shared.values()
            if not context.rule.bans(body)
        }
        self.shared = [body for body, price in prices.items() if price < np.inf]
        self.prices = np.concatenate([[prices[body] for body in self.shared], library.prices])
        self.families = np.concatenate([-1 - np.arange(len(self.shared)), library.families])
        plain, self.multipliers, self.atoms = library.parts(problem.points)
        self.n_plain = len(self.shared) + len(plain)
        values = np.empty((len(self.prices), plain.shape[1]))
        values[: self.n_plain] = np.vstack([evaluate(self.shared, problem.points), plain])
        products = values[self.n_plain :].reshape(len(self.atoms), *self.multipliers.shape)
        np.multiply(self.atoms[:, None], self.multipliers, out=products)
        self.columns, self.norms = self._unit_columns(values)

    def block(self, index: int) -> Expr:
        return (
            self.shared[index] if index < len(self.shared) else self.library.block(index - len(self.shared))
        )

    def _unit_columns(self, values: Array) -> tuple[Array, Array]:
        columns = mix(np.ascontiguousarray(values), self.problem.mixing)
        norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
        columns[~np.isfinite(norms)] = 0.0
        columns *= 1 / np.where(norms > 0, norms, 1.0)[:, None]
        return columns, norms

    def sums(self, width: int, depth: int, plain: bool, price_factor: float = 1.0) -> Iterator[Expr]:
        """The best sums of each length, of monomials alone if `plain`. `price_factor` scales the prices."""
        count = self.n_plain if plain else len(self.columns)
        candidates = (self.columns[:count], price_factor * self.prices[:count], self.families)
        for blocks in forward_selection(self.problem, *candidates, width, depth, shown=4 if plain else 8):
            yield combination(map(self.block, blocks))

    def curves(self, beside: list[Expr], count: int) -> Iterator[Expr]:
        """The terms `beside` plus one block without a wave, for each of the `count` best families.

        A library holds few values of each inner constant, so the right family often leads only once it is fitted.
        """
        slopes = self._unit_columns(evaluate(beside, self.problem.points))[0]
        costs = _View(self.problem, slopes, self.problem.target).costs_of(self.columns) + self.prices
        blocks = np.arange(self.n_plain, len(costs)).reshape(-1, len(self.multipliers))[~self.library.waves]
        # Half are bare atoms, which products would crowd out.
        for part in (blocks[:, 0], blocks[:, 1:].ravel()):
            for k in _one_per_family(costs[part], self.families[part], -(-count // 2)):
                yield combination([*beside, self.block(part[k])])

    def repeats(self) -> Iterator[Expr]:
        """Sums of a few atoms that differ in their constants alone, with and without an offset."""
        bare = np.arange(self.n_plain, len(self.columns), len(self.multipliers))
        kinds, counts = np.unique(self.families[bare], return_counts=True)
        for kind, offset in product(kinds[counts > 2], ([], [ONE])):
            members = bare[self.families[bare] == kind]
            columns, problem = self.columns[members], self.problem
            if offset:
                level = self._unit_columns(evaluate(offset, problem.points))[0][0]
                columns = columns - np.outer(columns @ level, level)
                columns /= np.linalg.norm(columns, axis=1, keepdims=True) + 1e-12
                problem = problem._replace(target=problem.target - (problem.target @ level) * level)
            prices = np.full(len(members), 2 * self.library.term_price)
            for chosen in forward_selection(problem, columns, prices, members, width=4, depth=3, shown=1):
                yield combination([*offset, *map(self.block, members[list(chosen)])])

    def grafts(self, equation: Expr) -> Iterator[Expr]:
        """The most promising forms in which a block replaces an inner node, or joins it. For weighted points only."""
        problem = self.problem
        slopes, holder = tangent(problem, equation)
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
        places = [(path, node) for path, node, _ in sites(equation) if len(path) > (equation.op == ADD)][
            : self.settings.forms.grafts
        ]
        nudged = [replace(equation, path, add(node, constant(_NUDGE))) for path, node in places]
        values = evaluate([equation, *nudged, *[node for _, node in places]], problem.points)
        residual = problem.target - problem.mixing[0] * values[0]
        views = []
        for k, (path, node) in enumerate(places):
            effect = (values[1 + k] - values[0]) / _NUDGE
            if np.isfinite(effect).all():
                elsewhere = slopes[holder != (path[0] if equation.op == ADD else 0)]
                without = residual + problem.mixing[0] * effect * values[1 + len(places) + k]
                views += [
                    (path, node, effect, _View(problem, slopes, residual)),
                    (path, ZERO, effect, _View(problem, elsewhere, without)),
                ]
        if not views:
            return
        squares = self._squares @ np.array([effect**2 for _, _, effect, _ in views[::2]], np.float32).T
        probes = [np.vstack([view.slopes, view.target]) * effect for _, _, effect, view in views]
        overlaps = np.split(
            np.vstack(probes) @ self.columns.T, np.cumsum([len(probe) for probe in probes[:-1]])
        )
        for k, (path, kept, effect, view) in enumerate(views):
            overlap = overlaps[k] / np.sqrt(squares[:, k // 2] * 1.00001 + 1e-30)
            for block in _lowest(view.costs(overlap[:-1].T, overlap[-1]) + self.prices, 2):
                column = self.columns[block] * effect
                weight = (
                    np.linalg.lstsq(np.vstack([column, view.slopes]).T, view.target)[0][0] / self.norms[block]
                )
                yield replace(equation, path, add(kept, mul(constant(weight), self.block(block))))

    @cached_property
    def _squares(self) -> Array:
        return self.columns.astype(np.float32) ** 2

    def neighbours(self, equation: Expr) -> Iterator[Expr]:
        """The most promising forms with a term added or replaced, a factor added or replaced, or with a node grown."""
        library, terms = self.library, terms_of(equation)
        slopes, holder = tangent(self.problem, equation)
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
        values = evaluate(terms, self.problem.points)
        mixed = mix(values, self.problem.mixing)
        residual = self.problem.target - mixed.sum(axis=0)
        factor_values = np.vstack([self.multipliers[1:], self.atoms])

        overlaps = self.columns @ np.vstack([slopes, residual, mixed]).T
        for k in range(-1, len(terms)):  # the term that gives way, if any
            staying = holder != k
            view = _View(self.problem, slopes[staying], residual + mixed[k] if k >= 0 else residual)
            with_target = overlaps[:, len(slopes)] + (overlaps[:, len(slopes) + 1 + k] if k >= 0 else 0)
            costs = view.costs(overlaps[:, : len(slopes)][:, staying], with_target) + self.prices
            others = [term for j, term in enumerate(terms) if j != k]
            for block in _one_per_family(
                costs,
                self.families,
                self.settings.forms.added_blocks if k < 0 else self.settings.forms.replacing_blocks,
            ):
                yield add(*others, mul(constant(), self.block(block)))
            if k >= 0:
                stems = [terms[k], *_without_a_function(terms[k])]
                for stem, value in zip(stems, evaluate(stems, self.problem.points), strict=True):
                    costs = (
                        view.costs_of(self._unit_columns(value * factor_values)[0]) + library.factor_prices
                    )
                    for j in _one_per_family(costs, library.factor_kinds, self.settings.forms.factors):
                        yield add(*others, mul(stem, library.factors[j]))

        growths = list(self._growths(equation, values))
        if growths:
            view = _View(self.problem, slopes, residual)
            columns, _ = self._unit_columns(np.vstack([effect * self.multipliers for effect, _ in growths]))
            costs = view.costs_of(columns) + np.tile(library.multiplier_prices, len(growths))
            for flat in _lowest(costs, self.settings.forms.growths):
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
            if (node.op == ADD and path)
            or node.op == VARIABLE
            or (len(node.args) == 1 and node.args[0].op != ADD)
        ]
        inner = [((*path, 0), node.args[0]) if len(node.args) == 1 else (path, node) for path, node in inner]
        nudged = [replace(equation, path, add(node, constant(_NUDGE))) for path, node in inner]
        for (path, node), value in zip(inner, evaluate(nudged, self.problem.points), strict=True):
            yield value - values.sum(axis=0), partial(_extended, equation, path, node)


def _without_a_function(term: Expr) -> list[Expr]:
    """The term less each of its functions in turn, if it has several. One alone is replaced as a block."""
    factors = factors_of(term)
    functions = [k for k, factor in enumerate(factors) if as_power(factor)[0].args]
    return [mul(*factors[:k], *factors[k + 1 :]) for k in functions] if len(functions) > 1 else []


def _modulated(equation: Expr, path: Path, node: Expr, small: Expr) -> list[Expr]:
    return [
        replace(equation, path, mul(node, factor))
        for factor in (power(add(ONE, small), -1), call(EXP, small))
    ]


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
    for index in _lowest(costs, 10 * count):
        best.setdefault(families[index], index)
    return list(best.values())[:count]
