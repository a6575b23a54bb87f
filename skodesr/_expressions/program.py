"""Expressions as postfix programs, and the compiled interpreter that runs them.

The interpreter works on a block of points per instruction, so its overhead is shared and its loops
vectorise. One backward pass gives the derivatives by every constant and variable at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, in_place, kernel, ordered
from skodesr._expressions import elementary
from skodesr._expressions.operators import (
    ABS,
    ADD,
    ASIN,
    ATAN,
    CONSTANT,
    COS,
    ERF,
    EXP,
    INVERSE,
    LOG,
    MAX,
    MIN,
    MUL,
    NUMBER,
    POW,
    SIN,
    SQRT,
    SQUARE,
    TAN,
    TANH,
    VARIABLE,
    WHEN,
    WHOLE_POW,
    apply,
)
from skodesr._expressions.tree import (
    Expr,
    System,
    build,
    constant,
    is_whole,
    number,
    power,
    variable,
)

_FAST_POWERS = {"2": SQUARE, "-1": INVERSE, "0.5": SQRT}
_FAST_EXPONENTS = {op: float(form) for form, op in _FAST_POWERS.items()}
_BLOCK = 256


class Program(NamedTuple):
    """Instruction `i` writes register `i`. Each expression is one stretch, ending at its output."""

    code: Array  # (instructions, 3): operation and two operand registers, or a variable's index
    values: Array  # (instructions,): the value of each constant and number
    outputs: Array  # (expressions,): the register of each result
    free: Array  # (constants,): the register of each constant, from left to right


def to_program(expressions: Sequence[Expr]) -> Program:
    code: list[int] = []
    values: list[float] = []
    free: list[int] = []
    outputs = [_emit(expr, code, values, free) for expr in expressions]
    return Program(
        np.array(code, np.int64).reshape(-1, 3),
        np.array(values, np.float64),
        np.array(outputs, np.int64),
        np.array(free, np.int64),
    )


def _emit(expr: Expr, code: list[int], values: list[float], free: list[int]) -> int:
    """Append an expression's instructions, and return its register. A closure would leave cycles to collect."""
    op, args = expr.op, expr.args
    if not args:
        if op == CONSTANT:
            free.append(len(values))
        code += (op, int(expr.value) if op == VARIABLE else 0, 0)
        values.append(expr.value)
        return len(values) - 1
    if op == POW:
        op, args = fast_power(args)
    left = _emit(args[0], code, values, free)
    for arg in args[1:] or (None,):
        right = left if arg is None else _emit(arg, code, values, free)
        code += (op, left, right)
        left = len(values)
        values.append(0.0)
    return left


def fast_power(args: tuple[Expr, ...]) -> tuple[int, tuple[Expr, ...]]:
    """The quickest operation for a base and an exponent, and its arguments."""
    if args[1].form in _FAST_POWERS:
        return _FAST_POWERS[args[1].form], args[:1]
    return (WHOLE_POW if is_whole(args[1]) and abs(args[1].value) < 64 else POW), args


def from_program(program: Program) -> System:
    built: list[Expr] = []
    for (op, left, right), value in zip(program.code.tolist(), program.values.tolist(), strict=True):
        if op <= NUMBER:
            built.append(
                variable(left) if op == VARIABLE else constant(value) if op == CONSTANT else number(value)
            )
        elif op in _FAST_EXPONENTS:
            built.append(power(built[left], _FAST_EXPONENTS[op]))
        else:
            built.append(build(POW if op == WHOLE_POW else op, (built[left], built[right])))
    return tuple(built[output] for output in program.outputs)


def evaluate(expressions: Sequence[Expr], points: Array) -> Array:
    """Values `(expressions, points)` at `points` of shape `(variables, points)`; NaN where undefined."""
    return run(to_program(expressions), np.array(points, np.float64, order="C"))


