"""What users publish is complete and true: the roles of columns, the summary, the advice and the default figure."""

import numpy as np
import pandas as pd
import pytest

from skodesr import MIORegressor, read_trajectories

TIMES = np.array([1.0, 2, 3, 4, 6, 8, 10, 12])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve subjects at three doses, with a proportional error of 10% and rates that vary by about 25%."""
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(12):
        dose = (10, 100, 300)[subject % 3]
        weight = 50 + 4 * subject
        rate = 0.2 * rng.lognormal(0, 0.25)
        values = dose / (0.5 * weight) * np.exp(-rate * TIMES) * rng.lognormal(0, 0.1, len(TIMES))
        rows.append((subject, 0, 1, dose, np.nan, weight))
        rows += [(subject, t, 0, np.nan, value, weight) for t, value in zip(TIMES, values, strict=True)]
    path = tmp_path_factory.mktemp("study") / "study.csv"
    pd.DataFrame(rows, columns=["ID", "TIME", "EVID", "AMT", "DV", "WT"]).to_csv(path, index=False)
    return read_trajectories(path)


def test_an_undeclared_dose_is_refused_with_the_option_to_pass(study):
    with pytest.raises(ValueError, match="inputs={'AMT': 'dose', 'WT': 'hold'}.*--inputs AMT=dose WT=hold"):
        MIORegressor().fit(study)
    with pytest.raises(ValueError, match="inputs={'WT': 'linear', 'AMT': 'dose'}"):
        MIORegressor(inputs=["WT"]).fit(study)


def test_a_covariate_among_the_states_gets_a_note():
    runs = [pd.DataFrame({"t": TIMES, "x": np.exp(-0.1 * w * TIMES), "w": w}) for w in (1.0, 2.0)]
    model = MIORegressor(known={"x": "-k*w*x"}, constants=["k"], random_state=0).fit(runs)
    assert "The values of w never change within a run" in model.summary()
