"""One problem under one design and one seed, fitted and scored on a scale that all kinds of problem share.

A score of 1 is a solved problem, and 0 a missed one. A system earns half for generalizing and half for its form. On
measured data, a held-out error that is three times as large counts as one problem lost.
"""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks import experiments, measured, measures, suites
from benchmarks.problems import Problem, noisy_table, observe, task_of
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._search.settings import Settings

_DESIGNS: dict[str, dict[str, float]] = {
    "systems": {"runs": 4, "noise": 0.05, "points": 0},
    "experiments": {"runs": 8, "noise": 0.03, "points": 0},
    "tables": {"rows": 1000, "noise": 0.01},
    "curves": {},
    "courses": {},
}
_OPTIONS = ("runs", "noise", "points", "rows", "every")
_WILD_RATIO = 3.0
_USUAL_TOLERANCE = 0.05  # of a forecast, in standard deviations


class Case(NamedTuple):
    suite: str  # as it was asked for, with its design
    problem: Problem
    design: dict[str, float]
    seed: int

    @property
    def name(self) -> str:
        return f"{self.suite} {self.problem['name']} {self.seed}"

    @property
    def is_table(self) -> bool:
        return task_of(self.problem) in ("tables", "curves")


class Outcome(NamedTuple):
    score: float
    seconds: float
    measures: dict[str, Any]  # from which the score was made


def cases_of(suite: str, seeds: Sequence[int]) -> Iterator[Case]:
    """`suite` is a name or a path, and may end in a design, as "systems:runs=1,points=10" does.

    With "every=k", each seed takes every k-th problem, and each begins at another one.
    """
    name, _, text = suite.partition(":") if "=" in suite else (suite, "", "")
    options = {key: float(value) for key, value in (pair.split("=") for pair in text.split(",") if pair)}
    if unknown := options.keys() - set(_OPTIONS):
        raise ValueError(f"{suite}: {min(unknown)!r} is not among the options {', '.join(_OPTIONS)}.")
    every = int(options.pop("every", 1))
    problems = suites.load(name)
    for turn, seed in enumerate(seeds):
        for problem in problems[turn % every :: every]:
            yield Case(suite, problem, _DESIGNS[task_of(problem)] | options, seed)


def outcome_of(case: Case, settings: Settings) -> Outcome:
    """A fit that fails is a miss."""
    is_measured = task_of(case.problem) in ("curves", "courses")
    estimator = GraphEqRegressor if case.is_table else MIORegressor
    model = estimator(random_state=case.seed if is_measured else 0)
    model._settings = settings
    began = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            score, found = _SCORES[task_of(case.problem)](model, case)
        found["equations"] = [str(equation) for equation in model.equations_]
    except ValueError as error:
        score = _score_of_ratio(measured.WORST) if is_measured else 0.0
        found = {"error": str(error)}
    return Outcome(score, time.process_time() - began, found)


def _system(model: Any, case: Case) -> tuple[float, dict[str, Any]]:
    runs, noise = int(case.design["runs"]), case.design["noise"]
    problem = case.problem | {"points": int(case.design["points"])}
    model.fit(observe(problem, runs, noise, 0.0, case.seed))
    generalizes = measures.numerical(problem, model.equations_, 0, noise)["generalization"]
    has_form = measures.exact_form(problem, model.equations_)
    return (generalizes + has_form) / 2, {"generalization": generalizes, "form": has_form}


def _experiment(model: Any, case: Case) -> tuple[float, dict[str, Any]]:
    problem = case.problem | {"points": int(case.design["points"])}
    study = experiments.Study(problem, int(case.design["runs"]), case.design["noise"], case.seed)
    model.set_params(inputs=["u"] if "input" in problem else ()).fit(study.training)
    miss = study.miss(model)
    is_close = miss < problem.get("tolerance", _USUAL_TOLERANCE)
    is_short = len(model.constants_) <= problem.get("most_constants", len(case.problem["constants"]) + 4)
    return float(is_close and is_short), {"miss": miss, "constants": len(model.constants_)}


def _table(model: Any, case: Case) -> tuple[float, dict[str, Any]]:
    noise = case.design["noise"]
    model.fit(*noisy_table(case.problem, int(case.design["rows"]), noise, case.seed))
    is_solved = measures.numerical(case.problem, model.equations_, 0, noise)["solved"]
    return float(is_solved), {"solved": is_solved}


def _measured(model: Any, case: Case) -> tuple[float, dict[str, Any]]:
    ratio = measured.judged(model, case.problem)["ratio"]
    return _score_of_ratio(ratio), {"ratio": ratio}


def _score_of_ratio(ratio: float) -> float:
    return 1 - math.log(ratio) / math.log(_WILD_RATIO)


_SCORES = {
    "systems": _system,
    "experiments": _experiment,
    "tables": _table,
    "curves": _measured,
    "courses": _measured,
}
