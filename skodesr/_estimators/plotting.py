"""What the pictures of both estimators share. Names are drawn as they are, and never read as mathematics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._data.limits import ABOVE, BELOW
from skodesr._data.units import PURE
from skodesr._estimators.answers import Findings
from skodesr._model.likelihood import LogNormal

_DOTS: dict[str, Any] = {"marker": ".", "linestyle": ""}
_FEW_DOTS = 100  # Up to so many dots are large.
_ABOVE_CURVES = 2.3
DENSE = 300  # More dots than this merge, so they are drawn smaller.
_VERY_DENSE = 5000
# Rivals are followed past the data by this fraction of their range.
BEYOND = 0.4
RIVAL_STYLES: list[dict[str, Any]] = [
    {"color": "0.3", "linewidth": 0.9, "linestyle": dashes} for dashes in ("--", ":", "-.", (0, (8, 4)))
]
_STRETCH = 0.5  # To show a model, an axis goes past the data by at most this share of their range.
_MARGIN = 0.05
_LIMIT_MARKERS = {BELOW: "v", ABOVE: "^"}


def panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Any]]:
    """Return a new figure, and its panels row by row."""
    figure, axes = pyplot.subplots(
        rows, columns, squeeze=False, figsize=size, layout="constrained", **options
    )
    return figure, list(axes.ravel())


def label(panel: Any, x: str, y: str) -> None:
    """Name the two axes of a panel."""
    panel.set_xlabel(x, parse_math=False)
    panel.set_ylabel(y, parse_math=False)


def with_unit(name: str, units: Mapping[str, str]) -> str:
    """Return what an axis calls a quantity, given the texts of the stated units."""
    unit = units.get(name, PURE)
    return name if unit == PURE else f"{name} [{unit}]"


def setting_text(name: str, value: float, units: Mapping[str, str]) -> str:
    """Return what a legend calls that value of a quantity."""
    text = f"{name} = {value:.5g}"
    unit = units.get(name, PURE)
    return text if unit == PURE else f"{text} {unit}"


def limits(data: Array, curves: Array, logarithmic: bool = False) -> tuple[float, float]:
    """Return the ends of an axis that shows all the data, and as much of the curves as lies near them."""
    if logarithmic:
        low, high = limits(np.log(data), np.log(curves[curves > 0]))
        return math.exp(low), math.exp(high)
    data = data[np.isfinite(data)]
    curves = curves[np.isfinite(curves)]
    if not len(data):
        return -1.0, 1.0
    shown = np.append(data, np.clip(curves, *widened(data, _STRETCH)))
    return widened(shown, _MARGIN)


def widened(values: Array, share: float) -> tuple[float, float]:
    """Return the ends of the values, moved apart by a share of their range, or of their size if all are equal."""
    size = np.abs(values).max()
    extent = np.ptp(values)
    if extent <= 1e-12 * size:
        extent = size or 1.0
    return float(values.min() - share * extent), float(values.max() + share * extent)


def add_legend(panel: Any, lines: Mapping[str, Any], **options: Any) -> None:
    """Add a legend of those lines by their names, unless there are none."""
    if not lines:
        return
    legend = panel.legend(lines.values(), lines.keys(), frameon=False, fontsize="small", **options)
    for text in legend.get_texts():
        text.set_parse_math(False)


def dots_for(values: Array) -> dict[str, Any]:
    """Return the style of the dots for those values.

    Dots that can be told apart lie on top of the curves. More would hide those, so they are small and lie beneath,
    and a vector file holds them as an image.
    """
    count = np.isfinite(values).sum()
    if count <= DENSE:
        return _DOTS | {"markersize": 8 if count <= _FEW_DOTS else 5, "alpha": 0.8, "zorder": _ABOVE_CURVES}
    size = 1 if count > _VERY_DENSE else 2.5
    return _DOTS | {"markersize": size, "alpha": 0.6, "zorder": 2, "markeredgewidth": 0.5, "rasterized": True}


def plot_values(panel: Any, x: Array, y: Array, sides: Array, **style: Any) -> None:
    """Draw measurements as dots. One that is only a limit is an open triangle, which points toward the truth."""
    dots = dots_for(y) | style
    is_plain = sides == 0
    panel.plot(x[is_plain], y[is_plain], **dots)
    for side, marker in _LIMIT_MARKERS.items():
        is_limit = sides == side
        if is_limit.any():
            triangles = dots | {"marker": marker, "markersize": 6, "markerfacecolor": "none", "label": None}
            panel.plot(x[is_limit], y[is_limit], **triangles)


def residuals_of(measured: Array, means: Array, findings: Findings, column: int) -> tuple[Array, str]:
    """Return a column's residuals on the scale on which their noise is even, and their unit for a label.

    The unit is empty if it is the column's own.
    """
    depends_on_mean = bool(findings.noise) and any(findings.noise[column][1:])
    if not depends_on_mean:
        return measured - means, ""
    if findings.likelihoods and findings.likelihoods[column] == LogNormal.name:
        additive, _, relative = findings.noise[column]
        # The inverse hyperbolic sine is a logarithm that turns linear below this size.
        linear_below = np.sqrt(additive / relative)
        log_ratios = np.arcsinh(measured / linear_below) - np.arcsinh(means / linear_below)
        residuals = log_ratios / np.sqrt(relative)
    else:
        residuals = (measured - means) / np.sqrt(findings.variance(column, means))
    return residuals, " (standard deviations)"


def plot_front(candidates: pd.DataFrame, selected: int) -> Figure:
    """Draw each candidate's error against its size. A line joins the Pareto front, which no smaller one beats."""
    figure, (panel,) = panels(1, 1, (6.4, 4.2))
    sizes = candidates["size"].to_numpy()
    errors = np.maximum(1 - candidates["score"].to_numpy(), 1e-16)
    order = np.lexsort((errors, sizes))
    front = np.minimum.accumulate(errors[order])
    panel.step(sizes[order], front, where="post", color="0.7")
    panel.plot(sizes, errors, "o", color="C0", markersize=5)
    panel.plot(sizes[selected], errors[selected], "*", color="crimson", markersize=15, label="the model")

    # Rivals of one size often coincide, so they share a label.
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        text = "\n".join(map(str, rows))
        place = (size, errors[rows].max())
        panel.annotate(text, place, (0, 8), textcoords="offset points", ha="center", size=8)

    panel.set(yscale="log", title="Size against error. Numbers are rows of candidates_")
    panel.margins(y=0.15)
    label(panel, "size (nodes)", "1 - R²")
    panel.legend(frameon=False)
    return figure
