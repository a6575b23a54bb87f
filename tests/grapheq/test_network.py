import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import constant, mul, variable
from skodesr._networks.grapheq import latent as latent_module
from skodesr._networks.grapheq.conditions import CONDITIONS
from skodesr._networks.grapheq.decoding import allowed_kinds, beam_search, decode
from skodesr._networks.grapheq.graphs import (
    KINDS,
    MAX_NODES,
    NONE,
    from_equation,
    is_valid,
    run_graph,
    to_equation,
)
from skodesr._networks.grapheq.network import GraphEqConfig, GraphEqNetwork
from skodesr._networks.grapheq.scoring import graph_errors
from skodesr._networks.grapheq.synthetic import _draw_prefix, draw_graph
from skodesr._networks.weights import load_network
from skodesr._search.budget import Budget
from skodesr.pretrain import _grapheq

POINTS = np.random.default_rng(0).uniform(0.2, 0.9, (5, 64))
EVERYTHING = allowed_kinds(KINDS)


def graph_of(*rows):
    """Rows such as ("sub", 0, 1). Operand 5 is the first row, and the output is added."""
    graph = np.full((MAX_NODES, 3), NONE)
    for k, (kind, *operands) in enumerate([*rows, ("output", 4 + len(rows))]):
        graph[k, : 1 + len(operands)] = KINDS.index(kind), *operands
    return graph


def tiny(condition="set-mlp5"):
    torch.manual_seed(0)
    return GraphEqNetwork(GraphEqConfig(48, 8, 16, 8, condition))


def read(network, size=4):
    batch = _grapheq.draw_batch(size, np.random.default_rng(0))
    return batch, *network.read(*batch[1:])


@given(st.integers(1, 5), st.integers(0, 10**6))
def test_equation_to_graph_and_back(n_variables, seed):
    graph = draw_graph(n_variables, np.random.default_rng(seed))
    np.testing.assert_array_equal(graph, draw_graph(n_variables, np.random.default_rng(seed)))
    assert is_valid(graph, n_variables)
    values = np.vstack([POINTS, np.zeros((NONE - 4, 64))])
    expected = values[run_graph(graph, np.ones(MAX_NODES), values)]
    defined = (np.abs(values) < 1e4).all(axis=0)
    equation = to_equation(graph)
    np.testing.assert_allclose(
        evaluate([equation], POINTS)[0, defined], expected[defined], rtol=1e-7, atol=1e-9
    )
    try:
        again = from_equation(equation)
    except ValueError:  # merging like terms made a number, such as 1/2, that takes too many nodes
        assume(False)
    assert is_valid(again, n_variables)
    np.testing.assert_allclose(
        evaluate([to_equation(again)], POINTS)[0, defined], expected[defined], 1e-7, 1e-9
    )


def test_the_generator_uses_all_operators_and_draws_shapes_evenly():
    rng = np.random.default_rng(0)
    assert {k for _ in range(400) for k in draw_graph(2, rng)[:, 0].tolist()} == {*range(13), NONE}
    shapes = [tuple(np.digitize(_draw_prefix(2, rng), [0, 5])) for _ in range(3000)]
    counts = [shapes.count(shape) for shape in set(shapes)]
    assert len(counts) == 6  # Schröder's number for two operators
    assert 420 < min(counts) <= max(counts) < 580


@pytest.mark.parametrize(("kind", "expected"), [("sub", "b - a"), ("div", "b/a"), ("pow", "b**a")])
def test_operand_order_is_kept(kind, expected):
    assert str(to_sympy(to_equation(graph_of((kind, 1, 0))), "ab")).replace("-a + b", "b - a") == expected


def test_invalid_graphs_and_constants_are_recognised():
    assert not is_valid(graph_of(("sin", 0, 1)), 2)
    assert not is_valid(graph_of(("add", 0, 2)), 2)
    assert not is_valid(graph_of(("sin", 0), ("cos", 0)), 1)
    with pytest.raises(ValueError, match="constant"):
        from_equation(mul(constant(2.5), variable(0)))


def test_scores_agree_with_numpy():
    graphs = np.array([graph_of(("sin", 0), ("sub", 5, 1)), graph_of(("log", 0), ("sqrt", 5))])
    y, weights = POINTS[2], POINTS[3]
    raw = np.average((np.sin(POINTS[0]) - POINTS[1] - y) ** 2, weights=weights)
    design = np.array([np.ones(64), np.sin(POINTS[0]), POINTS[1]]).T * np.sqrt(weights)[:, None]
    fitted = np.linalg.lstsq(design, y * np.sqrt(weights))[1][0] / weights.sum()
    np.testing.assert_allclose(graph_errors(graphs, POINTS, y, weights, False), [raw, np.inf])
    np.testing.assert_allclose(graph_errors(graphs, POINTS, y, weights, True), [fitted, np.inf])


