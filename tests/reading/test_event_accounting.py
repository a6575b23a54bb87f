"""Every row and every column of an event table is used or reported."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skodesr
from skodesr import MIORegressor, read_trajectories
from skodesr.cli import main

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["file", "frame in lower case"])
def read(request, file):
    """From rows that are written with spaces between them. The runs' columns come back in upper case."""

    def read(rows, **options):
        source = file("\n".join(rows.split()))
        if request.param != "file":
            source = pd.read_csv(source, na_values=".").rename(columns=str.lower)
        runs = read_trajectories(source, **options)
        return [run.rename(columns=lambda name: name.upper()) for run in runs]

    return read


def cells(run):
    """By column, the times and the values that are neither blank nor 0."""
    return {name: list(column[column.fillna(0) != 0].items()) for name, column in run.items()}


SAMPLES = [(1, 4.5), (4, 3.4)]
INFUSED = {"AMT": [(0, 100)], "DV": SAMPLES, "AMT_DURATION": [(0, 2)]}
PLAIN = {"AMT": [(0, 100)], "DV": SAMPLES}


@pytest.mark.parametrize("columns", [None, ["AMT", "DV"]])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("TIME,AMT,RATE,DV 0,100,50,. 1,0,50,4.5 4,0,50,3.4", INFUSED),
        ("TIME,AMT,RATE,DV 0,100,50,. 1,0,50,4.5 4,0,0,3.4", INFUSED),
        ("TIME,AMT,TINF,DV 0,100,2,. 1,.,2,4.5 4,.,2,3.4", INFUSED),
        ("TIME,AMT,INFUSION_RATE,DV,EVENT_ID 0,100,50,0,1 1,.,.,4.5,0 4,.,.,3.4,0", INFUSED),
        ("TIME,AMT,DUR,DV,EVID 0,100,2,0,1 1,100,2,4.5,0 4,100,2,3.4,0", INFUSED),
        ("C,ID,TIME,AMT,DV .,1,0,100,0 .,1,1,0,4.5 .,1,4,0,3.4", PLAIN),
        ("TIME,AMT,DV,RATE,CMT 0,100,.,0.00,1.00E+00 1,0,4.5,0.00,2.0 4,0,3.4,0.00,2", PLAIN),
        ("TIME,AMT,DV,MDV 0,100,7,1 1,0,4.5,0 2,0,99,101 4,0,3.4,0", PLAIN),
        ("TIME,AMT,DV,ADM,YTYPE 0,100,.,2,. 1,.,4.5,.,2 4,.,3.4,.,2", PLAIN),
        (
            "TIME,AMT,DV,CMT 0,100,.,0 0,50,.,1 1,.,4.5,2 4,.,3.4,2",
            PLAIN | {"AMT": [(0, 100), (0, 50)]},
        ),
        (
            "TIME,AMT,DV,SS,II 0,0,2,0,0 0,100,.,1,12 1,0,4.5,0,0 4,0,3.4,0,0",
            PLAIN | {"DV": [(0, 2), *SAMPLES], "AMT_INTERVAL": [(0, 12)]},
        ),
        (
            "TIME,AMT,DV,EVID 0,0,2,0 0,100,.,4 1,0,4.5,0 4,0,3.4,0",
            PLAIN | {"DV": [(0, 2), *SAMPLES]},
        ),
        (
            "TIME,AMT,DV,EVID,II,ADDL 0,100,.,1,2,1 1,100,4.5,0,2,1 4,100,3.4,0,2,1",
            PLAIN | {"AMT": [(0, 100), (2, 100)]},
        ),
        *(
            (
                f"TIME,AMT,DV,{name} 0,100,.,. 1,.,4.5,1 1,.,90,2 4,.,3.4,1",
                {"AMT": [(0, 100)], "DV_1": SAMPLES, "DV_2": [(1, 90)]},
            )
            for name in ("DVID", "YTYPE", "OBSID", "OBSERVATION_ID", "CMT")
        ),
        (
            "TIME,AMT,DV,DVID,CMT 0,100,.,0,1 1,.,4.5,1,2 1,.,8,1,3 1,.,90,2,3 4,.,3.4,1,2",
            {"AMT": [(0, 100)], "DV_1_2": SAMPLES, "DV_1_3": [(1, 8)], "DV_2_3": [(1, 90)]},
        ),
    ],
)
def test_what_is_honoured_without_a_word(read, rows, expected, columns):
    [run] = read(rows, columns=columns)
    assert cells(run) == expected


TWO_ROUTES = PLAIN | {"AMT_2": [(3, 50)]}


