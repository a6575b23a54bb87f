"""The paper's five ways to condition on a table.

Each gives the *condition*, which the encoder and the decoder read, and everything that it knows of the
table, from which a starting point in the latent space is predicted.
"""

import torch
from torch import Tensor, nn

from skodesr._networks.grapheq.features import POINT_FEATURES, POLYNOMIAL, SUMMARY_FEATURES
from skodesr._networks.layers import Attention, feed_forward, learned

CONDITIONS = ("none", "polynomial", "set-mean", "set-mlp5", "set-mlp10")
_SEEDS, _INDUCING, _SUMMARY_TOKENS = 10, 4, 6


class _Block(nn.Module):
    """The multihead attention block of Lee et al. (2019): `queries` read `items`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.mix = Attention(width, 2), feed_forward(width, 2 * width, width)
        self.before_attention, self.before_mix = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, queries: Tensor, items: Tensor) -> Tensor:
        x = queries + self.attention(queries, self.attention.remember(self.before_attention(items)))
        return x + self.mix(self.before_mix(x))


class SetTransformer(nn.Module):
    """Attention through inducing points, then pooling by seeds. The order of the points does not matter."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.point = feed_forward(POINT_FEATURES, 2 * width, width)
        summary_width = _SUMMARY_TOKENS * width
        self.summary = nn.Linear(SUMMARY_FEATURES, summary_width)
        self.refine = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(summary_width), feed_forward(summary_width, summary_width, summary_width)
            )
            for _ in range(2)
        )
        self.inducing, self.seeds = learned(_INDUCING, width), learned(_SEEDS, width)
        self.gather, self.scatter, self.pool = _Block(width), _Block(width), _Block(width)

    def forward(self, points: Tensor, summary: Tensor) -> Tensor:
        """(tables, points, POINT_FEATURES) and (tables, SUMMARY_FEATURES) to (tables, _SEEDS, width)."""
        summary = self.summary(summary)
        for layer in self.refine:
            summary = summary + layer(summary)
        tokens = summary.unflatten(1, (_SUMMARY_TOKENS, -1))
        items = torch.cat([tokens, self.point(points)], dim=1)
        items = self.scatter(items, self.gather(self.inducing, items))
        # The summary's tokens also join the first seeds, which gives them a short path to the output.
        return self.pool(self.seeds + nn.functional.pad(tokens, (0, 0, 0, _SEEDS - _SUMMARY_TOKENS)), items)


class Conditioner(nn.Module):
    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.size = dict(zip(CONDITIONS, (0, POLYNOMIAL, _SEEDS, 5, 10), strict=True))[kind]
        self.known_size = _SEEDS * width if kind.startswith("set") else self.size
        if kind.startswith("set"):
            self.set_transformer, self.norm = SetTransformer(width), nn.LayerNorm(self.known_size)
        if kind.startswith("set-mlp"):
            self.reduce = feed_forward(self.known_size, width, self.size)

    def forward(self, points: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        """The condition (tables, size), and all that is known (tables, known_size)."""
        if not self.kind.startswith("set"):
            return summary[:, : self.size], summary[:, : self.size]
        output = self.set_transformer(points, summary)
        known = self.norm(output.flatten(1))
        return output.mean(dim=2) if self.kind == "set-mean" else self.reduce(known), known
