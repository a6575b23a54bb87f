"""The one expression type, and constructors that keep it in a canonical order.

As in SymPy, a difference is a sum and a ratio is a power. A *constant* is free to be fitted and
carries its present value; a *number* is fixed. A *form* is an expression with its constants blanked.
A model's equations may also hold a *parameter*, which is a named constant, and a *hole*, which is an
unknown function. The constructors treat both as opaque.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from operator import attrgetter
from typing import TypeVar

from skodesr._expressions.operators import (
    ABS,
    ADD,
    ALL_NAMES,
    CONSTANT,
    EXP,
    FUNCTIONS,
    HOLE,
    INCREASE,
    LOG,
    MAX,
    MIN,
    MUL,
    NUMBER,
    PARAMETER,
    POW,
    VARIABLE,
    WHEN,
    apply,
)


class Expr:
    """An immutable expression. Build it with the functions of this module."""

    __slots__ = ("_parts", "args", "form", "is_scalar", "n_constants", "op", "value")

    def __init__(
        self, op: int, args: tuple[Expr, ...] = (), value: float = 0.0, like: Expr | None = None
    ) -> None:
        """`like` is an expression that is known to have the same form."""
        self.op, self.args, self.value, self.is_scalar = op, args, value, op == CONSTANT or op == NUMBER
        self._parts: tuple[Expr, Expr] | None = None  # what `split` gave
        self.form: str
        self.n_constants: int
        if like is not None:
            self.form, self.n_constants = like.form, like.n_constants
        elif op == CONSTANT:
            self.form, self.n_constants = "#", 1
        elif args:
            forms, count = [], 0
            for arg in args:
                forms.append(arg.form)
                count += arg.n_constants
            self.form, self.n_constants = (
                f"{ALL_NAMES.get(op) or f'h{op - HOLE}'}({','.join(forms)})",
                count,
            )
        elif op == PARAMETER:
            self.form, self.n_constants = f"p{int(value)}", 0
        else:
            self.form, self.n_constants = f"x{int(value)}" if op == VARIABLE else f"{value:.12g}", 0

    def __repr__(self) -> str:
        return self.form.replace("#", "{:.6g}").format(*constants_of(self))

    def __reduce__(self) -> tuple[type[Expr], tuple[int, tuple[Expr, ...], float]]:
        return Expr, (self.op, self.args, self.value)


System = tuple[Expr, ...]
T = TypeVar("T")
_new = object.__new__
_CACHED_FORMS = 50_000


def forms_of(system: System) -> tuple[str, ...]:
    return tuple(equation.form for equation in system)


def by_form(function: Callable[[Expr], T]) -> Callable[[Expr], T]:
    """Cache a function that does not depend on the values of constants."""
    known: dict[str, T] = {}

    @wraps(function)
    def cached(expr: Expr) -> T:
        if (result := known.get(expr.form)) is None:
            if len(known) >= _CACHED_FORMS:
                known.clear()
            result = known[expr.form] = function(expr)
        return result

    return cached


def variable(index: int) -> Expr:
    return Expr(VARIABLE, (), index)


def parameter(index: int) -> Expr:
    return Expr(PARAMETER, (), index)


def hole(index: int, arguments: Iterable[Expr]) -> Expr:
    return Expr(HOLE + index, tuple(arguments))


def constant(value: float = 1.0) -> Expr:
    made = _new(Expr)  # a search makes millions, and this takes half the time of the constructor
    made.op, made.args, made.value, made.is_scalar = CONSTANT, (), float(value), True
    made.form, made.n_constants, made._parts = "#", 1, None
    return made


def number(value: float) -> Expr:
    return Expr(NUMBER, (), float(value) + 0.0)  # adding zero removes the sign of -0.0


ZERO, ONE = number(0), number(1)
_FORM = attrgetter("form")


def _fold(op: int, a: Expr, b: Expr = ZERO) -> Expr:
    """One scalar for an operation on scalars. It is free if either of them is."""
    value = (
        a.value + b.value if op == ADD else a.value * b.value if op == MUL else apply(op, a.value, b.value)
    )
    return constant(value) if a.n_constants or b.n_constants else number(value)


def terms_of(expr: Expr) -> tuple[Expr, ...]:
    return expr.args if expr.op == ADD else () if expr.form == "0" else (expr,)


def factors_of(expr: Expr) -> tuple[Expr, ...]:
    return expr.args if expr.op == MUL else () if expr.form == "1" else (expr,)


def split(term: Expr) -> tuple[Expr, Expr]:
    """A term as its scalar coefficient and the rest."""
    if term._parts is not None:
        return term._parts
    if term.op != MUL or not term.args[0].is_scalar:
        return (term, ONE) if term.is_scalar else (ONE, term)
    term._parts = term.args[0], term.args[1] if len(term.args) == 2 else Expr(MUL, term.args[1:])
    return term._parts


def scaled(coefficient: Expr, body: Expr) -> Expr:
    """The inverse of `split`."""
    if body.form == "1":
        return coefficient
    if coefficient.form == "1":
        return body
    term = Expr(MUL, (coefficient, *body.args) if body.op == MUL else (coefficient, body))
    term._parts = coefficient, body
    return term


def add(*summands: Expr) -> Expr:
    """A flat sum, in which like terms are merged."""
    merged: dict[object, tuple[int, str, int, Expr]] = {}  # each term behind its place in the order
    for summand in summands:
        for term in terms_of(summand):
            coefficient, body = split(term)
            key = len(merged) if body.n_constants else body.form
            if key in merged:
                term = scaled(_fold(ADD, split(merged[key][3])[0], coefficient), body)
            merged[key] = len(body.form), body.form, len(merged), term
    terms = [term for _, _, _, term in sorted(merged.values()) if split(term)[0].form != "0"]
    return Expr(ADD, tuple(terms)) if len(terms) > 1 else terms[0] if terms else ZERO


def mul(*multiplicands: Expr) -> Expr:
    """A flat product with one leading scalar, in which powers of one base are merged."""
    coefficient = ONE
    merged: dict[object, Expr] = {}
    for multiplicand in multiplicands:
        for factor in factors_of(multiplicand):
            if factor.is_scalar:
                coefficient = factor if coefficient is ONE else _fold(MUL, coefficient, factor)
                continue
            base, exponent = as_power(factor)
            key = EXP if factor.op == EXP else len(merged) if base.n_constants else base.form
            if key in merged and factor.op == EXP:
                factor = call(EXP, add(merged[key].args[0], factor.args[0]))
            elif key in merged:
                factor = power(base, add(as_power(merged[key])[1], exponent))
            merged[key] = factor
    if coefficient.form == "0":
        return ZERO
    factors = sorted(merged.values(), key=_FORM)
    if any(f.is_scalar or f.op == MUL for f in factors):
        return mul(coefficient, *factors)
    return scaled(
        coefficient, Expr(MUL, tuple(factors)) if len(factors) > 1 else factors[0] if factors else ONE
    )


def as_power(expr: Expr) -> tuple[Expr, Expr]:
    """An expression as a base and an exponent."""
    return (expr.args[0], expr.args[1]) if expr.op == POW else (expr, ONE)


def is_whole(expr: Expr) -> bool:
    return expr.op == NUMBER and expr.value.is_integer()


def power(base: Expr, exponent: Expr | float) -> Expr:
    if not isinstance(exponent, Expr):
        exponent = number(exponent)
    if exponent.form == "1":
        return base
    if exponent.form == "0" or base.form == "1":
        return ONE
    if base.is_scalar and exponent.is_scalar:
        return _fold(POW, base, exponent)
    if base.op == MUL and is_whole(exponent):
        return mul(*[power(factor, exponent) for factor in base.args])
    if base.op == POW and (is_whole(exponent) or not is_whole(base.args[1])):
        return power(base.args[0], mul(base.args[1], exponent))
    if base.op == POW and base.args[1].form == "2" and exponent.form == "0.5":
        return call(ABS, base.args[0])
    if base.op == EXP and exponent.is_scalar:
        return call(EXP, mul(exponent, base.args[0]))
    return Expr(POW, (base, exponent))


def call(op: int, argument: Expr) -> Expr:
    if argument.is_scalar:
        return _fold(op, argument)
    if op == LOG and argument.op == EXP:
        return argument.args[0]
    return Expr(op, (argument,))


def when(condition: Expr, value: Expr) -> Expr:
    """The value where the condition is above 0, and 0 elsewhere, even if the value is undefined there."""
    if condition.is_scalar:
        return value if condition.value > 0 else ZERO
    return ZERO if value.form == "0" else Expr(WHEN, (condition, value))


def build(op: int, args: Sequence[Expr]) -> Expr:
    """Apply any operation through its constructor."""
    if op == ADD:
        return add(*args)
    if op == MUL:
        return mul(*args)
    if op == WHEN:
        return when(*args)
    if op >= INCREASE:  # an increase or a hole
        return Expr(op, tuple(args))
    if op == MIN or op == MAX:
        a, b = sorted(args, key=_FORM)
        return _fold(op, a, b) if a.is_scalar and b.is_scalar else Expr(op, (a, b))
    return power(*args) if op == POW else call(op, args[0])


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first."""
    waiting = [expr]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.args[::-1]


