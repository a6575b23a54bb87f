"""Standard models and discovered forms under one prior, with probabilities and bands that mix them."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import odeint

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._estimators.summary import warranted
from skodesr._model.text import Names
from skodesr._search.coincidences import coincidences
from tests.support import assert_same_terms, observe

RISE = np.linspace(0.5, 6, 12)


def formula(x, y, **parameters):
    return GraphEqRegressor(random_state=0, **parameters).fit(np.reshape(x, (len(y), -1)), y)


def noise(count, size):
    return np.random.default_rng(0).normal(0, size, count)


@pytest.fixture(scope="module")
def rising():
    """Half of a saturation, which many curves fit."""
    return formula(RISE, 5 * RISE / (3 + RISE) + noise(12, 0.08))


def test_a_standard_model_wins_where_the_data_cannot_tell(rising):
    table = rising.candidates_
    assert table["source"][0] == "standard"
    assert {"michaelis_menten", "exponential_rise"} <= set(table["name"][:5])
    assert table["name"][table["name"] != ""].is_unique
    none = 1 - table["probability"].sum()
    assert 0.1 < none < 0.6
    assert f"none of these candidates is right: {none:.2f}" in rising.summary()
    assert table["probability"].is_monotonic_decreasing
    assert rising.verdict_ == "ambiguous"
    assert "Rival in row 1" in rising.summary()


def test_bands_cover_the_rivals_until_one_is_selected(rising):
    far, chosen = [[30.0]], copy.deepcopy(rising)
    lower, upper = rising.bands(far)
    assert all(lower < chosen.select(k).predict(far) < upper for k in (0, 1))
    assert np.ptp(chosen.select(0).bands(far)) < 0.7 * (upper - lower)


def test_the_plot_names_the_rivals(rising):
    figure = rising.plot(RISE[:, None], rising.predict(RISE[:, None]))
    labels = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert any(label.startswith(rising.candidates_["name"][1]) for label in labels)


def test_units_change_no_form_probability_or_verdict(rising):
    other = formula(RISE * 3600, 1e-3 * (5 * RISE / (3 + RISE) + noise(12, 0.08)))
    ours, theirs = (model.candidates_.head(3) for model in (rising, other))
    assert (ours["name"].tolist(), rising.verdict_) == (theirs["name"].tolist(), other.verdict_)
    np.testing.assert_allclose(ours["probability"], theirs["probability"], atol=0.02)


def test_a_curve_without_a_height_is_offered_for_proportions_alone():
    x = np.linspace(0, 8, 15)
    y = 1 / (1 + np.exp(4 - 1.3 * x)) + noise(15, 0.01)
    assert formula(x, y).candidates_["name"][0] == "logit"
    assert "logit" not in set(formula(x[:7], 1e-3 * y[:7]).candidates_["name"])


def test_a_rate_near_one_stays_a_constant():
    x = np.linspace(0, 4, 12)
    model = formula(x, 7.3 * np.exp(-x) + noise(12, 0.1))
    assert (model.candidates_["name"][0], len(model.constants_)) == ("exponential_decay", 2)


def test_a_new_law_wins_where_the_data_demand_it():
    x = np.linspace(0.2, 6, 60)
    model = formula(x, 2.3 * x * np.sin(1.7 * x) + noise(60, 0.05))
    assert (model.candidates_["name"][0], model.verdict_) == ("", "supported")
    assert model.predict([[9.0]])[0] == pytest.approx(2.3 * 9 * np.sin(15.3), abs=0.5)


def test_a_standard_model_may_gain_a_term():
    x = np.geomspace(0.05, 30, 60)
    y = 6 * x**2.6 / (1.3**2.6 + x**2.6) - 0.004 * x**2 + noise(60, 0.02)
    model = formula(x, y, standard=["hill"])
    assert model.candidates_["name"][0] == "hill + 1 term"
    assert model.constants_.set_index("name")["value"]["EC50"] == pytest.approx(1.3, rel=0.02)


def test_the_search_for_that_term_needs_little_memory_on_a_long_record():
    """To screen all 20,000 points would take over 200 MB."""
    truth = ["x0 - 0.5*x0*x1 - 0.1*x0**2 + 0.3", "0.3*x0*x1 - 0.8*x1"]
    short, long = (observe(truth, [(6, 1), (1, 3)], points=count) for count in (100, 10_000))
    model = MIORegressor(random_state=0, proposals="search", standard=["logistic_prey"])
    model.fit(short)  # so that compiling does not count
    tracemalloc.start()
    try:
        model.fit(long)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.candidates_["name"][0] == "logistic_prey + 1 term"
    assert_same_terms(model.equations_, truth, rel=0.1)
    assert peak < 100e6


@pytest.mark.parametrize(
    "parameters", [{"standard": None}, {"standard": ["line"]}, {"operators": []}, {"max_size": 5}]
)
def test_settings_bind_the_standard_models(parameters):
    model = formula(RISE, 5 * (1 - np.exp(-0.6 * RISE)) + noise(12, 0.03), **parameters)
    assert "exponential_rise" not in set(model.candidates_["name"])


def test_a_family_chooses_its_terms():
    truth = ["-0.7*x0", "0.5*x0 - 0.3*x1 + 0.15*x2", "0.2*x0 + 0.3*x1 - 0.15*x2"]
    model = MIORegressor(random_state=0).fit(observe(truth, [(9, 1, 0.5), (2, 6, 1), (1, 1, 8)], points=25))
    assert model.candidates_["name"][0] == "first_order_network"
    assert_same_terms(model.equations_, truth, rel=0.1)


def test_the_defaults_find_two_compartments_in_subjects_that_differ():
    rng, runs, t = np.random.default_rng(0), [], np.array([0.25, 0.4, 0.8, 1.2, 2.2, 4.2, 8.2, 12, 24, 36])
    for volume, k10 in [58, 0.45] * rng.lognormal(0, [0.3, 0.2], (8, 2)):
        matrix = np.array([[-k10 - 0.43, 0.19], [0.43, -0.19]])
        infused = odeint(lambda x, _, a, b: a @ x + b, [0, 0], [0, 0.2], (matrix, [2e5 / volume, 0]))[-1]
        conc = odeint(lambda x, _, a: a @ x, infused, [0.2, *t], (matrix,))[1:, 0] * rng.lognormal(0, 0.1, 10)
        runs.append(pd.DataFrame({"t": [0, 0.2, *t], "rate": [200] + [0] * 11, "conc": [None, None, *conc]}))
    model = MIORegressor(inputs={"rate": "hold"}, starts={"conc": 0}, effort=0.5, random_state=0).fit(runs)
    assert model.candidates_["name"][0] == "two_compartments"
    volume = model.constants_.set_index("name").loc["V"]
    assert volume["spread"] == pytest.approx(0.3 * volume["value"], rel=0.5)
    assert not model.simulate({}, [0, 1, 8], {"rate": 0})["conc"].any()


def test_a_given_formula_is_printed_as_it_was_written():
    text = "top - (top - b)/(1 + x0/K)"
    model = formula(RISE, 5 * RISE / (3 + RISE) + noise(12, 0.01), known=text, constants=["top", "b", "K"])
    assert f"y = {text}\n" in model.summary()
    assert set(map(str, model.forms_[0].atoms(sympy.Symbol))) == {"top", "b", "K", "x0"}


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (2.34567, 0.012, "2.346"),
        (2.34567, 0.9, "2.35"),
        (12345.6, 230, "12350"),
        (1.2345e-7, 1e-8, "1.23e-07"),
    ],
)
def test_a_value_has_the_digits_that_its_error_warrants(value, error, text):
    assert warranted(value, error) == text


@pytest.mark.parametrize(
    ("text", "expected"), [("exp(-x)", (2, 0)), ("x + 1", (2, 0)), ("x*z", (1, 0)), ("z*sin(x)", (1, 1))]
)
def test_dimensional_analysis_counts_the_constants_that_a_form_takes_for_one(text, expected):
    assert coincidences(Names(["x", "z"]).read(text)) == expected
