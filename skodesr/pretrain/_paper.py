"""Training examples and loss for the MIO network as the paper has it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from skodesr._networks.mio.floats import MAX_LENGTH, encode
from skodesr._networks.mio.paper import PaperNetwork, Points
from skodesr._networks.mio.synthetic import TIMES
from skodesr._networks.mio.tokens import PAD
from skodesr.pretrain._systems import Mix

FIRST_MIX = Mix.even(["polynomial"], [1, 2, 3, 4], [1, 2, 3, 4], noise=0.0)
SECOND_MIX = Mix.even(["trees"], [2], [4], noise=0.05)


class Batch(NamedTuple):
    points: Points
    tokens: Tensor  # (systems, longest)


def draw_batch(size: int, rng: np.random.Generator, mix: Mix) -> Batch:
    examples = [mix.draw(rng, lambda system: [encode(system)], MAX_LENGTH) for _ in range(size)]
    points = Points.of([[(TIMES[0] + t, x) for t, x in runs] for _, runs in examples])
    sequences = [torch.tensor(tokens) for (tokens,), _ in examples]
    return Batch(points, pad_sequence(sequences, batch_first=True, padding_value=PAD))


def loss(network: PaperNetwork, batch: Batch) -> Tensor:
    """Cross-entropy under teacher forcing, in nats per token."""
    target = batch.tokens.to(network.device)
    previous = functional.pad(target[:, :-1], (1, 0), value=PAD)
    logits = network.decode(previous, network.decoder.begin(network.encode(batch.points)))
    return functional.cross_entropy(logits.flatten(0, 1).float(), target.flatten(), ignore_index=PAD)
