"""Steps of Levenberg-Marquardt that bend with the valley of the error.

In `c*exp(b*x)` or `c*x**b`, a small change of `b` is made up for by a large factor on `c`. Straight steps
crawl along that curve, and may stop short of a steep sigmoid or an Arrhenius law.

With the normal matrix N, the part of the step in `c` that only makes up for the step δb is d = -N[c, b] δb / N[c, c].
A bent step takes that part out of the sum, and applies it as the factor exp(d / c). To first order, that is the same.
"""

import numpy as np

from skodesr._compiled import Array, inlined, kernel
from skodesr._expressions.operators import EXP, INVERSE, MUL, NUMBER, POW
from skodesr._expressions.program import Program

_LARGEST_LOG_FACTOR = 30.0  # A step that would need a more extreme factor stays straight.


@inlined
def _parents(code: Array) -> Array:
    """Return for each instruction the one that uses its result, or -1 if it is an output."""
    parents = np.full(len(code), -1)
    for i in range(len(code)):
        has_operands = code[i, 0] > NUMBER
        if has_operands:
            parents[code[i, 1]] = i
            parents[code[i, 2]] = i
    return parents


@inlined
def _first_multiplier(program: Program, parents: Array, product: int) -> int:
    """Return the first constant that is a factor or a divisor of the instruction `product`, or -1."""
    for c in range(len(program.free)):
        above = parents[program.free[c]]
        while above >= 0 and above != product:
            operation = program.code[above, 0]
            if operation != MUL and operation != INVERSE:
                break
            above = parents[above]
        if above == product:
            return c
    return -1


@kernel
def couplings(program: Program) -> Array:
    """Return at `[c, b]` whether constant `c` multiplies an exponential or a power with `b` in its exponent."""
    code = program.code
    n_constants = len(program.free)
    parents = _parents(code)
    coupled = np.zeros((n_constants, n_constants), np.bool_)
    for b in range(n_constants):
        node = program.free[b]
        is_in_exponent = False
        while parents[node] >= 0:
            parent = parents[node]
            operation = code[parent, 0]
            if operation == POW:
                is_in_exponent = code[parent, 2] == node
            elif operation != MUL:
                is_in_exponent = operation == EXP
            elif is_in_exponent:
                # A product of many factors is a chain of multiplications. Only the last holds them all.
                grandparent = parents[parent]
                if grandparent < 0 or code[grandparent, 0] != MUL:
                    c = _first_multiplier(program, parents, parent)
                    if c >= 0:
                        coupled[c, b] = True
            node = parent
    return coupled


@kernel
def stepped(
    constants: Array, step: Array, coupled: Array, unknowns: Array, normal: Array, first: int
) -> Array:
    """Return the `constants` after a bent `step`. `coupled` is the result of `couplings`.

    `unknowns` says which unknown each constant is, and constants that are the same unknown move alike. The lower
    triangle of `normal` holds the constants' normal equations, from the row `first` on.
    """
    n = len(constants)
    moved = constants + step
    for c in range(n):
        # These are N[c, b] δb and N[c, c], each summed over all the uses of the unknown.
        coupling = 0.0
        curvature = 0.0
        for a in range(n):
            if unknowns[a] != unknowns[c]:
                continue
            for b in range(n):
                entry = normal[first + max(a, b), first + min(a, b)]
                if unknowns[b] == unknowns[c]:
                    curvature += entry
                elif coupled[c, b]:
                    coupling += entry * step[b]
        largest = _LARGEST_LOG_FACTOR * curvature * abs(constants[c])
        if coupling != 0 and abs(coupling) < largest:
            straight = moved[c] + coupling / curvature
            moved[c] = straight * np.exp(-coupling / curvature / constants[c])
    return moved
