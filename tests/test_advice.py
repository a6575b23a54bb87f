"""Advice proposes only what the experimenter controls, answers the reason for the verdict, and repeats no option."""

import numpy as np
import pandas as pd
import pytest

from skodesr import GraphEqRegressor, MIORegressor
from tests.support import observe

T = np.linspace(0, 6, 25)
# No data can tell these two constants apart.
PRODUCT = {"constants": ["a", "b"], "random_state": 0}
DECAY = {"known": {"x": "-a*b*x"}, **PRODUCT}


def noisy(values, seed=0, level=0.02):
    return values + np.random.default_rng(seed).normal(0, level, np.shape(values))


def decays(*starts):
    return [pd.DataFrame({"t": T, "x": noisy(x0 * np.exp(-0.5 * T), k)}) for k, x0 in enumerate(starts)]


def verdict(model):
    return model.summary().splitlines()[0]


def table(law, level=0.02):
    X = pd.DataFrame({"x": np.linspace(1, 5, 40), "z": np.random.default_rng(1).uniform(1, 2, 40)})
    return X, noisy(law(X["x"].to_numpy()), level=level)


@pytest.mark.parametrize(
    ("starts", "is_chosen"),
    [((2,), False), ((2, 2, 2), False), ((2, 5), True)],
    ids=["one", "alike", "unlike"],
)
def test_another_start_is_advised_only_if_the_runs_already_start_differently(starts, is_chosen):
    said = verdict(MIORegressor(**DECAY).fit(decays(*starts)))
    assert "Fix one of the undetermined constants" in said
    assert ("from another initial condition" in said) == is_chosen
    assert ("over a longer time" in said) != is_chosen


def test_a_next_run_is_suggested_only_to_someone_who_can_choose_its_start():
    rivals = {
        "known": {"x0": "a - b*x0"},
        "guesses": ["a*x0 - b*x0**2", "a - b*x0**2"],
        "constants": ["a", "b"],
    }
    law = ["0.5*x0 - 0.1*x0**2"]
    chosen = MIORegressor(random_state=0, **rivals).fit(observe(law, [4.0, 4.8], end=1, points=12))
    assert f"Next run: a start from x0 = {chosen.suggest_start()['x0']:g} would best tell" in chosen.summary()
    single = MIORegressor(random_state=0, **rivals).fit(observe(law, [4.0], end=1, points=12))
    assert "Rival in row" in single.summary()
    assert "Next run" not in single.summary()
    assert "another start" not in single.summary()


def test_a_next_run_needs_a_rival(fitted):
    assert ("Next run" in fitted.summary()) == ("Rival in row" in fitted.summary())
    assert verdict(fitted).endswith("Test it on new measurements from another initial condition.")


def test_a_dosing_study_is_sent_to_other_doses_and_not_to_measure_the_site_of_the_dose():
    level = 3 * (np.exp(-0.3 * T) - np.exp(-2 * T))
    run = pd.DataFrame({"t": T, "dose": np.where(T == 0, 10.0, 0), "conc": noisy(level).clip(0)})
    known = {"gut": "dose - ka*gut", "conc": "ka*F*gut/V - ke*conc"}
    model = MIORegressor(
        known=known, constants=["ka", "ke", "F", "V"], inputs={"dose": "dose"}, random_state=0
    )
    assert verdict(model.fit(run)).endswith("add measurements at other doses.")


def test_a_driven_record_is_sent_to_vary_the_inputs_that_act():
    run = pd.DataFrame({"t": T, "u": 1.0, "idle": T, "x": noisy(2 - 2 * np.exp(-0.5 * T))})
    model = MIORegressor(known={"x": "u - a*b*x"}, inputs=["u", "idle"], **PRODUCT).fit(run)
    assert verdict(model).endswith("add measurements at other values of u.")


def test_a_signalling_experiment_is_sent_to_measure_another_state():
    run = pd.DataFrame({"t": T, "signal": noisy(2 - 2 * np.exp(-0.5 * T))})
    model = MIORegressor(
        known={"A": "-k*A", "B": "k*A"},
        observe={"signal": "a*b*B"},
        starts={"A": 1, "B": 0},
        constants=["k", "a", "b"],
        random_state=0,
    )
    assert verdict(model.fit(run)).endswith("add measurements over a longer time, or also measure A.")


def test_a_table_is_sent_to_widen_the_columns_that_matter():
    X, y = table(lambda x: 2 * x)
    said = verdict(GraphEqRegressor(known="a*b*x", **PRODUCT).fit(X, y))
    assert said.endswith("at a known value, or add measurements over a wider range of x.")


def test_a_loose_constant_calls_for_replicates_too():
    X, y = table(lambda x: 2 * x, level=0.2)
    said = verdict(GraphEqRegressor(known="a*x/(1 + b*x)", **PRODUCT).fit(X, y))
    assert said.endswith(
        "To narrow the intervals, add measurements over a wider range of x or as replicates."
    )


def test_sigma_is_not_advised_to_someone_who_gave_it():
    X, y = table(lambda x: x, level=10.0)
    line = {"known": "a*x + b", **PRODUCT}
    assert "as sigma" in verdict(GraphEqRegressor(**line).fit(X, y))
    assert "as sigma" not in verdict(GraphEqRegressor(sigma=10.0, **line).fit(X, y))


@pytest.mark.filterwarnings("ignore:The fit is poor")
def test_what_a_model_may_lack_suits_the_runs_and_the_options():
    line = {"known": {"x": "-a"}, "constants": ["a"], "random_state": 0}
    one = MIORegressor(**line).fit(decays(2)).summary()
    assert "such as a term, an input or a hidden state." in one
    assert "To find what the model lacks" not in one
    several = MIORegressor(**line).fit(decays(2, 5)).summary()
    assert "a constant that differs by run" in several
    assert 'try per_run="auto", for constants that differ by run.' in several


@pytest.mark.parametrize(
    ("stop_reason", "advice"),
    [("effort", "Raise effort"), ("max_time", "Raise max_time"), ("interrupted", "let the search finish")],
)
def test_an_unfinished_search_is_sent_to_lift_the_limit_that_ended_it(fitted, stop_reason, advice):
    state = fitted.__getstate__()
    state["fit"]["stop_reason"] = stop_reason
    model = MIORegressor()
    model.__setstate__(state)
    assert model.verdict_ == "ambiguous"
    assert advice in verdict(model)
