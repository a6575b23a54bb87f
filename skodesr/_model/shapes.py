"""What the user knows of a formula's shape: in which columns it is monotonic, and what values it can have.

A shape holds over a *box*: each column's range, and half as far again on each side that the column can take. It is
checked along lines through that box, each parallel to one column. A formula must have a value all over it.
"""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import by_name
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, variables_of
from skodesr._model.likelihood import Likelihood

_MARGIN = 0.5  # The box reaches beyond the data by this share of their range.
_NEAREST_ZERO = 1e-3  # A column that never reaches 0 comes as near to it as this share of its nearest value.
_ROUNDING = 1e-9  # A breach that is below this share of a formula's values is none.
_UNBOUNDED = (-np.inf, np.inf)


class Fineness(NamedTuple):
    lines: int  # So many lines run along each column.
    places: int  # Each has about so many places.


COARSE = Fineness(24, 24)
FINE = Fineness(160, 120)


class Shape(NamedTuple):
    """The names of these fields are keys of the stored format."""

    signs: (
        Array  # For each variable, 1 if the targets never fall along it, -1 if they never rise, and else 0.
    )
    limits: Array  # The lowest and the highest value of each target, as (targets, 2).
    box: Array  # The lowest and the highest value of each variable, as (variables, 2).
    is_switch: Array  # Such a variable has only those two values.
    # Whether the measurements keep to the limits too. Noise may take them beyond.
    binds_noise: bool = True

    @classmethod
    def of(cls, signs: Array, limits: Array, x: Array, y: Array, zeros: Array) -> "Shape":
        """Return the shape for the columns `x` and the targets `y`. No column crosses its one of the `zeros` anew."""
        low, high = x.min(axis=1), x.max(axis=1)
        is_switch = ((x == low[:, None]) | (x == high[:, None])).all(axis=1) & (x.shape[1] > 2)
        margins = np.where(is_switch, 0.0, _MARGIN * (high - low))
        floors = np.where(low >= zeros, zeros + _NEAREST_ZERO * (low - zeros), -np.inf)
        ceilings = np.where(high <= zeros, zeros + _NEAREST_ZERO * (high - zeros), np.inf)
        box = np.column_stack([np.maximum(low - margins, floors), np.minimum(high + margins, ceilings)])
        binds_noise = bool(((limits[:, :1] <= y) & (y <= limits[:, 1:])).all())
        return cls(signs, limits, box, is_switch, binds_noise)

    def is_open(self, target: int) -> bool:
        """Return whether nothing is demanded of that target."""
        return not self.signs.any() and not np.isfinite(self.limits[target]).any()

    def lines(self, column: int, moved: Sequence[int], fineness: Fineness) -> Array:
        """Return lines along one column, as `(variables, lines, places)`. They differ in the `moved` columns alone."""
        places = self._places(column, fineness.places)
        others = [k for k in moved if k != column]
        n_lines = fineness.lines if others else 1
        points = np.zeros((len(self.box), n_lines, len(places)))
        for k in others:
            # Half of the lines run along the edges of the box, where a formula is most likely to misbehave.
            shares = np.random.default_rng(k).random(n_lines)
            n_edges = n_lines if self.is_switch[k] else n_lines // 2
            shares[:n_edges] = shares[:n_edges].round()
            low, high = self.box[k]
            points[k] = (low * (1 - shares) + high * shares)[:, None]
        points[column] = places
        return points

    def _places(self, column: int, count: int) -> Array:
        """Return rising values of a column, which crowd toward 0 if the box reaches that."""
        low, high = self.box[column]
        if self.is_switch[column]:
            return np.array([low, high])
        places = np.linspace(low, high, count)
        if low >= 0 and high > 0:
            places = np.union1d(places, np.geomspace(low or 1e-6 * high, high, count // 2))
        return places

    def breach(self, equation: Expr, target: int, fineness: Fineness = FINE) -> str | int | None:
        """Return None if a formula keeps the shape. Else return "undefined", "range", or the column where it turns."""
        used = sorted(variables_of(equation))
        for column in self.checked_columns(used, target):
            points = self.lines(column, used, fineness)
            values = evaluate([equation], points.reshape(len(points), -1)).reshape(points.shape[1:])
            if np.isnan(values).any():
                return "undefined"
            if leaves(values, *self.limits[target]):
                return "range"
            if turns_back(values, self.signs[column]):
                return column
        return None

    def checked_columns(self, used: Sequence[int], target: int) -> Iterator[int]:
        """Yield the columns along which a formula of the `used` ones must be followed."""
        has_limits = np.isfinite(self.limits[target]).any()
        return (column for column in used or [0] if has_limits or self.signs[column])


def leaves(values: Array, low: float, high: float) -> bool:
    """Return whether some of a formula's values lie outside the limits."""
    slack = _ROUNDING * np.abs(np.nan_to_num(values, posinf=0, neginf=0)).mean()
    return bool(((values < low - slack) | (values > high + slack)).any())


def turns_back(values: Array, sign: int) -> Array:
    """Return whether values `(..., lines, places)` move against that sign along any line."""
    steps = sign * np.diff(values, axis=-1)
    slack = _ROUNDING * np.abs(np.nan_to_num(values[..., 1:], posinf=0, neginf=0))
    return np.asarray((steps < -slack).any(axis=(-2, -1)))


def read_signs(given: Any, columns: Sequence[str], variables: Sequence[str]) -> Array:
    """Return the sign of each variable from `monotonic_cst`, which speaks of all the `columns` of X."""
    if given is None:
        return np.zeros(len(variables), int)
    if not isinstance(given, Mapping):
        if np.ndim(given) != 1 or len(given) != len(columns):
            raise ValueError(
                f"monotonic_cst must be a dict by name, or have a value for each of {len(columns)} columns."
            )
        given = dict(zip(columns, given, strict=True))
    signs = by_name("monotonic_cst", given, columns, "columns")
    for name, sign in signs.items():
        if not isinstance(sign, numbers.Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst has {sign!r} for {name!r}, but takes only 1, -1 or 0.")
        if sign and name not in variables:
            raise ValueError(f"monotonic_cst has {sign!r} for {name!r}, which is no variable of the formula.")
    return np.array([signs.get(name, 0) for name in variables], int)


def read_limits(given: Any, targets: Sequence[str]) -> Array:
    """Return the limits `(targets, 2)` from `y_range`."""
    pairs = by_name("y_range", given, targets, "targets")
    return np.array([_read_pair(pairs.get(name)) for name in targets])


def _read_pair(pair: Any) -> tuple[float, float]:
    if pair is None:
        return _UNBOUNDED
    is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
    if not is_pair or not all(end is None or isinstance(end, numbers.Real) for end in pair):
        raise ValueError(f"y_range must be (low, high), each a number or None, not {pair!r}.")
    low, high = (
        default if end is None else float(end) for end, default in zip(pair, _UNBOUNDED, strict=True)
    )
    if not low < high:
        raise ValueError(f"y_range needs low < high, unlike {pair!r}.")
    return low, high


def with_limits_of_counts(limits: Array, likelihoods: Sequence[Likelihood]) -> Array:
    """Return the limits, none of which lets a count be negative. Shares have a stricter test of their own."""
    limits = limits.copy()
    for k, likelihood in enumerate(likelihoods):
        if not likelihood.has_level and not likelihood.is_share:
            limits[k, 0] = max(limits[k, 0], 0.0)
    return limits
