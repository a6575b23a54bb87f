"""Which forms are allowed, and their price: minus the log of a prior probability, in nats. See evidence.py.

The prior is a mixture. All standard models together have the probability 1 - ν, and model m has the share s_m of that.
The grammar has the rest, ν, however many standard models there are, and a form f has the share q(f) of that. A standard
model has one more term at the odds ε. So

    P(m) = (1 - ν) s_m / (1 + ε)        P(m plus a term) = P(m) ε q(term)        P(f) = ν q(f)

Every price leaves out the -log ν that is the same for all.

In the grammar, an equation has a Poisson number of terms, of mean λ. Each is drawn in proportion to the weight
exp(-price) of its structure, which grammar.py gives. With T for the sum of those weights over all terms,

    -log q(f) = λ + Σ_terms (price + log(T / λ))

T is summed over the terms whose factors each hold one variable and at most one function. Others add little to it.
"""

import copy
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import COS, NUMBER, PRICES, SIN
from skodesr._expressions.rewriting import expand, in_units, tidy
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    as_power,
    constant,
    constants_of,
    factors_of,
    holes_of,
    split,
    terms_of,
    variables_of,
    walk,
)
from skodesr._model.model import Model, Solution
from skodesr._model.rules import Rule
from skodesr._search.coincidences import Claim, claims_of
from skodesr._search.grammar import Grammar, has_wave, value_price
from skodesr._search.hidden_quantities import Dimensions
from skodesr._search.pareto import size_of
from skodesr._search.settings import Settings

_NO_RULE = Rule()
# Two constants that agree to within a relative gap g save log(_CHANCE_GAP / (g + _LEAST_GAP)) nats. The first
# number is the gap of unrelated constants, and the second is the closest agreement that counts.
_CHANCE_GAP = 0.5
_LEAST_GAP = 0.01
_MOST_STRUCTURE = 50  # A standard curve saves no more than about this many nats.

# The grammar's total weight leaves out a function times a power of its own variable, which adds at most so much.
_WITH_POWERS = 1.05


class Context(NamedTuple):
    """Where a filling stands in its model."""

    state: int | None = None  # The filling is the rate of this state.
    # These are the terms of the other equations, without coefficients, by form.
    shared: Mapping[str, Expr] = {}
    rule: Rule = _NO_RULE
    curves: Sequence[tuple[Expr, float]] = ()  # These standard curves may fill the hole. Each has its share.

    @classmethod
    def of(cls, state: int, others: Iterable[Expr], rule: Rule = _NO_RULE) -> "Context":
        """Return the context of a state's rate, beside the `others`."""
        shared = {}
        for equation in others:
            for _, body in map(split, terms_of(equation)):
                shared[body.form] = body
        return cls(state, shared, rule)


_ALONE = Context()


