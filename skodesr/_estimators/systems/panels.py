"""What the plots of a system share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.schedule import Schedule
from skodesr._estimators.plotting import DENSE, panels, setting_text, widened
from skodesr._estimators.systems.following import FollowedRun

MOST_LEGEND_ENTRIES = 10  # There are so many colours.
_MOST_CONDITIONS = 2  # The title of a run has room for so many inputs.
_FEW_SQUARES = 9  # Up to so many square panels are large, and stand in rows of three.
# An axis is logarithmic if the largest value lies so many decades above the lowest tenth of the values.
_DECADES = 2.0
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
    if run.conditions:
        return f"run {run.label}: {run.conditions}"
    return f"run {run.label}"


def with_conditions(
    runs: Sequence[FollowedRun], layout: Layout, units: Mapping[str, str]
) -> list[FollowedRun]:
    """Return the runs, each with its values of the inputs that are constant in every run and differ between runs.

    A dose counts by its total.
    """
    doses = layout.of_kind("dose")
    settings: list[list[str]] = []
    for column, name in enumerate(layout.inputs):
        if column in doses:
            texts = [_dose_text(name, run.inputs, column, units) for run in runs]
        elif any(input_changes(run, column) for run in runs):
            continue
        else:
            texts = [setting_text(name, run.inputs.values[-1, column], units) for run in runs]
        if len(set(texts)) > 1:
            settings.append(texts)
    shown = settings[:_MOST_CONDITIONS]
    return [run._replace(conditions=", ".join(texts[k] for texts in shown)) for k, run in enumerate(runs)]


def _dose_text(name: str, inputs: Schedule, column: int, units: Mapping[str, str]) -> str:
    """Return the sum of a run's boluses and infusions. A steady state has no sum, so it gives that of one interval."""
    has_period = inputs.period is not None
    own = (inputs.period or inputs).column(column)
    rates = own.values[:, 0]
    infused = np.diff(own.times) @ (rates[1:] + rates[:-1]) / 2
    text = setting_text(name, infused + own.doses[:, 1].sum(), units)
    return f"{text} per interval" if has_period else f"total {text}"


def input_changes(run: FollowedRun, column: int) -> bool:
    """Return whether that input changes after the run's first time."""
    times = run.inputs.times
    last_at_first_time = np.searchsorted(times, times[0], "right") - 1
    return bool(np.ptp(run.inputs.values[last_at_first_time:, column]))


def add_run_legend(figure: Figure, panel: Any) -> None:
    """Name the lines of that panel beside the figure, unless there is only one or there are too many."""
    handles, _ = panel.get_legend_handles_labels()
    if 1 < len(handles) <= MOST_LEGEND_ENTRIES:
        add_figure_legend(figure, handles)


def add_figure_legend(figure: Figure, lines: Sequence[Any], title: str | None = None) -> None:
    """Name those lines beside the figure, unless there are none."""
    if not lines:
        return
    legend = figure.legend(
        handles=lines, loc="outside right center", frameon=False, title=title, title_fontsize="small"
    )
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


def runs_off(model: Array, data: Array) -> Array:
    """Return a mask of the model's values that lie far beyond the data of one column, or that are undefined."""
    data = data[np.isfinite(data)]
    if not len(data):
        return ~np.isfinite(model)
    low, high = widened(data, _REACH)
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
