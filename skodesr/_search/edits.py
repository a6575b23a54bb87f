"""Small changes to an expression tree that need no look at the data."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations

from skodesr._expressions.operators import (
    ADD,
    ASIN,
    ATAN,
    CONSTANT,
    COS,
    ERF,
    EXP,
    FUNCTIONS,
    LOG,
    MUL,
    NUMBER,
    POW,
    SIN,
    TAN,
    TANH,
    VARIABLE,
)
from skodesr._expressions.rewriting import expand, tidy, with_small_phases
from skodesr._expressions.tree import (
    Expr,
    add,
    as_power,
    build,
    call,
    constant,
    factors_of,
    is_whole,
    mul,
    number,
    power,
    scaled,
    split,
    terms_of,
    variable,
)
from skodesr._search.dimensions import coincidences
from skodesr._search.prior import Prior

Path = tuple[int, ...]
_WRAPPERS = (EXP, LOG, SIN, COS, TAN, ASIN, TANH, ATAN, ERF)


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


def unsnapped(expr: Expr) -> Expr:
    """With its numbers set free again, but for exponents and signs."""
    if expr.op == NUMBER and abs(expr.value) != 1:
        return constant(expr.value)
    if expr.op == POW and expr.args[1].is_scalar:
        return power(unsnapped(expr.args[0]), expr.args[1])
    return build(expr.op, [unsnapped(arg) for arg in expr.args]) if expr.args else expr


def freed(equation: Expr) -> Expr:
    """With a constant wherever it takes one for a simple number, so that it holds in any units."""
    if not any(coincidences(equation)):
        return equation
    free = loosen(tidy(loosen(with_inner_constants(unsnapped(equation), exponents=False)), pivot=-1))
    return free if free.n_constants > equation.n_constants else equation


def simplifications(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Forms with a part removed, or a constant fixed at a simple value."""
    if equation.op != ADD:
        yield add()
    equation = with_small_phases(equation)  # so that a slow sine is near its argument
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
        yield from node.args[:1] if node.op == POW else node.args
    yield from distributions(node)
    if node.op in (SIN, COS, EXP, TANH, ATAN, ERF):
        natural = _in_natural_units(node.args[0], prior)
        yield call(node.op, natural)
        if node.op in (SIN, COS):
            for argument in (node.args[0], natural):
                without_phase = add(*[term for term in terms_of(argument) if not term.is_scalar])
                yield from (call(SIN, without_phase), call(COS, without_phase))


def distributions(node: Expr) -> Iterator[Expr]:
    """A power of a product as a product of powers, which is the same where the factors are positive."""
    if node.op == POW and node.args[1].is_scalar and node.args[0].op in (MUL, POW):
        pairs = map(as_power, factors_of(node.args[0]))
        yield mul(*[power(base, mul(exponent, node.args[1])) for base, exponent in pairs])


def _in_natural_units(argument: Expr, prior: Prior) -> Expr:
    """Fix at ±1 each coefficient that is near it in the user's units."""
    terms = []
    for term in terms_of(argument):
        coefficient, body = split(term)
        if coefficient.n_constants and body.op == VARIABLE:
            unit = prior.scales[int(body.value)]
            if (
                prior.settings.forms.natural[0]
                < abs(coefficient.value) / unit
                < prior.settings.forms.natural[1]
            ):
                term = scaled(number(math.copysign(unit, coefficient.value)), body)
        terms.append(term)
    return add(*terms)


