"""Training examples and loss for the Graph-Eq network."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from skodesr._compiled import Array
from skodesr._data.tables import Table, search_scales
from skodesr._expressions.operators import EXP, POW
from skodesr._expressions.tree import Expr, build, call, number, power, substitute, variable
from skodesr._networks.grapheq.features import ROWS, describe, familiar
from skodesr._networks.grapheq.graphs import MAX_NODES, from_equation
from skodesr._networks.grapheq.network import GraphEqNetwork, stages
from skodesr._networks.grapheq.synthetic import draw_table
from skodesr.pretrain._designs import draw_counts, with_noise
from skodesr.pretrain._families import Member, SystemFamily
from skodesr.pretrain._standard import draw_standard_curve

KL_WEIGHT = 0.005
_AUTOENCODED = 4  # one graph in this many; prediction from the table is much the harder task
_START_NOISE = 0.1
_STANDARD = 0.1  # of the hard tables. A search fits every standard curve anyway.
_LEAST_NOISE = 0.003


class Batch(NamedTuple):
    graphs: Tensor
    points: Tensor
    summary: Tensor
    n_variables: Tensor


def draw_batch(
    size: int, rng: np.random.Generator, family: SystemFamily | None = None, hard: float = 0.0
) -> Batch:
    """A share of the tables may be `hard`: few and noisy rows, as from a laboratory."""

    def draw() -> tuple[Array, Array, Array]:
        if member := family and family.pick(rng):
            return _draw_from(member, rng)
        return _draw_study(rng) if hard and rng.random() < hard else draw_table(ROWS, 0.3, rng)

    return batch_of([draw() for _ in range(size)])


def batch_of(tables: Iterable[tuple[Array, Array, Array]]) -> Batch:
    columns = zip(*[(graph, *describe(x, y), len(x)) for graph, x, y in tables], strict=True)
    return Batch(*(torch.from_numpy(np.array(column)) for column in columns))


def _draw_from(member: Member, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    (formula,), x, y = member.draw_table(ROWS, rng)
    y = y + (rng.random() < 0.7) * rng.uniform(0, 0.05) * y.std() * rng.standard_normal(ROWS)
    try:
        return _shown(formula, x, y, rng)
    except ValueError as error:
        raise ValueError(
            f"{member.place} is no graph of at most {MAX_NODES - 1} of the network's operators."
        ) from error


def _draw_study(rng: np.random.Generator) -> tuple[Array, Array, Array]:
    count, repeats = draw_counts(rng)
    if rng.random() < _STANDARD:
        formula, x, y = draw_standard_curve(count, repeats, rng)
        with suppress(ValueError):  # a graph cannot hold every curve
            return _shown(formula, x, with_noise(y, rng), rng)
    graph, x, y = draw_table(count * repeats, 0.7, rng)
    return graph, x, familiar(with_noise(y, rng, _LEAST_NOISE))


def _shown(formula: Expr, x: Array, y: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """A graph and its table, with the columns in random order and in the units that a fit would show."""
    order = rng.permutation(len(x))
    graph = from_equation(_bare(substitute(formula, [variable(int(i)) for i in np.argsort(order)])))
    table = Table(x[order], y, np.ones(len(y)))
    return graph, table.with_columns(range(len(x)), search_scales(table.x)).x, familiar(y)


def _bare(expr: Expr) -> Expr:
    """Without the coefficients and exponents that a fit adds to a graph."""
    if expr.op == POW and expr.args[1].is_scalar:
        base, exponent = _bare(expr.args[0]), expr.args[1]
        fixed = not exponent.n_constants and (2 * exponent.value).is_integer()
        return power(base, exponent if fixed else math.copysign(1, exponent.value))
    if expr.op == POW and expr.args[0].is_scalar:
        return call(EXP, _bare(expr.args[1]))
    if expr.is_scalar:
        return number(math.copysign(1, expr.value))
    return build(expr.op, [_bare(arg) for arg in expr.args]) if expr.args else expr


class Teacher:
    """Teacher forcing: makes the true choices, and adds up each graph's negative log likelihood."""

    def __init__(self, graphs: Tensor) -> None:
        self.graphs, self.rows = graphs, torch.arange(len(graphs), device=graphs.device)
        self.losses = torch.zeros(len(graphs), device=graphs.device)
        self._stages = stages(graphs)

    def __call__(self, node: int, field: int, logits: Tensor) -> tuple[None, Tensor]:
        truth = self.graphs[self.rows, node, field]
        self.losses = self.losses.index_add(
            0, self.rows, functional.cross_entropy(logits.float(), truth, reduction="none")
        )
        return None, truth

    def unfinished(self, kinds: Tensor) -> Tensor:
        kept = next(self._stages)[0]
        self.rows = self.rows[kept]
        return kept


def _sample_codes(network: GraphEqNetwork, graphs: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
    """A latent point for each graph, and the divergence of its posterior from the prior."""
    mean, log_variance = network.encode(graphs, condition)
    divergence = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(1)
    return mean + torch.randn_like(mean) * (0.5 * log_variance).exp(), divergence


def autoencoding_loss(network: GraphEqNetwork, batch: Batch) -> Tensor:
    """The paper's loss."""
    graphs, *table = (tensor.to(network.device) for tensor in batch)
    condition, teacher = network.read(*table)[0], Teacher(graphs)
    sampled, divergence = _sample_codes(network, graphs, condition)
    network.decode(sampled, condition, teacher)
    return (teacher.losses + KL_WEIGHT * divergence).mean()


def loss(network: GraphEqNetwork, batch: Batch) -> Tensor:
    """The paper's loss on a share of the graphs, plus the loss of predicting each graph from its table."""
    graphs, *table = (tensor.to(network.device) for tensor in batch)
    condition, start = network.read(*table)
    some = max(1, len(graphs) // _AUTOENCODED)
    sampled, divergence = _sample_codes(network, graphs[:some], condition[:some])
    teacher = Teacher(torch.cat([graphs[:some], graphs]))
    latent = torch.cat([sampled, start + _START_NOISE * torch.randn_like(start)])
    network.decode(latent, torch.cat([condition[:some], condition]), teacher)
    autoencoding = (teacher.losses[:some] + KL_WEIGHT * divergence).sum()
    predicting = (teacher.losses[some:] + KL_WEIGHT * 0.5 * (start**2).sum(1)).sum()
    return (autoencoding + predicting) / len(graphs)