@pytest.mark.parametrize("columns", [None, ["AMT", "DV"]])
@pytest.mark.parametrize(
    ("rows", "warning", "expected"),
    [
        ("C,TIME,AMT,DV .,0,100,. .,1,0,4.5 C,2,0,99 C,3,50,. .,4,0,3.4", "left out, as marked", PLAIN),
        ("C,TIME,AMT,DV 0,0,100,. 0,1,0,4.5 lost,2,0,BLQ 0,4,0,3.4", "left out, as marked", PLAIN),
        ("ID,TIME,AMT,DV 1,0,100,. 1,1,0,4.5 C1,2,0,99 @1,3,0,9 1,4,0,3.4", "left out, as marked", PLAIN),
        ("TIME,AMT,DV,IGNORED_LINE 0,100,.,0 1,0,4.5,0 2,50,9,1 4,0,3.4,0", "left out, as marked", PLAIN),
        ("TIME,AMT,DV,EVID 0,100,2,1 1,0,4.5,0 4,0,3.4,0", "EVID = 1 is no measurement", PLAIN),
        ("TIME,AMT,DV,EVID 0,100,.,1 1,0,4.5,0 4,100,3.4,0", "AMT = 100 stands in a row", PLAIN),
        ("TIME,AMT,DV,EVID 0,100,.,1 1,0,4.5,0 2,.,.,1 4,0,3.4,0", "EVID = 1 has no amount", PLAIN),
        ("TIME,AMT,DV,SS 0,100,.,0 1,0,4.5,0 2,0,.,1 4,0,3.4,0", "SS = 1 stands in a row", PLAIN),
        ("TIME,AMT,DV,CENS 0,100,.,0 1,0,4.5,0 4,0,3.4,0 8,0,.,1", "CENS = 1 has no value", PLAIN),
        ("TIME,AMT,DV,CENS,LIMIT 0,100,.,0,. 1,0,4.5,0,1 4,0,3.4,0,.", "LIMIT = 1 was not applied", PLAIN),
        ("TIME,AMT,DV,CMT 0,100,.,1 1,0,4.5,2 4,0,3.4,.", r"CMT = \. differs", PLAIN),
        (
            "TIME,AMT,DV 0,100,2 1,0,4.5 4,0,3.4",
            "a dose and a measurement",
            PLAIN | {"DV": [(0, 2), *SAMPLES]},
        ),
        ("TIME,AMT,DV,ADM 0,100,.,1 1,0,4.5,. 3,50,.,2 4,0,3.4,.", "compartments", TWO_ROUTES),
        ("TIME,AMT,DV,CMT 0,100,.,. 1,0,4.5,2 3,50,.,2 4,0,3.4,2", "compartments", TWO_ROUTES),
        ("TIME,AMT,DV,EVID 0,100,.,101 1,0,4.5,0 3,50,.,201 4,0,3.4,0", "compartments", TWO_ROUTES),
        (
            "TIME,AMT,DV,EVID 0,50,.,1 0,100,.,4 1,0,4.5,0 4,0,3.4,0",
            "begins anew before any time has passed",
            PLAIN,
        ),
        (
            "ID,TIME,AMT,DV 1,0,100,. 1,4,0,3.4 1,0,50,. 1,1,0,4.5",
            "time steps back",
            {"AMT": [(0, 100), (0, 50)], "DV": SAMPLES[::-1]},
        ),
    ],
)
def test_what_is_warned_of(read, rows, warning, expected, columns):
    with pytest.warns(UserWarning, match=f"(?i){warning}"):
        [run] = read(rows, columns=columns)
    assert cells(run) == expected


@pytest.mark.parametrize(
    ("rows", "options", "warning"),
    [
        ("TIME,AMT,DV 0,100,. 1,0,4.5", {"columns": ["DV"]}, "AMT = 100 is a dose that was left out"),
        (
            "TIME,AMT,DV,RATE 0,100,.,50 1,0,4.5,7",
            {"columns": ["DV", "AMT"]},
            "'RATE' does not just hold one number",
        ),
        (
            "TIME,DOSE,Y,RATE 0,100,.,50 1,0,4.5,50",
            {"columns": ["Y", "DOSE"]},
            "'RATE' does not just hold one number",
        ),
        ("TIME,AMT,DV,RATE(mg/h) 0,100,.,50 1,0,4.5,0", {"columns": ["DV", "AMT"]}, "RATE.* was left out"),
        ("TIME,AMT,DV,BLQ 0,100,.,0 1,0,0.1,1", {"columns": ["DV", "AMT"]}, "'BLQ' was left out"),
        ("TIME,AMT,DV,DVID 0,100,.,0 1,0,4,1 1,0,9,2", {"columns": ["DV", "AMT", "DVID"]}, "shares a column"),
        ("TIME,AMT,DV,DVID 0,100,.,0 1,0,4,1 2,0,9,1", {"where": {"DVID": 1}}, "no dose is among"),
        ("ARM,ID,TIME,AMT,DV 1,1,0,9,. 1,2,0,9,. 1,1,1,0,4 1,2,2,0,3", {"run": "ARM"}, "another subject"),
        ("ID,DATE,TIME,AMT,DV 1,1,8,100,. 1,2,9,0,4.5", {}, "'DATE' was not added"),
        ("TIME,AMT,DV,SS,II -2,0,3,0,0 -1,0,2,0,0 0,9,.,1,12 1,0,4,0,0", {}, "before a dose in the steady"),
    ],
)
def test_what_an_option_or_a_further_column_would_hide(read, rows, options, warning):
    with pytest.warns(UserWarning, match=f"(?i){warning}"):
        read(rows, **options)


