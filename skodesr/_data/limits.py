"""`censored`: which values say only that they lie beyond a limit."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import by_name

SUFFIX = "_censored"
BELOW, ABOVE = 1, -1  # as the column CENS of NONMEM and Monolix has them
_NOTED = 100  # rows


def marks_in(censored: Any, columns: Sequence[str]) -> list[str]:
    """The columns that are named as marks, or are by their own name."""
    given = censored.values() if isinstance(censored, Mapping) else [censored]
    named = {name for name in given if isinstance(name, str)} | {f"{name}{SUFFIX}" for name in columns}
    return [name for name in columns if name in named]


def checked_limits(censored: Any, outputs: Sequence[str], columns: Sequence[str]) -> dict[str, float | str]:
    """For each of the `outputs` that has one, its lower limit or the name of the column that marks its values."""
    given = by_name("censored", censored, outputs, "measured columns")
    for name in (name for name in outputs if f"{name}{SUFFIX}" in columns):
        if given.setdefault(name, marks := f"{name}{SUFFIX}") != marks:
            raise ValueError(
                f"censored gives {name!r} a limit, and so does the column {marks!r}. Leave out one."
            )
    for value in given.values():
        if isinstance(value, str) and (value not in columns or value in outputs):
            raise ValueError(
                f"censored={value!r} is not among the further columns {[c for c in columns if c not in outputs]}."
            )
        if not isinstance(value, str) and not (
            isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
        ):
            raise ValueError(f"censored must be a finite number or a column's name, not {value!r}.")
    if stray := [name for name in marks_in(None, columns) if name not in given.values()]:
        raise ValueError(
            f"The column {stray[0]!r} marks values of {stray[0].removesuffix(SUFFIX)!r} as limits, but that is an "
            "input, which must be exact. Leave out those rows and that column."
        )
    return {name: value if isinstance(value, str) else float(value) for name, value in given.items()}


def marked(values: Array, limit: float | str | None, columns: Mapping[str, Array]) -> tuple[Array, Array]:
    """The values, with the limit in the place of a censored one; and the side of each, or 0. A blank mark is 0."""
    if limit is None:
        return values, np.zeros(len(values))
    if not isinstance(limit, str):
        return np.where(values <= limit, limit, values), BELOW * (values <= limit).astype(float)
    sides = np.nan_to_num(columns[limit], posinf=np.inf, neginf=-np.inf)
    if (odd := ~np.isin(sides, (BELOW, 0, ABOVE))).any():
        raise ValueError(
            f"The column {limit!r} has {sides[odd][0]:g}. It must be 1 where the truth is below the value, "
            "-1 where it is above, and else 0."
        )
    return values, sides * np.isfinite(values)


def within_limits(means: Array, values: Array, sides: Array) -> Array:
    """For a score: a mean on the right side of a limit meets it."""
    return np.where(sides * (values - means) > 0, values, means) if sides.size else means


def with_noted_limits(table: pd.DataFrame) -> pd.DataFrame:
    """pandas passes `attrs` on with a column, so a fit can tell if a target has lost its marks."""
    for name in (name for name in table if f"{name}{SUFFIX}" in table):
        limits = table[name][table[f"{name}{SUFFIX}"].isin([BELOW, ABOVE])].head(_NOTED)
        table.attrs.setdefault("censored", {})[name] = limits.index.tolist(), limits.tolist()
    return table


def refuse_unmarked(y: Any, names: Sequence[str], sides: Array) -> None:
    noted = getattr(y, "attrs", {}).get("censored", {})
    for k, name in enumerate(names):
        if name in noted and not (sides.size and sides[:, k].any()):
            rows, limits = noted[name]
            if (pd.DataFrame(y)[name].groupby(level=0).first().reindex(rows) == limits).any():
                raise ValueError(
                    f"Some values of {name!r} are only limits. Keep the column '{name}{SUFFIX}' in X, or leave out "
                    "those rows."
                )
