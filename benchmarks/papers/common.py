"""What the experiments share: their flags, training at equal compute, and their tables."""

import argparse
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.problems import Problem
from benchmarks.suites import HELD_OUT
from benchmarks.sweep import Job
from skodesr._data.files import write_atomically
from skodesr._networks.mio.network import MIOConfig, MIONetwork
from skodesr._networks.weights import load_network
from skodesr.pretrain import _mio
from skodesr.pretrain._loop import Task, TrainingSettings, train
from skodesr.pretrain._systems import Mix


def parser_for(name: str, about: str | None, count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m benchmarks.papers.{name}", description=about)
    add = parser.add_argument
    add("--count", type=int, default=count, help="test problems of each size (default: %(default)s)")
    add(
        "--out",
        type=Path,
        default=Path("results", name),
        help="the same folder resumes (default: %(default)s)",
    )
    return parser


def trained(build: Callable[[], Task], settings: TrainingSettings, folder: Path) -> Path:
    """The weights after training on one core from seed 0."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with threadpool_limits(1):
        train(build(), settings, folder)
    return (folder / "weights.safetensors").resolve()


def small_mio(mix: Mix, minutes: float, folder: Path, **changes: Any) -> Path:
    """Trained for `minutes` of the CPU's own time, so that other work on the machine takes nothing from it."""
    config = replace(MIOConfig(width=64, encoder_depth=2, decoder_depth=2, evidence=False), **changes)

    def build() -> Task:
        return Task(MIONetwork(config), lambda size, rng: _mio.draw_batch(size, rng, mix), _mio.loss)

    return trained(build, TrainingSettings(minutes, 32, 4e-3, clock=time.process_time), folder)


@torch.inference_mode()
def losses(models: Mapping[str, Path | str], mix: Mix, systems: int, **labels: Any) -> list[dict[str, Any]]:
    """Nats per equation, on the same fresh systems for every model."""
    batch = _mio.draw_batch(systems, np.random.default_rng([HELD_OUT, 0]), mix)
    return [
        {"method": name, **labels, "loss": float(_mio.loss(load_network(MIONetwork, path), batch))}
        for name, path in models.items()
    ]


def jobs_for(
    method: str, options: list[Any], problems: list[Problem], runs: Iterable[int], noises: Sequence[float]
) -> list[Job]:
    return [
        Job("systems", "fresh", problem, method, options, noise, n_runs, 0.0, None, 0, 120.0)
        for n_runs in runs
        for noise in noises
        for problem in problems
    ]


def table(results: pd.DataFrame, value: str, by: str) -> str:
    """The mean of a loss, or a rate in percent, for each method and each value of `by`."""
    means = results.pivot_table(value, "method", by, sort=False).sort_index(axis=1)
    shown = means.map("{:.2f}".format if value == "loss" else lambda share: f"{100 * share:.0f}")
    cells = [
        [f"{value}, by {by}", *(f"{column:g}" for column in means)],
        *shown.reset_index().values.tolist(),
    ]
    return report.aligned(cells)


def publish(tables: Iterable[str], folder: Path) -> None:
    text = "\n\n".join(tables)
    write_atomically(folder / "summary.md", f"{text}\n".encode())
    print(text)
