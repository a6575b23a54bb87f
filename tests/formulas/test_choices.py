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
