"""The terms that a fit could gain, and the normal equations of the fit with all of them.

A fit's *parts* are its fillings, followed by the start formula of each state.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, MUL
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    constant,
    map_leaves,
    mul,
    number,
    split,
    terms_of,
    variables_of,
)
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import arguments_of
from skodesr._fitting.shooting import Shooting
from skodesr._model.rules import Rule
from skodesr._search.systems.latent.prices import bends, start_price
from skodesr._search.systems.latent.terms import VariableRoles, covariate_factors, rate_bodies, start_bodies
from skodesr._search.systems.prices import SystemPricing

_LARGEST_VALUE = 1e4  # A term that gets larger than this along the fitted path is no option.


class Option(NamedTuple):
    """A term that a part could gain."""

    part: int
    body: Expr
    price: float
    values: Array  # These are the body's values along the fitted path.


def bodies_of(part: Expr) -> list[Expr]:
    """Return the terms without their coefficients."""
    return [body for _, body in map(split, terms_of(part))]


class TermMenu:
    """The options of one fit, and the prices of its terms."""

    def __init__(self, shooting: Shooting, fit: Fit, pricing: SystemPricing) -> None:
        self._fit = fit
        self._settings = pricing.settings.latent
        self._prior = pricing.prior(fit.model)
        self._roles = pricing.roles(fit.model)
        path = shooting.path(fit)
        states = path.x[:, : len(fit.model.equations)]
        self._points = np.vstack([states.T, path.u.T])
        self._run_starts = shooting.data.bounds[:-1]

    def price(self, part: int, body: Expr) -> float:
        """Return the price of one term in a part, beside the other fillings."""
        fillings = self._fit.fillings
        if part >= len(fillings):
            return start_price(body, self._settings)
        others = (*fillings[:part], ZERO, *fillings[part + 1 :])
        # The rule is left out, since a lone term lacks the others that it may require.
        context = self._prior.context(part, others)._replace(rule=Rule())
        as_term = self._prior.of_hole[part].price(mul(constant(), body), context)
        return self._settings.bent * bends(self._fit.model, body) + as_term

    def arguments(self, hole: int) -> Array:
        """Return the values of a hole's arguments along the fitted path."""
        model = self._fit.model
        if model.holes[hole].equation is not None:
            return self._points
        return arguments_of(model, self._fit.solution, hole, self._points)

    def options(self, offers: Sequence[Sequence[Expr]]) -> list[Option]:
        """Return the options of all parts, in the order of those. `offers` holds further bodies for each hole."""
        model = self._fit.model
        n_holes = len(model.holes)
        options: list[Option] = []
        for k, hole in enumerate(model.holes):
            if hole.equation is None or hole.equation in self._roles.states:
                points = self.arguments(k)
                options += self._usable(k, self._filling_bodies(k, points, offers[k]), points)
        for state in range(len(self._fit.population.start_formulas)):
            if state in self._roles.unmeasured and state not in model.starts:
                bodies = start_bodies(self._roles, model)
                options += self._usable(n_holes + state, bodies, self._points[:, self._run_starts])
        return options

    def _filling_bodies(self, k: int, points: Array, offered: Sequence[Expr]) -> list[Expr]:
        """Return the bodies that the filling of hole `k` may gain."""
        hole = self._fit.model.holes[k]
        if hole.equation is None:
            roles = VariableRoles.of_function(len(points))
            bodies = list(rate_bodies(roles, 0, points, hole.scales))
        else:
            roles = self._roles
            bodies = self._bodies_in_rates()
            bodies += rate_bodies(roles, hole.equation, points, hole.scales)
        bodies += offered
        for body in bodies_of(self._fit.fillings[k]):
            bodies += [mul(body, factor) for factor in covariate_factors(roles, points)]

        bodies = [body for body in bodies if not hole.rule.bans(body)]
        if hole.equation in roles.drugs:
            # A drug is absent before its dose, so each of its terms must vanish with one of these variables.
            sources = {*roles.drugs, *roles.unmeasured, *roles.doses}
            bodies = [body for body in bodies if variables_of(body) & sources]
        return bodies

    def _bodies_in_rates(self) -> list[Expr]:
        """Return the bodies in all the searched rates, since one process often feeds two of them."""
        bodies = []
        for hole, filling in zip(self._fit.model.holes, self._fit.fillings, strict=True):
            if hole.equation is not None:
                bodies += bodies_of(filling)
        return bodies

    def _usable(self, part: int, bodies: list[Expr], points: Array) -> Iterator[Option]:
        """Yield an option for each different body that is new to the part, allowed, and moderate at the points."""
        present = {body.form for body in bodies_of(self._fit.parts[part])}
        # Bodies of one form are different if their inner constants are.
        distinct = {repr(body): body for body in bodies if body.form not in present}
        bodies = list(distinct.values())
        if not bodies:
            return
        for body, values in zip(bodies, evaluate(bodies, points), strict=True):
            if np.abs(values).max() < _LARGEST_VALUE:
                price = self.price(part, body)
                if price < np.inf:
                    yield Option(part, body, price, values)


def normal_equations(shooting: Shooting, fit: Fit, options: list[Option]) -> tuple[Array, Array]:
    """Return G and g of the Gauss-Newton equations G δ = g, for the fit's unknowns and then each option's coefficient.

    They come from one sweep of a wide fit, which has every option at a coefficient of zero.
    """
    parts = []
    # The wide fit has each part's unknowns, and then its options.
    is_option = [False] * len(fit.solution.constants)
    for k, part in enumerate(fit.parts):
        wide_part = _with_zero_terms(part, [option.body for option in options if option.part == k])
        parts.append(wide_part)
        is_option += [False] * part.n_constants
        is_option += [True] * (wide_part.n_constants - part.n_constants)

    loadings = np.zeros((len(is_option), len(fit.population.spreads)))
    loadings[np.logical_not(is_option)] = fit.population.loadings
    n_fillings = len(fit.fillings)
    wide_fit = fit._replace(
        solution=fit.solution._replace(fillings=tuple(parts[:n_fillings])),
        population=fit.population._replace(start_formulas=tuple(parts[n_fillings:]), loadings=loadings),
    )
    normal = shooting.linearised(wide_fit).normal()
    order = np.argsort(is_option, kind="stable")
    return normal[np.ix_(order, order)], normal[-1, order]


def _with_zero_terms(part: Expr, bodies: list[Expr]) -> Expr:
    """Return the part plus each body at a free coefficient of zero. Their inner constants are fixed.

    The nodes are built directly, since `add` and `mul` would merge and reorder the terms.
    """
    terms = [Expr(MUL, (constant(0), _with_fixed_constants(body))) for body in bodies]
    return Expr(ADD, (part, *terms, ZERO))  # The zero gives the sum two arguments even without any bodies.


def _with_fixed_constants(body: Expr) -> Expr:
    def fixed(leaf: Expr) -> Expr:
        return number(leaf.value) if leaf.op == CONSTANT else leaf

    if not body.n_constants:
        return body
    return map_leaves(body, fixed)
