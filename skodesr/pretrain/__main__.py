"""The command line of pretraining."""

import argparse
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from skodesr._compiled import announcing_compilation
from skodesr._networks.weights import Network, load_network
from skodesr.grapheq._conditions import CONDITIONS
from skodesr.grapheq._network import GraphEqNetwork
from skodesr.mio._aggregators import AGGREGATORS
from skodesr.mio._network import MIONetwork
from skodesr.pretrain import _grapheq, _mio
from skodesr.pretrain._loop import Settings, Task, train

# For each network: its type, its module of examples and loss, and its batch size on a CPU.
_RECIPES: dict[str, tuple[type[Network], Any, int]] = {
    "mio": (MIONetwork, _mio, 64),
    "grapheq": (GraphEqNetwork, _grapheq, 384),
}
_CHOICES = {"aggregator": list(AGGREGATORS), "condition": list(CONDITIONS)}


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"must be above zero, not {text}")
        return value

    return positive


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m skodesr.pretrain", description="Train, checkpoint and resume."
    )
    commands = parser.add_subparsers(dest="network", required=True)
    for name, (network_type, _, batch_size) in _RECIPES.items():
        add = commands.add_parser(name, help=f"train the {name} network").add_argument
        add(
            "--minutes",
            type=_positive(float),
            required=True,
            help="total, with earlier runs in the same folder",
        )
        add("--device", default="cpu", help="cpu (the default) or cuda")
        add("--out", type=Path, default=Path("checkpoints", name), help="folder (default: %(default)s)")
        add("--start-from", metavar="WEIGHTS", help="begin with these weights, and their layer sizes")
        add("--batch-size", type=_positive(int), help=f"default: {batch_size}, and 8 times that on a GPU")
        add("--learning-rate", type=_positive(float), default=3e-3, help="at its peak (default: %(default)s)")
        add("--max-steps", type=_positive(int), help="end here, if that comes before --minutes")
        add("--mixed-precision", action=argparse.BooleanOptionalAction, help="bfloat16 (default: on a GPU)")
        add(
            "--workers",
            type=int,
            help="processes that generate data (default: none; on a GPU, all cores but one)",
        )
        add("--threads", type=_positive(int), default=1, help="for torch on the CPU (default: %(default)s)")
        add("--seed", type=int, default=0)
        for field in fields(network_type.config_type()):
            kind = str if field.name in _CHOICES else _positive(int)
            flag = "--" + field.name.replace("_", "-")
            add(
                flag,
                type=kind,
                default=field.default,
                choices=_CHOICES.get(field.name),
                help="default: %(default)s",
            )
    return parser


def settings_from(args: argparse.Namespace) -> Settings:
    gpu = args.device.startswith("cuda")
    return Settings(
        minutes=args.minutes,
        batch_size=args.batch_size or _RECIPES[args.network][2] * (8 if gpu else 1),
        learning_rate=args.learning_rate,
        device=args.device,
        mixed_precision=gpu if args.mixed_precision is None else args.mixed_precision,
        workers=args.workers if args.workers is not None else max(1, (os.cpu_count() or 1) - 1) if gpu else 0,
        seed=args.seed,
        max_steps=args.max_steps,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)
    network_type, recipe, _ = _RECIPES[args.network]
    try:
        if args.start_from:
            start = load_network(network_type, args.start_from)
            network = network_type(start.config)
            network.load_state_dict(start.state_dict())
        else:
            sizes = {field.name: getattr(args, field.name) for field in fields(network_type.config_type())}
            network = network_type(network_type.config_type(**sizes))
        with announcing_compilation(), threadpool_limits(args.threads, "blas"):
            train(Task(network, recipe.draw_batch, recipe.loss), settings_from(args), args.out)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"The weights are in {args.out / 'weights.safetensors'}.")


if __name__ == "__main__":
    main()
