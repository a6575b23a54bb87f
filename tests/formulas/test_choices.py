"""Tables on which the choice of a formula, of its bands or of its name once went wrong."""

import numpy as np
import pandas as pd
import pytest
import sympy

from skodesr import GraphEqRegressor


def saturation():
    X = pd.DataFrame({"conc": np.linspace(0.1, 1.5, 12)})
    return X, 10 * X["conc"] / (2 + X["conc"]) + np.random.default_rng(0).normal(0, 0.1, 12)


def test_a_polynomial_that_follows_the_noise_does_not_set_the_bands():
    model = GraphEqRegressor(noise="additive", random_state=0).fit(*saturation())
    beyond = pd.DataFrame({"conc": [3.0, 5.0, 20.0]})
    truth = 10 * beyond["conc"] / (2 + beyond["conc"])
    lower, upper = model.bands(beyond)
    assert (lower < truth).all()
    assert (truth < upper).all()
    assert (upper < 2 * truth).all()


def test_a_required_term_goes_with_a_forbidden_offset():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 5, (60, 3)), columns=["speed", "load", "age"])
    y = 0.5 * X["speed"] ** 2 + 2 * X["load"] + rng.normal(0, 0.05, 60)
    model = GraphEqRegressor(require=["+load"], forbid=["1"], random_state=0).fit(X, y)
    speed, load = sympy.symbols("speed load")
    terms = {term: float(value) for term, value in model.equations_[0].as_coefficients_dict().items()}
    assert terms == pytest.approx({speed**2: 0.5, load: 2}, rel=0.01)


def test_a_chance_gain_in_four_folds_does_not_unseat_a_law():
    errors = [
        [8, 8, 1, -14, -1, -8, -14, 3],
        [-6, -10, -10, 3, 4, 13, 0, 10],
        [14, 12, -24, 12, 3, 4, 4, 4],
        [3, -4, -19, -1, -8, 11, -3, 1],
    ]
    X = pd.DataFrame({"v": np.tile(np.linspace(0.5, 5, 8), 4), "D": np.repeat([10, 20, 40, 80], 8)})
    y = 5000 * X["v"] ** 0.8 / X["D"] ** 0.2 * (1 + np.ravel(errors) / 1000)
    model = GraphEqRegressor(cv="pipe", random_state=0).fit(X.assign(pipe=np.repeat(list("abcd"), 8)), y)
    assert model.constants_["value"].tolist() == pytest.approx([5000, 0.8, -0.2], rel=0.01)
    assert model.verdict_ == "supported"


@pytest.mark.parametrize(
    ("sigma", "left"), [(0.1, "y"), ({"y": 0.1}, "y"), ({"conc": 0.1}, "conc_predicted")]
)
def test_a_target_is_never_printed_under_the_name_of_a_column(sigma, left):
    model = GraphEqRegressor(known="Vm*conc/(K + conc)", constants=["Vm", "K"], sigma=sigma)
    assert f"\n{left} = Vm*conc/(K + conc)\n" in model.fit(*saturation()).summary()
