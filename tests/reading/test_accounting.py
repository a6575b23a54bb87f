"""Every line is data, or a header, or reported; and what could mean two things is refused."""

import numpy as np
import pandas as pd
import pytest

from skodesr import MIORegressor, read_table, read_trajectories
from skodesr._data import trajectories

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
BODY = "".join(f"{k},{k + 0.5}\n" for k in range(5))


def rows(labels):
    return "".join(f"{label},{k},{k + 0.5}\n" for label in labels for k in range(3))


@pytest.mark.parametrize("labels", [["#1", "#2b", "#3 redo"], ["mass", "%O2"], ['5" pot', '6" pot']])
def test_labels_that_look_like_comments_or_quotes(file, labels):
    assert [run.attrs["run"] for run in read_trajectories(file("run,t,x\n" + rows(labels)))] == labels


@pytest.mark.parametrize(
    ("content", "message", "kept"),
    [
        ("t,x\n" + BODY.replace("2,", "#2,"), r"Line 4 \('#2'\) was left out, as a comment", 4),
        ("t,x\n" + BODY.replace("0,", "% 0,"), "Line 2 .* as a comment", 4),
        ("run,t,x\n" + rows(["A", "#A"]), "Lines 5 .*, 6, 7 were left out", 3),
        ("run,t,x\n" + rows(["A", "%A"]), "Lines 5 .*, 6, 7 were left out", 3),
        ("t,x\n" + BODY + "\nEnd of export\n", "Line 8 .* as a note", 5),
        ("t,x\n" + BODY + "\nSource:,lab\n", "Line 8 .* as a note", 5),
        ("7,8\nt,x\n" + BODY, "Line 1 .* above the header", 5),
        ("t,x,y\n0,100,2\n1,300\n2,500,6\n3,500,6\n", "Line 3 .* short of cells", 4),
        ("t x y\n0 1.25 20\n10 3\n200 5 60\n3 5 60\n", "Line 3 .* short of cells", 4),
    ],
)
def test_what_is_left_out_or_doubtful_is_reported(file, content, message, kept):
    with pytest.warns(UserWarning, match=message) as caught:
        assert len(read_table(file(content))) == kept
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "t   x    y\n0   1.0  20\n1        21\n2   1.2\n3   1.3  23\n",
            [[0, 1, 20], [1, NAN, 21], [2, 1.2, NAN]],
        ),
        (
            " t     x     y\n 0   1.0    20\n10         121\n     1.2     2\n30  11.3    23\n",
            [[0, 1, 20], [10, NAN, 121], [NAN, 1.2, 2]],
        ),
        (
            "t,x,y\nm,s,kg/m3\n0,1,2\n1,2,3\n2,3,4\nt,x,y\nm,s,kg/m3\n3,4,5\n",
            [[0, 1, 2], [1, 2, 3], [2, 3, 4]],
        ),
        ("t;x;y\n0;1,5;1.000\n1;2,5;2.500\n2;3,5;900\n", [[0, 1.5, 1000], [1, 2.5, 2500], [2, 3.5, 900]]),
        ('t,note,x,y\n0,"two\nlines",1,2\n1,,2,3\n2,,3,4\n', [[0, 1, 2], [1, 2, 3], [2, 3, 4]]),
    ],
)
def test_values_stay_in_their_columns(file, content, expected):
    np.testing.assert_array_equal(read_table(file(content))[["t", "x", "y"]][:3], expected)


def test_a_line_of_units_does_not_replace_the_names(file):
    assert list(read_table(file("length,period\nm,s\n" + BODY))) == ["length", "period"]


