"""Which ODE systems a training draws, and how they are observed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import System, substitute, variable
from skodesr._networks.mio.synthetic import TIMES, draw_system
from skodesr.pretrain._families import Family

Option = TypeVar("Option")
Sequences = list[list[int]]


class Mix(NamedTuple):
    """The defaults are those of the bundled weights."""

    generators: Mapping[str, float] = {"polynomial": 0.2, "trees": 0.4, "processes": 0.4}
    states: Mapping[int, float] = {1: 0.17, 2: 0.38, 3: 0.3, 4: 0.15}
    runs: Sequence[int] = (1, 1, 2, 3, 4, 4, 6)
    noise: float | None = None  # a level gives the paper's times, and its multiplicative noise
    family: Family | None = None

    @classmethod
    def even(
        cls, generators: Sequence[str], states: Sequence[int], runs: Sequence[int], noise: float | None = None
    ) -> "Mix":
        return cls(evenly(generators), evenly(states), runs, noise)

    def draw(
        self, rng: np.random.Generator, write: Callable[[System], Sequences], longest: int
    ) -> tuple[Sequences, Dataset]:
        """The tokens that `write` gives a system with its states in random order, and noisy runs of it."""
        generator, n_states = _pick(self.generators, rng), _pick(self.states, rng)
        n_runs, t = int(rng.choice(self.runs)), self._times(rng)
        member = self.family and self.family.pick(rng)
        while True:
            if member:
                t = t / t[-1] * member.duration
                system, states = member.draw_system(n_runs, t, rng)
            else:
                system, states = draw_system(generator, n_states, n_runs, t, rng)
            order = rng.permutation(len(system))
            renamed = [variable(int(i)) for i in np.argsort(order)]
            sequences = write(tuple(substitute(system[i], renamed) for i in order))
            if max(map(len, sequences)) <= longest:
                return sequences, self._observe(t, states[:, :, order], rng)
            if member:
                raise ValueError(f"{member.place} is too long for the network to write.")

    def _times(self, rng: np.random.Generator) -> Array:
        if self.noise is not None:
            return np.asarray(TIMES - TIMES[0])
        n_points = int(rng.integers(80, 160) if rng.random() < 0.75 else rng.integers(15, 80))
        return np.linspace(0, 9 if rng.random() < 0.5 else rng.uniform(3, 15), n_points)

    def _observe(self, t: Array, states: Array, rng: np.random.Generator) -> Dataset:
        """Add noise of either kind, and sometimes drop points and cut runs short."""
        if self.noise is not None:
            return Dataset.join([(t, x) for x in states * rng.normal(1, self.noise, states.shape)])
        level = 0.0 if rng.random() < 0.1 else rng.uniform(0, 0.08)
        size = states if rng.random() < 0.65 else states.std(axis=(0, 1))
        states = states + level * size * rng.standard_normal(states.shape)
        if rng.random() < 0.7:
            return Dataset.join([(t, x) for x in states])
        pairs, dropped = [], rng.uniform(0, 0.6)
        for x in states:
            kept = (rng.random(len(t)) > dropped) & (t <= t[-1] * rng.uniform(0.6, 1.4))
            kept[[0, 2, 4, 6, 8]] = True
            pairs.append((t[kept], x[kept]))
        return Dataset.join(pairs)


def evenly(options: Sequence[Option]) -> dict[Option, float]:
    return dict.fromkeys(options, 1 / len(set(options)))


def _pick(shares: Mapping[Option, float], rng: np.random.Generator) -> Option:
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]
