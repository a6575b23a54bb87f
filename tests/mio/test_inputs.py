"""Every form of input gives the same model, or an error that names the run and the cause."""

import numpy as np
import pandas as pd
import pytest
import sympy

from skodesr import MIORegressor

T = np.arange(20) * 0.25
RUNS = [np.exp(-np.outer(T, [0.5, 1.5])) * start for start in ([2, 1], [3, 5])]


def fit(X, **parameters):
    return MIORegressor(proposals="search", effort=0.05, **parameters).fit(X)


def rates(model):
    return [
        float(e.coeff(sympy.Symbol(name)))
        for e, name in zip(model.equations_, model.state_names_, strict=True)
    ]


def frame(x=RUNS[0], time="t", t=T, names=("a", "b")):
    return pd.DataFrame({time: t, **dict(zip(names, x.T, strict=True))})


FORMS = {
    "pairs": ([(T, x) for x in RUNS], {}),
    "pairs of lists": ([(T.tolist(), x.tolist()) for x in RUNS], {}),
    "pairs with frames": ([(T, frame(x).drop(columns="t")) for x in RUNS], {}),
    "flat pairs": ([(T, x[:, 0]) for x in RUNS], {}),
    "unequal grids": ([(T, RUNS[0]), (T[3::2], RUNS[1][3::2])], {}),
    "one pair": ((T, RUNS[0]), {}),
    "one flat pair": ((T, RUNS[0][:, 0]), {}),
    "one frame": (frame(), {}),
    "frames": ([frame(x, "TIME") for x in RUNS], {}),
    "named time": ([frame(x, "Year") for x in RUNS], {"time": "Year"}),
    "named index": ([frame(x, "Year").set_index("Year") for x in RUNS], {}),
    "reordered columns": ([frame(), frame(RUNS[1])[["b", "t", "a"]]], {}),
    "shuffled rows": (frame().sample(frac=1, random_state=0), {}),
    "falling time": (frame()[::-1], {}),
    "replicates": (frame().loc[np.repeat(np.arange(20), 2)], {}),
    "dates": (frame(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(T, "D")), {}),
    "series": ([frame(x).set_index("t")["a"] for x in RUNS], {}),
    "3-D array": (np.array(RUNS), {"dt": 0.25}),
    "2-D arrays": (RUNS, {"dt": 0.25}),
    "2-D array": (RUNS[0], {"dt": 0.25}),
    "frame with dt": (frame().drop(columns="t"), {"dt": 0.25}),
}


def assert_alike(predicted, given):
    if isinstance(given, pd.DataFrame):
        pd.testing.assert_frame_equal(predicted, given, atol=1e-4)
    elif isinstance(given, pd.Series):
        pd.testing.assert_series_equal(predicted, given, atol=1e-4)
    elif (
        isinstance(given, list | tuple)
        and not np.isscalar(given[0])
        and not isinstance(predicted, np.ndarray)
    ):
        assert type(predicted) is type(given)
        for ours, theirs in zip(predicted, given, strict=True):
            assert_alike(ours, theirs)
    else:
        np.testing.assert_allclose(predicted, np.array(given), atol=1e-4, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    X, parameters = FORMS[form]
    model = fit(X, **parameters)
    assert rates(model) == pytest.approx([-0.5, -1.5][: model.n_features_in_], rel=1e-3)
    assert_alike(model.predict(X), X)


def test_without_times_rates_are_per_sample():
    with pytest.warns(UserWarning, match="per sample"):
        assert rates(fit(RUNS)) == pytest.approx([-0.125, -0.375], rel=1e-3)


@pytest.mark.parametrize(
    "names", [("I", "E"), ("lambda", "gamma"), ("größe (µm)", "__import__('os')"), ("x1", "x0")]
)
def test_names_never_change_the_fit(names):
    data = frame(names=names)
    before = data.copy()
    model = fit(data)
    assert model.state_names_ == list(model.feature_names_in_) == list(names)
    assert rates(model) == rates(fit(frame()))
    model.predict(data)
    pd.testing.assert_frame_equal(data, before)


def changed(row, column, value):
    data = frame().astype(object) if isinstance(value, str) else frame()
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (changed(3, "b", np.inf), "Run 1: column 'b' is infinite .* row 3"),
        (changed(3, "b", "1,5"), "Run 1: column 'b' holds '1,5' in row 3"),
        (changed(4, "t", np.nan), "Run 1: time is blank or infinite in row 4"),
        (frame(t=np.full(20, 2.0)), "Run 1: time is constant"),
        (pd.concat([frame(), frame()]), "Run 1: time starts again in row 20"),
        (frame(names=("a", "c")), r"Run 1 has the states \['a', 'c'\]"),
        (frame(time="Year"), "Run 1: none of the columns .* time="),
        (frame().assign(Time=T), "Run 1: each of the columns .* could be time"),
        (frame().set_axis(["t", "a", "a"], axis=1), "Run 1: .* more than once"),
        (frame().assign(b=1j), "Run 1: column 'b' holds complex"),
        (frame(t=pd.date_range("2020", periods=20)), "Run 1 and run 0 differ in their times"),
        ((T, RUNS[0].T), "Run 1: t has 20 times, .* Transpose"),
        ((T, RUNS[0][:, 0]), "Run 1 has 1 states, but run 0 has 2"),
        ((T, np.ones((20, 2, 2))), "Run 1: the states have 3 axes"),
    ],
)
def test_a_bad_run_is_named(second, message):
    with pytest.raises(ValueError, match=message):
        fit([frame(), second])


