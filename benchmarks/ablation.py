"""`python -m benchmarks.ablation restart prune`: what each named row of the search's plan is worth."""

import argparse
import time
import warnings
from collections.abc import Sequence

from benchmarks import suites
from benchmarks.measures import exact_form
from benchmarks.problems import Problem, is_system, noisy_table, observe
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._search.loop import Row
from skodesr._search.settings import Settings
from skodesr._search.systems.plan import PLAN as SYSTEMS
from skodesr._search.tables.plan import PLAN as TABLES


def optional_rows() -> list[str]:
    entries = [entry for plan in (SYSTEMS, TABLES) for entry in (*plan.course, plan.moves, plan.closing)]
    rows = [row for entry in entries for row in ([entry] if isinstance(entry, Row) else entry)]
    return sorted({row.name for row in rows if not row.essential})


def measured(problems: Sequence[Problem], settings: Settings, noise: float) -> tuple[int, float]:
    """How many forms are found, and in how many seconds."""
    found, began = 0, time.process_time()
    for problem in problems:
        model = (MIORegressor if is_system(problem) else GraphEqRegressor)(random_state=0)
        model._settings = settings
        data = (
            [observe(problem, 4, noise, 0.0, 0)]
            if is_system(problem)
            else noisy_table(problem, 1000, noise, 0)
        )
        with warnings.catch_warnings(action="ignore"):
            found += exact_form(problem, model.fit(*data).equations_)
    return found, time.process_time() - began


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=optional_rows())
    parser.add_argument("--suite", nargs="+", default=["systems", "mechanisms"])
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--noise", type=float, default=0.05)
    options = parser.parse_args(argv)
    problems = [problem for suite in options.suite for problem in suites.load(suite)][:: options.every]
    measured(problems[:1], Settings(), options.noise)  # which loads the kernels and the network
    found, usual = measured(problems, Settings(), options.noise)
    print(f"with every row: {found} of {len(problems)} forms")
    for row in options.rows:
        found, seconds = measured(problems, Settings(without=frozenset({row})), options.noise)
        print(f"without {row}: {found} forms, in {seconds / usual:.2f} of the time")


if __name__ == "__main__":
    main()
