"""Which ODE systems a training draws, and how they are observed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import System, constant, constants_of, substitute, variable, with_constants
from skodesr._fitting.integrator import integrate
from skodesr._networks.mio.synthetic import AMPLITUDE_LIMIT, TIMES, draw_system
from skodesr.pretrain._families import Family

Option = TypeVar("Option")
Sequences = list[list[int]]
_HARDSHIPS = {"few points": 0.8, "runs differ": 0.1, "unseen state": 0.1}


class Mix(NamedTuple):
    """A share of the examples may be `hard`: where the sparse regressions that the network reads are weak."""

    generators: Mapping[str, float] = {"polynomial": 0.2, "trees": 0.4, "processes": 0.4}
    states: Mapping[int, float] = {1: 0.17, 2: 0.38, 3: 0.3, 4: 0.15}
    runs: Sequence[int] = (1, 1, 2, 3, 4, 4, 6)
    noise: float | None = None  # a level gives the paper's times, and its multiplicative noise
    family: Family | None = None
    hard: float = 0.0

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
        hardship = _pick(_HARDSHIPS, rng) if self.hard and not member and rng.random() < self.hard else None
        if hardship == "few points":
            t = np.linspace(0, t[-1] * rng.uniform(0.6, 1.5), rng.integers(9, 15))
        while True:
            if member:
                t = t / t[-1] * member.duration
                system, states = member.draw_system(n_runs, t, rng)
            else:
                system, states = draw_system(
                    generator, n_states + (hardship == "unseen state"), n_runs, t, rng
                )
            if hardship == "unseen state":  # its terms are written as if it were constant
                seen = [*map(variable, range(n_states)), constant()]
                system, states = tuple(substitute(e, seen) for e in system[:-1]), states[..., :-1]
            elif hardship == "runs differ":
                states = _with_own_constants(system, states, t, rng)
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


def _with_own_constants(system: System, states: Array, t: Array, rng: np.random.Generator) -> Array:
    """The runs again, each with about a third of the constants moved. One that then diverges stays as it was."""
    values = np.array([value for equation in system for value in constants_of(equation)])
    spreads = rng.uniform(0.05, 0.3) * (rng.random(len(values)) < 0.35)
    for run in states:
        own = iter((values * rng.lognormal(0, spreads)).tolist())
        moved = tuple(with_constants(equation, own) for equation in system)
        if (
            np.abs(path := integrate(moved, run[0], t, np.ones(len(system)), 1e-4, 0.002)[0]).max()
            < AMPLITUDE_LIMIT
        ):
            run[:] = path
    return states


def evenly(options: Sequence[Option]) -> dict[Option, float]:
    return dict.fromkeys(options, 1 / len(set(options)))


def _pick(shares: Mapping[Option, float], rng: np.random.Generator) -> Option:
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]
