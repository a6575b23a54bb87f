"""Which forms are allowed, and their price: minus the log of a prior probability, in nats. See evidence.py.

The prior is a mixture. Standard model m has the weight w_m that the catalogue gives it, and the grammar of all
other forms has w_0. So m has the probability w_m / W, and a form f has q(f) w_0 / W. The total W is the same for
all, and is left out.

In the grammar, an equation has a Poisson number of terms, of mean λ. Each is drawn in proportion to the weight
exp(-price) of its structure. With T for the sum of those weights over all terms,

    -log q(f) = λ + Σ_terms (price + log(T / λ))

T is summed over the terms whose factors each hold one variable and at most one function. Others add little to it.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.numbers import as_simple
from skodesr._expressions.operators import (
    ADD,
    CONSTANT,
    COS,
    FUNCTIONS,
    MAX,
    MIN,
    MUL,
    NUMBER,
    POW,
    PRICES,
    SIN,
    VARIABLE,
)
from skodesr._expressions.rewriting import expand, in_units, tidy
from skodesr._expressions.tree import (
    Expr,
    System,
    add,
    as_power,
    call,
    constant,
    constants_of,
    factors_of,
    holes_of,
    mul,
    number,
    operators_in,
    power,
    split,
    terms_of,
    variable,
    variables_of,
    walk,
)
from skodesr._model.model import Model, Solution
from skodesr._model.rules import Rule
from skodesr._search.dimensions import coincidences
from skodesr._search.settings import Prices, Settings

Item = TypeVar("Item")
_NO_RULE = Rule()


class Context(NamedTuple):
    """Where a filling stands: whose rate it is, the terms of the other equations by form, and its hole's rule."""

    state: int | None = None
    shared: Mapping[str, Expr] = {}
    rule: Rule = _NO_RULE
    curves: Sequence[tuple[Expr, float]] = ()  # as in a `Hole`

    @classmethod
    def of(cls, state: int, others: Iterable[Expr], rule: Rule = _NO_RULE) -> "Context":
        bodies = (split(term)[1] for other in others for term in terms_of(other))
        return cls(state, {body.form: body for body in bodies}, rule)


_ALONE = Context()