def variations(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Forms of about the same size: another variable, another exponent, or a number set free."""
    n_variables = len(prior.scales)
    for path, node, inside in sites(equation):
        if node.op == VARIABLE and inside:
            if n_variables <= prior.settings.forms.few_variables:
                yield from (
                    replace(equation, path, variable(i)) for i in range(n_variables) if i != node.value
                )
            yield replace(equation, path, power(node, 2))
        if node.op == VARIABLE:
            yield replace(equation, path, power(node, constant(1.0)))
        elif node.op == POW and node.args[1].op == NUMBER:
            base, exponent = node.args[0], node.args[1].value
            yield replace(equation, path, power(base, exponent + math.copysign(1, exponent)))
            if base.op != VARIABLE:
                yield replace(equation, path, power(base, constant(exponent)))
        elif node.op in (SIN, COS, EXP, TANH, ATAN, ERF):
            argument = loosen(node.args[0])
            yield replace(equation, path, call(node.op, argument))
            if node.op == EXP:  # one that levels off
                yield replace(equation, path, power(add(constant(0.0), power(node, -1)), -1))
            else:
                yield replace(equation, path, call(node.op, add(argument, constant(0.0))))
    terms = terms_of(equation)
    for k, term in enumerate(terms):  # a term takes the place of two, as the factor of one joins the other
        for factor in split(term)[1].args if split(term)[1].op == MUL else (split(term)[1],):
            if factor.n_constants and len(terms) > 1:
                yield add(term, mul(add(*terms[:k], *terms[k + 1 :]), factor))


def rewrappings(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Forms with a function put around a node, or put in the place of another."""
    wrappers = [op for op in _WRAPPERS if FUNCTIONS[op] in prior.operators]
    for path, node, _ in sites(equation):
        coefficient, body = split(node)
        if node.op in FUNCTIONS:
            yield from (replace(equation, path, call(op, node.args[0])) for op in wrappers if op != node.op)
        if not coefficient.n_constants or len(path) > (equation.op == ADD):
            wrapped = [power(node, 0.5), *[call(op, node) for op in wrappers]]
        else:  # a term's own coefficient stays outside
            wrapped = [mul(coefficient, call(op, body)) for op in wrappers] if body.op == MUL else []
        yield from (replace(equation, path, new) for new in wrapped)


def with_inner_constants(equation: Expr, exponents: bool) -> Expr:
    """The same values, with a free factor on each term of each argument, or else with free exponents."""

    def product(term: Expr) -> Expr:
        coefficient, body = split(term)
        factors = []
        for base, exponent in map(as_power, factors_of(body)):
            if base.op == ADD:
                base = add(*map(product, base.args)) if exponents else loosen(add(*map(product, base.args)))
            elif base.args:
                arguments = [add(*map(product, terms_of(arg))) for arg in base.args]
                base = build(base.op, arguments if exponents else [loosen(arg) for arg in arguments])
            if exponents and base.op == VARIABLE and exponent.is_scalar:
                exponent = constant(exponent.value)
            factors.append(power(base, exponent if exponents or exponent.is_scalar else loosen(exponent)))
        return mul(coefficient, *factors)

    return add(*map(product, terms_of(equation)))


def differences(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Forms in which a curve shares its coefficient with a term that it nearly cancels, as in c*(1 - exp(u))."""
    terms = terms_of(equation)
    for j, k in combinations(range(len(terms)), 2):
        (a, first), (b, second) = split(terms[j]), split(terms[k])
        if second.n_constants and abs(a.value + b.value) < prior.settings.forms.cancelling * abs(a.value):
            others = [term for i, term in enumerate(terms) if i not in (j, k)]
            yield add(*others, mul(constant(a.value), add(first, mul(number(-1), second))))


def factorings(equation: Expr) -> Iterator[Expr]:
    """The same values, with what the terms of a sum have in common taken out, or their denominators cleared."""
    for path, node, _ in sites(equation):
        if node.op != ADD:
            continue
        held = [
            {b.form: (b, e.value) for b, e in map(as_power, factors_of(split(term)[1])) if e.op == NUMBER}
            for term in node.args
        ]
        bases = {
            form: base for factors in held for form, (base, _) in factors.items() if not base.n_constants
        }
        exponents = {
            form: [factors[form][1] if form in factors else 0.0 for factors in held] for form in bases
        }
        for extreme in (min, partial(min, key=abs)):
            common = mul(*[power(base, extreme(exponents[form])) for form, base in bases.items()])
            if common.form != "1":
                factored = mul(common, add(*[mul(term, power(common, -1)) for term in node.args]))
                yield replace(equation, path, factored)
