"""What the user knows of what fills one hole: terms that it must hold, and what it may not."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from skodesr._expressions.operators import ADD, VARIABLE
from skodesr._expressions.rewriting import LARGEST_EXPANDED_POWER, expand
from skodesr._expressions.tree import (
    Expr,
    add,
    as_power,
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
    variables_of,
    walk,
)

_PINNED = 1e-9  # in rescaled units: the size of a coefficient that the data push against its required sign


class Rule(NamedTuple):
    required: tuple[tuple[int, Expr], ...] = ()  # a sign, or 0 for either, and a term without coefficient
    banned_variables: frozenset[int] = frozenset()
    banned_terms: tuple[Expr, ...] = ()
    largest: float = inf  # in nodes

    def for_columns(self, columns: Sequence[int]) -> "Rule":
        """For a table of these variables alone, which include the required ones."""
        places = [variable(columns.index(i) if i in columns else 0) for i in range(max(columns) + 1)]
        return Rule(
            tuple((sign, substitute(body, places)) for sign, body in self.required),
            frozenset(k for k, i in enumerate(columns) if i in self.banned_variables),
            tuple(substitute(body, places) for body in self.banned_terms if variables_of(body) <= {*columns}),
            self.largest,
        )

    def widened(self, first: int, count: int) -> "Rule":
        """For a model with `count` more variables in front of the one numbered `first`."""

        def moved(body: Expr) -> Expr:
            return map_leaves(body, lambda leaf: variable(place(leaf.value)) if leaf.op == VARIABLE else leaf)

        def place(index: float) -> int:
            return int(index) + count * (index >= first)

        required = tuple((sign, moved(body)) for sign, body in self.required)
        banned = frozenset(map(place, self.banned_variables))
        return Rule(required, banned, tuple(map(moved, self.banned_terms)), self.largest)

    def rescaled(self, scales: Sequence[float]) -> "Rule":
        """For variables that are divided by `scales`."""
        replacements = [mul(number(unit), variable(i)) for i, unit in enumerate(scales)]

        def bare(body: Expr) -> Expr:
            """Without the units that a coefficient can absorb."""
            powers = map(as_power, factors_of(split(substitute(body, replacements))[1]))
            return mul(
                *[power(split(b)[1] if e.is_scalar and split(b)[0].value > 0 else b, e) for b, e in powers]
            )

        return Rule(
            tuple((sign, bare(body)) for sign, body in self.required),
            self.banned_variables,
            tuple(map(bare, self.banned_terms)),
            self.largest,
        )

    def bans(self, expr: Expr) -> bool:
        if self.banned_variables and self.banned_variables & variables_of(expr):
            return True
        return bool(self.banned_terms) and any(
            body.form in coefficients(form) for form in (expr, expand(expr)) for body in self.banned_terms
        )

    def allows(self, equation: Expr) -> bool:
        if self.largest < inf and sum(1 for _ in walk(equation)) > self.largest:
            return False
        held = coefficients(equation)
        if self.bans(equation) or any(body.form not in held for _, body in self.required):
            return False
        # A second copy of a signed term, inside a bracket, could overturn its sign.
        signed = {body.form for sign, body in self.required if sign}
        others = (term for term in terms_of(equation) if signed and split(term)[1].form not in signed)
        return not any(signed & coefficients(expand(_lowered(term))).keys() for term in others)

    def completed(self, equation: Expr) -> Expr:
        """With every required term. One that was missing starts next to zero."""
        missing = [(sign, body) for sign, body in self.required if body.form not in coefficients(equation)]
        added = [scaled(constant((sign or 1) * _PINNED), body) for sign, body in missing]
        return add(equation, *added) if added else equation

    def pinned(self, equation: Expr) -> Expr:
        """The same object if the signs are as required. Otherwise the wrong ones are fixed next to zero."""
        wrong = {body.form: sign for sign, body in self.required if sign * _value(equation, body) < 0}
        if not wrong:
            return equation
        pairs = map(split, terms_of(equation))
        return add(*[scaled(number(wrong[b.form] * _PINNED) if b.form in wrong else c, b) for c, b in pairs])

    def limits(self, equation: Expr) -> Iterator[tuple[float, float]]:
        """The bounds of each constant, from left to right. A required sign bounds its term's coefficient."""
        signs = {body.form: sign for sign, body in self.required}
        for coefficient, body in map(split, terms_of(equation)):
            if coefficient.n_constants:
                sign = signs.get(body.form, 0)
                yield (_PINNED if sign > 0 else -inf), (-_PINNED if sign < 0 else inf)
            yield from [(-inf, inf)] * body.n_constants

    def signed(self, equation: Expr) -> bool:
        """Whether every sign is as required."""
        return all(sign * _value(equation, body) > 0 for sign, body in self.required if sign)

    def opposed(self, equation: Expr) -> list[int]:
        """The positions of the required terms that are pinned."""
        return [
            k
            for k, (sign, body) in enumerate(self.required)
            if 0 < sign * _value(equation, body) <= 2 * _PINNED
        ]


def _lowered(term: Expr) -> Expr:
    """With the whole powers of sums that are too high to expand at a lower one, which has the same first terms."""
    powers = map(as_power, factors_of(term))
    high = LARGEST_EXPANDED_POWER
    return mul(*[power(b, high if b.op == ADD and is_whole(e) and e.value > high else e) for b, e in powers])


def coefficients(equation: Expr) -> dict[str, Expr]:
    """The coefficient of each term, by the form of the rest."""
    return {body.form: coefficient for coefficient, body in map(split, terms_of(equation))}


def _value(equation: Expr, body: Expr) -> float:
    return coefficients(equation).get(body.form, number(0)).value
