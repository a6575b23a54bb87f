"""`python -m benchmarks.autoencoder`: how well Graph-Eq weights encode and decode, and what training has seen."""

import argparse
from collections.abc import Container

import numpy as np
import torch

from benchmarks import suites
from benchmarks.problems import truth, width
from skodesr._expressions.symbolic import from_sympy
from skodesr._networks.grapheq.decoding import decode
from skodesr._networks.grapheq.graphs import is_valid, to_equation
from skodesr._networks.grapheq.network import GraphEqNetwork
from skodesr._networks.weights import load_network
from skodesr.pretrain._grapheq import Batch, draw_batch


@torch.inference_mode()
def quality(
    network: GraphEqNetwork, batch: Batch, seen: Container[str], rng: np.random.Generator
) -> list[float]:
    """The paper's four shares, without the decoding mask: of the graphs that are reconstructed; of samples from
    the prior that are valid; and of the valid ones that are distinct, and that are not among the forms `seen`.
    """
    conditions = network.read(*batch[1:])[0]
    latent, same, forms = network.encode(batch.graphs, conditions)[0], 0, []
    for n in batch.n_variables.unique().tolist():
        rows = batch.n_variables == n
        decoded = decode(network, latent[rows], conditions[rows], n, None)
        same += (decoded == batch.graphs[rows].numpy()).all(axis=(1, 2)).sum()
        prior = torch.from_numpy(rng.standard_normal(latent[rows].shape, np.float32))
        samples = decode(network, prior, conditions[rows], n, None)
        forms += [to_equation(graph).form for graph in samples if is_valid(graph, n)]
    valid, novel = max(len(forms), 1), sum(form not in seen for form in forms)
    return [same / len(latent), len(forms) / len(latent), len(set(forms)) / valid, novel / valid]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.autoencoder", description=__doc__)
    parser.add_argument("--weights", default="grapheq")
    parser.add_argument("--suite", default="dags", help="whose overlap with the generator is measured")
    args, rng = parser.parse_args(), np.random.default_rng([suites.HELD_OUT, 0])
    batch = draw_batch(2000, rng)
    drawn = {to_equation(graph).form for _ in range(50) for graph in draw_batch(1000, rng).graphs.numpy()}
    same, valid, _, _ = quality(load_network(GraphEqNetwork, args.weights), batch, drawn, rng)
    print(
        f"Without a mask: {same:.0%} of fresh graphs are reconstructed, and {valid:.0%} of the prior's are valid."
    )
    problems = suites.load(args.suite)
    forms = [from_sympy(truth(p)[0], [f"x{i}" for i in range(width(p))]).form for p in problems]
    print(
        f"{np.mean([form in drawn for form in forms]):.0%} of the suite's equations are among 50,000 training draws."
    )


if __name__ == "__main__":
    main()