class Prior:
    """For one list of arguments. `scales[i]` times argument `i` is in the user's units, which may be natural ones.

    `rates` says whether the forms are rates of change, rather than formulas; and `amounts` whether the arguments
    are several states that are never negative.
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
    ) -> None:
        self.amounts, self.settings, self.prices = amounts, settings, settings.prices
        self.scales = scales
        self.operators = frozenset(operators)
        self.parsimony = parsimony
        self.rates = rates
        least = self.prices.least_observations if rates else self.prices.least_rows
        self._constant = 0.5 * math.log(max(n_observations, least))
        self._variable = self.prices.variable + self.prices.per_choice * math.log(len(scales) + 0.5)
        self._natural = {f"{sign * scale:.12g}" for scale in scales for sign in (1, -1)}
        self._structures: dict[str, float] = {}
        self._coincidences: dict[str, float] = {}
        total = self._total_weight()
        self._mean_terms = min(total, self.prices.terms)
        self._term = self.prices.term + math.log(total / self._mean_terms)

    def _total_weight(self) -> float:
        per_variable = sum(math.exp(-self._structure(factor)) for factor in _factors())
        products = (1 + per_variable) ** len(self.scales) - 1
        return math.exp(-self.prices.term) * (products + math.exp(-self.prices.offset))

    @property
    def normaliser(self) -> float:
        """What every equation of the grammar pays beyond its `price`."""
        return self.parsimony * self._mean_terms

    def standard_price(self, model: Model) -> float:
        weight = model.label.price + math.log(self.settings.standard.grammar)
        return self.parsimony * weight + self.constants_price(len(model.constants))

    def extension_price(self, term: Expr) -> float:
        """What one discovered term adds to the price in a standard model's label."""
        structure = (self.price(term) - self.constants_price(term.n_constants)) / self.parsimony
        return structure + math.log(self._mean_terms / self.settings.standard.extension)

    def constants_price(self, count: int) -> float:
        return self.parsimony * self._constant * count

    def price(self, equation: Expr, context: Context = _ALONE) -> float:
        """Infinite for a form that is not allowed."""
        if context.rule != _NO_RULE and not context.rule.allows(equation):
            return math.inf
        total, previous = self._constant * equation.n_constants, ""
        pairs = [split(term) for term in terms_of(equation)]
        for coefficient, body in pairs:
            structure = self._structure(body) if body.form != "1" else self.prices.offset * (len(pairs) > 1)
            if structure == math.inf:
                return structure
            if body.n_constants:
                total += _value_price(body, self.prices)
            if body.form in context.shared:
                structure = self._shared_price(body, context.shared[body.form], structure)
            elif body.form == previous and not has_wave(body):  # as in a sum of exponentials
                structure = self.prices.shared_term
            total, previous = total + self._term + self._structure(coefficient) + structure, body.form
        # Rates in proportion to their own state, as for anything that cannot turn negative, name it once.
        own = f"x{context.state}"
        if len(pairs) > 1 and all(own in map(_raised_form, factors_of(body)) for _, body in pairs):
            total -= self.prices.own_state * (len(pairs) - 1) * self._variable
        total += max(total - self.prices.long, 0) ** 2 / self.prices.lengthening
        total = self.parsimony * total + self.coincidence_price(equation)
        return total - self.standard_gain(equation, total, context.curves) if context.curves else total

    def standard_gain(self, equation: Expr, price: float, curves: Sequence[tuple[Expr, float]]) -> float:
        """What a filling of that `price` in the grammar saves, if it is also one of the standard `curves`."""
        if not (weight := _weights(tuple(curves)).get(equation.form)):
            return 0.0
        structure = (price + self.normaliser - self.constants_price(equation.n_constants)) / self.parsimony
        return self.parsimony * math.log1p(
            weight / self.settings.standard.grammar * math.exp(min(structure, 50))
        )

    def _shared_price(self, body: Expr, other: Expr, structure: float) -> float:
        """One process often feeds two equations. Its constants are then known to the digits that agree."""
        pairs = zip(constants_of(body), constants_of(other), strict=True) if body.n_constants else ()
        gaps = [abs(a - b) / (abs(a) + abs(b) + 1e-300) for a, b in pairs]
        if max(gaps, default=0.0) > self.prices.shared_gap:
            return structure
        known = sum(
            min(math.log(0.5 / (gap + 0.01)), self.prices.shared_constant * self._constant) for gap in gaps
        )
        return min(structure, self.prices.shared_term) - known

    def coincidence_price(self, equation: Expr) -> float:
        """For holding in the user's units alone. See dimensions.py."""
        if (price := self._coincidences.get(equation.form)) is None:
            prices, (count, angles) = self.prices, coincidences(equation)
            if self.rates and angles:  # a state may well be an angle, unless its values span many turns
                waves = (node for node in walk(equation) if node.op in (SIN, COS))
                angles *= any(self.scales[k] > prices.turns for wave in waves for k in variables_of(wave))
            by_chance = prices.coincidence * (count + prices.angle * angles)
            price = min(by_chance, prices.natural_units + prices.exception * equation.n_constants)
            self._coincidences[equation.form] = price
        return self.parsimony * price

    def factor_price(self, factor: Expr) -> float:
        """What a factor adds to the price of a term."""
        total = (
            self._structure(factor) + self._constant * factor.n_constants + _value_price(factor, self.prices)
        )
        return self.parsimony * total if total < math.inf else total

    def _structure(self, expr: Expr) -> float:
        if expr.form not in self._structures:
            self._structures[expr.form] = self._node_price(expr)
        return self._structures[expr.form]

    def _node_price(self, node: Expr) -> float:
        if node.op == VARIABLE:
            return self._variable
        if node.op == CONSTANT:
            return 0.0
        if node.op == NUMBER:
            simple = as_simple(node.value)
            return (
                0.0
                if node.form in self._natural
                else simple.price
                if simple
                else self._constant * (node.value != 0)
            )
        if node.op == ADD:
            return sum(self.prices.term + self._structure(term) for term in node.args)
        if node.op == MUL:
            price = sum(
                self._structure(factor) + self.prices.bracket * (factor.op == ADD) for factor in node.args
            )
            # A factor that returns in the denominator, as in a saturation u / (1 + c*u), is named once.
            sums = [
                f.args[0] for f in node.args if f.op == POW and f.args[1].form == "-1" and f.args[0].op == ADD
            ]
            below = {split(term)[1].form for denominator in sums for term in denominator.args}
            repeated = [self._structure(f) + 0.1 for f in node.args if f.form in below and not f.n_constants]
            return price - max(repeated, default=0.0) if price < math.inf else price
        names, inner = operators_in(node), node.args[0]
        if not self.operators.issuperset(names):
            return math.inf
        price = self._structure(inner) + sum(PRICES[name] for name in names)
        if node.op in (MIN, MAX):
            price += self._structure(node.args[1])
        if (
            self.rates
            and node.op in (SIN, COS)
            and any(split(t)[1].op in (MUL, POW) for t in terms_of(inner))
        ):
            price += self.prices.bent_wave
        price += self.prices.wave_of_amount * (self.amounts and node.op in (SIN, COS))
        if not names and inner.op == ADD:
            price += 2 * self.prices.bracket
        if nested := [below for below in walk(inner) if names and operators_in(below)]:
            ratio = all(operators_in(below) == ("div",) and below.args[0].op == VARIABLE for below in nested)
            # Laws are full of functions of a ratio.
            price += self.prices.nesting / 4 if ratio else self.prices.nesting
        if node.op == POW:
            exponent = node.args[1]
            if exponent.op == NUMBER:
                price += self.prices.degree * max(abs(exponent.value) - 1, 0)
            if (
                inner.op == ADD
                and inner.n_constants
                and exponent.form not in ("-1", "-2", "2", "0.5", "-0.5")
            ):
                price += self.prices.bent_sum
            if inner.op == POW and exponent.form not in ("0.5", "-0.5"):
                price += 2 * self.prices.nesting  # or two small exponents would be cheaper than their product
            if exponent.args and exponent.n_constants:  # a fitted curve as an exponent is an exp and a log
                price += 2 * self.prices.nesting
            if self.rates and inner.op == VARIABLE and exponent.op == NUMBER:
                # Few rates become infinite as a state runs out.
                price += self.prices.pole * (exponent.value < 0)
                price += self.prices.rough * (exponent.value % 1 != 0)
            if exponent.op == NUMBER and (simple := as_simple(exponent.value)) and simple.pi:
                return math.inf
            if exponent.op != NUMBER or "pow" in names:
                price += self._structure(exponent) * (
                    self.prices.odd_exponent if exponent.op == NUMBER else 1
                )
        return price


