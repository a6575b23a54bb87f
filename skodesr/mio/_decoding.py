"""Beam sampling: the network's proposals for each state's equation."""

from collections.abc import Collection

import numpy as np
import torch

from skodesr._data.runs import Runs
from skodesr._expressions.tree import Expr
from skodesr.mio._features import describe
from skodesr.mio._network import Inputs, MIONetwork
from skodesr.mio._tokens import MAX_LENGTH, PAD, Grammar, decode

_TOKEN_OF_OPERATOR = {"sin": "sin", "exp": "exp", "log": "log", "div": "inv", "sqrt": "sqrt", "pow": "pow"}


@torch.inference_mode()
def propose(
    network: MIONetwork,
    runs: Runs,
    operators: Collection[str],
    beam_size: int,
    temperature: float,
    rng: np.random.Generator,
) -> list[list[Expr]]:
    """Up to `beam_size` distinct forms for each state of the rescaled `runs`, the most likely first."""
    inputs = Inputs.of([describe(runs)]).to(network.device)
    memory = network.encode(inputs)
    grammar = Grammar(
        runs.n_states, frozenset(t for name, t in _TOKEN_OF_OPERATOR.items() if name in operators)
    )
    proposals = []
    for i in range(runs.n_states):
        sequences = beam_sample(network, memory[[i]], inputs.role[[i]], grammar, beam_size, temperature, rng)
        proposals.append(list({(form := decode(tokens)).form: form for tokens in sequences}.values()))
    return proposals


def beam_sample(
    network: MIONetwork,
    memory: torch.Tensor,
    role: torch.Tensor,
    grammar: Grammar,
    beam_size: int,
    temperature: float,
    rng: np.random.Generator,
) -> list[list[int]]:
    """Grow a beam by drawing continuations without replacement, in proportion to probability^(1/temperature).

    At temperature 0 this is beam search. Finished sequences stay in the beam and compete with the rest.
    """
    caches = network.begin(memory)
    sequences, scores, previous = np.zeros((1, 0), np.int64), np.zeros(1), np.array([PAD])
    for _ in range(MAX_LENGTH):
        allowed = grammar.allowed(sequences)
        if allowed[:, PAD].all():
            break
        logits = network.decode(torch.from_numpy(previous).to(network.device)[:, None], role, caches)[:, 0]
        logits = logits.float().cpu().nan_to_num().masked_fill(torch.from_numpy(~allowed), -torch.inf)
        totals = (scores[:, None] + logits.log_softmax(-1).numpy()).ravel()
        drawn = np.argsort(-(totals + temperature * rng.gumbel(size=len(totals))), kind="stable")[:beam_size]
        drawn = drawn[np.isfinite(totals[drawn])]
        parents, previous = np.divmod(drawn, allowed.shape[1])
        sequences, scores = np.column_stack([sequences[parents], previous]), totals[drawn]
        for cache in caches:
            cache.keep(torch.from_numpy(parents).to(network.device))
    return [[token for token in row if token != PAD] for row in sequences[np.argsort(-scores)].tolist()]
