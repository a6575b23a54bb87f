"""How far a form depends on the units of its data, by dimensional analysis.

A dimension is a vector of exponents, one for each variable's unit. A free constant can take any dimension, and so
can what it multiplies. The terms of a sum must agree, and the argument of a function must have none. Wherever no
constant sees to that, the form holds in some units only: exp(-x) and x + 1 each claim that a constant happens to be 1.
"""

from skodesr._expressions.operators import (
    ABS,
    ADD,
    COS,
    LOG,
    MAX,
    MIN,
    MUL,
    NUMBER,
    POW,
    SIGN,
    SIN,
    TAN,
    VARIABLE,
)
from skodesr._expressions.tree import Expr, by_form, split, terms_of

Dimension = frozenset[tuple[int, float]] | None  # the exponent of each variable; None for any
_PLAIN: Dimension = frozenset()
_TARGET: Dimension = frozenset({(-1, 1.0)})
_FITTED = 0.6180339887  # stands for an exponent that is no simple number


@by_form
def coincidences(equation: Expr) -> tuple[int, int]:
    """How many constants the form takes for simple numbers; and how many more it does as angles in radians."""
    claims: set[Dimension] = set()
    angles: set[Dimension] = set()

    def equate(a: Dimension, b: Dimension, into: set[Dimension]) -> None:
        if gap := _product([a, _raised(b, -1)]):
            into.add(_raised(gap, 1 / min(gap)[1]))

    def visit(node: Expr, into: set[Dimension], offset: bool = False) -> Dimension:
        """`offset` says whether a constant term stands beside it, which absorbs the unit of a logarithm."""
        if not node.args:
            return (
                frozenset({(int(node.value), 1.0)})
                if node.op == VARIABLE
                else _PLAIN
                if node.op == NUMBER
                else None
            )
        if node.op == MUL:
            return _product([visit(arg, into, offset and split(node)[1] is arg) for arg in node.args])
        if node.op in (ADD, MIN, MAX):
            offset = any(arg.is_scalar and arg.n_constants for arg in node.args)
            fixed = [own for arg in node.args if (own := visit(arg, into, offset)) is not None]
            for other in fixed[1:]:
                equate(fixed[0], other, into)
            return fixed[0] if fixed else None
        if node.op == POW and node.args[1].is_scalar:
            exponent = node.args[1]
            return _raised(visit(node.args[0], into), exponent.value if exponent.op == NUMBER else _FITTED)
        into = angles if node.op in (SIN, COS, TAN) else into
        inner = [visit(arg, into) for arg in node.args]
        if node.op == ABS:
            return inner[0]
        if node.op != SIGN and not (node.op == LOG and offset):
            for own in inner:
                equate(own, _PLAIN, into)
        return _PLAIN

    if terms_of(equation):
        equate(visit(equation, claims), _TARGET, claims)
    return len(claims), len(angles - claims)


def _raised(dimension: Dimension, exponent: float) -> Dimension:
    return dimension and frozenset((k, round(own * exponent, 6)) for k, own in dimension)


def _product(dimensions: list[Dimension]) -> Dimension:
    total: dict[int, float] = {}
    for dimension in dimensions:
        if dimension is None:
            return None
        for k, own in dimension:
            total[k] = total.get(k, 0.0) + own
    return frozenset((k, round(own, 6)) for k, own in total.items() if abs(own) > 1e-5)
