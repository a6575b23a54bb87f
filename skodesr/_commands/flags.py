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
    add("--where", action="append", type=assignment, metavar="NAME=VALUE", help="keep only such rows")
    _add_format(add)


def _add_format(add: Callable[..., Any]) -> None:
    add("--names", nargs="+", metavar="NAME", help="a name for every column of the file")
    add("--sheet", help="of an xlsx file")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if the file leaves it open")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="if dates leave it open")
    add("--encoding", metavar="NAME", help="a code page such as cp850, unless it is UTF-8 or Windows-1252")


def _add_runs(add: Callable[..., Any]) -> None:
    add("--time", metavar="NAME", help="the time column (default: t or time)")
    add("--run", nargs="*", metavar="NAME", help="the columns that label the runs (default: run)")
    add("--variable", metavar="NAME", help="long format: the column that names each row's variable")
    add("--value", metavar="NAME", help="long format: the column of values")


def _add_common(add: Callable[..., Any]) -> None:
    _add_reading(add)
    add("--proposals", choices=["both", "network", "search"])
    add("--weights", help="a bundled model's name, or a file from pretraining")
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
        help="to fit: k, k=GUESS, k=LOW:HIGH or k=LOW:GUESS:HIGH",
    )
    add(
        "--functions",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="unknown ones in --known, for the search to fill in",
    )
    add(
        "--define",
        nargs="+",
        action="extend",
        type=assignment,
        metavar="NAME=TEXT",
        help="a named part that any text may use, as in 'uptake=q*S/(K + S)'",
    )
    add("--guesses", nargs="+", action="extend", metavar="MODEL", help="whole models, as in 'A=-k*A; B=k*A'")
    add(
        "--standard",
        nargs="*",
        metavar="NAME",
        help="the standard models that compete: all (default), none, your field, models, or your own TOML file",
    )
    add(
        "--noise",
        nargs="+",
        action="extend",
        metavar="[NAME=]KIND",
        help="auto, additive, relative, poisson, binomial or robust",
    )
    add(
        "--sigma",
        nargs="+",
        action="extend",
        metavar="[NAME=]VALUE",
        help="a known standard deviation, its column, or a formula such as 's0 + s1*conc'",
    )
    add(
        "--censored",
        nargs="+",
        action="extend",
        metavar="[NAME=]VALUE",
        help="a lower limit, or a column of marks",
    )
    add(
        "--units", nargs="+", action="extend", type=assignment, metavar="NAME=UNIT", help="as in v=m/s T=degC"
    )
    for flag, example in (("require", "I=+S*I"), ("forbid", "S=R")):
        add(f"--{flag}", action="append", metavar="[NAME=]TEXT", help=f"a term, as in '{example}'")
    add("--max-size", type=int, metavar="NODES")
    add("--parsimony", type=float, help="above 1 for shorter equations")
    add("--effort", type=float, help="above 1 for a longer search")
    add("--max-time", type=float, metavar="SECONDS")
    add("--jobs", type=int, dest="n_jobs", metavar="N")
    add("--seed", type=int, dest="random_state", default=0, metavar="N", help="default: %(default)s")
    add("--save", type=Path, metavar="MODEL.json")
    add("--plot", type=Path, metavar="PICTURE", help="the data against the model, as .png, .pdf or .svg")
    add("--report", type=Path, metavar="REPORT.html", help="everything in one file")


def _add_experiment(add: Callable[..., Any]) -> None:
    """The start and the inputs from which a system is simulated."""
    add(
        "--start",
        nargs="*",
        type=assignment,
        metavar="STATE=VALUE",
        help="or nothing, for the model's known and resting starts (default: that of the longest run)",
    )
    add(
        "--inputs",
        nargs="+",
        metavar="FILE_OR_NAME=VALUE",
        help="a file of inputs over time, or constant ones",
    )
    _add_format(add)


