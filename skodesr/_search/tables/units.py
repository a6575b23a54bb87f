"""A finished search's forms as formulas in the user's units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units, with_centres
from skodesr._expressions.tree import Expr, substitute, variable
from skodesr._search.equations import Found
from skodesr._search.prior import size_of
from skodesr._search.tables.search import TableSearch


class Formula(NamedTuple):
    """In the user's units."""

    equation: Expr
    cost: float  # beside its rivals for the same hole
    source: str
    price: float | None = None  # as the search wrote it, where a number may be simple only in its units


@dataclass
class Units:
    """From a finished search's columns and scales to the user's."""

    search: TableSearch
    columns: list[int]
    scaled: bool

    def _unscaled(self, equation: Expr) -> Expr:
        scales = self.search.prior.scales.tolist()
        return with_centres(in_units(equation, scales, 1.0, spread=False)) if self.scaled else equation

    def convert(self, equation: Expr) -> Expr:
        return substitute(self._unscaled(equation), list(map(variable, self.columns)))

    def survives(self, equation: Expr) -> bool:
        """With high powers of large units, a constant may leave the range of floats."""
        x, scales = self.search.sample.x, self.search.prior.scales
        before, after = evaluate([equation], x), evaluate([self._unscaled(equation)], x * scales[:, None])
        return bool(np.allclose(after, before, 1e-6, 1e-6 * np.abs(before).max(), equal_nan=True))

    def formula(self, found: Found) -> Formula:
        return Formula(self.convert(found.equation), found.cost, found.source, found.price)


def on_front(formulas: list[Formula], rows: Table, close: int) -> list[Formula]:
    """The `close` first, and those that none beats in both size and error. Each function stands once."""
    equations = [formula.equation for formula in formulas]
    values = np.nan_to_num(evaluate(equations, rows.x)) * np.sqrt(rows.weights)
    errors = np.linalg.norm(values - rows.y * np.sqrt(rows.weights), axis=1)
    sizes, kept = np.array([size_of((equation,)) for equation in equations]), list[int]()
    for k, error in enumerate(errors):
        tolerance = 1e-4 * error + 1e-9 * np.linalg.norm(values[k])
        beaten = k >= close and ((sizes <= sizes[k]) & (errors < error)).any()
        if not beaten and not (np.linalg.norm(values[kept] - values[k], axis=1) <= tolerance).any():
            kept.append(k)
    return [formulas[k] for k in kept]
