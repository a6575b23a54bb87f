"""Intervals where the likelihood is no parabola, against closed forms."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.integrate import odeint
from scipy.optimize import brentq, curve_fit, minimize

from skodesr import GraphEqRegressor, MIORegressor

X = pd.DataFrame({"x": np.linspace(0, 10, 15)})
ERRORS = np.random.default_rng(3).normal(size=len(X))


def formula(known, constants, y, X=X, sample_weight=None, **settings):
    settings = {"noise": "additive", "random_state": 0} | settings
    return GraphEqRegressor(known=known, constants=constants, **settings).fit(X, y, sample_weight)


def ends(model, *texts, **options):
    return model.estimate(*texts, **options)[["lower", "upper"]].to_numpy().squeeze()


@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
def test_the_interval_of_a_slope_crosses_zero(level):
    model, line = formula("a + b*x", ["a", "b"], y := 5 + ERRORS), stats.linregress(X["x"], 5 + ERRORS)
    expected = stats.t.interval(level, len(X) - 2, line.slope, line.stderr)
    assert expected[0] < 0 < expected[1]
    np.testing.assert_allclose(ends(model, "b", level=level), expected, rtol=1e-3)
    np.testing.assert_allclose(ends(model, "b", level=level, X=X, y=y), expected, rtol=5e-3)


def test_an_interval_ends_at_a_bound():
    model, line = (
        formula("a + b*x", {"a": None, "b": (0, None)}, y := 5 - ERRORS),
        stats.linregress(X["x"], 5 - ERRORS),
    )
    upper = stats.t.interval(0.95, len(X) - 2, line.slope, line.stderr)[1]
    assert line.slope > 0
    for found in (ends(model, "b"), ends(model, "b", X=X, y=y)):
        assert found.tolist() == [0, pytest.approx(upper, rel=0.02)]


def test_a_ratio_has_fieller_s_interval():
    y = -3 + 0.5 * X["x"] + ERRORS
    (b, a), covariance = np.polyfit(X["x"], y, 1, cov=True)
    squared = stats.t.ppf(0.975, len(X) - 2) ** 2
    terms = np.array([b * b, 2 * a * b, a * a]) - squared * covariance.ravel()[[0, 1, 3]] * [1, 2, 1]
    model, expected = formula("a + b*x", ["a", "b"], y), np.sort(np.roots(terms))
    np.testing.assert_allclose(ends(model, "-a/b"), expected, rtol=0.01)
    np.testing.assert_allclose(ends(model, "-a/b", X=X, y=y), expected, rtol=0.002)
    np.testing.assert_allclose(model.invert(0, noise=False).iloc[0, 1:], expected, rtol=0.01)


@pytest.mark.parametrize("level", [0.9, 0.99])
def test_the_kept_profile_serves_other_levels(level):
    model = formula("a*x/(K + x)", ["a", "K"], y := 10 * X["x"] / (4 + X["x"]) + 0.3 * ERRORS)
    walked = ends(model, "K", "a/K", level=level, X=X, y=y)
    assert (np.abs(ends(model, "K", "a/K", level=level) - walked).T < 0.03 * np.diff(walked).T).all()


def test_counts_that_scatter_have_pearson_s_dispersion():
    y = np.random.default_rng(0).negative_binomial(4, 4 / (4 + 50), len(X)).astype(float)
    model = formula("m + 0*x", ["m"], y, noise="poisson")
    dispersion = ((y - y.mean()) ** 2 / y.mean()).sum() / (len(y) - 1)
    assert model.constants_["std_error"][0] == pytest.approx(
        np.sqrt(dispersion * y.mean() / len(y)), rel=1e-3
    )
    assert f"({dispersion:.3g})" in model.summary()


def test_the_freedom_of_shares_is_that_of_their_trials():
    rows, shares = pd.DataFrame({"x": [1.0, 2, 3]}), np.array([28, 30, 32]) / 100

    def excess(p):
        return 600 * (special.kl_div(0.3, p) + special.kl_div(0.7, 1 - p)) - stats.chi2.ppf(0.95, 1)

    model = formula("p + 0*x", ["p"], shares, rows, np.full(3, 100), noise="binomial")
    np.testing.assert_allclose(ends(model, "p"), [brentq(excess, 0.3, far) for far in (0.1, 0.6)], rtol=3e-3)


def test_a_sample_s_own_sigma_counts_in_its_inversion():
    sigma = np.geomspace(0.01, 1, len(X))
    rows = X.assign(sd=np.random.default_rng(0).permutation(sigma))
    model = formula("b*x", ["b"], 2 * X["x"] + rows["sd"] * ERRORS, rows, sigma="sd")
    with pytest.raises(ValueError, match="Pass its standard deviation"):
        model.invert(10)
    row = model.invert(10, noise=0.5).iloc[0]
    assert row["upper"] - row["lower"] == pytest.approx(2 * 1.96 * 0.5 / 2, rel=0.01)


def test_inversion_keeps_to_the_branch_of_the_data():
    model = formula("a*x/(K + x)", ["a", "K"], 10 * X["x"] / (4 + X["x"]) + 0.1 * ERRORS)
    assert model.invert(15).iloc[0].isna().all()  # the far side of the pole has this value
    assert -1 < model.invert(0.05)["lower"].item() < 0


@pytest.fixture(scope="module")
def decay():
    run = pd.DataFrame({"t": X["x"], "c": 8 * np.exp(-0.3 * X["x"]) + 0.1 * ERRORS})
    return MIORegressor(known="-k*c", constants=["k"], noise="additive").fit(run), run


def test_a_system_gives_the_time_at_which_it_reaches_a_level(decay):
    model = decay[0]
    table = model.invert({"c": 8}, {"c": [4, 9]})
    np.testing.assert_allclose(table.iloc[0], model.estimate("log(2)/k").iloc[0, [0, 2, 3]], rtol=2e-3)
    assert table.iloc[1].isna().all()
    with pytest.raises(ValueError, match="not among the states"):
        model.invert({"c": 8}, {"N": 4})


def test_a_profile_takes_the_fit_s_own_data_in_any_order_and_after_storing(decay):
    model, run = decay
    again = ends(pickle.loads(pickle.dumps(model)), "k", X=run.iloc[::-1])
    np.testing.assert_allclose(again, ends(model, "k", X=run), rtol=1e-4)


def test_a_profile_obeys_max_time(decay):
    model = pickle.loads(pickle.dumps(decay[0])).set_params(max_time=1e-9)
    with pytest.warns(UserWarning, match="max_time ran out"):
        np.testing.assert_array_equal(ends(model, "k", X=decay[1]), ends(model, "k"))


def test_a_second_optimum_is_stated_and_covered():
    def bateman(t, ka, ke, V):
        return 100 / V * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))

    y = bateman(X["x"], 1.2, 0.2, 10) + 0.05 * ERRORS
    optima = [curve_fit(bateman, X["x"], y, first)[0] for first in ([1.2, 0.2, 10], [0.2, 1.2, 2])]
    known = "100/V*ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x))"
    model = formula(known, dict.fromkeys(["ka", "ke", "V"], (0, None)), y)
    assert model.verdict_ == "ambiguous"
    assert "Another optimum" in model.summary()
    for found in (ends(model), ends(model, X=X, y=y)):
        assert ((found[:, 0] < optima) & (optima < found[:, 1])).all()
    bounded = formula(known, {"ka": (0.5, None), "ke": (0, 0.5), "V": (0, None)}, y)
    assert bounded.verdict_ == "supported"


def test_a_rate_that_runs_to_its_bound_is_not_determined():
    y = 3 * (X["x"] > 0) + 0.1 * ERRORS * (X["x"] > 0) + 0.5 * (X.index == 1)
    with warnings.catch_warnings(action="error"):
        model = formula("a*x/(1/k + x)", {"a": None, "k": (1e-3, 1e6)}, y)
    assert model.constants_["value"][1] == 1e6
    assert model.verdict_ == "ambiguous"
    assert model.constants_["std_error"][0] == pytest.approx(stats.sem(y[1:]), rel=0.1)


def test_a_divisor_of_either_sign_is_mentioned():
    model = formula("a + b*x", ["a", "b"], y := 5 + ERRORS)
    for data in ({}, {"X": X, "y": y}):
        with pytest.warns(UserWarning, match="beyond the pole"):
            assert np.isinf(ends(model, "a/b", **data)).sum() == 1


def test_a_product_has_its_interval_where_its_factors_have_none():
    line = stats.linregress(X["x"], y := 2 * X["x"] + ERRORS)
    expected = stats.t.interval(0.95, len(X) - 2, line.slope, line.stderr)
    np.testing.assert_allclose(ends(formula("a*b*x + c", ["a", "b", "c"], y), "a*b"), expected, rtol=0.01)


def test_a_sum_has_no_interval_where_a_product_is_known(decay):
    model = MIORegressor(known="-a*b*c", constants={"a": 0.5, "b": 0.5}, noise="additive").fit(decay[1])
    assert model.estimate("a + b").iloc[0, [1, 3]].tolist() == [np.inf, np.inf]


def test_a_profile_tells_its_runs_apart_in_any_order():
    runs = [pd.DataFrame({"t": X["x"], "c": 8 * np.exp(-k * X["x"]) + 0.1 * ERRORS}) for k in (0.1, 0.5)]
    model = MIORegressor(known="-k*c", constants=["k"], per_run=["k"], noise="additive").fit(runs)
    np.testing.assert_allclose(ends(model, "k[0]", X=runs[::-1]), ends(model, "k[0]"), rtol=2e-3)


def test_sparse_counts_by_group_reach_laplace_s_optimum():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(120), 2)
    counts = rng.poisson(0.6 * rng.lognormal(0, 1, 120)[groups])
    totals = np.bincount(groups, counts)

    def misfit(a, spread):
        modes = np.zeros(len(totals))
        for _ in range(30):
            means = 2 * np.exp(a + modes)
            modes += np.clip((totals - means - modes / spread**2) / (means + spread**-2), -1, 1)
        penalty = (modes**2 / spread**2 + np.log1p(means * spread**2)).sum() / 2
        return penalty - stats.poisson.logpmf(counts, means[groups] / 2).sum()

    best, rows = minimize(lambda p: misfit(*p), [0, 1]), pd.DataFrame({"x": 0.0, "g": groups})
    model = formula("exp(a + x)", ["a"], counts, rows, noise="poisson", group="g", per_group=["a"])
    assert model.constants_.loc[0, ["value", "spread"]].tolist() == pytest.approx(best.x, abs=0.03)
    assert model.candidates_["log_likelihood"][0] == pytest.approx(-best.fun, abs=0.05)


def test_the_weight_of_a_rate_is_its_exposure():
    exposures = 1.0 + np.arange(len(X))
    counts = np.random.default_rng(0).poisson(exposures * (2 + X["x"]))
    model = formula("a + b*x", ["a", "b"], counts / exposures, X, exposures, noise="poisson")
    expected = stats.poisson.logpmf(counts, exposures * model.predict(X)).sum()
    assert model.candidates_["log_likelihood"][0] == pytest.approx(expected)


def test_the_growth_of_an_outbreak_is_known_although_its_constants_are_not():
    def rates(x, _):
        return [-6 * x[0] * x[1], (6 * x[0] - 5.4) * x[1]]

    t = np.arange(30.0)
    cases = odeint(rates, [1, 1e-5], t)[:, 1] * 1e6 + np.random.default_rng(0).normal(0, 300, len(t))
    model = MIORegressor(
        known={"s": "-b*i*s", "i": "b*i*s - g*i"},
        hidden=["s"],
        starts={"s": "s0"},
        constants=dict.fromkeys(["b", "g", "s0"], (0, None)),
        noise="additive",
        random_state=0,
    ).fit(pd.DataFrame({"t": t, "i": cases}))
    (lower, upper), (_, highest) = ends(model, "b*s0 - g", "g")
    assert 0.4 < lower < 0.6 < upper < 0.9
    assert highest > 20


def test_a_saturation_that_the_data_do_not_reach_is_open_to_infinity():
    X = pd.DataFrame({"x": np.linspace(0.02, 0.2, 8)})
    y = 10 * X["x"] / (2 + X["x"]) + np.random.default_rng(0).normal(0, 0.05, 8)
    model = formula("Vm*x/(K + x)", {"Vm": (0, None), "K": (0, None)}, y, X)
    np.testing.assert_allclose(ends(model, "Vm", "K"), [[5.6, np.inf], [1.0, np.inf]], rtol=0.03)
    assert "5.6 to inf" in model.summary()


def one_exponential_as_two(seed):
    X = pd.DataFrame({"x": np.linspace(1, 5, 60)})
    y = 3 * np.exp(-X["x"]) + np.random.default_rng(seed).normal(0, 0.02, 60)
    return formula("a*exp(-k*x) + b*exp(-m*x)", list("akbm"), y, X)


@pytest.mark.parametrize("seed", [0, 7])
def test_swapped_terms_are_no_other_optimum_however_loose_their_constants(seed):
    summary = one_exponential_as_two(seed).summary()
    assert "Another optimum" not in summary
    assert "can change places" in summary


def test_a_height_is_open_if_the_rates_may_meet():
    """As the rates meet, huge heights of opposite signs give (c + d*x)*exp(-k*x), which these data allow."""
    assert ends(one_exponential_as_two(7), "a").tolist() == [-np.inf, np.inf]
