"""Small changes to an expression tree that need no look at the data."""

import math
from collections.abc import Iterator

from skodesr._expressions.operators import ADD, CONSTANT, COS, EXP, MUL, NUMBER, POW, SIN, VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    Expr,
    add,
    build,
    call,
    constant,
    is_whole,
    mul,
    number,
    power,
    scaled,
    split,
    terms_of,
    variable,
)
from skodesr._search.prior import Prior

Path = tuple[int, ...]


def sites(expr: Expr, path: Path = (), inside: bool = False) -> Iterator[tuple[Path, Expr, bool]]:
    """Each node that is not a scalar: its path, itself, and whether it lies within a function or a power."""
    if not expr.is_scalar:
        yield path, expr, inside
        for k, arg in enumerate(expr.args):
            yield from sites(arg, (*path, k), inside or expr.op not in (ADD, MUL))


def replace(expr: Expr, path: Path, new: Expr) -> Expr:
    if not path:
        return new
    args = list(expr.args)
    args[path[0]] = replace(args[path[0]], path[1:], new)
    return build(expr.op, args)


def loosen(equation: Expr) -> Expr:
    """Make the coefficient of every term free."""
    pairs = [split(term) for term in terms_of(equation)]
    if all(coefficient.n_constants for coefficient, _ in pairs):
        return equation
    return add(*[scaled(constant(coefficient.value), body) for coefficient, body in pairs])


def simplifications(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Forms with a part removed, or a constant fixed at a simple value."""
    if equation.op != ADD:
        yield add()
    for path, node, _ in sites(equation):
        for simpler in _simpler_nodes(node, prior):
            yield replace(equation, path, simpler)
    yield expand(equation)


def _simpler_nodes(node: Expr, prior: Prior) -> Iterator[Expr]:
    if node.op in (ADD, MUL):
        for k, arg in enumerate(node.args):
            if node.op == ADD or not arg.is_scalar:
                yield build(node.op, node.args[:k] + node.args[k + 1 :])
    elif node.op == POW and node.args[1].op == CONSTANT and math.isfinite(value := node.args[1].value):
        for simple in sorted({math.floor(value), math.ceil(value), round(2 * value) / 2}):
            if abs(simple) <= 8:
                yield power(node.args[0], simple)
    elif node.op == POW and is_whole(node.args[1]):
        yield power(node.args[0], node.args[1].value - math.copysign(1, node.args[1].value))
    elif node.op != VARIABLE:
        yield node.args[0]
    if node.op in (SIN, COS, EXP):
        natural = _in_natural_units(node.args[0], prior)
        yield call(node.op, natural)
        if node.op != EXP:
            for argument in (node.args[0], natural):
                without_phase = add(*[term for term in terms_of(argument) if not term.is_scalar])
                yield from (call(SIN, without_phase), call(COS, without_phase))


def _in_natural_units(argument: Expr, prior: Prior) -> Expr:
    """Fix at ±1 each coefficient that is near it in the user's units."""
    terms = []
    for term in terms_of(argument):
        coefficient, body = split(term)
        if coefficient.n_constants and body.op == VARIABLE:
            unit = prior.units[int(body.value)]
            if 0.6 < abs(coefficient.value) / unit < 1.6:
                term = scaled(number(math.copysign(unit, coefficient.value)), body)
        terms.append(term)
    return add(*terms)


def variations(equation: Expr, n_variables: int) -> Iterator[Expr]:
    """Forms of about the same size: another variable, another exponent, or a number set free."""
    for path, node, inside in sites(equation):
        if node.op == VARIABLE and inside:
            if n_variables <= 4:
                yield from (replace(equation, path, variable(i)) for i in range(n_variables) if i != node.value)
            yield replace(equation, path, power(node, 2))
        if node.op == VARIABLE:
            yield replace(equation, path, power(node, constant(1.0)))
        elif node.op == POW and node.args[1].op == NUMBER:
            base, exponent = node.args[0], node.args[1].value
            yield replace(equation, path, power(base, exponent + math.copysign(1, exponent)))
            if base.op != VARIABLE:
                yield replace(equation, path, power(base, constant(exponent)))
        elif node.op in (SIN, COS, EXP):
            argument = loosen(node.args[0])
            yield replace(equation, path, call(node.op, argument))
            if node.op != EXP:
                yield replace(equation, path, call(node.op, add(argument, constant(0.0))))
    terms = terms_of(equation)
    for k, term in enumerate(terms):  # a term takes the place of two, as the factor of one joins the other
        for factor in split(term)[1].args if split(term)[1].op == MUL else (split(term)[1],):
            if factor.n_constants and len(terms) > 1:
                yield add(term, mul(add(*terms[:k], *terms[k + 1 :]), factor))
