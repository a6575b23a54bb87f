"""`skodesr ode` and `skodesr table`."""

import argparse
import re
from typing import Any, NamedTuple

import pandas as pd

import skodesr
from skodesr._commands.amending import amended
from skodesr._commands.files import format_of, remembered
from skodesr._commands.outputs import check_outputs
from skodesr._commands.problems import is_problem, refuse_reading_flags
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
from skodesr._data.times import TIME_NAMES
from skodesr._expressions.parsing import parse
from skodesr._reading.runs import Roles, read_sources

_FITTING = ("proposals", "weights", "operators", "parsimony", "effort", "max_time", "n_jobs", "random_state")
_MODEL = ("require", "forbid", "max_size", "known", "constants", "functions", "define", "guesses", "noise")
_MEASURING = ("sigma", "censored", "units")


def _read_model(args: argparse.Namespace) -> None:
    args.require, args.forbid = term_lists("--require", args.require), term_lists("--forbid", args.forbid)
    args.known, args.noise = one_or_by_name("--known", args.known), one_or_by_name("--noise", args.noise)
    args.sigma = one_or_by_name("--sigma", args.sigma, number_or_name)
    args.censored = one_or_by_name("--censored", args.censored, number_or_name)
    args.units = single("--units", args.units)
    args.define = single("--define", args.define)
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
    return parameters


def _system_parameters(args: argparse.Namespace) -> dict[str, Any]:
    """Return the parameters that the flags of `skodesr ode` give."""
    args.starts = one_or_by_name("--starts", args.starts, number_or_name)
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
    own = ("inputs", "autonomous", "order", "conserve", "starts", "hidden", "per_run", "observe", "lags")
    return _parameters(args, *own)


def _ode(args: argparse.Namespace) -> _Fitted:
    parameters = _system_parameters(args)
    if any(map(is_problem, args.files)):
        model, runs, reading = _read_problem(args, parameters)
    else:
        model, runs, reading = _read_runs(args, parameters)
    remarks = list(args.warned)
    model.fit(runs)
    model._reading = reading
    phase = ("phase",) * (not model._layout.observe)
    return _Fitted(model, (runs,), ("fit", "residuals", "observed", *phase, "front"), remarks)


class _Task(NamedTuple):
    model: Any  # It is not yet fitted.
    runs: list[pd.DataFrame]
    reading: dict[str, Any]  # What the model is to remember of its files.


def _read_problem(args: argparse.Namespace, parameters: dict[str, Any]) -> _Task:
    if len(args.files) > 1 or args.sbml:
        raise ValueError("A PEtab problem lists its own model and data, so give no other file beside it.")
    refuse_reading_flags(args)
    model, runs = skodesr.read_petab(args.files[0], args.estimate)
    model.set_params(**amended(model.get_params(), parameters))
    return _Task(model, runs, given(args, "estimate"))


def _read_runs(args: argparse.Namespace, parameters: dict[str, Any]) -> _Task:
    if args.estimate:
        raise ValueError(
            "--estimate is for a PEtab problem's YAML file. To fix a constant, use --define NAME=VALUE."
        )
    if args.sbml:
        parameters = amended(skodesr.read_sbml(args.sbml).get_params(), parameters)
        # The runs of a file are indexed by their times, so only the reader needs to know that column.
        time = parameters.pop("time")
        del parameters["dt"]
        args.time = args.time or time

    inputs = list(parameters.get("inputs", ()))
    names = [*listed(args.columns), *inputs, *TIME_NAMES]
    names += [*(parameters.get("constants") or ()), *(parameters.get("define") or ())]
    sigma_columns = [text for text in named_columns(parameters.get("sigma")) if not _is_formula(text, names)]
    beside = [*inputs, *sigma_columns, *named_columns(parameters.get("censored"))]
    roles = Roles(
        args.time, args.run, args.variable, args.value, args.columns and [*args.columns, *beside], beside
    )
    runs, cells = read_sources(args.files, format_of(args), args.where, roles)
    reading = remembered(cells, args.where, **given(args, "time", "run", "variable", "value"))
    return _Task(skodesr.MIORegressor(**parameters), runs, reading)


def _is_formula(text: str, names: list[str]) -> bool:
    try:
        parse(text, names)
    except ValueError:
        return False
    return True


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
    check_outputs([args.save, args.plot, args.report], [*args.files, *listed(getattr(args, "sbml", None))])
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
