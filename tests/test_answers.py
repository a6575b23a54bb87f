"""What users ask of a fitted model, against SciPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from sklearn.metrics import r2_score

from skodesr import GraphEqRegressor, MIORegressor

X = pd.DataFrame({"x": np.linspace(0.5, 3, 12)})
NOISE = np.random.default_rng(0).normal(0, 0.02, 12)


@pytest.mark.parametrize("name", ["ln", "log10", "log2", "sinh", "cosh"])
def test_functions_as_chemists_write_them(name):
    function = getattr(np, name.replace("ln", "log"))
    y = 2 * function(1.3 * X["x"]) + NOISE
    model = GraphEqRegressor(known=f"a*{name}(k*x)", constants={"a": 1, "k": 1}, noise="additive").fit(X, y)
    best, covariance = curve_fit(lambda x, a, k: a * function(k * x), X["x"], y, [2, 1.3])
    np.testing.assert_allclose(model.constants_["value"], best, rtol=1e-5)
    np.testing.assert_allclose(model.covariance_.loc[["a", "k"], ["a", "k"]], covariance, rtol=1e-2)
    assert f" = a*{name}(k*x)\n" in model.summary()


def test_a_constant_that_the_data_cannot_determine_has_an_infinite_variance():
    model = GraphEqRegressor(known="a*b*x + c", constants=["a", "b", "c"]).fit(X, 2 * X["x"] + NOISE)
    np.testing.assert_allclose(np.diag(model.covariance_), model.constants_["std_error"] ** 2)
    assert np.isnan(model.covariance_.loc["a", "c"])


def test_a_group_far_from_the_others_has_the_error_of_its_own_mean():
    rng, sizes = np.random.default_rng(0), [8, 32, 128]
    table = pd.DataFrame({"x": 1.0, "site": np.repeat([*"abc"], sizes)})
    y = np.repeat([10, 20, 40], sizes) + rng.normal(0, 0.1, sum(sizes))
    model = GraphEqRegressor(known="a*x", constants=["a"], group="site", per_group=["a"], noise="additive")
    np.testing.assert_allclose(model.fit(table, y).groups_["a_std_error"], 0.1 / np.sqrt(sizes), rtol=0.1)


def test_a_column_of_text_is_refused_with_the_way_to_use_it():
    with pytest.raises(ValueError, match="group='drug'"):
        GraphEqRegressor().fit(X.assign(drug=[*"AB"] * 6), NOISE)


def test_a_dilution_series_has_a_log_axis_with_a_place_for_zero():
    doses = pd.DataFrame({"dose": [0, *np.geomspace(0.01, 1000, 11)]})
    y = 1 / (1 + doses["dose"]) + NOISE
    (panel,) = GraphEqRegressor(known="hyperbolic_decay").fit(doses, y).plot(doses, y).axes
    assert (panel.get_xscale(), panel.lines[1].get_xdata()[0]) == ("symlog", 0)


@pytest.mark.parametrize("noise", ["relative", "poisson"])
def test_residuals_are_even_on_the_scale_of_their_likelihood(noise):
    rng, x = np.random.default_rng(0), np.geomspace(1, 1e4, 300)[:, None]
    y = rng.poisson(8 * x[:, 0]) if noise == "poisson" else 8 * x[:, 0] * rng.lognormal(0, 0.2, 300)
    model = GraphEqRegressor(known="power_law", noise=noise).fit(x, y)
    residuals = model.plot(x, y, kind="residuals").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(residuals.reshape(3, -1).std(axis=1), 1, rtol=0.2)


def test_the_summary_says_how_each_r_squared_of_a_system_is_computed():
    t = X["x"]
    runs = [pd.DataFrame({"t": t, "c": start * np.exp(-0.2 * t) + NOISE}) for start in (1, 5)]
    model = MIORegressor(known="-k*c", constants=["k"], noise="additive").fit(runs)
    measured = [run["c"] for run in runs]
    predicted = [run["c"] for run in model.predict(runs)]
    within = np.mean(list(map(r2_score, measured, predicted)))
    pooled = r2_score(pd.concat(measured), pd.concat(predicted))
    lines = f"{within:.4f} (the mean of each run's own R²)\nR² of all runs pooled: c {pooled:.4f}\n"
    assert lines in model.summary()
