"""How a laboratory measures: 8 to 60 values, replicates, and noise that is additive, log-normal or both."""

import math

import numpy as np

from skodesr._compiled import Array

_GEOMETRIC = {"doses": 0.65, "sizes": 0.45, "steps": 0.05}  # the share of dilution series, by usual design


def draw_counts(rng: np.random.Generator) -> tuple[int, int]:
    """How many different settings or times, and how often each is measured."""
    count, repeats = round(math.exp(rng.uniform(math.log(8), math.log(60)))), int(rng.choice([1, 1, 2, 3]))
    return max(count // repeats, 6), repeats


def draw_column(design: str, count: int, rng: np.random.Generator) -> Array:
    """Settings up to 1, laid out as is usual for a curve of that `design`."""
    if design == "temperatures":
        return np.linspace(rng.uniform(0.5, 0.8), 1, count)
    if rng.random() < _GEOMETRIC.get(design, 0.3):
        return np.geomspace(10 ** -rng.uniform(1.3, 3), 1, count)
    return np.linspace(1 / count, 1, count)


def draw_input(n_runs: int, t: Array, rng: np.random.Generator) -> Array:
    """`(runs, times)`: a level for each run, steps, or a smooth swing."""
    kind, phases = rng.random(), t / t[-1]
    if kind < 0.6:
        levels = rng.uniform(0.1, 2, (n_runs, 1 if kind < 0.25 and n_runs > 1 else rng.integers(2, 6)))
        return levels[:, np.minimum(phases * levels.shape[1], levels.shape[1] - 1).astype(int)]
    speeds, shifts = rng.uniform(1, 12, (n_runs, 1)), rng.uniform(0, 2 * np.pi, (n_runs, 1))
    return np.asarray(1 + rng.uniform(0.2, 0.9) * np.sin(speeds * phases + shifts))


def with_noise(clean: Array, rng: np.random.Generator, least: float = 0.02) -> Array:
    """Of `least` to 20%, on values `(points, columns)`."""
    level, relative = math.exp(rng.uniform(math.log(least), math.log(0.2))), rng.choice([0.0, 0.5, 1.0])
    scaled = clean * np.exp(relative * level * rng.standard_normal(clean.shape))
    return np.asarray(scaled + (1 - relative) * level * clean.std(axis=0) * rng.standard_normal(clean.shape))


def is_telling(clean: Array) -> bool:
    """Whether every column is finite, changes clearly, and is not one spike."""
    if not np.isfinite(clean).all():
        return False
    changes = np.ptp(clean, axis=0)
    return bool(
        (changes > 0.3 * np.abs(clean).max(axis=0)).all()
        and (np.subtract(*np.quantile(clean, [0.8, 0.2], axis=0)) > 0.1 * changes).all()
    )
