"""Measured runs against a model's trajectories."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Findings
from skodesr._estimators.plotting import BEYOND, DOTS, RIVAL_STYLES, label, panels, plot_values, residuals_of
from skodesr._estimators.systems.runs import Followed
from skodesr._fitting.noise import Noise

_FEW_RUNS, _MOST_RUNS = 5, 36  # that share a panel, and that get their own
_DECADES = 2.0  # from which on an axis is logarithmic


def plot_runs(
    runs: Sequence[Followed], layout: Layout, time: str, noise: Noise, rivals: Mapping[str, Followed]
) -> Figure:
    """A row of panels for each state, hidden ones too, and for each input that changes within a run.

    A few runs share those panels. Many get a column each, in blocks. The `rivals` follow the first run, and go on
    beyond its end, where they part.
    """
    m, shown = len(layout.states), runs[:_MOST_RUNS]
    hidden = [layout.integrated.index(name) for name in layout.hidden]
    inputs = [
        k
        for k in range(len(layout.inputs))
        if any(np.ptp(run.inputs.values[:, k]) or run.inputs.doses[:, 1 + k].any() for run in shown)
    ]
    names = [
        *layout.states,
        *(f"{name} (hidden)" for name in layout.hidden),
        *(layout.inputs[k] for k in inputs),
    ]
    apart = len(runs) > _FEW_RUNS
    columns = min(-(-len(shown) // 2), 6) if apart else 1
    blocks, heights = -(-len(shown) // columns) if apart else 1, [1.0] * m + [0.5] * (len(names) - m)
    size = (
        (1 + 2.2 * columns, 0.8 + blocks * (0.4 + 1.6 * sum(heights)))
        if apart
        else (7, 1 + 1.9 * sum(heights))
    )
    figure, axes = panels(blocks * len(names), columns, size, sharex=True, height_ratios=heights * blocks)
    grid = (
        np.reshape(np.array(axes, object), (blocks, len(names), columns))
        .transpose(0, 2, 1)
        .reshape(-1, len(names))
    )
    for k, run in enumerate(shown):
        own, colour = grid[k * apart], "C0" if apart else f"C{k}"
        end = run.t[-1] + BEYOND * np.ptp(run.t) * bool(rivals and not k)
        t = np.union1d(np.linspace(run.t[0], end, 500), run.t if len(run.t) < 500 else [])
        t = run.t if layout.increases else t  # which have a value only from row to row
        path = run.at(t)
        for name in layout.increases:
            path[t == t[0], layout.states.index(name)] = np.nan
        reach = 1.96 * np.sqrt(noise.variance(path[:, :m]))
        for i, panel in zip([*range(m), *hidden], own, strict=False):
            if i < m:
                plot_values(
                    panel, run.t, run.shown[:, i], run.sides[:, i], color="black" if apart else colour
                )
                panel.fill_between(
                    t,
                    path[:, i] - reach[:, i],
                    path[:, i] + reach[:, i],
                    color=colour,
                    alpha=0.15,
                    linewidth=0,
                )
            panel.plot(
                t, path[:, i], "-" if i < m else "--", color=colour, linewidth=1.3, label=f"run {run.label}"
            )
        for (name, rival), style in zip(rivals.items() if not k else (), RIVAL_STYLES, strict=False):
            for panel, values in zip(own[:m], rival.at(t).T, strict=False):
                panel.plot(t, values, label=name, scaley=False, **style)
        for j, panel in zip(inputs, own[m + len(hidden) :], strict=True):
            if j in layout.of_kind("dose"):
                panel.vlines(run.inputs.doses[:, 0], 0, run.inputs.doses[:, 1 + j], color=colour)
            else:
                panel.plot(run.inputs.times, run.inputs.values[:, j], color=colour, linewidth=1)
        if apart:
            own[0].set_title(f"run {run.label}", size=9, parse_math=False)
    used = grid[: len(shown) if apart else 1]
    for i, (name, row) in enumerate(zip(names, used.T, strict=True)):
        values = np.concatenate([run.shown[:, i] for run in shown]) if i < m else np.zeros(1)
        limits = [panel.get_ylim() for panel in row]
        for k, panel in enumerate(row):
            if _spans_decades(values):
                panel.set(yscale="log", ylim=(0.5 * np.nanmin(values), 2 * np.nanmax(values)))
            else:
                panel.set_ylim(np.min(limits), np.max(limits))
            lowest = i == len(names) - 1 and k + columns >= len(row)
            label(panel, time * lowest, "" if k % columns else name)
            panel.tick_params(labelleft=not k % columns, labelbottom=lowest)
    for panel in grid[len(used) :].ravel():
        panel.set_visible(False)
    some = f" (the first {len(shown)} of {len(runs)} runs)" * (len(shown) < len(runs))
    (figure.suptitle if apart else axes[0].set_title)(
        f"Measurements, model, and its 95% band for noise{some}"
    )
    return figure if apart else _with_legend(figure, axes[0])


def _spans_decades(values: Array) -> bool:
    """Whether values are positive, and most of them would be squeezed together on a linear axis."""
    seen = values[np.isfinite(values)]
    return bool(len(seen) and seen.min() > 0 and np.log10(seen.max() / np.quantile(seen, 0.1)) > _DECADES)


def plot_residuals(runs: Sequence[Followed], names: Sequence[str], time: str, findings: Findings) -> Figure:
    figure, axes = panels(len(names), 1, (7, 1.0 + 1.9 * len(names)), sharex=True)
    means = [run.at(run.t) for run in runs]
    for i, (panel, name) in enumerate(zip(axes, names, strict=True)):
        for k, run in enumerate(runs):
            residuals, unit = residuals_of(run.shown[:, i], means[k][:, i], findings, i)
            plot_values(panel, run.t, residuals, run.sides[:, i], color=f"C{k}", label=f"run {run.label}")
        panel.axhline(0, color="black", linewidth=0.8)
        label(panel, time if panel is axes[-1] else "", name + unit.replace(" (", "\n("))
    axes[0].set_title("Measured minus model. A pattern means that something is missing")
    return _with_legend(figure, axes[0])


def plot_observed(runs: Sequence[Followed], names: Sequence[str]) -> Figure:
    rows, columns = -(-len(names) // 3), min(len(names), 3)
    figure, axes = panels(rows, columns, (2 + 3.8 * columns, 0.6 + 3.8 * rows))
    for k, run in enumerate(runs):
        for panel, predicted, observed, sides in zip(
            axes, run.at(run.t).T, run.shown.T, run.sides.T, strict=False
        ):
            plot_values(panel, predicted, observed, sides, color=f"C{k}", label=f"run {run.label}")
    for i, (panel, name) in enumerate(zip(axes, names, strict=False)):
        if _spans_decades(np.concatenate([run.x[:, i] for run in runs])):
            panel.set(xscale="log", yscale="log")
        ends = panel.get_ylim()
        panel.plot(ends, ends, color="black", linewidth=0.8, scaley=False)
        label(panel, f"{name}, predicted", f"{name}, observed")
    for panel in axes[len(names) :]:
        panel.set_visible(False)
    figure.suptitle("Observed against predicted")
    return _with_legend(figure, axes[0])


def _with_legend(figure: Figure, panel: Any) -> Figure:
    if 1 < len(handles := panel.get_legend_handles_labels()[0]) <= 10:
        for text in figure.legend(handles=handles, loc="outside right center", frameon=False).get_texts():
            text.set_parse_math(False)
    return figure


def plot_phase(runs: Sequence[Followed], names: Sequence[str], rates: Any) -> Figure:
    """Each pair of the first four `names`, or a lone state against its rate. `rates` maps states and inputs."""
    pairs = list(combinations(range(min(len(names), 4)), 2)) or [(0, 1)]
    rows, columns = -(-len(pairs) // 3), min(len(pairs), 3)
    figure, axes = panels(rows, columns, (2 + 3.8 * columns, 0.6 + 3.8 * rows))
    for k, run in enumerate(runs):
        t = np.linspace(run.t[0], run.t[-1], 1000)
        path, measured = run.at(t), run.x
        if len(names) == 1:
            path = np.column_stack([path, rates(np.hstack([path, run.inputs.at(t)]).T).T])
        for panel, (i, j) in zip(axes, pairs, strict=True):
            panel.plot(path[:, i], path[:, j], color=f"C{k}", linewidth=1.3, label=f"run {run.label}")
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
