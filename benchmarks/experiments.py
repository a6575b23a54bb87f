"""Experiments: systems with states that nobody measures, and constants that differ by run.

One has `name`, `rhs` over x0, x1, ... and its named `constants`, and `times`. `starts` has a range for each state,
`measured` lists states, and `vary` gives the log-normal spread of some constants. An `input` range lets `rhs` use u.
"""

from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

from benchmarks.problems import Problem, generator
from skodesr._expressions.parsing import parse

KEYS = ("name", "rhs", "constants", "times", "starts", "measured", "vary")
_NEW_RUNS, _SHOWN, _LEVELS = 5, 0.4, 6


def _written(
    name: str, rhs: str, end: float, starts: Any, measured: Any, vary: Any, **constants: float
) -> Problem:
    values = name, rhs.split("; "), constants, [0, end, 30], starts, measured, vary
    return dict(zip(KEYS, values, strict=True)) | ({"input": [0, 2]} if "u" in rhs else {})


def written() -> list[Problem]:
    return [
        _written("dissolving-pill", "a*x1 - b*x0; -a*x1", 12, [[0, 0.1], [5, 10]], [0], {}, a=1.1, b=0.25),
        _written("thermometer-in-a-bath", "a*(x1 - x0); b*(u - x1)", 30, [[0, 1]] * 2, [0], {}, a=0.9, b=0.3),
        _written("unseen-food", "a*x0*x1 - b*x0; -a*x0*x1", 15, [[0.1, 0.4], [3, 5]], [0], {}, a=0.4, b=0.2),
        _written("flasks", "a*x0*(1 - x0/b)", 10, [[0.1, 0.5]], [0], {"b": 0.25}, a=0.9, b=6),
        _written("batches", "-a*x0; a*x0 - b*x1", 10, [[3, 6], [0, 1]], [0, 1], {"a": 0.3}, a=0.7, b=0.2),
        _written("patients", "a*x1 - b*x0; -a*x1", 12, [[0, 0.1], [7, 8]], [0], {"b": 0.3}, a=1.4, b=0.3),
    ]


def rates_of(problem: Problem) -> Any:
    """A function of the states, the constants and the input."""
    states, constants = [f"x{i}" for i in range(len(problem["rhs"]))], list(problem["constants"])
    rates = [parse(text, [*states, *constants, "u"], euler=True) for text in problem["rhs"]]
    return sympy.lambdify(
        [sympy.symbols(states), sympy.symbols(constants), sympy.Symbol("u")], rates, dummify=True
    )


def clean_runs(problem: Problem, count: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    rates, t, runs = rates_of(problem), np.linspace(*problem["times"]), []
    for _ in range(count):
        own = [
            value * rng.lognormal(0, problem["vary"].get(k, 0)) for k, value in problem["constants"].items()
        ]
        low, high = problem.get("input", (0, 0))
        u = rng.uniform(low, high, _LEVELS)[np.arange(len(t)) * _LEVELS // len(t)]
        x = solve_ivp(
            lambda now, x, own, u: rates(x, own, np.interp(now, t, u)),
            t[[0, -1]],
            [rng.uniform(*bounds) for bounds in problem["starts"]],
            "LSODA",
            t,
            args=(own, u),
            rtol=1e-8,
            atol=1e-11,
            max_step=t[1] - t[0],
        ).y
        columns = {f"x{i}": x[i] for i in problem["measured"]} | ({"u": u} if "input" in problem else {})
        runs.append(pd.DataFrame(columns, pd.Index(t, name="t")))
    return runs


class Study:
    """The `training` runs, and new ones of which a model sees the beginning."""

    def __init__(self, problem: Problem, runs: int, noise: float, seed: int) -> None:
        rng, self.states = generator(problem, seed), [f"x{i}" for i in problem["measured"]]
        sampled = problem | {"times": [*problem["times"][:2], problem.get("points") or problem["times"][2]]}
        clean = clean_runs(sampled, _NEW_RUNS + problem.get("runs", max(runs, 8)), rng)
        noisy = [
            run.assign(**{x: run[x] * rng.normal(1, noise, len(run)) for x in self.states}) for run in clean
        ]
        self.training, self._truths, self._new = noisy[_NEW_RUNS:], clean[:_NEW_RUNS], noisy[:_NEW_RUNS]

    def miss(self, model: Any) -> float:
        """The median over new runs of the root mean square error on their rest, in standard deviations."""
        scale, errors = pd.concat(self._truths)[self.states].std(), []
        for truth, run in zip(self._truths, self._new, strict=True):
            shown = np.arange(len(run)) < _SHOWN * len(run)
            predicted = model.predict(run.assign(**{x: run[x].where(shown) for x in self.states}))
            errors.append(
                np.sqrt(np.mean(((predicted - truth)[self.states] / scale).to_numpy()[~shown] ** 2))
            )
        return float(np.median(np.nan_to_num(errors, nan=1e9)))
