"""The table of *atoms*: nonlinear factors, each at a few values of its constants that suit the data's range.

A fit moves those constants, so the values need only lie within reach of every plausible one. To add a kind of
atom, write a function that yields its members, and give it a row in `OF_ONE`, `OF_TWO` or `NESTED`.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ABS, ATAN, COS, ERF, EXP, LOG, MAX, MIN, SIGN, SIN, TANH
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    as_power,
    build,
    call,
    constant,
    mul,
    number,
    power,
    variable,
)
from skodesr._search.prior import Prior

Atoms = Iterator[Expr]


class Axis(NamedTuple):
    """One variable, as the data show it."""

    x: Expr
    values: Array
    low: float
    high: float
    width: float
    scale: float  # x times this is in the user's units
    wave: int  # SIN, or COS if that is not allowed
    rich: bool  # whether the rarer members are affordable too

    def at(self, *shares: float) -> Array:
        return self.low + self.width * np.array(shares)

    def waves(self, argument: Expr) -> Atoms:
        for phase in np.arange(3) * np.pi / 3:
            yield call(self.wave, add(argument, constant(phase + 0.1)))


def _line(slope: float, x: Expr, offset: Expr = ZERO) -> Expr:
    return add(mul(constant(slope), x), offset)


def _natural(a: Axis) -> Atoms:
    """Functions of the variable in the user's own units, such as the sine of an angle."""
    if 0.3 < a.scale * a.width < 100:
        natural = mul(number(a.scale), a.x)
        yield from (call(SIN, natural), call(COS, natural), mul(call(SIN, natural), call(COS, natural)))
        yield from (call(EXP, natural), call(EXP, mul(number(-1), natural)))


def _hyperbolas(a: Axis) -> Atoms:
    for distance in (0.03, 0.15, 0.6, 2.0):
        for pole in (a.low - distance * a.width, a.high + distance * a.width):
            if abs(pole) > 1e-6:
                yield power(_line(-1 / pole, a.x, ONE), -1)


def _lorentzians(a: Axis) -> Atoms:
    for sharpness in (0.3, 1.5, 8.0):
        yield (falling := power(_line(sharpness, power(a.x, 2), ONE), -1))
        if a.rich:
            yield mul(a.x, a.x, falling)


def _exponentials(a: Axis) -> Atoms:
    for rate in (-25.0, -8.0, -2.5, 2.5, 8.0) if a.rich else (-8.0, -2.5, 2.5, 8.0):
        if abs(rate) < 100 * a.width:
            yield call(EXP, _line(rate / a.width, a.x))


def _waves(a: Axis) -> Atoms:
    for angle in np.arange(3.0, 64.0 if a.rich else 12.0, 3.0):  # the radians that the data span
        yield from a.waves(_line(angle / a.width, a.x))


def _logistics(a: Axis) -> Atoms:
    for middle in a.at(0.2, 0.5, 0.8):
        if abs(middle) < 10 * a.width:
            yield power(_line(np.exp(-8 * middle / a.width), call(EXP, _line(8 / a.width, a.x)), ONE), -1)


def _hill_curves(a: Axis) -> Atoms:
    middles, exponents = (a.at(0.06, 0.2, 0.5, 0.8), [4, 1.7]) if a.rich else (a.at(0.2, 0.5, 0.8), [4.0])
    if a.rich and a.low > 0:
        exponents += [-1.7, -4]
    for middle, exponent in product(middles if a.low >= 0 else (), exponents):
        yield power(_line(middle**-exponent, power(a.x, constant(exponent)), ONE), -1)


def _exponentials_of_inverses(a: Axis) -> Atoms:
    if a.low > 0:
        spread = np.ptp(np.quantile(1 / a.values, [0.1, 0.9])) + 1e-9
        for rate in (-6.0, -2.0, 2.0):
            if abs(rate) < 100 * spread * a.low:
                yield call(EXP, _line(rate / spread, power(a.x, -1)))


def _rises_from_zero(a: Axis) -> Atoms:
    for reach in a.high * np.array([0.06, 0.3]) if 0 <= a.low < 0.5 * a.high else ():
        yield call(LOG, _line(1 / reach, a.x, ONE))
        yield add(ONE, mul(number(-1), call(EXP, _line(-1 / reach, a.x))))


def _powers(a: Axis) -> Atoms:
    if a.low >= 0:
        yield from (call(LOG, a.x), power(a.x, 0.5), power(a.x, constant(0.3)), power(a.x, constant(1.5)))
    if a.low < 0 < a.high:
        yield from (call(ABS, a.x), call(SIGN, a.x))
    else:
        yield from (power(a.x, -1), power(a.x, -2))


def _soft_limits(a: Axis) -> Atoms:
    for op in (TANH, ATAN, ERF):
        yield call(op, mul(number(a.scale), a.x))
        yield from (call(op, _line(slope / max(-a.low, a.high), a.x)) for slope in (1.5, 5.0, 15.0))
        for middle, slope in product(a.at(0.25, 0.5, 0.75), np.array([4.0, 15.0]) / a.width):
            yield call(op, _line(slope, a.x, constant(-slope * middle)))


def _hinges(a: Axis) -> Atoms:
    for op in (MIN, MAX):
        if a.low < 0 < a.high:
            yield build(op, (a.x, ZERO))
        for knot in a.at(0.15, 0.3, 0.5, 0.7, 0.85):
            yield from (build(op, (a.x, constant(knot))), build(op, (add(a.x, constant(-knot)), ZERO)))


def _peaks(a: Axis) -> Atoms:
    for middle, reach in product(a.at(*np.linspace(0.1, 0.9, 9)), (0.07, 0.2)):
        square = power(add(a.x, constant(-middle)), 2)
        yield call(EXP, _line(-((reach * a.width) ** -2), square))
        yield power(_line((reach * a.width) ** -2, square, ONE), -1)


