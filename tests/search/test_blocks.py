"""The building blocks that a search is offered."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import odeint

from skodesr import MIORegressor


@pytest.mark.parametrize("seed", [1, 3])
def test_amounts_that_noise_takes_below_zero_still_saturate_together(seed):
    def rates(x, t):
        inhibited = 3 * x[1] / (1 + x[2] / 1.5 + x[1])
        return [-0.5 * x[0], 0.5 * x[0] - inhibited, inhibited]

    rng = np.random.default_rng(seed)
    t = np.linspace(0, 12, 25)
    runs = []
    for start in ([4, 0, 0], [12, 0, 0], [0, 8, 0], [4, 0, 8]):
        values = rng.normal(odeint(rates, start, t), 0.08)
        runs.append(pd.DataFrame(values, columns=list("ABC")).assign(time=t))
    known = {"A": "-k*A", "B": "k*A - f(B, C)", "C": "f(B, C)"}
    model = MIORegressor(known=known, constants=["k"], functions=["f"], noise="additive", random_state=0)
    law = model.fit(runs).functions_["f"]
    numerator, denominator = sympy.fraction(law.expr)
    assert sympy.Poly(numerator, *law.variables).monoms() == [(1, 0)]
    assert sympy.Poly(denominator, *law.variables).monoms() == [(1, 0), (0, 1), (0, 0)]
    assert float(law(2, 3)) == pytest.approx(1.2, rel=0.03)
