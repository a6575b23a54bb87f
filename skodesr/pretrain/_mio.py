"""Training examples and loss for the MIO network."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from skodesr._compiled import Array
from skodesr._data.runs import Runs, Scale
from skodesr._expressions.tree import substitute, variable
from skodesr.mio._features import Features, describe
from skodesr.mio._network import Inputs, MIONetwork
from skodesr.mio._synthetic import FAMILIES, draw_system
from skodesr.mio._tokens import MAX_LENGTH, PAD, encode

_FAMILY_SHARES = (0.2, 0.4, 0.4)
_STATE_SHARES = (0.17, 0.38, 0.3, 0.15)


class Batch(NamedTuple):
    inputs: Inputs
    tokens: Tensor  # (equations, MAX_LENGTH)


def draw_batch(size: int, rng: np.random.Generator) -> Batch:
    examples = [draw_example(rng) for _ in range(size)]
    sequences = [tokens for _, equations in examples for tokens in equations]
    padded = [tokens + [PAD] * (MAX_LENGTH - len(tokens)) for tokens in sequences]
    return Batch(Inputs.of([features for features, _ in examples]), torch.tensor(padded))


def draw_example(rng: np.random.Generator) -> tuple[Features, list[list[int]]]:
    family = FAMILIES[rng.choice(len(FAMILIES), p=_FAMILY_SHARES)]
    n_states, n_runs = 1 + int(rng.choice(4, p=_STATE_SHARES)), int(rng.choice([1, 1, 2, 3, 4, 4, 6]))
    n_points = int(rng.integers(80, 160) if rng.random() < 0.75 else rng.integers(15, 80))
    t = np.linspace(0, 9 if rng.random() < 0.5 else rng.uniform(3, 15), n_points)
    while True:
        system, states = draw_system(family, n_states, n_runs, t, rng)
        order = rng.permutation(n_states)
        renamed = [variable(int(i)) for i in np.argsort(order)]
        equations = [encode(substitute(system[i], renamed)) for i in order]
        if max(map(len, equations)) <= MAX_LENGTH:
            runs = _observe(t, states[:, :, order], rng)
            return describe(runs.rescaled(Scale.of(runs))), equations


def _observe(t: Array, states: Array, rng: np.random.Generator) -> Runs:
    """Add noise of either kind, and sometimes drop points and cut runs short."""
    level = 0.0 if rng.random() < 0.1 else rng.uniform(0, 0.08)
    size = states if rng.random() < 0.65 else states.std(axis=(0, 1))
    states = states + level * size * rng.standard_normal(states.shape)
    if rng.random() < 0.7:
        return Runs.join([(t, x) for x in states])
    pairs, dropped = [], rng.uniform(0, 0.6)
    for x in states:
        kept = (rng.random(len(t)) > dropped) & (t <= t[-1] * rng.uniform(0.6, 1.4))
        kept[[0, 2, 4, 6, 8]] = True
        pairs.append((t[kept], x[kept]))
    return Runs.join(pairs)


def loss(network: MIONetwork, batch: Batch) -> Tensor:
    """Cross-entropy under teacher forcing, in nats per equation."""
    inputs, tokens = batch.inputs.to(network.device), batch.tokens.to(network.device)
    memory, lengths = network.encode(inputs), (batch.tokens != PAD).sum(1)
    total = memory.new_zeros((), dtype=torch.float32)
    # Most equations are short, so groups of like length save most of the padding.
    count = len(lengths)
    for rows in lengths.argsort().tensor_split([count * 2 // 5, count * 7 // 10, count * 9 // 10]):
        if len(rows):
            target = tokens[rows, : int(lengths[rows].max())]
            previous = functional.pad(target[:, :-1], (1, 0), value=PAD)
            logits = network.decode(previous, inputs.role[rows], network.begin(memory[rows]))
            total = total + functional.cross_entropy(
                logits.flatten(0, 1).float(), target.flatten(), ignore_index=PAD, reduction="sum"
            )
    return total / count
