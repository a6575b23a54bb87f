"""What `estimate`, `latex` and `bands` tell a user about a small study with strongly correlated constants."""

import numpy as np
import pandas as pd
import pytest

from skodesr import GraphEqRegressor, MIORegressor

TIMES = [0, 1, 2, 3, 4, 5, 7.5, 10, 12.5, 15, 20, 25, 30, 40, 50, 60]
RISE = [-1.2, 33.3, 53.59, 65.08, 72.15, 73.99, 75.62]
FALL = [73.92, 72.99, 69.93, 56.79, 41.55, 28.47, 10.93, 1.62, -2.35]


@pytest.fixture(scope="module")
def pulse():
    model = MIORegressor(
        known={"R": "-kd*R", "pERK": "ka*R*(100 - pERK) - Vm*pERK/(Km + pERK)"},
        constants=["kd", "ka", "Vm", "Km"],
        hidden=["R"],
        starts={"R": 1, "pERK": 0},
        random_state=0,
    )
    return model.fit(pd.DataFrame({"time": TIMES, "pERK": RISE + FALL}))


def test_a_ratio_of_correlated_constants_has_its_profile_interval_without_the_data(pulse):
    """SciPy's profile gives 0.166 to 0.539."""
    ends = pulse.estimate("Vm/Km", "Km/Vm")[["lower", "upper"]].to_numpy()
    np.testing.assert_allclose(ends, [[0.166, 0.539], [1 / 0.539, 1 / 0.166]], rtol=0.06)


def test_latex_writes_the_interval_where_a_standard_error_would_mislead(pulse):
    assert r"\text{Vm} &= 5.5 \quad (\text{95\% CI } 3.3 \text{ to } 8.3)" in pulse.latex()
    value = pulse.constants_.set_index("name")["value"]["Vm"]
    assert value == pytest.approx(5.493, abs=0.01)
    assert rf"&= {value:.3g} \quad (\text{{95\% CI }} 3.29 \text{{ to }} 8.28)" in pulse.latex(digits=3)


def test_latex_ends_a_value_where_its_error_ends():
    x = np.arange(10.0)
    y = 2 + 3 * x + np.tile([0.5, -0.5, -0.5, 0.5, 0], 2)
    model = GraphEqRegressor(known="a + b*x", constants=["a", "b"], noise="additive")
    model.fit(pd.DataFrame({"x": x}), y)
    assert r"a &= 2.00 \pm 0.29" in model.latex()
    assert r"b &= 3.000 \pm 0.055" in model.latex()


@pytest.fixture(scope="module")
def by_weight():
    t = np.arange(6.0)
    noise = np.random.default_rng(0).normal(0, 0.05, (2, 6))
    runs = []
    for weight, errors in zip((50, 90), noise, strict=True):
        runs.append(
            pd.DataFrame({"time": t, "conc": 10 * np.exp(-0.3 * weight / 70 * t) + errors, "WT": weight})
        )
    model = MIORegressor(
        known="-ki*conc", define={"ki": "k*WT/70"}, constants=["k"], inputs=["WT"], random_state=0
    )
    return model.fit(runs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k*WT", "'WT' is an input.*Put a number in place of WT"),
        ("k*conc", "'conc' is a state"),
        ("log(2)/ki", "'ki' is not a constant, but is defined as .*a number in place of WT"),
    ],
)
def test_estimate_says_what_a_name_is_if_it_is_no_constant(by_weight, text, message):
    with pytest.raises(ValueError, match=message):
        by_weight.estimate(text)


def test_bands_says_that_it_takes_no_measured_run(by_weight):
    early = pd.DataFrame({"time": [0, 1], "conc": [10, 7], "WT": 70})
    with pytest.raises(ValueError, match="take an initial condition, and not the measurements of a run"):
        by_weight.bands(early, [0, 1, 2], {"WT": 70})
