"""Hidden states, constants that differ by run, and doses."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.model_selection import GridSearchCV

import skodesr
from skodesr import MIORegressor
from skodesr.cli import main
from tests.support import ORAL, assert_same_terms, observe, oral_study


def fit(runs, **parameters):
    return MIORegressor(random_state=0, proposals="search", **parameters).fit(runs)


def values(model):
    return model.constants_.set_index("name")


def growing(rates, capacities, noise=0.02, seed=0):
    rng, t = np.random.default_rng(seed), np.linspace(0, 10, 14)
    curves = [
        K / (1 + (K / rng.uniform(3, 8) - 1) * np.exp(-r * t)) for r, K in zip(rates, capacities, strict=True)
    ]
    return [pd.DataFrame({"t": t, "N": x * rng.normal(1, noise, len(t))}) for x in curves]


@pytest.fixture(scope="module")
def study():
    return oral_study(12)


@pytest.fixture(scope="module")
def oral(study):
    return fit(study[0], **ORAL)


def test_typical_values_spreads_and_own_constants(oral, study):
    table, own = values(oral), study[1]
    np.testing.assert_allclose(table["value"][["ka", "V"]], np.exp(np.log(own).mean()), rtol=0.05)
    assert table["value"]["ke"] == pytest.approx(0.1, rel=0.03)
    np.testing.assert_allclose(table["spread"][["ka", "V"]], own.std(), rtol=0.3)
    assert table["spread"]["ke"] == 0
    np.testing.assert_allclose(oral.runs_[["ka", "V"]], own, rtol=0.15)
    assert oral.state_names_ == ["conc", "gut"]


def test_a_new_subject_is_forecast_from_its_first_values(oral):
    (run,), _ = oral_study(1, seed=5)
    early = run.assign(conc=run["conc"].where(run["t"] < 4))
    np.testing.assert_allclose(oral.predict(early)["conc"][1:], run["conc"][1:], rtol=0.15)


def test_repeated_doses_add_up(oral):
    t, constants = np.array([0.0, 6, 18]), {"ka": 1.0, "ke": 0.1, "V": 30.0}
    forecast = oral.simulate({}, t, {"amount": pd.Series([100, 100], [0.0, 12.0])}, constants=constants)
    single = 100 / 30 / 0.9 * (np.exp(-0.1 * t) - np.exp(-t))
    np.testing.assert_allclose(forecast["conc"], [0, single[1], single[2] + single[1]], atol=1e-5)


def test_a_band_for_a_new_subject_covers_new_subjects(oral):
    runs = oral_study(40, seed=3)[0]
    lower, upper = (
        b["conc"].to_numpy()[1:] for b in oral.bands({}, runs[0]["t"], {"amount": 300}, noise=True)
    )
    measured = np.array([run["conc"][1:] for run in runs])
    assert 0.8 < np.mean((lower < measured) & (measured < upper)) <= 0.995


def test_it_is_stored_whole(oral, study, tmp_path):
    skodesr.save(oral, tmp_path / "model.json")
    for loaded in (skodesr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(oral))):
        assert (loaded.summary(), loaded.score(study[0][:2])) == (oral.summary(), oral.score(study[0][:2]))
        pd.testing.assert_frame_equal(loaded.runs_, oral.runs_)


def test_a_grid_search_prefers_constants_by_run(study):
    search = GridSearchCV(
        MIORegressor(random_state=0, **ORAL), {"per_run": [None, ["ka", "V"]]}, cv=2, refit=False
    )
    assert search.fit(study[0][:6]).best_params_ == {"per_run": ["ka", "V"]}


def test_absorption_is_discovered(study):
    model = fit(study[0], inputs={"amount": "dose"}, hidden="auto", per_run="auto")
    assert model.state_names_ == ["conc", "h0"]
    conc, h0 = sympy.symbols("conc h0")
    assert float(model.equations_[0].diff(conc)) == pytest.approx(-0.1, rel=0.1)
    assert float(model.equations_[1].diff(h0)) == pytest.approx(-1.2, rel=0.25)
    assert "h0 is its gut" in model.summary()


def test_the_constant_that_differs_is_found():
    runs = growing([0.9] * 8, 100 * np.exp(0.25 * np.random.default_rng(1).standard_normal(8)))
    model = fit(runs, known="r*N*(1 - N/K)", constants=["r", "K"], per_run="auto")
    assert list(values(model)["spread"] > 0) == [False, True]
    assert "per_run" in fit(runs, known="r*N*(1 - N/K)", constants=["r", "K"]).summary()


def test_a_column_is_preferred_to_a_free_constant():
    sizes = np.linspace(1, 3, 8)
    runs = [run.assign(area=size) for run, size in zip(growing([0.9] * 8, 50 * sizes), sizes, strict=True)]
    model = fit(runs, known="r*N*(1 - N/K)", constants=["r", "K"], per_run="auto", inputs=["area"])
    assert not model.constants_["spread"].any()
    assert "area" in str(model.equations_[0])


def test_nothing_is_invented():
    equations = ["-0.5*x0", "0.5*x0 - 0.2*x1"]
    model = fit(observe(equations, [(2, 1), (4, 0.5), (1, 3)], points=60), hidden="auto", per_run="auto")
    assert_same_terms(model.equations_, equations)
    assert not model.constants_["spread"].any()


def test_an_unknown_function_with_constants_by_run():
    runs = growing(0.9 * np.exp(0.2 * np.random.default_rng(2).standard_normal(6)), [100] * 6)
    model = fit(runs, known="r*N - f(N)", constants=["r"], functions=["f"], per_run=["r"], noise="relative")
    assert model.score(runs) > 0.97
    assert values(model)["spread"]["r"] > 0


def test_second_order_with_constants_by_run():
    rng, t, frequencies = np.random.default_rng(0), np.linspace(0, 8, 40), [1.6, 1.8, 2.0, 2.2, 2.4]
    runs = [pd.DataFrame({"t": t, "x": np.cos(w * t + w) + rng.normal(0, 0.02, 40)}) for w in frequencies]
    model = fit(runs, order=2, known="-k*x", constants=["k"], per_run=["k"], sigma=0.02)
    np.testing.assert_allclose(model.runs_["k"], np.square(frequencies), rtol=0.01)


def test_a_guess_and_a_total_with_constants_by_run():
    rng, t, runs = np.random.default_rng(0), np.linspace(0, 5, 15), []
    for k in (0.4, 0.5, 0.7, 0.9, 1.1):
        A = 10 * np.exp(-k * t)
        runs.append(
            pd.DataFrame({"t": t, "A": A + rng.normal(0, 0.1, 15), "B": 12 - A + rng.normal(0, 0.1, 15)})
        )
    model = fit(
        runs, conserve=["A + B"], per_run="auto", guesses=[{"A": "-k*A", "B": "k*A"}], constants=["k"]
    )
    assert_same_terms(model.equations_, ["-0.67*A", "0.67*A"], rel=0.1)
    assert "given" in set(model.candidates_["source"])


@pytest.mark.parametrize(
    ("kind", "u"),
    [
        ("linear", pd.Series([0, 0, 40, 40, 0, 0], [0, 10, 10, 10.5, 10.5, 24])),
        ("hold", pd.Series([0, 40, 0], [0, 10, 10.5])),
        ("hold", lambda t: 40.0 * (10 <= t < 10.5)),
    ],
)
def test_a_short_pulse(kind, u):
    t = np.linspace(0, 10, 11)
    model = fit(
        pd.DataFrame({"t": t, "u": 1.0, "x": 10 - 10 * np.exp(-0.1 * t)}),
        known="u - 0.1*x",
        inputs={"u": kind},
    )
    assert model.simulate([0], [0, 24], {"u": u})["x"].iloc[1] == pytest.approx(5.057, rel=1e-3)


def test_a_state_with_two_measurements_is_used():
    ((t, x),) = observe(["-0.5*x0", "0.5*x0 - 0.2*x1"], [(2, 1)], points=30)
    x[np.setdiff1d(np.arange(30), [0, 20]), 1] = np.nan
    model = fit((t, x), known={"x0": "-a*x0", "x1": "a*x0 - b*x1"}, constants=["a", "b"])
    np.testing.assert_allclose(model.constants_["value"], [0.5, 0.2], rtol=0.1)


def test_an_event_table_on_the_command_line(study, tmp_path, capsys):
    table = pd.concat({f"rat {k}": run for k, run in enumerate(study[0][:4])}, names=["id"]).reset_index("id")
    table.to_csv(tmp_path / "study.csv", index=False)
    known = [part for state, text in ORAL["known"].items() for part in ("--known", f"{state}={text}")]
    flags = (
        "--run id --inputs amount=dose --hidden gut --per-run ka V --constants ka ke V --starts gut=0 conc=0"
    )
    main(["ode", str(tmp_path / "study.csv"), *known, *flags.split(), "--save", str(tmp_path / "m.json")])
    assert "spread" in capsys.readouterr().out
    assert list(skodesr.load(tmp_path / "m.json").runs_["run"]) == [f"rat {k}" for k in range(4)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"per_run": ["kb"]}, "kb"),
        ({"hidden": ["conc"]}, "never measured"),
        ({"inputs": {"amount": "bolus"}}, "must be one of"),
        ({"starts": {"conc": "gut/V"}}, "no state"),
        ({"known": ORAL["known"] | {"gut": "amount**2 - ka*gut"}}, "term of its own"),
    ],
)
def test_bad_settings(study, change, message):
    with pytest.raises(ValueError, match=message):
        fit(study[0], **ORAL | change)
