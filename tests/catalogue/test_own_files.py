"""A laboratory's own models, in a TOML file."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._model.catalogue.entries import read_file
from skodesr._model.catalogue.files import own_entry
from skodesr.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "guide" / "model-files.md").read_text("utf-8")
EXAMPLE = re.search("```toml\n(.*?)```", PAGE, re.DOTALL)[1]
HOURS = pd.DataFrame({"hours": np.linspace(0, 30, 25)})
FLUX = 80 / (1 + 0.2 * HOURS["hours"]) ** 2 + 12 + np.random.default_rng(0).normal(0, 0.1, 25)


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "ours.toml").write_text(EXAMPLE, "utf-8")
    return path


def constants(model):
    return model.constants_.set_index("name")["value"].to_dict()


def test_an_own_curve_competes_and_is_stored_without_its_file(file, tmp_path):
    model = GraphEqRegressor(standard=["chemistry", file], random_state=0).fit(HOURS, FLUX)
    assert constants(model) == pytest.approx({"J0": 80, "k": 0.2, "Jend": 12}, rel=0.02)
    assert "from your own models: fouling (Our protocol 12)" in model.summary()
    skodesr.save(model, tmp_path / "model.json")
    file.unlink()
    for loaded in (skodesr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert loaded.summary() == model.summary()
        np.testing.assert_array_equal(loaded.bands(HOURS), model.bands(HOURS))


@pytest.mark.parametrize("known", [None, "leaky_tank"])
def test_an_own_system_competes_or_is_fitted_by_its_name(known, file):
    t = np.linspace(0, 10, 30)
    rng = np.random.default_rng(0)
    runs = []
    for start, inflow in ((4.0, 0.5), (0.2, 3.0)):
        level = odeint(lambda h, _, u: u / 2 - 0.8 * np.sqrt(h), start, t, (inflow,))[:, 0]
        runs.append(pd.DataFrame({"t": t, "inflow": inflow, "h": rng.normal(level, 0.01)}))
    model = MIORegressor(standard=str(file), known=known, inputs=["inflow"], random_state=0).fit(runs)
    assert model.candidates_["name"][0] == "leaky_tank"
    assert constants(model) == pytest.approx({"area": 2, "c": 0.8}, rel=0.02)


def test_a_file_as_an_editor_saves_it_gives_the_same(file):
    text = '[fouling]\r\nformula = """J0/(1 + k*x)^2\r\n   + 1e0*Jend"""  # from µ-filtration\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    model = GraphEqRegressor(standard=file, known="fouling").fit(HOURS, FLUX)
    assert constants(model) == pytest.approx({"J0": 80, "k": 0.2, "Jend": 12}, rel=0.02)


def test_an_entry_that_does_not_suit_the_columns_is_named(file):
    file.write_text('[pair]\nformula = "a*x*z"')
    assert "were not tried" in GraphEqRegressor(standard=file, random_state=0).fit(HOURS, FLUX).summary()


def test_the_command_takes_the_file(file, tmp_path, capsys):
    HOURS.assign(flux=FLUX).to_csv(tmp_path / "flux.csv", index=False)
    main(
        [
            "table",
            str(tmp_path / "flux.csv"),
            "--target",
            "flux",
            "--standard",
            str(file),
            "--known",
            "fouling",
        ]
    )
    assert "flux = J0/(1 + k*hours)^2 + Jend" in capsys.readouterr().out


def test_the_catalogues_own_entries_pass_the_same_checks():
    tables = read_file("curves") | read_file("systems")
    del tables["constant"]
    for name, table in tables.items():
        keys = {key: value for key, value in table.items() if key not in ("general", "when_named")}
        assert own_entry(name, keys).constants


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('formula = "a*x +"', "Cannot read"),
        ('formula = "y = a*x"', "right of the equals sign"),
        ('formula = "a*t"', "call its column x"),
        ('formula = "a*foo(x)"', "'foo' is not a known function"),
        ("formula = \"__import__('os').getcwd() + x\"", "Cannot read"),
        ('formula = "a*x + b - b"', "cancel out"),
        ("formula = 3", "formula must be a text"),
        ('formual = "a*x"', "Did you mean 'formula'"),
        ('note = "none"', "no formula"),
        ('formula = "a*x"\nsigned = ["b"]', r"signed has \['b'\]"),
        ('formula = "a*x"\nbounds = { a = [2, 1] }', "bounds must be"),
        ('formula = "a*x"\nweight = nan', "weight must be"),
        ('formula = "a*x"\nfields = { cooking = 5 }', "not among the fields"),
        ('formula = "a*x"\norder = "a < b"', r"order has \['b'\]"),
        ('formula.N = "r*N*t"', "For the time"),
        ('formula.N = "r*N"\nmeasured = 2', "measured must be"),
        ('formula.N = "r*N"\nstarts = { M = 0 }', "starts has"),
    ],
)
def test_a_bad_entry_is_refused_by_its_name(body, cause, file):
    file.write_text(f'[good]\nformula = "a*x"\n[mine]\n{body}')
    with pytest.raises(ValueError, match=rf"ours\.toml: \[mine\]: .*{cause}"):
        GraphEqRegressor(standard=file).fit(HOURS, FLUX)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no entry"),
        (b"[a]\nformula = a*x", "not valid TOML.*line 2"),
        (b'formula = "a*x"', "belongs to no entry"),
        (b'[hill]\nformula = "a*x"', "catalogue has a model of that name"),
        (b'[a]\nformula.N = "r*N"', "only models of runs"),
        ('[a]\nformula = "a*x"'.encode("utf-16"), "not UTF-8"),
        (b"#" * 1_000_001, "limit"),
        (None, "cannot be read"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "ours.toml").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        GraphEqRegressor(standard=str(tmp_path / "ours.toml")).fit(HOURS, FLUX)
