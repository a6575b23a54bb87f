"""What the pictures of both estimators share. Names are drawn as they are, and never read as mathematics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._data.limits import ABOVE, BELOW
from skodesr._estimators.answers import Findings
from skodesr._model.likelihood import LogNormal

DOTS: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 4, "alpha": 0.6}
BEYOND = 0.4  # of the range of the data: how far rivals are followed past it
RIVAL_STYLES: list[dict[str, Any]] = [
    {"color": "0.3", "linewidth": 0.9, "linestyle": dashes} for dashes in ("--", ":", "-.", (0, (8, 4)))
]


def panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Any]]:
    figure, axes = pyplot.subplots(
        rows, columns, squeeze=False, figsize=size, layout="constrained", **options
    )
    return figure, list(axes.ravel())


def label(panel: Any, x: str, y: str) -> None:
    panel.set_xlabel(x, parse_math=False)
    panel.set_ylabel(y, parse_math=False)


def add_legend(panel: Any, lines: Mapping[str, Any]) -> None:
    if lines:
        for text in panel.legend(lines.values(), lines, frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)


def plot_values(panel: Any, x: Array, y: Array, sides: Array, **style: Any) -> None:
    """A value that is only a limit is an open triangle, which points to where the truth lies."""
    panel.plot(x[sides == 0], y[sides == 0], **DOTS | style)
    for side, marker in ((BELOW, "v"), (ABOVE, "^")):
        if (own := sides == side).any():
            shape = {"marker": marker, "markersize": 6, "markerfacecolor": "none", "label": None}
            panel.plot(x[own], y[own], **DOTS | style | shape)


def residuals_of(measured: Array, means: Array, findings: Findings, column: int) -> tuple[Array, str]:
    """On the scale on which their noise is even, and the name of their unit unless that is the column's own."""
    terms = findings.noise[column] if findings.noise else (0.0,)
    if not any(terms[1:]):
        return measured - means, ""
    if findings.likelihoods and findings.likelihoods[column] == LogNormal.name:
        scale = np.sqrt(terms[0] / terms[2])  # below which the logarithm is linear
        gaps = (np.arcsinh(measured / scale) - np.arcsinh(means / scale)) / np.sqrt(terms[2])
    else:
        gaps = (measured - means) / np.sqrt(np.polyval(terms[::-1], np.abs(means)))
    return gaps, " (standard deviations)"


def plot_front(candidates: pd.DataFrame, selected: int) -> Figure:
    """Error against size. A line joins the candidates that no smaller one beats."""
    figure, (panel,) = panels(1, 1, (6.4, 4.2))
    sizes, errors = candidates["size"].to_numpy(), np.maximum(1 - candidates["score"].to_numpy(), 1e-16)
    order = np.lexsort((errors, sizes))
    panel.step(sizes[order], np.minimum.accumulate(errors[order]), where="post", color="0.7")
    panel.plot(sizes, errors, "o", color="C0", markersize=5)
    panel.plot(sizes[selected], errors[selected], "*", color="crimson", markersize=15, label="the model")
    for size in np.unique(sizes):  # rivals of one size often coincide, so they share a label
        rows = np.flatnonzero(sizes == size)
        place = (size, errors[rows].max())
        panel.annotate(
            "\n".join(map(str, rows)), place, (0, 8), textcoords="offset points", ha="center", size=8
        )
    panel.set(yscale="log", title="Size against error. Numbers are rows of candidates_")
    panel.margins(y=0.15)
    label(panel, "size (nodes)", "1 - R²")
    panel.legend(frameon=False)
    return figure
