"""The table of *atoms*: nonlinear factors, each at a few values of its constants that suit the data's range.

A fit moves those constants, so the values need only lie within reach of every plausible one. To add a kind of
atom, write a function that yields its members, and give it a row in `OF_ONE`, `OF_TWO` or `NESTED`.
"""

from collections.abc import Callable, Iterator, Sequence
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

_LEAST_WIDTH = 1e-9  # A variable with a narrower range is constant, and gets no atoms.
# Noise takes an amount that is near zero below it, by at most this share of its highest value.
_DEEPEST_DIP = 0.05
_LARGEST_RATE = 100  # An exponential that is steeper than this would come close to overflowing.
_FARTHEST_MIDDLE = 10  # So would a sigmoid whose middle lies more than this many widths from zero.
# A variable may be an angle if its range, in the user's units, lies between these. The second pair is for the
# sum of two variables.
_ANGLE_RANGE = (0.3, 100)
_ANGLE_SUM_RANGE = (0.5, 200)
# Two columns cross if the share of the rows in which the first is the smaller lies between these.
_CROSSING_SHARES = (0.05, 0.95)


class Axis(NamedTuple):
    """One variable, as the data show it."""

    x: Expr
    values: Array
    low: float
    high: float
    width: float
    scale: float  # The variable times this is in the user's units.
    wave: int  # This is SIN, or COS if sines are not allowed.
    rich: bool  # Whether the rarer members of each kind are affordable too.
    crowded: bool  # Whether there are so many variables that each pair gets only a few waves.

    @property
    def natural(self) -> Expr:
        """The variable in the user's units."""
        return mul(number(self.scale), self.x)

    @property
    def natural_width(self) -> float:
        return self.scale * self.width

    @property
    def may_be_angle(self) -> bool:
        narrowest, widest = _ANGLE_RANGE
        return narrowest < self.natural_width < widest

    @property
    def changes_sign(self) -> bool:
        return self.low < 0 < self.high

    @property
    def may_be_amount(self) -> bool:
        """Whether the variable is never negative but for noise. An atom that is undefined below 0 needs more."""
        return self.low >= -_DEEPEST_DIP * self.high

    def at(self, *shares: float) -> Array:
        """Return the values that lie at these shares of the way through the range."""
        return self.low + self.width * np.array(shares)

    def waves(self, argument: Expr) -> Atoms:
        """Yield waves of the argument at three phases. A negative coefficient gives the three opposite ones."""
        for phase in np.arange(3) * np.pi / 3:
            yield call(self.wave, add(argument, constant(phase + 0.1)))


def _line(slope: float, x: Expr, offset: Expr = ZERO) -> Expr:
    """Return slope*x + offset, where the slope is free."""
    return add(mul(constant(slope), x), offset)


def _falling(slope: float, x: Expr) -> Expr:
    """Return 1 / (1 + slope*x), where the slope is free."""
    return power(_line(slope, x, ONE), -1)


def _exponential(rate: float, x: Expr) -> Expr:
    """Return exp(rate*x), where the rate is free."""
    return call(EXP, _line(rate, x))


def _shifted(x: Expr, origin: float) -> Expr:
    """Return x - origin, where the origin is free."""
    return add(x, constant(-origin))


def _negative(expr: Expr) -> Expr:
    return mul(number(-1), expr)


def _natural_functions(axis: Axis) -> Atoms:
    """Yield functions of the variable in the user's own units, such as the sine of an angle."""
    if not axis.may_be_angle:
        return
    sine = call(SIN, axis.natural)
    cosine = call(COS, axis.natural)
    yield sine
    yield cosine
    yield mul(sine, cosine)
    yield call(EXP, axis.natural)
    yield call(EXP, _negative(axis.natural))


