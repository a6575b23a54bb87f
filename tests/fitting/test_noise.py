import numpy as np
import pytest

from skodesr._data.dataset import Dataset
from skodesr._fitting.noise import Noise, denoise, independent_share
from skodesr._fitting.smoothing import smooth


def test_smoother_is_the_gaussian_process_that_it_stands_for():
    rng = np.random.default_rng(0)
    t = np.sort(np.append(rng.uniform(0, 8, 11), [0, 3, 3]))
    y, variance, roughness = np.sin(t) + rng.normal(0, 0.1, len(t)), rng.uniform(0.01, 0.03, len(t)), 0.4
    y[5] = np.nan
    low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)
    covariance = (100 + roughness) * (1 + low * high + (low * high) ** 2 / 4)
    covariance += roughness * low**3 * (10 * high**2 - 5 * low * high + low**2) / 120
    seen = np.isfinite(y)
    precision = np.linalg.inv((covariance + np.diag(variance))[np.ix_(seen, seen)])

    value, _, error, spread = smooth(np.diff(t, prepend=0), y, variance, roughness)
    np.testing.assert_allclose(value, covariance[:, seen] @ precision @ y[seen], atol=1e-6)
    np.testing.assert_allclose(error[seen], precision @ y[seen] / np.diag(precision), atol=1e-6)
    np.testing.assert_allclose(spread[seen], 1 / np.diag(precision), rtol=1e-6)


@pytest.mark.parametrize(("additive", "relative"), [(0.05, 0.0), (0.0, 0.05)])
def test_both_kinds_of_noise_are_told_apart(additive, relative):
    t, rng = np.linspace(0, 1, 800), np.random.default_rng(1)
    clean = (1.1 + np.sin(9 * t))[:, None]
    noisy = clean + (additive + relative * clean) * rng.standard_normal(clean.shape)
    smoothed, noise = denoise(Dataset.join([(t, noisy)]))
    at = np.array([[0.3], [2.0]])
    np.testing.assert_allclose(np.sqrt(noise.variance(at)), additive + relative * at, rtol=0.25)
    assert np.std(smoothed.x - clean) < 0.25 * np.std(noisy - clean)


def test_swinging_residuals_count_as_fewer_points():
    t, noise = np.linspace(0, 1, 400), Noise(np.array([0.01]), np.zeros(1))
    path = Dataset.join([(t, np.zeros((400, 1)))])
    white = Dataset.join([(t, np.random.default_rng(0).normal(0, 0.1, (400, 1)))])
    swinging = Dataset.join([(t, 0.14 * np.sin(20 * t)[:, None])])
    assert independent_share(white, path, noise) > 0.9
    assert independent_share(swinging, path, noise) < 0.2
