"""`python -m benchmarks.calibration`: of the forms that get some probability, how many are right.

laws.py draws the truths, a third of them from outside the catalogue. A candidate is right if it can follow the truth
exactly, on twice the range, with no more constants than that has. "None of these" is right if no candidate is.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy.optimize import least_squares

from benchmarks.laws import Case, draw_case
from benchmarks.problems import Array

_BINS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
# This stands for "none of these" among the rows of `candidates_`.
NONE = -1


def is_right(model: Any, case: Case) -> bool:
    """Return whether the selected candidate is the case's truth."""
    constants = model.constants_
    points, expected = case.points, case.expected
    if len(constants) > case.truth.n_constants or len(model.forms_) != len(expected):
        return False
    if constants["spread"].any():
        return False
    symbols = [*sympy.symbols(f"x:{len(points)}"), *map(sympy.Symbol, constants["name"])]
    function = sympy.lambdify(symbols, model.forms_)
    start = constants["value"].to_numpy()
    usable = np.isfinite(expected).all(axis=0)
    sizes = np.abs(expected[:, usable]) + expected[:, usable].std(axis=1, keepdims=True)

    def gaps(factors: Array) -> Array:
        found = np.array([row + 0 * points[0] for row in function(*points, *(factors * start))], float)
        relative = (found - expected)[:, usable] / (sizes + 1e-300)
        return np.asarray(np.nan_to_num(relative, nan=10).clip(-10, 10).ravel())

    left = least_squares(gaps, np.ones(len(start)), max_nfev=200).fun if len(start) else gaps(start)
    return bool(np.abs(left).max() < 1e-4)


def trials(kind: str, count: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Yield a row for each candidate of each problem, and one for the chance that none of them is right."""
    for number in range(count):
        case = draw_case(kind, np.random.default_rng([seed, number]))
        model = case.fit()
        is_supported = model.verdict_ == "supported"
        probabilities = model.candidates_["probability"].dropna()
        if probabilities.empty:  # The answer is an approximation, which claims no probability.
            continue
        rights = {row: is_right(model.select(row), case) for row in probabilities.index}
        outcomes = [(row, probabilities[row], right) for row, right in rights.items()]
        outcomes.append((NONE, 1 - probabilities.sum(), not any(rights.values())))
        for row, probability, right in outcomes:
            yield {
                "problem": number,
                "truth": case.truth.kind,
                "row": row,
                "probability": probability,
                "supported": row == 0 and is_supported,
                "right": right,
            }


def reliability(results: pd.DataFrame) -> pd.DataFrame:
    """Return the number of rows in each bin of probability, the mean that they state, and the share that is right."""
    groups = results.groupby(pd.cut(results["probability"], _BINS, include_lowest=True), observed=True)
    table = groups.agg(count=("right", "size"), stated=("probability", "mean"), right=("right", "mean"))
    return table.assign(gap=table["stated"] - table["right"])


def report(results: pd.DataFrame) -> str:
    forms = reliability(results[results["row"] != NONE])
    first = results[results["row"] == 0]
    supported = first["right"][first["supported"]]
    parts = [
        f"Forms, with the worst gap {forms['gap'].abs().max():.0%}:",
        forms.round(2).to_string(),
        "None of these:",
        reliability(results[results["row"] == NONE]).round(2).to_string(),
        "The first candidate:",
        first.groupby("truth")["right"].agg(["size", "mean"]).round(2).to_string(),
        f"Supported: {len(supported)} of {len(first)}, and {supported.mean():.0%} of those are right",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("kind", choices=["curve", "system"])
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="a CSV file for every candidate")
    args = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        results = pd.DataFrame(trials(args.kind, args.count, args.seed))
    if args.out:
        results.to_csv(args.out, index=False)
    print(report(results))


if __name__ == "__main__":
    main()
