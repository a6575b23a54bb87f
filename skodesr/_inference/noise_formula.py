"""Standard deviations that are formulas of a value's mean, the inputs and the constants.

They make the misfit depend on the unknowns by way of σ too. For any noise with a location and a scale, a value y with
the score s = -∂misfit/∂mean has

    -∂misfit/∂log σ = (y - mean) s - 1

where a censored value lacks the 1, and relative noise has logarithms for y and its mean. Normal noise gives log σ the
information 2. So in Fisher's scoring, each value adds one row to the least-squares problem of a step.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, PARAMETER, VARIABLE
from skodesr._expressions.program import Program, run, run_with_slopes, to_program
from skodesr._expressions.tree import Expr, constant, parameters_of, replaced, variable
from skodesr._inference.measurements import Measurements, Weighed

_ROOT_OF_INFORMATION = np.sqrt(2)


class _Column(NamedTuple):
    """The formula of one column, as a program over its mean, the inputs, and then the `constants` that it uses."""

    number: int
    places: Array
    constants: Array
    program: Program
    slots: Array  # Each free register adds 0 to the mean, which is slot 0, or to one of the constants.


class NoiseFormula:
    """`formulas` are by column. Each value has a column, an owner and `inputs` `(inputs, values)`."""

    def __init__(self, formulas: Mapping[int, Expr], columns: Array, bounds: Array, inputs: Array) -> None:
        self._owners = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        self._inputs = inputs
        self._columns = [
            _compiled(formula, index, np.flatnonzero(columns == index), len(inputs))
            for index, formula in formulas.items()
        ]

    def _points(self, column: _Column, arguments: Array, means: Array) -> Array:
        places = column.places
        constants = arguments[:, column.constants][self._owners[places]]
        return np.ascontiguousarray(np.vstack([means[places], self._inputs[:, places], constants.T]))

    def deviations(self, arguments: Array, means: Array) -> Array:
        """Return σ of each value. It is NaN in a column without a formula, and wherever it is not above 0."""
        sigma = np.full(len(means), np.nan)
        for column in self._columns:
            sigma[column.places] = run(column.program, self._points(column, arguments, means))[0]
        return np.where(sigma > 0, sigma, np.nan)

    def applied(self, measurements: Measurements, arguments: Array, means: Array) -> Measurements:
        """Return the measurements with the variances that the formulas give."""
        sigma = self.deviations(arguments, means)
        columns = list(measurements.columns)
        for index, places, *_ in self._columns:
            columns[index] = replace(columns[index], variances=sigma[places] ** 2 / columns[index].weights)
        return replace(measurements, columns=columns)

    def rows(
        self,
        measurements: Measurements,
        arguments: Array,
        jacobians: Array,
        means: Array,
        weighed: Weighed,
        slopes: Array,
    ) -> Array:
        """Return a row for each value: the derivatives of √2 log σ by the unknowns, and then the residual.

        `jacobians` are those of the owners' `arguments`, and `slopes` are the standardised ones of the means.
        """
        table = np.zeros((len(means), slopes.shape[1] + 1))
        for column in self._columns:
            places = column.places
            zeros = np.zeros((1, 1 + len(column.constants)))
            points = self._points(column, arguments, means)
            ((sigma,),), (derivatives,) = run_with_slopes(column.program, points, column.slots, zeros)
            by_mean, *by_constants = np.nan_to_num(derivatives[:, 0] / sigma, posinf=0, neginf=0)
            roots = weighed.roots[places]
            total = (by_mean / roots)[:, None] * slopes[places] if by_mean.any() else 0.0
            for k, by_constant in zip(column.constants, by_constants, strict=True):
                total = total + by_constant[:, None] * jacobians[self._owners[places], k]
            table[places, :-1] = _ROOT_OF_INFORMATION * total

            own = measurements.columns[column.number]
            mean = means[places]
            distances = mean * np.log(own.y / mean) if own.likelihood.positive else own.y - mean
            scores = distances * roots * weighed.residuals[places] - (own.sides == 0)
            table[places, -1] = scores / _ROOT_OF_INFORMATION
        return table


def _compiled(formula: Expr, index: int, places: Array, n_inputs: int) -> _Column:
    constants = sorted(parameters_of(formula))
    slots = []

    def opened(node: Expr) -> Expr | None:
        if node.op == PARAMETER:
            slots.append(1 + constants.index(int(node.value)))
            return Expr(ADD, (variable(n_inputs + slots[-1]), constant(0.0)))
        if node.op == VARIABLE and node.value == 0:
            slots.append(0)
            return Expr(ADD, (node, constant(0.0)))
        return None

    program = to_program([replaced(formula, opened)])
    return _Column(index, places, np.array(constants, int), program, np.array(slots, np.int64))
