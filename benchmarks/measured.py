"""Measured curves and time courses from a folder, judged on held-out rows. docs/benchmarks.md has the format.

A problem is a file's entry in index.json, with its `name`, and its text as `csv`.
"""

import io
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.problems import Array, Problem, task_of

_KEYS = {"curves": ("target", "main", "error", "anchor"), "courses": ("split", "error", "anchor")}
BEST, WORST = 0.5, 10.0  # ratios are kept between these, and a failure counts as the worst


def load(folder: Path) -> list[Problem]:
    index = folder / "index.json"
    try:
        entries = dict(json.loads(index.read_bytes()))
        problems = [
            dict(entry, name=name, csv=(folder / f"{name}.csv").read_text("utf-8-sig"))
            for name, entry in entries.items()
        ]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{index} must map the names of UTF-8 CSV files to their entries: {error}"
        ) from error
    for problem in problems:
        place, curve = f"{index}, {problem['name']}", task_of(problem) == "curves"
        if missing := [key for key in _KEYS[task_of(problem)] if key not in problem]:
            raise ValueError(f"{place}: it lacks {missing}.")
        needed = [problem["target"], problem["main"], problem.get("group")] if curve else ["time", "run"]
        if missing := [name for name in needed if name and name not in frame_of(problem)]:
            raise ValueError(f"{place}: the file has no column {missing[0]!r}.")
    return problems


def example(task: str) -> Problem:
    """To warm a method up."""
    t = np.linspace(1, 6, 16)
    frame = pd.DataFrame({"time": t, "y": np.exp(-0.4 * t) + 0.01 * np.sin(40 * t)})
    own: Problem = {"target": "y", "main": "time"} if task == "curves" else {"split": "tail"}
    csv = (frame if task == "curves" else frame.assign(run=0)).to_csv(index=False)
    return own | {"name": "example", "csv": csv, "error": "plain", "anchor": {"error": 1, "noise": 1}}


def frame_of(problem: Problem) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(problem["csv"]))


def _on_scale(problem: Problem, values: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.log(np.asarray(values, float)) if problem["error"] == "log" else np.asarray(values, float)


def _fitted(model: Any, facts: dict[str, Any], *data: Any) -> float:
    """Seconds. A method gets those of the facts that it can use."""
    model.set_params(**{key: value for key, value in facts.items() if key in model.get_params()})
    began = time.perf_counter()
    model.fit(*data)
    return time.perf_counter() - began


def held_out_rows(problem: Problem, frame: pd.DataFrame) -> pd.Series:
    """The top fifth of the main column's values, in groups that have lower ones too."""
    levels = np.unique(frame[problem["main"]])
    top = frame[problem["main"]].isin(levels[-max(round(len(levels) / 5), 1) :])
    return top & ~top.groupby(frame[group]).transform("all") if (group := problem.get("group")) else top


def _curve_errors(model: Any, problem: Problem) -> tuple[Array, float]:
    frame = frame_of(problem)
    held, y = held_out_rows(problem, frame), frame.pop(problem["target"])
    seconds = _fitted(model, {"group": problem.get("group")}, frame[~held], y[~held])
    return _on_scale(problem, model.predict(frame[held])) - _on_scale(problem, y[held]), seconds


def _course_errors(model: Any, problem: Problem) -> tuple[Array, float]:
    """In standard deviations of each state. The end of every fourth run is held out, or else that of each."""
    frame, facts, by_runs = frame_of(problem), problem.get("facts", {}), problem["split"] == "runs"
    states = [name for name in frame if name not in ("time", "run", *facts.get("inputs", ()))]
    training, shown, late = [], [], []
    for k, (_, run) in enumerate(frame.groupby("run", sort=False)):
        run = run.drop(columns="run").reset_index(drop=True)
        if by_runs and k % 4 != 3:
            training.append(run)
            continue
        times = np.unique(run.dropna(subset=states, how="all")["time"])
        early = run["time"] <= times[max(round((0.5 if by_runs else 0.8) * len(times)), 1) - 1]
        training += [] if by_runs else [run[early]]
        shown.append(run.assign(**run[states].where(early)))
        late.append(run[states].mask(early))
    seconds = _fitted(model, facts, training)
    predicted, true = (_on_scale(problem, pd.concat(runs)[states]) for runs in (model.predict(shown), late))
    spreads = np.ma.masked_invalid(_on_scale(problem, frame[states])).std(axis=0).filled(1)
    return ((predicted - true) / spreads)[np.isfinite(true)], seconds


def judged(model: Any, problem: Problem) -> dict[str, Any]:
    """The ratio is the held-out RMS error over the accepted model's, or over its residuals if those are larger."""
    errors, seconds = (_curve_errors if task_of(problem) == "curves" else _course_errors)(model, problem)
    anchor = max(problem["anchor"]["error"], problem["anchor"]["noise"])
    with np.errstate(all="ignore"):
        ratio = float(np.clip(np.nan_to_num(np.sqrt(np.mean(errors**2)) / anchor, nan=WORST), BEST, WORST))
    return {"ratio": ratio, "as_good": ratio <= 1.5, "not_wild": ratio < 3, "seconds": seconds}
