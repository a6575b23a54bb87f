import itertools
import threading
from collections import Counter

import numpy as np
import torch

from skodesr.pretrain._batches import Stream, supply, without_waiting
from skodesr.pretrain._systems import Mix


def draw(size, rng):
    return torch.from_numpy(rng.random(size))


def reused_after(count, most):
    """How often each of `count` batches is reused in 300 steps, while the next one is late."""
    late = threading.Event()

    def fresh():
        yield from range(count)
        late.wait()
        yield count

    batches = without_waiting(fresh(), most, np.random.default_rng(0))
    try:
        firsts = list(itertools.islice((batch for batch, reused in batches if not reused), count))
        later = list(itertools.islice(batches, 300))
    finally:
        late.set()
    assert firsts == list(range(count))
    assert all(reused for _, reused in later)
    assert next(batch for batch, reused in batches if not reused) == count
    return Counter(batch for batch, _ in later)


def test_a_late_batch_is_replaced_by_one_of_the_newer_half():
    assert set(reused_after(8, most=100)) == {4, 5, 6, 7}


def test_no_more_batches_are_kept_than_asked_for():
    assert set(reused_after(8, most=2)) == {6, 7}


def test_reuse_leaves_the_fresh_batches_as_they_are():
    stream = Stream(draw, 3, seed=0, first=0, rank=0)
    plain = [batch for batch, _ in itertools.islice(supply(stream, 0, 0), 5)]
    fresh = list(itertools.islice((batch for batch, reused in supply(stream, 1, 30) if not reused), 5))
    torch.testing.assert_close(fresh, plain)
    assert not any(batch.is_shared() for batch in fresh)


def test_hard_examples_mostly_have_few_points():
    rng, mix = np.random.default_rng(0), Mix(hard=1.0)
    runs = [mix.draw(rng, lambda system: [[0]] * len(system), 1) for _ in range(40)]
    assert all(len(equations) == data.n_states and np.isfinite(data.x).all() for equations, data in runs)
    assert 24 < sum(np.diff(data.bounds).max() < 15 for _, data in runs) < 40
