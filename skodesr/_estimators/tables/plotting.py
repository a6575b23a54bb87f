"""Pictures of a table against a formula's values."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import USUAL_LEVEL
from skodesr._estimators.plotting import (
    BEYOND,
    RIVAL_STYLES,
    add_legend,
    dots_for,
    label,
    limits,
    panels,
    plot_values,
    residuals_of,
    setting_text,
    with_unit,
)
from skodesr._estimators.tables.forecast import Forecaster, rows_along, values_of
from skodesr._model.shapes import Shape

_MOST_PANELS = 18
_PANELS_PER_ROW = 3
# At most this many groups are drawn,
_MOST_GROUPS = 50
# and they get bands and a legend only if there are at most this many.
_MOST_NAMED_GROUPS = 10
# An axis is logarithmic if its values are positive and span more than this factor.
_WIDE_RANGE = 300
# A curve is drawn through this many places.
_PLACES = 1000


class Shown(NamedTuple):
    """All that the pictures show."""

    answer: Answer
    x: Array  # The variables, as (rows, columns).
    groups: Array  # The number of each row's group.
    y: Array  # The measurements, as (rows, targets).
    sides: Array  # For each measurement, the side on which the truth lies if it is only a limit, and else 0.
    column_names: Sequence[str]
    target_names: Sequence[str]
    units: Mapping[str, str]
    labels: Sequence[Any]  # The label of each group.
    mixture: Sequence[tuple[Answer, int]]  # The forms that the bands are drawn from.
    rivals: Mapping[str, Answer]  # The other likely answers, by their names in a legend.
    shape: Shape | None

    @property
    def columns(self) -> list[str]:
        """What the axes call the columns."""
        return [with_unit(name, self.units) for name in self.column_names]

    @property
    def targets(self) -> list[str]:
        return [with_unit(name, self.units) for name in self.target_names]

    def setting(self, column: int, value: float) -> str:
        """Return what a legend calls that value of a column."""
        return setting_text(self.column_names[column], value, self.units)

    @property
    def beyond(self) -> float:
        """How far the axes go past the data, as a fraction of their range. That is where rivals part."""
        return BEYOND if self.rivals else 0.0


def spans_decades(values: Array) -> bool:
    return bool(0 < _WIDE_RANGE * values.min() < values.max())


def plot_columns(shown: Shown, used: Sequence[int]) -> Figure:
    """Draw each target along each of the `used` columns, as a partial residual plot.

    The other columns are held at their medians, and each measurement is moved there with its residual.
    """
    pairs = list(product(range(len(shown.targets)), used))[:_MOST_PANELS]
    width = min(len(pairs), _PANELS_PER_ROW)
    height = math.ceil(len(pairs) / width)
    figure, axes = panels(height, width, (2.8 + 3.0 * width, 1.2 + 3.0 * height))
    for panel, (target, column) in zip(axes, pairs, strict=False):
        lines = _ColumnPanel(panel, shown, target, column).draw()
        if panel is axes[0]:
            add_legend(panel, lines)
    for panel in axes[len(pairs) :]:
        panel.remove()

    title = "Data and formula, with a 95% confidence band"
    if len(used) > 1:
        title = "Formula and 95% band, with the other columns at their medians. Dots are partial residuals"
    figure.suptitle(title, wrap=True)
    return figure


class _ColumnPanel:
    """The panel of one target along one column."""

    def __init__(self, panel: Any, shown: Shown, target: int, column: int) -> None:
        self.panel = panel
        self.shown = shown
        self.target = target
        self.column = column
        self.groups = np.unique(shown.groups)
        self.places = set_up_x_axis(panel, shown.x[:, column], shown.beyond)
        self.line = rows_along(shown.x, column, self.places)
        self.drawn: list[Array] = []  # The values of all curves, and of the edges of all bands.

        measured = shown.y[:, target]
        fitted = values_of(shown.answer, shown.x, shown.groups)[:, target]
        at_medians = rows_along(shown.x, column, shown.x[:, column])
        partial = values_of(shown.answer, at_medians, shown.groups)[:, target]
        self.is_adjusted = not np.array_equal(partial, fitted, equal_nan=True)
        self.is_logarithmic = spans_decades(measured) and spans_decades(fitted)
        if self.is_logarithmic:
            self.moved = partial * measured / fitted
        else:
            self.moved = partial + measured - fitted

    def draw(self) -> dict[str, Any]:
        """Draw the panel, and return the lines that a legend should name. Rivals are drawn for the first group."""
        shown = self.shown
        lines = {}
        for rank, group in enumerate(self.groups[:_MOST_GROUPS]):
            line = self._draw_group(group, rank)
            if 1 < len(self.groups) <= _MOST_NAMED_GROUPS:
                name = str(shown.labels[group]) if group >= 0 else "new"
                lines[name] = line
        for (name, rival), style in zip(shown.rivals.items(), RIVAL_STYLES, strict=False):
            lines[name] = self._draw_curve(rival, self.groups[0], **style)
        self._set_up_y_axis()
        adjusted = ", adjusted" if self.is_adjusted else ""
        label(self.panel, shown.columns[self.column], shown.targets[self.target] + adjusted)
        return lines

    def _draw_group(self, group: int, rank: int) -> Any:
        """Draw a group's measurements, its curve and its band, and return the curve."""
        shown = self.shown
        rows = shown.groups == group
        colour = f"C{rank}"
        x = shown.x[rows, self.column]
        sides = shown.sides[rows, self.target]
        plot_values(self.panel, x, self.moved[rows], sides, color=colour, **dots_for(self.moved))

        if len(self.groups) == 1:
            # A lone curve stands out from its dots in a second colour.
            colour = "C1"
        curve = self._draw_curve(shown.answer, group, color=colour)
        if len(self.groups) <= _MOST_NAMED_GROUPS:
            members = np.full(len(self.line), group)
            edges = Forecaster(shown.answer, shown.mixture, shape=shown.shape).bands(
                self.line, members, USUAL_LEVEL
            )
            lower, upper = edges[..., self.target]
            self.drawn += [lower, upper]
            self.panel.fill_between(self.places, lower, upper, color=colour, alpha=0.2, linewidth=0)
        return curve

    def _draw_curve(self, answer: Answer, group: int, **style: Any) -> Any:
        members = np.full(len(self.line), group)
        values = values_of(answer, self.line, members)[:, self.target]
        self.drawn.append(values)
        (curve,) = self.panel.plot(self.places, values, **style)
        return curve

    def _set_up_y_axis(self) -> None:
        """Choose the scale, and keep the axis near the measurements, since a band or a rival may go far."""
        self.panel.set(yscale="log" if self.is_logarithmic else "linear")
        seen = self.moved[np.isfinite(self.moved)]
        if self.is_logarithmic:
            seen = seen[seen > 0]
        if seen.size and np.ptp(seen):
            self.panel.set_ylim(limits(seen, np.concatenate(self.drawn), self.is_logarithmic))


