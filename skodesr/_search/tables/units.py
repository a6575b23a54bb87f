"""Converting formulas between the user's columns and units, and those of a search."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units, with_centres
from skodesr._expressions.tree import ZERO, Expr, mul, number, substitute, variable, variables_of
from skodesr._search.hidden_quantities import Dimensions
from skodesr._search.tables.coherent import Coherent


class Units(NamedTuple):
    """Variable `k` of the search is the user's column `columns[k]`, divided by `scales[k]`.

    Where the user has stated units, the columns and the target are first made coherent.
    """

    columns: list[int]
    scales: Array
    has_constants: bool  # Formulas without constants are never rescaled, and stay as they were written.
    coherent: Coherent | None = None
    dimensions: Dimensions | None = None  # These are for the search's variables.

    @property
    def user_scales(self) -> list[float]:
        """The value in the user's unit that stands for 1 in each variable, apart from any shift."""
        factors = 1.0 if self.coherent is None else self.coherent.factors[self.columns]
        return list((self.scales / factors).tolist())

    def points(self, x: Array) -> Array:
        """Return the search's variables for the user's columns `x`."""
        if self.coherent is not None:
            x = self.coherent.points(x)
        return np.ascontiguousarray(x[self.columns] / self.scales[:, None])

    def results(self, y: Array) -> Array:
        """Return the search's target for the user's values `y`."""
        return y if self.coherent is None else self.coherent.results(y)

    def table(self, given: Table) -> Table:
        return Table(self.points(given.x), self.results(given.y), given.weights)

    def to_search(self, equation: Expr) -> Expr:
        """Return a formula of the user's in the search's variables. A column that is not searched becomes 0."""
        if self.coherent is not None:
            equation = self.coherent.from_user(equation)
        replacements = [ZERO] * (max([*self.columns, *variables_of(equation)]) + 1)
        for k, column in enumerate(self.columns):
            replacements[column] = mul(number(self.scales[k]), variable(k))
        return substitute(equation, replacements)

    def to_user(self, equation: Expr) -> Expr:
        """Return a form of the search as a formula in the user's columns and units."""
        unscaled = self._unscaled(equation)
        formula = substitute(unscaled, [variable(column) for column in self.columns])
        if self.coherent is None:
            return formula
        assert self.dimensions is not None
        return self.coherent.to_user(formula, keeps_groups=self.dimensions.is_complete(unscaled))

    def keeps_values(self, equation: Expr, points: Array) -> bool:
        """Return whether a form has the same values at the search's `points` once it is no longer scaled.

        With high powers of large units, a constant may leave the range of floats.
        """
        before = evaluate([equation], points)
        after = evaluate([self._unscaled(equation)], points * self.scales[:, None])
        return bool(np.allclose(after, before, rtol=1e-6, atol=1e-6 * np.abs(before).max(), equal_nan=True))

    def _unscaled(self, equation: Expr) -> Expr:
        if not self.has_constants:
            return equation
        return with_centres(in_units(equation, self.scales.tolist(), 1.0, spread=False))