class ModelPrior:
    """The prices of a rescaled model's fillings. Whole equations share their terms, with given ones too."""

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
        self.of_hole: list[Prior] = []
        for k, hole in enumerate(model.holes):
            own = Prior(
                np.array(hole.scales),
                n_observations,
                parsimony,
                operators,
                settings,
                hole.equation is not None,
                amounts,
            )
            self.of_hole.append(self.of_hole[0] if k and own.rates else own)
        given = Model(
            tuple(e for i, e in enumerate(model.equations) if not holes_of(e) and i not in model.outputs), ()
        )
        self._given = [expand(e) for e in given.written_out((), [constant()] * len(model.constants))]

    def context(self, index: int, others: System) -> Context:
        """For one hole, beside the fillings of some `others`, which are in the order of the holes."""
        hole = self._holes[index]
        if hole.equation is None:
            return Context(rule=hole.rule, curves=hole.curves)
        whole = [f for f, other in zip(others, self._holes, strict=False) if other.equation is not None]
        return Context.of(hole.equation, [*self._given, *whole], hole.rule)

    def price(self, model: Model, fillings: System) -> float:
        """Constants that the model's laws tie together count as one."""
        total = sum(self.of_hole[k].price(f, self.context(k, fillings[:k])) for k, f in enumerate(fillings))
        total += sum(own.normaliser for own in self.of_hole)
        if self._holes and (largest := self._holes[0].rule.largest) < math.inf:
            total += math.inf if size_of(fillings) > largest + len(fillings) - 1 else 0.0
        if model.laws is not None:
            total -= self.of_hole[0].constants_price(np.subtract(*model.directions(fillings).shape))
        return total


