"""A solution with its fillings rewritten, such as in other units, and the Jacobian that carries a covariance along."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, constants_of, with_constants
from skodesr._model.model import Solution

# A converter is given the index of a filling and the filling, and returns its new expression.
Converter = Callable[[int, Expr], Expr]

_RELATIVE_NUDGE = 1e-7  # A forward difference changes a constant by this fraction.


def converted(solution: Solution, convert: Converter) -> Solution:
    """Return the solution with each filling passed through `convert`."""
    fillings = [convert(index, filling) for index, filling in enumerate(solution.fillings)]
    return solution._replace(fillings=tuple(fillings))


def conversion_jacobian(solution: Solution, convert: Converter) -> Array:
    """Return the derivatives of the converted solution's unknowns by those of the `solution`.

    They are dear, since each constant takes one more conversion of its filling.
    """
    blocks = [np.eye(len(solution.constants))]
    for index, filling in enumerate(solution.fillings):
        blocks.append(_filling_jacobian(filling, partial(convert, index)))
    return np.asarray(block_diag(*blocks))


def _filling_jacobian(filling: Expr, convert: Callable[[Expr], Expr]) -> Array:
    """Return the derivatives of the new constants by the old. They are NaN for one whose change alters the form."""
    result = convert(filling)
    old = np.array(constants_of(filling))
    new = np.array(constants_of(result))
    jacobian = np.full((len(new), len(old)), np.nan)
    for k in range(len(old)):
        nudge = _RELATIVE_NUDGE * abs(old[k]) + 1e-100
        nudged = old.copy()
        nudged[k] += nudge
        nudged_result = convert(with_constants(filling, iter(nudged)))
        if nudged_result.form == result.form:
            jacobian[:, k] = (constants_of(nudged_result) - new) / nudge
    return jacobian
