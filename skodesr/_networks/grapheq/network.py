"""The Graph-Eq network: a conditional variational autoencoder of DAGs, after D-VAE (Zhang et al. 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from skodesr._networks.grapheq.conditions import Conditioner
from skodesr._networks.grapheq.graphs import KINDS, MAX_NODES, MAX_VARIABLES, MUL, NONE, OUTPUT
from skodesr._networks.layers import feed_forward, learned, looked_up
from skodesr._networks.weights import Network


@dataclass(frozen=True)
class GraphEqConfig:
    hidden: int = 192
    latent: int = 56
    node_width: int = 48
    set_width: int = 48
    condition: str = "set-mlp10"


class Chooser(Protocol):
    """Makes the decoder's decisions: for each node its kind (field 0), then its operands (1 and 2)."""

    def __call__(self, node: int, field: int, logits: Tensor) -> tuple[Tensor | None, Tensor]:
        """The rows that go on, if not simply all, and the choice of each."""

    def unfinished(self, kinds: Tensor) -> Tensor:
        """After a node, the rows that need another."""


def stages(graphs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """After each node, which of the graphs that have it go on, and which end there.

    They are counted on the CPU, so that a GPU need not be waited for at every node.
    """
    kinds = graphs[:, :, 0].cpu()
    for node in range(MAX_NODES):
        done = kinds[:, node] == OUTPUT
        going, ending = (mask.nonzero()[:, 0].to(graphs.device, non_blocking=True) for mask in (~done, done))
        yield going, ending
        kinds = kinds[~done]


class _Rows(NamedTuple):
    """The graphs under construction."""

    state: Tensor  # (rows, hidden)
    context: Tensor  # (rows, hidden + node_width)
    nodes: Tensor  # (rows, variables and nodes so far, node_width)


class GraphEqNetwork(Network):
    kind = "grapheq"
    config_type = GraphEqConfig

    def __init__(self, config: GraphEqConfig) -> None:
        super().__init__(config)
        hidden, latent, width = config.hidden, config.latent, config.node_width
        self.conditioner = Conditioner(config.condition, config.set_width)
        given = self.conditioner.size + MAX_VARIABLES
        self.starter = feed_forward(self.conditioner.known_size + MAX_VARIABLES, hidden, latent)

        self.source_state, self.operator = learned(MAX_VARIABLES, hidden), learned(NONE + 1, width)
        self.message, self.slot_gate = nn.Linear(hidden, 2 * hidden), learned(3, hidden)
        self.absorb = nn.GRUCell(width, hidden)
        self.posterior = feed_forward(hidden + given, hidden, 2 * latent)

        self.unfold = feed_forward(latent + given, 2 * hidden, 2 * hidden + width)
        self.source, self.nothing = learned(MAX_VARIABLES, width), learned(width)
        self.grow, self.describe = nn.GRUCell(4 * width, hidden), nn.Linear(hidden, width)
        self.think, self.kind_head = nn.Linear(hidden, hidden), nn.Linear(hidden, len(KINDS))
        self.kind_hint, self.first_hint = learned(2, len(KINDS), hidden), nn.Linear(width, hidden)
        self.pointers = nn.ModuleList(nn.Linear(hidden, width) for _ in range(2))

    def read(self, points: Tensor, summary: Tensor, n_variables: Tensor) -> tuple[Tensor, Tensor]:
        """For each table its condition, and the latent point from which a search starts.

        At the paper's KL weight a latent point holds a whole graph, and the decoder can ignore the
        condition. So it is also trained to give the table's equation from this predicted point.
        """
        count = functional.one_hot(n_variables - 1, MAX_VARIABLES).float()
        condition, known = self.conditioner(points, summary)
        return torch.cat([condition, count], dim=1), self.starter(torch.cat([known, count], dim=1))

    def encode(self, graphs: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and log variance of each graph's latent point. A node is updated once its operands are."""
        rows = torch.arange(len(graphs), device=graphs.device)
        sent = self.message(self.source_state).expand(len(graphs), -1, -1)  # (graphs, nodes so far, 2 hidden)
        sinks, finished = [], []
        sides = torch.arange(1, 3, device=graphs.device)
        for node, (going, ending) in enumerate(stages(graphs)):
            kinds, operands = graphs[rows, node, 0], graphs[rows, node, 1:]
            present = operands != NONE
            value, gate = _at(sent, operands * present).chunk(2, dim=-1)  # (rows, 2, hidden)
            slots = looked_up(self.slot_gate, sides * (kinds > MUL)[:, None])  # + and × have no order
            incoming = (value * torch.sigmoid(gate + 4 * slots) * present[..., None]).sum(1)
            state = self.absorb(looked_up(self.operator, kinds), incoming)
            sinks.append(state[ending])
            finished.append(rows[ending])
            rows, earlier, state = _kept(going, rows, sent, state)
            sent = torch.cat([earlier, self.message(state)[:, None]], dim=1)
            if not len(rows):
                break
        sink = torch.cat(sinks)[torch.cat(finished).argsort()]
        mean, log_variance = self.posterior(torch.cat([sink, condition], dim=1)).chunk(2, dim=1)
        return mean, log_variance - 3  # starting narrow lets the decoder learn to read the code

    def decode(self, latent: Tensor, condition: Tensor, choose: Chooser) -> None:
        """Build a graph from each latent point, node by node. `choose` decides, and keeps the results."""
        hidden = self.config.hidden
        unfolded = self.unfold(torch.cat([latent, condition], dim=1))
        rows = _Rows(
            unfolded[:, :hidden].tanh(), unfolded[:, hidden:], self.source.expand(len(latent), -1, -1)
        )
        for node in range(MAX_NODES):
            thought = self.think(rows.state) + rows.context[:, :hidden]
            chosen: list[Tensor] = []  # the kind, then the description of each operand
            for field in range(3):
                logits = self._logits(rows.nodes, thought, chosen)
                kept, choice = choose(node, field, logits)
                if kept is not None:
                    rows, (thought, *chosen) = _Rows(*_kept(kept, *rows)), _kept(kept, thought, *chosen)
                chosen.append(self._operand(rows.nodes, choice) if field else choice)
            kept = choose.unfinished(chosen[0])
            if not len(kept) or node == MAX_NODES - 1:
                return
            rows, (kinds, first, second) = _Rows(*_kept(kept, *rows)), _kept(kept, *chosen)
            written = [looked_up(self.operator, kinds), first, second, rows.context[:, hidden:]]
            state = self.grow(torch.cat(written, dim=1), rows.state)
            rows = _Rows(state, rows.context, torch.cat([rows.nodes, self.describe(state)[:, None]], dim=1))

    def _logits(self, nodes: Tensor, thought: Tensor, chosen: list[Tensor]) -> Tensor:
        """Over the kinds; or, once one is chosen, over the places up to NONE."""
        if not chosen:
            return self.kind_head(thought.relu())
        thought = thought + looked_up(self.kind_hint[:, len(chosen) - 1], chosen[0])
        if len(chosen) == 2:
            thought = thought + self.first_hint(chosen[1])
        query = self.pointers[len(chosen) - 1](thought.relu()) * nodes.shape[-1] ** -0.5
        logits = functional.pad(
            (nodes * query[:, None]).sum(-1), (0, NONE - nodes.shape[1]), value=-torch.inf
        )
        return torch.cat([logits, query @ self.nothing.T], dim=1)

    def _operand(self, nodes: Tensor, places: Tensor) -> Tensor:
        present = places != NONE
        return torch.where(present[:, None], _at(nodes, (places * present)[:, None])[:, 0], self.nothing)


def _kept(rows: Tensor, *tensors: Tensor) -> list[Tensor]:
    return [tensor.index_select(0, rows) for tensor in tensors]


def _at(nodes: Tensor, places: Tensor) -> Tensor:
    """Of (rows, nodes, width), each row's own `places` (rows, count)."""
    return nodes.gather(1, places[..., None].expand(-1, -1, nodes.shape[-1]))
