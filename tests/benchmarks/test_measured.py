import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import measured, run
from benchmarks.peers import textbook
from benchmarks.peers.courses import Course, OnCourses
from benchmarks.peers.sindy import SINDy
from benchmarks.peers.textbook import TextbookCurve, TextbookSystem
from benchmarks.problems import as_in_odeformer, observe
from skodesr._model.catalogue.entries import entries

T = np.linspace(0, 10, 21)
WOBBLE = 0.002 * (-1) ** np.arange(len(T))
ENTRY = {"target": "y", "main": "x", "error": "plain", "anchor": {"error": 0.002, "noise": 0.001}}


@pytest.fixture(autouse=True)
def short_catalogue(monkeypatch):
    names = ["line", "exponential_decay", "michaelis_menten", "first_order", "second_order", "two_pools"]
    monkeypatch.setattr(textbook, "entries", lambda: {name: entries()[name] for name in names})


@pytest.fixture
def folder(tmp_path):
    pd.DataFrame({"x": T, "y": 3 * T / (2 + T) + WOBBLE}).to_csv(tmp_path / "enzyme.csv", index=False)
    (tmp_path / "index.json").write_text(json.dumps({"enzyme": ENTRY}))
    return tmp_path


def test_a_folder_is_a_suite(folder, capsys):
    run.main(["--suite", str(folder), "--methods", "scipy-aic", "--out", str(folder / "out"), "--jobs", "1"])
    (row,) = pd.read_csv(folder / "out" / "results.csv").to_dict("records")
    assert row["ratio"] == pytest.approx(1, abs=0.2)
    assert row["as_good"]
    assert f"{row['ratio']:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"target": "y"}, "lacks"), (ENTRY | {"main": "dose"}, "no column 'dose'"), (3, "must map")],
)
def test_a_bad_index_is_refused(folder, entry, message):
    (folder / "index.json").write_text(json.dumps({"enzyme": entry}))
    with pytest.raises(ValueError, match=message):
        measured.load(folder)


def test_a_group_is_never_held_out_whole():
    frame = pd.DataFrame({"x": [1, 2, 3, 4, 5, 5], "g": list("aaaaab")})
    assert measured.held_out_rows({"main": "x", "group": "g"}, frame).tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(("split", "counts"), [("tail", ([17] * 4, [17] * 4)), ("runs", ([21] * 3, [10]))])
def test_no_held_out_value_reaches_the_method(split, counts):
    seen = []

    class Spy(TextbookSystem):
        def fit(self, X):
            seen.append([one["y"].count() for one in X])

        def predict(self, X):
            self.fit(X)
            return [one.assign(y=np.nan) for one in X]

    csv = pd.concat(pd.DataFrame({"time": T, "run": k, "y": T + k}) for k in range(4)).to_csv(index=False)
    assert measured.judged(Spy(), measured.example("courses") | {"csv": csv, "split": split})["ratio"] == 10
    assert tuple(seen) == counts


def test_the_textbook_gives_groups_their_own_constants():
    X = pd.DataFrame({"x": np.tile(T, 2), "g": np.repeat(["a", "b"], len(T))})
    y = np.append(3 * np.exp(-0.5 * T), 2 * np.exp(-0.2 * T))
    np.testing.assert_allclose(TextbookCurve("g").fit(X, y + np.tile(WOBBLE, 2)).predict(X), y, atol=0.003)


def test_doses_and_held_inputs_have_their_closed_forms():
    frame = pd.DataFrame({"time": T, "y": np.nan, "dose": 2.0 * (T == 1), "feed": 1.0 * (T >= 5)})
    course = Course.of(frame, ["y"], {"dose": "dose", "feed": "hold"})
    expected = 2 * np.exp(1 - T) * (T > 1) - np.expm1(5 - T) * (T > 5)
    np.testing.assert_allclose(
        course.solution(lambda x, u: u.sum() - x, np.zeros(1))[:, 0], expected, atol=1e-5
    )


@pytest.mark.parametrize("model", [TextbookSystem(), OnCourses(SINDy(0.05))])
def test_a_course_is_forecast_in_any_units(model):
    y = 1000 * np.exp(-0.3 * T)
    frame = pd.DataFrame({"time": 60 * T, "y": y * (1 + WOBBLE)})
    (path,) = model.fit([frame[:17]]).predict([frame.assign(y=frame["y"].where(T < 8))])
    np.testing.assert_allclose(path["y"], y, rtol=0.05)


def test_odeformers_protocol():
    problem = {"name": "a", "rhs": ["-x0"], "times": [0, 10, 150], "train": [[1], [3]], "test": [2]}
    changed = as_in_odeformer(problem)
    runs = [observe(changed, 1, 0.0, 0.5, seed)[0] for seed in range(8)]
    assert {len(t) for t, _ in runs} == {256}
    assert {t[0] == 0 for t, _ in runs} == {True, False}
    tests = [as_in_odeformer(problem | {"name": str(k)})["test"] for k in range(400)]
    assert (np.mean(tests), np.std(tests)) == pytest.approx((0, 1), abs=0.15)
