"""The plots of measured runs against a system's trajectories. The one of the kind "fit" is in fit_plot.py."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._data.layout import TIME
from skodesr._data.trajectories import Trajectory
from skodesr._estimators.plotting import dots_for, label, limits, plot_values, residuals_of, with_unit
from skodesr._estimators.systems.fit_plot import plot_fit
from skodesr._estimators.systems.following import FittedSystem, FollowedRun, follow
from skodesr._estimators.systems.panels import (
    add_run_legend,
    before_running_off,
    is_dense,
    note_points_off,
    paler,
    run_title,
    runs_off,
    spans_decades,
    square_panels,
    with_conditions,
)
from skodesr._estimators.systems.stacks import (
    FEW_COLUMNS,
    Grid,
    Row,
    Stack,
    sharing_time,
    stacks_by_column,
    within_limit,
)
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import System

_MOST_PHASE_STATES = 4
_PHASE_POINTS = 1000  # A trajectory of a phase portrait has so many points, besides those at the samples.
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
    runs = with_conditions(follow(system, trajectories), system.layout, units)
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
    means = [run.at(run.t) for run in runs]
    rows = []
    residuals = []
    for column, name in enumerate(system.layout.states):
        of_runs = []
        for run, own_means in zip(runs, means, strict=True):
            values, unit = residuals_of(
                run.shown[:, column], own_means[:, column], system.answer.findings, column
            )
            of_runs.append(values)
        residuals.append(of_runs)
        axis_name = name + unit.replace(" (", "\n(") if unit else with_unit(name, units)
        rows.append(Row("measured", column, axis_name))

    grid = Grid(_residual_stacks(runs, rows), runs, time_name)
    ends = [_residual_limits(runs, means, residuals[row.column], row.column) for row in rows]
    top_lines = []
    for stack, stack_panels in zip(grid.stacks, grid.panels, strict=True):
        for row, panel in zip(stack.rows, stack_panels, strict=True):
            of_runs = residuals[row.column]
            for k in stack.runs:
                style = {"color": grid.colour(stack, k), "label": run_title(runs[k])}
                plot_values(panel, runs[k].t, of_runs[k], runs[k].sides[:, row.column], **style)
            panel.set_ylim(ends[row.column])
            panel.axhline(0, color="black", linewidth=0.8)
            note_points_off(panel, np.concatenate([of_runs[k] for k in stack.runs]), ends[row.column])
        lines, _ = stack_panels[0].get_legend_handles_labels()
        top_lines.append(lines)
    grid.name_runs(top_lines)
    grid.set_title("Measured minus model. A pattern means that something is missing", rows)
    return grid.figure


def _residual_stacks(runs: Sequence[FollowedRun], rows: Sequence[Row]) -> list[Stack]:
    """Return stacks in which all runs over like times stand together, since a pattern shows best in many."""
    grouped = partial(sharing_time, runs, most=len(runs))
    if len(rows) > FEW_COLUMNS:
        return stacks_by_column(runs, rows, grouped)
    groups = within_limit(grouped(range(len(runs))), len(rows))
    return [Stack(group, rows) for group in groups]


def _residual_limits(
    runs: Sequence[FollowedRun], means: Sequence[Array], residuals: Sequence[Array], column: int
) -> tuple[float, float]:
    """Return the ends of an axis for a column's residuals, without those where the model has run off."""
    data = np.concatenate([run.shown[:, column] for run in runs])
    model = np.concatenate([own_means[:, column] for own_means in means])
    values = np.concatenate(residuals)
    near = values[~runs_off(model, data)]
    if not np.isfinite(near).any():
        near = values
    return limits(np.append(near, 0.0), values)


