import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.metrics import r2_score

from skodesr import GraphEqRegressor, plot_latent_landscape
from tests.support import assert_same_terms, size_of, values_of

X = np.random.default_rng(0).uniform(0.5, 3, (300, 3))
NOISE = np.random.default_rng(1).standard_normal(300)


def fit(inputs, y, sample_weight=None, **parameters):
    return GraphEqRegressor(random_state=0, **parameters).fit(inputs, y, sample_weight)


@pytest.mark.parametrize("proposals", ["both", "network", "search"])
@pytest.mark.parametrize("law", ["x0*sin(x1) + x2", "3*x0**2/(2*x1)", "pi*sqrt(x0/x2)"])
def test_exact_data_give_the_exact_law(proposals, law):
    model = fit(X, values_of(law, X), proposals=proposals)
    positive = {s: sympy.Symbol(s.name, positive=True) for s in sympy.symbols("x:3")}
    assert sympy.simplify((model.equations_[0] - sympy.sympify(law)).subs(positive)) == 0
    allowed = {"network": {"network"}, "search": {"search", "standard"}}
    assert proposals == "both" or set(model.candidates_["source"]) <= allowed[proposals]


@pytest.mark.parametrize(
    "law",
    [
        "2.7*x0**1.37*exp(-0.83*x1)",
        "212*x0/(0.64 + x0)",
        "1.4*sin(2.6*x0 + 0.7) + 0.35*x2",
        "x0*x1/sqrt(x1**2 + 2.3*x2**2)",
        "log(1.6*x0 + x1**2)",
    ],
)
def test_constants_inside_functions_hold_beyond_the_data(law):
    y = values_of(law, X)
    [found] = fit(X, y + 0.002 * y.std() * NOISE).equations_
    expected = values_of(law, 1.7 * X)
    np.testing.assert_allclose(values_of(found, 1.7 * X), expected, rtol=0.02, atol=0.02 * expected.std())
    assert found.free_symbols == sympy.sympify(law).free_symbols
    assert size_of(found) <= size_of(law) + 4


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [
        ("7*exp(-(x0 - 830)**2/2600)", 700, 990),
        ("0.3/(1 + 4*(x0 - 2.2)**2)", 0, 5),
        ("50*exp(-2.3*x0) + 12*exp(-0.21*x0)", 0, 9),
        ("3*exp(-5.5*exp(-0.04*x0))", 0, 140),
        ("1.7*exp(-0.45*x0)*sin(5.3*x0 + 1)", 0, 6),
        ("100/(1 + exp(2.3*x0 - 14.7))", 3, 10),
        ("19.5*log(1 + 155*x0)", 0, 0.3),
        ("4.7 + 78*exp(-3.8*x0) - 38.4*exp(-1.9*x0)", 0.45, 3),
    ],
)
def test_curves_in_natural_units(law, low, high):
    x = np.random.default_rng(0).uniform(low, high, (300, 1))
    y, wider = values_of(law, x), np.linspace(low, 2 * high - low, 50)[:, None]
    [found] = fit(x, y + 0.005 * y.std() * NOISE).equations_
    np.testing.assert_allclose(values_of(found, wider), values_of(law, wider), rtol=0.02, atol=1e-3 * y.max())
    assert size_of(found) <= size_of(law) + 4


def test_a_curve_that_rises_from_zero_has_one_height():
    x = np.random.default_rng(0).uniform(0, 900, (300, 1))
    model = fit(x, values_of("17.7*(1 - exp(-(x0/382)**3.4))", x) + 0.1 * NOISE)
    assert len(model.constants_) == 3
    assert model.predict([[0.0], [2000.0]]) == pytest.approx([0, 17.7], rel=0.01, abs=1e-9)


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [
        ("1/(1 + exp(4.2 - 0.06*x0 - 1.3*x1))", [20, 0], [80, 2]),
        ("x0/sqrt(120 + (0.05*x1 - 2500/x1)**2)", [1, 60], [12, 600]),
        ("1.01e5*exp(-5880/x0)*x1**1.47", [320, 2], [520, 20]),
    ],
)
def test_surfaces_in_natural_units(law, low, high):
    x = np.random.default_rng(0).uniform(low, high, (300, 2))
    y = values_of(law, x)
    [found] = fit(x, y + 0.005 * y.std() * NOISE).equations_
    np.testing.assert_allclose(values_of(found, 1.4 * x), values_of(law, 1.4 * x), rtol=0.03)
    assert size_of(found) <= size_of(law) + 4


