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
