"""What the plots of a system share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.plotting import DENSE, panels
from skodesr._estimators.systems.following import FollowedRun

MOST_LEGEND_ENTRIES = 10  # There are so many colours.
_FEW_SQUARES = 9  # Up to so many square panels are large, and stand in rows of three.
# An axis is logarithmic if the largest value lies so many decades above the lowest tenth of the values.
_DECADES = 2.0
_STRETCH = 0.5  # To show a model, an axis goes past the data by at most this share of their range.
_MARGIN = 0.05
_REACH = 1.0  # A model has run off once it lies beyond the data by this share of their range.


def square_panels(count: int) -> tuple[Figure, list[Any]]:
    """Return a figure with `count` square panels."""
    n_columns = min(count, 3)
    side = 3.8
    if count > _FEW_SQUARES:
        n_columns = 6
        side = 2.6
    n_rows = math.ceil(count / n_columns)
    figure, axes = panels(n_rows, n_columns, (2 + side * n_columns, 0.6 + side * n_rows))
    for panel in axes[count:]:
        panel.remove()
    return figure, axes[:count]


def run_title(run: FollowedRun) -> str:
    """Return what a title or a legend calls a run."""
    return f"run {run.label}"


def add_run_legend(figure: Figure, panel: Any) -> None:
    """Name the lines of that panel beside the figure, unless there is only one or there are too many."""
    handles, _ = panel.get_legend_handles_labels()
    if 1 < len(handles) <= MOST_LEGEND_ENTRIES:
        add_figure_legend(figure, handles)


def add_figure_legend(figure: Figure, lines: Sequence[Any]) -> None:
    """Name those lines beside the figure, unless there are none."""
    if not lines:
        return
    legend = figure.legend(handles=lines, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    for sample in legend.get_lines():
        # The dots of dense data would be too small to show their colour.
        sample.set_markersize(6)


def is_dense(run: FollowedRun) -> bool:
    """Return whether the run has so many values of a column that their dots merge."""
    return bool(np.isfinite(run.shown).sum(axis=0).max() > DENSE)


def paler(colour: str) -> tuple[float, ...]:
    """Return the colour mixed with white, so that a line in the full colour shows on top of it."""
    return tuple((1 + share) / 2 for share in to_rgb(colour))


def spans_decades(values: Array) -> bool:
    """Return whether the values are positive, and most of them would be squeezed together on a linear axis."""
    seen = values[np.isfinite(values)]
    if not len(seen) or seen.min() <= 0:
        return False
    return bool(np.log10(seen.max() / np.quantile(seen, 0.1)) > _DECADES)


def limits(data: Array, curves: Array, logarithmic: bool = False) -> tuple[float, float]:
    """Return the ends of an axis that shows all the data, and as much of the curves as lies near them."""
    if logarithmic:
        low, high = limits(np.log(data), np.log(curves[curves > 0]))
        return math.exp(low), math.exp(high)
    data = data[np.isfinite(data)]
    curves = curves[np.isfinite(curves)]
    if not len(data):
        return -1.0, 1.0
    shown = np.append(data, np.clip(curves, *_widened(data, _STRETCH)))
    return _widened(shown, _MARGIN)


def runs_off(model: Array, data: Array) -> Array:
    """Return a mask of the model's values that lie far beyond the data of one column, or that are undefined."""
    data = data[np.isfinite(data)]
    if not len(data):
        return ~np.isfinite(model)
    low, high = _widened(data, _REACH)
    return ~((low <= model) & (model <= high))


def before_running_off(path: Array, data: Array) -> Array:
    """Return the rows of a path up to where a measured state leaves the `data` for good, or all if none is near.

    Hidden states have no data, so their axes fit these rows.
    """
    is_off = np.zeros(len(path), bool)
    for column, values in enumerate(data.T):
        if np.isfinite(values).any():
            is_off |= runs_off(path[:, column], values)
    near_rows = np.flatnonzero(~is_off)
    if not len(near_rows):
        return path
    return path[: near_rows[-1] + 1]


def note_points_off(panel: Any, values: Array, ends: tuple[float, float]) -> None:
    """Say in a corner of the panel how many of the values lie beyond the `ends` of its axis, if any do."""
    count = np.count_nonzero((values < ends[0]) | (values > ends[1]))
    if count:
        text = f"{count} off the axis"
        panel.text(0.01, 0.98, text, transform=panel.transAxes, va="top", size=8, color="0.3")


def _widened(values: Array, share: float) -> tuple[float, float]:
    """Return the ends of the values, moved apart by a share of their range, or of their size if all are equal."""
    size = np.abs(values).max()
    extent = np.ptp(values)
    if extent <= 1e-12 * size:
        extent = size or 1.0
    return float(values.min() - share * extent), float(values.max() + share * extent)
