"""`python -m benchmarks.intervals`: how often 95% intervals hold the truth, over draws of the noise.

First come the `questions` that users ask of a given model. Then come the constants and bands of a search, where
only fits that found the true terms count. A constant that snapped to a simple value has no interval.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy.stats import t as student

from benchmarks import catalogue
from benchmarks.problems import (
    Flow,
    Problem,
    clean_table,
    generator,
    is_system,
    noisy_table,
    observe,
    truth,
    values,
)
from benchmarks.questions import QUESTIONS, coverage
from skodesr import GraphEqRegressor, MIORegressor

# Problems whose constants are all coefficients, so that each has one true value; and the kind of noise.
_CASES = (
    ("coffee-cooling", "additive"),
    ("dimerisation", "multiplicative"),
    ("swing-with-friction", "additive"),
    ("endemic-disease", "multiplicative"),
    ("black-body", "additive"),
    ("projectile-range", "additive"),
)


def _fit(problem: Problem, kind: str, points: int, seed: int) -> tuple[Any, Any, Any]:
    """A model, its bands on new ground, and the truth there."""
    if not is_system(problem):
        table = GraphEqRegressor(proposals="search", effort=0.2).fit(
            *noisy_table(problem, points, 0.05, seed)
        )
        X = clean_table(problem, 20, generator(problem, 0), 2)[0]
        return table, table.bands(X), values(truth(problem)[0], X)
    sampled = problem | {"times": [*problem["times"][:2], points]}
    rng, runs = generator(problem, seed), observe(sampled, 2, 0.05 * (kind == "multiplicative"), 0, seed)
    if kind == "additive":
        runs = [(t, x + 0.05 * x.std() * rng.standard_normal(x.shape)) for t, x in runs[:1]]
    model, t = MIORegressor(effort=0.3, random_state=0).fit(runs), np.linspace(*problem["times"])[::10]
    bands = [band.to_numpy()[1:] for band in model.bands(problem["test"], t)]
    return model, bands, Flow(truth(problem))(problem["test"], t)[1:]


def _covered(problem: Problem, kind: str, points: int, draws: int) -> Iterator[dict[str, Any]]:
    true = [sympy.expand(equation).as_coefficients_dict() for equation in truth(problem)]
    for seed in range(draws):
        model, (lower, upper), expected = _fit(problem, kind, points, seed)
        if [set(equation.as_coefficients_dict()) for equation in model.equations_] == list(map(set, true)):
            table = model.constants_
            owners = [true[0] if name == "y" else true[int(name[1:])] for name in table["equation"]]
            exact = [
                {str(k): float(v) for k, v in terms.items()}[t]
                for terms, t in zip(owners, table["term"], strict=True)
            ]
            inside = (table["value"] - exact).abs() <= student.ppf(
                0.975, model._answer.findings.spare
            ) * table["std_error"]
            yield {"constants": inside.mean(), "bands": np.mean((lower <= expected) & (expected <= upper))}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.intervals", description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--no-search", action="store_true", help="only the questions")
    args = parser.parse_args()
    draws, problems = args.draws, {p["name"]: p for p in catalogue.systems() + catalogue.laws()}
    for question in QUESTIONS:
        print(f"{question}: {coverage(question, draws):.1%}", flush=True)
    for (name, kind), points in product(() if args.no_search else _CASES, (8, 150)):
        results = pd.DataFrame(
            list(_covered(problems[name], kind, points, draws)), columns=["constants", "bands"]
        )
        constants, bands = results.mean()
        print(
            f"{name}, {kind}, {points} points: true form {len(results)} of {draws}, "
            f"constants {constants:.0%}, bands {bands:.0%}"
        )


if __name__ == "__main__":
    main()
