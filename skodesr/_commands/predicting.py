"""`skodesr predict`: a file's rows as they came, with a saved model's values."""

import argparse
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import skodesr
from skodesr._commands.files import as_written, read_alike, source_column
from skodesr._commands.outputs import check_outputs, free_name, write_table
from skodesr._commands.problems import is_problem, predicted_problem
from skodesr._commands.values import given
from skodesr._data.arguments import listed
from skodesr._data.labels import label_text, name_key
from skodesr._data.times import TIME_NAMES
from skodesr._expressions.tree import variables_of
from skodesr._reading.columns import Cells, naming
from skodesr._reading.events.header import is_event_table
from skodesr._reading.runs import Roles, runs_of
from skodesr._reading.splitting import Run


def predict(args: argparse.Namespace) -> None:
    check_outputs([args.out], [args.model, *args.files])
    model = skodesr.load(args.model)
    tables: list[pd.DataFrame] = []
    if model._is_system and args.level is not None:
        raise ValueError("--level is for tables. For a system's band, use `skodesr simulate`.")
    for file in args.files:
        if is_problem(file):
            tables.append(predicted_problem(model, file, args))
            continue
        with naming(file):
            if model._is_system:
                tables.append(_predicted_runs(model, file, args, sum(t.attrs["runs"] for t in tables)))
            else:
                tables.append(_predicted_rows(model, file, args))
    write_table(args.out, pd.concat(tables, ignore_index=True))


def _predicted_rows(model: Any, file: Path, args: argparse.Namespace) -> pd.DataFrame:
    names = model._column_names(model)
    needed = model._used_columns()
    if args.level is not None and args.noise:
        # In a formula of the noise, the columns follow the target's own value.
        needed |= {
            k - 1 for formula in model._answer.model.sigmas.values() for k in variables_of(formula) if k
        }
    used = [model._variables[i] for i in sorted(needed)]
    group = [] if model._group_column is None else [names[model._group_column]]
    rivals = [model._variables[i] for i in sorted(model._used_columns(in_bands=args.level is not None))]
    cells = read_alike(file, args, model._reading, [*rivals, *model._outputs], group)
    if missing := [name for name in (*used, *group) if not cells.has(name)]:
        raise ValueError(f"it lacks the columns {missing}; it has {cells.names}.")
    X = pd.DataFrame(
        {name: cells.numbers(cells.name(name, "columns"), strict=True) for name in used}, cells.frame.index
    )
    for name in group:
        X[name] = group_labels(cells, cells.name(name, "group"), model._labels)
    X = X.dropna()
    for name in (name for name in rivals if name not in used):
        column = cells.numbers(cells.name(name, "columns"), strict=True)[X.index] if cells.has(name) else None
        if column is not None and column.notna().all():
            X[name] = column
        else:
            warnings.warn(
                f"The band leaves out the rival formulas that need {name!r}, which is not in every row.",
                stacklevel=1,
            )
            model = model._without_column(model._variables.index(name))
    X = X.reindex(columns=names, fill_value=1.0)
    if len(X) < len(cells.frame):
        blank = len(cells.frame) - len(X)
        warnings.warn(
            f"{blank} of {len(cells.frame)} rows have a blank cell, and get no value.", stacklevel=1
        )
    rows = X if hasattr(model, "feature_names_in_") else X.to_numpy(object if group else float)
    results = {"predicted": model.predict(rows)}
    if args.level is not None:
        results["lower"], results["upper"] = model.bands(rows, level=args.level, noise=args.noise)
    numeric = [name for k, name in enumerate(names) if k not in (model._group_column, model._cv_column)]
    table = as_written(
        cells, [cells.name(name, "columns") for name in (*numeric, *model._outputs) if cells.has(name)]
    )
    if args.columns:
        table = table[cells.chosen(args.columns)]
    for suffix, values in results.items():
        for target, column in zip(model._outputs, values.reshape(len(X), -1).T, strict=True):
            table[free_name(f"{target}_{suffix}", table)] = pd.Series(column, X.index)
    return table


def group_labels(cells: Cells, name: Hashable, known: list[Any]) -> pd.Series:
    """As they are written, unless the fit's labels are numbers or dates, which a file writes in its own way."""
    labels = cells.labels([name])[name]
    labels = labels.mask(labels == "")
    numbers = not any(isinstance(label, str | bool) for label in known)
    dates = (
        pd.to_datetime(pd.Series(known, dtype=str), format="ISO8601", errors="coerce", utc=True).notna().all()
    )
    if (numbers or dates) and not labels.dropna().isin(list(map(label_text, known))).all():
        typed = cells.typed([name])[name]
        if typed.dtype.kind in ("if" if numbers else "M"):
            return typed.astype(object).mask(typed.isna())
    return labels


def _roles(model: Any, cells: Cells, args: argparse.Namespace, stated: Roles) -> Roles:
    """The `stated` ones, less those of the fit that this file has no column for."""
    layout = model._layout
    roles = stated._replace(expected=layout.columns, also=layout.inputs)
    if args.run is None and not any(map(cells.has, listed(roles.run))):
        roles = roles._replace(run=None)
    if args.variable is None and not cells.has(roles.variable):
        roles = roles._replace(variable=None)
    if args.value is None and (stated.variable != roles.variable or not cells.has(roles.value)):
        roles = roles._replace(value=None)
    if args.time is None and not cells.has(roles.time):
        own = cells.has(model._time_name) and name_key(model._time_name) not in TIME_NAMES
        roles = roles._replace(time=model._time_name if own else None)
    if roles.variable:
        return roles._replace(columns=args.columns)
    names = [*layout.states, *layout.inputs, *filter(cells.has, layout.annotations)]
    if is_event_table(cells.names):
        names = list(dict.fromkeys(source_column(cells, name) for name in names))
    return roles._replace(columns=args.columns or (names if _by_name(model, cells) else None))


