"""Both estimators as citizens of scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skodesr import GraphEqRegressor, MIORegressor

ROW_ORDER = {
    "check_methods_sample_order_invariance": "the rows of one array are one trajectory",
    "check_methods_subset_invariance": "the rows of one array are one trajectory",
}
X = np.random.default_rng(0).uniform(0.5, 4, (120, 2))
Y = 2.4 * X[:, 0] * np.sin(X[:, 1])


@pytest.mark.filterwarnings("ignore:No times were given")
@parametrize_with_checks(
    [MIORegressor(effort=0.02, beam_size=2), GraphEqRegressor(effort=0.02, n_trials=2, n_iter=1)],
    expected_failed_checks=lambda estimator: ROW_ORDER if isinstance(estimator, MIORegressor) else {},
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_clone_and_pickle(fitted, frames):
    assert clone(fitted).get_params() == fitted.get_params()
    assert not hasattr(clone(fitted), "equations_")
    stored = pickle.dumps(fitted)
    assert b"torch" not in stored
    restored = pickle.loads(stored)
    assert restored.equations_ == fitted.equations_
    assert restored.summary() == fitted.summary()
    assert restored.score(frames) == fitted.score(frames)


def test_cross_validation_splits_by_run(frames):
    scores = cross_val_score(MIORegressor(effort=0.3, random_state=0), frames, cv=3, error_score="raise")
    assert scores.shape == (3,)
    assert scores.min() > 0.9


def test_the_better_setting_wins_on_trajectories(frames):
    grid = GridSearchCV(
        MIORegressor(hidden=0, per_run=[], effort=0.3, random_state=0),
        {"parsimony": [300, 1]},
        cv=3,
        n_jobs=2,
    ).fit(frames)
    worse, better = grid.cv_results_["mean_test_score"]
    assert grid.best_params_ == {"parsimony": 1}
    assert -1 <= worse < 0.5 < 0.95 < better


def in_thousands(runs):
    return [run.assign(prey=run["prey"] / 1000) for run in runs]


@pytest.mark.parametrize("routing", [False, True])
def test_pipeline_on_trajectories(frames, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(FunctionTransformer(in_thousands), MIORegressor(random_state=0)).fit(frames)
        assert pipeline.score(frames) > 0.95
    assert float(pipeline[-1].equations_[1].coeff("prey").coeff("predator")) == pytest.approx(300, rel=0.05)


def test_the_better_setting_wins_on_a_table():
    pipeline = make_pipeline(StandardScaler(with_mean=False), GraphEqRegressor(effort=0.2, random_state=0))
    grid = GridSearchCV(pipeline, {"grapheqregressor__operators": [[], ["sin"]]}, cv=2, n_jobs=2).fit(X, Y)
    assert grid.best_params_ == {"grapheqregressor__operators": ["sin"]}
    assert grid.best_score_ > 1 - 1e-9
