"""The parameter `standard` with a field, and the shares of the prior that follow from it."""

import numpy as np
import pandas as pd
import pytest

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._model.catalogue.choice import with_shares
from skodesr._model.catalogue.designs import quantity_of
from skodesr._model.catalogue.entries import FIELDS
from skodesr._model.catalogue.placing import plain_setting
from skodesr._model.catalogue.selection import Selection

SUBSTRATE = np.geomspace(0.1, 30, 14)
SATURATION = 5 * SUBSTRATE / (2 + SUBSTRATE) + np.random.default_rng(0).normal(0, 0.03, 14)


def weights(standard):
    return Selection.read(standard, timed=True).weights()


def first_name(model):
    return model.candidates_["name"][0]


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_holds_its_own_models_and_the_general_ones_alone(field):
    fields = skodesr.standard_models().set_index("name")["fields"].str.split(", ")
    selected = weights(field)
    assert all(field in fields[name] or "general" in fields[name] for name in selected)
    assert {"line", "exponential_decay", "first_order", "linear_model"} <= set(selected)
    assert ("sir" in selected) == (field == "epidemiology")


def test_a_list_gives_each_model_its_highest_weight():
    both = weights(["ecology", "chemistry", "sir"])
    assert both["sir"] == 25
    assert both["ricker"] == weights("ecology")["ricker"]
    assert both["antoine"] == weights("chemistry")["antoine"]


@pytest.mark.parametrize("standard", ["all", "physics", ["hill"], ["hill", "line", "linear_model"]])
@pytest.mark.parametrize("n_columns", [1, 3])
def test_the_shares_sum_to_one_whatever_the_size_of_the_catalogue(standard, n_columns):
    context = with_shares(plain_setting(1, n_columns, timed=False), Selection.read(standard, False), [])
    assert sum(context.shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("standard", "name"),
    [
        ("all", "michaelis_menten"),
        ("microbiology", "monod"),
        ("chemistry", "langmuir"),
        ("ecology", "holling_ii"),
    ],
)
def test_a_form_goes_by_the_name_of_the_field(standard, name):
    model = GraphEqRegressor(standard=standard, random_state=0).fit(SUBSTRATE[:, None], SATURATION)
    assert first_name(model) == name
    assert ("No field was named" in model.summary()) == (standard == "all")


@pytest.mark.parametrize(
    ("standard", "kind", "name"),
    [
        ("all", "hold", "first_order_response"),
        ("pharmacology", "hold", "one_compartment"),
        ("all", "dose", "one_compartment"),
    ],
)
def test_a_lag_is_a_drugs_only_if_the_field_or_a_dose_says_so(standard, kind, name):
    t = np.linspace(0, 8, 25)
    x = 4 * (1 - np.exp(-0.5 * t)) if kind == "hold" else 2 * np.exp(-0.5 * t)
    x = x + np.random.default_rng(0).normal(0, 0.02, 25)
    runs = []
    for u in (1.0, 2.5):
        inputs = np.where((t == 0) | (kind == "hold"), u, np.nan)
        runs.append(pd.DataFrame({"t": t, "u": inputs, "x": np.where(t > 0, u * x, np.nan)}))
    model = MIORegressor(standard=standard, inputs={"u": kind}, starts={"x": 0}, proposals="search", hidden=0)
    assert first_name(model.set_params(per_run=[], random_state=0).fit(runs)) == name


@pytest.mark.parametrize(
    ("name", "quantity"),
    [
        ("Time (h)", "time"),
        ("t", "time"),
        ("age_years", "time"),
        ("Conc (mM)", "amount"),
        ("dose_mg", "amount"),
        ("Temp", "temperature"),
        ("log10 dose", None),
        ("voltage", None),
        ("T", None),
        ("x0", None),
    ],
)
def test_a_name_may_state_a_quantity(name, quantity):
    assert quantity_of(name) == quantity


def test_the_name_of_a_column_shifts_the_odds_between_designs():
    def odds(column):
        model = GraphEqRegressor(standard=["michaelis_menten", "exponential_rise"], random_state=0)
        table = model.fit(pd.DataFrame({column: SUBSTRATE[:8]}), SATURATION[:8]).candidates_
        probabilities = table.groupby("name")["probability"].max()
        return probabilities["michaelis_menten"] / probabilities["exponential_rise"]

    assert odds("time") < odds("x") < odds("conc")


def test_a_misspelt_field_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'pharmacology'"):
        GraphEqRegressor(standard="pharmacolgy").fit(SUBSTRATE[:, None], SATURATION)
