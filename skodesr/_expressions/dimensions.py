"""Dimensional analysis of an expression. All that the package knows of units and scales comes from this one walk.

The *degree* of an expression says how it changes when its symbols are rescaled. It holds an exponent for each symbol,
so that k*x/t**2 has the degree {k: 1, x: 1, t: -2}. An expression has a degree only under some *conditions*:

- the terms of a sum, a minimum or a maximum have one degree;
- the argument of a function, and an exponent, have none.

A subclass says what the leaves stand for, and what it makes of the conditions.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ABS, ADD, HOLE, INCREASE, MAX, MIN, MUL, NUMBER, POW, SIGN, WHEN
from skodesr._expressions.tree import Expr

Degree = Mapping[Hashable, float]
# A path leads from the root of an expression to a node. It gives the index of the argument at each step.
Path = tuple[int, ...]

_ROUNDING = 1e-9  # A smaller exponent than this has cancelled.


def product(degrees: Iterable[Degree]) -> Degree:
    """Return the degree of a product of factors with these degrees."""
    total: dict[Hashable, float] = {}
    for degree in degrees:
        for symbol, exponent in degree.items():
            total[symbol] = total.get(symbol, 0.0) + exponent
    return {symbol: exponent for symbol, exponent in total.items() if abs(exponent) > _ROUNDING}


def raised(degree: Degree, exponent: float) -> Degree:
    return {symbol: own * exponent for symbol, own in degree.items()}


def quotient(numerator: Degree, denominator: Degree) -> Degree:
    return product([numerator, raised(denominator, -1)])


def substituted(degree: Degree, known: Mapping[Hashable, Degree]) -> Degree:
    """Return a degree with each symbol that is `known` replaced by its own degree."""
    return product(raised(known.get(symbol, {symbol: 1.0}), own) for symbol, own in degree.items())


def rank(degrees: Iterable[Degree]) -> int:
    """Return how many of the degrees are independent, by Gaussian elimination."""
    pivots: list[tuple[Hashable, Degree]] = []
    for degree in degrees:
        for symbol, row in pivots:
            if symbol in degree:
                degree = quotient(degree, raised(row, degree[symbol] / row[symbol]))
        if degree:
            pivots.append((next(iter(degree)), degree))
    return len(pivots)


class Condition(NamedTuple):
    """The node at the `path` has the right degree only if its `excess` over that vanishes."""

    excess: Degree
    path: Path


def as_matrix(conditions: Sequence[Condition], n_symbols: int) -> Array:
    """Return a row for each condition, where the symbols are the numbers from 0."""
    matrix = np.zeros((len(conditions), n_symbols))
    for row, (excess, _) in zip(matrix, conditions, strict=True):
        row[np.array(list(excess), int)] = list(excess.values())
    return matrix


class DimensionalAnalysis:
    """A walk that returns the degree of an expression, and collects the `conditions` under which it has one.

    Leaves are visited from left to right. The number 0 has any degree, so it is passed over.
    """

    def __init__(self) -> None:
        self.conditions: list[Condition] = []

    def require(self, node: Expr, degree: Degree, path: Path = ()) -> None:
        """Add the condition that an expression has that degree."""
        if node.form != "0":
            own = self.degree_of(node, path)
            self.conditions.append(Condition(quotient(own, degree), path))

    def degree_of(self, node: Expr, path: Path = ()) -> Degree:
        if not node.args or node.op >= HOLE:
            return self.of_leaf(node)
        if node.op in (MUL, ABS, INCREASE, WHEN):
            return product(self.of_arguments(node, path).values())
        if node.op in (ADD, MIN, MAX):
            return self.of_sum(node, path)
        if node.op == SIGN:  # A sign is the same at every scale of its argument.
            self.of_arguments(node, path)
            return {}
        if node.op != POW:
            return self.of_function(node, path)
        base, exponent = node.args
        if exponent.op == NUMBER:
            return raised(self.degree_of(base, (*path, 0)), exponent.value)
        return self.of_fitted_power(node, path)

    def of_arguments(self, node: Expr, path: Path) -> dict[Path, Degree]:
        """Return the degree of each of a node's arguments, by its path."""
        degrees = {}
        for k, argument in enumerate(node.args):
            if argument.form != "0":
                degrees[*path, k] = self.degree_of(argument, (*path, k))
        return degrees

    def of_leaf(self, leaf: Expr) -> Degree:
        """Return the degree of a number, a constant, a variable, or the call of an unknown function."""
        raise NotImplementedError

    def is_free(self, degree: Degree) -> bool:
        """Return whether a degree holds a symbol that can take up whatever the conditions need."""
        return False

    def of_sum(self, node: Expr, path: Path) -> Degree:
        """Return the degree of the first term that is not free, to which all others must be equal."""
        terms = self.of_arguments(node, path)
        leading = min(terms.values(), key=self.is_free)
        for place, degree in terms.items():
            if degree is not leading:
                self.conditions.append(Condition(quotient(degree, leading), place))
        return leading

    def of_function(self, node: Expr, path: Path) -> Degree:
        for place, degree in self.of_arguments(node, path).items():
            self.conditions.append(Condition(degree, place))
        return {}

    def of_fitted_power(self, node: Expr, path: Path) -> Degree:
        """Return the degree of a power whose exponent is no plain number. By default it counts as a function."""
        return self.of_function(node, path)
