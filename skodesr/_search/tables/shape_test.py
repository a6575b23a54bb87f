"""A quick test of the user's shape, for the forms of one hole in the search's own columns and units."""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, variables_of
from skodesr._model.shapes import COARSE, Shape, leaves, turns_back
from skodesr._search.tables.units import Units


class ShapeTest:
    """It is coarse, and only steers the search. The pool of whole models has the fine test."""

    def __init__(self, shape: Shape, target: int, units: Units) -> None:
        self._limits = units.results(shape.limits[target])
        # For each variable that must be followed, these are the lines along it and the sign of their slope.
        self._lines: dict[int, tuple[Array, int]] = {}
        for column in shape.checked_columns(units.columns, target):
            lines = shape.lines(column, units.columns, COARSE)
            points = units.points(lines.reshape(len(lines), -1))
            self._lines[units.columns.index(column)] = (
                points.reshape(-1, *lines.shape[1:]),
                shape.signs[column],
            )

    def __call__(self, equation: Expr) -> bool:
        """Return whether a fitted form keeps the shape."""
        for k in self._lines.keys() & (variables_of(equation) or {0}):
            points, sign = self._lines[k]
            values = evaluate([equation], points.reshape(len(points), -1)).reshape(points.shape[1:])
            if np.isnan(values).any() or leaves(values, *self._limits) or turns_back(values, sign):
                return False
        return True
