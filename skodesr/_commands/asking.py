"""`skodesr estimate`, `invert` and `show`: what a saved model says, as CSV."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import skodesr
from skodesr._commands.files import read_alike
from skodesr._commands.outputs import check_outputs, free_name, write_table
from skodesr._commands.predicting import group_labels, runs_like_fit
from skodesr._commands.problems import is_problem, problem_runs
from skodesr._commands.tables import columns_of, trials_in
from skodesr._commands.using import input_files, inputs_of, start_of
from skodesr._data.arguments import listed
from skodesr._expressions.symbolic import to_text
from skodesr._reading.columns import naming

TABLES = ("constants", "covariance", "candidates", "groups", "runs")


def _write(path: Path | None, table: pd.DataFrame, index: str) -> None:
    write_table(path, table.rename_axis(free_name(index, table)).reset_index())


def estimate(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model, *args.data])
    model, data = skodesr.load(args.model), dict[str, Any]()
    if len(args.data) > 1 and not model._is_system:
        raise ValueError("--data takes the one file that the table was fitted to.")
    for file in args.data:
        if is_problem(file):
            data.setdefault("X", []).extend(problem_runs(model, file, args))
            continue
        with naming(file):
            if model._is_system:
                data.setdefault("X", []).extend(
                    runs_like_fit(model, file, args, len(data.get("X", ()))).frames
                )
            else:
                data = _rows_like_fit(model, file, args)
    _write(args.out, model.estimate(*args.texts, level=args.level, **data), "name")


def _rows_like_fit(model: Any, file: Path, args: argparse.Namespace) -> dict[str, Any]:
    names, weights = model._column_names(model), listed(model._reading.get("sample_weight"))
    group = [] if model._group_column is None else [names[model._group_column]]
    cells = read_alike(file, args, model._reading, [*names, *model._outputs], group)
    table = columns_of(cells, model._outputs, "--target").set_axis(cells.frame.index)
    table = table.rename(columns={cells.name(name, "--target"): name for name in model._outputs})
    if model._cv_column is not None:
        table[names[model._cv_column]] = 0.0  # Those labels play no part in a profile.
    for name in (name for name in (*names, *weights) if name not in table):
        own = cells.name(name, "columns")
        table[name] = (
            group_labels(cells, own, model._labels) if name in group else cells.numbers(own, strict=True)
        )
    table = table.dropna(subset=[name for name in table if name not in model._annotations])
    X = (
        table[names]
        if hasattr(model, "feature_names_in_")
        else table[names].to_numpy(object if group else float)
    )
    return {"X": X, "y": table[model._outputs], "sample_weight": trials_in(table, weights)}


def invert(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model, *input_files(args)])
    model = skodesr.load(args.model)
    if model._is_system:
        _write(args.out, _times_to_reach(model, args), "name")
        return
    if args.start or args.inputs or any(name for name, _ in args.values):
        raise ValueError(f"{args.model} holds a curve, so give plain values, and no --start or --inputs.")
    noise = args.noise if args.deviation is None else args.deviation
    values = [value for _, value in args.values]
    _write(args.out, model.invert(values, args.level, noise=noise, group=args.group), model._outputs[0])


def _times_to_reach(model: Any, args: argparse.Namespace) -> pd.DataFrame:
    if args.group is not None or args.noise or args.deviation is not None:
        raise ValueError(f"{args.model} holds a system, which takes no --group, --noise or --sigma.")
    levels: dict[str, list[float]] = {}
    for name, value in args.values:
        if not name:
            raise ValueError(f"{args.model} holds a system, so give each level as STATE=VALUE.")
        levels.setdefault(name, []).append(value)
    return pd.DataFrame(model.invert(start_of(model, args), levels, inputs_of(model, args), level=args.level))


def show(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model])
    if (table := getattr(skodesr.load(args.model), f"{args.table}_", None)) is None:
        raise ValueError(f"{args.model} has no {args.table}.")
    if args.table == "candidates":
        _write(
            args.out,
            table.assign(equations=["; ".join(map(to_text, own)) for own in table["equations"]]),
            "row",
        )
    elif args.table == "covariance":
        _write(args.out, table, "name")
    else:
        write_table(args.out, table)
