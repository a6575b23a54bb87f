"""The tables of published contests, judged by each contest's own protocol. docs/benchmarks.md has the format.

A problem is a table's entry in index.json, with its `name`, and its text as `csv`. Its `peers` are quoted figures.
"""

import gzip
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sympy
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benchmarks.measured import frame_of
from benchmarks.measures import r2, size
from benchmarks.problems import Array, Problem

# SRBench made its ten splits with these seeds (La Cava et al. 2021).
SRBENCH_SEEDS = (23654, 15795, 860, 5390, 16850, 29910, 4426, 21962, 14423, 28020)
_WAVES = (sympy.sin, sympy.cos, sympy.tan, sympy.asin)


def is_contest(folder: Path) -> bool:
    return any(folder.glob("*.csv.gz"))


def load(folder: Path) -> list[Problem]:
    index = folder / "index.json"
    try:
        entries = dict(json.loads(index.read_bytes()))
        problems = [
            dict(
                entry,
                name=name,
                csv=gzip.decompress((folder / f"{name}.csv.gz").read_bytes()).decode("utf-8-sig"),
            )
            for name, entry in entries.items()
        ]
    except (TypeError, ValueError, EOFError) as error:
        raise ValueError(
            f"{index} must map the names of gzipped CSV files to their entries: {error}"
        ) from error
    for problem in problems:
        if not isinstance(problem.get("peers"), dict) or "target" not in frame_of(problem):
            raise ValueError(
                f"{index}, {problem['name']}: it needs 'peers', and its file the column 'target'."
            )
    return problems


def example() -> Problem:
    """Return a problem that warms a method up."""
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (80, 2)), columns=["a", "b"])
    frame["target"] = frame["a"] / frame["b"] + 0.05 * np.sin(40 * frame["a"])
    return {"name": "example", "csv": frame.to_csv(index=False), "peers": {}}


def part_of(problem: Problem) -> str:
    """Return the part of its contest that a problem belongs to. SRBench mixes measured and simulated tables."""
    if "friedman" not in problem:
        return ""
    return " (Friedman's)" if problem["friedman"] else " (measured)"


def quoted_scores(problem: Problem) -> dict[str, float]:
    """Return each peer's published R², floored at 0. An entry is that figure, or a pair of it and the size."""
    return {peer: max(float(np.ravel(figures)[0]), 0.0) for peer, figures in problem["peers"].items()}


def is_ornate(equation: sympy.Expr) -> bool:
    """Return whether a formula holds a trigonometric function, or a function within another."""
    functions = equation.atoms(sympy.Function)
    return any(
        isinstance(f, _WAVES) or any(inner.atoms(sympy.Function) for inner in f.args) for f in functions
    )


def _parts(problem: Problem, seed: int) -> tuple[Array, Array, Array, Array]:
    """Return the training columns, the test columns, and their targets.

    A table with a column `split` has its own. Any other is split and standardised as in SRBench.
    """
    frame = frame_of(problem)
    y = frame.pop("target").to_numpy(float)
    if "split" in frame:
        is_test = (frame.pop("split") == "test").to_numpy()
        X = frame.to_numpy(float)
        return X[~is_test], X[is_test], y[~is_test], y[is_test]
    split_seed = SRBENCH_SEEDS[seed % len(SRBENCH_SEEDS)]
    X, new_X, y, new_y = train_test_split(frame.to_numpy(float), y, test_size=0.25, random_state=split_seed)
    scaler = StandardScaler().fit(X)
    mean, deviation = y.mean(), y.std()
    return scaler.transform(X), scaler.transform(new_X), (y - mean) / deviation, (new_y - mean) / deviation


def judged(model: Any, problem: Problem, seed: int) -> dict[str, Any]:
    X, new_X, y, new_y = _parts(problem, seed)
    began = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - began
    (equation,) = model.equations_
    return {
        "r2": max(r2(new_y, np.ravel(model.predict(new_X))), 0.0),
        "size": size([equation]),
        "plain": not is_ornate(equation),
        "equations": [str(equation)],
        "seconds": seconds,
    }
