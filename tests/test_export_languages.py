"""Each export, run in its own language, agrees with `predict` and `simulate`. A language that is absent is skipped."""

import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest

from skodesr import GraphEqRegressor, MIORegressor
from tests.support import ORAL, oral_study

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:The fit saw no group")
KNOWN = {
    "all": "k*min(a, b)**(3/2)/pi - sign(b - 2)*log(b) + exp(-abs(a - 2))/(a + b)**2 - a**2 + tan(a/4)*atan(b)",
    "root": "c*abs(sqrt(a - 1))",
    "clipped": "max(log(a - 1), d) + asin(b/4)*sign(sqrt(b))",
    "power": "(a - 1)**n + sin(a)*cos(b)*tanh(a)",
    "level": "m",
}
ASKED = pd.DataFrame(
    {"a": [1.5, 2.5, 0.5, 2.0, 2.0], "b": [2.5, 1.5, 2.0, -1.0, 5.0], "g": ["Aa", "aa", "new", "Aa", "aa"]}
)
NUMBERED = ASKED.assign(g=[1, 2, 0, 1, 2]).to_numpy()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1.1, 3, (2, 40))
    k = np.tile([2, -3], 20)
    y = {
        "all": k * np.minimum(a, b) ** 1.5 / np.pi
        - np.sign(b - 2) * np.log(b)
        + np.exp(-abs(a - 2)) / (a + b) ** 2
        - a**2
        + np.tan(a / 4) * np.arctan(b),
        "root": -2 * np.sqrt(a - 1),
        "clipped": np.maximum(np.log(a - 1), -0.5) + np.arcsin(b / 4),
        "power": (a - 1) ** 1.3 + np.sin(a) * np.cos(b) * np.tanh(a),
        "level": np.full(40, 5.0),
    }
    model = GraphEqRegressor(known=KNOWN, constants=[*"kcdnm"], group="g", per_group=["k"], random_state=0)
    return model.fit(
        pd.DataFrame({"a": a, "b": b, "g": ["Aa", "aa"] * 20}), pd.DataFrame(y) + rng.normal(0, 0.01, (40, 5))
    )


@pytest.fixture(scope="module")
def study():
    return MIORegressor(random_state=0, **ORAL).fit(oral_study(4)[0])


def printed(folder, program, *arguments, **files):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    if "no package called" in done.stderr:
        pytest.skip("deSolve is not installed")
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_agrees(text, expected, rtol=1e-12):
    np.testing.assert_allclose(np.array(text.split(), float), np.ravel(expected), rtol=rtol)


def rows(between, within=", "):
    return between.join(within.join(map(str, row)) for row in NUMBERED)


def test_predict_is_nan_where_the_formula_is_undefined(table):
    assert np.isnan(table.predict(ASKED)).sum(axis=0).tolist() == [1, 1, 3, 1, 0]
    assert np.array_equal(np.isnan(table.bands(ASKED)[0]), np.isnan(table.predict(ASKED)))
    assert table.score(ASKED, np.ones((5, 5))) == -np.inf
    assert np.isfinite(table.score(ASKED, np.eye(5), sample_weight=[1, 1, 0, 0, 0]))


def test_a_table_in_python(table):
    exec(table.export("python"), code := {})
    np.testing.assert_allclose(code["predict"](ASKED), table.predict(ASKED), rtol=1e-12)
    for predict in (code["predict"], table.predict):
        np.testing.assert_array_equal(predict(ASKED.assign(g=ASKED["g"] + "\u00a0")), predict(ASKED))
        with pytest.raises(ValueError, match="'AA' is nearly the fit's 'Aa'"):
            predict(ASKED.assign(g="AA"))


