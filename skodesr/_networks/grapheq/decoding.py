"""From latent points to graphs: by beam search, by sampling, or greedily."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from skodesr._compiled import Array, kernel
from skodesr._networks.grapheq.graphs import KINDS, MAX_NODES, MAX_VARIABLES, NONE, OUTPUT, SQRT, SUB
from skodesr._networks.grapheq.network import GraphEqNetwork

_BEAM_DEPTH = 16.0  # nats: a less likely graph is not followed, however wide the beam


def allowed_kinds(operators: Collection[str]) -> Array:
    return np.array([kind <= SUB or kind == OUTPUT or name in operators for kind, name in enumerate(KINDS)])


@kernel
def _allowed(graphs: Array, node: int, field: int, n_variables: int, kinds: Array) -> Array:
    """The choices after which each graph can still be completed, with every node leading to the output."""
    mask = np.zeros((len(graphs), len(kinds) if field == 0 else NONE + 1), np.bool_)
    loose = np.zeros(NONE + 1, np.bool_)  # nodes that nothing uses yet
    for row, graph in enumerate(graphs):
        for k in range(node + 1):
            loose[MAX_VARIABLES + k] = k < node
            loose[graph[k, 1]] = loose[graph[k, 2]] = False
        # Each later operator can tie up one more loose node, and the output takes the last.
        owed, kind = loose.sum() + 1 - (MAX_NODES - 1 - node), graph[node, 0]
        if field == 0:
            for k in range(OUTPUT):
                mask[row, k] = kinds[k] and node < MAX_NODES - 1 and owed <= (2 if k < SQRT else 1)
            mask[row, OUTPUT] = loose.sum() <= 1
        elif field == 2 and kind >= SQRT:
            mask[row, NONE] = True
        else:
            must_tie = node > 0 if kind == OUTPUT else owed > (1 if field == 1 and kind < SQRT else 0)
            for place in range(MAX_VARIABLES + node):
                exists = place < n_variables or place >= MAX_VARIABLES
                mask[row, place] = exists and (loose[place] or not must_tie)
    return mask


class _Builder:
    """A `Chooser` that keeps the graphs, each with its log probability and the latent point it came from."""

    def __init__(self, count: int, n_variables: int, kinds: Array | None) -> None:
        self.n_variables, self.kinds = n_variables, kinds
        self.graphs, self.scores = np.full((count, MAX_NODES, 3), NONE), np.zeros(count)
        self.origins = np.arange(count)
        self.finished: list[tuple[Array, Array, Array]] = []

    def select(self, totals: Array) -> tuple[Array, Array]:
        """The rows that go on and their choices, given the log probability that each choice would leave."""
        raise NotImplementedError

    def __call__(self, node: int, field: int, logits: Tensor) -> tuple[Tensor | None, Tensor]:
        values = logits.float().cpu()
        if self.kinds is not None:
            mask = torch.from_numpy(_allowed(self.graphs, node, field, self.n_variables, self.kinds))
            values = values.nan_to_num(neginf=-1e4).masked_fill(~mask, -torch.inf)
        totals = self.scores[:, None] + values.log_softmax(1).numpy()
        rows, choices = self.select(totals)
        self.graphs, self.scores, self.origins = self.graphs[rows], totals[rows, choices], self.origins[rows]
        self.graphs[:, node, field], self._node = choices, node
        return torch.from_numpy(rows).to(logits.device), torch.from_numpy(choices).to(logits.device)

    def unfinished(self, kinds: Tensor) -> Tensor:
        done = (self.graphs[:, self._node, 0] == OUTPUT) | (self._node == MAX_NODES - 1)
        self.finished.append((self.graphs[done], self.scores[done], self.origins[done]))
        self.graphs, self.scores, self.origins = self.graphs[~done], self.scores[~done], self.origins[~done]
        return torch.from_numpy(np.flatnonzero(~done)).to(kinds.device)

    def results(self) -> list[Array]:
        return [np.concatenate(column) for column in zip(*self.finished, strict=True)]


class _Beam(_Builder):
    width: int

    def select(self, totals: Array) -> tuple[Array, Array]:
        flat = totals.ravel()
        best = np.flatnonzero(flat >= min(-_BEAM_DEPTH, flat.max()))
        if len(best) > self.width:
            best = best[np.argpartition(-flat[best], self.width)[: self.width]]
        return np.divmod(best, totals.shape[1])


class _Sampler(_Builder):
    rng: np.random.Generator | None

    def select(self, totals: Array) -> tuple[Array, Array]:
        noise = 0.0 if self.rng is None else self.rng.gumbel(size=totals.shape)
        return np.arange(len(totals)), np.argmax(totals + noise, axis=1)


@torch.inference_mode()
def beam_search(
    network: GraphEqNetwork, latent: Tensor, condition: Tensor, n_variables: int, kinds: Array, width: int
) -> tuple[Array, Array]:
    """The likeliest distinct graphs for one latent point, and their log probabilities."""
    beam = _Beam(1, n_variables, kinds)
    beam.width = width
    network.decode(latent, condition, beam)
    graphs, scores, _ = beam.results()
    return graphs, scores


@torch.inference_mode()
def decode(
    network: GraphEqNetwork,
    latent: Tensor,
    condition: Tensor,
    n_variables: int,
    kinds: Array | None,
    rng: np.random.Generator | None = None,
) -> Array:
    """One graph for each latent point: sampled with `rng`, else by the likeliest choice at each step.

    With `kinds=None` nothing is masked, as in the paper, and a graph may be invalid.
    """
    sampler = _Sampler(len(latent), n_variables, kinds)
    sampler.rng = rng
    network.decode(latent, condition.expand(len(latent), -1), sampler)
    graphs, _, origins = sampler.results()
    return np.asarray(graphs[np.argsort(origins)])
