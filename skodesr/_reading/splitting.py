"""A typed table as runs over time. Its first column is time, and its index the lines of its source."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.cells import as_numbers
from skodesr._data.labels import name_key
from skodesr._data.times import restarts
from skodesr._data.trajectories import check_run_count
from skodesr._reading.messages import warn
from skodesr._reading.values import says_nothing


class Run(NamedTuple):
    frame: pd.DataFrame  # indexed by time
    lines: Array  # of each row in the source; in the long format, the first of those that it joins
    label: Any


def measurements(table: pd.DataFrame) -> pd.DataFrame:
    """Time, and then the columns of numbers."""
    times, kept = table.iloc[:, 0], {}
    for name, column in table.iloc[:, 1:].items():
        if column.isna().all():
            warn(f"the column {name!r} is empty, and was left out.")
        elif column.dtype.kind in "biuf":
            kept[name] = as_numbers(column, f"column {name!r}")
        elif says_nothing(column):
            warn(f"the column {name!r} holds only {column.dropna().iloc[0]!r}, and was left out.")
        else:
            raise ValueError(
                f"line {column.first_valid_index()}: column {name!r} holds {column.dropna().iloc[0]!r}, which is "
                "not a number. If it labels runs or variables, pass it as run= or variable=. Otherwise write bare "
                "numbers, or choose the states with columns=."
            )
    if not kept:
        raise ValueError("there is no column of numbers besides time.")
    values = pd.DataFrame(kept, table.index, copy=False)
    if times.hasnans and (lost := times.isna() & values.notna().any(axis=1)).any():
        raise ValueError(f"line {lost.idxmax()} has values but no time.")
    table = pd.concat([times, values], axis=1)
    return table[times.notna()] if times.hasnans else table


def run_numbers(labels: pd.DataFrame) -> pd.Series:
    """From 0, in the order in which the runs first appear."""
    return labels.groupby(list(labels), sort=False, observed=True, dropna=False).ngroup()


def split_runs(table: pd.DataFrame, labels: pd.DataFrame, runs: pd.Series | None, earlier: int) -> list[Run]:
    """By the `labels`, which give the numbers of the `runs`; or, without any, where time starts again.

    `earlier` runs count toward the limit.
    """
    numbers, names = _by_restarts(table, earlier) if runs is None else _by_labels(table, labels, runs)
    if (np.diff(numbers) < 0).any():
        order = np.argsort(numbers, kind="stable")
        table, numbers = table.iloc[order], numbers[order]
    bounds = np.searchsorted(numbers, np.arange(len(names) + 1)).tolist()
    lines, table = table.index.to_numpy(), table.set_index(table.columns[0])
    return [
        Run(table.iloc[first:end].copy(), lines[first:end], label)
        for label, (first, end) in zip(names, pairwise(bounds), strict=True)
    ]


def _by_labels(table: pd.DataFrame, labels: pd.DataFrame, runs: pd.Series) -> tuple[Array, list[Any]]:
    """The number of each row's run, and each run's label."""
    if len(labels) > len(table):
        labels, runs = labels.loc[table.index], runs.loc[table.index]
    numbers = pd.factorize(runs)[0]
    firsts = labels.iloc[np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))]
    if (blank := (firsts.isna() | (firsts == "")).any(axis=1)).any():
        raise ValueError(
            f"line {blank.idxmax()} has no label in {list(labels.columns)}. Fill it in on every row."
        )
    names = [key[0] if len(key) == 1 else key for key in firsts.itertuples(index=False, name=None)]
    check_letter_case(names, numbers, table.iloc[:, 0])
    return numbers, names


def check_letter_case(labels: Sequence[Any], numbers: Array, times: pd.Series) -> None:
    """Refuse labels that differ only in case, unless they are measured at the same times, as two series are."""
    alike: dict[str, list[int]] = {}
    for k, label in enumerate(labels):
        alike.setdefault(name_key(label), []).append(k)
    for a, b in (pair for group in alike.values() for pair in combinations(group[:10], 2)):
        first, second = times[numbers == a], times[numbers == b]
        if first[first.isin(second)].nunique() < 2:
            raise ValueError(
                f"line {second.index[0]}: {labels[b]!r} differs from {labels[a]!r} only in letter case. Write "
                "them alike if they are the same, or else give them different names."
            )


def _by_restarts(table: pd.DataFrame, earlier: int) -> tuple[Array, list[Any]]:
    starts, certain = restarts(pd.to_numeric(table.iloc[:, 0]).to_numpy(float))
    numbers = np.searchsorted(starts, np.arange(len(table)), side="right")
    if not starts.size:
        return numbers, [None]
    groups, again = table.groupby(numbers), f"time starts again in line {table.index[starts[0]]}"
    if likely := [n for n in table.columns[1:] if groups[n].nunique().max() == 1 < table[n].nunique()]:
        raise ValueError(f"{again}, and {likely} may label the runs. Say which does with run=.")
    if not certain:
        raise unlabelled(table.index[starts[0]])
    check_run_count(earlier + len(starts) + 1)
    warn(f"{again}, so the rows were split into {len(starts) + 1} runs.")
    return numbers, list(range(len(starts) + 1))


def unlabelled(line: int) -> ValueError:
    return ValueError(
        f"time starts again in line {line}. If another run begins there, name the columns that label the runs "
        "with run=. If the rows are of one run, sort them by time."
    )