def _curved_decays(a: Axis) -> Atoms:
    """exp(-u), where u is a power or an exponential."""
    for middle in a.at(*np.linspace(0.1, 0.9, 5)):
        for exponent in (number(2), constant(0.5), constant(2.5)) if a.low >= 0 else (number(2),):
            inner = power(a.x, exponent)
            yield call(EXP, _line(-((abs(middle) + 1e-3 * a.width) ** -as_power(inner)[1].value), inner))
        for rate in np.array([-12.0, -4.0, 4.0]) / a.width if abs(middle) < 10 * a.width else ():
            yield call(EXP, _line(-np.exp(-rate * middle), call(EXP, _line(rate, a.x))))


def _kinks(a: Axis) -> Atoms:
    """A corner anywhere."""
    yield from (call(ABS, add(a.x, constant(-knot))) for knot in a.at(0.2, 0.4, 0.6, 0.8))


def _gaps(a: Axis, b: Axis) -> Expr:
    return call(ABS, add(mul(number(a.scale), a.x), mul(number(-b.scale), b.x)))


def _phase_differences(a: Axis, b: Axis, crowded: bool) -> Atoms:
    if 0.5 < a.scale * a.width + b.scale * b.width < 200:
        for sign in (-1, 1) if a.rich else (-1,):
            phase = add(mul(number(a.scale), a.x), mul(number(sign * b.scale), b.x))
            yield from (call(SIN, phase), call(COS, phase)) if a.rich else (call(SIN, phase),)


def _wave_products(a: Axis, b: Axis, crowded: bool) -> Atoms:
    if all(0.3 < axis.scale * axis.width < 100 for axis in (a, b)):
        for first, second in product((SIN, COS), repeat=2):
            yield mul(call(first, mul(number(a.scale), a.x)), call(second, mul(number(b.scale), b.x)))


def _joint_waves(a: Axis, b: Axis, crowded: bool) -> Atoms:
    angles = (4.0,) if crowded else (3.0, 7.0, 11.0)
    for first, second, sign in product(angles, angles, (1, -1)):
        yield from a.waves(_line(first / a.width, a.x, _line(sign * second / b.width, b.x)))
    for angle in angles:
        yield from a.waves(mul(constant(angle / np.ptp(a.values * b.values).clip(1e-9)), a.x, b.x))


def _joint_saturations(a: Axis, b: Axis, crowded: bool) -> Atoms:
    for ratio in (0.4, 2.5) if min(a.low, b.low) >= 0 else ():
        yield tidy(power(_line(ratio, b.x, a.x), -1))
        yield power(_line(ratio, a.x, _line(ratio, b.x, ONE)), -1)


def _extremes(a: Axis, b: Axis, crowded: bool) -> Atoms:
    for op in (MIN, MAX):
        yield build(op, (mul(number(a.scale), a.x), mul(number(b.scale), b.x)))
        yield from (build(op, (a.x, _line(ratio, b.x))) for ratio in (0.5, 1.5))


class Kind(NamedTuple):
    members: Callable[..., Atoms]
    common: bool = True  # whether it is tried among many variables too
    needs: tuple[str, ...] = ()  # operators that are tried only on request; one of them must be allowed


OF_ONE = (
    Kind(_natural),
    Kind(_hyperbolas),
    Kind(_lorentzians),
    Kind(_exponentials),
    Kind(_waves),
    Kind(_logistics),
    Kind(_hill_curves),
    Kind(_exponentials_of_inverses, common=False),
    Kind(_rises_from_zero, common=False),
    Kind(_powers),
    Kind(_soft_limits, needs=("tanh", "atan", "erf")),
    Kind(_hinges, needs=("min", "max")),
)
OF_TWO = (
    Kind(_phase_differences),
    Kind(_wave_products, common=False),
    Kind(_joint_waves, common=False),
    Kind(_joint_saturations, common=False),
    Kind(_extremes, needs=("min", "max")),
)
NESTED = (Kind(_peaks), Kind(_curved_decays), Kind(_kinks))  # for tables of few columns


def _axes(points: Array, prior: Prior, rich: bool) -> list[Axis]:
    wave = SIN if "sin" in prior.operators else COS
    return [
        Axis(
            variable(i),
            values,
            float(values.min()),
            float(values.max()),
            width,
            float(prior.scales[i]),
            wave,
            rich,
        )
        for i, values in enumerate(points)
        if (width := float(np.ptp(values))) >= 1e-9
    ]


def fitted_atoms(points: Array, prior: Prior, rich: bool) -> list[Expr]:
    """For `points` `(variables, points)`."""
    axes, crowded = _axes(points, prior, rich), len(points) >= prior.settings.forms.few_variables
    singles, pairs = (
        [k for k in kinds if (rich or k.common) and (not k.needs or prior.operators.intersection(k.needs))]
        for kinds in (OF_ONE, OF_TWO)
    )
    atoms = [atom for axis in axes for kind in singles for atom in kind.members(axis)]
    return atoms + [
        atom for a, b in combinations(axes, 2) for kind in pairs for atom in kind.members(a, b, crowded)
    ]


def nested_atoms(points: Array, prior: Prior) -> list[Expr]:
    axes = _axes(points, prior, True)
    return [atom for axis in axes for kind in NESTED for atom in kind.members(axis)]


def gap_atoms(points: Array, prior: Prior) -> list[Expr]:
    """|a - b|, which makes the smaller or the larger of two columns that cross."""
    pairs = combinations(_axes(points, prior, True), 2)
    return [_gaps(a, b) for a, b in pairs if 0.05 < np.mean(a.values * a.scale < b.values * b.scale) < 0.95]
