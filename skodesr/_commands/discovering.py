"""`skodesr ode` and `skodesr table`."""

import argparse
import re
import sys
from typing import Any, NamedTuple

import skodesr
from skodesr._commands.files import format_of, remembered
from skodesr._commands.outputs import check_outputs
from skodesr._commands.tables import fit_rows, named_columns, read_rows
from skodesr._commands.values import (
    bounded_constant,
    ends,
    given,
    grouped,
    names_or_choice,
    number_or_name,
    one_or_by_name,
    single,
    term_lists,
)
from skodesr._data.arguments import listed
from skodesr._data.files import write_atomically, write_figure
from skodesr._data.inputs import KINDS
from skodesr._reading.runs import Roles, read_sources

_FITTING = ("proposals", "weights", "operators", "parsimony", "effort", "max_time", "n_jobs", "random_state")
_MODEL = ("require", "forbid", "max_size", "known", "constants", "functions", "guesses", "noise")
_MEASURING = ("sigma", "censored", "units")


def _read_model(args: argparse.Namespace) -> None:
    args.require, args.forbid = term_lists("--require", args.require), term_lists("--forbid", args.forbid)
    args.known, args.noise = one_or_by_name("--known", args.known), one_or_by_name("--noise", args.noise)
    args.sigma = one_or_by_name("--sigma", args.sigma, number_or_name)
    args.censored = one_or_by_name("--censored", args.censored, number_or_name)
    args.units = single("--units", args.units)
    args.constants = single("--constants", args.constants and list(map(bounded_constant, args.constants)))
    args.guesses = args.guesses and [
        one_or_by_name("--guesses", [part for part in text.split(";") if part.strip()])
        for text in args.guesses
    ]


class _Fitted(NamedTuple):
    model: Any
    data: tuple[Any, ...]
    plots: tuple[str, ...]  # the kinds that a report shows
    remarks: list[str]  # on what was left out of the file


def _parameters(args: argparse.Namespace, *own: str) -> dict[str, Any]:
    parameters = given(args, *own, *_MODEL, *_MEASURING, *_FITTING)
    if args.standard is not None and args.standard != ["all"]:
        parameters["standard"] = None if args.standard in ([], ["none"]) else args.standard
    return parameters | {"verbose": int(sys.stderr.isatty())}


def _ode(args: argparse.Namespace) -> _Fitted:
    args.starts = args.starts and {
        k: number_or_name(v) for k, v in (single("--starts", args.starts) or {}).items()
    }
    args.observe = args.observe and single("--observe", args.observe)
    if args.lags is not None:
        args.lags = {k: number_or_name(v) for k, v in (single("--lags", args.lags) or {}).items()}
    args.hidden, args.per_run = names_or_choice(args.hidden), names_or_choice(args.per_run)
    pairs = [
        re.fullmatch(f"(.*)=({'|'.join(KINDS)})", text) or (text, text, "linear")
        for text in args.inputs or ()
    ]
    inputs = {pair[1]: pair[2] for pair in pairs}
    args.inputs = inputs if {*inputs.values()} - {"linear"} else args.inputs and list(inputs)
    beside = [*inputs, *named_columns(args.sigma, args.censored)]
    roles = Roles(
        args.time, args.run, args.variable, args.value, args.columns and [*args.columns, *beside], beside
    )
    runs, cells = read_sources(args.files, format_of(args), args.where, roles)
    remarks = list(args.warned)
    own = ("inputs", "autonomous", "order", "conserve", "starts", "hidden", "per_run", "observe", "lags")
    model = skodesr.MIORegressor(**_parameters(args, *own)).fit(runs)
    model._reading = remembered(cells, args.where, **given(args, "time", "run", "variable", "value"))
    phase = ("phase",) * (not args.observe)
    return _Fitted(model, (runs,), ("fit", "residuals", "observed", *phase, "front"), remarks)


def _table(args: argparse.Namespace) -> _Fitted:
    args.per_group = "auto" if args.per_group == ["auto"] else args.per_group
    signs = single("--monotonic-cst", args.monotonic_cst)
    args.monotonic_cst = signs and {name: number_or_name(sign) for name, sign in signs.items()}
    args.y_range = one_or_by_name("--y-range", args.y_range, ends)
    args.cv = int(args.cv) if args.cv and args.cv.isdecimal() else args.cv
    X, y, reading = read_rows(args)
    remarks = list(args.warned)
    model = skodesr.GraphEqRegressor(
        **_parameters(args, "group", "per_group", "monotonic_cst", "y_range", "cv")
    )
    X, y, on_rows = fit_rows(model, X, y, listed(args.sample_weight))
    model._reading = reading | given(args, "sample_weight")
    several = ("columns",) if len(model._variables) > 1 else ()
    return _Fitted(model, (X, y), ("fit", *several, "residuals", "front"), remarks + on_rows)


def discover(args: argparse.Namespace) -> None:
    check_outputs([args.save, args.plot, args.report], args.files)
    if args.plot and args.plot.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".eps"):
        raise ValueError(f"--plot must end in .png, .pdf, .svg, .jpg or .eps, unlike {args.plot}.")
    args.where = grouped(args.where)
    _read_model(args)
    fitted = (_ode if args.command == "ode" else _table)(args)
    try:
        print(fitted.model.summary(), flush=True)
    finally:  # a reader such as `head` may close the pipe, and the fit must not be lost
        _write_outputs(args, fitted)


def _write_outputs(args: argparse.Namespace, fitted: _Fitted) -> None:
    model, data, kinds, remarks = fitted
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
            figures = (
                model.plot(*data, kind=kind)
                for kind in kinds
                if kind != "front" or len(model.candidates_) > 1
            )
            write_atomically(args.report, html_report(model, title, figures, remarks).encode())
