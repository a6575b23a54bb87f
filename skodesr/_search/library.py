"""Building blocks: each is a monomial times one *atom*, a nonlinear factor with plausible constants."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations, combinations_with_replacement, product
from math import comb

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ABS, ASIN, COS, EXP, LOG, SIN, TAN
from skodesr._expressions.program import run, to_program
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import (
    ONE,
    Expr,
    add,
    as_power,
    call,
    constant,
    mul,
    number,
    power,
    variable,
    variables_of,
)
from skodesr._search.prior import Prior, has_wave

_FEW = 4  # variables, beyond which only the commoner atoms are affordable


def monomials(n_variables: int, degree: int) -> list[Expr]:
    """All monomials up to `degree`, 1 first."""
    factors = [variable(i) for i in range(n_variables)]
    return [mul(*chosen) for d in range(degree + 1) for chosen in combinations_with_replacement(factors, d)]


@cache
def ratios(n_variables: int, most: int) -> list[Expr]:
    """Products of variables to the powers ±1 and ±2, the simplest first, beginning with 1."""
    found = [ONE]
    # Each step is a number of variables, and how many of them are squared.
    for size, squared in ((1, 0), (2, 0), (1, 1), (3, 0), (2, 1), (4, 0), (3, 1), (2, 2), (5, 0), (4, 1)):
        if len(found) + comb(n_variables, size) * comb(size, squared) * 2**size > most and size > 2:
            continue
        for chosen, signs in product(combinations(range(n_variables), size), product((1, -1), repeat=size)):
            for squares in combinations(chosen, squared):
                found.append(
                    mul(
                        *[
                            power(variable(i), s * (1 + (i in squares)))
                            for i, s in zip(chosen, signs, strict=True)
                        ]
                    )
                )
    return found


@cache
def _compositions(n_variables: int) -> list[Expr]:
    """Atoms without constants: functions of short arguments and, for few variables, of each other."""
    xs = [variable(i) for i in range(n_variables)]
    unary: list[Callable[[Expr], Expr]] = [partial(call, op) for op in (EXP, SIN, COS, LOG, TAN, ASIN)]
    unary.insert(0, partial(power, exponent=0.5))
    once = [f(x) for f in unary for x in xs]
    if n_variables > 5:
        return once
    sums = [add(x, mul(number(sign), y)) for x, y in combinations(xs, 2) for sign in (1, -1)]
    arguments = [*ratios(n_variables, 0)[1 : 1 + 2 * n_variables * (n_variables + 1)], *sums]
    atoms = [*once, *[power(u, -1) for u in (*sums, *once)], *[power(u, 2) for u in (*sums, *once)]]
    if n_variables <= 3:
        arguments += [*once, *[power(x, 3) for x in xs]]
        atoms += [*[power(x, y) for x, y in product(xs, xs)], *[mul(u, v) for u, v in combinations(once, 2)]]
    atoms += [f(u) for f in unary[: 7 if n_variables <= 3 else 4] for u in arguments]
    return list({atom.form: atom for atom in atoms}.values())


class Library:
    """The `monomials`, followed by each of the `atoms` times each of the `multipliers`. Both lists begin with 1."""

    @classmethod
    def for_states(cls, points: Array, prior: Prior) -> "Library":
        """Blocks for rates of change, suited to the range of `points` `(variables, points)`."""
        n = len(points)
        plain, multipliers = (
            monomials(n, 5 if n == 1 else 4 if n == 2 else 3),
            monomials(n, 2 if n <= _FEW else 1),
        )
        return cls(plain, multipliers, _fitted_atoms(points, prior, n <= _FEW), prior)

    @classmethod
    def for_table(cls, points: Array, prior: Prior) -> "Library":
        n = len(points)
        plain = {e.form: e for e in (*monomials(n, 10 if n == 1 else 5 if n == 2 else 3), *ratios(n, 1500))}
        multipliers = [
            *monomials(n, 3 if n == 1 else 2 if n <= 3 else 1),
            *[power(variable(i), -1) for i in range(n)],
        ]
        atoms = [*_compositions(n), *_fitted_atoms(points, prior, n <= 2)]
        atoms += [atom for i in range(n if n <= 3 else 0) for atom in _nested_atoms(i, points[i])]
        return cls(list(plain.values()), multipliers, atoms, prior)

    def __init__(
        self, monomials: list[Expr], multipliers: list[Expr], atoms: list[Expr], prior: Prior
    ) -> None:
        self.monomials, self.multipliers, self.atoms = (
            [expr for expr in group if prior.factor_price(expr) < np.inf]
            for group in (monomials, multipliers, atoms)
        )
        groups = (self.monomials, self.multipliers, self.atoms)
        self._program = to_program([expr for group in groups for expr in group])
        self._ends = [len(self.monomials), len(self.monomials) + len(self.multipliers)]
        plain, self.multiplier_prices, self.atom_prices = (
            np.array([prior.factor_price(expr) for expr in group]) for group in groups
        )
        self.term_price = prior.price(constant())
        products = self.atom_prices[:, None] + self.multiplier_prices
        self.prices = self.term_price + np.concatenate([plain, products.ravel()])
        # Blocks that differ in their constants alone are of one family.
        kinds = np.unique([atom.form for atom in self.atoms], return_inverse=True)[1]
        families = kinds[:, None] * len(self.multipliers) + np.arange(len(self.multipliers))
        self.families = np.concatenate([np.arange(len(plain)), len(plain) + families.ravel()])
        self.waves = np.array([has_wave(atom) for atom in self.atoms], bool)
        # What may multiply a term.
        self.factors = [*self.multipliers[1:], *self.atoms]
        self.factor_prices = np.concatenate([self.multiplier_prices[1:], self.atom_prices])
        self.factor_kinds = np.concatenate([-np.arange(1, len(self.multipliers)), kinds])

    def without(self, variables: frozenset[int], prior: Prior) -> "Library":
        if not variables:
            return self
        groups = (self.monomials, self.multipliers, self.atoms)
        plain, multipliers, atoms = (
            [e for e in group if not variables & variables_of(e)] for group in groups
        )
        return Library(plain, multipliers, atoms, prior)

    def block(self, index: int) -> Expr:
        if index < len(self.monomials):
            return self.monomials[index]
        atom, multiplier = divmod(index - len(self.monomials), len(self.multipliers))
        return mul(self.atoms[atom], self.multipliers[multiplier])

    def parts(self, points: Array) -> list[Array]:
        """Values of the monomials, multipliers and atoms. One that is undefined at a point is all zero."""
        values = run(self._program, points)
        values[~(np.abs(values).max(axis=1) < 1e30)] = 0.0
        return np.split(values, self._ends)

    def span(self, points: Array) -> tuple[Array, Array]:
        """Two sets of functions whose products span the blocks, weighted toward the cheap ones."""
        plain, multipliers, atoms = (
            v / (np.sqrt((v**2).mean(axis=1, keepdims=True)) + 1e-300) for v in self.parts(points)
        )
        weights = np.exp(-0.25 * self.atom_prices * 4 / max(self.term_price, 1e-9))
        left = np.vstack([3 * plain[: len(multipliers)], weights[:, None] * atoms])
        return left, np.vstack([multipliers[:1], 0.3 * multipliers[1:]])


def _line(slope: float, x: Expr, offset: Expr) -> Expr:
    return add(mul(constant(slope), x), offset)


def _waves(argument: Expr, prior: Prior) -> Iterator[Expr]:
    for phase in np.arange(3) * np.pi / 3:
        yield call(SIN if "sin" in prior.operators else COS, add(argument, constant(phase + 0.1)))


def _fitted_atoms(points: Array, prior: Prior, few: bool) -> list[Expr]:
    indices = range(len(points))
    singles = [atom for i in indices for atom in _single_atoms(i, points[i], prior, few)]
    return singles + [
        atom for i, j in combinations(indices, 2) for atom in _pair_atoms(i, j, points, prior, few)
    ]


def _single_atoms(index: int, values: Array, prior: Prior, few: bool) -> Iterator[Expr]:
    x, low, high = variable(index), float(values.min()), float(values.max())
    width = high - low
    if width < 1e-9:
        return
    natural = mul(number(prior.units[index]), x)
    if 0.3 < prior.units[index] * width < 100:
        yield from (call(SIN, natural), call(COS, natural))
        yield mul(call(SIN, natural), call(COS, natural))
        yield from (call(EXP, natural), call(EXP, mul(number(-1), natural)))
    for distance in (0.03, 0.15, 0.6, 2.0):
        for pole in (low - distance * width, high + distance * width):
            if abs(pole) > 1e-6:
                yield power(_line(-1 / pole, x, ONE), -1)
    for sharpness in (0.3, 1.5, 8.0):
        falling = power(_line(sharpness, power(x, 2), ONE), -1)
        yield from (falling, mul(x, x, falling))[: 1 + few]
    for rate in (-25.0, -8.0, -2.5, 2.5, 8.0)[not few :]:
        if abs(rate) < 100 * width:
            yield call(EXP, mul(constant(rate / width), x))
    for angle in np.arange(3.0, 64.0 if few else 12.0, 3.0):  # the radians that the data span
        yield from _waves(mul(constant(angle / width), x), prior)
    for angle in (5.0, 9.0, 14.0) if few else ():
        yield from _waves(mul(constant(angle / np.ptp(values**2).clip(1e-9)), x, x), prior)
    for middle in low + width * np.array([0.2, 0.5, 0.8]):
        if abs(middle) < 10 * width:
            yield power(_line(np.exp(-8 * middle / width), call(EXP, mul(constant(8 / width), x)), ONE), -1)
    for middle in low + width * np.array([0.06, 0.2, 0.5, 0.8][not few :]) if low >= 0 else ():
        for exponent in (4, 1.7, -1.7, -4)[: 1 if not few else 4 if low > 0 else 2]:
            yield power(_line(middle**-exponent, power(x, constant(exponent)), ONE), -1)
    if few and low > 0:
        spread = np.ptp(np.quantile(1 / values, [0.1, 0.9])) + 1e-9
        rates = [rate / spread for rate in (-6.0, -2.0, 2.0) if abs(rate) < 100 * spread * low]
        yield from (call(EXP, mul(constant(rate), power(x, -1))) for rate in rates)
    for reach in high * np.array([0.06, 0.3]) if few and 0 <= low < 0.5 * high else ():  # both rise from zero
        yield call(LOG, _line(1 / reach, x, ONE))
        yield add(ONE, mul(number(-1), call(EXP, mul(constant(-1 / reach), x))))
    if low >= 0:
        yield from (call(LOG, x), power(x, 0.5), power(x, constant(0.3)), power(x, constant(1.5)))
    if low < 0 < high:
        yield call(ABS, x)
    else:
        yield from (power(x, -1), power(x, -2))


def _nested_atoms(index: int, values: Array) -> Iterator[Expr]:
    """exp(-u) and 1/(1 + u) of a u that is itself curved: a shifted square, a power or an exponential."""
    x, low, width = variable(index), float(values.min()), float(np.ptp(values))
    if width < 1e-9:
        return
    middles = low + width * np.linspace(0.1, 0.9, 9)
    for middle, reach in product(middles, (0.07, 0.2)):
        square = power(add(x, constant(-middle)), 2)
        yield call(EXP, mul(constant(-((reach * width) ** -2)), square))
        yield power(_line((reach * width) ** -2, square, ONE), -1)
    for middle in middles[::2]:
        for exponent in (2, constant(0.5), constant(2.5))[: 3 if low >= 0 else 1]:
            inner = power(x, exponent)
            yield call(
                EXP, mul(constant(-((abs(middle) + 1e-3 * width) ** -as_power(inner)[1].value)), inner)
            )
        for rate in np.array([-12.0, -4.0, 4.0]) / width if abs(middle) < 10 * width else ():
            yield call(EXP, mul(constant(-np.exp(-rate * middle)), call(EXP, mul(constant(rate), x))))


def _pair_atoms(i: int, j: int, points: Array, prior: Prior, few: bool) -> Iterator[Expr]:
    x, y, widths = variable(i), variable(j), np.ptp(points[[i, j]], axis=1)
    if widths.min() < 1e-9:
        return
    if 0.5 < prior.units[[i, j]] @ widths < 200:
        for sign in (-1, 1) if few else (-1,):
            phase = add(mul(number(prior.units[i]), x), mul(number(sign * prior.units[j]), y))
            yield from (call(SIN, phase), call(COS, phase)) if few else (call(SIN, phase),)
    if not few:
        return
    angles = (3.0, 7.0, 11.0) if len(points) < _FEW else (4.0,)
    for a, b, sign in product(angles, angles, (1, -1)):
        yield from _waves(_line(a / widths[0], x, mul(constant(sign * b / widths[1]), y)), prior)
    for angle in angles:
        yield from _waves(mul(constant(angle / np.ptp(points[i] * points[j]).clip(1e-9)), x, y), prior)
    if points[[i, j]].min() >= 0:
        for ratio in (0.4, 2.5):
            yield tidy(power(_line(ratio, y, x), -1))
            yield power(_line(ratio, x, _line(ratio, y, ONE)), -1)
