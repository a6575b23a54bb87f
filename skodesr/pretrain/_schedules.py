"""Learning rates, from the peak rate, the number of the step (from 1) and the share of the budget spent."""

import math
from collections.abc import Callable

Schedule = Callable[[float, int, float], float]


def trapezoid(peak: float, step: int, spent: float) -> float:
    """Rises for 100 steps, and falls linearly to zero over the last 60% of the budget."""
    return peak * min(step / 100, 1, (1 - spent) / 0.6)


def cosine(peak: float, step: int, spent: float) -> float:
    """The MIO paper's first: 1,000 steps of warm-up, then cycles from 30,000 steps, each longer and lower."""
    lowest, period, position = 1e-9, 30_000.0, step - 1_000.0
    if position < 0:
        return lowest + (peak - lowest) * step / 1_000
    while position >= period:
        position, period, peak = position - period, 1.1 * period, 0.75 * peak
    return lowest + (peak - lowest) * (1 + math.cos(math.pi * position / period)) / 2


def noam(peak: float, step: int, spent: float) -> float:
    """The MIO paper's second: 2,000 steps of warm-up, then the inverse square root of the step."""
    return peak * min(step / 2_000, math.sqrt(2_000 / step))
