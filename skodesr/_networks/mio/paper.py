"""The MIO network exactly as the paper has it: raw points in, and a whole system with its constants out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skodesr._data.dataset import Pairs
from skodesr._networks.layers import Decoder, Encoder, LayerCache, Style, feed_forward, learned
from skodesr._networks.mio.aggregators import AGGREGATORS, by_system
from skodesr._networks.mio.floats import MAX_LENGTH, N_FLOAT_TOKENS, N_TOKENS, encode_floats
from skodesr._networks.mio.synthetic import TIMES
from skodesr._networks.mio.tokens import MAX_STATES, PAD
from skodesr._networks.weights import Network

_TOKENS_PER_POINT = 3 * (1 + MAX_STATES)


@dataclass(frozen=True)
class PaperConfig:
    """A weight file that lacks an option has its default, so those of `Style` are not the paper's."""

    encoder_width: int = 256
    encoder_depth: int = 4
    decoder_width: int = 512
    decoder_depth: int = 12
    heads: int = 16
    aggregator: str = "mean"
    aggregator_depth: int = 4
    aggregator_heads: int = 8
    post_norm: bool = False
    expansion: int = 3


class Points(NamedTuple):
    """A batch of systems, whose runs are listed flat."""

    tokens: Tensor  # (runs, points, _TOKENS_PER_POINT)
    present: Tensor  # (systems, most runs)

    @classmethod
    def of(cls, systems: Sequence[Pairs]) -> "Points":
        """The aggregators fuse runs point by point, so each is brought to the same number of points."""
        values = np.full((sum(map(len, systems)), len(TIMES), 1 + MAX_STATES), np.nan)
        for table, (t, x) in zip(values, (run for runs in systems for run in runs), strict=True):
            rows = np.linspace(0, len(t) - 1, len(TIMES)).round().astype(int)
            table[:, : 1 + x.shape[1]] = np.column_stack([t, x])[rows]
        n_runs = np.array([len(runs) for runs in systems])
        present = np.arange(n_runs.max()) < n_runs[:, None]
        return cls(torch.from_numpy(encode_floats(values)).flatten(2), torch.from_numpy(present))


class PaperNetwork(Network):
    kind = "mio-paper"
    config_type = PaperConfig

    def __init__(self, config: PaperConfig) -> None:
        super().__init__(config)
        narrow, wide = config.encoder_width, config.decoder_width
        style = Style(config.post_norm, config.expansion)
        self.number = nn.Embedding(N_FLOAT_TOKENS, narrow, padding_idx=PAD)
        self.embedder = feed_forward(_TOKENS_PER_POINT * narrow, _TOKENS_PER_POINT * narrow, narrow)
        self.encoder = Encoder(narrow, config.heads, config.encoder_depth, style)
        self.aggregator = AGGREGATORS[config.aggregator](
            narrow, config.aggregator_heads, config.aggregator_depth, style
        )
        self.widen = nn.Linear(narrow, wide)
        self.token, self.token_position = learned(N_TOKENS, wide), learned(MAX_LENGTH, wide)
        self.decoder = Decoder(wide, config.heads, config.decoder_depth, style)
        self.head = nn.Sequential(nn.LayerNorm(wide), nn.Linear(wide, N_TOKENS))

    def encode(self, points: Points) -> Tensor:
        """The memory of each system: (systems, points, decoder_width)."""
        tokens, present = (tensor.to(self.device) for tensor in points)
        encoded = self.encoder(self.embedder(self.number(tokens).flatten(2)))
        return self.widen(self.aggregator(by_system(encoded, present), present))

    def decode(self, previous: Tensor, caches: list[LayerCache]) -> Tensor:
        """Logits (rows, length, vocabulary) of the token after each of `previous`. PAD starts a sequence."""
        if self.config.post_norm:  # the last layer has normalised, so the head's norm serves the embedding
            return self.head[1](
                self.decoder(self.token[0, previous], self.token_position, caches, self.head[0])
            )
        return self.head(self.decoder(self.token[0, previous], self.token_position, caches))
