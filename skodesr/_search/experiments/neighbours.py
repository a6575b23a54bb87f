"""The neighbours of a fitted fit that promise most: with a term more, fewer or exchanged, or other effects.

One sweep with every possible term at a coefficient of zero gives the Gauss-Newton equations G δ = g of them all.
The gain of any subset S of the coefficients θ is then bᵀ G⁻¹ b on S, with b = g + G θ, as in stepwise regression.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, MUL
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import (
    Expr,
    add,
    constant,
    map_leaves,
    mul,
    number,
    split,
    terms_of,
    variables_of,
)
from skodesr._fitting.fit import Fit, Place
from skodesr._fitting.scales import held_unknowns
from skodesr._fitting.screening import arguments_of
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.variation import LEAST_SPREAD, Estimates
from skodesr._search.experiments.prices import bends, start_price
from skodesr._search.experiments.terms import Roles, covariate_factors, rate_bodies, start_bodies
from skodesr._search.systems.prices import SystemPricing


class Option(NamedTuple):
    """A term that a part could gain."""

    part: int
    body: Expr
    price: float
    values: Array  # along the path


class TermMoves:
    """`offers` holds further bodies for each hole. `weight` is the nats that a unit of squared error is worth."""

    def __init__(
        self,
        shooting: Shooting,
        fit: Fit,
        pricing: SystemPricing,
        offers: Sequence[Sequence[Expr]],
        weight: float,
    ) -> None:
        self.fit, self.weight, self.settings = fit, weight, pricing.settings.experiments
        self.prior, roles = pricing.prior(fit.model), pricing.roles(fit.model)
        n, path = len(fit.model.equations), shooting.path(fit)
        self.points = np.vstack([path.x[:, :n].T, path.u.T])
        self.held = held_unknowns(fit, shooting.symmetries(fit))
        self.options = [o for k in range(len(fit.parts)) for o in self._options(k, roles, offers, shooting)]
        parts = [
            Expr(
                ADD,
                (
                    part,
                    *[Expr(MUL, (constant(0), _fixed(o.body))) for o in self.options if o.part == k],
                    number(0),
                ),
            )
            for k, part in enumerate(fit.parts)
        ]
        # The wide fit has each part's own unknowns, and then its options.
        old = [True] * len(fit.solution.constants)
        for part, wide in zip(fit.parts, parts, strict=True):
            old += [True] * part.n_constants + [False] * (wide.n_constants - part.n_constants)
        loadings = np.zeros((len(old), len(fit.population.spreads)))
        loadings[old] = fit.population.loadings
        count = len(fit.solution.fillings)
        population = fit.population._replace(start_formulas=tuple(parts[count:]), loadings=loadings)
        wide_fit = fit._replace(
            solution=fit.solution._replace(fillings=tuple(parts[:count])), population=population
        )
        order = np.append(np.argsort(np.logical_not(old), kind="stable"), len(old))
        normal = shooting.linearised(wide_fit).normal()[np.ix_(order, order)]
        self.gram, self.right = normal[:-1, :-1], normal[-1, :-1]

    def _price(self, part: int, body: Expr) -> float:
        fillings = self.fit.solution.fillings
        if part >= len(fillings):
            return start_price(body, self.settings)
        context = self.prior.context(part, (*fillings[:part], number(0), *fillings[part + 1 :]))
        return self.settings.bent * bends(self.fit.model, body) + self.prior.of_hole[part].price(
            mul(constant(), body), context._replace(rule=type(context.rule)())
        )

    def _arguments(self, part: int) -> Array:
        model = self.fit.model
        if part >= len(model.holes) or model.holes[part].equation is not None:
            return self.points
        return arguments_of(model, self.fit.solution, part, self.points)

    def _options(
        self, part: int, roles: Roles, offers: Sequence[Sequence[Expr]], shooting: Shooting
    ) -> Iterator[Option]:
        model, points = self.fit.model, self._arguments(part)
        present = [split(term)[1] for term in terms_of(self.fit.parts[part])]
        if (state := part - len(model.holes)) >= 0:
            bodies = (
                start_bodies(roles, model) if state in roles.unmeasured and state not in model.starts else []
            )
            points = points[:, shooting.data.bounds[:-1]]
        else:
            hole = model.holes[part]
            if hole.equation is None:
                roles = Roles(list(range(len(points))), [], [], [], [], [])
            elif hole.equation not in roles.states:
                return
            bodies = [*rate_bodies(roles, hole.equation or 0, points, hole.scales), *offers[part]]
            bodies += [mul(body, w) for body in present for w in covariate_factors(roles, points)]
            shared = (
                split(term)[1]
                for k, other in enumerate(model.holes)
                for term in terms_of(self.fit.parts[k])
                if None not in (hole.equation, other.equation)
            )
            bodies = [body for body in (*shared, *bodies) if not hole.rule.bans(body)]
            if hole.equation in roles.drugs:
                sources = {*roles.drugs, *roles.unmeasured, *roles.doses}
                bodies = [body for body in bodies if variables_of(body) & sources]
        forms = {body.form for body in present}
        bodies = list({repr(body): body for body in bodies if body.form not in forms}.values())
        for body, values in zip(bodies, evaluate(bodies, points) if bodies else (), strict=True):
            if np.abs(values).max() < 1e4 and (price := self._price(part, body)) < np.inf:
                yield Option(part, body, price, values)

    def best(self, count: int, digit: float) -> Iterator[Fit]:
        """`digit` is what a constant pays for its digits."""
        fit, p = self.fit, len(self.fit.unknowns)
        terms = {
            (k, body.form, 0): body
            for k, part in enumerate(fit.parts)
            for _, body in map(split, terms_of(part))
        }
        linear = [place for place in fit.places if place in terms and fit.places[place] not in self.held]
        theta = np.zeros(len(self.gram))
        theta[[fit.places[place] for place in linear]] = fit.unknowns[[fit.places[place] for place in linear]]
        sizes = np.sqrt(np.abs(self.gram.diagonal())) + 1e-150
        gram, right = self.gram / sizes / sizes[:, None], (self.right + self.gram @ theta) / sizes
        prices = np.array([option.price + digit * (1 + option.body.n_constants) for option in self.options])
        moves: list[tuple[float, Place | None, list[int], list[int], Array]] = []

        def step(kept: list[int], added: list[int]) -> tuple[float, Array, Array]:
            """The error that a subset removes, its solution, and the net gain of each further option."""
            chosen = [*kept, *(p + k for k in added)]
            solved = np.linalg.solve(
                gram[np.ix_(chosen, chosen)] + 1e-9 * np.eye(len(chosen)),
                np.column_stack([right[chosen], gram[chosen, p:]]),
            )
            left = gram.diagonal()[p:] - (gram[chosen, p:] * solved[:, 1:]).sum(axis=0)
            gains = (right[p:] - right[chosen] @ solved[:, 1:]) ** 2 / np.maximum(left, 1e-7)
            return (
                right[chosen] @ solved[:, 0],
                solved[:, 0] / sizes[chosen],
                self.weight * gains * (left > 1e-7) - prices,
            )

        for dropped in (None, *linear):
            gone = [k for place, k in fit.places.items() if dropped and place[:2] == dropped[:2]]
            kept = [k for k in range(p) if k not in gone and k not in self.held]
            saved = self._price(dropped[0], terms[dropped]) + digit * len(gone) if dropped else 0.0
            removed, values, gains = step(kept, [])
            if dropped is None:
                present = removed
            else:
                moves.append((self.weight * (removed - present) + saved, dropped, kept, [], values))
            for first in np.argsort(-gains)[: 2 if dropped else count].tolist():
                added = [first]
                for _ in range(1 if dropped else 2):
                    removed, values, more = step(kept, added)
                    gain = self.weight * (removed - present) + saved - prices[added].sum()
                    moves.append((gain, dropped, kept, added, values))
                    if not more.max() > 0:
                        break
                    added = [*added, int(more.argmax())]
        moves.sort(key=lambda move: -move[0])
        # A first-order gain flatters pairs, and misjudges what a removal costs, so each kind gets its turn.
        for kind, most in (((0, 1), count), ((1, 1), count), ((1, 0), count // 2 + 1), ((0, 2), count // 2)):
            alike = [move for move in moves if (move[1] is not None, len(move[3])) == kind]
            for rank, (gain, dropped, kept, added, values) in enumerate(alike[:most]):
                if gain > -self.settings.promise or (not rank and dropped):
                    yield self._edited(dropped, [self.options[k] for k in added], kept, theta, values)
        for place in (place for place in terms if fit.places.get(place) in self.held):
            yield from self._lookalikes(place, terms[place])

    def _edited(
        self, dropped: Place | None, added: list[Option], kept: list[int], theta: Array, values: Array
    ) -> Fit:
        """An addition starts next to the present fit. An exchange takes the linear step, if that keeps signs."""
        unknowns, coefficients = self.fit.unknowns, 1e-3 * np.sign(values[len(kept) :] + 1e-300)
        if dropped is not None:
            moved = unknowns[kept] - theta[kept] + values[: len(kept)]
            unknowns[kept] = np.where(
                (theta[kept] != 0) | (moved * unknowns[kept] > 0), moved, 0.3 * unknowns[kept]
            )
            named = len(self.fit.solution.constants)
            unknowns[:named], coefficients = self.fit.unknowns[:named], values[len(kept) :]
        return self._with_terms(
            self.fit.with_unknowns(unknowns), dropped, list(zip(coefficients, added, strict=True))
        )

    def _lookalikes(self, place: Place, body: Expr) -> Iterator[Fit]:
        """A term that fixes a scale cannot be judged by its removal, so it gives way to those most like it."""
        if place[0] >= len(self.fit.model.holes):
            return
        own = evaluate([body], self._arguments(place[0]))[0]
        options = [
            o for o in self.options if o.part == place[0] and variables_of(o.body) >= variables_of(body)
        ]
        options.sort(
            key=lambda o: o.price - 30 * (o.values @ own) ** 2 / (o.values @ o.values * (own @ own) + 1e-300)
        )
        for option in options[: self.settings.lookalikes]:
            ratio = option.values @ own / (option.values @ option.values + 1e-300)
            yield self._with_terms(
                self.fit, place, [(ratio * self.fit.unknowns[self.fit.places[place]], option)]
            )

    @staticmethod
    def _with_terms(fit: Fit, dropped: Place | None, added: list[tuple[float, Option]]) -> Fit:
        parts, heirs = list(fit.parts), {}
        if dropped:
            parts[dropped[0]] = add(
                *[t for t in terms_of(parts[dropped[0]]) if split(t)[1].form != dropped[1]]
            )
        for value, option in added:
            parts[option.part] = add(parts[option.part], mul(constant(value), option.body))
            if dropped and dropped[0] == option.part:
                heirs[option.part, option.body.form, 0] = dropped
        return fit.with_parts(tuple(parts), heirs)


def _fixed(body: Expr) -> Expr:
    return (
        map_leaves(body, lambda leaf: number(leaf.value) if leaf.op == CONSTANT else leaf)
        if body.n_constants
        else body
    )


def possible_loadings(fit: Fit, tied: bool) -> Array:
    """Rows for what one effect may scale: a constant, a process wherever it stands, or a whole rate.

    Where totals are `tied` down, only processes keep them so.
    """
    holes, p = range(len(fit.model.holes)), len(fit.unknowns)
    processes: dict[tuple[str, int], list[int]] = {}
    for (part, form, inner), k in fit.places.items():
        if part < len(holes):
            processes.setdefault((form, inner), []).append(k)
    groups = list(processes.values())
    if not tied:
        groups += [[k] for group in groups for k in group] + [fit.coefficients(part) for part in holes]
    present = {tuple(np.flatnonzero(loading).tolist()) for loading in fit.population.loadings.T}
    chosen = sorted({tuple(group) for group in groups if group} - present)
    return np.reshape([np.isin(np.arange(p), group) for group in chosen], (len(chosen), p)).astype(float)


def own_estimates(shooting: Shooting, fit: Fit, loadings: Array) -> Estimates:
    """What each run says of a new effect with each of the `loadings`, to first order."""
    linearised, directions = shooting.linearised(fit), loadings * fit.unknowns
    normals = np.array([linearised.normal(slice(a, b)) for a, b in pairwise(shooting.grid.firsts.tolist())])
    precisions = np.maximum(np.einsum("ea,rab,eb->er", directions, normals[:, :-1, :-1], directions), 1e-9)
    free = np.ones(len(loadings), bool)
    return Estimates(directions @ normals[:, -1, :-1].T / precisions, precisions / fit.level, free, ~free)


def new_effects(shooting: Shooting, fit: Fit, tied: bool, least_gain: float, count: int) -> Iterator[Fit]:
    if not len(loadings := possible_loadings(fit, tied)):
        return
    estimates = own_estimates(shooting, fit, loadings)
    _, spreads, gains = estimates.likeliest(np.full(len(loadings), LEAST_SPREAD), 1.0)
    for k in np.argsort(-gains)[:count]:
        if gains[k] > least_gain:
            yield fit.with_effect(loadings[k], max(2 * spreads[k], 0.1))


def other_effects(fit: Fit, tied: bool, chosen: bool) -> Iterator[Fit]:
    """With a wide effect made additive. If the effects were `chosen`, also without each, or with it on a wider set."""
    population, count = fit.population, len(fit.population.spreads)
    for j, loading in enumerate(population.loadings.T):
        without, (members,) = fit.with_effects(np.arange(count) != j), np.nonzero(loading)
        bounds = [(c.low, c.high) for k, c in enumerate(fit.model.constants) if k in members]
        if population.spreads[j] > 0.6 and not population.additive[j] and not np.isfinite(bounds).any():
            yield without.with_effect(loading * fit.unknowns, 1.0, additive=True)
        if chosen:
            yield without
            for other in possible_loadings(fit, tied):
                if (other * loading).any():
                    yield without.with_effect(other, population.spreads[j])