@kernel
def run(program: Program, points: Array) -> Array:
    n_points = points.shape[1]
    result = np.empty((len(program.outputs), n_points))
    size = min(_BLOCK, n_points)
    block, registers = np.empty((len(points), size)), np.empty((len(program.code), size))
    for start in range(0, n_points, _BLOCK):
        first = min(start, n_points - size)  # the last block overlaps the one before it
        for i in range(len(points)):
            copy(points[i, first : first + size], block[i])
        forward(program.code, program.values, block, registers)
        for k, output in enumerate(program.outputs):
            copy(registers[output], result[k, first : first + size])
    return result


@kernel
def run_with_slopes(program: Program, points: Array, slots: Array, unknowns: Array) -> tuple[Array, Array]:
    """For each row of `unknowns`, the values `(expressions, points)` and their derivatives by each unknown.

    Constant `k` of the program is the unknown `slots[k]`.
    """
    (rows, n_unknowns), n_points, code = unknowns.shape, points.shape[1], program.code
    results = np.empty((rows, len(program.outputs), n_points))
    slopes = np.zeros((rows, n_unknowns, len(program.outputs), n_points))
    values, owner = program.values.copy(), owners(program)
    for first in range(0, n_points, _BLOCK):
        size = min(_BLOCK, n_points - first)
        block = np.empty((len(points), size))
        registers, adjoints = np.empty((len(code), size)), np.empty((len(code), size))
        for i in range(len(points)):
            copy(points[i, first : first + size], block[i])
        for row in range(rows):
            for k in range(len(slots)):
                values[program.free[k]] = unknowns[row, slots[k]]
            forward(code, values, block, registers)
            backward(code, program.outputs, registers, adjoints)
            for k, output in enumerate(program.outputs):
                copy(registers[output], results[row, k, first : first + size])
            for k, register in enumerate(program.free):
                total = slopes[row, slots[k], owner[register], first : first + size]
                for j in range(size):
                    total[j] += adjoints[register, j]
    return results, slopes


@in_place
def copy(source: Array, target: Array) -> None:
    """Faster than assigning a slice, which checks for overlap."""
    for j in range(len(source)):
        target[j] = source[j]


@in_place
def forward(code: Array, values: Array, points: Array, registers: Array) -> None:
    """Fill `registers` `(instructions, points)`."""
    n = registers.shape[1]
    for i in range(len(code)):
        op, out = code[i, 0], registers[i]
        if op == VARIABLE:
            source = points[code[i, 1]]
            for j in range(n):
                out[j] = source[j]
            continue
        a, b = registers[code[i, 1]], registers[code[i, 2]]
        if op <= NUMBER:
            value = values[i]
            for j in range(n):
                out[j] = value
        elif op == ADD:
            for j in range(n):
                out[j] = a[j] + b[j]
        elif op == MUL or op == SQUARE:
            for j in range(n):
                out[j] = a[j] * b[j]
        elif op == INVERSE:
            for j in range(n):
                out[j] = 1.0 / a[j]
        elif op == SQRT:
            for j in range(n):
                out[j] = np.sqrt(a[j])
        elif op == WHOLE_POW:
            _whole_powers(a, int(values[code[i, 2]]), out)
        elif op == EXP:
            elementary.exp(a, out)
        elif op == LOG:
            elementary.log(a, out)
        elif op == SIN or op == COS:
            elementary.sin(a, out, op - SIN)
        elif op == POW:
            elementary.power(a, b, out)
        else:
            for j in range(n):
                out[j] = apply(op, a[j], b[j])


