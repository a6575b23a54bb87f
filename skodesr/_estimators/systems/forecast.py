"""One simulation that a user asks for, checked."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.schedule import Schedule
from skodesr._expressions.tree import System
from skodesr._fitting.integrator import DIVERGED, FINISHED, integrate


class Forecast(NamedTuple):
    start: Array
    times: pd.Index
    inputs: Schedule
    names: list[str]

    @classmethod
    def checked(cls, layout: Layout, x0: Any, t: Iterable[float], inputs: Any, time_name: str) -> "Forecast":
        starts = layout.points(x0, layout.integrated, "x0", time_name)
        if len(starts) != 1 or np.isnan(starts).any():
            raise ValueError(f"x0 must be one number for each of the states {layout.integrated}, not {x0!r}.")
        times = np.asarray(t if isinstance(t, np.ndarray) or not isinstance(t, Iterable) else list(t))
        if times.ndim != 1 or not len(times) or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
            raise ValueError("t must be a sequence of finite numbers, such as numpy.linspace(0, 10, 101).")
        steps = np.diff(times.astype(float))
        if (steps > 0).any() and (steps < 0).any():
            raise ValueError("t must be sorted, since x0 is the state at its first entry.")
        driven = layout.drive(inputs, times.astype(float), time_name)
        return cls(starts[0], pd.Index(times, name=time_name), driven, layout.integrated)

    def run(self, system: System, sizes: Array, rough: bool = False) -> tuple[Array, str | None]:
        """The states, and a warning if they end early. A `rough` run is one of many."""
        times, (rtol, effort) = self.times.to_numpy(), (1e-6, 0.1) if rough else (1e-9, 1.0)
        states, status = integrate(system, self.start, times, sizes, rtol, effort, self.inputs)
        if status == FINISHED:
            return states, None
        last = int(np.isfinite(states[:, 0]).sum()) - 1
        cause = "diverges or leaves the equations' domain" if status == DIVERGED else "needs too many steps"
        return (
            states,
            f"The solution {cause} between times {times[last]:g} and {times[last + 1]:g}; later rows are NaN.",
        )

    def frame(self, states: Array) -> pd.DataFrame:
        return pd.DataFrame(states, self.times, self.names)
