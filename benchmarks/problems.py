"""Problems, their true solutions, and the noisy data that a method gets to see.

A system has `name`, `rhs`, `times` (first, last, count), `train` (starts) and `test` (one start).
A table has `name`, `formula`, `low` and `high`. Variables are x0, x1, ...
`points` replaces the count of times in training. See also experiments.py, measured.py and contests.py.
"""

import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

from skodesr._expressions.parsing import parse

Array = NDArray[Any]
Problem = dict[str, Any]
Run = tuple[Array, Array]


def is_system(problem: Problem) -> bool:
    return "rhs" in problem


def task_of(problem: Problem) -> str:
    if "peers" in problem:
        return "contests"
    if "csv" in problem:
        return "curves" if "target" in problem else "courses"
    return "experiments" if "measured" in problem else "systems" if is_system(problem) else "tables"


def width(problem: Problem) -> int:
    """The number of states, or of columns; 0 for a measured file."""
    if "csv" in problem:
        return 0
    return len(problem["rhs"] if is_system(problem) else problem["low"])


def read(text: str, n_variables: int) -> sympy.Expr:
    return parse(text, [f"x{i}" for i in range(n_variables)], euler=True)


def truth(problem: Problem) -> list[sympy.Expr]:
    return [read(text, width(problem)) for text in problem.get("rhs") or [problem["formula"]]]


def generator(problem: Problem, seed: int) -> np.random.Generator:
    """A stream of its own for each problem, so that its data do not depend on what else is run."""
    return np.random.default_rng([zlib.crc32(problem["name"].encode()), seed])


class Flow:
    """The one integrator that judges every method. It is SciPy's, and shares no code with skodesr's."""

    def __init__(self, equations: Sequence[sympy.Expr], rtol: float = 1e-8, most_calls: int = 50_000) -> None:
        self.rates = sympy.lambdify([sympy.symbols(f"x:{len(equations)}")], list(equations), "numpy")
        self.rtol, self.most_calls = rtol, most_calls

    def __call__(self, start: Sequence[float] | Array, t: Array) -> Array:
        """States `(times, states)`, all NaN if the solution ends early or stalls."""
        allowance = iter(range(self.most_calls))

        def field(_: float, x: Array) -> Array:
            rates = np.array(self.rates(x), float)
            if next(allowance, None) is None or not np.isfinite(rates).all():
                raise FloatingPointError
            return rates

        sizes = np.abs(start)
        atol = self.rtol / 100 * (sizes + 1e-3 * sizes.max() + 1e-30)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = solve_ivp(field, (t[0], t[-1]), start, "LSODA", t, rtol=self.rtol, atol=atol)
            if result.success:
                return np.asarray(result.y.T)
        except (ArithmeticError, TypeError, ValueError):
            pass
        return np.full((len(t), len(sizes)), np.nan)


def observe(problem: Problem, runs: int, noise: float, drop: float, seed: int) -> list[Run]:
    """Training runs, each value times N(1, noise²), with a share `drop` of the later points left out."""
    flow, t, rng = Flow(truth(problem)), np.linspace(*problem["times"]), generator(problem, seed)
    t, observed = np.linspace(t[0], t[-1], problem.get("points") or len(t)), []
    for start in problem["train"][:runs]:
        x = flow(start, t) * rng.normal(1, noise, (len(t), len(start)))
        kept = (rng.random(len(t)) >= drop) | (np.arange(len(t)) == 0)
        if problem.get("drops_any"):  # exactly that share, and the first point is not spared
            kept = rng.permutation(len(t)) >= int(drop * len(t))
        observed.append((t[kept], x[kept]))
    return observed


def as_in_odeformer(problem: Problem) -> Problem:
    """ODEFormer's protocol: 512 points from the first start, and a test from a start drawn from N(0, 1)."""
    test = generator(problem, 0).standard_normal(width(problem)).tolist()
    return problem | {
        "times": [*problem["times"][:2], 512],
        "train": problem["train"][:1],
        "test": test,
        "drops_any": True,
    }


def values(equation: sympy.Expr, X: Array) -> Array:
    """NaN where the equation has no real value."""
    function = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), equation, "numpy")
    with np.errstate(all="ignore"):
        y = function(*X.T) + np.zeros(len(X))
    return np.where(np.isreal(y), np.real(y), np.nan)


def clean_table(problem: Problem, rows: int, rng: np.random.Generator, times_as_wide: float = 1) -> Run:
    low, high = np.array(problem["low"]), np.array(problem["high"])
    X = rng.uniform(low, high + (times_as_wide - 1) * (high - low), (rows, len(low)))
    for k in np.flatnonzero(problem.get("log", [])):  # such a column spans decades
        X[:, k] = np.exp(rng.uniform(np.log(low[k] / times_as_wide), np.log(high[k] * times_as_wide), rows))
    y = values(truth(problem)[0], X)
    defined = np.isfinite(y)
    return X[defined], y[defined]


def noisy_table(problem: Problem, rows: int, noise: float, seed: int) -> Run:
    """With Gaussian noise of `noise` times the target's standard deviation, or times each value if it has `log`."""
    rng = generator(problem, seed)
    X, y = clean_table(problem, rows, rng)
    return X, y + rng.normal(0, noise * (np.abs(y) if "log" in problem else y.std()), len(y))
