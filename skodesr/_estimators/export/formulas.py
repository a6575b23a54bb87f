"""An expression as infix text, operation for operation as `predict` computes it.

SymPy's printers are not used, since SymPy simplifies, and so changes where a formula is undefined.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from skodesr._expressions.operators import ADD, MUL, NAMES, PARAMETER, POW, VARIABLE
from skodesr._expressions.tree import Expr, as_power, factors_of, is_whole, power, split

# A whole exponent from this size on is written as a general power.
_LARGE_EXPONENT = 64


class Printer(NamedTuple):
    """Writes expressions in the syntax of one language."""

    # Templates by the name of an operator, and for "sqrt" and a "whole" power. An operator that has none is a
    # function of its own name.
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
            return repr(float(expr.value))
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
        text, *terms = [self.text(term) for term in expr.args]
        for term in terms:
            if term.startswith("-"):
                text += f" - {term[1:]}"
            else:
                text += f" + {term}"
        return text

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


def _is_divisor(expr: Expr) -> bool:
    """Return whether an expression is a power with a negative whole exponent."""
    _, exponent = as_power(expr)
    return is_whole(exponent) and exponent.value < 0
