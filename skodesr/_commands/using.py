"""`skodesr simulate` and `export`, which use a saved model."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import skodesr
from skodesr._commands.files import read_alike
from skodesr._commands.outputs import check_outputs, write, write_table
from skodesr._commands.values import assignment, finite_numbers
from skodesr._data.arguments import listed
from skodesr._data.inputs import dosing_columns
from skodesr._data.times import DATES
from skodesr._data.trajectories import MOST_POINTS
from skodesr._reading.columns import naming
from skodesr._reading.events.header import event_columns, is_event_table
from skodesr._reading.runs import Roles, runs_of


def simulate(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model, *input_files(args)])
    model = skodesr.load(args.model)
    if not isinstance(model, skodesr.MIORegressor):
        raise ValueError(
            f"{args.model} holds a formula for a table. Only a model from `skodesr ode` can be simulated."
        )
    if not 2 <= args.points <= MOST_POINTS:
        raise ValueError(f"--points must lie between 2 and {MOST_POINTS:,}.")
    first, last = model._longest_run()[1]
    begin = first if args.first is None else args.first
    t = np.linspace(begin, begin + last - first if args.until is None else args.until, args.points)
    question = (start_of(model, args), t, inputs_of(model, args))
    forecast = model.simulate(*question, constants=finite_numbers("--constants", args.constants or []))
    if args.level is not None and args.constants:
        raise ValueError("--level gives a band around the fitted constants, so it takes no --constants.")
    if args.level is not None:
        lower, upper = model.bands(*question, level=args.level, noise=args.noise)
        forecast = pd.concat([forecast, lower.add_suffix("_lower"), upper.add_suffix("_upper")], axis=1)
    write_table(args.out, forecast.reset_index())


def start_of(model: Any, args: argparse.Namespace) -> Any:
    if args.start is None:
        return model._longest_run()[0]
    return finite_numbers("--start", args.start)


def input_files(args: argparse.Namespace) -> list[Path]:
    return [Path(text) for text in args.inputs or () if "=" not in text or Path(text).exists()]


def inputs_of(model: Any, args: argparse.Namespace) -> dict[str, Any] | None:
    files = input_files(args)
    constant = [assignment(text) for text in args.inputs or () if Path(text) not in files]
    series: dict[str, pd.Series] = {}
    for file in files:
        with naming(file):
            series |= _inputs_in(file, model, args)
    return {**finite_numbers("--inputs", constant), **_from_day_zero(series, model)} or None


def _inputs_in(file: Path, model: Any, args: argparse.Namespace) -> dict[str, pd.Series]:
    names, fit = model._layout.inputs, model._reading
    cells = read_alike(file, args, fit, [model._time_name, *names], listed(fit.get("run") or "run"))
    if not (present := [name for name in names if cells.has(name)]):
        raise ValueError(f"it has none of the model's inputs {names}, but {cells.names}.")
    time = model._time_name if cells.has(model._time_name) else None
    labels = [name for name in listed(fit.get("run")) if cells.has(name)] or None
    # The flags of an event table speak of its measurements, and so of none of the inputs.
    value = event_columns(cells.names).get("dv") if is_event_table(cells.names) else None
    run, *others = runs_of(cells, Roles(time, labels, value=value, columns=present, expected=names)).runs
    if others:
        raise ValueError(f"it holds {len(others) + 1} runs, and a forecast takes the inputs of one.")
    columns = {name: cells.name(name, "inputs") for name in present}
    columns |= {c: c for name in present for c in dosing_columns(name)}
    columns |= {c: c for name in names if name not in present for c in (name, *dosing_columns(name))}
    return {name: run.frame[column] for name, column in columns.items() if column in run.frame}


def _from_day_zero(series: dict[str, pd.Series], model: Any) -> dict[str, pd.Series]:
    """Dates as durations. Day 0 is the first date in any of the files, as it is in a run."""
    dated = {name: one for name, one in series.items() if one.index.dtype.kind == "M"}
    if not dated:
        return series
    model._timescale.check(DATES, "the inputs")
    first = min(one.index.min() for one in dated.values())
    return series | {name: one.set_axis(one.index - first) for name, one in dated.items()}


def export(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model])
    write(args.out, skodesr.load(args.model).export(args.format))


def models(_: argparse.Namespace) -> None:
    write_table(None, skodesr.standard_models())
