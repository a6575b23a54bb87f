"""Wide effects, the noise beside them, and hidden starts: what a search or `per_run="auto"` finds."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint

from skodesr import MIORegressor

QUICK = {"proposals": "search", "random_state": 0}
ORAL = {"known": "one_compartment_oral", "inputs": {"dose": "dose"}, "random_state": 0}
HOURS = np.array([0.25, 0.5, 1, 2, 3.5, 5, 8, 12, 24])


def subjects():
    """Their ka and V differ by about a quarter, and their noise is additive."""
    rng = np.random.default_rng(0)
    for _ in range(6):
        ka, volume = [1.2, 30] * rng.lognormal(0, [0.3, 0.25])
        level = 300 / volume * ka / (ka - 0.1) * (np.exp(-0.1 * HOURS) - np.exp(-ka * HOURS))
        measured = np.append(np.nan, level + rng.normal(0, 0.15, len(HOURS)))
        yield pd.DataFrame({"t": np.append(0, HOURS), "dose": np.append(300, HOURS * np.nan), "c": measured})


def oscillations(starts):
    rng = np.random.default_rng(3)
    t = np.linspace(0, 12, 30)
    paths = (odeint(lambda x, _: [2 * x[1] - 0.4 * x[0], -1.5 * x[0]], start, t) for start in starts)
    return [pd.DataFrame({"t": t, "x": path[:, 0] + rng.normal(0, 0.04, len(t))}) for path in paths]


def log_likelihood(model):
    return model.candidates_["log_likelihood"][0]


@pytest.mark.parametrize("settings", [{**ORAL, "per_run": "auto"}, {**QUICK, "inputs": {"dose": "dose"}}])
def test_wide_effects_are_found_and_feign_no_growing_noise(settings):
    runs = list(subjects())
    found = MIORegressor(**settings).fit(runs)
    told = MIORegressor(**ORAL, per_run=["ka", "V"]).fit(runs)
    assert set(found.constants_.query("spread > 0")["name"]) == {"ka", "V"}
    assert log_likelihood(found) == pytest.approx(log_likelihood(told), abs=0.1)


def test_a_named_constant_differs_by_run_in_the_standard_models_too():
    rng = np.random.default_rng(4)
    t = np.linspace(0, 10, 12)
    runs = []
    for start in (0.3, 0.5, 1, 0.2, 0.7, 0.4):
        size = 10 * (start / 10) ** np.exp(-0.5 * rng.lognormal(0, 0.3) * t)
        runs.append(pd.DataFrame({"t": t, "N": size + rng.normal(0, 0.15, len(t))}))
    model = MIORegressor(guesses=["r*N*(1 - N/K)"], constants=["r", "K"], per_run=["r"], **QUICK).fit(runs)
    assert model.candidates_["name"][0] == "gompertz_growth"
    assert model.constants_.set_index("name")["spread"]["r"] > 0.03


@pytest.mark.parametrize(
    "starts", [[(2, 0), (-1, 1.5)], [(x, 0.7 * x) for x in (2, -1, 1.3, 0.5, -2, 3, 1)]], ids=["few", "many"]
)
def test_a_found_state_whose_start_follows_a_measured_one_keeps_that_in_the_last_step(starts):
    model = MIORegressor(standard=None, **QUICK).fit(oscillations(starts))
    # The noise alone leaves less than 1% of the variance.
    assert model.candidates_["score"][0] > 0.99


def test_a_guess_pays_nothing_for_the_unit_of_its_hidden_state():
    guess = {"x": "h - a*x", "h": "-b*x"}
    model = MIORegressor(hidden=["h"], guesses=[guess], constants=["a", "b"], standard=None, **QUICK)
    rows = model.fit(oscillations([(2, 0), (-1, 1.5)])).candidates_
    assert rows.query("source == 'given'")["cost"].item() < rows["cost"].min() + 1.5
