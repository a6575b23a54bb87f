"""A given model reaches its optimum, and all that is said of it describes that one model."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import odeint
from scipy.optimize import curve_fit
from sklearn.model_selection import cross_val_score

from skodesr import GraphEqRegressor, MIORegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def values(model, column="value"):
    return model.constants_.set_index("name")[column]


def test_constants_that_span_many_decades(rng):
    t, kelvins = np.linspace(0, 10, 11), (300, 310, 320)
    decays = [
        np.exp(-4e12 * np.exp(-77000 / 8.314 / kelvin) * t) + rng.normal(0, 0.005, 11) for kelvin in kelvins
    ]
    runs = [pd.DataFrame({"t": t, "A": x, "K": kelvin}) for x, kelvin in zip(decays, kelvins, strict=True)]
    model = MIORegressor(known="-k0*exp(-E/(8.314*K))*A", constants=["k0", "E"], inputs=["K"], random_state=0)
    assert values(model.fit(runs))["E"] == pytest.approx(77000, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_several_peaks_far_from_zero(seed):
    x, known = np.linspace(1500, 1700, 200), " + ".join(f"a{k}*exp(-((x0 - m{k})/w{k})**2)" for k in range(3))
    peaks = [(3, 1540, 6), (1.5, 1602, 12), (2, 1661, 4)]
    y = sum(a * np.exp(-(((x - m) / w) ** 2)) for a, m, w in peaks) + np.random.default_rng(seed).normal(
        0, 0.03, 200
    )
    model = GraphEqRegressor(
        known=known, constants=[f"{c}{k}" for c in "amw" for k in range(3)], random_state=seed
    )
    np.testing.assert_allclose(
        np.sort(values(model.fit(x[:, None], y))[["m0", "m1", "m2"]]), [1540, 1602, 1661], atol=0.3
    )


@pytest.mark.parametrize("start", [1e-6, 1e-11])
def test_a_start_far_below_the_noise(start, rng):
    def logistic(t, r, log_start, top):
        return top / (1 + (top / np.exp(log_start) - 1) * np.exp(-r * t))

    t, truth = np.arange(50.0), [0.7, np.log(start), 2.0]
    x = logistic(t, *truth) + rng.normal(0, 0.01, 50)
    best, covariance = curve_fit(logistic, t, x, truth)
    settings = {"constants": ["r", "K", "s"], "starts": {"x0": "s"}, "noise": "additive", "random_state": 0}
    model = MIORegressor(known="r*x0*(1 - x0/K)", **settings).fit((t, x))
    assert values(model)["s"] == pytest.approx(np.exp(best[1]), rel=0.02)
    assert values(model, "std_error")["s"] == pytest.approx(
        np.exp(best[1]) * covariance[1, 1] ** 0.5, rel=0.1
    )
    assert model.score((t, x)) == pytest.approx(model.candidates_["score"][0], abs=1e-5)


def test_a_start_with_a_constant_leaves_the_search_alone(rng):
    t = np.array([0, 0.5, 1, 2, 4, 6, 9, 12, 18])
    runs = [
        pd.DataFrame({"t": t, "C": D / 8 * np.exp(-0.3 * t) * rng.normal(1, 0.02, 9), "D": D})
        for D in (50.0, 200.0, 90.0)
    ]
    model = MIORegressor(inputs=["D"], starts={"C": "D/V"}, constants=["V"], random_state=0).fit(runs)
    values = model.constants_.set_index("name")["value"].to_dict()
    assert values == pytest.approx({"V": 8, "k": 0.3}, rel=0.02)


def test_spellings_of_one_start_give_one_answer(rng):
    t = np.linspace(0, 6, 40)
    paths = {
        u: odeint(lambda x, _, u=u: u - 0.4 * x**2, 0, t)[:, 0] + rng.normal(0, 0.01, 40)
        for u in (0.5, 1.0, 2.0)
    }
    runs = [pd.DataFrame({"t": t, "x": x, "u": u}) for u, x in paths.items()]
    found = [
        MIORegressor(inputs=["u"], starts={"x": s}, random_state=0).fit(runs).equations_
        for s in (0, "0", "1 - 1")
    ]
    assert found[0] == found[1] == found[2]


def test_a_dose_a_start_and_a_formula_for_it_give_one_rate(rng):
    t = np.linspace(0, 6, 20)
    runs = [
        pd.DataFrame({"t": t, "x": 5 * np.exp(-0.4 * t) + rng.normal(0, 0.05, 20), "d": 5.0})
        for _ in range(3)
    ]
    dosed = [run.assign(d=np.where(t == 0, 5.0, np.nan)) for run in runs]
    common = {"constants": ["k"], "noise": "additive", "random_state": 0}
    models = [
        MIORegressor(known="-k*x", inputs=["d"], starts={"x": 5}, **common).fit(runs),
        MIORegressor(known="-k*x", inputs=["d"], starts={"x": "d"}, **common).fit(runs),
        MIORegressor(known="d - k*x", inputs={"d": "dose"}, starts={"x": 0}, **common).fit(dosed),
    ]
    for model in models[1:]:
        assert values(model)["k"] == pytest.approx(values(models[0])["k"], rel=1e-3)
        assert values(model, "std_error")["k"] == pytest.approx(values(models[0], "std_error")["k"], rel=0.05)


def test_dry_friction_can_be_simulated_where_it_sticks(rng):
    step, x, v, rows = 1e-3, 0.0, 0.0, []
    for k in range(8000):
        force = 3 * np.sin(k * step)
        rows += [(k * step, force, x + rng.normal(0, 0.002))] * (k % 80 == 0)
        free = v + step * (force - 2 * v)
        v = np.sign(free) * max(abs(free) - 1.5 * step, 0)
        x += step * v
    run, bounds = pd.DataFrame(rows, columns=["t", "F", "x"]), dict.fromkeys("cf", (0, None))
    known = {"x": "F - c*x_dot - f*sign(x_dot)"}
    model = MIORegressor(
        known=known, constants=bounds, inputs=["F"], order=2, effort=0.1, random_state=0
    ).fit(run)
    assert model.predict(run)["x"].notna().all()
    assert model.score(run) > 0.99


@pytest.mark.parametrize(("origin", "rate"), [(60000, -0.3), (2005, 0.45)])
def test_an_exponential_far_from_zero_prints_as_it_predicts(origin, rate, rng):
    t = origin + np.linspace(0, 10, 30)
    y = 3 * np.exp(rate * (t - origin)) * rng.normal(1, 0.02, 30)
    model = GraphEqRegressor(known=f"a*exp(k*(x0 - {origin})) + 1e-3", constants=["a", "k"]).fit(
        t[:, None], y
    )
    np.testing.assert_allclose(sympy.lambdify("x0", model.equations_[0])(t), model.predict(t[:, None]))
    assert str(origin) in model.summary().splitlines()[2]
    assert str(origin) in model.latex()


@pytest.mark.parametrize("settings", [{}, {"per_run": ["k"]}])
def test_the_start_of_a_run_is_at_its_first_time_even_if_that_is_blank(settings, rng):
    t = np.array([0, 6, 7, 8, 9, 10.0])
    runs = [(t, np.where(t > 0, v * np.exp(0.5 * t) * rng.normal(1, 0.005, 6), np.nan)) for v in (2, 2.5, 3)]
    model = MIORegressor(known="k*x0", constants=["k"], random_state=0, **settings).fit(runs)
    np.testing.assert_allclose(model.runs_["x0"], [2, 2.5, 3], rtol=0.06)
    np.testing.assert_allclose(model.runs_["x0"], [x[0] for _, x in model.predict(runs)], rtol=0.02)


def test_a_wrong_form_gains_nothing_by_its_own_unknowns(rng):
    t = np.array([0, 6.0])
    runs = [(t, 8 * np.exp(-rng.lognormal(-1.5, 0.8) * t) * rng.normal(1, 0.02, 2)) for _ in range(18)]
    second = np.array([x[1] for _, x in runs])
    best = np.mean([1 - (x[1] - second.mean()) ** 2 / (2 * x.var()) for _, x in runs])
    model = MIORegressor(known="-k", constants=["k"], per_run=["k"], random_state=0)
    assert cross_val_score(model, runs, cv=3).mean() < best + 0.2


def test_an_outlier_sways_neither_the_verdict_nor_the_prediction(rng):
    t = np.linspace(0, 8, 40)
    x = (5 * np.exp(-0.3 * t) + rng.normal(0, 0.03, 40)) * np.where(np.arange(40) == 7, 10, 1)
    model = MIORegressor(known="-k*x0", constants=["k"], random_state=0).fit((t, x))
    assert model.verdict_ == "supported"
    assert model.predict((t, x))[1][0] == pytest.approx(5, abs=0.03)
    assert model.runs_["x0"][0] == pytest.approx(5, abs=0.03)


def test_flat_control_runs_do_not_make_a_right_model_poor(rng):
    t = np.linspace(0, 10, 12)
    runs = [(t, a * np.exp(-0.3 * t) + rng.normal(0, 0.1, 12)) for a in (10, 6, 0, 0, 0)]
    assert MIORegressor(known="-k*x0", constants=["k"], random_state=0).fit(runs).verdict_ == "supported"


def test_a_given_model_leaves_out_the_intervals_in_which_an_input_leaps(rng):
    t = np.arange(30.0)
    u, x = 2.0 * ((t >= 5) & (t < 15) | (t >= 22)), [1.0]
    for level in u[:-1]:
        x.append(level / 0.8 + (x[-1] - level / 0.8) * np.exp(-0.8))
    run = pd.DataFrame({"t": t, "x": x + rng.normal(0, 0.01, 30), "u": u})
    model = MIORegressor(inputs=["u"], known="b*u - k*x", constants=["b", "k"], random_state=0).fit(run)
    np.testing.assert_allclose(values(model), [1, 0.8], rtol=0.05)


def test_a_band_holds_its_curve_where_constants_are_correlated(rng):
    t = np.linspace(1, 20, 12)[:, None]
    y = 80 + 100 * np.exp(-0.02 * t[:, 0]) + rng.normal(0, 1, 12)
    model = GraphEqRegressor(
        known="a + b*exp(-k*x0)", constants=["a", "b", "k"], noise="additive", random_state=0
    )
    (low, high), fit = model.fit(t, y).bands(t), model.predict(t)
    assert ((low < fit) & (fit < high)).all()
    assert 0.5 < np.median(high - low) < 3


def test_a_band_for_counts_holds_counts(rng):
    t = np.linspace(0, 6, 60)
    runs = [(t, rng.poisson(a * np.exp(-t))) for a in (50, 100, 200)]
    model = MIORegressor(known="-k*x0", constants=["k"], noise="poisson", random_state=0).fit(runs)
    lower, upper = (band["x0"].iloc[-1] for band in model.bands([100], [0, 3, 6], noise=True))
    assert (lower, upper) in [(0, 1), (0, 2)]


def test_a_band_follows_a_column_of_sigma(rng):
    X = pd.DataFrame({"x": rng.uniform(1, 9, 100), "sd": np.tile([0.01, 1], 50)})
    model = GraphEqRegressor(known="a*x", constants=["a"], sigma="sd").fit(
        X, 2 * X["x"] + rng.normal(0, X["sd"])
    )
    low, high = model.bands(X, noise=True)
    np.testing.assert_allclose(high - low, 3.92 * X["sd"], rtol=0.06)
    assert np.ptp(np.subtract(*model.bands(X[["x"]], noise=True))) < 0.05


def test_relative_weights_are_said_and_give_a_guess_the_cost_of_its_find(rng):
    x = np.exp(rng.normal(1.3, 3, (60, 1)))
    y = 8.5 * x[:, 0] ** 0.71 * rng.lognormal(0, 0.3, 60)
    model = GraphEqRegressor(guesses=["a*x0**b"], constants=["a", "b"], random_state=0).fit(x, y)
    assert "weighted for relative noise" in model.summary()
    assert (
        model.candidates_.groupby(model.candidates_["source"] == "given")["cost"].min().diff().abs().max() < 5
    )


def test_tiny_targets_keep_their_columns_under_relative_noise(rng):
    x = np.append(rng.uniform(0, 5, 28), [60, 200])[:, None]
    model = GraphEqRegressor(noise="relative", random_state=0).fit(
        x, np.exp(-x[:, 0] + rng.normal(0, 0.05, 30))
    )
    np.testing.assert_allclose(model.predict([[1.0], [3.0]]), np.exp([-1, -3]), rtol=0.05)


def test_only_a_constant_at_its_bound_is_said_to_be(rng):
    x = np.linspace(1, 2, 10)[:, None]
    y = 3 * x[:, 0] + rng.normal(0, 0.1, 10)
    loose = GraphEqRegressor(known="a*x0 + 1e-6*b", constants={"a": None, "b": (-1e6, 1e6)}).fit(x, y)
    assert "at its bound" not in loose.summary()
    assert "a is at its bound" in GraphEqRegressor(known="a*x0", constants={"a": (0, 2)}).fit(x, y).summary()


def test_relative_noise_is_least_squares_on_logarithms_however_far_off_a_value_lies(rng):
    x = np.linspace(0, 10, 14)
    logs = 4 - x + rng.normal(0, 0.3, 14) + 7 * (np.arange(14) == 12)
    slope, level = np.polyfit(x, logs, 1)
    table = GraphEqRegressor(known="a*exp(k*x0)", constants=["a", "k"], noise="relative", random_state=0)
    np.testing.assert_allclose(values(table.fit(x[:, None], np.exp(logs))), [np.exp(level), slope], rtol=2e-3)
    system = MIORegressor(known="k*x0", constants=["k"], noise="relative", random_state=0).fit(
        (x, np.exp(logs))
    )
    assert values(system)["k"] == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_on_whole_runs_is_found_where_short_stretches_have_another(seed, rng):
    t = np.arange(100) / 6
    u = 1.0 * (t > 6.2)
    x = 37 + 0.8 * u + 0.2 * np.sin(0.9 * t) + 0.5 * t / 16 * (t < 6.2) + rng.normal(0, 0.05, 100)
    settings = {
        "constants": dict.fromkeys(["a", "b", "tau"], (0, None)),
        "noise": "additive",
        "random_state": seed,
    }
    model = MIORegressor(known="(a + b*u - x)/tau", inputs={"u": "hold"}, **settings)
    with warnings.catch_warnings(action="ignore"):
        model.fit(pd.DataFrame({"t": t, "x": x, "u": u}))
    late = np.append(0, u[:-1])  # the limit of a fast response
    assert model.noise_[0] < 1.005 * np.std(x - np.polyval(np.polyfit(late, x, 1), late))


def test_predict_weighs_the_states_as_the_fit_did(rng):
    t = np.linspace(0, 4, 40)
    x = np.column_stack(
        [np.exp(-t) + rng.normal(0, 0.001, 40), 100 * (2 - np.exp(-t)) + rng.normal(0, 20, 40)]
    )
    model = MIORegressor(known={"x0": "-k*x0", "x1": "100*k*x0"}, constants=["k"], random_state=0).fit((t, x))
    np.testing.assert_allclose(model.predict((t, x))[1][:, 0], np.exp(-t), atol=0.002)


def test_a_bare_equation_is_that_of_the_measured_state_whatever_is_found(rng):
    t = np.linspace(0, 5, 12)
    run = t, 3 * np.exp(-0.6 * t) + rng.normal(0, 0.01, 12)
    model = MIORegressor(guesses=["-k*x0"], constants=["k"], hidden="auto", effort=0.2, random_state=0).fit(
        run
    )
    assert values(model)["k"] == pytest.approx(0.6, rel=0.03)
