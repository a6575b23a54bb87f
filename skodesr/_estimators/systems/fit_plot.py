"""The plot of measured runs over time, with the model's trajectories, its band for noise, and its rivals."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._estimators.plotting import BEYOND, DENSE, RIVAL_STYLES, limits, plot_values, with_unit
from skodesr._estimators.systems.following import FittedSystem, FollowedRun
from skodesr._estimators.systems.panels import (
    before_running_off,
    input_changes,
    is_dense,
    paler,
    run_title,
    spans_decades,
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
from skodesr._estimators.systems.zoom import NOISY_TURN, SMOOTH_TURN, crowded_stretch

_FEW_RUNS = 5  # Up to so many runs share their panels.
_MOST_HIDDEN = 6  # Further hidden states are not drawn.
_MOST_INPUTS = 4  # A stack shows at most so many inputs.
_CURVE_POINTS = 500  # A curve passes through so many evenly spaced times, besides those of the samples.
_BAND_POINTS = 2000  # A band with more points than twice this is drawn as its outline.
_BAND_DEVIATIONS = 1.96  # A band of so many standard deviations holds 95% of normal noise.
_LEAST_HEIGHT = 0.25  # Panels share a vertical axis only if the runs of each fill this share of it.
_TITLE = "Data and model. The band should hold 95% of the data"


def plot_fit(
    system: FittedSystem,
    runs: Sequence[FollowedRun],
    rivals: Mapping[str, FollowedRun],
    time_name: str,
    units: Mapping[str, str],
) -> Figure:
    """Return a figure with stacks of panels: one for each state, hidden or not, and for each input that changes.

    A few runs over like times share one stack, and otherwise each has its own. If there are many measured columns,
    each column has its own stacks, with the runs that measure it. The `rivals` follow the first run.
    """
    return _FitPlot(system, runs, rivals, units).draw(time_name)


class _Curves(NamedTuple):
    """The model along one run."""

    t: Array
    path: Array  # All states, as (times, states).
    half_widths: Array  # Those of the measured states' bands.
    rivals: Mapping[str, Array]  # The path of each rival.


class _FitPlot:
    def __init__(
        self,
        system: FittedSystem,
        runs: Sequence[FollowedRun],
        rivals: Mapping[str, FollowedRun],
        units: Mapping[str, str],
    ) -> None:
        layout = system.layout
        self.layout = layout
        self.noise = system.noise
        self.runs = runs
        self.rivals = rivals
        self.rival_lines: dict[str, Any] = {}
        self.measured = [Row("measured", k, with_unit(name, units)) for k, name in enumerate(layout.states)]
        self.hidden = [
            Row("hidden", layout.integrated.index(name), f"{with_unit(name, units)}\n(hidden)")
            for name in layout.hidden
        ]
        doses = layout.of_kind("dose")
        inputs = [Row("input", k, with_unit(name, units)) for k, name in enumerate(layout.inputs)]
        self.inputs_of_runs = [
            [row for row in inputs if row.column not in doses and input_changes(run, row.column)]
            for run in runs
        ]
        # Both need an integration, and a run may stand in several stacks or in none.
        self.zoom_of = cache(self._find_zoom)
        self.curves_of = cache(self._compute_curves)

    def draw(self, time_name: str) -> Figure:
        stacks = [self._with_inputs_and_zoom(stack) for stack in self._stacks_of_states()]
        grid = Grid(stacks, self.runs, time_name)
        lines = []
        for stack, stack_panels, zoom_panels in zip(stacks, grid.panels, grid.zooms, strict=True):
            lines.append([self._draw_run(grid, stack, k, stack_panels) for k in stack.runs])
            if stack.zoom:
                self._draw_zoom(grid, stack, stack.zoom, stack_panels, zoom_panels)
        self._fit_vertical_axes(grid)
        grid.name_runs(lines, list(self.rival_lines.values()))
        grid.set_title(_TITLE, [*self.measured, *self.hidden, *self._inputs_of(range(len(self.runs)))])
        return grid.figure

    # What is shown, and where.

    def _stacks_of_states(self) -> list[Stack]:
        every_run = list(range(len(self.runs)))
        hidden = self.hidden[:_MOST_HIDDEN]
        if len(self.measured) > FEW_COLUMNS:
            stacks = stacks_by_column(self.runs, self.measured, self._grouped)
            return stacks + [Stack(stacks[0].runs, [row]) for row in hidden]

        rows = [*self.measured, *hidden]
        if len(self.runs) <= _FEW_RUNS and len(self._grouped(every_run)) == 1:
            return [Stack(every_run, rows)]
        n_inputs = min(max(map(len, self.inputs_of_runs)), _MOST_INPUTS)
        groups = within_limit([[k] for k in every_run], len(rows) + n_inputs)
        return [Stack(group, rows) for group in groups]

    def _grouped(self, chosen: list[int]) -> list[list[int]]:
        """Return those runs in groups that can share panels."""
        return sharing_time(self.runs, chosen, _FEW_RUNS, self._stands_alone)

    def _stands_alone(self, k: int) -> bool:
        """Return whether a run would hide others, as a long driven record or one with crowded swings does."""
        if not is_dense(self.runs[k]):
            return False
        return bool(self.inputs_of_runs[k]) or self.zoom_of(k) is not None

    def _with_inputs_and_zoom(self, stack: Stack) -> Stack:
        inputs = self._inputs_of(stack.runs)[:_MOST_INPUTS]
        return Stack(stack.runs, [*stack.rows, *inputs], self.zoom_of(stack.runs[0]))

    def _inputs_of(self, chosen: Sequence[int]) -> list[Row]:
        """Return the inputs that change within any of those runs."""
        return sorted({row for k in chosen for row in self.inputs_of_runs[k]})

    def _find_zoom(self, k: int) -> tuple[float, float] | None:
        run = self.runs[k]
        if not is_dense(run):
            return None
        rows = np.flatnonzero(np.isfinite(run.shown).any(axis=1))
        t = run.t[rows]
        means = run.at(run.t)[rows, : len(self.measured)]
        inputs = run.inputs.at(t)
        series = [(values, SMOOTH_TURN) for values in means.T]
        series += [(values, NOISY_TURN) for values in run.shown[rows].T]
        series += [(inputs[:, row.column], NOISY_TURN) for row in self.inputs_of_runs[k]]
        return crowded_stretch(t, series)

    # The model's curves.

    def _compute_curves(self, k: int) -> _Curves:
        t = self._curve_times(k)
        path = self.runs[k].at(t)
        for name in self.layout.increases:
            path[t == t[0], self.layout.states.index(name)] = np.nan
        half_widths = _BAND_DEVIATIONS * np.sqrt(self.noise.variance(path[:, : len(self.measured)]))
        rivals = self.rivals if k == 0 else {}
        return _Curves(t, path, half_widths, {name: rival.at(t) for name, rival in rivals.items()})

    def _curve_times(self, k: int) -> Array:
        """Return the times of a run's samples, and enough between them for a smooth curve."""
        run = self.runs[k]
        if self.layout.increases:
            # An increase has a value only from row to row.
            return run.t
        end = self._forecast_end() if k == 0 else run.t[-1]
        times = [run.t, np.linspace(run.t[0], end, _CURVE_POINTS)]
        zoom = self.zoom_of(k)
        if zoom:
            times.append(np.linspace(*zoom, _CURVE_POINTS))
        return np.unique(np.concatenate(times))

    def _forecast_end(self) -> float:
        """Return where the first run's curves end. With rivals they go on beyond its end, where those part.

        They do not if an input changes, since its future is unknown, or if those times belong to another run.
        """
        first, *others = self.runs
        last = float(first.t[-1])
        end = last + BEYOND * float(np.ptp(first.t))
        is_taken = any(run.t[0] < end and run.t[-1] > last for run in others)
        if not self.rivals or self.inputs_of_runs[0] or is_taken:
            return last
        return end

    # Drawing.

    def _draw_run(
        self,
        grid: Grid,
        stack: Stack,
        k: int,
        stack_panels: Sequence[Any],
        stretch: tuple[float, float] | None = None,
    ) -> Any:
        """Draw run `k` in the panels of a stack, or only a `stretch` of it, and return its curve in the top one."""
        run = self.runs[k]
        curves = self.curves_of(k)
        samples = _within(run.t, stretch)
        points = _within(curves.t, stretch)
        t = curves.t[points]
        colour = grid.colour(stack, k)
        dot_colour: Any = colour if grid.has_shared_stack else "black"
        if is_dense(run) and samples.stop - samples.start > DENSE:
            dot_colour = paler(dot_colour)
        is_crowded = stack.zoom and not stretch
        style: dict[str, Any] = {"color": colour, "linewidth": 0.5 if is_crowded else 1.3}
        if np.ptp(t) == 0:
            # A line through a single time would be invisible.
            style |= {"marker": "_", "markersize": 12}

        lines = []
        for row, panel in zip(stack.rows, stack_panels, strict=True):
            column = row.column
            if row.kind == "input":
                # The schedule has two rows at each step of a held input, so a line through it shows the steps.
                corners = _within(run.inputs.times, stretch)
                panel.plot(run.inputs.times[corners], run.inputs.values[corners, column], **style)
                continue
            means = curves.path[points, column]
            if row.kind == "hidden":
                lines += panel.plot(t, means, linestyle="--", label=run_title(run), **style)
                continue
            values = run.shown[samples, column]
            plot_values(panel, run.t[samples], values, run.sides[samples, column], color=dot_colour)
            _draw_band(panel, t, means, curves.half_widths[points, column], colour)
            lines += panel.plot(t, means, linestyle="-", label=run_title(run), zorder=2.2, **style)
            for (name, path), rival_style in zip(curves.rivals.items(), RIVAL_STYLES, strict=False):
                rival_means = path[points, column]
                (self.rival_lines[name],) = panel.plot(t, rival_means, label=name, zorder=2.1, **rival_style)
        return lines[0]

    def _draw_zoom(
        self,
        grid: Grid,
        stack: Stack,
        stretch: tuple[float, float],
        stack_panels: Sequence[Any],
        zoom_panels: Sequence[Any],
    ) -> None:
        (k,) = stack.runs
        self._draw_run(grid, stack, k, zoom_panels, stretch)
        for row, panel, zoom_panel in zip(stack.rows, stack_panels, zoom_panels, strict=True):
            # The edges keep a stretch visible that is narrower than a pixel.
            panel.axvspan(*stretch, facecolor=("C1", 0.25), edgecolor="C1", linewidth=0.8, zorder=3)
            self._fit_vertical_axis(row, [k], [zoom_panel], stretch)
        zoom_panels[0].set_xlim(stretch)
        zoom_panels[0].locator_params(axis="x", nbins=5)
        zoom_panels[0].set_title("the marked stretch", size=9, color="C1")

    def _fit_vertical_axes(self, grid: Grid) -> None:
        """Give each quantity the same axis in all its full panels, unless that would flatten the runs of one."""
        for row, row_panels in grid.panels_by_row().items():
            stacks = [stack for stack in grid.stacks if row in stack.rows]
            shown = {k for stack in stacks for k in stack.runs}
            self._fit_vertical_axis(row, sorted(shown), row_panels)
            if row.kind != "measured" or len(stacks) == 1 or row_panels[0].get_yscale() == "log":
                continue
            height = float(np.ptp(row_panels[0].get_ylim()))
            if any(self._is_flattened(row, stack, height) for stack in stacks):
                for stack, panel in zip(stacks, row_panels, strict=True):
                    panel.set_ylim(self._linear_ends(row, stack.runs))
                    panel.tick_params(labelleft=True)

    def _is_flattened(self, row: Row, stack: Stack, height: float) -> bool:
        """Return whether an axis of that height would hide a course that stands out from the noise."""
        if np.ptp(self._linear_ends(row, stack.runs)) >= _LEAST_HEIGHT * height:
            return False
        for k in stack.runs:
            curves = self.curves_of(k)
            if np.ptp(curves.path[:, row.column]) > 2 * curves.half_widths[:, row.column].max():
                return True
        return False

    def _linear_ends(
        self, row: Row, chosen: Sequence[int], stretch: tuple[float, float] | None = None
    ) -> tuple[float, float]:
        """Return the ends of a linear axis for those runs."""
        extents = [self._extent(row, k, stretch) for k in chosen]
        needed, wanted = zip(*extents, strict=True)
        return limits(np.concatenate(needed), np.concatenate(wanted))

    def _fit_vertical_axis(
        self,
        row: Row,
        chosen: Sequence[int],
        row_panels: Sequence[Any],
        stretch: tuple[float, float] | None = None,
    ) -> None:
        if row.kind == "measured":
            data = np.concatenate([self._data(k, row.column, stretch) for k in chosen])
            if spans_decades(data):
                for panel in row_panels:
                    panel.set_ylim(0.5 * np.nanmin(data), 2 * np.nanmax(data))
                    panel.set_yscale("log")
                return
        ends = self._linear_ends(row, chosen, stretch)
        for panel in row_panels:
            panel.set_ylim(ends)

    def _data(self, k: int, column: int, stretch: tuple[float, float] | None) -> Array:
        run = self.runs[k]
        return run.shown[_within(run.t, stretch), column]

    def _extent(self, row: Row, k: int, stretch: tuple[float, float] | None) -> tuple[Array, Array]:
        """Return the values of run `k` that a row's axis must show, and those that it shows if they lie near."""
        run = self.runs[k]
        if row.kind == "input":
            values = run.inputs.values[_within(run.inputs.times, stretch), row.column]
            return values, values
        curves = self.curves_of(k)
        points = _within(curves.t, stretch)
        path = curves.path[points]
        means = path[:, row.column]
        if row.kind == "measured":
            data = self._data(k, row.column, stretch)
            half_widths = curves.half_widths[points, row.column]
            if np.isfinite(data).any():
                return data, np.append(means - half_widths, means + half_widths)
        without_forecast = path[curves.t[points] <= run.t[-1]]
        return before_running_off(without_forecast, run.shown)[:, row.column], means


def _within(t: Array, stretch: tuple[float, float] | None) -> slice:
    """Return the places of the sorted times that lie in the stretch, which are all if there is none."""
    if stretch is None:
        return slice(0, len(t))
    return slice(np.searchsorted(t, stretch[0], "left"), np.searchsorted(t, stretch[1], "right"))


def _draw_band(panel: Any, t: Array, means: Array, half_widths: Array, colour: str) -> None:
    lower = means - half_widths
    upper = means + half_widths
    if np.ptp(t) == 0:
        panel.vlines(t, lower, upper, color=colour, alpha=0.15, linewidth=8)
        return
    if len(t) > 2 * _BAND_POINTS:
        # Matplotlib thins out the points of a line, but it is slow to fill a polygon with so many.
        firsts = np.unique(np.searchsorted(t, np.linspace(t[0], t[-1], _BAND_POINTS)))
        lasts = np.append(firsts[1:], len(t)) - 1
        t = t[np.column_stack([firsts, lasts]).ravel()]
        lower = np.repeat(np.fmin.reduceat(lower, firsts), 2)
        upper = np.repeat(np.fmax.reduceat(upper, firsts), 2)
    panel.fill_between(t, lower, upper, color=colour, alpha=0.15, linewidth=0)
