"""`python -m benchmarks.recall`: how often MIO weights propose the true form of a fresh equation."""

import argparse
from collections.abc import Sequence

import numpy as np

from benchmarks.suites import HELD_OUT
from skodesr import MIORegressor
from skodesr._data.dataset import Scale
from skodesr._networks.mio.decoding import Beam, propose
from skodesr._networks.mio.network import MIONetwork
from skodesr._networks.mio.tokens import MAX_LENGTH, decode, encode
from skodesr._networks.weights import load_network
from skodesr.pretrain._systems import Mix

_BEAMS = (1, 5, 20)


def true_ranks(network: MIONetwork, mix: Mix, systems: int) -> list[float]:
    """For each equation the place of its true form in a beam search, from 1, or infinity."""
    rng, ranks = np.random.default_rng([HELD_OUT, 0]), []
    beam = Beam(max(_BEAMS), 0.0, np.random.default_rng(0))
    for _ in range(systems):
        truths, runs = mix.draw(rng, lambda system: list(map(encode, system)), MAX_LENGTH)
        proposals = propose(network, runs.rescaled(Scale.of(runs)), MIORegressor._known_operators, beam)
        for tokens, equations in zip(truths, proposals, strict=True):
            places = {equation.form: k for k, equation in enumerate(equations, 1)}
            ranks.append(places.get(decode(tokens).form, np.inf))
    return ranks


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recall", description=__doc__)
    parser.add_argument("--weights", default="mio")
    parser.add_argument("--count", type=int, default=400, help="systems (default: %(default)s)")
    args = parser.parse_args(argv)
    ranks = np.array(true_ranks(load_network(MIONetwork, args.weights), Mix(), args.count))
    for first in _BEAMS:
        print(
            f"The first {first} hold the true form of {np.mean(ranks <= first):.0%} of {len(ranks)} equations."
        )


if __name__ == "__main__":
    main()
