"""Both back ends against what can be written down: least squares, and the linear mixed model."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._fitting.scores import left_out

RNG = np.random.default_rng(0)
T = np.linspace(0, 5, 8)
LINES = RNG.normal(10, 2, (25, 1)) + 1.5 * T + RNG.normal(0, 0.3, (25, 8))  # with random intercepts


def least_squares(design, y, weights=1.0):
    inverse = np.linalg.inv(design.T * weights @ design)
    values = inverse @ (design.T * weights) @ y
    return values, inverse, np.sum(weights * (y - design @ values) ** 2) / (len(y) - len(values))


def test_curves_give_ordinary_and_weighted_least_squares():
    design, X, line = (
        np.vander(T, 2),
        pd.DataFrame({"t": T, "sd": 0.1 + T}),
        {"known": "a*t + b", "constants": ["a", "b"]},
    )
    values, inverse, variance = least_squares(design, LINES[0])
    table = GraphEqRegressor(**line, noise="additive").fit(X, LINES[0]).constants_
    np.testing.assert_allclose(
        table[["value", "std_error"]].T, [values, np.sqrt(variance * inverse.diagonal())], 1e-6
    )
    values, inverse, _ = least_squares(design, LINES[0], (0.1 + T) ** -2)
    table = GraphEqRegressor(**line, sigma="sd").fit(X, LINES[0]).constants_
    np.testing.assert_allclose(table[["value", "std_error"]].T, [values, np.sqrt(inverse.diagonal())], 1e-6)


def test_shooting_gives_least_squares_with_a_free_start_in_each_run():
    design = np.column_stack([np.tile(T, 25), np.repeat(np.eye(25), 8, axis=0)])
    values, inverse, variance = least_squares(design, LINES.ravel())
    model = MIORegressor(known="a", constants=["a"], noise="additive").fit([(T, y) for y in LINES])
    row = model.constants_.iloc[0]
    assert row["value"] == pytest.approx(values[0], rel=1e-5)
    assert row["std_error"] == pytest.approx(np.sqrt(variance * inverse[0, 0]), rel=0.01)
    np.testing.assert_allclose(model.runs_["x0"], values[1:], rtol=1e-4)


def test_groups_give_the_linear_mixed_model():
    def covariance(logs):
        return np.exp(2 * logs[0]) + np.exp(2 * logs[1]) * np.eye(8)

    def misfit(p):
        return -multivariate_normal(p[0] * T + p[1], covariance(p[2:])).logpdf(LINES).sum()

    best = minimize(misfit, [1.5, 10, 0.7, -1.2]).x
    design, precision = np.vander(T, 2), np.linalg.inv(covariance(best[2:]))
    errors = np.sqrt(np.linalg.inv(25 * design.T @ precision @ design).diagonal())
    own = best[1] + np.exp(2 * best[2]) * ((LINES - design @ best[:2]) @ precision).sum(axis=1)
    X = pd.DataFrame({"t": np.tile(T, 25), "g": np.repeat(np.arange(25), 8)})
    model = GraphEqRegressor(
        known="a*t + b", constants=["a", "b"], group="g", per_group=["b"], noise="additive"
    )
    table = model.fit(X, LINES.ravel()).constants_
    np.testing.assert_allclose(table["value"], best[:2], rtol=1e-4)
    # The spreads are restricted maximum likelihood's, which are larger by about √(25/24).
    np.testing.assert_allclose(table["std_error"], errors, rtol=0.03)
    assert table["spread"][1] == pytest.approx(np.exp(best[2]), rel=0.04)
    np.testing.assert_allclose(model.groups_["b"], own, rtol=1e-3)


def test_a_population_gives_the_mixed_model_of_log_normal_slopes():
    rng = np.random.default_rng(1)
    values = rng.lognormal(0.4, 0.3, (30, 1)) * T + rng.normal(0, 0.02, (30, 8))
    logs = np.log(values @ T / (T @ T))  # which the low noise leaves nearly certain
    model = MIORegressor(known="a", constants=["a"], per_run=["a"], starts={"x0": 0}, noise="additive")
    row = model.fit([(T, y) for y in values]).constants_.iloc[0]
    assert row["value"] == pytest.approx(np.exp(logs.mean()), rel=0.003)
    assert row["std_error"] == pytest.approx(row["value"] * logs.std() / np.sqrt(30), rel=0.06)
    np.testing.assert_allclose(model.runs_["a"], np.exp(logs), rtol=0.002)


@pytest.mark.parametrize("precisions", [np.zeros(2), np.array([0.5, 3.0])])
def test_left_out_residuals_are_those_of_refits(precisions):
    design, y, weights = np.vander(T, 2), LINES[0], 1 + T

    def fitted(kept):
        weighted = design[kept].T * weights[kept]
        return np.linalg.solve(weighted @ design[kept] + np.diag(precisions), weighted @ y[kept])

    values, expected = fitted(T >= 0), [y[i] - design[i] @ fitted(T[i] != T) for i in range(8)]
    np.testing.assert_allclose(left_out(y - design @ values, design, weights, values, precisions), expected)