class Prior:
    """The prices of the equations over one list of arguments.

    `scales[i]` times argument `i` is in the user's units, which may be natural ones. `parsimony` multiplies every
    price. `rates` says whether the forms are rates of change, rather than formulas. `amounts` says whether the
    arguments are several states that are never negative. `dimensions` has the units that the user has stated.
    """

    def __init__(
        self,
        scales: Array,
        n_observations: float,
        parsimony: float,
        operators: Collection[str],
        settings: Settings,
        rates: bool = False,
        amounts: bool = False,
        dimensions: Dimensions | None = None,
    ) -> None:
        self.scales = scales
        self.dimensions = dimensions
        self.parsimony = parsimony
        self.operators = frozenset(operators)
        self.settings = settings
        self.prices = settings.prices
        self.rates = rates
        self.amounts = amounts

        fewest = self.prices.least_observations if rates else self.prices.least_rows
        self._constant_price = 0.5 * math.log(max(n_observations, fewest))
        self._grammar = Grammar(
            scales,
            self.operators,
            self.prices,
            constant_price=self._constant_price,
            rates=rates,
            amounts=amounts,
        )
        total_weight = self._grammar.total_weight()
        self._mean_terms = min(total_weight, self.prices.terms)
        self._term_price = self.prices.term + math.log(total_weight / self._mean_terms)
        self._coincidence_prices: dict[str, float] = {}

    def with_any_operator(self) -> Self:
        """Return a prior with the same prices, which also allows the operators that only a user can have written."""
        other = copy.copy(self)
        other.operators = frozenset(PRICES)
        other._grammar = Grammar(
            self.scales,
            other.operators,
            self.prices,
            constant_price=self._constant_price,
            rates=self.rates,
            amounts=self.amounts,
        )
        return other

    @property
    def normaliser(self) -> float:
        """What every equation of the grammar pays beyond its `price`. It is λ in the formula above."""
        return self.parsimony * self._mean_terms

    def constants_price(self, count: int) -> float:
        """Return the price of so many fitted constants."""
        return self.parsimony * self._constant_price * count

    def standard_price(self, model: Model) -> float:
        """Return the price of a standard model, with its constants."""
        share_price = model.label.price - math.log(self.settings.standard.odds)
        return self.parsimony * share_price + self.constants_price(len(model.constants))

    def extension_price(self, term: Expr) -> float:
        """Return what one discovered term adds to the price in a standard model's label."""
        without_constants = self.price(term) - self.constants_price(term.n_constants)
        extension = math.log(_WITH_POWERS * self._mean_terms / self.settings.standard.extension)
        return without_constants / self.parsimony + extension

    def factor_price(self, factor: Expr) -> float:
        """Return what a factor adds to the price of a term."""
        total = self._grammar.price(factor)
        total += self._constant_price * factor.n_constants
        total += value_price(factor, self.prices)
        if total < math.inf:
            return self.parsimony * total
        return total

    def price(self, equation: Expr, context: Context = _ALONE) -> float:
        """Return the price of an equation. It is infinite for a form that is not allowed."""
        if context.rule != _NO_RULE and not context.rule.allows(equation):
            return math.inf
        total = self._terms_price(equation, context)
        if total == math.inf:
            return total
        if self.dimensions is not None and self.dimensions.is_complete(equation):
            dictated = max(total - self._terms_price(self.dimensions.free_part(equation), _ALONE), 0.0)
            total -= (1 - self.prices.dictated) * dictated
        if context.state is not None:
            total -= self._own_state_saving(equation, context.state)
        excess = max(total - self.prices.long, 0)
        total += excess**2 / self.prices.lengthening
        total = self.parsimony * total + self.coincidence_price(equation) - self.saving_by_units(equation)
        if context.curves:
            total -= self.standard_gain(equation, total, context.curves)
        return total

    def _terms_price(self, equation: Expr, context: Context) -> float:
        """Return the sum of the prices of the equation's constants and terms."""
        terms = terms_of(equation)
        total = self._constant_price * equation.n_constants
        previous_form = ""
        for coefficient, body in map(split, terms):
            if body.form != "1":
                structure = self._grammar.price(body)
            elif len(terms) > 1:
                structure = self.prices.offset
            else:
                structure = 0.0
            if structure == math.inf:
                return math.inf
            if body.n_constants:
                total += value_price(body, self.prices)
            if body.form in context.shared:
                structure = self._shared_price(body, context.shared[body.form], structure)
            elif body.form == previous_form and not has_wave(body):
                # The term repeats the form of the last one, as in a sum of exponentials.
                structure = self.prices.shared_term
            total += self._term_price
            total += self._grammar.price(coefficient)
            total += structure
            previous_form = body.form
        return total

    def _shared_price(self, body: Expr, other: Expr, structure: float) -> float:
        """Return the price of a term that another equation holds too, in place of that of its `structure`.

        One process often feeds two equations. Its inner constants are then known to the extent that they agree.
        """
        gaps = []
        if body.n_constants:
            for a, b in zip(constants_of(body), constants_of(other), strict=True):
                gaps.append(abs(a - b) / (abs(a) + abs(b) + 1e-300))
        if max(gaps, default=0.0) > self.prices.shared_gap:
            return structure
        most_saved = self.prices.shared_constant * self._constant_price
        savings = []
        for gap in gaps:
            agreement = math.log(_CHANCE_GAP / (gap + _LEAST_GAP))
            savings.append(min(agreement, most_saved))
        return min(structure, self.prices.shared_term) - sum(savings)

    def _own_state_saving(self, rate: Expr, state: int) -> float:
        """Return what a rate saves by naming its own state only once, if all its terms are in proportion to that.

        Such rates are common, since they keep a state from turning negative.
        """
        terms = terms_of(rate)
        if len(terms) < 2:
            return 0.0
        own_form = f"x{state}"
        for term in terms:
            if not _has_positive_power(term, own_form):
                return 0.0
        return self.prices.own_state * (len(terms) - 1) * self._grammar.variable_price

    def standard_gain(self, equation: Expr, price: float, curves: Sequence[tuple[Expr, float]]) -> float:
        """Return what a filling of that `price` in the grammar saves, if it is also one of the standard `curves`.

        Its probability is then the sum of those that the grammar and the catalogue give it.
        """
        share = _shares_by_form(tuple(curves)).get(equation.form)
        if not share:
            return 0.0
        without_constants = price + self.normaliser - self.constants_price(equation.n_constants)
        structure = min(without_constants / self.parsimony, _MOST_STRUCTURE)
        odds = share * self.settings.standard.odds * math.exp(structure)
        return self.parsimony * math.log1p(odds)

    def saving_by_units(self, equation: Expr) -> float:
        """Return what a form saves by hiding fewer quantities than its units would allow. See hidden_quantities.py."""
        if self.dimensions is None:
            return 0.0
        n_spared = self.dimensions.most_hidden - self.dimensions.hidden(equation)
        return self.parsimony * self.prices.hidden_quantity * n_spared

    def coincidence_price(self, equation: Expr) -> float:
        """Return what a form pays for holding in the user's units alone. See coincidences.py."""
        price = self._coincidence_prices.get(equation.form)
        if price is None:
            price = self._cheapest_explanation(equation)
            self._coincidence_prices[equation.form] = price
        return self.parsimony * price

    def contradicts_units(self, equation: Expr) -> bool:
        """Return whether a form adds unlike quantities, or takes one with a dimension for a pure number."""
        if self.dimensions is None:
            return False
        numbers, angles = claims_of(equation)
        return any(self.dimensions.holds(claim) is False for claim in numbers | angles)

    def _cheapest_explanation(self, equation: Expr) -> float:
        """Return the lower of two prices: that the simple numbers are chance, or that the units are natural.

        What follows from the stated units needs no explanation, and what contradicts them can only be chance.
        """
        prices = self.prices
        numbers, angles = map(self._count_unexplained, claims_of(equation))
        if not self._may_be_natural(equation) or self.contradicts_units(equation):
            return prices.coincidence * (numbers + angles)
        if self.rates and angles and not self._spans_many_turns(equation):
            angles = 0  # A state may well be an angle.
        by_chance = prices.coincidence * (numbers + prices.angle * angles)
        by_nature = prices.natural_units + prices.exception * equation.n_constants
        return min(by_chance, by_nature)

    def _count_unexplained(self, claims: Collection[Claim]) -> int:
        if self.dimensions is None:
            return len(claims)
        return sum(not self.dimensions.holds(claim) for claim in claims)

    def _may_be_natural(self, equation: Expr) -> bool:
        """Return whether the units of a form's variables may be natural ones."""
        return True

    def _spans_many_turns(self, equation: Expr) -> bool:
        """Return whether a variable within one of the equation's waves is too large for an angle."""
        waves = [node for node in walk(equation) if node.op in (SIN, COS)]
        return any(self.scales[k] > self.prices.turns for wave in waves for k in variables_of(wave))


