"""What users publish is complete and true: the roles of columns, the summary, the advice and the default figure."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from skodesr import GraphEqRegressor, MIORegressor, read_trajectories
from skodesr._estimators.answers import Adequacy
from skodesr._estimators.verdicts import judge

TIMES = np.array([1.0, 2, 3, 4, 6, 8, 10, 12])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve subjects at three doses, with a proportional error of 10% and rates that vary by about 25%."""
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(12):
        dose = (20, 50, 120)[subject % 3]
        weight = 50 + 4 * subject
        rate = 0.2 * rng.lognormal(0, 0.25)
        values = dose / (0.5 * weight) * np.exp(-rate * TIMES) * rng.lognormal(0, 0.1, len(TIMES))
        rows.append((subject, 0, 1, dose, np.nan, weight))
        rows += [(subject, t, 0, np.nan, value, weight) for t, value in zip(TIMES, values, strict=True)]
    path = tmp_path_factory.mktemp("study") / "study.csv"
    pd.DataFrame(rows, columns=["ID", "TIME", "EVID", "AMT", "DV", "WT"]).to_csv(path, index=False)
    return read_trajectories(path)


def test_an_undeclared_dose_is_refused_with_the_option_to_pass(study):
    with pytest.raises(
        ValueError, match=r"inputs to {'AMT': 'dose', 'WT': 'hold'}.*--inputs AMT=dose WT=hold"
    ):
        MIORegressor().fit(study)
    with pytest.raises(ValueError, match=r"inputs to {'WT': 'linear', 'AMT': 'dose'}"):
        MIORegressor(inputs=["WT"]).fit(study)


def test_a_covariate_among_the_states_gets_a_note():
    runs = [pd.DataFrame({"t": TIMES, "x": np.exp(-0.1 * w * TIMES), "w": w}) for w in (1.0, 2.0)]
    model = MIORegressor(known={"x": "-k*w*x"}, constants=["k"], random_state=0).fit(runs)
    assert "The values of w never change within a run" in model.summary()


@pytest.fixture(scope="module")
def population(study):
    model = MIORegressor(
        known={"DV": "AMT/(V*WT/70) - k*DV"},
        constants=["V", "k"],
        per_run=["k"],
        inputs={"AMT": "dose", "WT": "hold"},
        noise="relative",
        units={"TIME": "h", "AMT": "mg", "DV": "mg/L", "WT": "kg"},
        random_state=0,
    )
    return model.fit(study)


def test_the_summary_gives_the_proportional_error_and_the_coefficient_of_variation(population):
    percent = re.search(r"Noise of DV: proportional ([\d.]+)%", population.summary())[1]
    assert float(percent) == pytest.approx(10, abs=2)
    shared, varying = population._summary().constants_table()["CV"]
    assert shared == ""
    assert float(varying.rstrip("%")) == pytest.approx(100 * np.log(population.runs_["k"]).std(), rel=0.15)


def test_a_rival_shows_which_constants_vary_and_an_unlikely_row_says_so(population):
    assert population.candidates_["varying"].tolist() == ["k"]
    best = population._answer
    on_volume = best.population._replace(loadings=best.population.loadings[::-1])
    twofold = copy.deepcopy(population)
    twofold._publish([best, best._replace(population=on_volume, probability=1e-5)])
    assert twofold.candidates_["varying"].tolist() == ["k", "V"]
    summary = twofold.select(1).summary()
    assert "probability of less than 0.01, since row 0 of candidates_ is far likelier." in summary
    assert "(varying between runs: k)" in summary


def test_panels_name_their_doses_and_none_is_flattened(population, study):
    figure = population.plot(study)
    assert figure.axes[1].get_title() == "run 1\ntotal AMT = 50 mg, WT = 54 kg"
    for panel, run in zip(figure.axes, study, strict=True):
        assert np.ptp(run["DV"].dropna()) > 0.25 * np.ptp(panel.get_ylim())
    pyplot.close(figure)


def test_the_figure_of_one_run_has_no_heading_and_names_all_its_lines():
    noise = np.random.default_rng(0).normal(0, 0.01, len(TIMES))
    run = pd.DataFrame({"t": TIMES, "x": np.exp(-0.2 * TIMES) + noise})
    model = MIORegressor(known="-k*x", constants=["k"], random_state=0).fit(run)
    best = model._answer._replace(probability=0.02)
    model._publish([best, best._replace(probability=0.004, aic=best.aic + 39)])
    figure = model.plot(run)
    assert figure.axes[0].get_title() == ""
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "data",
        "model",
        "row 1 (<0.01, AIC +39)",
    ]
    pyplot.close(figure)


def test_a_lone_candidate_has_no_number_and_open_units_get_a_note(population):
    assert "\nModel as given\n" in population.summary()
    assert "leave the unit of V open" in population.summary()


@pytest.mark.parametrize(("probability", "is_advised"), [(0.05, True), (0.9, False)])
def test_a_search_that_probably_missed_the_form_advises_a_guess(population, probability, is_advised):
    answer = population._answer._replace(
        source="search", probability=probability, stand_in_share=1 - probability
    )
    verdict = judge([answer.found(adequacy=Adequacy.PATTERN)], 0, ["DV"], population._design(), None)
    assert ("guesses, or raise effort" in verdict.reason) == is_advised


def test_advice_first_names_the_column_in_which_the_rivals_differ():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 2, (30, 4)), columns=["u", "v", "w", "z"])
    y = X.eval("u*v*w*z") + rng.normal(0, 0.05, 30)
    model, rival = (
        GraphEqRegressor(known=text, constants=["a"], random_state=0).fit(X, y)
        for text in ("a*u*v*w*z", "a*u*v*w*z**2")
    )
    model._publish([one._answer._replace(probability=0.5) for one in (model, rival)])
    assert "over a wider range of z, u, v or others" in model.summary()
