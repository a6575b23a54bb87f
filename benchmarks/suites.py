"""Suites by name, made from seeds, or from a JSON file or a folder of measured files."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import catalogue, contests, experiments, fields, measured
from benchmarks.problems import Flow, Problem, clean_table, is_system, task_of, truth, width
from skodesr._expressions.symbolic import to_sympy
from skodesr._networks.grapheq.graphs import OUTPUT, to_equation
from skodesr._networks.grapheq.synthetic import draw_graph
from skodesr._networks.mio.synthetic import TIMES, draw_system

_WRITTEN: dict[str, Callable[[], list[Problem]]] = {
    "systems": catalogue.systems,
    "mechanisms": partial(catalogue.systems, fields.MECHANISMS),
    "laws": catalogue.laws,
    "responses": partial(catalogue.laws, fields.RESPONSES),
    "experiments": experiments.written,
}
NAMES = (*_WRITTEN, "polynomial", "trees", "dags")
HELD_OUT = 2  # pretraining draws from the streams 0 and 1
_TRAINING_RUNS = 8


def load(suite: str, widths: Sequence[int] | None = None, count: int = 10) -> list[Problem]:
    """A suite's problems that have one of `widths` states or columns. A random suite has `count` of each."""
    if suite in ("polynomial", "trees", "dags"):
        streams = [_dags(n) if suite == "dags" else _systems(suite, n) for n in widths or (1, 2, 3)]
        return [problem for stream in streams for problem in itertools.islice(stream, count)]
    if suite not in _WRITTEN and Path(suite).is_dir():
        return (contests if contests.is_contest(Path(suite)) else measured).load(Path(suite))
    problems = _WRITTEN[suite]() if suite in _WRITTEN else _file(suite)
    return [problem for problem in problems if not widths or width(problem) in widths]


def _systems(family: str, n_states: int) -> Iterator[Problem]:
    """One of the MIO paper's two distributions."""
    t, names = TIMES, [f"x{i}" for i in range(n_states)]
    for k in itertools.count():
        rng = np.random.default_rng([HELD_OUT, n_states, k])
        system, runs = draw_system(family, n_states, _TRAINING_RUNS + 1, t, rng)
        test, *train = runs[:, 0].tolist()
        rhs = [str(to_sympy(equation, names)) for equation in system]
        problem = {"name": f"{family}-{n_states}-{k}", "rhs": rhs, "times": [1, 10, 100]}
        flow = Flow(truth(problem))
        if all(flow(start, t).std(axis=0).sum() > 1e-3 for start in runs[:, 0]):
            yield problem | {"train": train, "test": test}


def _dags(n_variables: int) -> Iterator[Problem]:
    """Distinct equations of 2 to 6 operators, without constants, that hold every variable."""
    if n_variables > 5:
        raise ValueError(f"Random DAG equations have at most 5 variables, not {n_variables}.")
    names, seen = [f"x{i}" for i in range(n_variables)], set()
    for k in itertools.count():
        rng = np.random.default_rng([HELD_OUT, n_variables, k])
        graph = draw_graph(n_variables, rng)
        formula = to_sympy(to_equation(graph), names)
        if 2 <= np.argmax(graph[:, 0] == OUTPUT) <= 6 and len(formula.free_symbols) == n_variables:
            box = {"low": [0.1] * n_variables, "high": [1.0] * n_variables}
            problem = {"name": f"dag-{n_variables}-{k}", "formula": str(formula), **box}
            y = clean_table(problem, 500, rng)[1]
            if formula not in seen and len(y) == 500 and np.abs(y).max() < 1e3:
                seen.add(formula)
                yield problem


def _file(path: str) -> list[Problem]:
    if not Path(path).is_file():
        raise ValueError(f"{path!r} is neither a file, a folder, nor one of the suites {', '.join(NAMES)}.")
    try:
        problems = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    if not isinstance(problems, list) or not all(isinstance(problem, dict) for problem in problems):
        raise ValueError(f"{path} must hold a list of problems.")
    for k, problem in enumerate(problems):
        try:
            _check(problem)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}, problem {k}: {error}") from error
    if len({problem["name"] for problem in problems}) < len(problems):
        raise ValueError(f"{path} has two problems of one name.")
    return problems


def _check(problem: Problem) -> None:
    if task_of(problem) == "experiments":
        if missing := [key for key in experiments.KEYS if key not in problem]:
            raise ValueError(f"it lacks {missing}.")
        experiments.rates_of(problem)
        return
    keys = (
        ("name", "rhs", "times", "train", "test")
        if is_system(problem)
        else ("name", "formula", "low", "high")
    )
    if missing := [key for key in keys if key not in problem]:
        raise ValueError(f"it lacks {missing}.")
    truth(problem)
    points = [*problem["train"], problem["test"]] if is_system(problem) else [problem["high"]]
    if any(len(point) != width(problem) for point in points):
        raise ValueError(f"each start or bound must have {width(problem)} numbers.")
