"""Cells and frames on their way in."""

from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array


def as_numbers(values: pd.Series, what: str, labels: str = "split the rows by it and drop it") -> Array:
    """Floats, with NaN for blanks. Anything else is refused, naming `what` holds it and the remedy for `labels`."""
    if values.dtype.kind in "cmM":
        raise ValueError(f"{what} holds {values.dtype} values, not real numbers.")
    numbers = pd.to_numeric(values, errors="coerce")
    if (unreadable := np.flatnonzero(numbers.isna().to_numpy() & values.notna().to_numpy())).size:
        raise ValueError(
            f"{what} holds {values.iloc[unreadable[0]]!r} in row {unreadable[0]}, which is not a number. "
            f"Mend that value. If the column holds labels, {labels}."
        )
    return np.asarray(numbers.to_numpy(np.float64, na_value=np.nan))


def is_polars(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] == "polars"


def as_pandas(data: Any) -> Any:
    """A polars frame or series as that of pandas, and anything else as it is. `to_pandas` would need pyarrow."""
    if not is_polars(data):
        return data
    if hasattr(data, "collect"):
        raise TypeError("A LazyFrame holds no data yet. Call its collect() first.")
    if hasattr(data, "columns"):
        return pd.DataFrame({column.name: as_pandas(column) for column in data.get_columns()})
    # NumPy's dates have no zone, so a label would lose it.
    zoned = getattr(data.dtype, "time_zone", None)
    return pd.Series(data.to_list() if zoned else data.to_numpy(), name=data.name or None)
