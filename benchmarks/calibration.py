"""`python -m benchmarks.calibration`: of the forms that get some probability, how many are right.

Truths are standard models, drawn by their weights. A fifth are new instead: half of those have one more term, and
half are sums of terms alone. Designs are those of a laboratory: 8 to 60 values, replicates, 2 to 20% noise that is
additive, log-normal or both, and random units. A system's states share theirs, as its flows presume.

A candidate is right if it can follow the truth exactly, on twice the range, with no more constants than that has.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy
from scipy.optimize import least_squares

from benchmarks.problems import Array, Flow
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._expressions.parsing import parse
from skodesr._expressions.symbolic import to_sympy
from skodesr._model.catalogue.entries import Entry, entries
from skodesr.pretrain._designs import draw_column, draw_counts, is_telling, with_noise
from skodesr.pretrain._standard import draw_term, law_of

_NEW = 0.2
_BINS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


class Truth(NamedTuple):
    equations: list[sympy.Expr]  # in x0, x1, ...
    n_constants: int
    kind: str


def _entries(kind: str) -> list[Entry]:
    """The curves of one column, or the systems that have no input."""
    return [one for one in entries().values() if one.kind == kind and len(one.arguments) == (kind == "curve")]


def draw_truth(entry: Entry, points: Array, rng: np.random.Generator) -> Truth:
    variables = sympy.symbols(f"x:{len(points)}")
    own = list(entry.formulas) if entry.kind == "system" else ["x"]
    law = law_of(entry, points)
    values = dict(
        zip((one.name for one in law.model.constants), law.draw_constants(rng).tolist(), strict=True)
    )
    names = {
        sympy.Symbol(name): value for name, value in (values | dict(zip(own, variables, strict=True))).items()
    }
    equations = [parse(text, [*own, *values]).xreplace(names) for text in entry.formulas.values()]
    count, kind = (
        len(values),
        str(rng.choice(["standard", "extended", "new"], p=[1 - _NEW, _NEW / 2, _NEW / 2])),
    )
    places = {
        "standard": [],
        "extended": [rng.integers(len(equations))],
        "new": [*range(len(equations))] * 2,
    }[kind]
    if kind == "new":
        equations, count = [sympy.Integer(0)] * len(equations), 0
    for i in places:
        term = draw_term(len(variables), rng)
        equations[i] += to_sympy(term, list(map(str, variables)))
        count += term.n_constants
    return Truth(equations, count, kind)


def _values(equations: Sequence[sympy.Expr], points: Array) -> Array:
    function = sympy.lambdify(sympy.symbols(f"x:{len(points)}"), list(equations))
    return np.array([row + 0 * points[0] for row in function(*points)], float)


def _problem(kind: str, rng: np.random.Generator) -> tuple[Truth, Any, Array, Array] | None:
    """The truth, a fitted estimator, and the true rates or values at some points, all in the data's units."""
    chosen = _entries(kind)
    weights = np.array([one.weight for one in chosen])
    entry = chosen[rng.choice(len(chosen), p=weights / weights.sum())]
    count, repeats = draw_counts(rng)
    n = len(entry.formulas)
    units, unit = 10 ** rng.uniform(-3, 3), 10 ** rng.uniform(-3, 3)
    if kind == "curve":
        x = np.repeat(draw_column(entry.design, count, rng), repeats)[None]
        truth = draw_truth(entry, x, rng)
        if not is_telling(clean := _values(truth.equations, x).T):
            return None
        model = GraphEqRegressor(random_state=0).fit(units * x.T, unit * with_noise(clean, rng)[:, 0])
        points = np.geomspace(x.min(), 2 * x.max(), 100)[None]
        return truth, model, units * points, unit * _values(truth.equations, points)
    truth, t = draw_truth(entry, np.ones((n, 1)), rng), np.linspace(0, rng.uniform(1, 3), count)
    runs = [Flow(truth.equations)(10 ** rng.uniform(-1, 0.3, n), t) for _ in range(repeats)]
    if not all(map(is_telling, runs)):
        return None
    model = MIORegressor(random_state=0).fit([(unit * t, with_noise(run, rng) * units) for run in runs])
    points = np.vstack(runs).T[:, rng.integers(count * repeats, size=100)] * rng.uniform(0.5, 2, (n, 100))
    return truth, model, units * points, units / unit * _values(truth.equations, points)


def is_right(model: Any, n_constants: int, points: Array, expected: Array) -> bool:
    """For the selected candidate."""
    constants = model.constants_
    if len(constants) > n_constants or len(model.forms_) != len(expected) or constants["spread"].any():
        return False
    symbols = [*sympy.symbols(f"x:{len(points)}"), *map(sympy.Symbol, constants["name"])]
    function, start = sympy.lambdify(symbols, model.forms_), constants["value"].to_numpy()
    usable = np.isfinite(expected).all(axis=0)
    sizes = np.abs(expected[:, usable]) + expected[:, usable].std(axis=1, keepdims=True)

    def gaps(factors: Array) -> Array:
        found = np.array([row + 0 * points[0] for row in function(*points, *(factors * start))], float)
        return np.asarray(
            np.nan_to_num((found - expected)[:, usable] / (sizes + 1e-300), nan=10).clip(-10, 10).ravel()
        )

    left = least_squares(gaps, np.ones(len(start)), max_nfev=200).fun if len(start) else gaps(start)
    return bool(np.abs(left).max() < 1e-4)


def trials(kind: str, count: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """A row for each candidate that has any chance."""
    for number in range(count):
        rng, drawn = np.random.default_rng([seed, number]), None
        while drawn is None:
            drawn = _problem(kind, rng)
        truth, model, points, expected = drawn
        verdict = model.verdict_
        for row, candidate in model.candidates_.iterrows():
            if candidate["probability"] > 1e-3:
                yield {
                    "problem": number,
                    "truth": truth.kind,
                    "row": row,
                    "source": candidate["source"],
                    "cost": candidate["cost"],
                    "probability": candidate["probability"],
                    "supported": not row and verdict == "supported",
                    "right": is_right(model.select(row), truth.n_constants, points, expected),
                }


def reliability(results: pd.DataFrame) -> pd.DataFrame:
    groups = results.groupby(pd.cut(results["probability"], _BINS))
    return groups.agg(forms=("right", "size"), stated=("probability", "mean"), right=("right", "mean"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("kind", choices=["curve", "system"])
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="a CSV file for every candidate")
    args = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        results = pd.DataFrame(trials(args.kind, args.count, args.seed))
    if args.out:
        results.to_csv(args.out, index=False)
    print(reliability(results).round(2).to_string())
    first = results[results["row"] == 0]
    print(first.groupby("truth")["right"].agg(["size", "mean"]).round(2).to_string())
    supported = first["right"][first["supported"]]
    print(f"supported: {len(supported)} of {len(first)}, and {supported.mean():.0%} of those are right")


if __name__ == "__main__":
    main()
