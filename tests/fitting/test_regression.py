import numpy as np
from scipy.optimize import curve_fit

from skodesr._data.tables import Table
from skodesr._expressions.operators import EXP, LOG
from skodesr._expressions.program import evaluate, to_program
from skodesr._expressions.tree import ONE, add, call, constant, constants_of, mul, power, variable
from skodesr._fitting.bending import couplings
from skodesr._fitting.regression import fit_equation
from skodesr._search.tables.problems import regression_for

x = variable(0)
POINTS = np.linspace(0.1, 4, 60)


def problem_for(y, weights=None):
    return regression_for(Table(POINTS[None].copy(), y, np.ones(len(y)) if weights is None else weights))


def test_weighted_fit_agrees_with_scipy():
    rng = np.random.default_rng(0)
    sigma = rng.uniform(0.01, 0.2, 60)
    y = 0.4 + 3 * np.exp(-1.3 * POINTS) + sigma * rng.standard_normal(60)
    form = add(constant(), mul(constant(), call(EXP, mul(constant(-0.2), x))))
    fitted, _ = fit_equation(problem_for(y, sigma**-2)._replace(observations=1e8), form)
    expected = curve_fit(lambda v, a, b, c: a + b * np.exp(c * v), POINTS, y, [0.4, 3, -1.3], sigma)[0]
    np.testing.assert_allclose(constants_of(fitted), expected, rtol=1e-4)


def test_terms_without_a_constant_are_held():
    fitted, _ = fit_equation(problem_for(POINTS**2 + 2.5 * POINTS), add(power(x, 2), mul(constant(), x)))
    np.testing.assert_allclose(constants_of(fitted), [2.5])


def test_random_starts_rescue_a_start_with_a_pole_among_the_points():
    y = 2 / (1 + 3 * POINTS)
    form = mul(constant(), power(add(ONE, mul(constant(-0.5), x)), -1))
    assert fit_equation(problem_for(y), form)[1] == np.inf
    fitted, _ = fit_equation(problem_for(y), form, rng=np.random.default_rng(0))
    np.testing.assert_allclose(evaluate([fitted], POINTS[None])[0], y, rtol=1e-6)


def test_a_steep_sigmoid_is_reached_from_a_shallow_one():
    y = 5 / (1 + np.exp(9 * (POINTS - 2.4)))
    rise = mul(constant(np.exp(-4.0)), call(EXP, mul(constant(2.0), x)))
    fitted, _ = fit_equation(problem_for(y), mul(constant(), power(add(ONE, rise), -1)))
    np.testing.assert_allclose(constants_of(fitted), [5, np.exp(-9 * 2.4), 9], rtol=1e-4)


def test_a_constant_is_coupled_to_the_exponents_that_it_multiplies():
    decay = mul(constant(), call(EXP, mul(constant(), x)))
    for form, pairs in [
        (mul(constant(), call(EXP, decay)), [[0, 1], [0, 2], [1, 2]]),
        (mul(constant(), power(add(ONE, decay), -1)), [[1, 2]]),
        (mul(constant(), power(add(constant(), x), constant())), [[0, 2]]),
    ]:
        assert np.argwhere(couplings(to_program([form]))).tolist() == pairs


def test_an_undefined_form_has_infinite_error():
    assert fit_equation(problem_for(POINTS), mul(constant(), call(LOG, add(x, constant(-9)))))[1] == np.inf
