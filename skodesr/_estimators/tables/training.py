"""From the arguments of `fit` to a checked table. Nothing here changes the estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_X_y, validate_data

from skodesr._compiled import Array
from skodesr._data.arguments import check_weights, checked_sigma
from skodesr._data.folds import NO_FOLDS, cv_position, folds_of_column, folds_of_splitter
from skodesr._data.limits import SUFFIX, refuse_unmarked
from skodesr._data.units import Unit, checked_units, parsed
from skodesr._estimators.tables.annotations import annotated
from skodesr._estimators.tables.columns import (
    column_at,
    distinct_labels,
    group_numbers,
    group_position,
    holds_numbers,
    names_of_columns,
    names_of_targets,
    numbered_columns,
    split_labels,
)
from skodesr._estimators.tables.refusals import (
    refuse_all_censored,
    refuse_extreme,
    refuse_huge,
    refuse_impossible,
    refuse_outside,
    refuse_unreadable,
)
from skodesr._fitting.rows import Rows
from skodesr._model.likelihood import Likelihood
from skodesr._model.shapes import Shape, read_limits, read_signs, with_limits_of_counts
from skodesr._model.stated_noise import read_likelihoods
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock

# These parameters may be dicts by the names of the targets, or lists of such dicts.
_BY_TARGET = ("known", "guesses", "require", "forbid", "noise", "sigma", "censored", "y_range")


class TrainingTable(NamedTuple):
    """The table of a fit, with the role of each of its columns."""

    rows: Rows
    index: pd.Index  # What the user calls each row.
    n_columns: int  # Those of X, whatever their roles.
    variables: list[str]
    targets: list[str]
    likelihoods: Sequence[Likelihood]
    annotations: list[str]
    group_column: int | None
    labels: list[Any]  # The label of each group.
    is_flat: bool  # Whether y had one dimension.
    units: dict[str, str]
    signs: Array  # These are those of `monotonic_cst`, for each variable.
    limits: Array  # These are those of `y_range`, as (targets, 2).
    folds: Array
    cv_column: int | None  # This is the place of the column of `cv`, if that only holds labels.

    def shape(self, is_searched: bool) -> Shape | None:
        """Return what the user demands of the formulas, if anything. Counts bind those that a search writes whole."""
        limits = with_limits_of_counts(self.limits, self.likelihoods) if is_searched else self.limits
        if not self.signs.any() and np.isinf(limits).all():
            return None
        rows = self.rows.taken(self.rows.weights > 0)
        # A temperature on a scale such as Celsius can go below its 0, down to absolute zero.
        units = [parsed(self.units[name]) if name in self.units else Unit.pure() for name in self.variables]
        zeros = np.array([-unit.offset / unit.factor for unit in units])
        return Shape.of(self.signs, limits, rows.x, rows.y, zeros)

    def ranges(self) -> Array:
        """Return the lowest and the highest value of each variable in the rows with a weight, as `(variables, 2)`."""
        x = self.rows.x[:, self.rows.weights > 0]
        return np.column_stack([x.min(axis=1), x.max(axis=1)])

    def affordable(self, budget: Budget, rng: np.random.Generator) -> "TrainingTable":
        """Return the table itself if there is time for all its rows, and else a random choice of them."""
        seconds_per_row = Clock.TABLE_PER_ROW * len(self.targets) + Clock.TABLE_PER_CELL * self.n_columns
        count = budget.affordable(len(self.index), seconds_per_row)
        count = max(count, budget.settings.tables.rows)
        weighted = np.flatnonzero(self.rows.weights)
        if count >= len(weighted):
            return self
        chosen = rng.choice(weighted, count, replace=False)
        folds = self.folds[:, chosen] if self.folds.size else self.folds
        return self._replace(rows=self.rows.taken(chosen), index=self.index[chosen], folds=folds)


def training_table(estimator: Any, X: Any, y: Any, sample_weight: Any) -> TrainingTable:
    """Check the arguments of `fit`, and return them as a table."""
    names = _checked_names(estimator, X, y)
    group_column = group_position(estimator.group, names)
    numeric, row_labels = split_labels(X, group_column)
    cv_column = cv_position(estimator.cv, names)
    folds = NO_FOLDS if cv_column is None else folds_of_column(column_at(X, cv_column))
    if cv_column is not None and (cv_column == group_column or holds_numbers(column_at(X, cv_column))):
        cv_column = None
    numeric, _ = split_labels(numeric, cv_column)
    inputs, outputs = _as_arrays(estimator, numeric, y)
    n_rows, n_columns = inputs.shape
    weights = check_weights(sample_weight, n_rows, "rows")
    names = names or numbered_columns(n_columns)
    labels = distinct_labels(row_labels)
    groups = group_numbers(row_labels, labels, n_rows)

    values = outputs.astype(np.float64).reshape(n_rows, -1)
    target_names = names_of_targets(y, values.shape[1])
    if _has_inherited_name(estimator, y, names):
        target_names = names_of_targets(None, 1)
    refuse_extreme(values, target_names)
    targets = annotated(estimator, inputs, values, names, target_names)
    refuse_unmarked(y, target_names, targets.sides)
    sigma = checked_sigma(estimator.sigma, target_names, names)
    likelihoods = read_likelihoods(estimator.noise, sigma, target_names, targets.values, "targets")

    if not isinstance(estimator.cv, str | None):
        folds = folds_of_splitter(estimator.cv, inputs, values, groups if labels else None)
    annotations = targets.annotations if cv_column is None else [*targets.annotations, names[cv_column]]
    usable = [i for i, name in enumerate(names) if name not in annotations and i != group_column]
    variables = [names[i] for i in usable]
    if len(usable) < n_columns:
        inputs = inputs[:, usable]
    table = TrainingTable(
        rows=targets.as_rows(inputs, weights, groups),
        index=X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(n_rows),
        n_columns=n_columns,
        variables=variables,
        targets=target_names,
        likelihoods=likelihoods,
        annotations=annotations,
        group_column=group_column,
        labels=labels,
        is_flat=outputs.ndim == 1,
        units=checked_units(estimator.units, [*names, *target_names]),
        signs=read_signs(estimator.monotonic_cst, names, variables),
        limits=read_limits(estimator.y_range, target_names),
        folds=folds,
        cv_column=cv_column,
    )
    _refuse_unusable(table, weighted=sample_weight is not None)
    return table


def _checked_names(estimator: Any, X: Any, y: Any) -> list[str]:
    """Return the names of the columns of `X`, or none if scikit-learn cannot yet tell how many there are."""
    # scikit-learn records the names in an estimator, so it gets a blank one.
    blank = type(estimator)()
    validate_data(blank, X, y, skip_check_array=True)
    refuse_huge(X)
    return names_of_columns(blank)


def _has_inherited_name(estimator: Any, y: Any, columns: Sequence[str]) -> bool:
    """Return whether `y` only has its name because pandas handed it on from the column that it was computed from.

    The name is meant if the user calls the target by it anywhere.
    """
    if not isinstance(y, pd.Series) or y.name not in columns or f"{y.name}{SUFFIX}" in columns:
        return False
    for parameter in _BY_TARGET:
        value = getattr(estimator, parameter)
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, Mapping) and y.name in item for item in items):
            return False
    return True


def _as_arrays(estimator: Any, X: Any, y: Any) -> tuple[Array, Array]:
    """Return `X` and `y` as dense arrays of finite numbers."""
    refuse_unreadable(X, "X")
    refuse_unreadable(y, "y")
    inputs, outputs = check_X_y(
        X, y, dtype=np.float64, multi_output=True, y_numeric=True, estimator=estimator
    )
    if not isinstance(outputs, np.ndarray):
        raise TypeError("y is sparse, but dense targets are required. Convert it with y.toarray().")
    return inputs, outputs


def _refuse_unusable(table: TrainingTable, weighted: bool) -> None:
    """Refuse a table with a target that its likelihood cannot fit, or without any variable."""
    rows = table.rows
    for k, name in enumerate(table.targets):
        counted = np.where(rows.weights > 0, rows.y[k], np.nan)
        refuse_impossible(name, table.likelihoods[k], counted, rows.sigma[k], weighted)
        refuse_outside(name, table.limits[k], counted)
        if rows.sides.size:
            refuse_all_censored(name, rows.sides[k], rows.weights)
    if not table.variables:
        raise ValueError("X has no column besides those of sigma, censored, cv and the group.")
