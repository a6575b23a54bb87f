"""A finished search's forms as formulas in the user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units, with_centres
from skodesr._expressions.tree import Expr, substitute, variable
from skodesr._fitting.regression import Regression, uncertainty_of
from skodesr._fitting.uncertainty import Uncertainty, converted
from skodesr._model.model import Solution
from skodesr._search.equations import Found
from skodesr._search.prior import size_of
from skodesr._search.settings import Tables
from skodesr._search.tables.problems import regression_for
from skodesr._search.tables.search import TableSearch


class Formula(NamedTuple):
    """In the user's units."""

    equation: Expr
    cost: float
    source: str
    uncertainty: Uncertainty
    fraction: float  # of its residuals that counts as independent
    spare: int  # rows beyond its constants


@dataclass
class Units:
    """From a finished search's columns and scales to the user's."""

    search: TableSearch
    columns: list[int]
    scaled: bool

    def _unscaled(self, equation: Expr) -> Expr:
        scales = self.search.prior.scales.tolist()
        return with_centres(in_units(equation, scales, 1.0, spread=False)) if self.scaled else equation

    def convert(self, _: int, equation: Expr) -> Expr:
        return substitute(self._unscaled(equation), list(map(variable, self.columns)))

    def survives(self, equation: Expr) -> bool:
        """With high powers of large units, a constant may leave the range of floats."""
        x, scales = self.search.sample.x, self.search.prior.scales
        before, after = evaluate([equation], x), evaluate([self._unscaled(equation)], x * scales[:, None])
        return bool(np.allclose(after, before, 1e-6, 1e-6 * np.abs(before).max(), equal_nan=True))

    @cached_property
    def _problem(self) -> Regression:
        return regression_for(self.search.table)

    def formula(self, found: Found) -> Formula:
        search = self.search
        uncertainty = uncertainty_of(
            self._problem, found.equation, max(search.fraction, Tables.LEAST_FRACTION)
        )
        ((equation,), _), uncertainty = converted(Solution((found.equation,)), uncertainty, self.convert)
        spare = len(search.table.y) - equation.n_constants
        return Formula(equation, found.cost, found.source, uncertainty, search.fraction_of(found), spare)


def on_front(formulas: list[Formula], rows: Table) -> list[Formula]:
    """The first few, and those that none beats in both size and error. Of those that are one function, the first."""
    equations = [formula.equation for formula in formulas]
    values = np.nan_to_num(evaluate(equations, rows.x)) * np.sqrt(rows.weights)
    errors = np.linalg.norm(values - rows.y * np.sqrt(rows.weights), axis=1)
    sizes, kept = np.array([size_of((equation,)) for equation in equations]), list[int]()
    for k, error in enumerate(errors):
        tolerance = 1e-4 * error + 1e-9 * np.linalg.norm(values[k])
        beaten = k >= Tables.REPORTED[0] and ((sizes <= sizes[k]) & (errors < error)).any()
        if not beaten and not (np.linalg.norm(values[kept] - values[k], axis=1) <= tolerance).any():
            kept.append(k)
    return [formulas[k] for k in kept]
