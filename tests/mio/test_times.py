"""Times mean the same in a fit, a prediction and a simulation, however they come."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skodesr import MIORegressor

HOURS = np.arange(6, 54, 2.0)
A = 10 * np.exp(-0.05 * (HOURS - 6))
DURATIONS = pd.to_timedelta(HOURS, "h")
DATES = pd.Timestamp("2024-01-01") + DURATIONS


def decay(**options):
    return MIORegressor(known="-k*A", constants=["k"], **options)


def frame(times, name="time"):
    return pd.DataFrame({name: times, "A": A})


@pytest.mark.parametrize(
    ("run", "options", "rate"),
    [
        (frame(HOURS), {"dt": 2}, 0.05),
        (frame(HOURS).drop(columns="time"), {"dt": 2}, 0.05),
        ((range(6, 54, 2), pd.Series(A, name="A")), {}, 0.05),
        (frame(DURATIONS), {}, 1.2),
        (frame(DATES), {}, 1.2),
        (frame(pd.Series(DATES.to_pydatetime(), dtype=object)), {}, 1.2),
        (frame(DATES.tz_localize("Asia/Tokyo")), {}, 1.2),
        (pd.DataFrame({"A": A}, DATES.to_period("h")), {}, 1.2),
        (pl.DataFrame({"hour": HOURS, "A": A}), {"time": "hour"}, 0.05),
        (pl.DataFrame({"time": DATES.to_numpy(), "A": A}), {}, 1.2),
        ((pl.Series(DURATIONS.to_numpy()), pl.DataFrame({"A": A})), {}, 1.2),
    ],
)
def test_every_container_gives_the_same_rate(run, options, rate):
    model = decay(**options).fit(run)
    assert model.constants_["value"][0] == pytest.approx(rate, rel=1e-5)
    predicted = model.predict(run)
    assert type(predicted) is type(run)
    values = predicted[1] if isinstance(run, tuple) else predicted["A"]
    np.testing.assert_allclose(np.ravel(values), A, rtol=1e-4)


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (pd.DataFrame({"A": A}).rename_axis("sample"), {"dt": 2}, "'sample' whose step is not dt=2"),
        (frame(HOURS).to_numpy(), {"time": "time"}, "an array has no names"),
        ([frame(HOURS), frame(DATES)], {}, "one has dates, and the other numbers"),
        ([frame(HOURS, name).set_index(name) for name in ("hour", "minute")], {}, "'minute', where 'hour'"),
    ],
)
def test_times_that_disagree_within_a_fit(runs, options, message):
    with pytest.raises(ValueError, match=message):
        decay(**options).fit(runs)


@pytest.mark.parametrize(
    ("fitted", "asked", "message"),
    [
        (frame(HOURS), frame(DATES), "are dates, but those of the fit were numbers"),
        (frame(HOURS), frame(DURATIONS), "are durations, but"),
        (frame(HOURS), A[:, None], "are row numbers, but"),
        (frame(DATES), frame(HOURS), "are numbers, but those of the fit were dates"),
        (frame(HOURS, "hour").set_index("hour"), frame(60 * HOURS, "minute").set_index("minute"), "'minute'"),
    ],
)
def test_times_that_disagree_with_the_fit(fitted, asked, message):
    model = pickle.loads(pickle.dumps(decay().fit(fitted)))
    for use in (model.predict, model.score):
        with pytest.raises(ValueError, match=message):
            use(asked)


def test_a_duration_is_not_shifted():
    run = pd.DataFrame({"time": DURATIONS, "A": 3 * (HOURS / 24) ** 2})
    model = MIORegressor(known="k*t", constants=["k"], autonomous=False).fit(run)
    assert model.constants_["value"][0] == pytest.approx(6, rel=1e-5)
    np.testing.assert_allclose(model.simulate([run["A"][0]], run["time"])["A"], run["A"], rtol=1e-5)


@pytest.fixture(scope="module")
def dosed():
    run = frame(DURATIONS).assign(dose=np.where(HOURS == 6, 10, np.nan))
    return MIORegressor(known="dose - k*A", constants=["k"], inputs={"dose": "dose"}, starts={"A": 0}).fit(
        run
    )


DAYS = np.array([0, 0.5, 1.5, 2.5, 3.5])
FIRST = pd.Timestamp("2025-06-01")


@pytest.mark.parametrize(
    ("t", "inputs"),
    [
        (DAYS, {"dose": pd.Series(5, [1.0, 3.0])}),
        (DAYS, {"dose": pd.Series(5, range(1, 4, 2))}),
        (DAYS, {"dose": pd.Series(5, pd.to_timedelta([24, 72], "h"))}),
        (DAYS, pd.DataFrame({"Time": [1, 3], "dose": 5})),
        (DAYS, pl.DataFrame({"time": [1, 3], "dose": [5, 5]})),
        (DAYS, pd.DataFrame({"dose": [0, 5, 5]}, FIRST + pd.to_timedelta([0, 1, 3], "D"))),
        (pd.to_timedelta(DAYS, "D"), {"dose": pd.Series(5, pd.to_timedelta([24, 72], "h"))}),
        (FIRST + pd.to_timedelta(DAYS, "D"), {"dose": pd.Series(5, FIRST + pd.to_timedelta([1, 3], "D"))}),
    ],
)
def test_doses_are_given_at_their_times(dosed, t, inputs):
    forecast = dosed.simulate([0], t, inputs)
    expected = sum(5 * np.exp(-1.2 * (DAYS - given)) * (given < DAYS) for given in (1, 3))
    np.testing.assert_allclose(forecast["A"], expected, rtol=1e-4)
    assert forecast.index.tolist() == list(t)


def test_a_simulation_refuses_times_without_an_origin_or_a_unit(dosed):
    with pytest.raises(ValueError, match="which of them is day 0"):
        dosed.simulate([0], DAYS, {"dose": pd.Series(5, [FIRST])})
    with pytest.raises(ValueError, match="times of t are durations, but"):
        decay().fit(frame(HOURS)).simulate([1], DURATIONS)
