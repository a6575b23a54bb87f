"""The neighbours of a fit that promise most, with a term more, fewer or exchanged.

One sweep with every possible term at a coefficient of zero gives the Gauss-Newton equations G δ = g of them all.
For the coefficients β = θ + δ themselves, those are G β = g + Gθ. A move is then a step of stepwise regression.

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
from skodesr._search.systems.latent.term_options import Option, TermMenu, bodies_of, normal_equations
from skodesr._search.systems.prices import SystemPricing
from skodesr._stepwise import Design, Subsets

_RIDGE = 1e-9  # This keeps the normal equations solvable where two unknowns act alike.
# An option gains nothing if a smaller share of its squared length is new to the present terms.
_LEAST_NEW = 1e-7
_EXCHANGES_PER_TERM = 2  # This many options are tried in the place of each term.
# An added term starts with this size, so that the fit starts next to the present one.
_FIRST_COEFFICIENT = 1e-3
# An inner constant that a linear step would take through zero is multiplied by this instead.
_SHRINKING = 0.3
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


class _TermRegression:
    """Stepwise regression around the present fit, which has the `free` unknowns.

    The design has a column for each unknown, and then one for each option. The options have these `prices`, and a
    unit of squared error is worth `weight` nats.
    """

    def __init__(self, design: Design, free: list[int], prices: Array, weight: float) -> None:
        self._design = design
        self._free = free
        self._prices = prices
        self._weight = weight
        self._first_option = len(design.columns) - len(prices)
        self._present = Subsets.of(design, [free])
        (self._present_error,) = self._present.errors()

    def additions(self, count: int) -> Iterator[_Move]:
        """Yield the addition of each of the best options, alone and with a second one if that is worth its price."""
        singles = self._with_best_options(self._present, count)
        yield from self._moves(singles, self._free)
        for k, net_gains in enumerate(self._net_gains(singles)):
            if net_gains.max() > 0:
                second = self._first_option + int(net_gains.argmax())
                yield from self._moves(singles.extended([k], [second]), self._free)

    def replacements(self, term: _Term, kept: list[int], saving: float) -> Iterator[_Move]:
        """Yield the removal of a term, and its best exchanges. It leaves the `kept` unknowns, and saves some price."""
        without = Subsets.of(self._design, [kept])
        exchanged = self._with_best_options(without, _EXCHANGES_PER_TERM)
        for subsets in (without, exchanged):
            for move in self._moves(subsets, kept):
                yield move._replace(gain=move.gain + saving, dropped=term)

    def _net_gains(self, subsets: Subsets) -> Array:
        """Return the nats that each option would gain beside each subset, after its price."""
        gains = subsets.gains(_LEAST_NEW)[:, self._first_option :]
        return np.asarray(self._weight * gains - self._prices)

    def _with_best_options(self, subset: Subsets, count: int) -> Subsets:
        """Return one subset, extended by each of the `count` best options in turn."""
        (net_gains,) = self._net_gains(subset)
        options = np.argsort(-net_gains)[:count]
        return subset.extended(parents=np.zeros_like(options), added=self._first_option + options)

    def _moves(self, subsets: Subsets, kept: list[int]) -> Iterator[_Move]:
        """Yield a move for each subset, which has the `kept` unknowns and then any options."""
        improvements = self._weight * (self._present_error - subsets.errors())
        for k, solution in enumerate(subsets.coefficients()):
            added = subsets.chosen[k, len(kept) :] - self._first_option
            gain = improvements[k] - self._prices[added].sum()
            yield _Move(gain, dropped=None, added=added.tolist(), kept=kept, solution=solution)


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
        self._settings = pricing.settings.latent
        self._menu = TermMenu(shooting, fit, pricing)
        self._options = self._menu.options(offers)
        # The held unknowns fix the arbitrary scales of hidden states, so they are not refitted.
        self._held = held_unknowns(fit, shooting.symmetries(fit))
        terms = _terms_of(fit)
        self._free_terms = [term for term in terms if term.coefficient not in self._held]
        self._held_terms = [term for term in terms if term.coefficient in self._held]

        # θ has the free coefficients, which are solved for. It is 0 for the other unknowns, whose steps are.
        self._gram, gradient = normal_equations(shooting, fit, self._options)
        coefficients = [term.coefficient for term in self._free_terms]
        self._theta = np.zeros(len(gradient))
        self._theta[coefficients] = fit.unknowns[coefficients]
        self._right = gradient + self._gram @ self._theta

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
        if not np.isfinite(self._gram).all() or not np.isfinite(self._right).all():
            return
        design = Design.of_normal_equations(self._gram, self._right, _RIDGE)
        prices = [option.price + occam_price * (1 + option.body.n_constants) for option in self._options]
        free = [k for k in range(len(self._fit.unknowns)) if k not in self._held]
        regression = _TermRegression(design, free, np.array(prices), self._weight)
        yield from regression.additions(count)
        for term in self._free_terms:
            gone = _unknowns_of(self._fit, term)
            kept = [k for k in free if k not in gone]
            saving = self._menu.price(term.part, term.body) + occam_price * len(gone)
            yield from regression.replacements(term, kept, saving)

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
