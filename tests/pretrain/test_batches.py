import itertools
import threading
from collections import Counter

import numpy as np
import pytest
import torch

from skodesr._expressions.program import evaluate
from skodesr._networks.grapheq.graphs import is_valid
from skodesr.pretrain import _grapheq, _mio
from skodesr.pretrain._batches import Stream, supply, without_waiting
from skodesr.pretrain._standard import draw_standard_system
from skodesr.pretrain._systems import GENERATORS, Mix, evenly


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


@pytest.mark.parametrize("generator", GENERATORS)
def test_hard_examples_have_few_times_and_sometimes_replicates(generator):
    rng, mix = np.random.default_rng(0), Mix({generator: 1.0}, hard=1.0)
    runs = [mix.draw(rng, lambda system: [[0]] * len(system), 1) for _ in range(60)]
    assert all(len(equations) == data.n_states and np.isfinite(data.x).all() for equations, data in runs)
    counts = [len(np.unique(data.t)) for _, data in runs]
    assert 6 <= min(counts) < np.median(counts) < 25 < max(counts) <= 60
    assert any(data.t[1] == 0 for _, data in runs)


@pytest.mark.parametrize("n_variables", [1, 2, 3, 4])
def test_the_runs_of_a_standard_system_obey_its_equations(n_variables):
    rng, t = np.random.default_rng(n_variables), np.linspace(0, 7, 2000)
    for _ in range(10):
        system, (run,) = draw_standard_system(n_variables, 1, t, rng)
        rates, states = evaluate(system, np.ascontiguousarray(run.T)).T, run[:, : len(system)]
        gaps = np.trapezoid(rates, t, axis=0) - (states[-1] - states[0])
        assert (np.abs(gaps) < 0.02 * np.ptp(states, axis=0)).all()


def test_a_standard_system_that_the_network_cannot_write_is_drawn_anew():
    systems = []

    def refusing_first(system):
        systems.append(system)
        if len(systems) == 1:
            raise ValueError("The network cannot write that.")
        return [_mio.encode(equation) for equation in system]

    sequences, _ = Mix.even(["standard"], [1], [1]).draw(np.random.default_rng(0), refusing_first, 32)
    assert len(systems) > 1
    assert sequences == [_mio.encode(equation) for equation in systems[-1]]


def test_hard_tables_have_valid_graphs_and_finite_features():
    batch = _grapheq.draw_batch(200, np.random.default_rng(0), hard=1.0)
    assert all(map(is_valid, batch.graphs.numpy(), batch.n_variables.tolist()))
    assert batch.summary.isfinite().all()


def test_an_option_that_is_listed_twice_is_drawn_twice_as_often():
    assert evenly("abac") == {"a": 0.5, "b": 0.25, "c": 0.25}
