"""The infusions and the steady states of runs on a grid. They depend on no model, so thousands of fits share them."""

from functools import cached_property

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.banded import Segments
from skodesr._fitting.grid import Grid
from skodesr._fitting.nodes import Corners, LaidSteps, Nodes

_LEAST_PERIOD_STEPS = 16
_MOST_PERIOD_STEPS = 400


class GridDosing:
    """Each part is worked out when it is first needed."""

    def __init__(self, data: Dataset, grid: Grid) -> None:
        self.data = data
        self.grid = grid
        self._corners: dict[tuple[int, bool], Corners] = {}

    @cached_property
    def nodes(self) -> Nodes:
        grid = self.grid
        return Nodes.of(grid.run_of_segment, grid.times, grid.sizes, grid.inputs)

    @cached_property
    def infused(self) -> list[int]:
        """The inputs that some run gets as an infusion."""
        if self.data.dosing is None:
            return []
        return np.flatnonzero(self.data.dosing[:, 0].any(axis=0)).tolist()

    @cached_property
    def steady_runs(self) -> Array:
        """The numbers of the runs that begin in a steady state."""
        if self.data.dosing is None:
            return np.zeros(0, int)
        return np.flatnonzero([schedule.period is not None for schedule in self.data.schedules])

    def corners(self, k: int, boluses: bool) -> Corners:
        """Return the corners of input `k`. Its doses count only with `boluses`."""
        if (k, boluses) not in self._corners:
            self._corners[k, boluses] = Corners.of(self.data.schedules, k, boluses)
        return self._corners[k, boluses]

    @cached_property
    def with_infusions(self) -> LaidSteps:
        """The steps, with a node wherever an infusion begins or ends."""
        nodes = self.nodes
        no_lags = np.zeros(len(self.data))
        for k in self.infused:
            nodes = nodes.with_course(k, self.corners(k, boluses=False), no_lags, replacing=False)
        return nodes.laid()

    def widened(self, segments: Segments) -> Segments:
        """Return the grid's `segments` on the steps `with_infusions`, where the further nodes have no weight."""
        sizes, inputs, places = self.with_infusions
        _, n_states, n_segments = segments.targets.shape
        own_nodes = places[:, None], np.arange(n_states)[:, None], np.arange(n_segments)
        targets = np.zeros((len(inputs), n_states, n_segments))
        weights = np.zeros(targets.shape)
        targets[own_nodes] = segments.targets
        weights[own_nodes] = segments.weights
        return segments._replace(sizes=sizes, targets=targets, weights=weights, inputs=inputs)

    @cached_property
    def period(self) -> tuple[Nodes, dict[int, Corners]]:
        """One dosing interval of each of the `steady_runs`, and the corners of each dose that is given in it.

        Its steps are like that run's longest.
        """
        schedules = [self.data.schedules[run] for run in self.steady_runs]
        periods = [schedule.period for schedule in schedules if schedule.period is not None]
        lengths = np.array([period.times[-1] for period in periods])
        longest_steps = np.maximum.reduceat(self.grid.sizes.max(axis=0), self.grid.firsts[:-1])
        n_needed = 2 * (lengths / longest_steps[self.steady_runs]).max()
        n_steps = int(np.clip(n_needed, _LEAST_PERIOD_STEPS, _MOST_PERIOD_STEPS))
        times = np.linspace(0, lengths, 1 + n_steps)
        levels = np.tile(np.transpose([period.values[0] for period in periods]), (len(times), 1, 1))
        nodes = Nodes.of(np.arange(len(periods)), times, np.diff(times, axis=0), levels)

        def is_given(k: int) -> bool:
            return any(period.values[:, k].any() or period.doses[:, 1 + k].any() for period in periods)

        return nodes, {k: Corners.of(periods, k, boluses=True) for k in self.data.doses if is_given(k)}

    @cached_property
    def period_with_doses(self) -> LaidSteps:
        """The steps of the `period`, for doses that act on time."""
        nodes, courses = self.period
        no_lags = np.zeros(len(self.steady_runs))
        for k, corners in courses.items():
            nodes = nodes.with_course(k, corners, no_lags, replacing=True)
        return nodes.laid()
