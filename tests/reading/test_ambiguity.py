"""What can be read in two ways is refused, and the option that the refusal names settles it."""

import sys
import types

import numpy as np
import pandas as pd
import pytest

from skodesr import read_table, read_trajectories

pytestmark = pytest.mark.filterwarnings("error")
BODY = "".join(f"{k},{k + 0.5}\n" for k in range(5))


@pytest.mark.parametrize(
    ("content", "message", "options", "last"),
    [
        (
            "time\tN\n0\t850\n1\t990\n2\t1.200\n",
            "line 4: '1.200' .* decimal=",
            {"decimal": ","},
            [850, 990, 1200],
        ),
        (
            "t,N\n0.5,850\n1.5,990\n2.5,1.234\n",
            "line 4: '1.234' .* decimal=",
            {"decimal": "."},
            [850, 990, 1.234],
        ),
        ("t;N\n0,5;850\n1,5;1,200\n", "line 3: '1,200' .* decimal=", {"decimal": ","}, [850, 1.2]),
        (
            "t,N\n" + "1,1.200\n" * 700 + "2,850\n",
            "line 2: .* decimal=",
            {"decimal": "."},
            [1.2] * 700 + [850],
        ),
        ("x\n1,5\n2,25\n", "line 2: '1,5' could be one number or two", {"decimal": ","}, [1.5, 2.25]),
        ("Monday\n1,5\n2,25\n", "one number or two", {"decimal": "."}, [5, 25]),
        (
            "0,1,2\n0.5,2.5,3.1\n1.5,2.2,3.3\n",
            "line 1 .* header .* names=",
            {"names": [*"abc"]},
            [2, 3.1, 3.3],
        ),
        (",50,20\n0,2.5,3.1\n1,2.2,3.3\n", "line 1 .* header .* names=", {"names": [*"abc"]}, [20, 3.1, 3.3]),
        ("600,340\n1,2\n3,1\n2,2\n", "line 1 .* header .* names=", {"names": [*"ab"]}, [340, 2, 1, 2]),
        ("voltage,charge\nV,Q\n1,2\n2,4\n", "line 1 and line 2 .* names=", {"names": [*"ab"]}, [2, 4]),
        (",N\n1990,5\n1995,4\n", "first column.* columns=", {"columns": ["N", ""]}, [1990, 1995]),
        (
            "x,day\n1,24-01-10\n2,24-01-11\n",
            "line 2: '24-01-10' could have the year first or last.* dayfirst=",
            {"dayfirst": True},
            [pd.Timestamp("2010-01-24"), pd.Timestamp("2011-01-24")],
        ),
        (
            "id,x\na,1\nTotal,70\nb,2\nc,4\n",
            "line 3: 'Total' .* where=",
            {"where": {"id": [*"abc"]}},
            [1, 2, 4],
        ),
        (
            "x,name\n1,Müller\n2,Möller\n".encode("cp850"),
            "encoding=",
            {"encoding": "cp850"},
            ["Müller", "Möller"],
        ),
        ("x,name\n1,ü\n2,ö\n".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, ["ü", "ö"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_the_option_that_settles_it(file, content, message, options, last):
    with pytest.raises(ValueError, match=message):
        read_table(file(content))
    assert read_table(file(content), **options).iloc[:, -1].tolist() == last


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("t,left\n0,100\n0.5,54.321\n1,12.345\n", [100, 54.321, 12.345]),
        ("t,x\n0,0\n1,1.250\n2,2.500\n", [0, 1.25, 2.5]),
        ("t,x\n0,12.000\n1,1.250\n2,850.000\n", [12, 1.25, 850]),
        ("t,x\n0,850\n1,1.200\n2,0.125\n", [850, 1.2, 0.125]),
        ("x\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("0,100\n1,60\n2,37\n", [100, 60, 37]),
        ("# t x y\n0 1 2\n0.5 1.5 2.5\n", [2, 2.5]),
        ("Operator:,Ada\nx,y\n1,2\n2,4\n", [2, 4]),
        ("x,code\n1,123456789012345678\n2,123456789012345679\n", [123456789012345678, 123456789012345679]),
        (
            "x,code\n1,123456789012345678901\n2,123456789012345678902\n",
            [f"12345678901234567890{k}" for k in (1, 2)],
        ),
        ("x,when\n1,24h\n2,control\n3,48h\n", ["24h", "control", "48h"]),
        ("x,depth\n1,5 m\n2,10 m\n", ["5 m", "10 m"]),
        ("state,x\nND,1\nNY,8\nSD,3\n", [1, 8, 3]),
        ("grade,x\npoor,1\naverage,7\ngood,3\naverage,9\n", [1, 7, 3, 9]),
        ("pool,x\nfree,1\ntotal,7\nfree,3\ntotal,9\n", [1, 7, 3, 9]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ordinary_files_that_resemble_those(file, content, last):
    assert read_table(file(content)).iloc[:, -1].tolist() == last


def test_the_decimal_mark_does_not_depend_on_the_columns_chosen(file):
    assert read_table(file("a;b\n0,5;1.200\n1,5;1.450\n"), columns=["b"])["b"].tolist() == [1200, 1450]


@pytest.mark.parametrize("content", ["x,y\n1,Müller\n".encode("cp850"), b"\xef\xbb\xbfx,y\n1,M\xfcller\n"])
def test_no_other_package_is_asked_to_guess(file, content, monkeypatch, caplog):
    import bs4.dammit

    guesser = types.SimpleNamespace(detect=lambda _: pytest.fail("an encoding was guessed"))
    monkeypatch.setattr(bs4.dammit, "chardet_module", guesser, raising=False)
    monkeypatch.setitem(sys.modules, "chardet", guesser)
    with pytest.raises(ValueError, match="is not written in utf-8"):
        read_table(file(content))
    assert caplog.text == ""


ROWS = "a,1,2.1\nb,2,4.2\n", "c,3,6.1\nd,4,8.3\n"


@pytest.mark.parametrize(
    "rows",
    [
        "{}{}Mean,2.5,5.2\nSD,1.3,2.6\nn,4,4\n",
        "{}{}\nStd. dev.,1.29,2.65\n",
        "{}{}Min,1,2.1\nMax,4,8.3\nAverage,2.5,5.175\n\nExported today\n",
        "{}Total,3,6.3\n{}Total,7,14.4\n",
        "{}Sum of north,3,6.3\n{}Sum of south,7,14.4\nGrand total,10,20.7\n",
        "{}mean,1.5,3.15\nsd,0.71,1.48\n{}mean,3.5,7.2\nsd,0.71,1.56\n",
        "Mean,2.5,5.18\n{}{}",
        "{}{},10,20.7\n",
    ],
)
def test_rows_that_summarise_others(file, rows):
    with pytest.warns(UserWarning, match="left out, as a"):
        table = read_table(file("id,x,y\n" + rows.format(*ROWS)), columns=["x"])
    assert table["x"].tolist() == [1, 2, 3, 4]


def test_the_mean_of_runs_is_no_run_but_a_total_may_be_a_variable(file):
    path = file(
        "run,t,x\n"
        + "".join(f"{r},{t},{t + k}\n" for r, k in (("a", 1), ("b", 5), ("mean", 3)) for t in range(4))
    )
    with pytest.warns(UserWarning, match="Lines 10 .* as a summary"):
        assert [run.attrs["run"] for run in read_trajectories(path)] == ["a", "b"]
    assert list(read_trajectories(path, run=[], variable="run")[0]) == ["a", "b", "mean"]


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("north\u00a0pond", "north pond"),
        ("Rene\u0301", "Ren\u00e9"),
        ("a\u200b", "a"),
        ("5 µM", "5  \u03bcM"),
    ],
)
def test_labels_that_look_the_same_are(file, first, rest):
    path = file(f"run,t,x\n{first},0,5\n{rest},1,4\n{rest},2,3\nother,0,1\n")
    assert [len(run) for run in read_trajectories(path)] == [3, 1]
    assert len(read_table(path, where={"run": rest})) == 3


def test_labels_in_another_case(file):
    with pytest.raises(ValueError, match="line 3: 'ctrl' differs from 'Ctrl' only in letter case"):
        read_trajectories(file("run,t,x\nCtrl,0,5\nctrl,1,4\nctrl,2,3\n"))
    assert len(read_trajectories(file("run,t,x\nAa,0,5\nAa,1,4\naa,0,3\naa,1,2\n"))) == 2


def test_where_tells_numbers_from_labels(file):
    path = file("well,dose,code,x\n1.1,5,123456789012345678,1\n1.10,5.0,123456789012345679,2\n")
    assert len(read_table(path, where={"dose": "5"})) == 2
    assert read_table(path, where={"code": 123456789012345679})["x"].tolist() == [2]
    with pytest.raises(ValueError, match="one number or several labels"):
        read_table(path, where={"well": "1.1"})
    with pytest.raises(ValueError, match="line 3 has no 'kind', and may have that of the row above"):
        read_table(file("kind,x\na,1\n,2\nb,3\n,4\n"), where={"kind": "a"})


def test_row_numbers_of_a_filtered_or_joined_frame(file):
    frame = pd.DataFrame({"t": np.arange(6.0), "x": np.arange(6.0) ** 2})
    assert list(read_trajectories(file(frame.iloc[[1, 2, 4, 5]].to_csv()))[0]) == ["x"]
    assert list(read_table(file(pd.concat([frame, frame]).to_csv()))) == ["t", "x"]
