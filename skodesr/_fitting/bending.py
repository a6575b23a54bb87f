"""Steps of Levenberg-Marquardt that bend with the valley of the error.

In `c*exp(b*x)` or `c*x**b`, a small change of `b` is made up for by a large factor on `c`. Straight steps
crawl along that curve, and may stop short of a steep sigmoid or an Arrhenius law.
"""

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.operators import CONSTANT, EXP, MUL, NUMBER, POW
from skodesr._expressions.program import Program


@kernel
def couplings(program: Program) -> Array:
    """Whether constant `c` multiplies an exponential or a power with constant `b` in its exponent, at `[c, b]`."""
    code, n_free = program.code, len(program.free)
    parents, places = np.full(len(code), -1), np.zeros(len(code), np.int64)
    for i in range(len(code)):
        if code[i, 0] > NUMBER:
            parents[code[i, 1]] = parents[code[i, 2]] = i
    for k in range(n_free):
        places[program.free[k]] = k
    coupled = np.zeros((n_free, n_free), np.bool_)
    for k in range(n_free):
        node, in_exponent = program.free[k], False
        while parents[node] >= 0:
            parent = parents[node]
            if code[parent, 0] != MUL:
                in_exponent = code[parent, 0] == EXP or (code[parent, 0] == POW and code[parent, 2] == node)
            elif in_exponent:
                first = parent
                while code[first, 0] == MUL:
                    first = code[first, 1]
                if code[first, 0] == CONSTANT:
                    coupled[places[first], k] = True
            node = parent
    return coupled


@kernel
def stepped(constants: Array, step: Array, coupled: Array, normal: Array, first: int) -> Array:
    """`constants + step` to first order, but what a multiplier owes to its exponent is applied as a factor.

    The lower triangle of `normal` holds the constants' normal equations, from row `first` on.
    """
    moved = np.empty(len(constants))
    for c in range(len(constants)):
        owed = 0.0
        for b in range(len(constants)):
            if coupled[c, b]:  # a multiplier stands left of its exponent
                owed += normal[first + b, first + c] * step[b]
        moved[c] = constants[c] + step[c]
        if owed != 0:
            owed /= normal[first + c, first + c]
            if abs(owed) < 30 * abs(constants[c]):
                moved[c] = (moved[c] + owed) * np.exp(-owed / constants[c])
    return moved