def test_a_second_process_gives_the_same_candidates_on_a_hard_table():
    y = values_of("tanh(x0*sin(3*x1))/(x2 + cos(x0*x1))", X) + 0.01 * NOISE
    alone, shared = (fit(X, y, effort=0.2, n_jobs=n_jobs).candidates_ for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(alone, shared)


def test_the_papers_method_fits_no_constants():
    y = values_of("x0*x1 + sin(x2)", X)
    assert fit(X, y, proposals="network", fit_constants=False).equations_ == [
        sympy.sympify("x0*x1 + sin(x2)")
    ]
    for proposals in ("network", "both"):
        table = fit(X, 1.37 * y, proposals=proposals, fit_constants=False, effort=0.1).candidates_
        assert not any(e.atoms(sympy.Float) for [e] in table["equations"])


def test_extreme_units():
    inputs = X * [1e-9, 1e12, 1]
    assert_same_terms(fit(inputs, 6.02e23 * X[:, 0] / X[:, 1]).equations_, ["6.02e44*x0/x1"], rel=1e-8)


def test_wide_tables_are_screened_and_idle_columns_dropped():
    wide = np.random.default_rng(0).uniform(1, 3, (300, 40))
    wide[:, 0], wide[:, 39] = 7.0, wide[:, 3]
    model = fit(wide, wide[:, 3] * wide[:, 17] ** 2 / wide[:, 33] * (1 + 0.002 * NOISE))
    assert_same_terms(model.equations_, ["x3*x17**2/x33"], rel=0.002)
    assert "left out: x0, x39" in model.summary()


def test_large_tables_are_refitted_on_all_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 20_000)
    y = 4.37 * x**2 + rng.normal(0, 1, len(x))
    assert_same_terms(
        fit(x[:, None], y, effort=0.3).equations_, [f"{x**2 @ y / (x**4).sum()}*x0**2"], rel=1e-8
    )


def test_no_structure_is_invented():
    assert not fit(X, 5.3 + NOISE).equations_[0].free_symbols
    assert_same_terms(fit(X, np.full(300, 2.75)).equations_, ["2.75"], rel=1e-9)
    assert fit(X, np.zeros(300)).equations_ == [0]


def test_an_approximation_is_called_one():
    stairs = np.floor(3 * X[:, 0])
    assert "do not extrapolate" in fit(X[:, :1], stairs, effort=0.1, operators=[]).summary()
    assert fit(X[:, :1], stairs % 3, effort=0.1, operators=[]).verdict_ == "poor"


def test_weights_silence_bad_rows():
    y, weights = 1.37 * X[:, 0] * X[:, 1] + 0.01 * NOISE, np.ones(300)
    y[:60], weights[:30], weights[30:60] = 50.0, 0.0, 1e-9
    assert_same_terms(fit(X, y, weights).equations_, ["1.37*x0*x1"], rel=0.002)


def test_frames_with_several_targets():
    frame = pd.DataFrame(X, columns=["I", "lambda", "R (Ω)"])
    targets = pd.DataFrame({"U": X[:, 0] * X[:, 2], "f_0": 1 / X[:, 1]})
    model = fit(frame, targets)
    current, length, resistance = map(sympy.Symbol, frame.columns)
    assert model.equations_ == [current * resistance, 1 / length]
    assert model.summary().splitlines()[2:4] == ["U = I*`R (Ω)`", "f_0 = 1/lambda"]
    assert r"\text{f\_0} &= \frac{1}{\lambda}" in model.latex()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(frame), targets)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[frame.columns[::-1]])


def test_every_candidate_scores_as_listed_and_a_seed_fixes_them():
    y = values_of("x0**2 + 3.3*exp(-x1)", X) + 0.3 * NOISE
    model = fit(X, y, effort=0.3)
    assert model.candidates_["cost"].is_monotonic_increasing
    for row in model.candidates_.itertuples():
        assert r2_score(y, values_of(row.equations[0], X)) == pytest.approx(row.score, abs=1e-9)
        assert model.select(row.Index).score(X, y) == pytest.approx(row.score, abs=1e-9)
    pd.testing.assert_series_equal(
        fit(X[::-1], y[::-1], effort=0.3).candidates_["equations"], model.candidates_["equations"]
    )


def test_outside_the_domain_there_is_no_value():
    y = np.log(X[:, 0])
    model = fit(X[:, :1], y)
    with pytest.warns(RuntimeWarning, match="undefined or infinite for 1 of 2 rows, first for row 1"):
        np.testing.assert_allclose(model.predict([[np.e], [-1.0]]), [1, np.nan])


def test_limits():
    with pytest.raises(ValueError, match="10,001 columns, and the limit"):
        fit(np.zeros((3, 10_001)), np.zeros(3))
    with pytest.raises(ValueError, match="10,000,001 rows, and the limit"):
        fit(np.broadcast_to(1.0, (10_000_001, 1)), np.zeros(3))


def test_out_of_time():
    model = fit(X, X[:, 0] ** X[:, 1] + NOISE, max_time=1e-6)
    assert model.stop_reason_ == "max_time"
    assert model.score(X, X[:, 0] ** X[:, 1]) > 0.6


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "is blank"), (np.inf, "is infinite"), ("n/a", "holds 'n/a'")]
)
def test_a_bad_cell_is_named_and_the_model_kept(value, cause):
    model = fit(X, X[:, 0], proposals="search")
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [1, value, 2]})
    with pytest.raises(ValueError, match=f"column 'b' {cause}.* row 1"):
        model.fit(frame, [1, 2, 3])
    np.testing.assert_allclose(model.predict(X), X[:, 0])


def test_landscape_peaks_at_the_law():
    figure = plot_latent_landscape(
        GraphEqRegressor(random_state=0), X[:, :2], X[:, 0] * np.sin(X[:, 1]), resolution=21
    )
    scores = figure.axes[0].collections[0].get_array()
    assert scores.shape == (21, 21)
    assert scores[10, 10] == pytest.approx(1)
    assert 0 <= scores.min() < 0.5