def _plot_observed(system: FittedSystem, runs: Sequence[FollowedRun], units: Mapping[str, str]) -> Figure:
    means = [run.at(run.t) for run in runs]
    data = np.vstack([run.shown for run in runs])
    model = np.vstack(means)
    is_seen = np.isfinite(data)
    columns = np.flatnonzero(is_seen.any(axis=0)).tolist() or [0]
    figure, axes = square_panels(len(columns))
    for column, panel in zip(columns, axes, strict=True):
        for k, run in enumerate(runs):
            style = {"color": f"C{k}", "label": run_title(run)}
            plot_values(panel, means[k][:, column], run.shown[:, column], run.sides[:, column], **style)
        observed = data[is_seen[:, column], column]
        predicted = model[is_seen[:, column], column]
        is_logarithmic = spans_decades(observed)
        ends = limits(observed, predicted, is_logarithmic)
        panel.set(xlim=ends, ylim=ends)
        if is_logarithmic:
            panel.set(xscale="log", yscale="log")
        panel.plot(ends, ends, color="black", linewidth=0.8)
        note_points_off(panel, predicted, ends)
        name = with_unit(system.layout.states[column], units)
        label(panel, f"{name}, predicted", f"{name}, observed")
    figure.suptitle("Observed against predicted")
    add_run_legend(figure, axes[0])
    return figure


def _plot_phase(system: FittedSystem, runs: Sequence[FollowedRun], units: Mapping[str, str]) -> Figure:
    """Return a figure with a panel for each pair of the first few states, or of a lone state against its rate."""
    states = system.layout.integrated
    is_lone = len(states) == 1
    names = [states[0], f"{states[0]}'"] if is_lone else states[:_MOST_PHASE_STATES]
    pairs = list(combinations(range(len(names)), 2))
    figure, axes = square_panels(len(pairs))

    paths = [_phase_path(system, run) for run in runs]
    for k, (run, path) in enumerate(zip(runs, paths, strict=True)):
        colour = f"C{k}"
        width = 1.3
        dot_style: dict[str, Any] = {"color": colour}
        if is_dense(run):
            width = 0.5
            dot_style = {"color": paler(colour), "zorder": 1.9}
        for panel, (i, j) in zip(axes, pairs, strict=True):
            panel.plot(path[:, i], path[:, j], color=colour, linewidth=width, label=run_title(run))
            panel.plot(path[0, i], path[0, j], "o", color=colour, markerfacecolor="white")
            if j < run.x.shape[1]:
                panel.plot(run.x[:, i], run.x[:, j], **(dots_for(run.x[:, j]) | dot_style))

    ends = [_phase_limits(runs, paths, column) for column in range(len(names))]
    for panel, (i, j) in zip(axes, pairs, strict=True):
        panel.set(xlim=ends[i], ylim=ends[j])
        label(panel, with_unit(names[i], units), with_unit(names[j], units))
    if len(states) == 2 and not runs[0].inputs.values.size:
        _draw_flow(axes[0], system.answer.dynamics.rates)
    figure.suptitle("Phase portrait. Rings mark the initial conditions")
    add_run_legend(figure, axes[0])
    return figure


def _phase_path(system: FittedSystem, run: FollowedRun) -> Array:
    """Return the states at every sample and between them. A lone state has its rate beside it."""
    t = run.t
    # An increase has a value only from row to row.
    if not system.layout.increases:
        t = np.union1d(t, np.linspace(t[0], t[-1], _PHASE_POINTS))
    path = run.at(t)
    if path.shape[1] > 1:
        return path
    variables = np.hstack([path, run.inputs.at(t)])
    return np.column_stack([path, evaluate(system.answer.dynamics.rates, variables.T).T])


def _phase_limits(runs: Sequence[FollowedRun], paths: Sequence[Array], column: int) -> tuple[float, float]:
    """Return the ends of an axis that fits a column's data, or its model in the runs that have none."""
    needed = []
    for run, path in zip(runs, paths, strict=True):
        if column < run.shown.shape[1] and np.isfinite(run.shown[:, column]).any():
            needed.append(run.shown[:, column])
        else:
            needed.append(before_running_off(path, run.shown)[:, column])
    return limits(np.concatenate(needed), np.concatenate([path[:, column] for path in paths]))


def _draw_flow(panel: Any, rates: System) -> None:
    """Draw the streamlines of a system with two states and no inputs behind all else in the panel."""
    left, right = panel.get_xlim()
    bottom, top = panel.get_ylim()
    x, y = np.meshgrid(np.linspace(left, right, _FLOW_POINTS), np.linspace(bottom, top, _FLOW_POINTS))
    flow = evaluate(rates, np.array([x.ravel(), y.ravel()]))
    x_rates, y_rates = np.ma.masked_invalid(flow).reshape(2, *x.shape)
    panel.streamplot(x, y, x_rates, y_rates, color="0.8", linewidth=0.6, arrowsize=0.8, density=0.8, zorder=0)
