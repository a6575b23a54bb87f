"""The price of a term's structure, node by node, in nats. prior.py adds these up to the price of an equation."""

import math
from collections.abc import Iterator
from functools import cache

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
from skodesr._expressions.tree import (
    Expr,
    add,
    as_power,
    build,
    call,
    constant,
    mul,
    number,
    operators_in,
    power,
    split,
    terms_of,
    variable,
    walk,
)
from skodesr._search.settings import Prices

_ROOTS = ("0.5", "-0.5")
_USUAL_POWERS_OF_SUMS = ("-1", "-2", "2", *_ROOTS)
# A factor that returns in its own denominator saves this much beyond its price, so that u / (1 + c*u) is a little
# cheaper than 1 / (1 + c*u).
_SATURATION_BONUS = 0.1


class Grammar:
    """The prices of expressions over one list of arguments, apart from those of their constants.

    The keywords are those of `Prior`, and `constant_price` is what one fitted constant costs.
    """

    def __init__(
        self,
        scales: Array,
        operators: frozenset[str],
        prices: Prices,
        *,
        constant_price: float,
        rates: bool,
        amounts: bool,
    ) -> None:
        self._n_variables = len(scales)
        self._operators = operators
        self._prices = prices
        self._rates = rates
        self._amounts = amounts
        self._constant_price = constant_price
        self.variable_price = prices.variable + prices.per_choice * math.log(len(scales) + 0.5)
        # These numbers are ±1 in the user's units, so they are free of charge.
        self._natural_forms = {f"{sign * scale:.12g}" for scale in scales for sign in (1, -1)}
        self._known: dict[str, float] = {}

    def price(self, expr: Expr) -> float:
        """Return the price of an expression's structure. It is infinite if an operator is not allowed."""
        if expr.form not in self._known:
            self._known[expr.form] = self._node_price(expr)
        return self._known[expr.form]

    def total_weight(self) -> float:
        """Return the sum of exp(-price) over the terms whose factors each have one variable and one function."""
        per_variable = sum(math.exp(-self.price(factor)) for factor in _simple_factors())
        # A product has one factor or none for each variable. The empty product is the offset, with its own price.
        products = (1 + per_variable) ** self._n_variables - 1
        offset = math.exp(-self._prices.offset)
        return math.exp(-self._prices.term) * (products + offset)

    def _node_price(self, node: Expr) -> float:
        if node.op == VARIABLE:
            return self.variable_price
        if node.op == CONSTANT:
            return 0.0
        if node.op == NUMBER:
            return self._number_price(node)
        if node.op == ADD:
            return sum(self._prices.term + self.price(term) for term in node.args)
        if node.op == MUL:
            return self._product_price(node)
        return self._function_price(node)

    def _number_price(self, node: Expr) -> float:
        if node.form in self._natural_forms:
            return 0.0
        simple = as_simple(node.value)
        if simple:
            return simple.price
        if node.value == 0:
            return 0.0
        return self._constant_price

    def _product_price(self, node: Expr) -> float:
        factor_prices = []
        for factor in node.args:
            factor_price = self.price(factor)
            if factor.op == ADD:
                factor_price += self._prices.bracket
            factor_prices.append(factor_price)
        price = sum(factor_prices)
        if price == math.inf:
            return price
        return price - self._saturation_saving(node)

    def _saturation_saving(self, node: Expr) -> float:
        """Return what a product saves by naming a factor only once if it returns in a denominator: u / (1 + c*u)."""
        in_denominators = set()
        for factor in node.args:
            base, exponent = as_power(factor)
            if exponent.form == "-1" and base.op == ADD:
                for term in base.args:
                    _, body = split(term)
                    in_denominators.add(body.form)
        savings = []
        for factor in node.args:
            if factor.form in in_denominators and not factor.n_constants:
                savings.append(self.price(factor) + _SATURATION_BONUS)
        return max(savings, default=0.0)

    def _function_price(self, node: Expr) -> float:
        """Return the price of a function or a power, with its arguments."""
        names = operators_in(node)
        if not self._operators.issuperset(names):
            return math.inf
        inner = node.args[0]
        price = self.price(inner) + sum(PRICES[name] for name in names)
        if node.op in (MIN, MAX):
            price += self.price(node.args[1])
        if node.op in (SIN, COS):
            for surcharge in self._wave_surcharges(inner):
                price += surcharge
        if names:
            price += self._nesting_price(inner)
        elif inner.op == ADD:  # The node is a sum that is raised to a positive whole power.
            price += 2 * self._prices.bracket
        if node.op == POW:
            for surcharge in self._power_surcharges(node):
                price += surcharge
            price += self._exponent_price(node)
        return price

    def _wave_surcharges(self, argument: Expr) -> Iterator[float]:
        bodies = [body for _, body in map(split, terms_of(argument))]
        is_nonlinear = any(body.op in (MUL, POW) for body in bodies)
        if self._rates and is_nonlinear:
            yield self._prices.bent_wave
        if self._amounts:
            yield self._prices.wave_of_amount

    def _nesting_price(self, argument: Expr) -> float:
        """Return what a function pays for the functions within its argument."""
        nested = [node for node in walk(argument) if operators_in(node)]
        if not nested:
            return 0.0
        if all(map(_divides_by_variable, nested)):
            return self._prices.nesting / 4  # Laws are full of functions of a ratio.
        return self._prices.nesting

    def _power_surcharges(self, node: Expr) -> Iterator[float]:
        prices = self._prices
        base, exponent = node.args
        if exponent.op == NUMBER:
            yield prices.degree * max(abs(exponent.value) - 1, 0)
        if base.op == ADD and base.n_constants and exponent.form not in _USUAL_POWERS_OF_SUMS:
            yield prices.bent_sum
        if base.op == POW and exponent.form not in _ROOTS:
            # Without this, two small exponents would be cheaper than their product.
            yield 2 * prices.nesting
        if exponent.args and exponent.n_constants:
            # A fitted curve as an exponent amounts to an exponential and a logarithm.
            yield 2 * prices.nesting
        if self._rates and base.op == VARIABLE and exponent.op == NUMBER:
            # Few rates become infinite, or infinitely steep, as a state runs out.
            if exponent.value < 0:
                yield prices.pole
            if exponent.value % 1 != 0:
                yield prices.rough

    def _exponent_price(self, node: Expr) -> float:
        """Return the price of naming an exponent. Whole and half ones are free, and multiples of π are not allowed."""
        _, exponent = node.args
        if exponent.op != NUMBER:
            return self.price(exponent)
        simple = as_simple(exponent.value)
        if simple and simple.pi:
            return math.inf
        if "pow" in operators_in(node):
            return self.price(exponent) * self._prices.odd_exponent
        return 0.0