def _has_positive_power(term: Expr, form: str) -> bool:
    """Return whether one of the term's factors is that form, raised to a positive number."""
    _, body = split(term)
    for factor in factors_of(body):
        base, exponent = as_power(factor)
        if base.form == form and exponent.op == NUMBER and exponent.value > 0:
            return True
    return False


@lru_cache(16)
def _shares_by_form(curves: tuple[tuple[Expr, float], ...]) -> dict[str, float]:
    """Return the share of each standard curve under each form that it takes, in the search's units or the user's."""
    # Any units other than 1 will do, since only the forms are kept.
    input_units = [1.3]
    output_unit = 1.7
    shares = {}
    for law, share in curves:
        bracketed = in_units(law, input_units, output_unit, spread=False)
        spread = in_units(law, input_units, output_unit)
        for spelling in (law, bracketed, spread):
            shares[spelling.form] = share
    return shares


class ModelPrior:
    """The prices of a rescaled model's fillings. Whole equations share their terms, with given equations too."""

    def __init__(
        self,
        model: Model,
        n_observations: float,
        parsimony: float,
        operators: Collection[str],
        settings: Settings,
        amounts: bool = False,
    ) -> None:
        self._holes = model.holes
        self._given = _given_equations(model)
        self.of_hole: list[Prior] = []
        for hole in model.holes:
            is_rate = hole.equation is not None
            if is_rate and self.of_hole and not any(hole.units):
                # The rates come first and have the same arguments, so without units they share one prior and its cache.
                prior = self.of_hole[0]
            else:
                scales = np.array(hole.scales)
                dimensions = Dimensions(hole.units[:-1], hole.units[-1]) if any(hole.units) else None
                prior = Prior(
                    scales, n_observations, parsimony, operators, settings, is_rate, amounts, dimensions
                )
            self.of_hole.append(prior)

    def context(self, index: int, others: System) -> Context:
        """Return the context of one hole, beside the fillings of some `others`, which are in the order of the holes."""
        hole = self._holes[index]
        if hole.equation is None:
            return Context(rule=hole.rule, curves=hole.curves)
        equations = list(self._given)
        for filling, other in zip(others, self._holes, strict=False):
            if other.equation is not None:
                equations.append(filling)
        return Context.of(hole.equation, equations, hole.rule)

    def price(self, model: Model, fillings: System) -> float:
        """Return the price of all the fillings. Constants that the model's laws tie together count as one."""
        if self._is_too_large(fillings):
            return math.inf
        prices = []
        for k, filling in enumerate(fillings):
            context = self.context(k, fillings[:k])
            prices.append(self.of_hole[k].price(filling, context))
        total = sum(prices) + sum(prior.normaliser for prior in self.of_hole)
        if model.laws is not None:
            n_constants, n_free = model.directions(fillings).shape
            total -= self.of_hole[0].constants_price(n_constants - n_free)
        return total

    def _is_too_large(self, fillings: System) -> bool:
        """Return whether the fillings together exceed the user's limit. Each further one is granted one node."""
        if not self._holes:
            return False
        largest = self._holes[0].rule.largest
        if largest == math.inf:
            return False
        return size_of(fillings) > largest + len(fillings) - 1


