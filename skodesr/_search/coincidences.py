"""How far a form depends on the units of its data.

A free constant can take any dimension, and so can what it multiplies. Wherever no constant sees to it that terms agree
and that arguments are pure numbers, the form holds in some units only. So exp(-x) and x + 1 each *claim* that a
constant happens to be 1. A claim is the product of the variables' units that would have to be a pure number.
"""

from collections.abc import Hashable
from typing import NamedTuple

from skodesr._expressions.dimensions import Condition, Degree, DimensionalAnalysis, Path, raised
from skodesr._expressions.operators import CONSTANT, COS, LOG, SIN, TAN, VARIABLE
from skodesr._expressions.tree import Expr, by_form, split

# In a degree, a variable stands under its index, and the form's own value under this one.
TARGET = -1
_FITTED_EXPONENT = 0.6180339887  # This stands for an exponent that is no simple number.

Claim = frozenset[tuple[Hashable, float]]


class Claims(NamedTuple):
    """The different products of units that a form takes to be pure numbers."""

    numbers: frozenset[Claim]  # For each of these, a constant would have to be a simple number by chance.
    angles: frozenset[Claim]  # These further ones arise only within waves, so they may be angles in radians.


@by_form
def claims_of(equation: Expr) -> Claims:
    analysis = _Analysis()
    analysis.require(equation, {TARGET: 1.0})
    numbers = analysis.claims(analysis.conditions)
    return Claims(numbers, analysis.claims(analysis.in_waves) - numbers)


def coincidences(equation: Expr) -> tuple[int, int]:
    """Return how many constants the form takes for simple numbers: outside its waves, and only within them."""
    numbers, angles = claims_of(equation)
    return len(numbers), len(angles)


class _Analysis(DimensionalAnalysis):
    """In this walk each constant has a symbol of its own, which is a text."""

    def __init__(self) -> None:
        super().__init__()
        self.in_waves: list[Condition] = []
        self._n_constants = 0
        self._offset_logarithms: set[int] = set()

    def claims(self, conditions: list[Condition]) -> frozenset[Claim]:
        """Return those of the conditions that no constant can meet."""
        claims = set()
        for excess, _ in conditions:
            if excess and not self.is_free(excess):
                # The first exponent is scaled to 1, since x/y and y²/x² make the same claim.
                first = excess[min(excess, key=hash)]
                claims.add(frozenset((k, round(exponent / first, 6)) for k, exponent in excess.items()))
        return frozenset(claims)

    def is_free(self, degree: Degree) -> bool:
        return any(isinstance(symbol, str) for symbol in degree)

    def of_leaf(self, leaf: Expr) -> Degree:
        if leaf.op == VARIABLE:
            return {int(leaf.value): 1.0}
        if leaf.op == CONSTANT:
            self._n_constants += 1
            return {f"c{self._n_constants}": 1.0}
        return {}

    def of_sum(self, node: Expr, path: Path) -> Degree:
        # An offset absorbs the unit of c*log(x), but not that of y*log(x).
        if any(term.op == CONSTANT for term in node.args):
            self._offset_logarithms.update(id(body) for _, body in map(split, node.args) if body.op == LOG)
        return super().of_sum(node, path)

    def of_function(self, node: Expr, path: Path) -> Degree:
        if id(node) in self._offset_logarithms:
            self.of_arguments(node, path)
            return {}
        n_before = len(self.conditions)
        super().of_function(node, path)
        if node.op in (SIN, COS, TAN):
            self.in_waves += self.conditions[n_before:]
            del self.conditions[n_before:]
        return {}

    def of_fitted_power(self, node: Expr, path: Path) -> Degree:
        base, exponent = node.args
        if exponent.is_scalar:
            return raised(self.degree_of(base, (*path, 0)), _FITTED_EXPONENT)
        return self.of_function(node, path)
