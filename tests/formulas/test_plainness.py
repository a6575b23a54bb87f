import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skodesr import GraphEqRegressor
from skodesr._data.tables import Table
from skodesr._expressions.operators import SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import add, call, constant, mul, power, variable
from skodesr._model.text import Names
from skodesr._search.edits import completed_products
from skodesr._search.settings import Settings
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.plainness import count_ornaments
from skodesr._search.tables.probes import Probes
from skodesr._search.tables.table_prior import TablePrior

X0, X1 = variable(0), variable(1)


def estimator(**parameters):
    return GraphEqRegressor(proposals="search", random_state=0, **parameters)


def waves_in(model):
    return model.equations_[0].atoms(sympy.sin, sympy.cos, sympy.tan, sympy.asin)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("x^1.3*exp(-2/z) + log(x)/(1 + 3*z)", 0),
        ("sin(2*x*z + 1)", 0),
        ("cos(x^9)", 1),
        ("exp(exp(x))", 1),
        ("tan(x) + abs(z)", 2),
        ("x*switch^2", 1),
        ("(1 + x)^40", 1),
    ],
)
def test_ornaments_are_counted(text, count):
    assert count_ornaments(Names(["x", "z", "switch"]).read(text), switches={2}) == count


def test_a_table_without_a_law_gets_a_short_plain_formula():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "speed": rng.uniform(1, 9, 200),
            "temp": rng.choice(np.arange(20.0, 90, 10), 200),
            "coated": rng.integers(2, size=200),
        }
    )
    bumps = np.interp(X["speed"], np.linspace(1, 9, 9), rng.normal(0, 0.03, 9))
    y = (
        X["speed"] ** 0.6 * np.exp(-X["temp"] / 90) * (1 + bumps)
        + 0.3 * X["coated"]
        + rng.normal(0, 0.005, 200)
    )
    model = estimator(effort=0.5).fit(X, y)
    assert model.score(X, y) > 0.99
    assert not waves_in(model)
    assert model.candidates_["size"][0] <= 23


def test_an_annual_cycle_is_found_beside_a_trend_that_has_no_law():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 12, 240))
    trend = np.interp(t, np.linspace(0, 12, 7), [0, 2.2, 3.6, 6.3, 8.0, 10.5, 12.0])
    model = estimator(effort=0.5).fit(
        t[:, None], trend + 1.5 * np.sin(2 * np.pi * t + 0.4) + rng.normal(0, 0.05, 240)
    )
    slopes = [abs(float(wave.args[0].diff(sympy.Symbol("x0")).subs("x0", 6))) for wave in waves_in(model)]
    assert pytest.approx(2 * np.pi, rel=0.01) in slopes


def test_few_levels_support_no_wave_and_no_more_constants_than_they_can_fix():
    x = np.array([np.repeat(np.arange(7.0), 20), np.tile(np.linspace(0, 1, 20), 7)])
    probes = Probes(Table(x, x[0], np.ones(140)), Settings().evidence)
    assert probes.has_fast_wave(call(SIN, add(mul(constant(4.0), X0), X1)))
    assert not probes.has_fast_wave(call(SIN, add(mul(constant(20.0), X1), X0)))
    assert probes.has_slow_wave(call(TAN, mul(constant(0.2), X0)))

    prior = TablePrior(np.ones(2), 140, 1.0, ["pow", "sin"], Settings(), Layouts({0: 3, 1: 2}))
    curve = mul(constant(), power(X0, constant(0.5)))
    assert prior.price(add(constant(), curve)) < np.inf
    assert prior.price(add(constant(), curve, mul(constant(), X0))) == np.inf
    assert prior.price(mul(constant(), call(SIN, X1))) == np.inf


def test_a_falling_spectrum_keeps_falling():
    mass = np.geomspace(1.5, 8, 40)
    rate = (1 - mass / 13) ** 8 / mass**5
    y = rate * np.random.default_rng(0).normal(1, 0.01, 40)
    model = estimator(noise="relative").fit(mass[:, None], y)
    assert not waves_in(model)
    assert (np.diff(model.predict([[8.0], [9], [10], [11]])) < 0).all()


def test_a_completed_product_has_the_same_values():
    points = np.random.default_rng(0).normal(size=(2, 10))
    for square in (mul(X0, X1), power(X0, 2)):
        equation = add(
            constant(0.7), mul(constant(2.0), X0), mul(constant(-3.0), X1), mul(constant(0.4), square)
        )
        (completed,) = completed_products(equation)
        np.testing.assert_allclose(evaluate([completed], points), evaluate([equation], points))


@pytest.mark.parametrize(
    ("scaler", "law"),
    [
        (StandardScaler, lambda a, b, c: a * b / c**2),
        (MinMaxScaler, lambda a, b, c: a * b / c**2),
        (StandardScaler, lambda a, b, c: a * b * np.cos(c)),
    ],
)
def test_a_law_survives_a_scaler_and_holds_beyond_the_data(scaler, law):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (300, 3))
    pipeline = make_pipeline(scaler(), estimator()).fit(X, law(*X.T) * rng.normal(1, 0.002, 300))
    far = rng.uniform(4, 8, (200, 3))
    assert pipeline.score(far, law(*far.T)) > 0.999


def test_only_a_scalers_columns_count_as_standardised():
    raw = np.random.default_rng(0).normal(0, 2, (100, 1))
    columns = [raw[:, 0], StandardScaler().fit_transform(raw)[:, 0], np.linspace(0, 1, 100), raw[:, 0] + 9]
    layouts = Layouts.of(np.array(columns))
    assert (layouts.floating, layouts.standardised) == ({0, 1}, {1})


def test_few_levels_do_not_bar_what_the_user_has_written():
    X = pd.DataFrame({"switch": np.tile([0.0, 1.0], 10)})
    y = 2 * np.exp(0.7 * X["switch"].to_numpy())
    model = GraphEqRegressor(known="a*exp(b*switch)", constants=["a", "b"]).fit(X, y)
    np.testing.assert_allclose(model.constants_["value"], [2, 0.7])
