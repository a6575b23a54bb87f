"""The order, the bounds and the scales that give a standard model's constants their meaning."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._expressions.program import evaluate
from skodesr._model.catalogue.entries import entries
from skodesr._model.catalogue.ordering import _images, in_order, keeps_order
from skodesr._model.catalogue.placing import placements, plain_setting
from skodesr._model.catalogue.scales import TableColumn, wrong_scale
from skodesr._model.catalogue.selection import Selection
from skodesr._model.model import Label, Solution
from tests.catalogue.test_constants import CURVES, DOSED, HOURS, SYSTEMS, fitted_constants, plasma, read

MIRRORED = [name for name, entry in entries().items() if entry.mirrors]
TIMES = pd.DataFrame({"t": HOURS})
DECAY = (8 * np.exp(-1.5 * HOURS) + 2 * np.exp(-0.1 * HOURS)) * np.random.default_rng(0).normal(1, 0.01, 24)


def placed(name):
    entry = entries()[name]
    timed = entry.kind == "system"
    return placements(
        entry, plain_setting(entry.measured, len(entry.arguments) + timed * entry.measured, timed)
    )[0]


def measurements(name, model, values):
    """A curve, or the first state of a system under a steady input."""
    system = model.assembled(Solution((), values))[0]
    if name in CURVES:
        return evaluate(system, CURVES[name][0][None])[0]
    inputs = [1.0] * len(entries()[name].arguments)

    def rates(_, state):
        return evaluate(system, np.array([*state, *inputs])[:, None])[:, 0]

    start = np.zeros(len(system)) if inputs else [25.0]
    return solve_ivp(rates, (0, 10), start, t_eval=np.arange(11), rtol=1e-9, atol=1e-12).y[0]


@pytest.mark.parametrize("name", MIRRORED)
def test_mirror_images_give_the_same_measurements_and_one_keeps_the_order(name):
    model = placed(name)
    truth = read((CURVES | SYSTEMS)[name][2])
    images = {tuple(image[one.name] for one in model.constants) for image in _images(entries()[name], truth)}
    meant = tuple(truth[one.name] for one in model.constants)
    assert len(images) > 1
    assert [image for image in images if keeps_order(model, image)] == [meant]
    for image in images:
        assert in_order(model, image) == pytest.approx(meant)
        assert measurements(name, model, image) == pytest.approx(measurements(name, model, meant), rel=1e-6)


def test_a_model_without_a_custom_keeps_any_order():
    swapped = (2.0, 0.1, 8.0, 1.5)
    assert not keeps_order(placed("biexponential"), swapped)
    assert keeps_order(replace(placed("biexponential"), label=Label()), swapped)
    assert keeps_order(placed("michaelis_menten"), (1.0, 2.0))


@pytest.mark.parametrize(
    ("constants", "alpha"),
    [
        ({"alpha": 1, "beta": 1}, 1.5),
        ({"alpha": 100, "beta": 10}, 1.5),
        ({"alpha": 0.01, "beta": 0.5}, 0.1),
        ({"beta": 2}, 0.1),
        ({"alpha": (0, 0.5)}, 0.1),
        ({"A": (0, 4)}, 0.1),
    ],
)
def test_the_users_guesses_and_bounds_overrule_custom(constants, alpha):
    for seed in range(4):
        model = GraphEqRegressor(known="biexponential", constants=constants, random_state=seed).fit(
            TIMES, DECAY
        )
        assert fitted_constants(model)["alpha"] == pytest.approx(alpha, rel=0.05)
        assert ("By custom beta < alpha" in model.summary()) == (alpha < 1)


def test_guesses_can_ask_for_flip_flop_kinetics():
    runs = plasma(3, 30, ka=1.2)
    runs[0]["conc"] *= np.random.default_rng(0).normal(1, 0.01, len(runs[0]))
    model = MIORegressor(
        known="one_compartment_oral", constants={"ka": 0.2, "ke": 1}, random_state=0, **DOSED
    )
    assert fitted_constants(model.fit(runs)) == pytest.approx({"ka": 0.1, "ke": 1.2, "V": 2.5}, rel=0.03)


def test_a_measured_gut_decides_the_order():
    t = np.append(0, HOURS)
    columns = {
        "conc": 300 / 30 * 0.1 / 1.1 * (np.exp(-0.1 * t) - np.exp(-1.2 * t)),
        "gut": 300 * np.exp(-0.1 * t),
    }
    noise = np.random.default_rng(0).normal(1, 0.005, (len(t), 2))
    run = (
        (pd.DataFrame(columns) * noise)
        .where(pd.Series(t > 0))
        .assign(time=t, dose=np.where(t == 0, 300, np.nan))
    )
    model = MIORegressor(
        known="one_compartment_oral", inputs={"dose": "dose"}, starts={"conc": 0, "gut": 0}, random_state=0
    ).fit(run)
    assert fitted_constants(model) == pytest.approx({"ka": 0.1, "ke": 1.2, "V": 30}, rel=0.03)
    assert "By custom" not in model.summary()


@pytest.mark.parametrize("name", ["biexponential", "boltzmann", "cardinal_temperatures", "two_gaussians"])
def test_the_winner_of_a_search_is_in_order(name):
    x, formula, text = CURVES[name]
    y = formula(x, **read(text))
    y += np.random.default_rng(0).normal(0, 0.002 * y.max(), len(y))
    model = GraphEqRegressor(proposals="search", random_state=0).fit(pd.DataFrame({"x": x}), y)
    assert model.candidates_["name"][0] == name
    assert fitted_constants(model) == pytest.approx(read(text), rel=0.05)


@pytest.mark.parametrize("per_bar", [1, 760, 1e5])
def test_a_search_finds_antoines_constants_in_any_unit_of_pressure(per_bar):
    celsius = np.linspace(0, 100, 15)
    bar = 10 ** (5.19 - 1730.6 / (celsius + 233.4)) * np.random.default_rng(0).normal(1, 1e-3, len(celsius))
    model = GraphEqRegressor(proposals="search", random_state=0).fit(
        pd.DataFrame({"T": celsius}), per_bar * bar
    )
    expected = {"A": 5.19 + np.log10(per_bar), "B": 1730.6, "C": 233.4}
    assert fitted_constants(model) == pytest.approx(expected, rel=0.02)


def test_a_first_guess_leaves_the_bounds_in_force():
    x, formula, _ = CURVES["pseudo_voigt"]
    y = formula(x, baseline=40, area=9000, centre=1602, width=6, fraction=1.2)
    X = pd.DataFrame({"x": x})
    guessed = GraphEqRegressor(known="pseudo_voigt", constants={"fraction": 0.5}, random_state=0).fit(X, y)
    freed = GraphEqRegressor(known="pseudo_voigt", constants={"fraction": (0, 2)}, random_state=0).fit(X, y)
    assert fitted_constants(guessed)["fraction"] == pytest.approx(1)
    assert fitted_constants(freed)["fraction"] == pytest.approx(1.2)


@pytest.mark.parametrize("columns", [["a", "b"], ["b", "a"]])
def test_of_two_columns_that_can_change_places_the_first_is_x(columns):
    a, b = (grid.ravel() for grid in np.meshgrid([0.3, 1, 3, 10], [1, 4, 16]))
    michaelis = {"a": 2, "b": 5}
    rate = 9 / (1 + michaelis["a"] / a + michaelis["b"] / b)
    model = GraphEqRegressor(known="ping_pong", random_state=0).fit(
        pd.DataFrame({"a": a, "b": b})[columns], rate
    )
    assert fitted_constants(model)["Ka"] == pytest.approx(michaelis[columns[0]])


@pytest.mark.parametrize(
    ("name", "lowest", "needed", "is_wrong"),
    [
        *[
            (name, 300, "kelvin", True)
            for name in ("T (°C)", "temp_C", "TempF", "degC", "T [C]", "Fahrenheit")
        ],
        *[(name, 300, "kelvin", False) for name in ("T", "temp", "C", "x0", "degree_of_cure")],
        *[(name, 77, "kelvin", False) for name in ("T (K)", "T/K", "temperature_kelvin")],
        ("T", 20, "kelvin", True),
        ("T", 20, "Celsius", False),
        ("T", 283, "Celsius", True),
        ("T (°F)", 50, "Celsius", True),
        *[(name, 3, "log10", True) for name in ("lnN", "ln(CFU/ml)", "count_ln", "log2 OD")],
        *[(name, 3, "log10", False) for name in ("log10N", "logN", "logEC", "kiln")],
    ],
)
def test_a_columns_name_or_values_show_its_scale(name, lowest, needed, is_wrong):
    assert (wrong_scale(TableColumn(name, lowest), needed) is not None) == is_wrong


def test_arrhenius_is_fitted_to_kelvin_only():
    celsius = np.arange(20.0, 91, 5)
    k = 1e8 * np.exp(-6000 / (celsius + 273.15)) * np.random.default_rng(0).normal(1, 0.01, len(celsius))
    with pytest.raises(ValueError, match="needs kelvin, but the lowest value of 'T' is 20"):
        GraphEqRegressor(known="arrhenius").fit(pd.DataFrame({"T": celsius}), k)
    search = GraphEqRegressor(standard=["arrhenius"], proposals="search", random_state=0)
    assert not search.fit(pd.DataFrame({"T": celsius}), k).candidates_["name"].str.contains("arrhenius").any()
    assert fitted_constants(search.fit(pd.DataFrame({"T": celsius + 273.15}), k))["B"] == pytest.approx(
        6000, 0.01
    )


def test_inputs_states_and_targets_are_checked_too():
    with pytest.raises(ValueError, match="needs kelvin, but the lowest value of 'T' is 10"):
        MIORegressor(known="first_order_at_temperature", time="time", inputs=["T"]).fit(
            SYSTEMS["first_order_q10"][0]
        )
    (run,) = SYSTEMS["baranyi_ln"][0]
    with pytest.raises(ValueError, match="needs log10, but the name 'lnN' says ln"):
        MIORegressor(known="baranyi_log").fit(run)
    with pytest.raises(ValueError, match="needs log10, but the name 'lnN' says ln"):
        GraphEqRegressor(known="baranyi_curve").fit(run[["time"]], run["lnN"])


@pytest.mark.parametrize(
    ("name", "column", "target"),
    [
        ("baranyi_curve", "t", "log10N"),
        ("geeraerd_curve", "t", "log10N"),
        ("sharpe_schoolfield", "T (°C)", "rate"),
    ],
)
def test_a_name_that_states_a_scale_brings_its_models_into_the_search(name, column, target):
    x, formula, text = CURVES[name]
    y = formula(x, **read(text))
    y += np.random.default_rng(0).normal(0, 0.003 * y.max(), len(y))
    search = GraphEqRegressor(proposals="search", random_state=0)
    search.fit(pd.DataFrame({column: x}), pd.Series(y, name=target))
    assert search.candidates_["name"][0] == name
    assert fitted_constants(search) == pytest.approx(read(text), rel=0.05)
    assert name not in Selection.read("all", False).weights(["x", "y"])


def test_a_search_gives_baranyis_rate_from_natural_logarithms():
    (run,) = SYSTEMS["baranyi_ln"][0]
    run = run.assign(lnN=run["lnN"] + np.random.default_rng(0).normal(0, 0.03, len(run)))
    search = MIORegressor(proposals="search", n_jobs=1, random_state=0).fit(run)
    assert search.candidates_["name"][0] == "baranyi_ln"
    assert fitted_constants(search)["mumax"] == pytest.approx(0.8, rel=0.03)


def daily_rhythm(step, seed):
    hours = np.arange(0.0, 48, step)
    level = 10 - 2 * np.cos(2 * np.pi * hours / 24) - 3 * np.sin(2 * np.pi * hours / 24)
    return pd.DataFrame({"t": hours}), level + np.random.default_rng(seed).normal(0, 0.1, len(hours))


@pytest.mark.parametrize("step", [2, 4])
@pytest.mark.parametrize(
    "settings",
    [
        {"known": "cosinor"},
        {"known": "mean + a*sin(2*pi*t/period + phase)", "constants": ["mean", "a", "period", "phase"]},
    ],
)
def test_a_period_is_the_longest_of_its_aliases(settings, step):
    for seed in range(3):
        model = GraphEqRegressor(random_state=seed, **settings).fit(*daily_rhythm(step, seed))
        assert abs(fitted_constants(model)["period"]) == pytest.approx(24, rel=0.02)
        assert "Another optimum" not in model.summary()


@pytest.mark.parametrize("period", [4.75, (4, 6)])
def test_a_guess_or_bounds_can_ask_for_an_alias(period):
    model = GraphEqRegressor(known="cosinor", constants={"period": period}, random_state=0)
    assert fitted_constants(model.fit(*daily_rhythm(4, 0)))["period"] == pytest.approx(4.8, rel=0.01)


def test_an_oscillators_alias_is_no_second_optimum():
    t = np.arange(25.0)
    x = 3 + 2 * np.exp(-0.07 * t) * np.cos(0.9 * t + 3) + np.random.default_rng(3).normal(0, 0.03, len(t))
    for seed in range(4):
        model = MIORegressor(known="oscillator_with_offset", n_jobs=1, random_state=seed)
        model.fit(pd.DataFrame({"time": t, "x": x}))
        assert fitted_constants(model)["omega"] == pytest.approx(np.hypot(0.9, 0.07), rel=0.01)
        assert "Another optimum" not in model.summary()
