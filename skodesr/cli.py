"""Find the equations behind a file of measurements."""

import argparse
import math
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

import skodesr
from skodesr._data.cells import spreadsheet_safe
from skodesr._data.files import write_atomically, write_figure
from skodesr._data.inputs import KINDS
from skodesr._data.trajectories import MOST_POINTS

__all__ = ["main"]

_READING = ("columns", "where", "names", "sheet", "decimal", "dayfirst")
_FITTING = ("proposals", "weights", "operators", "parsimony", "effort", "max_time", "n_jobs", "random_state")
_MODEL = ("known", "constants", "functions", "guesses", "noise", "sigma")
# Messages name the library's parameters, which here are flags.
_PARAMETER = re.compile(
    r"\b(time|run|variable|value|columns|names|sheet|decimal|order|inputs|conserve|known|noise|sigma|hidden|starts)="
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _assignment(text: str) -> tuple[str, str]:
    """Split at the last equals sign outside backticks."""
    if (place := re.sub("`[^`]*`", lambda quoted: " " * len(quoted[0]), text).rfind("=")) < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return text[:place].strip(), text[place + 1 :].strip()


def _add_common(add: Callable[..., Any]) -> None:
    add("--columns", nargs="+", metavar="NAME", help="the columns to use (default: all)")
    add("--where", action="append", type=_assignment, metavar="NAME=VALUE", help="keep only such rows")
    add("--names", nargs="+", metavar="NAME", help="a name for every column of the file")
    add("--sheet", help="of an xlsx file")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if the file leaves it open")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="if dates leave it open")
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
        help="a state's or target's equation, as in 'R=k*I'",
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
    add("--guesses", nargs="+", action="extend", metavar="MODEL", help="whole models, as in 'A=-k*A; B=k*A'")
    add(
        "--noise",
        nargs="+",
        action="extend",
        metavar="[NAME=]KIND",
        help="auto, additive, relative, poisson or robust",
    )
    add(
        "--sigma",
        nargs="+",
        action="extend",
        metavar="[NAME=]VALUE",
        help="a known standard deviation, or its column",
    )
    add("--parsimony", type=float, help="above 1 for shorter equations")
    add("--effort", type=float, help="above 1 for a longer search")
    add("--max-time", type=float, metavar="SECONDS")
    add("--jobs", type=int, dest="n_jobs", metavar="N")
    add("--seed", type=int, dest="random_state", default=0, metavar="N", help="default: %(default)s")
    add("--save", type=Path, metavar="MODEL.json")
    add("--plot", type=Path, metavar="PICTURE", help="the data against the model, as .png, .pdf or .svg")
    add("--report", type=Path, metavar="REPORT.html", help="everything in one file")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("skodesr", description=__doc__)
    parser.add_argument("--version", action="version", version=skodesr.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser("ode", help="find the ODE system behind runs over time").add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV or xlsx")
    add("--time", metavar="NAME", help="the time column (default: t or time)")
    add("--run", nargs="+", metavar="NAME", help="the columns that label the runs (default: run)")
    add("--variable", metavar="NAME", help="long format: the column that names each row's variable")
    add("--value", metavar="NAME", help="long format: the column of values")
    add(
        "--inputs",
        nargs="+",
        metavar="NAME[=KIND]",
        help="columns that drive the system: linear, hold or dose",
    )
    add("--hidden", nargs="+", metavar="NAME", help="states that are never measured: names, a count, or auto")
    add("--per-run", nargs="+", metavar="NAME", help="constants that differ by run: names, or auto")
    add("--autonomous", action=argparse.BooleanOptionalAction, help="--no-autonomous lets time appear, as t")
    add("--order", type=int, choices=[1, 2])
    for flag, example in (
        ("require", "I=+S*I"),
        ("forbid", "S=R"),
    ):
        add(f"--{flag}", action="append", type=_assignment, metavar="STATE=TEXT", help=f"as in '{example}'")
    add(
        "--starts",
        nargs="+",
        action="extend",
        type=_assignment,
        metavar="STATE=VALUE",
        help="known in every run: a number, or text such as Dose/V",
    )
    add("--conserve", action="append", metavar="SUM", help="as in 'S + I + R'")
    _add_common(add)

    add = commands.add_parser("table", help="find the formula for one column from the others").add_argument
    add("files", nargs=1, type=Path, metavar="FILE", help="CSV, TSV or xlsx")
    add("--target", nargs="+", required=True, metavar="NAME")
    _add_common(add)

    add = commands.add_parser("simulate", help="write a saved ODE model's forecast as CSV").add_argument
    add("model", type=Path, metavar="MODEL.json")
    add(
        "--start", nargs="+", type=_assignment, metavar="STATE=VALUE", help="default: that of the longest run"
    )
    add("--from", type=float, dest="first", metavar="TIME", help="default: the longest run's first time")
    add("--until", type=float, metavar="TIME", help="default: as long as that run")
    add("--points", type=int, default=201, metavar="N", help="default: %(default)s")
    add(
        "--inputs",
        nargs="+",
        metavar="FILE_OR_NAME=VALUE",
        help="a file of inputs over time, or constant ones",
    )
    add(
        "--constants",
        nargs="+",
        type=_assignment,
        metavar="NAME=VALUE",
        help="in place of the typical values",
    )
    add("--noise", action="store_true", help="let the band cover a new measurement")
    add("--level", type=float, help="add the bounds of a band, as in 0.95")
    add("--out", type=Path, metavar="FORECAST.csv", help="default: standard output")
    return parser


def _grouped(assignments: list[tuple[str, str]] | None) -> dict[str, list[str]] | None:
    groups: dict[str, list[str]] = {}
    for name, value in assignments or ():
        groups.setdefault(name, []).append(value)
    return groups or None


def _single(flag: str, assignments: list[tuple[str, str]] | None) -> dict[str, str] | None:
    if repeated := [name for name, values in (_grouped(assignments) or {}).items() if len(values) > 1]:
        raise ValueError(f"{flag} is given twice for {repeated[0]!r}.")
    return dict(assignments) if assignments else None


def _one_or_by_name(flag: str, texts: list[str] | None, read: Callable[[str], Any] = str) -> Any:
    if texts is None:
        return None
    if all("=" in re.sub("`[^`]*`", "", text) for text in texts):
        return {
            name: read(text) for name, text in (_single(flag, list(map(_assignment, texts))) or {}).items()
        }
    if len(texts) > 1:
        raise ValueError(f"{flag} takes one value, or NAME=VALUE for each of several.")
    return read(texts[0])


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _constant(text: str) -> tuple[str, Any]:
    """A blank stands for no bound."""
    name, value = _assignment(text) if "=" in text else (text, "")
    parts = [part.strip() for part in re.split("[:,]", value.strip("()"))]
    numbers = tuple(None if part in ("", "None") else _number_or_name(part) for part in parts)
    return name, numbers if len(numbers) > 1 else numbers[0]


def _read_model(args: argparse.Namespace) -> None:
    args.known, args.noise = _one_or_by_name("--known", args.known), _one_or_by_name("--noise", args.noise)
    args.sigma = _one_or_by_name("--sigma", args.sigma, _number_or_name)
    args.constants = _single("--constants", args.constants and list(map(_constant, args.constants)))
    args.guesses = args.guesses and [
        _one_or_by_name("--guesses", [part for part in text.split(";") if part.strip()])
        for text in args.guesses
    ]


def _sigma_columns(sigma: Any) -> list[str]:
    return [
        value for value in (sigma.values() if isinstance(sigma, dict) else [sigma]) if isinstance(value, str)
    ]


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _check_outputs(outputs: Sequence[Path | None], sources: Sequence[Path]) -> None:
    """Before the fit, so that none is wasted."""
    taken = [source.resolve() for source in sources]
    for path in filter(None, outputs):
        if not path.parent.is_dir() or path.is_dir():
            raise ValueError(
                f"Cannot write {path}: {'it is a folder' if path.is_dir() else 'no such folder'}."
            )
        if path.resolve() in taken:
            raise ValueError(f"Writing {path} would replace another file of this command.")
        taken.append(path.resolve())


def _names_or_choice(texts: list[str] | None) -> list[str] | str | int | None:
    if texts is None or len(texts) > 1:
        return texts
    return "auto" if texts == ["auto"] else int(texts[0]) if texts[0].isdecimal() else texts


def _ode(args: argparse.Namespace) -> tuple[Any, tuple[Any, ...], tuple[str, ...]]:
    args.starts = args.starts and {
        k: _number_or_name(v) for k, v in (_single("--starts", args.starts) or {}).items()
    }
    args.hidden, args.per_run = _names_or_choice(args.hidden), _names_or_choice(args.per_run)
    pairs = [
        re.fullmatch(f"(.*)=({'|'.join(KINDS)})", text) or (text, text, "linear")
        for text in args.inputs or ()
    ]
    inputs = {pair[1]: pair[2] for pair in pairs}
    args.inputs = inputs if {*inputs.values()} - {"linear"} else args.inputs and list(inputs)
    args.require, args.forbid = _grouped(args.require), _grouped(args.forbid)
    args.columns = args.columns and list(dict.fromkeys([*args.columns, *inputs, *_sigma_columns(args.sigma)]))
    read = partial(
        skodesr.read_trajectories, args.files, **_given(args, "time", "run", "variable", "value", *_READING)
    )
    runs = read()
    if args.variable and (
        beside := [name for name in (*inputs, *_sigma_columns(args.sigma)) if name not in runs[0]]
    ):
        runs = read(columns=beside)
    own = ("inputs", "autonomous", "order", "require", "forbid", "conserve", "starts", "hidden", "per_run")
    return (
        skodesr.MIORegressor(**_given(args, *own, *_MODEL, *_FITTING)),
        (runs,),
        ("fit", "residuals", "observed", "phase", "front"),
    )


def _table(args: argparse.Namespace) -> tuple[Any, tuple[Any, ...], tuple[str, ...]]:
    args.columns = args.columns and [*args.columns, *args.target, *_sigma_columns(args.sigma)]
    table = skodesr.read_table(args.files[0], **_given(args, *_READING))
    if unknown := [name for name in args.target if name not in table]:
        raise ValueError(f"--target {unknown[0]!r} is not among the columns {list(table.columns)}.")
    X = table.drop(columns=args.target).dropna(axis=1, how="all")
    X = X.drop(columns=[name for name in X if X[name].dtype.kind not in "iuf" and X[name].nunique() == 1])
    if texts := [name for name in X if X[name].dtype.kind not in "iuf"]:
        raise ValueError(
            f"The columns {texts} do not hold numbers. Pick rows with --where, or columns with --columns."
        )
    whole = table[[*X, *args.target]].notna().all(axis=1)
    if not whole.all():
        warnings.warn(
            f"{(~whole).sum()} of {len(whole)} rows have a blank cell, and were left out.", stacklevel=1
        )
    model = skodesr.GraphEqRegressor(**_given(args, *_MODEL, *_FITTING))
    return model, (X[whole], table.loc[whole, args.target]), ("fit", "residuals", "front")


def _discover(args: argparse.Namespace) -> None:
    _check_outputs([args.save, args.plot, args.report], args.files)
    if args.plot and args.plot.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".eps"):
        raise ValueError(f"--plot must end in .png, .pdf, .svg, .jpg or .eps, unlike {args.plot}.")
    args.where = _grouped(args.where)
    _read_model(args)
    model, data, kinds = (_ode if args.command == "ode" else _table)(args)
    model.set_params(verbose=int(sys.stderr.isatty())).fit(*data)
    print(model.summary(), flush=True)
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
            write_atomically(args.report, html_report(model, title, figures).encode())


def _numbers(flag: str, assignments: list[tuple[str, str]]) -> dict[str, float]:
    numbers = {
        name: pd.to_numeric(text, errors="coerce")
        for name, text in (_single(flag, assignments) or {}).items()
    }
    if unreadable := [name for name, number in numbers.items() if not math.isfinite(number)]:
        raise ValueError(f"{flag} needs a finite number for {unreadable[0]!r}.")
    return numbers


def _simulate(args: argparse.Namespace) -> None:
    files = [Path(text) for text in args.inputs or () if "=" not in text or Path(text).exists()]
    _check_outputs([args.out], [args.model, *files])
    model = skodesr.load(args.model)
    if not isinstance(model, skodesr.MIORegressor):
        raise ValueError(
            f"{args.model} holds a formula for a table. Only a model from `skodesr ode` can be simulated."
        )
    if not 2 <= args.points <= MOST_POINTS:
        raise ValueError(f"--points must lie between 2 and {MOST_POINTS:,}.")
    start, (first, last) = model._longest_run()
    begin = first if args.first is None else args.first
    t = np.linspace(begin, begin + last - first if args.until is None else args.until, args.points)
    inputs: dict[str, Any] = _numbers(
        "--inputs", [_assignment(x) for x in args.inputs or () if Path(x) not in files]
    )
    for file in files:
        table = skodesr.read_table(file)
        run, *others = skodesr.read_trajectories(
            table, model._time_name if model._time_name in table else None
        )
        if others:
            raise ValueError(f"{file} holds {len(others) + 1} runs, and a forecast takes the inputs of one.")
        inputs |= dict(run.items())
    question = (_numbers("--start", args.start) if args.start else start, t, inputs or None)
    forecast = model.simulate(*question, constants=_numbers("--constants", args.constants or []))
    if args.level is not None and args.constants:
        raise ValueError("--level gives a band around the fitted constants, so it takes no --constants.")
    if args.level is not None:
        lower, upper = model.bands(*question, level=args.level, noise=args.noise)
        forecast = pd.concat([forecast, lower.add_suffix("_lower"), upper.add_suffix("_upper")], axis=1)
    text = forecast.reset_index().rename(columns=spreadsheet_safe).to_csv(index=False, lineterminator="\n")
    if args.out:
        write_atomically(args.out, text.encode())
    else:
        sys.stdout.write(text)


def _line(message: object) -> str:
    text = " ".join(str(message).split()).replace(
        "dayfirst=True or dayfirst=False", "--dayfirst or --no-dayfirst"
    )
    return re.sub(r" ([.,] |[.,]$| )", r"\1", _PARAMETER.sub(r"--\1 ", text))


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):  # a name or "R²" must not fail on a narrow terminal encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {_line(message)}", file=sys.stderr)
        try:
            (_simulate if args.command == "simulate" else _discover)(args)
        except OSError as error:
            parser.exit(
                1, f"error: {f'{error.filename}: {error.strerror}.' if error.filename else _line(error)}\n"
            )
        except (ValueError, TypeError) as error:
            parser.exit(1, f"error: {_line(error)}\n")
        except KeyboardInterrupt:
            parser.exit(130, "Interrupted.\n")
