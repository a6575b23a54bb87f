"""What a system states is that of its printed model on all the data, from the starts that a pharmacologist expects."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from scipy.integrate import odeint
from scipy.optimize import curve_fit

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._fitting.integrator import Solver

HOURS = np.array([0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24])
ERRORS = np.random.default_rng(1).normal(size=len(HOURS))


def dosed(**columns):
    """As in an event table, the first row is the dose alone."""
    return pd.concat([pd.DataFrame({"t": [0], "dose": [100]}), pd.DataFrame({"t": HOURS, **columns})])


def system(runs, **settings):
    return MIORegressor(**{"noise": "additive", "random_state": 0} | settings).fit(runs)


def test_a_response_starts_at_its_baseline():
    def response(t, kin, kout):
        def rate(R, now):
            return kin - kout * (1 + 0.02 * 100 * np.exp(-0.3 * now)) * R

        return odeint(rate, kin / kout, [0, *t], rtol=1e-10)[1:, 0]

    y = response(HOURS, 20, 0.4) + 0.5 * ERRORS
    known = {"A": "dose - 0.3*A", "R": "kin - kout*(1 + 0.02*A)*R"}
    model = system(dosed(R=y), known=known, constants=["kin", "kout"], hidden=["A"], inputs={"dose": "dose"})
    (kin, kout), covariance = curve_fit(response, HOURS, y, [20, 0.4], epsfcn=1e-10)
    np.testing.assert_allclose(model.constants_["value"], [kin, kout], rtol=1e-3)
    np.testing.assert_allclose(model.covariance_, covariance, rtol=0.02)
    assert model.runs_.loc[0, ["R", "A"]].tolist() == pytest.approx([kin / kout, 0], rel=1e-3)
    assert "R(0) = kin/kout" in model.summary()


def test_a_start_without_a_rest_is_fitted_and_shown():
    y = 30 * np.exp(0.1 * HOURS - (1 - np.exp(-0.3 * HOURS)) / 0.3 * 0.2) * (1 + 0.005 * ERRORS)
    known = {"A": "dose - 0.3*A", "N": "(r - e*A)*N"}
    model = system(dosed(N=y), known=known, constants=["r", "e"], hidden=["A"], inputs={"dose": "dose"})
    assert model.runs_["N"][0] == pytest.approx(30, rel=0.05)
    assert "Fitted starts: N " in model.summary()


def test_no_negative_start_stands_in_for_a_lag():
    late = np.maximum(HOURS - 0.35, 0)
    y = 12 * (np.exp(-0.08 * late) - np.exp(-1.1 * late)) * (1 + 0.01 * ERRORS)
    model = MIORegressor(inputs={"dose": "dose"}, proposals="search", effort=0.3, random_state=0).fit(
        dosed(c=y)
    )
    assert model.runs_["c"][0] >= 0
    assert model.estimate("lag")["value"].item() == pytest.approx(0.35, abs=0.05)


def test_a_dose_before_the_first_time_counts_or_is_mentioned():
    settings = {"known": "dose/V - k*c", "constants": ["V", "k"], "inputs": {"dose": "dose"}}
    model = system(dosed(c=10 * np.exp(-0.2 * HOURS)), **settings)
    inputs = {"dose": pd.Series([100], index=[0])}
    np.testing.assert_allclose(model.simulate({}, [1, 5], inputs)["c"], 10 * np.exp([-0.2, -1]), rtol=1e-5)
    with pytest.warns(UserWarning, match="must already hold"):
        assert model.simulate({"c": 0}, [1, 5], inputs)["c"].tolist() == [0, 0]


def test_the_work_grows_in_step_with_the_doses(monkeypatch):
    steps, solve = [], Solver.solve

    def counted(solver, *arguments):
        before, result = solver.steps, solve(solver, *arguments)
        steps.append((solver.steps - before) / arguments[1].shape[1])
        return result

    monkeypatch.setattr(Solver, "solve", counted)
    most = []
    for count in (40, 160):
        given, t = 12.0 * np.arange(count), 12.0 * count * HOURS / 24.7
        y = (10 * np.exp(-0.1 * np.maximum(t[:, None] - given, 0)) * (t[:, None] >= given)).sum(axis=1)
        run = pd.concat(
            [pd.DataFrame({"t": given, "dose": 100}), pd.DataFrame({"t": t, "c": y + 0.05 * ERRORS})]
        )
        model = system(
            run.sort_values("t"), known="dose/V - k*c", constants=["V", "k"], inputs={"dose": "dose"}
        )
        np.testing.assert_allclose(model.constants_["value"], [10, 0.1], rtol=0.02)
        most.append(np.median(steps))
        steps.clear()
    assert most[1] < 5 * most[0]


@pytest.mark.parametrize("capacity", [1e-3, 1e9])
def test_logarithms_of_counts_over_six_decades(capacity):
    def curve(t, r, log_capacity, log_first):
        return log_capacity - np.log10(1 + (10 ** (log_capacity - log_first) - 1) * np.exp(-r * t))

    truth = [1.0, np.log10(capacity), np.log10(capacity) - 6]
    y = curve(HOURS, *truth) + 0.05 * ERRORS
    settings = {"known": {"N": "r*N*(1 - N/K)"}, "hidden": ["N"], "observe": {"y": "log10(N)"}}
    model = system(pd.DataFrame({"t": HOURS, "y": y}), constants=["r", "K"], **settings)
    values, covariance = curve_fit(curve, HOURS, y, truth)
    table = model.estimate("r", "log10(K)")
    np.testing.assert_allclose(table["value"], values[:2], atol=1e-3)
    np.testing.assert_allclose(table["std_error"], np.sqrt(covariance.diagonal())[:2], rtol=0.01)


@pytest.mark.parametrize("length", [1500, 20000])
def test_more_of_a_record_gives_a_closer_answer(length):
    rng, (top, bottom, _) = np.random.default_rng(0), signal.cont2discrete(([25], [1, 0.6, 25]), 0.1)
    clean = signal.lfilter(top.ravel(), bottom, drive := rng.normal(size=length))
    run = pd.DataFrame({"t": 0.1 * np.arange(length), "u": drive, "y": clean + rng.normal(0, 0.02, length)})
    model = system(run, known="w*(u - y) - c*y_dot", constants=["w", "c"], order=2, inputs={"u": "hold"})
    table = model.estimate()
    assert (np.abs(table["value"] - [25, 0.6]) < 3 * table["std_error"]).all()
    assert table["std_error"]["c"] < 0.03 / np.sqrt(length)
    residuals = model.predict(run)["y"] - run["y"]
    expected = stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()
    assert model.candidates_["log_likelihood"][0] == pytest.approx(expected, abs=0.5)


def test_a_fit_ends_no_worse_than_its_first_guess():
    def rates(x, _, a, b):
        return [a * (x[0] - x[0] ** 3 / 3 - x[1]), x[0] * b]

    t = np.linspace(0, 90, 31)  # about three points in each cycle
    clean = odeint(rates, [2, 0], t, (3, 0.4), rtol=1e-11, atol=1e-12)[:, 0]
    errors = np.random.default_rng(0).normal(0, 0.05, len(t))
    model = system(
        pd.DataFrame({"t": t, "v": clean + errors}),
        known={"v": "a*(v - v^3/3 - w)", "w": "b*v"},
        constants={"a": 3, "b": 0.4},
        hidden=["w"],
        starts={"v": 2, "w": 0},
        effort=0.2,
    )
    at_guess = stats.norm.logpdf(errors, 0, np.sqrt(np.mean(errors**2))).sum()
    assert at_guess <= model.candidates_["log_likelihood"][0] < at_guess + 5


def test_a_true_model_under_much_known_noise_is_not_poor():
    t = np.linspace(0, 5, 200)
    run = pd.DataFrame({"t": t, "c": np.random.default_rng(0).normal(np.exp(-0.5 * t), 0.5)})
    with warnings.catch_warnings(action="error"):
        model = system(run, known="-k*c", constants=["k"], sigma=0.5)
    assert model.candidates_["score"][0] < 0.4
    assert model.verdict_ == "supported"


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_exact_values_are_no_pattern_and_a_wrong_form_is_one(unit):
    t = np.linspace(0, 5, 40)
    run = pd.DataFrame({"t": t, "c": unit * np.exp(-0.5 * t)})
    assert system(run, known="-k*c", constants=["k"]).verdict_ == "supported"
    line = GraphEqRegressor(known="a + b*t", constants=["a", "b"]).fit(run[["t"]], run["c"])
    assert line.verdict_ == "approximate"


def test_a_decay_is_followed_over_twenty_decades():
    y = 1e9 * np.exp(-2 * HOURS + 0.2 * ERRORS)
    model = system(pd.DataFrame({"t": HOURS, "N": y}), known="-k*N", constants=["k"], noise="relative")
    line, row = stats.linregress(HOURS, np.log(y)), model.estimate("k").iloc[0]
    assert row[:2].tolist() == pytest.approx([-line.slope, line.stderr], rel=1e-3)
    assert model.simulate([1], [0, 20])["N"].iloc[-1] == pytest.approx(np.exp(-20 * row["value"]), 1e-6, 0)


@pytest.mark.parametrize("seed", [2, 4])
def test_constants_that_run_away_get_fresh_starts(seed):
    t = np.array([0.1, 0.25, 0.5, 1, 2, 4, 8, 12, 24, 48])
    y = (8 * np.exp(-2 * t) + 2 * np.exp(-0.08 * t)) * np.random.default_rng(8).lognormal(0, 0.06, len(t))
    model = system(
        pd.DataFrame({"t": [0, *t], "dose": [100, *0 * t], "c": [np.nan, *y]}),
        known={"c": "(dose - (CL + Q)*c + Q*p)/V1", "p": "Q/V2*(c - p)"},
        constants=["CL", "Q", "V1", "V2"],
        hidden=["p"],
        inputs={"dose": "dose"},
        noise="relative",
        random_state=seed,
    )
    assert model.estimate("CL")["value"].item() == pytest.approx(100 / (8 / 2 + 2 / 0.08), rel=0.05)


def test_a_thin_valley_has_a_wide_interval():
    def rates(x, _, mu):
        return [x[1], mu * (1 - x[0] ** 2) * x[1] - x[0]]

    t = np.linspace(0, 120, 100)
    y = odeint(rates, [2, 0], t, (15,), rtol=1e-10, mxstep=9999)[:, 0] + np.random.default_rng(1).normal(
        0, 0.05, 100
    )
    model = system(
        pd.DataFrame({"t": t, "x": y}),
        known={"x": "v", "v": "mu*(1 - x^2)*v - w*x"},
        constants={"mu": 15, "w": 1},
        hidden=["v"],
        starts={"x": 2, "v": 0},
        effort=0.1,
    )
    row = model.estimate("mu").iloc[0]
    assert row["upper"] - row["lower"] == pytest.approx(4 * row["std_error"], rel=0.5)


def test_a_dose_above_the_capacity_has_no_steady_state():
    y = odeint(lambda c, _: -0.5 * c / (2 + c), 5, [0, *HOURS], rtol=1e-10)[1:, 0] * (1 + 0.01 * ERRORS)
    settings = {"constants": ["V", "Vmax", "K"], "inputs": {"dose": "dose"}}
    model = system(dosed(c=y), known="dose/V - Vmax*c/(K + c)", **settings)
    assert model.simulate({"c": 0}, [0, 1], {"dose": 80, "dose_interval": 12})["c"].notna().all()
    with pytest.warns(RuntimeWarning, match="steady state"):
        assert model.simulate({"c": 0}, [0, 1], {"dose": 200, "dose_interval": 12})["c"].isna().all()


@pytest.mark.parametrize("x", [np.repeat([1.0, 4, 16], 6), np.linspace(1, 16, 9)])
def test_a_line_through_a_few_levels_of_a_curve_is_approximate(x):
    y = 10 * x / (3 + x) + np.random.default_rng(0).normal(0, 0.02, len(x))
    assert (
        GraphEqRegressor(known="a + b*x0", constants=["a", "b"]).fit(x[:, None], y).verdict_ == "approximate"
    )


def test_a_true_line_is_seldom_approximate_and_never_poor():
    x, rng = np.repeat(np.linspace(0, 1, 8), 2)[:, None], np.random.default_rng(0)
    model = GraphEqRegressor(known="a + b*x0", constants=["a", "b"], noise="additive")
    verdicts = [model.fit(x, rng.normal(x[:, 0], 0.5)).verdict_ for _ in range(100)]
    assert verdicts.count("approximate") <= 6
    assert "poor" not in verdicts


def test_a_ridge_that_ends_on_a_bound_leaves_its_sum_determined():
    t = np.linspace(0, 4, 15)
    run = pd.DataFrame({"t": t, "x": 5 * np.exp(-0.8 * t) + np.random.default_rng(0).normal(0, 0.03, 15)})
    constants = {"a": (0, 0.3, 0.3), "b": (0, 0.5, 2)}
    model = MIORegressor(known="-a*x - b*x", constants=constants, noise="additive", random_state=0).fit(run)
    alone = MIORegressor(known="-k*x", constants=["k"], noise="additive", random_state=0).fit(run)
    assert np.isinf(model.constants_["std_error"]).all()
    expected = alone.estimate("k")["std_error"].item()
    assert model.estimate("a + b")["std_error"].item() == pytest.approx(expected, rel=0.1)
