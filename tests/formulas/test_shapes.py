import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_predict,
)

import skodesr
from skodesr import GraphEqRegressor


def fitted(X, y, **parameters):
    return GraphEqRegressor(proposals="search", random_state=0, **parameters).fit(X, y)


def column(values):
    return pd.DataFrame({"x": values})


def rise():
    """Return a rise that a parabola fits best, although that turns down just beyond the data."""
    x = np.linspace(1, 9, 25)
    return column(x), 20 * x - x**2 + np.random.default_rng(0).normal(0, 0.3, 25)


def test_every_candidate_and_both_edges_of_the_band_are_monotonic_beyond_the_data():
    far = column(np.linspace(0.01, 13, 300))
    assert (np.diff(fitted(*rise()).predict(far)) < 0).any()
    model = fitted(*rise(), monotonic_cst={"x": 1})
    assert model.score(*rise()) > 0.99
    assert all((np.diff(edge) >= -1e-9).all() for edge in model.bands(far))
    for row in range(len(model.candidates_)):
        assert (np.diff(model.select(row).predict(far)) >= -1e-9).all()


def test_a_constraint_holds_for_every_value_of_the_other_columns():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (50, 2))
    y = X[:, 0] * (3.2 - X[:, 1]) + rng.normal(0, 0.05, 50)
    model = fitted(X, y, monotonic_cst=[1, 0], effort=0.3)
    assert model.score(X, y) > 0.97
    corner = np.column_stack([np.linspace(0.1, 3.9, 50), np.full(50, 3.9)])
    assert (np.diff(model.predict(corner)) >= -1e-9).all()


@pytest.mark.parametrize("parameters", [{"y_range": (0, None)}, {"noise": "poisson"}])
def test_a_fall_stays_above_zero_beyond_the_data(parameters):
    x = np.linspace(0, 10, 20)
    counts = np.random.default_rng(0).poisson(200 - 17 * x)
    model = fitted(column(x), counts, **parameters)
    far = column(np.linspace(0, 15, 100))
    assert model.score(column(x), counts) > 0.85
    assert model.predict(far).min() >= 0
    assert model.bands(far, noise=True)[0].min() >= 0


def test_shares_keep_a_constraint_too():
    x = np.linspace(1, 9, 15)
    trials = np.full(15, 200)
    shares = np.random.default_rng(0).binomial(trials, 1 / (1 + np.exp(3 - 1.2 * x + 0.07 * x**2))) / trials
    model = GraphEqRegressor(
        noise="binomial", monotonic_cst=[1], standard=None, proposals="search", random_state=0
    )
    assert (
        np.diff(model.fit(column(x), shares, trials).predict(column(np.linspace(0.1, 13, 200)))) >= -1e-9
    ).all()
    assert model.score(column(x), shares) > 0.95


def test_a_given_formula_that_breaks_the_shape_is_fitted_with_a_warning():
    with pytest.warns(UserWarning, match="falls along x, against monotonic_cst"):
        model = fitted(*rise(), known="a*x + b*x^2", constants=["a", "b"], monotonic_cst={"x": 1})
    assert "against monotonic_cst" in model.summary()


def test_bands_keep_their_shape_once_saved(tmp_path):
    model = fitted(*rise(), known="a*x/(b + x)", constants=["a", "b"], y_range=(0, 130), monotonic_cst=[1])
    skodesr.save(model, tmp_path / "model.json")
    far = column([0.01, 13.0])
    np.testing.assert_array_equal(
        skodesr.load(tmp_path / "model.json").bands(far, noise=True), model.bands(far, noise=True)
    )
    assert model.bands(far, noise=True)[0][0] == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"z": 1}}, "monotonic_cst has \\['z'\\]"),
        ({"monotonic_cst": [1, 1]}, "a value for each of 1 columns"),
        ({"monotonic_cst": {"x": 2}}, "only 1, -1 or 0"),
        ({"y_range": (5, 1)}, "low < high"),
        ({"y_range": 0}, "must be \\(low, high\\)"),
        ({"y_range": (0, 1)}, "has the mean"),
        ({"cv": "pipe"}, "cv='pipe' is not among"),
        ({"cv": 2.5}, "cv: it must be"),
        ({"cv": GroupKFold(2)}, "pass its name as cv"),
    ],
)
def test_bad_settings_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        fitted(*rise(), **parameters)


def curves():
    """Return five curves, each of which lies a little off a common plane."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(0, 1, 100), "level": np.repeat(np.arange(1.0, 6), 20)})
    return X, 2 * X["x"].to_numpy() + np.repeat([1.0, 2.4, 2.7, 4.3, 4.9], 20) + rng.normal(0, 0.02, 100)


@pytest.mark.parametrize(
    ("cv", "reference"), [(None, LeaveOneOut()), (4, KFold(4)), ("level", LeaveOneGroupOut())]
)
def test_the_held_out_error_is_that_of_refitting(cv, reference):
    X, y = curves()
    model = fitted(
        X, y, known="a + b*x + c*level", constants=list("abc"), cv=cv, noise="additive", units={"y": "kPa"}
    )
    groups = X["level"] if cv == "level" else None
    outside = np.sqrt(
        np.mean((cross_val_predict(LinearRegression(), X, y, cv=reference, groups=groups) - y) ** 2)
    )
    inside = np.sqrt(np.mean((model.predict(X) - y) ** 2))
    assert (
        f"RMS error of y: {inside:.3g} kPa on these data, and {outside:.3g} kPa on rows held out"
        in model.summary()
    )


def test_holding_out_whole_curves_gives_a_formula_that_predicts_a_new_one():
    X, y = curves()
    model = fitted(X, y, cv="level", effort=0.3)
    new = pd.DataFrame({"x": 0.5, "level": [0.5, 1.5, 2.5, 3.5, 4.5, 6.0]})
    assert np.abs(model.predict(new) - (1 + new["level"])).max() < 0.6


def test_a_column_of_labels_is_no_variable_and_need_not_come_again():
    X, y = curves()
    labelled = X.assign(pipe=list("abcd") * 25)
    model = fitted(labelled, y, known="a*x + b*level", constants=["a", "b"], cv="pipe")
    np.testing.assert_array_equal(model.predict(labelled), model.predict(X))
    assert model.score(labelled, y) == model.score(X, y)
    assert "2 columns" in model.summary()


def test_a_splitter_is_saved(tmp_path):
    model = fitted(*rise(), known="a*x", constants=["a"], cv=TimeSeriesSplit(3, gap=1))
    skodesr.save(model, tmp_path / "model.json")
    assert repr(skodesr.load(tmp_path / "model.json").cv) == repr(model.cv)


def test_a_guess_that_breaks_the_range_is_listed_but_does_not_win():
    x = np.linspace(1, 10, 25)
    y = 90 - 8 * x + np.random.default_rng(0).normal(0, 2, 25)
    model = fitted(column(x), y, y_range=(0, 100), guesses=["a + b*x"], constants=["a", "b"])
    assert model.predict(column([14.0])) >= 0
    assert "given" in set(model.candidates_["source"])
