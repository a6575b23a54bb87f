"""Cells such as "<0.1"."""

import pandas as pd
import pytest

from skodesr import GraphEqRegressor, read_table, read_trajectories

pytestmark = pytest.mark.filterwarnings("error")
EXPECTED = pd.DataFrame({"t": [0.0, 1, 2, 3], "c": [9, 2.5, 0.1, 0.1], "c_censored": [-1.0, 0, 1, 1]})


@pytest.mark.parametrize(
    "text",
    [
        "t,c\n0,>9\n1,2.5\n2,<0.1\n3,<0.1\n",
        "t;c\n0;> 9\n1;2,5\n2;≤0,1\n3; <= 0,1\n",
        "t\tc\tc_censored\n0\t9\t-1\n1\t2.5\t0\n2\t<.1\t0\n3\t1e-1\t1\n",
    ],
)
def test_a_limit_is_a_number_with_a_mark(file, text):
    pd.testing.assert_frame_equal(read_table(file(text)), EXPECTED, check_dtype=False)
    [run] = read_trajectories(file(text), columns=["c"])
    pd.testing.assert_frame_equal(run.reset_index(), EXPECTED, check_dtype=False)


def test_the_long_format_and_several_sources():
    long = pd.DataFrame({"t": [0, 0, 1, 1], "what": [*"ABAB"], "value": [3, "<0.1", 2, 1]})
    runs = read_trajectories([long, long.assign(value=1)], variable="what", value="value")
    assert [run.sum().to_dict() for run in runs] == [
        {"A": 5, "B": 1.1, "B_censored": 1},
        {"A": 2, "B": 2, "B_censored": 0},
    ]


def test_classes_stay_text(file):
    assert read_table(file("age,n\n<18,1\n18-65,2\n>65,3\n"))["age"].tolist() == ["<18", "18-65", ">65"]


def test_a_target_cannot_lose_its_marks(file):
    table, model = (
        read_table(file("t,c\n0,9\n1,2.5\n2,1\n3,<0.4\n")),
        GraphEqRegressor(known="a*exp(-t)", constants=["a"]),
    )
    with pytest.raises(ValueError, match="only limits"):
        model.fit(table[["t"]], table["c"])
    assert "beyond" not in model.fit(table[["t"]][:3], table["c"][:3]).summary()
    assert "1 value(s) are censored" in model.fit(table.drop(columns="c"), table["c"]).summary()
