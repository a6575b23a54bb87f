"""`skodesr simulate`, `predict` and `export`, which use a saved model."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import skodesr
from skodesr._commands.outputs import check_outputs, write, write_table
from skodesr._commands.values import (
    READING,
    assignment,
    finite_numbers,
    given,
    grouped,
)
from skodesr._data.trajectories import MOST_POINTS


def simulate(args: argparse.Namespace) -> None:
    files = [Path(text) for text in args.inputs or () if "=" not in text or Path(text).exists()]
    check_outputs([args.out], [args.model, *files])
    model = skodesr.load(args.model)
    if not isinstance(model, skodesr.MIORegressor):
        raise ValueError(
            f"{args.model} holds a formula for a table. Only a model from `skodesr ode` can be simulated."
        )
    if not 2 <= args.points <= MOST_POINTS:
        raise ValueError(f"--points must lie between 2 and {MOST_POINTS:,}.")
    start, (first, last) = model._longest_run()
    begin = first if args.first is None else args.first
    t = np.linspace(begin, begin + last - first if args.until is None else args.until, args.points)
    inputs: dict[str, Any] = finite_numbers(
        "--inputs", [assignment(x) for x in args.inputs or () if Path(x) not in files]
    )
    for file in files:
        table = skodesr.read_table(file)
        run, *others = skodesr.read_trajectories(
            table, model._time_name if model._time_name in table else None
        )
        if others:
            raise ValueError(f"{file} holds {len(others) + 1} runs, and a forecast takes the inputs of one.")
        inputs |= dict(run.items())
    question = (finite_numbers("--start", args.start) if args.start else start, t, inputs or None)
    forecast = model.simulate(*question, constants=finite_numbers("--constants", args.constants or []))
    if args.level is not None and args.constants:
        raise ValueError("--level gives a band around the fitted constants, so it takes no --constants.")
    if args.level is not None:
        lower, upper = model.bands(*question, level=args.level, noise=args.noise)
        forecast = pd.concat([forecast, lower.add_suffix("_lower"), upper.add_suffix("_upper")], axis=1)
    write_table(args.out, forecast.reset_index())


def export(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model])
    write(args.out, skodesr.load(args.model).export(args.format))


def predict(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model, *args.files])
    model, args.where = skodesr.load(args.model), grouped(args.where)
    write_table(args.out, (_predicted_runs if model._is_system else _predicted_rows)(model, args))


def _predicted_runs(model: Any, args: argparse.Namespace) -> pd.DataFrame:
    if args.level is not None:
        raise ValueError("--level is for tables. For a system's band, use `skodesr simulate`.")
    layout, options = model._layout, given(args, "time", "run", "variable", "value", *READING)
    if "time" not in options and model._time_name not in ("t", "time"):
        options["time"] = model._time_name
    if hasattr(model, "feature_names_in_"):
        options.setdefault(
            "columns", layout.inputs or None if args.variable else layout.states + layout.inputs
        )
    runs = skodesr.read_trajectories(args.files, **options)
    predicted = model.set_params(time=None).predict(runs)
    labels = [str(run.attrs.get("run", k)) for k, run in enumerate(runs)]
    table = pd.concat([run.reset_index() for run in predicted], ignore_index=True)
    table.insert(0, "run" + "_" * ("run" in table), np.repeat(labels, list(map(len, predicted))))
    return table


def _predicted_rows(model: Any, args: argparse.Namespace) -> pd.DataFrame:
    table = pd.concat(
        [skodesr.read_table(file, **given(args, *READING)) for file in args.files], ignore_index=True
    )
    names = model._column_names(model)
    needed = [model._variables[i] for i in sorted(model._used_columns())]
    needed += [] if model._group_column is None else [names[model._group_column]]
    if missing := [name for name in needed if name not in table]:
        raise ValueError(f"The file lacks the columns {missing}; it has {list(table.columns)}.")
    X = table[needed].dropna().reindex(columns=names, fill_value=1.0)
    if len(X) < len(table):
        warnings.warn(
            f"{len(table) - len(X)} of {len(table)} rows have a blank cell, and get no value.", stacklevel=1
        )
    rows = X if hasattr(model, "feature_names_in_") else X.to_numpy()
    results = {"predicted": model.predict(rows)}
    if args.level is not None:
        results["lower"], results["upper"] = model.bands(rows, level=args.level, noise=args.noise)
    added = [
        pd.DataFrame(values, X.index, [f"{target}_{suffix}" for target in model._outputs])
        for suffix, values in results.items()
    ]
    return pd.concat([table, *added], axis=1)
