"""Definitions, `where`, starts at rest and formulas of the noise, in exports, LaTeX, reports and stored models."""

import copy
import ctypes
import pickle
import re
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import skodesr
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._estimators.report import html_report

ODD = 'a"<b>&lt; */ #'
CASES = {
    "strict": "where(x < 2, k*shifted, 7)",
    "weak": f"where(x <= 2, 1, `{ODD}`) + `{ODD}`",
    "joined": "where(1 <= x < 3 and (z > 1 or x + z >= 3.5), x, -z)",
    "undefined": "where(log(z) > 0, 1, k)",
    "fixed": "where(k > 0, x, z)",
}
DEFINE = {"shifted": "log(2 - x)", ODD: "2*twice", "twice": "2*z"}
# These rows lie on each threshold, and beyond the domain of a branch and of a condition.
ASKED = pd.DataFrame({"x": [1.0, 2.0, 3.0, 2.5, 0.5, 1.5], "z": [1.0, 2.0, 2.0, 1.0, -1.0, 0.5]})


def cases(x, z, k=3.0):
    with np.errstate(all="ignore"):
        columns = [
            np.where(x < 2, k * np.log(2 - x), 7),
            np.where(x <= 2, 1, 4 * z) + 4 * z,
            np.where((x >= 1) & (x < 3) & ((z > 1) | (x + z >= 3.5)), x, -z),
            np.where(z < 0, np.nan, np.where(z > 1, 1, k)),
            x,
        ]
    return np.column_stack(columns)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0.2, 4, (60, 2)), columns=["x", "z"])
    y = pd.DataFrame(cases(X["x"], X["z"]) + rng.normal(0, 0.01, (60, 5)), columns=list(CASES))
    constants = {"k": 2.0, "s": (0, 0.01, 1)}
    return GraphEqRegressor(
        known=CASES, define=DEFINE, constants=constants, sigma={"fixed": "s*sqrt(z)"}
    ).fit(X, y)


@pytest.fixture(scope="module")
def resting():
    """A and B keep their total. B begins at rest only if `kept` says so."""
    runs = []
    t = np.linspace(0, 4, 15)
    rng = np.random.default_rng(0)
    for before, after, kept in ((1.0, 3.0, 1.0), (2.0, 0.5, 0.0)):
        first = 2 * 0.5 / (0.5 + 0.8 * before)
        total = 2 if kept else first + 1
        last = total * 0.5 / (0.5 + 0.8 * after)
        a = last + (first - last) * np.exp(-(0.5 + 0.8 * after) * t)
        seen = 3 * a * rng.normal(1, 0.01, len(t))
        runs.append(
            pd.DataFrame(
                {"t": [0, *t], "seen": [np.nan, *seen], "u": [before, *[after] * len(t)], "kept": kept}
            )
        )
        t = t / 2
    return MIORegressor(
        known={"A": "-flux", "B": "flux"},
        define={"flux": "where(u > 0, kf*u*A, 0) - kb*B", "seen": "3*A"},
        constants={"kf": (0, 1, 5), "kb": (0, 1, 5), "s": (0, 0.02, 1)},
        inputs=["u", "kept"],
        starts={"A": "steady(2)", "B": "where(kept > 0, steady(0), 1)"},
        sigma="s*seen",
        random_state=0,
    ).fit(runs)


@pytest.fixture(scope="module")
def searched():
    x = np.linspace(0.2, 5, 40)
    y = 2 * x / (1 + x) + np.where(x < 2, 0, 1) + np.random.default_rng(0).normal(0, 0.05, 40)
    model = GraphEqRegressor(
        known="rate + where(x < 2, 0, 1)",
        define={"rate": "`f_<b>`(x)"},
        functions=["f_<b>"],
        proposals="search",
        effort=0.1,
        random_state=0,
    )
    return model.fit(pd.DataFrame({"x": x}), pd.Series(y, name="y"))


def run(code):
    exec(code, names := {})
    return names


def printed(folder, program, *arguments, **files):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def numbers(text):
    return np.array(text.split(), float)


def compiled(code, folder):
    flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC"]
    printed(folder, "cc", *flags, "m.c", "-o", "m.so", "-lm", m_c=code)
    return ctypes.CDLL(str(folder / "m.so"))


def doubles(*values):
    return (ctypes.c_double * len(values))(*values)


def expected_cases(table):
    return cases(ASKED["x"], ASKED["z"], table.constants_["value"][0])


def test_where_in_python_is_exact_and_silent(table):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        values = run(table.export())["predict"](ASKED)
    np.testing.assert_allclose(values, expected_cases(table), rtol=1e-12)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.testing.assert_allclose(values, table.predict(ASKED), rtol=1e-12)


def test_where_in_c(table, tmp_path):
    library = compiled(table.export("c"), tmp_path)
    for row, expected in zip(ASKED.to_numpy(), expected_cases(table), strict=True):
        library.predict(doubles(*row), out := doubles(*[0] * 5))
        np.testing.assert_allclose(list(out), expected, rtol=1e-12)


