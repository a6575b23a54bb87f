"""Equations as directed acyclic graphs: variables are the sources, and the output is the sink.

A graph is an array `(MAX_NODES, 3)` of kind, first operand and second operand, in topological order.
Operands below `MAX_VARIABLES` are variables, and `MAX_VARIABLES + k` is row `k`. A repeated part is one
node. Rows after the output are filled with `NONE`.
"""

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._expressions import operators as ops
from skodesr._expressions.tree import (
    Expr,
    add,
    build,
    factors_of,
    is_whole,
    mul,
    number,
    power,
    split,
    terms_of,
    variable,
)

KINDS = ("add", "mul", "sub", "div", "pow", "sqrt", "log", "exp", "sin", "cos", "tan", "asin", "output")
ADD, MUL, SUB, DIV, POW, SQRT = range(6)
OUTPUT = len(KINDS) - 1
MAX_VARIABLES = 5
MAX_NODES = 11
NONE = MAX_VARIABLES + MAX_NODES - 1  # the output's place, which is never an operand
# The engine's operation for each kind. A difference and a ratio first negate or invert the second operand.
_OPS = np.array(
    [
        ops.ADD,
        ops.MUL,
        ops.ADD,
        ops.MUL,
        ops.POW,
        ops.SQRT,
        ops.LOG,
        ops.EXP,
        ops.SIN,
        ops.COS,
        ops.TAN,
        ops.ASIN,
    ]
)
_KIND_OF_FUNCTION = {int(op): kind for kind, op in enumerate(_OPS) if kind > SQRT}


def to_equation(graph: Array, variables: list[int] | None = None) -> Expr:
    """The equation of a valid graph. Source `i` becomes variable `variables[i]`."""
    nodes = [variable(variables[i] if variables and i < len(variables) else i) for i in range(MAX_VARIABLES)]
    for kind, first, second in graph.tolist():
        a = nodes[first]
        if kind == OUTPUT:
            return a
        if kind == SUB:
            nodes.append(add(a, mul(number(-1), nodes[second])))
        elif kind == DIV:
            nodes.append(mul(a, power(nodes[second], -1)))
        elif kind == SQRT:
            nodes.append(power(a, 0.5))
        else:
            nodes.append(build(int(_OPS[kind]), (a, nodes[second]) if kind < SQRT else (a,)))
    raise ValueError("The graph has no output.")


def from_equation(equation: Expr) -> Array:
    """A graph with the same values. Raises ValueError if that takes constants, or too many nodes."""
    rows: dict[tuple[int, int, int], int] = {}

    def node(kind: int, first: int, second: int = NONE) -> int:
        if len(rows) >= MAX_NODES and (kind, first, second) not in rows:
            raise ValueError(f"{equation} needs more than {MAX_NODES} nodes.")
        return rows.setdefault((kind, first, second), MAX_VARIABLES + len(rows))

    def repeat(kind: int, operand: int, times: float) -> int:
        """`operand` joined to itself, by doubling."""
        if times == 1:
            return operand
        half = repeat(kind, operand, times // 2)
        return node(kind, node(kind, half, half), operand) if times % 2 else node(kind, half, half)

    def chain(parts: list[tuple[int, bool]], kind: int, inverse: int) -> int:
        """Join operands by `kind`, and the flagged ones by its `inverse`."""
        parts = sorted(parts, key=lambda part: part[1])
        total = node(inverse, 0, 0) if not parts or parts[0][1] else parts.pop(0)[0]  # x - x is 0, x / x is 1
        for operand, inverted in parts:
            total = node(inverse if inverted else kind, total, operand)
        return total

    def factor(expr: Expr) -> tuple[int, bool]:
        if expr.op == ops.POW and expr.args[1].op == ops.NUMBER and (64 * expr.args[1].value).is_integer():
            base, exponent = visit(expr.args[0]), abs(expr.args[1].value)
            while not exponent.is_integer():
                base, exponent = node(SQRT, base), 2 * exponent
            return repeat(MUL, base, exponent), expr.args[1].value < 0
        if expr.op == ops.POW:
            return node(POW, visit(expr.args[0]), visit(expr.args[1])), False
        if expr.op in _KIND_OF_FUNCTION:
            return node(_KIND_OF_FUNCTION[expr.op], visit(expr.args[0])), False
        if expr.op == ops.VARIABLE and expr.value < MAX_VARIABLES:
            return int(expr.value), False
        if expr.op == ops.ADD:
            return visit(expr), False
        raise ValueError(f"A graph cannot hold {expr}.")

    def term(expr: Expr) -> tuple[int, bool]:
        coefficient, body = split(expr)
        if not is_whole(coefficient):
            raise ValueError(f"A graph cannot hold the constant {coefficient}.")
        product = chain([factor(part) for part in factors_of(body)], MUL, DIV)
        return repeat(ADD, product, abs(coefficient.value)), coefficient.value < 0

    def visit(expr: Expr) -> int:
        return chain([term(summand) for summand in terms_of(expr)], ADD, SUB)

    node(OUTPUT, visit(equation))
    graph = np.full((MAX_NODES, 3), NONE)
    graph[: len(rows)] = list(rows)
    return graph


@kernel
def is_valid(graph: Array, n_variables: int) -> bool:
    """Whether every node has the operands that its kind takes, and leads to the output."""
    used = np.zeros(NONE + 1, np.bool_)
    for k in range(len(graph)):
        kind, first, second = graph[k, 0], graph[k, 1], graph[k, 2]
        if kind > OUTPUT or first == NONE or (second == NONE) != (kind >= SQRT):
            return False
        for operand in (first, second):
            if operand != NONE and (n_variables <= operand < MAX_VARIABLES or operand >= MAX_VARIABLES + k):
                return False
            used[operand] = True
        if kind == OUTPUT:
            return bool(used[MAX_VARIABLES : MAX_VARIABLES + k].sum() == k)
    return False


@kernel
def run_graph(graph: Array, factors: Array, values: Array) -> int:
    """Fill `values` `(NONE + 1, points)`, whose first rows hold the variables. Returns the result's row.

    `factors[k]` multiplies the first operand of node `k`, which is how training data gets constants.
    """
    for k in range(len(graph)):
        kind, factor = graph[k, 0], factors[k]
        if kind == OUTPUT:
            return int(graph[k, 1])
        a, b, out, op = values[graph[k, 1]], values[graph[k, 2]], values[MAX_VARIABLES + k], _OPS[kind]
        for j in range(len(out)):
            second = -b[j] if kind == SUB else 1 / b[j] if kind == DIV else b[j]
            out[j] = ops.apply(op, factor * a[j], second)
    return NONE
