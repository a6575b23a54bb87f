"""The commands and their flags."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import skodesr
from skodesr._commands.asking import TABLES
from skodesr._commands.values import (
    assignment,
    named_number,
    start,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _add_reading(add: Callable[..., Any]) -> None:
    add("--columns", nargs="+", metavar="NAME", help="the columns to use (default: all)")
    add(
        "--where",
        action="append",
        type=assignment,
        metavar="NAME=VALUE",
        help="keep only the rows in which that column has that value",
    )
    _add_format(add)


def _add_format(add: Callable[..., Any]) -> None:
    add("--names", nargs="+", metavar="NAME", help="a name for every column of the file")
    add("--sheet", help="the sheet to read from an xlsx file")
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, '.' or ',', if the file is ambiguous",
    )
    add(
        "--dayfirst",
        action=argparse.BooleanOptionalAction,
        help="whether dates put the day before the month, if the file is ambiguous",
    )
    add(
        "--encoding",
        metavar="NAME",
        help="the file's encoding, such as cp850, if it is neither UTF-8 nor Windows-1252",
    )


def _add_runs(add: Callable[..., Any]) -> None:
    add("--time", metavar="NAME", help="the time column (default: t or time)")
    add("--run", nargs="*", metavar="NAME", help="the columns that label the runs (default: run)")
    add("--variable", metavar="NAME", help="long format: the column that names each row's variable")
    add("--value", metavar="NAME", help="long format: the column of values")


def _add_common(add: Callable[..., Any]) -> None:
    _add_reading(add)
    add(
        "--proposals",
        choices=["both", "network", "search"],
        help="where candidate equations come from: the neural network, the search, or both (default)",
    )
    add("--weights", help="the network's weights: the name of a bundled network, or a file from pretraining")
    add(
        "--operators",
        nargs="*",
        metavar="NAME",
        help="allowed functions, such as div sqrt exp (default: all)",
    )
    add(
        "--known",
        action="append",
        metavar="[NAME=]TEXT",
        help="a state's or target's equation, as in 'R=k*I'; or a standard model's name",
    )
    add(
        "--constants",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the parameters to fit, each as k, k=GUESS, k=LOW:HIGH or k=LOW:GUESS:HIGH",
    )
    add(
        "--functions",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the unknown functions in --known, which the search fills in",
    )
    add(
        "--define",
        nargs="+",
        action="extend",
        type=assignment,
        metavar="NAME=TEXT",
        help="a named expression that the equations may use, as in 'uptake=q*S/(K + S)'",
    )
    add(
        "--guesses",
        nargs="+",
        action="extend",
        metavar="MODEL",
        help="whole models of your own that compete with the search, as in 'A=-k*A; B=k*A'",
    )
    add(
        "--standard",
        nargs="*",
        metavar="NAME",
        help="the standard models that compete: all (default), none, a field such as chemistry, names of models,"
        " or your own TOML file",
    )
    add(
        "--noise",
        nargs="+",
        action="extend",
        metavar="[NAME=]KIND",
        help="the kind of noise: auto, additive, relative, poisson, binomial or robust",
    )
    add(
        "--sigma",
        nargs="+",
        action="extend",
        metavar="[NAME=]VALUE",
        help="the noise's standard deviation: a number, a column, or a formula such as 's0 + s1*conc'",
    )
    add(
        "--censored",
        nargs="+",
        action="extend",
        metavar="[NAME=]VALUE",
        help="a lower limit of quantification, or a column that marks the censored values",
    )
    add(
        "--units",
        nargs="+",
        action="extend",
        type=assignment,
        metavar="NAME=UNIT",
        help="the units of the columns, as in v=m/s T=degC",
    )
    add(
        "--require",
        action="append",
        metavar="[NAME=]TEXT",
        help="a term that an equation must have, as in 'I=+S*I'",
    )
    add(
        "--forbid",
        action="append",
        metavar="[NAME=]TEXT",
        help="a variable or term that an equation must not have, as in 'S=R'",
    )
    add(
        "--max-size",
        type=int,
        metavar="NODES",
        help="the most nodes (operators, variables and numbers) that the equations may have",
    )
    add(
        "--parsimony",
        type=float,
        help="the penalty on complexity; above 1 gives shorter equations (default: 1)",
    )
    add("--effort", type=float, help="how much to search; above 1 gives a longer search (default: 1)")
    add("--max-time", type=float, metavar="SECONDS", help="stop the search after about this long")
    add(
        "--jobs",
        type=int,
        dest="n_jobs",
        metavar="N",
        help="the number of cores to use, or -1 for all (default: 1)",
    )
    add(
        "--seed",
        type=int,
        dest="random_state",
        default=0,
        metavar="N",
        help="the random seed (default: %(default)s)",
    )
    add("--save", type=Path, metavar="MODEL.json", help="save the fitted model, for the other commands")
    add("--plot", type=Path, metavar="PICTURE", help="plot the data and the model, as .png, .pdf or .svg")
    add(
        "--report",
        type=Path,
        metavar="REPORT.html",
        help="write the equations, the summary and the plots to one HTML file",
    )


def _add_experiment(add: Callable[..., Any]) -> None:
    """The start and the inputs from which a system is simulated."""
    add(
        "--start",
        nargs="*",
        type=assignment,
        metavar="STATE=VALUE",
        help="the initial condition (default: that of the longest run); with no values, the model's known and "
        "steady-state initial values",
    )
    add(
        "--inputs",
        nargs="+",
        metavar="FILE_OR_NAME=VALUE",
        help="a file of the inputs over time, or a constant value for each input",
    )
    _add_format(add)


def _add_questions(commands: Any) -> None:
    def command(name: str, purpose: str, interval: bool = True) -> Any:
        add = commands.add_parser(name, help=f"write {purpose}, as CSV").add_argument
        add("model", type=Path, metavar="MODEL.json", help="a model that --save wrote")
        add("--out", type=Path, metavar="FILE", help="the file to write (default: standard output)")
        if interval:
            add(
                "--level",
                type=float,
                default=0.95,
                help="the confidence level of the intervals (default: %(default)s)",
            )
        return add

    add = command("estimate", "quantities derived from a saved model's constants, with intervals")
    add(
        "texts",
        nargs="*",
        metavar="TEXT",
        help="expressions of the constants, such as 'log(2)/k' or 'EC50[A]/EC50[B]' (default: each constant)",
    )
    add(
        "--data",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="the files that the model was fitted to, from which the profile intervals are then computed anew",
    )
    _add_runs(add)
    _add_reading(add)

    add = command("invert", "the x or the time at which a saved model has each value, with intervals")
    add(
        "values",
        nargs="+",
        type=named_number,
        metavar="[STATE=]VALUE",
        help="the values of the target, or of a state, to be reached",
    )
    _add_experiment(add)
    add("--group", metavar="LABEL", help="the group whose curve to invert")
    add(
        "--noise",
        action=argparse.BooleanOptionalAction,
        help="whether each value is a noisy measurement; with --no-noise it is an exact level",
    )
    add("--sigma", type=float, dest="deviation", metavar="SD", help="the standard deviation of each value")

    command("show", "a table of a saved model", interval=False)("table", choices=TABLES)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser("skodesr", description="Find the equations behind a file of measurements.")
    parser.add_argument("--version", action="version", version=skodesr.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser(
        "ode", help="find or fit the differential equations behind time courses"
    ).add_argument
    add(
        "files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV or xlsx; or a PEtab problem's YAML file"
    )
    add("--sbml", type=Path, metavar="MODEL.xml", help="an SBML model to fit; the other flags amend it")
    add(
        "--estimate",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the parameters of a PEtab problem to fit (default: those that its table marks)",
    )
    _add_runs(add)
    add(
        "--inputs",
        nargs="+",
        metavar="NAME[=KIND]",
        help="the columns that drive the system; KIND is linear (default), hold or dose",
    )
    add("--hidden", nargs="+", metavar="NAME", help="states that are never measured: names, a count, or auto")
    add(
        "--per-run",
        nargs="*",
        metavar="NAME",
        help="the constants that differ between runs: their names, auto, or no value for none",
    )
    add("--autonomous", action=argparse.BooleanOptionalAction, help="--no-autonomous lets time appear, as t")
    add(
        "--order",
        type=int,
        choices=[1, 2],
        help="2 for equations of second order, in which the states have velocities (default: 1)",
    )
    add(
        "--starts",
        nargs="+",
        action="extend",
        type=start,
        metavar="STATE=VALUE",
        help="an initial value that is known in every run: a number, an expression such as Dose/V, or steady; "
        "steady alone starts all states in a steady state",
    )
    add(
        "--observe",
        action="append",
        type=assignment,
        metavar="NAME=TEXT",
        help="a measured column that is computed from the states, as in 'total=A + B'",
    )
    add(
        "--lags",
        nargs="*",
        type=assignment,
        metavar="INPUT=VALUE",
        help="the delay of each input, as a number or a constant's name; with no values, no input is delayed",
    )
    add(
        "--conserve",
        action="append",
        metavar="SUM",
        help="a sum of states that stays constant, as in 'S + I + R'",
    )
    _add_common(add)

    add = commands.add_parser("table", help="find the formula for one column from the others").add_argument
    add("files", nargs=1, type=Path, metavar="FILE", help="CSV, TSV or xlsx")
    add(
        "--target",
        nargs="+",
        required=True,
        metavar="NAME",
        help="the column or columns to find a formula for",
    )
    add("--group", metavar="NAME", help="a column of labels, whose groups share one formula")
    add("--sample-weight", metavar="NAME", help="a column of weights, or of trials for --noise binomial")
    add("--per-group", nargs="+", metavar="NAME", help="constants that differ by group: names, or auto")
    add(
        "--monotonic-cst",
        nargs="+",
        action="extend",
        type=assignment,
        metavar="NAME=SIGN",
        help="1 if the target never falls along that column, -1 if it never rises",
    )
    add(
        "--y-range",
        action="append",
        metavar="[NAME=]LOW:HIGH",
        help="the range that the target must stay in, as in 0: or --y-range=-1:1",
    )
    add(
        "--cv",
        metavar="NAME_OR_COUNT",
        help="a column whose values are held out in turn, or a number of folds",
    )
    _add_common(add)

    add = commands.add_parser(
        "predict", help="write a file's rows with a saved model's values, as CSV"
    ).add_argument
    add("model", type=Path, metavar="MODEL.json", help="a model that --save wrote")
    add(
        "files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV or xlsx; or a PEtab problem's YAML file"
    )
    _add_runs(add)
    _add_reading(add)
    add(
        "--level", type=float, help="for a table's formula: add a confidence band at this level, such as 0.95"
    )
    add("--noise", action="store_true", help="let the band cover a new measurement")
    add("--out", type=Path, metavar="PREDICTED.csv", help="the file to write (default: standard output)")

    _add_questions(commands)
    commands.add_parser("models", help="list the standard models, as CSV")

    add = commands.add_parser("export", help="write a saved model as code").add_argument
    add("model", type=Path, metavar="MODEL.json", help="a model that --save wrote")
    add(
        "--format",
        default="python",
        metavar="F",
        help="the language: python (default), c, julia, matlab, r, excel or sbml",
    )
    add("--out", type=Path, metavar="FILE", help="the file to write (default: standard output)")

    add = commands.add_parser("simulate", help="write a saved ODE model's forecast as CSV").add_argument
    add("model", type=Path, metavar="MODEL.json", help="a model that --save wrote")
    _add_experiment(add)
    add(
        "--from",
        type=float,
        dest="first",
        metavar="TIME",
        help="the first time (default: that of the longest run)",
    )
    add(
        "--until",
        type=float,
        metavar="TIME",
        help="the last time (default: the forecast is as long as the longest run)",
    )
    add("--points", type=int, default=201, metavar="N", help="the number of times (default: %(default)s)")
    add(
        "--constants",
        nargs="+",
        type=assignment,
        metavar="NAME=VALUE",
        help="values to simulate with, in place of the fitted ones",
    )
    add("--noise", action="store_true", help="let the band cover a new measurement")
    add("--level", type=float, help="add a confidence band at this level, such as 0.95")
    add("--out", type=Path, metavar="FORECAST.csv", help="the file to write (default: standard output)")
    return parser
