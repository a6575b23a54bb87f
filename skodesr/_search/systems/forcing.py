"""Waves in time that may drive a system, at the frequencies that its runs show."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.tree import Expr, add, call, constant, mul, variable
from skodesr._search.periodogram import strongest_waves
from skodesr._search.prior import Prior

_LEAST_STEPS = 10  # Fewer steps in time show no wave.
_PHASES = np.arange(4) * np.pi / 4 + 0.1  # A negative coefficient gives the four opposite phases.


def forcing_waves(data: Dataset, points: Array, prior: Prior) -> list[Expr]:
    """Return waves of the last variable, at a few phases for each frequency. There are none unless it is a clock.

    `points` has the smoothed states and the inputs at the data's times, in the shape `(variables, points)`.
    """
    ends = np.flatnonzero(data.gaps > 0)  # Each of these points ends a step in time.
    if not data.u.size or len(ends) < _LEAST_STEPS or data.doses or points.shape[1] != len(data.t):
        return []
    clock = data.u[:, -1]
    speeds = (clock[ends] - clock[ends - 1]) / data.gaps[ends]
    runs_evenly = np.ptp(speeds) < 1e-6 * speeds.mean()
    if not runs_evenly:
        return []

    peaks = strongest_waves(clock[ends], _signals(data, points, ends))
    frequencies = {round(peak.frequency, 6) for peak in peaks}
    op = SIN if "sin" in prior.operators else COS
    time = variable(len(points) - 1)
    waves = []
    for frequency in sorted(frequencies):
        angle = mul(constant(frequency), time)
        waves += [call(op, add(angle, constant(phase))) for phase in _PHASES]
    return waves


def _signals(data: Dataset, points: Array, ends: Array) -> Array:
    """Return the signals in which a forcing may show, with a value for each step.

    They are the measured states, and what a linear function of the states leaves of their rates.
    """
    path = points[: data.n_states].T
    states = np.where(np.isnan(data.x), path, data.x)[:, : data.n_measured]
    before = states[ends - 1]
    after = states[ends]
    middles = (after + before) / 2
    centred = middles - middles.mean(axis=0)

    rates = (after - before) / data.gaps[ends, None]
    design = np.column_stack([np.ones(len(ends)), path[ends]])
    coefficients, *_ = np.linalg.lstsq(design, rates)
    residuals = rates - design @ coefficients
    return np.hstack([centred, residuals]).T