def variables_of(expr: Expr) -> set[int]:
    return set(_variables_of(expr))


@by_form
def _variables_of(expr: Expr) -> frozenset[int]:
    return frozenset(int(node.value) for node in walk(expr) if node.op == VARIABLE)


def parameters_of(expr: Expr) -> set[int]:
    return {int(node.value) for node in walk(expr) if node.op == PARAMETER}


def holes_of(expr: Expr) -> set[int]:
    return {node.op - HOLE for node in walk(expr) if node.op >= HOLE}


def constants_of(expr: Expr) -> list[float]:
    """The values of the constants, from left to right."""
    if expr.op == CONSTANT:
        return [expr.value]
    return [value for arg in expr.args if arg.n_constants for value in constants_of(arg)]


def operators_in(node: Expr) -> tuple[str, ...]:
    """The names, as in `operators=`, of what one node needs beyond sums and products."""
    if node.op != POW:
        return (FUNCTIONS[node.op],) if node.op in FUNCTIONS else ()
    exponent = node.args[1]
    if exponent.op != NUMBER:
        return ("pow",)
    root = () if is_whole(exponent) else ("sqrt",) if (2 * exponent.value).is_integer() else ("pow",)
    return (*root, "div") if exponent.value < 0 else root


def has_inner_constants(expr: Expr) -> bool:
    """Whether some constant is not simply the coefficient of a term."""
    return any(split(term)[1].n_constants for term in terms_of(expr))


