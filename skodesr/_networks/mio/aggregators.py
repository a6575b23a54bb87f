"""The paper's four ways to fuse the runs of one system.

Each maps latents (systems, runs, positions, width) and a mask (systems, runs) of the runs that are
present to (systems, positions, width), whatever the order of the runs.
"""

import torch
from torch import Tensor, nn

from skodesr._networks.layers import USUAL, Attention, Encoder, Style, learned


def by_system(encoded: Tensor, present: Tensor) -> Tensor:
    """Latents, from a flat list of runs (runs, positions, width)."""
    places = present.flatten().argsort(descending=True, stable=True)[: len(encoded)]
    latents = encoded.new_zeros(present.numel(), *encoded.shape[1:])
    return latents.index_copy(0, places, encoded).unflatten(0, present.shape)


class Mean(nn.Module):
    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__()

    def forward(self, latents: Tensor, present: Tensor) -> Tensor:
        return _weighted(latents, present / present.sum(1, keepdim=True))


class Attentive(nn.Module):
    """A weighted mean, whose weights are a softmax over summaries of the runs."""

    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__()
        self.condense, self.relevance = _OverTime(width, heads, depth, style), nn.Linear(width, 1, bias=False)

    def forward(self, latents: Tensor, present: Tensor) -> Tensor:
        relevance = self.relevance(self.condense(latents)).squeeze(-1)  # (systems, runs)
        return _weighted(latents, relevance.masked_fill(~present, -torch.inf).softmax(1))


class TimeAgnostic(nn.Module):
    """At each position, one learned query attends to the runs."""

    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__()
        self.query, self.attention = learned(1, width), Attention(width, heads)

    def forward(self, latents: Tensor, present: Tensor) -> Tensor:
        runs, present = _by_position(latents, present)
        pooled = self.attention(self.query, self.attention.remember(runs), present[:, None, None])
        return pooled.reshape(len(latents), -1, latents.shape[-1])


class TimeAware(nn.Module):
    """At each position, an encoder reads a class token, the runs, and a summary of each whole run."""

    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__()
        self.condense = _OverTime(width, heads, depth, style)
        self.token, self.encoder = learned(1, width), Encoder(width, heads, depth, style)

    def forward(self, latents: Tensor, present: Tensor) -> Tensor:
        summaries = self.condense(latents)[:, :, None].expand_as(latents)
        runs, present = _by_position(torch.cat([latents, summaries], dim=1), present.repeat(1, 2))
        sequence = torch.cat([self.token.expand(len(runs), -1, -1), runs], dim=1)  # (.., 2 runs + 1, width)
        pooled = self.encoder(sequence, torch.cat([torch.ones_like(present[:, :1]), present], dim=1))[:, 0]
        return pooled.reshape(len(latents), -1, latents.shape[-1])


class _OverTime(nn.Module):
    """Condense each run to the output of a class token: (systems, runs, width)."""

    def __init__(self, width: int, heads: int, depth: int, style: Style = USUAL) -> None:
        super().__init__()
        self.token, self.encoder = learned(1, width), Encoder(width, heads, depth, style)

    def forward(self, latents: Tensor) -> Tensor:
        runs = latents.flatten(0, 1)
        encoded = self.encoder(torch.cat([self.token.expand(len(runs), -1, -1), runs], dim=1))
        return encoded[:, 0].unflatten(0, latents.shape[:2])


def _weighted(latents: Tensor, weights: Tensor) -> Tensor:
    return (latents * weights[:, :, None, None]).sum(1)


def _by_position(latents: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Make each position of each system a sequence of runs."""
    return latents.transpose(1, 2).flatten(0, 1), present.repeat_interleave(latents.shape[2], dim=0)


AGGREGATORS = {"mean": Mean, "attentive": Attentive, "time-agnostic": TimeAgnostic, "time-aware": TimeAware}
