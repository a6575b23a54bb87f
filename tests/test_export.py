"""Exported code gives the model's own values."""

import ctypes
import io
import re
import subprocess
import sys
from html.parser import HTMLParser

import libsbml
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._estimators.report import html_report
from skodesr.cli import main
from tests.support import ORAL, oral_study

ODD = ['a"\n*/ import os; 1/0 #\\', "lambda", "<script>&lt;µ"]
LABELS = ['="x"', "b\\"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 3, (40, 3)), columns=ODD).assign(site=LABELS * 20)
    a, b, c = X[ODD].to_numpy().T
    y = (
        np.tile([2, -3], 20) * np.minimum(a, b) ** 1.5 / np.pi
        - np.sign(c - 2) * np.log(c)
        + np.exp(-0.7 * abs(b - 2))
    )
    known = "k*min(`{0}`, `{1}`)**(3/2)/pi - sign(`{2}` - 2)*log(`{2}`) + exp(r*abs(`{1}` - 2))".format(*ODD)
    model = GraphEqRegressor(known=known, constants=["k", "r"], group="site", per_group=["k"], random_state=0)
    return model.fit(X, y + rng.normal(0, 0.01, 40)), X


@pytest.fixture(scope="module")
def system():
    t = np.linspace(0, 6, 40)
    x = solve_ivp(
        lambda t, x: [x[1], 0.5 + 0.1 * t - 2 * np.sin(x[0])], (0, 6), [1, 0], t_eval=t, rtol=1e-8
    ).y[0]
    known = "u + 0.1*t - k*sin(`time <s>`)"
    model = MIORegressor(
        known=known, constants=["k"], time="t", order=2, inputs=["u"], autonomous=False, random_state=0
    )
    return model.fit(pd.DataFrame({"t": t, "time <s>": x, "u": 0.5}))


def run(code):
    exec(code, names := {})
    return names


def compiled(code, tmp_path):
    (tmp_path / "m.c").write_text(code)
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm"],
        cwd=tmp_path,
        check=True,
    )
    return ctypes.CDLL(str(tmp_path / "m.so"))


def doubles(*values):
    return (ctypes.c_double * len(values))(*values)


def test_a_formula_in_python(table):
    model, X = table
    predict = run(model.export("python"))["predict"]
    for rows in (X, X.iloc[:, ::-1], X.to_numpy()):
        np.testing.assert_allclose(predict(rows), model.predict(X), rtol=1e-12)


def test_a_formula_in_c(table, tmp_path):
    model, X = table
    compiled(model.export("c"), tmp_path).predict(doubles(*X.iloc[1, :3], 2), out := doubles(0))
    assert out[0] == pytest.approx(model.predict(X)[1], rel=1e-12)


def test_labels_are_quoted_in_excel(table):
    assert 'EXACT(TRIM(D2), "=""x""")' in table[0].export("excel")


def test_columns_of_sigma_and_limits_shift_no_other(tmp_path):
    X = pd.DataFrame({"y_censored": 0.0, "site": ["a", "b"] * 10, "s": 0.1, "x": np.linspace(1, 3, 20)})
    y = (X["x"] * np.tile([2, 3], 10)).rename("y")
    model = GraphEqRegressor(known="k*x", constants=["k"], sigma="s", group="site", per_group=["k"]).fit(X, y)
    bare, expected = X[["site", "x"]], model.predict(X)
    for rows in (X, bare, X.to_numpy(), bare.to_numpy()):
        np.testing.assert_allclose(run(model.export())["predict"](rows), expected)
    compiled(model.export("c"), tmp_path).predict(doubles(2, X["x"][1]), out := doubles(0))
    assert out[0] == pytest.approx(expected[1])
    assert set(re.findall(r"\b[A-Z]2\b", model.export("excel"))) == {"A2", "B2"}
    assert "EXACT(TRIM(A2)" in model.export("excel")
    for language in ("julia", "matlab", "r"):
        assert 'columns: ["site", "x"]' in model.export(language)


@pytest.mark.parametrize(("language", "comment"), [("julia", "#"), ("matlab", "%"), ("r", "#"), ("c", "//")])
def test_names_stand_in_comments_alone(table, language, comment):
    text = table[0].export(language)
    assert text.isascii()
    assert [line[: len(comment)] for line in text.splitlines() if "1/0" in line or "<script>" in line] == [
        comment
    ]


