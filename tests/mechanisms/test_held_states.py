"""Given models whose state comes to be held at a switch, against SciPy's fits of their closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

from skodesr import MIORegressor

TIMES = np.linspace(0, 10, 25)


def filled(t, start, a, c):
    return np.minimum(start + a * t, c)


def heated(t, start, a, c, k):
    return np.minimum(a / k + (start - a / k) * np.exp(-k * t), c)


def fitted(rate, names, values):
    model = MIORegressor(
        known={"x": rate}, constants=dict.fromkeys(names, (0, None)), noise="additive", random_state=0
    )
    return model.fit(pd.DataFrame({"t": TIMES, "x": values}))


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize(
    ("rate", "names", "closed_form", "truth"),
    [
        ("where(x < c, a, 0) - k*x", "ack", heated, [0.5, 2, 4, 0.3]),
        ("where(c*x >= c**2, 0, a) - k*x", "ack", heated, [0.5, 2, 4, 0.3]),
        ("where(x < c, a, -b)", "acb", filled, [0.5, 1, 4]),
        ("a*sign(c - x)", "ac", filled, [0.5, 1, 4]),
    ],
)
def test_constants_and_errors_are_those_of_the_closed_form(rate, names, closed_form, truth, seed):
    values = np.random.default_rng(seed).normal(closed_form(TIMES, *truth), 0.1)
    expected, covariance = curve_fit(closed_form, TIMES, values, truth)
    estimates = fitted(rate, names, values).estimate(*names[: len(truth) - 1])
    assert estimates["value"].tolist() == pytest.approx(expected[1:], rel=3e-3)
    assert estimates["std_error"].tolist() == pytest.approx(np.sqrt(np.diag(covariance))[1:], rel=0.03)


def test_a_rate_beyond_the_switch_that_holds_a_state_is_undetermined():
    values = np.random.default_rng(1).normal(filled(TIMES, 0.5, 1, 4), 0.1)
    model = fitted("where(x < c, a, -b)", "acb", values)
    assert model.estimate("b")["std_error"].item() == np.inf
    assert model.verdict_ == "ambiguous"


def test_a_simulation_rests_at_the_set_point_from_either_side():
    values = np.random.default_rng(1).normal(heated(TIMES, 0.5, 2, 4, 0.3), 0.1)
    model = fitted("where(x < c, a, 0) - k*x", "ack", values)
    a, c, k = model.estimate(*"ack")["value"]
    assert np.ravel(model.simulate([1.0], TIMES)) == pytest.approx(heated(TIMES, 1.0, a, c, k), rel=1e-4)
    cooled = np.maximum(9 * np.exp(-k * TIMES), c)
    assert np.ravel(model.simulate([9.0], TIMES)) == pytest.approx(cooled, rel=1e-4)


def test_a_root_is_not_taken_beyond_the_switch_that_guards_it():
    """The tank runs dry at t = 8, and the small inflow below 0 then holds it there."""
    level = np.maximum(2 - 0.25 * TIMES, 0) ** 2
    values = np.random.default_rng(0).normal(level, 0.02)
    model = fitted("where(x >= 0, -k*sqrt(x) - 0.001, 0.001)", "k", values)
    assert model.estimate("k")["value"].item() == pytest.approx(0.5, rel=0.02)
    assert np.ravel(model.simulate([4.0], TIMES)) == pytest.approx(level, abs=0.05)


def test_the_band_of_a_held_state_is_the_interval_of_its_set_point():
    values = np.random.default_rng(1).normal(heated(TIMES, 0.5, 2, 4, 0.3), 0.1)
    model = fitted("where(x < c, a, 0) - k*x", "ack", values)
    ends = [np.ravel(end)[-1] for end in model.bands([1.0], TIMES)]
    assert ends == pytest.approx(model.estimate("c")[["lower", "upper"]].iloc[0].tolist(), abs=0.005)
