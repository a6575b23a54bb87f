"""Refusals of tables that no fit can use, with messages that say where the fault lies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.cells import as_numbers
from skodesr._model.likelihood import Likelihood
from skodesr._model.stated_noise import impossible

MOST_ROWS = 10_000_000
MOST_COLUMNS = 10_000


def refuse_huge(X: Any) -> None:
    """Refuse a table with more rows or columns than the limits."""
    if not hasattr(X, "shape"):
        X = np.asarray(X, object)
    limits = {"rows": MOST_ROWS, "columns": MOST_COLUMNS}
    for count, (what, most) in zip(X.shape, limits.items(), strict=False):
        if count > most:
            raise ValueError(f"X has {count:,} {what}, and the limit is {most:,}. Pass fewer of them.")


def refuse_unreadable(data: Any, label: str) -> None:
    """Refuse a cell that is no finite number by its column and its row, which scikit-learn does not name."""
    if not isinstance(data, pd.DataFrame | pd.Series):
        return
    cells = data.to_numpy()
    if cells.dtype.kind in "iuf" and np.isfinite(cells).all():
        return
    for name, column in pd.DataFrame(data).items():
        where = f"{label}: column {name!r}"
        values = as_numbers(column, where, f"leave it in X and pass group={name!r}")
        is_finite = np.isfinite(values)
        if not is_finite.all():
            row = is_finite.argmin()
            cause = "blank (NaN)" if np.isnan(values[row]) else "infinite (inf)"
            raise ValueError(f"{where} is {cause} in row {row}. Mend or drop such rows.")


def refuse_extreme(targets: Array, names: Sequence[str]) -> None:
    """Refuse a target whose squares would leave the range of floats."""
    sizes = np.abs(targets).max(axis=0)
    for name, size in zip(names, sizes, strict=True):
        if size and not 1e-150 <= size <= 1e150:
            raise ValueError(
                f"{name!r} is as large as {size:.1g}, outside 1e-150 to 1e150. Give it in other units."
            )


def refuse_impossible(name: str, likelihood: Likelihood, values: Array, sigma: Array, weighted: bool) -> None:
    """Refuse values of a target that its kind of noise rules out. A row without a weight has the value NaN."""
    is_wrong, cause = impossible(likelihood, values, sigma)
    if is_wrong.any():
        rows = np.flatnonzero(is_wrong).tolist()
        raise ValueError(f"{name!r} {cause}: rows {some_of(rows)}.")
    is_binomial = likelihood.is_share
    if is_binomial and not weighted and (values % 1 > 0).any():
        raise ValueError(
            f"{name!r} holds proportions, so noise='binomial' needs their numbers of trials as sample_weight."
        )


def refuse_all_censored(name: str, sides: Array, weights: Array) -> None:
    """Refuse a target that has fewer than two plain values with a weight."""
    if np.count_nonzero(weights[sides == 0]) < 2:
        raise ValueError(f"censored leaves {name!r} fewer than two values that are not beyond a limit.")


def refuse_outside(name: str, limits: Array, values: Array) -> None:
    """Refuse a target whose mean lies outside its `y_range`. Noise may take single values there."""
    low, high = limits
    mean = np.nanmean(values)
    if not low <= mean <= high:
        raise ValueError(f"y_range is ({low:g}, {high:g}), but {name!r} has the mean {mean:.4g}.")
