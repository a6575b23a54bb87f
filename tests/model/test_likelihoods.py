"""What the fitters take for granted of every likelihood. A new one is tested once it is listed."""

import numpy as np
import pytest

from skodesr._model.likelihood import LIKELIHOODS

LEVEL = 0.01
MEAN = 0.4
PROBABILITIES = (np.arange(20_000) + 0.5) / 20_000
ONE = np.ones(1)

ALL = [kind.of(np.array([0.2, 0.6]), absolute=False).exact for kind in LIKELIHOODS.values()]
WITH_LEVEL = [likelihood for likelihood in ALL if likelihood.has_level]


def for_each(likelihoods):
    return pytest.mark.parametrize("likelihood", likelihoods, ids=lambda likelihood: likelihood.name)


def quantiles(likelihood, probabilities):
    variance = np.polyval(likelihood.terms(LEVEL)[::-1], MEAN)
    return likelihood.quantile(probabilities, MEAN * ONE, variance * ONE, np.inf)


@for_each(ALL)
@pytest.mark.parametrize("y", [0.1, 0.45, 0.9])
def test_the_working_squares_have_the_gradient_of_the_deviance(likelihood, y):
    above, below = (likelihood.deviance(y * ONE, (MEAN + step) * ONE, LEVEL) for step in (1e-6, -1e-6))
    target, precision = likelihood.working(y * ONE, MEAN * ONE, LEVEL)
    assert 2 * precision * (MEAN - target) == pytest.approx((above - below) / 2e-6, rel=1e-4)


@for_each(WITH_LEVEL)
@pytest.mark.parametrize("probability", [0.05, 0.4, 0.8])
def test_the_density_is_the_slope_of_the_distribution_function(likelihood, probability):
    below, y, above = quantiles(likelihood, probability + np.array([-1e-5, 0, 1e-5]))
    misfit = 0.5 * likelihood.deviance(y * ONE, MEAN * ONE, LEVEL)
    misfit += likelihood.normaliser(y * ONE, LEVEL * ONE, ONE)
    assert np.exp(-misfit) == pytest.approx(2e-5 / (above - below), rel=0.01)


@for_each(WITH_LEVEL)
def test_the_level_is_a_scale(likelihood):
    y = np.array([0.2, 0.6])
    at_one, at_level = (likelihood.normaliser(y, np.full(2, level), np.ones(2)) for level in (1.0, LEVEL))
    assert at_level - at_one == pytest.approx(0.5 * len(y) * np.log(LEVEL))


@for_each(WITH_LEVEL)
def test_the_working_precision_is_fishers_information_times_the_inefficiency(likelihood):
    y = quantiles(likelihood, PROBABILITIES)
    target, precision = likelihood.working(y, np.full(y.shape, MEAN), LEVEL)
    information = np.mean((precision * (target - MEAN)) ** 2)
    assert precision.mean() == pytest.approx(likelihood.inefficiency * information, rel=0.02)
    assert precision.max() < 10 * precision.mean()
