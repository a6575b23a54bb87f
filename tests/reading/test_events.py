"""NONMEM's columns are honoured, or refused by name."""

import numpy as np
import pandas as pd
import pytest

from skodesr import MIORegressor, read_trajectories

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
TABLE = pd.DataFrame(
    {"ID": 1, "TIME": [0, 1, 2, 4, 8], "AMT": [100, 0, 0, 0, 0], "DV": [0, 4.5, 4.1, 3.4, 2.2], "WT": 70}
).assign(EVID=[1, 0, 0, 0, 0], MDV=[1, 0, 1, 0, 0])


@pytest.fixture
def read(file):
    return lambda table, **options: read_trajectories(
        file(table.to_csv(index=False, na_rep=".")), run="ID", **options
    )


@pytest.mark.parametrize("rename", [str, str.lower, {"DV": "CONC"}])
def test_flagged_values_are_no_measurements(read, rename):
    [run] = read(TABLE.rename(columns=rename))
    np.testing.assert_array_equal(run.T, [TABLE["AMT"], [NAN, 4.5, NAN, 3.4, 2.2], TABLE["WT"]])


def test_which_column_the_flags_speak_of(read):
    table = TABLE.rename(columns={"DV": "CONC"}).assign(TEMP=[37, 38, 39, 38, 37])
    with pytest.raises(ValueError, match=r"line 4 .* \['CONC', 'TEMP'\].* value="):
        read(table)
    assert read(table, value="CONC")[0].count().tolist() == [5, 3, 5, 5]


def test_an_amount_counts_only_on_a_dose_row(read):
    assert read(TABLE.assign(AMT=100))[0]["AMT"].sum() == 100


