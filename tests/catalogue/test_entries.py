"""The catalogue as data, and its models by name."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import constants as physical

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._model.catalogue.designs import _SHARES, layout_of
from skodesr._model.catalogue.entries import FIELDS, entries, read_file, words_in
from skodesr._model.catalogue.scales import _LOGARITHMS, _TEMPERATURES
from tests.support import observe, oral_study

DOSES = np.repeat([0.0, 0.3, 1, 3, 10, 30, 100], 2)


def test_the_table_lists_every_model_once_with_its_credit():
    table = skodesr.standard_models()
    assert list(table.columns) == ["name", "kind", "formula", "reference", "fields"]
    assert table["name"].is_unique
    assert table["reference"].str.contains(r"\d{4}").all()
    counts = table["kind"].value_counts()
    assert counts["curve"] >= 60
    assert counts["system"] + counts["family"] >= 30


def test_every_field_names_what_its_entry_has():
    fields = {
        "formula",
        "signed",
        "bounds",
        "measured",
        "starts",
        "design",
        "proportion",
        "scales",
        "order",
        "mirrors",
        "where",
        "symmetric",
        "weight",
        "fields",
        "general",
        "when_named",
        "note",
        "reference",
    }
    for name, own in (read_file("curves") | read_file("systems")).items():
        entry = entries()[name]
        constants = {one.name for one in entry.constants}
        assert set(own) <= fields, name
        assert {*own.get("signed", ()), *own.get("bounds", ())} <= constants, name
        assert set(entry.starts) <= set(entry.formulas), name
        assert set(entry.scales) <= {*entry.formulas, *entry.arguments}, name
        assert set(entry.scales.values()) <= {*_TEMPERATURES, *_LOGARITHMS}, name
        assert set(words_in([entry.order])) <= {*constants, *entry.where}, name
        assert entry.order or not entry.mirrors, name
        assert not entry.when_named or (entry.scales and not entry.weights.without_field), name
        assert entry.design in _SHARES, name
        weight, by_field, is_general = entry.weights
        assert weight in ((0.2, 1, 5, 25) if is_general else (0, 0.2, 1, 5)), name
        assert is_general or by_field, name
        assert set(by_field) <= set(FIELDS), name
        assert set(by_field.values()) <= {0, 1, 5, 25}, name


def test_no_entry_holds_a_measured_number():
    defined = [physical.zero_Celsius, physical.zero_Celsius + 25, physical.R, physical.e / physical.k]
    for entry in entries().values():
        for text in entry.formulas.values():
            names = {word: sympy.Symbol(word) for word in words_in([text])}
            for number in sympy.sympify(text, names, evaluate=False).atoms(sympy.Float):
                assert np.isclose(abs(float(number)), defined, rtol=1e-7).any(), entry.name


@pytest.mark.parametrize(
    ("column", "layout"),
    [(DOSES, "geometric"), (range(10), "even"), (range(280, 330, 5), "narrow"), (range(-3, 4), "signed")],
)
def test_a_layout_holds_in_any_unit(column, layout):
    assert {layout_of(unit * np.array(column)) for unit in (1e-6, 1, 60)} == {layout}


def test_a_curve_is_fitted_by_its_name_and_printed_in_its_constants():
    X = pd.DataFrame({"conc (mM)": DOSES})
    y = 8 * DOSES / (2.5 + DOSES) + np.random.default_rng(0).normal(0, 0.05, len(DOSES))
    model = GraphEqRegressor(known="michaelis_menten").fit(X, pd.Series(y, name="rate"))
    values = model.constants_.set_index("name")["value"]
    assert values.to_dict() == pytest.approx({"Vmax": 8, "Km": 2.5}, rel=0.03)
    assert "rate = Vmax*`conc (mM)`/(Km + `conc (mM)`)\n" in model.summary()
    assert "Michaelis and Menten 1913" in model.summary()
    assert (model.verdict_, model.candidates_["probability"].tolist()) == ("supported", [1.0])
    bounded = GraphEqRegressor(known="michaelis_menten", constants={"Km": (0, 2)}).fit(X, y)
    assert bounded.constants_.set_index("name")["value"]["Km"] == pytest.approx(2)


def test_a_system_by_name_finds_which_column_is_which():
    runs = observe(["-0.8*x0 + 0.3*x0*x1", "x1 - 0.5*x0*x1"], [(1, 2), (2, 4)], points=30)
    model = MIORegressor(known="predator_prey", random_state=0).fit(runs)
    values = model.constants_.set_index("name")["value"].to_dict()
    assert values == pytest.approx({"a": 1, "b": 0.5, "c": 0.3, "d": 0.8}, rel=0.03)


def test_guesses_may_differ_in_their_hidden_states():
    names = ["one_compartment", "one_compartment_oral"]
    model = MIORegressor(
        inputs={"amount": "dose"}, starts={"conc": 0}, guesses=names, standard=None, hidden=0, random_state=0
    ).fit(run := oral_study(1)[0])
    given = model.candidates_.query("source == 'given'")
    assert given["name"].tolist() == names[::-1]
    assert [len(model.select(k).state_names_) for k in given.index] == [2, 1]
    assert model.predict(run)[0].shape == run[0].shape


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"known": "michaelis_menton"}, "michaelis_menten"),
        ({"standard": ["hil"]}, "no standard model. Did you mean 'hill'"),
        ({"standard": ["sir"]}, "runs over time"),
        ({"standard": 3}, "standard must be"),
        ({"known": "ping_pong"}, "ping_pong"),
    ],
)
def test_a_wrong_name_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        GraphEqRegressor(**parameters).fit(DOSES[:, None], np.sqrt(DOSES))
