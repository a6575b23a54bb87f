"""The files of a PEtab problem of version 1, read and checked. Every cell stays text, and a blank one is empty."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from skodesr._data.arguments import some_of
from skodesr._model.text import naming
from skodesr._reading.biology.sbml import MOST_BYTES, read_document

# For each kind of table, these are the columns that it must have, and those that it may lack.
_COLUMNS = {
    "condition": (["conditionId"], []),
    "measurement": (
        ["observableId", "simulationConditionId", "measurement", "time"],
        ["preequilibrationConditionId", "observableParameters", "noiseParameters"],
    ),
    "observable": (
        ["observableId", "observableFormula", "noiseFormula"],
        ["observableTransformation", "noiseDistribution"],
    ),
    "parameter": (
        ["parameterId", "estimate"],
        [
            "lowerBound",
            "upperBound",
            "nominalValue",
            "objectivePriorType",
            "objectivePriorParameters",
            "initializationPriorType",
        ],
    ),
}


class Problem(NamedTuple):
    """All tables but the measurements are indexed by their identifiers."""

    document: Any
    conditions: pd.DataFrame
    measurements: pd.DataFrame
    observables: pd.DataFrame
    parameters: pd.DataFrame


def read_problem(path: str | os.PathLike[str]) -> Problem:
    folder = Path(path).parent
    files = _listed_files(Path(path))
    tables = {kind: _read_tables([folder / name for name in files[kind]], kind) for kind in _COLUMNS}
    for kind, table in tables.items():
        if kind != "measurement":
            identifiers = table[f"{kind}Id"]
            if identifiers.duplicated().any():
                raise ValueError(
                    f"The {kind} table has {identifiers[identifiers.duplicated()].iloc[0]!r} twice."
                )
            tables[kind] = table.set_index(f"{kind}Id")
    (model_file,) = files["sbml"]
    problem = Problem(read_document(folder / model_file), *tables.values())
    _check_references(problem)
    return problem


def _listed_files(path: Path) -> dict[str, list[str]]:
    """Return the names of the files of each kind that a problem's YAML file lists."""
    import yaml

    with naming(str(path)):
        _check_size(path)
        try:
            content = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise ValueError(f"this is no valid YAML: {' '.join(str(error).split())}") from error
        if not isinstance(content, dict) or "format_version" not in content:
            raise ValueError("this is not the YAML file of a PEtab problem, since it has no format_version.")
        version = str(content["format_version"])
        if version.split(".")[0] != "1":
            raise ValueError(f"it has version {version} of PEtab, and only version 1 is supported.")
        problems = content.get("problems")
        if not isinstance(problems, list) or len(problems) != 1 or not isinstance(problems[0], dict):
            raise ValueError("it must list exactly one entry under problems.")
        entries = {"parameter_files": content.get("parameter_file"), **problems[0]}
        for name in ("extensions", "mapping_files"):
            if content.get(name) or entries.get(name):
                raise ValueError(f"{name} are not supported.")

        files = {}
        for kind in (*_COLUMNS, "sbml"):
            names = entries.get(f"{kind}_files")
            names = [names] if isinstance(names, str) else names
            if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
                raise ValueError(f"it lists no {kind} file.")
            files[kind] = names
        if len(files["sbml"]) > 1:
            raise ValueError("several SBML files in one problem are not supported.")
    return files


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    if size > MOST_BYTES:
        raise ValueError(f"it has {size:,} bytes, and the limit is {MOST_BYTES:,}.")


def _read_tables(paths: list[Path], kind: str) -> pd.DataFrame:
    """Return the rows of all the files of one kind."""
    required, optional = _COLUMNS[kind]
    tables = []
    for path in paths:
        with naming(str(path)):
            _check_size(path)
            table = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, index_col=False)
            table = table.rename(columns=str.strip).fillna("").map(str.strip)
            missing = [name for name in required if name not in table]
            if missing:
                raise ValueError(f"it lacks the columns {missing}. Cells must be separated by tabs.")
        is_unnamed = table.columns.str.startswith("Unnamed: ") & (table == "").all()
        tables.append(table.loc[(table != "").any(axis=1), ~is_unnamed])
    joined = pd.concat(tables, ignore_index=True)
    joined = joined.reindex(columns=list(dict.fromkeys([*joined, *optional])), fill_value="")
    return joined.fillna("").replace(["nan", "NaN"], "").astype(str)


def _check_references(problem: Problem) -> None:
    rows = problem.measurements
    if rows.empty:
        raise ValueError("The measurement table has no rows.")
    conditions = problem.conditions.index
    targets = {
        "observableId": problem.observables.index,
        "simulationConditionId": conditions,
        "preequilibrationConditionId": [*conditions, ""],
    }
    for column, known in targets.items():
        unknown = rows.loc[~rows[column].isin(known), column].unique()
        if len(unknown):
            raise ValueError(
                f"The measurements have the {column} {some_of(list(map(repr, unknown)))}, which no table defines."
            )


def number_in(cell: str) -> float | None:
    """Return the number in a cell, or None if it holds anything else."""
    try:
        value = float(cell)
    except ValueError:
        return None
    return None if math.isnan(value) else value