def written_price(model: Model, solution: Solution, prior: Prior, first: int = 0) -> float:
    """Of the equations from `first` on, as if a search had found them whole. Given models compare by it.

    Each equation may be arranged as is cheapest, and a constant is paid for once.
    """
    written = model.written_out(solution.fillings, [constant(value) for value in solution.constants])
    total, chosen = 0.0, list(written[:first])
    for i, equation in enumerate(written[first:], first):
        if i in model.outputs:  # which all candidates share
            chosen.append(number(0))
            continue
        context = Context.of(i, chosen) if prior.rates else _ALONE
        forms = [tidy(form, pivot) for form in (equation, expand(equation)) for pivot in (0, -1)]
        price, _, form = min((prior.price(form, context), k, form) for k, form in enumerate(forms))
        total, chosen = total + price + prior.normaliser, [*chosen, form]
    repeated = sum(form.n_constants for form in chosen) - model.directions(solution.fillings).shape[1]
    return total - prior.constants_price(max(repeated, 0))


@lru_cache(16)
def _weights(curves: tuple[tuple[Expr, float], ...]) -> dict[str, float]:
    """By each form that they take, in the search's units or in the user's."""
    forms = ((law, in_units(law, [1.3], 1.7, spread=False), in_units(law, [1.3], 1.7)) for law, _ in curves)
    return {form.form: weight for own, (_, weight) in zip(forms, curves, strict=True) for form in own}


@cache
def _factors() -> list[Expr]:
    """Those of one variable, with at most one function."""
    x, c = variable(0), constant()
    exponents = [*(number(k / 2) for k in range(-8, 13) if k), c]
    sums = [add(c, power(x, exponent)) for exponent in (number(1), number(2), c)]
    arguments = [x, mul(c, x), mul(c, power(x, 2)), mul(c, power(x, -1)), add(c, mul(c, x))]
    powers = [power(base, exponent) for base in (x, *sums) for exponent in exponents]
    return powers + [call(op, argument) for op in FUNCTIONS if op not in (MIN, MAX) for argument in arguments]


def has_wave(expr: Expr) -> bool:
    """The look at its text spares most expressions the walk, but would also match asin."""
    if "sin(" not in expr.form and "cos(" not in expr.form:
        return False
    return any(node.op in (SIN, COS) for node in walk(expr))


def _value_price(expr: Expr, prices: Prices) -> float:
    """What depends on the values of inner constants.

    The faster a wave or the higher a power, the more digits it takes, and the more it can imitate.
    """
    total, waiting = 0.0, [expr]
    while waiting:
        node = waiting.pop()
        waiting += [arg for arg in node.args if arg.n_constants and arg.args]
        if node.op == POW and node.n_constants:
            base, exponent = node.args
            if exponent.op == CONSTANT:
                total += 2 * math.log(max(abs(exponent.value) / prices.steep_power, 1))
            if exponent.value < 0 and base.op == ADD and base.n_constants:
                total += prices.pole * (len({split(term)[0].value > 0 for term in base.args}) - 1)
        elif node.op == SIN or node.op == COS:
            for frequency, body in map(split, terms_of(node.args[0])):
                if frequency.n_constants and body.form != "1":
                    total += math.log1p(abs(frequency.value) / prices.fast_wave)
    return total


def _raised_form(factor: Expr) -> str:
    """The base of a factor, if it is raised to a positive number."""
    base, exponent = as_power(factor)
    return base.form if exponent.op == NUMBER and exponent.value > 0 else ""


def size_of(system: System) -> int:
    """The number of nodes."""
    return sum(1 for equation in system for _ in walk(equation))


def front(ranked: Sequence[Item], sizes: Sequence[float], close: int) -> list[Item]:
    """Of items ranked best first, the first `close`, and every one that is smaller than all before it."""
    chosen, smallest = [], math.inf
    for rank, (item, size) in enumerate(zip(ranked, sizes, strict=True)):
        if rank < close or size < smallest:
            chosen.append(item)
        smallest = min(smallest, size)
    return chosen
