"""The simple numbers that a constant may snap to."""

import math
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np


class Simple(NamedTuple):
    """`ratio` times pi to the power `pi`, and the nats that it takes to name it."""

    ratio: Fraction
    pi: int
    price: float


def _key(value: float) -> str:
    return f"{abs(value):.11g}"


def _table() -> dict[str, Simple]:
    plain = [Fraction(p) for p in range(1, 13)] + [Fraction(1, q) for q in (2, 3, 4, 5, 6, 8, 10)]
    plain += [Fraction(p, q) for p, q in ((3, 2), (5, 2), (2, 3), (4, 3), (3, 4))]
    halves = [Fraction(2) ** k for k in range(-2, 3)]
    table = {}
    for pi, ratios in ((0, plain), (1, halves), (-1, halves)):
        for ratio in ratios:
            price = 0.5 * math.log(ratio.numerator * ratio.denominator) + (1.8 if pi else 0.5 * (ratio != 1))
            table[_key(ratio * math.pi**pi)] = Simple(ratio, pi, price)
    return table


def _geometric_table() -> dict[str, int]:
    """Return the power of π in each product of twos, threes and πs. A day's 24 hours are left out."""
    table = {}
    for twos, threes, pi in product(range(-7, 8), range(-2, 3), range(-2, 3)):
        table[_key(2.0**twos * 3.0**threes * math.pi**pi)] = pi
    del table[_key(24)], table[_key(1 / 24)]
    return table


_SIMPLE = _table()
_GEOMETRIC = _geometric_table()
_VALUES = np.array([simple.ratio * math.pi**simple.pi for simple in _SIMPLE.values()], float)
_PRICES = np.array([simple.price for simple in _SIMPLE.values()])


def as_simple(value: float) -> Simple | None:
    """What the size of `value` is, if it is a simple number but for rounding."""
    return _SIMPLE.get(_key(value))


def is_simple(value: float) -> bool:
    return as_simple(value) is not None


def is_geometric(value: float) -> bool:
    """Return whether a number is simple, or is like those that geometry and integration give, such as 4π/3 or 1/48."""
    return is_simple(value) or _key(value) in _GEOMETRIC


def holds_pi(value: float) -> bool:
    """Return whether a number is a geometric one with π in its numerator."""
    return _GEOMETRIC.get(_key(value), 0) > 0


def exact(value: float) -> float | None:
    simple = as_simple(value)
    return None if simple is None else math.copysign(simple.ratio * math.pi**simple.pi, value)


def nearest_simple(value: float) -> tuple[float, float]:
    """The likeliest simple number behind `value`, and their relative distance times that number's rarity."""
    distances = np.abs(np.log(_VALUES / max(abs(value), 1e-300))) * np.exp(_PRICES)
    return math.copysign(_VALUES[np.argmin(distances)], value), float(distances.min())