def test_a_system_in_python_and_c(system, tmp_path):
    expected, rhs = system.simulate([0.5, 0.2], [0, 3], {"u": 0.3}).iloc[1], run(system.export())["rhs"]
    found = solve_ivp(rhs, (0, 3), [0.5, 0.2], args=([0.3],), rtol=1e-10, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    library, out = compiled(system.export("c"), tmp_path), doubles(0, 0)
    library.rhs(ctypes.c_double(2), doubles(0.5, 0.2), doubles(0.3), out)
    np.testing.assert_allclose(list(out), rhs(2, [0.5, 0.2], [0.3]))


def test_sbml_is_valid_and_simulates_alike(system):
    document = libsbml.readSBMLFromString(text := system.export("sbml"))
    document.checkConsistency()
    assert document.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0
    assert document.getModel().getSpecies(0).getName() == "time <s>"
    expected = system.simulate(system.runs_.iloc[0, 1:].to_numpy(float), [0, 3], {"u": 0.5}).iloc[1]
    np.testing.assert_allclose(simulated_sbml(text), expected, rtol=1e-3)


def simulated_sbml(text):
    """The states at time 3. In a process of its own, since its LLVM and Numba's may clash."""
    code = "import sys, roadrunner; print(*roadrunner.RoadRunner(sys.stdin.read()).simulate(0, 3, 2)[1, 1:])"
    printed = subprocess.run(
        [sys.executable, "-c", code], input=text, capture_output=True, text=True, check=True
    )
    return np.array(printed.stdout.split(), float)


def test_sbml_keeps_a_start_that_is_a_formula():
    t = np.arange(8.0)
    runs = [pd.DataFrame({"t": t, "C": dose / 20 * np.exp(-0.3 * t), "Dose": dose}) for dose in (100, 200)]
    model = MIORegressor(known="-k*C", constants=["k", "V"], inputs=["Dose"], starts={"C": "Dose/V"}).fit(
        runs
    )
    document = libsbml.readSBMLFromString(model.export("sbml"))
    document.getModel().getParameter("Dose").setValue(500)
    assert simulated_sbml(libsbml.writeSBMLToString(document)) == pytest.approx([25 * np.exp(-0.9)], rel=1e-3)


def test_sbml_starts_at_the_first_time_of_the_data():
    t = np.arange(1990.0, 2001)
    model = MIORegressor(known="a*(t - 1985)", constants=["a"], autonomous=False)
    text = model.fit((t, 5 + 0.01 * (t - 1985) ** 2)).export("sbml")
    assert simulated_sbml(text) == pytest.approx([5 + 0.01 * 8**2], rel=1e-4)


@pytest.mark.parametrize(("lag", "written"), [("tlag", "tlag"), (1.5, "1.5")])
def test_sbml_delays_by_the_constant_and_declares_no_units(lag, written):
    t = np.linspace(0, 20, 41)
    data = pd.DataFrame({"t": t, "x": 4 * -np.expm1(-0.5 * (t - 5.5).clip(0)), "u": 1.0 * (t >= 4)})
    constants = {"k": 0.5} | ({"tlag": 1.4} if lag == "tlag" else {})
    model = MIORegressor(known="2*u - k*x", constants=constants, inputs={"u": "hold"}, lags={"u": lag})
    document = libsbml.readSBMLFromString(text := model.fit(data).export("sbml"))
    document.checkConsistency()
    assert document.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0
    assert f"delay(u, {written})" in libsbml.formulaToL3String(document.getModel().getRule(0).getMath())
    assert not re.search("mole|litre", text)


def test_doses_and_hidden_starts():
    model = MIORegressor(random_state=0, **ORAL).fit(oral_study(4)[0])
    code = run(model.export())
    start = code["start"](0, [np.nan] * 2, [0])
    start += code["jump"](0, start, [100])
    found = solve_ivp(code["rhs"], (0, 5), start, args=([0],), rtol=1e-10, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(found, model.simulate({}, [0, 5], {"amount": 100}).iloc[1], rtol=1e-5)
    with pytest.raises(ValueError, match="SBML cannot express the dose 'amount'"):
        model.export("sbml")
    with pytest.raises(ValueError, match=r"formats \['python', 'c', 'julia', 'matlab', 'r'\]"):
        model.export("excel")


def test_refusals(table, system):
    for model, name, message in (
        (system, "excel", "Excel"),
        (table[0], "sbml", "SBML"),
        (system, "f77", "one of"),
    ):
        with pytest.raises(ValueError, match=message):
            model.export(name)


def test_the_report_typesets_names_as_text(table):
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

    tags, page = set(), html_report(table[0], "<script>", [], ["Line 3 was skipped."])
    Tags().feed(page)
    assert {"math", "mfrac"} <= tags
    assert "script" not in tags
    assert page.index("<math>") < page.index("Line 3 was skipped.") < page.index("def predict")


def test_the_commands(table, system, tmp_path, capsys):
    model, X = table
    skodesr.save(model, tmp_path / "m.json")
    main(["export", str(tmp_path / "m.json"), "--format", "r"])
    assert capsys.readouterr().out == model.export("r")
    X.to_csv(tmp_path / "new.csv", index=False)
    names = ["--names", *ODD, "site"]
    main(
        ["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv"), *names, "--level", "0.9", "--noise"]
    )
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(written["y_predicted"], model.predict(X))
    assert (written["y_lower"] < written["y_upper"]).all()
    assert written["site"][0] == "'" + LABELS[0]

    skodesr.save(system, tmp_path / "s.json")
    frame = (
        system.simulate([0.5, 0.2], np.linspace(0, 3, 9), {"u": 0.3}).iloc[:, :1].assign(u=0.3).reset_index()
    )
    frame.assign(run="left").to_csv(tmp_path / "run.csv", index=False)
    main(["predict", str(tmp_path / "s.json"), str(tmp_path / "run.csv")])
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(written[frame.columns], frame, atol=1e-4)
    assert set(written["run"]) == {"left"}