def _divides_by_variable(node: Expr) -> bool:
    return operators_in(node) == ("div",) and node.args[0].op == VARIABLE


@cache
@cache
def _simple_factors() -> list[Expr]:
    """Return the factors of one variable that have at most one function."""
    x = variable(0)
    c = constant()
    halves = [number(k / 2) for k in range(-8, 13) if k]
    bases = [x, add(c, x), add(c, power(x, 2)), add(c, power(x, c))]
    factors = [power(base, exponent) for base in bases for exponent in (*halves, c)]

    arguments = [x, mul(c, x), mul(c, power(x, 2)), mul(c, power(x, -1)), add(c, mul(c, x))]
    for op in FUNCTIONS:
        if op in (MIN, MAX):
            factors.append(build(op, (number(0), add(c, x))))
        else:
            factors += [call(op, argument) for argument in arguments]
    return factors


def value_price(expr: Expr, prices: Prices) -> float:
    """Return the part of a price that depends on the values of the inner constants.

    The faster a wave or the higher a power, the more precisely it must be stated, and the more it can imitate.
    A denominator with terms of both signs pays for the pole that it may have.
    """
    total = 0.0
    waiting = [expr]
    while waiting:
        node = waiting.pop()
        waiting += [arg for arg in node.args if arg.n_constants and arg.args]
        if node.op == POW and node.n_constants:
            base, exponent = node.args
            if exponent.op == CONSTANT:
                steepness = abs(exponent.value) / prices.steep_power
                total += 2 * math.log(max(steepness, 1))
            if exponent.value < 0 and base.op == ADD and base.n_constants and _has_both_signs(base):
                total += prices.pole
        elif node.op == SIN or node.op == COS:
            for frequency, body in map(split, terms_of(node.args[0])):
                if frequency.n_constants and body.form != "1":
                    total += math.log1p(abs(frequency.value) / prices.fast_wave)
    return total


def _has_both_signs(total: Expr) -> bool:
    signs = {coefficient.value > 0 for coefficient, _ in map(split, total.args)}
    return len(signs) == 2


def has_wave(expr: Expr) -> bool:
    """Return whether the expression holds a sine or a cosine."""
    # This quick test spares most expressions the walk. It is not enough, since it also matches asin.
    if "sin(" not in expr.form and "cos(" not in expr.form:
        return False
    return any(node.op in (SIN, COS) for node in walk(expr))
