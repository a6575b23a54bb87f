"""Saving and loading, and files that releases have written. Never regenerate a file in stored/."""

import io
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._networks.grapheq.network import GraphEqNetwork
from skodesr._networks.mio.network import MIONetwork
from skodesr._networks.mio.paper import PaperNetwork
from skodesr._networks.weights import find_weights, load_network
from skodesr.cli import main
from skodesr.pretrain import _grapheq, _mio, _paper
from skodesr.pretrain._loop import Task, TrainingSettings, train

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_a_saved_model_is_the_same_model(fitted, frames, tmp_path):
    model = (
        pickle.loads(pickle.dumps(fitted))
        .select(1)
        .set_params(inputs=(), weights=Path("w"), operators={"sin"})
    )
    skodesr.save(model, tmp_path / "model.json")
    loaded = skodesr.load(tmp_path / "model.json")
    assert loaded.get_params() == model.get_params() | {"weights": "w"}
    assert (loaded.summary(), loaded.score(frames)) == (model.summary(), model.score(frames))
    pd.testing.assert_frame_equal(loaded.constants_, model.constants_)
    pd.testing.assert_frame_equal(loaded.candidates_, model.candidates_)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_metadata_requests_and_other_attributes_are_kept(suffix, tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = GraphEqRegressor().set_fit_request(sample_weight="w")
        model.remark = "from Tuesday"
        skodesr.save(model, tmp_path / "model.json")
        loaded = (
            skodesr.load(tmp_path / "model.json") if suffix == "json" else pickle.loads(pickle.dumps(model))
        )
        assert loaded.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    assert loaded.remark == "from Tuesday"


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_an_unfitted_model_keeps_its_generator(make, tmp_path):
    skodesr.save(GraphEqRegressor(random_state=make(3)), tmp_path / "model.json")
    assert skodesr.load(tmp_path / "model.json").random_state.random() == make(3).random()


def test_a_failed_save_leaves_the_old_file(fitted, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model\.json"):
        skodesr.save(fitted, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "damaged, or is not a model"),
        (lambda text: "[]", "damaged, or is not a model"),
        (lambda text: text.replace('"constant", ', '"constant", 1e-9, ', 1), "does not match its checksum"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99, which is newer"),
    ],
)
def test_damaged_and_newer_files(change, message, tmp_path):
    (tmp_path / "model.json").write_text(change((STORED / "ode-v1.json").read_text()))
    with pytest.raises(ValueError, match=message):
        skodesr.load(tmp_path / "model.json")


def test_a_newer_pickle(fitted):
    with pytest.raises(ValueError, match="Upgrade skodesr"):
        MIORegressor().__setstate__(fitted.__getstate__() | {"_state_version": 99})


def opened(name):
    return (
        skodesr.load(STORED / name) if name.endswith("json") else pickle.loads((STORED / name).read_bytes())
    )


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_models_of_format_1(suffix):
    ode, table = opened(f"ode-v1.{suffix}"), opened(f"table-v1.{suffix}")
    assert (str(ode.equations_), str(table.equations_)) == (EXPECTED["ode"], EXPECTED["table"])
    np.testing.assert_allclose(
        ode.simulate([1, 0], [0, 2], {"u": 0.5}).iloc[1], EXPECTED["forecast"], rtol=1e-6
    )
    np.testing.assert_allclose(table.predict(pd.DataFrame({"a": [2], "b": [3]})), EXPECTED["prediction"])
    np.testing.assert_allclose(ode.constants_["std_error"], EXPECTED["errors"])
    assert "add measurements at other values of u." in ode.summary()
    assert np.isfinite(ode.suggest_start()).all()
    assert "\nspeed = " in table.select(1).summary()


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_models_of_format_2(suffix):
    ode, table = opened(f"ode-v2.{suffix}"), opened(f"table-v2.{suffix}")
    expected = json.loads((STORED / "expected-v2.json").read_text())
    assert [str(part) for part in (ode.forms_, ode.functions_["f"], table.forms_)] == [
        expected[key] for key in ("ode", "function", "table")
    ]
    np.testing.assert_allclose(ode.simulate([1, 0], [0, 2]).iloc[1], expected["forecast"], rtol=1e-6)
    np.testing.assert_allclose(ode.constants_["std_error"], expected["errors"])
    np.testing.assert_allclose(table.predict(pd.DataFrame({"s": [2.0]})), expected["prediction"])
    assert (ode.starts, "given" in set(ode.candidates_["source"])) == ({"B": 0}, True)
    assert "cannot determine a, b" in table.summary()


@pytest.mark.parametrize(("kind", "recipe"), [(MIONetwork, _mio), (GraphEqNetwork, _grapheq)])
def test_weights_of_format_1(kind, recipe):
    """The loss on a seeded batch also pins what the inputs and the outputs mean."""
    torch.manual_seed(0)
    network = load_network(kind, STORED / f"{kind.kind}-v1.safetensors")
    loss = recipe.loss(network, recipe.draw_batch(8, np.random.default_rng(0)))
    assert float(loss) == pytest.approx(EXPECTED[kind.kind], rel=2e-3)


def test_weights_of_the_papers_network_in_format_1():
    network = load_network(PaperNetwork, STORED / "mio-paper-v1.safetensors")
    batch = _paper.draw_batch(4, np.random.default_rng(0), _paper.FIRST_MIX)
    assert float(_paper.loss(network, batch)) == pytest.approx(9.51801, rel=1e-4)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    shutil.copy(STORED / "checkpoint-v1.pt", tmp_path / "checkpoint.pt")
    network = MIONetwork(load_network(MIONetwork, STORED / "mio-v1.safetensors").config)
    progress = train(
        Task(network, _mio.draw_batch, _mio.loss), TrainingSettings(99, 2, 1e-3, max_steps=41), tmp_path
    )
    assert (progress.steps, progress.examples) == (41, 40 * 8 + 2)


def test_a_file_keeps_its_mode_and_a_pipe_stays_one(tmp_path):
    (path := tmp_path / "model.json").touch()
    path.chmod(0o640)
    skodesr.save(GraphEqRegressor(), path)
    assert path.stat().st_mode & 0o777 == 0o640
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    skodesr.save(GraphEqRegressor(), pipe)
    assert (pipe.is_fifo(), os.read(reader, 10**5)) == (True, path.read_bytes())
    os.close(reader)


@pytest.mark.parametrize(
    ("source", "tail", "message"),
    [
        (find_weights("mio-mean"), b"\x01\x02", "checksum"),
        (STORED / "mio-v1.safetensors", b"\xff\xff", "not finite"),
    ],
)
def test_damaged_weights_are_refused(source, tail, message, tmp_path):
    (tmp_path / "w").write_bytes(source.read_bytes()[:-2] + tail)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        load_network(MIONetwork, tmp_path / "w")


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_populations_of_format_2(suffix):
    study, groups = opened(f"study-v2.{suffix}"), opened(f"groups-v2.{suffix}")
    expected = json.loads((STORED / "expected-populations-v2.json").read_text())
    np.testing.assert_allclose(
        study.simulate({}, [0, 5], {"amount": 100}).iloc[1], expected["forecast"], rtol=1e-6
    )
    np.testing.assert_allclose(study.runs_["ka"], expected["ka"])
    X = pd.DataFrame({"s": [2.0, 2.0], "site": ["north", "south"]})
    np.testing.assert_allclose(
        [groups.predict(X), *groups.bands(X, noise=True)], expected["bands"], rtol=0.01
    )


@pytest.mark.parametrize(
    ("name", "origin"), [("durations-v2.json", 6), ("durations-v3.json", 0), ("durations-v3.pickle", 0)]
)
def test_durations_count_as_they_did_in_the_fit(name, origin):
    hours = np.arange(6, 54, 4)
    run = pd.DataFrame({"time": pd.to_timedelta(hours, "h"), "A": 1 + 3 * ((hours - origin) / 24) ** 2})
    np.testing.assert_allclose(opened(name).predict(run)["A"], run["A"], rtol=1e-4)


def test_format_3_remembers_how_its_file_was_read(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("flask,elapsed,A\n007,0 h,1\n7,0 h,2\n007,24 h,\n7,24 h,\n")
    main(["predict", str(STORED / "durations-v3.json"), str(tmp_path / "a.csv")])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["A"].tolist() == pytest.approx(
        [1, 2, 4, 5], rel=1e-4
    )


def test_the_stored_names_do_not_follow_a_renamed_field():
    """These come from named tuples. A change needs a new version, and a migration."""
    fit = (
        skodesr.MIORegressor(known="-k*x0", constants=["k"])
        .fit(([0, 1, 2, 3], [8, 4.1, 2, 1]))
        .__getstate__()["fit"]
    )
    assert (
        " ".join(fit["layout"])
        == "columns inputs autonomous order sigma starts kinds hidden censored observe relative"
    )
    assert " ".join(fit["answers"][0]["next_run"]) == "start low high t inputs doses"
    assert " ".join(fit["noise"]) == "additive relative"
    assert " ".join(fit["answers"][0]["findings"]) == (
        "explained residuals held_out in_folds adequacy column spare known_noise may_widen widening loose twin doubt "
        "remarks noise likelihoods uneven_noise outliers in_segments between_leaps single_shooting bent"
    )
    assert " ".join(fit["answers"][0]["label"]) == "name price texts hidden roles own_entry definitions"


def test_format_3_keeps_the_kind_of_noise_for_its_bands():
    lower, upper = (band["x0"].iloc[-1] for band in opened("counts-v3.json").bands([100], [0, 6], noise=True))
    assert (lower, upper) == (0, 2)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_4_keeps_the_rivals_with_their_names_probabilities_and_states(suffix):
    models = {name: opened(f"{name}-v4.{suffix}") for name in ("rivals", "oral")}
    expected = json.loads((STORED / "expected-v4.json").read_text())
    for name, model in models.items():
        assert model.candidates_["name"].tolist() == expected[name]["names"]
        assert model.candidates_["probability"].tolist() == expected[name]["probabilities"]
    table, oral = models.values()
    np.testing.assert_allclose(
        np.ravel(table.bands(pd.DataFrame({"s": [30.0]}))), expected["band"], rtol=0.02
    )
    np.testing.assert_allclose(oral.simulate({}, [0, 5], {"amount": 100}).iloc[1], expected["forecast"], 1e-6)
    assert "conc' = ka*h0/V - ke*conc" in oral.summary()
    assert [oral.select(k).state_names_ for k in oral.candidates_.index] == expected["states"]


def test_older_formats_get_probabilities_and_keep_their_bands_on_one_form():
    model, X = opened("table-v1.json"), pd.DataFrame({"a": [20], "b": [30]})
    assert model.candidates_["probability"].sum() == pytest.approx(1)
    np.testing.assert_array_equal(model.bands(X), model.select(0).bands(X))


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_4_keeps_observed_columns_lags_limits_and_the_covariance(suffix):
    model = opened(f"observed-v4.{suffix}")
    np.testing.assert_allclose(model.simulate({}, [0, 1, 5], {"dose": 10})["total"], [0, 0, 5.236701], 1e-6)
    np.testing.assert_allclose(model.estimate("log(2)/a").iloc[0], [0.8637, 0.01123, 0.8379, 0.8911], 1e-3)
    assert "4 value(s) count as lying beyond their limit" in model.summary()


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_5_keeps_profiles_optima_own_constants_and_resting_starts(suffix):
    table, system = opened(f"optima-v5.{suffix}"), opened(f"subjects-v5.{suffix}")
    expected = json.loads((STORED / "expected-v5.json").read_text())
    np.testing.assert_allclose(table.estimate("ka", "V*ke"), expected["optima"], rtol=5e-3)
    assert (table.verdict_, "Another optimum" in table.summary()) == ("ambiguous", True)

    texts, t = ("V[1]/V[0]", "log(2)/k"), [0, 0.5, 1, 2, 3, 4, 6, 8, 12]
    runs = [pd.DataFrame({"t": t, "dose": np.eye(9)[0] * 100, "c": [np.nan, *c]}) for c in expected["runs"]]
    for data in (None, runs[::-1]):
        np.testing.assert_allclose(system.estimate(*texts, X=data), expected["subjects"], rtol=5e-3)
    assert system.simulate({}, [0], {"dose": 100})["c"].item() == pytest.approx(
        100 / system.constants_["value"][0]
    )


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_6_keeps_an_own_entry_and_the_chance_that_none_is_right(suffix):
    model = opened(f"own-v6.{suffix}")
    expected = json.loads((STORED / "expected-v6.json").read_text())
    assert model.candidates_["name"].tolist() == expected["names"]
    assert model.candidates_["probability"].tolist() == expected["probabilities"]
    assert "from your own models: fouling (Our protocol 12)" in model.summary()
    assert f"is right: {1 - sum(expected['probabilities']):.2f}" in model.summary()
    np.testing.assert_allclose(
        np.ravel(model.bands(pd.DataFrame({"hours": [90.0]}))), expected["band"], rtol=0.02
    )


def test_an_older_model_keeps_a_verdict_that_a_lower_threshold_would_change():
    state = opened("rivals-v4.json").__getstate__() | {"_state_version": 5}
    first, second, *_ = answers = state["fit"]["answers"]
    for answer in answers:
        answer.update(probability=0.0, findings=answer["findings"] | {"doubt": "", "loose": ()})
    first["probability"], second["probability"] = 0.8, 0.2
    model = GraphEqRegressor()
    model.__setstate__(state)
    assert model.verdict_ == "ambiguous"


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_7_keeps_units_a_shape_and_the_held_out_error(suffix):
    model = opened(f"units-v7.{suffix}")
    expected = json.loads((STORED / "expected-v7.json").read_text())
    X = pd.DataFrame({"v": [0.01, 3.0], "D": [20.0, 20.0]})
    assert model.constants_["unit"].tolist() == ["1", "s"]
    assert expected["errors"] in model.summary()
    np.testing.assert_allclose(model.predict(X), expected["prediction"])
    np.testing.assert_allclose(model.bands(X, noise=True), expected["bands"], rtol=0.02)
    assert model.bands(X, noise=True)[1][0] == 3


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_7_keeps_a_definition_a_rest_and_a_formula_for_sigma(suffix):
    model = opened(f"mechanism-v7.{suffix}")
    assert "made = a*where(u < 5, u, 5)" in model.summary()
    a, b, s = model.constants_["value"]
    np.testing.assert_allclose([a, b], [2, 0.5], rtol=0.02)
    rest = 5 * a / b
    np.testing.assert_allclose(model.simulate({}, [0, 1], {"u": 8})["R"], rest, rtol=1e-6)
    lower, upper = model.bands({}, [0, 1], {"u": 8}, noise=True)
    np.testing.assert_allclose(upper - lower, 4 * s * rest, rtol=0.25)
