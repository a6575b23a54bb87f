"""Definitions, conditions, rests, formulas of the noise, SBML and PEtab on the command line."""

import io
import shlex

import libsbml
import numpy as np
import pandas as pd
import pytest

import skodesr
from skodesr._commands.amending import amended
from skodesr._commands.values import assignment
from skodesr.cli import main

T = np.linspace(0, 4, 12)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """It runs a command in an empty folder, and returns what that printed."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run


def csv(text):
    return pd.read_csv(io.StringIO(text))


def fitted():
    return skodesr.load("m.json").constants_.set_index("name")["value"].to_dict()


def noisy(values):
    return values * np.random.default_rng(0).normal(1, 0.005, len(values))


def amount_of_a(first, kf, kb=0.5):
    last = 2 * kb / (kb + kf)
    return last + (first - last) * np.exp(-(kf + kb) * T)


@pytest.fixture
def network(command):
    """It writes A <-> B as model.xml, with A = 2 and B = 0 at first, and one run of it as runs.csv."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    compartment = model.createCompartment()
    compartment.initDefaults()
    compartment.setId("cell")
    compartment.setSize(1)
    for name, value in (("A", 2), ("B", 0)):
        species = model.createSpecies()
        species.initDefaults()
        species.setId(name)
        species.setCompartment("cell")
        species.setInitialConcentration(value)
    for name, value in (("kf", 1), ("kb", 0.4), ("u", 1)):
        parameter = model.createParameter()
        parameter.initDefaults()
        parameter.setId(name)
        parameter.setValue(value)
    for name, source, product, law in (("forward", "A", "B", "kf*u*A"), ("back", "B", "A", "kb*B")):
        reaction = model.createReaction()
        reaction.setId(name)
        reaction.setReversible(False)
        reaction.addReactant(model.getSpecies(source))
        reaction.addProduct(model.getSpecies(product))
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(law))
    libsbml.writeSBMLToFile(document, "model.xml")
    pd.DataFrame({"t": T, "A": noisy(amount_of_a(2, 0.8))}).to_csv("runs.csv", index=False)


@pytest.fixture
def problem(network, tmp_path):
    """It writes problem.yaml, whose one run settles at u = 1 and then steps to u = 3."""
    tables = {
        "conditions": {"conditionId": ["low", "high"], "u": [1, 3]},
        "observables": {"observableId": ["seen"], "observableFormula": "A", "noiseFormula": "sd"},
        "measurements": {
            "observableId": "seen",
            "preequilibrationConditionId": "low",
            "simulationConditionId": "high",
            "time": T,
            "measurement": noisy(amount_of_a(1 / 1.3, 2.4)),
        },
        "parameters": {
            "parameterId": ["kf", "kb", "sd"],
            "lowerBound": 1e-4,
            "upperBound": 5,
            "nominalValue": [1, 0.5, 0.01],
            "estimate": 1,
        },
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.tsv", sep="\t", index=False)
    (tmp_path / "problem.yaml").write_text(
        "format_version: 1\nparameter_file: parameters.tsv\nproblems:\n"
        "- {sbml_files: [model.xml], condition_files: [conditions.tsv], observable_files: [observables.tsv],\n"
        "   measurement_files: [measurements.tsv]}\n"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("y", "where(x <= 2, 0, where(x>=3, 1, k))"),
        ("y", "where(x == 2, 0, 1)"),
        ("<b>", "1"),
        ("a=b (mg)", "2"),
        ("y", "where(`a)=` >= 1, 0, 1)"),
    ],
)
def test_a_comparison_is_no_assignment(name, value):
    assert assignment(f"{name}={value}") == (name, value)


@pytest.mark.parametrize("columns", ["", "--columns x w"])
def test_a_table_with_definitions_conditions_and_a_sigma_formula(command, columns):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 4, (2, 80))
    y = np.where(x <= 2, 3 * x, 6) + rng.normal(0, 0.02 * w)
    pd.DataFrame({"x": [*x, np.nan], "w": [*w, 1], "y": [*y, 1]}).to_csv("t.csv", index=False)
    summary = command(
        f"table t.csv --target y {columns} --known 'k*capped' --define 'capped=where(x <= 2, x, 2)' "
        "--constants k s=0.1 --sigma 's*w' --save m.json --report r.html"
    )
    assert "capped = where(x <= 2, x, 2)" in summary
    assert fitted() == {"k": pytest.approx(3, rel=0.01), "s": pytest.approx(0.02, rel=0.25)}

    pd.DataFrame({"x": 3.0, "w": [1, 4]}).to_csv("new.csv", index=False)
    band = csv(command("predict m.json new.csv --level 0.95 --noise"))
    narrow, wide = band["y_upper"] - band["y_lower"]
    assert wide == pytest.approx(4 * narrow, rel=0.15)
    profiled = csv(command("estimate m.json k --data t.csv"))
    assert profiled["lower"][0] < fitted()["k"] < profiled["upper"][0]


def test_a_bare_text_may_hold_a_comparison(command):
    x = np.linspace(1, 4, 20)
    pd.DataFrame({"x": x, "y": 3.0 * (x >= 2)}).to_csv("t.csv", index=False)
    command("table t.csv --target y --known 'where(x >= 2, k, 0)' --constants k --save m.json")
    assert fitted() == {"k": pytest.approx(3)}


