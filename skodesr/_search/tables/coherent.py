"""Converting formulas between the user's units and the coherent ones of the SI, in which a law needs no conversion."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.units import Unit
from skodesr._expressions.numbers import exact
from skodesr._expressions.operators import NUMBER
from skodesr._expressions.rewriting import expand, in_units, spread_numbers, tidy
from skodesr._expressions.tree import Expr, add, map_leaves, mul, number, substitute, variable
from skodesr._model.model import Hole
from skodesr._search.hidden_quantities import Dimensions
from skodesr._search.pareto import size_of


class Coherent(NamedTuple):
    """A user's value v is `factor * (v + shift)` in coherent units. The last entry of each array is the result's."""

    factors: Array
    shifts: Array
    units: list[Unit | None]

    @classmethod
    def of(cls, hole: Hole) -> "Coherent | None":
        """Return the conversions for a hole, or None if it has no units."""
        if not any(hole.units):
            return None
        factors = np.array([1.0 if unit is None else unit.factor for unit in hole.units])
        offsets = np.array([0.0 if unit is None else unit.offset for unit in hole.units])
        if hole.rule.required or hole.rule.banned_terms:
            offsets[:] = 0.0  # The user has named terms, which hold on the user's own scale of temperature.
        return cls(factors, (offsets / factors).round(8), [unit and unit.coherent for unit in hole.units])

    def dimensions(self, columns: list[int] | None = None) -> Dimensions:
        """Return the dimensions of those columns, by default of all, and of the result."""
        *arguments, result = self.units
        return Dimensions(arguments if columns is None else [arguments[k] for k in columns], result)

    def points(self, x: Array) -> Array:
        return np.asarray(self.factors[:-1, None] * (x + self.shifts[:-1, None]))

    def results(self, y: Array) -> Array:
        return np.asarray(self.factors[-1] * (y + self.shifts[-1]))

    def from_user(self, equation: Expr) -> Expr:
        return _rescaled(_shifted(equation, -self.shifts), 1 / self.factors)

    def to_user(self, equation: Expr, keeps_groups: bool) -> Expr:
        """Return a formula in the user's units, in which constants take up the conversions where they can.

        If it `keeps_groups`, each dimensionless group gets its own factor, so that it has its customary value.
        """
        converted = _rescaled(equation, self.factors)
        if not keeps_groups:
            *inputs, output = (1 / self.factors).tolist()
            absorbed = in_units(equation, inputs, output, spread=False)
            converted = min(absorbed, converted, key=lambda spelling: spelling.n_constants)
        if not self.shifts.any():
            return converted
        absolute = _shifted(converted, self.shifts)
        return min(absolute, tidy(expand(absolute)), key=lambda one: (one.n_constants, size_of((one,))))


def _rescaled(equation: Expr, factors: Array) -> Expr:
    """Return f(a*x) / b for the formula f, where `factors` holds each a and then b."""
    *of_columns, of_result = factors.tolist()
    columns = [mul(number(factor), variable(k)) for k, factor in enumerate(of_columns)]
    return map_leaves(spread_numbers(mul(number(1 / of_result), substitute(equation, columns))), _rounded)


def _shifted(equation: Expr, shifts: Array) -> Expr:
    """Return f(x + a) - b for the formula f, where `shifts` holds each a and then b."""
    *of_columns, of_result = shifts.tolist()
    columns = [add(variable(k), number(shift)) for k, shift in enumerate(of_columns)]
    return add(substitute(equation, columns), number(-of_result))


def _rounded(leaf: Expr) -> Expr:
    """Return a number without the noise that conversions leave in its last digits."""
    if leaf.op != NUMBER:
        return leaf
    return number(exact(leaf.value) or float(f"{leaf.value:.13g}"))