@pytest.mark.parametrize("language", ["matlab", "r", "julia"])
def test_where_in_other_languages(table, tmp_path, language):
    rows = [f"{x}, {z}" for x, z in ASKED.to_numpy()]
    code = table.export(language)
    if language == "matlab":
        call = f"printf('%.17g ', predict([{'; '.join(rows)}])')"
        text = printed(tmp_path, "octave-cli", "-q", "--eval", call, predict_m=code)
    elif language == "r":
        code += f"cat(sprintf('%.17g', t(predict(matrix(c({', '.join(rows)}), 6, byrow = TRUE)))))"
        text = printed(tmp_path, "Rscript", "m.R", m_R=code)
    else:
        code += f"for row in [[{'], ['.join(rows)}]] println(join(predict(row), ' ')) end"
        text = printed(tmp_path, "julia", "m.jl", m_jl=code)
    np.testing.assert_allclose(numbers(text), expected_cases(table).ravel(), rtol=1e-12)


def test_excel_has_conditions_and_writes_definitions_out(table):
    _, weak, joined, _, fixed = table.export("excel").splitlines()
    assert weak == "=IF(COUNT(A2, B2)<2, NA(), 4.0*B2 + IF(A2 > 2.0, 4.0*B2, 1.0))"
    assert all(part in joined for part in ("AND(", "OR(", "A2 >= 1.0", "A2 < 3.0"))
    assert re.search(r' \+ N\("sigma = [\d.]+\*SQRT\(B2\)"\)$', fixed)


@pytest.mark.parametrize("language", ["python", "c", "julia", "matlab", "r"])
def test_a_definition_is_computed_once_and_sigma_is_a_comment(table, language):
    code = table.export(language)
    assert len(re.findall(r"2\.0\.?\*z_", code)) == 1
    assert len(re.findall(r"twice_ (=|<-) ", code)) == 1
    assert "sign" not in code
    assert "<b>" not in code
    assert re.search(r'^(#|//|%) sigma of "fixed".*sqrt\(z_\)', code, re.MULTILINE)


def test_a_definition_is_written_out_where_it_cancels():
    x = np.linspace(1, 3, 20)
    model = GraphEqRegressor(known="v/x + x", define={"v": "k*x"}, constants=["k"])
    model.fit(pd.DataFrame({"x": x}), 2 + x)
    assert run(model.export())["predict"]([[0.0]]) == pytest.approx([2])


def test_a_definition_is_written_out_where_units_are_converted():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 2)), columns=["a", "b"])
    y = (3 * (X["a"] + X["b"] / 1000)).rename("y")
    units = {"a": "m", "b": "mm", "y": "m"}
    model = GraphEqRegressor(known="k*length", define={"length": "a + b"}, constants=["k"], units=units).fit(
        X, y
    )
    np.testing.assert_allclose(run(model.export())["predict"](X), y, rtol=1e-6)
    assert "length" not in model.export() + model.latex()
    assert "length =" not in model.summary()


def test_a_dose_within_a_definition_still_jumps():
    t = np.arange(8.0)
    data = pd.DataFrame({"t": t, "C": 5 * np.exp(-0.3 * t), "amount": 100.0 * (t == 0)})
    model = MIORegressor(
        known="inflow - loss",
        define={"inflow": "amount/V", "loss": "k*C"},
        constants=["k", "V"],
        inputs={"amount": "dose"},
    )
    code = run(model.fit(data).export())
    assert code["jump"](0, [0], [100]) == pytest.approx([5], rel=1e-4)
    assert code["rhs"](0, [1], [100]) == pytest.approx([-0.3], rel=1e-4)


@pytest.mark.parametrize("kept", [0, 1])
def test_python_finds_the_rest(resting, kept):
    code = run(resting.export())
    start = code["start"](0, [np.nan] * 2, [4, kept])
    kf, kb = resting.constants_["value"][:2]
    a = 2 * kb / (kb + 4 * kf)
    np.testing.assert_allclose(start, [a, 2 - a if kept else 1], rtol=1e-6)

    end = solve_ivp(code["rhs"], (0, 1), start, args=([4, kept],), rtol=1e-10).y[:, -1]
    expected = resting.simulate({}, [0, 1], {"u": 4, "kept": kept}).iloc[1]
    np.testing.assert_allclose([*code["observe"](1, end, [4, kept]), *end], expected, rtol=1e-6)


def test_python_gives_nan_without_a_rest():
    t = np.linspace(0, 4, 12)
    data = pd.DataFrame({"t": [0, *t], "x": [np.nan, *(2 - np.exp(-t))], "u": [1, *[2] * 12], "w": 1.0})
    model = MIORegressor(known="u - k*w*x", constants={"k": 0.8}, inputs=["u", "w"], starts="steady").fit(
        data
    )
    start = run(model.export())["start"]
    assert start(0, [0], [3, 1]) == pytest.approx([3], rel=1e-4)
    assert np.isnan(start(0, [0], [3, 0])).all()


