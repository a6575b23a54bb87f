import pickle
import re

import numpy as np
import pandas as pd
import pint
import pytest
import sympy

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._data.units import parsed
from skodesr._model.text import Names
from skodesr._search.hidden_quantities import Dimensions

PIPE_UNITS = {
    "v": "m/s",
    "D": "mm",
    "rho": "kg/m^3",
    "mu": "mPa*s",
    "k": "W/m/K",
    "cp": "kJ/kg/K",
    "h": "W/m^2/K",
}


def pipes(rows, noise):
    """Return heat transfer by the correlation of Dittus and Boelter, in the mixed units of a data sheet."""
    rng = np.random.default_rng(0)
    low, high = np.log([[0.5, 10, 700, 0.2, 0.1, 1.5], [5, 80, 1200, 8, 0.7, 4.2]])
    X = pd.DataFrame(np.exp(rng.uniform(low, high, (rows, 6))), columns=list(PIPE_UNITS)[:6])
    reynolds = X["rho"] * X["v"] * X["D"] / X["mu"]
    prandtl = X["cp"] * X["mu"] / X["k"]
    h = 0.023 * reynolds**0.8 * prandtl**0.4 * X["k"] / (X["D"] / 1000)
    return X, (h * rng.normal(1, noise, rows)).rename("h")


def arrhenius():
    X = pd.DataFrame({"T": np.linspace(10, 90, 15)})
    rate = 1e7 * np.exp(-6000 / (X["T"] + 273.15)) * np.random.default_rng(0).normal(1, 0.005, 15)
    return X, rate.rename("k")


def constants(model):
    return {row.name: (row.value, row.unit) for row in model.constants_.itertuples()}


def cooling():
    t = np.linspace(0, 30, 40)
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 40))
    return [
        pd.DataFrame({"time": t, "temp": 20 + (start - 20) * np.exp(-0.1 * t) + own})
        for start, own in zip((90, 60), noise, strict=True)
    ]


def test_a_correlation_in_six_columns_comes_from_a_dozen_rows():
    model = GraphEqRegressor(units=PIPE_UNITS, proposals="search", random_state=0).fit(*pipes(12, 0.01))
    X, y = pipes(200, 0.0)
    assert np.abs(model.predict(X) / y - 1).max() < 0.05
    assert len(model.constants_) <= 3


def test_the_simplest_groups_are_those_of_reynolds_prandtl_and_nusselt():
    *arguments, result = map(parsed, PIPE_UNITS.values())
    _, groups, scale = Dimensions(arguments, result).groups
    names = Names(list(PIPE_UNITS)[:6])
    assert {group.form for group in groups} == {names.read(text).form for text in ("rho*v*D/mu", "cp*mu/k")}
    assert scale.form == names.read("k/D").form


def test_a_law_in_mixed_units_gets_exact_conversions_and_no_constant():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform([100, 10, 5], [900, 90, 80], (30, 3)), columns=["m", "v", "angle"])
    exact = X["m"] / 2000 * (X["v"] / 3.6) ** 2 * np.sin(np.radians(X["angle"]))
    units = {"m": "g", "v": "km/h", "angle": "deg", "y": "J"}
    for known in (None, "m*v^2*sin(angle)/2"):
        model = GraphEqRegressor(known=known, units=units, proposals="search", random_state=0)
        model.fit(X, exact.to_numpy() * rng.normal(1, 0.005, 30))
        np.testing.assert_allclose(model.predict(X), exact, rtol=1e-9)
        assert model.constants_.empty


def test_a_given_constant_without_a_dimension_is_a_pure_number():
    known = "C*(rho*v*D/mu)^a*(cp*mu/k)^b*k/D"
    model = GraphEqRegressor(known=known, constants=["C", "a", "b"], units=PIPE_UNITS).fit(*pipes(20, 0.0))
    assert constants(model) == {
        name: (pytest.approx(value), "1") for name, value in zip("Cab", (0.023, 0.8, 0.4), strict=True)
    }
    assert "was read as 1000*C" in model.summary()


