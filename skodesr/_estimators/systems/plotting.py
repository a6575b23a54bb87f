"""Measured runs against a model's trajectories."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skodesr._estimators.plotting import DOTS, label, panels
from skodesr._expressions.tree import System
from skodesr._fitting.noise import Noise
from skodesr._fitting.prediction import Predictor


def plot_runs(
    system: System, runs: Sequence[Predictor], names: Sequence[str], time: str, noise: Noise
) -> Figure:
    """One panel per state, and one colour per run."""
    figure, axes = panels(len(names), 1, (7, 1.0 + 1.9 * len(names)), sharex=True)
    for k, run in enumerate(runs):
        t = np.linspace(run.t[0], run.t[-1], 500)
        path = run.trajectory(system, t)[:, : len(names)]
        reach = 1.96 * np.sqrt(noise.variance(path))
        for i, panel in enumerate(axes):
            panel.plot(run.t, run.x[:, i], color=f"C{k}", **DOTS)
            panel.plot(t, path[:, i], color=f"C{k}", linewidth=1.3, label=f"run {k}")
            panel.fill_between(
                t, (path - reach)[:, i], (path + reach)[:, i], color=f"C{k}", alpha=0.15, linewidth=0
            )
    return _over_time(figure, axes, names, time, "Measurements, model, and its 95% band for noise")


def plot_residuals(system: System, runs: Sequence[Predictor], names: Sequence[str], time: str) -> Figure:
    figure, axes = panels(len(names), 1, (7, 1.0 + 1.9 * len(names)), sharex=True)
    for k, run in enumerate(runs):
        residuals = run.x - run.trajectory(system)[:, : len(names)]
        for panel, column in zip(axes, residuals.T, strict=True):
            panel.plot(run.t, column, color=f"C{k}", label=f"run {k}", **DOTS)
    for panel in axes:
        panel.axhline(0, color="black", linewidth=0.8)
    return _over_time(
        figure, axes, names, time, "Measured minus model. A pattern means that something is missing"
    )


def _over_time(figure: Figure, axes: Sequence[Any], names: Sequence[str], time: str, title: str) -> Figure:
    for panel, name in zip(axes, names, strict=True):
        label(panel, time if panel is axes[-1] else "", name)
    axes[0].set_title(title)
    return _with_legend(figure, axes[0])


def _with_legend(figure: Figure, panel: Any) -> Figure:
    if 1 < len(handles := panel.get_legend_handles_labels()[0]) <= 10:
        figure.legend(handles=handles, loc="outside right center", frameon=False)
    return figure


def plot_phase(system: System, runs: Sequence[Predictor], names: Sequence[str], rates: Any) -> Figure:
    """Each pair of the first four `names`, or a lone state against its rate. `rates` maps states and inputs."""
    pairs = list(combinations(range(min(len(names), 4)), 2)) or [(0, 1)]
    rows, columns = -(-len(pairs) // 3), min(len(pairs), 3)
    figure, axes = panels(rows, columns, (2 + 3.8 * columns, 0.6 + 3.8 * rows))
    for k, run in enumerate(runs):
        t = np.linspace(run.t[0], run.t[-1], 1000)
        path, measured = run.trajectory(system, t), run.x
        if len(names) == 1:
            path = np.column_stack([path, rates(np.hstack([path, run.inputs.at(t)]).T).T])
        for panel, (i, j) in zip(axes, pairs, strict=True):
            panel.plot(path[:, i], path[:, j], color=f"C{k}", linewidth=1.3, label=f"run {k}")
            panel.plot(path[0, i], path[0, j], "o", color=f"C{k}", markerfacecolor="white")
            if j < measured.shape[1]:
                panel.plot(measured[:, i], measured[:, j], color=f"C{k}", **DOTS)
            label(panel, names[i], [*names, f"{names[0]}'"][j])
    if len(names) == 2 and not runs[0].inputs.values.size:
        x, y = np.meshgrid(*[np.linspace(a, b, 30) for a, b in (axes[0].get_xlim(), axes[0].get_ylim())])
        u, v = np.ma.masked_invalid(rates(np.array([x.ravel(), y.ravel()]))).reshape(2, *x.shape)
        axes[0].streamplot(x, y, u, v, color="0.8", linewidth=0.6, arrowsize=0.8, density=0.8, zorder=0)
    figure.suptitle("Phase portrait. Rings mark the starts")
    return _with_legend(figure, axes[0])
