"""Building blocks: each is a monomial times one *atom*, a nonlinear factor with plausible constants."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations, combinations_with_replacement, product
from math import comb

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ASIN, COS, EXP, LOG, SIN, TAN
from skodesr._expressions.program import run, to_program
from skodesr._expressions.tree import (
    ONE,
    Expr,
    add,
    call,
    constant,
    mul,
    number,
    power,
    variable,
    variables_of,
)
from skodesr._search.blocks import fitted_atoms, gap_atoms, nested_atoms
from skodesr._search.prior import Prior, has_wave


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
    def for_states(cls, points: Array, prior: Prior, further: Sequence[Expr] = ()) -> "Library":
        """Blocks for rates of change, suited to the range of `points` `(variables, points)`."""
        n = len(points)
        few = n <= prior.settings.forms.few_variables
        plain = monomials(n, 5 if n == 1 else 4 if n == 2 else 3)
        return cls(plain, monomials(n, 2 if few else 1), [*fitted_atoms(points, prior, few), *further], prior)

    @classmethod
    def for_table(cls, points: Array, prior: Prior) -> "Library":
        n = len(points)
        plain = {e.form: e for e in (*monomials(n, 10 if n == 1 else 5 if n == 2 else 3), *ratios(n, 1500))}
        multipliers = [
            *monomials(n, 3 if n == 1 else 2 if n <= 3 else 1),
            *[power(variable(i), -1) for i in range(n)],
        ]
        atoms = [*_compositions(n), *fitted_atoms(points, prior, n <= 2), *gap_atoms(points, prior)]
        atoms += nested_atoms(points, prior) if n <= 3 else []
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
