"""A restricted parser for equation text. It knows numbers, given names, arithmetic and a few functions.

SymPy's own parsers evaluate their input as Python, so users' text never reaches them.
"""

import math
import re
from collections.abc import Collection, Sequence
from functools import reduce

import sympy

from skodesr._expressions.conditions import AtMost, Below, Both, Either, Where

LONGEST_TEXT = 20_000
DEEPEST_NESTING = 50
_LARGEST_EXPONENT = 1000

_NAMES = "exp log sqrt sin cos tan cot sec csc asin acos atan acot sinh cosh tanh coth asinh acosh atanh"
_NAMES += " erf Abs sign"
_FUNCTIONS = {name: getattr(sympy, name) for name in _NAMES.split()}
_FUNCTIONS |= {"abs": sympy.Abs, "arcsin": sympy.asin, "arccos": sympy.acos, "arctan": sympy.atan}
_FUNCTIONS |= {"ln": sympy.log, "log10": lambda x: sympy.log(x, 10), "log2": lambda x: sympy.log(x, 2)}
_PAIR_FUNCTIONS = {"Max": sympy.Max, "Min": sympy.Min, "max": sympy.Max, "min": sympy.Min}
RESERVED = frozenset({*_FUNCTIONS, *_PAIR_FUNCTIONS, "where"})
_COMPARISONS = ("<", "<=", ">", ">=")
_MOST_PAIR_FUNCTIONS = 12  # SymPy compares their arguments, which is slow
_MOST_COMPARISONS = 50
_MOST_LISTED = 40  # A message lists so many of the names.
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|\w+|`[^`]*`|\*\*|[<>=!]=|\S")


def parse(
    text: str,
    names: Sequence[str],
    euler: bool = False,
    functions: Collection[str] = (),
    most: int = LONGEST_TEXT,
) -> sympy.Expr:
    """`text` over plain symbols called `names`, which backticks may quote, and unknown `functions`.

    With `euler`, E is 2.718... Text with more than `most` numbers and names is refused unread.
    """
    if not isinstance(text, str):
        raise TypeError(f"An equation must be text, such as '0.1*x', not {text!r}.")
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"The equation text has {len(text)} characters, and the limit is {LONGEST_TEXT}.")
    parser = _Parser(text, names, {"pi": sympy.pi} | ({"E": sympy.E} if euler else {}), functions)
    if sum(token not in "+-**/^()," for token in parser.tokens) > most:
        raise parser.error(f"it has more than {most} parts, which is the limit")
    if sum(token in _PAIR_FUNCTIONS for token in parser.tokens if token not in names) > _MOST_PAIR_FUNCTIONS:
        raise parser.error(f"it has min and max more than {_MOST_PAIR_FUNCTIONS} times, which is the limit")
    if sum(token in _COMPARISONS for token in parser.tokens) > _MOST_COMPARISONS:
        raise parser.error(f"it has more than {_MOST_COMPARISONS} comparisons, which is the limit")
    expr = parser.sum()
    parser.expect("")
    return expr


def names_in(text: str) -> set[str]:
    """All that `text` could be naming, whether or not it can be read. A column's whole name needs no backticks."""
    return {text, *(token.strip("`") for token in _TOKEN.findall(text))}


