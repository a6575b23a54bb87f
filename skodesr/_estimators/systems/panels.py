"""What the plots of a system share."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.plotting import panels

_MOST_COLUMNS = 3
_MOST_LEGEND_ENTRIES = 10
# An axis is logarithmic if the largest value lies so many decades above the lowest tenth of the values.
_DECADES = 2.0


def square_panels(count: int) -> tuple[Figure, list[Any]]:
    """Return a figure with full rows of square panels, of which there are at least `count`."""
    n_rows = math.ceil(count / _MOST_COLUMNS)
    n_columns = min(count, _MOST_COLUMNS)
    return panels(n_rows, n_columns, (2 + 3.8 * n_columns, 0.6 + 3.8 * n_rows))


def add_run_legend(figure: Figure, panel: Any) -> None:
    """Name the lines of that panel beside the figure, unless there is only one or there are too many."""
    handles, _ = panel.get_legend_handles_labels()
    if 1 < len(handles) <= _MOST_LEGEND_ENTRIES:
        legend = figure.legend(handles=handles, loc="outside right center", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)


def spans_decades(values: Array) -> bool:
    """Return whether the values are positive, and most of them would be squeezed together on a linear axis."""
    seen = values[np.isfinite(values)]
    if not len(seen) or seen.min() <= 0:
        return False
    return bool(np.log10(seen.max() / np.quantile(seen, 0.1)) > _DECADES)
