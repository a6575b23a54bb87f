"""Few or imperfect data get a simple answer, and a verdict that can be believed."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.stats import t as student

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._data.precision import rounding_variance
from skodesr._fitting.discrepancy import smoothness_gain
from skodesr._fitting.variation import unshrunk
from skodesr._search.evidence import evidence, worst_within
from tests.support import PREDATOR_PREY, STARTS, assert_same_terms, observe


def formula(X, y, **parameters):
    return GraphEqRegressor(random_state=0, **parameters).fit(np.reshape(X, (len(y), -1)), y)


def system(runs, **parameters):
    return MIORegressor(random_state=0, **parameters).fit(runs)


def test_interpolating_is_no_evidence_and_digits_are_paid_for():
    assert evidence(1e-30, 6, 6) == pytest.approx(0)
    assert evidence(1e-4, 100, 3) - evidence(1e-4, 100, 2) == pytest.approx(np.log(100))
    assert worst_within(evidence(0.01, 20, 3), 20, 3) == pytest.approx(0.01)


def test_only_slow_residuals_gain_as_a_discrepancy():
    noise = np.random.default_rng(0).normal(size=(2, 200))
    assert smoothness_gain(noise, 0.0) < 2
    assert smoothness_gain(noise + 10 * np.sin(np.linspace(0, 5, 200)), 0.0) > 500


def test_rounding_is_read_off_the_values():
    np.testing.assert_allclose(rounding_variance(np.array([12.25, 0.31, 7.0])), 1e-4 / 12)
    np.testing.assert_allclose(rounding_variance(np.array([1.23e-5, 4560.0])), np.array([1e-14, 100]) / 12)
    assert not rounding_variance(np.array([1.0, 2.5, 4.0])).any()
    assert not rounding_variance(np.sqrt([2.0, 3.0])).any()


def test_six_planets_give_keplers_law():
    model = formula([0.389, 0.724, 1, 1.524, 5.2, 9.51], [87.77, 224.7, 365.25, 686.95, 4332.62, 10759.2])
    near, far = model.predict([[1.0], [30.07]])
    assert np.log(far / near) / np.log(30.07) == pytest.approx(1.5, abs=0.01)
    assert model.equations_[0].is_Mul


@pytest.mark.parametrize("rows", [4, 6, 8])
def test_a_few_rows_are_not_interpolated(rows):
    rng = np.random.default_rng(rows)
    x = rng.uniform(1, 10, rows)
    assert len(formula(x, 2.5 * x**1.5 * rng.normal(1, 0.02, rows)).constants_) <= 2


def test_eight_rows_give_a_product_of_five_columns():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (8, 5))
    model = formula(X, 0.37 * X[:, 0] * X[:, 1] * X[:, 2] ** 2 / (X[:, 3] * X[:, 4]) * rng.normal(1, 0.01, 8))
    assert_same_terms(model.equations_, ["0.37*x0*x1*x2**2/(x3*x4)"], rel=0.02)


def test_a_constant_never_snaps_to_the_searchs_own_scale():
    rng = np.random.default_rng(0)
    x = rng.uniform(100, 1000, 100)
    model = formula(x, x / np.quantile(x, 0.75) + rng.normal(0, 0.01, 100))
    assert model.constants_["std_error"].min() > 1e-7
    assert np.ptp(model.bands([[500.0]])) > 1e-3


def test_no_pole_stands_between_the_levels_of_a_design():
    rng, levels = np.random.default_rng(0), np.array([1.0, 2, 4, 8, 16, 32, 48, 64])
    y = np.repeat(3 - 0.01 * levels + rng.normal(0, 0.15, 8), 10) + rng.normal(0, 0.03, 80)
    between = formula(np.repeat(levels, 10), y).predict(np.linspace(1, 64, 2000)[:, None])
    assert y.min() - 0.5 < between.min() < between.max() < y.max() + 0.5


def test_intervals_from_few_rows_are_students():
    x, rng = np.arange(1.0, 6), np.random.default_rng(0)
    model = formula(x, 2.3 * x + 1 + rng.normal(0, 0.1, 5), known="a*x0 + b", constants=["a", "b"])
    lower, upper = model.bands([[0.0]])
    assert (upper - lower)[0] / 2 == pytest.approx(
        student.ppf(0.975, 3) * model.constants_["std_error"][1], rel=0.15
    )


def test_the_four_verdicts_of_a_table():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(1, 5, 200), rng.normal(size=200)
    models = {
        "supported": formula(x, 1.7 * x**2 + 0.05 * noise),
        "ambiguous": formula(x, 1.7 * x + 0.05 * noise, known="a*b*x0", constants=["a", "b"]),
        "approximate": formula(x, 1.7 * x**2 + 0.05 * noise, known="a*x0 + b", constants=["a", "b"]),
        "poor": formula(x, noise),
    }
    for word, model in models.items():
        assert model.verdict_ == word
        assert model.summary().startswith(f"{word.capitalize()}: ")
    assert models["supported"].select(len(models["supported"].candidates_) - 1).verdict_ != "supported"
    assert formula([1.0, 2, 3], [2.1, 3.9, 6.2]).verdict_ == "poor"


def test_a_system_is_supported_by_several_runs_and_not_by_one_short_one(fitted, frames):
    assert fitted.verdict_ == "supported"
    assert "R² of all runs pooled: prey 0.9" in fitted.summary()
    residuals = pd.concat(fitted.predict(frames)) - pd.concat(frames)
    np.testing.assert_allclose(fitted.noise_, np.sqrt((residuals[["prey", "predator"]] ** 2).mean()), 5e-3)
    assert (
        system(observe(["0.5*x0 - 0.1*x0**2"], [2.0], end=3, points=12, noise=0.03, seed=1)).verdict_
        == "ambiguous"
    )


def test_eight_points_of_an_epidemic():
    truth = ["-0.019*x0*x1", "0.019*x0*x1 - 3.1*x1", "3.1*x1"]
    model = system(observe(truth, [(254, 7, 0)], end=3.5, points=8, noise=0.02))
    assert_same_terms(model.equations_, truth, rel=0.15)
    assert model.suggest_start().min() >= 0


def test_a_slow_drift_buys_no_terms():
    runs = observe(PREDATOR_PREY, STARTS, noise=0)
    drifting = [
        (t, x * (1 + 0.004 * np.sin(np.outer(t, [0.9 + k / 5, 1.7]) + k))) for k, (t, x) in enumerate(runs)
    ]
    model = system(drifting)
    assert_same_terms(model.equations_, PREDATOR_PREY, rel=0.01)
    assert model.verdict_ == "approximate"


def test_an_input_that_leaps_between_rows_buys_no_terms():
    t, rng = np.arange(0, 20.1, 0.5), np.random.default_rng(0)
    runs = [
        pd.DataFrame(
            {
                "t": t,
                "u": a * (t >= on),
                "x": 2 * a * (1 - np.exp(-(t - on).clip(0))) + rng.normal(0, 0.02, 41),
            }
        )
        for on, a in ((3, 1), (8, 2))
    ]
    model = system(runs, inputs=["u"])
    assert_same_terms(model.equations_, ["2*u - x"])
    assert "u leaps between two rows" in model.summary()


@pytest.mark.parametrize("row", [0, 30, 59])
def test_a_gross_value_is_named_with_its_run_wherever_it_stands(row):
    runs = observe(["-0.4*x0 + 1"], [8, 5, 0.5], points=60)
    runs[1][1][row] *= 3
    model = system(runs)
    assert (
        f"1 outlier(s) were left out of the fit: x0 at time {runs[1][0][row]:g} of run 1." in model.summary()
    )
    assert_same_terms(model.equations_, ["-0.4*x0 + 1"])


def test_small_counts_are_no_outliers():
    t, rng = np.linspace(0, 10, 60), np.random.default_rng(1)
    model = system([(t, rng.poisson(start * np.exp(-0.8 * t))) for start in (30, 100, 50)])
    assert_same_terms(model.equations_, ["-0.8*x0"], rel=0.08)
    assert "outlier" not in model.summary()


def test_exact_chaotic_equations_explain_their_run():
    known = {"x0": "10*(x1 - x0)", "x1": "x0*(28 - x2) - x1", "x2": "x0*x1 - 8*x2/3"}
    field, t = (
        sympy.lambdify([sympy.symbols("t"), sympy.symbols("x:3")], sympy.sympify([*known.values()])),
        np.arange(1500) / 40,
    )
    run = (t, solve_ivp(field, t[[0, -1]], [1, 2, 20], "DOP853", t, rtol=1e-11, atol=1e-12).y.T)
    assert system(run, known=known).score(run) > 0.999


def test_two_groups_determine_their_own_constants_and_the_typical_one_is_their_mean():
    X = pd.DataFrame({"t": np.tile(np.linspace(0, 4, 12), 2), "g": np.repeat(["a", "b"], 12)})
    y = np.random.default_rng(0).normal(5 * np.exp(-np.repeat([0.2, 1.5], 12) * X["t"]), 0.05)
    model = GraphEqRegressor(known="A*exp(-k*t)", constants=["A", "k"], group="g", per_group=["k"]).fit(X, y)
    typical, mean = model.estimate("k", "(k[a] + k[b])/2").to_numpy()
    np.testing.assert_allclose(typical, mean, rtol=0.01)
    assert model.verdict_ == "supported"


def test_information_that_underflows_widens_no_spread():
    assert unshrunk(np.zeros(1), np.array([5e-317]), 2).tolist() == [0]
