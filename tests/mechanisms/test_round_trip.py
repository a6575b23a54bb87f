"""Our own SBML reads back as the model that was fitted, and another simulator agrees with it."""

import pickle
import subprocess
import sys

import libsbml
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import skodesr
from skodesr import MIORegressor

ODD = "µ <mg/L> & 'x'"


def noisy(values, seed=0):
    return values * np.random.default_rng(seed).normal(1, 0.01, np.shape(values))


def read_back(model, folder):
    text = model.export("sbml")
    document = libsbml.readSBMLFromString(text)
    document.checkConsistency()
    assert document.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0
    (folder / "m.xml").write_text(text, encoding="utf-8")
    return skodesr.read_sbml(folder / "m.xml").set_params(random_state=0)


def assert_same_constants(copy, model, rtol=1e-3):
    found, expected = (one.constants_.set_index("name")["value"].sort_index() for one in (copy, model))
    pd.testing.assert_series_equal(found, expected, rtol=rtol)


def by_roadrunner(model, duration, ids):
    """In a process of its own, since its LLVM and Numba's may clash."""
    code = "import sys, roadrunner\n"
    code += f"print(*roadrunner.RoadRunner(sys.stdin.read()).simulate(0, {duration}, 2, {ids})[1])"
    done = subprocess.run(
        [sys.executable, "-c", code], input=model.export("sbml"), capture_output=True, text=True, check=True
    )
    return np.array(done.stdout.split(), float)


@pytest.fixture(scope="module")
def growth():
    """Its names clash with those of SBML's formulas and of the export, and its runs start apart."""

    def rates(_, x, feed):
        uptake = 1.5 * x[0] / (1 + x[0])
        return [feed - uptake, 0.5 * uptake - (0.4 * x[1] if feed <= 0.2 else 0)]

    runs = []
    t = np.linspace(0, 4, 15)
    for seed, (first, feed) in enumerate([(3, 0.2), (6, 0.5)]):
        x = noisy(solve_ivp(rates, (0, 4), [first, 1], t_eval=t, args=(feed,), rtol=1e-9).y, seed)
        runs.append(pd.DataFrame({"hours": t, ODD: x[0], "total": x[0] + x[1], "vessel": feed, "sd": 0.03}))
        t = t[:-2]
    model = MIORegressor(
        known={ODD: "vessel - uptake", "Pi": "uptake/2 - `death rate`*Pi"},
        define={"uptake": f"pi*`{ODD}`/(model + `{ODD}`)", "death rate": "where(vessel <= 0.2, time, 0)"},
        constants={"pi": (0, 1, 9), "model": (0, 1, None), "time": 0.3},
        observe={"total": f"`{ODD}` + Pi"},
        starts={"Pi": 1},
        inputs={"vessel": "hold"},
        sigma={ODD: "sd", "total": 0.04},
        time="hours",
        random_state=0,
    )
    return model.fit(runs), runs


def test_ids_are_the_names_wherever_they_can_be(growth):
    document = libsbml.readSBMLFromString(growth[0].export("sbml"))
    model = document.getModel()
    assert [one.getId() for one in model.getListOfSpecies()] == ["mg_L_x", "Pi"]
    assigned = {rule.getVariable() for rule in model.getListOfRules() if rule.isAssignment()}
    assert assigned == {"total", "uptake", "death_rate"}
    assert {one.getId() for one in model.getListOfParameters()} - assigned == {
        "vessel",
        "pi_",
        "model",
        "time_",
    }


def test_the_copy_takes_the_same_runs(growth, tmp_path):
    model, runs = growth
    copy = read_back(model, tmp_path)
    assert copy.inputs == {"vessel": "hold"}
    assert copy.starts == {"Pi": 1}
    assert {"uptake", "death rate", "total"} <= copy.define.keys()
    assert copy.constants["pi"] == (0, pytest.approx(model.constants_["value"][0]), 9)

    copy.fit(runs)
    assert_same_constants(copy, model)
    question = ({ODD: 2}, [0, 1, 3], {"vessel": 0.2})
    pd.testing.assert_frame_equal(copy.simulate(*question), model.simulate(*question), rtol=1e-3)
    assert pickle.loads(pickle.dumps(copy)).export("sbml") == copy.export("sbml")


