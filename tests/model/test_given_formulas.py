"""A user's own formula: named constants, unknown functions, guesses and stated noise."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.optimize import curve_fit, minimize

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._estimators.systems.discovery import Discovery
from tests.support import values_of

X = np.linspace(0.1, 10, 40)[:, None]
NOISE = np.random.default_rng(0).normal(size=40)
SATURATION = 7.4 * X[:, 0] / (2.3 + X[:, 0]) + 0.1 * NOISE
MICHAELIS = {"known": "Vm*x0/(K + x0)", "constants": ["Vm", "K"]}


def fit(X, y, **parameters):
    return GraphEqRegressor(random_state=0, **parameters).fit(X, y)


def values(model, column="value"):
    return model.constants_.set_index("name")[column].to_dict()


@pytest.mark.parametrize("sigma", [None, 0.3])
def test_constants_and_errors_are_scipys(sigma):
    model = fit(X, SATURATION, noise="additive", sigma=sigma, **MICHAELIS)
    deviations = sigma and np.full(40, sigma)
    best, covariance = curve_fit(
        lambda x, v, k: v * x / (k + x), X[:, 0], SATURATION, None, deviations, bool(sigma)
    )
    np.testing.assert_allclose(model.constants_["value"], best, rtol=1e-6)
    np.testing.assert_allclose(model.constants_["std_error"], np.sqrt(covariance.diagonal()), rtol=1e-4)
    assert list(model.constants_) == ["equation", "term", "value", "std_error", "name", "spread", "unit"]
    assert model.forms_ == [sympy.sympify(MICHAELIS["known"])]
    assert ("Chi-square" in model.summary()) == bool(sigma)


@pytest.mark.parametrize(
    ("formula", "low", "high", "truth"),
    [
        ("a*exp(-(x0 - m)**2/w**2) + b", 600, 700, {"a": 3e-7, "m": 631, "w": 3, "b": 1e-7}),
        ("a*exp(-E/(8.314*x0))", 300, 360, {"a": 2e11, "E": 75000}),
        ("a*sin(w*x0 + 1) + b", 0, 50, {"a": 2, "w": 1.3, "b": -5}),
        ("b + a/(1 + (K/x0)**n)", 1e-9, 1e-7, {"b": 5, "a": -4, "K": 3e-8, "n": 3}),
        ("a*max(x0 - c, 0) + b*tanh(x0/d) + atan(x0)*sign(x0)", -5, 9, {"a": 2, "c": 4, "b": 3, "d": 0.5}),
    ],
)
def test_no_first_guess_is_needed(formula, low, high, truth):
    x = np.linspace(low, high, 120)[:, None]
    y = values_of(
        sympy.sympify(formula.replace("E", "En")).subs({k.replace("E", "En"): v for k, v in truth.items()}), x
    )
    assert values(fit(x, y, known=formula, constants=list(truth))) == pytest.approx(truth, rel=1e-6, abs=0)


def test_a_guess_settles_which_of_two_equal_solutions():
    y, known = 3 * np.exp(-X[:, 0]) + np.exp(-0.1 * X[:, 0]), "a*exp(-p*x0) + b*exp(-q*x0)"
    for p, q in ((1, 0.1), (0.1, 1)):
        found = values(fit(X, y, known=known, constants={"a": None, "b": None, "p": 2 * p, "q": 2 * q}))
        assert (found["p"], found["q"]) == pytest.approx((p, q))


def test_bounds_and_what_the_data_cannot_determine():
    bounded = fit(X, SATURATION, known=MICHAELIS["known"], constants={"Vm": None, "K": (0, 1.5)})
    assert values(bounded)["K"] == pytest.approx(1.5)
    model = fit(X, 6 * X[:, 0] + 1 + 0.1 * NOISE, known="a*b*x0 + c", constants=[*"abc"])
    assert np.isinf(model.constants_["std_error"]).tolist() == [True, True, False]
    assert "cannot determine a, b." in model.summary()
    with pytest.warns(UserWarning, match="cannot determine"):
        lower, upper = model.bands([[5.0]])
    assert 30.9 < lower[0] < upper[0] < 31.1


def test_targets_share_a_constant_and_another_is_searched():
    x = X[:, 0]
    y = pd.DataFrame({"a": np.exp(-0.3 * x), "b": 1 - np.exp(-0.3 * x), "c": 2.5 * x**2})
    model = fit(X, y, known={"a": "exp(-k*x0)", "b": "1 - exp(-k*x0)"}, constants=["k"])
    assert values(model)["k"] == pytest.approx(0.3)
    np.testing.assert_allclose(model.predict([[20.0]]), [[np.exp(-6), 1 - np.exp(-6), 1000]], rtol=1e-6)


@pytest.mark.parametrize(
    ("known", "truth", "count"),
    [
        ("a*g(x0)*x1", "4e5*exp(-4200/x0)*x1", 3),
        ("a*x1/(1 + x1) + g(x0)", "3*x1/(1 + x1) + 2.3e-5*x0**2", 2),
        ("g(x1) - g(x2) + a", "1.7*log(x1) - 1.7*log(x2) + 4.1", 3),
    ],
)
def test_an_unknown_function(known, truth, count):
    rng = np.random.default_rng(0)
    table = rng.uniform([280, 0.5, 0.5], [400, 5, 5], (120, 3))
    y = values_of(truth, table) * rng.normal(1, 0.01, 120)
    model = fit(table, y, known=known, constants=["a"], functions=["g"], standard=None)
    wider = rng.uniform([230, 0.3, 0.3], [500, 9, 9], (30, 3))
    np.testing.assert_allclose(model.predict(wider), values_of(truth, wider), rtol=0.04, atol=0.03)
    assert len(model.constants_) <= count
    assert isinstance(model.functions_["g"], sympy.Lambda)


def test_guesses_compare_with_what_is_found():
    found = fit(X, SATURATION).candidates_
    model = fit(X, SATURATION, guesses=["Vm*x0", MICHAELIS["known"]], constants=["Vm", "K"])
    costs = model.candidates_["cost"][model.candidates_["source"] == "given"].tolist()
    assert costs[0] == pytest.approx(found["cost"][0], abs=1)
    assert costs[1] > costs[0] + 30
    assert values(model) == pytest.approx({"Vm": 7.4, "K": 2.3}, rel=0.03)


@pytest.mark.parametrize("noise", ["relative", "poisson"])
def test_the_maximum_of_the_likelihood(noise):
    mean, rng = 200 * np.exp(-0.6 * X[:, 0]), np.random.default_rng(0)
    y = rng.poisson(mean) if noise == "poisson" else mean * rng.lognormal(0, 0.3, 40)

    def misfit(p):
        logs = p[0] - p[1] * X[:, 0]
        return (np.exp(logs) - y * logs).sum() if noise == "poisson" else ((np.log(y) - logs) ** 2).sum()

    best = minimize(misfit, [5, 0.5], method="Nelder-Mead", tol=1e-10).x
    expected = {"a": np.exp(best[0]), "k": best[1]}
    assert values(fit(X, y, known="a*exp(-k*x0)", constants=["a", "k"], noise=noise)) == pytest.approx(
        expected, 1e-4
    )
    np.testing.assert_allclose(
        fit(X, y, noise=noise).predict(X), np.exp(best[0] - best[1] * X[:, 0]), rtol=0.1
    )


@pytest.mark.parametrize("given", [MICHAELIS, {}])
def test_robust_noise_shrugs_off_gross_values(given):
    model = fit(X, np.where(np.arange(40) % 13 == 6, 60, SATURATION), noise="robust", **given)
    np.testing.assert_allclose(model.predict([[1.0], [30.0]]), [7.4 / 3.3, 7.4 * 30 / 32.3], rtol=0.03)


def test_a_column_of_standard_deviations_is_no_variable():
    sd = np.where(np.arange(40) % 2, 5.0, 0.01)
    table = pd.DataFrame({"sd": sd, "x": X[:, 0]})
    model = fit(table, 1.7 * X[:, 0] ** 2 + sd * NOISE, sigma="sd")
    np.testing.assert_allclose(model.predict(table[["x"]]), 1.7 * X[:, 0] ** 2, rtol=1e-3)
    np.testing.assert_array_equal(model.predict(table), model.predict(table[["x"]]))


@pytest.mark.parametrize(
    ("law", "operator"),
    [("2.2*tanh(0.7*x0)", "tanh"), ("1.3*atan(x0)", "atan"), ("x1*sign(x0)", "sign"), ("1.7*Min(x0, x1)", "min"),
     ("2.1*Max(x0 - 1.3, 0)", "max")],
)  # fmt: skip
def test_operators_that_are_used_only_when_named(law, operator):
    table = np.random.default_rng(0).uniform(-4, 4, (150, 2))
    model = fit(table, values_of(law, table), operators=[operator], proposals="search")
    np.testing.assert_allclose(model.predict(5 * table), values_of(law, 5 * table), atol=1e-5)
    assert operator in str(model.equations_[0]).lower()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"known": "k*x0"}, "'k' is not among the names"),
        ({"known": "k*x0", "constants": ["k", "q"]}, r"constants has \['q'\], which stand in no equation"),
        ({"known": "x0", "constants": ["x0"]}, "'x0', which is already a variable"),
        ({"known": "k*x0", "constants": ["k", "k"]}, "already among the constants"),
        ({"known": "k*x0", "constants": [3]}, "must hold names"),
        ({"known": "k*x0", "constants": {"k": (2, 1)}}, "lower bound 2 is not below"),
        ({"known": "k*x0", "constants": {"k": (0, 5, 1)}}, "guess 5 is not within"),
        ({"known": "k*x0", "constants": {"k": "big"}}, "must be None, a first guess"),
        ({"known": "k*x0", "constants": {"k": np.nan}}, "must be None, a first guess"),
        ({"known": "f(x0)"}, "'f' is not a known function"),
        ({"known": "x0", "functions": ["f"]}, r"functions has \['f'\]"),
        ({"known": "exp(x0)", "functions": ["exp"]}, "already a function"),
        ({"known": "f(x0) + f(x0, 2*x0)", "functions": ["f"]}, "takes 1 argument.*but also 2"),
        ({"known": "f(f(x0))", "functions": ["f"]}, "inside another"),
        ({"known": {"z": "x0"}}, r"known has \['z'\]"),
        ({"guesses": ["x0 +"]}, r"guesses\[0\]: Cannot read"),
        ({"guesses": [{}]}, "A guess is a whole model"),
        ({"known": "*".join(f"(x0 + {k})" for k in range(900))}, "parts, which is the limit"),
        ({"noise": "white"}, "noise must be one of"),
        ({"noise": "poisson", "sigma": 1}, "takes no sigma"),
        ({"noise": "relative"}, "not above 0"),
        ({"sigma": -1}, "sigma must be a finite number above 0"),
        ({"sigma": "sd"}, "sigma='sd' is not among the columns"),
    ],
)
@pytest.mark.parametrize("kind", [GraphEqRegressor, MIORegressor])
def test_mistakes_are_refused_before_any_fitting(kind, parameters, message, monkeypatch):
    monkeypatch.setattr(Discovery, "search", None)
    with pytest.raises(ValueError, match=message):
        kind(**parameters).fit(*((X, NOISE) if kind is GraphEqRegressor else [(X[:, 0], NOISE)]))


def test_rows_where_a_formula_is_undefined_are_named():
    with pytest.raises(ValueError, match="undefined in rows 0, 1,"):
        fit(X, SATURATION, known="a*log(x0 - 0.5)", constants=["a"])


@pytest.mark.parametrize("seed", range(3))
def test_a_constant_that_ends_at_its_bound_is_exactly_there(seed):
    y = 3 * X[:, 0] / (1 - 0.02 * X[:, 0]) + np.random.default_rng(seed).normal(0, 0.05, 40)
    model = fit(X, y, known="a*x0/(1 + b*x0)", constants={"a": (0, None), "b": (0, None)}, noise="additive")
    assert values(model)["b"] == 0
    assert model.equations_[0].is_polynomial()


def test_the_candidates_are_those_of_the_last_fit():
    model = fit(X, SATURATION, **MICHAELIS)
    first = model.candidates_["equations"][0]
    assert model.fit(X, 2 * SATURATION).candidates_["equations"][0] == model.equations_ != first
    assert not hasattr(GraphEqRegressor(), "candidates_")
