"""Building blocks: each is a monomial times one *atom*, a nonlinear factor with plausible constants."""

from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ABS, COS, EXP, LOG, SIN
from skodesr._expressions.program import run, to_program
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import ONE, Expr, add, call, constant, mul, number, power, variable
from skodesr._search.prior import Prior


def monomials(n_variables: int, degree: int) -> list[Expr]:
    """All monomials up to `degree`, 1 first."""
    factors = [variable(i) for i in range(n_variables)]
    return [mul(*chosen) for d in range(degree + 1) for chosen in combinations_with_replacement(factors, d)]


class Library:
    """Blocks suited to the range of `points` `(variables, points)`. The plain monomials come first."""

    def __init__(self, points: Array, prior: Prior) -> None:
        n = len(points)
        self.monomials = monomials(n, 5 if n == 1 else 4 if n == 2 else 3)
        self.multipliers = monomials(n, 2 if n <= 4 else 1)
        atoms = [atom for i in range(n) for atom in _single_atoms(i, points[i], prior)]
        atoms += [atom for i, j in combinations(range(n), 2) for atom in _pair_atoms(i, j, points, prior)]
        self.atoms = [atom for atom in atoms if prior.factor_price(atom) < np.inf]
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
        plain, multipliers, atoms = (v / (np.sqrt((v**2).mean(axis=1, keepdims=True)) + 1e-300) for v in self.parts(points))
        weights = np.exp(-0.25 * self.atom_prices * 4 / max(self.term_price, 1e-9))
        left = np.vstack([3 * plain[: len(multipliers)], weights[:, None] * atoms])
        return left, np.vstack([multipliers[:1], 0.3 * multipliers[1:]])


def _line(slope: float, x: Expr, offset: Expr) -> Expr:
    return add(mul(constant(slope), x), offset)


def _waves(argument: Expr, prior: Prior) -> Iterator[Expr]:
    for phase in np.arange(4) * np.pi / 4:
        yield call(SIN if "sin" in prior.operators else COS, add(argument, constant(phase + 0.1)))


def _single_atoms(index: int, values: Array, prior: Prior) -> Iterator[Expr]:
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
        yield power(_line(sharpness, power(x, 2), ONE), -1)
    for rate in (-8.0, -2.5, 2.5, 8.0):
        if abs(rate) < 100 * width:
            yield call(EXP, mul(constant(rate / width), x))
    for turns in (3.0, 5.0, 8.0, 12.0, 16.5, 22.0, 29.0):
        yield from _waves(mul(constant(turns / width), x), prior)
    for middle in low + width * np.array([0.2, 0.5, 0.8]):
        if abs(middle) < 10 * width:
            yield power(_line(np.exp(-8 * middle / width), call(EXP, mul(constant(8 / width), x)), ONE), -1)
        if low >= 0:
            yield power(_line(middle**-4, power(x, constant(4)), ONE), -1)
    if low >= 0:
        yield from (call(LOG, x), power(x, 0.5), power(x, constant(0.3)), power(x, constant(1.5)))
    if low < 0 < high:
        yield call(ABS, x)
    else:
        yield from (power(x, -1), power(x, -2))


def _pair_atoms(i: int, j: int, points: Array, prior: Prior) -> Iterator[Expr]:
    x, y, widths = variable(i), variable(j), np.ptp(points[[i, j]], axis=1)
    if widths.min() < 1e-9:
        return
    few = len(points) <= 4
    if 0.5 < prior.units[[i, j]] @ widths < 200:
        for sign in (-1, 1) if few else (-1,):
            angle = add(mul(number(prior.units[i]), x), mul(number(sign * prior.units[j]), y))
            yield from (call(SIN, angle), call(COS, angle)) if few else (call(SIN, angle),)
    if not few:
        return
    for a, b in ((3.0, 3.0), (3.0, -3.0), (7.0, 7.0), (7.0, -7.0)):
        yield from _waves(_line(a / widths[0], x, mul(constant(b / widths[1]), y)), prior)
    if points[[i, j]].min() >= 0:
        for ratio in (0.4, 2.5):
            yield tidy(power(_line(ratio, y, x), -1))
            yield power(_line(ratio, x, _line(ratio, y, ONE)), -1)
