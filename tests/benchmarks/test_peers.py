"""SINDy and FFX are the real packages. The others run where they are installed."""

import argparse
import os

import numpy as np
import pytest
import sympy
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from benchmarks.peers.base import OnSlopes
from benchmarks.peers.ffx import FFX
from benchmarks.peers.odeformer import ODEFormer, _first_valid
from benchmarks.peers.operon import Operon
from benchmarks.peers.pysr import PySR
from benchmarks.peers.sindy import SINDy, TunedSINDy
from tests.support import PREDATOR_PREY, STARTS, assert_same_terms, observe

RUNS = observe(PREDATOR_PREY, STARTS, points=200, noise=0)
X = np.random.default_rng(0).uniform(1, 3, (80, 2))


def test_sindy_in_a_grid_search():
    grid = GridSearchCV(SINDy(), {"threshold": [5, 0.1]}, cv=3).fit(RUNS)
    assert grid.best_params_ == {"threshold": 0.1}
    assert_same_terms(grid.best_estimator_.equations_, PREDATOR_PREY, rel=0.01)
    np.testing.assert_allclose(grid.predict(RUNS)[0][1], RUNS[0][1], atol=0.05)


def test_tuned_sindy_reaches_what_the_papers_setting_cannot():
    pendulum = ["x1", "-2*sin(x0) - 0.08*x1"]
    runs = observe(pendulum, [(2.8, 0), (-1, 2), (0.5, -2.5)], points=150, noise=0.003)
    assert_same_terms(TunedSINDy().fit(runs).equations_, pendulum)
    assert not SINDy().fit(runs).equations_[1].has(sympy.sin)


def test_ffx_on_slopes_without_functions():
    runs = observe(["1 - 0.5*x0"], [0.2, 5], points=60, noise=0)
    model = clone(OnSlopes(FFX(), smooth=True)).set_params(
        regressor__nonlinear=False, regressor__hinges=False
    )
    assert model.fit(runs).score(runs) > 0.99
    assert not model.equations_[0].atoms(sympy.Function, sympy.Max)


def test_ffx_equations_are_its_own_predictions(monkeypatch):
    import ffx

    fronts, run = [], ffx.run
    monkeypatch.setattr(ffx, "run", lambda *arguments: fronts.append(run(*arguments)) or fronts[0])
    x = X[:, :1]
    model = FFX().fit(x, np.abs(x[:, 0] - 2) + np.log(x[:, 0]))
    assert model.equations_[0].has(sympy.Max)
    np.testing.assert_allclose(model.predict(x), fronts[0][-1].simulate(x))


def test_operon():
    pytest.importorskip("pyoperon")
    assert Operon(seconds=1).fit(X, X[:, 0] / X[:, 1]).score(2 * X, X[:, 0] / X[:, 1]) > 0.99


@pytest.mark.skipif("PYSR_PYTHON" not in os.environ, reason="PYSR_PYTHON names an interpreter that has PySR")
def test_pysr():
    model = PySR(seconds=5, python=os.environ["PYSR_PYTHON"]).fit(X, X[:, 0] * X[:, 1])
    assert r2_score(4 * X[:, 0] * X[:, 1], model.predict(2 * X)) > 0.99


def test_odeformer_samples_end_to_end_on_a_tiny_untrained_model(tmp_path):
    pytest.importorskip("odeformer")
    import torch
    from odeformer.envs import FunctionEnvironment
    from odeformer.envs.generators import Node, NodeList
    from odeformer.model import ModelWrapper, build_modules

    parser = argparse.ArgumentParser()
    FunctionEnvironment.register_args(parser)
    parser.set_defaults(
        **{f"{part}_emb_dim": 16 for part in ("emb", "enc", "dec")},
        **{f"n_{part}_{what}": 1 for part in ("enc", "dec") for what in ("layers", "heads", "hidden_layers")},
        **dict.fromkeys(
            (
                "debug",
                "nvidia_apex",
                "dropout",
                "attention_dropout",
                "masked_input",
                "fp16",
                "norm_attention",
            ),
            0,
        ),
        **dict.fromkeys(
            ("use_cross_attention", "share_inout_emb", "cpu", "n_emb_layers", "emb_expansion_factor"), 1
        ),
        enc_positional_embeddings=None,
        dec_positional_embeddings="learnable",
        activation="silu",
        reload_model="",
    )
    settings = parser.parse_args([])
    environment = FunctionEnvironment(settings)
    tiny = ModelWrapper(environment, **build_modules(environment, settings), max_generated_output_len=8)
    torch.save(tiny, tmp_path / "tiny.pt")
    runs = [(t[::10], x[::10]) for t, x in RUNS]
    model = ODEFormer(str(tmp_path / "tiny.pt"), beam_size=2).fit(runs)
    assert [len(system) for system in model.per_run_] == [2, 2, 2]
    assert -1 <= model.score(runs) < 0.5

    inverse = Node("inv", settings, [Node("x_0", settings)])
    candidates = [None, NodeList([inverse]), NodeList([Node("x_1", settings), inverse])]
    assert _first_valid(candidates, 2) == sympy.sympify(["x1", "1/x0"])
