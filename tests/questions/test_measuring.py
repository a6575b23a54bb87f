"""Observed columns, limits, lags and switches, against closed forms and against SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import odeint
from scipy.optimize import curve_fit, minimize

from skodesr import GraphEqRegressor, MIORegressor

T = np.linspace(0, 10, 21)
QUICK = {"proposals": "search", "effort": 0.3, "random_state": 0}


def noisy(values, level, seed=0):
    return values + np.random.default_rng(seed).normal(0, level, np.shape(values))


def assert_fits_as(model, function, t, y, first):
    """Its constants are the first that `function` takes."""
    values, covariance = curve_fit(function, t, y, first)
    table = model.constants_
    np.testing.assert_allclose(table["value"], values[: len(table)], rtol=5e-3)
    np.testing.assert_allclose(table["std_error"], np.sqrt(covariance.diagonal())[: len(table)], rtol=0.1)


def pools(t, k, scale):
    return scale * (np.exp(-k * t) + k / (k - 0.2) * (np.exp(-0.2 * t) - np.exp(-k * t)))


POOLS = {"hidden": ["A", "B"], "starts": {"A": 1, "B": 0}, "noise": "additive"}


@pytest.fixture(scope="module")
def summed():
    run = pd.DataFrame({"t": T, "y": noisy(pools(T, 0.7, 30), 0.2)})
    settings = {"known": {"A": "-k*A", "B": "k*A - 0.2*B"}, "constants": ["k", "scale"]}
    return MIORegressor(**settings, **POOLS, observe={"y": "scale*(A + B)"}, random_state=0).fit(run), run


def test_a_sum_of_pools(summed):
    model, run = pickle.loads(pickle.dumps(summed[0])), summed[1]
    assert_fits_as(model, pools, T, run["y"], [0.7, 30])
    expected = pools(T, *model.constants_["value"])
    assert model.state_names_ == ["A", "B"] == list(model.runs_)[1:]
    assert len(model.equations_) == len(model.vector_field([1, 0])) == 2
    for found in (model.simulate([1, 0], T), model.simulate(None, T), model.predict(run)):
        np.testing.assert_allclose(found["y"], expected, rtol=1e-5)
    lower, upper = model.bands({}, T, noise=True)
    assert ((lower["y"] < run["y"].to_numpy()) & (run["y"].to_numpy() < upper["y"])).mean() > 0.85
    assert "y = scale*(A + B)" in model.summary()
    np.testing.assert_allclose(model.estimate(X=run), model.estimate(), rtol=0.02)


def test_an_export_observes(summed):
    code = {}
    exec(summed[0].export(), code)
    states = odeint(code["rhs"], code["start"](0, [0, 0]), T, tfirst=True)
    np.testing.assert_allclose(
        [code["observe"](0, x)[0] for x in states], summed[0].simulate({}, T)["y"], rtol=1e-5
    )
    assert "assignmentRule" in summed[0].export("sbml")


def weekly(t, b, g, rho):
    total = odeint(lambda x, _: [-b * x[0] * x[1], b * x[0] * x[1] - g * x[1]], [0.999, 0.001], t, rtol=1e-10)
    return rho * np.diff(1 - total[:, 0], prepend=0.001)


SIR = {"hidden": ["S", "I", "total"], "starts": {"S": 0.999, "I": 0.001, "total": 0}, "noise": "poisson"}


def test_weekly_cases():
    t = 7.0 * np.arange(21)
    cases = np.random.default_rng(0).poisson(weekly(t, 0.3, 0.15, 4000)).astype(float)
    cases[[0, 9]] = 3, np.nan
    model = MIORegressor(
        known={"S": "-b*S*I", "I": "b*S*I - g*I", "total": "b*S*I"},
        constants=dict.fromkeys(["b", "g", "rho"], (0, None)),
        observe={"cases": "rho*increase(total)"},
        random_state=0,
        **SIR,
    ).fit(run := pd.DataFrame({"t": t, "cases": cases}))
    best = minimize(
        lambda logs: -np.nansum(stats.poisson.logpmf(cases, weekly(t, *np.exp(logs)))[1:]),
        np.log([0.3, 0.15, 4000]),
        method="Nelder-Mead",
    )
    np.testing.assert_allclose(model.constants_["value"], np.exp(best.x), rtol=5e-3)
    assert model.candidates_["log_likelihood"][0] == pytest.approx(-best.fun, abs=0.1)
    np.testing.assert_allclose(model.predict(run)["cases"], weekly(t, *model.constants_["value"]), atol=1e-2)
    assert model.plot(run).axes
    with pytest.raises(ValueError, match=r"increase in observe\['cases'\]"):
        model.export()


@pytest.mark.parametrize("hole", [{"known": {"A": "-f(A)"}, "functions": ["f"]}, {}])
def test_a_hole_is_filled_through_an_observed_column(hole):
    run = pd.DataFrame({"t": T, "y": noisy(np.log10(4 / (1 + 2 * T)), 0.004)})
    model = MIORegressor(**hole, hidden=["A"], starts={"A": 4}, observe={"y": "log10(A)"}, **QUICK).fit(run)
    np.testing.assert_allclose(model.vector_field([[0.5], [3], [8]])[:, 0], [-0.125, -4.5, -32], rtol=0.03)


def test_subjects_that_are_seen_through_a_column():
    rates = 0.5 * np.random.default_rng(0).lognormal(0, 0.3, 6)
    runs = [
        pd.DataFrame({"t": T, "y": noisy(2 + 5 * np.exp(-k * T), 0.03, seed)}) for seed, k in enumerate(rates)
    ]
    settings = {"known": "-k*A", "constants": ["k", "a", "b"], "per_run": ["k"], "starts": {"A": 1}}
    model = MIORegressor(**settings, hidden=["A"], observe={"y": "a + b*A"}, random_state=0).fit(runs)
    np.testing.assert_allclose(model.runs_["k"], rates, rtol=0.04)


def tobit(t, y, limit, side):
    def misfit(values):
        mean, deviation = values[0] * np.exp(-values[1] * t), np.exp(values[2])
        beyond = stats.norm.logcdf(side * (limit - mean) / deviation)
        return -np.where(side * (limit - y) >= 0, beyond, stats.norm.logpdf(y, mean, deviation)).sum()

    return minimize(misfit, [5, 0.3, -1], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-9})


@pytest.mark.parametrize("kind", ["table", "system"])
@pytest.mark.parametrize(("limit", "side"), [(0.9, 1), (3.0, -1)])
def test_a_limit_counts_as_the_probability_beyond_it(kind, limit, side):
    y = noisy(5 * np.exp(-0.3 * T), 0.3)
    best, beyond = tobit(T, y, limit, side), side * (limit - y) >= 0
    frame, settings = pd.DataFrame({"t": T, "y": y}), {"noise": "additive", "censored": limit}
    if side < 0:
        frame = frame.assign(y=np.where(beyond, limit, y), y_censored=-1.0 * beyond)
        del settings["censored"]
    if kind == "table":
        data = frame.drop(columns="y"), frame["y"]
        model = GraphEqRegressor(known="a*exp(-k*t)", constants=["k", "a"], **settings).fit(*data)
    else:
        model = MIORegressor(known="-k*y", constants=["k"], **settings).fit(*(data := (frame,)))
    assert model.constants_["value"][0] == pytest.approx(best.x[1], rel=5e-3)
    assert model.candidates_["log_likelihood"][0] == pytest.approx(-best.fun, abs=0.05)
    marked = [line for line in model.plot(*data).axes[0].lines if line.get_marker() == "v^"[side < 0]]
    assert len(marked[0].get_xdata()) == beyond.sum()
    assert model.score(*data) > 0.75


def bateman(t, ka, ke, V, lag):
    since = np.maximum(t - lag, 0)
    return 100 / V * ka / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * since))


SAMPLES = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 9, 12, 24])
LATE = {
    "known": {"gut": "dose - ka*gut", "conc": "ka*gut/V - ke*conc"},
    "constants": {"ka": (0.4, None), "ke": (0, 0.4), "V": None, "tlag": None},
    "inputs": {"dose": "dose"},
    "hidden": ["gut"],
    "starts": {"gut": 0, "conc": 0},
    "lags": {"dose": "tlag"},
    "noise": "additive",
    "random_state": 0,
}


def swallowed(lag, seed=0):
    conc = noisy(bateman(SAMPLES, 1.5, 0.15, 10, lag), 0.08, seed)
    return pd.DataFrame({"t": SAMPLES, "dose": 100.0 * (SAMPLES == 0), "conc": conc})


def test_a_dose_that_acts_late():
    model = pickle.loads(pickle.dumps(MIORegressor(**LATE).fit(run := swallowed(0.62))))
    assert_fits_as(model, bateman, SAMPLES, run["conc"], [1.5, 0.15, 10, 0.62])
    expected = bateman(SAMPLES, *model.constants_["value"])
    for found in (model.simulate({}, SAMPLES, {"dose": 100}), model.predict(run)):
        np.testing.assert_allclose(found["conc"], expected, atol=1e-5)
    assert "dose acts late, by tlag" in model.summary()
    assert '"dose" acts 0.6' in model.export("c")


def test_a_lag_just_before_a_sample_has_an_interval_that_reaches_past_it():
    at = SAMPLES[2]
    errors = 0.1 * (-1) ** np.arange(len(SAMPLES)) * (SAMPLES > 2)
    runs = [
        swallowed(0).assign(conc=bateman(SAMPLES, 1.5, 0.15, 10, at + d) + errors) for d in (-0.004, 0.02)
    ]
    before, after = (MIORegressor(**LATE).fit(run).estimate("tlag").iloc[0] for run in runs)
    assert before["value"] < at < after["value"]
    # The likelihood has a kink at the sample, which a standard error cannot show, but an interval does.
    assert before["lower"] < at < before["upper"]
    assert before["upper"] - at == pytest.approx(after["upper"] - after["value"], rel=0.25)


def test_each_subject_has_a_lag():
    lags = np.array([0.35, 0.6, 0.85, 0.45, 1.2])
    model = MIORegressor(**LATE, per_run=["tlag"]).fit([swallowed(lag, k) for k, lag in enumerate(lags)])
    np.testing.assert_allclose(model.runs_["tlag"], lags, atol=0.03)


def test_a_standard_model_takes_a_lag():
    settings = {"known": "one_compartment_oral", "constants": ["tlag"], "hidden": None, "starts": {"conc": 0}}
    model = MIORegressor(**LATE | settings).fit(swallowed(0.62))
    assert model.estimate("tlag")["value"].item() == pytest.approx(0.62, abs=0.03)


def heated(t, k, gain, lag):
    return sum(
        step * gain / k * -np.expm1(-k * np.maximum(t - at - lag, 0)) for at, step in ((1, 1), (10, -1))
    )


def step_test(lag):
    t = np.arange(0, 20, 0.25)
    return pd.DataFrame({"t": t, "u": 1.0 * ((t >= 1) & (t < 10)), "y": noisy(heated(t, 0.5, 2, lag), 0.03)})


def test_the_search_after_a_winning_lag_may_ask_the_network():
    """It does where the residuals keep a pattern, as they do under a slow drift."""

    def wave(t):
        return np.sin(0.9 * t) + np.sin(2.1 * t + 1)

    t = np.arange(120) / 4
    x = odeint(lambda x, t: wave(max(t - 0.8, 0)) - 0.5 * x, 0, t)[:, 0]
    drift = np.cumsum(np.random.default_rng(0).normal(0, 0.015, len(t)))
    model = MIORegressor(inputs=["u"], hidden=0, per_run=[], standard=None, effort=0.1, random_state=0)
    model.fit(pd.DataFrame({"t": t, "x": x + drift, "u": wave(t)}))
    assert model.estimate("lag")["value"].item() == pytest.approx(0.8, abs=0.1)
    assert model.candidates_["equations"].map(str).is_unique


@pytest.mark.parametrize("lag", [0, 1.6])
def test_the_search_finds_a_dead_time_only_where_there_is_one(lag):
    model = MIORegressor(inputs={"u": "hold"}, **QUICK).fit(run := step_test(lag))
    assert model.state_names_ == ["y"]
    assert model.constants_.set_index("name")["value"].get("lag", 0) == pytest.approx(lag, abs=0.03)
    code = {}
    exec(model.export(), code)
    path = odeint(code["rhs"], [0], run["t"], (lambda t: [1.0 * (1 <= t < 10)],), tfirst=True, hmax=0.1)
    for found in (path[:, 0], model.predict(run)["y"]):
        np.testing.assert_allclose(found, heated(run["t"], 0.5, 2, lag), atol=0.06)


def test_a_known_lag_in_a_search():
    model = MIORegressor(inputs={"u": "hold"}, lags={"u": 1.6}, **QUICK).fit(step_test(1.6))
    assert model.vector_field([[4, 0], [0, 1]])[:, 0] == pytest.approx([-2, 2], rel=0.02)


def test_a_switch_time():
    def decay(t, k, at, start):
        return start * np.exp(-k * np.maximum(t - at, 0))

    run = pd.DataFrame({"t": T, "y": noisy(decay(T, 0.6, 3.1, 5), 0.03)})
    settings = {"constants": ["k", "at"], "autonomous": False, "noise": "additive", "random_state": 0}
    model = MIORegressor(known="-k*y*(1 + sign(t - at))/2", **settings).fit(run)
    assert_fits_as(model, decay, T, run["y"], [0.6, 3.1, 5])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observe": {"z": "gut"}}, r"observe has \['z'\]"),
        ({"observe": {"conc": "gut +"}, "starts": None}, r"observe\['conc'\]: Cannot read"),
        ({"observe": {"conc": "dose*gut"}, "starts": None}, "is a dose"),
        ({"observe": {"conc": "2*conc"}, "starts": None}, "is no state"),
        ({"observe": {"conc": "V"}, "starts": None}, "holds no state"),
        ({"observe": {"conc": "gut"}, "starts": None}, r"known has \['conc'\]"),
        ({"observe": "gut"}, "must be a dict"),
        ({"lags": {"dose": -1}}, "not negative"),
        ({"lags": {"dose": 30}, "constants": ["ka", "ke", "V"]}, "longer than every run"),
        ({"lags": {"dose": "delay"}}, "'delay' is not among"),
        ({"lags": {"conc": 1}}, "not among the inputs"),
        ({"censored": np.nan}, "finite number"),
        ({"censored": 1000}, "beyond a limit"),
        ({"censored": "flag"}, "'flag' is not among"),
        ({"noise": "binomial"}, "for tables"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        MIORegressor(**LATE | settings).fit(swallowed(0.5))


def test_no_increase_is_a_plain_zero():
    t = np.arange(9.0)
    cases = np.append(np.nan, -np.diff(100 * np.exp(-0.3 * t)))
    model = MIORegressor(
        known={"S": "-k*S"}, constants=["k"], observe={"cases": "-increase(S)"}, starts={"S": 100}
    ).fit(pd.DataFrame({"time": t, "cases": cases}))
    assert str(model.simulate({}, t)["cases"].iloc[0]) == "0.0"


def test_censored_values_count_as_points():
    values = [8.1, 4.9, 3.0, 1.8, 1.1, 0.65, 0.5, 0.5]
    run = pd.DataFrame({"time": np.arange(8.0), "x": values})
    model = MIORegressor(known={"x": "-k*x"}, constants=["k"], censored=0.5, random_state=0).fit(run)
    assert "Data: 1 run, 8 points" in model.summary()
