"""Compare skodesr with its peers. With no flags this is a quick run on the textbook suites.

Run the same command again to resume it. Use a new --out folder after changing the code or the weights.
"""

import argparse
import ast
import itertools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import contests, plots, report, suites
from benchmarks.methods import METHODS, NAMES, missing_extra, why_not
from benchmarks.problems import Problem, as_in_odeformer, task_of
from benchmarks.sweep import Job, sweep
from skodesr._data.files import write_atomically

_QUICK = {"suite": ["systems", "laws"], "noise": [0.05], "runs": [4], "count": 10, "peer_seconds": 2}
_FULL = {
    "suite": suites.NAMES,
    "noise": [0, 0.01, 0.05],
    "runs": [1, 2, 3, 4],
    "count": 50,
    "peer_seconds": 30,
}


def _number(kind: Callable[[str], Any], least: float, below: float = float("inf")) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= (value := kind(text)) < below:
            raise argparse.ArgumentTypeError(f"{text} is outside [{least:g}, {below:g})")
        return value

    return number


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not PARAMETER=VALUE")
    if name in ("proposals", "random_state"):
        raise argparse.ArgumentTypeError(
            f"{name} is set by {'--methods' if name == 'proposals' else '--seeds'}"
        )
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    add, count = parser.add_argument, _number(int, 1)
    add("--full", action="store_true", help=f"change the defaults from {_QUICK} to {_FULL}")
    add(
        "--suite",
        nargs="+",
        help=f"{', '.join(suites.NAMES)}, a JSON file, or a folder of measured files or of a contest",
    )
    add("--protocol", choices=["odeformer"], help="observe and test systems as that paper does")
    add(
        "--methods",
        nargs="+",
        choices=NAMES,
        help="default: all",
    )
    add("--noise", nargs="+", type=_number(float, 0))
    add("--runs", nargs="+", type=count, help="training runs per system")
    add("--points", nargs="+", type=_number(int, 4), help="per training run (default: the problem's own)")
    add("--states", nargs="+", type=count, help="numbers of states, or of columns")
    add("--drop", nargs="+", type=_number(float, 0, 1), default=[0.0], help="shares of points left out")
    add("--seeds", nargs="+", type=_number(int, 0), default=[0], help="for the noise and the methods")
    add("--rows", type=count, default=1000, help="training rows per table (default: %(default)s)")
    add("--count", type=count, help="problems of a random suite, for each number of states")
    add("--every", type=count, default=1, help="take every k-th problem")
    add("--set", action="append", type=_parameter, default=[], metavar="PARAMETER=VALUE", help="for skodesr")
    add("--peer-seconds", type=count, help="what PySR and Operon get per equation")
    add("--time-limit", type=_number(float, 1e-3), default=300, help="seconds per fit (default: %(default)s)")
    add("--pysr-python", type=os.path.abspath, metavar="PATH", help="an interpreter that has PySR")
    add("--odeformer-weights", type=os.path.abspath, metavar="PATH", help="a pickle: loading it can run code")
    add("--jobs", type=count, default=min(2, os.cpu_count() or 1), help="fits at once (default: %(default)s)")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster whose workers have this repository")
    add("--out", type=Path, default=Path("results"), help="folder (default: %(default)s)")
    return parser


def _jobs(args: argparse.Namespace) -> tuple[list[Job], dict[str, str]]:
    """Method by method, so that workers stay warm; and why each other method is not run."""
    options = vars(args) | {"set": dict(args.set)}
    problems: dict[str, list[tuple[str, Problem]]] = {task: [] for task in METHODS}
    for suite in args.suite:
        for problem in suites.load(suite, args.states, args.count)[:: args.every]:
            if (task := task_of(problem)) == "systems" and args.protocol:
                problem = as_in_odeformer(problem)
            if task == "systems" and max(args.runs) > len(problem["train"]):
                raise ValueError(f"{problem['name']} has only {len(problem['train'])} training starts.")
            label = suite if suite in suites.NAMES else Path(suite).name
            label += contests.part_of(problem)
            counts = args.points if args.points and task in ("systems", "experiments") else [None]
            problems[task] += [(label, problem | {"points": count} if count else problem) for count in counts]
    jobs, absent = [], {}
    for task, chosen in problems.items():
        shapes: Iterable[tuple[int | None, float | None, int | None]] = (
            [(None, None, args.rows)] if task == "tables" else itertools.product(args.runs, args.drop, [None])
        )
        shapes = [(max(args.runs), 0.0, None)] if task == "experiments" else shapes
        is_measured = task in (*report.MEASURED, "contests")
        noises, shapes = ([0.0], [(None, None, None)]) if is_measured else (args.noise, shapes)
        settings = list(itertools.product(chosen, map(float, noises), shapes, args.seeds))
        for name, method in METHODS[task].items():
            if not chosen or (args.methods and name not in args.methods):
                continue
            slow = method.package == "pysr" and not (args.full or args.methods or args.pysr_python)
            if (
                reason := why_not(method, options)
                or slow * "it compiles for minutes: pass --full or --methods"
            ):
                absent[name] = reason
                continue
            values = [options[option] for option in method.options]
            jobs += [
                Job(task, suite, problem, name, values, noise, runs, drop, rows, seed, float(args.time_limit))
                for (suite, problem), noise, (runs, drop, rows), seed in settings
            ]
    if not jobs and not absent:
        raise ValueError("No problem fits the chosen suites, methods and numbers of states.")
    return jobs, absent


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    first = parser.parse_args(argv)
    parser.set_defaults(**(_FULL if first.full else _QUICK) | ({"runs": [1]} if first.protocol else {}))
    args = parser.parse_args(argv)
    if reason := missing_extra():
        parser.exit(1, f"error: {reason}\n")
    try:
        for path in filter(None, (args.pysr_python, args.odeformer_weights)):
            os.stat(path)
        jobs, absent = _jobs(args)
        results = pd.DataFrame(sweep(jobs, args.out / "results.jsonl", args.jobs, args.scheduler))
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The same command resumes from here.\n")
    lines = [f"{name}: not run: {reason}" for name, reason in absent.items()]
    if jobs:
        failures = results[results["status"] != "ok"].drop_duplicates(["method", "status"]).itertuples()
        lines += [f"{row.method}: first {row.status} on {row.problem}: {row.detail}" for row in failures]
        lines.insert(0, report.markdown(results) + "\n")
        answers = results.reindex(columns=["equations"])["equations"].map(json.dumps, na_action="ignore")
        report.write_csv(results.assign(equations=answers), args.out / "results.csv")
        plots.draw_all(results, args.out)
    write_atomically(args.out / "summary.md", ("\n".join(lines) + "\n").encode())
    print("\n".join(lines), f"\nResults and plots are in {args.out}.")


if __name__ == "__main__":
    main()
