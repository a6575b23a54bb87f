"""`python -m benchmarks.recipes`: the default pretraining against changes to it, in short runs at equal compute."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import report, suites
from benchmarks.papers.common import publish, trained
from benchmarks.problems import is_system
from benchmarks.sweep import Job, sweep
from skodesr._networks.weights import load_network
from skodesr.pretrain.__main__ import _parser, settings_from, task_from

CHANGES = {  # flags of `python -m skodesr.pretrain`
    "mio": [
        "",
        "--width 64",
        "--width 192",
        "--memory-depth 1",
        "--no-evidence",
        "--generators polynomial trees",
    ],
    "grapheq": ["", "--hidden 96", "--hidden 288", "--set-width 96"],
}
_HELD_OUT_BATCHES, _BATCH_SIZE = 10, 200


def _arguments(network: str, change: str, minutes: float) -> argparse.Namespace:
    return _parser().parse_args([network, "--minutes", str(minutes), *change.split()])


def _train(network: str, change: str, minutes: float, folder: Path) -> Path:
    """By the CPU's own time, so that other work on the machine takes nothing from it."""
    args = _arguments(network, change, minutes)
    settings = replace(settings_from(args), clock=time.process_time)
    return trained(
        partial(task_from, args), settings, folder / (change.strip("-").replace(" ", "-") or "default")
    )


@torch.inference_mode()
def _losses(network: str, weights: Sequence[Path]) -> list[float]:
    """Nats per equation, on the same fresh examples of the default generators."""
    task, rng = task_from(_arguments(network, "", 1)), np.random.default_rng([suites.HELD_OUT, 0])
    batches = [task.draw_batch(_BATCH_SIZE, rng) for _ in range(_HELD_OUT_BATCHES)]
    models = (load_network(type(task.network), path) for path in weights)
    return [float(np.mean([float(task.loss(model, batch)) for batch in batches])) for model in models]


def _jobs(network: str, suite: str) -> list[Job]:
    """Fits of proposals alone, still without weights."""
    systems = network == "mio"
    problems = [problem for problem in suites.load(suite) if is_system(problem) == systems]
    if not problems:
        raise ValueError(f"{suite} has no {'systems' if systems else 'tables'}.")
    task, noise, runs, drop, rows = (
        ("systems", 0.05, 4, 0.0, None) if systems else ("tables", 0.0, None, None, 1000)
    )
    return [
        Job(task, suite, problem, "skodesr-network", [], noise, runs, drop, rows, 0, 120.0)
        for problem in problems
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recipes", description=__doc__)
    add = parser.add_argument
    add("network", choices=list(CHANGES))
    add("--minutes", type=float, default=5, help="of training each (default: %(default)s)")
    add("--suite", help="on which the proposals are fitted (default: systems, or dags)")
    add("--out", type=Path, default=Path("results", "recipes"), help="the same folder resumes")
    args = parser.parse_args(argv)
    try:
        jobs = _jobs(args.network, args.suite or ("systems" if args.network == "mio" else "dags"))
    except ValueError as error:
        parser.error(str(error))
    folder, changes, rate = args.out / args.network, CHANGES[args.network], report.RATES[jobs[0].task][0]
    weights = [_train(args.network, change, args.minutes, folder) for change in changes]
    cells = [["change", "loss", rate, "form"]]
    for change, path, loss in zip(changes, weights, _losses(args.network, weights), strict=True):
        rows = sweep(
            [job._replace(options=[{"weights": str(path)}]) for job in jobs], folder / "results.jsonl"
        )
        rates = (f"{100 * np.mean([row[name] for row in rows]):.0f}" for name in (rate, "form"))
        cells.append([change or "none", f"{loss:.2f}", *rates])
    publish([report.aligned(cells)], folder)


if __name__ == "__main__":
    main()
