"""The neighbours of a fitted trial that promise most: with a term more, fewer or exchanged, or other effects.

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
from skodesr._fitting.mixed import FIRST_ROW, MixedShooting
from skodesr._fitting.screening import arguments_of
from skodesr._fitting.trials import Place, Trial
from skodesr._fitting.variation import LEAST_SPREAD, Estimates
from skodesr._search.experiments.costs import bends, losses_of, onset_price, path_points, slow_links
from skodesr._search.experiments.terms import Roles, covariate_factors, onset_bodies, rate_bodies
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Experiments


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
        shooting: MixedShooting,
        trial: Trial,
        prior: ModelPrior,
        roles: Roles,
        offers: Sequence[Sequence[Expr]],
        weight: float,
    ) -> None:
        self.trial, self.prior, self.weight = trial, prior, weight
        n, path = len(trial.model.equations), shooting.path(trial)
        self.points = np.vstack([path.x[:, :n].T, path.u.T])
        self.held = shooting.held(trial)
        self.options = [o for k in range(len(trial.parts)) for o in self._options(k, roles, offers, shooting)]
        parts = [
            Expr(
                ADD,
                (
                    part,
                    *[Expr(MUL, (constant(0), _fixed(o.body))) for o in self.options if o.part == k],
                    number(0),
                ),
            )
            for k, part in enumerate(trial.parts)
        ]
        # The wide trial has each part's own unknowns, and then its options.
        old = [True] * len(trial.solution.constants)
        for part, wide in zip(trial.parts, parts, strict=True):
            old += [True] * part.n_constants + [False] * (wide.n_constants - part.n_constants)
        loadings = np.zeros((len(old), len(trial.population.spreads)))
        loadings[old] = trial.population.loadings
        count = len(trial.solution.fillings)
        population = trial.population._replace(onsets=tuple(parts[count:]), loadings=loadings)
        wide_trial = trial._replace(
            solution=trial.solution._replace(fillings=tuple(parts[:count])), population=population
        )
        order = np.append(np.argsort(np.logical_not(old), kind="stable"), len(old))
        normal = shooting.linearised(wide_trial).normal()[np.ix_(order, order)]
        self.gram, self.right = normal[:-1, :-1], normal[-1, :-1]

    def _price(self, part: int, body: Expr) -> float:
        fillings = self.trial.solution.fillings
        if part >= len(fillings):
            return onset_price(body)
        context = self.prior.context(part, (*fillings[:part], number(0), *fillings[part + 1 :]))
        return Experiments.BENT * bends(self.trial.model, body) + self.prior.of_hole[part].price(
            mul(constant(), body), context._replace(rule=type(context.rule)())
        )

    def _arguments(self, part: int) -> Array:
        model = self.trial.model
        if part >= len(model.holes) or model.holes[part].equation is not None:
            return self.points
        return arguments_of(model, self.trial.solution, part, self.points)

    def _options(
        self, part: int, roles: Roles, offers: Sequence[Sequence[Expr]], shooting: MixedShooting
    ) -> Iterator[Option]:
        model, points = self.trial.model, self._arguments(part)
        present = [split(term)[1] for term in terms_of(self.trial.parts[part])]
        if (state := part - len(model.holes)) >= 0:
            bodies = (
                onset_bodies(roles, model) if state in roles.unmeasured and state not in model.starts else []
            )
            points = points[:, shooting.data.bounds[:-1] + FIRST_ROW]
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
                for term in terms_of(self.trial.parts[k])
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

    def best(self, count: int, digit: float) -> Iterator[Trial]:
        """`digit` is what a constant pays for its digits."""
        trial, p = self.trial, len(self.trial.unknowns)
        terms = {
            (k, body.form, 0): body
            for k, part in enumerate(trial.parts)
            for _, body in map(split, terms_of(part))
        }
        linear = [place for place in trial.places if place in terms and trial.places[place] not in self.held]
        theta = np.zeros(len(self.gram))
        theta[[trial.places[place] for place in linear]] = trial.unknowns[
            [trial.places[place] for place in linear]
        ]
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
            gone = [k for place, k in trial.places.items() if dropped and place[:2] == dropped[:2]]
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
                if gain > -Experiments.PROMISE or (not rank and dropped):
                    yield self._edited(dropped, [self.options[k] for k in added], kept, theta, values)
        for place in (place for place in terms if trial.places.get(place) in self.held):
            yield from self._lookalikes(place, terms[place])

    def _edited(
        self, dropped: Place | None, added: list[Option], kept: list[int], theta: Array, values: Array
    ) -> Trial:
        """An addition starts next to the present fit. An exchange takes the linear step, if that keeps signs."""
        unknowns, coefficients = self.trial.unknowns, 1e-3 * np.sign(values[len(kept) :] + 1e-300)
        if dropped is not None:
            moved = unknowns[kept] - theta[kept] + values[: len(kept)]
            unknowns[kept] = np.where(
                (theta[kept] != 0) | (moved * unknowns[kept] > 0), moved, 0.3 * unknowns[kept]
            )
            named = len(self.trial.solution.constants)
            unknowns[:named], coefficients = self.trial.unknowns[:named], values[len(kept) :]
        return self._with_terms(
            self.trial.with_unknowns(unknowns), dropped, list(zip(coefficients, added, strict=True))
        )

    def _lookalikes(self, place: Place, body: Expr) -> Iterator[Trial]:
        """A term that fixes a scale cannot be judged by its removal, so it gives way to those most like it."""
        if place[0] >= len(self.trial.model.holes):
            return
        own = evaluate([body], self._arguments(place[0]))[0]
        options = [
            o for o in self.options if o.part == place[0] and variables_of(o.body) >= variables_of(body)
        ]
        options.sort(
            key=lambda o: o.price - 30 * (o.values @ own) ** 2 / (o.values @ o.values * (own @ own) + 1e-300)
        )
        for option in options[: Experiments.LOOKALIKES]:
            ratio = option.values @ own / (option.values @ option.values + 1e-300)
            yield self._with_terms(
                self.trial, place, [(ratio * self.trial.unknowns[self.trial.places[place]], option)]
            )

    @staticmethod
    def _with_terms(trial: Trial, dropped: Place | None, added: list[tuple[float, Option]]) -> Trial:
        parts, heirs = list(trial.parts), {}
        if dropped:
            parts[dropped[0]] = add(
                *[t for t in terms_of(parts[dropped[0]]) if split(t)[1].form != dropped[1]]
            )
        for value, option in added:
            parts[option.part] = add(parts[option.part], mul(constant(value), option.body))
            if dropped and dropped[0] == option.part:
                heirs[option.part, option.body.form, 0] = dropped
        return trial.with_parts(tuple(parts), heirs)


def _fixed(body: Expr) -> Expr:
    return (
        map_leaves(body, lambda leaf: number(leaf.value) if leaf.op == CONSTANT else leaf)
        if body.n_constants
        else body
    )


def possible_loadings(trial: Trial, tied: bool) -> Array:
    """Rows for what one effect may scale: a constant, a process wherever it stands, or a whole rate.

    Where totals are `tied` down, only processes keep them so.
    """
    holes, p = range(len(trial.model.holes)), len(trial.unknowns)
    processes: dict[tuple[str, int], list[int]] = {}
    for (part, form, inner), k in trial.places.items():
        if part < len(holes):
            processes.setdefault((form, inner), []).append(k)
    groups = list(processes.values())
    if not tied:
        groups += [[k] for group in groups for k in group] + [trial.coefficients(part) for part in holes]
    present = {tuple(np.flatnonzero(loading).tolist()) for loading in trial.population.loadings.T}
    chosen = sorted({tuple(group) for group in groups if group} - present)
    return np.reshape([np.isin(np.arange(p), group) for group in chosen], (len(chosen), p)).astype(float)


def own_estimates(shooting: MixedShooting, trial: Trial, loadings: Array) -> Estimates:
    """What each run says of a new effect with each of the `loadings`, to first order."""
    linearised, directions = shooting.linearised(trial), loadings * trial.unknowns
    normals = np.array([linearised.normal(slice(a, b)) for a, b in pairwise(shooting.grid.firsts.tolist())])
    precisions = np.maximum(np.einsum("ea,rab,eb->er", directions, normals[:, :-1, :-1], directions), 1e-9)
    free = np.ones(len(loadings), bool)
    return Estimates(directions @ normals[:, -1, :-1].T / precisions, precisions / trial.level, free, ~free)


def new_effects(
    shooting: MixedShooting, trial: Trial, tied: bool, fraction: float, count: int
) -> Iterator[Trial]:
    if not len(loadings := possible_loadings(trial, tied)):
        return
    estimates = own_estimates(shooting, trial, loadings)
    _, spreads, gains = estimates.likeliest(np.full(len(loadings), LEAST_SPREAD), 1.0)
    for k in np.argsort(-gains)[:count]:
        if fraction * gains[k] > Experiments.EFFECT_PROMISE:
            yield trial.with_effect(loadings[k], max(2 * spreads[k], 0.1))


def other_effects(trial: Trial, tied: bool, chosen: bool) -> Iterator[Trial]:
    """With a wide effect made additive. If the effects were `chosen`, also without each, or with it on a wider set."""
    population, count = trial.population, len(trial.population.spreads)
    for j, loading in enumerate(population.loadings.T):
        without, (members,) = trial.with_effects(np.arange(count) != j), np.nonzero(loading)
        bounds = [(c.low, c.high) for k, c in enumerate(trial.model.constants) if k in members]
        if population.spreads[j] > 0.6 and not population.additive[j] and not np.isfinite(bounds).any():
            yield without.with_effect(loading * trial.unknowns, 1.0, additive=True)
        if chosen:
            yield without
            for other in possible_loadings(trial, tied):
                if (other * loading).any():
                    yield without.with_effect(other, population.spreads[j])


def flipped(shooting: MixedShooting, trial: Trial, roles: Roles, chosen: bool) -> Iterator[Trial]:
    """With the rates of a slow hidden state and of the one that it feeds exchanged, which gives the same curves.

    Effects that were `chosen` change places too.
    """
    if not roles.unmeasured:
        return
    points, unknowns = path_points(shooting, trial), trial.unknowns
    for pair in map(list, slow_links(trial, points, roles)[:2]):
        losses, nudged = losses_of(trial, points)[pair], unknowns * (1 + 0.01 * np.eye(len(unknowns)))
        slopes = np.reshape(
            [losses_of(trial.with_unknowns(row), points)[pair] / losses - 1 for row in nudged], (-1, 2)
        )
        if not len(slopes) or len({*(places := slopes.argmax(axis=0))}) < 2:
            continue
        values, loadings = unknowns.copy(), trial.population.loadings.copy()
        values[places] *= losses[::-1] / losses
        if any(not c.low <= value <= c.high for c, value in zip(trial.model.constants, values, strict=False)):
            continue
        if chosen and not trial.population.additive.any():
            loadings[places] = loadings[places[::-1]]
        other = trial.with_unknowns(values)
        other = other._replace(population=other.population._replace(loadings=loadings))
        for process_noise in Experiments.PROCESS_NOISES:
            other = shooting.with_process_noise(process_noise).fit(other._replace(level=1.0), tolerance=1.0)
        yield other._replace(misfit=np.inf)
