import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skodesr import MIORegressor, read_table, read_trajectories
from skodesr._reading import headers

CLEAN = "run,time,S,Größe\nA,0,1990.5,9.25\nA,0.5,,10\nA,1,970,1e-3\nB,0,800.75,-2.5\nB,2,700,4\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = [[[0, 1990.5, 9.25], [0.5, np.nan, 10], [1, 970, 1e-3]], [[0, 800.75, -2.5], [2, 700, 4]]]
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": EUROPEAN,
    "grouped thousands": EUROPEAN.replace("1990", "1.990"),
    "quoted thousands": CLEAN.replace("1990.5", '"1,990.5"'),
    "aligned by spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows": EUROPEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "comments": '# from the 5" flask, day 2\n' + CLEAN,
    "titles": "Experiment 7\nOperator,Ada\nTemperature,25\n\n" + CLEAN,
    "old Mac": CLEAN.replace("\n", "\r"),
    "a name over two lines": '"Experiment 7,\nsecond try"\n' + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "units": CLEAN.replace("Größe\n", "Größe\n,s,mg,mm\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "repeated header": CLEAN.replace("B,0,", "run,time,S,Größe\nB,0,"),
    "other blanks and minus": CLEAN.replace(",,", ",n/a,").replace("-2", "−2"),
    "row numbers": "".join(f"{k or ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
}


def assert_expected(runs):
    for run, rows in zip(runs, EXPECTED, strict=True):
        assert list(run.reset_index().columns) == ["time", "S", "Größe"]
        np.testing.assert_array_equal(run.reset_index(), rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_keep_them(file, variant):
    runs = read_trajectories(file(VARIANTS[variant]))
    assert_expected(runs)
    assert [run.attrs["run"] for run in runs] == ["A", "B"]


def test_frames_workbooks_and_several_files(file, tmp_path):
    frame = pd.read_csv(file(CLEAN))
    before = frame.copy()
    assert_expected(read_trajectories(frame, "time", "run"))
    assert_expected(read_trajectories(frame.set_index(["run", "time"])))
    pd.testing.assert_frame_equal(frame, before)
    parts = [
        file(rows.drop(columns="run").to_csv(index=False), label) for label, rows in frame.groupby("run")
    ]
    assert_expected(read_trajectories(parts))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        frame.to_excel(book, sheet_name="first", index=False, startrow=2, startcol=1)
        frame[:3].to_excel(book, sheet_name="second", index=False)
    assert_expected(read_trajectories(tmp_path / "book.xlsx", sheet="first"))
    with pytest.raises(ValueError, match=r"'first', 'second'.* sheet="):
        read_trajectories(tmp_path / "book.xlsx")


def test_long_format_with_replicates(file):
    long = (
        pd.read_csv(file(CLEAN)).melt(["run", "time"], var_name="what", value_name="amount").assign(lab="x")
    )
    with pytest.warns(UserWarning, match="'lab' holds only 'x'"):
        assert_expected(read_trajectories(file(long.to_csv(index=False)), variable="what"))
    twice = pd.concat([long, long[:1].assign(amount=5.0)])
    first = read_trajectories(twice, variable="what", value="amount", columns=["S"])[0]
    assert first.loc[0, "S"].tolist() == [1990.5, 5.0]


def test_no_header(file):
    body = CLEAN.split("\n", 1)[1]
    assert_expected(read_trajectories(file(body), names=["run", "time", "S", "Größe"]))
    assert read_trajectories(file(body), time=1, run=0)[1]["x3"].tolist() == [-2.5, 4]
    assert read_table(file("# a b\n1 2\n3 4\n")).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_labels_stay_text_and_rows_can_be_chosen(file):
    path = file("well,dose,t,x\n1.1,0,0,1\n1.10,0,0,2\nNA,0,0,3\nNA,5.0,0,4\n")
    runs = read_trajectories(path, run="well", where={"dose": 0})
    assert [(run.attrs["run"], run.to_numpy().tolist()) for run in runs] == [
        ("1.1", [[1]]),
        ("1.10", [[2]]),
        ("NA", [[3]]),
    ]


@pytest.mark.parametrize(
    ("days", "options"),
    [
        (["2024-01-31", "2024-02-01 12:00", "2024-02-03"], {}),
        (["31/01/2024 00:00", "01/02/2024 12:00", "03/02/2024 00:00"], {}),
        (["01/02/2024 00:00", "02/02/2024 12:00", "04/02/2024 00:00"], {"dayfirst": True}),
        (["01.02.2024 00:00", "02.02.2024 12:00", "04.02.2024 00:00"], {}),
        (["0:00:00", "36:00:00", "72:00:00"], {}),
    ],
)
def test_dates(file, days, options):
    [run] = read_trajectories(file("when,x\n" + "".join(f"{day},1\n" for day in days)), **options)
    assert ((run.index - run.index[0]) / pd.Timedelta(days=1)).tolist() == [0, 1.5, 3]


def test_unlabelled_runs_are_split_where_time_starts_again(file):
    with pytest.warns(UserWarning, match="line 7, so the rows were split into 2 runs"):
        runs = read_trajectories(file("t,x\n" + "".join(f"{k % 5},{k}\n" for k in range(10))))
    assert runs[1]["x"].tolist() == [5, 6, 7, 8, 9]


def test_a_total_row_and_an_empty_column_are_left_out_aloud(file):
    with pytest.warns(UserWarning, match=r"Line 7 \('Total'\) was left out"):
        assert_expected(read_trajectories(file(CLEAN + "Total,3.5,4461.25,20.751\n")))
    with pytest.warns(UserWarning, match="'notes' is empty"):
        assert_expected(read_trajectories(file(CLEAN.replace("Größe", "Größe,notes"))))


def test_a_state_called_t_is_not_taken_for_time(file):
    minutes = np.arange(20.0)
    text = pd.DataFrame({"minute": minutes, "T": 70 * np.exp(-0.1 * minutes)}).to_csv(index=False)
    [equation] = MIORegressor(proposals="search").fit(read_trajectories(file(text), "minute")).equations_
    assert float(equation.coeff("T")) == pytest.approx(-0.1, rel=1e-3)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows of numbers"),
        ("t,x\n", {}, "no rows of numbers"),
        (b"\x89PNG\0\0", {}, "not a text or xlsx"),
        (b"PK\x03\x04junk", {}, "not a readable xlsx"),
        ("t,x\n0,1\n1,oops\n2,3\n3,4\n", {}, "line 3: column 'x' holds 'oops'"),
        ("t,x\n0,~0.1\n1,2\n2,3\n3,4\n", {}, "line 2: column 'x' holds '~0.1'"),
        ("t,x\n0,1\n1,2,5\n2,3\n", {}, "line 3 has 3 cells"),
        ("t,x\n0,1\n,2\n2,3\n", {}, "line 3 has values but no time"),
        ("t,x,x\n0,1,2\n1,2,3\n", {}, "more than once"),
        ('t,x\n0,"1,234"\n1,"2,468"\n', {}, "line 2: '1,234' could have decimals or grouped"),
        ("t;x\n0;987\n1;1.234\n", {}, "line 3: '1.234' could have decimals or grouped"),
        ("t;x\n0;1,5\n1;2,5\n2;3.5\n", {}, "line 4: column 'x' holds '3.5'"),
        ("t,x\n01/02/2024,1\n01/03/2024,2\n", {}, "line 2: .* day or the month first"),
        ("t,x\n0:30,1\n1:00,2\n", {}, "hours or minutes"),
        ("Year,x\n0,1\n1,2\n", {}, "Name one with time="),
        (CLEAN, {"time": "age"}, "time='age' is not among"),
        (CLEAN.replace("run", "flask"), {}, "'flask' holds 'A'.* run="),
        (CLEAN.replace("B,2", ",2"), {}, "line 6 has no label"),
        (CLEAN, {"where": {"run": "C"}}, "no row has run = 'C'"),
        (
            "tree,t,x\n" + "".join(f"{k // 5},{k % 5},{k}\n" for k in range(10)),
            {},
            r"\['tree'\] may label the runs",
        ),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(file, content, options, message):
    with pytest.raises(ValueError, match=f"data.csv: .*{message}"):
        read_trajectories(file(content), **options)


def test_size_limit(file, monkeypatch):
    monkeypatch.setattr(headers, "MOST_BYTES", 10)
    with pytest.raises(ValueError, match="limit is 10"):
        read_table(file(CLEAN))


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 3), min_size=1, max_size=6),
    st.sampled_from([(",", "."), ("\t", "."), (" ", "."), (";", ","), ("\t", ",")]),
)
def test_numbers_survive_exactly(tmp_path_factory, rows, marks):
    frame, path = pd.DataFrame(rows, columns=["a", "b", "c"]), tmp_path_factory.getbasetemp() / "numbers.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    pd.testing.assert_frame_equal(read_table(path, decimal=marks[1]), frame, check_exact=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dose (mg)\n1\n2\n3\n", {"Dose (mg)": [1, 2, 3]}),
        ("0.5\n1.5\n", {"x0": [0.5, 1.5]}),
        ('dose\n"0,5"\n"1,5"\n', {"dose": [0.5, 1.5]}),
        ("dose,rate\n5,\n10,\n", {"dose": [5, 10], "rate": [np.nan, np.nan]}),
    ],
)
def test_one_column_of_numbers(tmp_path, text, expected):
    (path := tmp_path / "new.csv").write_text(text)
    np.testing.assert_equal(read_table(path).to_dict("list"), expected)


def test_a_word_in_a_single_column_is_no_header(tmp_path):
    (path := tmp_path / "new.csv").write_text("dose\n1\nspilt\n2\n3\n")
    with pytest.raises(ValueError, match="line 3: column 'dose' holds 'spilt'"):
        read_table(path)
