"""Waves in time that may drive a system, at the frequencies that its runs show."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.tree import Expr, add, call, constant, mul, variable
from skodesr._search.periodogram import strongest_waves
from skodesr._search.prior import Prior


def forcing_waves(data: Dataset, points: Array, prior: Prior) -> list[Expr]:
    """None unless the last variable is a clock. A wave shows in a state, or in what a line leaves of its rate."""
    steps = np.flatnonzero(data.gaps > 0)
    if not data.u.size or len(steps) < 10 or data.doses or points.shape[1] != len(data.t):
        return []
    path = points[: data.n_states].T
    clock, x = data.u[:, -1], np.where(np.isnan(data.x), path, data.x)[:, : data.n_measured]
    speeds = (clock[steps] - clock[steps - 1]) / data.gaps[steps]
    if not np.ptp(speeds) < 1e-6 * speeds.mean():
        return []
    middles, rates = (x[steps] + x[steps - 1]) / 2, (x[steps] - x[steps - 1]) / data.gaps[steps, None]
    lines = np.column_stack([np.ones(len(steps)), path[steps]])
    signals = np.hstack([middles - middles.mean(axis=0), rates - lines @ np.linalg.lstsq(lines, rates)[0]])
    frequencies = {round(peak[2], 6) for peak in strongest_waves(clock[steps], signals.T)}
    op, time = SIN if "sin" in prior.operators else COS, variable(len(points) - 1)
    return [
        call(op, add(mul(constant(frequency), time), constant(phase)))
        for frequency in sorted(frequencies)
        for phase in np.arange(4) * np.pi / 4 + 0.1
    ]