def test_roadrunner_agrees_on_a_threshold(growth):
    model, _ = growth
    expected = model.simulate({ODD: model.runs_[ODD][0]}, [0, 3], {"vessel": 0.2}).iloc[1]
    np.testing.assert_allclose(by_roadrunner(model, 3, ["mg_L_x", "total", "Pi"]), expected, rtol=1e-4)


def test_a_rest_and_a_formula_of_the_noise(tmp_path):
    t = np.linspace(0, 4, 25)
    x = noisy(6 - 4 * np.exp(-0.5 * t))
    data = pd.DataFrame({"t": [0, *t], "x": [np.nan, *x], "u": [1, *[3] * 25]})
    constants = {"k": (0, 1, 5), "s": (0, 0.02, 1)}
    model = MIORegressor(
        known="u - k*x", constants=constants, inputs=["u"], starts="steady", sigma="s*x"
    ).fit(data)
    assert "These states begin at rest" in model.export("sbml")
    assert by_roadrunner(model, 4, ["x"]) == pytest.approx([model.predict(data)["x"].iloc[-1]], rel=1e-4)

    copy = read_back(model, tmp_path)
    assert copy.starts == {"x": "steady"}
    assert_same_constants(copy.fit(data), model)
    assert copy.candidates_["log_likelihood"][0] == pytest.approx(model.candidates_["log_likelihood"][0])


def test_order_2_on_another_clock_comes_back_at_order_1(tmp_path):
    t = np.linspace(10, 16, 40)
    x = solve_ivp(lambda t, x: [x[1], 0.1 * t - 2 * x[0]], (10, 16), [1.5, 0.3], t_eval=t, rtol=1e-9).y[0]
    data = pd.DataFrame({"t": t, "x": x + np.random.default_rng(0).normal(0, 0.005, 40)})
    model = MIORegressor(known="a*t - k*x", constants=["a", "k"], order=2, autonomous=False, random_state=0)
    copy = read_back(model.fit(data), tmp_path).fit(data)
    assert (copy.order, copy.state_names_) == (1, ["x", "x_dot"])
    assert_same_constants(copy, model)
    question = ([1, 0], [12, 14])
    pd.testing.assert_frame_equal(copy.simulate(*question), model.simulate(*question), rtol=1e-2)


@pytest.mark.parametrize("lag", ["tlag", 1.5])
def test_a_lag_comes_back(lag, tmp_path):
    t = np.linspace(0, 20, 41)
    x = noisy(4 * -np.expm1(-0.5 * (t - 5.5).clip(0)) + 1)
    data = pd.DataFrame({"t": t, "x": x, "u": 1.0 * (t >= 4)})
    constants = {"k": 0.5} | ({"tlag": 1.4} if lag == "tlag" else {})
    model = MIORegressor(known="2*u - k*(x - 1)", constants=constants, inputs={"u": "hold"}, lags={"u": lag})
    copy = read_back(model.fit(data), tmp_path)
    assert copy.lags == {"u": lag}
    assert_same_constants(copy.fit(data), model)


def test_a_discovered_model_comes_back(tmp_path):
    t = np.linspace(0, 5, 30)
    runs = [(t, noisy(first * np.exp(-0.5 * t), first)) for first in (1, 3)]
    model = MIORegressor(proposals="search", standard=None, hidden=0, per_run=[], effort=0.1, random_state=0)
    copy = read_back(model.fit(runs), tmp_path).fit(runs)
    pd.testing.assert_frame_equal(copy.simulate([2], t), model.simulate([2], t), rtol=1e-2)


@pytest.mark.parametrize(
    ("old", "new"), [('"inputs"', '"unknown"'), ('"hold"', "3"), ('"time": ', '"weights": ')]
)
def test_a_damaged_annotation_is_refused(growth, tmp_path, old, new):
    escaped = [part.replace('"', "&quot;") for part in (old, new)]
    (tmp_path / "m.xml").write_text(growth[0].export("sbml").replace(*escaped), encoding="utf-8")
    with pytest.raises(ValueError, match="annotation is damaged"):
        skodesr.read_sbml(tmp_path / "m.xml")
