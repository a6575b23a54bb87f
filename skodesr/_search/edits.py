"""Small changes to an expression tree that need no look at the data."""

import math
from collections.abc import Iterator
from itertools import combinations

from skodesr._expressions.dimensions import Path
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
    ZERO,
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
from skodesr._search.coincidences import coincidences
from skodesr._search.prior import Prior

_WRAPPERS = (EXP, LOG, SIN, COS, TAN, ASIN, TANH, ATAN, ERF)  # Edits put these around other nodes.
_SCALABLE = (SIN, COS, EXP, TANH, ATAN, ERF)  # Edits change the coefficients in the arguments of these.
_LARGEST_SIMPLE_EXPONENT = 8


def sites(expr: Expr, path: Path = ()) -> Iterator[tuple[Path, Expr]]:
    """Yield the path and the node for each node that is not a scalar, parents first."""
    if expr.is_scalar:
        return
    yield path, expr
    for k, arg in enumerate(expr.args):
        yield from sites(arg, (*path, k))


def replace(expr: Expr, path: Path, new: Expr) -> Expr:
    """Return the expression with `new` in the place of the node at the path."""
    if not path:
        return new
    k = path[0]
    args = list(expr.args)
    args[k] = replace(args[k], path[1:], new)
    return build(expr.op, args)


def is_within_term(equation: Expr, path: Path) -> bool:
    """Return whether the path leads to a part of a term, rather than to a whole term or to the equation."""
    if equation.op == ADD:
        return len(path) > 1
    return len(path) > 0


def _is_within_function(expr: Expr, path: Path) -> bool:
    """Return whether the path leads through a function or a power."""
    for k in path:
        if expr.op not in (ADD, MUL):
            return True
        expr = expr.args[k]
    return False


# Setting numbers free


def loosen(equation: Expr) -> Expr:
    """Return the equation with a free coefficient on every term. It is the same object if it has them already."""
    terms = [split(term) for term in terms_of(equation)]
    if all(coefficient.n_constants for coefficient, _ in terms):
        return equation
    loose = [scaled(constant(coefficient.value), body) for coefficient, body in terms]
    return add(*loose)


def unsnapped(expr: Expr) -> Expr:
    """Return the expression with its numbers set free again, except for exponents and signs."""
    if expr.op == NUMBER and abs(expr.value) != 1:
        return constant(expr.value)
    if not expr.args:
        return expr
    if expr.op == POW:
        base, exponent = expr.args
        if exponent.is_scalar:
            return power(unsnapped(base), exponent)
    return build(expr.op, [unsnapped(arg) for arg in expr.args])


def freed(equation: Expr) -> Expr:
    """Return the equation with a constant wherever it takes one for a simple number, so that it holds in any units."""
    if not any(coincidences(equation)):
        return equation
    free = loosen(_with_free_arguments(unsnapped(equation)))
    free = loosen(tidy(free, pivot=-1))
    if free.n_constants > equation.n_constants:
        return free
    return equation


def with_inner_constants(equation: Expr, exponents: bool) -> Expr:
    """Return an equation of the same values, with free exponents or else with free coefficients in its arguments."""
    if exponents:
        return _with_free_exponents(equation)
    return _with_free_arguments(equation)


def _with_free_arguments(expr: Expr) -> Expr:
    """Return the expression with a free coefficient on each term of each argument and of each bracket."""
    terms = []
    for term in terms_of(expr):
        coefficient, body = split(term)
        factors = []
        for factor in factors_of(body):
            base, exponent = as_power(factor)
            if base.op == ADD:
                base = loosen(_with_free_arguments(base))
            elif base.args:
                arguments = [loosen(_with_free_arguments(arg)) for arg in base.args]
                base = build(base.op, arguments)
            if not exponent.is_scalar:
                exponent = loosen(exponent)
            factors.append(power(base, exponent))
        terms.append(mul(coefficient, *factors))
    return add(*terms)


def _with_free_exponents(expr: Expr) -> Expr:
    """Return the expression with a free exponent on each variable."""
    terms = []
    for term in terms_of(expr):
        coefficient, body = split(term)
        factors = []
        for factor in factors_of(body):
            base, exponent = as_power(factor)
            if base.op == ADD:
                base = _with_free_exponents(base)
            elif base.args:
                arguments = [_with_free_exponents(arg) for arg in base.args]
                base = build(base.op, arguments)
            if base.op == VARIABLE and exponent.is_scalar:
                exponent = constant(exponent.value)
            factors.append(power(base, exponent))
        terms.append(mul(coefficient, *factors))
    return add(*terms)


# Simpler forms