def set_up_x_axis(panel: Any, values: Array, beyond: float) -> Array:
    """Choose the scale for those values, and return places from the lowest to a fraction `beyond` their range.

    The axis is logarithmic if they span decades, and then has a linear stretch for any zero.
    """
    end = values.max() + beyond * np.ptp(values)
    positive = values[values > 0]
    if values.min() < 0 or not positive.size or not spans_decades(positive):
        return np.linspace(values.min(), end, _PLACES)
    places = np.geomspace(positive.min(), end, _PLACES)
    if values.min() > 0:
        panel.set_xscale("log")
        return places
    panel.set_xscale("symlog", linthresh=positive.min())
    from_zero = np.linspace(0, positive.min(), _PLACES // 10, endpoint=False)
    return np.append(from_zero, places)


def plot_agreement(shown: Shown) -> Figure:
    """Draw the measurements against the formula's values."""
    figure, axes = _panel_for_each_target(shown, "Data against formula")
    predicted = values_of(shown.answer, shown.x, shown.groups)
    for k, (panel, name) in enumerate(zip(axes, shown.targets, strict=True)):
        ends = _range_of(predicted[:, k])
        plot_values(panel, predicted[:, k], shown.y[:, k], shown.sides[:, k], color="C0")
        panel.plot(ends, ends, color="black", linewidth=0.8)
        if spans_decades(shown.y[:, k]) and spans_decades(ends):
            panel.set(xscale="log", yscale="log")
        label(panel, f"{name} by the formula", f"{name} measured")
    return figure


def plot_residuals(shown: Shown) -> Figure:
    """Draw the residuals against the formula's values."""
    figure, axes = _panel_for_each_target(shown, "Residuals. A pattern means that something is missing")
    predicted = values_of(shown.answer, shown.x, shown.groups)
    for k, (panel, name) in enumerate(zip(axes, shown.targets, strict=True)):
        ends = _range_of(predicted[:, k])
        residuals, unit = residuals_of(shown.y[:, k], predicted[:, k], shown.answer.findings, k)
        plot_values(panel, predicted[:, k], residuals, shown.sides[:, k], color="C0")
        panel.plot(ends, np.zeros(2), color="black", linewidth=0.8)
        if spans_decades(shown.y[:, k]) and spans_decades(ends):
            panel.set(xscale="log")
        label(panel, f"{name} by the formula", f"measured minus formula{unit}")
    return figure


def _panel_for_each_target(shown: Shown, title: str) -> tuple[Figure, list[Any]]:
    count = len(shown.targets)
    figure, axes = panels(count, 1, (6.4, 0.8 + 3.4 * count))
    axes[0].set_title(title)
    return figure, axes


def _range_of(values: Array) -> Array:
    """Return the lowest and the highest of those values that are not NaN."""
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
