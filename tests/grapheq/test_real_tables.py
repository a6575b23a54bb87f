"""Groups, noise as it comes, waves and kinks, rules, and tables with no exact law."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.optimize import curve_fit
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

from skodesr import GraphEqRegressor, MIORegressor
from tests.support import assert_same_terms, values_of


def fit(X, y, **parameters):
    return GraphEqRegressor(random_state=0, proposals="search", **parameters).fit(X, y)


def sample(formula, low, high, rows=200, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    y = values_of(formula, X := rng.uniform(low, high, (rows, len(low))))
    return X, y + rng.normal(0, noise * y.std(), rows)


def enzymes(count, rows, seed=0):
    rng, s = np.random.default_rng(seed), np.tile(np.geomspace(0.1, 10, rows), count)
    limits = rng.lognormal(2, 0.4, count)
    X = pd.DataFrame({"s": s, "batch": np.repeat([f"b{k}" for k in range(count)], rows)})
    return X, np.repeat(limits, rows) * s / (1.3 + s) + rng.normal(0, 0.1, len(s)), limits


@pytest.fixture(scope="module")
def grouped():
    X, y, limits = enzymes(20, 6)
    return fit(X, y, group="batch"), X, y, limits


def test_groups_share_a_formula(grouped):
    model, X, y, limits = grouped
    assert str(model.forms_) == "[Vmax*s/(Km + s)]"
    assert list(model.groups_.columns) == ["group", "Vmax", "Vmax_std_error"]
    np.testing.assert_allclose(model.groups_["Vmax"], limits, rtol=0.06)
    np.testing.assert_allclose(model.constants_["spread"], [limits.std(), 0], rtol=0.1)
    assert pickle.loads(pickle.dumps(model)).score(X, y) == model.score(X, y) > 0.995
    assert len(model.plot(X, y).axes[0].lines) == 40


def test_an_unseen_group_gets_typical_values_and_a_wide_band(grouped):
    model, _, _, limits = grouped
    X = pd.DataFrame({"s": [5.0, 5.0], "batch": ["b0", "new"]})
    with pytest.warns(UserWarning, match="no group 'new'"):
        predicted, (lower, upper) = model.predict(X), model.bands(X, noise=True)
    np.testing.assert_allclose(predicted, np.array([limits[0], limits.mean()]) * 5 / 6.3, rtol=0.02)
    assert 0.4 < upper[0] - lower[0] < 0.6 < 5 < upper[1] - lower[1]


def test_named_constants_by_group_in_cross_validation():
    X, y, _ = enzymes(4, 12)
    order = np.random.default_rng(0).permutation(len(y))
    model = GraphEqRegressor(
        known="V*x0/(K + x0)", constants=["V", "K"], group="x1", per_group=["V"], random_state=0
    )
    assert cross_val_score(model, X.to_numpy()[order], y[order], cv=3).min() > 0.99


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"group": "site"}, "not among the columns"),
        ({"group": "batch", "per_group": ["V"]}, "per_group must be"),
        ({"group": "batch", "max_size": 0}, "max_size"),
        ({"group": "batch", "require": ["batch"]}, "batch"),
        ({"group": "batch", "known": "2*s + 1", "max_size": 3}, "smallest model has 5"),
    ],
)
def test_bad_settings(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(*enzymes(3, 6)[:2], **parameters)


def test_slipped_decimals_are_named_and_left_out():
    X, y = sample("2.3*sqrt(x0)", [0.2], [3])
    y[[3, 50, 51]] *= 10
    y[120] /= 10
    model = fit(X, y)
    assert_same_terms(model.equations_, ["2.3*sqrt(x0)"], rel=0.01)
    assert "rows 3, 50, 51, 120." in model.summary()
    assert model.verdict_ == "supported"
    assert "outlier" not in fit(X, y, noise="additive", known="a*sqrt(x0)", constants=["a"]).summary()


def test_a_narrow_peak_is_no_outlier_and_has_a_centre():
    model = fit(*sample("5*exp(-(x0 - 451)**2/3)", [430], [470], rows=300))
    assert "outlier" not in model.summary()
    (square,) = (node for node in model.equations_[0].atoms(sympy.Pow) if node.exp == 2)
    assert float(sympy.solve(square.base)[0]) == pytest.approx(451, abs=0.05)


def test_relative_noise_over_decades():
    rng = np.random.default_rng(0)
    X = 10 ** rng.uniform(-2, 2, (30, 3))
    model = fit(X, 6.7e-34 * X[:, 0] * X[:, 1] / X[:, 2] ** 2 * rng.normal(1, 0.1, 30))
    assert_same_terms(model.equations_, ["6.7e-34*x0*x1/x2**2"], rel=0.07)
    assert "relative noise" in model.summary()


@pytest.mark.parametrize("unit", [1e-200, 1e160])
def test_a_target_whose_square_no_float_holds_is_refused(unit):
    with pytest.raises(ValueError, match="other units"):
        fit([[1.0], [2.0], [3.0]], unit * np.array([1, 4, 9]))


def test_a_band_covers_new_measurements():
    model, (X, y) = (
        fit(*sample("2.3*x0**2", [0], [3], noise=0.1)),
        sample("2.3*x0**2", [0], [3], 2000, 0.1, 1),
    )
    lower, upper = model.bands(X, noise=True)
    assert 0.92 < np.mean((lower < y) & (y < upper)) < 0.98


@pytest.mark.parametrize(
    ("formula", "low", "high", "rows"),
    [
        ("3*sin(53.1*x0 + 1) + 10", [0], [20], 2000),
        ("x2*(x0 + x1 - Abs(x0 - x1))", [0, 0, 1], [9, 9, 2], 100),
    ],
)
def test_fast_waves_and_kinks(formula, low, high, rows):
    X, y = sample(formula, low, 2 * np.array(high), noise=0, seed=1)
    assert fit(*sample(formula, low, high, rows, noise=1e-3)).score(X, y) > 0.9999


def test_require_forbid_and_max_size():
    X, y = sample("2.3*x0*x1 + 0.7*x2**2", [100, 1, 1], [300, 3, 20])
    x0, x1, x2 = sympy.symbols("x:3")
    assert x2 not in fit(X, y, forbid=["x2"], effort=0.2).equations_[0].free_symbols
    terms = fit(X, y, require=["x1"], effort=0.2).equations_[0].as_coefficients_dict()
    assert set(terms) == {x1, x0 * x1, x2**2}
    assert fit(X, y, max_size=6, effort=0.2).candidates_["size"].max() <= 6


def test_max_size_of_a_system(frames):
    model = MIORegressor(max_size=10, proposals="search", effort=0.2, random_state=0).fit(frames)
    assert 2 < model.candidates_["size"][0] <= model.candidates_["size"].max() <= 10


def test_many_columns_do_not_lose_to_a_line():
    formula = " + ".join(f"{1 + k / 10}*x{k}" for k in range(18))
    (X, y), new = (sample(formula, [0] * 18, [1] * 18, 150, 0.1, seed) for seed in (0, 1))
    assert fit(X, y, effort=0.1).score(*new) > LinearRegression().fit(X, y).score(*new) - 0.005


def test_an_approximation_is_chosen_from_a_front_by_held_out_error():
    formula = "Max(x0, x1*x2)*atan(x0 - x1) + sqrt(1 + x2**3)*tanh(x1 - x2*x0/2) + floor(x0)"
    (X, y), new = (sample(formula, [0] * 3, [3] * 3, 400, 0.02, seed) for seed in (0, 1))
    model = fit(X, y, effort=0.3)
    assert model.verdict_ == "approximate"
    assert model.score(*new) > 0.9
    sizes = model.candidates_["size"]
    assert sizes[0] <= 24
    assert max(model.select(k).score(*new) for k in range(len(sizes))) > 0.92
    assert sizes.min() < sizes[0] <= sizes.max()
    values = np.array([model.select(k).predict(X) for k in range(len(sizes))])
    assert len(np.unique(values.round(6), axis=0)) == len(values)
    assert len(model.select(0).plot(X, y, kind="columns").axes) == 3


def test_groups_differ_even_where_two_constants_are_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(1, 5, 60), "g": np.arange(60) % 4})
    y = (2 + 0.3 * X["g"]) * X["x"] + rng.normal(0, 0.02, 60)
    assert (
        GraphEqRegressor(known="a*b*x", constants=["a", "b"], group="g", random_state=0).fit(X, y).score(X, y)
        > 0.999
    )


def test_a_long_table_gets_the_least_squares_constants_of_all_its_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 120_000)
    y = 2.37 * np.exp(-0.613 * x) + rng.normal(0, 0.05, len(x))
    best, covariance = curve_fit(lambda x, a, k: a * np.exp(-k * x), x, y, [2, 1])
    table = GraphEqRegressor(proposals="search", effort=0.3, random_state=0).fit(x[:, None], y).constants_
    np.testing.assert_allclose(table["value"], best, rtol=5e-5)
    np.testing.assert_allclose(table["std_error"], covariance.diagonal() ** 0.5, rtol=0.02)
