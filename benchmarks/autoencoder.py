"""`python -m benchmarks.autoencoder`: how well Graph-Eq weights encode and decode, and what training has seen."""

import argparse
from collections import Counter

import numpy as np
import torch

from benchmarks import suites
from benchmarks.problems import truth, width
from skodesr._expressions.symbolic import from_sympy
from skodesr._networks.weights import load_network
from skodesr.grapheq._decoding import decode
from skodesr.grapheq._graphs import is_valid, to_equation
from skodesr.grapheq._network import GraphEqNetwork
from skodesr.pretrain._grapheq import draw_batch


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.autoencoder", description=__doc__)
    parser.add_argument("--weights", default="grapheq")
    parser.add_argument("--suite", default="dags", help="whose overlap with the generator is measured")
    args, rng = (
        parser.parse_args(),
        np.random.default_rng([2, 0]),
    )  # pretraining draws from the streams 0 and 1
    network, batch = load_network(GraphEqNetwork, args.weights), draw_batch(2000, rng)
    conditions = network.read(*batch[1:])[0]
    latent, same, valid = network.encode(batch.graphs, conditions)[0], 0, 0
    for n in batch.n_variables.unique().tolist():
        rows = batch.n_variables == n
        decoded = decode(network, latent[rows], conditions[rows], n, None)
        same += (decoded == batch.graphs[rows].numpy()).all(axis=(1, 2)).sum()
        prior = torch.from_numpy(rng.standard_normal(latent[rows].shape, np.float32))
        valid += sum(is_valid(graph, n) for graph in decode(network, prior, conditions[rows], n, None))
    print(
        f"Without a mask: {same / 2000:.0%} of fresh graphs are reconstructed, and {valid / 2000:.0%}",
        end=" ",
    )
    print("of the prior's samples are valid.")

    drawn = Counter(
        to_equation(graph).form for _ in range(50) for graph in draw_batch(1000, rng).graphs.numpy()
    )
    problems = suites.load(args.suite)
    forms = [from_sympy(truth(p)[0], [f"x{i}" for i in range(width(p))]).form for p in problems]
    print(
        f"{np.mean([form in drawn for form in forms]):.0%} of the suite's equations are among 50,000 training draws."
    )


if __name__ == "__main__":
    main()
