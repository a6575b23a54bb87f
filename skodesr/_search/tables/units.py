"""Converting formulas between the user's columns and units, and those of a search."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units, with_centres
from skodesr._expressions.tree import ZERO, Expr, mul, number, substitute, variable, variables_of


class Units(NamedTuple):
    """Variable `k` of the search is the user's column `columns[k]`, divided by `scales[k]`."""

    columns: list[int]
    scales: Array
    has_constants: bool  # Formulas without constants are never rescaled, and stay as they were written.

    def to_search(self, equation: Expr) -> Expr:
        """Return a formula of the user's in the search's variables. A column that is not searched becomes 0."""
        replacements = [ZERO] * (max([*self.columns, *variables_of(equation)]) + 1)
        for k, column in enumerate(self.columns):
            replacements[column] = mul(number(self.scales[k]), variable(k))
        return substitute(equation, replacements)

    def to_user(self, equation: Expr) -> Expr:
        """Return a form of the search as a formula in the user's columns and units."""
        return substitute(self._unscaled(equation), [variable(column) for column in self.columns])

    def keeps_values(self, equation: Expr, points: Array) -> bool:
        """Return whether a form has the same values at the search's `points` once it is in the user's units.

        With high powers of large units, a constant may leave the range of floats.
        """
        before = evaluate([equation], points)
        after = evaluate([self._unscaled(equation)], points * self.scales[:, None])
        return bool(np.allclose(after, before, rtol=1e-6, atol=1e-6 * np.abs(before).max(), equal_nan=True))

    def _unscaled(self, equation: Expr) -> Expr:
        if not self.has_constants:
            return equation
        return with_centres(in_units(equation, self.scales.tolist(), 1.0, spread=False))
