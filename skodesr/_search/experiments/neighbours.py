"""The neighbours of a fit that promise most, with a term more, fewer or exchanged.

One sweep with every possible term at a coefficient of zero gives the Gauss-Newton equations G δ = g of them all.
The gain of any subset S of the coefficients θ is then bᵀ G⁻¹ b on S, with b = g + G θ, as in stepwise regression.

The neighbours with other effects are in effect_moves.py.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, add, constant, mul, split, terms_of, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.scales import held_unknowns
from skodesr._fitting.shooting import Shooting
from skodesr._search.experiments.effect_moves import (
    new_effects,
    other_effects,
    own_estimates,
    possible_loadings,
)
from skodesr._search.experiments.term_options import Option, TermMenu, bodies_of, normal_equations
from skodesr._search.systems.prices import SystemPricing

__all__ = ["TermMoves", "new_effects", "other_effects", "own_estimates", "possible_loadings"]

_RIDGE = 1e-9  # This keeps the normal equations solvable where two unknowns act alike.
_LEAST_NEW = (
    1e-7  # An option gains nothing if a smaller share of its squared length is new to the present terms.
)
_EXCHANGES_PER_TERM = 2  # This many options are tried in the place of each term.
_FIRST_COEFFICIENT = (
    1e-3  # An added term starts with this size, so that the fit starts next to the present one.
)
_SHRINKING = (
    0.3  # An inner constant that a linear step would take through zero is multiplied by this instead.
)
_LIKENESS_WORTH = 30  # In the choice of lookalikes, a perfect correlation is worth this many nats.


class _Term(NamedTuple):
    """A term of the present fit."""

    part: int
    body: Expr
    coefficient: int  # This is the index of its coefficient among the unknowns.


class _Move(NamedTuple):
    """A change of terms, and what the linearised model expects of it."""

    gain: float  # This is in nats, after the prices.
    dropped: _Term | None
    added: list[int]  # These are indices of options.
    kept: list[int]  # These are the unknowns that are refitted.
    solution: Array  # This has the values for the kept unknowns, and then for the added options.


class _Kind(NamedTuple):
    """The moves that drop a term or do not, and add so many."""

    drops: bool
    n_added: int


class _Solved(NamedTuple):
    """The linearised fit of some unknowns and options."""

    explained: float  # This is the squared error that they remove.
    solution: Array
    gains: Array  # Each further option would remove this much more.


class TermMoves:
    """The moves that change the terms of one fit.

    `offers` holds further bodies for each hole. `weight` is the nats that a unit of squared error is worth.
    """

    def __init__(
        self,
        shooting: Shooting,
        fit: Fit,
        pricing: SystemPricing,
        offers: Sequence[Sequence[Expr]],
        weight: float,
    ) -> None:
        self._fit = fit
        self._weight = weight
        self._settings = pricing.settings.experiments
        self._menu = TermMenu(shooting, fit, pricing)
        self._options = self._menu.options(offers)
        # The held unknowns fix the arbitrary scales of hidden states, so they are not refitted.
        self._held = held_unknowns(fit, shooting.symmetries(fit))
        terms = _terms_of(fit)
        self._free_terms = [term for term in terms if term.coefficient not in self._held]
        self._held_terms = [term for term in terms if term.coefficient in self._held]

        # θ has the free coefficients, which are solved for. It is 0 for the other unknowns, whose steps are.
        gram, gradient = normal_equations(shooting, fit, self._options)
        coefficients = [term.coefficient for term in self._free_terms]
        self._theta = np.zeros(len(gram))
        self._theta[coefficients] = fit.unknowns[coefficients]
        self._n_unknowns = len(fit.unknowns)
        self._sizes = np.sqrt(np.abs(gram.diagonal())) + 1e-150
        self._gram = gram / self._sizes / self._sizes[:, None]
        self._right = (gradient + gram @ self._theta) / self._sizes

    def best(self, count: int, digit: float) -> Iterator[Fit]:
        """Yield starts for the most promising moves, about `count` of each kind.

        `digit` is what each constant pays for its Occam factor.
        """
        moves = sorted(self._moves(count, digit), key=lambda move: -move.gain)
        # A first-order gain flatters pairs, and misjudges what a removal costs, so each kind gets its turn.
        quotas = {
            _Kind(drops=False, n_added=1): count,
            _Kind(drops=True, n_added=1): count,
            _Kind(drops=True, n_added=0): count // 2 + 1,
            _Kind(drops=False, n_added=2): count // 2,
        }
        for kind, quota in quotas.items():
            alike = [move for move in moves if _kind_of(move) == kind]
            for rank, move in enumerate(alike[:quota]):
                is_always_tried = kind.drops and rank == 0
                if is_always_tried or move.gain > -self._settings.promise:
                    yield self._start_for(move)
        for term in self._held_terms:
            yield from self._lookalikes(term)

    def _moves(self, count: int, occam_price: float) -> Iterator[_Move]:
        """Yield the additions of the `count` best options, and the removal and the best exchanges of each term."""
        prices = np.array(
            [option.price + occam_price * (1 + option.body.n_constants) for option in self._options]
        )
        free = [k for k in range(self._n_unknowns) if k not in self._held]
        present = self._solve(free, [])
        yield from self._additions(free, present, prices, count)
        for term in self._free_terms:
            gone = _unknowns_of(self._fit, term)
            kept = [k for k in free if k not in gone]
            saving = self._menu.price(term.part, term.body) + occam_price * len(gone)
            without = self._solve(kept, [])
            gain = self._improvement(without, present) + saving
            yield _Move(gain, term, [], kept, without.solution)
            for option in self._most_promising(without, prices, _EXCHANGES_PER_TERM):
                exchanged = self._solve(kept, [option])
                gain = self._improvement(exchanged, present) + saving - prices[option]
                yield _Move(gain, term, [option], kept, exchanged.solution)

    def _additions(self, free: list[int], present: _Solved, prices: Array, count: int) -> Iterator[_Move]:
        """Yield the addition of each of the best options, alone and with a second one if that is worth its price."""
        for first in self._most_promising(present, prices, count):
            single = self._solve(free, [first])
            gain = self._improvement(single, present) - prices[first]
            yield _Move(gain, None, [first], free, single.solution)

            net_gains = self._weight * single.gains - prices
            if net_gains.max() > 0:
                both = [first, int(net_gains.argmax())]
                pair = self._solve(free, both)
                gain = self._improvement(pair, present) - prices[both].sum()
                yield _Move(gain, None, both, free, pair.solution)

    def _most_promising(self, solved: _Solved, prices: Array, count: int) -> list[int]:
        net_gains = self._weight * solved.gains - prices
        return list(np.argsort(-net_gains)[:count].tolist())

    def _improvement(self, solved: _Solved, present: _Solved) -> float:
        """Return the nats by which one linearised fit is closer to the data than the present one."""
        return self._weight * (solved.explained - present.explained)

    def _solve(self, kept: list[int], added: list[int]) -> _Solved:
        """Return the linearised fit of the `kept` unknowns and the `added` options."""
        n = self._n_unknowns
        gram = self._gram
        right = self._right
        chosen = [*kept, *(n + option for option in added)]
        solved = np.linalg.solve(
            gram[np.ix_(chosen, chosen)] + _RIDGE * np.eye(len(chosen)),
            np.column_stack([right[chosen], gram[chosen, n:]]),
        )
        new = gram.diagonal()[n:] - (gram[chosen, n:] * solved[:, 1:]).sum(axis=0)
        gains = (right[n:] - right[chosen] @ solved[:, 1:]) ** 2 / np.maximum(new, _LEAST_NEW)
        gains[new <= _LEAST_NEW] = 0.0
        return _Solved(float(right[chosen] @ solved[:, 0]), solved[:, 0] / self._sizes[chosen], gains)

    def _start_for(self, move: _Move) -> Fit:
        """Return the start of a move's fit. An addition starts next to the present fit, and others take the step."""
        options = [self._options[k] for k in move.added]
        coefficients = move.solution[len(move.kept) :]
        if move.dropped is None:
            unknowns = self._fit.unknowns
            coefficients = _FIRST_COEFFICIENT * np.sign(coefficients + 1e-300)
        else:
            unknowns = self._stepped_unknowns(move)
        added = list(zip(coefficients, options, strict=True))
        return _with_terms(self._fit.with_unknowns(unknowns), move.dropped, added)

    def _stepped_unknowns(self, move: _Move) -> Array:
        """Return the unknowns after a move's linear step. Inner constants keep their signs, and named ones stay."""
        unknowns = self._fit.unknowns
        present = unknowns[move.kept]
        theta = self._theta[move.kept]
        stepped = present - theta + move.solution[: len(move.kept)]
        is_coefficient = theta != 0
        keeps_sign = stepped * present > 0
        unknowns[move.kept] = np.where(is_coefficient | keeps_sign, stepped, _SHRINKING * present)
        named = self._fit.solution.constants
        unknowns[: len(named)] = named
        return unknowns

    def _lookalikes(self, term: _Term) -> Iterator[Fit]:
        """Yield the fit with a term exchanged for each of the options that are most like it.

        This is for a term that fixes a scale, which cannot be judged by its removal.
        """
        if term.part >= len(self._fit.model.holes):
            return
        (values,) = evaluate([term.body], self._menu.arguments(term.part))
        variables = variables_of(term.body)

        def unlikeness(option: Option) -> float:
            overlap = option.values @ values
            squared_lengths = (option.values @ option.values) * (values @ values)
            return option.price - _LIKENESS_WORTH * overlap**2 / (squared_lengths + 1e-300)

        in_part = [option for option in self._options if option.part == term.part]
        options = [option for option in in_part if variables_of(option.body) >= variables]
        options.sort(key=unlikeness)
        coefficient = self._fit.unknowns[term.coefficient]
        for option in options[: self._settings.lookalikes]:
            ratio = option.values @ values / (option.values @ option.values + 1e-300)
            yield _with_terms(self._fit, term, [(ratio * coefficient, option)])


