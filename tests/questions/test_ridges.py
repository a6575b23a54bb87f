"""Intervals where the likelihood is greatest, or nearly so, in a limit of the constants.

Each is compared with a profile by SciPy, in coordinates in which that limit is an ordinary bound.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import odeint
from scipy.optimize import brentq, least_squares
from scipy.special import exprel

from skodesr import GraphEqRegressor, MIORegressor

X = np.linspace(0.5, 10, 14)
DAYS = np.arange(33.0)


def profile_end(residuals, first, k, far):
    """Return where the profile of the positive constant k leaves the 95% region, on its way to `far`."""
    best = least_squares(residuals, first, bounds=(0, np.inf), x_scale="jac")
    freedom = len(best.fun) - len(first)
    allowed = best.cost * (1 + stats.t.ppf(0.975, freedom) ** 2 / freedom)

    def excess(value):
        others = np.delete(best.x, k)
        held = least_squares(
            lambda p: residuals(np.insert(p, k, value)), others, bounds=(0, np.inf), x_scale="jac"
        )
        return held.cost - allowed

    return brentq(excess, best.x[k], far, xtol=1e-4)


def fitted_curve(formula, names, y):
    model = GraphEqRegressor(
        known=formula, constants=dict.fromkeys(names, (0, None)), noise="additive", random_state=0
    )
    return model.fit(pd.DataFrame({"x": X}), y)


@pytest.mark.parametrize("seed", [0, 2, 5, 7])
def test_an_outbreak_at_its_threshold_fixes_its_growth_and_leaves_its_recovery_open(seed):
    """As gamma grows at a fixed rate of growth, the infected of an SIR model tend to this squared secant."""
    cases = np.random.default_rng(seed).normal(7000 / np.cosh(0.28 * (DAYS - 16)) ** 2, 300)
    run = pd.DataFrame({"t": DAYS, "i": cases})
    model = MIORegressor(
        known={"s": "-beta*i*s", "i": "beta*i*s - gamma*i"},
        hidden=["s"],
        starts={"s": "s0"},
        constants=dict.fromkeys(["beta", "gamma", "s0"], (0, None)),
        noise="additive",
        random_state=0,
    ).fit(run)

    def residuals(constants):
        first_cases, first_growth, braking, duration = constants

        def rates(state, _):
            infected, growth = state
            return growth * infected, -1e-5 * braking * infected * (1 + duration * growth)

        return odeint(rates, [first_cases, first_growth], DAYS, rtol=1e-9)[:, 0] - cases

    first = [3.6, 0.56, 2.2, 0.01]
    growth_ends = [profile_end(residuals, first, 1, far) for far in (0.48, 0.75)]
    longest_duration = profile_end(residuals, first, 3, 1.5)
    for data in (None, run):
        growth, gamma = model.estimate("beta*s0 - gamma", "gamma", X=data).itertuples()
        assert [growth.lower, growth.upper] == pytest.approx(growth_ends, abs=0.01)
        assert gamma.lower == pytest.approx(1 / longest_duration, rel=0.05)
        assert gamma.upper == np.inf


@pytest.mark.parametrize("seed", [3, 4])
def test_a_saturating_curve_on_a_straight_line_has_a_fastest_rate_and_no_highest_plateau(seed):
    y = np.random.default_rng(seed).normal(2 * X, 0.6)
    plateau, rate = fitted_curve("A*(1 - exp(-k*x))", ["A", "k"], y).estimate("A", "k").itertuples()
    fastest = profile_end(lambda p: p[0] * X * exprel(-p[1] * X) - y, [2.0, 0.01], 1, 0.2)
    assert (rate.lower, plateau.upper) == (0, np.inf)
    assert rate.upper == pytest.approx(fastest, rel=0.11)


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_richards_curve_in_the_limit_of_gompertz_is_not_fitted_to_rounding_errors(seed):
    y = np.random.default_rng(seed).normal(10 * np.exp(-np.exp(-0.7 * (X - 4))), 0.25)
    model = fitted_curve("A*(1 + v*exp(-k*(x - m)))**(-1/v)", ["A", "v", "k", "m"], y)
    shape, rate = model.estimate("v", "k").itertuples()

    def residuals(constants):
        height, v, k, m = constants
        return height * np.exp(-np.log1p(v * np.exp(-k * (X - m))) / v) - y

    first = [10.0, 0.1, 0.7, 4.0]
    assert shape.value > 1e-8
    assert shape.lower < 1e-6
    assert shape.upper == pytest.approx(profile_end(residuals, first, 1, 2.0), rel=0.06)
    rate_ends = [profile_end(residuals, first, 2, far) for far in (0.5, 1.5)]
    assert [rate.lower, rate.upper] == pytest.approx(rate_ends, rel=0.03)


def test_an_exponent_takes_the_values_that_lie_beyond_the_plateau_of_another_constant():
    y = np.random.default_rng(0).normal(X**1.5, 0.8)
    exponent = fitted_curve("V*x**n/(K**n + x**n)", ["V", "K", "n"], y).estimate("n").iloc[0]
    highest = profile_end(lambda p: p[0] * X ** p[2] / (1 + p[1] * X ** p[2]) - y, [1.0, 1e-3, 1.5], 2, 2.5)
    assert exponent["upper"] == pytest.approx(highest, rel=0.03)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_step_has_no_steepest_hill_curve_although_its_powers_overflow(seed):
    doses = np.tile([0.1, 0.3, 1, 3, 10, 30, 100], 2)
    y = np.random.default_rng(seed).normal(100 * (doses > 5), 3)
    model = GraphEqRegressor(known="T*x**n/(E**n + x**n)", constants=["T", "E", "n"], random_state=0)
    steepness = model.fit(pd.DataFrame({"x": doses}), y).estimate("n").iloc[0]

    steepnesses = np.geomspace(1, 100, 300)
    shapes = 1 / (1 + (np.geomspace(3, 10, 200)[:, None, None] / doses) ** steepnesses[:, None])
    profile = (y @ y - (shapes @ y) ** 2 / (shapes**2).sum(axis=2)).min(axis=0)
    allowed = steepnesses[profile < profile.min() * (1 + stats.t.ppf(0.975, 11) ** 2 / 11)]
    assert steepness["lower"] == pytest.approx(allowed[0], rel=0.06)
    assert steepness["upper"] == np.inf
    assert model.verdict_ == "ambiguous"


def test_formulas_of_an_unlimited_constant_are_unlimited_too():
    y = np.random.default_rng(3).normal(5, 0.1, len(X))
    y[0] = 5.1
    slope, time = fitted_curve("A*(1 - exp(-k*x))", ["A", "k"], y).estimate("A*k", "1/(A*k)").itertuples()
    assert (slope.upper, time.lower) == (np.inf, 0)


@pytest.mark.parametrize("seed", range(4))
def test_the_tail_of_a_logistic_curve_is_not_fitted_by_terms_that_cancel(seed):
    """On a decay, the upper level runs off. Near 1e16, the steps of its rounding could follow the noise."""
    y = np.random.default_rng(seed).normal(100 * np.exp(-0.3 * X) + 30 * np.exp(-2 * X), 3)
    model = GraphEqRegressor(
        known="A + (B - A)/(1 + exp((m - x)/s))", constants=["A", "B", "m", "s"], random_state=0
    ).fit(pd.DataFrame({"x": X}), y)
    fine = model.predict(pd.DataFrame({"x": np.linspace(1, 10, 500)}))
    assert (np.diff(fine) < 0).all()
    assert (np.diff(fine, 2) > -1e-3).all()


def test_a_factor_whose_square_overflows_does_not_stop_the_profile_of_its_rate():
    years = 2000 + X
    y = np.random.default_rng(0).normal(10 * np.exp(-0.2 * X), 0.5)
    model = GraphEqRegressor(known="a*exp(-k*x)", constants=["a", "k"], noise="additive", random_state=0)
    rate = model.fit(pd.DataFrame({"x": years}), y).estimate("k").iloc[0]
    ends = [profile_end(lambda p: p[0] * np.exp(-p[1] * X) - y, [10.0, 0.2], 1, far) for far in (0.1, 0.3)]
    assert [rate["lower"], rate["upper"]] == pytest.approx(ends, rel=0.02)


def test_a_huge_factor_has_an_interval_on_both_sides_and_a_tiny_one_is_refused():
    model = GraphEqRegressor(known="a*exp(-k*x)", constants=["a", "k"], noise="additive", random_state=0)
    years = pd.DataFrame({"x": 2000 + X})
    y = np.random.default_rng(0).normal(10 * np.exp(-0.13 * X), 0.5)
    factor, rate = model.fit(years, y).estimate("a", "k").itertuples()
    # The logarithm of the factor is about 2000 times the rate.
    assert np.log([factor.lower, factor.upper]) == pytest.approx(
        [2000 * rate.lower, 2000 * rate.upper], rel=0.03
    )
    with pytest.raises(ValueError, match="Subtract an origin"):
        model.fit(years, np.exp(0.2 * X) + 0.01 * y)
