"""The parameter `lags`, read and checked. It gives the time by which an input acts late."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from skodesr._data.arguments import by_name
from skodesr._expressions.operators import PARAMETER
from skodesr._expressions.tree import Expr, number
from skodesr._model.constants import Constant
from skodesr._model.text import Names, naming


def read_lags(lags: Any, names: Names, inputs: Sequence[str]) -> tuple[Names, dict[int, Expr]]:
    """Return the names, and each lag other than 0 by the index of its input.

    Among those names, a constant that is a lag has a lower bound of at least 0.
    """
    if not isinstance(lags, Mapping | None):
        raise ValueError(f"lags must be a dict from inputs to numbers or constants, not {lags!r}.")
    constants = list(names.constants)
    lags_by_input = {}
    for name, given in by_name("lags", lags, inputs, "inputs").items():
        with naming(f"lags[{name!r}]"):
            lag = _read_lag(given, names)
            if lag.op == PARAMETER:
                k = int(lag.value)
                constants[k] = _not_negative(constants[k])
        if lag.form != "0":
            lags_by_input[inputs.index(name)] = lag
    return names._replace(constants=tuple(constants)), lags_by_input


def _read_lag(given: Any, names: Names) -> Expr:
    """Return the expression of a number, or of a text that may use the named constants and nothing else."""
    if isinstance(given, bool) or not isinstance(given, Real | str):
        raise ValueError(f"expected a number or a constant's name, not {given!r}.")
    only_constants = Names((), names.constants)
    lag = only_constants.read(given) if isinstance(given, str) else number(float(given))
    if lag.is_scalar and not 0 <= lag.value < math.inf:
        raise ValueError(f"a lag must be finite and not negative, unlike {given!r}.")
    return lag


def _not_negative(constant: Constant) -> Constant:
    """Return a constant with a lower bound of at least 0, unless its upper bound or its guess contradicts that."""
    has_negative_guess = constant.guess is not None and constant.guess < 0
    if constant.high <= 0 or has_negative_guess:
        raise ValueError(
            f"a lag cannot be negative, but the bounds or the first guess of {constant.name!r} in constants are."
        )
    return constant._replace(low=max(constant.low, 0.0))
