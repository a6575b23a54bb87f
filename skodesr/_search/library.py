"""Building blocks: each is a monomial times one *atom*, a nonlinear factor with plausible constants."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations, combinations_with_replacement, product
from math import comb
from typing import NamedTuple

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
from skodesr._search.grammar import has_wave
from skodesr._search.prior import Prior

Function = Callable[[Expr], Expr]

# Monomials go up to these degrees in one or two variables, and to the usual degree in more.
_RATE_DEGREES = {1: 5, 2: 4}
_FORMULA_DEGREES = {1: 10, 2: 5}
_USUAL_DEGREE = 3

_TABLE_RATIOS = 1500  # A table's library has about this many ratios at most.
# These are the most columns with which a table gets the rarer atoms, the nested ones, and functions of sums.
_RICH_COLUMNS = 2
_NESTED_COLUMNS = 3
_COMPOSED_COLUMNS = 5

# The groups of ratios, the simplest first. Each is a number of variables, and how many of them are squared.
_RATIO_GROUPS = ((1, 0), (2, 0), (1, 1), (3, 0), (2, 1), (4, 0), (3, 1), (2, 2), (5, 0), (4, 1))

_COMMON_FUNCTIONS: list[Function] = [
    partial(power, exponent=0.5),
    partial(call, EXP),
    partial(call, SIN),
    partial(call, COS),
]
_RARER_FUNCTIONS: list[Function] = [partial(call, LOG), partial(call, TAN), partial(call, ASIN)]

_LARGEST_VALUE = 1e30  # A block that exceeds this at some point counts as undefined.
# In the span of a library, an atom has the weight exp(-price / price of a term), and the others have these.
_MONOMIAL_WEIGHT = 3
_MULTIPLIER_WEIGHT = 0.3


def monomials(n_variables: int, degree: int) -> list[Expr]:
    """Return all monomials up to the `degree`, beginning with 1."""
    variables = [variable(i) for i in range(n_variables)]
    found = []
    for count in range(degree + 1):
        for factors in combinations_with_replacement(variables, count):
            found.append(mul(*factors))
    return found


@cache
def ratios(n_variables: int, most: int) -> list[Expr]:
    """Return products of variables to the powers ±1 and ±2, the simplest first, beginning with 1.

    A group of products of three or more variables is left out if it would bring their number above `most`.
    """
    found = [ONE]
    for size, n_squared in _RATIO_GROUPS:
        count = comb(n_variables, size) * comb(size, n_squared) * 2**size
        if size <= 2 or len(found) + count <= most:
            found += _group_of_ratios(n_variables, size, n_squared)
    return found


def _group_of_ratios(n_variables: int, size: int, n_squared: int) -> Iterator[Expr]:
    for chosen in combinations(range(n_variables), size):
        for signs in product((1, -1), repeat=size):
            for squared in combinations(chosen, n_squared):
                factors = []
                for i, sign in zip(chosen, signs, strict=True):
                    degree = 2 if i in squared else 1
                    factors.append(power(variable(i), sign * degree))
                yield mul(*factors)


@cache
def _compositions(n_variables: int) -> list[Expr]:
    """Return the atoms without constants: functions of short arguments and, for few variables, of each other."""
    variables = [variable(i) for i in range(n_variables)]
    all_functions = _COMMON_FUNCTIONS + _RARER_FUNCTIONS
    simple = [function(x) for function in all_functions for x in variables]
    if n_variables > _COMPOSED_COLUMNS:
        return simple

    sums = []
    for x, y in combinations(variables, 2):
        sums += [add(x, mul(number(sign), y)) for sign in (1, -1)]
    atoms = list(simple)
    for exponent in (-1, 2):
        atoms += [power(base, exponent) for base in sums + simple]

    # The first three groups of ratios are x, x*y and x², with either sign on each exponent.
    n_short = 2 * n_variables * (n_variables + 1)
    arguments = ratios(n_variables, 0)[1 : 1 + n_short] + sums
    functions = _COMMON_FUNCTIONS
    if n_variables <= _NESTED_COLUMNS:
        functions = all_functions
        arguments += simple
        arguments += [power(x, 3) for x in variables]
        atoms += [power(x, y) for x, y in product(variables, variables)]
        atoms += [mul(u, v) for u, v in combinations(simple, 2)]
    atoms += [function(argument) for function in functions for argument in arguments]
    return _distinct(atoms)


def _distinct(exprs: list[Expr]) -> list[Expr]:
    by_form = {expr.form: expr for expr in exprs}
    return list(by_form.values())


def _allowed(factors: list[Expr], prior: Prior) -> tuple[list[Expr], Array]:
    """Return the factors that the prior allows, and their prices."""
    allowed = []
    prices = []
    for factor in factors:
        price = prior.factor_price(factor)
        if price < np.inf:
            allowed.append(factor)
            prices.append(price)
    return allowed, np.array(prices)


def _with_unit_size(values: Array) -> Array:
    """Return the rows, scaled to a root mean square of 1."""
    sizes = np.sqrt((values**2).mean(axis=1, keepdims=True))
    return np.asarray(values / (sizes + 1e-300))


class LibraryValues(NamedTuple):
    """The values of a library's three lists, each of the shape `(expressions, points)`."""

    monomials: Array
    multipliers: Array
    atoms: Array