def _kind_of(move: _Move) -> _Kind:
    return _Kind(drops=move.dropped is not None, n_added=len(move.added))


def _terms_of(fit: Fit) -> list[_Term]:
    """Return the terms that have a free coefficient. Several of one form in one part count as one."""
    terms = []
    for k, part in enumerate(fit.parts):
        by_form = {body.form: body for body in bodies_of(part)}
        for form, body in by_form.items():
            coefficient = fit.places.get((k, form, 0))
            if coefficient is not None:
                terms.append(_Term(k, body, coefficient))
    return terms


def _unknowns_of(fit: Fit, term: _Term) -> list[int]:
    """Return the indices of a term's coefficient and inner constants."""
    return [k for (part, form, _), k in fit.places.items() if part == term.part and form == term.body.form]


def _with_terms(fit: Fit, dropped: _Term | None, added: list[tuple[float, Option]]) -> Fit:
    """Return the fit without one term, and with some options at these coefficients.

    An option that joins the part of the dropped term inherits the effects on that term's coefficient.
    """
    parts = list(fit.parts)
    if dropped is not None:
        parts[dropped.part] = _without_form(parts[dropped.part], dropped.body.form)
    heirs = {}
    for coefficient, option in added:
        part = option.part
        parts[part] = add(parts[part], mul(constant(coefficient), option.body))
        if dropped is not None and dropped.part == part:
            heirs[part, option.body.form, 0] = (part, dropped.body.form, 0)
    return fit.with_parts(tuple(parts), heirs)


def _without_form(part: Expr, form: str) -> Expr:
    """Return the sum of the terms whose bodies have another form."""
    kept = []
    for term in terms_of(part):
        _, body = split(term)
        if body.form != form:
            kept.append(term)
    return add(*kept)
