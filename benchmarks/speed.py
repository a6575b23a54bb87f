"""`python -m benchmarks.speed`: compiled code against SciPy and NumPy, a fresh start, two cores, and more data."""

import resource
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp
from scipy.signal import lsim

from benchmarks import catalogue
from benchmarks.problems import Array, Flow, clean_table, noisy_table, observe, truth, width
from benchmarks.process import Child, serve
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._expressions.program import run, to_program
from skodesr._expressions.symbolic import from_sympy
from skodesr._fitting.integrator import integrate
from skodesr._model.dynamics import Dynamics
from skodesr.datasets import make_predator_prey

_SIZES = {
    "points": (1_000, 10_000, 100_000),
    "driven samples": (1_000, 10_000, 100_000),
    "runs": (10, 100, 1_000),
    "rows": (10_000, 100_000, 1_000_000),
}


def _seconds(call: Callable[[], Any], repeat: int = 7) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))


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
        partial(integrate, Dynamics(_compiled(problem)), start, t, np.abs(start), 10**-k)
        for k in np.arange(6, 14, 0.5).tolist()
    )
    return theirs / _seconds(next(call for call in calls if np.abs(call()[0] - exact).max() <= allowed))


def evaluator_rates(problem: dict[str, Any], rows: int) -> tuple[float, float]:
    """Millions of points a second: ours, and NumPy's once lambdified."""
    points = np.array(clean_table(problem, rows, np.random.default_rng(0))[0].T, order="C")
    function = sympy.lambdify(sympy.symbols(f"x:{len(points)}"), truth(problem)[0], "numpy")
    ours, theirs = partial(run, to_program(_compiled(problem)), points), partial(function, *points)
    return rows / _seconds(ours) / 1e6, rows / _seconds(theirs) / 1e6


def fresh_start() -> tuple[float, float, float]:
    """Seconds for a new process to fit the example, to import torch and scikit-learn, and for that fit when warm."""
    fit = "import skodesr as s; s.MIORegressor(random_state=0).fit(s.datasets.make_predator_prey())"
    whole, imports = (
        _seconds(partial(subprocess.run, [sys.executable, "-c", code], check=True), 3)
        for code in (fit, "import torch, sklearn")
    )
    return whole, imports, _seconds(partial(MIORegressor(random_state=0).fit, make_predator_prey()), 3)


def _hard_fits() -> dict[str, tuple[Any, tuple[Any, ...]]]:
    """Problems on which the first attempt of the search does not succeed."""
    ring = [f"sin(3*x{(i + 1) % 6}) - 0.3*x{i}*x{(i + 2) % 6}**2" for i in range(6)]
    rough = ["3*x1 - 0.2*x0**3", "-4*sin(9*x0*cos(3*x1)) - 2*x0"]
    starts, times = np.random.default_rng(0).normal(size=(4, 6)), [0, 8, 100]
    table = {
        "name": "table",
        "formula": "tanh(x0*sin(3*x1))/(2 + cos(x0*x2))",
        "low": [0] * 3,
        "high": [3] * 3,
    }
    fits: dict[str, tuple[Any, tuple[Any, ...]]] = {
        "a table": (GraphEqRegressor(random_state=0), noisy_table(table, 1000, 0.01, 0))
    }
    for rhs in (rough, ring):
        system = {"name": "system", "rhs": rhs, "times": times, "train": starts[:, : len(rhs)]}
        fits[f"{len(rhs)} states"] = MIORegressor(random_state=0), (observe(system, 4, 0.05, 0, 0),)
    return fits


def second_core_ratio(model: Any, data: tuple[Any, ...]) -> float:
    """The best of three fits each. They take turns, since a shared machine's speed drifts."""
    seconds, answers = [], set()
    for n_jobs in (2, 1) * 3:
        seconds.append(_seconds(partial(model.set_params(n_jobs=n_jobs).fit, *data), 1))
        answers.add(str(model.equations_))
    if len(answers) > 1:
        raise RuntimeError(f"The answer depends on the cores: {answers}.")
    return min(seconds[1::2]) / min(seconds[::2])


def _driven_record(size: int) -> pd.DataFrame:
    """Return the record of a damped spring under random steps of force, whose sensor saturates."""
    rng, t = np.random.default_rng(0), np.arange(size) / 10
    u = np.repeat(rng.normal(size=size // 10), 10)
    _, x, _ = lsim(([4], [1, 0.8, 4]), u, t, interp=False)
    return pd.DataFrame({"t": t, "u": u, "y": rng.normal(np.minimum(x, 0.8), 0.02)})


def _fit_cost(request: list[Any]) -> tuple[float, float]:
    """Seconds, and the process's peak megabytes."""
    kind, size = request
    data: tuple[Any, ...]
    if kind == "rows":
        model, data = GraphEqRegressor(random_state=0), noisy_table(catalogue.laws()[6], size, 0.01, 0)
    elif kind == "driven samples":
        model, data = MIORegressor(inputs={"u": "hold"}, random_state=0), ([_driven_record(size)],)
    else:
        rng, flow = np.random.default_rng(0), Flow(truth(catalogue.systems()[7]))
        t = np.linspace(0, 8, size if kind == "points" else 40)
        clean = [flow(start, t) for start in rng.uniform(-2, 2, (size if kind == "runs" else 1, 2))]
        model, data = MIORegressor(random_state=0), ([(t, x * rng.normal(1, 0.05, x.shape)) for x in clean],)
    began = time.perf_counter()
    model.fit(*data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - began, peak


def _report_growth() -> None:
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


def main() -> None:
    _report_growth()  # first, since a child's peak memory starts at its parent's
    for method in ("RK45", "DOP853", "LSODA"):
        low, median, high = np.quantile(
            [integrator_ratio(p, method) for p in catalogue.systems()], [0, 0.5, 1]
        )
        print(f"integrator: {median:.0f} times as fast as solve_ivp's {method} ({low:.0f} to {high:.0f})")
    for rows in (1_000, 100_000):
        ours, theirs = np.median([evaluator_rates(problem, rows) for problem in catalogue.laws()], axis=0)
        print(f"evaluator, {rows:,} rows: {ours:.0f} million points a second, and NumPy {theirs:.0f}")
    print(
        "a fresh process: {:.1f} s to equations; {:.1f} s of imports and {:.1f} s of fit".format(
            *fresh_start()
        )
    )
    for name, (model, data) in _hard_fits().items():
        print(f"n_jobs=2 on {name}: {second_core_ratio(model, data):.2f} times as fast", flush=True)


if __name__ == "__main__":
    serve(_fit_cost) if sys.argv[1:] == ["serve"] else main()
