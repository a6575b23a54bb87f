"""The command line of pretraining."""

import argparse
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from skodesr._compiled import announcing_compilation
from skodesr._networks.grapheq.conditions import CONDITIONS
from skodesr._networks.grapheq.graphs import MAX_VARIABLES
from skodesr._networks.grapheq.network import GraphEqConfig, GraphEqNetwork
from skodesr._networks.mio.aggregators import AGGREGATORS
from skodesr._networks.mio.network import MIOConfig, MIONetwork
from skodesr._networks.mio.paper import PaperConfig, PaperNetwork
from skodesr._networks.mio.tokens import MAX_STATES
from skodesr._networks.weights import Network, load_network
from skodesr.pretrain import _grapheq, _mio, _paper
from skodesr.pretrain._families import SystemFamily, read_members
from skodesr.pretrain._loop import Task, TrainingSettings, train
from skodesr.pretrain._schedules import Schedule, cosine, noam, trapezoid
from skodesr.pretrain._systems import GENERATORS, Mix, evenly


class _Recipe(NamedTuple):
    about: str
    network_type: type[Network]
    config: Any
    examples: Any  # a module with `draw_batch` and `loss`
    mix: Mix | None  # None for tables
    batch_sizes: tuple[int, int]  # on a CPU, and on a GPU
    learning_rate: float = 3e-3
    schedule: Schedule = trapezoid


_RECIPES = {
    "mio": _Recipe("MIORegressor's network", MIONetwork, MIOConfig(), _mio, _mio.MIX, (64, 512)),
    "grapheq": _Recipe(
        "GraphEqRegressor's network", GraphEqNetwork, GraphEqConfig(), _grapheq, None, (384, 3072)
    ),
    "mio-paper-1": _Recipe(
        "the MIO paper's first experiment, exactly",
        PaperNetwork,
        PaperConfig(post_norm=True, expansion=4),
        _paper,
        _paper.FIRST_MIX,
        (55, 55),
        2e-4,
        cosine,
    ),
    "mio-paper-2": _Recipe(
        "the MIO paper's second experiment, exactly",
        PaperNetwork,
        PaperConfig(decoder_depth=16, post_norm=True, expansion=4),
        _paper,
        _paper.SECOND_MIX,
        (100, 100),
        4e-4,
        noam,
    ),
}
_CHOICES = {"aggregator": list(AGGREGATORS), "condition": list(CONDITIONS)}
_DEFAULT = "default: %(default)s"


def _positive(kind: Callable[[str], float], most: float = np.inf) -> Callable[[str], float]:
    def positive(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"must be above zero, not {text}")
        if value > most:
            raise argparse.ArgumentTypeError(f"must be at most {most}, not {text}")
        return value

    return positive


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m skodesr.pretrain", description="Train, checkpoint and resume."
    )
    commands = parser.add_subparsers(dest="network", required=True)
    for name, recipe in _RECIPES.items():
        command = commands.add_parser(name, help=recipe.about)
        _add_training(command.add_argument, name, recipe)
        _add_examples(command.add_argument_group("examples").add_argument, recipe)
        _add_layers(command.add_argument_group("layers").add_argument, recipe)
    return parser


def _add_training(add: Callable[..., Any], name: str, recipe: _Recipe) -> None:
    add("--minutes", type=_positive(float), required=True, help="total, with earlier runs in the same folder")
    add("--device", default="cpu", help="cpu (the default) or cuda")
    add("--out", type=Path, default=Path("checkpoints", name), help=f"folder ({_DEFAULT})")
    add("--start-from", metavar="WEIGHTS", help="begin with these weights, and their layer sizes")
    add("--batch-size", type=_positive(int), help="default: {}, and {} on a GPU".format(*recipe.batch_sizes))
    add(
        "--learning-rate",
        type=_positive(float),
        default=recipe.learning_rate,
        help=f"at its peak ({_DEFAULT})",
    )
    add("--max-steps", type=_positive(int), help="end here, if that comes before --minutes")
    add("--mixed-precision", action=argparse.BooleanOptionalAction, help="bfloat16 (default: on a GPU)")
    add(
        "--workers",
        type=int,
        help="processes that generate data (default: none; on a GPU, all cores but one)",
    )
    add(
        "--reuse",
        type=_positive(int),
        default=0,
        metavar="EXAMPLES",
        help="keep so many recent examples, and train on them again rather than wait for the workers",
    )
    add("--threads", type=_positive(int), default=1, help=f"for torch on the CPU ({_DEFAULT})")
    add("--seed", type=int, default=0)