@pytest.mark.parametrize(
    "parameters",
    [{}, {"standard": None}, {"known": "arrhenius"}, {"known": "A*exp(-B/T)", "constants": ["A", "B"]}],
)
def test_celsius_becomes_kelvin_where_a_law_needs_that(parameters):
    model = GraphEqRegressor(
        units={"T": "degC", "k": "1/min"}, proposals="search", random_state=0, **parameters
    )
    model.fit(*arrhenius())
    by_unit = dict(zip(model.constants_["unit"], model.constants_["value"], strict=True))
    assert abs(by_unit["K"]) == pytest.approx(6000, rel=0.01)
    assert by_unit["1/min"] == pytest.approx(1e7, rel=0.2)
    assert "(T + 273.15)" in model.summary()


@pytest.mark.parametrize(
    ("known", "names"),
    [
        ("a + b*T + c*T^2", "abc"),
        ("a*exp(-b/(T + 273.15))", "ab"),
        ("a*(1 + 0.004*(T - 20))", "a"),
        ("a*exp(b*T/(T + 237.3))", "ab"),
    ],
)
def test_a_formula_that_minds_the_zero_itself_is_left_alone(known, names):
    plain = GraphEqRegressor(known=known, constants=list(names), random_state=0).fit(*arrhenius())
    with_units = GraphEqRegressor(known=known, constants=list(names), units={"T": "degC"}, random_state=0)
    assert with_units.fit(*arrhenius()).equations_ == plain.equations_


def test_a_line_in_celsius_stays_in_celsius():
    X = pd.DataFrame({"T": np.linspace(5, 90, 20)})
    y = 3 + 0.1 * X["T"].to_numpy() + np.random.default_rng(0).normal(0, 0.01, 20)
    model = GraphEqRegressor(units={"T": "degF", "y": "mV"}, standard=None, random_state=0).fit(X, y)
    assert list(constants(model).values()) == [
        (pytest.approx(3, abs=0.02), "mV"),
        (pytest.approx(0.1, abs=0.001), "mV/Δ°F"),
    ]


@pytest.mark.parametrize("known", ["a*sin(x*pi/180)", "a*sin(x)", "a*cos(90 - x)", "a*cos(pi/2 - x)"])
def test_degrees_become_radians_once(known):
    X = pd.DataFrame({"x": np.linspace(5, 170, 12)})
    model = GraphEqRegressor(known=known, constants=["a"], units={"x": "deg"}).fit(
        X, 2 * np.sin(np.radians(X["x"].to_numpy()))
    )
    assert model.constants_["value"][0] == pytest.approx(2)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ("V*x^n/(K^n + x^n)", {"V": "µmol/min", "K": "mM", "n": "1"}),
        ("V/(1 + (K/x)^n)", {"V": "µmol/min", "K": "mM", "n": "1"}),
        ("V*x/(1 + K*x)", {"V": "µmol/mM/min", "K": "1/mM"}),
        ("V*log(1 + x/K)", {"V": "µmol/min", "K": "mM"}),
        ("V*K*x", {"V": "", "K": ""}),
    ],
)
def test_each_constant_gets_the_unit_that_it_must_have(known, expected):
    x = np.geomspace(0.1, 20, 12)
    model = GraphEqRegressor(known=known, constants=list(expected), units={"x": "mM", "y": "umol/min"})
    model.fit(pd.DataFrame({"x": x}), 3 * x / (2 + x) + 0.01 * np.sin(np.arange(12)))
    assert {name: unit for name, (_, unit) in constants(model).items()} == expected


