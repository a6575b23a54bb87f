import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skodesr import MIORegressor
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.parsing import parse
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.symbolic import from_sympy
from skodesr._expressions.tree import constant, map_leaves, variables_of
from skodesr._networks.mio import floats
from skodesr._networks.mio.decoding import Beam, propose
from skodesr._networks.mio.paper import PaperConfig, PaperNetwork, Points
from skodesr._networks.mio.synthetic import FAMILIES, TIMES, draw_system
from skodesr._networks.weights import load_network
from skodesr.pretrain import _paper
from skodesr.pretrain.__main__ import _parser, settings_from, task_from
from skodesr.pretrain._loop import Task, TrainingSettings, train
from skodesr.pretrain._schedules import cosine, noam
from tests.support import assert_same_terms, solve

SMALL = PaperConfig(8, 1, 32, 1, 2, aggregator_depth=1, aggregator_heads=2)
# Starts whose root mean square is 1, which the paper's rescaling leaves as they are.
BY_HEART = [
    (["-0.4321*x0"], [[1.0], [-1.0]]),
    (["-0.1875*x0"], [[1.0], [-1.0]]),
    (["1.25*x1", "-0.6502*x0 - 0.07*x1"], [[1.0, 1.0], [-1.0, 1.0]]),
]


def system_of(texts):
    names = [f"x{i}" for i in range(len(texts))]
    return tuple(from_sympy(parse(text, names), names) for text in texts)


def runs_of(texts, starts):
    return [(TIMES, solve(texts, start, TIMES)) for start in starts]


@given(st.floats(-1e100, 1e100).filter(lambda value: value == 0 or abs(value) > 1e-96))
def test_a_float_keeps_four_significant_digits(value):
    tokens = floats.encode_floats(np.array(value)).tolist()
    assert len(tokens) == 3
    assert floats.decode(tokens)[0].value == pytest.approx(value, rel=5.01e-4, abs=0)


def test_the_vocabulary_of_floats_is_the_papers():
    assert floats.N_FLOAT_TOKENS - 1 == 10_203
    assert [
        floats.decode(row)[0].value for row in floats.encode_floats(np.array([9999.6, -0.012344])).tolist()
    ] == [
        1e4,
        -0.01234,
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_systems_survive_their_tokens_and_obey_the_grammar(family):
    rng, grammar = np.random.default_rng(0), floats.PrefixGrammar(2, MIORegressor._known_operators)
    for _ in range(5):
        system = draw_system(family, 2, 1, TIMES, rng)[0]
        rounded = [
            map_leaves(e, lambda a: constant(float(f"{a.value:.4g}")) if a.n_constants else a) for e in system
        ]
        tokens, points = floats.encode(system), rng.uniform(0.5, 1, (2, 5))
        np.testing.assert_allclose(evaluate(floats.decode(tokens), points), evaluate(rounded, points), 1e-9)
        assert all(grammar.allowed(np.array([tokens[:k]], int))[0, t] for k, t in enumerate(tokens))


def test_an_untrained_network_proposes_only_what_is_allowed():
    torch.manual_seed(0)
    network, runs = PaperNetwork(SMALL), Dataset.join(runs_of(*BY_HEART[2]))
    with torch.no_grad():
        network.head[1].bias[-10:] = 5.0  # operators, so that sequences run into the limit of their length
    proposals = propose(network, runs, ["sin"], Beam(2, 100.0, np.random.default_rng(0)))
    assert len(proposals) == 2
    for equation in (equation for equations in proposals for equation in equations):
        assert variables_of(equation) <= {0, 1}
        assert not any(name in equation.form for name in ("exp", "log", "cos"))


def test_the_presets_have_the_papers_sizes_and_schedules():
    first, second = (_parser().parse_args([f"mio-paper-{k}", "--minutes", "1"]) for k in (1, 2))
    for args, depth, batch_size, schedule, rate in (
        (first, 12, 55, cosine, 2e-4),
        (second, 16, 100, noam, 4e-4),
    ):
        settings = settings_from(args)
        assert (args.encoder_depth, args.encoder_width, args.heads, args.decoder_width) == (4, 256, 16, 512)
        assert (args.decoder_depth, settings.batch_size) == (depth, batch_size)
        assert (settings.schedule, settings.learning_rate, settings.plain_adam) == (schedule, rate, True)
    steps = (500, 1000, 16_000, 30_999, 31_000, 47_500, 64_001)
    assert [cosine(1, step, 0) for step in steps] == pytest.approx(
        [0.5, 1, 0.5, 0, 0.75, 0.375, 0.5625], abs=1e-6
    )
    assert [noam(1, step, 0) for step in (1000, 2000, 8000)] == [0.5, 1, 0.5]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    sequences = [torch.tensor(floats.encode(system_of(texts))) for texts, _ in BY_HEART]
    batch = _paper.Batch(
        Points.of([runs_of(*example) for example in BY_HEART]),
        torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True),
    )
    torch.manual_seed(0)
    folder, settings = (
        tmp_path_factory.mktemp("paper"),
        TrainingSettings(10, 3, 0.02, max_steps=250, plain_adam=True),
    )
    train(Task(PaperNetwork(SMALL), lambda *_: batch, _paper.loss), settings, folder)
    return folder / "weights.safetensors"


@pytest.mark.parametrize(("texts", "starts"), BY_HEART)
def test_a_small_copy_learns_systems_by_heart_with_their_constants(learned, texts, starts):
    runs = Dataset.join(runs_of(texts, starts))
    scale, points = Scale.of(runs), np.random.default_rng(0).normal(size=(len(texts), 9))
    beam = Beam(1, 0.0, np.random.default_rng(0))
    proposals = propose(load_network(PaperNetwork, learned), runs.rescaled(scale), [], beam)
    units = scale.sizes.tolist()
    found = [
        in_units(equation, units, unit / scale.time)
        for (equation,), unit in zip(proposals, units, strict=True)
    ]
    np.testing.assert_allclose(evaluate(found, points), evaluate(system_of(texts), points), 1e-9)


def test_its_weights_serve_the_estimator(learned):
    model = MIORegressor(weights=learned, proposals="network", beam_size=1, random_state=0)
    assert_same_terms(model.fit(runs_of(*BY_HEART[2])).equations_, BY_HEART[2][0], rel=1e-3)


def test_the_presets_have_the_papers_layers_and_sampling():
    sizes = "--encoder-width 16 --decoder-width 16 --encoder-depth 1 --decoder-depth 1 --heads 2"
    network = task_from(_parser().parse_args(["mio-paper-1", "--minutes", "1", *sizes.split()])).network
    (layer,) = network.encoder.layers
    assert layer.mix[0].out_features == 4 * 16
    np.testing.assert_allclose(layer(5 * torch.randn(1, 3, 16)).detach().std(-1, correction=0), 1, rtol=1e-3)

    def allowed(sequences):  # one token that is three times as likely as another, and then the end
        return np.tile([sequences.shape[1] > 0] + [sequences.shape[1] == 0] * 2, (len(sequences), 1))

    drawn = Beam(400, 1.0, np.random.default_rng(0)).sample(
        lambda previous, caches: torch.tensor([1.0, 3, 1]).log().expand(len(previous), 1, 3),
        network.decoder.begin(torch.zeros(1, 1, 16)),
        allowed,
        independent=True,
    )
    assert drawn.count([1]) == pytest.approx(300, abs=30)
