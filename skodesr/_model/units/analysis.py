"""The units of a model's constants, and the places where its units disagree.

A degree here holds the exponents of named units, such as "meter", and of *open* symbols, whose units are still to be
found: the constants, the unknown functions, the variables without a stated unit, and numbers such as 9.81 or 0.001.
Those numbers may carry a unit or a conversion that the writer had in mind. Simple ones, such as 2 or π, are pure.

Each condition of the dimensional analysis is solved for one open symbol. One that has none left is a `Mismatch`,
unless its named units cancel.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from skodesr._data.layout import TIME
from skodesr._data.units import PURE, Unit, unit_of
from skodesr._expressions.dimensions import (
    Condition,
    Degree,
    DimensionalAnalysis,
    Path,
    quotient,
    raised,
    substituted,
)
from skodesr._expressions.numbers import as_simple
from skodesr._expressions.operators import ADD, EXP, HOLE, LOG, NUMBER, PARAMETER, VARIABLE
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    Expr,
    constant,
    holes_of,
    parameter,
    parameters_of,
    terms_of,
    variables_of,
)
from skodesr._model.assembly import write_out
from skodesr._model.model import Model
from skodesr._model.units.stated import StatedUnits, parts_of

# A condition is solved for the first of these kinds of open symbols that it holds.
_NUMBER, _FUNCTION, _VARIABLE, _CONSTANT = range(4)


class _Open(NamedTuple):
    kind: int
    name: Hashable


class Mismatch(NamedTuple):
    """The node at the `path` has the unit that it should have, times the `excess`. A path begins with its part."""

    excess: Unit
    path: Path


class UnitAnalysis(DimensionalAnalysis):
    """The analysis of all parts of a model. `values` are those of its constants, which matter in exponents.

    `is_pure` says which numbers other than 1 cannot carry a unit.
    """

    def __init__(
        self,
        model: Model,
        variables: Sequence[str],
        units: StatedUnits,
        values: Sequence[float],
        is_pure: Callable[[float], bool],
    ) -> None:
        super().__init__()
        self._variables = variables
        self._doses = model.dose_variables
        self._constants = model.constants
        self._units = units
        self._values = [constant(value) for value in values]
        self._is_pure = is_pure
        self._numbers = count()
        # These degrees vanish where that is still open. But x^n and log(x) can be written in any unit.
        self._customs: list[Degree] = []
        self._solved: dict[Hashable, Degree] = {}
        self.mismatches: list[Mismatch] = []

        self.parts = parts_of(model, variables, units)
        for k, part in enumerate(self.parts):
            self.require(part.expression, self._of_name(part.quantity, part.is_rate), (k,))
        for condition in self.conditions:
            self._meet(condition)
        for degree in self._customs:
            excess = substituted(degree, self._solved)
            if self.is_free(excess):
                self._solve(excess)

    def unit_of_constant(self, index: int) -> Unit | None:
        """Return a constant's unit, or None if the stated units leave it open."""
        degree = substituted(self.of_leaf(parameter(index)), self._solved)
        return None if self.is_free(degree) else unit_of(degree)

    # The walk

    def require(self, node: Expr, degree: Degree, path: Path = ()) -> None:
        """Require the degree of each term, so that a constant term gets the unit of the result, and no conversion."""
        if node.op != ADD or not parameters_of(node) or any(map(is_measure, node.args)):
            super().require(node, degree, path)
            return
        for k, term in enumerate(node.args):
            super().require(term, degree, (*path, k))

    def is_free(self, degree: Degree) -> bool:
        return any(isinstance(symbol, _Open) for symbol in degree)

    def of_leaf(self, leaf: Expr) -> Degree:
        if leaf.op == VARIABLE:
            return self._of_name(self._variables[int(leaf.value)], per_time=leaf.value in self._doses)
        if leaf.op == PARAMETER:
            index = int(leaf.value)
            return {} if self._constants[index].is_pure else {_Open(_CONSTANT, index): 1.0}
        if leaf.op >= HOLE:
            return {_Open(_FUNCTION, leaf.op): 1.0}
        is_pure = abs(leaf.value) == 1 or self._is_pure(leaf.value)
        return {} if is_pure else self._any_unit()

    def _of_name(self, name: str, per_time: bool = False) -> Degree:
        if per_time:
            return quotient(self._of_name(name), self._of_name(TIME))
        unit = self._units.of(name)
        return {_Open(_VARIABLE, name): 1.0} if unit is None else unit.parts

    def _any_unit(self) -> Degree:
        return {_Open(_NUMBER, next(self._numbers)): 1.0}

    def of_sum(self, node: Expr, path: Path) -> Degree:
        terms = self.of_arguments(node, path)
        measures = [(*path, k) for k, term in enumerate(node.args) if is_measure(term)]
        for place in measures:
            del terms[place]
        if not terms:
            return self._any_unit()
        if measures and any(self._is_group(node.args[place[-1]], terms[place]) for place in terms):
            terms[measures[0]] = {}  # The 3 of 3 - v/c is pure.
        # A pure term leads if there is one, so that 1 - x converts x, and not the 1.
        leading_place = min(terms, key=lambda place: (self.is_free(terms[place]), bool(terms[place])))
        leading = terms.pop(leading_place)
        self.conditions += [Condition(quotient(degree, leading), place) for place, degree in terms.items()]
        return leading

    def of_function(self, node: Expr, path: Path) -> Degree:
        (argument,) = node.args
        if node.op == LOG:
            self._expect_pure(argument, (*path, 0))
            return {}
        super().of_function(node, path)
        return self._any_unit() if node.op == EXP and _has_offset(argument) else {}

    def of_fitted_power(self, node: Expr, path: Path) -> Degree:
        base, exponent = node.args
        self.require(exponent, {}, (*path, 1))
        if base.op == NUMBER:
            return self._any_unit() if _has_offset(exponent) else {}
        base_degree = self._expect_pure(base, (*path, 0))
        if variables_of(exponent) or holes_of(exponent):
            return self._any_unit() if base_degree else {}
        value = evaluate([write_out(exponent, (), self._values)], np.zeros((1, 1))).item()
        return raised(base_degree, value) if np.isfinite(value) else self._any_unit()

    def _expect_pure(self, node: Expr, path: Path) -> Degree:
        """Return the degree of a node that may have any. Only a dimensionless group must be pure."""
        degree = self.degree_of(node, path)
        if self._is_group(node, degree):
            self.conditions.append(Condition(degree, path))
            return {}
        self._customs.append(degree)
        return degree

    def _is_group(self, node: Expr, degree: Degree) -> bool:
        """Return whether a node combines several variables so that their dimensions cancel."""
        return len(variables_of(node)) > 1 and not self.is_free(degree) and not unit_of(degree).dimension

    # The solution

    def _meet(self, condition: Condition) -> None:
        excess = substituted(condition.excess, self._solved)
        if self.is_free(excess):
            self._solve(excess)
        elif excess and (unit := unit_of(excess)).text != PURE:
            self.mismatches.append(Mismatch(unit, condition.path))

    def _solve(self, excess: Degree) -> None:
        symbol = min(
            (symbol for symbol in excess if isinstance(symbol, _Open)), key=lambda symbol: symbol.kind
        )
        others = {other: exponent for other, exponent in excess.items() if other != symbol}
        solution: dict[Hashable, Degree] = {symbol: raised(others, -1 / excess[symbol])}
        self._solved = {
            known: substituted(degree, solution) for known, degree in self._solved.items()
        } | solution


def is_measure(term: Expr) -> bool:
    """Return whether a term of a sum is a number in the unit of the other terms, as the 20 of T - 20 is.

    The number 1 and the multiples of π are always pure.
    """
    if term.op != NUMBER or term.value == 0 or abs(term.value) == 1:
        return False
    simple = as_simple(term.value)
    return simple is None or not simple.pi


def _has_offset(exponent: Expr) -> bool:
    """Return whether an exponent has a constant term. That is the logarithm of a factor, which may have any unit."""
    terms = terms_of(exponent)
    return len(terms) > 1 and any(
        is_measure(term) or (parameters_of(term) and not variables_of(term)) for term in terms
    )
