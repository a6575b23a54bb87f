"""A user's own ODE model: named constants, unknown functions, guesses and stated noise."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from skodesr import MIORegressor
from tests.support import PREDATOR_PREY, STARTS, assert_same_terms, observe, solve

LOTKA = {"x0": "a*x0 - b*x0*x1", "x1": "-c*x1 + d*x0*x1"}
EPIDEMIC = ["-0.0004*x0*x1", "0.0004*x0*x1 - 0.12*x1", "0.12*x1"]


def fit(runs, **parameters):
    return MIORegressor(random_state=0, **parameters).fit(runs)


def values(model, column="value"):
    return model.constants_.set_index("name")[column].to_dict()


def test_constants_and_errors_are_those_of_least_squares():
    [(t, x)] = runs = observe(PREDATOR_PREY, STARTS[:1], points=40, noise=0.05, additive=True)
    model = fit(runs, known=LOTKA, constants=[*"abcd"], sigma=0.05)

    def residuals(p):
        texts = [f"{p[0]}*x0 - {p[1]}*x0*x1", f"-{p[2]}*x1 + {p[3]}*x0*x1"]
        return (solve(texts, p[4:], t) - x).ravel() / 0.05

    expected = least_squares(residuals, [1, 0.5, 0.8, 0.3, 2, 1], diff_step=1e-6)
    errors = np.sqrt(np.linalg.inv(expected.jac.T @ expected.jac).diagonal())
    np.testing.assert_allclose(model.constants_["value"], expected.x[:4], rtol=2e-4)
    np.testing.assert_allclose(model.constants_["std_error"], errors[:4], rtol=0.01)
    chi_square, _, spare = model.summary().split("Chi-square: ")[1].split()[:3]
    assert (float(chi_square), spare) == (pytest.approx(2 * expected.cost, rel=0.01), "74")
    assert model.forms_ == [sympy.sympify(text) for text in LOTKA.values()]
    assert model.candidates_["source"].tolist() == ["given"]


def test_one_name_is_one_value_and_bounds_hold():
    runs = observe(EPIDEMIC, [(990, 10, 0)], 70, 30, 5, additive=True)
    known = {"x0": "-b*x0*x1", "x1": "b*x0*x1 - g*x1", "x2": "g*x1"}
    assert values(fit(runs, known=known, constants=["b", "g"])) == pytest.approx(
        {"b": 4e-4, "g": 0.12}, rel=0.02
    )
    bounded = fit(runs, known=known, constants={"b": (0, None), "g": (0.05, 0.06, 0.11)})
    assert values(bounded)["g"] == pytest.approx(0.11, rel=1e-9)
    assert "g is at its bound" in bounded.summary()


def test_a_product_of_constants_is_not_determined():
    model = fit(observe(["-0.6*x0 + 0.2"], [3]), known={"x0": "-a*b*x0 + c"}, constants=[*"abc"])
    assert np.isinf(model.constants_["std_error"]).tolist() == [True, True, False]
    assert values(model)["a"] * values(model)["b"] == pytest.approx(0.6, rel=0.03)
    assert "cannot determine a, b." in model.summary()


@pytest.mark.parametrize("law", ["0.5*z/(1.5 + z)", "0.9*z/(1.5 + z + z**2/20)"])
def test_an_unknown_growth_law_in_two_equations(law):
    rate = law.replace("z", "x1") + "*x0"
    runs = observe([rate, f"-{rate}/0.4"], [(0.1, 10), (0.3, 4), (0.2, 20), (0.5, 2)], 20, 40)
    model = fit(
        runs, known={"x0": "mu(x1)*x0", "x1": "-mu(x1)*x0/Y"}, constants={"Y": (0, 1)}, functions=["mu"]
    )
    assert values(model)["Y"] == pytest.approx(0.4, rel=0.03)
    assert len(model.constants_) == 1 + 2 + ("**" in law)
    for food in (0.3, 3, 40):
        assert float(model.functions_["mu"](food)) == pytest.approx(
            sympy.sympify(law).subs("z", food), rel=0.1
        )
    numbers = {sympy.Symbol(name): value for name, value in values(model).items()}
    point = {"x0": 1.3, "x1": 2.1}
    for form, equation in zip(model.forms_, model.equations_, strict=True):
        assert float(form.xreplace(numbers).subs(point)) == pytest.approx(float(equation.subs(point)))


@pytest.mark.parametrize("drag", ["0.3*x1*Abs(x1)", "0"])
def test_an_unknown_drag(drag):
    runs = observe(["x1", f"-4*x0 - {drag}"], [(2, 0), (-1, 3)], noise=0.02, additive=True)
    model = fit(runs, known={"x0": "x1", "x1": "-4*x0 - f(x1)"}, functions=["f"])
    assert_same_terms([model.functions_["f"].expr], [drag])


def test_a_function_with_two_different_arguments():
    runs = observe(["-0.7*x0**2", "0.7*x0**2 - 0.7*x1**2"], [(3, 0), (1, 2)], 4, 40)
    model = fit(runs, known={"x0": "-f(x0)", "x1": "f(x0) - f(x1)"}, functions=["f"])
    assert_same_terms([model.functions_["f"](sympy.Symbol("z"))], ["0.7*z**2"])


@pytest.mark.parametrize("conserve", [None, ["x0 + x1 + x2"]])
def test_a_named_constant_beside_searched_equations(conserve):
    runs = observe(EPIDEMIC, [(990, 10, 0), (800, 50, 150)], 70, 50, 4, additive=True)
    model = fit(runs, known={"x2": "g*x1"}, constants=["g"], conserve=conserve)
    assert_same_terms(model.equations_, EPIDEMIC)
    assert model.constants_["name"].tolist() == ["g", "c1", "c2", "c3"][: 2 if conserve else 4]


def test_a_given_second_derivative():
    runs = [
        (t, x[:, 0]) for t, x in observe(["x1", "-9*sin(x0) - 0.2*x1"], [(2, 0)], noise=0.02, additive=True)
    ]
    model = fit(runs, order=2, known={"x0": "-w*sin(x0) - c*x0_dot"}, constants=["w", "c"])
    assert values(model) == pytest.approx({"w": 9, "c": 0.2}, rel=0.03)


def test_guesses_compare_with_what_is_found():
    runs = observe(["0.8*x0 - 0.08*x0**2"], [0.5, 2, 14], points=30)
    found = fit(runs).candidates_
    model = fit(runs, guesses=[{"x0": "r*x0"}, {"x0": "r*x0*(1 - x0/K)"}], constants=["r", "K"])
    given = model.candidates_[model.candidates_["source"] == "given"]
    assert given["cost"].iloc[0] == pytest.approx(found["cost"][0], abs=1)
    assert given["cost"].iloc[1] > given["cost"].iloc[0] + 50
    assert model.forms_ == [sympy.sympify("r*x0*(1 - x0/K)")]
    discovered = model.candidates_.index[
        model.candidates_["name"].eq("") & model.candidates_["source"].ne("given")
    ]
    assert model.select(discovered[0]).constants_["name"][0] == "c0"


@pytest.mark.parametrize("noise", ["auto", "relative"])
def test_stiff_kinetics_at_times_that_span_decades(noise):
    def rates(_, y):
        flows = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return [flows[2] - flows[0], flows[0] - flows[1] - flows[2], flows[1]]

    t = np.append(0, np.logspace(-4, 4, 40))
    y = solve_ivp(rates, (0, 1e4), [1, 0, 0], "Radau", t, rtol=1e-9, atol=1e-14).y.T
    known = {"x0": "-k1*x0 + k3*x1*x2", "x1": "k1*x0 - k2*x1**2 - k3*x1*x2", "x2": "k2*x1**2"}
    runs = [(t, y * np.random.default_rng(0).normal(1, 0.01, y.shape))]
    model = fit(runs, known=known, constants=["k1", "k2", "k3"], noise=noise)
    assert values(model) == pytest.approx({"k1": 0.04, "k2": 3e7, "k3": 1e4}, rel=0.05)
    assert model.score(runs) > 0.99


def test_a_fast_exchange_beside_a_slow_loss():
    t, known = np.linspace(0, 10, 40), {"x0": "1000*(x1 - x0)", "x1": "1000*(x0 - x1) - k*x1"}
    x = np.outer(np.exp(-0.25 * t), [1, 1]) + np.random.default_rng(0).normal(0, 0.01, (40, 2))
    model = fit((t, x), known=known, constants=["k"])
    assert values(model)["k"] == pytest.approx(0.5, rel=0.03)
    np.testing.assert_allclose(model.noise_, 0.01, rtol=0.3)
    unknown = fit((t, x), known=known | {"x1": "1000*(x0 - x1) - f(x1)"}, functions=["f"])
    assert_same_terms([unknown.functions_["f"].expr], ["0.5*x1"])


def test_a_logarithm_of_values_with_zeros():
    t = np.arange(16.0)
    volume = np.where(t < 2, 0, 900 * np.exp(-7 * np.exp(-0.3 * t))).round()
    known = {"known": {"x0": "a*x0*log(K/x0)"}, "constants": ["a", "K"]}
    assert values(fit((t, volume), **known)) == pytest.approx({"a": 0.3, "K": 900}, rel=0.05)
    with pytest.raises(ValueError, match=r"not above 0.*run 0 at time 1\."):
        fit((t, volume), noise="relative", **known)


@pytest.mark.parametrize("known", [{"x0": "-k*x0"}, None])
@pytest.mark.parametrize("noise", ["poisson", "relative", "robust"])
def test_each_kind_of_noise(noise, known):
    t, rng, runs = np.linspace(0, 10, 50), np.random.default_rng(0), []
    for mean in (300 * np.exp(-0.8 * t), 100 * np.exp(-0.8 * t)):
        gross = np.where(np.arange(50) % 12 == 5, 150, 0)
        draws = rng.poisson(mean), mean * rng.lognormal(0, 0.2, 50), mean + rng.normal(0, 2, 50) + gross
        runs.append((t, draws[["poisson", "relative", "robust"].index(noise)]))
    model = fit(runs, noise=noise, known=known, constants=known and ["k"])
    assert_same_terms(model.equations_, ["-0.8*x0"], rel=0.04)
    assert abs(abs(model.constants_["value"][0]) - 0.8) < 3 * model.constants_["std_error"][0] < 0.06
    assert "outlier" not in model.summary()


def test_a_column_of_standard_deviations():
    t, rng = np.linspace(0, 5, 30), np.random.default_rng(0)
    sd = np.where(np.arange(30) % 2, 1.0, 0.002)
    run = pd.DataFrame({"t": t, "x": 2 * np.exp(-0.5 * t) + rng.normal(0, sd), "sd": sd})
    model = fit(run, known={"x": "-k*x"}, constants=["k"], sigma={"x": "sd"})
    assert (model.state_names_, values(model)) == (["x"], pytest.approx({"k": 0.5}, rel=0.003))
    np.testing.assert_allclose(model.predict(run)["x"], model.predict(run[["t", "x"]])["x"])


def test_a_step_is_two_rows_at_one_time():
    t = np.sort([*np.arange(0, 25.0, 2), 10, 10.5, 10.5])
    u = np.where(np.isin(np.arange(len(t)), [6, 7]), 40.0, 0.0)
    x = 400 * (np.exp(-0.1 * (t - 10.5).clip(0)) - np.exp(-0.1 * (t - 10).clip(0)))
    run = pd.DataFrame({"t": t, "u": u, "x": x})
    model = fit(run, inputs=["u"], known={"x": "b*u - k*x"}, constants=["b", "k"])
    assert values(model) == pytest.approx({"b": 1, "k": 0.1}, rel=1e-3)
    np.testing.assert_allclose(model.predict(run)["x"], x, atol=0.01)
    assert model.simulate([0], [0, 24], run[["t", "u"]])["x"].iloc[-1] == pytest.approx(x[-1], rel=1e-3)
    assert model.simulate([x[-1]], [24, 0], run[["t", "u"]])["x"].iloc[-1] == pytest.approx(0, abs=0.05)
    assert model.simulate([0], t, {"u": u})["x"].iloc[-1] == pytest.approx(x[-1], rel=1e-3)
    assert_same_terms(fit(run, inputs=["u"]).equations_, ["u - 0.1*x"])


def test_a_known_start_is_kept_even_where_nothing_was_measured():
    t = np.array([0, 1, 2, 4, 7.0])
    x = 10 * np.exp(-0.3 * t) + np.array([np.nan, 0.2, -0.1, 0.1, -0.1])
    model = fit((t, x), known="-k*x0", constants=["k"], starts={"x0": 10}, noise="additive")
    expected = least_squares(lambda k: 10 * np.exp(-k * t[1:]) - x[1:], [1]).x[0]
    assert values(model)["k"] == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(model.predict((t, 2 * x))[1], 10 * np.exp(-expected * t), rtol=1e-3)
