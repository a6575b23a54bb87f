"""Which forms are allowed, and their price in nats. Price plus misfit is a description length."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from skodesr._compiled import Array
from skodesr._expressions.numbers import as_simple
from skodesr._expressions.operators import ADD, CONSTANT, COS, FUNCTIONS, MUL, NUMBER, POW, SIN, VARIABLE
from skodesr._expressions.tree import Expr, System, as_power, factors_of, is_whole, split, terms_of, walk
from skodesr._search.rules import Rule

Item = TypeVar("Item")

_TERM = 0.5
_OFFSET = 0.7
_SHARED_TERM = 0.7  # in place of its structure, for a term that another equation holds too
_LONG = 36.0  # beyond this price an equation is hardly a law, and each addition costs more than the last
_NESTING = 2.0
_BRACKET = 1.5  # for a sum that is multiplied, or twice that if it is raised to a whole power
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
    """Where an equation stands in a system: whose rate it is, and the terms of the other equations."""

    state: int | None = None
    shared: frozenset[str] = frozenset()

    @classmethod
    def of(cls, state: int, others: Iterable[Expr]) -> "Context":
        return cls(state, frozenset(split(term)[1].form for other in others for term in terms_of(other)))


_ALONE, _NO_RULE = Context(), Rule()


class Prior:
    """`units[i]` times variable `i` is that variable as the user measured it, which may be a natural unit.

    `rules` holds what the user knows of each state's equation.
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
        total = self._constant * equation.n_constants + _frequency_price(equation)
        pairs = [split(term) for term in terms_of(equation)]
        for coefficient, body in pairs:
            structure = self._structure(body) if body.form != "1" else _OFFSET * (len(pairs) > 1)
            total += _TERM + self._structure(coefficient)
            is_shared = body.form in context.shared and not body.n_constants
            total += min(structure, _SHARED_TERM) if is_shared else structure
        # Rates in proportion to their own state, as for anything that cannot turn negative, name it once.
        own = f"x{context.state}"
        if len(pairs) > 1 and all(own in map(_raised_form, factors_of(body)) for _, body in pairs):
            total -= 0.7 * (len(pairs) - 1) * self._variable
        total += max(total - _LONG, 0) ** 2 / 12
        return self.parsimony * total if total < math.inf else total

    def system_price(self, system: System) -> float:
        return sum(self.price(equation, Context.of(i, system[:i])) for i, equation in enumerate(system))

    def factor_price(self, factor: Expr) -> float:
        """What a factor adds to the price of a term."""
        total = self._structure(factor) + self._constant * factor.n_constants + _frequency_price(factor)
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
            if exponent.op != NUMBER or "pow" in names:
                price += self._structure(exponent) * (1.5 if exponent.op == NUMBER else 1)
        return price


def has_wave(expr: Expr) -> bool:
    """Only then does the price depend on the values of the constants."""
    return "sin(" in expr.form or "cos(" in expr.form


def _frequency_price(expr: Expr) -> float:
    """The faster a wave, the more digits its frequency takes, and the more it can imitate."""
    if not has_wave(expr):
        return 0.0
    waves = [node.args[0] for node in walk(expr) if node.op in (SIN, COS)]
    pairs = [split(term) for argument in waves for term in terms_of(argument) if not term.is_scalar]
    return sum(math.log1p(abs(frequency.value) / 4) for frequency, _ in pairs if frequency.n_constants)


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
