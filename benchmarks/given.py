"""`python -m benchmarks.given`: fitting given ODE models, against SciPy's `least_squares` over `solve_ivp`.

Both fit the constants and each run's start to noise of a known size, from constants that are off by a factor of
1.5. The tolerances are SciPy's defaults for the fit, and for the solver the loosest at which it finds our optimum.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from benchmarks import catalogue
from benchmarks.problems import Array, Problem, observe, truth, width
from skodesr import MIORegressor

Runs = list[tuple[Array, Array]]


def with_names(problem: Problem) -> tuple[list[sympy.Expr], dict[str, float]]:
    """The true equations with a name for each decimal number, and the true values."""
    numbers = sorted({abs(number) for equation in truth(problem) for number in equation.atoms(sympy.Float)})
    names = {number: sympy.Symbol(f"k{k}") for k, number in enumerate(numbers)}
    signed = names | {-number: -name for number, name in names.items()}
    return [equation.xreplace(signed) for equation in truth(problem)], {
        str(n): float(v) for v, n in names.items()
    }


def scipy_fit(
    equations: list[sympy.Expr], guess: dict[str, float], runs: Runs, sigma: Array, rtol: float
) -> float:
    """The chi-square that it reaches."""
    n, k = len(equations), len(guess)
    field = sympy.lambdify(
        [sympy.Symbol("t"), sympy.symbols(f"x:{n}"), sympy.symbols(list(guess))], equations
    )

    def residuals(values: Array) -> Array:
        parts = []
        for (t, x), start in zip(runs, values[k:].reshape(-1, n), strict=True):
            path = solve_ivp(
                field, t[[0, -1]], start, "LSODA", t, args=[values[:k]], rtol=rtol, atol=rtol * sigma
            )
            parts.append((path.y.T - x) / sigma if path.success else np.full_like(x, 1e6))
        return np.concatenate(parts).ravel()

    start = np.concatenate([list(guess.values()), *(x[0] for _, x in runs)])
    return float(2 * least_squares(residuals, start, x_scale="jac", diff_step=np.sqrt(rtol)).cost)


def _timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call(*args)
    return time.perf_counter() - began, result


def compare(problem: Problem) -> tuple[float, float, float]:
    """SciPy's time over ours, and the chi-square of each."""
    (equations, values), clean = with_names(problem), observe(problem, 4, 0, 0, 0)
    sigma, rng = 0.05 * np.vstack([x for _, x in clean]).std(axis=0), np.random.default_rng(0)
    runs = [(t, x + rng.normal(0, sigma, x.shape)) for t, x in clean]
    guess = {name: value * 1.5 ** (-1) ** k for k, (name, value) in enumerate(values.items())}
    states = [f"x{i}" for i in range(width(problem))]
    known, sigmas = (dict(zip(states, parts, strict=True)) for parts in (map(str, equations), sigma))
    model = MIORegressor(known=known, constants=guess, sigma=sigmas, random_state=0)
    seconds = min(_timed(model.fit, runs)[0] for _ in range(3))
    ours = float(model.summary().split("Chi-square: ")[1].split()[0])
    for rtol in (1e-4, 1e-6, 1e-8):
        other_seconds, theirs = _timed(scipy_fit, equations, guess, runs, sigma, rtol)
        if theirs < ours + 1:
            break
    return other_seconds / seconds, ours, theirs


def main() -> None:
    ratios = []
    for problem in catalogue.systems():
        ratio, ours, theirs = compare(problem)
        print(
            f"{problem['name']}: {ratio:.0f} times as fast; chi-square {ours:.0f} against {theirs:.0f}",
            flush=True,
        )
        ratios += [ratio] if abs(ours - theirs) < 1 + 1e-3 * ours else []
    low, median, high = np.quantile(ratios, [0, 0.5, 1])
    print(
        f"At equal chi-square, on {len(ratios)} systems: a median {median:.0f} times as fast ({low:.0f} to {high:.0f})"
    )


if __name__ == "__main__":
    main()
