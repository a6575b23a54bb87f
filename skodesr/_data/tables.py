"""A table with one target, and the choice of columns to search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from skodesr._compiled import Array
from skodesr._stepwise import Design, Subsets

_SIZE_QUANTILE = 0.75  # The size of a column is this quantile of its absolute values.
_NATURAL_SIZES = (0.05, 120)  # A column whose size lies between these may stay in the user's unit.
_RANKED_ROWS = 2000  # This many rows suffice to rank the columns.
_TREES = 30
_ROWS_PER_LEAF = 3
_ROWS_PER_STEP = 3  # Forward selection takes at most one column for this many rows.


class Table(NamedTuple):
    """Weighted rows of some columns and one target."""

    x: Array  # (columns, rows)
    y: Array  # (rows,)
    weights: Array  # (rows,), all positive

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array, rng: np.random.Generator) -> Table:
        """Return the table with its rows in a random order that does not depend on the given one.

        Equal rows become one with their summed weight, so that a weight means the same as repetition.
        """
        counted = weights > 0
        rows = np.column_stack([X, y])[counted]
        distinct, labels = np.unique(rows, axis=0, return_inverse=True)
        summed = np.bincount(labels.ravel(), weights[counted])
        order = rng.permutation(len(distinct))
        return cls(
            x=np.ascontiguousarray(distinct[order, :-1].T),
            y=distinct[order, -1],
            weights=summed[order] / summed.max(),
        )

    def head(self, rows: int) -> Table:
        """Return the first rows, which are a random sample."""
        return Table(
            x=np.ascontiguousarray(self.x[:, :rows]),
            y=self.y[:rows].copy(),
            weights=self.weights[:rows].copy(),
        )

    def with_columns(self, columns: Sequence[int], scales: Array | float = 1.0) -> Table:
        """Return the table of these columns alone, each divided by its scale."""
        x = self.x[list(columns)] / np.reshape(scales, (-1, 1))
        return self._replace(x=np.ascontiguousarray(x))


def informative_columns(table: Table) -> list[int]:
    """Return the columns that vary, and are no copy of an earlier one."""
    first_with_values: dict[bytes, int] = {}
    for i, column in enumerate(table.x):
        if np.ptp(column) > 0:
            first_with_values.setdefault(column.tobytes(), i)
    return list(first_with_values.values())


def search_scales(x: Array, natural: bool = True) -> Array:
    """Return the unit in which the search sees each column, which is the column's size.

    If the user's units may be `natural`, a column keeps its own unit, unless its values are far from 1.
    """
    magnitudes = np.abs(x)
    sizes = np.quantile(magnitudes, _SIZE_QUANTILE, axis=1)
    sizes = np.where(sizes > 0, sizes, magnitudes.max(axis=1))
    keeps_unit = sizes == 0
    if natural:
        smallest, largest = _NATURAL_SIZES
        keeps_unit |= (sizes > smallest) & (sizes < largest)
    return np.asarray(np.where(keeps_unit, 1.0, sizes))


def most_relevant(table: Table, count: int, rng: np.random.Generator, with_forest: bool = True) -> list[int]:
    """Return the `count` columns that matter most, to a forest or to a linear or power law, in their own order."""
    if len(table.x) <= count:
        return list(range(len(table.x)))
    sample = table.head(_RANKED_ROWS)
    x = _with_unit_maximum(sample.x)
    y = _with_unit_maximum(sample.y)
    log_x = np.log(np.abs(x) + 1e-12)
    log_y = np.log(np.abs(y) + 1e-12)
    importances = [_stepwise_importances(x, y, count), _stepwise_importances(log_x, log_y, count)]

    # The seed is drawn in any case, so that later draws do not depend on whether there was time for the forest.
    seed = int(rng.integers(2**31))
    if with_forest:
        from sklearn.ensemble import ExtraTreesRegressor  # It is slow to import.

        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=_ROWS_PER_LEAF, random_state=seed)
        forest.fit(x.T, y, sample.weights)
        importances.append(forest.feature_importances_)
    order = np.argsort(-np.max(importances, axis=0), kind="stable")
    return sorted(order[:count].tolist())


def stepwise_columns(table: Table, beside: Array, most: int) -> list[int]:
    """Return up to `most` columns, in the order in which forward selection takes them.

    It starts from an offset and the functions `beside`, whose values are already multiplied by the roots of the
    weights.
    """
    root_weights = np.sqrt(table.weights)
    weighted = _with_unit_maximum(np.vstack([table.x, table.y]) * root_weights)
    beside = beside / (np.abs(beside).max() + 1e-300)
    basis = orth(np.vstack([root_weights, beside]).T)
    weighted -= weighted @ basis @ basis.T
    steps = _forward_steps(weighted[:-1], weighted[-1], most)
    return [column for column, explained in steps if explained > 1e-9]


def _with_unit_maximum(values: Array) -> Array:
    largest = np.abs(values).max(axis=-1, keepdims=True)
    return np.asarray(values / (largest + 1e-300))


def _stepwise_importances(columns: Array, target: Array, most: int) -> Array:
    """Return for each column the share of the remaining variance that it explains when forward selection takes it.

    What the best of so many columns would explain by chance is taken off.
    """
    by_chance = 2 * np.log(len(columns)) / len(target)
    centred_columns = columns - columns.mean(axis=1, keepdims=True)
    centred_target = target - target.mean()
    importances = np.zeros(len(columns))
    for column, explained in _forward_steps(centred_columns, centred_target, most):
        importances[column] = max(explained - by_chance, 0.0)
    return importances


def _forward_steps(columns: Array, target: Array, most: int) -> Iterator[tuple[int, float]]:
    """Yield each column that forward selection takes, and the share of the remaining error that it explains."""
    # A column that centring or projection has cancelled holds only rounding errors, which must not be scaled up.
    subset = Subsets.empty(Design.of_columns(columns, target, negligible=1e-12))
    rounding = 1e-20 * (target @ target) + 1e-300
    for _ in range(min(most, len(target) // _ROWS_PER_STEP)):
        (gains,) = subset.gains()
        best = int(np.argmax(gains))
        if not gains[best] > 0:
            return
        (error,) = subset.errors()
        yield best, gains[best] / (error + rounding)
        subset = subset.extended(parents=[0], added=[best])
