"""Measured runs against a model's trajectories."""

from collections.abc import Sequence

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from skodesr._expressions.tree import System
from skodesr._fitting.following import Follower


def plot_runs(system: System, followers: Sequence[Follower], names: Sequence[str], time_name: str) -> Figure:
    """One panel per state, and one colour per run."""
    size = (7, 1.0 + 1.9 * len(names))
    figure, panels = pyplot.subplots(
        len(names), 1, sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    for k, follower in enumerate(followers):
        t = np.linspace(follower.t[0], follower.t[-1], 500)
        for panel, measured, model in zip(
            panels[:, 0], follower.x.T, follower.trajectory(system, t).T, strict=True
        ):
            panel.plot(follower.t, measured, ".", color=f"C{k}", markersize=4, alpha=0.6)
            panel.plot(t, model, color=f"C{k}", linewidth=1.3, label=f"run {k}")
    for panel, name in zip(panels[:, 0], names, strict=True):
        panel.set_ylabel(name, parse_math=False)
    panels[-1, 0].set_xlabel(time_name, parse_math=False)
    panels[0, 0].set_title("Measurements (dots) and model (lines)")
    if 1 < len(followers) <= 10:
        figure.legend(
            handles=panels[0, 0].get_legend_handles_labels()[0], loc="outside right upper", frameon=False
        )
    return figure
