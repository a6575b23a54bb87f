"""Which column is time, and where one run ends."""

import numpy as np
import pandas as pd
import pytest

from skodesr import MIORegressor, read_trajectories

pytestmark = pytest.mark.filterwarnings("error")


def table(times, head="time,x"):
    return f"{head}\n" + "".join(f"{time},{k + 0.5}\n" for k, time in enumerate(times))


def hours(run):
    return ((run.index - run.index[0]) / pd.Timedelta(hours=1)).tolist()


@pytest.mark.parametrize(
    "times",
    [
        ["0:00:00", "0:15:00", "29:45:00"],
        ["0s", "900s", "107100s"],
        ["0", "900.0 s", "1785 min"],
        ["0 h 0 min", "0 h 15 min", "29 h 45 min"],
        ["0h", "0h15m", "1d 5h 45m 0s"],
        ["00:00:00", "00:15:00", "1.05:45:00"],
        ["0 days 00:00:00", "0 days 00:15:00", "1 days 05:45:00"],
        ["0 Hours", "0.25 Hours", "29.75 Hours"],
    ],
)
def test_durations_as_instruments_write_them(file, times):
    [run] = read_trajectories(file(table(times)))
    assert run.index.tolist() == list(pd.to_timedelta([0, 15, 1785], "min"))


@pytest.mark.parametrize(
    "times",
    [
        [f"{h % 24}:00:00" for h in (9, 15, 21, 27, 34)],
        [f"{(h - 1) % 12 + 1}:00:00" for h in range(9, 17)],
        [f"{h}:00:00" for h in (8, 12, 16, 20)] * 2,
        [f"{h}:00:00" for h in (0, 6, 12, 18)] * 2,
    ],
)
def test_a_clock_that_steps_back(file, times):
    with pytest.raises(ValueError, match=r"line \d: the clock steps back"):
        read_trajectories(file(table(times)))


@pytest.mark.parametrize("options", [{}, {"columns": ["x"]}, {"time": "Time"}])
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2024-03-01,08:00:00", "2024-03-01,16:00:00", "2024-03-02,07:00:00"], [0, 8, 23]),
        (["2024-03-01,08:00:00", "2024-03-02,09:00:00", "2024-03-04,10:00:00"], [0, 25, 74]),
        (["30.03.2024,08:00:00", ",16:00:00", "31.03.2024,08:00:00"], [0, 8, 24]),
    ],
)
def test_a_date_beside_a_time_of_day(file, times, expected, options):
    [run] = read_trajectories(file(table(times, "Date,Time,x")), **options)
    assert (hours(run), list(run)) == (expected, ["x"])


def test_a_date_beside_the_time_since_the_start(file):
    times = ["2024-03-01,0:00:00", "2024-03-01,2:00:00", "2024-03-02,4:00:00"]
    assert hours(read_trajectories(file(table(times, "Date,Time,x")), columns=["x"])[0]) == [0, 2, 4]


@pytest.mark.parametrize("head", ["day,t", "day,T", "h,T", "h,t", "sample,T"])
@pytest.mark.parametrize("temperatures", [[20.1, 22.4, 19.5, 21.0], [80, 65, 54, 46], [20, 35, 46, 54]])
def test_a_temperature_is_not_taken_for_time(file, head, temperatures):
    path = file(table([f"{k},{value}" for k, value in enumerate(temperatures)], f"{head},x"))
    for read in (read_trajectories, lambda path: MIORegressor().fit(pd.read_csv(path))):
        with pytest.raises(ValueError, match=r"could be time\. Choose one with time="):
            read(path)


@pytest.mark.parametrize(
    "content",
    [
        "t,h\n0,1\n1,3\n2,4\n",
        "T,x\n0,1\n1,3\n2,4\n",
        "t,x\n2,1\n1,3\n0,4\n",
        "t,year,x\n0,2024,1\n1,2024,3\n",
    ],
)
def test_an_ordinary_t(file, content):
    assert read_trajectories(file(content))[0].index.name == content[0]


@pytest.mark.parametrize(
    "runs",
    [
        [[0, 1]] * 3,
        [[0, 1, 2], [0, 2], [0, 1, 5]],
        [[4, 3, 2, 1, 0]] * 2,
        [[0, 1, 2, 3, 4], [0.5, 1.5, 2.5, 3.5]],
    ],
)
def test_stacked_runs_of_any_length(file, runs):
    path = file(table(np.concatenate(runs)))
    with pytest.warns(UserWarning, match="split into"):
        assert [run.index.tolist() for run in read_trajectories(path)] == runs
    with pytest.raises(ValueError, match="looks like several runs"):
        MIORegressor().fit(pd.read_csv(path))


@pytest.mark.parametrize("times", [[0.5, 2, 8, 1, 4, 12, 0.25, 3, 6], [*range(11), *range(8, 20)]])
def test_runs_that_may_be_stacked(file, times):
    with pytest.raises(ValueError, match=r"time starts again in line \d+\. .*run="):
        read_trajectories(file(table(times)))


@pytest.mark.parametrize(
    "times", [[0, 1, 2, 4, 3, 5, 6], [0, 1, 2, 3, 4, 0], np.random.default_rng(0).permutation(40)]
)
def test_rows_out_of_place_are_one_run(file, times):
    assert len(read_trajectories(file(table(times)))) == 1


def test_subjects_of_the_long_format_do_not_merge(file):
    path = file("id,t,what,value\n" + "".join(f"{i},{t},A,{i + t}\n" for i in (1, 2) for t in range(3)))
    with pytest.raises(ValueError, match="time starts again in line 5"):
        read_trajectories(path, variable="what", value="value")
    assert len(read_trajectories(path, run="id", variable="what", value="value")) == 2
