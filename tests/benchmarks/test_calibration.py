import numpy as np
import pandas as pd
import pytest

from benchmarks import calibration, laws
from skodesr import GraphEqRegressor


def test_a_form_is_right_only_if_it_can_follow_the_truth_with_no_more_constants():
    x = np.linspace(0.5, 5, 12)[:, None]
    y, far = 3 * x[:, 0] / (1 + x[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 12), 2 * x.T
    fits = [GraphEqRegressor(known=name).fit(x, y) for name in ("michaelis_menten", "hill", "power_law")]
    case = laws.Case(laws.Truth([], 2, "standard"), None, (), far, 3 * far / (1 + far))
    assert [calibration.is_right(model, case) for model in fits] == [
        True,
        False,
        False,
    ]


def test_forms_are_binned_by_their_probability():
    results = pd.DataFrame({"probability": [0.05, 0.1, 0.6, 0.92, 0.96, 1.0], "right": [0, 1, 0, 1, 0, 1]})
    table = calibration.reliability(results)
    assert [interval.right for interval in table.index] == [0.1, 0.7, 1.0]
    np.testing.assert_allclose(
        table, [[2, 0.075, 1 / 2, -0.425], [1, 0.6, 0, 0.6], [3, 0.96, 2 / 3, 0.96 - 2 / 3]]
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_trial_is_the_same_however_many_follow_it():
    one, two = (pd.DataFrame(calibration.trials("curve", count)) for count in (1, 2))
    assert set(two["problem"]) == {0, 1}
    pd.testing.assert_frame_equal(two[two["problem"] == 0], one)


@pytest.mark.parametrize("kind", ["curve", "system"])
def test_a_third_of_the_laws_are_from_outside_the_catalogue(kind):
    kinds = [laws.draw_case(kind, np.random.default_rng(seed)).truth.kind for seed in range(45)]
    assert set(kinds) == set(laws.ORIGINS)
    assert 8 <= 45 - kinds.count("standard") <= 22