class Library:
    """A numbered list of blocks: the `monomials`, followed by each of the `atoms` times each of the `multipliers`.

    The monomials and the multipliers both begin with 1. `prices` has the price of each block as a term. `families`
    has a label for each block, which is the same for blocks that differ in their constants alone.

    `factors` lists what may multiply an existing term, and has its own `factor_prices` and `factor_families`.
    """

    def __init__(
        self, monomials: list[Expr], multipliers: list[Expr], atoms: list[Expr], prior: Prior
    ) -> None:
        self.monomials, monomial_prices = _allowed(monomials, prior)
        self.multipliers, self.multiplier_prices = _allowed(multipliers, prior)
        self.atoms, self.atom_prices = _allowed(atoms, prior)
        self.waves = np.array([has_wave(atom) for atom in self.atoms], bool)
        self._program = to_program(self.monomials + self.multipliers + self.atoms)

        self.term_price = prior.price(constant())
        product_prices = self.atom_prices[:, None] + self.multiplier_prices
        self.prices = self.term_price + np.concatenate([monomial_prices, product_prices.ravel()])

        n_monomials = len(self.monomials)
        n_multipliers = len(self.multipliers)
        _, atom_families = np.unique([atom.form for atom in self.atoms], return_inverse=True)
        product_families = atom_families[:, None] * n_multipliers + np.arange(n_multipliers)
        self.families = np.concatenate([np.arange(n_monomials), n_monomials + product_families.ravel()])

        self.factors = self.multipliers[1:] + self.atoms
        self.factor_prices = np.concatenate([self.multiplier_prices[1:], self.atom_prices])
        self.factor_families = np.concatenate([-np.arange(1, n_multipliers), atom_families])

    @classmethod
    def for_states(cls, points: Array, prior: Prior, further: Sequence[Expr] = ()) -> "Library":
        """Return the blocks for rates of change, with any `further` atoms.

        They suit the range of the `points`, which have the shape `(variables, points)`.
        """
        n = len(points)
        few = n <= prior.settings.forms.few_variables
        plain = monomials(n, _RATE_DEGREES.get(n, _USUAL_DEGREE))
        multipliers = monomials(n, 2 if few else 1)
        atoms = fitted_atoms(points, prior, rich=few)
        return cls(plain, multipliers, [*atoms, *further], prior)

    @classmethod
    def for_table(cls, points: Array, prior: Prior) -> "Library":
        """Return the blocks for a formula of a table's columns, which are the rows of `points`."""
        n = len(points)
        polynomial = monomials(n, _FORMULA_DEGREES.get(n, _USUAL_DEGREE))
        plain = _distinct(polynomial + ratios(n, _TABLE_RATIOS))

        if n == 1:
            multipliers = monomials(n, 3)
        elif n <= _NESTED_COLUMNS:
            multipliers = monomials(n, 2)
        else:
            multipliers = monomials(n, 1)
        multipliers += [power(variable(i), -1) for i in range(n)]

        atoms = list(_compositions(n))
        atoms += fitted_atoms(points, prior, rich=n <= _RICH_COLUMNS)
        atoms += gap_atoms(points, prior)
        if n <= _NESTED_COLUMNS:
            atoms += nested_atoms(points, prior)
        return cls(plain, multipliers, atoms, prior)

    def without(self, variables: frozenset[int], prior: Prior) -> "Library":
        """Return the library of the blocks that hold none of these variables."""
        if not variables:
            return self

        def kept(exprs: list[Expr]) -> list[Expr]:
            return [expr for expr in exprs if variables.isdisjoint(variables_of(expr))]

        return Library(kept(self.monomials), kept(self.multipliers), kept(self.atoms), prior)

    def block(self, index: int) -> Expr:
        if index < len(self.monomials):
            return self.monomials[index]
        atom, multiplier = divmod(index - len(self.monomials), len(self.multipliers))
        return mul(self.atoms[atom], self.multipliers[multiplier])

    def values_at(self, points: Array) -> LibraryValues:
        """Return the values of the three lists. An expression that is undefined at one point is zero at all."""
        values = run(self._program, points)
        is_defined = np.abs(values).max(axis=1) < _LARGEST_VALUE
        values[~is_defined] = 0.0
        first_multiplier = len(self.monomials)
        first_atom = first_multiplier + len(self.multipliers)
        return LibraryValues(*np.split(values, [first_multiplier, first_atom]))

    def span(self, points: Array) -> tuple[Array, Array]:
        """Return the values of two sets of functions whose products span the blocks, weighted toward the cheap ones."""
        plain, multipliers, atoms = map(_with_unit_size, self.values_at(points))
        atom_weights = np.exp(-self.atom_prices / max(self.term_price, 1e-9))
        first_monomials = plain[: len(multipliers)]
        left = np.vstack([_MONOMIAL_WEIGHT * first_monomials, atom_weights[:, None] * atoms])
        right = np.vstack([multipliers[:1], _MULTIPLIER_WEIGHT * multipliers[1:]])
        return left, right
