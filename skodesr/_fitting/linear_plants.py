"""The linear plant of a given order that best simulates a record. It is where the search for a machine begins.

A plant with the poles p_i answers an input u by a sum of *modes* m_i' = p_i m_i + u. Once the poles are chosen, their
weights, an offset and the start of each run follow by linear least squares. So only the poles are searched for, among
random ones and then by descent (variable projection, on the output error).

Without zeros, the weights are b r_i, with the residues r_i = 1 / Π_j≠i (p_i - p_j). With zeros they are free, and the
input then enters the k-th derivative of the output with the Markov parameter Σ_i weight_i p_i^k.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset

_DRAWS_PER_POLE = 25
_DESCENTS = 2
_MOST_EVALUATIONS = 15
_SLOWEST = 0.1  # No pole is slower than this over the length of a run.
_DAMPING = (0.003, 30.0)  # These are the least and the greatest damping ratio of a pair of poles.
_USUAL_DAMPING = (0.03, 3.0)
# A lag is at least the first over the fastest pole, and at most the second over the slowest.
_LAGS = (0.3, 0.01)


class Record(NamedTuple):
    """One run at even steps."""

    step: float
    y: Array  # The output, which may have blanks.
    u: Array  # Each driver's mean over the step before each point, as (drivers, points).

    def delayed(self, lag: float) -> "Record":
        if not lag:
            return self
        points = np.arange(len(self.y))
        return self._replace(u=np.array([np.interp(points - lag / self.step, points, one) for one in self.u]))


class LinearPlant(NamedTuple):
    """The plant x⁽ⁿ⁾ + Σ a_k x⁽ᵏ⁾ = Σ gains·u + offset. With zeros, each derivative has gains of its own."""

    poles: Array
    gains: Array  # (order, drivers), of which the last row belongs to the highest derivative.
    offset: float
    unexplained: float  # The share of the output's variance that it leaves.
    lag: float = 0.0  # The inputs act so much later.

    @property
    def coefficients(self) -> Array:
        """The a_k, from a_0 up."""
        return np.asarray(np.poly(self.poles).real[:0:-1])


def records_of(data: Dataset, drivers: Sequence[int]) -> list[Record]:
    """Return the first measured column of each run, and those inputs."""
    records = []
    for part, schedule in zip(data.parts, data.schedules, strict=True):
        t = data.t[part]
        y = data.x[part, 0]
        is_seen = np.isfinite(y)
        grid = np.linspace(0, t[-1], max(len(np.unique(t)), 2))
        step = float(grid[1])
        values = np.interp(grid, t[is_seen], y[is_seen], left=np.nan, right=np.nan)
        records.append(Record(step, values, schedule.at(grid - step / 2)[:, drivers].T))
    return records


def identified(
    records: Sequence[Record],
    order: int,
    rng: np.random.Generator,
    has_zeros: bool = False,
    curve: Callable[[Array], Array] | None = None,
    has_lag: bool = False,
) -> LinearPlant:
    """Return the best plant of that order. If its output passes a `curve`, it has no zeros and begins at rest."""
    fastest = np.pi / min(record.step for record in records)
    slowest = _SLOWEST / max(record.step * len(record.y) for record in records)
    # The logarithms of the frequencies come first, and then those of the pairs' damping ratios and of any lag.
    n_pairs = order // 2
    frequencies = [(slowest, fastest)] * (order - n_pairs)
    lags = [(_LAGS[0] / fastest, _LAGS[1] / slowest)] * has_lag
    bounds = np.log([*frequencies, *[_DAMPING] * n_pairs, *lags]).T
    usual_frequencies = [(10 * slowest, fastest / 2)] * (order - n_pairs)
    usual = np.log([*usual_frequencies, *[_USUAL_DAMPING] * n_pairs, *lags]).T

    def projected(shape: Array) -> tuple[LinearPlant, Array]:
        lag = float(np.exp(shape[order:]).sum())
        late = [record.delayed(lag) for record in records]
        plant, residuals = _projected(late, _poles(shape[:order], n_pairs), has_zeros, curve)
        return plant._replace(lag=lag), residuals

    def residuals(shape: Array) -> Array:
        return projected(shape)[1]

    low, high = np.sort(usual, axis=0)
    draws = rng.uniform(low, high, (_DRAWS_PER_POLE * len(low), len(low))).clip(*bounds)
    errors = [np.linalg.norm(residuals(draw)) for draw in draws]
    descents = [
        least_squares(
            residuals, draws[k], bounds=bounds, diff_step=1e-5, ftol=1e-3, max_nfev=_MOST_EVALUATIONS
        )
        for k in np.argsort(errors)[:_DESCENTS]
    ]
    best = min(descents, key=lambda descent: descent.cost)
    return projected(best.x)[0]


def _poles(shape: Array, n_pairs: int) -> Array:
    frequencies, dampings = np.split(np.exp(shape), [len(shape) - n_pairs])
    # A slight imaginary part keeps a double pole's residues finite.
    spreads = np.sqrt(dampings**2 - 1 + 1e-8j)
    of_pairs = frequencies[:n_pairs] * np.array([-dampings + spreads, -dampings - spreads])
    return np.append(of_pairs, -frequencies[n_pairs:])


def _projected(
    records: Sequence[Record], poles: Array, has_zeros: bool, curve: Callable[[Array], Array] | None
) -> tuple[LinearPlant, Array]:
    """Return the best plant with those poles, and its residuals as shares of the output's spread."""
    order = len(poles)
    residues = 1 / (
        poles[:, None] - poles + np.eye(order) + 1e-9 * np.abs(poles)[:, None] * np.tri(order, k=-1)
    ).prod(axis=1)
    # Row k weighs the modes so that the input enters the k-th derivative alone.
    weights = (
        np.linalg.inv(np.vander(poles / abs(poles).max(), increasing=True))
        * abs(poles).max() ** -np.arange(order)[:, None]
        if has_zeros
        else residues[None]
    )

    from scipy.signal import lfilter  # It is slow to import, and few fits need it.

    blocks = []
    for run, record in enumerate(records):
        decays = np.exp(poles * record.step)
        modes = np.array(
            [lfilter([(d - 1) / p], [1, -d], record.u) for p, d in zip(poles, decays, strict=True)]
        )
        forced = np.tensordot(weights, modes, 1).real.reshape(-1, len(record.y))
        if curve is not None:
            blocks.append(curve(forced[:1]))
            continue
        free = np.zeros((len(records), order, len(record.y)))
        powers = np.exp(poles[:, None] * record.step * np.arange(len(record.y)))
        free[run] = powers.real + powers.imag
        blocks.append(np.vstack([forced, np.ones(len(record.y)), free.reshape(-1, len(record.y))]))

    y = np.concatenate([record.y for record in records])
    is_seen = np.isfinite(y)
    design = np.nan_to_num(np.hstack(blocks)[:, is_seen])
    lengths = np.linalg.norm(design, axis=1) + 1e-300
    design /= lengths[:, None]
    scaled = np.linalg.solve(design @ design.T + 1e-12 * np.eye(len(design)), design @ y[is_seen])
    residuals = (y[is_seen] - scaled @ design) / (np.std(y[is_seen]) * np.sqrt(is_seen.sum()) + 1e-300)

    values = scaled / lengths
    gains = np.zeros((order, len(records[0].u)))
    offset = 0.0
    if curve is None:
        n_gains = len(weights) * gains.shape[1]
        gains[-len(weights) :] = values[:n_gains].reshape(len(weights), -1)
        offset = float(values[n_gains] * np.prod(-poles).real)
    else:
        gains[-1, 0] = values[0]
    return LinearPlant(poles, gains, offset, float(residuals @ residuals)), residuals