def _given_equations(model: Model) -> list[Expr]:
    """Return the rates that have no hole, expanded, with anonymous constants in the place of the named ones."""
    given = []
    for i, equation in enumerate(model.equations):
        if not holes_of(equation) and i not in model.outputs:
            given.append(equation)
    anonymous = [constant()] * len(model.constants)
    written = Model(tuple(given), ()).written_out((), anonymous)
    return [expand(equation) for equation in written]


def written_price(model: Model, solution: Solution, prior: Prior, first: int = 0) -> float:
    """Return the price of the equations from `first` on, as if a search had found them whole.

    Given models compare by this price. Each equation may be arranged as is cheapest, and a constant is paid for
    once, however often it is written.
    """
    constants = [constant(value) for value in solution.constants]
    written = model.written_out(solution.fillings, constants)
    arranged = list(written[:first])
    total = 0.0
    for i in range(first, len(written)):
        if i in model.outputs:  # All candidates have the same outputs, so those are free.
            arranged.append(ZERO)
            continue
        context = Context.of(i, arranged) if prior.rates else _ALONE
        price, equation = cheapest_arrangement(written[i], prior, context)
        total += price
        total += prior.normaliser
        arranged.append(equation)
    n_written = sum(equation.n_constants for equation in arranged)
    _, n_free = model.directions(solution.fillings).shape
    n_repeats = n_written - n_free
    if not model.holes:
        # Writing out may merge two constants. A filling must still pay for both, or it would keep an idle one.
        n_repeats = max(n_repeats, 0)
    return total - prior.constants_price(n_repeats)


def cheapest_arrangement(equation: Expr, prior: Prior, context: Context = _ALONE) -> tuple[float, Expr]:
    """Return the lowest price among a few ways to write the equation, and the way that has it."""
    forms = []
    for spelling in (equation, expand(equation)):
        forms += [tidy(spelling, pivot) for pivot in (0, -1)]
    prices = [prior.price(form, context) for form in forms]
    lowest = min(prices)
    return lowest, forms[prices.index(lowest)]