def test_the_unit_of_a_power_law_follows_its_fitted_exponent():
    x = np.linspace(1, 9, 12)
    model = GraphEqRegressor(known="a*x^n", constants=["a", "n"], units={"x": "mm", "y": "N"})
    unit = constants(model.fit(pd.DataFrame({"x": x}), 2 * x**1.5))["a"][1]
    assert pint.Unit(unit) == pint.Unit("N/mm**1.5")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"units": {"v": "blorp"}}, r"units\['v'\]: Pint does not know the unit 'blorp'"),
        ({"units": {"speed": "m/s"}}, "units has 'speed'"),
        ({"units": {"v": "m^9^9^9"}}, "no plain exponent"),
        ({"units": {"v": "__import__('os').getcwd()"}}, "does not know"),
        ({"units": {"v": "m*" * 60 + "m"}}, "100 characters"),
        ({"units": {"v": "Nm/s"}}, "take 'Nm' for another unit"),
        ({"units": {"v": 3}}, "must be text"),
        ({"units": ["m/s"]}, "must be a dict"),
        ({"known": "a*(v + D)", "constants": ["a"]}, r"known: . cannot have the unit of the rest of D \+ v"),
        ({"known": "a*exp(v)", "constants": ["a"]}, r"the argument of exp\(v\) must be a pure number"),
        ({"known": "v*D"}, r"D\*v cannot have the unit of h"),
        ({"guesses": ["k/D", "k*D"]}, r"guesses\[1\]: D\*k cannot have the unit of h"),
    ],
)
def test_what_cannot_be_consistent_is_refused_by_name(parameters, message):
    with pytest.raises(ValueError, match=message):
        GraphEqRegressor(**{"units": PIPE_UNITS} | parameters).fit(*pipes(12, 0.01))


def test_a_constant_that_happens_to_be_one_still_has_its_unit():
    t = np.linspace(0.2, 3, 30)
    model = GraphEqRegressor(units={"t": "s", "y": "m"}, standard=None, proposals="search", random_state=0)
    model.fit(pd.DataFrame({"t": t}), np.exp(-t))
    assert sorted(model.constants_["unit"]) == ["1/s", "m"]


def test_units_are_stored_with_the_fit(tmp_path):
    known = {"known": "C*k/D", "constants": ["C"]}
    model = GraphEqRegressor(units=PIPE_UNITS, **known).fit(*pipes(12, 0.01))
    summary = model.summary()
    skodesr.save(model.set_params(units=None), tmp_path / "model.json")
    assert skodesr.load(tmp_path / "model.json").summary() == summary
    assert pickle.loads(pickle.dumps(model)).constants_["unit"].tolist() == ["1"]


def test_a_system_has_units_in_its_constants_plots_and_sbml():
    import libsbml

    model = MIORegressor(known="-k*(temp - Ta)", constants=["k", "Ta"], units={"temp": "degC", "time": "min"})
    model.fit(cooling())
    assert constants(model) == {
        "k": (pytest.approx(0.1, rel=0.01), "1/min"),
        "Ta": (pytest.approx(20, rel=0.01), "degC"),
    }
    panel = model.plot(cooling()).axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("time [min]", "temp [degC]")

    document = libsbml.readSBMLFromString(model.export("sbml"))
    assert document.getNumErrors() == 0
    sbml = document.getModel()
    for identifier, exponent in ((sbml.getTimeUnits(), 1), (sbml.getParameter("k").getUnits(), -1)):
        (part,) = sbml.getUnitDefinition(identifier).getListOfUnits()
        assert (part.isSecond(), part.getExponent(), part.getMultiplier()) == (
            True,
            exponent,
            pytest.approx(60),
        )


def test_a_given_system_is_checked_and_converted():
    t = np.linspace(0, 10, 60)
    run = pd.DataFrame({"t": t, "x": 1000 * np.cos(t), "v": -np.sin(t)})
    units = {"x": "mm", "v": "m/s", "t": "s"}
    model = MIORegressor(known={"x": "v", "v": "-k*x"}, constants=["k"], units=units).fit([run])
    assert model.equations_[0] == 1000 * sympy.Symbol("v")
    assert constants(model)["k"] == (pytest.approx(0.001, rel=1e-4), "m/mm/s^2")
    with pytest.raises(ValueError, match="cannot have the unit of the rate of v"):
        model.set_params(known={"x": "k*v", "v": "-x"}).fit([run])


