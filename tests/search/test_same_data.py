"""No form wins by its own dispersion, by values that cannot occur, or from a start that the experiment did not have."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import odeint
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._fitting.table_noise import Weighting


def fit(X, y, weights=None, **parameters):
    return GraphEqRegressor(random_state=0, **parameters).fit(np.reshape(X, (len(y), -1)), y, weights)


@pytest.mark.parametrize("dispersion", [1, 6])
def test_all_forms_share_one_dispersion(dispersion):
    """Two forms with as many constants then differ by their quasi-likelihoods, and their priors are equal."""
    x = np.linspace(1, 12, 12)
    counts = dispersion * np.random.default_rng(0).poisson(900 * np.exp(-0.25 * x) / dispersion)
    names = ["hyperbolic_decay", "exponential_decay"]
    table = fit(x, counts, noise="poisson", standard=names, known=names[0], guesses=names[1:]).candidates_
    best = fit(x, counts, noise="poisson", known="exponential_decay").predict(x[:, None])
    deviance = 2 * np.sum(counts * np.log(counts / best) - counts + best)
    shared = 1.0 if dispersion == 1 else deviance / 10
    assert np.ptp(table["cost"]) == pytest.approx(np.ptp(table["log_likelihood"]) / shared / 1.4, rel=0.05)


@pytest.mark.parametrize("successes", [[4, 12, 27, 38, 47], [49, 41, 30, 22, 9], [1, 2, 4, 5, 8]])
def test_shares_stay_between_zero_and_one(successes):
    model = fit(np.arange(1.0, 6), np.array(successes) / 50, np.full(5, 50), noise="binomial")
    far = np.array([[-20], [-1], [0.01], [6], [10], [100]])
    for values in (*model.bands(far), *(model.select(row).predict(far) for row in model.candidates_.index)):
        assert not ((values < 0) | (values > 1)).any()


@pytest.mark.parametrize("n_columns", [2, 5])
def test_a_search_on_outcomes_is_as_good_as_logistic_regression(n_columns):
    rng = np.random.default_rng(n_columns)
    X = rng.normal(50, 10, (400, n_columns))
    y = (rng.random(400) < expit((X - 50) @ np.array([2, -1.5, 1.2, 1, -1])[:n_columns] / 10)).astype(float)
    reference = LogisticRegression(C=1e9, max_iter=1000).fit(X - 50, y).predict_proba(X - 50)
    assert log_loss(y, fit(X, y, noise="binomial").predict(X)) < log_loss(y, reference) + 1e-3


def test_outcomes_in_groups_get_a_logit_with_an_effect():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(50, 10, 400), "site": rng.integers(2, size=400)})
    y = (rng.random(400) < expit(0.12 * (X["age"] - 50) + 2.6 * X["site"] - 1.3)).astype(float)
    model = GraphEqRegressor(noise="binomial", group="site", random_state=0).fit(X, y)
    reference = LogisticRegression(C=1e9, max_iter=1000).fit(X, y).predict_proba(X)
    assert log_loss(y, model.predict(X)) < log_loss(y, reference) + 0.005


def test_a_logit_that_is_no_straight_line_is_found():
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 3, (150, 2))
    shares = rng.binomial(60, expit(1.3 * X[:, 0] * X[:, 1] - 3.4)) / 60
    model = fit(X, shares, np.full(150, 60), noise="binomial")
    assert len(model.constants_) == 2
    assert model.predict([[8.0, 0.3]])[0] == pytest.approx(expit(1.3 * 2.4 - 3.4), abs=0.02)


def test_a_product_forms_from_none():
    def rates(state, _):
        a, b, middle, _ = state
        return [-a * b, -a * b, a * b - 0.6 * middle, 0.6 * middle]

    rng = np.random.default_rng(1)
    t = np.linspace(0, 10, 21)
    paths = [odeint(rates, [*start, 0, 0], t)[:, [0, 1, 3]] for start in [(1, 0.5), (1.3, 0.5), (1, 0.8)]]
    runs = [pd.DataFrame(rng.normal(path, 0.01), columns=list("ABF")).assign(t=t) for path in paths]
    model = MIORegressor(random_state=0, proposals="search").fit(runs)
    assert model.simulate({"A": 1, "B": 0.5, "F": 0}, t)["F"].iloc[-1] == pytest.approx(
        paths[0][-1, 2], abs=0.03
    )


def test_a_delayed_rise_from_a_recorded_zero_is_no_epidemic():
    t = np.array([0, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 24])
    since = np.maximum(t - 0.6, 0)
    conc = 10 * (np.exp(-0.1 * since) - np.exp(-1.2 * since)) * np.random.default_rng(0).normal(1, 0.05, 11)
    model = MIORegressor(random_state=0).fit(pd.DataFrame({"t": t, "conc": conc}))
    assert model.simulate({"conc": 0}, t)["conc"].max() == pytest.approx(conc.max(), rel=0.2)


def test_growth_from_an_unseen_inoculum_is_still_growth():
    t = np.linspace(0, 20, 40)
    rng = np.random.default_rng(0)
    runs = [(t, rng.normal(expit(0.9 * t + np.log(seed)), 0.02)[:, None]) for seed in (1e-3, 1e-4, 3e-3)]
    assert MIORegressor(random_state=0).fit(runs).candidates_["name"][0] == "logistic_growth"


def test_a_term_that_changes_no_prediction_is_left_out():
    rng = np.random.default_rng(0)
    X = np.exp(rng.uniform([20, 50, 50], [30, 70, 70], (30, 3)))
    model = fit(X, np.log(6.674e-11 * X[:, 1] * X[:, 2] / X[:, 0] ** 2) + rng.normal(0, 0.1, 30))
    (logarithm,) = model.equations_[0].atoms(sympy.log)
    assert not logarithm.args[0].is_Add


def test_a_form_that_has_no_value_in_some_rows_leaves_them_their_weight():
    y = np.arange(1.0, 5)
    weighting = Weighting.plain(y).around(y, np.array([1, np.nan, 3, 4]), np.ones(4))
    np.testing.assert_array_equal(weighting.shape, 1)
