"""The picture that a paper would show: the target along one column, with a curve for each level of the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.plotting import add_legend, label, panels, plot_values
from skodesr._estimators.tables.forecast import rows_along, values_of
from skodesr._estimators.tables.plotting import Shown, set_up_x_axis, spans_decades
from skodesr._search.tables.layouts import n_levels

_MOST_CURVES = 12
# A column without levels gets a curve at each of these quantiles.
_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)
_COLOURS = colormaps["viridis"]
_BRIGHTEST = 0.9  # The colours end here, since the map's last ones are too pale.


class _Family(NamedTuple):
    along: int  # This column is on the horizontal axis.
    varied: list[int]  # These columns tell the curves apart.
    levels: Array  # These are their values on each curve, as (curves, varied).
    members: Array  # This is the curve of each row, or -1 if the rows lie between the curves.


def has_levels(shown: Shown, used: Sequence[int]) -> bool:
    """Return whether every row lies on one of a few curves. The picture then shows all that the formula says."""
    if len(used) < 2 or len(np.unique(shown.groups)) > 1:
        return False
    return bool((_family(shown.x, used).members >= 0).all())


def _family(x: Array, used: Sequence[int]) -> _Family:
    """Return the curves along the column with the most values. If the others have no levels, one of them is varied."""
    along, *others = sorted(used, key=lambda column: -len(np.unique(x[:, column])))
    levels, members = np.unique(x[:, others], axis=0, return_inverse=True)
    if len(levels) <= _MOST_CURVES and n_levels(members.ravel()) < np.inf:
        return _Family(along, others, levels, members.ravel())
    varied = others[-1:]
    levels = np.unique(np.quantile(x[:, varied], _QUANTILES, method="nearest"))
    return _Family(along, varied, levels[:, None], np.full(len(x), -1))


def plot_curves(shown: Shown, used: Sequence[int]) -> Figure:
    """Draw the measurements as they are, and the formula's curves, with a panel for each target."""
    family = _family(shown.x, used)
    count = len(shown.targets)
    figure, axes = panels(count, 1, (7.2, 1.0 + 3.8 * count))
    for target, panel in enumerate(axes):
        curves = _draw(panel, shown, family, target)
        if panel is axes[0]:
            add_legend(panel, curves, loc="center left", bbox_to_anchor=(1, 0.5))
        label(panel, shown.columns[family.along], shown.targets[target])

    title = "Measurements, and the formula's curves"
    if len(used) > 1 + len(family.varied):
        title += " with its other columns at their medians"
    if len(np.unique(shown.groups)) > 1:
        title += " for a typical group"
    figure.suptitle(title)
    return figure


def _draw(panel: Any, shown: Shown, family: _Family, target: int) -> dict[str, Any]:
    """Draw one target, and return its curves by their names."""
    x = shown.x[:, family.along]
    y = shown.y[:, target]
    places = set_up_x_axis(panel, x, beyond=0.0)
    group = shown.groups[0] if len(np.unique(shown.groups)) == 1 else -1
    shades = np.linspace(0, _BRIGHTEST, len(family.levels))

    curves = {}
    for k, levels in enumerate(family.levels):
        colour = _COLOURS(shades[k])
        line = rows_along(shown.x, family.along, places)
        line[:, family.varied] = levels
        values = values_of(shown.answer, line, np.full(len(line), group))[:, target]
        name = ", ".join(
            shown.setting(column, level) for column, level in zip(family.varied, levels, strict=True)
        )
        (curves[name],) = panel.plot(places, values, color=colour, linewidth=1.2)
        is_member = family.members == k
        if is_member.any():
            plot_values(panel, x[is_member], y[is_member], shown.sides[is_member, target], color=colour)
    if (family.members < 0).any():
        # Each dot gets the colour that a curve through its own value would have.
        own_shades = np.interp(shown.x[:, family.varied[0]], family.levels[:, 0], shades)
        panel.scatter(x, y, s=16, color=_COLOURS(own_shades), alpha=0.7, linewidths=0)

    if spans_decades(y):
        panel.set(yscale="log", ylim=(y.min() / 2, y.max() * 2))
    elif np.ptp(y):
        panel.set_ylim(y.min() - 0.08 * np.ptp(y), y.max() + 0.08 * np.ptp(y))
    return curves
