import numpy as np
import pytest

from skodesr._expressions.operators import SIN
from skodesr._expressions.tree import add, call, constant, mul, power, variable
from skodesr._fitting.dormand_prince import DIVERGED, FINISHED, OUT_OF_STEPS
from skodesr._fitting.integrator import integrate
from skodesr._model.dynamics import Dynamics
from tests.support import solve

x, y = variable(0), variable(1)
PENDULUM = (y, add(mul(constant(-2.0), call(SIN, x)), mul(constant(-0.1), y)))


def test_agrees_with_scipy_forward_and_backward():
    t = np.sort(np.random.default_rng(0).uniform(0, 20, 50))
    expected = solve(["x1", "-2*sin(x0) - 0.1*x1"], [2.0, 0.5], t)
    states, status = integrate(Dynamics(PENDULUM), expected[0], t, np.ones(2))
    assert status == FINISHED
    np.testing.assert_allclose(states, expected, atol=1e-6)
    np.testing.assert_allclose(
        integrate(Dynamics(PENDULUM), expected[-1], t[::-1], np.ones(2))[0], expected[::-1], atol=1e-6
    )


def test_a_pole_keeps_the_valid_part():
    t = np.array([0, 0.5, 0.5, 0.9, 1.1, 2])
    states, status = integrate(Dynamics((power(x, 2),)), np.ones(1), t, np.ones(1))
    assert status == DIVERGED
    np.testing.assert_allclose(states[:4, 0], 1 / (1 - t[:4]), rtol=1e-6)
    assert np.isnan(states[4:]).all()


@pytest.mark.parametrize("rate", [1e3, 1e9])
def test_stiff_systems_finish(rate):
    system = (add(mul(constant(-rate), x), mul(constant(rate), y)), mul(constant(-1.0), y))
    t = np.linspace(0, 10, 11)
    states, status = integrate(Dynamics(system), np.array([0.0, 1.0]), t, np.ones(2))
    assert status == FINISHED
    np.testing.assert_allclose(states[1:, 0], np.exp(-t[1:]) * rate / (rate - 1), rtol=1e-4)


def test_work_is_bounded():
    states, status = integrate(
        Dynamics((y, mul(constant(-1.0), x))), np.ones(2), np.array([0, 1, 1e12]), np.ones(2), effort=0.1
    )
    assert status == OUT_OF_STEPS
    assert np.isfinite(states[:2]).all()
    assert np.isnan(states[2]).all()
