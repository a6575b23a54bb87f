"""Expressions for people: SymPy, text and LaTeX. Names stay text, and are never parsed."""

from collections.abc import Sequence
from functools import reduce

import sympy
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.str import StrPrinter

from skodesr._expressions.conditions import Conditional, with_piecewise
from skodesr._expressions.numbers import as_simple
from skodesr._expressions.operators import (
    ADD,
    EXP,
    FUNCTIONS,
    HOLE,
    INCREASE,
    NUMBER,
    OPERATORS,
    PARAMETER,
    VARIABLE,
    WHEN,
)
from skodesr._expressions.tree import Expr, build, factors_of, hole, number, parameter, terms_of, variable

BLANK = "?"  # the name that stands for one constant of a term
_LARGEST_SHIFT = 20.0  # in an exponent, which may become a factor
_STATED_DIGITS = 6  # A number that somebody wrote down keeps so many digits.
_GREEK = greek_letters_set - {"omicron"}  # LaTeX has no command for that one.
_OPS = {operator.symbolic: op for op, operator in OPERATORS.items()}
_REWRITTEN = ("sqrt", "ln", "log10", "log2", "sinh", "cosh")  # in terms of the operators
_LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\n": " ", "\r": " "}
)


def to_sympy(
    expr: Expr, names: Sequence[str], constants: Sequence[str] = (), functions: Sequence[str] = ()
) -> sympy.Expr:
    """With the `names` of the variables, and those of any named `constants` and unknown `functions`."""
    if expr.op == PARAMETER:
        return sympy.Symbol(constants[int(expr.value)])
    if expr.op == VARIABLE:
        return sympy.Symbol(names[int(expr.value)])
    if expr.op == NUMBER and (simple := as_simple(expr.value)):
        return sympy.Rational(simple.ratio if expr.value > 0 else -simple.ratio) * sympy.pi**simple.pi
    if expr.op == NUMBER and abs(expr.value) < 1e6 and (64 * expr.value).is_integer():
        return sympy.Rational(expr.value)
    if expr.is_scalar:
        return sympy.Float(expr.value)
    if expr.op == WHEN or (expr.op == ADD and any(term.op == WHEN for term in expr.args)):
        return with_piecewise(expr, lambda part: to_sympy(part, names, constants, functions))
    if expr.op == INCREASE:
        return sympy.Function("increase")(to_sympy(expr.args[0], names, constants, functions))
    function = sympy.Function(functions[expr.op - HOLE]) if expr.op >= HOLE else OPERATORS[expr.op].symbolic
    args = [to_sympy(arg, names, constants, functions) for arg in expr.args]
    if expr.op == EXP and args[0].is_Add and abs(args[0].as_coeff_Add()[0]) > _LARGEST_SHIFT:
        # SymPy would turn exp(k*(t - 2005)) into a factor beyond the range of floats, times exp(k*t).
        terms = [
            [to_sympy(f, names, constants, functions) for f in factors_of(t)] for t in terms_of(expr.args[0])
        ]
        return sympy.exp(sympy.Add(*[sympy.Mul(*term, evaluate=False) for term in terms]), evaluate=False)
    if "exp(" in expr.form and any(map(_is_held, args)):
        return function(*args, evaluate=False)
    return function(*args)


def _is_held(expr: sympy.Expr) -> bool:
    return any(
        abs(sympy.expand_mul(e.args[0], deep=False).as_coeff_Add()[0]) > _LARGEST_SHIFT
        for e in expr.atoms(sympy.exp)
    )


def from_sympy(
    expr: sympy.Expr, names: Sequence[str], constants: Sequence[str] = (), functions: Sequence[str] = ()
) -> Expr:
    """The inverse of `to_sympy`, with every number fixed."""
    if expr.is_Symbol and expr.name in names:
        return variable(list(names).index(expr.name))
    if expr.is_Symbol:
        return parameter(list(constants).index(expr.name))
    if expr.is_number:
        return number(float(expr))
    if expr.func in (sympy.sinh, sympy.cosh):
        return from_sympy(expr.rewrite(sympy.exp, deep=False), names, constants, functions)
    args = [from_sympy(arg, names, constants, functions) for arg in expr.args]
    if isinstance(expr, Conditional):
        return expr.built(*args)
    if isinstance(expr, AppliedUndef):
        return hole(list(functions).index(expr.name), args)
    if expr.func not in _OPS:
        raise ValueError(
            f"{expr.func.__name__} is not among the functions {[*FUNCTIONS.values(), *_REWRITTEN]}."
        )
    op = _OPS[expr.func]
    if OPERATORS[op].arity == 2:  # SymPy's Min and Max take more
        return reduce(lambda a, b: build(op, (a, b)), args)
    return build(op, args)


def quoted(name: str) -> str:
    """A name as it stands in an equation: in backticks, unless it is one word."""
    return name if name.isidentifier() or name == BLANK else f"`{name}`"


def latex_name(name: str) -> str:
    if name in _GREEK:
        return "\\" + name
    if name.isascii() and name.isalnum() and name[0].isalpha() and (len(name) == 1 or name[1:].isdigit()):
        return name if len(name) == 1 else f"{name[0]}_{{{name[1:]}}}"
    return rf"\text{{{name.translate(_LATEX_ESCAPES)}}}"


def _is_stated(value: float, digits: int) -> bool:
    """Return whether a number ends soon after so many digits, as 273.15 does. No fit gave it, so it is not rounded."""
    return float(f"{value:.{_STATED_DIGITS}g}") == value != float(f"{value:.{digits}g}")


class _TextPrinter(StrPrinter):
    def __init__(self, digits: int | None) -> None:
        super().__init__()
        self.digits = digits

    def _print_Float(self, value: sympy.Float) -> str:
        if self.digits is None or _is_stated(float(value), self.digits):
            return f"{float(value):.{_STATED_DIGITS}g}"
        return f"{float(value):#.{self.digits}g}".rstrip(".")

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return quoted(symbol.name)

    def _print_Piecewise(self, cases: sympy.Piecewise) -> str:
        *others, (last, _) = cases.args
        text: str = self._print(last)
        for value, condition in reversed(others):
            text = f"where({self._print(condition)}, {self._print(value)}, {text})"
        return text

    def _print_And(self, both: sympy.And) -> str:
        parts = [
            f"({self._print(part)})" if isinstance(part, sympy.Or) else self._print(part)
            for part in both.args
        ]
        return " and ".join(parts)

    def _print_Or(self, either: sympy.Or) -> str:
        return " or ".join(map(self._print, either.args))


def to_text(equation: sympy.Expr, digits: int | None = 4) -> str:
    """With constants to `digits` significant digits, however small they are. With None, they are fixed numbers."""
    return str(_TextPrinter(digits).doprint(equation))


class _LatexPrinter(LatexPrinter):
    def __init__(self, names: dict[sympy.Symbol, str], digits: int) -> None:
        super().__init__({"symbol_names": names, "mul_symbol": r"\,"})
        self.digits = digits

    def _print_Float(self, value: sympy.Float) -> str:
        digits = _STATED_DIGITS if _is_stated(float(value), self.digits) else self.digits
        return latex_number(f"{float(value):.{digits}g}")


def latex_number(text: str) -> str:
    """Return the text of a number as LaTeX, with no digit added."""
    mantissa, _, exponent = text.partition("e")
    return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa


def to_latex(equation: sympy.Expr, digits: int = 4) -> str:
    names = {symbol: latex_name(symbol.name) for symbol in equation.free_symbols}
    return str(_LatexPrinter(names, digits).doprint(equation))
