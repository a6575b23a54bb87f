"""How far a form depends on the units of its data, by dimensional analysis.

A dimension is a vector of exponents, one for each variable's unit. A free constant can take any dimension, and so
can what it multiplies. The terms of a sum must agree, and the argument of a function must have none. Wherever no
constant sees to that, the form holds in some units only: exp(-x) and x + 1 each claim that a constant happens to be 1.
"""

from typing import NamedTuple

from skodesr._expressions.operators import (
    ABS,
    ADD,
    COS,
    LOG,
    MAX,
    MIN,
    MUL,
    NUMBER,
    POW,
    SIGN,
    SIN,
    TAN,
    VARIABLE,
)
from skodesr._expressions.tree import Expr, by_form, split, terms_of

# A dimension pairs the index of each variable with its exponent. None stands for any dimension.
Dimension = frozenset[tuple[int, float]] | None
_DIMENSIONLESS: Dimension = frozenset()
_TARGET: Dimension = frozenset({(-1, 1.0)})
_FITTED_EXPONENT = 0.6180339887  # This stands for an exponent that is no simple number.


class Coincidences(NamedTuple):
    """How many different products of units a form takes to be pure numbers."""

    numbers: int  # For each of these, a constant would have to be a simple number by chance.
    angles: int  # These further ones arise only within waves, so they may be angles in radians.


@by_form
def coincidences(equation: Expr) -> Coincidences:
    """Return how many constants the form takes for simple numbers."""
    analysis = _Analysis()
    if terms_of(equation):
        dimension = analysis.dimension_of(equation, analysis.claims)
        _equate(dimension, _TARGET, analysis.claims)
    only_in_waves = analysis.angles - analysis.claims
    return Coincidences(len(analysis.claims), len(only_in_waves))


class _Analysis:
    """A walk through a form that collects its *claims*: the products of units that must be dimensionless."""

    def __init__(self) -> None:
        self.claims: set[Dimension] = set()
        self.angles: set[Dimension] = set()  # The claims that are made within a wave go here instead.

    def dimension_of(self, node: Expr, claims: set[Dimension], has_offset: bool = False) -> Dimension:
        """Return the dimension of a node, and add the claims that it makes to `claims`.

        `has_offset` says whether a free constant term stands beside the node. That absorbs the unit of a logarithm.
        """
        if node.op == VARIABLE:
            return frozenset({(int(node.value), 1.0)})
        if node.op == NUMBER:
            return _DIMENSIONLESS
        if not node.args:
            return None
        if node.op == MUL:
            return self._of_product(node, claims, has_offset)
        if node.op in (ADD, MIN, MAX):
            return self._of_sum(node, claims)
        if node.op == POW:
            base, exponent = node.args
            if exponent.op == NUMBER:
                return _raised(self.dimension_of(base, claims), exponent.value)
            if exponent.is_scalar:
                return _raised(self.dimension_of(base, claims), _FITTED_EXPONENT)
        return self._of_function(node, claims, has_offset)

    def _of_product(self, node: Expr, claims: set[Dimension], has_offset: bool) -> Dimension:
        # An offset absorbs the unit of c*log(x), but not that of y*log(x).
        _, body = split(node)
        dimensions = []
        for factor in node.args:
            dimensions.append(self.dimension_of(factor, claims, has_offset and factor is body))
        return _product(dimensions)

    def _of_sum(self, node: Expr, claims: set[Dimension]) -> Dimension:
        has_offset = any(term.is_scalar and term.n_constants for term in node.args)
        dimensions = [self.dimension_of(term, claims, has_offset) for term in node.args]
        fixed = [dimension for dimension in dimensions if dimension is not None]
        if not fixed:
            return None
        first, *others = fixed
        for other in others:
            _equate(first, other, claims)
        return first

    def _of_function(self, node: Expr, claims: set[Dimension], has_offset: bool) -> Dimension:
        if node.op in (SIN, COS, TAN):
            claims = self.angles
        arguments = [self.dimension_of(arg, claims) for arg in node.args]
        if node.op == ABS:
            return arguments[0]
        takes_any_unit = node.op == SIGN or (node.op == LOG and has_offset)
        if not takes_any_unit:
            for dimension in arguments:
                _equate(dimension, _DIMENSIONLESS, claims)
        return _DIMENSIONLESS


def _equate(a: Dimension, b: Dimension, claims: set[Dimension]) -> None:
    """Add the claim that two dimensions are the same, unless they are so in any units."""
    ratio = _product([a, _raised(b, -1)])
    if ratio:
        # The first exponent is scaled to 1, since x/y and y²/x² make the same claim.
        _, first_exponent = min(ratio)
        claims.add(_raised(ratio, 1 / first_exponent))


def _raised(dimension: Dimension, exponent: float) -> Dimension:
    if dimension is None:
        return None
    return frozenset((k, round(own * exponent, 6)) for k, own in dimension)


def _product(dimensions: list[Dimension]) -> Dimension:
    exponents: dict[int, float] = {}
    for dimension in dimensions:
        if dimension is None:
            return None
        for k, exponent in dimension:
            exponents[k] = exponents.get(k, 0.0) + exponent
    return frozenset((k, round(total, 6)) for k, total in exponents.items() if abs(total) > 1e-5)
