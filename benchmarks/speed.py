"""`python -m benchmarks.speed`: compiled code against SciPy and NumPy, and the cost of ten times the data."""

import resource
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sympy
from scipy.integrate import solve_ivp

from benchmarks import catalogue
from benchmarks.problems import Array, Flow, clean_table, noisy_table, truth, width
from benchmarks.process import Child, serve
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._expressions.program import run, to_program
from skodesr._expressions.symbolic import from_sympy
from skodesr._fitting.integrator import integrate

_SIZES = {"points": (1_000, 10_000, 100_000), "runs": (10, 100, 1_000), "rows": (10_000, 100_000, 1_000_000)}


def _seconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=1, repeat=7))


def _compiled(problem: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(
        from_sympy(equation, [f"x{i}" for i in range(width(problem))]) for equation in truth(problem)
    )


def integrator_ratio(problem: dict[str, Any], method: str) -> float:
    """`solve_ivp` at rtol=1e-8, against ours at a tolerance that is at least as accurate."""
    t, start, rates = np.linspace(*problem["times"]), np.array(problem["test"]), Flow(truth(problem)).rates

    def scipy(method: str, rtol: float) -> Array:
        atol = 1e-3 * rtol * np.abs(start)
        return np.asarray(
            solve_ivp(lambda _, x: rates(x), t[[0, -1]], start, method, t, rtol=rtol, atol=atol).y.T
        )

    exact = scipy("DOP853", 1e-13)
    theirs, allowed = _seconds(partial(scipy, method, 1e-8)), np.abs(scipy(method, 1e-8) - exact).max()
    calls = (
        partial(integrate, _compiled(problem), start, t, np.abs(start), 10**-k)
        for k in np.arange(6, 14, 0.5).tolist()
    )
    return theirs / _seconds(next(call for call in calls if np.abs(call()[0] - exact).max() <= allowed))


def evaluator_rates(problem: dict[str, Any], rows: int = 1000) -> tuple[float, float]:
    """Millions of points a second: ours, and NumPy's once lambdified."""
    points = np.array(clean_table(problem, rows, np.random.default_rng(0))[0].T, order="C")
    function = sympy.lambdify(sympy.symbols(f"x:{len(points)}"), truth(problem)[0], "numpy")
    ours, theirs = partial(run, to_program(_compiled(problem)), points), partial(function, *points)
    return rows / _seconds(ours) / 1e6, rows / _seconds(theirs) / 1e6


def _fit_cost(request: list[Any]) -> tuple[float, float]:
    """Seconds, and the process's peak megabytes."""
    kind, size = request
    data: tuple[Any, ...]
    if kind == "rows":
        model, data = GraphEqRegressor(random_state=0), noisy_table(catalogue.laws()[6], size, 0.01, 0)
    else:
        rng, flow = np.random.default_rng(0), Flow(truth(catalogue.systems()[7]))
        t = np.linspace(0, 8, size if kind == "points" else 40)
        clean = [flow(start, t) for start in rng.uniform(-2, 2, (size if kind == "runs" else 1, 2))]
        model, data = MIORegressor(random_state=0), ([(t, x * rng.normal(1, 0.05, x.shape)) for x in clean],)
    began = time.perf_counter()
    model.fit(*data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - began, peak


def main() -> None:
    for method in ("RK45", "DOP853", "LSODA"):
        low, median, high = np.quantile(
            [integrator_ratio(p, method) for p in catalogue.systems()], [0, 0.5, 1]
        )
        print(f"integrator: {median:.0f} times as fast as solve_ivp's {method} ({low:.0f} to {high:.0f})")
    ours, theirs = np.median([evaluator_rates(problem) for problem in catalogue.laws()], axis=0)
    print(f"evaluator: {ours:.0f} million points a second, and NumPy {theirs:.0f}")
    for kind, sizes in _SIZES.items():
        child, before = Child("benchmarks.speed", "serve"), None
        child.ask([kind, sizes[0] // 10])  # imports, and loads the kernels
        for size in sizes:
            cost = np.array(child.ask([kind, size]))
            growth = (
                "" if before is None else " ({:.1f} times the time, {:.1f} the memory)".format(*cost / before)
            )
            print(f"{size:,} {kind}: {cost[0]:.1f} s, {cost[1]:.0f} MB{growth}", flush=True)
            before = cost
        child.close()


if __name__ == "__main__":
    serve(_fit_cost) if sys.argv[1:] == ["serve"] else main()
