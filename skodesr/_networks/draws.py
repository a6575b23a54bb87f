"""Draws that the compiled generators of training data share."""

from numpy.random import Generator

from skodesr._compiled import Array, kernel


@kernel
def pick(n: int, rng: Generator) -> int:
    return int(rng.random() * n)


@kernel
def pick_weighted(weights: Array, rng: Generator) -> int:
    left = rng.random() * weights.sum()
    for k in range(len(weights) - 1):
        left -= weights[k]
        if left < 0:
            return k
    return len(weights) - 1


@kernel
def sign(rng: Generator) -> float:
    return 1.0 if rng.random() < 0.5 else -1.0


@kernel
def log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())
