"""Expressions as nested lists of names and numbers. Stored models depend on this format."""

from typing import Any

from skodesr._expressions.operators import CONSTANT, NAMES, NUMBER, VARIABLE
from skodesr._expressions.tree import Expr

_LEAVES = {VARIABLE: "variable", CONSTANT: "constant", NUMBER: "number"}
_CODES = {name: op for op, name in (NAMES | _LEAVES).items()}


def to_plain(expr: Expr) -> list[Any]:
    return [NAMES[expr.op], *map(to_plain, expr.args)] if expr.args else [_LEAVES[expr.op], expr.value]


def from_plain(plain: list[Any]) -> Expr:
    op = _CODES[plain[0]]
    return Expr(op, (), plain[1]) if op in _LEAVES else Expr(op, tuple(map(from_plain, plain[1:])))
