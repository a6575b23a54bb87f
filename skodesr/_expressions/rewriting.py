"""Rewrites that change how an expression is written, and never its value."""

import math
from collections.abc import Sequence
from itertools import count, product
from operator import is_

from skodesr._expressions.numbers import exact
from skodesr._expressions.operators import ABS, ADD, CONSTANT, COS, EXP, LOG, MUL, NUMBER, POW, SIN
from skodesr._expressions.tree import (
    ONE,
    Expr,
    add,
    as_power,
    build,
    call,
    constant,
    factors_of,
    is_whole,
    map_leaves,
    mul,
    number,
    power,
    scaled,
    split,
    substitute,
    terms_of,
    variable,
    with_constants,
)

LARGEST_EXPANDED_POWER = 4
_TIDY: dict[tuple[str, int], bool] = {}
_REMEMBERED = 50_000


def expand(expr: Expr) -> Expr:
    """Multiply out products and small whole powers of sums, at every depth."""
    if not expr.args:
        return expr
    expr = build(expr.op, [expand(arg) for arg in expr.args])
    if expr.op not in (MUL, POW):
        return expr
    choices: list[tuple[Expr, ...]] = []
    for factor in factors_of(expr):
        base, exponent = as_power(factor)
        if base.op == ADD and is_whole(exponent) and 0 < exponent.value <= LARGEST_EXPANDED_POWER:
            choices += [base.args] * int(exponent.value)
        else:
            choices.append((factor,))
    return add(*[mul(*chosen) for chosen in product(*choices)])


def tidy(expr: Expr, pivot: int = 0) -> Expr:
    """Remove constants that others make redundant, as `b` in `a / (b + c*x)` or `a * exp(b + c*x)`.

    Of a sum that can be rescaled, the term at position `pivot` gets the coefficient 1 or -1.
    """
    if not expr.n_constants or not expr.args:
        return expr
    terms = terms_of(expr)
    tidied = [term if _is_tidy(term, pivot) else _tidy_term(term, pivot) for term in terms]
    return expr if all(map(is_, terms, tidied)) else add(*tidied)


def _is_tidy(term: Expr, pivot: int) -> bool:
    """Whether tidying leaves this form alone. A search asks that of the same terms again and again."""
    if (answer := _TIDY.get((term.form, pivot))) is None:
        if len(_TIDY) > _REMEMBERED:
            _TIDY.clear()
        generic = with_constants(term, count(1.1))
        answer = _TIDY[term.form, pivot] = _tidy_term(generic, pivot).form == term.form
    return answer


def _tidy_term(term: Expr, pivot: int) -> Expr:
    coefficient, body = split(term)
    if not body.n_constants and body.op != ADD:
        return term
    factors = []
    for factor in factors_of(body):
        if factor.n_constants:
            factor = build(factor.op, [tidy(arg, pivot) for arg in factor.args])
            factor = _pull_scale(factor, pivot)
        factors.append(factor)
    coefficient, body = split(term := mul(coefficient, *factors))
    if body.op == ADD:
        spread = add(*[mul(coefficient, inner) for inner in body.args])
        return spread if spread.n_constants <= term.n_constants else term
    if body.op == LOG and coefficient.n_constants:
        # a*log(b*u) is a*log(b) + a*log(u): as many constants, and all of them linear.
        size, rest = _common_scale(body.args[0], pivot, signed=False)
        if size != 1:
            return add(constant(coefficient.value * math.log(size)), mul(coefficient, call(LOG, rest)))
    return term


def _pull_scale(factor: Expr, pivot: int) -> Expr:
    """Write a factor as a constant times a factor with one constant fewer, where that is possible."""
    if factor.op == EXP:
        first, *others = terms_of(factor.args[0])
        if first.is_scalar and first.n_constants:
            return mul(call(EXP, first), call(EXP, add(*others)))
        return factor
    if factor.op == ABS:
        size, rest = _common_scale(factor.args[0], pivot, signed=False)
        return factor if size == 1 else mul(constant(size), call(ABS, rest))
    base, exponent = as_power(factor)
    if not exponent.is_scalar or base.is_scalar:
        return factor
    size, rest = _common_scale(base, pivot, signed=is_whole(exponent))
    if rest is base:
        return factor
    return mul(power(constant(size), exponent), power(rest, exponent))


