"""The natural size of each named constant, by dimensional analysis.

The terms of a sum are about as large as each other, the argument of a function is about 1, and an equation is as
large as what it gives. In the logarithms of the constants these conditions are linear equations, which are solved
by least squares.

The logarithm of any node's size is thus a linear combination, which is held as a degree. Its symbols are numbers. They
stand for the log sizes of the constants and of the holes, then for the log of a common factor on all rates, and last 1.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.dimensions import (
    Condition,
    Degree,
    DimensionalAnalysis,
    Path,
    as_matrix,
    product,
    quotient,
    raised,
)
from skodesr._expressions.operators import ADD, HOLE, LOG, PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr, split, walk
from skodesr._model.model import Model

_USUAL_LAG = 0.05  # A lag is expected to last this fraction of a run.
_LARGEST_LOG_SIZE = 300  # The square of a larger size would be close to overflow.


class NaturalSizes(NamedTuple):
    """What dimensional analysis says of each named constant."""

    log_sizes: Array
    speed: Array  # This is the derivative of each log size by the log of the common factor on all rates.
    exponents: Array  # It marks the constants that stand in an exponent.
    places: Array  # For a constant that is subtracted from a variable, a row holds that variable's range; else NaN.


def natural_sizes(model: Model, points: Array, outputs: Array, levels: Sequence[float]) -> NaturalSizes:
    """Return the natural sizes at the `points`, `(variables, points)`, if the equations have the sizes `outputs`.

    `levels` holds the mean value of each measured column. For a logarithm, that says how large its argument is.
    """
    conditions = _Conditions(model, points)
    for k, (equation, output) in enumerate(zip(model.equations, outputs, strict=True)):
        factor, body = split(equation)
        has_level = k < len(levels) and np.isfinite(levels[k])
        if body.op == LOG and has_level:
            (argument,) = body.args
            conditions.require_size(argument, log_size=levels[k] / factor.value)
        elif k in model.outputs:
            conditions.require_size(equation, log_size=np.log(output or 1))
        else:
            conditions.require_size(equation, log_size=np.log(output or 1), rate_power=1)
    for lag in model.lags.values():
        conditions.require_size(lag, log_size=np.log(_USUAL_LAG), rate_power=-1)
    return conditions.solved()


class _Conditions(DimensionalAnalysis):
    """The linear equations for the log sizes."""

    def __init__(self, model: Model, points: Array) -> None:
        super().__init__()
        self.points = points
        self.n_constants = len(model.constants)
        self.rate_factor = self.n_constants + len(model.holes)
        self.one = self.rate_factor + 1

        variable_sizes = np.sqrt((points**2).mean(axis=1)) + 1e-300
        is_always_zero = ~points.any(axis=1)
        self.log_variable_sizes = np.log(np.where(is_always_zero, 1.0, variable_sizes))

        self.exponents = np.zeros(self.n_constants, bool)
        self.places = np.full((self.n_constants, 2), np.nan)

    def require_size(self, node: Expr, log_size: float, rate_power: int = 0) -> None:
        """Add the condition that a node has the size exp(`log_size`), times that power of the factor on all rates."""
        wanted: Degree = {self.rate_factor: rate_power, self.one: log_size}
        self.conditions.append(Condition(quotient(self.degree_of(node), wanted), ()))

    def solved(self) -> NaturalSizes:
        """Return the sizes that best meet all conditions."""
        matrix = as_matrix(self.conditions, self.one + 1)
        # There are two right-hand sides: one for the factor on all rates, and one for the number 1.
        solution, *_ = np.linalg.lstsq(matrix[:, :-2], -matrix[:, -2:])
        speed, log_sizes = solution[: self.n_constants].T
        log_sizes = np.clip(log_sizes, -_LARGEST_LOG_SIZE, _LARGEST_LOG_SIZE)
        return NaturalSizes(log_sizes, speed, self.exponents, self.places)

    def of_leaf(self, leaf: Expr) -> Degree:
        if leaf.op >= HOLE:
            return {self.n_constants + leaf.op - HOLE: 1.0}
        if leaf.op == PARAMETER:
            return {int(leaf.value): 1.0}
        if leaf.op == VARIABLE:
            return {self.one: self.log_variable_sizes[int(leaf.value)]}
        return {self.one: np.log(abs(leaf.value) or 1)}

    def of_sum(self, node: Expr, path: Path) -> Degree:
        """Return the log size of a sum, a minimum or a maximum, whose terms should be equally large."""
        terms = list(self.of_arguments(node, path).values())
        for left, right in pairwise(terms):
            self.conditions.append(Condition(quotient(right, left), path))
        width = self._note_place(node)
        if width and node.op == ADD:
            # A distance from a place is as large as the data are wide, however far from zero they lie.
            return {self.one: np.log(width)}
        return raised(product(terms), 1 / len(terms))

    def of_fitted_power(self, node: Expr, path: Path) -> Degree:
        """Return the log size of a power, whose exponent should be about 1 in size."""
        base, exponent = node.args
        base_size = self.degree_of(base)
        self.require(exponent, {})
        if any(below.op == VARIABLE for below in walk(exponent)):
            return {}
        for below in walk(exponent):
            if below.op == PARAMETER:
                self.exponents[int(below.value)] = True
        coefficient, _ = split(exponent)
        return raised(base_size, -1 if coefficient.value < 0 else 1)

    def _note_place(self, node: Expr) -> float:
        """Note that the constant in x - c, min(x, c) or max(x, c) is likely a place within the range of x.

        Return the standard deviation of the term with x, or 0 if the node has no such form.
        """
        if len(node.args) != 2:
            return 0.0
        terms = {}
        for term in node.args:
            coefficient, body = split(term)
            terms[body.op] = (coefficient.value, body)
        if terms.keys() != {PARAMETER, VARIABLE}:
            return 0.0
        constant_factor, constant = terms[PARAMETER]
        variable_factor, variable = terms[VARIABLE]
        # The node changes where the constant is this ratio times the variable.
        ratio = variable_factor / constant_factor
        if node.op == ADD:
            ratio = -ratio
        if not ratio > 0:
            return 0.0
        x = self.points[int(variable.value)]
        self.places[int(constant.value)] = (ratio * x.min(), ratio * x.max())
        return float(abs(variable_factor) * x.std())
