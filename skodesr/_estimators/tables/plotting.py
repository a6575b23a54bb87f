"""A table against a formula's values."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.plotting import DOTS, label, panels


def plot_curves(
    x: Array, y: Array, name: str, targets: Sequence[str], curve: Callable[[Array], Sequence[Array]]
) -> Figure:
    """For formulas of one column `x`. `curve` gives their values, and the lower and upper ends of a band."""
    figure, axes = panels(len(targets), 1, (6.4, 0.8 + 3.4 * len(targets)))
    grid = np.linspace(x.min(), x.max(), 300)
    values, lower, upper = curve(grid)
    for k, panel in enumerate(axes):
        panel.plot(x, y[:, k], color="C0", **DOTS | {"markersize": 7 if len(x) < 100 else 4})
        panel.plot(grid, values[:, k], color="C1")
        panel.fill_between(grid, lower[:, k], upper[:, k], color="C1", alpha=0.2, linewidth=0)
        label(panel, name, targets[k])
    axes[0].set_title("Measurements, formula, and its 95% band")
    return figure


def plot_agreement(predicted: Array, y: Array, targets: Sequence[str], residuals: bool) -> Figure:
    """The measurements, or their residuals, against the formula's values."""
    figure, axes = panels(len(targets), 1, (6.4, 0.8 + 3.4 * len(targets)))
    for panel, values, measured, name in zip(axes, predicted.T, y.T, targets, strict=True):
        panel.plot(values, measured - values * residuals, color="C0", **DOTS)
        ends = np.array([values.min(), values.max()])
        panel.plot(ends, ends * (not residuals), color="black", linewidth=0.8)
        label(panel, f"{name} by the formula", "measured minus formula" if residuals else f"{name} measured")
    axes[0].set_title(
        "Residuals. A pattern means that something is missing" if residuals else "Data against formula"
    )
    return figure
