import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import skodesr
from skodesr.cli import main
from tests.support import PREDATOR_PREY, solve

ODD = "=<b>"  # a formula to a spreadsheet, and a tag to a browser


@pytest.fixture
def folder(tmp_path, monkeypatch, frames):
    monkeypatch.chdir(tmp_path)
    runs = (
        pd.concat(frames, keys=[*"abc"], names=["pond", None])
        .reset_index(0)
        .rename(columns={"predator": ODD})
    )
    runs.to_csv("runs.csv", index=False, sep=";", decimal=",")
    x = np.linspace(1, 3, 40)
    pd.DataFrame({"x": [*x, np.nan], "y": [*3 * x**2, 1], "kind": "a"}).to_csv("table.csv", index=False)
    return tmp_path


def test_from_a_file_to_a_report_and_a_forecast(folder, capsys):
    outputs = "--save m.json --plot p.png --report r.html"
    main(f"ode runs.csv --time time --run pond --require prey=+prey {outputs}".split())
    model = skodesr.load("m.json")
    assert capsys.readouterr().out == model.summary() + "\n"
    assert model.require == {"prey": ["+prey"]}
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")
    report = (folder / "r.html").read_text(encoding="utf-8")
    assert report.count('src="data:image/png') == report.count("src=") == 5
    assert "&lt;b&gt;" in report
    assert "<b>" not in report

    main(
        [
            "simulate",
            "m.json",
            "--start",
            "prey=3",
            f"{ODD}=1",
            "--until",
            "5",
            "--points",
            "11",
            "--level",
            "0.9",
        ]
    )
    forecast = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(forecast.columns[:4]) == ["time", "prey", f"'{ODD}", "prey_lower"]
    np.testing.assert_allclose(
        forecast.iloc[:, 1:3], solve(PREDATOR_PREY, (3, 1), np.arange(11) / 2), rtol=0.08
    )
    main(["simulate", "m.json", "--out", "f.csv"])
    assert pd.read_csv("f.csv").dropna().shape == (201, 3)


def test_a_forecast_with_inputs(folder, capsys):
    t = np.linspace(0, 9, 200)
    pd.DataFrame({"s": t, "u": np.cos(t), "x": np.sin(t)}).to_csv("driven.csv", index=False)
    main(["ode", "driven.csv", "--time", "s", "--inputs", "u", "--proposals", "search", "--save", "m.json"])
    capsys.readouterr()
    for inputs, last in (("driven.csv", np.sin(4)), ("u=2", 8)):
        main(f"simulate m.json --start x=0 --until 4 --inputs {inputs}".split())
        assert pd.read_csv(io.StringIO(capsys.readouterr().out))["x"].iloc[-1] == pytest.approx(
            last, rel=0.01
        )


def test_a_users_own_model(folder, capsys):
    rates = ["--known", "prey=a*prey - f(prey, `=<b>`)", "--functions", "f"]
    with pytest.raises(SystemExit):
        main(["ode", "runs.csv", "--run", "pond", "--known", "prey=a*", "--constants", "a"])
    assert "known['prey']: Cannot read" in capsys.readouterr().err
    main(
        [
            "ode",
            "runs.csv",
            "--run",
            "pond",
            *rates,
            "--constants",
            "a=0:",
            "--noise",
            "relative",
            "--save",
            "m.json",
        ]
    )
    model = skodesr.load("m.json")
    assert (model.constants, model.noise, list(model.functions_)) == ({"a": (0, None)}, "relative", ["f"])
    given = "--known a*x^n --guesses a*x --constants a n=1:2:5 --sigma 0.1 --save m.json"
    main(f"table table.csv --target y {given}".split())
    assert skodesr.load("m.json").constants_["value"].tolist() == pytest.approx([3, 2])
    assert "Chi-square" in capsys.readouterr().out


def test_table_in_its_own_process(folder):
    command = [
        sys.executable,
        "-m",
        "skodesr",
        *["table", "table.csv", "--target", "y", "--proposals", "search", "--report", "r.html"],
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "\ny = 3*x**2\n" in done.stdout
    assert "warning: 1 of 41 rows have a blank cell, and were left out.\n" in done.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ode absent.csv", "absent.csv: No such file"),
        ("ode runs.csv", "pass it as --run or --variable."),
        ("ode runs.csv --time age", "is not among the columns"),
        ("ode runs.csv --run pond --forbid prey=fox", "'fox' is not among the names"),
        ("ode runs.csv --run pond --effort -1", "effort must be"),
        ("ode runs.csv --run pond --save nowhere/m.json", "no such folder"),
        ("ode runs.csv --run pond --report runs.csv", "would replace"),
        ("ode runs.csv --run pond --plot p.doc", "must end in"),
        ("ode runs.csv --order 3", "invalid choice"),
        ("table table.csv", "required: --target"),
        ("table table.csv --target z", "'z' is not among the columns"),
        ("table runs.csv --target prey", "['pond'] do not hold numbers"),
        ("simulate table.csv", "not a model"),
    ],
)
def test_a_mistake_gets_one_line(folder, capsys, command, message):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    out, error = capsys.readouterr()
    assert (stop.value.code > 0, out, error.count("\n")) == (True, "", 1)
    assert message in error


def test_a_closed_pipe_loses_no_model_and_one_column_is_enough_to_predict(folder, monkeypatch, capsys):
    class Closed(io.StringIO):
        def write(self, _):
            raise BrokenPipeError

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Closed())
        with pytest.raises(SystemExit):
            main(["table", "table.csv", "--target", "y", "--columns", "x", "y", "--save", "m.json"])
    (folder / "new.csv").write_text("x\n2\n2.5\n")
    main(["predict", "m.json", "new.csv"])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["y_predicted"].tolist() == pytest.approx(
        [12, 18.75]
    )


def test_standard_models_are_listed_named_and_left_out(folder, capsys):
    main(["models"])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).equals(skodesr.standard_models())
    main(["table", "table.csv", "--target", "y", "--known", "power_law"])
    assert "y = a*x^b\n" in capsys.readouterr().out
    main(["table", "table.csv", "--target", "y", "--standard", "none", "--save", "m.json"])
    assert skodesr.load("m.json").standard is None
