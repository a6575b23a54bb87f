"""The plots of measured runs against a system's trajectories. The one of the kind "fit" is in fit_plot.py."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skodesr._data.layout import TIME
from skodesr._data.trajectories import Trajectory
from skodesr._estimators.plotting import DOTS, label, panels, plot_values, residuals_of, with_unit
from skodesr._estimators.systems.fit_plot import plot_fit
from skodesr._estimators.systems.following import FittedSystem, FollowedRun, follow
from skodesr._estimators.systems.panels import add_run_legend, spans_decades, square_panels
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import System

_MOST_PHASE_STATES = 4
_PHASE_POINTS = 1000  # Each trajectory of a phase portrait has so many points.
_FLOW_POINTS = 30  # The flow behind a phase portrait is computed at so many points along each axis.


def plot_system(
    kind: str,
    system: FittedSystem,
    rivals: Mapping[str, FittedSystem],
    trajectories: Sequence[Trajectory],
    time_name: str,
    units: Mapping[str, str],
) -> Figure:
    """Return the figure of that `kind`. Only a "fit" shows the `rivals`, under their keys in its legend."""
    runs = follow(system, trajectories)
    time_name = with_unit(time_name, {time_name: units[TIME]} if TIME in units else {})
    if kind == "phase":
        return _plot_phase(system, runs, units)
    if kind == "observed":
        return _plot_observed(system, runs, units)
    if kind == "residuals":
        return _plot_residuals(system, runs, time_name, units)
    first_runs = {name: follow(rival, trajectories[:1])[0] for name, rival in rivals.items()}
    return plot_fit(system, runs, first_runs, time_name, units)


def _plot_residuals(
    system: FittedSystem, runs: Sequence[FollowedRun], time_name: str, units: Mapping[str, str]
) -> Figure:
    names = system.layout.states
    findings = system.answer.findings
    figure, axes = panels(len(names), 1, (7, 1.0 + 1.9 * len(names)), sharex=True)
    means = [run.at(run.t) for run in runs]
    for state, (panel, name) in enumerate(zip(axes, names, strict=True)):
        for k, run in enumerate(runs):
            residuals, unit = residuals_of(run.shown[:, state], means[k][:, state], findings, state)
            plot_values(panel, run.t, residuals, run.sides[:, state], color=f"C{k}", label=f"run {run.label}")
        panel.axhline(0, color="black", linewidth=0.8)
        x_label = time_name if panel is axes[-1] else ""
        label(panel, x_label, name + unit.replace(" (", "\n(") if unit else with_unit(name, units))
    axes[0].set_title("Measured minus model. A pattern means that something is missing")
    add_run_legend(figure, axes[0])
    return figure


def _plot_observed(system: FittedSystem, runs: Sequence[FollowedRun], units: Mapping[str, str]) -> Figure:
    names = [with_unit(name, units) for name in system.layout.states]
    figure, axes = square_panels(len(names))
    means = [run.at(run.t) for run in runs]
    for state, (panel, name) in enumerate(zip(axes, names, strict=False)):
        for k, run in enumerate(runs):
            style = {"color": f"C{k}", "label": f"run {run.label}"}
            plot_values(panel, means[k][:, state], run.shown[:, state], run.sides[:, state], **style)
        if spans_decades(np.concatenate([run.x[:, state] for run in runs])):
            panel.set(xscale="log", yscale="log")
        ends = panel.get_ylim()
        panel.plot(ends, ends, color="black", linewidth=0.8, scaley=False)
        label(panel, f"{name}, predicted", f"{name}, observed")
    for panel in axes[len(names) :]:
        panel.set_visible(False)
    figure.suptitle("Observed against predicted")
    add_run_legend(figure, axes[0])
    return figure


def _plot_phase(system: FittedSystem, runs: Sequence[FollowedRun], units: Mapping[str, str]) -> Figure:
    """Return a figure with a panel for each pair of the first few states, or of a lone state against its rate."""
    states = system.layout.integrated
    rates = system.answer.dynamics.rates
    is_lone = len(states) == 1
    names = [states[0], f"{states[0]}'"] if is_lone else states[:_MOST_PHASE_STATES]
    pairs = list(combinations(range(len(names)), 2))
    figure, axes = square_panels(len(pairs))

    for k, run in enumerate(runs):
        colour = f"C{k}"
        t = np.linspace(run.t[0], run.t[-1], _PHASE_POINTS)
        path = run.at(t)
        if is_lone:
            variables = np.hstack([path, run.inputs.at(t)])
            path = np.column_stack([path, evaluate(rates, variables.T).T])
        for panel, (i, j) in zip(axes, pairs, strict=True):
            panel.plot(path[:, i], path[:, j], color=colour, linewidth=1.3, label=f"run {run.label}")
            panel.plot(path[0, i], path[0, j], "o", color=colour, markerfacecolor="white")
            if j < run.x.shape[1]:
                panel.plot(run.x[:, i], run.x[:, j], color=colour, **DOTS)
            label(panel, with_unit(names[i], units), with_unit(names[j], units))

    if len(states) == 2 and not runs[0].inputs.values.size:
        _draw_flow(axes[0], rates)
    figure.suptitle("Phase portrait. Rings mark the starts")
    add_run_legend(figure, axes[0])
    return figure


def _draw_flow(panel: Any, rates: System) -> None:
    """Draw the streamlines of a system with two states and no inputs behind all else in the panel."""
    left, right = panel.get_xlim()
    bottom, top = panel.get_ylim()
    x, y = np.meshgrid(np.linspace(left, right, _FLOW_POINTS), np.linspace(bottom, top, _FLOW_POINTS))
    flow = evaluate(rates, np.array([x.ravel(), y.ravel()]))
    x_rates, y_rates = np.ma.masked_invalid(flow).reshape(2, *x.shape)
    panel.streamplot(x, y, x_rates, y_rates, color="0.8", linewidth=0.6, arrowsize=0.8, density=0.8, zorder=0)
