"""Inputs, time, hidden velocities, outliers, and runs that no model follows exactly."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from sklearn.model_selection import GridSearchCV

from skodesr import MIORegressor
from tests.support import PREDATOR_PREY, STARTS, assert_same_terms, observe, solve

T = np.linspace(0, 10, 120)


def fit(runs, **parameters):
    return MIORegressor(random_state=0, **parameters).fit(runs)


def forced(force, start, t=T):
    return solve_ivp(
        lambda s, x: force(s) - 0.5 * x, t[[0, -1]], [start], t_eval=t, rtol=1e-10, atol=1e-12
    ).y[0]


def noisy(x, seed=0):
    return x * np.random.default_rng(seed).normal(1, 0.02, x.shape)


@pytest.fixture(scope="module")
def driven_runs():
    waves = [lambda s, k=k: np.sin((1 + 0.6 * k) * s + k) + 0.3 * k for k in range(3)]
    return [
        pd.DataFrame({"u": u(T), "t": T, "x": noisy(forced(lambda s, u=u: 2 * u(s), k - 1.0), k)})
        for k, u in enumerate(waves)
    ]


@pytest.fixture(scope="module")
def driven(driven_runs):
    return fit(driven_runs, inputs=["u"])


def test_a_measured_input(driven, driven_runs):
    assert_same_terms(driven.equations_, ["2*u - 0.5*x"], rel=0.02)
    assert (driven.state_names_, driven.n_features_in_) == (["x"], 2)
    predicted = driven.predict(driven_runs[1])
    assert predicted["u"].equals(driven_runs[1]["u"])
    np.testing.assert_allclose(predicted["x"], driven_runs[1]["x"], atol=0.25)
    assert driven.vector_field({"u": 1, "x": 2})["x"] == pytest.approx(1, rel=0.03)


def test_inputs_pass_through_a_grid_search(driven_runs):
    grid = GridSearchCV(
        MIORegressor(inputs=["u"], hidden=0, per_run=[], effort=0.3), {"forbid": [{"x": ["u"]}, None]}, cv=3
    )
    with pytest.warns(UserWarning, match="The fit is poor"):
        assert grid.fit(driven_runs).best_params_ == {"forbid": None}
    assert grid.best_score_ > 0.98


def test_every_way_to_give_an_input(driven):
    t, ramp = np.linspace(0, 4, 9), pd.DataFrame({"t": [-1, 5], "u": [-1, 5]})
    expected = forced(lambda s: 2 * s, 1, t)
    for inputs in (ramp, ramp.set_index("t"), {"u": t}, {"u": lambda s: s}, {"u": ([0, 4], [0, 4])}):
        np.testing.assert_allclose(driven.simulate([1], t, inputs)["x"], expected, rtol=0.02)
    assert driven.simulate([0], [0, 99], {"u": 3})["x"].iloc[-1] == pytest.approx(12, rel=0.02)
    pulse = pd.Series([0, 0, 50, 0, 0], [0, 1.99, 2, 2.01, 4])  # between two of the times asked for
    assert driven.simulate([0], [0, 4], {"u": pulse})["x"].iloc[-1] == pytest.approx(np.exp(-1), rel=0.03)
    back = driven.simulate([expected[-1]], t[::-1], ramp)["x"]
    np.testing.assert_allclose(back, expected[::-1], atol=0.3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, r"driven by \['u'\]"),
        ({"v": 1}, r"lacks \['u'\]"),
        ({"u": [1, 2]}, "one for each of the 3 times"),
        (pd.DataFrame({"t": [0, 5], "u": [1, 2]}), "known from time 0 to 5, but t runs beyond"),
    ],
)
def test_bad_inputs_to_simulate(driven, inputs, message):
    with pytest.raises(ValueError, match=message):
        driven.simulate([1], [0, 3, 6], inputs)


def test_a_parameter_given_once_per_run():
    runs = [pd.DataFrame({"t": T, "x": noisy(5 * np.exp(-0.2 * k * T), k), "k": np.nan}) for k in (1, 2, 4)]
    for run, k in zip(runs, (1, 2, 4), strict=True):
        run.loc[0, "k"] = k
    assert_same_terms(fit(runs, inputs=["k"]).equations_, ["-0.2*k*x"])


def test_time_as_a_variable():
    t = T + 3  # the clock's own zero matters
    model = fit(
        [(t, noisy(forced(lambda s: np.cos(1.7 * s), start, t))) for start in (1, -2)], autonomous=False
    )
    [wave] = model.equations_[0].atoms(sympy.cos)
    assert float(wave.args[0].coeff("t")) == pytest.approx(1.7, rel=0.01)
    later = np.linspace(20, 25, 30)
    np.testing.assert_allclose(
        model.simulate([1], later)["x0"], forced(lambda s: np.cos(1.7 * s), 1, later), atol=0.03
    )


def test_a_fast_drive_is_found_by_its_frequency():
    t = np.linspace(0, 10, 400)
    runs = [(t, noisy(forced(lambda s: 8 * np.sin(23.3 * s + 1), start, t), start)) for start in (1, 3)]
    (equation,) = fit(runs, autonomous=False, proposals="search").equations_
    (wave,) = equation.atoms(sympy.sin, sympy.cos)
    assert abs(float(wave.args[0].diff("t"))) == pytest.approx(23.3, rel=1e-3)
    assert float(equation.diff("x0")) == pytest.approx(-0.5, rel=0.05)


def test_second_order_from_position_alone():
    oscillator = ["x1", "-4*x0 - 0.3*x1"]
    runs = [(t, x[:, 0]) for t, x in observe(oscillator, [(1, 0), (-0.5, 2)], noise=0.01)]
    model = fit(runs, order=2)
    assert_same_terms(model.equations_, ["-4*x0 - 0.3*x0_dot"], rel=0.01)
    assert "\nx0'' = " in model.summary()
    assert model.score(runs) > 0.999
    np.testing.assert_allclose(
        model.simulate({"x0": 2, "x0_dot": 1}, T), solve(oscillator, (2, 1), T), atol=0.03
    )
    with pytest.warns(UserWarning, match="The fit is poor.* The summary says what to try"):
        summary = fit(runs, hidden=0, per_run=[]).summary()
    assert "a hidden state" in summary.splitlines()[0]
    assert "order=2" in summary


def test_outliers_are_left_out_and_reported():
    runs = observe(PREDATOR_PREY, STARTS)
    assert "outlier" not in fit(runs, effort=0.1).summary()
    for k, (_, x) in enumerate(runs):
        x[[20 + k, 70 - k], [0, 1]] *= [5, 0.1]
    model = fit(runs)
    assert_same_terms(model.equations_, PREDATOR_PREY, rel=0.02)
    assert "6 outlier(s) were left out" in model.summary()


def test_shuffled_replicates():
    runs = zip(
        observe(PREDATOR_PREY, STARTS, points=25),
        observe(PREDATOR_PREY, STARTS, points=25, seed=1),
        strict=True,
    )
    order = np.random.default_rng(0).permutation(50)
    model = fit([(np.tile(t, 2)[order], np.vstack([a, b])[order]) for (t, a), (_, b) in runs])
    assert_same_terms(model.equations_, PREDATOR_PREY)
    assert "150 points" in model.summary()


def test_a_disturbed_system_gets_its_plain_law():
    rng, states = np.random.default_rng(0), [np.array([2.0, 1.0])]
    for _ in range(59):
        states.append(solve(PREDATOR_PREY, states[-1], np.array([0, 0.6]))[-1] * rng.normal(1, 0.06, 2))
    model = fit((0.6 * np.arange(60), noisy(np.array(states))))
    assert_same_terms(model.equations_, PREDATOR_PREY, rel=0.2)


def test_individuals_that_differ_still_saturate():
    t, rng = np.linspace(0, 9, 8), np.random.default_rng(0)
    runs = [
        (t, size / (1 + 6 * np.exp(-0.55 * t)) + rng.normal(0, 4, 8)) for size in (140, 170, 200, 215, 150)
    ]
    model = fit(runs)
    assert len(model.constants_) <= 3
    assert 140 < model.simulate([25], [0, 500])["x0"].iloc[-1] < 300


def test_processes_give_the_same_answer(frames, fitted):
    pd.testing.assert_frame_equal(fit(frames, n_jobs=2).candidates_, fitted.candidates_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"inputs": ["fox"]}, r"inputs has \['fox'\]"),
        ({"inputs": ["prey", "predator"]}, "no state is left"),
        ({"order": 3}, "order must be 1 or 2"),
        ({"autonomous": "no"}, "True or False"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_settings(frames, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(frames, **parameters)


def test_limits():
    with pytest.raises(ValueError, match="20,001 runs, and the limit"):
        fit([(T, T)] * 20_001)
    with pytest.raises(ValueError, match="2,000,001 points, and the limit"):
        fit(np.zeros((2_000_001, 1)), dt=1)
