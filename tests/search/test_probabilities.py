"""One coherent posterior: its prior, its odds, and the chance that no candidate is right."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._expressions.operators import PRICES
from skodesr._expressions.tree import constant, mul, variable
from skodesr._fitting.curves import Curves
from skodesr._fitting.further_terms import standard_errors
from skodesr._fitting.further_terms import tests_of_terms as score_terms
from skodesr._fitting.rows import Rows
from skodesr._model.catalogue.choice import Catalogue, with_shares
from skodesr._model.catalogue.entries import entries
from skodesr._model.catalogue.placing import placements, plain_setting
from skodesr._model.catalogue.selection import Selection
from skodesr._model.model import Solution
from skodesr._search import untried
from skodesr._search.library import Library
from skodesr._search.prior import Prior
from skodesr._search.settings import Settings, Untried
from tests.support import observe

X = np.linspace(0.5, 6, 12)
NOISE = np.random.default_rng(0).normal(0, 1, 12)
RISE = 5 * X / (3 + X) + 0.08 * NOISE


def formula(x, y, **parameters):
    return GraphEqRegressor(random_state=0, proposals="search", **parameters).fit(x[:, None], y)


def chance_of_none(model):
    return 1 - model.candidates_["probability"].sum()


@pytest.mark.parametrize("standard", ["all", "chemistry", ["line"]])
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_the_prior_sums_to_at_most_one(standard, n_columns):
    """Over the standard models, each with any one more block, and all sums of different building blocks."""
    settings = Settings()
    prior = Prior(np.ones(n_columns), 20, 1.0, PRICES, settings)
    library = Library.for_table(np.random.default_rng(0).uniform(0.5, 3, (n_columns, 50)), prior)
    blocks = [*library.monomials, *(mul(one, atom) for one in library.multipliers for atom in library.atoms)]
    terms = {term.form: term for term in (mul(constant(), block) for block in blocks)}.values()
    of_terms = np.exp([prior.constants_price(term.n_constants) - prior.price(term) for term in terms])
    of_sums = math.exp(-prior.normaliser) * (np.prod(1 + of_terms) - 1)
    of_extensions = np.exp([-prior.extension_price(term) for term in terms]).sum()

    selection = Selection.read(standard, timed=False)
    context = with_shares(plain_setting(1, n_columns, timed=False), selection, [])
    catalogue = Catalogue(selection, context, None, ())
    prices = [
        prior.standard_price(one) - prior.constants_price(len(one.constants)) for one in catalogue.models()
    ]
    of_standard = np.exp(-np.array(prices)).sum()
    for family in catalogue.families():
        sizes = range(1, len(family.parts) + 1)
        members = sum(math.comb(len(family.parts), size) * math.exp(-family.price(size)) for size in sizes)
        of_standard += settings.standard.odds * members

    new_laws = settings.standard.new_laws
    assert 0.2 < of_sums <= 1
    assert new_laws * of_standard == pytest.approx((1 - new_laws) / (1 + settings.standard.extension))
    assert new_laws * (of_sums + of_standard * (1 + of_extensions)) <= 1


def test_the_odds_of_two_candidates_follow_from_their_costs():
    table = formula(X, RISE).candidates_
    assert {"standard", "search"} <= set(table["source"])
    np.testing.assert_allclose(np.diff(np.log(table["probability"])), -np.diff(table["cost"]), atol=1e-9)


def test_a_third_candidate_leaves_the_odds_of_two_others_alone():
    def odds(**parameters):
        table = formula(X, RISE, **parameters).candidates_
        by_name = table.groupby("name")["probability"].max()
        return by_name["power_law"] / by_name["logarithmic"]

    pair = ["power_law", "logarithmic"]
    alone = odds(standard=pair)
    assert odds(standard=[*pair, "michaelis_menten"]) == pytest.approx(alone, rel=0.01)
    assert odds(standard=pair, guesses=["michaelis_menten"]) == pytest.approx(alone, rel=0.01)


def fitted_line(y):
    (model,) = placements(entries()["line"], plain_setting(1, 1, timed=False))
    rows = Rows(X[None], y[None], np.ones(12), np.full((1, 12), np.nan), np.full(12, -1))
    problem = Curves(model.likelihoods, rows)
    return problem, problem.fit(problem.start(model, Solution((), (1.0, 1.0))))


def test_the_test_of_a_further_term_is_that_of_linear_regression():
    problem, fit = fitted_line(RISE)
    variance = np.mean((RISE - np.polyval(np.polyfit(X, RISE, 1), X)) ** 2)
    coefficients, covariance = np.polyfit(X, RISE, 2, cov="unscaled")
    (score,), (information,) = score_terms(problem, fit, 0, [mul(variable(0), variable(0))])
    assert score / information == pytest.approx(coefficients[0], rel=1e-4)
    assert information == pytest.approx(1 / (variance * covariance[0, 0]), rel=1e-4)
    of_line = np.sqrt(variance * np.polyfit(X, RISE, 1, cov="unscaled")[1].diagonal())
    np.testing.assert_allclose(standard_errors(problem, fit), of_line[::-1], rtol=1e-4)


def test_the_bayes_factor_of_one_more_term_is_the_integral_over_its_coefficient():
    y = 1 + 2 * X + 0.5 * NOISE
    problem, fit = fitted_line(y)
    deviation = Untried().term_size * np.sqrt(np.mean(fit.means**2))

    def squares(target):
        return np.polyfit(X, target, 1, full=True)[1][0]

    def density(b, term):
        ratio = np.exp(-0.5 * 12 * (squares(y - b * term) / squares(y) - 1))
        return ratio * np.exp(-0.5 * (b / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi))

    terms = [X**power / np.sqrt(np.mean(X ** (2 * power))) for power in (2, 3)]
    expected = np.mean([quad(density, -10, 10, (term,), points=[0])[0] for term in terms])
    assert untried._bayes_factor_of_terms(problem, fit, X[None], 1.0, Untried()) == pytest.approx(
        expected, 1e-3
    )


def test_better_data_leave_less_room_for_untried_forms():
    x = np.linspace(0.5, 6, 40)
    errors = np.random.default_rng(1).normal(0, 1, 40)
    chances = [
        chance_of_none(formula(x, 7 * np.exp(-0.6 * x) + size * errors)) for size in (0.3, 0.03, 0.001)
    ]
    assert chances[0] > 0.1 > chances[1] > 0.01 > chances[2]


def test_a_form_that_leaves_a_pattern_is_not_likely():
    x = np.linspace(0, 6, 50)
    model = formula(x, np.floor(x), operators=[], max_size=5)
    assert model.verdict_ == "approximate"
    assert chance_of_none(model) > 0.6


def test_an_approximation_has_no_probability():
    X = np.random.default_rng(0).uniform(0, 3, (400, 3))
    y = np.maximum(X[:, 0], X[:, 1] * X[:, 2]) * np.arctan(X[:, 0] - X[:, 1]) + np.floor(X[:, 0])
    model = GraphEqRegressor(random_state=0, proposals="search", effort=0.2).fit(X, y)
    assert "held-out error" in model.summary()
    assert model.candidates_["probability"].isna().all()
    assert "robability" not in model.summary()
    lower, upper = model.bands(X[:1])
    assert lower < model.predict(X[:1]) < upper


def test_the_users_own_models_share_the_whole_probability():
    model = formula(X, RISE, known="michaelis_menten", guesses=["exponential_rise", "power_law"])
    assert chance_of_none(model) == pytest.approx(0, abs=1e-12)
    assert "none of these" not in model.summary()


def test_bands_allow_for_untried_forms_even_without_a_rival():
    model = formula(X, 2 + 3 * X + 0.3 * NOISE, standard=["line"], max_size=5, operators=[])
    width = np.ptp(model.bands([[12.0]]))
    assert width > 1.1 * np.ptp(model.select(0).bands([[12.0]]))


@pytest.mark.parametrize("seed", [3, 8])
def test_stand_ins_keep_a_band_near_the_data(seed):
    x = np.linspace(0.2, 10, 25)
    y = x * np.log(x + 1)
    lower, upper = formula(x, y + np.random.default_rng(seed).normal(0, 0.01 * y.std(), 25)).bands(x[:, None])
    assert (upper - lower).max() < 0.1 * y.std()


def test_a_limit_of_a_standard_model_does_not_take_its_name():
    model = formula(X, 4.899 * X**2 + 0.01 * NOISE, standard=["holling_iii"])
    assert (model.candidates_["name"][0], len(model.constants_)) == ("", 1)


def test_evenly_spaced_times_cannot_rule_out_a_faster_oscillation():
    def fitted(t):
        rng = np.random.default_rng(0)
        runs = [(t, size * np.c_[np.cos(t), np.sin(t)] + rng.normal(0, 0.01, (len(t), 2))) for size in (1, 2)]
        return MIORegressor(random_state=0, proposals="search", hidden=0, per_run=[]).fit(runs)

    even = np.arange(14.0)
    uneven = even + np.append(0, np.random.default_rng(0).uniform(-0.3, 0.3, 13))
    assert (fitted(even).verdict_, fitted(uneven).verdict_) == ("ambiguous", "supported")


def test_a_chaotic_system_is_not_supported_if_its_constants_allow_no_forecast():
    lorenz = ["10*(x1 - x0)", "28*x0 - x1 - x0*x2", "x0*x1 - 2.667*x2"]
    runs = observe(lorenz, [(-8, 7, 27), (5, 5, 20)], end=8, points=250, noise=0.03)
    model = MIORegressor(random_state=0, proposals="search").fit(runs)
    assert model.candidates_["probability"][0] > 0.75
    assert "too uncertain to forecast" in model.summary()


def test_no_structure_is_found_in_noise():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        model = GraphEqRegressor(random_state=0).fit(pd.DataFrame({"x": X}), rng.normal(5, 1, 12))
        assert model.candidates_["name"][0] == "constant"
