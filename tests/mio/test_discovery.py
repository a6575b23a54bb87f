"""The right equations come out of data whose truth is known."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp

from skodesr import MIORegressor
from skodesr._search.budget import Budget
from tests.support import PREDATOR_PREY, STARTS, assert_same_terms, observe, size_of, solve, values_of


def fit(runs, **parameters):
    return MIORegressor(random_state=0, **parameters).fit(runs)


@pytest.mark.parametrize("proposals", ["both", "network", "search"])
@pytest.mark.parametrize("additive", [False, True])
def test_each_source_of_forms_with_each_kind_of_noise(proposals, additive):
    model = fit(observe(PREDATOR_PREY, STARTS, noise=0.05, additive=additive), proposals=proposals)
    assert_same_terms(model.equations_, PREDATOR_PREY)
    allowed = {"network": {"network"}, "search": {"search", "standard"}}
    assert proposals == "both" or set(model.candidates_["source"]) <= allowed[proposals]
    assert not additive or model.noise_ == pytest.approx(0.05, rel=0.15)


@pytest.mark.parametrize(
    ("equations", "starts"),
    [
        (["0.6 - 1.5*x0/(0.3 + x0)"], [0.02, 1, 3]),
        (["0.2 - 0.8*sqrt(x0)"], [1, 3, 6]),
        (["1 - 0.8*x0**1.7"], [0.1, 3, 6]),
        (["1 - 0.2*exp(1.3*x0)"], [-3, 0, 3]),
        (["1.2 - 0.7*log(x0)"], [0.1, 2, 15]),
        (["x1", "-1.7*sin(x0) - 0.2*x1"], [(2.8, 0), (-1, 2), (0.5, -2.5)]),
        (["0.8*cos(2.3*x1) - 0.4*x0", "0.3*x0 + 0.25"], [(2, 0), (-1, 2), (0.5, -2)]),
    ],
)
def test_functions_with_constants_inside(equations, starts):
    runs = observe(equations, starts, noise=0.005)
    beyond = 1.4 * np.vstack([x for _, x in runs])
    for found, truth in zip(fit(runs).equations_, equations, strict=True):
        expected = values_of(truth, beyond)
        np.testing.assert_allclose(values_of(found, beyond), expected, rtol=0.06, atol=0.03 * expected.std())
        assert size_of(found) <= size_of(truth) + 2


@pytest.mark.parametrize(("time", "offset", "a", "b"), [(1e-9, 0, 1e9, 1e-9), (3e4, 1.7e9, 7e-6, 1e3)])
def test_units_do_not_matter(time, offset, a, b):
    model = fit([(offset + time * t, x * [a, b]) for t, x in observe(PREDATOR_PREY, STARTS)])
    assert_same_terms(model.equations_, [f"(x0 - 0.5*x0*x1/{b})/{time}", f"(-0.8*x1 + 0.3*x0*x1/{a})/{time}"])


def test_many_short_runs_with_blanks():
    rng = np.random.default_rng(0)
    runs = observe(PREDATOR_PREY, rng.uniform(1, 4, (60, 2)), end=1.5, points=8)
    for _, x in runs:
        x[rng.random(x.shape) < 0.15] = np.nan
    model = fit([*runs, (np.zeros(1), np.ones((1, 2)))])
    assert_same_terms(model.equations_, PREDATOR_PREY)
    assert "skipped: 60" in model.summary()


def test_sensors_that_take_turns():
    runs = observe(PREDATOR_PREY, STARTS)
    for _, x in runs:
        x[::2, 0] = x[1::2, 1] = np.nan
    assert_same_terms(fit(runs).equations_, PREDATOR_PREY)


def test_turns_too_fast_for_the_smoother():
    equations = ["-11*x1", "12*x0"]
    assert_same_terms(fit(observe(equations, STARTS, noise=0.05)).equations_, equations)


def test_a_long_recording_is_searched_in_part_and_fitted_in_full():
    model = fit(observe(PREDATOR_PREY, STARTS[:2], points=6000, noise=0.05), proposals="search")
    assert_same_terms(model.equations_, PREDATOR_PREY, rel=0.004)
    assert "of the points" in model.summary()


def test_more_states_than_the_network_takes():
    equations = ["-0.9*x0", "0.9*x0 - 0.5*x1*x2", "0.7 - 0.6*x2", "0.5*x1*x2 - 0.4*x3", "0.4*x3 - 0.3*x4**2"]
    model = fit(observe(equations, np.random.default_rng(0).uniform(0.3, 4, (5, 5)), end=6, noise=0.01))
    assert_same_terms(model.equations_, equations)


def test_no_structure_is_invented():
    t, rng = np.arange(60.0), np.random.default_rng(0)
    noise = fit((t, rng.normal(size=(60, 3))))
    assert noise.equations_ == [0, 0, 0]
    assert "explains only 0%" in noise.summary()
    still = fit((t, np.column_stack([np.full(60, 4.0), np.zeros(60), np.exp(-0.05 * t)])))
    assert_same_terms(still.equations_, ["0", "0", "-0.05*x2"], rel=1e-4)


def test_operators_limit_the_answer():
    model = fit(observe(["x1", "-1.7*sin(x0)"], [(2.5, 0), (-1, 1)]), operators=["+", "*"])
    assert all(e.is_polynomial() for equations in model.candidates_["equations"] for e in equations)
    assert model.candidates_["score"][0] > 0.99


def test_neither_the_order_of_runs_nor_the_process_matters(frames, fitted):
    assert fit(frames[::-1]).equations_ == fitted.equations_
    code = "import skodesr as s; print(s.MIORegressor(random_state=0).fit(s.datasets.make_predator_prey()).equations_)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(fitted.equations_)


def test_out_of_time(frames):
    model = fit(frames, max_time=1e-6)
    assert model.stop_reason_ == "max_time"
    assert "ended early (max_time)" in model.summary()


def test_ctrl_c_inside_a_kernel(frames, monkeypatch):
    def interrupted(*_):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    monkeypatch.setattr(Budget, "count", interrupted)
    assert fit(frames).stop_reason_ == "interrupted"


def test_ctrl_c_keeps_the_best_so_far(frames, monkeypatch):
    counted, count = [], Budget.count
    monkeypatch.setattr(Budget, "count", lambda self: counted.append(1) or count(self))
    fit(frames)
    calls = iter(range(len(counted) * 9 // 10, -1, -1))

    def interrupt(self):
        if next(calls, 1) == 0:
            raise KeyboardInterrupt
        count(self)

    monkeypatch.setattr(Budget, "count", interrupt)
    model = fit(frames)
    assert model.stop_reason_ == "interrupted"
    assert model.score(frames) > 0.95
    assert all(isinstance(e, sympy.Expr) for e in model.equations_)


def test_a_state_that_dies_away_buys_no_spurious_term():
    equations = ["-0.9*x0*x1", "0.9*x0*x1 - 0.2*x1"]
    runs = observe(equations, [(4, 0.5), (6, 1), (3, 2)], noise=0.05)
    assert_same_terms(fit(runs).equations_, equations)


def test_ten_points_of_an_s_curve_are_no_straight_line():
    runs = observe(["0.4*x0*(1 - 0.01*x0) - 0.3"], [14, 24, 23, 16], points=10, noise=0.05)
    assert fit(runs).simulate([30], [0, 40]).iloc[1, 0] == pytest.approx(99, rel=0.1)


def test_one_process_that_feeds_two_equations():
    equations = ["1 - 0.1*x0 - 4*x0**2*x1/(9 + x0**2)", "2*x0**2*x1/(9 + x0**2) - 0.5*x1"]
    runs = observe(equations, [(8, 0.3), (1, 2), (5, 1), (0.5, 0.2)], end=20, noise=0.03)
    beyond = 1.4 * np.vstack([x for _, x in runs])
    for found, truth in zip(fit(runs).equations_, equations, strict=True):
        expected = values_of(truth, beyond)
        np.testing.assert_allclose(values_of(found, beyond), expected, rtol=0.1, atol=0.05 * expected.std())


def test_other_processes_give_the_same_candidates_where_no_system_fits():
    t = np.linspace(0, 10, 60)
    runs = [(t, np.column_stack([np.sin(t**1.5), np.cos(k * t)])) for k in (1, 2)]  # no system explains these
    with pytest.warns(UserWarning, match="poor"):
        alone, shared = (fit(runs, effort=0.2, n_jobs=n_jobs).candidates_ for n_jobs in (1, 2))
    assert alone.equals(shared)


def test_a_solver_at_its_default_tolerance_leaves_a_saturation_plain():
    t = np.linspace(0, 6, 600)
    run = solve_ivp(
        lambda _, x: [3 / (1 + x[1]) - 0.8 * x[0], 1.5 / (1 + x[0]) - 1.1 * x[1]], (0, 6), [9, 14], t_eval=t
    )
    expected = ["3/(1 + x1) - 0.8*x0", "1.5/(1 + x0) - 1.1*x1"]
    near_zero = np.random.default_rng(0).uniform(0, 0.5, (20, 2))
    for found, truth in zip(fit((t, run.y.T)).equations_, expected, strict=True):
        assert size_of(found) == size_of(truth)
        np.testing.assert_allclose(values_of(found, near_zero), values_of(truth, near_zero), rtol=0.05)


def test_the_chords_of_a_smooth_input_buy_no_term():
    runs = []
    for frequency, end in [(1, 3), (2.2, 5), (3.5, 10)]:
        t = np.arange(0, end, 0.1)
        x = solve(["-0.6*x0 + 1.5*x1", f"{frequency}*x2", f"-{frequency}*x1"], [1, 0, 1], t)
        runs.append(pd.DataFrame({"t": t, "x": x[:, 0], "u": x[:, 1]}))
    assert_same_terms(fit(runs, inputs=["u"]).equations_, ["-0.6*x + 1.5*u"])


def test_a_flat_path_near_zero_does_not_pass_a_swing_off_as_noise():
    """Around such a path the noise seems relative and huge, which once spared the search for a hidden state."""
    t = np.linspace(0, 10, 51)
    errors = np.random.default_rng(0).normal(0, 0.02, 72)[21:]
    model = MIORegressor(random_state=0).fit((t, np.exp(-0.2 * t) * np.cos(2 * t) + errors))
    assert len(model.state_names_) == 2
    assert model.noise_[0] == pytest.approx(0.02, rel=0.25)