def _add_examples(add: Callable[..., Any], recipe: _Recipe) -> None:
    add("--family", type=Path, metavar="JSON", help="a file of your own equations")
    add("--family-share", type=_positive(float, 1), default=0.5, help=f"of the examples ({_DEFAULT})")
    if recipe.mix:
        add("--generators", nargs="+", choices=GENERATORS, help=f"default: {' '.join(recipe.mix.generators)}")
        add(
            "--states", nargs="+", type=_positive(int, MAX_STATES), help=f"default: {list(recipe.mix.states)}"
        )
        add("--runs", nargs="+", type=_positive(int), default=list(recipe.mix.runs), help=_DEFAULT)
    add(
        "--hard-share",
        type=_positive(float, 1),
        default=0.0,
        help="of the examples: 8 to 60 noisy values, as a laboratory measures them",
    )


def _add_layers(add: Callable[..., Any], recipe: _Recipe) -> None:
    for name, default in asdict(recipe.config).items():
        kind: dict[str, Any] = {"choices": _CHOICES[name]} if name in _CHOICES else {"type": _positive(int)}
        if isinstance(default, bool):
            kind = {"action": argparse.BooleanOptionalAction}
        add("--" + name.replace("_", "-"), default=default, help=_DEFAULT, **kind)


def settings_from(args: argparse.Namespace) -> TrainingSettings:
    gpu, recipe = args.device.startswith("cuda"), _RECIPES[args.network]
    return TrainingSettings(
        minutes=args.minutes,
        batch_size=args.batch_size or recipe.batch_sizes[gpu],
        learning_rate=args.learning_rate,
        device=args.device,
        mixed_precision=gpu if args.mixed_precision is None else args.mixed_precision,
        workers=args.workers if args.workers is not None else max(1, (os.cpu_count() or 1) - 1) if gpu else 0,
        seed=args.seed,
        max_steps=args.max_steps,
        schedule=recipe.schedule,
        plain_adam=recipe.network_type is PaperNetwork,
        reuse=args.reuse,
    )


def task_from(args: argparse.Namespace) -> Task:
    recipe = _RECIPES[args.network]
    if args.start_from:
        start = load_network(recipe.network_type, args.start_from)
        network = recipe.network_type(start.config)
        network.load_state_dict(start.state_dict())
    else:
        sizes = {name: getattr(args, name) for name in asdict(recipe.config)}
        network = recipe.network_type(recipe.network_type.config_type(**sizes))

    def drawing(family: SystemFamily | None) -> Callable[[int, np.random.Generator], Any]:
        if (mix := recipe.mix) is None:
            return partial(recipe.examples.draw_batch, family=family, hard=args.hard_share)
        generators = evenly(args.generators) if args.generators else mix.generators
        states = evenly(args.states) if args.states else mix.states
        return partial(
            recipe.examples.draw_batch,
            mix=Mix(generators, states, args.runs, mix.noise, family, args.hard_share),
        )

    if not args.family:
        return Task(network, drawing(None), recipe.examples.loss)
    members = read_members(args.family, bool(recipe.mix), MAX_STATES if recipe.mix else MAX_VARIABLES)
    for member in members:  # so that an unusable one is refused before any time is spent
        drawing(SystemFamily([member], 1.0))(2, np.random.default_rng(0))
    return Task(network, drawing(SystemFamily(members, args.family_share)), recipe.examples.loss)


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)
    try:
        with announcing_compilation(), threadpool_limits(args.threads, "blas"):
            train(task_from(args), settings_from(args), args.out)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"The weights are in {args.out / 'weights.safetensors'}.")


if __name__ == "__main__":
    main()
