"""`python -m benchmarks.reading`: the readers against `pandas.read_csv`, on clean files of 10 MB."""

import tempfile
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skodesr import read_table, read_trajectories


def clean_files(size: int) -> Iterator[tuple[str, str, dict[str, str]]]:
    """A name, about `size` characters of text, and how pandas is told to read it."""
    rng, rows = np.random.default_rng(0), size // 10
    numbers = pd.DataFrame(rng.normal(5, 2, (rows, 4)), columns=[*"abcd"]).assign(t=np.arange(rows) / 100)
    labelled = numbers.round(4).assign(run=[f"flask {k // 2000}" for k in range(rows)])
    dated = numbers.round(4).assign(t=pd.date_range("2024-01-01", periods=rows, freq="min"))
    kinds: dict[str, tuple[pd.DataFrame, dict[str, str]]] = {
        "17 digits": (numbers, {}),
        "two short columns": (numbers[["t", "a"]].round(2), {}),
        "labelled runs": (labelled, {}),
        "dates": (dated, {}),
        "decimal commas": (numbers.round(4), {"sep": ";", "decimal": ","}),
    }
    for name, (frame, options) in kinds.items():
        length = len(frame[:: max(rows // 1000, 1)].to_csv(index=False, **options)) / min(rows, 1000)
        yield name, frame[: int(size / length)].to_csv(index=False, **options), options


def _seconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=1, repeat=5))


def main(size: int = 10_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clean.csv"
        for name, text, options in clean_files(size):
            path.write_text(text, encoding="utf-8")
            theirs = _seconds(partial(pd.read_csv, path, **options))
            table, runs = (_seconds(partial(read, path)) / theirs for read in (read_table, read_trajectories))
            tracemalloc.start()
            read_trajectories(path)
            peak = tracemalloc.get_traced_memory()[1] / len(text)
            tracemalloc.stop()
            print(
                f"{name}: read_table takes {table:.1f} and read_trajectories {runs:.1f} times pandas's {theirs:.2f} s; "
                f"memory peaks at {peak:.0f} times the file"
            )


if __name__ == "__main__":
    main()
