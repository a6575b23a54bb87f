"""What the user knows of the filling of one hole: the terms that it must hold, and what it may not hold.

A *term* is a coefficient times a *body*, as `split` gives them. Rules speak of bodies, and compare them by their forms.
"""

from collections.abc import Sequence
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
from skodesr._model.rescaling import unscaled_variables

# A coefficient that the data push against its required sign is *pinned* at this size, in rescaled units.
_PINNED = 1e-9
_UNBOUNDED = (-inf, inf)
_BOUNDS_BY_SIGN = {1: (_PINNED, inf), -1: (-inf, -_PINNED), 0: _UNBOUNDED}


class Rule(NamedTuple):
    """What `require`, `forbid` and `max_size` say of one filling. The default allows everything."""

    # Each required term is a sign and a body. The sign is 1 or -1, or 0 if either will do.
    required: tuple[tuple[int, Expr], ...] = ()
    banned_variables: frozenset[int] = frozenset()
    banned_terms: tuple[Expr, ...] = ()
    # The most nodes that a filling may have.
    largest: float = inf

    @property
    def requires_signs(self) -> bool:
        """Whether some required term must have a certain sign."""
        return any(sign != 0 for sign, _ in self.required)

    # The same rule for other variables

    def for_columns(self, columns: Sequence[int]) -> "Rule":
        """Return the rule for a table of these variables alone. They must include those of the required terms."""
        replacements = [variable(0)] * (max(columns) + 1)
        for i in columns:
            replacements[i] = variable(columns.index(i))

        required = [(sign, substitute(body, replacements)) for sign, body in self.required]
        banned_variables = [k for k, i in enumerate(columns) if i in self.banned_variables]
        banned_terms = []
        for body in self.banned_terms:
            if variables_of(body) <= set(columns):
                banned_terms.append(substitute(body, replacements))
        return Rule(tuple(required), frozenset(banned_variables), tuple(banned_terms), self.largest)

    def widened(self, first: int, count: int) -> "Rule":
        """Return the rule for a model with `count` more variables in front of the one numbered `first`."""

        def new_index(index: int) -> int:
            if index >= first:
                return index + count
            return index

        def moved(leaf: Expr) -> Expr:
            if leaf.op == VARIABLE:
                return variable(new_index(int(leaf.value)))
            return leaf

        required = [(sign, map_leaves(body, moved)) for sign, body in self.required]
        banned_variables = [new_index(i) for i in self.banned_variables]
        banned_terms = [map_leaves(body, moved) for body in self.banned_terms]
        return Rule(tuple(required), frozenset(banned_variables), tuple(banned_terms), self.largest)

    def rescaled(self, scales: Sequence[float]) -> "Rule":
        """Return the rule for variables that are divided by `scales`."""
        variables = unscaled_variables(scales)
        required = [(sign, _rescaled_body(body, variables)) for sign, body in self.required]
        banned_terms = [_rescaled_body(body, variables) for body in self.banned_terms]
        return Rule(tuple(required), self.banned_variables, tuple(banned_terms), self.largest)

    # Whether an equation keeps the rule

    def bans(self, expr: Expr) -> bool:
        """Return whether an expression holds a banned variable, or a banned term as written or multiplied out."""
        if self.banned_variables and self.banned_variables & variables_of(expr):
            return True
        if not self.banned_terms:
            return False
        for spelling in (expr, expand(expr)):
            held = coefficients(spelling)
            if any(body.form in held for body in self.banned_terms):
                return True
        return False

    def allows(self, equation: Expr) -> bool:
        """Return whether the form of an equation keeps the rule. `signed` checks the values of its coefficients."""
        if self.largest < inf and _count_nodes(equation) > self.largest:
            return False
        if self.bans(equation):
            return False
        if not self.required:
            return True
        held = coefficients(equation)
        if any(body.form not in held for _, body in self.required):
            return False
        return not self._hides_signed_term(equation)

    def _hides_signed_term(self, equation: Expr) -> bool:
        """Return whether a bracket holds a second copy of a signed term, which could overturn that sign."""
        signed_forms = {body.form for sign, body in self.required if sign != 0}
        if not signed_forms:
            return False
        for term in terms_of(equation):
            _, body = split(term)
            if body.form in signed_forms:
                continue
            multiplied_out = expand(_with_expandable_powers(term))
            if not signed_forms.isdisjoint(coefficients(multiplied_out)):
                return True
        return False

    def signed(self, equation: Expr) -> bool:
        """Return whether each required term has its required sign."""
        for sign, body in self.required:
            if sign != 0 and not sign * _coefficient_value(equation, body) > 0:
                return False
        return True

    def opposed(self, equation: Expr) -> list[int]:
        """Return the positions among the required terms of those that are pinned, since the data oppose their sign."""
        positions = []
        for k, (sign, body) in enumerate(self.required):
            size = sign * _coefficient_value(equation, body)
            if 0 < size <= 2 * _PINNED:
                positions.append(k)
        return positions

    # Making an equation keep the rule

    def completed(self, equation: Expr) -> Expr:
        """Return the equation with every required term. One that was missing gets a coefficient next to zero."""
        if not self.required:
            return equation
        held = coefficients(equation)
        missing = []
        for sign, body in self.required:
            if body.form not in held:
                value = -_PINNED if sign < 0 else _PINNED
                missing.append(scaled(constant(value), body))
        if not missing:
            return equation
        return add(equation, *missing)

    def pinned(self, equation: Expr) -> Expr:
        """Return the equation with each coefficient of the wrong sign fixed next to zero.

        If all signs are as required, the result is the very object that was passed.
        """
        pinned_values = {}
        for sign, body in self.required:
            if sign * _coefficient_value(equation, body) < 0:
                pinned_values[body.form] = sign * _PINNED
        if not pinned_values:
            return equation

        terms = []
        for term in terms_of(equation):
            coefficient, body = split(term)
            if body.form in pinned_values:
                coefficient = number(pinned_values[body.form])
            terms.append(scaled(coefficient, body))
        return add(*terms)

    def limits(self, equation: Expr) -> list[tuple[float, float]]:
        """Return the bounds of each constant, from left to right. A required sign bounds its term's coefficient."""
        signs = {body.form: sign for sign, body in self.required}
        bounds = []
        for term in terms_of(equation):
            coefficient, body = split(term)
            if coefficient.n_constants:
                sign = signs.get(body.form, 0)
                bounds.append(_BOUNDS_BY_SIGN[sign])
            bounds += [_UNBOUNDED] * body.n_constants
        return bounds


