"""The batches of a training: drawn from the seed and the step, here or in worker processes."""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

TRAINING, VALIDATION = range(2)  # separate streams of random numbers


@dataclass(frozen=True)
class Stream(IterableDataset[Any]):
    """The batch of a step depends on the seed, the step and the rank alone, so resuming repeats no data."""

    draw: Callable[[int, np.random.Generator], Any]
    size: int
    seed: int
    first: int
    rank: int

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        offset, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        for step in itertools.count(self.first + offset, stride):
            yield self.draw(self.size, np.random.default_rng([TRAINING, self.seed, step, self.rank]))


def supply(stream: Stream, workers: int, reuse: int) -> Generator[tuple[Any, bool], None, None]:
    """A batch for each step, and whether an earlier step had it. Up to `reuse` examples are kept for that."""
    fresh = iter(DataLoader(stream, batch_size=None, num_workers=workers))
    if reuse:
        yield from without_waiting(fresh, -(-reuse // stream.size), np.random.default_rng(stream.seed))
    else:
        yield from ((batch, False) for batch in fresh)


def without_waiting(fresh: Iterator[Any], most: int, rng: np.random.Generator) -> Iterator[tuple[Any, bool]]:
    """The next batch if it is ready, and else one of the newer half so far, so that all recur about as often."""
    kept: deque[Any] = deque(maxlen=most)
    arrived = 0

    def fetch() -> Any:
        return copy.deepcopy(next(fresh))  # out of shared memory, where each tensor holds an open file

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while True:
            if kept and not coming.done():
                yield kept[rng.integers(len(kept))], True
                continue
            kept.append(coming.result())
            coming, arrived = thread.submit(fetch), arrived + 1
            if 2 * len(kept) > arrived + 1:
                kept.popleft()
            yield kept[-1], False
