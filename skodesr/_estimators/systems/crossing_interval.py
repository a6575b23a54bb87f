"""The confidence interval of the time at which a state first reaches a target.

A rising state has reached a target by the time t if its running maximum M(t) = max x(s), s ≤ t, has. So the interval
holds all t at which the band of M holds the target. It is open if the state may never get there. A falling state
has its running minimum instead.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.estimates import threshold_of
from skodesr._estimators.inversion import Band
from skodesr._estimators.systems.forecast import Forecast

_NUDGE = 1e-5  # A finite difference changes a constant by this share of its size.
_SIZE_FLOOR = 1e-3  # The size of a constant near 0 is this share of its standard error, or of its usual size.


def crossing_interval(
    forecast: Forecast, state: int, target: float, time: float, level: float
) -> tuple[float, float]:
    """Return the interval around the `time` of a crossing. The forecast's times must be dense around that."""
    answer = forecast.answer
    region = answer.region
    t = forecast.times
    path = forecast.typical_states()[:, state]
    direction = float(np.sign(target - path[0]))
    records = np.maximum.accumulate(direction * path)
    quantity = _RunningExtreme(forecast, state, direction)

    def extreme_at(at: float) -> float:
        record = float(records[np.searchsorted(t, at, "right") - 1])
        return direction * max(direction * forecast.typical_value(state, at), record)

    def band_at(time_index: int) -> tuple[float, float]:
        quantity.time_index = time_index
        return region.interval(quantity, threshold_of(answer, region, quantity, level))

    limits = np.array([t[0], np.inf])
    return Band(t, extreme_at, band_at, limits).interval(time, target)


class _RunningExtreme:
    """A `Quantity`: the furthest that one state of a forecast has come by its time with the number `time_index`.

    The `direction` is 1 for its maximum, and -1 for its minimum. It is a function of rows that hold the answer's
    unknowns, followed by any typical starts. The path of each row is integrated only once.
    """

    def __init__(self, forecast: Forecast, state: int, direction: float) -> None:
        answer = forecast.answer
        self.forecast = forecast
        self.state = state
        self.direction = direction
        self.time_index = 0
        self.n_unknowns = len(answer.errors)
        self.is_left_to_model = np.isnan(forecast.start)

        best = answer.region.optima[0]
        self.centre = best.values
        self.sizes = np.abs(best.values) + _SIZE_FLOOR * np.linalg.norm(best.root, axis=1)
        # These are the entries of a row that the path depends on. A start is one if it is left to the model.
        self.used = [k for k in range(self.n_unknowns) if self.sizes[k]]
        if answer.optima:
            starts = self.n_unknowns + np.flatnonzero(self.is_left_to_model)
            self.used += [int(k) for k in starts if self.sizes[k] and best.root[k].any()]
        self._linearised_paths: dict[bytes, Array] = {}

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """Return the extreme for each row, and its derivatives by the row's entries."""
        extremes = np.array([self._at_extreme(row) for row in rows])
        return extremes[:, 0], extremes[:, 1:]

    def branches(self, rows: Array) -> Array:
        return np.zeros((len(rows), 0))

    def _at_extreme(self, row: Array) -> Array:
        key = row.tobytes()
        if key not in self._linearised_paths:
            self._linearised_paths[key] = self._linearised_path(row)
        so_far = self._linearised_paths[key][:, : self.time_index + 1]
        return so_far[:, np.argmax(self.direction * so_far[0])]

    def _linearised_path(self, row: Array) -> Array:
        """Return `(1 + entries, times)`: the path, and then its derivatives by each entry of the row."""
        path = self._path(row)
        derivatives = np.zeros((len(row), len(path)))
        for k in self.used:
            nudge = _NUDGE * (abs(row[k]) + _SIZE_FLOOR * self.sizes[k])
            nudged = row.copy()
            nudged[k] += nudge
            derivatives[k] = (self._path(nudged) - path) / nudge
        return np.vstack([path, derivatives])

    def _path(self, row: Array) -> Array:
        n_states = len(self.forecast.start)
        shift = np.zeros(n_states)
        if len(row) > self.n_unknowns:
            starts = slice(self.n_unknowns, self.n_unknowns + n_states)
            shift = np.where(self.is_left_to_model, row[starts] - self.centre[starts], 0.0)
        return self.forecast.states(row[: self.n_unknowns], shift=shift)[:, self.state]
