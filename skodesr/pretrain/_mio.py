"""Training examples and loss for the MIO network."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from skodesr._data.dataset import Scale
from skodesr._networks.mio.features import Features, describe
from skodesr._networks.mio.network import Inputs, MIONetwork
from skodesr._networks.mio.tokens import MAX_LENGTH, PAD, encode
from skodesr.pretrain._systems import Mix

MIX = Mix()
_CPU_GROUPS, _GPU_GROUPS = (40, 70, 90), (75,)  # where groups of equations end, in percent


class Batch(NamedTuple):
    inputs: Inputs
    tokens: Tensor  # (equations, MAX_LENGTH)


def draw_batch(size: int, rng: np.random.Generator, mix: Mix = MIX) -> Batch:
    examples = [draw_example(rng, mix) for _ in range(size)]
    sequences = [tokens for _, equations in examples for tokens in equations]
    padded = [tokens + [PAD] * (MAX_LENGTH - len(tokens)) for tokens in sequences]
    return Batch(Inputs.of([features for features, _ in examples]), torch.tensor(padded))


def draw_example(rng: np.random.Generator, mix: Mix) -> tuple[Features, list[list[int]]]:
    equations, runs = mix.draw(rng, lambda system: [encode(equation) for equation in system], MAX_LENGTH)
    return describe(runs.rescaled(Scale.of(runs))), equations


def loss(network: MIONetwork, batch: Batch) -> Tensor:
    """Cross-entropy under teacher forcing, in nats per equation."""
    inputs, tokens = batch.inputs.to(network.device), batch.tokens.to(network.device, non_blocking=True)
    memory, lengths = network.encode(inputs), (batch.tokens != PAD).sum(1)
    total = memory.new_zeros((), dtype=torch.float32)
    # Most equations are short, so groups of like length save most of the padding.
    count, ends = len(lengths), _CPU_GROUPS if memory.is_cpu else _GPU_GROUPS
    for group in lengths.argsort().tensor_split([count * percent // 100 for percent in ends]):
        if len(group):
            rows = group.to(network.device, non_blocking=True)
            target = tokens[rows, : int(lengths[group].max())]
            previous = functional.pad(target[:, :-1], (1, 0), value=PAD)
            caches = network.decoder.begin(memory.index_select(0, rows))
            logits = network.decode(previous, inputs.role[rows], caches)
            total = total + functional.cross_entropy(
                logits.flatten(0, 1).float(), target.flatten(), ignore_index=PAD, reduction="sum"
            )
    return total / count
