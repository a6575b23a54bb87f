"""The prior of a table's formulas, which also knows the layouts of the columns."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, FUNCTIONS, VARIABLE
from skodesr._expressions.tree import Expr, map_leaves, replaced, terms_of, variables_of, walk
from skodesr._search.hidden_quantities import Dimensions
from skodesr._search.prior import Context, Prior
from skodesr._search.settings import Settings
from skodesr._search.tables.layouts import Layouts


class TablePrior(Prior):
    """It differs from the common prior in three ways.

    - A column of L levels supports a curve of at most L - 1 constants, and a switch stands in no function.
    - Where a column's zero is arbitrary, x + c is as simple as x, but for the price of the constant.
    - The unit that a scaler has left is no natural one, and no angle.
    """

    def __init__(
        self,
        scales: Array,
        n_observations: float,
        parsimony: float,
        operators: Collection[str],
        settings: Settings,
        layouts: Layouts,
        dimensions: Dimensions | None = None,
    ) -> None:
        super().__init__(scales, n_observations, parsimony, operators, settings, dimensions=dimensions)
        self.layouts = layouts
        self._is_supported: dict[str, bool] = {}

    def factor_price(self, factor: Expr) -> float:
        return super().factor_price(factor) if self._levels_support(factor) else math.inf

    def _terms_price(self, equation: Expr, context: Context) -> float:
        if not self._levels_support(equation):
            return math.inf
        if not self.layouts.floating:
            return super()._terms_price(equation, context)
        total = 0.0
        for term in terms_of(equation):
            unshifted = self._without_shifts(term)
            n_shifts = term.n_constants - unshifted.n_constants
            total += super()._terms_price(unshifted, context) + self._constant_price * n_shifts
            total += self.prices.shift * n_shifts
        return total

    def _without_shifts(self, term: Expr) -> Expr:
        """Return a term with x in the place of each x + c, where the zero of x may be arbitrary."""
        if "add(#,x" not in term.form:  # This look at the text spares most terms the walk.
            return term

        def unshifted(node: Expr) -> Expr | None:
            if node.op != ADD or len(node.args) != 2:
                return None
            shift, column = node.args
            is_shift = (
                shift.op == CONSTANT and column.op == VARIABLE and column.value in self.layouts.floating
            )
            return column if is_shift else None

        return map_leaves(replaced(term, unshifted), lambda leaf: leaf)

    def _may_be_natural(self, equation: Expr) -> bool:
        return not self.layouts.standardised or self.layouts.standardised.isdisjoint(variables_of(equation))

    def _levels_support(self, expr: Expr) -> bool:
        if not self.layouts.levels:
            return True
        if expr.form not in self._is_supported:
            self._is_supported[expr.form] = not (self._bends_switch(expr) or self._overfits_levels(expr))
        return self._is_supported[expr.form]

    def _bends_switch(self, expr: Expr) -> bool:
        switches = self.layouts.switches
        return any(node.op in FUNCTIONS and variables_of(node) <= switches for node in walk(expr))

    def _overfits_levels(self, expr: Expr) -> bool:
        spent: Counter[int] = Counter()
        for term in terms_of(expr):
            for column, part in _parts_of_one_column(term):
                spent[column] += part.n_constants
        return any(spent[column] >= count for column, count in self.layouts.levels.items())


def _parts_of_one_column(expr: Expr) -> Iterator[tuple[int, Expr]]:
    """Yield each largest part of an expression that depends on one column alone, with that column."""
    columns = variables_of(expr)
    if len(columns) == 1:
        yield columns.pop(), expr
    elif columns:
        for argument in expr.args:
            yield from _parts_of_one_column(argument)