def _hyperbolas(axis: Axis) -> Atoms:
    """Yield 1 / (1 - x/pole), with the pole on either side of the data."""
    for share in (0.03, 0.15, 0.6, 2.0):
        distance = share * axis.width
        for pole in (axis.low - distance, axis.high + distance):
            if abs(pole) > 1e-6:
                yield _falling(-1 / pole, axis.x)


def _lorentzians(axis: Axis) -> Atoms:
    """Yield 1 / (1 + c*x²), and the rising curve that is x² times that."""
    for sharpness in (0.3, 1.5, 8.0):
        lorentzian = _falling(sharpness, power(axis.x, 2))
        yield lorentzian
        if axis.rich:
            yield mul(axis.x, axis.x, lorentzian)


def _exponentials(axis: Axis) -> Atoms:
    e_folds = [-8.0, -2.5, 2.5, 8.0]  # The curve changes by this many e-folds over the range.
    if axis.rich:
        e_folds.insert(0, -25.0)
    for change in e_folds:
        if abs(change) < _LARGEST_RATE * axis.width:
            yield _exponential(change / axis.width, axis.x)


def _waves(axis: Axis) -> Atoms:
    most_radians = 64.0 if axis.rich else 12.0
    for radians in np.arange(3.0, most_radians, 3.0):  # The data span this angle.
        yield from axis.waves(_line(radians / axis.width, axis.x))


def _logistics(axis: Axis) -> Atoms:
    """Yield 1 / (1 + c*exp(k*x)), whose exponential changes by 8 e-folds over the range."""
    for middle in axis.at(0.2, 0.5, 0.8):
        if abs(middle) < _FARTHEST_MIDDLE * axis.width:
            factor = np.exp(-8 * middle / axis.width)
            yield _falling(factor, _exponential(8 / axis.width, axis.x))


def _hill_curves(axis: Axis) -> Atoms:
    """Yield 1 / (1 + (x/middle)^n), for a variable that is never negative."""
    if not axis.low >= 0:
        return
    if axis.rich:
        middles = axis.at(0.06, 0.2, 0.5, 0.8)
        exponents = [4.0, 1.7]
        if axis.low > 0:
            exponents += [-1.7, -4.0]
    else:
        middles = axis.at(0.2, 0.5, 0.8)
        exponents = [4.0]
    for middle, exponent in product(middles, exponents):
        yield _falling(middle**-exponent, power(axis.x, constant(exponent)))


def _exponentials_of_inverses(axis: Axis) -> Atoms:
    """Yield exp(c/x), as in the law of Arrhenius."""
    if not axis.low > 0:
        return
    deciles = np.quantile(1 / axis.values, [0.1, 0.9])
    spread = np.ptp(deciles) + 1e-9
    for change in (-6.0, -2.0, 2.0):
        if abs(change) < _LARGEST_RATE * spread * axis.low:
            yield _exponential(change / spread, power(axis.x, -1))


def _rises_from_zero(axis: Axis) -> Atoms:
    """Yield log(1 + c*x) and 1 - exp(-c*x), where the data begin near zero."""
    if not (axis.may_be_amount and axis.low < 0.5 * axis.high):
        return
    for reach in axis.high * np.array([0.06, 0.3]):
        yield call(LOG, _line(1 / reach, axis.x, ONE))
        decay = _exponential(-1 / reach, axis.x)
        yield add(ONE, _negative(decay))


def _powers(axis: Axis) -> Atoms:
    """Yield the powers, and their close kin, that are defined over the whole range."""
    x = axis.x
    if axis.low >= 0:
        yield call(LOG, x)
        yield power(x, 0.5)
        yield power(x, constant(0.3))
        yield power(x, constant(1.5))
    if axis.changes_sign:
        yield call(ABS, x)
        yield call(SIGN, x)
    else:
        yield power(x, -1)
        yield power(x, -2)