def _common_scale(expr: Expr, pivot: int, signed: bool) -> tuple[float, Expr]:
    """A sum whose coefficients are all free, as a scale and a sum with one coefficient fixed."""
    pairs = [split(term) for term in terms_of(expr)]
    if not pairs or not all(coefficient.n_constants for coefficient, _ in pairs):
        return 1.0, expr
    lead = pairs[pivot][0].value
    if lead == 0 or not math.isfinite(lead):
        return 1.0, expr
    size = lead if signed else abs(lead)
    terms = [scaled(constant(coefficient.value / size), body) for coefficient, body in pairs]
    terms[pivot] = scaled(number(lead / size), pairs[pivot][1])
    return size, add(*terms)


def with_small_phases(expr: Expr) -> Expr:
    """With each fitted phase beyond π brought as near zero as half turns can bring it."""
    if not expr.args or not expr.n_constants:
        return expr
    args = [with_small_phases(arg) for arg in expr.args]
    if expr.op in (SIN, COS):
        phase, *others = terms_of(args[0])
        if phase.op == CONSTANT and math.pi < abs(phase.value) < math.inf:
            turns = round(phase.value / math.pi)
            small = add(constant(phase.value - turns * math.pi), *others)
            return mul(number((-1) ** turns), call(expr.op, small))
    return build(expr.op, args)


def with_centres(expr: Expr) -> Expr:
    """With each peak a·exp(b·u - c·u²) written around its centre, as A·exp(-c·(u - m)²)."""
    terms = []
    for term in terms_of(expr):
        coefficient, body = split(term)
        factors = list(factors_of(body))
        for k, factor in enumerate(factors):
            held = (
                {b.form: (c, b) for c, b in map(split, terms_of(factor.args[0]))} if factor.op == EXP else {}
            )
            for slope, u in list(held.values()):
                bend = held.get(square := power(u, 2).form, (slope,))[0]
                if u.form in held and bend.value < 0 and bend is not slope and coefficient.n_constants:
                    centre = -0.5 * slope.value / bend.value
                    if (
                        bend.n_constants
                        and slope.n_constants
                        and abs(height := 0.5 * slope.value * centre) < 700
                    ):
                        peak = mul(bend, power(add(u, constant(-centre)), 2))
                        held = {f: pair for f, pair in held.items() if f not in (u.form, square)} | {
                            "": (ONE, peak)
                        }
                        factors[k] = call(EXP, add(*[mul(*pair) for pair in held.values()]))
                        coefficient = constant(coefficient.value * math.exp(height))
        terms.append(mul(coefficient, *factors))
    return add(*terms)


def in_units(expr: Expr, inputs: Sequence[float], output: float, spread: bool = True) -> Expr:
    """Undo a rescaling: `expr` gave y / `output` from x / `inputs`, and the result gives y from x.

    It is written as people would: with the highest term of a denominator bare, as in x / (K + x), and
    if `spread`, multiplied out where that takes no more constants.
    """
    replacements = [mul(number(1 / unit), variable(i)) for i, unit in enumerate(inputs)]
    converted = spread_numbers(mul(number(output), substitute(with_small_phases(expr), replacements)))
    # A natural unit times its inverse may miss 1 by a rounding error. Other numbers now hold a scale.
    converted = _free_denominators(map_leaves(converted, _exact_or_free))
    forms = [tidy(form, pivot=-1) for form in ([expand(converted)] * spread + [converted])]
    return min(forms, key=lambda form: form.n_constants)


def spread_numbers(expr: Expr) -> Expr:
    """Move numbers out of powers and into sums, where they meet the constants that absorb them."""
    if not expr.args:
        return expr
    expr = build(expr.op, [spread_numbers(arg) for arg in expr.args])
    coefficient, body = split(expr)
    if body.op == ADD and not coefficient.n_constants:
        return add(*[mul(coefficient, term) for term in body.args])
    return expr


def _free_denominators(expr: Expr) -> Expr:
    """Set free the 1 of `a / (1 + c*x)`, so that `tidy` can fix the coefficient of `x` in its place."""
    terms = []
    for term in terms_of(expr):
        coefficient, body = split(term)
        factors = list(factors_of(body))
        for k, (base, exponent) in enumerate(map(as_power, factors)):
            pairs = [split(inner) for inner in terms_of(base)]
            one_fixed = sum(not c.n_constants for c, _ in pairs) == 1 and pairs[-1][0].n_constants
            if coefficient.n_constants and exponent.form == "-1" and one_fixed and pairs[-1][1].op != EXP:
                factors[k] = power(add(*[scaled(constant(c.value), inner) for c, inner in pairs]), -1)
        terms.append(mul(coefficient, *factors))
    return add(*terms)


def _exact_or_free(leaf: Expr) -> Expr:
    if leaf.op != NUMBER:
        return leaf
    value = leaf.value if abs(leaf.value) < 100 and (2 * leaf.value).is_integer() else exact(leaf.value)
    return constant(leaf.value) if value is None else number(value)
