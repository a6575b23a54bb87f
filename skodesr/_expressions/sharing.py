"""Programs in which equal parts are computed once, such as a reaction's rate that stands in several equations.

They can only run forward, since the backward pass of program.py needs each register to have one reader.
"""

from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import CONSTANT, MUL, NUMBER, PARAMETER, POW, VARIABLE
from skodesr._expressions.program import Program, fast_power
from skodesr._expressions.tree import Expr, split


def shared_program(expressions: Sequence[Expr]) -> tuple[Program, Array]:
    """Return the program, and the index of the named constant that each of its free registers holds."""
    writer = _Writer()
    outputs = [writer.register_of(expr) for expr in expressions]
    program = Program(
        code=np.array(writer.code, np.int64).reshape(-1, 3),
        values=np.array(writer.values, np.float64),
        outputs=np.array(outputs, np.int64),
        free=np.array(list(writer.named.values()), np.int64),
    )
    return program, np.array(list(writer.named), np.int64)


def over_variables(expressions: Sequence[Expr], width: int) -> Program:
    """Return such a program, in which the named constants have become the variables from `width` on."""
    program, slots = shared_program(expressions)
    program.code[program.free, 0] = VARIABLE
    program.code[program.free, 1] = width + slots
    return program._replace(free=program.free[:0])


class _Writer:
    def __init__(self) -> None:
        self.code: list[tuple[int, int, int]] = []
        self.values: list[float] = []
        self.named: dict[int, int] = {}  # This maps each named constant to its register.
        self._known: dict[tuple[int, int, int, float], int] = {}

    def register_of(self, expr: Expr) -> int:
        op, args = expr.op, expr.args
        if op == PARAMETER:
            return self.named.setdefault(int(expr.value), self._instruction(CONSTANT, value=expr.value))
        if op == VARIABLE:
            return self._instruction(VARIABLE, int(expr.value))
        if not args:
            return self._instruction(NUMBER, value=expr.value)
        if op == MUL and args[0].is_scalar:
            # The coefficient comes last, so that a flux is shared between its source and its sink.
            args = split(expr)[::-1]
        if op == POW:
            op, args = fast_power(args)

        result, *others = map(self.register_of, args)
        for other in others or [result]:
            result = self._instruction(op, result, other)
        return result

    def _instruction(self, op: int, left: int = 0, right: int = 0, value: float = 0.0) -> int:
        key = op, left, right, value
        if key not in self._known:
            self._known[key] = len(self.code)
            self.code.append((op, left, right))
            self.values.append(value)
        return self._known[key]