def simplifications(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Yield forms with a part removed, or with a constant fixed at a simple value."""
    if equation.op != ADD:
        yield ZERO
    # With a small phase, a slow sine is near its argument, so that the argument can take its place.
    equation = with_small_phases(equation)
    for path, node in sites(equation):
        for simpler in _simpler_nodes(node, prior):
            yield replace(equation, path, simpler)
    yield expand(equation)


def _simpler_nodes(node: Expr, prior: Prior) -> Iterator[Expr]:
    if node.op in (ADD, MUL):
        yield from without_an_argument(node)
    elif node.op == POW:
        yield from _simpler_powers(node)
    else:
        yield from node.args
    yield from distributions(node)
    if node.op in _SCALABLE:
        yield from _simpler_arguments(node, prior)


def without_an_argument(node: Expr) -> Iterator[Expr]:
    """Yield a sum without each of its terms, or a product without each of its factors but the coefficient."""
    for k, arg in enumerate(node.args):
        if node.op == ADD or not arg.is_scalar:
            others = node.args[:k] + node.args[k + 1 :]
            yield build(node.op, others)


def _simpler_powers(node: Expr) -> Iterator[Expr]:
    """Yield the power with a fitted exponent rounded, with a whole one lowered, or else without its exponent."""
    base, exponent = node.args
    value = exponent.value
    if exponent.op == CONSTANT and math.isfinite(value):
        nearest_half = round(2 * value) / 2
        for simple in sorted({math.floor(value), math.ceil(value), nearest_half}):
            if abs(simple) <= _LARGEST_SIMPLE_EXPONENT:
                yield power(base, simple)
    elif is_whole(exponent):
        yield power(base, value - math.copysign(1, value))
    else:
        yield base


def _simpler_arguments(node: Expr, prior: Prior) -> Iterator[Expr]:
    """Yield the function of its argument in the user's units, and for a wave also those without a phase."""
    (fitted,) = node.args
    natural = _in_natural_units(fitted, prior)
    yield call(node.op, natural)
    if node.op not in (SIN, COS):
        return
    for argument in (fitted, natural):
        varying = [term for term in terms_of(argument) if not term.is_scalar]
        without_phase = add(*varying)
        yield call(SIN, without_phase)
        yield call(COS, without_phase)
    yield from _parabolas(node)


def _parabolas(wave: Expr) -> Iterator[Expr]:
    """Yield the parabola at a fitted wave's crest or trough, whichever is nearer to its phase."""
    phase, *varying = terms_of(wave.args[0])
    if not wave.n_constants or len(varying) != 1 or phase.op != CONSTANT or not math.isfinite(phase.value):
        return
    as_cosine = phase.value - (math.pi / 2 if wave.op == SIN else 0.0)
    half_turns = round(as_cosine / math.pi)
    sign = (-1) ** half_turns
    angle = add(*varying, constant(as_cosine - half_turns * math.pi))
    yield add(constant(sign), mul(constant(-sign / 2), power(angle, 2)))


def _in_natural_units(argument: Expr, prior: Prior) -> Expr:
    """Return the argument with each coefficient that is near ±1 in the user's units fixed at that value."""
    lowest, highest = prior.settings.forms.natural
    terms = []
    for term in terms_of(argument):
        coefficient, body = split(term)
        if coefficient.n_constants and body.op == VARIABLE:
            unit = prior.scales[int(body.value)]
            if lowest < abs(coefficient.value) / unit < highest:
                signed_unit = math.copysign(unit, coefficient.value)
                term = scaled(number(signed_unit), body)
        terms.append(term)
    return add(*terms)


def distributions(node: Expr) -> Iterator[Expr]:
    """Yield a power of a product as a product of powers, which is the same where the factors are positive."""
    if node.op != POW:
        return
    product, outer = node.args
    if outer.is_scalar and product.op in (MUL, POW):
        powers = []
        for factor in factors_of(product):
            base, inner = as_power(factor)
            powers.append(power(base, mul(inner, outer)))
        yield mul(*powers)


def differences(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Yield forms in which a curve shares its coefficient with a term that it nearly cancels: c*(1 - exp(u))."""
    terms = terms_of(equation)
    for j, k in combinations(range(len(terms)), 2):
        a, first = split(terms[j])
        b, second = split(terms[k])
        tolerance = prior.settings.forms.cancelling * abs(a.value)
        if second.n_constants and abs(a.value + b.value) < tolerance:
            others = [term for i, term in enumerate(terms) if i not in (j, k)]
            difference = add(first, mul(number(-1), second))
            yield add(*others, mul(constant(a.value), difference))


def factorings(equation: Expr) -> Iterator[Expr]:
    """Yield forms of the same values, with the denominators of a sum cleared or its common factors taken out."""
    for path, node in sites(equation):
        if node.op != ADD:
            continue
        for common in _common_factors(node.args):
            if common.form == "1":
                continue
            inverse = power(common, -1)
            divided = [mul(term, inverse) for term in node.args]
            yield replace(equation, path, mul(common, add(*divided)))


def completed_products(equation: Expr) -> Iterator[Expr]:
    """Yield forms of the same values in which a*x + b*z + c*x*z + d is written as c*(x + p)*(z + q) + r.

    Where x and z are one variable, that completes the square. The constant r may then turn out to be idle.
    """
    for path, node in sites(equation):
        if node.op != ADD:
            continue
        terms = {body.form: (coefficient, body) for coefficient, body in map(split, node.args)}
        for scale, body in terms.values():
            base, exponent = as_power(body)
            pair = (base, base) if exponent.form == "2" else factors_of(body)
            if (
                len(pair) != 2
                or not scale.value
                or any(x.op != VARIABLE or x.form not in terms for x in pair)
            ):
                continue
            x, z = pair
            divisor = scale.value * (2 if x is z else 1)
            p = terms[z.form][0].value / divisor
            q = terms[x.form][0].value / divisor
            first = add(x, constant(p))
            product = power(first, 2) if x is z else mul(first, add(z, constant(q)))
            others = [
                scaled(*term) for form, term in terms.items() if form not in (body.form, x.form, z.form)
            ]
            rest = constant(-scale.value * p * q)
            yield replace(equation, path, add(mul(constant(scale.value), product), rest, *others))


def _common_factors(terms: tuple[Expr, ...]) -> tuple[Expr, Expr]:
    """Return two products of the bases that the terms hold, leaving out the bases that have constants.

    In the first, each base has its lowest exponent among the terms, which clears the denominators. In the second,
    it has the exponent that is nearest to zero.
    """
    bases: dict[str, Expr] = {}
    exponents: dict[str, list[float]] = {}  # For each base, this has its exponent in each term.
    for k, term in enumerate(terms):
        _, body = split(term)
        for factor in factors_of(body):
            base, exponent = as_power(factor)
            if exponent.op == NUMBER and not base.n_constants:
                bases[base.form] = base
                exponents.setdefault(base.form, [0.0] * len(terms))
                exponents[base.form][k] = exponent.value
    lowest = []
    nearest_zero = []
    for form, base in bases.items():
        lowest.append(power(base, min(exponents[form])))
        nearest_zero.append(power(base, min(exponents[form], key=abs)))
    return mul(*lowest), mul(*nearest_zero)


# Forms of about the same size, or larger


def variations(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Yield forms of about the same size: with another variable, another exponent, or a number set free."""
    for path, node in sites(equation):
        if node.op == VARIABLE and _is_within_function(equation, path):
            for other in _other_arguments(node, prior):
                yield replace(equation, path, other)
        for other in _varied_nodes(node):
            yield replace(equation, path, other)
    yield from _with_a_factor_spread(equation)


def _other_arguments(x: Expr, prior: Prior) -> Iterator[Expr]:
    """Yield what may take the place of a variable within a function: the others if they are few, and its square."""
    n_variables = len(prior.scales)
    if n_variables <= prior.settings.forms.few_variables:
        for i in range(n_variables):
            if i != x.value:
                yield variable(i)
    yield power(x, 2)


def _varied_nodes(node: Expr) -> Iterator[Expr]:
    """Yield the node with a higher or a free exponent, or with one more constant in or around its argument."""
    if node.op == VARIABLE:
        yield power(node, constant(1.0))
    elif node.op == POW:
        base, exponent = node.args
        if exponent.op == NUMBER:
            yield power(base, exponent.value + math.copysign(1, exponent.value))
            if base.op != VARIABLE:
                yield power(base, constant(exponent.value))
    elif node.op in _SCALABLE:
        argument = loosen(node.args[0])
        yield call(node.op, argument)
        if node.op == EXP:
            # The exponential becomes a logistic curve, 1 / (c + 1/exp(u)), which levels off.
            yield power(add(constant(0.0), power(node, -1)), -1)
        else:
            yield call(node.op, add(argument, constant(0.0)))


def _with_a_factor_spread(equation: Expr) -> Iterator[Expr]:
    """Yield forms in which a fitted factor of one term also multiplies the sum of all the other terms."""
    terms = terms_of(equation)
    if len(terms) < 2:
        return
    for k, term in enumerate(terms):
        _, body = split(term)
        for factor in factors_of(body):
            if factor.n_constants:
                others = add(*terms[:k], *terms[k + 1 :])
                yield add(term, mul(others, factor))


def rewrappings(equation: Expr, prior: Prior) -> Iterator[Expr]:
    """Yield forms with a function put in the place of another, or put around a node."""
    wrappers = [op for op in _WRAPPERS if FUNCTIONS[op] in prior.operators]
    for path, node in sites(equation):
        wrapped = []
        if node.op in FUNCTIONS:
            wrapped += [call(op, node.args[0]) for op in wrappers if op != node.op]
        coefficient, body = split(node)
        if not coefficient.n_constants or is_within_term(equation, path):
            wrapped.append(power(node, 0.5))
            wrapped += [call(op, node) for op in wrappers]
        elif body.op == MUL:
            # The free coefficient of a whole term stays outside the function.
            wrapped += [mul(coefficient, call(op, body)) for op in wrappers]
        for new in wrapped:
            yield replace(equation, path, new)