def test_a_table_in_c(table, tmp_path):
    code = f"""#include <stdio.h>
int main(void) {{
    double x[5][3] = {{{{{rows("}, {")}}}}}, out[5];
    for (int i = 0; i < 25; i++) {{ predict(x[i / 5], out); printf("%.17g ", out[i % 5]); }}
}}"""
    printed(
        tmp_path, "cc", "-std=c99", "-Wall", "-Werror", "m.c", "-o", "m", "-lm", m_c=table.export("c") + code
    )
    assert_agrees(printed(tmp_path, str(tmp_path / "m")), table.predict(ASKED))


def test_a_table_in_octave(table, tmp_path):
    code = f"printf('%.17g ', predict([{rows('; ')}])')"
    text = printed(tmp_path, "octave-cli", "-q", "--eval", code, predict_m=table.export("matlab"))
    assert_agrees(text, table.predict(ASKED))


def test_a_table_in_r(table, tmp_path):
    code = f"X <- matrix(c({rows(', ')}), 5, byrow = TRUE)\n"
    code += "cat(sprintf('%.17g', c(t(predict(X)), predict(as.data.frame(X)[1, ]))))"
    expected = table.predict(ASKED)
    assert_agrees(printed(tmp_path, "Rscript", "m.R", m_R=table.export("r") + code), [*expected, expected[0]])


def test_a_table_in_julia(table, tmp_path):
    code = f"for row in [[{rows('], [')}]] println(join(predict(row), ' ')) end"
    assert_agrees(printed(tmp_path, "julia", "m.jl", m_jl=table.export("julia") + code), table.predict(ASKED))


def test_a_table_in_a_spreadsheet(table, tmp_path):
    book, formulas = openpyxl.Workbook(), table.export("excel").splitlines()
    for line, row in enumerate([*ASKED.to_numpy().tolist(), [None, 2.0, "Aa"], [2.0, 2.0, "AA"]], 1):
        moved = [
            openpyxl.formula.translate.Translator(f, "D2").translate_formula(f"D{line}") for f in formulas
        ]
        book.active.append([*row, *(formula.replace("SWITCH", "_xlfn.SWITCH") for formula in moved)])
    book.save(tmp_path / "m.xlsx")
    printed(
        tmp_path,
        "soffice",
        f"-env:UserInstallation={tmp_path.as_uri()}",
        "--headless",
        "--convert-to",
        "csv",
        "m.xlsx",
    )
    values = pd.read_csv(tmp_path / "m.csv", header=None).iloc[:, 3:].apply(pd.to_numeric, errors="coerce")
    np.testing.assert_allclose(values[:5], table.predict(ASKED), rtol=1e-8)
    assert values.iloc[5:, 0].isna().all()


@pytest.mark.parametrize(
    ("format", "command", "file", "code"),
    [
        (
            "r",
            ["Rscript", "m.R"],
            "m_R",
            "x <- start(0, c(NA, NA), 0)\nx <- x + jump(0, x, 100)\n"
            "cat(deSolve::ode(x, c(0, 5), rhs, 0, rtol = 1e-10, atol = 1e-10)[2, -1])",
        ),
        (
            "matlab",
            [
                "octave-cli",
                "-q",
                "--eval",
                "[~, jump, start] = rhs(0, [0; 0], 100); [~, x] = ode45(@(t, x) rhs(t, x, 0), [0, 5], start + jump, "
                "odeset('RelTol', 1e-9, 'AbsTol', 1e-9)); printf('%.9g ', x(end, :))",
            ],
            "rhs_m",
            "",
        ),
        (
            "julia",
            ["julia", "m.jl"],
            "m_jl",
            "x = start([NaN, NaN], [0], 0); x += jump(x, [100], 0); h = 1e-3\n"
            "for _ in 1:5000 global x += h * rhs(x + h / 2 * rhs(x, [0], 0), [0], 0) end\nprint(join(x, ' '))",
        ),
    ],
    ids=["r", "octave", "julia"],
)
def test_a_start_a_dose_and_a_course(study, tmp_path, format, command, file, code):
    text = printed(tmp_path, *command, **{file: study.export(format) + code})
    assert_agrees(text, study.simulate({}, [0, 5], {"amount": 100}).iloc[1], rtol=1e-5)
