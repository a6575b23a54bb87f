"""Prior knowledge, and what the summary says when the data leave something open."""

import numpy as np
import pandas as pd
import pytest
import sympy

from skodesr import MIORegressor
from skodesr._estimators.systems.discovery import Discovery
from tests.support import assert_same_terms, observe, solve

EPIDEMIC = ["-0.0004*x0*x1", "0.0004*x0*x1 - 0.12*x1", "0.12*x1"]
S, I, R = sympy.symbols("S I R")  # noqa: E741


def named(runs, names="SIR"):
    return [pd.DataFrame(x, pd.Index(t, name="t"), list(names)) for t, x in runs]


RUNS = named(observe(EPIDEMIC, [(990, 10, 0), (800, 50, 150), (600, 20, 380)], 70, 70, 5, additive=True))


def fit(runs=RUNS, **parameters):
    return MIORegressor(random_state=0, **parameters).fit(runs)


def assert_epidemic(model):
    renamed = dict(zip((S, I, R), sympy.symbols("x:3"), strict=True))
    assert_same_terms([equation.xreplace(renamed) for equation in model.equations_], EPIDEMIC)


def test_a_constant_total_is_pointed_out_and_another_total_suggested(fitted):
    model = fit()
    assert_epidemic(model)
    assert "S + I + R is constant within every run" in model.summary()
    assert "is constant" not in fitted.summary()
    t = np.arange(120.0)
    np.testing.assert_allclose(model.simulate([500, 10, 0], t), solve(EPIDEMIC, (500, 10, 0), t), atol=6)


def test_all_knowledge_together_holds_in_every_candidate():
    model = fit(
        require={"I": ["+S*I", "-I"]}, forbid={"S": ["R"]}, known={"R": "0.1201*I"}, conserve=["S + I + R"]
    )
    assert_epidemic(model)
    for ds, di, dr in model.candidates_["equations"]:
        assert dr == 0.1201 * I
        assert R not in ds.free_symbols
        assert di.coeff(S * I) > 0 > di.as_coefficients_dict()[I]
        assert float((ds + di + dr).subs({S: 300, I: 70, R: 11})) == pytest.approx(0, abs=1e-9)


def test_a_weighted_total_ties_inner_constants_too():
    rate = "1.5*x0/(0.8 + x0)"
    runs = named(
        observe([f"-2*{rate}", rate], [(5, 0), (2, 1), (8, 0.5)], end=3, noise=0.03, additive=True), "AB"
    )
    free, tied = fit(runs, standard=None), fit(runs, conserve=["A + 2*B"], standard=None)
    assert "A + 2*B is constant" in free.summary()
    da, db = tied.equations_
    for a in (0.1, 20):
        assert float(db.subs({"A": a})) == pytest.approx(1.5 * a / (0.8 + a), rel=0.05)
        assert float((da + 2 * db).subs({"A": a})) == pytest.approx(0, abs=1e-10)
    assert tied.constants_["std_error"].iloc[-1] < free.constants_["std_error"].iloc[-1]


@pytest.mark.parametrize("proposals", ["both", "network"])
def test_knowledge_overrules_the_data(proposals):
    model = fit(
        require={"S": ["sqrt(`I`)"]}, forbid={"R": ["I"], "I": ["S*I"]}, proposals=proposals, effort=0.2
    )
    for ds, di, dr, *_ in model.candidates_["equations"]:
        assert sympy.sqrt(I) in ds.as_coefficients_dict()
        assert S * I not in sympy.expand(di).as_coefficients_dict()
        assert I not in dr.free_symbols


def test_a_sign_that_the_data_oppose_is_kept_and_reported():
    with pytest.warns(UserWarning, match="oppose the required sign of I for R"):
        model = fit(require={"R": ["-I"]}, forbid={"R": ["S"]}, operators=[], effort=0.2)
    coefficients = [
        sympy.expand(rates[2]).as_coefficients_dict()[I] for rates in model.candidates_["equations"]
    ]
    assert max(coefficients) < 0
    assert coefficients[0] > -1e-8


def test_a_known_equation_that_is_undefined_on_the_data():
    with pytest.raises(ValueError, match="can be integrated along the data"):
        fit(known={"R": "log(-S)"}, effort=0.1)


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"require": {"Q": ["S"]}}, r"require has \['Q'\]"),
        ({"require": ["S"]}, "must be a dict"),
        ({"forbid": {"S": ["Q"]}}, r"forbid\['S'\]: .*'Q' is not among the names"),
        ({"known": {"S": "open('x')"}}, "not a known function"),
        ({"known": {"S": "acosh(I)"}}, "acosh is not among the functions"),
        ({"known": {"S": "*".join(f"(S + I + {k})" for k in range(1, 20))}}, "when multiplied out"),
        ({"require": {"S": ["S + I"]}}, "not one term"),
        ({"require": {"S": ["+I", "-I"]}}, "lists I twice"),
        ({"require": {"S": ["S*R"]}, "forbid": {"S": ["R"]}}, "require and forbid contradict"),
        ({"require": {"S": ["sin(I)"]}, "operators": ["exp"]}, "require and operators contradict"),
        ({"require": {"R": ["-I"]}, "known": {"R": "0.1*I"}}, "require and known contradict"),
        ({"forbid": {"R": ["I"]}, "known": {"R": "0.1*I"}}, "known and forbid contradict"),
        ({"conserve": ["S*I"]}, "not a weighted sum"),
        ({"conserve": ["S + I"], "order": 2}, "only with order=1"),
        ({"conserve": ["I + R"], "known": {"I": "-0.2*I", "R": "0.1*I"}}, "nothing can cancel the term I"),
        ({"conserve": ["S + I"], "require": {"S": ["+S*I"], "I": ["+S*I"]}}, "nothing can cancel"),
        ({"conserve": ["S + I"], "require": {"S": ["R"]}, "forbid": {"I": ["R"]}}, "nothing can cancel"),
    ],
)
def test_mistakes_are_refused_before_any_fitting(knowledge, message, monkeypatch):
    monkeypatch.delattr(Discovery, "search")
    with pytest.raises(ValueError, match=message):
        fit(**knowledge)


def test_the_suggested_start_tells_rivals_apart_better_than_the_data_did():
    law, t = ["0.5*x0 - 0.1*x0**2"], np.linspace(0, 3, 30)
    model = fit(observe(law, [2.0], end=3, points=30, noise=0.02))
    start = model.suggest_start()

    def spread(x0):
        return np.log([model.select(k).simulate(x0, t)["x0"] for k in range(4)]).std(axis=0).mean()

    assert spread(start) > 3 * spread([2.0])
