"""Graph-Eq's tables I and II: five conditions at two corpus sizes, and Bayesian optimisation against random samples."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import report
from benchmarks.autoencoder import quality
from benchmarks.papers.common import parser_for, publish, trained
from benchmarks.suites import HELD_OUT
from skodesr._compiled import Array, numerics
from skodesr._data.tables import Table
from skodesr._networks.grapheq.conditions import CONDITIONS
from skodesr._networks.grapheq.features import ROWS
from skodesr._networks.grapheq.graphs import KINDS, MAX_NODES, NONE, OUTPUT, run_graph, to_equation
from skodesr._networks.grapheq.latent import BATCH, FIRST_POINTS, LatentSpace, climb
from skodesr._networks.grapheq.network import GraphEqConfig, GraphEqNetwork
from skodesr._networks.grapheq.synthetic import draw_graph
from skodesr._networks.weights import load_network
from skodesr._search.budget import Budget
from skodesr.pretrain._grapheq import Batch, autoencoding_loss, batch_of
from skodesr.pretrain._loop import Task, TrainingSettings

Example = tuple[Array, Array, Array]  # a graph, inputs (variables, rows) and targets
_TRIALS = _ITERATIONS = 10
_MOST_OPERATORS = 6


def distinct_examples(count: int, rng: np.random.Generator) -> list[Example]:
    """Equations of up to 3 variables without constants, no two of one form, in random order."""
    examples: dict[str, Example] = {}
    values = np.zeros((NONE + 1, ROWS))
    while len(examples) < count:
        n = int(rng.integers(1, 4))
        graph, values[:n] = draw_graph(n, rng), rng.uniform(0.1, 1, (n, ROWS))
        y = values[run_graph(graph, np.ones(MAX_NODES), values)].copy()
        if np.argmax(graph[:, 0] == OUTPUT) <= _MOST_OPERATORS and 1e-6 < y.std() < 1e3:
            examples.setdefault(to_equation(graph).form, (graph, values[:n].copy(), y))
    listed = list(examples.values())
    return [listed[k] for k in rng.permutation(count)]


def _task(condition: str, corpus: Batch, size: int) -> Task:
    def draw(count: int, rng: np.random.Generator) -> Batch:
        rows = torch.from_numpy(rng.integers(size, size=count))
        return Batch(*(tensor[rows] for tensor in corpus))

    return Task(GraphEqNetwork(GraphEqConfig(96, 56, 32, 16, condition)), draw, autoencoding_loss)


def solution_rates(weights: Path | str, examples: list[Example]) -> list[float]:
    """How often an exact equation is decoded: by optimisation from the prior, and by as many samples of it."""
    network, solved = load_network(GraphEqNetwork, weights), []
    first, in_all = _TRIALS * FIRST_POINTS, _TRIALS * (FIRST_POINTS + _ITERATIONS * BATCH)
    for k, (_, x, y) in enumerate(examples):
        rng = np.random.default_rng([HELD_OUT, k])
        guided, blind = (LatentSpace(network, Table(x, y, np.ones(ROWS)), KINDS, False) for _ in range(2))
        points = rng.standard_normal((in_all, network.config.latent))
        graphs = blind.decode(points, rng)
        blind.errors_of(graphs)
        errors = guided.errors_of(graphs[:first])
        if not guided.exact and np.isfinite(errors).any():
            climb(guided, points[:first], errors, _TRIALS, _ITERATIONS, Budget(), rng)
        solved.append([guided.exact, blind.exact])
    return list(np.mean(solved, axis=0))


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for("conditions", __doc__, count=60)
    add = parser.add_argument
    add("--sizes", type=int, nargs="+", default=[2000, 12000], help="of the corpora (default: %(default)s)")
    add("--steps", type=int, default=1200, help="of 128 equations, for each model (default: %(default)s)")
    args = parser.parse_args(argv)
    largest, rng = max(args.sizes), np.random.default_rng([HELD_OUT, 0])
    with numerics():
        examples = distinct_examples(largest + max(args.count, largest // 10), rng)
        corpus, held_out = batch_of(examples[:largest]), examples[largest:]
        settings, test = TrainingSettings(np.inf, 128, 6e-3, max_steps=args.steps), batch_of(held_out)
        first = [["corpus", "condition", "reconstruction", "validity", "uniqueness", "novelty"]]
        second = [["solution rate", "Bayesian optimisation", "random samples"]]
        for size in args.sizes:
            seen = {to_equation(graph).form for graph, _, _ in examples[:size]}
            for condition in CONDITIONS:
                folder = args.out / f"{condition}-{size}"
                weights = trained(partial(_task, condition, corpus, size), settings, folder)
                shares = quality(load_network(GraphEqNetwork, weights), test, seen, rng)
                first.append([str(size), condition, *_percent(shares)])
                if size == largest:
                    second.append([condition, *_percent(solution_rates(weights, held_out[: args.count]))])
    publish(map(report.aligned, (first, second)), args.out)


def _percent(shares: Sequence[float]) -> list[str]:
    return [f"{100 * share:.0f}" for share in shares]


if __name__ == "__main__":
    main()