def coefficients(equation: Expr) -> dict[str, Expr]:
    """Return the coefficient of each term, by the form of its body."""
    by_form = {}
    for term in terms_of(equation):
        coefficient, body = split(term)
        by_form[body.form] = coefficient
    return by_form


def _coefficient_value(equation: Expr, body: Expr) -> float:
    """Return the coefficient that a body has in an equation, which is 0 if the equation lacks that term."""
    coefficient = coefficients(equation).get(body.form)
    if coefficient is None:
        return 0.0
    return coefficient.value


def _count_nodes(expr: Expr) -> int:
    return sum(1 for _ in walk(expr))


def _rescaled_body(body: Expr, variables: Sequence[Expr]) -> Expr:
    """Return a body with `variables` put in, and without the factors that its coefficient can absorb."""
    _, rescaled = split(substitute(body, variables))
    factors = []
    for factor in factors_of(rescaled):
        base, exponent = as_power(factor)
        unit, bare_base = split(base)
        if exponent.is_scalar and unit.value > 0:
            base = bare_base
        factors.append(power(base, exponent))
    return mul(*factors)


def _with_expandable_powers(term: Expr) -> Expr:
    """Return a term in which each whole power of a sum is low enough for `expand` to multiply it out.

    A power that is too high is replaced by a lower one, which has the same first terms.
    """
    factors = []
    for factor in factors_of(term):
        base, exponent = as_power(factor)
        if base.op == ADD and is_whole(exponent) and exponent.value > LARGEST_EXPANDED_POWER:
            exponent = number(LARGEST_EXPANDED_POWER)
        factors.append(power(base, exponent))
    return mul(*factors)