@pytest.mark.parametrize(
    ("rows", "refusal"),
    [
        ("TIME,AMT,DV,EVID,CMT 0,9,.,1,1 4,.,30,0,3 4,.,.,2,-3 8,.,21,0,3", "CMT = -3 empties"),
        ("TIME,AMT,DV,CMT 0,9,.,1 4,.,30,-3 8,.,21,-3", "CMT = -3 empties"),
        ("TIME,AMT,DV,EVID,CMT 0,9,.,1,gut 4,.,.,2,-gut 8,.,21,0,blood", "CMT = -gut empties"),
        ("TIME,AMT,DV,EVID 0,9,.,1 4,3,.,5 8,.,21,0", "EVID = 5 is no dose"),
        ("TIME,AMT,DV,EVID 0,9,.,10101 8,.,21,0", "EVID = 10101 is no dose"),
        ("TIME,AMT,DV,EVID,SS,RATE 0,0,.,1,1,5 8,.,21,0,0,0", "RATE = 5 needs an amount"),
        ("TIME,AMT,DV,RATE 0,9,.,-1 8,.,21,-1", "RATE = -1 leaves"),
        ("TIME,AMT,DV,DUR 0,9,.,2h 4,.,30,. 8,.,21,.", "'DUR' holds .* not a number"),
        ("TIME,AMT,DV,II,ADDL 0,9,.,1,1e9 8,.,21,0,0", "above the limit"),
        ("TIME,MG,DV,EVID,CMT 0,9,.,1,1 1,9,.,1,2 8,.,21,0,2", "no column is called AMT"),
        ("TIME,AMT,DV,EVID 0,9,.,1 24,9,.,4 1,.,5,0 25,.,5,0", "earlier than the reset"),
    ],
)
def test_what_is_refused(read, rows, refusal):
    with pytest.raises(ValueError, match=f"(?i){refusal}"):
        read(rows)


def test_spaces_after_the_commas(file):
    [run] = read_trajectories(file("C, TIME, AMT, DV\n., 0, 100, .\n., 1, 0, 4.5\n., 4, 0, 3.4\n"))
    assert cells(run) == PLAIN


def test_a_zero_beside_a_dose_is_no_value_of_a_named_column(read):
    [run] = read("TIME,AMT,DV 0,100,0 1,0,4.5 4,0,3.4", value="DV")
    assert run["DV"].count() == 2


def test_columns_whose_blanks_are_not_nan():
    table = pd.DataFrame({"ID": 1, "TIME": [0, 1, 4], "AMT": [100, None, None], "DV": [None, 4.5, 3.4]})
    [run] = read_trajectories(table.convert_dtypes())
    assert cells(run) == PLAIN


def test_id_labels_the_runs(read):
    runs = read("ID,TIME,AMT,DV 7,0,100,. 7,1,0,4.5 8,5,50,. 8,6,0,2", columns=["AMT", "DV"])
    assert {str(run.attrs["run"]): run["AMT"].sum() for run in runs} == {"7": 100, "8": 50}


def test_a_dose_that_is_written_on_every_row_is_given_where_evid_says(read):
    [run] = read("TIME,DOSE,DV,EVID 0,100,.,1 1,100,4.5,0 4,100,3.4,0")
    assert cells(run)["DOSE"] == [(0, 100)]
    [run] = read("TIME,DOSE,DV,MDV 0,100,.,1 1,100,4.5,0 4,100,3.4,0")
    assert run["DOSE"].tolist() == [100] * 3


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
def test_an_occasion_begins_a_run_only_if_its_clock_starts_again(read, order):
    rows = np.array(["1,0,100,.,1", "1,1,0,4.5,1", "1,{},50,.,2", "1,{},0,2,2"])[order]
    text = " ".join(["ID,TIME,AMT,DV,OCC", *rows])
    assert len(read(text.format(24, 25))) == 1
    with pytest.warns(UserWarning, match="(?i)OCC = 2 overlaps"):
        runs = read(text.format(0, 1), columns=["AMT", "DV"])
    assert list(map(cells, runs)) == [
        {"AMT": [(0, 100)], "DV": [(1, 4.5)]},
        {"AMT": [(0, 50)], "DV": [(1, 2)]},
    ]


