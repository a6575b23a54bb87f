"""Which ODE systems a training draws, and how they are observed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import (
    System,
    add,
    constant,
    constants_of,
    mul,
    substitute,
    variable,
    with_constants,
)
from skodesr._networks.mio.synthetic import FAMILIES, TIMES, draw_system
from skodesr.pretrain._designs import draw_counts, draw_input, with_noise
from skodesr.pretrain._families import SystemFamily
from skodesr.pretrain._standard import draw_standard_system, followed

Option = TypeVar("Option")
Sequences = list[list[int]]
GENERATORS = (*FAMILIES, "standard")
_STUDIES = {"plain": 0.65, "runs differ": 0.12, "input": 0.1, "fitted state": 0.09, "unseen state": 0.04}


class Mix(NamedTuple):
    """A share of the examples may be `hard`: a laboratory's studies, on which sparse regressions are weak."""

    generators: Mapping[str, float] = {"polynomial": 0.2, "trees": 0.4, "processes": 0.4}
    states: Mapping[int, float] = {1: 0.17, 2: 0.38, 3: 0.3, 4: 0.15}
    runs: Sequence[int] = (1, 1, 2, 3, 4, 4, 6)
    noise: float | None = None  # a level gives the paper's times, and its multiplicative noise
    family: SystemFamily | None = None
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
        hard = self.hard and not member and rng.random() < self.hard
        while True:
            if member:
                t = t / t[-1] * member.duration
                system, states = member.draw_system(n_runs, t, rng)
            elif hard:
                system, t, states = _draw_study(generator, n_states, n_runs, rng)
            else:
                system, states = _draw_runs(generator, n_states, n_runs, t, rng)
            order = rng.permutation(states.shape[2])
            renamed = [variable(int(i)) for i in np.argsort(order)]
            rates = (*system, constant())  # the network cannot tell an input from a state
            try:
                sequences = write(tuple(substitute(rates[i], renamed) for i in order))
            except ValueError:
                if member:
                    raise
                # Some standard models have a function that the network cannot write.
                continue
            if max(map(len, sequences)) <= longest:
                states = states[:, :, order]
                return sequences, Dataset.join([(t, x) for x in states]) if hard else self._observe(
                    t, states, rng
                )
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


def _draw_runs(
    generator: str, n_variables: int, n_runs: int, t: Array, rng: np.random.Generator
) -> tuple[System, Array]:
    if generator == "standard":
        return draw_standard_system(n_variables, n_runs, t, rng)
    return draw_system(generator, n_variables, n_runs, t, rng)


def _draw_study(
    generator: str, n_variables: int, n_runs: int, rng: np.random.Generator
) -> tuple[System, Array, Array]:
    """A system, the times, and noisy runs. A state that is not measured is unseen, or shown as a fit would draw it."""
    kind, (count, repeats) = _pick(_STUDIES, rng), draw_counts(rng)
    t = rng.uniform(4, 14) * np.linspace(0, 1, count) ** (1 if rng.random() < 0.7 else rng.uniform(1, 2.5))
    own = generator == "standard"  # these have their own inputs and hidden states
    driven, unseen = kind == "input" and n_variables > 1 and not own, kind == "unseen state" and not own
    system, runs = _draw_runs(generator, n_variables + unseen - driven, n_runs, t, rng)
    if driven:
        system, runs = _driven(system, runs, t, rng)
    elif unseen:  # its terms are written as if it were constant
        seen = [*map(variable, range(n_variables)), constant()]
        system, runs = tuple(substitute(rate, seen) for rate in system[:-1]), runs[..., :-1]
    elif kind == "runs differ":
        runs = _with_own_constants(system, runs, t, rng)
    if n_runs < 3:
        t, runs = np.repeat(t, repeats), np.repeat(runs, repeats, axis=1)
    measured = runs[..., : max(len(system) - (kind == "fitted state"), 1)]
    measured[:] = with_noise(measured.reshape(-1, measured.shape[2]), rng).reshape(measured.shape)
    return system, t, runs


def _driven(system: System, runs: Array, t: Array, rng: np.random.Generator) -> tuple[System, Array]:
    """An input feeds one state, or speeds up its loss. It has no effect if the runs would then diverge."""
    i, u = int(rng.integers(len(system))), variable(len(system))
    inputs, size = draw_input(len(runs), t, rng)[..., None], rng.lognormal(-0.5, 0.7)
    term = mul(constant(size), u) if rng.random() < 0.7 else mul(constant(-size), u, variable(i))
    changed = (*system[:i], add(system[i], term), *system[i + 1 :])
    again = followed(changed, runs[:, 0], t, inputs)
    return (system, np.dstack([runs, inputs])) if again is None else (changed, again)


def _with_own_constants(system: System, runs: Array, t: Array, rng: np.random.Generator) -> Array:
    """The runs again, each with about a third of the constants moved. One that then diverges stays as it was."""
    values, n = np.array([value for equation in system for value in constants_of(equation)]), len(system)
    spreads = rng.uniform(0.05, 0.3) * (rng.random(len(values)) < 0.35)
    for run in runs:
        own = iter((values * rng.lognormal(0, spreads)).tolist())
        moved = tuple(with_constants(equation, own) for equation in system)
        if (again := followed(moved, run[:1, :n], t, run[None, :, n:])) is not None:
            run[:] = again[0]
    return runs


def evenly(options: Sequence[Option]) -> dict[Option, float]:
    return {option: count / len(options) for option, count in Counter(options).items()}


def _pick(shares: Mapping[Option, float], rng: np.random.Generator) -> Option:
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]