def test_c_gives_no_wrong_start_and_the_way_to_the_right_one(resting, tmp_path):
    code = resting.export("c")
    assert 'begin at rest, under the first inputs: ["A", "B"]' in code
    library = compiled(code, tmp_path)

    def call(name, x):
        getattr(library, name)(ctypes.c_double(0), doubles(*x), doubles(4, 0), out := doubles(0, 0))
        return list(out)

    np.testing.assert_array_equal(call("start", [5, 5]), [np.nan, 1])
    settled = solve_ivp(lambda _, x: call("rhs", x), (0, 20), call("origin", [5, 5]), rtol=1e-9).y[:, -1]
    expected = resting.simulate({}, [0, 1], {"u": 4, "kept": 0})[["A", "B"]].iloc[0]
    np.testing.assert_allclose(call("after_rest", settled), expected, rtol=1e-5)


@pytest.mark.parametrize("language", ["matlab", "r", "julia"])
def test_a_rest_in_other_languages(resting, tmp_path, language):
    code = resting.export(language)
    if language == "matlab":
        call = "[r, ~, s, ~, o, a] = rhs(0, [5; 6], [4, 0]); printf('%.17g ', [r; s; o; a])"
        text = printed(tmp_path, "octave-cli", "-q", "--eval", call, rhs_m=code)
    elif language == "r":
        code += (
            "for (f in c(rhs, start, origin, after_rest)) cat(sprintf('%.17g ', unlist(f(0, 5:6, c(4, 0)))))"
        )
        text = printed(tmp_path, "Rscript", "m.R", m_R=code)
    else:
        code += "for f in (rhs, start, origin, after_rest) println(join(f([5, 6], [4, 0], 0), ' ')) end"
        text = printed(tmp_path, "julia", "m.jl", m_jl=code)
    kf, kb = resting.constants_["value"][:2]
    flux = 20 * kf - 6 * kb
    np.testing.assert_allclose(numbers(text), [-flux, flux, np.nan, 1, 2, 0, 5, 1], rtol=1e-12)


def test_latex_has_definitions_cases_and_sigma(resting):
    rows = resting.latex().splitlines()
    assert r"\frac{d\,A}{dt} &= - \text{flux} \\" in rows
    (flux,) = (row for row in rows if row.startswith(r"\text{flux} &="))
    assert r"\begin{cases}" in flux
    assert "u > 0" in flux
    assert sum(row.startswith(r"\text{seen} &=") for row in rows) == 1
    assert any(row.startswith(r"\sigma_{\text{seen}} &= s") for row in rows)


def test_an_unknown_function_stands_in_its_definition(searched):
    call = r"\text{f\_\textless{}b\textgreater{}}\left(x\right)"
    assert rf"\text{{rate}} &= {call}" in searched.latex()
    assert f"\n{call} &= " in searched.latex()
    x = pd.DataFrame({"x": [0.5, 2.0, 3.0]})
    np.testing.assert_allclose(run(searched.export())["predict"](x), searched.predict(x), rtol=1e-12)
    assert "rate_ = " in searched.export()


def test_a_rival_shows_only_its_function(searched):
    summary = copy.deepcopy(searched).select(1).summary()
    rivals = [line for line in summary.splitlines() if line.startswith("Rival")]
    assert rivals
    assert all("`f_<b>`(x) = " in line and "where" not in line for line in rivals)


@pytest.mark.parametrize(
    ("name", "shown"), [("table", "twice="), ("resting", "σseen="), ("searched", "rate=f_")]
)
def test_the_report_typesets_each_part(name, shown, request):
    page = html_report(request.getfixturevalue(name), "Title", [])
    assert "<b>" not in page
    # Each formula must be well formed, although its names and its conditions hold angle brackets.
    formulas = re.findall("<math>.*?</math>", page)
    trees = [ElementTree.fromstring(re.sub("&(?!lt;|gt;|amp;|#)\\w+;", "", formula)) for formula in formulas]
    text = "".join(piece for tree in trees for piece in tree.itertext())
    assert shown in text
    assert "otherwise" in text


@pytest.mark.parametrize("name", ["table", "resting", "searched"])
def test_stored_models_print_and_export_alike(name, request, tmp_path):
    model = request.getfixturevalue(name)
    skodesr.save(model, tmp_path / "m.json")
    for stored in (skodesr.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert stored.summary() == model.summary()
        assert stored.latex() == model.latex()
        for format in ("python", "sbml" if name == "resting" else "excel"):
            assert stored.export(format) == model.export(format)
        if name == "resting":
            question = ({}, [0, 1], {"u": 4, "kept": 1})
            pd.testing.assert_frame_equal(stored.simulate(*question), model.simulate(*question))
