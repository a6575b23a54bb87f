"""The plot of measured runs over time, with the model's trajectories, its band for noise, and its rivals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.plotting import BEYOND, RIVAL_STYLES, label, panels, plot_values, with_unit
from skodesr._estimators.systems.following import FittedSystem, FollowedRun
from skodesr._estimators.systems.panels import add_run_legend, spans_decades

_FEW_RUNS = 5  # Up to so many runs share their panels.
_MOST_RUNS = 36  # Further runs are not drawn.
_MOST_COLUMNS = 6
_CURVE_POINTS = 500
_MINOR_HEIGHT = 0.5  # The panel of a hidden state or an input has this share of a measured state's height.
_BAND_DEVIATIONS = 1.96  # A band of so many standard deviations holds 95% of normal noise.
_TITLE = "Measurements, model, and its 95% band for noise"


def plot_fit(
    system: FittedSystem,
    runs: Sequence[FollowedRun],
    rivals: Mapping[str, FollowedRun],
    time_name: str,
    units: Mapping[str, str],
) -> Figure:
    """Return a figure with a *stack* of panels: one for each state, hidden or not, and for each input that changes.

    A few runs share one stack. Many get a stack each, side by side and in blocks. The `rivals` follow the first run,
    and go on beyond its end, where they part.
    """
    shown = runs[:_MOST_RUNS]
    plot = _FitPlot(system, shown, rivals, time_name, units)
    if len(runs) <= _FEW_RUNS:
        return plot.in_one_stack()
    figure = plot.in_own_stacks()
    title = _TITLE
    if len(shown) < len(runs):
        title += f" (the first {len(shown)} of {len(runs)} runs)"
    figure.suptitle(title)
    return figure


class _FitPlot:
    def __init__(
        self,
        system: FittedSystem,
        runs: Sequence[FollowedRun],
        rivals: Mapping[str, FollowedRun],
        time_name: str,
        units: Mapping[str, str],
    ) -> None:
        layout = system.layout
        self.layout = layout
        self.noise = system.noise
        self.runs = runs
        self.rivals = rivals
        self.time_name = time_name
        self.n_measured = len(layout.states)
        self.inputs = [k for k in range(len(layout.inputs)) if any(_changes(run, k) for run in runs)]
        self.names = [
            *(with_unit(name, units) for name in layout.states),
            *(f"{with_unit(name, units)} (hidden)" for name in layout.hidden),
            *(with_unit(layout.inputs[k], units) for k in self.inputs),
        ]
        n_minor = len(self.names) - self.n_measured
        self.heights = [1.0] * self.n_measured + [_MINOR_HEIGHT] * n_minor

    def in_one_stack(self) -> Figure:
        size = (7, 1 + 1.9 * sum(self.heights))
        figure, stack = panels(len(self.names), 1, size, sharex=True, height_ratios=self.heights)
        for k in range(len(self.runs)):
            self._draw_run(k, stack, colour=f"C{k}", dot_colour=f"C{k}")
        self._set_axes([stack], n_columns=1)
        stack[0].set_title(_TITLE)
        add_run_legend(figure, stack[0])
        return figure

    def in_own_stacks(self) -> Figure:
        n_runs = len(self.runs)
        n_panels = len(self.names)
        n_columns = min(math.ceil(n_runs / 2), _MOST_COLUMNS)
        n_blocks = math.ceil(n_runs / n_columns)
        size = (1 + 2.2 * n_columns, 0.8 + n_blocks * (0.4 + 1.6 * sum(self.heights)))
        heights = self.heights * n_blocks
        figure, axes = panels(n_blocks * n_panels, n_columns, size, sharex=True, height_ratios=heights)
        blocks = np.array(axes, object).reshape(n_blocks, n_panels, n_columns)
        stacks = blocks.transpose(0, 2, 1).reshape(-1, n_panels).tolist()

        for k, run in enumerate(self.runs):
            self._draw_run(k, stacks[k], colour="C0", dot_colour="black")
            stacks[k][0].set_title(f"run {run.label}", size=9, parse_math=False)
        self._set_axes(stacks[:n_runs], n_columns)
        for stack in stacks[n_runs:]:
            for panel in stack:
                panel.set_visible(False)
        return figure

    def _draw_run(self, k: int, stack: Sequence[Any], colour: str, dot_colour: str) -> None:
        run = self.runs[k]
        layout = self.layout
        rivals = self.rivals if k == 0 else {}
        t = self._curve_times(run, beyond=BEYOND if rivals else 0.0)
        path = run.at(t)
        for name in layout.increases:
            path[t == t[0], layout.states.index(name)] = np.nan

        line = {"color": colour, "linewidth": 1.3, "label": f"run {run.label}"}
        half_widths = _BAND_DEVIATIONS * np.sqrt(self.noise.variance(path[:, : self.n_measured]))
        measured_panels = stack[: self.n_measured]
        for state, panel in enumerate(measured_panels):
            plot_values(panel, run.t, run.shown[:, state], run.sides[:, state], color=dot_colour)
            lower = path[:, state] - half_widths[:, state]
            upper = path[:, state] + half_widths[:, state]
            panel.fill_between(t, lower, upper, color=colour, alpha=0.15, linewidth=0)
            panel.plot(t, path[:, state], "-", **line)
        for name, panel in zip(layout.hidden, stack[self.n_measured :], strict=False):
            panel.plot(t, path[:, layout.integrated.index(name)], "--", **line)

        _draw_rivals(rivals, t, measured_panels)
        self._draw_inputs(run, stack[len(layout.outputs) :], colour)

    def _curve_times(self, run: FollowedRun, beyond: float) -> Array:
        """Return the times at which a run's curves are drawn. They go `beyond` its end by that share of its length."""
        if self.layout.increases:
            # An increase has a value only from row to row.
            return run.t
        end = run.t[-1] + beyond * np.ptp(run.t)
        even = np.linspace(run.t[0], end, _CURVE_POINTS)
        if len(run.t) < _CURVE_POINTS:
            return np.union1d(even, run.t)
        return np.unique(even)

    def _draw_inputs(self, run: FollowedRun, input_panels: Sequence[Any], colour: str) -> None:
        schedule = run.inputs
        for k, panel in zip(self.inputs, input_panels, strict=True):
            if k in self.layout.of_kind("dose"):
                panel.vlines(schedule.doses[:, 0], 0, schedule.doses[:, 1 + k], color=colour)
            else:
                panel.plot(schedule.times, schedule.values[:, k], color=colour, linewidth=1)

    def _set_axes(self, stacks: Sequence[Sequence[Any]], n_columns: int) -> None:
        """Give each variable the same axis in all stacks, and label the panels at the left and at the bottom."""
        for row, name in enumerate(self.names):
            row_panels = [stack[row] for stack in stacks]
            self._share_vertical_axis(row, row_panels)
            for k, panel in enumerate(row_panels):
                is_left = k % n_columns == 0
                is_bottom = row == len(self.names) - 1 and k + n_columns >= len(stacks)
                label(panel, self.time_name if is_bottom else "", name if is_left else "")
                panel.tick_params(labelleft=is_left, labelbottom=is_bottom)

    def _share_vertical_axis(self, row: int, row_panels: Sequence[Any]) -> None:
        if row < self.n_measured:
            values = np.concatenate([run.shown[:, row] for run in self.runs])
            if spans_decades(values):
                for panel in row_panels:
                    panel.set(yscale="log", ylim=(0.5 * np.nanmin(values), 2 * np.nanmax(values)))
                return
        limits = [panel.get_ylim() for panel in row_panels]
        for panel in row_panels:
            panel.set_ylim(np.min(limits), np.max(limits))


def _changes(run: FollowedRun, k: int) -> bool:
    """Return whether the input with the number `k` changes within the run, or gives a dose."""
    return bool(np.ptp(run.inputs.values[:, k]) or run.inputs.doses[:, 1 + k].any())


def _draw_rivals(rivals: Mapping[str, FollowedRun], t: Array, measured_panels: Sequence[Any]) -> None:
    for (name, rival), style in zip(rivals.items(), RIVAL_STYLES, strict=False):
        for panel, values in zip(measured_panels, rival.at(t).T, strict=False):
            panel.plot(t, values, label=name, scaley=False, **style)
