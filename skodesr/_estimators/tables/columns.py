"""Checks of a table as users pass it, and its column of group labels."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.cells import as_numbers
from skodesr._data.labels import label_finder, label_text, plain_label
from skodesr._model.knowledge import impossible
from skodesr._model.likelihood import Likelihood

MOST_ROWS, MOST_COLUMNS, MOST_GROUPS = 10_000_000, 10_000, 5_000


def group_position(group: Any, names: Sequence[str]) -> int | None:
    if group is None:
        return None
    if isinstance(group, Integral) and not isinstance(group, bool) and 0 <= int(group) < len(names):
        return int(group)
    if not isinstance(group, str) or group not in names:
        raise ValueError(f"group={group!r} is not among the columns {some_of(list(map(repr, names)), 30)}.")
    return names.index(group)


def split_labels(X: Any, position: int | None) -> tuple[Any, pd.Series | None]:
    """`X` with zeros in that column, and the labels that stood there."""
    if position is None:
        return X, None
    table = X.copy(deep=False) if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X, object))
    if position >= table.shape[1]:
        return X, None  # which the check of its width refuses
    labels = table.iloc[:, position].copy()
    if labels.isna().any():
        raise ValueError(
            f"X: the group is blank in row {labels.isna().to_numpy().argmax()}. Mend or drop such rows."
        )
    table.isetitem(position, np.zeros(len(table)))
    return table if isinstance(X, pd.DataFrame) else table.to_numpy(), labels


def distinct_labels(labels: pd.Series) -> list[Any]:
    """In the order in which they first appear, and as they were first written."""
    if len(distinct := labels.unique()) > MOST_GROUPS:
        raise ValueError(f"There are {len(distinct):,} groups, and the limit is {MOST_GROUPS:,}.")
    spellings: dict[str, Any] = {}
    for label in distinct:
        spellings.setdefault(label_text(label), plain_label(label))
    return list(spellings.values())


def group_numbers(labels: pd.Series | None, known: Sequence[Any], rows: int) -> Array:
    """-1 for a label that is not `known`."""
    if labels is None:
        return np.full(rows, -1)
    codes, distinct = pd.factorize(labels)
    return np.array(
        list(map(label_finder(known), distinct.to_numpy() if distinct.dtype.kind == "f" else distinct))
    )[codes]


def names_of_targets(y: Any, count: int) -> list[str]:
    labels = (
        list(y.columns) if isinstance(y, pd.DataFrame) else [y.name] if isinstance(y, pd.Series) else [None]
    )
    if all(isinstance(label, str) for label in labels):
        return list(map(str, labels))
    return ["y"] if count == 1 else [f"y{k}" for k in range(count)]


def refuse_huge(X: Any) -> None:
    shape = X.shape if hasattr(X, "shape") else np.shape(np.asarray(X, object))
    for count, most, what in zip(shape, (MOST_ROWS, MOST_COLUMNS), ("rows", "columns"), strict=False):
        if count > most:
            raise ValueError(f"X has {count:,} {what}, and the limit is {most:,}. Pass fewer of them.")


def refuse_unreadable(data: Any, label: str) -> None:
    """Name the column and the row of a cell that is no finite number, which scikit-learn does not."""
    if isinstance(data, pd.DataFrame | pd.Series):
        if (values := data.to_numpy()).dtype.kind in "iuf" and np.isfinite(values).all():
            return
        for name, column in pd.DataFrame(data).items():
            values = as_numbers(column, f"{label}: column {name!r}", f"leave it in X and pass group={name!r}")
            if not np.isfinite(values).all():
                row = np.argmin(np.isfinite(values))
                cause = "blank (NaN)" if np.isnan(values[row]) else "infinite (inf)"
                raise ValueError(f"{label}: column {name!r} is {cause} in row {row}. Mend or drop such rows.")


def refuse_extreme(targets: Array, names: Sequence[str]) -> None:
    """Their squares would leave the range of floats."""
    for name, size in zip(names, np.abs(targets).max(axis=0), strict=True):
        if size and not 1e-150 <= size <= 1e150:
            raise ValueError(
                f"{name!r} is as large as {size:.1g}, outside 1e-150 to 1e150. Give it in other units."
            )


def refuse_impossible(name: str, likelihood: Likelihood, values: Array, sigma: Array, weighted: bool) -> None:
    """A target's values that its kind of noise rules out. Rows without a weight are NaN."""
    wrong, cause = impossible(likelihood, values, sigma)
    if wrong.any():
        raise ValueError(f"{name!r} {cause}: rows {some_of(np.flatnonzero(wrong).tolist())}.")
    if likelihood.highest == 1 and not weighted and (values % 1 > 0).any():
        raise ValueError(f"{name!r} holds shares, so noise='binomial' needs their trials as sample_weight.")
