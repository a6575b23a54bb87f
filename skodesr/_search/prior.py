"""Which forms are allowed, and their price in nats. Price plus misfit is a description length."""

import copy
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from skodesr._compiled import Array
from skodesr._expressions.numbers import as_simple
from skodesr._expressions.operators import ADD, CONSTANT, COS, FUNCTIONS, MUL, NUMBER, POW, SIN, VARIABLE
from skodesr._expressions.tree import (
    Expr,
    System,
    as_power,
    constants_of,
    factors_of,
    free_standing_numbers,
    has_inner_constants,
    is_whole,
    split,
    terms_of,
    walk,
)
from skodesr._search.rules import Rule

Item = TypeVar("Item")

_TERM = 0.5
_OFFSET = 0.7
_SHARED_TERM = 0.7  # in place of its structure, for a term that another equation holds too
_LONG = 36.0  # beyond this price an equation is hardly a law, and each addition costs more than the last
_NESTING = 2.0
_BRACKET = 1.5  # for a sum that is multiplied, or twice that if it is raised to a whole power
_POLE = 1.5  # for a denominator that can vanish: a fitted sum of both signs, or a bare state
_BENT_SUM = 2.0  # for a fitted sum to a fractional or high power, which can imitate many curves
_OPERATOR_PRICES = {
    "div": 2.0,
    "sqrt": 2.5,
    "pow": 2.5,
    "exp": 3.5,
    "log": 3.5,
    "sin": 3.5,
    "cos": 3.5,
    "tan": 5.0,
    "asin": 5.0,
    "abs": 4.0,
}


def operators_in(node: Expr) -> tuple[str, ...]:
    """The names, as in `operators=`, of what one node needs beyond sums and products."""
    if node.op != POW:
        return (FUNCTIONS[node.op],) if node.op in FUNCTIONS else ()
    exponent = node.args[1]
    if exponent.op != NUMBER:
        return ("pow",)
    root = () if is_whole(exponent) else ("sqrt",) if (2 * exponent.value).is_integer() else ("pow",)
    return (*root, "div") if exponent.value < 0 else root


class Context(NamedTuple):
    """Where an equation stands in a system: whose rate it is, and the terms of the other equations, by form."""

    state: int | None = None
    shared: Mapping[str, Expr] = {}

    @classmethod
    def of(cls, state: int, others: Iterable[Expr]) -> "Context":
        bodies = (split(term)[1] for other in others for term in terms_of(other))
        return cls(state, {body.form: body for body in bodies})


_ALONE, _NO_RULE = Context(), Rule()