def _soft_limits(axis: Axis) -> Atoms:
    """Yield sigmoids that are centred on zero, or within the range."""
    largest = max(-axis.low, axis.high)
    middles = axis.at(0.25, 0.5, 0.75)
    slopes = np.array([4.0, 15.0]) / axis.width
    for op in (TANH, ATAN, ERF):
        yield call(op, axis.natural)
        for steepness in (1.5, 5.0, 15.0):
            yield call(op, _line(steepness / largest, axis.x))
        for middle, slope in product(middles, slopes):
            offset = constant(-slope * middle)
            yield call(op, _line(slope, axis.x, offset))


def _hinges(axis: Axis) -> Atoms:
    """Yield lines that turn flat on one side of a knot."""
    for op in (MIN, MAX):
        if axis.changes_sign:
            yield build(op, (axis.x, ZERO))
        for knot in axis.at(0.15, 0.3, 0.5, 0.7, 0.85):
            yield build(op, (axis.x, constant(knot)))
            yield build(op, (_shifted(axis.x, knot), ZERO))


def _peaks(axis: Axis) -> Atoms:
    """Yield Gaussian and Lorentzian peaks, both narrow and wide, all along the range."""
    middles = axis.at(*np.linspace(0.1, 0.9, 9))
    for middle, reach in product(middles, (0.07, 0.2)):
        square = power(_shifted(axis.x, middle), 2)
        sharpness = (reach * axis.width) ** -2
        yield _exponential(-sharpness, square)
        yield _falling(sharpness, square)


def _curved_decays(axis: Axis) -> Atoms:
    """Yield exp(-u), where u is a power, as in Weibull's curve, or an exponential, as in Gompertz's."""
    exponents = [number(2)]
    if axis.low >= 0:
        exponents += [constant(0.5), constant(2.5)]
    for middle in axis.at(*np.linspace(0.1, 0.9, 5)):
        reach = abs(middle) + 1e-3 * axis.width
        for exponent in exponents:
            factor = reach**-exponent.value
            yield _exponential(-factor, power(axis.x, exponent))
        if abs(middle) < _FARTHEST_MIDDLE * axis.width:
            for rate in np.array([-12.0, -4.0, 4.0]) / axis.width:
                factor = np.exp(-rate * middle)
                yield _exponential(-factor, _exponential(rate, axis.x))


def _kinks(axis: Axis) -> Atoms:
    """Yield |x - knot|, which gives a curve a corner."""
    for knot in axis.at(0.2, 0.4, 0.6, 0.8):
        yield call(ABS, _shifted(axis.x, knot))


def _natural_sum(a: Axis, b: Axis, sign: int) -> Expr:
    """Return a + b or a - b, in the user's units."""
    return add(a.natural, mul(number(sign * b.scale), b.x))


def _phase_differences(a: Axis, b: Axis) -> Atoms:
    """Yield waves of the difference or the sum of two angles."""
    narrowest, widest = _ANGLE_SUM_RANGE
    if not narrowest < a.natural_width + b.natural_width < widest:
        return
    difference = _natural_sum(a, b, -1)
    yield call(SIN, difference)
    if a.rich:
        total = _natural_sum(a, b, 1)
        yield call(COS, difference)
        yield call(SIN, total)
        yield call(COS, total)


def _wave_products(a: Axis, b: Axis) -> Atoms:
    if a.may_be_angle and b.may_be_angle:
        for first, second in product((SIN, COS), repeat=2):
            yield mul(call(first, a.natural), call(second, b.natural))


def _joint_waves(a: Axis, b: Axis) -> Atoms:
    """Yield waves of a weighted sum of two variables, and of their product."""
    radians = [4.0] if a.crowded else [3.0, 7.0, 11.0]
    for along_a, along_b, sign in product(radians, radians, (1, -1)):
        second = _line(sign * along_b / b.width, b.x)
        yield from a.waves(_line(along_a / a.width, a.x, second))
    product_width = np.ptp(a.values * b.values).clip(1e-9)
    for along_product in radians:
        frequency = constant(along_product / product_width)
        yield from a.waves(mul(frequency, a.x, b.x))


