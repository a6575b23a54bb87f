"""`skodesr ode` and `skodesr table`."""

import argparse
import re
import sys
import warnings
from functools import partial
from typing import Any

import skodesr
from skodesr._commands.outputs import check_outputs
from skodesr._commands.values import (
    READING,
    bounded_constant,
    given,
    grouped,
    names_or_choice,
    number_or_name,
    one_or_by_name,
    single,
    term_lists,
)
from skodesr._data.files import write_atomically, write_figure
from skodesr._data.inputs import KINDS

_FITTING = ("proposals", "weights", "operators", "parsimony", "effort", "max_time", "n_jobs", "random_state")
_MODEL = ("require", "forbid", "max_size", "known", "constants", "functions", "guesses", "noise", "sigma")


def _read_model(args: argparse.Namespace) -> None:
    args.require, args.forbid = term_lists("--require", args.require), term_lists("--forbid", args.forbid)
    args.known, args.noise = one_or_by_name("--known", args.known), one_or_by_name("--noise", args.noise)
    args.sigma = one_or_by_name("--sigma", args.sigma, number_or_name)
    args.constants = single("--constants", args.constants and list(map(bounded_constant, args.constants)))
    args.guesses = args.guesses and [
        one_or_by_name("--guesses", [part for part in text.split(";") if part.strip()])
        for text in args.guesses
    ]


def _sigma_columns(sigma: Any) -> list[str]:
    return [
        value for value in (sigma.values() if isinstance(sigma, dict) else [sigma]) if isinstance(value, str)
    ]


def _ode(args: argparse.Namespace) -> tuple[Any, tuple[Any, ...], tuple[str, ...]]:
    args.starts = args.starts and {
        k: number_or_name(v) for k, v in (single("--starts", args.starts) or {}).items()
    }
    args.hidden, args.per_run = names_or_choice(args.hidden), names_or_choice(args.per_run)
    pairs = [
        re.fullmatch(f"(.*)=({'|'.join(KINDS)})", text) or (text, text, "linear")
        for text in args.inputs or ()
    ]
    inputs = {pair[1]: pair[2] for pair in pairs}
    args.inputs = inputs if {*inputs.values()} - {"linear"} else args.inputs and list(inputs)
    args.columns = args.columns and list(dict.fromkeys([*args.columns, *inputs, *_sigma_columns(args.sigma)]))
    read = partial(
        skodesr.read_trajectories, args.files, **given(args, "time", "run", "variable", "value", *READING)
    )
    runs = read()
    if args.variable and (
        beside := [name for name in (*inputs, *_sigma_columns(args.sigma)) if name not in runs[0]]
    ):
        runs = read(columns=beside)
    own = ("inputs", "autonomous", "order", "conserve", "starts", "hidden", "per_run")
    return (
        skodesr.MIORegressor(**given(args, *own, *_MODEL, *_FITTING)),
        (runs,),
        ("fit", "residuals", "observed", "phase", "front"),
    )


def _table(args: argparse.Namespace) -> tuple[Any, tuple[Any, ...], tuple[str, ...]]:
    beside = [*args.target, *_sigma_columns(args.sigma), *filter(None, [args.group])]
    args.columns = args.columns and list(dict.fromkeys([*args.columns, *beside]))
    args.per_group = "auto" if args.per_group == ["auto"] else args.per_group
    table = skodesr.read_table(args.files[0], **given(args, *READING))
    if unknown := [name for name in args.target if name not in table]:
        raise ValueError(f"--target {unknown[0]!r} is not among the columns {list(table.columns)}.")
    X = table.drop(columns=args.target).dropna(axis=1, how="all")
    texts = [name for name in X if X[name].dtype.kind not in "iuf" and name != args.group]
    X = X.drop(columns=[name for name in texts if X[name].nunique() == 1])
    if texts := [name for name in texts if name in X]:
        raise ValueError(
            f"The columns {texts} do not hold numbers. Name one as --group, or pick with --where or --columns."
        )
    whole = table[[*X, *args.target]].notna().all(axis=1)
    if not whole.all():
        warnings.warn(
            f"{(~whole).sum()} of {len(whole)} rows have a blank cell, and were left out.", stacklevel=1
        )
    model = skodesr.GraphEqRegressor(**given(args, "group", "per_group", *_MODEL, *_FITTING))
    kinds = (
        ("fit", "columns", "residuals", "front")
        if X.shape[1] > 1 + bool(args.group)
        else ("fit", "residuals", "front")
    )
    return model, (X[whole], table.loc[whole, args.target]), kinds


def discover(args: argparse.Namespace) -> None:
    check_outputs([args.save, args.plot, args.report], args.files)
    if args.plot and args.plot.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".eps"):
        raise ValueError(f"--plot must end in .png, .pdf, .svg, .jpg or .eps, unlike {args.plot}.")
    args.where = grouped(args.where)
    _read_model(args)
    model, data, kinds = (_ode if args.command == "ode" else _table)(args)
    remarks = list(args.warned)  # those of reading
    model.set_params(verbose=int(sys.stderr.isatty())).fit(*data)
    try:
        print(model.summary(), flush=True)
    finally:  # a reader such as `head` may close the pipe, and the fit must not be lost
        _write_outputs(args, model, data, kinds, remarks)


def _write_outputs(
    args: argparse.Namespace, model: Any, data: tuple[Any, ...], kinds: tuple[str, ...], remarks: list[str]
) -> None:
    if args.save:
        skodesr.save(model, args.save)
    if args.plot or args.report:
        import matplotlib

        from skodesr._estimators.report import html_report

        matplotlib.use("Agg")
        if args.plot:
            write_figure(args.plot, model.plot(*data), dpi=150)
        if args.report:
            title = f"Equations for {', '.join(path.name for path in args.files)}"
            figures = (model.plot(*data, kind=kind) for kind in kinds)
            write_atomically(args.report, html_report(model, title, figures, remarks).encode())