class _Parser:
    """Recursive descent, with Python's precedence. `^` is a power too."""

    def __init__(
        self, text: str, names: Sequence[str], constants: dict[str, sympy.Expr], functions: Collection[str]
    ) -> None:
        self.text, self.names, self.constants, self.depth = text, names, constants, 0
        self.functions = functions
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def error(self, cause: str) -> ValueError:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        return ValueError(f"Cannot read {shown!r}: {cause}.")

    def listed_names(self) -> str:
        more = len(self.names) - _MOST_LISTED
        return f"{list(self.names[:_MOST_LISTED])}" + (f" and {more} more" if more > 0 else "")

    def take(self, *options: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in options else None

    def expect(self, token: str) -> None:
        if self.take(token) is None:
            if self.tokens[-1] in _COMPARISONS:
                raise self.error("a comparison belongs at the beginning of where(a < b, x, y)")
            found, wanted = (repr(t) if t else "the end" for t in (self.tokens[-1], token))
            raise self.error(f"expected an operator or {wanted}, but found {found}")

    def sum(self) -> sympy.Expr:
        terms = [self.product()]
        while sign := self.take("+", "-"):
            terms.append(self.product() if sign == "+" else -self.product())
        return sympy.Add(*terms)

    def product(self) -> sympy.Expr:
        factors = [self.signed()]
        while operator := self.take("*", "/"):
            factors.append(self.signed() if operator == "*" else self.finite(1 / self.signed()))
        return self.finite(sympy.Mul(*factors))

    def descend(self) -> None:
        self.depth += 1
        if self.depth > DEEPEST_NESTING:
            raise self.error(f"it is nested more than {DEEPEST_NESTING} deep, which is the limit")

    def signed(self) -> sympy.Expr:
        self.descend()
        sign = self.take("+", "-")
        expr = self.power() if sign is None else self.signed() if sign == "+" else -self.signed()
        self.depth -= 1
        return self.finite(expr)

    def finite(self, expr: sympy.Expr) -> sympy.Expr:
        """SymPy computes with numbers of any size, so a short tower of them would never finish."""
        for part in (expr.as_coeff_Mul()[0], *[f for f in sympy.Mul.make_args(expr) if f.is_number]):
            if not (part.is_real and math.isfinite(part)) or (part.is_Rational and part.q > 1e308):
                raise self.error("it holds a value that is not a finite real number")
        return expr

    def power(self) -> sympy.Expr:
        base = self.atom()
        if not self.take("**", "^"):
            return base
        exponent = self.signed()
        if abs(exponent.as_coeff_Add()[0]) > _LARGEST_EXPONENT:
            raise self.error(f"an exponent is beyond {_LARGEST_EXPONENT}")
        return base**exponent

    def atom(self) -> sympy.Expr:
        if self.take("("):
            inner = self.sum()
            self.expect(")")
            return inner
        token = self.tokens.pop()
        if re.match(r"\.?[0-9]", token):
            if not math.isfinite(value := float(token)):
                raise self.error("it holds a value that is not a finite real number")
            return sympy.Integer(token.lstrip("0") or 0) if token.isdigit() else sympy.Float(value)
        if not re.fullmatch(r"\w+|`.*`", token, re.DOTALL):
            raise self.error(f"expected a number or a name, but found {repr(token) if token else 'the end'}")
        if self.take("("):
            return self.call(token)
        if (name := token.strip("`")) in self.names:
            return sympy.Symbol(name)
        if token in self.constants:
            return self.constants[token]
        raise self.error(f"{name!r} is not among the names {self.listed_names()}. Put odd names in backticks")

    def call(self, name: str) -> sympy.Expr:
        if name.strip("`") in self.functions:
            arguments = [self.sum()]
            while self.take(","):
                arguments.append(self.sum())
            self.expect(")")
            return sympy.Function(name.strip("`"))(*arguments)
        if name == "where":
            return self.where()
        if name not in RESERVED:
            raise self.error(f"{name!r} is not a known function")
        arguments = [self.sum()]
        if name in _PAIR_FUNCTIONS:
            self.expect(",")
            arguments.append(self.sum())
        self.expect(")")
        return (_FUNCTIONS | _PAIR_FUNCTIONS)[name](*arguments)

    def where(self) -> sympy.Expr:
        arguments = [self.condition()]
        for _ in range(2):
            self.expect(",")
            arguments.append(self.sum())
        self.expect(")")
        return Where(*arguments)

    def condition(self) -> sympy.Expr:
        either = self.conjunction()
        while self.take("or"):
            either = Either(either, self.conjunction())
        return either

    def conjunction(self) -> sympy.Expr:
        both = self.comparison()
        while self.take("and"):
            both = Both(both, self.comparison())
        return both

    def comparison(self) -> sympy.Expr:
        """A condition in brackets, or a chain such as a < x <= b."""
        if self.opens_condition():
            self.descend()
            self.expect("(")
            inner = self.condition()
            self.expect(")")
            self.depth -= 1
            return inner
        left = self.sum()
        links = []
        while operator := self.take(*_COMPARISONS):
            right = self.sum()
            kind = AtMost if operator.endswith("=") else Below
            links.append(kind(left, right) if operator.startswith("<") else kind(right, left))
            left = right
        if not links:
            raise self.error(f"a condition needs one of {' '.join(_COMPARISONS)}")
        return reduce(Both, links)

    def opens_condition(self) -> bool:
        """Whether a bracket comes next that holds a whole condition, and not a number that is then compared."""
        if self.tokens[-1] != "(":
            return False
        depth = 0
        for place in reversed(range(1, len(self.tokens))):
            depth += (self.tokens[place] == "(") - (self.tokens[place] == ")")
            if depth == 0:
                return self.tokens[place - 1] in (",", ")", "and", "or")
        return False
