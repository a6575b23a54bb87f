import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from skodesr import read_table, read_trajectories

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def book(tmp_path):
    def write(rows, change=lambda sheet: None):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        change(workbook.active)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


@pytest.mark.parametrize("form", ["[h]:mm:ss", "h:mm:ss", "hh:mm", "mm:ss"])
def test_durations_pass_24_hours(book, form):
    def formatted(sheet):
        for (cell,) in sheet["A2:A40"]:
            cell.number_format = form

    [run] = read_trajectories(book([["Time", "OD"], *[[k / 12, k + 0.5] for k in range(39)]], formatted))
    assert (run.index / pd.Timedelta(hours=1)).tolist() == list(range(0, 78, 2))


def test_numbers_and_dates_keep_their_type_beside_text(book):
    days = [datetime.datetime(2024, 2, day, 6) for day in (1, 2, 3)]
    rows = zip(days, [850, 1.234, "n/a"], ["1,5", "2,5", 1.234], strict=True)
    table = read_table(book([["when", "a", "b"], *rows]), decimal=",", dayfirst=False)
    assert table["when"].tolist() == days
    np.testing.assert_array_equal(table[["a", "b"]], [[850, 1.5], [1.234, 2.5], [np.nan, 1.234]])


def test_a_merged_label_stands_for_its_rows(book):
    rows = [["run", "t", "x"], [1, 0, 1], [None, 1, 2], [2, 0, 3], [None, 1, 4]]
    runs = read_trajectories(book(rows, lambda sheet: [sheet.merge_cells(a) for a in ("A2:A3", "A4:A5")]))
    assert [(run.attrs["run"], run["x"].tolist()) for run in runs] == [("1", [1, 2]), ("2", [3, 4])]


@pytest.mark.parametrize("cell", ["#DIV/0!", "=B2*2", datetime.datetime(2024, 3, 1)])
def test_a_cell_that_is_no_number_is_named(book, cell):
    with pytest.raises(ValueError, match=f"line 3: column 'x' holds '{str(cell)[:3]}"):
        read_table(book([["t", "x"], [0, 1.5], [1, cell], [2, 3.5], [3, 4.5]]))


def test_a_far_cell_is_only_a_note(book):
    path = book([["t", "x"], [0, 1.5], [1, 2.5]], lambda sheet: sheet.cell(1_048_576, 16_384, "x"))
    with pytest.warns(UserWarning, match="Line 1048576"):
        assert read_table(path).shape == (2, 2)
