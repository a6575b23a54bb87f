"""Expressions as nested lists of names and numbers. Stored models depend on this format."""

from typing import Any

from skodesr._expressions.operators import ALL_NAMES, CONSTANT, HOLE, NUMBER, PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr

_LEAVES = {VARIABLE: "variable", CONSTANT: "constant", NUMBER: "number", PARAMETER: "parameter"}
_NAMES = ALL_NAMES | _LEAVES
_CODES = {name: op for op, name in _NAMES.items()}


def to_plain(expr: Expr) -> list[Any]:
    if expr.op >= HOLE:
        return ["hole", expr.op - HOLE, *map(to_plain, expr.args)]
    return [_NAMES[expr.op], *(map(to_plain, expr.args) if expr.args else [expr.value])]


def from_plain(plain: list[Any]) -> Expr:
    if plain[0] == "hole":
        return Expr(HOLE + plain[1], tuple(map(from_plain, plain[2:])))
    op = _CODES[plain[0]]
    return Expr(op, (), plain[1]) if op in _LEAVES else Expr(op, tuple(map(from_plain, plain[1:])))
