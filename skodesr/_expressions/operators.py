"""Operation codes, and the value of each operation at one point."""

import numpy as np

from skodesr._compiled import kernel

# Plain integers, which compiled code reads as constants.
VARIABLE, CONSTANT, NUMBER, ADD, MUL, POW, EXP, LOG, SIN, COS, TAN, ASIN, ABS = range(13)
# Fast cases of POW, which only programs hold.
SQUARE, INVERSE, SQRT, WHOLE_POW = range(13, 17)

FUNCTIONS = {EXP: "exp", LOG: "log", SIN: "sin", COS: "cos", TAN: "tan", ASIN: "asin", ABS: "abs"}
NAMES = {ADD: "add", MUL: "mul", POW: "pow", **FUNCTIONS}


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
    return abs(a)