def _by_name(model: Any, cells: Cells) -> bool:
    """A model that was fitted to arrays takes a file's columns by their position."""
    return hasattr(model, "feature_names_in_") or all(map(cells.has, model._layout.columns))


class Read(NamedTuple):
    frames: list[pd.DataFrame]  # as the model takes them
    runs: list[Run]
    cells: Cells
    roles: Roles
    beside: list[Hashable]


def runs_like_fit(model: Any, file: Path, args: argparse.Namespace, earlier: int) -> Read:
    """`earlier` runs count toward the numbers of those without a label."""
    layout, fit = model._layout, model._reading
    own = layout.states + layout.inputs
    flags = ("time", "run", "variable", "value")
    stated = Roles(**{name: fit[name] for name in flags if name in fit} | given(args, *flags))
    cells = read_alike(
        file, args, fit, [*stated.wanted, model._time_name, *own], stated.labels, stated.variable
    )
    roles, named = _roles(model, cells, args, stated), _by_name(model, cells)
    runs, beside, _ = runs_of(cells, roles, earlier)
    clock = runs[0].frame.index.name
    if args.run is None and not roles.run_columns(cells) and (fit.get("run") or not fit):
        _refuse_merged(
            cells, runs, [clock, *own, *beside, *listed(roles.variable), roles.value], model._labels
        )

    spelled = {name_key(name): name for name in own} if named else {}
    frames = [
        run.frame.rename(columns=lambda c: c if c in own else spelled.get(name_key(c), c)) for run in runs
    ]
    frames = [frame.reindex(columns=layout.columns) if named else frame for frame in frames]
    if args.time is not None:  # which says that this column is the fit's time
        frames = [frame.rename_axis(model._time_name) for frame in frames]
    for frame in frames:
        frame.attrs["time"] = frame.index.name
    model.set_params(time=None)
    return Read(frames, runs, cells, roles, beside)


def _predicted_runs(model: Any, file: Path, args: argparse.Namespace, earlier: int) -> pd.DataFrame:
    frames, runs, cells, roles, beside = runs_like_fit(model, file, args, earlier)
    layout, clock, named = model._layout, runs[0].frame.index.name, _by_name(model, cells)
    labels = [str(earlier + k if run.label is None else run.label) for k, run in enumerate(runs)]
    predicted = pd.concat(model.predict(frames)).set_axis(np.concatenate([run.lines for run in runs]))
    labelled = pd.Series(np.repeat(labels, list(map(len, frames))), predicted.index)[predicted.index >= 0]
    predicted = predicted[predicted.index >= 0]

    table = as_written(
        cells, [cells.name(name, "columns") for name in (clock, *layout.inputs) if cells.has(name)]
    )
    if roles.variable:
        table = _shared_by_variables(table, cells, roles, clock, beside).loc[predicted.index]
        shown = [
            name
            for name in predicted
            if name in layout.states or not (cells.has(name) or name in layout.annotations)
        ]
        table = pd.concat([table, predicted[shown]], axis=1)
    else:
        table = table[table.index.isin(predicted.index)]
        for state in layout.states:
            column = state if named else predicted.columns[layout.columns.index(state)]
            table[cells.name(column, "columns") if cells.has(column) else column] = predicted[column]
    if roles.run_columns(cells) != ["run"]:
        table.insert(0, free_name("run", table), labelled)
    table.attrs["runs"] = len(runs)
    return table


def _refuse_merged(cells: Cells, runs: list[Run], used: list[Any], known: list[Any]) -> None:
    """Nothing says what labels the runs. Refuse the file if a column that is not `used` may."""
    texts = {label for label in known if isinstance(label, str)}
    for name in (name for name in cells.names if name_key(name) not in map(name_key, used)):
        column = cells.labels([name])[name]
        for run in runs:
            labels, times = column[run.lines[run.lines >= 0]], run.frame.index[run.lines >= 0]
            repeated = times.duplicated(keep=False)
            parts = repeated.mean() > 0.5 and 1 < labels.nunique() <= len(labels) / 2
            if len(texts & set(labels)) > 1 or (
                parts and not pd.MultiIndex.from_arrays([times, labels]).has_duplicates
            ):
                raise ValueError(
                    f"the column {name!r} may label runs. Say so with run= if it does. If all rows belong to "
                    "one run, give that flag without a name."
                )


def _shared_by_variables(
    table: pd.DataFrame, cells: Cells, roles: Roles, clock: Hashable, beside: list[Hashable]
) -> pd.DataFrame:
    """The columns of the long format that have one value for each run and time, and so a place in a wide row."""
    keys = [*roles.run_columns(cells), clock, *beside]
    table = table.drop(
        columns=[cells.name(name, "variable") for name in (roles.variable, *listed(roles.value))]
    )
    varying = table.groupby(keys).nunique().max() > 1
    if lost := [name for name in varying.index[varying] if roles.value]:
        warnings.warn(
            f"The columns {lost} differ between the variables, so they were left out.", stacklevel=1
        )
    return table.drop(columns=varying.index[varying])
