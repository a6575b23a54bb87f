"""libSBML's syntax trees as equation text. Whatever that text cannot say is refused by name."""

import math
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from skodesr._expressions.parsing import DEEPEST_NESTING

TIME = "<time>"  # This stands for SBML's time among the names. No identifier can look like it.
_AVOGADRO = 6.02214179e23  # SBML fixes this value.

# A text needs brackets where it stands in something that binds more tightly.
# A negated product needs none as the first factor of another.
_SUM, _NEGATED, _PRODUCT, _POWER, _ATOM = range(5)

_FUNCTIONS = {
    **{
        name: name + "({0})"
        for name in ("abs", "exp", "ln", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign")
    },
    "arcsin": "asin({0})",
    "arccos": "(pi/2 - asin({0}))",
    "arctan": "atan({0})",
    "sec": "(1/cos({0}))",
    "csc": "(1/sin({0}))",
    "cot": "(1/tan({0}))",
    "log2": "log2({0})",
}
# Each relation is written with its operands a and b, and has an opposite.
_RELATIONS = {
    "lt": ("{0} < {1}", "geq"),
    "leq": ("{0} <= {1}", "gt"),
    "gt": ("{0} > {1}", "leq"),
    "geq": ("{0} >= {1}", "lt"),
    "eq": ("{1} <= {0} <= {1}", "neq"),
    "neq": ("({0} < {1} or {0} > {1})", "eq"),
}
_CONNECTIVES = ("and", "or", "not")


class Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def __str__(self) -> str:
        return self.text

    @classmethod
    def of_number(cls, value: float) -> "Text":
        if not math.isfinite(value):
            raise ValueError(f"the number {value} is not supported.")
        return cls(repr(float(value)).removesuffix(".0"), _NEGATED if value < 0 else _ATOM)

    @classmethod
    def of_formula(cls, text: str) -> "Text":
        return cls(text, _ATOM if re.fullmatch(r"[\w.]+", text) else _SUM)

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def times(self, other: "Text") -> "Text":
        if "1" in (self.text, other.text):
            return other if self.text == "1" else self
        return self._followed_by(f"*{other.within(_PRODUCT)}")

    def over(self, other: "Text") -> "Text":
        if other.text == "1":
            return self
        return self._followed_by(f"/{other.within(_POWER)}")

    def _followed_by(self, factor: str) -> "Text":
        """Return the product that begins with this text, and goes on with a `factor` such as "*x" or "/x"."""
        binding = _NEGATED if self.binding == _NEGATED else _PRODUCT
        return Text(self.within(_NEGATED) + factor, binding)

    def plus(self, other: "Text") -> "Text":
        if "0" in (self.text, other.text):
            return other if self.text == "0" else self
        return Text(f"{self.text} + {other.within(_PRODUCT)}", _SUM)

    def minus(self, other: "Text") -> "Text":
        if self.text == "0":
            return Text(f"-{other.within(_PRODUCT)}", _NEGATED)
        return Text(f"{self.text} - {other.within(_PRODUCT)}", _SUM)

    def to(self, exponent: "Text") -> "Text":
        return Text(f"{self.within(_ATOM)}^{exponent.within(_ATOM)}", _POWER)


ZERO = Text("0")
ONE = Text("1")


def import_libsbml() -> Any:
    try:
        import libsbml
    except ImportError:
        raise ImportError("SBML and PEtab need an extra: pip install 'skodesr[sbml]'") from None
    return libsbml


def translated(node: Any, text_of: Callable[[str], Text]) -> Text:
    """Return a syntax tree as text. `text_of` gives the text of each identifier, and of `TIME`."""
    if node is None:
        raise ValueError("it has no mathematics.")
    return _Translator(text_of).value(node, 0)


def _children(node: Any) -> list[Any]:
    return [node.getChild(k) for k in range(node.getNumChildren())]


class _Translator:
    def __init__(self, text_of: Callable[[str], Text]) -> None:
        self._text_of = text_of
        self._libsbml = import_libsbml()

    def value(self, node: Any, depth: int) -> Text:
        if depth > 4 * DEEPEST_NESTING:
            raise ValueError("it is nested too deeply.")
        libsbml = self._libsbml
        kind = node.getType()
        if node.isNumber():
            return Text.of_number(node.getValue())
        if kind in (libsbml.AST_NAME, libsbml.AST_NAME_TIME):
            return self._text_of(node.getName() if kind == libsbml.AST_NAME else TIME)
        constants = {
            libsbml.AST_CONSTANT_PI: math.pi,
            libsbml.AST_CONSTANT_E: math.e,
            libsbml.AST_NAME_AVOGADRO: _AVOGADRO,
            libsbml.AST_CONSTANT_TRUE: 1,
            libsbml.AST_CONSTANT_FALSE: 0,
        }
        if kind in constants:
            return Text.of_number(constants[kind])
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise ValueError("a delay is not supported.")

        name = node.getOperatorName() if node.isOperator() else node.getName()
        if name in _RELATIONS or name in _CONNECTIVES:
            return Text(f"where({self._condition(node, True, depth)}, 1, 0)")
        if name == "piecewise":
            return self._piecewise(_children(node), depth + 1)
        arguments = [self.value(child, depth + 1) for child in _children(node)]
        return _applied("power" if kind == libsbml.AST_POWER else name, arguments)

    def _piecewise(self, parts: list[Any], depth: int) -> Text:
        """Return the text of values and their conditions in turn. If nothing else applies, the value is 0."""
        text = self.value(parts.pop(), depth) if len(parts) % 2 else ZERO
        for value, condition in reversed(list(zip(parts[::2], parts[1::2], strict=True))):
            text = Text(
                f"where({self._condition(condition, True, depth)}, {self.value(value, depth)}, {text})"
            )
        return text

    def _condition(self, node: Any, is_true: bool, depth: int) -> str:
        """Return the text of a condition, or of its opposite unless it `is_true`."""
        name = node.getName() if node.isLogical() or node.isRelational() else None
        children = _children(node)
        if name == "not":
            return self._condition(children[0], not is_true, depth + 1)
        if name in _CONNECTIVES:
            parts = [self._condition(child, is_true, depth + 1) for child in children]
            is_conjunction = (name == "and") == is_true
            return " and ".join(parts) if is_conjunction else f"({' or '.join(parts)})"
        if name in _RELATIONS:
            operands = [self.value(child, depth + 1) for child in children]
        else:
            # A number counts as true unless it is 0.
            name, operands = "neq", [self.value(node, depth + 1), ZERO]
        pattern, _ = _RELATIONS[name if is_true else _RELATIONS[name][1]]
        parts = [pattern.format(*pair) for pair in pairwise(operands)]
        return " and ".join(parts) if is_true or len(parts) == 1 else f"({' or '.join(parts)})"


def _applied(name: str, arguments: list[Text]) -> Text:
    """Return the text of a function or an operator, by its name in MathML."""
    match name, arguments:
        case "plus", _:
            return reduce(Text.plus, arguments, ZERO)
        case "times", _:
            return reduce(Text.times, arguments, ONE)
        case "minus", [only]:
            return ZERO.minus(only)
        case "minus", [left, right]:
            return left.minus(right)
        case "divide", [left, right]:
            return left.over(right)
        case "power", [base, exponent]:
            return base.to(exponent)
        case "root", [*degree, radicand]:
            is_square = not degree or degree[0].text == "2"
            return Text(f"sqrt({radicand})") if is_square else radicand.to(ONE.over(degree[0]))
        case "log", [*base, argument]:
            is_decimal = not base or base[0].text == "10"
            return (
                Text(f"log10({argument})")
                if is_decimal
                else Text(f"ln({argument})").over(Text(f"ln({base[0]})"))
            )
        case "log_to_base", [argument, *base]:
            return reduce(Text.over, [Text(f"ln({part})") for part in (argument, *base[:1])])
        case "min" | "max", [_, *_]:
            return reduce(lambda left, right: Text(f"{name}({left}, {right})"), arguments)
        case _, [argument] if name in _FUNCTIONS:
            return Text(_FUNCTIONS[name].format(argument))
    raise ValueError(f"the function {name!r} is not supported.")