def test_a_discovered_system_has_units():
    model = MIORegressor(units={"temp": "K", "t": "h"}, standard=None, proposals="search", random_state=0)
    assert sorted(model.fit(cooling()).constants_["unit"]) == ["1/h", "K/h"]


@pytest.mark.parametrize(
    ("known", "units", "truth", "values"),
    [
        ("T", "degC degC degF", lambda T, Ta: 1.8 * T + 32, {}),
        ("T + b", "degC degC degF", lambda T, Ta: 1.8 * (T + 2) + 32, {"b": 2}),
        ("T + b", "degC degC K", lambda T, Ta: T + 275.15, {"b": 2}),
        ("T + b", "K K degC", lambda T, Ta: T - 271.15, {"b": 2}),
        ("h*(T - Ta) + q", "degF degC W", lambda T, Ta: 3 * (T - 1.8 * Ta - 32) + 5, {"q": 5, "h": None}),
        ("Ta + e*(T - Ta)", "degC degC degF", lambda T, Ta: 1.8 * (Ta + 0.4 * (T - Ta)) + 32, {"e": 0.4}),
        ("e*(T - Ta)", "degC degC degC", lambda T, Ta: 0.4 * (T - Ta), {"e": 0.4}),
        ("T - Ta", "degC degC K", lambda T, Ta: T - Ta, {}),
        ("pi*T^2*Ta/3", "mm m L", lambda r, h: np.pi * r**2 * h / 3000, {}),
        ("C*4/3*pi*T^3", "mm m mL", lambda r, h: 4 / 3000 * np.pi * r**3, {"C": 1}),
        ("C*T/Ta + b", "mm m/s s", lambda d, v: 1.2e-3 * d / v + 0.5, {"C": 1.2, "b": 0.5}),
        ("T*Ta/48", "h m/d m", lambda t, v: t * v / 48, {}),
        ("Ta*cos(pi*T/12)", "h m m", lambda t, a: a * np.cos(np.pi * t / 12), {}),
        ("2*pi*T*Ta", "rpm m m/s", lambda n, r: 2 * np.pi * n * r / 60, {}),
        ("T*Ta", "rpm m m/s", lambda n, r: 2 * np.pi * n * r / 60, {}),
    ],
)
def test_a_formula_between_quantities_holds_in_mixed_units(known, units, truth, values):
    X = pd.DataFrame(np.random.default_rng(0).uniform([50, 1], [90, 9], (12, 2)), columns=["T", "Ta"])
    y = truth(*X.to_numpy().T)
    units = dict(zip(["T", "Ta", "y"], units.split(), strict=True))
    model = GraphEqRegressor(known=known, constants=list(values), units=units).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-6)
    for name, (value, _) in constants(model).items():
        assert values[name] is None or value == pytest.approx(values[name], rel=1e-5)


def test_q10_is_for_ten_degrees_of_celsius_whatever_the_scale():
    t = np.linspace(0, 60, 20)
    runs = [
        pd.DataFrame({"t": t, "x": np.exp(-0.01 * 2 ** (T / 10) * t), "T": 1.8 * T + 32}) for T in (0, 10, 20)
    ]
    model = MIORegressor(time="t", inputs=["T"], known="first_order_q10", units={"T": "degF"}).fit(runs)
    np.testing.assert_allclose(model.constants_["value"], [0.01, 2], rtol=1e-4)


def test_latex_keeps_a_conversion_whole_and_adds_no_digit():
    model = GraphEqRegressor(known="nu*exp(-B/T)", constants=["nu", "B"], units={"T": "degC"}).fit(
        *arrhenius()
    )
    assert "273.15" in model.latex()
    assert re.search(r"\\nu &= \S+ \\cdot 10\^\{[67]\} \\pm \S+ \\cdot 10\^\{5\}", model.latex())