class Prior:
    """`units[i]` times variable `i` is that variable as the user measured it, which may be a natural unit.

    For rates of change, `rules` holds what the user knows of each state's equation. A table has none.
    """

    def __init__(
        self,
        units: Array,
        n_observations: float,
        parsimony: float,
        operators: Collection[str],
        rules: Sequence[Rule] = (),
    ) -> None:
        self.rules = rules
        self.units, self.operators, self.parsimony = units, frozenset(operators), parsimony
        self._constant = 0.5 * math.log(max(n_observations, 100))
        self._variable = 0.5 + 0.7 * math.log(len(units) + 0.5)
        self._natural = {f"{sign * unit:.12g}" for unit in units for sign in (1, -1)}
        self._structures: dict[str, float] = {}

    def restricted(self, operators: Collection[str]) -> "Prior":
        """The same prices, for fewer forms."""
        prior = copy.copy(self)
        prior.operators, prior._structures = self.operators.intersection(operators), {}
        return prior

    def rule(self, state: int | None) -> Rule:
        return _NO_RULE if state is None or not self.rules else self.rules[state]

    def constants_price(self, count: int) -> float:
        return self.parsimony * self._constant * count

    def price(self, equation: Expr, context: Context = _ALONE) -> float:
        """Infinite for a form that is not allowed."""
        rule = self.rule(context.state)
        if rule.known is not None:
            return 0.0
        if not rule.allows(equation):
            return math.inf
        total, previous = self._constant * equation.n_constants, ""
        pairs = [split(term) for term in terms_of(equation)]
        for coefficient, body in pairs:
            structure = self._structure(body) if body.form != "1" else _OFFSET * (len(pairs) > 1)
            if structure == math.inf:
                return structure
            if body.n_constants:
                total += _value_price(body)
            if body.form in context.shared:
                structure = self._shared_price(body, context.shared[body.form], structure)
            elif body.form == previous and not has_wave(body):  # as in a sum of exponentials
                structure = _SHARED_TERM
            total, previous = total + _TERM + self._structure(coefficient) + structure, body.form
        # Rates in proportion to their own state, as for anything that cannot turn negative, name it once.
        own = f"x{context.state}"
        if len(pairs) > 1 and all(own in map(_raised_form, factors_of(body)) for _, body in pairs):
            total -= 0.7 * (len(pairs) - 1) * self._variable
        total += max(total - _LONG, 0) ** 2 / 12
        return self.parsimony * total + (self.coincidence_price(equation) if context.state is None else 0.0)

    def _shared_price(self, body: Expr, other: Expr, structure: float) -> float:
        """One process often feeds two equations. Its constants are then known to the digits that agree."""
        pairs = zip(constants_of(body), constants_of(other), strict=True) if body.n_constants else ()
        gaps = [abs(a - b) / (abs(a) + abs(b) + 1e-300) for a, b in pairs]
        if max(gaps, default=0.0) > 0.35:
            return structure
        known = sum(min(math.log(0.5 / (gap + 0.01)), 0.8 * self._constant) for gap in gaps)
        return min(structure, _SHARED_TERM) - known

    def coincidence_price(self, equation: Expr) -> float:
        """In a formula with several measured constants, or one inside it, a simple number is likely one more."""
        if equation.n_constants < 2 and not has_inner_constants(equation):
            return 0.0
        prices = [self._structure(leaf) for leaf in free_standing_numbers(equation)]
        return self.parsimony * sum(max(self._constant - 0.3 - price, 0.0) for price in prices)

    def system_price(self, system: System) -> float:
        return sum(self.price(equation, Context.of(i, system[:i])) for i, equation in enumerate(system))

    def factor_price(self, factor: Expr) -> float:
        """What a factor adds to the price of a term."""
        total = self._structure(factor) + self._constant * factor.n_constants + _value_price(factor)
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
            return 0.0 if node.form in self._natural else simple.price if simple else self._constant
        if node.op == ADD:
            return sum(_TERM + self._structure(term) for term in node.args)
        if node.op == MUL:
            price = sum(self._structure(factor) + _BRACKET * (factor.op == ADD) for factor in node.args)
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
        price = self._structure(inner) + sum(_OPERATOR_PRICES[name] for name in names)
        if not names and inner.op == ADD:
            price += 2 * _BRACKET
        if nested := [below for below in walk(inner) if names and operators_in(below)]:
            ratio = all(operators_in(below) == ("div",) and below.args[0].op == VARIABLE for below in nested)
            price += _NESTING / 4 if ratio else _NESTING  # laws are full of functions of a ratio
        if node.op == POW:
            exponent = node.args[1]
            if exponent.op == NUMBER:
                price += 0.8 * max(abs(exponent.value) - 1, 0)
            if (
                inner.op == ADD
                and inner.n_constants
                and exponent.form not in ("-1", "-2", "2", "0.5", "-0.5")
            ):
                price += _BENT_SUM
            if inner.op == POW and exponent.form not in ("0.5", "-0.5"):
                price += 2 * _NESTING  # or two small exponents would be cheaper than their product
            if exponent.args and exponent.n_constants:  # a fitted curve as an exponent is an exp and a log
                price += 2 * _NESTING
            if self.rules and inner.op == VARIABLE and exponent.op == NUMBER and exponent.value < 0:
                price += _POLE  # few rates become infinite as a state runs out
            if exponent.op != NUMBER or "pow" in names:
                price += self._structure(exponent) * (1.5 if exponent.op == NUMBER else 1)
        return price


def has_wave(expr: Expr) -> bool:
    return "sin(" in expr.form or "cos(" in expr.form


def _value_price(expr: Expr) -> float:
    """What depends on the values of inner constants.

    The faster a wave or the higher a power, the more digits it takes, and the more it can imitate.
    """
    total = 0.0
    for node in walk(expr):
        if node.op == POW and node.n_constants:
            base, exponent = node.args
            if exponent.op == CONSTANT:
                total += 2 * math.log(max(abs(exponent.value) / 5, 1))
            if exponent.value < 0 and base.op == ADD and base.n_constants:
                total += _POLE * (len({split(term)[0].value > 0 for term in base.args}) - 1)
        elif node.op == SIN or node.op == COS:
            for frequency, body in map(split, terms_of(node.args[0])):
                if frequency.n_constants and body.form != "1":
                    total += math.log1p(abs(frequency.value) / 4)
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
