"""Cells of a table, on their way in and out."""

from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array


def as_numbers(values: pd.Series, what: str) -> Array:
    """Floats, with NaN for blanks. Anything else is refused, with `what` it was found in."""
    if values.dtype.kind in "cmM":
        raise ValueError(f"{what} holds {values.dtype} values, not real numbers.")
    numbers = pd.to_numeric(values, errors="coerce")
    if (unreadable := np.flatnonzero(numbers.isna().to_numpy() & values.notna().to_numpy())).size:
        raise ValueError(
            f"{what} holds {values.iloc[unreadable[0]]!r} in row {unreadable[0]}, which is not a number. "
            "Mend that value. If the column holds labels, split the rows by it and drop it."
        )
    return np.asarray(numbers.to_numpy(np.float64, na_value=np.nan))


def spreadsheet_safe(cell: Any) -> Any:
    """A cell for a CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def plain_label(label: Any) -> Any:
    """As it can be stored."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    label = label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label
    return label if isinstance(label, str | int | float) else str(label)
