"""The change of units that lets a search work with values near 1. `Model.rescaled` applies it to a whole model.

A variable x of the size s is replaced by s·x̃. A hole f(a) is replaced by S·f̃(a / A), where A is the typical size of
its argument and S that of its result. So the filling f̃ takes and gives values near 1, whatever the user's units are.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, mul, number, parameters_of, variable

# The size of an expression is judged at so many points, where each variable is within half of its own size.
_PROBES = 16


def unscaled_variables(sizes: Sequence[float]) -> list[Expr]:
    """Return each variable in the user's units, as its size times the rescaled variable."""
    return [mul(number(size), variable(i)) for i, size in enumerate(sizes)]


def scaled_call(call: Expr, argument_sizes: Sequence[float], result_size: float) -> Expr:
    """Return the call of a hole with its arguments divided by their sizes, and its result multiplied by its size."""
    arguments = []
    for size, argument in zip(argument_sizes, call.args, strict=True):
        arguments.append(mul(number(1 / size), argument))
    return mul(number(result_size), Expr(call.op, tuple(arguments)))


def typical_size(argument: Expr, sizes: Sequence[float]) -> float:
    """Return the rough size of an expression whose variables have these `sizes`.

    It is 1 where it cannot be known, as for an expression that holds a named constant.
    """
    if argument.op == VARIABLE:
        return sizes[int(argument.value)]
    if parameters_of(argument):
        return 1.0
    factors = np.random.default_rng(0).uniform(0.5, 1.5, (len(sizes), _PROBES))
    points = factors * np.reshape(sizes, (-1, 1))
    values = evaluate([argument], points)
    root_mean_square = float(np.sqrt(np.mean(values**2)))
    if 0 < root_mean_square < inf:
        return root_mean_square
    return 1.0
