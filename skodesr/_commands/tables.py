"""The columns and rows of `skodesr table`. A row is left out only for a blank in a column that is used."""

import argparse
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from skodesr._commands.files import format_of, remembered
from skodesr._data.arguments import listed
from skodesr._expressions.parsing import names_in
from skodesr._model.catalogue.selection import Selection, is_file
from skodesr._reading.columns import Cells, naming
from skodesr._reading.values import says_nothing


def _texts(value: Any) -> Iterator[str]:
    """All that a parameter holds, however it is nested."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def named_columns(*parameters: Any) -> list[str]:
    return list(_texts(list(parameters)))


def columns_of(cells: Cells, names: Sequence[Any], role: str) -> pd.DataFrame:
    """Of numbers, with the marks of any that are only limits."""
    table = cells.measured([cells.name(name, role) for name in names])
    odd = [name for name in table if table[name].dtype.kind not in "biuf"]
    return table.assign(**{str(name): cells.numbers(name, strict=True) for name in odd}).astype(float)


def trials_in(table: pd.DataFrame, weights: Sequence[str]) -> pd.Series | None:
    """The column of `weights`, if one is named."""
    return table[weights[0]] if weights else None


def _mentioned(*parameters: Any) -> set[str]:
    return {name for text in _texts(list(parameters)) for name in names_in(text)}


def _names_standard_model(args: argparse.Namespace) -> bool:
    files = [item for item in args.standard or () if is_file(item)]
    return Selection.read(files, timed=False).entry(args.known) is not None


def read_rows(args: argparse.Namespace) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """The columns that a formula may use, the targets, and what the model remembers of the file."""
    further = named_columns(args.censored, args.sample_weight)
    beside = [*args.target, *listed(args.group), *further, *named_columns(args.cv)]
    sigmas = named_columns(args.sigma)
    with naming(args.files[0]):
        wanted = [*beside, *sigmas, *listed(args.columns)]
        cells = Cells.read(args.files[0], format_of(args), args.where, wanted, listed(args.group))
        # Any other text of --sigma is a formula.
        sigma_columns = [text for text in sigmas if cells.has(text)]
        formulas = [text for text in sigmas if text not in sigma_columns]
        further += sigma_columns
        beside += sigma_columns
        targets = [cells.name(name, "--target") for name in args.target]
        args.group = args.group and cells.name(args.group, "group")
        args.sample_weight = args.sample_weight and cells.name(args.sample_weight, "--sample-weight")
        args.cv = cells.name(args.cv, "--cv") if isinstance(args.cv, str) else args.cv
        mentioned = _mentioned(args.known, args.guesses, args.require, args.define, formulas)
        needed = {*mentioned, *further, args.sample_weight}
        whole = isinstance(args.known, str) or len(args.known or ()) == len(targets)
        # A standard model does not say which columns it takes.
        whole &= not (isinstance(args.known, str) and _names_standard_model(args))
        if whole and not args.columns:  # a first column that could be the numbers of the rows does not matter
            names = [
                name for name in cells.names if name in (*needed, args.cv) or not cells.counts_rows(name)
            ]
        else:
            names = cells.chosen(args.columns and [*args.columns, *beside])
        measured = columns_of(cells, targets, "--target")
        y, X = measured[targets], measured.drop(columns=targets).fillna(0.0)
        for name in (name for name in names if name not in measured):
            if name == args.group:
                labels = cells.labels([name])[name]
                X[name] = labels.mask(labels == "")
            elif name == args.cv:
                X[name] = cells.typed([name])[name]
            elif name in named_columns(args.censored):
                X[name] = cells.numbers(name, strict=True).fillna(0.0)
            elif name in needed:
                X[name] = cells.numbers(name, strict=True)
            elif whole:  # the model takes it, as it would from a frame, unless that would cost a row
                with suppress(ValueError):
                    if (column := cells.numbers(name, strict=False)).notna().all():
                        X[name] = column
            elif not _is_idle(column := cells.typed([name])[name], cells):
                X[name] = column
        if texts := [
            name for name in X if X[name].dtype.kind not in "iuf" and name not in (args.group, args.cv)
        ]:
            raise ValueError(
                f"the columns {texts} do not hold numbers. Name one as --group, or pick with --where or --columns."
            )
    return X.reset_index(drop=True), y.reset_index(drop=True), remembered(cells, args.where)


def _is_idle(column: pd.Series, cells: Cells) -> bool:
    """Whether a column is empty, or holds text that is the same on every row or that chose the rows."""
    text = column.dtype.kind not in "iuf"
    return bool(column.isna().all()) or (text and (says_nothing(column) or column.name in cells.filtered))


def fit_rows(
    model: Any, X: pd.DataFrame, y: pd.DataFrame, weights: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Fit the whole rows, and again without a column whose blanks cost rows although the formula does not use it.

    Returns the data of the last fit, and a remark on the rows that it left out.
    """
    formulas = [text for text in named_columns(model.sigma) if text not in X]
    needed = {
        *_mentioned(model.known, model.guesses, model.require, model.define, formulas),
        *named_columns(model.sigma, model.censored, model.cv),
        *weights,
        model.group,
    }
    while True:
        possible = y.notna().all(axis=1) & X[[name for name in X if name in needed]].notna().all(axis=1)
        whole = possible & X.notna().all(axis=1)
        gappy = [name for name in X if X[name][possible].hasnans]
        if 2 * whole.sum() < possible.sum() and len(gappy) < X.shape[1]:
            raise ValueError(
                f"Blanks in the columns {gappy} leave only {whole.sum()} of {len(whole)} rows. Choose the others "
                "with --columns, or delete the rows that lack a value."
            )
        model.fit(X[whole].drop(columns=weights), y[whole], trials_in(X[whole], weights))
        used = {model._variables[i] for i in model._used_columns()}
        idle = [name for name in gappy if name not in used]
        if not idle or len(idle) == len(model._variables):
            break
        X = X.drop(columns=idle)
        model.set_params(forbid=_without(model.forbid, idle))
        for parameter in ("units", "monotonic_cst"):
            by_column = getattr(model, parameter) or {}
            kept = {name: value for name, value in by_column.items() if name not in idle}
            model.set_params(**{parameter: kept or None})
    X = X.drop(columns=weights)
    if whole.all():
        return X, y, []
    remark = f"{(~whole).sum()} of {len(whole)} rows have a blank cell, and were left out."
    warnings.warn(remark, stacklevel=1)
    return X[whole], y[whole], [remark]


def _without(terms: Any, names: list[str]) -> Any:
    """Those of a list of `terms`, or of a dict of lists, that mention none of the `names`."""
    if isinstance(terms, Mapping):
        return {target: _without(own, names) for target, own in terms.items()}
    return terms and [term for term in terms if not names_in(term) & set(names)]