def _joint_saturations(a: Axis, b: Axis) -> Atoms:
    """Yield 1 / (a + c*b) and 1 / (1 + c*a + d*b), for two amounts."""
    if not (a.may_be_amount and b.may_be_amount):
        return
    for ratio in (0.4, 2.5):
        # Without a constant term, the denominator may pass through zero where both amounts dip.
        if (a.values + ratio * b.values).min() >= 0:
            weighted_sum = _line(ratio, b.x, a.x)
            yield tidy(power(weighted_sum, -1))
        with_one = _line(ratio, a.x, _line(ratio, b.x, ONE))
        yield power(with_one, -1)


def _extremes(a: Axis, b: Axis) -> Atoms:
    """Yield the smaller and the larger of two variables, as in the law of the limiting nutrient."""
    for op in (MIN, MAX):
        yield build(op, (a.natural, b.natural))
        for ratio in (0.5, 1.5):
            yield build(op, (a.x, _line(ratio, b.x)))


class Kind(NamedTuple):
    """A row of the table of atoms."""

    members: Callable[..., Atoms]  # It takes one axis, or two in `OF_TWO`.
    common: bool = True  # Whether the kind is tried among many variables too.
    needs: tuple[str, ...] = ()  # One of these operators, which are used only on request, must be allowed.


OF_ONE = (
    Kind(_natural_functions),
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
# These kinds of one variable are tried only in tables of few columns.
NESTED = (Kind(_peaks), Kind(_curved_decays), Kind(_kinks))


def _axes(points: Array, prior: Prior, rich: bool) -> list[Axis]:
    """Return an axis for each variable that is not constant."""
    wave = SIN if "sin" in prior.operators else COS
    crowded = len(points) >= prior.settings.forms.few_variables
    axes = []
    for i, values in enumerate(points):
        axis = Axis(
            x=variable(i),
            values=values,
            low=float(values.min()),
            high=float(values.max()),
            width=float(np.ptp(values)),
            scale=float(prior.scales[i]),
            wave=wave,
            rich=rich,
            crowded=crowded,
        )
        if axis.width >= _LEAST_WIDTH:
            axes.append(axis)
    return axes


def _members(kinds: Sequence[Kind], axes: Sequence[Axis], prior: Prior) -> Atoms:
    """Yield the atoms on these axes, of all the kinds that are affordable and allowed."""
    for kind in kinds:
        affordable = kind.common or axes[0].rich
        allowed = not kind.needs or prior.operators.intersection(kind.needs)
        if affordable and allowed:
            yield from kind.members(*axes)


def fitted_atoms(points: Array, prior: Prior, rich: bool) -> list[Expr]:
    """Return the atoms of each variable and of each pair, for `points` of the shape `(variables, points)`."""
    axes = _axes(points, prior, rich)
    atoms: list[Expr] = []
    for axis in axes:
        atoms += _members(OF_ONE, [axis], prior)
    for pair in combinations(axes, 2):
        atoms += _members(OF_TWO, pair, prior)
    return atoms


def nested_atoms(points: Array, prior: Prior) -> list[Expr]:
    """Return the atoms of the kinds in `NESTED`."""
    atoms: list[Expr] = []
    for axis in _axes(points, prior, rich=True):
        atoms += _members(NESTED, [axis], prior)
    return atoms


def gap_atoms(points: Array, prior: Prior) -> list[Expr]:
    """Return |a - b| for each two columns that cross. In a sum with them, it makes the smaller or the larger."""
    fewest, most = _CROSSING_SHARES
    atoms = []
    for a, b in combinations(_axes(points, prior, rich=True), 2):
        is_below = a.values * a.scale < b.values * b.scale
        if fewest < np.mean(is_below) < most:
            atoms.append(call(ABS, _natural_sum(a, b, -1)))
    return atoms