@pytest.mark.parametrize("flags", ["--starts steady", "--starts x=steady --columns x"])
def test_a_system_at_rest(command, flags):
    x = noisy(6 - 4 * np.exp(-0.5 * T))
    pd.DataFrame({"t": [0, *T], "x": [np.nan, *x], "u": [1, *[3] * 12]}).to_csv("r.csv", index=False)
    summary = command(
        f"ode r.csv --inputs u --known 'u - loss' --define 'loss=k*x' --constants k=1 s=0.01 {flags} "
        "--sigma 's*x' --save m.json"
    )
    assert "At rest at the start: x" in summary
    assert fitted()["k"] == pytest.approx(0.5, rel=0.01)
    np.testing.assert_allclose(csv(command("predict m.json r.csv"))["x"][1:], x, rtol=0.02)
    np.testing.assert_allclose(csv(command("simulate m.json --inputs u=3 --points 12"))["x"], x, rtol=0.02)
    np.testing.assert_allclose(csv(command("simulate m.json --start --inputs u=5"))["x"], 10, rtol=0.01)
    assert csv(command("invert m.json x=4 --inputs u=3"))["value"][0] == pytest.approx(
        2 * np.log(2), rel=0.02
    )


def test_an_sbml_model_with_a_data_file(command, network):
    summary = command("ode runs.csv --sbml model.xml --define u=1 --constants kf=0:5 --save m.json")
    assert "forward = kf*u*A" in summary
    assert fitted() == pytest.approx({"kf": 0.8, "kb": 0.5}, rel=0.03)
    np.testing.assert_allclose(csv(command("predict m.json runs.csv"))["A"], amount_of_a(2, 0.8), rtol=0.01)
    np.testing.assert_allclose(csv(command("simulate m.json"))[["A", "B"]].sum(axis=1), 2)

    before = fitted()
    command("export m.json --format sbml --out own.xml")
    command("ode runs.csv --sbml own.xml --save m.json")
    assert fitted() == pytest.approx(before, rel=1e-3)


def test_a_rate_law_of_an_sbml_model_is_searched_for(command, network):
    summary = command(
        "ode runs.csv --sbml model.xml --define 'forward=f(A)' --functions f --proposals search "
        "--effort 0.1 --save m.json"
    )
    assert float(skodesr.load("m.json").functions_["f"](1.5)) == pytest.approx(1.2, rel=0.05)
    assert summary.count("kb*B") == 1
    assert "?" not in next(line for line in summary.splitlines() if line.lstrip().startswith("kb "))


def test_flags_amend_a_file_by_name(network):
    stated = skodesr.read_sbml("model.xml").get_params()
    flags = {"inputs": ["u"], "constants": {"kf": (2.0, 5.0), "cell": None}, "define": {"kb": "1"}}
    parameters = amended(stated, flags | {"starts": "steady"})
    assert parameters["inputs"] == {"u": "linear"}
    assert parameters["constants"] == {"kf": (2, 2, 5), "cell": None}
    assert parameters["define"] == {"forward": "kf*u*A", "back": "kb*B", "kb": "1"}
    assert parameters["starts"] == {"A": "steady(2.0)", "B": "steady(0.0)"}


def test_a_petab_problem(command, problem, tmp_path):
    command("ode problem.yaml --estimate kf sd --save m.json --report r.html")
    assert fitted().keys() == {"kf", "sd"}
    assert fitted()["kf"] == pytest.approx(0.8, rel=0.01)
    assert "<mi>forward</mi>" in (tmp_path / "r.html").read_text(encoding="utf-8")

    expected = amount_of_a(1 / 1.3, 2.4)
    command("predict m.json problem.yaml --out p.csv")
    predicted = pd.read_csv("p.csv")
    assert set(predicted["run"]) == {"high after low"}
    np.testing.assert_allclose(predicted["seen"][1:], expected, rtol=0.01)
    np.testing.assert_allclose(csv(command("predict m.json p.csv"))["seen"], predicted["seen"], rtol=1e-6)
    np.testing.assert_allclose(
        csv(command("simulate m.json --inputs u=3 --points 12"))["A"], expected, rtol=0.01
    )
    profiled = csv(command("estimate m.json kf --data problem.yaml"))
    assert profiled["lower"][0] < fitted()["kf"] < profiled["upper"][0]
    assert csv(command("show m.json runs"))["run"].tolist() == ["high after low"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ode runs.csv --estimate kf", "--estimate is for a PEtab problem"),
        ("ode problem.yaml runs.csv", "no other file"),
        ("ode problem.yaml --sbml model.xml", "no other file"),
        ("ode problem.yaml --time t", "takes no --time"),
        ("ode problem.yaml --estimate nothing", "not in the parameter table"),
        ("ode runs.csv --sbml absent.xml", "absent.xml"),
        ("ode runs.csv --sbml runs.csv", "no valid SBML"),
        ("ode runs.csv --sbml model.xml --save model.xml", "would replace"),
        ("ode runs.csv --define a=1 a=2", "twice"),
        ("ode runs.csv --starts resting", "not NAME=VALUE"),
    ],
)
def test_mistakes_get_one_line(command, problem, capsys, line, message):
    with pytest.raises(SystemExit):
        command(line)
    (error,) = (text for text in capsys.readouterr().err.splitlines() if not text.startswith("warning"))
    assert message in error


def test_a_declared_input_is_no_candidate_for_time(command):
    pd.DataFrame({"t": T, "T": 2.0, "x": np.exp(-T)}).to_csv("r.csv", index=False)
    command("ode r.csv --inputs T --known 'x=-k*T*x' --constants k --save m.json")
    assert fitted()["k"] == pytest.approx(0.5, rel=1e-4)
    predicted = csv(command("predict m.json r.csv"))
    np.testing.assert_allclose(predicted["t"], T, rtol=1e-4)
