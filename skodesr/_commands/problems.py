"""A PEtab problem's YAML file in the place of a file of runs."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import skodesr
from skodesr._commands.outputs import free_name
from skodesr._commands.values import given
from skodesr._reading.grids import Format

_READING_FLAGS = ("time", "run", "variable", "value", "columns", "where", *Format._fields)


def is_problem(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def refuse_reading_flags(args: argparse.Namespace) -> None:
    flags = list(given(args, *_READING_FLAGS))
    if flags:
        raise ValueError(f"A PEtab problem says itself how its tables are read, so it takes no --{flags[0]}.")


def problem_runs(model: Any, file: Path, args: argparse.Namespace) -> list[pd.DataFrame]:
    """Return a problem's runs for a saved model. Their inputs depend on which parameters its fit estimated."""
    if not model._is_system:
        raise ValueError(f"{args.model} holds a formula for a table, which takes no PEtab problem.")
    refuse_reading_flags(args)
    _, runs = skodesr.read_petab(file, model._reading.get("estimate"))
    return runs


def predicted_problem(model: Any, file: Path, args: argparse.Namespace) -> pd.DataFrame:
    """Return the rows of a problem's runs, with the model's value of each observable."""
    runs = problem_runs(model, file, args)
    predicted = model.predict(runs)
    for run, table in zip(runs, predicted, strict=True):
        table.insert(0, free_name("run", table), run.attrs["run"])
    table = pd.concat(predicted, ignore_index=True)
    table.attrs = {"runs": len(runs)}
    return table
