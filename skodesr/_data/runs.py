"""Several trajectories of one system, and the one rescaling that they share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from skodesr._compiled import Array

Pairs = Sequence[tuple[Array, Array]]


@dataclass(frozen=True)
class Runs:
    """Runs laid end to end. Each has sorted times from zero; blanks are NaN.

    In a second-order system the measured states are followed by their velocities, which are all blank.
    Equations number their variables with the states first, and then the inputs.
    """

    t: Array  # (points,)
    x: Array  # (points, states)
    bounds: Array  # (runs + 1,): run r is bounds[r]:bounds[r + 1]
    u: Array  # (points, inputs), without blanks
    gearing: Array  # (velocities,): a state's derivative is this times its velocity

    @classmethod
    def join(cls, pairs: Pairs, n_inputs: int = 0, order: int = 1) -> Runs:
        """From sorted times and columns, of which the last `n_inputs` are inputs."""
        x, u = np.hsplit(np.concatenate([x for _, x in pairs]), [pairs[0][1].shape[1] - n_inputs])
        return cls(
            np.concatenate([t - t[0] for t, _ in pairs]),
            np.ascontiguousarray(np.hstack([x, np.full_like(x, np.nan)]) if order == 2 else x),
            np.cumsum([0, *(len(t) for t, _ in pairs)], dtype=np.int64),
            np.ascontiguousarray(u),
            np.ones(x.shape[1] * (order - 1)),
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return ((self.t[part], self.x[part]) for part in self.parts)

    @property
    def n_states(self) -> int:
        return int(self.x.shape[1])

    @property
    def measured(self) -> Array:
        """The states without the velocities."""
        return self.x[:, : self.n_states - len(self.gearing)]

    @property
    def variables(self) -> Array:
        """States and inputs, as `(variables, points)`."""
        return np.ascontiguousarray(np.hstack([self.x, self.u]).T)

    @cached_property
    def parts(self) -> list[slice]:
        return [slice(a, b) for a, b in pairwise(self.bounds.tolist())]

    @cached_property
    def step(self) -> float:
        """The typical time between two observations."""
        gaps = np.diff(self.t)
        gaps = gaps[gaps > 0]
        return float(max(np.median(gaps), 0.5 * gaps.mean()))

    @cached_property
    def steps(self) -> Array:
        """The time since the previous point of the same run, in typical steps."""
        return np.maximum(np.diff(self.t, prepend=0.0), 0.0) / self.step

    def with_states(self, x: Array) -> Runs:
        return replace(self, x=np.ascontiguousarray(x))

    def rescaled(self, scale: Scale) -> Runs:
        (states, inputs), k = np.split(scale.units, [self.n_states]), len(self.gearing)
        gearing = self.gearing * scale.time * states[k : 2 * k] / states[:k]
        return Runs(self.t / scale.time, self.x / states, self.bounds, self.u / inputs, gearing)


@dataclass(frozen=True)
class Scale:
    """The units in which a run lasts about 1 and each variable has a root mean square of 1."""

    time: float
    units: Array  # (variables,)

    @classmethod
    def of(cls, runs: Runs) -> Scale:
        """A velocity is not measured, so it gets its state's unit per unit of time."""
        time, values = float(runs.t[runs.bounds[1:] - 1].mean()), np.hstack([runs.measured, runs.u])
        largest = np.nanmax(np.abs(values), axis=0)
        largest[largest == 0] = 1.0
        spread = np.sqrt(np.nanmean((values / largest) ** 2, axis=0))  # dividing first avoids overflow
        units, k = largest * np.where(spread > 0, spread, 1.0), len(runs.gearing)
        return cls(time, np.concatenate([units[:k], units[:k] / time, units[k:]]))