def with_constants(expr: Expr, values: Iterator[float]) -> Expr:
    """The same form, with its constants taken from `values`, from left to right."""
    if not expr.n_constants:
        return expr
    if expr.op == CONSTANT:
        return constant(next(values))
    args = [with_constants(arg, values) if arg.n_constants else arg for arg in expr.args]
    return Expr(expr.op, tuple(args), 0.0, expr)


def with_leaves(expr: Expr, leaves: Iterator[Expr | None]) -> Expr:
    """Each constant, from left to right, replaced by the next of `leaves` unless that is None."""
    if expr.op == CONSTANT:
        return next(leaves) or expr
    return build(expr.op, [with_leaves(arg, leaves) for arg in expr.args]) if expr.n_constants else expr


def map_leaves(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    return build(expr.op, [map_leaves(arg, change) for arg in expr.args]) if expr.args else change(expr)


def replaced(expr: Expr, change: Callable[[Expr], Expr | None]) -> Expr:
    """From the outside in and from left to right, with nothing merged or reordered. None leaves a node alone."""
    if (other := change(expr)) is not None:
        return other
    return Expr(expr.op, tuple([replaced(arg, change) for arg in expr.args])) if expr.args else expr


def substitute(expr: Expr, replacements: Sequence[Expr]) -> Expr:
    """Put `replacements[i]` in the place of variable `i`."""
    return map_leaves(expr, lambda leaf: replacements[int(leaf.value)] if leaf.op == VARIABLE else leaf)


def combination(bodies: Iterable[Expr]) -> Expr:
    """The sum of `bodies`, each with a free coefficient."""
    return add(*[mul(constant(), body) for body in bodies])