@ordered
def backward(code: Array, outputs: Array, registers: Array, adjoints: Array) -> None:
    """After `forward`, fill `adjoints` with the derivative of each register's output by that register.

    The order of the products matters: in a quotient of two huge powers, the square of the inverse would underflow.
    """
    n = registers.shape[1]
    for output in outputs:
        for j in range(n):
            adjoints[output, j] = 1.0
    for i in range(len(code) - 1, -1, -1):
        op, left, right = code[i, 0], code[i, 1], code[i, 2]
        if op <= NUMBER:
            continue
        above, value, a, b = adjoints[i], registers[i], registers[left], registers[right]
        by_a, by_b = adjoints[left], adjoints[right]
        if op == ADD:
            for j in range(n):
                by_a[j] = above[j]
            for j in range(n):
                by_b[j] = above[j]
        elif op == MUL:
            for j in range(n):
                by_a[j] = above[j] * b[j]
            for j in range(n):
                by_b[j] = above[j] * a[j]
        elif op == SQUARE:
            for j in range(n):
                by_a[j] = 2.0 * above[j] * a[j]
        elif op == INVERSE:
            for j in range(n):
                by_a[j] = -above[j] * value[j] * value[j]
        elif op == MIN or op == MAX:
            for j in range(n):
                by_a[j] = above[j] if value[j] == a[j] else 0.0
                by_b[j] = above[j] - by_a[j]
        elif op == WHEN:
            for j in range(n):
                by_a[j] = 0.0
                by_b[j] = above[j] if a[j] > 0 else 0.0
            _clear_undefined(code, right, left, registers)
        else:
            _slopes(op, a, b, value, by_a)
            for j in range(n):
                by_a[j] *= above[j]
            if op == POW and code[right, 0] != NUMBER:
                elementary.log(a, by_b)
                for j in range(n):
                    by_b[j] = above[j] * value[j] * by_b[j] if a[j] != 0 else 0.0


@in_place
def _clear_undefined(code: Array, last: int, condition: int, registers: Array) -> None:
    """Put ½ into the registers of a branch where it is not taken, so that no NaN of it reaches a derivative."""
    for i in range(condition + 1, last + 1):
        for j in range(registers.shape[1]):
            if code[i, 0] != NUMBER and not registers[condition, j] > 0:
                registers[i, j] = 0.5


@in_place
def _whole_powers(a: Array, exponent: int, out: Array) -> None:
    out.fill(1.0)
    for _ in range(abs(exponent)):
        for j in range(len(out)):
            out[j] *= a[j]
    for j in range(len(out) if exponent < 0 else 0):
        out[j] = 1.0 / out[j]


@in_place
def _slopes(op: int, a: Array, b: Array, value: Array, out: Array) -> None:
    """The derivative of a power or a function by `a`, given its `value` there."""
    if op == SIN or op == COS:
        elementary.sin(a, out, op - SIN + 1)
    elif op == WHOLE_POW and len(b):
        _whole_powers(a, int(b[0]) - 1, out)
        for j in range(len(out)):
            out[j] *= b[j]
    elif op == POW or op == SQRT:
        # The slope of a root at zero is infinite; zero keeps one empty state from ending a fit.
        for j in range(len(out)):
            out[j] = (b[j] if op == POW else 0.5) * value[j] / a[j] if a[j] != 0 else 0.0
    elif op == EXP or op == TAN:
        for j in range(len(out)):
            out[j] = value[j] if op == EXP else 1.0 + value[j] * value[j]
    elif op == LOG:
        for j in range(len(out)):
            out[j] = 1.0 / a[j]
    elif op == ASIN or op == ATAN:
        for j in range(len(out)):
            out[j] = 1.0 / (np.sqrt(1.0 - a[j] * a[j]) if op == ASIN else 1.0 + a[j] * a[j])
    elif op == TANH:
        for j in range(len(out)):
            out[j] = 1.0 - value[j] * value[j]
    elif op == ERF:
        for j in range(len(out)):
            out[j] = 2 / np.sqrt(np.pi) * np.exp(-a[j] * a[j])
    else:  # that of a sign is zero
        for j in range(len(out)):
            out[j] = np.copysign(1.0, a[j]) if op == ABS else 0.0


@kernel
def owners(program: Program) -> Array:
    """For each instruction, the index of the expression that it belongs to."""
    owner = np.empty(len(program.code), np.int64)
    k = 0
    for i in range(len(owner)):
        owner[i] = k
        k += i == program.outputs[k]
    return owner
