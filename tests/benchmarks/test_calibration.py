import numpy as np
import pandas as pd
import pytest

from benchmarks import calibration
from skodesr import GraphEqRegressor


def test_a_form_is_right_only_if_it_can_follow_the_truth_with_no_more_constants():
    x = np.linspace(0.5, 5, 12)[:, None]
    y, far = 3 * x[:, 0] / (1 + x[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 12), 2 * x.T
    fits = [GraphEqRegressor(known=name).fit(x, y) for name in ("michaelis_menten", "hill", "power_law")]
    assert [calibration.is_right(model, 2, far, 3 * far / (1 + far)) for model in fits] == [
        True,
        False,
        False,
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_trials_are_binned_by_their_probability():
    results = pd.DataFrame(calibration.trials("curve", 2))
    assert (results.groupby("problem")["probability"].sum() <= 1 + 1e-9).all()
    assert calibration.reliability(results)["forms"].sum() == len(results) > 1
