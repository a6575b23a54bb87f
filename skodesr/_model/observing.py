"""`observe` and `lags`, read and checked."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from skodesr._data.arguments import by_name
from skodesr._expressions.operators import HOLE, INCREASE, PARAMETER
from skodesr._expressions.parsing import names_in
from skodesr._expressions.tree import Expr, number, replaced, variables_of, walk
from skodesr._model.text import Names, naming


def read_observed(
    texts: Mapping[str, str], names: Names, n_states: int, doses: Collection[int]
) -> dict[str, tuple[Expr, str]]:
    """The equation of each such column, with its text."""
    equations = {}
    for column, text in texts.items():
        with naming(f"observe[{column!r}]"):
            if unknown := names_in(text) & set(names.functions):
                raise ValueError(
                    f"the unknown function {min(unknown)!r} may stand in an equation, but not here."
                )
            value = names._replace(functions=("increase",)).read(text)
            if any(node.op == HOLE and len(node.args) > 1 for node in walk(value)):
                raise ValueError("increase takes one argument.")
            refuse_observed(value, texts, names)
            if dosed := variables_of(value) & set(doses):
                raise ValueError(
                    f"{names.variables[min(dosed)]!r} is a dose, which has no value between its times."
                )
            if min(variables_of(value), default=n_states) >= n_states:
                raise ValueError(f"{text!r} holds no state.")
        value = replaced(value, lambda node: Expr(INCREASE, node.args) if node.op == HOLE else None)
        equations[column] = value, " ".join(text.split())
    return equations


def refuse_observed(expr: Expr, observed: Collection[str], names: Names) -> None:
    if used := [names.variables[k] for k in sorted(variables_of(expr)) if names.variables[k] in observed]:
        raise ValueError(f"{used[0]!r} is in observe, so it is no state. Write what it stands for.")


def read_lags(lags: Any, names: Names, inputs: list[str]) -> tuple[Names, dict[int, Expr]]:
    """By the place of each input. A constant that is a lag gets the lower bound 0."""
    if not isinstance(lags, Mapping | None):
        raise ValueError(f"lags must be a dict from inputs to numbers or constants, not {lags!r}.")
    read, constants = {}, list(names.constants)
    for name, given in by_name("lags", lags, inputs, "inputs").items():
        with naming(f"lags[{name!r}]"):
            if isinstance(given, bool) or not isinstance(given, Real | str):
                raise ValueError(f"expected a number or a constant's name, not {given!r}.")
            lag = Names((), names.constants).read(given) if isinstance(given, str) else number(float(given))
            if lag.is_scalar and not 0 <= lag.value < math.inf:
                raise ValueError(f"a lag must be finite and not negative, unlike {given!r}.")
            if lag.op == PARAMETER:
                own = constants[k := int(lag.value)]
                if own.high <= 0 or (own.guess or 0) < 0:
                    raise ValueError(f"a lag is not negative, but constants says that {own.name!r} is.")
                constants[k] = own._replace(low=max(own.low, 0.0))
        if lag.form != "0":
            read[inputs.index(name)] = lag
    return names._replace(constants=tuple(constants)), read
