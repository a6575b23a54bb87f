"""The parameter `cv`, as *folds*: an array `(folds, rows)` that says what part each row has in each fold."""

import numbers
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from skodesr._compiled import Array
from skodesr._data.arguments import some_of

UNUSED, FITTED, HELD_OUT = range(3)
NO_FOLDS = np.zeros((0, 0), np.int8)
MOST_FOLDS = 1000
_MOST_CELLS = 2 * 10**8  # The folds times the rows may not exceed this.
# A direction of the constants is undetermined if the fitted rows hold less than this share of its information.
_LEAST_INFORMATION = 1e-8


def cv_position(cv: Any, names: Sequence[str]) -> int | None:
    """Return the position of the column that `cv` names, or None if it names none."""
    if not isinstance(cv, str):
        return None
    if cv not in names:
        raise ValueError(f"cv={cv!r} is not among the columns {some_of([repr(name) for name in names], 30)}.")
    return list(names).index(cv)


def folds_of_column(values: pd.Series) -> Array:
    """Return a fold for each of a column's values. If they are very many, they share the folds in turn."""
    codes, distinct = pd.factorize(values)
    if (codes < 0).any():
        raise ValueError(f"X: the column of cv is blank in row {codes.argmin()}. Mend or drop such rows.")
    if len(distinct) < 2:
        raise ValueError("The column of cv has only one value, so nothing can be held out.")
    count = min(len(distinct), _most_folds(len(codes)))
    return (FITTED + (codes % count == np.arange(count)[:, None])).astype(np.int8)


def folds_of_splitter(cv: Any, inputs: Array, targets: Array, groups: Array | None) -> Array:
    """Return the folds of a number, a splitter or a list of splits, as scikit-learn reads those."""
    most = _most_folds(len(inputs))
    folds = []
    try:
        if not _is_splitting(cv):
            raise ValueError(
                f"it must be a column's name, a whole number or a splitter such as KFold(5), not {cv!r}."
            )
        splitter = check_cv(cv)
        takes_groups = groups is not None and _takes_groups(splitter)
        splits = splitter.split(inputs, targets.squeeze(), groups if takes_groups else None)
        for fitted, held_out in islice(splits, most + 1):
            fold = np.full(len(inputs), UNUSED, np.int8)
            fold[fitted] = FITTED
            fold[held_out] = HELD_OUT
            folds.append(fold)
    except (ValueError, TypeError, IndexError) as error:
        hint = " To hold out the values of a column, pass its name as cv." if "groups" in str(error) else ""
        raise ValueError(f"cv: {error}{hint}") from error
    if not 0 < len(folds) <= most:
        raise ValueError(f"cv must make from 1 to {most:,} splits of these rows.")
    return np.array(folds)


def _is_splitting(cv: Any) -> bool:
    """Return whether `cv` may be a count of folds, a splitter or a list of splits."""
    if isinstance(cv, numbers.Number):
        return isinstance(cv, numbers.Integral) and not isinstance(cv, bool)
    has_names = isinstance(cv, list | tuple) and any(isinstance(item, str) for item in cv)
    return not has_names and not isinstance(cv, type)


def _takes_groups(splitter: Any) -> bool:
    """Return whether a splitter asks for groups. Any other would warn that it ignores them."""
    return hasattr(splitter, "get_metadata_routing") and bool(
        splitter.get_metadata_routing().consumes("split", ["groups"])
    )


def _most_folds(rows: int) -> int:
    return max(min(MOST_FOLDS, _MOST_CELLS // rows), 2)


def refitted_changes(
    jacobian: Array, residuals: Array, fitted: Array, held_out: Array
) -> tuple[Array, Array]:
    """Return how the values at the `held_out` rows change if the constants are refitted to the `fitted` ones.

    That is one step of Gauss and Newton, with the weighted `jacobian` `(rows, constants)`, whose columns must be
    orthonormal. The second result marks the held-out rows of which the fitted ones leave the value open.
    """
    if len(fitted) + len(held_out) == len(jacobian):
        # All rows together have the identity for their information, so only the few held-out ones must be summed.
        own = jacobian[held_out]
        information = np.eye(own.shape[1]) - own.T @ own
        gradient = residuals @ jacobian - residuals[held_out] @ own
    else:
        own = jacobian[fitted]
        information = own.T @ own
        gradient = residuals[fitted] @ own
    informations, directions = np.linalg.eigh(information)
    is_known = informations > _LEAST_INFORMATION
    known = directions[:, is_known]
    step = known @ (gradient @ known / informations[is_known])
    unknown_parts = jacobian[held_out] @ directions[:, ~is_known]
    return jacobian[held_out] @ step, (unknown_parts**2).sum(axis=1) > _LEAST_INFORMATION
