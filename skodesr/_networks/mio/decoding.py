"""The network's proposals for each state's equation."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import Expr, mul, number, substitute, variable
from skodesr._networks.layers import LayerCache
from skodesr._networks.mio import floats
from skodesr._networks.mio.features import describe
from skodesr._networks.mio.network import Inputs, MIONetwork
from skodesr._networks.mio.paper import PaperNetwork, Points
from skodesr._networks.mio.synthetic import TIMES
from skodesr._networks.mio.tokens import PAD, TokenRules, decode

_TOKEN_OF_OPERATOR = {"sin": "sin", "exp": "exp", "log": "log", "div": "inv", "sqrt": "sqrt", "pow": "pow"}


class Beam(NamedTuple):
    size: int
    temperature: float
    rng: np.random.Generator

    def sample(
        self,
        logits_after: Callable[..., Tensor],
        caches: list[LayerCache],
        allowed_after: Callable[[Array], Array],
        independent: bool = False,
    ) -> list[list[int]]:
        """Grow a beam by drawing continuations without replacement, in proportion to probability^(1/temperature).

        At temperature 0 this is beam search. Finished sequences stay in the beam and compete with the rest.
        `independent` sequences each draw their own next token instead, as in ODEFormer and the paper.
        """
        device = caches[0].memory[0].device
        sequences, scores, previous = np.zeros((1, 0), np.int64), np.zeros(1), np.array([PAD])
        while not (allowed := allowed_after(sequences))[:, PAD].all():
            logits = logits_after(torch.from_numpy(previous).to(device)[:, None], caches=caches)[:, 0]
            logits = logits.float().cpu().nan_to_num().masked_fill(torch.from_numpy(~allowed), -torch.inf)
            totals = (scores[:, None] + logits.log_softmax(-1).numpy()).ravel()
            options = np.flatnonzero(np.isfinite(totals))
            keys = totals[options] + self.temperature * self.rng.gumbel(size=len(options))
            drawn = options[np.argsort(-keys, kind="stable")[: self.size]]
            if independent and self.temperature:
                rows = np.resize(np.arange(len(scores)), self.size)
                own = totals.reshape(allowed.shape)[rows]
                drawn = rows * own.shape[1] + (
                    own + self.temperature * self.rng.gumbel(size=own.shape)
                ).argmax(1)
            parents, previous = np.divmod(drawn, allowed.shape[1])
            sequences, scores = np.column_stack([sequences[parents], previous]), totals[drawn]
            for cache in caches:
                cache.keep(torch.from_numpy(parents).to(device))
        return [[token for token in row if token != PAD] for row in sequences[np.argsort(-scores)].tolist()]


@torch.inference_mode()
def propose(
    network: MIONetwork | PaperNetwork,
    runs: Dataset,
    operators: Collection[str],
    beam: Beam,
    states: Sequence[int] | None = None,
) -> list[list[Expr]]:
    """Up to `beam.size` distinct forms for those `states` of the rescaled `runs`, or for all; the likeliest first."""
    states = list(range(runs.n_states) if states is None else states)
    if isinstance(network, PaperNetwork):
        proposals = _whole_systems(network, runs, operators, beam)
        proposals = [proposals[i] for i in states]
    else:
        proposals = _single_equations(network, runs, operators, beam, states)
    distinct: list[dict[str, Expr]] = [{} for _ in proposals]
    for forms, equations in zip(distinct, proposals, strict=True):
        for equation in equations:
            forms.setdefault(equation.form, equation)
    return [list(forms.values()) for forms in distinct]


def _single_equations(
    network: MIONetwork, runs: Dataset, operators: Collection[str], beam: Beam, states: list[int]
) -> list[list[Expr]]:
    inputs = Inputs.of([describe(runs)]).to(network.device)
    functions = frozenset(token for name, token in _TOKEN_OF_OPERATOR.items() if name in operators)
    grammar, proposals = TokenRules(runs.n_states, functions), []
    for memory, role in zip(
        network.encode(inputs)[states].split(1), inputs.role[states].split(1), strict=True
    ):
        sequences = beam.sample(
            partial(network.decode, role=role), network.decoder.begin(memory), grammar.allowed
        )
        proposals.append(list(map(decode, sequences)))
    return proposals


def _whole_systems(
    network: PaperNetwork, runs: Dataset, operators: Collection[str], beam: Beam
) -> list[list[Expr]]:
    """With the paper's rescaling: to its times, and by the root mean square of the starts."""
    stretch, starts = np.ptp(TIMES) / runs.t.max(), np.nan_to_num(runs.x[runs.bounds[:-1]])
    sizes = np.sqrt((starts**2).mean(axis=0))
    sizes[sizes < 0.05] = 1.0  # a state that starts empty keeps its size over the whole runs
    memory = network.encode(Points.of([[(TIMES[0] + stretch * t, x / sizes) for t, x in runs]]))
    grammar = floats.PrefixGrammar(runs.n_states, operators)
    systems = map(
        floats.decode, beam.sample(network.decode, network.decoder.begin(memory), grammar.allowed, True)
    )
    shown = [mul(number(1 / size), variable(i)) for i, size in enumerate(sizes)]
    return [
        [mul(number(stretch * size), substitute(equation, shown)) for equation in equations]
        for size, equations in zip(sizes, zip(*systems, strict=True), strict=True)
    ]
