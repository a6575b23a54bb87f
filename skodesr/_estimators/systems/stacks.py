"""Arrange runs over time in *stacks*: panels above each other that share one time axis."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.lines import Line2D

from skodesr._estimators.plotting import label
from skodesr._estimators.systems.following import FollowedRun
from skodesr._estimators.systems.panels import MOST_LEGEND_ENTRIES, add_figure_legend, is_dense, run_title

FEW_COLUMNS = 6  # Up to so many measured columns stand in one stack.
_MOST_STACKS = 36
_MOST_PANELS = 144
_MOST_SPREAD_STACKS = 60  # This is the limit where each stack holds one column.
_LEAST_COVER = 0.5  # A run shares a time axis only if it covers this share of it.
_FEW_ACROSS = 3  # Up to so many stacks stand in one line, and are large.
_MOST_ACROSS = 6  # At most so many stacks stand side by side, or half as many with long records.
_MINOR_HEIGHT = 0.5  # The panel of a hidden state or an input has this share of a measured state's height.
_ZOOM_WIDTH = 0.55  # A zoom has this share of its full panel's width.
_TITLE_WIDTH = 30  # So many characters fit in a line of a narrow stack's title.
_LEGEND_WIDTH = 45  # So many characters fit in a line of the legend above a stack.


class Row(NamedTuple):
    """The quantity that a panel shows."""

    kind: Literal["measured", "hidden", "input"]
    column: int  # Its place among the integrated states, or among the inputs.
    name: str


class Stack(NamedTuple):
    """What a stack shows."""

    runs: Sequence[int]
    rows: Sequence[Row]
    zoom: tuple[float, float] | None = None  # This stretch of time is enlarged beside the stack.


def sharing_time(
    runs: Sequence[FollowedRun],
    chosen: Sequence[int],
    most: int,
    stands_alone: Callable[[int], bool] = lambda _: False,
) -> list[list[int]]:
    """Return the `chosen` runs in groups of at most `most`, in which none squashes another on a time axis."""
    ranges = np.array([run.t[[0, -1]] for run in runs])
    groups: list[list[int]] = []
    open_groups: list[list[int]] = []
    for k in chosen:
        if stands_alone(k):
            groups.append([k])
            continue
        for group in open_groups:
            members = ranges[[*group, k]]
            lengths = np.ptp(members, axis=1)
            # A run with a single time has no length that could be squashed.
            if (lengths[lengths > 0] >= _LEAST_COVER * np.ptp(members)).all():
                group.append(k)
                break
        else:
            groups.append([k])
            if len(groups) <= _MOST_SPREAD_STACKS:
                open_groups.append(groups[-1])
        open_groups = [group for group in open_groups if len(group) < most]
    return groups


def within_limit(groups: Sequence[list[int]], n_rows: int) -> Sequence[list[int]]:
    """Return as many of the first groups of runs as a figure holds, if each has a stack of `n_rows` panels."""
    return groups[: min(_MOST_STACKS, _MOST_PANELS // n_rows)]


def stacks_by_column(
    runs: Sequence[FollowedRun], rows: Sequence[Row], grouped: Callable[[list[int]], list[list[int]]]
) -> list[Stack]:
    """Return stacks of one measured row each, with only the runs that hold a value of it.

    If there are too many, every row gets its first stack before any gets a second.
    """
    stacks_of_rows = []
    for row in rows:
        measuring = [k for k, run in enumerate(runs) if np.isfinite(run.shown[:, row.column]).any()]
        stacks_of_rows.append([Stack(group, [row]) for group in grouped(measuring)])
    in_turns = [stack for turn in zip_longest(*stacks_of_rows) for stack in turn if stack is not None]
    if not in_turns:
        # No run holds a value, so there is only the model to show.
        first_group = grouped(list(range(len(runs))))[0]
        in_turns = [Stack(first_group, [row]) for row in rows]
    kept = in_turns[:_MOST_SPREAD_STACKS]
    return sorted(kept, key=lambda stack: stack.rows[0].column)


class Grid:
    """A figure with a panel for each row of each stack, and another for its zoom."""

    def __init__(self, stacks: Sequence[Stack], runs: Sequence[FollowedRun], time_name: str) -> None:
        self.stacks = stacks
        self.runs = runs
        self.has_zoom = any(stack.zoom for stack in stacks)
        self.has_long_record = any(is_dense(runs[k]) for stack in stacks for k in stack.runs)
        self.has_shared_stack = any(len(stack.runs) > 1 for stack in stacks)
        self.n_across = self._count_across()
        self.panels: list[list[Any]] = []
        self.zooms: list[list[Any]] = []
        self._add_panels()
        self._label_axes(time_name)

    def colour(self, stack: Stack, k: int) -> str:
        """Return the colour of run `k` in a stack. A run keeps one colour throughout if there are enough."""
        if self.has_shared_stack and len(self.runs) <= MOST_LEGEND_ENTRIES:
            return f"C{k}"
        return f"C{stack.runs.index(k)}"

    def panels_by_row(self) -> dict[Row, list[Any]]:
        """Return the full panels that show each quantity."""
        by_row: dict[Row, list[Any]] = {}
        for stack, stack_panels in zip(self.stacks, self.panels, strict=True):
            for row, panel in zip(stack.rows, stack_panels, strict=True):
                by_row.setdefault(row, []).append(panel)
        return by_row

    def name_runs(self, lines: Sequence[Sequence[Any]], rivals: Sequence[Any] = ()) -> None:
        """Name the runs of each stack, given a line for each. The figure's legend also names the `rivals`."""
        in_legend: dict[int, Any] = {}
        for stack, stack_panels, stack_lines in zip(self.stacks, self.panels, lines, strict=True):
            top = stack_panels[0]
            if len(stack.runs) == 1:
                top.set_title(self._title_of(self.runs[stack.runs[0]]), size=9, parse_math=False)
            elif len(self.runs) <= MOST_LEGEND_ENTRIES:
                in_legend.update(zip(stack.runs, stack_lines, strict=True))
            elif len(stack.runs) <= MOST_LEGEND_ENTRIES:
                _add_legend_above(top, stack_lines)
            else:
                top.set_title(f"{len(stack.runs)} runs", size=9)
        run_lines = [in_legend[k] for k in sorted(in_legend)]
        if not rivals:
            add_figure_legend(self.figure, run_lines)
            return
        # Beside its rivals, the model needs an entry too, unless the entries of the runs show its lines.
        if not self.has_shared_stack:
            data = Line2D([], [], color="black", marker=".", linestyle="", label="data")
            model = Line2D([], [], color="C0", label="model")
            run_lines = [data, model]
        add_figure_legend(self.figure, [*run_lines, *rivals], "probabilities in brackets")

    def _title_of(self, run: FollowedRun) -> str:
        """Return the title of a stack that shows only that run. The only run needs none, unless it has a name."""
        if len(self.runs) == 1 and run.label == 0:
            return ""
        title = run_title(run)
        if self.n_across > 1 and len(title) > _TITLE_WIDTH:
            return title.replace(f": {run.conditions}", f"\n{run.conditions}")
        return title

    def set_title(self, title: str, rows: Sequence[Row]) -> None:
        """Give the figure a title, and say in it what is left out of the runs and of those `rows`."""
        shown_runs = {k for stack in self.stacks for k in stack.runs}
        shown_rows = self.panels_by_row()
        counts = {"runs": (len(shown_runs), len(self.runs))}
        for kind, plural in (("measured", "columns"), ("hidden", "hidden states"), ("input", "inputs")):
            is_shown = [row in shown_rows for row in rows if row.kind == kind]
            counts[plural] = (sum(is_shown), len(is_shown))
        parts = [f"{shown} of {total} {plural}" for plural, (shown, total) in counts.items() if shown < total]
        if len(shown_runs) == len(self.runs) and self._omits_values():
            parts.append("some runs are not shown for every column")
        if parts:
            title += f"\n({', '.join(parts)})"
        self.figure.suptitle(title)

    def _omits_values(self) -> bool:
        """Return whether some run holds values of a column and has no panel for them."""
        drawn = {(k, row.column) for stack in self.stacks for k in stack.runs for row in _measured(stack)}
        for k, run in enumerate(self.runs):
            columns = np.flatnonzero(np.isfinite(run.shown).any(axis=0))
            if any((k, column) not in drawn for column in columns.tolist()):
                return True
        return False

    def _count_across(self) -> int:
        """Return how many stacks stand side by side. Long records need more width."""
        if self.has_long_record:
            return min(math.ceil(len(self.stacks) / _MOST_ACROSS), _MOST_ACROSS // 2)
        if len(self.stacks) <= _FEW_ACROSS:
            return len(self.stacks)
        return min(math.ceil(len(self.stacks) / 2), _MOST_ACROSS)

    def _size(self, heights: Sequence[float], n_blocks: int) -> tuple[float, float]:
        """Return the figure's width and height in inches."""
        panel_height = 1.9
        if self.has_zoom:
            width = 4 + 7.0 * self.n_across
        elif self.has_long_record:
            width = 3 + 5.0 * self.n_across
        elif self.n_across <= _FEW_ACROSS:
            width = 4 + 3.0 * self.n_across
        else:
            width = 1.5 + 2.6 * self.n_across
            panel_height = 1.6
        return width, 0.6 + 0.7 * n_blocks + panel_height * sum(heights)

    def _add_panels(self) -> None:
        """Add the stacks in blocks, each of which is a line of stacks side by side."""
        firsts = range(0, len(self.stacks), self.n_across)
        blocks = [self.stacks[first : first + self.n_across] for first in firsts]
        heights: list[float] = []
        tops = []
        for block in blocks:
            tops.append(len(heights))
            for level in zip_longest(*(stack.rows for stack in block)):
                is_major = any(row and row.kind == "measured" for row in level) or len(heights) == tops[-1]
                heights.append(1.0 if is_major else _MINOR_HEIGHT)

        widths = [1.0, _ZOOM_WIDTH] if self.has_zoom else [1.0]
        self.figure = pyplot.figure(figsize=self._size(heights, len(blocks)), layout="constrained")
        cells = self.figure.add_gridspec(
            len(heights),
            len(widths) * self.n_across,
            height_ratios=heights,
            width_ratios=widths * self.n_across,
        )
        for block, top in zip(blocks, tops, strict=True):
            for place, stack in enumerate(block):
                levels = range(top, top + len(stack.rows))
                left = place * len(widths)
                self.panels.append(self._add_stack([cells[level, left] for level in levels]))
                zoom_cells = [cells[level, left + 1] for level in levels] if stack.zoom else []
                self.zooms.append(self._add_stack(zoom_cells))

    def _add_stack(self, cells: Sequence[Any]) -> list[Any]:
        stack_panels: list[Any] = []
        for cell in cells:
            top = stack_panels[0] if stack_panels else None
            stack_panels.append(self.figure.add_subplot(cell, sharex=top))
        for panel in stack_panels[:-1]:
            panel.tick_params(labelbottom=False)
        return stack_panels

    def _label_axes(self, time_name: str) -> None:
        """Name each quantity unless the panel to its left shows the same, and name time at the bottom."""
        for place, stack in enumerate(self.stacks):
            has_neighbour = place % self.n_across > 0 and not self.has_zoom
            rows_to_left = self.stacks[place - 1].rows if has_neighbour else []
            is_lowest = place + self.n_across >= len(self.stacks)
            for level, (row, panel) in enumerate(zip(stack.rows, self.panels[place], strict=True)):
                is_repeat = row in rows_to_left[level : level + 1]
                is_bottom = is_lowest and level == len(stack.rows) - 1
                label(panel, time_name if is_bottom else "", "" if is_repeat else row.name)
                panel.tick_params(labelleft=not is_repeat, which="both")
            if stack.zoom and is_lowest:
                label(self.zooms[place][-1], time_name, "")


def _measured(stack: Stack) -> list[Row]:
    return [row for row in stack.rows if row.kind == "measured"]


def _add_legend_above(panel: Any, lines: Sequence[Any]) -> None:
    # The sample of a line takes the room of about five characters.
    entry_width = 5 + max(len(line.get_label()) for line in lines)
    legend = panel.legend(
        handles=lines,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(_LEGEND_WIDTH // entry_width, 1),
        fontsize="x-small",
        frameon=False,
        handlelength=1,
        columnspacing=1,
        borderaxespad=0,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
