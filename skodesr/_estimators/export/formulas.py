"""An expression as infix text, operation for operation as `predict` computes it.

SymPy's printers are not used, since SymPy simplifies, and so changes where a formula is undefined.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from skodesr._expressions.conditions import negation
from skodesr._expressions.operators import ADD, MAX, MIN, MUL, NAMES, PARAMETER, POW, SIGN, VARIABLE, WHEN
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    add,
    as_power,
    factors_of,
    is_whole,
    mul,
    number,
    power,
    split,
    terms_of,
)

# A whole exponent from this size on is written as a general power.
_LARGE_EXPONENT = 64


class Printer(NamedTuple):
    """Writes expressions in the syntax of one language."""

    # Templates by the name of an operator, and for "sqrt" and a "whole" power. An operator that has none is a
    # function of its own name. There are also "nan", "and", "or" and "where". The last takes a condition, the two
    # branches, and a number that is NaN if the condition is undefined.
    calls: Mapping[str, str]
    variables: Sequence[str]
    parameters: Sequence[str]
    times: str = "*"
    over: str = "/"

    def text(self, expr: Expr) -> str:
        if expr.op == VARIABLE:
            return self.variables[int(expr.value)]
        if expr.op == PARAMETER:
            return self.parameters[int(expr.value)]
        if expr.is_scalar:
            return self._call("nan") if math.isnan(expr.value) else repr(float(expr.value))
        if expr.op == WHEN:
            return self._where(expr.args[0], expr.args[1], ZERO)
        if expr.op == ADD:
            return self._sum(expr)
        if expr.op == MUL or _is_divisor(expr):
            return self._product(expr)
        if expr.op == POW:
            return self._power(expr)
        arguments = [self.text(argument) for argument in expr.args]
        return self._call(NAMES[expr.op], *arguments)

    def _call(self, name: str, *arguments: str) -> str:
        if name in self.calls:
            return self.calls[name].format(*arguments)
        return f"{name}({', '.join(arguments)})"

    def _operand(self, expr: Expr) -> str:
        """Return the text of a factor or a base, in brackets if it needs them."""
        text = self.text(expr)
        if expr.op in (ADD, MUL) or _is_divisor(expr) or text.startswith("-"):
            return f"({text})"
        return text

    def _sum(self, expr: Expr) -> str:
        text, *terms = self._terms(expr)
        for term in terms:
            if term.startswith("-"):
                text += f" - {term[1:]}"
            else:
                text += f" + {term}"
        return text

    def _terms(self, expr: Expr) -> list[str]:
        """Return the text of each term of a sum. Two terms with opposite conditions are one conditional."""
        texts = []
        terms = list(expr.args)
        while terms:
            term = terms.pop(0)
            other = _other_branch(term, terms)
            if other is None:
                texts.append(self.text(term))
                continue
            terms.remove(other)
            # The strict one of the two conditions is the shorter.
            strict, opposite = sorted([term, other], key=lambda case: len(case.args[0].form))
            condition, if_true = strict.args
            texts.append(self._where(condition, if_true, opposite.args[1]))
        return texts

    def _where(self, condition: Expr, if_true: Expr, if_false: Expr) -> str:
        compared = " + ".join(self._operand(difference) for difference in _differences(condition))
        return self._call(
            "where", self._condition(condition), self.text(if_true), self.text(if_false), compared
        )

    def _condition(self, condition: Expr) -> str:
        if condition.op in (MIN, MAX):
            parts = [self._condition(part) for part in condition.args]
            return self._call("and" if condition.op == MIN else "or", *parts)
        difference, is_above = _comparison(condition)
        high, low = _sides(difference)
        if high.is_scalar:
            return f"{self.text(low)} {'<' if is_above else '>='} {self.text(high)}"
        return f"{self.text(high)} {'>' if is_above else '<='} {self.text(low)}"

    def _product(self, expr: Expr) -> str:
        coefficient, body = split(expr)
        above = []
        below = []
        for factor in factors_of(body):
            if _is_divisor(factor):
                base, exponent = factor.args
                below.append(self._operand(power(base, -exponent.value)))
            else:
                above.append(self._operand(factor))
        size = abs(float(coefficient.value))
        if size != 1 or not above:
            above.insert(0, repr(size))
        sign = "-" if coefficient.value < 0 else ""
        numerator = self.times.join(above)
        return sign + self.over.join([numerator, *below])

    def _power(self, expr: Expr) -> str:
        base, exponent = expr.args
        if exponent.form == "0.5":
            return self._call("sqrt", self.text(base))
        is_small_whole = is_whole(exponent) and abs(exponent.value) < _LARGE_EXPONENT
        if is_small_whole and "whole" in self.calls:
            return self._call("whole", self._operand(base), str(int(exponent.value)))
        return self._call("pow", self.text(base), self.text(exponent))


def _other_branch(term: Expr, others: Sequence[Expr]) -> Expr | None:
    """Return the one among the `others` that holds wherever a conditional term does not."""
    if term.op != WHEN:
        return None
    opposite = negation(term.args[0]).form
    for other in others:
        if other.op == WHEN and other.args[0].form == opposite:
            return other
    return None


def _comparison(condition: Expr) -> tuple[Expr, bool]:
    """Return the difference that a single comparison tests, and whether it holds above 0, and not up to 0."""
    if condition.op == SIGN:
        return condition.args[0], True
    opposite = negation(condition)
    if opposite.op == SIGN:
        return opposite.args[0], False
    return condition, True


def _differences(condition: Expr) -> list[Expr]:
    """Return the difference of each comparison in a condition."""
    if condition.op in (MIN, MAX):
        return [difference for part in condition.args for difference in _differences(part)]
    difference, _ = _comparison(condition)
    return [difference]


def _sides(difference: Expr) -> tuple[Expr, Expr]:
    """Return a difference as a and b of a - b. A longer sum stays whole, since another order would round otherwise."""
    terms = terms_of(difference)
    if len(terms) > 2:
        return difference, ZERO
    high = [term for term in terms if split(term)[0].value > 0]
    low = [mul(number(-1), term) for term in terms if term not in high]
    return add(*high), add(*low)


def _is_divisor(expr: Expr) -> bool:
    """Return whether an expression is a power with a negative whole exponent."""
    _, exponent = as_power(expr)
    return is_whole(exponent) and exponent.value < 0
