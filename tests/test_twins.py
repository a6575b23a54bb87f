"""The best form with its simple numbers set free is no rival of that form."""

import numpy as np
import pandas as pd
import pytest

from skodesr import MIORegressor
from skodesr._estimators.twins import frees
from skodesr._estimators.verdicts import _text_below
from skodesr._expressions.tree import add, constant, mul, power, variable

X = variable(0)
Y = variable(1)
C = constant(2.1)


@pytest.mark.parametrize(
    ("free", "plain", "expected"),
    [
        (mul(C, power(X, C)), mul(C, power(X, 2)), True),
        (mul(C, X, power(Y, C)), mul(C, X, Y), True),
        (add(mul(C, X), power(Y, C)), add(X, power(Y, 3)), True),
        (mul(C, power(Y, C)), mul(C, power(X, 2)), False),
        (mul(power(X, 3), power(Y, C)), mul(power(X, 2), power(Y, 2)), False),
        (add(mul(C, X), C), mul(C, X), False),
        (power(X, 2), power(X, C), False),
    ],
)
def test_only_numbers_may_be_set_free(free, plain, expected):
    assert frees(free, plain) == expected


def test_a_free_exponent_is_no_rival_of_a_second_order_reaction():
    rng = np.random.default_rng(0)
    t = np.array([0, 2, 4, 7, 10, 14, 21, 28, 42, 56.0])
    runs = []
    for kelvin in 273.15 + np.array([40, 50, 60, 70]):
        k = 2e-5 * np.exp(-85 / 0.008314 * (1 / kelvin - 1 / 298.15))
        runs.append(pd.DataFrame({"t": t, "T": kelvin, "c": rng.normal(50 / (1 + 50 * k * t), 0.4)}))
    known = "-exp(-Ea/0.008314*(1/T - 1/298.15))*f(c)"
    model = MIORegressor(known=known, functions=["f"], constants=["Ea"], inputs=["T"], random_state=0).fit(
        runs
    )
    assert "(the same form, with its round numbers fitted as constants)" in model.summary()
    assert model.verdict_ == "supported"


@pytest.mark.parametrize(("probability", "text"), [(0.43, "0.43"), (0.747, "0.747"), (0.74996, "0.74996")])
def test_a_probability_is_not_rounded_up_to_the_threshold(probability, text):
    assert _text_below(probability, 0.75) == text