@pytest.mark.parametrize(("time", "counts"), [(0, [1, 2]), (12, [2, 1])])
def test_a_trough_belongs_to_the_run_whose_clock_it_is_on(read, time, counts):
    runs = read(
        f"ID,TIME,AMT,DV,SS,II 1,0,9,.,1,12 1,4,0,3,0,0 1,{time},0,2,0,0 1,{time},5,.,1,12 1,13,0,4,0,0"
    )
    assert [run["DV"].count() for run in runs] == counts


def test_a_trough_counts_in_the_fit_of_a_steady_state():
    t = np.array([0, 0, 1, 2, 4, 8, 11.0])
    since_dose = np.array([12, np.nan, *t[2:]])
    table = pd.DataFrame({"TIME": t, "DV": 5 / (1 - np.exp(-1.2)) * np.exp(-0.1 * since_dose)})
    table.loc[1, ["AMT", "SS", "II"]] = 100, 1, 12
    model = MIORegressor(known="AMT/V - k*DV", constants=["k", "V"], inputs={"AMT": "dose"}, starts={"DV": 0})
    model.fit(read_trajectories(table))
    assert model.constants_["value"].tolist() == pytest.approx([0.1, 20], rel=1e-3)
    assert "6 points" in model.summary()


def test_sources_of_different_outputs_are_not_pooled():
    table = pd.DataFrame({"TIME": [0, 1], "AMT": [9, 0], "DV": [0, 4.5]})
    with pytest.raises(ValueError, match=r"DV belongs to different .* \['1', '2'\]"):
        read_trajectories([table.assign(DVID=1), table.assign(DVID=2)])


def test_predict_keeps_the_route_that_a_file_has_alone(file, tmp_path, capsys):
    t = np.arange(1.0, 6)
    frames = [
        pd.DataFrame(
            {"TIME": [0, *t], name: [10, *0 * t], other: 0, "DV": [np.nan, *height * np.exp(-t / 5)]}
        )
        for name, other, height in (("AMT", "AMT_2", 10), ("AMT_2", "AMT", 5))
    ]
    inputs = {"AMT": "dose", "AMT_2": "dose"}
    model = MIORegressor(known="AMT + F*AMT_2 - k*DV", constants=["F", "k"], inputs=inputs, starts={"DV": 0})
    skodesr.save(model.fit(frames), tmp_path / "model.json")
    main(["predict", str(tmp_path / "model.json"), str(file("TIME,AMT,ADM,DV\n0,10,2,.\n5,.,.,1.8\n"))])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["DV"][1] == pytest.approx(5 / np.e, rel=1e-3)


ROW = st.fixed_dictionaries(
    {
        "step": st.sampled_from([0, 0, 1, 1, 1, -2]),
        "EVID": st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4]),
        "SS": st.sampled_from([0, 0, 0, 1]),
        "ADDL": st.sampled_from([0, 0, 2]),
        "CMT": st.sampled_from([1, 1, 2]),
        "RATE": st.sampled_from([0, 100]),
    }
)


@given(st.lists(ROW, min_size=2, max_size=10))
def test_no_value_and_no_amount_is_lost_in_silence(rows):
    table = pd.DataFrame([{"step": 0, "EVID": 0, "SS": 0, "ADDL": 0, "CMT": 1, "RATE": 0}, *rows])
    dosed, number = table["EVID"].isin([1, 4]), table.index + 1.0
    table = table.assign(ID=1, TIME=table.pop("step").cumsum(), AMT=number, II=12)
    table[["AMT", "SS", "ADDL", "RATE", "II"]] = table[["AMT", "SS", "ADDL", "RATE", "II"]].mul(dosed, axis=0)
    table["DV"] = number.where(table["EVID"] == 0)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            runs = pd.concat(read_trajectories(table))
        except ValueError as error:
            assert "earlier than the reset" in str(error)
            return
    amounts = runs.filter(regex=r"^AMT(_\d)?$").sum().sum()
    whole = (runs.filter(regex="^DV").sum().sum(), amounts) == (
        table["DV"].sum(),
        (table["AMT"] * (1 + table["ADDL"])).sum(),
    )
    assert whole != any("was left out" in str(one.message) for one in said)
    assert runs.filter(like="duration").sum().sum() == pytest.approx(infusion_time(table)) or not whole


def infusion_time(table):
    """The total length of the infusions."""
    infused = table[table["RATE"] > 0]
    return (infused["AMT"] / infused["RATE"] * (1 + infused["ADDL"])).sum()
