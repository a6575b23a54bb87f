"""Pre-norm transformer layers, with a key/value cache for decoding."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, length, width / heads)


def feed_forward(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def learned(*shape: int) -> nn.Parameter:
    """A table of learned vectors. Its leading axis of 1 broadcasts over the batch."""
    return nn.Parameter(0.3 * torch.randn(1, *shape))


def looked_up(table: Tensor, indices: Tensor) -> Tensor:
    """Vectors of a `learned` table. On a GPU, the gradient of plain indexing is slow for repeated indices."""
    return functional.embedding(indices, table[0])


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"A width of {width} cannot be shared among {heads} heads.")
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def remember(self, source: Tensor) -> KeysValues:
        keys, values = self.key_value(source).chunk(2, dim=-1)
        return self._split(keys), self._split(values)

    def forward(self, x: Tensor, memory: KeysValues, visible: Tensor | None = None) -> Tensor:
        """`visible` broadcasts to (batch, heads, queries, keys)."""
        queries, (keys, values) = self._split(self.query(x)), memory
        # Sequences are so short that on a CPU plain products in float32 beat the fused kernel and bfloat16.
        with torch.autocast("cpu", enabled=False):
            scores = (queries.float() * queries.shape[-1] ** -0.5) @ keys.float().transpose(-1, -2)
            if visible is not None:
                scores = scores.masked_fill(~visible, -torch.inf)
            attended = functional.softmax(scores, dim=-1) @ values.float()
        return self.out(attended.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention, self.mix = Attention(width, heads), feed_forward(width, 3 * width, width)
        self.before_attention, self.before_mix = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, visible: Tensor | None = None) -> Tensor:
        normed = self.before_attention(x)
        x = x + self.attention(normed, self.attention.remember(normed), visible)
        return x + self.mix(self.before_mix(x))


class Encoder(nn.Module):
    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        """`x` is (batch, length, width); `present` (batch, length) is False at padding."""
        visible = None if present is None else present[:, None, None]
        for layer in self.layers:
            x = layer(x, visible)
        return self.norm(x)


@dataclass
class LayerCache:
    """What one decoder layer has already computed: of the memory, and of the tokens so far."""

    memory: KeysValues
    past: KeysValues | None = None

    def keep(self, rows: Tensor) -> None:
        """Follow a beam. The memory has a batch of 1, which all rows share."""
        if self.past is not None:
            self.past = self.past[0][rows], self.past[1][rows]


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.cross, self.before_cross = Attention(width, heads), nn.LayerNorm(width)

    def extend(self, x: Tensor, cache: LayerCache) -> Tensor:
        """Process the tokens `x` that follow those in `cache`, and add them to it."""
        normed = self.before_attention(x)
        keys, values = self.attention.remember(normed)
        if cache.past is not None:
            keys, values = torch.cat([cache.past[0], keys], dim=2), torch.cat([cache.past[1], values], dim=2)
        cache.past = keys, values
        new, total = x.shape[1], keys.shape[2]
        causal = torch.ones(new, total, dtype=torch.bool, device=x.device).tril(total - new)
        x = x + self.attention(normed, cache.past, causal)
        x = x + self.cross(self.before_cross(x), cache.memory)
        return x + self.mix(self.before_mix(x))


class Decoder(nn.ModuleList):
    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__(DecoderLayer(width, heads) for _ in range(depth))

    def begin(self, memory: Tensor) -> list[LayerCache]:
        return [LayerCache(cast(DecoderLayer, layer).cross.remember(memory)) for layer in self]

    def forward(self, x: Tensor, positions: Tensor, caches: list[LayerCache]) -> Tensor:
        """`x` (rows, length, width) continues what `caches` hold. `positions` has a vector for every place."""
        done = 0 if caches[0].past is None else caches[0].past[0].shape[2]
        x = x + positions[:, done : done + x.shape[1]]
        for layer, cache in zip(self, caches, strict=True):
            x = cast(DecoderLayer, layer).extend(x, cache)
        return x
