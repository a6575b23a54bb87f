"""The columns of a table as users pass it: their names, and the one that holds the labels of groups."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.labels import label_finder, label_text, plain_label

MOST_GROUPS = 5_000


def names_of_columns(estimator: Any) -> list[str]:
    """Return the names of the columns that scikit-learn has recorded in an estimator, or else x0, x1, ..."""
    if hasattr(estimator, "feature_names_in_"):
        return [str(name) for name in estimator.feature_names_in_]
    return numbered_columns(getattr(estimator, "n_features_in_", 0))


def numbered_columns(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)]


def names_of_targets(y: Any, count: int) -> list[str]:
    """Return the names that `y` gives its `count` targets, or else y, or y0, y1, ..."""
    labels: list[Any] = [None]
    if isinstance(y, pd.DataFrame):
        labels = list(y.columns)
    elif isinstance(y, pd.Series):
        labels = [y.name]
    if all(isinstance(label, str) for label in labels):
        return [str(label) for label in labels]
    if count == 1:
        return ["y"]
    return [f"y{k}" for k in range(count)]


def group_position(group: Any, names: Sequence[str]) -> int | None:
    """Return the position of the column that the parameter `group` names or numbers, or None if it is None."""
    if group is None:
        return None
    is_number = isinstance(group, Integral) and not isinstance(group, bool)
    if is_number and 0 <= int(group) < len(names):
        return int(group)
    if not isinstance(group, str) or group not in names:
        columns = some_of([repr(name) for name in names], 30)
        raise ValueError(f"group={group!r} is not among the columns {columns}.")
    return names.index(group)


def column_at(X: Any, position: int) -> pd.Series:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, position]
    return pd.Series(np.asarray(X, object)[:, position]).infer_objects()


def holds_numbers(column: pd.Series) -> bool:
    """Return whether a column holds numbers, and not text or categories."""
    return bool(column.dtype.kind in "biuf")


def split_labels(X: Any, position: int | None) -> tuple[Any, pd.Series | None]:
    """Return `X` with zeros in the column at that position, and the labels that stood there."""
    if position is None:
        return X, None
    is_frame = isinstance(X, pd.DataFrame)
    table = X.copy(deep=False) if is_frame else pd.DataFrame(np.asarray(X, object))
    if position >= table.shape[1]:
        # The check of its width will refuse this table.
        return X, None

    labels = table.iloc[:, position].copy()
    is_blank = labels.isna().to_numpy()
    if is_blank.any():
        raise ValueError(f"X: the group is blank in row {is_blank.argmax()}. Mend or drop such rows.")
    table.isetitem(position, np.zeros(len(table)))
    if is_frame:
        return table, labels
    return table.to_numpy(), labels


def distinct_labels(labels: pd.Series | None) -> list[Any]:
    """Return each label once, in the order in which they first appear, and as they were first written."""
    if labels is None:
        return []
    distinct = labels.unique()
    if len(distinct) > MOST_GROUPS:
        raise ValueError(f"There are {len(distinct):,} groups, and the limit is {MOST_GROUPS:,}.")
    spellings: dict[str, Any] = {}
    for label in distinct:
        spellings.setdefault(label_text(label), plain_label(label))
    return list(spellings.values())


def group_numbers(labels: pd.Series | None, known: Sequence[Any], rows: int) -> Array:
    """Return the place of each row's label among the `known` ones, or -1 if it has none there."""
    if labels is None:
        return np.full(rows, -1)
    codes, distinct = pd.factorize(labels)
    if distinct.dtype.kind == "f":
        # An index would turn single precision into double, and so change the labels' digits.
        distinct = distinct.to_numpy()
    find = label_finder(known)
    numbers = np.array([find(label) for label in distinct])
    return np.asarray(numbers[codes])