def test_the_encoder_sees_operand_order_only_where_it_matters():
    network = tiny("none")
    graphs = [graph_of((kind, *operands)) for kind in ("add", "sub") for operands in ((0, 1), (1, 0))]
    graphs.insert(0, graph_of(("sin", 0), ("exp", 5), ("mul", 5, 6)))
    means = network.encode(torch.tensor(np.array(graphs)), torch.zeros(5, 5))[0]
    torch.testing.assert_close(means[1], means[2])
    assert (means[3] - means[4]).abs().max() > 1e-5
    torch.testing.assert_close(
        network.encode(torch.tensor(graphs[0])[None], torch.zeros(1, 5))[0][0], means[0]
    )


def test_the_order_of_points_does_not_matter():
    network = tiny()
    batch, condition, start = read(network)
    flipped = network.read(batch.points.flip(1), batch.summary, batch.n_variables)
    torch.testing.assert_close(flipped, (condition, start), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("condition", "size"), list(zip(CONDITIONS, (0, 121, 10, 5, 10), strict=True)))
def test_every_condition_learns_to_reconstruct(condition, size):
    network = tiny(condition)
    batch, given, _ = read(network, 8)
    assert given.shape == (8, size + 5)
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(100):
        optimizer.zero_grad()
        _grapheq.loss(network, batch).backward()
        optimizer.step()
    given = read(network, 8)[1][:2].detach()
    latent = network.encode(batch.graphs[:2], given)[0].detach()
    np.testing.assert_array_equal(decode(network, latent, given, 5, EVERYTHING), batch.graphs[:2])


def test_masking_makes_every_sample_an_equation():
    network, rng = tiny(), np.random.default_rng(0)
    latent, condition = torch.randn(300, 8), read(network)[1][:1].detach()
    graphs = decode(network, latent, condition, 2, allowed_kinds(["sin"]), rng)
    assert all(is_valid(graph, 2) for graph in graphs)
    assert {KINDS[k] for k in graphs[:, :, 0].ravel() if k != NONE} == {"add", "mul", "sub", "sin", "output"}
    assert (graphs[:, -1, 0] != NONE).any()
    assert not all(is_valid(graph, 2) for graph in decode(network, latent, condition, 2, None, rng))


def test_a_beam_holds_distinct_graphs_with_their_probabilities():
    network = load_network(GraphEqNetwork, "grapheq")
    batch, condition, start = read(network, 1)
    n_variables = int(batch.n_variables)
    graphs, scores = beam_search(network, start, condition, n_variables, EVERYTHING, 50)
    assert len({graph.tobytes() for graph in graphs}) == len(graphs) > 20
    assert all(is_valid(graph, n_variables) for graph in graphs)
    teacher = _grapheq.Teacher(torch.from_numpy(graphs))
    network.decode(start.expand(len(graphs), -1), condition.expand(len(graphs), -1), teacher)
    assert np.median(np.abs(scores + teacher.losses.numpy())) < 0.1  # masks remove a little probability


def test_bundled_weights_reconstruct_fresh_graphs():
    network = load_network(GraphEqNetwork, "grapheq")
    batch, condition, _ = read(network, 200)
    decoded = decode(network, network.encode(batch.graphs, condition)[0], condition, 5, None)
    assert (decoded == batch.graphs.numpy()).all(axis=(1, 2)).mean() > 0.7


def test_bayesian_optimisation_improves_on_its_first_points(monkeypatch):
    monkeypatch.setattr(latent_module, "_BEAM_WIDTH", 25)
    network, (a, b, c) = load_network(GraphEqNetwork, "grapheq"), POINTS[:3]
    improved = 0
    for y in (
        np.sin(a * b + c) / np.sqrt(a + b),
        np.exp(np.cos(a / b)) * (c - a),
        np.log(a + b * b) * np.tan(c) + a,
    ):
        lowest = []
        for n_iter in (0, 10):
            space = latent_module.LatentSpace(network, Table(POINTS[:3], y, np.ones(64)), KINDS, False)
            latent_module.optimise(space, 10, n_iter, Budget(), np.random.default_rng(0))
            lowest.append(min(space.errors.values()))
        improved += lowest[1] < 0.8 * lowest[0]
    assert improved >= 2


def test_the_gaussian_process_agrees_with_scikit_learns():
    rng = np.random.default_rng(0)
    points, scores, candidates = rng.normal(size=(20, 4)), rng.random(20), rng.normal(size=(7, 4))
    kernel = RBF(0.7 * np.median(pdist(points)))
    theirs = GaussianProcessRegressor(kernel, alpha=0.05, optimizer=None, normalize_y=True).fit(
        points, scores
    )
    ours = latent_module._gaussian_process(points, scores, candidates)
    np.testing.assert_allclose(ours, theirs.predict(candidates, return_std=True), rtol=1e-4)
