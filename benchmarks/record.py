"""`python -m benchmarks.record FILE`: about 60 seeded fits, by which a rewrite shows that it changes nothing.

The first run writes all that the fits print to the file. A later run names the fits that differ from it. Records
compare only on one machine, since rounding differs between processors.
"""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import experiments, suites
from benchmarks.problems import noisy_table, observe
from skodesr import GraphEqRegressor, MIORegressor

# A fit gives the fitted model, and the data on which it predicts.
Fitter = Callable[[], tuple[Any, Any]]


def _table(X: Any, y: Any, **parameters: Any) -> tuple[Any, Any]:
    return GraphEqRegressor(random_state=0, **parameters).fit(X, y), X


def _system(runs: Any, **parameters: Any) -> tuple[Any, Any]:
    return MIORegressor(random_state=0, **parameters).fit(runs), runs


def _tables() -> Iterator[tuple[str, Fitter]]:
    for k, problem in enumerate([*suites.load("laws"), *suites.load("responses")[::3]]):
        rows = (200, 12, 40)[k % 3]
        yield problem["name"], partial(_table, *noisy_table(problem, rows, 0.02, 0))

    rng = np.random.default_rng(0)
    dose = np.tile(np.geomspace(0.1, 30, 8), 5)
    plates = np.repeat(list("abcde"), 8)
    mean = np.repeat(rng.normal(10, 1.5, 5), 8) * dose / (2 + dose)
    y = mean + rng.normal(0, 0.2, 40)
    X = pd.DataFrame({"dose": dose})
    saturation = {"known": "top*dose/(K + dose)", "constants": ["top", "K"]}
    yield "given", partial(_table, X, y, **saturation)
    yield "named", partial(_table, X, y, known="hill")
    yield "robust", partial(_table, X, y + 9 * (np.arange(40) == 5), noise="robust", **saturation)
    yield "censored", partial(_table, X, np.maximum(y, 1.0), censored=1.0, **saturation)
    yield "counts", partial(_table, X, rng.poisson(3 * mean), noise="poisson")
    yield "guessed", partial(_table, X, y, guesses=["a*log(dose) + b"], constants=["a", "b"])
    yield "function", partial(_table, X, y, known="dose*f(dose)", functions=["f"])
    yield "groups", partial(_table, X.assign(plate=plates), y, group="plate")
    yield (
        "given groups",
        partial(_table, X.assign(plate=plates), y, group="plate", per_group=["top"], **saturation),
    )
    wide = rng.uniform(1, 2, (150, 5))
    yield (
        "no law",
        partial(_table, wide, np.abs(np.sin(3 * wide[:, 0] * wide[:, 1])) + wide[:, 2], effort=0.2),
    )
    yield (
        "two targets",
        partial(_table, wide[:, :2], np.column_stack([wide[:, 0] ** 2, wide[:, 0] / wide[:, 1]])),
    )


def _dosed_runs(count: int) -> list[pd.DataFrame]:
    """An oral dose at time 0, which acts a quarter of an hour late."""
    rng = np.random.default_rng(0)
    t = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24])
    late = np.maximum(t - 0.25, 0)
    runs = []
    for rate in 0.15 * rng.lognormal(0, 0.25, count):
        level = 10 * 1.2 / (1.2 - rate) * (np.exp(-rate * late) - np.exp(-1.2 * late))
        level *= rng.normal(1, 0.04, len(t))
        runs.append(pd.DataFrame({"t": t, "C": np.where(t > 0, level, np.nan), "dose": 100.0 * (t == 0)}))
    return runs


def _systems() -> Iterator[tuple[str, Fitter]]:
    for k, problem in enumerate([*suites.load("systems"), *suites.load("mechanisms")[::5]]):
        design = problem | {"points": (40, 25, 12)[k % 3]}
        yield problem["name"], partial(_system, observe(design, 1 + k % 3, 0.03, 0.0, 0), effort=0.5)
    for problem in suites.load("experiments")[::2] + suites.load("experiments")[3:4]:
        yield (
            problem["name"],
            partial(_system, experiments.Study(problem, 4, 0.03, 0).training[:4], effort=0.2),
        )

    rng = np.random.default_rng(0)
    t = np.linspace(0, 8, 30)
    decay = pd.DataFrame({"t": t, "A": 5 * np.exp(-0.4 * t) + rng.normal(0, 0.05, 30)})
    chain = decay.assign(B=5 - 5 * np.exp(-0.4 * t) + rng.normal(0, 0.05, 30))
    first_order = {"known": {"A": "-k*A"}, "constants": ["k"]}
    yield "given system", partial(_system, decay, **first_order)
    yield (
        "censored system",
        partial(_system, decay.assign(A=decay["A"].clip(0.5)), censored=0.5, **first_order),
    )
    yield "partly known", partial(_system, chain, starts={"B": 0}, **first_order)
    yield (
        "conserved",
        partial(_system, chain, conserve=["A + B"], guesses=[{"A": "-k*A", "B": "k*A"}], constants=["k"]),
    )
    yield "rate law", partial(_system, decay, known="-f(A)", functions=["f"])
    seen = decay.rename(columns={"A": "y"})
    yield "output", partial(_system, seen, hidden=["A"], observe={"y": "2*A"}, **first_order)
    swing = pd.DataFrame({"t": t, "x": np.exp(-0.2 * t) * np.cos(2 * t) + rng.normal(0, 0.01, 30)})
    yield "second order", partial(_system, swing, order=2, effort=0.3)

    dosed = {"inputs": {"dose": "dose"}, "noise": "relative"}
    oral = {"known": {"gut": "dose - ka*gut", "C": "ka*gut/V - ke*C"}, "hidden": ["gut"], **dosed}
    yield "subjects", partial(_system, _dosed_runs(6), constants=["ka", "ke", "V"], per_run=["ke"], **oral)
    yield (
        "lag",
        partial(_system, _dosed_runs(1), constants=["ka", "ke", "V", "lag"], lags={"dose": "lag"}, **oral),
    )
    yield "doses", partial(_system, _dosed_runs(3), effort=0.2, **dosed)


def _printed(model: Any, data: Any) -> dict[str, Any]:
    predicted = model.predict(data)
    if isinstance(predicted, list):
        predicted = predicted[0]
    if isinstance(predicted, tuple):
        _, predicted = predicted
    return {
        "summary": model.summary(),
        "candidates": model.candidates_.to_csv(float_format="%.9g"),
        "constants": model.constants_.to_csv(float_format="%.9g"),
        "predicted": pd.DataFrame(predicted).to_csv(float_format="%.9g"),
    }


def main(argv: Sequence[str] | None = None) -> list[str]:
    """Returns the names of the fits that differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", choices=["tables", "systems"])
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args(argv)
    kinds = {"tables": _tables, "systems": _systems}
    fitters = [pair for kind in kinds if options.only in (None, kind) for pair in kinds[kind]()]
    record = json.loads(options.file.read_text()) if options.file.exists() else {}

    different = []
    for name, fit in fitters[:: options.every]:
        with warnings.catch_warnings(action="ignore"):
            printed = _printed(*fit())
        if parts := [
            part for part, text in record.setdefault(name, printed).items() if text != printed[part]
        ]:
            different.append(name)
            print(f"{name} differs in its {', '.join(parts)}")
    options.file.write_text(json.dumps(record, indent=1))
    print(f"{len(different)} of {len(fitters[:: options.every])} fits differ from the record.")
    return different


if __name__ == "__main__":
    raise SystemExit(bool(main()))
