"""The processes that train together under `torchrun`. Without it, the team is this process alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from skodesr._networks.weights import usable_device


class _Objective(nn.Module):
    """DistributedDataParallel shares the gradients of a module's `forward`, so that must be the whole loss."""

    def __init__(self, network: nn.Module, loss: Callable[[Any, Any], Tensor]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, batch: Any) -> Tensor:
        return self.loss(self.network, batch)


class Team(NamedTuple):
    rank: int
    size: int
    device: torch.device

    def objective(self, network: nn.Module, loss: Callable[[Any, Any], Tensor]) -> Callable[[Any], Tensor]:
        """The loss of a batch, whose gradients are averaged over the team. All start from rank 0's weights."""
        module: nn.Module = _Objective(network, loss)
        if self.size > 1:
            module = DistributedDataParallel(module, find_unused_parameters=True)
        return module

    def agreed(self, value: float) -> float:
        """Rank 0's value, so that all take the same learning rate and stop at the same step."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return float(shared)


@contextmanager
def joined(device_name: str) -> Iterator[Team]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1:
        yield Team(0, 1, usable_device(device_name))
        return
    device = usable_device(f"cuda:{os.environ['LOCAL_RANK']}" if device_name == "cuda" else device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        team = Team(distributed.get_rank(), size, device)
        torch.manual_seed(torch.initial_seed() + team.rank)
        yield team
    finally:
        distributed.destroy_process_group()