def test_late_rows_are_read_like_early_ones(file):
    early = "t;x\n" + "".join(f"{k};{k},5\n" for k in range(400))
    assert read_table(file(early + "400;1.990\n401;n.d.\n"))["x"][400] == 1990
    with pytest.raises(ValueError, match="line 402: column 'x' holds '~0,1'"):
        read_table(file(early + "400;~0,1\n"))
    assert read_table(file(early + "400;<0,1\n"))["x"][400] == 0.1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('run,t,x\nA,0,1\n",1,2\n",2,3\nA,3,4\n', "line 3: a quote is opened"),
        ('t,x,note\n0,1,"big\n1,2,\n2,3,\n', "line 2: a quote is opened"),
        ("t x y\n0 1.25 2\n1  21.0\n200 5 6\n3 5 6\n", "line 3 .* which is blank"),
        ("Time (s),T\n" + BODY, r"\['T', 'Time \(s\)'\] could be time"),
        ("well,0 h,1 h,2 h\nA1,1,2,3\nA2,2,3,4\n", "time runs across the columns"),
        ("t,x\n22:00:00,1\n23:00:00,2\n0:00:00,3\n1:00:00,4\n", "line 4: .* past midnight"),
        ("t,x\n11:00 PM,1\n11:30 PM,2\n12:00 AM,3\n", "line 4: .* past midnight"),
        ("t,x,y\n0,1,20\n1,30\n2,5,60\n3,5,60\n", "line 3 has 2 cells for 3 columns"),
        ("t,x,y\n" + BODY.replace("\n", ",5 mg\n"), "line 2: column 'y' holds '5 mg'"),
        ("t,x,dose\n0,5,100 mg\n1,4,\n2,3,\n", "line 2: column 'dose' holds '100 mg'"),
        ("t,a,b\n0,1,2\n1,2,3\n\nt,c,d\n0,4,5\n1,5,6\n", "line 5 looks like the header of another table"),
        ("t,a,b\n0,1,2\n1,2,3\nt,b,a\n2,4,5\n3,5,6\n", "line 4 looks like the header of another table"),
        ("t,x\n" + "1,2" + "," * 200_000 + "\n", "columns, and the limit is 100,000"),
        ("t,x" + "," * 50_000 + "\n" + "1,2\n" * 3000, "the limit is 100,000,000 cells"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_ambiguous_or_too_large_is_refused(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_trajectories(file(content))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("t,x,lab\n" + BODY.replace("\n", ",north\n"), {}, "'lab' holds only 'north'"),
        ("time,x\nstart,unknown\n" + BODY, {}, "Line 2 .* as a line of units"),
        ("kind,t,x\na,0,1\na,1,2\n,2,3\nb,0,4\n", {"where": {"kind": "a"}}, "1 row.* no 'kind'.* line 4"),
    ],
)
def test_doubts_about_runs_are_reported(file, content, options, message):
    with pytest.warns(UserWarning, match=f"(?i){message}"):
        assert len(read_trajectories(file(content), **options)) == 1


@pytest.mark.parametrize(
    ("days", "options", "first"),
    [
        (["24-01-10", "25-01-10"], {"dayfirst": True}, "2010-01-24"),
        (["1/31/24", "2/1/24"], {}, "2024-01-31"),
        (["24-01-10", "24-01-11"], {"dayfirst": False}, "2024-01-10"),
        (["15-Jan-24", "16-Jan-24"], {}, "2024-01-15"),
        (["99-01-30", "99-01-31"], {}, "1999-01-30"),
    ],
)
def test_two_digit_years_that_are_settled(file, days, options, first):
    dates = read_table(file("when,x\n" + "".join(f"{day},1\n" for day in days)), **options)["when"]
    assert dates.tolist() == list(pd.date_range(first, periods=2))


def test_a_frame_with_a_temperature_beside_its_time():
    frame = pd.DataFrame({"Time (s)": np.arange(9.0), "T": np.arange(9.0) ** 2})
    with pytest.raises(ValueError, match="could be time"):
        MIORegressor().fit(frame)


def test_too_many_runs(file, monkeypatch):
    monkeypatch.setattr(trajectories, "MOST_RUNS", 2)
    with pytest.raises(ValueError, match="3 runs, and the limit is 2"):
        read_trajectories(file("run,t,x\n" + rows("ABC")))
