"""The MIO network: embedder, encoder per run, aggregator, and a decoder that writes one equation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skodesr._networks.layers import Decoder, Encoder, LayerCache, feed_forward, learned, looked_up
from skodesr._networks.mio.aggregators import AGGREGATORS, by_system
from skodesr._networks.mio.features import EVIDENCE_FEATURES, MONOMIALS, POSITIONS, RUN_FEATURES, Features
from skodesr._networks.mio.tokens import MAX_LENGTH, MAX_STATES, VOCABULARY
from skodesr._networks.weights import Network


@dataclass(frozen=True)
class MIOConfig:
    width: int = 128
    heads: int = 4
    encoder_depth: int = 2
    decoder_depth: int = 3
    aggregator: str = "mean"
    aggregator_depth: int = 1
    evidence: bool = True  # without it, runs meet only in the aggregator, as in the paper
    memory_depth: int = 0  # layers in which the pooled runs and the evidence of one equation read each other


class Inputs(NamedTuple):
    """A batch of systems. Runs and equations are each listed flat, system by system."""

    runs: Tensor  # (runs, POSITIONS, RUN_FEATURES)
    present: Tensor  # (systems, most runs)
    monomials: Tensor  # (equations, EVIDENCE)
    evidence: Tensor  # (equations, EVIDENCE, EVIDENCE_FEATURES)
    system: Tensor  # (equations,): the system of each equation
    role: Tensor  # (equations,): which state, of how many

    @classmethod
    def of(cls, systems: Sequence[Features]) -> "Inputs":
        n_runs = np.array([len(s.runs) for s in systems])
        n_states = [len(s.monomials) for s in systems]
        runs, monomials, evidence = (np.concatenate(field) for field in zip(*systems, strict=True))
        present = np.arange(n_runs.max()) < n_runs[:, None]
        system = np.repeat(np.arange(len(systems)), n_states)
        role = np.concatenate([(n - 1) * MAX_STATES + np.arange(n) for n in n_states])
        return cls(*map(torch.from_numpy, (runs, present, monomials, evidence, system, role)))

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(tensor.to(device, non_blocking=True) for tensor in self))


class MIONetwork(Network):
    kind = "mio"
    config_type = MIOConfig

    def __init__(self, config: MIOConfig) -> None:
        super().__init__(config)
        width, heads = config.width, config.heads
        self.embedder, self.run_position = (
            feed_forward(RUN_FEATURES, 2 * width, width),
            learned(POSITIONS, width),
        )
        self.encoder = Encoder(width, heads, config.encoder_depth)
        self.aggregator = AGGREGATORS[config.aggregator](width, heads, config.aggregator_depth)
        if config.evidence:
            described = EVIDENCE_FEATURES + 3 * (MAX_STATES + 1) + MAX_STATES
            self.evidence = feed_forward(described, 2 * width, width)
            self.monomial = learned(len(MONOMIALS) + 1, width)
        self.role = learned(MAX_STATES**2, width)
        self.memory_norm = nn.LayerNorm(width)
        self.memory = Encoder(width, heads, config.memory_depth) if config.memory_depth else None
        self.token, self.token_position = learned(len(VOCABULARY), width), learned(MAX_LENGTH, width)
        self.decoder = Decoder(width, heads, config.decoder_depth)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(VOCABULARY)))
        factors = np.eye(MAX_STATES + 1, dtype=np.float32)[MONOMIALS].reshape(len(MONOMIALS), -1)
        self.factors: Tensor
        self.register_buffer("factors", torch.from_numpy(np.pad(factors, ((0, 1), (0, 0)))), persistent=False)

    def encode(self, inputs: Inputs) -> Tensor:
        """The memory of each equation: (equations, POSITIONS + EVIDENCE, width)."""
        encoded = self.encoder(self.embedder(inputs.runs) + self.run_position)  # (runs, POSITIONS, width)
        pooled = self.aggregator(by_system(encoded, inputs.present), inputs.present)
        memory = pooled.index_select(0, inputs.system)
        if self.config.evidence:
            memory = torch.cat([memory, self._evidence(inputs)], dim=1)
        memory = self.memory_norm(memory)
        if self.memory is None:
            return memory
        return self.memory(memory + looked_up(self.role, inputs.role[:, None]))

    def _evidence(self, inputs: Inputs) -> Tensor:
        state = nn.functional.one_hot(inputs.role % MAX_STATES, MAX_STATES)[:, None]
        described = [
            inputs.evidence,
            self.factors[inputs.monomials],
            state.expand(*inputs.monomials.shape, -1),
        ]
        return self.evidence(torch.cat(described, dim=-1)) + looked_up(self.monomial, inputs.monomials)

    def decode(self, previous: Tensor, role: Tensor, caches: list[LayerCache]) -> Tensor:
        """Logits (rows, length, vocabulary) of the token after each of `previous`. PAD starts a sequence."""
        x = looked_up(self.token, previous) + looked_up(self.role, role[:, None])
        return self.head(self.decoder(x, self.token_position, caches))
