"""Derived numbers, inversion and AIC, against closed forms and against SciPy."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import brentq, curve_fit, minimize_scalar
from scipy.special import erf
from sklearn.linear_model import LogisticRegression

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from tests.support import ORAL, oral_study

STORED = Path(__file__).parents[1] / "stored"
POSITIVE = (0, None)


def saturation(x, Vm, K):
    return Vm * x / (K + x)


def enzyme(x, noise=4.0, bounds=POSITIVE):
    y = saturation(x, 200, 0.1) + np.random.default_rng(1).normal(0, noise, len(x))
    X, settings = pd.DataFrame({"x": x}), {"constants": {"Vm": bounds, "K": bounds}, "noise": "additive"}
    return GraphEqRegressor(known="Vm*x/(K + x)", **settings).fit(X, y), X, y


@pytest.fixture(scope="module")
def curve():
    return enzyme(np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2))


def test_errors_are_the_delta_method_s(curve):
    model, X, y = curve
    (Vm, K), covariance = curve_fit(saturation, X["x"], y, [200, 0.1])
    slopes, row = np.array([1 / K, -Vm / K**2]), model.estimate("Vm/K").iloc[0]
    assert row[:2].tolist() == pytest.approx([Vm / K, np.sqrt(slopes @ covariance @ slopes)], rel=1e-3)
    assert list(model.estimate().index) == ["Vm", "K"]


def test_an_interval_follows_its_constant_through_a_function(curve):
    plain, turned = curve[0].estimate("K", "log(2)/K", level=0.9)[["lower", "upper"]].to_numpy()
    assert turned == pytest.approx(np.log(2) / plain[::-1])
    with pytest.warns(UserWarning, match="beyond the pole"):
        assert curve[0].estimate(f"1/(K - {plain[0]})")["upper"].item() == np.inf


def test_the_profile_is_that_of_bates_and_watts(curve):
    model, X, y = curve

    def error(K):
        return np.linalg.lstsq(saturation(X.to_numpy(), 1, K), y)[1].item()

    best = minimize_scalar(error, bounds=(0.01, 1), options={"xatol": 1e-9})
    highest = best.fun * (1 + stats.t.ppf(0.975, 10) ** 2 / 10)
    ends = [brentq(lambda K: error(K) - highest, best.x, far) for far in (0.01, 1)]
    found = model.estimate("K", "-log(K)", X=X, y=y)[["lower", "upper"]].to_numpy()
    np.testing.assert_allclose(found, [ends, -np.log(ends[::-1])], rtol=2e-3)
    with pytest.raises(ValueError, match="not the data of the fit"):
        model.estimate(X=X, y=2 * y)


@pytest.mark.parametrize("bounds", [POSITIVE, None])
def test_a_curve_that_never_bends_is_bounded_on_one_side(bounds):
    model, X, y = enzyme(np.linspace(0.001, 0.01, 10), 0.6, bounds)
    table = model.estimate("K", "Vm", "Vm/K", X=X, y=y)
    assert table["upper"].tolist()[:2] == [np.inf, np.inf]
    assert 0 < table["lower"]["K"] < 0.1
    assert 1500 < table["lower"]["Vm/K"] < table["upper"]["Vm/K"] < 2600


def test_a_product_is_known_where_its_factors_are_not():
    x = np.linspace(1, 5, 20)[:, None]
    y = 6 * x[:, 0] + np.random.default_rng(0).normal(0, 0.1, 20)
    errors = (
        GraphEqRegressor(known="a*b*x0", constants=["a", "b"]).fit(x, y).estimate("a", "a*b")["std_error"]
    )
    assert errors["a"] == np.inf
    assert errors["a*b"] == pytest.approx(0.09 / np.linalg.norm(x), rel=0.15)


@pytest.mark.parametrize("text", ["Q", "x", "K[A]", "K +", "__import__('os')", 3])
def test_bad_text_is_refused(curve, text):
    with pytest.raises(ValueError, match="estimate: "):
        curve[0].estimate(text)


def potencies(ratio, **settings):
    X = pd.DataFrame({"x": np.tile(np.geomspace(0.1, 100, 12), 2), "drug": np.repeat(["A", "new one"], 12)})
    y = saturation(X["x"], 100, np.repeat([2, 2 * ratio], 12)) + np.random.default_rng(2).normal(0, 2, 24)
    settings |= {"constants": {"top": None, "EC50": POSITIVE}, "group": "drug", "noise": "additive"}
    return GraphEqRegressor(known="top*x/(EC50 + x)", **settings).fit(X, y), X, y


@pytest.mark.parametrize("ratio", [1, 4])
def test_two_groups_compare_as_with_a_constant_each(ratio):
    model, X, y = potencies(ratio, per_group=["EC50"])
    first = (X["drug"] == "A").to_numpy()
    values, covariance = curve_fit(
        lambda x, top, K, r: saturation(x, top, K * r**~first), X["x"], y, [99, 2, 2]
    )
    row = pickle.loads(pickle.dumps(model)).estimate("EC50[new one]/EC50['A']").iloc[0]
    assert row["std_error"] == pytest.approx(np.sqrt(covariance[2, 2]), rel=0.15)
    assert row["lower"] < values[2] < row["upper"]
    assert model.estimate("EC50[A]")["std_error"].item() == pytest.approx(model.groups_["EC50_std_error"][0])
    assert model.estimate("top", X=X, y=y)["upper"].item() == pytest.approx(
        model.estimate("top")["upper"].item(), abs=0.5
    )
    with pytest.raises(ValueError, match=r"per_group=\['top'\]"):
        model.estimate("top[A] - top[new one]")


def test_subjects_have_errors_that_match_their_scatter():
    runs, own = oral_study(12)
    model = MIORegressor(**ORAL, random_state=0).fit(runs)
    scores = [(model.runs_[name] - own[name]) / model.runs_[f"{name}_std_error"] for name in own]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5
    ratio = model.estimate("V[0]/V[1]").iloc[0]
    assert abs(ratio["value"] - own["V"][0] / own["V"][1]) < 3 * ratio["std_error"] < 0.1 * ratio["value"]
    texts = "log(2)/ke", "V"
    np.testing.assert_allclose(model.estimate(*texts, X=runs), model.estimate(*texts), rtol=0.03)


def test_a_run_has_the_likelihood_and_the_profile_of_its_curve():
    t = np.linspace(0, 6, 14)
    y = 5 * np.exp(-0.5 * t) + np.random.default_rng(0).normal(0, 0.25, 14)
    system = MIORegressor(known="-k*x0", constants=["k"], noise="additive").fit([(t, y)])
    table = GraphEqRegressor(known="a*exp(-k*x0)", constants=["a", "k"], noise="additive").fit(t[:, None], y)
    assert system.candidates_["aic"][0] == pytest.approx(table.candidates_["aic"][0], abs=0.02)
    np.testing.assert_allclose(
        system.estimate("k", X=[(t, y)]), table.estimate("k", X=t[:, None], y=y), rtol=0.01
    )


def test_the_profile_of_a_search_keeps_its_total():
    t, rng = np.linspace(0, 5, 25), np.random.default_rng(0)
    run = [(t, np.column_stack([np.exp(-t * 0.7), 1 - np.exp(-t * 0.7)]) + rng.normal(0, 0.01, (25, 2)))]
    model = MIORegressor(conserve=["x0 + x1"], standard=None, proposals="search", effort=0.2, hidden=0).fit(
        run
    )
    np.testing.assert_allclose(model.estimate(X=run), model.estimate(), rtol=2e-3)


def test_inversion_is_classical_calibration():
    x = np.linspace(0, 10, 12)
    y = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.5, 12)
    model = GraphEqRegressor(known="a + b*x0", constants=["a", "b"], noise="additive").fit(x[:, None], y)
    line, row = stats.linregress(x, y), model.invert([9, 40]).iloc[0]
    value, deviation = (9 - line.intercept) / line.slope, line.stderr * np.sqrt(12 * x.var())
    error = deviation / line.slope * np.sqrt(1 + 1 / 12 + (value - 5) ** 2 / (12 * x.var()))
    assert row["value"] == pytest.approx(value)
    assert (row["upper"] - row["lower"]) / 2 == pytest.approx(stats.t.ppf(0.975, 10) * error, rel=0.1)
    assert np.ptp(model.invert(9, noise=False).iloc[0]) < 0.4 * np.ptp(row)


def test_values_that_a_curve_never_has_or_has_twice(curve):
    model, (Vm, _) = curve[0], curve[0].constants_["value"]
    table = model.invert([Vm - 1, Vm + 20])
    assert table["upper"].iloc[0] == np.inf > table["value"].iloc[0] > table["lower"].iloc[0]
    assert table.iloc[1].isna().all()
    x = np.linspace(-2, 3, 12)[:, None]
    bowl = GraphEqRegressor(known="a*x0^2", constants=["a"]).fit(x, x[:, 0] ** 2)
    assert bowl.invert(6.25)["value"].item() == pytest.approx(2.5)
    with pytest.raises(ValueError, match="more than once"):
        bowl.invert(1)


def test_a_group_s_own_curve_is_inverted():
    model = potencies(4, per_group=["EC50"])[0]
    half = model.constants_["value"][0] / 2
    assert model.invert(half, group="new one")["value"].item() == pytest.approx(model.groups_["EC50"][1])


DENSITIES = {
    "additive": lambda y, m: stats.norm.logpdf(y, m, np.sqrt(np.mean((y - m) ** 2))),
    "relative": lambda y, m: stats.lognorm.logpdf(y, np.sqrt(np.mean(np.log(y / m) ** 2)), scale=m),
    "poisson": stats.poisson.logpmf,
    "robust": lambda y, m: stats.t.logpdf(
        y, *stats.t.fit(y - m, f0=4, floc=0)[:1], m, stats.t.fit(y - m, f0=4, floc=0)[2]
    ),
}


@pytest.mark.parametrize("noise", DENSITIES)
def test_the_log_likelihood_is_scipy_s(noise):
    x = np.linspace(1, 4, 25)[:, None]
    y = np.random.default_rng(0).poisson(9 * np.exp(0.5 * x[:, 0])).astype(float)
    model = GraphEqRegressor(known="a*exp(b*x0)", constants=["a", "b"], noise=noise).fit(x, y)
    expected = DENSITIES[noise](y, model.predict(x)).sum()
    count = 2 + (noise != "poisson")
    row = model.candidates_.loc[0, ["log_likelihood", "aic"]]
    assert row.tolist() == pytest.approx([expected, 2 * (count - expected)], abs=0.05)


def test_probit_analysis():
    dose, trials = np.linspace(-2, 2, 9)[:, None], np.full(9, 20)
    killed = np.random.default_rng(0).binomial(20, stats.norm.cdf(0.3 + 1.2 * dose[:, 0]))
    model = GraphEqRegressor(known="(1 + erf((a + b*x0)/sqrt(2)))/2", constants=["a", "b"], noise="binomial")
    with pytest.raises(ValueError, match="trials"):
        model.fit(dose, killed / 20)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.fit(dose, killed, trials)
    (a, b), design = model.fit(dose, killed / 20, trials).constants_["value"], np.hstack([dose**0, dose])
    p, slopes = (1 + erf(design @ [a, b] / 2**0.5)) / 2, stats.norm.pdf(design @ [a, b])[:, None] * design
    np.testing.assert_allclose(slopes.T @ ((killed - 20 * p) / (p * (1 - p))), 0, atol=1e-2)
    np.testing.assert_allclose(
        model.covariance_, np.linalg.inv(20 * slopes.T / (p * (1 - p)) @ slopes), rtol=0.01
    )
    assert model.candidates_["log_likelihood"][0] == pytest.approx(stats.binom.logpmf(killed, 20, p).sum())
    assert model.invert(0.5)["value"].item() == pytest.approx(-a / b)
    assert set(np.ravel(model.bands([[-9], [9]], noise=True)).round(6)) == {0, 1}


def test_a_search_of_shares_stays_between_0_and_1():
    dose = np.geomspace(0.1, 100, 10)[:, None]
    shares = np.random.default_rng(0).binomial(40, 1 / (1 + (3 / dose[:, 0]) ** 1.5)) / 40
    model = GraphEqRegressor(noise="binomial", proposals="search", effort=0.3, random_state=0)
    trials = 40 * np.append(shares, 1 - shares)
    logit = LogisticRegression(C=1e9, tol=1e-10).fit(np.log([*dose, *dose]), np.repeat([1, 0], 10), trials)
    median_dose = np.exp(-logit.intercept_ / logit.coef_).item()
    assert model.fit(dose, shares, 40).invert(0.5)["value"].item() == pytest.approx(median_dose, rel=0.01)
    assert 0.95 < model.predict([[1e4]]) <= 1.02


@pytest.mark.parametrize("name", ["ode-v1", "table-v1", "table-v2", "study-v2", "groups-v2"])
def test_stored_models_answer(name):
    model = skodesr.load(STORED / f"{name}.json")
    np.testing.assert_allclose(model.estimate()["std_error"], model.constants_["std_error"])
    if name in ("study-v2", "groups-v2"):
        own = model.constants_.query("spread > 0")["name"].iloc[0]
        with pytest.raises(ValueError, match="stored without"):
            model.estimate(f"{own}[{model._labels[0]}]/{own}[{model._labels[1]}]")
