"""The size of a form, and the Pareto front of cost against size."""

import math
from collections.abc import Sequence
from typing import TypeVar

from skodesr._expressions.tree import System, walk

Item = TypeVar("Item")


def size_of(system: System) -> int:
    """Return the number of nodes in all the equations."""
    return sum(1 for equation in system for _ in walk(equation))


def front(ranked: Sequence[Item], sizes: Sequence[float], close: int) -> list[Item]:
    """Return the first `close` of items that are ranked best first, and each that is smaller than all before it."""
    chosen = []
    smallest = math.inf
    for rank, (item, size) in enumerate(zip(ranked, sizes, strict=True)):
        if rank < close or size < smallest:
            chosen.append(item)
        smallest = min(smallest, size)
    return chosen