@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        ([], {}, "no trajectory"),
        (frame()[:3], {}, "Too few points: state 'a' needs 4 .* Run 0, the fullest, has 3"),
        (frame().assign(b=np.nan), {}, "Too few points: state 'b'"),
        (np.ones((30, 13)), {"dt": 1}, "13 states, and the limit is 12"),
        (frame(), {"time": "age"}, "time='age' is not among"),
        (frame(), {"dt": 0}, "dt must be a finite number above 0"),
        (frame(), {"operators": ["cosh"]}, r"Unknown operators \['cosh'\]"),
        (frame(), {"parsimony": np.nan}, "parsimony must be"),
        (frame(), {"beam_size": 2.5}, "beam_size must be a whole number"),
    ],
)
def test_other_mistakes(X, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **parameters)


def test_a_refused_fit_leaves_the_model_whole():
    model = fit(frame())
    before = model.summary()
    with pytest.raises(ValueError, match="Too few"):
        model.fit(frame(names=("c", "d"))[:2])
    assert model.summary() == before
    assert list(model.feature_names_in_) == ["a", "b"]


@pytest.mark.parametrize("kind", ["dose", "hold", "linear"])
def test_an_input_after_the_last_measurement_changes_nothing(kind):
    t = np.array([0, 0.5, 1, 2, 4, 6, 8, 11.5])
    x = 5 * np.exp(-0.2 * t) * np.random.default_rng(0).normal(1, 0.02, len(t))
    run = pd.DataFrame({"t": t, "x": x, "u": 100.0 * (t == 0) if kind == "dose" else np.exp(-t)})
    longer = pd.concat([run, pd.DataFrame({"t": 11.5 + 24 * np.arange(5), "u": 500.0})], ignore_index=True)
    settings = {"inputs": {"u": kind}, "proposals": "search", "effort": 0.1, "random_state": 0}
    first, second = (MIORegressor(**settings).fit(data) for data in (run, longer))
    pd.testing.assert_frame_equal(first.candidates_, second.candidates_)
    pd.testing.assert_frame_equal(first.constants_, second.constants_)
    assert second.predict(longer)["x"].count() == len(longer)


def test_a_measurement_follows_both_of_two_equal_doses():
    t = np.array([0, 0, 1, 2, 4, 8.0])
    run = pd.DataFrame({"t": t, "dose": 50.0 * (t == 0), "x": [np.nan, *(5 * np.exp(-0.2 * t[1:]))]})
    model = MIORegressor(known="dose/V - k*x", constants=["k", "V"], inputs={"dose": "dose"}, starts={"x": 0})
    assert model.fit(run).constants_["value"].tolist() == pytest.approx([0.2, 20], rel=1e-3)


@pytest.mark.parametrize("temperature", [300.0, 300.0 + T], ids=["constant", "rising"])
def test_a_declared_input_is_no_candidate_for_time(temperature):
    run = frame().assign(T=temperature)
    model = MIORegressor(known={"a": "-k*a", "b": "-3*k*b"}, constants=["k"], inputs=["T"]).fit([run])
    assert model.constants_["value"].item() == pytest.approx(0.5, rel=1e-4)
    pd.testing.assert_frame_equal(model.predict(run), run, atol=1e-3)
