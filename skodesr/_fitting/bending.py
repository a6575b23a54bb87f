"""Steps of Levenberg-Marquardt that bend with the valley of the error.

In `c*exp(b*x)` or `c*x**b`, a small change of `b` is made up for by a large factor on `c`. Straight steps
crawl along that curve, and may stop short of a steep sigmoid or an Arrhenius law.
"""

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions.operators import EXP, INVERSE, MUL, NUMBER, POW
from skodesr._expressions.program import Program


@kernel
def couplings(program: Program) -> Array:
    """Whether constant `c` multiplies an exponential or a power with constant `b` in its exponent, at `[c, b]`."""
    code, n_free = program.code, len(program.free)
    parents = np.full(len(code), -1)
    for i in range(len(code)):
        if code[i, 0] > NUMBER:
            parents[code[i, 1]] = parents[code[i, 2]] = i
    coupled = np.zeros((n_free, n_free), np.bool_)
    for k in range(n_free):
        node, in_exponent, product = program.free[k], False, -1
        while parents[node] >= 0:
            parent = parents[node]
            if code[parent, 0] != MUL:
                in_exponent = code[parent, 0] == EXP or (code[parent, 0] == POW and code[parent, 2] == node)
            elif in_exponent:
                product = parent
            node = parent
            if product >= 0 and (parents[node] < 0 or code[parents[node], 0] != MUL):
                for c in range(n_free):  # the first that is a factor of the whole product
                    above = parents[program.free[c]]
                    while 0 <= above != node and (code[above, 0] == MUL or code[above, 0] == INVERSE):
                        above = parents[above]
                    if above == node:
                        coupled[c, k] = True
                        break
                product = -1
    return coupled


@kernel
def stepped(
    constants: Array, step: Array, coupled: Array, unknowns: Array, normal: Array, first: int
) -> Array:
    """`constants + step` to first order, but what a multiplier owes to its exponent is applied as a factor.

    Constants that are the same one of the `unknowns` move alike. The lower triangle of `normal` holds the constants'
    normal equations, from row `first` on.
    """
    moved = constants + step
    for c in range(len(constants)):
        owed = own = 0.0
        for a in range(len(constants)):
            for b in range(len(constants) if unknowns[a] == unknowns[c] else 0):
                entry = normal[first + max(a, b), first + min(a, b)]
                if unknowns[b] == unknowns[c]:
                    own += entry
                elif coupled[c, b]:
                    owed += entry * step[b]
        if owed != 0 and abs(owed) < 30 * own * abs(constants[c]):
            moved[c] = (moved[c] + owed / own) * np.exp(-owed / own / constants[c])
    return moved
