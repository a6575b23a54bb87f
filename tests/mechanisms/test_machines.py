"""Driven records that SciPy simulates. A model is judged by its free simulation of a new record."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.signal import lsim

import skodesr
from skodesr import MIORegressor


def linear_record(denominator, count=600, curve=lambda u: u, sensor=lambda x: x, seed=0):
    rng, t = np.random.default_rng(seed), np.arange(count) / 10
    u = np.repeat(rng.normal(size=count // 10), 10)
    x = lsim(([denominator[-1]], denominator), curve(u), t, interp=False)[1]
    return pd.DataFrame({"t": t, "u": u, "y": rng.normal(sensor(x), 0.01)})


def free_error(model, record):
    (simulated,) = model.predict([record.assign(y=record["y"].where(record.index < 30))])
    return np.sqrt(np.mean((simulated["y"] - record["y"]) ** 2))


def fit(record, **parameters):
    return MIORegressor(inputs={"u": "hold"}, proposals="search", random_state=0, **parameters).fit([record])


def test_the_order_and_the_poles_of_a_plant():
    denominator = np.polymul([1, 0.6, 9], [1, 0.8, 1.5])
    model = fit(linear_record(denominator))
    assert model.candidates_["name"][0] == "linear_plant of order 4"
    found = model.constants_.set_index("name")["value"][["a3", "a2", "a1", "a0"]]
    np.testing.assert_allclose(found, denominator[1:], rtol=0.02)


def test_a_dead_zone_beats_the_waves_that_could_imitate_it():
    def record(seed):
        return linear_record([1, 1], curve=lambda u: u - np.clip(u, -0.4, 0.4), seed=seed)

    model = fit(record(0))
    assert model.candidates_["name"][0] == "linear_plant of order 1 + dead_zone"
    assert free_error(model, record(1)) < 0.012


def test_a_dead_time_is_no_higher_order():
    model = fit(linear_record([1, 0.8, 4], curve=lambda u: np.r_[np.full(6, u[0]), u[:-6]]))
    assert model.candidates_["name"][0] == "linear_plant of order 2 + dead_time"
    assert model.constants_.set_index("name")["value"]["lag"] == pytest.approx(0.6, rel=0.01)


def servo_positions(constants, forces):
    """The closed form of y'' = b*u - a*y' - F*sign(y'), with each force held for 0.1. It may stop, and then stick."""
    b, a, F, y, v = constants
    positions = []
    for u in forces:
        positions.append(y)
        left = 0.1
        while left > 0 and (v or abs(b * u) > F):
            direction = np.sign(v or u)
            final = (b * u - F * direction) / a
            until_stop = np.log(1 - v / final) / a if final * direction < 0 else np.inf
            span = min(left, until_stop)
            y += final * span - (v - final) * np.expm1(-a * span) / a
            v = 0.0 if span == until_stop else final + (v - final) * np.exp(-a * span)
            left -= span
    return np.array(positions)


SERVO = {"known": "b*u - a*y_dot - F*sign(y_dot)", "order": 2, "constants": ["b", "a", "F"]}


@pytest.mark.parametrize("parameters", [SERVO, {}], ids=["given", "searched"])
def test_a_servo_that_sticks_has_the_numbers_of_its_closed_form(parameters):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, 30), 10)
    y = rng.normal(servo_positions([4, 2, 1, 0, 0.3], u), 0.01)
    exact = least_squares(lambda p: servo_positions(p, u) - y, [4, 2, 1, 0, 0.3])
    errors = np.sqrt(np.diag(np.linalg.inv(exact.jac.T @ exact.jac)) * 2 * exact.cost / 295)
    record = pd.DataFrame({"t": np.arange(300) / 10, "u": u, "y": y})
    model = fit(record, **parameters)
    np.testing.assert_allclose(model.constants_["value"], exact.x[:3], rtol=2e-4)
    np.testing.assert_allclose(model.constants_["std_error"], errors[:3], rtol=0.02)
    simulated = model.simulate([0, 0.3], record["t"], record[["t", "u"]])["y"]
    np.testing.assert_allclose(simulated, servo_positions([*model.constants_["value"], 0, 0.3], u), atol=3e-5)
    assert np.isfinite(model.predict([record])[0]["y"]).all()


def test_two_tanks():
    def record(seed):
        rng, t = np.random.default_rng(seed), np.arange(600.0)
        u = np.repeat(rng.uniform(0.1, 1.5, 15), 40)

        def rates(time, x):
            upper, lower = np.sqrt(np.maximum(x, 0))
            return [0.2 * u[min(int(time), 599)] - 0.1 * upper, 0.07 * (upper - lower)]

        lower = solve_ivp(rates, (0, 599), [1, 1], t_eval=t, max_step=0.25, rtol=1e-7).y[1]
        return pd.DataFrame({"t": t, "u": u, "y": rng.normal(lower, 0.01)})

    model = fit(record(0))
    assert model.candidates_["name"][0] == "tank_cascade of order 2"
    assert free_error(model, record(1)) < 0.015


def test_a_long_record_gives_the_same_plant_more_precisely():
    short, long = (fit(linear_record([1, 0.8, 4], count)) for count in (600, 9600))
    assert short.candidates_["name"][0] == long.candidates_["name"][0] == "linear_plant of order 2"
    errors = long.constants_["std_error"]
    assert (3 * errors < short.constants_["std_error"]).all()
    assert (abs(long.constants_["value"] - [4, 0.8, 4]) < 4 * errors).all()


@pytest.fixture(scope="module")
def clipped():
    record = linear_record([1, 0.8, 4], sensor=lambda x: np.minimum(x, 0.8))
    return fit(record), record


def test_a_curve_at_the_output_is_simulated_banded_and_stored(clipped, tmp_path):
    model, record = clipped
    skodesr.save(model, tmp_path / "model.json")
    loaded = skodesr.load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    t = np.linspace(0, 20, 41)
    expected = np.minimum(lsim(([4], [1, 0.8, 4]), np.full(41, 0.7), t)[1], 0.8)
    np.testing.assert_allclose(loaded.simulate({"x": 0, "v": 0}, t, {"u": 0.7})["y"], expected, atol=0.01)
    lower, upper = loaded.bands({"y": 0, "v": 0}, t, {"u": 0.7}, level=0.999, noise=True)
    assert ((lower["y"] < expected) & (expected < upper["y"])).all()
    assert free_error(loaded, record) < 0.012


def test_the_user_can_rule_the_hidden_states_out():
    assert fit(linear_record([1, 3, 2]), effort=0.2, hidden=0).state_names_ == ["y"]
