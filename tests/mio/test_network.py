from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV

from skodesr import MIORegressor
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import variables_of
from skodesr._networks.mio.aggregators import AGGREGATORS
from skodesr._networks.mio.decoding import Beam, propose
from skodesr._networks.mio.features import MONOMIALS, describe
from skodesr._networks.mio.network import Inputs, MIOConfig, MIONetwork
from skodesr._networks.mio.synthetic import AMPLITUDE_LIMIT, FAMILIES, draw_system
from skodesr._networks.mio.tokens import CLOSE, FIRST_FUNCTION, MAX_LENGTH, PAD, TokenRules, decode, encode
from skodesr._networks.weights import load_network
from skodesr.pretrain import _mio
from tests.support import PREDATOR_PREY, STARTS, observe, solve

T = np.linspace(1, 10, 100)


def rescaled(pairs):
    runs = Dataset.join(pairs)
    return runs.rescaled(Scale.of(runs))


def tiny(aggregator="mean"):
    torch.manual_seed(0)
    return MIONetwork(MIOConfig(16, 2, 1, 2, aggregator, memory_depth=1)).eval()


@pytest.fixture(scope="module")
def pairs():
    return [(t[:n], x[:n]) for (t, x), n in zip(observe(PREDATOR_PREY, STARTS), (100, 60, 81), strict=True)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n_states", [1, 2, 3, 4])
def test_generated_runs_solve_their_system(family, n_states):
    system, states = draw_system(family, n_states, 3, T, np.random.default_rng(n_states))
    again = draw_system(family, n_states, 3, T, np.random.default_rng(n_states))[1]
    np.testing.assert_array_equal(states, again)
    assert states.shape == (3, 100, n_states)
    assert np.abs(states).max() < AMPLITUDE_LIMIT
    equations = [to_sympy(e, [f"x{i}" for i in range(n_states)]) for e in system]
    np.testing.assert_allclose(states[0, :10], solve(equations, states[0, 0], T[:10]), rtol=0.02, atol=2e-3)


def test_polynomials_follow_the_paper():
    rng = np.random.default_rng(0)
    drawn = [to_sympy(e, "ab") for _ in range(60) for e in draw_system("polynomial", 2, 1, T, rng)[0]]
    polynomials = [e.as_poly() for e in drawn if e.free_symbols]
    assert {p.total_degree() for p in polynomials} == {1, 2, 3}
    assert {len(p.terms()) for p in polynomials} == {1, 2, 3, 4, 5}


@given(st.sampled_from(FAMILIES), st.integers(0, 10**6))
def test_the_grammar_admits_every_training_sequence(family, seed):
    for equation in draw_system(family, 3, 1, T, np.random.default_rng(seed))[0]:
        tokens = encode(equation)
        if len(tokens) <= MAX_LENGTH:
            assert all(TokenRules(3).allowed(np.array([tokens[:k]], int))[0, t] for k, t in enumerate(tokens))
            assert variables_of(decode(tokens)) == variables_of(equation)
            assert family != "polynomial" or decode(tokens).form == equation.form


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_order_and_padding_of_runs_do_not_matter(aggregator, pairs):
    network, few, many = tiny(aggregator), describe(rescaled(pairs[:2])), describe(rescaled(pairs))
    alone = network.encode(Inputs.of([few]))
    torch.testing.assert_close(network.encode(Inputs.of([few, many]))[:2], alone, atol=1e-5, rtol=0)
    swapped = network.encode(Inputs.of([describe(rescaled(pairs[1::-1]))]))
    torch.testing.assert_close(swapped, alone, atol=1e-4, rtol=0)
    other = few._replace(runs=np.stack([few.runs[0], many.runs[2]]))
    assert (network.encode(Inputs.of([other])) - alone).abs().max() > 1e-2


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_every_aggregator_learns(aggregator):
    network, batch = tiny(aggregator), _mio.draw_batch(4, np.random.default_rng(0))
    optimizer, losses = torch.optim.Adam(network.parameters(), 1e-2), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(_mio.loss(network, batch))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.4 * losses[0]
    assert all(p.grad.abs().sum() > 0 for p in network.aggregator.parameters())
    assert all(p.grad.abs().sum() > 0 for p in network.memory.parameters())


def test_the_cache_gives_the_same_logits(pairs):
    network, inputs = tiny(), Inputs.of([describe(rescaled(pairs))])
    memory, tokens = network.encode(inputs), torch.tensor([[PAD, 4, 2, 4, 5], [PAD, 8, 5, 1, 1]])
    caches = network.decoder.begin(memory)
    stepwise = torch.cat([network.decode(tokens[:, [k]], inputs.role, caches) for k in range(5)], dim=1)
    torch.testing.assert_close(
        stepwise, network.decode(tokens, inputs.role, network.decoder.begin(memory)), atol=1e-5, rtol=0
    )


@torch.no_grad()
def test_every_sample_of_an_untrained_network_parses(pairs):
    network, inputs = tiny(), Inputs.of([describe(rescaled(pairs))])
    network.head[1].bias[CLOSE] = -8.0  # so that sequences run into the limit of their length
    grammar, memory = TokenRules(2, frozenset({"sin", "inv"})), network.encode(inputs)[:1]
    beam, step = Beam(50, 100.0, np.random.default_rng(0)), partial(network.decode, role=inputs.role[:1])
    sequences = beam.sample(step, network.decoder.begin(memory), grammar.allowed)
    assert len({tuple(tokens) for tokens in sequences}) == 50
    assert max(map(len, sequences)) == MAX_LENGTH
    for tokens in sequences:
        assert tokens.count(CLOSE) == 1 + sum(token >= FIRST_FUNCTION for token in tokens)
        assert variables_of(decode(tokens)) <= {0, 1}
        assert "exp" not in decode(tokens).form


def test_evidence_points_at_the_true_monomials(pairs):
    features = describe(rescaled(pairs))
    strongest = features.monomials[0, np.argsort(features.evidence[0, :, 11])[-2:]]
    assert {tuple(m) for m in MONOMIALS[strongest].tolist()} == {(0, 4, 4), (0, 1, 4)}


def test_bundled_weights_propose_what_the_data_show(pairs):
    network, rng = load_network(MIONetwork, "mio"), np.random.default_rng(0)
    assert (
        propose(network, rescaled(pairs), ["sin"], Beam(5, 0.0, rng))[0][0].form
        == "add(mul(#,x0),mul(#,x0,x1))"
    )
    spring = rescaled(observe(["x1", "-2*x0"], STARTS))
    assert propose(network, spring, ["sin"], Beam(5, 0.0, rng))[0][0].form == "mul(#,x1)"


def test_the_bundled_aggregators_can_be_grid_searched(frames):
    names = [f"mio-{aggregator}" for aggregator in AGGREGATORS]
    assert [load_network(MIONetwork, name).config.aggregator for name in names] == list(AGGREGATORS)
    model = MIORegressor(proposals="network", random_state=0)
    search = GridSearchCV(model, {"weights": names}, cv=[([0, 1], [2])], error_score="raise").fit(frames)
    assert search.best_score_ > 0.9
