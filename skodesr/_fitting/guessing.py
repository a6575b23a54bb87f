"""First values for named constants, where the user gave none.

Dimensional analysis gives each a natural size: the terms of a sum are about as large as each other, the argument
of a function is about 1, and an equation is as large as what it gives. In the logarithms of the constants these
are linear equations. Further starts are drawn around those sizes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import (
    ABS,
    ADD,
    HOLE,
    INCREASE,
    LOG,
    MAX,
    MIN,
    MUL,
    NUMBER,
    PARAMETER,
    POW,
    SIGN,
    VARIABLE,
)
from skodesr._expressions.tree import Expr, split, walk
from skodesr._model.model import Model

_SPREADS = np.array([0.4, 1.0, 1.0, 2.0])  # decades; each start draws one
_EXPONENT_SPREAD = 0.3
_NEGATIVE = 0.25  # the share of draws; people write their models so that most constants are positive
_USUAL_LAG = 0.05  # of a run
CLOSE = 10.0  # nats by which another optimum may trail the best, and still be worth a precise fit
SAME_OPTIMUM = 0.5  # nats within which two starts have reached one optimum
_MOST_OPTIMA = 5


@dataclass(frozen=True, eq=False)
class Guesses:
    sizes: Array  # (constants,): the logarithm of each natural size
    speed: Array  # its derivative by the logarithm of the equations' sizes
    exponents: Array  # which stand in an exponent
    # (constants, 2): for one that is subtracted from a variable, that variable's range; else NaN.
    places: Array
    limits: Array  # (constants, 2)
    given: Array  # the user's guesses, else NaN

    @classmethod
    def of(cls, model: Model, points: Array, outputs: Array, levels: Sequence[float] = ()) -> "Guesses":
        """`points` are `(variables, points)`, and `outputs` the size of each equation.

        `levels` holds the mean value of each measured column. For a logarithm, that says how large its argument is.
        """
        n = len(model.constants)
        basis = np.eye(n + len(model.holes) + 2)  # logs of the unknown sizes, of the equations' factor, and 1
        magnitudes = np.log(np.sqrt((points**2).mean(axis=1)) + 1e-300 + ~points.any(axis=1))
        rows, exponents, places = [0 * basis[0]], np.zeros(n, bool), np.full((n, 2), np.nan)

        def size(node: Expr) -> Array:
            if node.op == PARAMETER or node.op >= HOLE:
                return np.asarray(basis[int(node.value) if node.op == PARAMETER else n + node.op - HOLE])
            if not node.args:
                value = magnitudes[int(node.value)] if node.op == VARIABLE else np.log(abs(node.value) or 1)
                return np.asarray(value * basis[-1])
            inner = [size(arg) for arg in node.args if arg.form != "0"]
            if node.op in (MUL, ABS, INCREASE):
                return sum(inner[1:], inner[0]) if inner else 0 * basis[0]
            if node.op in (ADD, MIN, MAX):
                rows.extend(b - a for a, b in pairwise(inner))
                # A distance from a place is as large as the data are wide, however far from zero they lie.
                width = _note_places(node, points, places)
                return (
                    np.log(width) * basis[-1]
                    if width and node.op == ADD
                    else sum(inner[1:], inner[0]) / len(inner)
                )
            if node.op == POW and node.args[1].op == NUMBER:
                return node.args[1].value * inner[0]
            if node.op != SIGN:
                rows.append(inner[-1])
            if node.op == POW and not any(below.op == VARIABLE for below in walk(node.args[1])):
                exponents[[int(leaf.value) for leaf in walk(node.args[1]) if leaf.op == PARAMETER]] = True
                return (-1 if split(node.args[1])[0].value < 0 else 1) * inner[0]
            return 0 * basis[0]

        for k, (equation, output) in enumerate(zip(model.equations, outputs, strict=True)):
            is_observed = k in model.outputs
            factor, body = split(equation)
            if body.op == LOG and k < len(levels) and np.isfinite(levels[k]):
                rows.append(size(body.args[0]) - levels[k] / factor.value * basis[-1])
            else:
                rows.append(size(equation) - basis[-2] * (not is_observed) - np.log(output or 1) * basis[-1])
        rows += [size(lag) + basis[-2] - np.log(_USUAL_LAG) * basis[-1] for lag in model.lags.values()]
        matrix = np.array(rows)
        speed, sizes = np.linalg.lstsq(matrix[:, :-2], -matrix[:, -2:])[0][:n].T
        given = np.array([np.nan if named.guess is None else named.guess for named in model.constants])
        limits = np.reshape([(named.low, named.high) for named in model.constants], (-1, 2))
        return cls(np.clip(sizes, -300, 300), speed, exponents, places, limits, given)

    @classmethod
    def for_table(cls, model: Model, x: Array, y: Array) -> "Guesses":
        """From its columns and its targets, each `(columns, rows)`."""
        return cls.of(model, x, np.sqrt((y**2).mean(axis=1)), y.mean(axis=1).tolist())

    @cached_property
    def first(self) -> Array:
        natural = np.where(np.isnan(self.places[:, 0]), np.exp(self.sizes), self.places.mean(axis=1))
        return np.where(np.isnan(self.given), self._within(natural[None], 0.5)[0], self.given)

    def draw(self, rng: np.random.Generator, count: int, fastest: float = 1.0) -> Array:
        """Starts `(count, constants)`, for equations that may be up to `fastest` times as large as was said."""
        shape = (count, len(self.sizes))
        spreads = np.where(
            self.exponents, _EXPONENT_SPREAD, _SPREADS[rng.integers(len(_SPREADS), size=(count, 1))]
        )
        centres = self.sizes + self.speed * rng.uniform(0, np.log(fastest), (count, 1))
        values = np.exp(centres + np.log(10) * spreads * rng.standard_normal(shape))
        values[rng.random(shape) < _NEGATIVE * rng.integers(3, size=(count, 1))] *= -1
        within = self.places[:, 0] + rng.random(shape) * (self.places[:, 1] - self.places[:, 0])
        values = np.where(np.isfinite(within) & (rng.random(shape) < 0.7), within, values)
        near = self.given * np.exp(rng.standard_normal(shape))
        values = np.where(np.isfinite(near) & (near != 0) & (rng.random((count, 1)) < 0.4), near, values)
        return self._within(values, rng.random(shape))

    def _within(self, values: Array, shares: Array | float) -> Array:
        """A value beyond a lone bound is taken as its distance from it. One beyond a range goes to that share of it."""
        low, high = self.limits.T
        if (allowed := (low < values) & (values < high)).all():
            return values
        ranged = np.where(low > 0, low * (high / low) ** shares, low + shares * (high - low))
        inside = np.where(np.isfinite(low), low + np.abs(values), high - np.abs(values))
        return np.where(allowed, values, np.where(np.isfinite(high - low), ranged, inside))

    def oddness(self, values: Array) -> Array:
        """Which of several equally good solutions `(..., constants)` the user will have meant: the lowest."""
        first = self.first
        distances = np.abs(
            np.log((np.abs(values) + 1e-300) / np.where(first == 0, np.exp(self.sizes), np.abs(first)))
        )
        return np.asarray((np.minimum(distances, 20) + 10 * (values * first < 0)).sum(axis=-1))


def apart(optima: Iterable[Array]) -> list[Array]:
    """The first few that differ from all before them by more than their signs."""
    kept: list[Array] = []
    for values in optima:
        sizes = np.abs(values)
        if all((np.abs(sizes - np.abs(other)) > 0.05 * sizes).any() for other in kept):
            kept.append(values)
        if len(kept) == _MOST_OPTIMA:
            break
    return kept


def _note_places(node: Expr, points: Array, places: Array) -> float:
    """In x - c, the constant is likely a place within the range of x. Returns the size of that difference, or 0."""
    pairs = [split(term) for term in node.args]
    if len(pairs) == 2 and {body.op for _, body in pairs} == {PARAMETER, VARIABLE}:
        (a, named), (b, x) = sorted(pairs, key=lambda pair: pair[1].op == VARIABLE)
        factor = (-1 if node.op == ADD else 1) * b.value / a.value
        if factor > 0:
            places[int(named.value)] = (
                factor * points[int(x.value)].min(),
                factor * points[int(x.value)].max(),
            )
            return float(abs(b.value) * points[int(x.value)].std())
    return 0.0
