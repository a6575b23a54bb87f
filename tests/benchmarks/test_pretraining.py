import numpy as np
import pytest

from benchmarks import recall, recipes, suites
from skodesr._networks.mio.network import MIOConfig, MIONetwork
from skodesr._networks.weights import load_network
from skodesr.pretrain._systems import Mix


def test_trained_weights_recall_true_forms_and_untrained_ones_do_not():
    mix = Mix.even(["polynomial"], [2], [4], 0.0)
    trained = np.array(recall.true_ranks(load_network(MIONetwork, "mio"), mix, 5))
    untrained = np.array(recall.true_ranks(MIONetwork(MIOConfig(width=16)).eval(), mix, 5))
    assert len(trained) == 10
    assert trained.min() == 1
    assert np.isfinite(trained).sum() > np.isfinite(untrained).sum() + 3


@pytest.mark.parametrize("network", recipes.CHANGES)
def test_every_change_to_the_recipe_differs_from_the_others(network):
    arguments = {str(recipes._arguments(network, change, 1)) for change in recipes.CHANGES[network]}
    assert len(arguments) == len(recipes.CHANGES[network])


def test_each_recipe_is_trained_apart_and_scored(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(recipes.CHANGES, "mio", ["--width 16", "--width 32"])
    monkeypatch.setattr(recipes, "_BATCH_SIZE", 2)
    first = suites.load("systems")[:1]
    monkeypatch.setattr(suites, "load", lambda name: first)
    recipes.main(["mio", "--minutes", "1e-6", "--out", str(tmp_path)])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.strip().splitlines()[-2:]]
    assert [row[0].strip() for row in rows] == ["--width 16", "--width 32"]
    assert all(float(row[1]) > 0 for row in rows)
    for width in (16, 32):
        weights = tmp_path / "mio" / f"width-{width}" / "weights.safetensors"
        assert load_network(MIONetwork, weights).config.width == width


def test_a_suite_of_the_other_kind_is_refused_before_training(tmp_path, capsys):
    with pytest.raises(SystemExit):
        recipes.main(["grapheq", "--suite", "systems", "--out", str(tmp_path)])
    assert "systems has no tables" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