@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize(
    ("name", "row", "value"),
    [
        ("SS", 0, 1),
        ("SS", 0, 2),
        ("RATE", 0, -2),
        ("CENS", 4, 2),
        ("EVID", 3, 7),
        ("ADDL", 0, 2),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, name, row, value, case):
    table = TABLE.assign(**{name: TABLE.get(name, 0)})
    assert list(read(table.rename(columns=case))[0]) == list(map(case, ["AMT", "DV", "WT"]))
    table.loc[row, name] = value
    with pytest.raises(ValueError, match=f"line {row + 2}: {case(name)} = {value} "):
        read(table.rename(columns=case), columns=["DV", "AMT"])


TIMES = np.array([0.5, 1, 2, 3, 5, 8, 11.5, 13, 15, 20, 30])
ONE = {"known": "AMT/V - k*DV", "constants": ["k", "V"], "inputs": {"AMT": "dose"}, "starts": {"DV": 0}}


def level(given, duration=0.0, t=TIMES):
    """Of doses of 100 at the `given` times, for k = 0.1 and V = 20."""
    since = t[:, None] - given
    share = -np.expm1(-0.1 * since.clip(0, duration)) / (0.1 * duration) if duration else since > 0
    return 5 * (share * np.exp(-0.1 * (since - duration).clip(0))).sum(axis=1)


def events(values, t=TIMES, **dose):
    first = pd.DataFrame({"TIME": [0], "AMT": 100, "EVID": 1} | dose)
    return pd.concat([first, pd.DataFrame({"TIME": t, "DV": values, "EVID": 0})], ignore_index=True).assign(
        ID=1
    )


EARLIER = -12.0 * np.arange(40)


@pytest.mark.parametrize(
    ("dose", "values"),
    [
        ({"RATE": 40}, level([0], 2.5)),
        ({"DUR": 4, "II": 12, "ADDL": 1}, level([0, 12], 4)),
        ({"DUR": 14, "II": 12, "ADDL": 1}, level([0, 12], 14)),
        ({"SS": 1, "II": 12}, level(EARLIER)),
        ({"SS": 1, "II": 12, "RATE": 40, "ADDL": 2}, level(EARLIER + 24, 2.5)),
    ],
)
def test_infusions_and_steady_states(read, dose, values):
    [run] = read(events(values, **dose).rename(columns={"RATE": "rate", "SS": "ss"}))
    model = MIORegressor(**ONE).fit(run)
    assert model.constants_["value"].tolist() == pytest.approx([0.1, 20], rel=1e-3)
    assert model.predict(run)["DV"][TIMES].to_numpy() == pytest.approx(values, rel=1e-3)
    assert model.simulate({}, [0, *TIMES], run)["DV"][1:].to_numpy()[-9:] == pytest.approx(
        values[-9:], rel=1e-3
    )


def test_a_steady_state_with_a_gut_and_a_lag(read):
    since = (TIMES[:, None] - EARLIER - 0.7).clip(0)
    values = (5 * 1.2 / 1.1 * (np.exp(-0.1 * since) - np.exp(-1.2 * since))).sum(axis=1)
    model = MIORegressor(
        known={"gut": "AMT - ka*gut", "DV": "ka*gut/V - k*DV"},
        constants={"k": (0, 0.4), "V": None, "ka": (0.4, None), "tlag": (0, 2)},
        inputs={"AMT": "dose"},
        hidden=["gut"],
        starts={"DV": 0, "gut": 0},
        lags={"AMT": "tlag"},
        random_state=0,
    ).fit(runs := read(events(values, SS=1, II=12)))
    assert model.constants_["value"].tolist() == pytest.approx([0.1, 20, 1.2, 0.7], rel=3e-3)
    assert model.predict(runs)[0]["DV"][1:].dropna().to_numpy()[-9:] == pytest.approx(values[-9:], rel=2e-3)


def test_a_reset_begins_a_run(read):
    again = events(level([0]), EVID=4).assign(TIME=lambda table: table["TIME"] + 31)
    runs = read(pd.concat([events(level([0])), again]))
    assert [run.attrs["run"] for run in runs] == ["1", "1 (2)"]
    assert MIORegressor(**ONE).fit(runs).constants_["value"].tolist() == pytest.approx([0.1, 20], rel=1e-3)


def test_cens_marks_a_limit(read):
    values = level([0])
    [run] = read(
        events(values.clip(1)).assign(CENS=[0, *(values < 1)]).astype({"CENS": int}), columns=["DV", "AMT"]
    )
    assert run["DV_censored"].sum() == 2
    assert MIORegressor(**ONE).fit(run).constants_["value"].tolist() == pytest.approx([0.1, 20], rel=1e-3)


def test_doses_of_two_compartments(read):
    table = pd.concat([events(level([0]), CMT=2, RATE=50), events([], [], CMT=1, AMT=30)])
    with pytest.warns(UserWarning, match=r"\['AMT', 'AMT_2'\]"):
        [run] = read(table)
    assert run.sum().drop("DV").to_dict() == {"AMT": 30, "AMT_2": 100, "AMT_2_duration": 2}


def test_outputs_are_not_mixed(read):
    table = TABLE.assign(DVID=[0, 1, 1, 2, 1])
    np.testing.assert_array_equal(
        read(table)[0][["DV_1", "DV_2"]].T, [[NAN, 4.5, NAN, NAN, 2.2], [NAN, NAN, NAN, 3.4, NAN]]
    )
    assert list(read(table, variable="DVID", value="DV", columns=["AMT"])[0]) == ["1", "2", "AMT"]


def test_a_rate_that_was_measured(read):
    table = pd.DataFrame(
        {"ID": 1, "t": range(4), "dose": [5, 0, 0, 0], "rate": [1, 2, 3, 4], "SS": [9, 8, 7, 6]}
    )
    assert list(read(table)[0]) == ["dose", "rate", "SS"]


def test_further_doses_follow_a_trough(read):
    t = np.array([1, 6, 12, 24, 37, 40, 48, 60.0])
    level = sum(5 * np.exp(-0.1 * (t - given)) * (t > given) for given in (0, 12, 24, 36))
    dose = pd.DataFrame({"TIME": [0], "AMT": 100, "II": 12, "ADDL": 3, "EVID": 1})
    table = pd.concat([dose, pd.DataFrame({"TIME": t, "DV": level, "EVID": 0})]).assign(ID=1)
    model = MIORegressor(known="AMT/V - k*DV", constants=["k", "V"], inputs={"AMT": "dose"}, starts={"DV": 0})
    assert model.fit(read(table)).constants_["value"].tolist() == pytest.approx([0.1, 20], rel=1e-3)
    with pytest.raises(ValueError, match="'II' belongs to an event table"):
        model.fit(table.drop(columns="ID"))


def test_equal_doses_of_the_long_format(file):
    rows = "TIME,CMT,DV,AMT\n0,gut,,50\n0,blood,,50\n1,blood,5,\n2,blood,4,\n"
    with pytest.warns(UserWarning, match="compartments"):
        [run] = read_trajectories(file(rows), variable="cmt", value="dv", columns=["amt"])
    assert run[["AMT", "AMT_gut"]].sum().tolist() == [50, 50]
    melted = pd.DataFrame({"t": [0, 1], "dose": [50, NAN], "A": [NAN, 1], "B": [NAN, 2]}).melt(["t", "dose"])
    assert (
        read_trajectories(melted, variable="variable", value="value", columns=["dose"])[0]["dose"].sum() == 50
    )
