"""What the values of a table's columns say of them: whether they have few levels, and whether they were rescaled."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array

# A column has levels if on average each of its values stands in so many rows, and there are at most so many values.
_REPEATS = 2
_MOST_LEVELS = 30
# A column is centred if its mean is within so many standard deviations of 0.
_CENTRED = 0.3
# A scaler's statistics hold to within this, even after the values were rounded in a file.
_ROUNDING = 1e-3
# Fewer rows than this cannot show an origin, or that a scaler was used.
_FEWEST_ROWS = 12


class Layouts(NamedTuple):
    """Each field speaks of columns by their numbers."""

    levels: Mapping[int, int] = {}  # For a column that repeats a few values, this is their count.
    floating: frozenset[int] = frozenset()  # The zero of these may be arbitrary.
    standardised: frozenset[int] = frozenset()  # Their unit is arbitrary too, so it is not a natural one.

    @classmethod
    def of(cls, x: Array) -> "Layouts":
        """Return the layouts of the columns `x`, which are `(columns, rows)` as the user passed them."""
        counts = {k: n_levels(column) for k, column in enumerate(x)}
        levels = {k: int(count) for k, count in counts.items() if count < math.inf}
        graded = [k for k, count in counts.items() if count > 2 and x.shape[1] >= _FEWEST_ROWS]
        standardised = frozenset(k for k in graded if _is_from_scaler(x[k]))
        centred = [k for k in graded if abs(x[k].mean()) < _CENTRED * x[k].std()]
        return cls(levels, standardised.union(centred), standardised)

    @property
    def switches(self) -> set[int]:
        """The columns of two values."""
        return {k for k, count in self.levels.items() if count == 2}

    def for_columns(self, columns: Sequence[int]) -> "Layouts":
        """Return the layouts for a table of these columns alone."""
        places = {column: k for k, column in enumerate(columns)}
        return Layouts(
            levels={places[column]: count for column, count in self.levels.items() if column in places},
            floating=frozenset(places[column] for column in self.floating if column in places),
            standardised=frozenset(places[column] for column in self.standardised if column in places),
        )


def n_levels(column: Array) -> float:
    """Return the count of a column's levels, which is infinite if it does not repeat a few values."""
    # A look at the first rows spares most long columns the sorting.
    if len(np.unique(column[: 10 * _MOST_LEVELS])) > _MOST_LEVELS:
        return math.inf
    count = len(np.unique(column))
    return count if count <= _MOST_LEVELS and _REPEATS * count <= len(column) else math.inf


def _is_from_scaler(column: Array) -> bool:
    """Return whether a column is as scikit-learn's `StandardScaler`, `RobustScaler` or `MinMaxScaler` leaves it."""
    deviations = (column.std(), column.std(ddof=1))
    if abs(column.mean()) < _ROUNDING and any(abs(deviation - 1) < _ROUNDING for deviation in deviations):
        return True
    # An even grid from 0 to 1, or from -1 to 1, is how people choose their values.
    steps = np.diff(np.unique(column))
    if np.ptp(steps) < _ROUNDING * steps.max():
        return False
    low, lower, median, upper, high = np.quantile(column, [0, 0.25, 0.5, 0.75, 1])
    return bool(np.allclose([low, high], [0, 1]) or np.allclose([median, upper - lower], [0, 1]))
