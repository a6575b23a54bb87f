"""Definitions, conditions, formulas for sigma and starts at rest, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import least_squares, minimize
from scipy.stats import norm

from skodesr import GraphEqRegressor, MIORegressor


def values(model):
    return model.constants_.set_index("name")["value"]


def log_likelihood(model):
    return model.candidates_["log_likelihood"][0]


def test_definitions_may_come_in_any_order_and_change_no_number():
    x = np.linspace(0.2, 8, 20)
    X, y = pd.DataFrame({"x": x}), np.random.default_rng(0).normal(3 * x / (2 + x), 0.05)
    named = GraphEqRegressor(
        known="top*share", define={"share": "x/total", "total": "K + x"}, constants=["top", "K"]
    ).fit(X, y)
    plain = GraphEqRegressor(known="top*x/(K + x)", constants=["top", "K"]).fit(X, y)
    np.testing.assert_allclose(named.covariance_, plain.covariance_, rtol=1e-4)
    assert named.equations_[0].free_symbols == {sympy.Symbol("x")}
    assert "share = x/total" in named.summary()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"define": {"a": "b", "b": "a*k"}}, "circle"),
        ({"define": {"a": "k*z"}}, "'z'"),
        ({"define": {"a": "where(x, k, 0)"}}, "comparison|condition"),
        ({"define": {"a": "k*(x < 1)"}}, "where"),
        ({"define": {"a": "k*x"}, "sigma": "sd"}, "not among the columns"),
        ({"define": {"a": "2*x"}, "sigma": "k", "per_group": ["k"], "group": "g"}, "cannot differ"),
    ],
)
def test_mistakes_are_named(parameters, message):
    X = pd.DataFrame({"x": np.arange(9.0), "g": np.arange(9) % 3})
    with pytest.raises(ValueError, match=message):
        GraphEqRegressor(known="a", constants=["k"], **parameters).fit(X, X["x"].to_numpy())


def test_definitions_that_double_without_end_are_refused():
    define = {"d0": "sin(k*x)"} | {f"d{n + 1}": f"sin(d{n})*cos(d{n})" for n in range(60)}
    X = pd.DataFrame({"x": np.arange(9.0)})
    with pytest.raises(ValueError, match="limit"):
        GraphEqRegressor(known="d60", define=define, constants=["k"]).fit(X, X["x"].to_numpy())


def test_a_threshold_on_a_state_is_fitted():
    def course(t, fast, slow, level):
        reached = np.log(10 / level) / fast
        return np.where(t < reached, 10 * np.exp(-fast * t), level * np.exp(-slow * (t - reached)))

    t = np.linspace(0, 6, 40)
    x = np.random.default_rng(0).normal(course(t, 0.9, 0.2, 3.0), 0.05)
    exact = least_squares(lambda p: course(t, *p) - x, [0.9, 0.2, 3.0])
    errors = np.sqrt(np.diag(np.linalg.inv(exact.jac.T @ exact.jac)) * 2 * exact.cost / 37)
    model = MIORegressor(
        known="-where(x > level, fast, slow)*x",
        constants=["fast", "slow", "level"],
        starts={"x": 10},
        noise="additive",
        random_state=0,
    ).fit([pd.DataFrame({"t": t, "x": x})])
    np.testing.assert_allclose(values(model), exact.x, rtol=1e-3)
    np.testing.assert_allclose(model.constants_["std_error"], errors, rtol=0.05)


@pytest.mark.parametrize("kind", ["table", "system"])
def test_a_formula_for_sigma_has_the_maximum_likelihood(kind):
    t = np.linspace(0, 6, 80)
    clean = 10 * np.exp(-0.7 * t)
    x = np.random.default_rng(0).normal(clean, 0.05 + 0.08 * clean)

    def misfit(p):
        mean = 10 * np.exp(-p[0] * t)
        return -norm.logpdf(x, mean, p[1] + p[2] * mean).sum()

    exact = minimize(misfit, [0.7, 0.05, 0.08], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10})
    common = {"constants": {"k": None, "s0": (0, None), "s1": (0, None)}, "sigma": "s0 + s1*x"}
    if kind == "table":
        model = GraphEqRegressor(known="10*exp(-k*age)", **common)
        model.fit(pd.DataFrame({"age": t}), pd.Series(x, name="x"))
    else:
        model = MIORegressor(known="-k*x", starts={"x": 10}, **common).fit([pd.DataFrame({"t": t, "x": x})])
    np.testing.assert_allclose(values(model), exact.x, rtol=2e-3)
    assert log_likelihood(model) == pytest.approx(-exact.fun, abs=1e-3)
    assert model.constants_[["equation", "term"]].iloc[-1].tolist() == ["x", "sigma"]


def test_a_rate_that_only_holds_a_state_at_its_switch_is_not_determined():
    t = np.linspace(0, 10, 41)
    run = pd.DataFrame({"t": t, "x": np.random.default_rng(3).normal(np.minimum(t, 4), 0.05)})
    constants = {"a": 1, "b": (1e-4, 5e-4, 1), "c": 4}
    model = MIORegressor(
        known="where(x < c, a, -b)", constants=constants, starts={"x": 0}, effort=0.1, random_state=0
    )
    assert np.isinf(model.fit([run]).constants_["std_error"]).tolist() == [False, True, False]


def test_a_function_is_found_beside_a_hidden_state_that_feeds_nothing():
    t = np.linspace(0, 8, 30)
    (S,) = solve_ivp(lambda _, x: -2 * x / (3 + x), (0, 8), [10], t_eval=t, rtol=1e-9).y
    model = MIORegressor(
        known={"S": "-f(S)", "P": "f(S)"},
        functions=["f"],
        starts={"S": 10, "P": 0},
        proposals="search",
        random_state=0,
    ).fit([pd.DataFrame({"t": t, "S": np.random.default_rng(0).normal(S, 0.02)})])
    assert float(model.functions_["f"](3)) == pytest.approx(1, rel=0.03)


def stepped(t, before, after, **columns):
    """The first row has the input under which the run has settled."""
    frame = pd.DataFrame({"t": t, "u": after, **columns})
    return pd.concat([pd.DataFrame({"t": [0.0], "u": [before]}), frame], ignore_index=True)


def test_each_run_rests_under_its_own_first_input():
    rng, t = np.random.default_rng(0), np.linspace(0, 8, 12)
    steps = [(1.0, 3.0), (4.0, 0.5)]

    def course(p, before, after):
        return p[0] / p[1] * (after + (before - after) * np.exp(-p[1] * t))

    measured = [rng.normal(course([2, 0.5], *step), 0.1) for step in steps]
    exact = least_squares(
        lambda p: np.ravel([course(p, *step) for step in steps]) - np.ravel(measured), [2, 1]
    )
    runs = [stepped(t, *step, R=R) for step, R in zip(steps, measured, strict=True)]
    model = MIORegressor(known="a*u - b*R", constants=["a", "b"], inputs=["u"], starts="steady").fit(runs)
    np.testing.assert_allclose(values(model), exact.x, rtol=1e-4)
    np.testing.assert_allclose(model.runs_["R"], exact.x[0] / exact.x[1] * np.array([1, 4]), rtol=1e-4)


def test_a_rest_keeps_the_total_from_which_it_settles():
    t = np.linspace(0, 3, 15)
    bound = 5 * (6 / 7 + (2 / 3 - 6 / 7) * np.exp(-7 * t))
    runs = [stepped(t, 1.0, 3.0, B=np.random.default_rng(0).normal(bound, 0.005))]
    model = MIORegressor(
        known={"F": "-net", "B": "net"},
        define={"net": "on*u*F - off*B"},
        constants={"on": (0.01, 100), "off": (0.01, 100)},
        inputs=["u"],
        starts={"F": "steady(5)", "B": "steady(0)"},
        random_state=0,
    )
    np.testing.assert_allclose(values(model.fit(runs)), [2, 1], rtol=0.05)
    with pytest.raises(ValueError, match=r"steady\("):
        model.set_params(starts="steady").fit(runs)


def test_a_model_that_never_rests_is_refused():
    runs = [stepped(np.arange(9.0), 1.0, 2.0, x=np.arange(9.0))]
    with pytest.raises(ValueError, match="rest"):
        MIORegressor(known="a*u", constants={"a": (1, 2)}, inputs=["u"], starts="steady").fit(runs)


def chain(length):
    known = {"x0": "-k*x0"} | {f"x{n}": f"k*(x{n - 1} - x{n})" for n in range(1, length)}
    starts = dict.fromkeys(known, 0) | {"x0": 1}
    return MIORegressor(known=known, constants=["k"], starts=starts, noise="additive", random_state=0)


def test_a_chain_of_40_states_has_its_closed_form():
    t = np.linspace(10, 32, 23)

    def last(k):
        return np.array([expm(k * one * (np.eye(40, k=-1) - np.eye(40)))[-1, 0] for one in t])

    y = np.random.default_rng(0).normal(last(2.0), 0.001)
    exact = least_squares(lambda p: last(p[0]) - y, [2.0])
    run = pd.DataFrame({"t": np.r_[0, t], "x39": np.r_[np.nan, y]})
    assert values(chain(40).fit([run]))["k"] == pytest.approx(exact.x[0], rel=1e-5)
    with pytest.raises(ValueError, match=r"41 states.*40"):
        chain(41).fit([run])


def test_robertsons_stiff_reactions_agree_with_scipy():
    def rates(_, x, k=0.04):
        slow, fast, faster = k * x[0], 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return [fast - slow, slow - fast - faster, faster]

    t = np.r_[0, np.geomspace(0.1, 1e5, 20)]
    clean = solve_ivp(rates, (0, t[-1]), [1, 0, 0], "Radau", t, rtol=1e-10, atol=1e-14).y
    model = MIORegressor(
        known={"A": "fast - slow", "B": "slow - fast - faster", "C": "faster"},
        define={"slow": "k*A", "fast": "1e4*B*C", "faster": "3e7*B^2"},
        constants={"k": (1e-4, 10)},
        starts={"A": 1, "B": 0, "C": 0},
        random_state=0,
    ).fit([pd.DataFrame({"t": t, "A": clean[0]})])
    assert values(model)["k"] == pytest.approx(0.04, rel=1e-4)
    np.testing.assert_allclose(model.simulate({}, t)[["A", "B", "C"]].T, clean, rtol=1e-3)
