"""Products of powers times a few simple factors, which are sums once logarithms are taken."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ASIN, COS, EXP, LOG, SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    ONE,
    Expr,
    add,
    as_power,
    call,
    constant,
    factors_of,
    mul,
    number,
    power,
    terms_of,
    variable,
    variables_of,
)
from skodesr._fitting.regression import Regression
from skodesr._search.library import ratios
from skodesr._search.prior import Prior
from skodesr._search.selection import forward_selection
from skodesr._search.tables.lattice import EXPONENTS, nearest_powers


def _binomial(u: Expr, weight: float, exponent: int = 1) -> Expr:
    """1 + weight·u^exponent, cleared of its denominator, which the powers of the variables make up for."""
    below = mul(*[power(f, -1) for f in factors_of(u) if as_power(f)[1].value < 0])
    coefficient = number(weight) if abs(weight) == 1 else constant(weight)
    return add(power(below, exponent), mul(coefficient, power(mul(u, below), exponent)))


def _binomial_kind(weight: float, exponent: int) -> tuple[Callable[[Array], Array], Callable[[Expr], Expr]]:
    return lambda u: 1 + weight * u**exponent, lambda u: _binomial(u, weight, exponent)


def _function_kind(
    op: int, function: Callable[[Array], Array], factor: float = 1, offset: float = 0
) -> tuple[Callable[[Array], Array], Callable[[Expr], Expr]]:
    return lambda u: function(factor * u) + offset, lambda u: add(
        call(op, mul(number(factor), u)), number(offset)
    )


# Each kind of factor: its values and its expression, for an argument u. Then the kinds for which u and
# 1/u differ by more than a power of the variables.
_SYMMETRIC = [
    *[_binomial_kind(weight, 1) for weight in (1, -1, 3, 1 / 3, -2, -0.5)],
    *[_binomial_kind(weight, 2) for weight in (1, -1)],
    _function_kind(LOG, np.log),
]
_DIRECTED = [
    *[_function_kind(op, f, factor) for op, f in ((SIN, np.sin), (COS, np.cos)) for factor in (1, 0.5, 2)],
    *[_function_kind(EXP, np.exp, 1, offset) for offset in (-1, 1)],
    _function_kind(ASIN, np.arcsin),
    _function_kind(TAN, np.tan),
]


def products(problem: Regression, y: Array, prior: Prior) -> Iterator[Expr]:
    """Promising forms for `y`, each with rounded exponents and with fitted ones."""
    kept = (y != 0) & (problem.points != 0).all(axis=0)
    x, n = problem.points[:, kept], len(problem.points)
    if kept.sum() < n + 4:
        return
    weights = problem.mixing[0, kept] * np.abs(y[kept])  # so that an error in the log counts as one in y
    factors, logs, prices = _dictionary(x, prior)
    powers = np.vstack([np.ones(len(weights)), np.log(np.abs(x))]) * weights
    target = np.log(np.abs(y[kept])) * weights
    logs *= weights
    basis = np.linalg.qr(powers.T)[0]
    columns = logs - logs @ basis @ basis.T
    norms = np.linalg.norm(columns, axis=1, keepdims=True)
    columns /= np.where(norms > 1e-9 * np.linalg.norm(logs, axis=1, keepdims=True), norms, np.inf)
    remainder = problem._replace(target=target - basis @ (basis.T @ target))
    selections = forward_selection(
        remainder, columns, prices, np.arange(len(prices)), width=12, depth=3, shown=8
    )
    for chosen in [(), *selections]:
        picked = list(map(factors, chosen))
        yield from _assemble([*map(variable, range(n)), *picked], x, weights, target)
        if len(picked) == 1:  # over a narrow range, powers of its own variables would only blur a factor
            others = sorted(set(range(n)) - variables_of(picked[0]))
            yield from _assemble([*map(variable, others), *picked], x, weights, target)
    for factor in _crossovers(x, weights, basis, remainder.target):
        yield from _assemble([*map(variable, range(n)), factor], x, weights, target)


def _crossovers(x: Array, weights: Array, basis: Array, remainder: Array) -> list[Expr]:
    """Return the factors 1 + x/c whose powers best explain the `remainder` of a power law in its logarithms.

    With c > 0 the law crosses over to another power around x = c. With c < 0 it ends at a limit beyond the data.
    """
    options = []
    for k in np.flatnonzero((x > 0).all(axis=1)).tolist():
        for places in (
            np.geomspace(x[k].min(), 3 * x[k].max(), 7),
            -x[k].max() * (1 + np.geomspace(0.03, 3, 7)),
        ):
            columns = np.log1p(x[k] / places[:, None]) * weights
            columns -= columns @ basis @ basis.T
            gains = (columns @ remainder) ** 2 / ((columns**2).sum(axis=1) + 1e-300)
            options.append((gains.max(), k, places[gains.argmax()]))
    best = sorted(options, reverse=True)[:2]
    return [add(ONE, mul(constant(1 / place), variable(k))) for _, k, place in best]


def simple_products(problem: Regression, y: Array, prior: Prior) -> Iterator[Expr]:
    """Products of whole and half powers of the variables, alone or times a simple power of one factor."""
    kept = (y != 0) & (problem.points != 0).all(axis=0)
    x, n = problem.points[:, kept], len(problem.points)
    if kept.sum() < 3:
        return
    weights = problem.mixing[0, kept] * np.abs(y[kept])
    unit = weights / np.linalg.norm(weights)

    def centred(logs: Array) -> Array:
        return np.asarray(logs * weights - (logs * weights @ unit)[..., None] * unit)

    logs, target = centred(np.log(np.abs(x))), centred(np.log(np.abs(y[kept])))
    bases = list(map(variable, range(n)))
    prices = np.array([[prior.factor_price(power(base, e)) * (e != 0) for e in EXPONENTS] for base in bases])
    prices = np.nan_to_num(prices, nan=0.0, posinf=np.inf)
    prices[np.ix_((x < 0).any(axis=1), EXPONENTS % 1 != 0)] = np.inf
    noise = 0.01 * np.linalg.norm(target) / np.sqrt(len(target)) + 1e-12
    found = nearest_powers(logs, target, prices, noise, prior.settings.tables.lattice_width)
    for exponents in found[: prior.settings.tables.lattice_forms]:
        yield mul(constant(), *map(power, bases, exponents.tolist()))

    # A factor takes over from the powers of its own variables, so each of those lattice points is tried beside it.
    factors, extra, extra_prices = _dictionary(x, prior)
    extra = centred(extra)
    wide = nearest_powers(logs, target, prices, 30 * noise, 5 * prior.settings.tables.lattice_width)
    residuals = target - wide @ logs
    spent = prices[np.arange(n), np.abs(wide[..., None] - EXPONENTS).argmin(axis=-1)].sum(axis=1)
    cheap = np.argsort(extra_prices, kind="stable")[: 10 * prior.settings.tables.lattice_width]
    overlaps = residuals @ extra[cheap].T
    squares = (extra[cheap] ** 2).sum(axis=1)
    residual_squares = (residuals**2).sum(axis=1)[:, None]
    # A cost is h log(error) + price. Pairs rank alike by error × exp(price / h), which needs no logarithms.
    half_count = 0.5 * (len(target) - 1)
    price_factors = np.outer(np.exp(spent / half_count), np.exp(extra_prices[cheap] / half_count))
    count = prior.settings.tables.lattice_forms
    options: list[tuple[float, float, int, int]] = []
    for exponent, price in ((1.0, 0.0), (-1.0, 2.0), (2.0, 2.0), (-0.5, 4.5), (0.5, 2.5), (-2.0, 3.0)):
        errors = -2 * exponent * overlaps
        errors += residual_squares
        errors += exponent**2 * squares
        np.maximum(errors, 0.0, out=errors)
        errors += 1e-3 * noise**2
        errors *= price_factors
        for flat in np.argpartition(errors.ravel(), min(count, errors.size - 1))[:count].tolist():
            cost = half_count * np.log(errors.flat[flat]) + price
            row, k = divmod(flat, len(cheap))
            options.append((cost, exponent, row, k))
    for _, exponent, row, k in sorted(options)[: 2 * prior.settings.tables.lattice_forms]:
        factor = factors(cheap[k])
        if (evaluate([factor], x) < 0).all():
            factor = add(*[mul(number(-1), term) for term in terms_of(factor)])
        yield mul(constant(), power(factor, exponent), *map(power, bases, wide[row].tolist()))


def _dictionary(x: Array, prior: Prior) -> tuple[Callable[[int], Expr], Array, Array]:
    """A function that builds factor `k`, the log of each factor's size, and about each one's price."""
    n = len(x)
    differences = [add(variable(i), mul(number(-1), variable(j))) for i, j in combinations(range(n), 2)]
    arguments = [*ratios(n, prior.settings.tables.ratios)[1:], *differences]
    directed = np.arange(len(arguments))
    # Of u and 1/u, the one whose first variable is on top.
    symmetric = np.flatnonzero(
        [min(map(as_power, factors_of(u)), key=lambda p: p[0].form)[1].value > 0 for u in arguments]
    )
    decaying = [
        mul(power(d, 2), power(variable(k), e))
        for d in differences
        if n <= 5
        for k in range(n)
        for e in (0, -1, -2)
    ]
    arguments += [*[power(u, 2) for u in arguments[: 2 * n * n]], *decaying]
    u = evaluate(arguments, x)
    argument_prices = np.array([prior.factor_price(argument) for argument in arguments])

    builders: list[Callable[[Expr], Expr]] = [lambda argument: call(EXP, mul(constant(), argument))]
    indices, logs = [np.arange(len(arguments))], [u]
    for kinds, rows in ((_SYMMETRIC, symmetric), (_DIRECTED, directed)):
        for values, build in kinds:
            builders.append(build)
            indices.append(rows)
            logs.append(np.log(np.abs(values(u[rows]))))
    kind = np.repeat(np.arange(len(builders)), [len(rows) for rows in indices])
    argument = np.concatenate(indices)
    prices = (
        np.array([prior.factor_price(build(variable(0))) for build in builders])[kind]
        + argument_prices[argument]
    )
    stacked = np.vstack(logs)
    usable = np.flatnonzero(np.isfinite(prices) & (np.abs(stacked).max(axis=1) < 1e6))
    return (
        lambda k: builders[kind[usable[k]]](arguments[argument[usable[k]]]),
        stacked[usable],
        prices[usable],
    )


def _assemble(bases: list[Expr], x: Array, weights: Array, target: Array) -> Iterator[Expr]:
    """The product of `bases` to their best exponents: rounded to halves, and then as they are."""
    values = evaluate(bases, x)
    logs = np.log(np.abs(values))
    for k, base in enumerate(bases):
        if base.op == EXP:  # which may overflow, where its logarithm does not
            logs[k] = evaluate(base.args, x)[0]
        elif (values[k] < 0).all():
            bases[k] = add(*[mul(number(-1), term) for term in terms_of(base)])
    if not np.isfinite(logs).all():
        return
    exponents = np.linalg.lstsq((np.vstack([np.ones(len(weights)), logs]) * weights).T, target)[0][1:]
    for tolerance in (0.25, 0.04):
        factors = []
        for base, exponent in zip(bases, exponents.tolist(), strict=True):
            rounded = round(exponent) if abs(exponent - round(exponent)) < 0.3 else round(2 * exponent) / 2
            fixed = base.op != EXP and abs(exponent - rounded) <= 1.2 * tolerance
            factors.append(power(base, rounded if fixed else constant(exponent)))
        yield mul(constant(), *factors)
