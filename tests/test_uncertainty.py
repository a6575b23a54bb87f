"""Standard errors and bands, against SciPy's least squares."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

from skodesr import GraphEqRegressor, MIORegressor
from tests.support import solve


def test_errors_of_an_ode_in_large_units():
    t = np.linspace(0, 4000, 150)

    def logistic(t, rate, crowding, start):
        return rate / (-crowding + (rate / start + crowding) * np.exp(-rate * t))

    x = logistic(t, 0.003, -4e-7, 200) + 60 * np.random.default_rng(0).standard_normal(150)
    best, covariance = curve_fit(
        logistic, t, x, [0.003, -4e-7, 200], method="trf", x_scale=[1e-3, 1e-7, 100], jac="cs"
    )
    table = MIORegressor(standard=None, random_state=0).fit((t, x)).constants_
    assert table[["equation", "term"]].to_numpy().tolist() == [["x0", "x0"], ["x0", "x0**2"]]
    np.testing.assert_allclose(table["value"], best[:2], rtol=2e-3)
    np.testing.assert_allclose(table["std_error"], np.sqrt(covariance.diagonal())[:2], rtol=0.1)


def test_errors_and_bands_of_a_formula():
    x = np.geomspace(20, 9000, 80)

    def saturation(x, top, half):
        return top * x / (half + x)

    y = saturation(x, 212, 640) + 3 * np.random.default_rng(0).standard_normal(80)
    best, covariance = curve_fit(saturation, x, y, [200, 600])
    model = GraphEqRegressor(random_state=0).fit(x[:, None], y)
    assert model.constants_["name"].tolist() == ["Vmax", "Km"]
    np.testing.assert_allclose(model.constants_["value"], best, rtol=1e-4)
    np.testing.assert_allclose(model.constants_["std_error"], np.sqrt(covariance.diagonal()), rtol=0.1)
    lower, upper = model.select(0).bands([[1e9]])
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(covariance[0, 0]), rel=0.12)
    with pytest.raises(ValueError, match="level must lie between"):
        model.bands([[1]], level=95)


def test_forecast_bands_hold_the_truth_and_widen(fitted):
    t = np.linspace(0, 40, 81)
    lower, upper = fitted.bands([3, 1], t, level=0.99)
    truth = solve(["x0 - 0.5*x0*x1", "-0.8*x1 + 0.3*x0*x1"], (3, 1), t)
    assert ((lower <= truth) & (truth <= upper)).to_numpy().mean() > 0.95
    width = (upper - lower)["prey"]
    assert width.iloc[0] == 0
    assert 2 * width.loc[:10].mean() < width.loc[30:].mean() < 1
    narrow = fitted.bands([3, 1], t, level=0.5)
    assert ((lower <= narrow[0]) & (narrow[1] <= upper)).all(axis=None)


def test_a_band_for_new_counts_is_poissons():
    x = np.linspace(1, 10, 2000)[:, None]
    counts = np.random.default_rng(0).poisson(40 * x[:, 0])
    model = GraphEqRegressor(known="proportional", noise="poisson").fit(x, counts)
    assert np.ptp(model.bands([[10]], noise=True)) == pytest.approx(2 * 1.96 * 20, rel=0.05)


def test_errors_from_a_sigma_that_the_residuals_refute_come_with_a_note():
    x = np.linspace(1, 5, 60)
    errors = np.random.default_rng(0).normal(0, 0.05, 60)
    line = GraphEqRegressor(known="a*x0 + b", constants=["a", "b"], sigma=0.05, random_state=0)
    assert "hold only if" not in line.fit(x[:, None], x + errors).summary()
    assert (
        "residuals are 25.1 times as large as sigma allows" in line.fit(x[:, None], x**2 + errors).summary()
    )
    assert line.constants_["std_error"][0] == pytest.approx(0.05 / np.sqrt(60 * x.var()), rel=1e-3)
