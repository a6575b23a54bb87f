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
        ("RATE", 0, 25),
        ("RATE", 0, -2),
        ("DUR", 0, 4),
        ("CENS", 4, 1),
        ("EVID", 3, 3),
        ("ADDL", 0, 2),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, name, row, value, case):
    table = TABLE.assign(**{name: TABLE.get(name, 0)})
    assert list(read(table.rename(columns=case))[0]) == list(map(case, ["AMT", "DV", "WT"]))
    table.loc[row, name] = value
    with pytest.raises(ValueError, match=f"line {row + 2}: {case(name)} = {value} "):
        read(table.rename(columns=case), columns=["DV", "AMT"])


def test_a_brief_infusion_is_a_bolus(read):
    pd.testing.assert_frame_equal(read(TABLE.assign(RATE=[12000, 0, 0, 0, 0]))[0], read(TABLE)[0])


def test_outputs_are_not_mixed(read):
    table = TABLE.assign(DVID=[0, 1, 1, 2, 1])
    with pytest.raises(ValueError, match="line 5: the values have several DVID"):
        read(table)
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
    assert read_trajectories(file(rows), variable="cmt", value="dv", columns=["amt"])[0]["AMT"].sum() == 100
    melted = pd.DataFrame({"t": [0, 1], "dose": [50, NAN], "A": [NAN, 1], "B": [NAN, 2]}).melt(["t", "dose"])
    assert (
        read_trajectories(melted, variable="variable", value="value", columns=["dose"])[0]["dose"].sum() == 50
    )
