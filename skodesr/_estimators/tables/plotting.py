"""A table against a formula's values."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.plotting import (
    BEYOND,
    RIVAL_STYLES,
    add_legend,
    label,
    panels,
    plot_values,
    residuals_of,
)
from skodesr._estimators.tables.forecast import bands_of, values_of

_MOST_PANELS, _MOST_GROUPS = 18, 10


class Shown(NamedTuple):
    answer: Answer
    x: Array  # (rows, columns)
    groups: Array
    y: Array  # (rows, targets)
    sides: Array  # like y
    columns: Sequence[str]
    targets: Sequence[str]
    labels: Sequence[Any]
    mixture: Sequence[tuple[Answer, int]]
    rivals: Mapping[str, Answer]  # by their names in a legend


def _scale(values: Array) -> str:
    return "log" if 0 < 300 * values.min() < values.max() else "linear"


def _axis(panel: Any, values: Array, end: float) -> Array:
    """Places from the lowest value to the `end`. The axis is logarithmic over decades, with a place for any zero."""
    positive = values[values > 0]
    if values.min() < 0 or not positive.size or _scale(positive) == "linear":
        return np.linspace(values.min(), end, 1000)
    places = np.geomspace(positive.min(), end, 1000)
    if values.min() > 0:
        panel.set_xscale("log")
        return places
    panel.set_xscale("symlog", linthresh=positive.min())
    return np.append(np.linspace(0, positive.min(), 100, endpoint=False), places)


def plot_columns(shown: Shown, used: Sequence[int]) -> Figure:
    """The other columns are held at their medians, and each measurement is moved there with its residual.

    Rivals are drawn for the first group, and then the lines go on beyond the data, where they part.
    """
    answer, x, groups, y = shown[:4]
    pairs = list(product(range(y.shape[1]), used))[:_MOST_PANELS]
    width = min(len(pairs), 3)
    height = -(-len(pairs) // width)
    figure, axes = panels(height, width, (2.8 + 3.0 * width, 1.2 + 3.0 * height))
    fitted, middle, numbers = values_of(answer, x, groups), np.median(x, axis=0), np.unique(groups)
    for panel, (k, i) in zip(axes, pairs, strict=False):
        own = np.arange(x.shape[1]) == i
        grid = _axis(panel, x[:, i], x[:, i].max() + BEYOND * np.ptp(x[:, i]) * bool(shown.rivals))
        line, held = (
            np.where(own, grid[:, None], middle),
            values_of(answer, np.where(own, x, middle), groups)[:, k],
        )
        wide = _scale(y[:, k]) == _scale(fitted[:, k]) == "log"
        moved = held * y[:, k] / fitted[:, k] if wide else held + y[:, k] - fitted[:, k]
        legend = {}
        for rank, group in enumerate(numbers[: 5 * _MOST_GROUPS]):
            rows, members, colour = (
                groups == group,
                np.full(len(grid), group),
                f"C{rank + (len(numbers) == 1)}",
            )
            size = 7 if len(x) < 100 else 4
            plot_values(
                panel, x[rows, i], moved[rows], shown.sides[rows, k], color=f"C{rank}", markersize=size
            )
            (drawn,) = panel.plot(grid, values_of(answer, line, members)[:, k], color=colour)
            if 1 < len(numbers) <= _MOST_GROUPS:
                legend[str(shown.labels[group]) if group >= 0 else "new"] = drawn
            if len(numbers) <= _MOST_GROUPS:
                bounds = bands_of(answer, shown.mixture, line, members, 0.95, False)[..., k]
                panel.fill_between(grid, *bounds, color=colour, alpha=0.2, linewidth=0)
        for (name, rival), style in zip(shown.rivals.items(), RIVAL_STYLES, strict=False):
            (legend[name],) = panel.plot(
                grid, values_of(rival, line, np.full(len(grid), numbers[0]))[:, k], **style
            )
        if panel is axes[0]:
            add_legend(panel, legend)
        panel.set(yscale="log" if wide else "linear")
        if (seen := moved[np.isfinite(moved)]).size and np.ptp(seen):  # a band or a rival may go far
            margin = (0.2 + BEYOND * bool(shown.rivals)) * np.ptp(seen)
            limits = (
                (seen.min() / 10, seen.max() * 10) if wide else (seen.min() - margin, seen.max() + margin)
            )
            panel.set_ylim(*limits)
        label(panel, shown.columns[i], shown.targets[k])
    for panel in axes[len(pairs) :]:
        panel.remove()
    figure.suptitle(
        "Measurements, formula, and its 95% band" + ", other columns at their medians" * (len(used) > 1)
    )
    return figure


def plot_agreement(shown: Shown, residuals: bool) -> Figure:
    """The measurements, or their residuals, against the formula's values."""
    figure, axes = panels(len(shown.targets), 1, (6.4, 0.8 + 3.4 * len(shown.targets)))
    predicted = values_of(shown.answer, shown.x, shown.groups)
    for k, (panel, name) in enumerate(zip(axes, shown.targets, strict=True)):
        values, measured = predicted[:, k], shown.y[:, k]
        gaps, unit = residuals_of(measured, values, shown.answer.findings, k)
        plot_values(panel, values, gaps if residuals else measured, shown.sides[:, k], color="C0")
        ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        panel.plot(ends, ends * (not residuals), color="black", linewidth=0.8)
        if _scale(measured) == _scale(ends) == "log":
            panel.set(xscale="log", yscale="linear" if residuals else "log")
        vertical = f"measured minus formula{unit}" if residuals else f"{name} measured"
        label(panel, f"{name} by the formula", vertical)
    axes[0].set_title(
        "Residuals. A pattern means that something is missing" if residuals else "Data against formula"
    )
    return figure
