"""Cells such as "<0.1", which give only a limit."""

import re
from collections.abc import Hashable

import pandas as pd

from skodesr._data.limits import ABOVE, BELOW, SUFFIX
from skodesr._reading.values import LIMIT, marks_of


def without_signs(column: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """The cells with bare limits, and the side of each. Classes such as "<18", "18-65" and ">65" stay as they are."""
    if not re.search("[<>≤≥]", "".join(map(str, column.tolist()))):
        return column, None
    texts = column.map(lambda cell: cell.strip() if isinstance(cell, str) else "")
    bare = texts.str.replace(LIMIT, "", regex=True)
    limited = (bare != texts) & bare.map(lambda text: bool(marks_of(text)))
    sides = limited * texts.str[:1].map({"<": BELOW, "≤": BELOW}).fillna(ABOVE).astype(float) + 0.0
    plain = (
        column[~limited].dropna().map(lambda cell: not isinstance(cell, str) or bool(marks_of(cell.strip())))
    )
    if not limited.any() or not (
        plain.any() or (limited.sum() == column.count() and sides.abs().sum() == abs(sides.sum()))
    ):
        return column, None
    return column.mask(limited, bare), sides


def with_marks(table: pd.DataFrame, sides: dict[Hashable, pd.Series]) -> pd.DataFrame:
    """Each after its column, or merged into one that the table has."""
    for name, own in sides.items():
        if (marks := f"{name}{SUFFIX}") in table:
            table[marks] = own.where(own != 0, table[marks])
        else:
            table.insert(table.columns.get_loc(name) + 1, marks, own)
    return table
