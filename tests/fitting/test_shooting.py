import numpy as np
import pytest
from scipy.optimize import least_squares

from skodesr._data.dataset import Dataset
from skodesr._expressions.program import evaluate, to_program
from skodesr._expressions.tree import add, constant, constants_of, hole, mul, variable
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.screening import around, integral_form
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.steppers import sweep
from skodesr._fitting.stepping import Steps
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Hole, Model, Solution
from skodesr._search.library import Library
from skodesr._search.prior import Prior
from skodesr._search.settings import Settings
from tests.support import PREDATOR_PREY, STARTS, observe, solve

x, y = variable(0), variable(1)


def system(a, b, c, d):
    return add(mul(constant(a), x), mul(constant(b), x, y)), add(mul(constant(c), y), mul(constant(d), x, y))


def texts(a, b, c, d):
    return [f"{a}*x0 + {b}*x0*x1", f"{c}*x1 + {d}*x0*x1"]


FREE = Model((hole(0, (x, y)), hole(1, (x, y))), (Likelihood(),) * 2, (), (Hole("", (), 0), Hole("", (), 1)))


def shooting_for(pairs, process_noise):
    data, noise = Dataset.join(pairs), Noise(np.full(2, 0.05**2), np.zeros(2))
    return Shooting(
        FREE.likelihoods, data, denoise(data)[0], noise, process_noise, Steps.least(data).times(3)
    )


def fitted(shooting, *constants, **options):
    return shooting.fit(shooting.start(FREE, Solution(system(*constants))), **options)


def span_for(shooting):
    return Library.for_states(
        shooting.data.x.T.copy(), Prior(np.ones(2), 100, 1.0, ["sin", "div"], Settings())
    ).span


@pytest.mark.parametrize("newton", [None, 1e-5])
def test_slopes_of_a_sweep_match_differences_of_scipy(newton):
    unknowns = np.array([2.0, 1.0, 1.0, -0.5, -0.8, 0.3])
    states, slopes = sweep(
        to_program(system(*unknowns[2:])),
        np.full((20, 1), 0.05),
        unknowns[:2, None].copy(),
        np.zeros((21, 0, 1)),
        newton,
    )

    def end(values):
        return solve(texts(*values[2:]), values[:2], np.array([0.0, 1.0]))[-1]

    np.testing.assert_allclose(states[-1, :, 0], end(unknowns), atol=1e-6)
    expected = np.array(
        [(end(unknowns + nudge) - end(unknowns - nudge)) / 2e-4 for nudge in 1e-4 * np.eye(6)]
    )
    np.testing.assert_allclose(slopes[-1, :, :, 0], expected.T, atol=1e-4)


@pytest.mark.parametrize("process_noise", [0.005, 0.0])
def test_little_slack_gives_the_least_squares_fit_of_the_whole_run(process_noise):
    [(t, data)] = observe(PREDATOR_PREY, STARTS[:1], points=40, noise=0.05, additive=True)
    data[7, 0] = np.nan
    rows = np.sort(np.append(np.arange(40), [3, 20]))  # two replicates
    noisy = data[rows] + np.random.default_rng(1).normal(0, 0.02, (42, 2))
    fit = fitted(
        shooting_for([(t[rows], noisy)], process_noise), 0.9, -0.45, -0.9, 0.33, iterations=40, tolerance=1e-6
    )

    def residuals(values):
        return np.nan_to_num(solve(texts(*values[2:]), values[:2], t)[rows] - noisy).ravel()

    expected = least_squares(residuals, [2, 1, 1, -0.5, -0.8, 0.3], diff_step=1e-6).x
    np.testing.assert_allclose([c for e in fit.system for c in constants_of(e)], expected[2:], rtol=1e-3)
    np.testing.assert_allclose(fit.states[0, :, 0], expected[:2], rtol=1e-3)


def test_a_system_that_cannot_be_integrated_has_infinite_error():
    shooting = shooting_for(observe(PREDATOR_PREY, STARTS), 1.0)
    assert fitted(shooting, 1e200, 1e200, 1, 1).misfit == np.inf


def test_integral_form_gives_the_constants():
    shooting = shooting_for(observe(PREDATOR_PREY, STARTS, noise=0.05, additive=True), 4.0)
    problems = integral_form(shooting, FREE, span_for(shooting))
    fitted = [fit_equation(problems(i), e)[0] for i, e in enumerate(system(1, 1, 1, 1))]
    np.testing.assert_allclose([c for e in fitted for c in constants_of(e)], [1, -0.5, -0.8, 0.3], rtol=0.03)


def test_screening_around_a_model_predicts_the_gain_of_shooting():
    pairs = observe(["x0 - 0.5*x0*x1 - 0.004*x0**2", PREDATOR_PREY[1]], STARTS, noise=0.05, additive=True)
    shooting = shooting_for(pairs, 0.2)
    fit = fitted(shooting, 1, -0.5, -0.8, 0.3, tolerance=1e-3)
    problem = around(shooting, fit, lambda _: span_for(shooting))(0)
    before = ((problem.target - evaluate(fit.system[:1], problem.points)[0] @ problem.mixing) ** 2).sum()
    richer, after = fit_equation(problem, add(fit.system[0], mul(constant(), x, x)))
    gain = fit.deviances.sum() - shooting.fit(fit.with_filling(0, richer), tolerance=1e-3).deviances.sum()
    assert gain > 30
    assert before - after == pytest.approx(gain, rel=0.1)


def test_a_path_far_above_the_data_is_not_white_under_relative_noise():
    data = Dataset.join(observe(PREDATOR_PREY, STARTS))
    noise = Noise(np.full(2, 1e-6), np.full(2, 0.05**2))
    problem = Shooting(FREE.likelihoods, data, denoise(data)[0], noise, 0.02, Steps.least(data).times(3))
    fit = problem.fit(problem.start(FREE, Solution(system(1, -0.5, -0.8, 0.3))))
    assert problem.is_white(fit)
    far = fit._replace(states=50 * fit.states, level=1e5)
    assert problem.effective_share(far) < 0.1
    assert not problem.is_white(far)
