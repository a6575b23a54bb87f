"""The search for effects sees a sample of a large study, and the answer must not suffer from that."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import infusions
from skodesr import MIORegressor
from skodesr._data.dataset import Dataset
from skodesr._search.systems.sampling import varied_runs

TIMES = np.linspace(0, 10, 30)


def decays(heights):
    return Dataset.join([(TIMES, (height * np.exp(-0.3 * TIMES))[:, None]) for height in heights])


def test_a_sample_holds_the_rare_runs():
    heights = np.random.default_rng(0).uniform(1, 1.2, 40)
    heights[[17, 31]] = 10.0, 0.1
    sample = varied_runs(decays(heights), least_runs=10, least_values=300)
    assert len(sample) == 10
    assert {10.0, 0.1} <= set(sample.x[sample.bounds[:-1], 0])


def test_a_sample_has_enough_values_or_is_not_taken():
    data = decays(np.arange(1.0, 41))
    assert len(varied_runs(data, least_runs=10, least_values=600)) == 20
    assert varied_runs(data, least_runs=10, least_values=900) is data


def test_the_effects_are_those_of_all_runs():
    """The ten runs of the sample differ most in their heights, and happen to share one rate."""
    rng = np.random.default_rng(0)
    heights = np.append(np.geomspace(2, 50, 10), np.full(20, 10.0))
    rates = np.append(np.full(10, 0.3), 0.3 * np.exp(rng.normal(0, 0.03, 20)))
    runs = [
        pd.DataFrame({"t": TIMES, "x": height * np.exp(-rate * TIMES + rng.normal(0, 0.02, len(TIMES)))})
        for height, rate in zip(heights, rates, strict=True)
    ]
    model = MIORegressor(known="-k*x", constants=["k"], per_run="auto", noise="relative", random_state=0).fit(
        runs
    )
    assert model.verdict_ == "supported"
    assert model.constants_["spread"][0] == pytest.approx(rates.std(), rel=0.25)


def test_a_study_of_infusions_gives_its_model():
    runs = infusions.study(infusions.DESIGNS["one compartment"])
    model = MIORegressor(inputs={"amount": "dose"}, random_state=0).fit(runs)
    assert model.candidates_["name"][0] == "one_compartment"
    assert len(model.runs_) == 30
    lower, upper = model.estimate("ke*V")[["lower", "upper"]].iloc[0]
    assert lower < 4.0 < upper
