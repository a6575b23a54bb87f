"""One training loop for every network: fresh synthetic batches, a time budget, and checkpoints."""

import io
import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skodesr._data.files import write_atomically
from skodesr._networks.weights import Network, save_network
from skodesr.pretrain._batches import VALIDATION, Stream, supply
from skodesr.pretrain._optimizers import optimizers_for
from skodesr.pretrain._schedules import Schedule, trapezoid
from skodesr.pretrain._team import Team, joined

CHECKPOINT_VERSION = 1
_MOST_HELD_OUT = 3072  # examples, rounded up to whole batches
logger = logging.getLogger("skodesr.pretrain")


@dataclass(frozen=True)
class Task:
    """What to train. `draw_batch` takes a batch size and a generator, and must pickle."""

    network: Network
    draw_batch: Callable[[int, np.random.Generator], Any]
    loss: Callable[[Any, Any], Tensor]


@dataclass(frozen=True)
class TrainingSettings:
    minutes: float
    batch_size: int
    learning_rate: float
    device: str = "cpu"
    mixed_precision: bool = False
    workers: int = 0
    seed: int = 0
    max_steps: int | None = None
    checkpoint_seconds: float = 120.0
    schedule: Schedule = trapezoid
    plain_adam: bool = False
    clock: Callable[[], float] = time.perf_counter  # by which `minutes` are counted
    reuse: int = 0  # examples that are kept, for steps that would otherwise wait for the workers


@dataclass
class Progress:
    steps: int = 0
    examples: int = 0
    seconds: float = 0.0
    validation_loss: float | None = None
    reused: int = 0  # of the examples


def train(task: Task, settings: TrainingSettings, folder: Path) -> Progress:
    """Train until the budget, which counts earlier runs in `folder`, is spent.

    Writes `checkpoint.pt` to resume from and `weights.safetensors` to use, also on Ctrl-C.
    """
    with joined(settings.device) as team:
        return _train(task, settings, folder, team)


def _train(task: Task, settings: TrainingSettings, folder: Path, team: Team) -> Progress:
    device = team.device
    network = task.network.to(device)
    optimizers = optimizers_for(network, settings.plain_adam)
    folder.mkdir(parents=True, exist_ok=True)
    progress = _resume(network, optimizers, folder / "checkpoint.pt")
    count = min(8, math.ceil(_MOST_HELD_OUT / settings.batch_size))
    held_out = [
        task.draw_batch(settings.batch_size, np.random.default_rng([VALIDATION, k])) for k in range(count)
    ]
    stream = Stream(task.draw_batch, settings.batch_size, settings.seed, progress.steps, team.rank)
    batches = supply(stream, settings.workers, settings.reuse)
    objective = team.objective(network, task.loss)

    def checkpoint() -> None:
        if team.rank:
            return
        with torch.no_grad():
            progress.validation_loss = float(
                np.mean([float(task.loss(network, batch)) for batch in held_out])
            )
        _save(network, optimizers, progress, folder)
        logger.info(
            "%.1f min, %d steps, %d examples%s, validation loss %.3f",
            *(progress.seconds / 60, progress.steps, progress.examples),
            f" ({progress.reused} of them reused)" if progress.reused else "",
            progress.validation_loss,
        )

    saved_at = progress.seconds
    try:
        while (spent := _share_spent(progress, settings)) < 1:
            began = settings.clock()
            rate = settings.schedule(settings.learning_rate, progress.steps + 1, spent)
            batch, reused = next(batches)
            with torch.autocast(device.type, torch.bfloat16, enabled=settings.mixed_precision):
                loss = objective(batch)
            _descend(network, optimizers, loss, rate)
            progress.steps += 1
            progress.examples += settings.batch_size * team.size
            progress.reused += reused * settings.batch_size * team.size
            progress.seconds += team.agreed(settings.clock() - began)
            if progress.seconds - saved_at >= settings.checkpoint_seconds:
                checkpoint()
                saved_at = progress.seconds
    except KeyboardInterrupt:
        logger.info("Interrupted. The same command resumes from here.")
    finally:
        batches.close()
    checkpoint()
    return progress


def _share_spent(progress: Progress, settings: TrainingSettings) -> float:
    by_steps = progress.steps / settings.max_steps if settings.max_steps else 0.0
    return max(progress.seconds / (60 * settings.minutes), by_steps)


def _descend(network: Network, optimizers: list[torch.optim.Optimizer], loss: Tensor, rate: float) -> None:
    network.zero_grad()
    loss.backward()
    if not torch.isfinite(torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)):
        logger.warning("Skipped a batch whose gradient is not finite.")
        return
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()


def _save(
    network: Network, optimizers: list[torch.optim.Optimizer], progress: Progress, folder: Path
) -> None:
    state = {
        "format": CHECKPOINT_VERSION,
        "config": asdict(network.config),
        "network": network.state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        "progress": asdict(progress),
    }
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_atomically(folder / "checkpoint.pt", buffer.getvalue())
    save_network(network, folder / "weights.safetensors", asdict(progress))


def _resume(network: Network, optimizers: list[torch.optim.Optimizer], path: Path) -> Progress:
    if not path.exists():
        return Progress()
    try:
        state = torch.load(path, map_location=network.device, weights_only=True)
        version, config = state["format"], state["config"]
    except Exception as error:  # torch raises many kinds for a damaged archive
        raise ValueError(
            f"{path} is damaged, or is not a skodesr checkpoint. Choose another folder."
        ) from error
    if version > CHECKPOINT_VERSION:
        raise ValueError(f"{path} has checkpoint format {version}, which needs a newer skodesr.")
    if asdict(network.config_type()) | config != asdict(network.config):  # newer options have defaults
        raise ValueError(
            f"{path} trains another network, {config}. Repeat its options, or choose another folder."
        )
    network.load_state_dict(state["network"])
    for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    logger.info("Resuming after %d steps.", state["progress"]["steps"])
    return Progress(**state["progress"])