def _add_questions(commands: Any) -> None:
    def command(name: str, purpose: str, interval: bool = True) -> Any:
        add = commands.add_parser(name, help=f"write {purpose}, as CSV").add_argument
        add("model", type=Path, metavar="MODEL.json")
        add("--out", type=Path, metavar="FILE", help="default: standard output")
        if interval:
            add("--level", type=float, default=0.95, help="default: %(default)s")
        return add

    add = command("estimate", "numbers that follow from a saved model's constants, with intervals")
    add(
        "texts",
        nargs="*",
        metavar="TEXT",
        help="such as 'log(2)/k' or 'EC50[A]/EC50[B]' (default: each constant)",
    )
    add(
        "--data",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="those of the fit, for profile intervals",
    )
    _add_runs(add)
    _add_reading(add)

    add = command("invert", "the x or the time at which a saved model has each value, with intervals")
    add("values", nargs="+", type=named_number, metavar="[STATE=]VALUE")
    _add_experiment(add)
    add("--group", metavar="LABEL", help="whose curve it is")
    add(
        "--noise",
        action=argparse.BooleanOptionalAction,
        help="--no-noise: each is a level, and no measurement",
    )
    add("--sigma", type=float, dest="deviation", metavar="SD", help="the standard deviation of each value")

    command("show", "a table of a saved model", interval=False)("table", choices=TABLES)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser("skodesr", description="Find the equations behind a file of measurements.")
    parser.add_argument("--version", action="version", version=skodesr.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser("ode", help="find the ODE system behind runs over time").add_argument
    add(
        "files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV or xlsx; or a PEtab problem's YAML file"
    )
    add("--sbml", type=Path, metavar="MODEL.xml", help="the model to fit, which other flags amend")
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
        help="columns that drive the system: linear, hold or dose",
    )
    add("--hidden", nargs="+", metavar="NAME", help="states that are never measured: names, a count, or auto")
    add("--per-run", nargs="*", metavar="NAME", help="constants that differ by run: names, auto, or nothing")
    add("--autonomous", action=argparse.BooleanOptionalAction, help="--no-autonomous lets time appear, as t")
    add("--order", type=int, choices=[1, 2])
    add(
        "--starts",
        nargs="+",
        action="extend",
        type=start,
        metavar="STATE=VALUE",
        help="known in every run: a number, text such as Dose/V, or steady; a bare steady is for all states",
    )
    add(
        "--observe",
        action="append",
        type=assignment,
        metavar="NAME=TEXT",
        help="a column that is no state, as in 'total=A + B'",
    )
    add(
        "--lags",
        nargs="*",
        type=assignment,
        metavar="INPUT=VALUE",
        help="a number or a constant for each, or nothing",
    )
    add("--conserve", action="append", metavar="SUM", help="as in 'S + I + R'")
    _add_common(add)

    add = commands.add_parser("table", help="find the formula for one column from the others").add_argument
    add("files", nargs=1, type=Path, metavar="FILE", help="CSV, TSV or xlsx")
    add("--target", nargs="+", required=True, metavar="NAME")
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
        help="what the target can be, as in 0: or --y-range=-1:1",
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
    add("model", type=Path, metavar="MODEL.json")
    add(
        "files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV or xlsx; or a PEtab problem's YAML file"
    )
    _add_runs(add)
    _add_reading(add)
    add("--level", type=float, help="for a table: add the bounds of a band, as in 0.95")
    add("--noise", action="store_true", help="let the band cover a new measurement")
    add("--out", type=Path, metavar="PREDICTED.csv", help="default: standard output")

    _add_questions(commands)
    commands.add_parser("models", help="list the standard models, as CSV")

    add = commands.add_parser("export", help="write a saved model as code").add_argument
    add("model", type=Path, metavar="MODEL.json")
    add("--format", default="python", metavar="F", help="python, c, julia, matlab, r, excel or sbml")
    add("--out", type=Path, metavar="FILE", help="default: standard output")

    add = commands.add_parser("simulate", help="write a saved ODE model's forecast as CSV").add_argument
    add("model", type=Path, metavar="MODEL.json")
    _add_experiment(add)
    add("--from", type=float, dest="first", metavar="TIME", help="default: the longest run's first time")
    add("--until", type=float, metavar="TIME", help="default: as long as that run")
    add("--points", type=int, default=201, metavar="N", help="default: %(default)s")
    add(
        "--constants",
        nargs="+",
        type=assignment,
        metavar="NAME=VALUE",
        help="in place of the typical values",
    )
    add("--noise", action="store_true", help="let the band cover a new measurement")
    add("--level", type=float, help="add the bounds of a band, as in 0.95")
    add("--out", type=Path, metavar="FORECAST.csv", help="default: standard output")
    return parser
