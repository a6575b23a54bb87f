"""Accuracy against the number of runs, and against time."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.methods import NAMES
from benchmarks.report import RATES, SETTINGS, summarise
from skodesr._data.files import write_figure


def _draw(panel: Any, rows: pd.DataFrame, x: str, rate: str, nudge: float = 0) -> None:
    """Each method keeps its colour in every plot. `nudge` sets the error bars of methods apart."""
    for k, (method, line) in enumerate(rows.sort_values(x).groupby("method")):
        errors = [(line[rate] - line[f"{rate}_low"]).abs(), (line[f"{rate}_high"] - line[rate]).abs()]
        index, shift = NAMES.index(method), nudge * (k - rows["method"].nunique() / 2)
        style = {
            "color": f"C{index % 10}",
            "marker": "o" if method.startswith("skodesr") else "s^"[index // 10],
        }
        panel.errorbar(
            line[x] + shift, line[rate], errors, elinewidth=0.5, markersize=5, label=method, **style
        )
    panel.set_ylim(-3, 103)
    panel.grid(alpha=0.25)


def _finish(figure: Figure, path: Path) -> Path:
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    labels = sorted(entries, key=NAMES.index)
    figure.legend([entries[label] for label in labels], labels, loc="outside right center", frameon=False)
    write_figure(path, figure, dpi=110)
    return path


def against_runs(results: pd.DataFrame, rate: str, path: Path) -> Path:
    """As in the MIO paper: a row for each number of states, and a column for each noise and share dropped."""
    table = summarise(results, ["width", "noise", "drop", "runs", "method"])
    rows, columns = table.groupby("width").ngroup(), table.groupby(["noise", "drop"]).ngroup()
    shape = (rows.max() + 1, columns.max() + 1)
    figure = Figure((2.5 + 3.3 * shape[1], 0.6 + 2.7 * shape[0]), layout="constrained")
    panels = figure.subplots(*shape, sharex=True, sharey=True, squeeze=False)
    for place, part in table.groupby([rows, columns]):
        _draw(panels[place], part, "runs", rate, nudge=0.03)
        width, noise, drop = part[["width", "noise", "drop"]].iloc[0]
        title = f"{width:g} state{'s' * int(width > 1)}, {noise:.0%} noise" + f", {drop:.0%} dropped" * int(
            drop > 0
        )
        panels[place].set(title=title, xticks=sorted(table["runs"].unique()))
    figure.supxlabel("Runs")
    figure.supylabel(f"{rate.capitalize()} (%)")
    return _finish(figure, path)


def against_time(results: pd.DataFrame, path: Path) -> Path:
    """A panel for each suite. Its settings are pooled."""
    groups = results.groupby(["task", "suite"], sort=False)
    figure = Figure((2.5 + 3.8 * len(groups), 3.6), layout="constrained")
    for panel, ((task, suite), rows) in zip(
        figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True
    ):
        rate = RATES[task][0]
        _draw(panel, summarise(rows, ["method"]), "seconds", rate)
        panel.set(xscale="log", xlabel="Median seconds per fit", ylabel=f"{rate.capitalize()} (%)")
        fixed = [f"{key} {rows[key].iloc[0]:g}" for key in SETTINGS[task][1:3] if rows[key].nunique() == 1]
        panel.set_title(", ".join([suite, *fixed]), parse_math=False)
    return _finish(figure, path)


def draw_all(results: pd.DataFrame, folder: Path) -> list[Path]:
    paths = [against_time(results, folder / "time.png")] if (results["status"] == "ok").any() else []
    systems = results[results["task"] == "systems"]
    if systems["runs"].nunique() > 1:
        paths += [against_runs(systems, rate, folder / f"{rate}.png") for rate in RATES["systems"][:2]]
    return paths
