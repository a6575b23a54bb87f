"""The commands keep labels and unused columns as they came, and `predict` reads a file as the fit did."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

import skodesr
from skodesr.cli import main

X = np.linspace(1, 9, 24)
LINE = "--target y --known a*x --constants a --save m.json"
DECAY = "--known=-k*A --constants k --save m.json"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text):
        capsys.readouterr()
        main(text.split())
        return capsys.readouterr().out

    return run


def texts(output):
    return pd.read_csv(io.StringIO(output), dtype=str, keep_default_na=False)


def test_unused_columns_cost_no_row_and_pass_unchanged(command):
    odd = ["007", "1.10", "123456789012345679", "01/02/2024", "(0, 5]", "<0.1", "-2.50", "NA"]
    table = pd.DataFrame({"note": odd * 3, "x": X, "ph": np.where(X < 2, 7.0, np.nan), "y": 2 * X})
    table.to_csv("a.csv", index=False)
    assert "Data: 24 rows" in command(f"table a.csv {LINE}")
    written = texts(command("predict m.json a.csv"))
    pd.testing.assert_frame_equal(written[table.columns], texts(table.to_csv(index=False)))
    np.testing.assert_allclose(written["y_predicted"].astype(float), 2 * X)


def test_a_search_takes_back_the_rows_that_an_idle_column_cost(command, capsys):
    table = pd.DataFrame({"x": X, "ph": np.where(X < 3, np.nan, 7 + np.cos(9 * X)), "y": 2 * X})
    table.to_csv("a.csv", index=False)
    assert "Data: 24 rows" in command("table a.csv --target y --proposals search --forbid ph")
    table.assign(ph=table["ph"].where(X > 7)).to_csv("a.csv", index=False)
    with pytest.raises(SystemExit):
        command("table a.csv --target y")
    assert "['ph'] leave only 6 of 24 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    "labels",
    [
        ["01", "1"],
        ["1.1", "1.10"],
        [123456789012345678, 123456789012345679],
        [True, False],
        [0.5, 2.0],
        pd.to_datetime(["2024-01-30", "2024-02-13"]),
        pd.cut([1, 7], [0, 5, 10]),
    ],
)
def test_groups_are_found_again(command, labels):
    table = pd.DataFrame({"x": X, "g": pd.Series(labels).iloc[[0, 1] * 12].reset_index(drop=True)})
    y = pd.Series(np.tile([1, 3], 12) * X + 0.01 * np.cos(9 * X), name="y")
    model = skodesr.GraphEqRegressor(group="g", known="a*x", constants=["a"], per_group=["a"]).fit(table, y)
    skodesr.save(model, "python.json")
    table.assign(y=y).to_csv("a.csv", index=False)
    table.to_csv("b.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    command(f"table a.csv --group g --per-group a {LINE}")
    for pair in ("m.json a.csv", "python.json a.csv", "python.json b.csv"):
        np.testing.assert_allclose(
            texts(command(f"predict {pair}"))["y_predicted"].astype(float), y, atol=0.03
        )
    exec(model.export(), code := {})
    np.testing.assert_allclose(code["predict"](table), model.predict(table))


def test_predict_reads_a_table_as_the_fit_did(command, capsys):
    rows = "".join(
        f"{kind}\t{x}\t{slope * int(x.replace('.', ''))}\n"
        for kind, slope in (("ü", 2), ("ö", 5))
        for x in ("850", "990", "1.200", "1.450")
    )
    with open("a.txt", "w", encoding="cp850") as file:
        file.write(rows)
    command(f"table a.txt --names kind x y --encoding cp850 --decimal , --where kind=ü {LINE}")
    written = texts(command("predict m.json a.txt"))
    assert written["x"].tolist() == ["850", "990", "1200", "1450"]
    np.testing.assert_allclose(written["y_predicted"].astype(float), [1700, 1980, 2400, 2900])
    pd.DataFrame({"y": [0], "other": [0], "X": [2.5]}).to_csv("new.csv", index=False)
    assert float(texts(command("predict m.json new.csv"))["y_predicted"][0]) == pytest.approx(5)


@pytest.fixture
def flasks(command):
    t = np.arange(8.0)
    runs = [
        pd.DataFrame({"day": t, "flask": f, "A": a * np.exp(-0.3 * t), "tube": [f"0{k}" for k in range(8)]})
        for f, a in (("1.1", 1), ("1.10", 9))
    ]
    (table := pd.concat(runs).sort_values("day", kind="stable", ignore_index=True)).to_csv(
        "a.csv", index=False
    )
    return table


def test_predict_keeps_runs_apart(command, flasks):
    command(f"ode a.csv --time day --run flask --columns A {DECAY}")
    written = texts(command("predict m.json a.csv"))
    pd.testing.assert_frame_equal(written[["flask", "tube"]], flasks[["flask", "tube"]])
    np.testing.assert_allclose(written["A"].astype(float), flasks["A"], rtol=1e-4)


def test_predict_asks_for_the_runs_of_a_model_from_python(command, flasks, capsys):
    runs = skodesr.read_trajectories("a.csv", "day", "flask", columns=["A"])
    skodesr.save(skodesr.MIORegressor(known="-k*A", constants=["k"]).fit(runs), "m.json")
    with pytest.raises(SystemExit):
        command("predict m.json a.csv")
    assert "'flask' may label runs. Say so with --run" in capsys.readouterr().err
    np.testing.assert_allclose(
        texts(command("predict m.json a.csv --run flask"))["A"].astype(float), flasks["A"], rtol=1e-4
    )


def test_an_event_table_in_the_long_format(command):
    rows = "".join(
        f"007,{t},A,{5 * np.exp(-0.3 * t) + 5 * np.exp(-0.3 * (t - 4)) * (t > 4)},,,\n" for t in range(1, 9)
    )
    with open("a.csv", "w") as file:
        file.write("ID,TIME,WHAT,DV,AMT,ADDL,II\n007,0,,,100,1,4\n" + rows)
    command(
        "ode a.csv --run ID --variable WHAT --value DV --inputs AMT=dose --starts A=0 "
        "--known AMT/V-k*A --constants k V --save m.json"
    )
    written = texts(command("predict m.json a.csv"))
    assert (set(written["ID"]), written["ADDL"][0], len(written)) == ({"007"}, "1", 9)
    np.testing.assert_allclose(written["A"][1:].astype(float), pd.read_csv("a.csv")["DV"][1:], rtol=1e-4)


def test_simulate_takes_doses_at_their_durations(command):
    t = np.arange(0, 48, 4)
    run = pd.DataFrame(
        {"time": [f"{h} h" for h in t], "A": 10 * np.exp(-0.05 * t), "dose": np.where(t, np.nan, 10)}
    )
    run.to_csv("a.csv", index=False)
    command("ode a.csv --inputs dose=dose --starts A=0 --known dose-k*A --constants k --save m.json")
    pd.DataFrame({"time": ["1.00:00:00"], "dose": 5, "nurse": ["Ada"]}).to_csv("doses.csv", index=False)
    forecast = texts(command("simulate m.json --start A=0 --until 3 --points 3 --inputs doses.csv"))
    np.testing.assert_allclose(
        forecast["A"].astype(float), [0, 5 * np.exp(-0.6), 5 * np.exp(-2.4)], rtol=1e-4
    )


def test_standard_output_is_utf_8_whatever_its_encoding(command, monkeypatch):
    pd.DataFrame({"x": X, "y": 2 * X, "lab": "東京"}).to_csv("a.csv", index=False)
    command(f"table a.csv {LINE}")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    main(["predict", "m.json", "a.csv"])
    assert ",東京," in written.getvalue().decode()
