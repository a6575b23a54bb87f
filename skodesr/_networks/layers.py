"""Transformer layers, with a key/value cache for decoding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, length, width / heads)


class Style(NamedTuple):
    """ODEFormer's, and so the MIO paper's, is `Style(True, 4)`. Normalising first trains faster."""

    post_norm: bool = False  # whether a layer normalises after each block, rather than before
    expansion: int = 3  # of the width, inside the feed-forward block


USUAL = Style()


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
    def __init__(self, width: int, heads: int, style: Style) -> None:
        super().__init__()
        self.attention, self.mix = (
            Attention(width, heads),
            feed_forward(width, style.expansion * width, width),
        )
        self.before_attention, self.before_mix = nn.LayerNorm(width), nn.LayerNorm(width)
        self.post_norm = style.post_norm

    def _residual(self, x: Tensor, block: Callable[[Tensor], Tensor], norm: nn.Module) -> Tensor:
        return norm(x + block(x)) if self.post_norm else x + block(norm(x))

    def forward(self, x: Tensor, visible: Tensor | None = None) -> Tensor:
        x = self._residual(
            x, lambda y: self.attention(y, self.attention.remember(y), visible), self.before_attention
        )
        return self._residual(x, self.mix, self.before_mix)


class Encoder(nn.Module):
    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(width, heads, style) for _ in range(depth))
        self.norm, self.post_norm = nn.LayerNorm(width), style.post_norm

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        """`x` is (batch, length, width); `present` (batch, length) is False at padding."""
        visible = None if present is None else present[:, None, None]
        x = self.norm(x) if self.post_norm else x
        for layer in self.layers:
            x = layer(x, visible)
        return x if self.post_norm else self.norm(x)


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
    def __init__(self, width: int, heads: int, style: Style) -> None:
        super().__init__(width, heads, style)
        self.cross, self.before_cross = Attention(width, heads), nn.LayerNorm(width)

    def extend(self, x: Tensor, cache: LayerCache) -> Tensor:
        """Process the tokens `x` that follow those in `cache`, and add them to it."""

        def attend(y: Tensor) -> Tensor:
            keys, values = self.attention.remember(y)
            if cache.past is not None:
                keys, values = (
                    torch.cat([cache.past[0], keys], dim=2),
                    torch.cat([cache.past[1], values], dim=2),
                )
            cache.past, new, total = (keys, values), y.shape[1], keys.shape[2]
            causal = (
                torch.ones(new, total, dtype=torch.bool, device=y.device).tril(total - new)
                if new > 1
                else None
            )
            return self.attention(y, cache.past, causal)

        x = self._residual(x, attend, self.before_attention)
        x = self._residual(x, lambda y: self.cross(y, cache.memory), self.before_cross)
        return self._residual(x, self.mix, self.before_mix)


class Decoder(nn.ModuleList):
    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__(DecoderLayer(width, heads, style) for _ in range(depth))

    def begin(self, memory: Tensor) -> list[LayerCache]:
        return [LayerCache(cast(DecoderLayer, layer).cross.remember(memory)) for layer in self]

    def forward(
        self, x: Tensor, positions: Tensor, caches: list[LayerCache], first: nn.Module | None = None
    ) -> Tensor:
        """`x` (rows, length, width) continues what `caches` hold. `positions` has a vector for every place."""
        done = 0 if caches[0].past is None else caches[0].past[0].shape[2]
        x = x + positions[:, done : done + x.shape[1]]
        x = first(x) if first else x
        for layer, cache in zip(self, caches, strict=True):
            x = cast(DecoderLayer, layer).extend(x, cache)
        return x
