"""`where(condition, x, y)` as an expression, and back.

A condition is a number, and holds where that is above 0. So its switches are signs, and are fitted like any other:

    a < b       sign(b - a)                 c and d     min(c, d)
    a <= b      1/2 - sign(a - b)           c or d      max(c, d)

`where(c, x, y)` is then when(c, x) + when(not c, y).
"""

from collections.abc import Callable

import sympy

from skodesr._expressions.operators import ADD, MAX, MIN, SIGN, WHEN
from skodesr._expressions.tree import Expr, add, build, call, mul, number, scaled, split, terms_of, when

_HALF = number(0.5)
_MINUS_ONE = number(-1)

Converter = Callable[[Expr], sympy.Expr]


class Conditional(sympy.Function):
    """A node of parsed text that SymPy leaves as it is. `built` gives its expression from those of its arguments."""

    is_number = False

    @staticmethod
    def built(*args: Expr) -> Expr:
        raise NotImplementedError


class Below(Conditional):
    @staticmethod
    def built(*args: Expr) -> Expr:
        low, high = args
        return call(SIGN, add(high, *map(_negative, terms_of(low))))


class AtMost(Conditional):
    @staticmethod
    def built(*args: Expr) -> Expr:
        return negation(Below.built(*reversed(args)))


class Both(Conditional):
    @staticmethod
    def built(*args: Expr) -> Expr:
        return build(MIN, args)


class Either(Conditional):
    @staticmethod
    def built(*args: Expr) -> Expr:
        return build(MAX, args)


class Where(Conditional):
    @staticmethod
    def built(*args: Expr) -> Expr:
        condition, if_true, if_false = args
        return add(when(condition, if_true), when(negation(condition), if_false))


def _negative(term: Expr) -> Expr:
    return mul(_MINUS_ONE, term)


def negation(condition: Expr) -> Expr:
    """Return the opposite condition, by De Morgan's laws."""
    if condition.op in (MIN, MAX):
        return build(MAX if condition.op == MIN else MIN, [negation(part) for part in condition.args])
    return add(_HALF, *map(_negative, terms_of(condition)))


def with_piecewise(expr: Expr, convert: Converter) -> sympy.Expr:
    """Return a sum in SymPy, with one `Piecewise` for each pair of terms whose conditions are opposite."""
    terms = [convert(term) for term in terms_of(expr) if term.op != WHEN]
    cases = [term.args for term in terms_of(expr) if term.op == WHEN]
    # Of two opposite conditions, the strict one is shown, and it has the shorter form.
    cases.sort(key=lambda case: len(case[0].form))
    while cases:
        condition, if_true = cases.pop(0)
        opposite = negation(condition).form
        place = next((k for k, (other, _) in enumerate(cases) if other.form == opposite), None)
        if_false = sympy.Integer(0) if place is None else convert(cases.pop(place)[1])
        terms.append(sympy.Piecewise((convert(if_true), _relation(condition, convert)), (if_false, True)))
    return sympy.Add(*terms)


def _relation(condition: Expr, convert: Converter) -> sympy.Basic:
    """Return a condition as SymPy's inequalities."""
    if condition.op in (MIN, MAX):
        join = sympy.And if condition.op == MIN else sympy.Or
        return join(*[_relation(part, convert) for part in condition.args])
    if condition.op == ADD and negation(condition).op == SIGN:
        return sympy.Not(_relation(negation(condition), convert))

    difference = condition.args[0] if condition.op == SIGN else condition
    high: list[Expr] = []
    low: list[Expr] = []
    for coefficient, body in map(split, terms_of(difference)):
        size = Expr(coefficient.op, (), abs(coefficient.value))
        side = high if coefficient.value > 0 else low
        side.append(scaled(size, body))
    above, below = convert(add(*high)), convert(add(*low))
    return below < above if above.is_number else above > below
