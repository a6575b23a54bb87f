"""The table of operators, and the value of each at one point."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy

from skodesr._compiled import kernel

# Plain integers, which compiled code reads as constants.
VARIABLE, CONSTANT, NUMBER, ADD, MUL, POW, EXP, LOG, SIN, COS, TAN, ASIN, ABS = range(13)
# Fast cases of POW, which only programs hold.
SQUARE, INVERSE, SQRT, WHOLE_POW = range(13, 17)
TANH, ATAN, SIGN, MIN, MAX, ERF = range(17, 23)
# The rise of its argument since the previous collection, which only an output of a system may hold.
INCREASE = 23
# Its second argument where its first is above 0, and else 0. conditions.py builds `where` from it.
WHEN = 24
# A named constant, and an unknown function, which only models hold. Hole k has the code HOLE + k.
PARAMETER, HOLE = range(25, 27)


class Operator(NamedTuple):
    name: str
    arity: int  # 0 for any number of arguments
    symbolic: Callable[..., Any]
    price: float  # in nats: about minus the log of how often laws hold it


OPERATORS = {
    ADD: Operator("add", 0, sympy.Add, 0.0),
    MUL: Operator("mul", 0, sympy.Mul, 0.0),
    POW: Operator("pow", 2, sympy.Pow, 2.5),
    EXP: Operator("exp", 1, sympy.exp, 3.5),
    LOG: Operator("log", 1, sympy.log, 3.5),
    SIN: Operator("sin", 1, sympy.sin, 3.5),
    COS: Operator("cos", 1, sympy.cos, 3.5),
    TAN: Operator("tan", 1, sympy.tan, 5.0),
    ASIN: Operator("asin", 1, sympy.asin, 5.0),
    ABS: Operator("abs", 1, sympy.Abs, 4.0),
    # The search uses these only when they are named, which makes them likely.
    TANH: Operator("tanh", 1, sympy.tanh, 3.0),
    ATAN: Operator("atan", 1, sympy.atan, 3.0),
    ERF: Operator("erf", 1, sympy.erf, 3.0),
    SIGN: Operator("sign", 1, sympy.sign, 3.0),
    MIN: Operator("min", 2, sympy.Min, 3.0),
    MAX: Operator("max", 2, sympy.Max, 3.0),
}
NAMES = {op: operator.name for op, operator in OPERATORS.items()}
FUNCTIONS = {op: name for op, name in NAMES.items() if op > POW}
ON_REQUEST = tuple(name for op, name in NAMES.items() if op >= TANH)
ALL_NAMES = NAMES | {INCREASE: "increase", WHEN: "when"}
# By the names that `operators=` takes. A ratio and a root are powers with prices of their own.
PRICES = {"div": 2.0, "sqrt": 2.5} | {o.name: o.price for op, o in OPERATORS.items() if op >= POW}


@kernel
def _whole_power(a: float, n: int) -> float:
    positive = a ** abs(n)  # Numba raises an error for zero to a negative whole power
    return positive if n >= 0 else 1.0 / positive


@kernel
def apply(op: int, a: float, b: float) -> float:
    """The value of an operation, NaN outside its domain. Unary operations ignore `b`."""
    if op == ADD:
        return a + b
    if op == MUL:
        return a * b
    if op == SQUARE:
        return a * a
    if op == INVERSE:
        return 1.0 / a
    if op == WHOLE_POW:
        return _whole_power(a, int(b))
    if op == SQRT:
        return np.sqrt(a)
    if op == POW:
        return np.power(a, b)
    if op == EXP:
        return np.exp(a)
    if op == LOG:
        return np.log(a)
    if op == SIN:
        return np.sin(a)
    if op == COS:
        return np.cos(a)
    if op == TAN:
        return np.tan(a)
    if op == ASIN:
        return np.arcsin(a)
    if op == ABS:
        return abs(a)
    if op == TANH:
        return np.tanh(a)
    if op == ATAN:
        return np.arctan(a)
    if op == ERF:
        return math.erf(a)
    if op == SIGN:
        return np.sign(a)
    if op == MIN:
        return np.minimum(a, b)
    if op == MAX:
        return np.maximum(a, b)
    if op == WHEN:
        return b if a > 0 else 0.0 * a
    return np.nan
