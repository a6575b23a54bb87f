"""Training examples and loss for the Graph-Eq network."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from skodesr.grapheq._features import ROWS, describe
from skodesr.grapheq._graphs import OUTPUT
from skodesr.grapheq._network import GraphEqNetwork
from skodesr.grapheq._synthetic import draw_table

KL_WEIGHT = 0.005
_AUTOENCODED = 4  # one graph in this many; prediction from the table is much the harder task
_START_NOISE = 0.1


class Batch(NamedTuple):
    graphs: Tensor
    points: Tensor
    summary: Tensor
    n_variables: Tensor


def draw_batch(size: int, rng: np.random.Generator) -> Batch:
    tables = [draw_table(ROWS, rng) for _ in range(size)]
    columns = zip(*[(graph, *describe(x, y), len(x)) for graph, x, y in tables], strict=True)
    return Batch(*(torch.from_numpy(np.array(column)) for column in columns))


class Teacher:
    """Teacher forcing: makes the true choices, and adds up each graph's negative log likelihood."""

    def __init__(self, graphs: Tensor) -> None:
        self.graphs, self.rows = graphs, torch.arange(len(graphs), device=graphs.device)
        self.losses = torch.zeros(len(graphs), device=graphs.device)

    def __call__(self, node: int, field: int, logits: Tensor) -> tuple[None, Tensor]:
        truth = self.graphs[self.rows, node, field]
        self.losses = self.losses.index_add(
            0, self.rows, functional.cross_entropy(logits.float(), truth, reduction="none")
        )
        return None, truth

    def unfinished(self, kinds: Tensor) -> Tensor:
        kept = (kinds != OUTPUT).nonzero()[:, 0]
        self.rows = self.rows[kept]
        return kept


def loss(network: GraphEqNetwork, batch: Batch) -> Tensor:
    """The paper's loss on a share of the graphs, plus the loss of predicting each graph from its table."""
    graphs, points, summary, n_variables = (tensor.to(network.device) for tensor in batch)
    condition, start = network.read(points, summary, n_variables)
    some = max(1, len(graphs) // _AUTOENCODED)
    mean, log_variance = network.encode(graphs[:some], condition[:some])
    divergence = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(1)
    sampled = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
    teacher = Teacher(torch.cat([graphs[:some], graphs]))
    latent = torch.cat([sampled, start + _START_NOISE * torch.randn_like(start)])
    network.decode(latent, torch.cat([condition[:some], condition]), teacher)
    autoencoding = (teacher.losses[:some] + KL_WEIGHT * divergence).sum()
    predicting = (teacher.losses[some:] + KL_WEIGHT * 0.5 * (start**2).sum(1)).sum()
    return (autoencoding + predicting) / len(graphs)
