"""The control for the MIO network: proposals from its training distribution, chosen without a look at the data."""

from collections import Counter
from collections.abc import Collection
from functools import cache

import numpy as np

from benchmarks.suites import HELD_OUT
from skodesr import MIORegressor
from skodesr._expressions.tree import Expr
from skodesr._networks.mio.tokens import MAX_LENGTH, decode, encode
from skodesr._search.systems.proposals import Proposer
from skodesr.pretrain._systems import Mix


@cache
def commonest_forms(n_states: int) -> list[list[Expr]]:
    """For each state, the forms of 3,000 training systems, the most frequent first."""
    mix, rng = Mix(states={n_states: 1.0}, runs=[1]), np.random.default_rng([HELD_OUT, n_states])
    systems = [mix.draw(rng, lambda system: list(map(encode, system)), MAX_LENGTH)[0] for _ in range(3000)]
    counts = [Counter(map(tuple, equations)) for equations in zip(*systems, strict=True)]
    return [[decode(tokens) for tokens, _ in count.most_common(200)] for count in counts]


class BlindRegressor(MIORegressor):
    """What beam search would propose if the network's input were noise. Fitting and ranking are the same."""

    def _proposer(self, operators: Collection[str]) -> Proposer:
        return lambda runs, states, rng: [commonest_forms(runs.n_states)[i][: self.beam_size] for i in states]
