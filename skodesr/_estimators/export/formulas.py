"""An expression as infix text, operation for operation as `predict` computes it.

SymPy's printers are not used, since SymPy simplifies, and so changes where a formula is undefined.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from skodesr._expressions.operators import ADD, MUL, NAMES, PARAMETER, POW, VARIABLE
from skodesr._expressions.tree import Expr, as_power, factors_of, is_whole, power, split


class Printer(NamedTuple):
    """`calls` are templates by the name of an operator, and for "sqrt" and the "whole" power.

    Any other operator is a function of its own name.
    """

    calls: Mapping[str, str]
    variables: Sequence[str]
    parameters: Sequence[str]
    times: str = "*"
    over: str = "/"

    def text(self, expr: Expr) -> str:
        if expr.op in (VARIABLE, PARAMETER):
            return (self.variables if expr.op == VARIABLE else self.parameters)[int(expr.value)]
        if expr.is_scalar:
            return repr(float(expr.value))
        if expr.op == ADD:
            first, *others = map(self.text, expr.args)
            return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in others)
        if expr.op == MUL or _is_divisor(expr):
            return self._product(expr)
        if expr.op != POW:
            return self._call(NAMES[expr.op], *map(self.text, expr.args))
        base, exponent = expr.args
        if exponent.form == "0.5":
            return self._call("sqrt", self.text(base))
        if is_whole(exponent) and abs(exponent.value) < 64 and "whole" in self.calls:
            return self._call("whole", self._operand(base), str(int(exponent.value)))
        return self._call("pow", self.text(base), self.text(exponent))

    def _call(self, name: str, *arguments: str) -> str:
        template = self.calls.get(name)
        return f"{name}({', '.join(arguments)})" if template is None else template.format(*arguments)

    def _operand(self, expr: Expr) -> str:
        text = self.text(expr)
        return f"({text})" if expr.op in (ADD, MUL) or _is_divisor(expr) or text[0] == "-" else text

    def _product(self, expr: Expr) -> str:
        coefficient, body = split(expr)
        above = [self._operand(factor) for factor in factors_of(body) if not _is_divisor(factor)]
        below = [
            self._operand(power(f.args[0], -f.args[1].value)) for f in factors_of(body) if _is_divisor(f)
        ]
        if abs(coefficient.value) != 1 or not above:
            above.insert(0, repr(abs(float(coefficient.value))))
        return ("-" if coefficient.value < 0 else "") + self.over.join([self.times.join(above), *below])


def _is_divisor(expr: Expr) -> bool:
    exponent = as_power(expr)[1]
    return is_whole(exponent) and exponent.value < 0
