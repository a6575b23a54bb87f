"""Several trajectories of one system, and the one rescaling that they share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from skodesr._compiled import Array


@dataclass(frozen=True)
class Runs:
    """Runs laid end to end. Each has sorted times from zero; blanks are NaN."""

    t: Array  # (points,)
    x: Array  # (points, states)
    bounds: Array  # (runs + 1,): run r is bounds[r]:bounds[r + 1]

    @classmethod
    def join(cls, pairs: Sequence[tuple[Array, Array]]) -> Runs:
        return cls(
            np.concatenate([t - t[0] for t, _ in pairs]),
            np.ascontiguousarray(np.concatenate([x for _, x in pairs])),
            np.cumsum([0, *(len(t) for t, _ in pairs)], dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return ((self.t[part], self.x[part]) for part in self.parts)

    @property
    def n_states(self) -> int:
        return int(self.x.shape[1])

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

    def rescaled(self, scale: Scale) -> Runs:
        return Runs(self.t / scale.time, self.x / scale.states, self.bounds)


@dataclass(frozen=True)
class Scale:
    """The units in which a run lasts about 1 and each state has a root mean square of 1."""

    time: float
    states: Array

    @classmethod
    def of(cls, runs: Runs) -> Scale:
        largest = np.nanmax(np.abs(runs.x), axis=0)
        largest[largest == 0] = 1.0
        spread = np.sqrt(np.nanmean((runs.x / largest) ** 2, axis=0))  # dividing first avoids overflow
        return cls(float(runs.t[runs.bounds[1:] - 1].mean()), largest * np.where(spread > 0, spread, 1.0))
