"""A table with one target, and the choice of columns to search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from sklearn.ensemble import ExtraTreesRegressor

from skodesr._compiled import Array


class Table(NamedTuple):
    x: Array  # (columns, rows)
    y: Array  # (rows,)
    weights: Array  # (rows,), all positive

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array, rng: np.random.Generator) -> Table:
        """Rows in a random order that does not depend on the given one.

        Equal rows become one with their summed weight, so that a weight means the same as repetition.
        """
        rows, inverse = np.unique(np.column_stack([X, y])[weights > 0], axis=0, return_inverse=True)
        order = rng.permutation(len(rows))
        summed = np.bincount(inverse.ravel(), weights[weights > 0])[order]
        return cls(np.ascontiguousarray(rows[order, :-1].T), rows[order, -1], summed / summed.max())

    def head(self, rows: int) -> Table:
        return Table(np.ascontiguousarray(self.x[:, :rows]), self.y[:rows].copy(), self.weights[:rows].copy())

    def with_columns(self, columns: Sequence[int], scales: Array | float = 1.0) -> Table:
        return self._replace(x=np.ascontiguousarray(self.x[list(columns)] / np.reshape(scales, (-1, 1))))


def informative_columns(table: Table) -> list[int]:
    """The columns that vary, and are no copy of an earlier one."""
    first = {column.tobytes(): i for i, column in reversed(list(enumerate(table.x))) if np.ptp(column) > 0}
    return sorted(first.values())


def search_scales(x: Array, natural: bool = True) -> Array:
    """A unit for each column: its size; or if they may be `natural` the user's own, unless values are far from 1."""
    sizes = np.quantile(np.abs(x), 0.75, axis=1)
    sizes = np.where(sizes > 0, sizes, np.abs(x).max(axis=1))
    return np.asarray(np.where(natural & (sizes > 0.05) & (sizes < 120) | (sizes == 0), 1.0, sizes))


def most_relevant(table: Table, count: int, rng: np.random.Generator, with_forest: bool = True) -> list[int]:
    """The `count` columns that matter most, to a forest or to a linear or power law, in their own order."""
    if len(table.x) <= count:
        return list(range(len(table.x)))
    x, y, weights = table.head(2000)
    x, y = (values / (np.abs(values).max(axis=-1, keepdims=True) + 1e-300) for values in (x, y))
    forest = ExtraTreesRegressor(30, min_samples_leaf=3, random_state=int(rng.integers(2**31)))
    views = [forest.fit(x.T, y, weights).feature_importances_] if with_forest else []
    for columns, target in ((x, y), (np.log(np.abs(x) + 1e-12), np.log(np.abs(y) + 1e-12))):
        views.append(_stepwise_gains(columns, target, count))
    return sorted(np.argsort(-np.max(views, axis=0), kind="stable")[:count].tolist())


def stepwise_columns(table: Table, beside: Array, most: int) -> list[int]:
    """In the order in which forward selection takes them, after an offset and the weighted rows `beside`."""
    roots = np.sqrt(table.weights)
    columns = np.vstack([table.x, table.y]) * roots
    columns /= np.abs(columns).max(axis=1, keepdims=True) + 1e-300
    basis = orth(np.vstack([roots, beside / (np.abs(beside).max() + 1e-300)]).T)
    columns -= columns @ basis @ basis.T
    return list(
        dict.fromkeys(best for best, share in _steps(columns[:-1], columns[-1], most) if share > 1e-9)
    )


def _stepwise_gains(columns: Array, target: Array, steps: int) -> Array:
    """For each column that forward selection takes, the share of the then remaining variance that it explains."""
    gains = np.zeros(len(columns))
    for best, share in _steps(columns - columns.mean(axis=1, keepdims=True), target - target.mean(), steps):
        gains[best] = max(gains[best], share - 2 * np.log(len(columns)) / len(target))
    return gains


def _steps(columns: Array, target: Array, steps: int) -> Iterator[tuple[int, float]]:
    total = target @ target
    for _ in range(min(steps, len(target) // 3)):
        shares = (
            (columns @ target) ** 2
            / ((columns**2).sum(axis=1) + 1e-12)
            / (target @ target + 1e-20 * total + 1e-300)
        )
        best = int(np.argmax(shares))
        yield best, shares[best]
        direction = columns[best] / (np.linalg.norm(columns[best]) + 1e-300)
        columns = columns - np.outer(columns @ direction, direction)
        target = target - direction * (direction @ target)
