"""`python -m benchmarks.given_measured`: given models with `observe`, `censored` or a lag, against SciPy.

Both begin from constants that are off by a factor of 1.5. SciPy's solver has the loosest tolerance at which it finds
our optimum. Our time includes the standard errors and the verdict.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, minimize
from scipy.stats import norm

from benchmarks.problems import Array
from skodesr import MIORegressor

_HOURS = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 9, 12, 18, 24])
_DAYS = 7.0 * np.arange(21)
_STUDIES = (4, 24)  # runs, whose doses or seeds range from 1 to 8


def _solved(
    rates: Callable[..., Any], start: list[float], t: Array, rtol: float, begin: float = 0.0
) -> Array:
    """At rest until it begins."""
    path = np.zeros((len(start), len(t)))
    later = t >= begin
    found = solve_ivp(rates, (begin, t[-1]), start, "LSODA", t[later], rtol=rtol, atol=1e-3 * rtol)
    path[:, later] = found.y if found.success else 1e6
    return path


def _cases(size: float, b: float, g: float, rho: float, *, rtol: float) -> Array:
    def rates(_: float, x: Array) -> list[float]:
        return [-b * x[0] * x[1], b * x[0] * x[1] - g * x[1]]

    return -rho * np.diff(_solved(rates, [1, size / 1000], _DAYS, rtol)[0], prepend=np.nan)


def _conc(size: float, ka: float, Vm: float, Km: float, V: float, lag: float = 0.0, *, rtol: float) -> Array:
    def rates(_: float, x: Array) -> list[float]:
        return [-ka * x[0], ka * x[0] / V - Vm * x[1] / (Km + x[1])]

    return np.asarray(_solved(rates, [25 * size, 0], _HOURS, rtol, lag)[1])


class Case(NamedTuple):
    values: Callable[..., Array]  # of a run's size and the constants
    truth: dict[str, float]
    t: Array
    inputs: Callable[[float], dict[str, Any]]
    sigma: float
    settings: dict[str, Any]
    limit: float = -np.inf


_DRUG = {"ka": 1.5, "Vm": 2.0, "Km": 4.0, "V": 10.0}
_ORAL = {
    "known": {"gut": "dose - ka*gut", "y": "ka*gut/V - Vm*y/(Km + y)"},
    "hidden": ["gut"],
    "starts": {"gut": 0, "y": 0},
    "inputs": {"dose": "dose"},
}
_OUTBREAK = {
    "known": {"S": "-b*S*I", "I": "b*S*I - g*I"},
    "hidden": ["S", "I"],
    "starts": {"S": 1, "I": "seed"},
    "inputs": ["seed"],
    "observe": {"y": "-rho*increase(S)"},
}


def _dose(size: float) -> dict[str, Any]:
    return {"dose": 25.0 * size * (_HOURS == 0)}


CASES = {
    "observe": Case(
        _cases, {"b": 0.3, "g": 0.15, "rho": 4000}, _DAYS, lambda s: {"seed": s / 1000}, 15, _OUTBREAK
    ),
    "censored": Case(_conc, _DRUG, _HOURS, _dose, 0.2, _ORAL | {"censored": 0.8}, 0.8),
    "lag": Case(_conc, _DRUG | {"lag": 0.6}, _HOURS, _dose, 0.2, _ORAL | {"lags": {"dose": "lag"}}),
}


def _sizes(n_runs: int) -> Array:
    return np.geomspace(1, 8, n_runs)


def _scores(case: Case, y: Array, rtol: float, logs: Array) -> Array:
    means = np.concatenate(
        [case.values(size, *np.exp(logs), rtol=rtol) for size in _sizes(len(y) // len(case.t))]
    )
    return np.nan_to_num((np.maximum(y, case.limit) - means) / case.sigma)


def _misfit(case: Case, y: Array, rtol: float, logs: Array) -> float:
    z = _scores(case, y, rtol, logs)
    return float(np.where(y <= case.limit, -norm.logcdf(z), z**2 / 2).sum())


def _scipy_fit(case: Case, y: Array, rtol: float, first: Array) -> Array:
    step = np.sqrt(rtol)
    if case.limit == -np.inf:
        return np.asarray(least_squares(partial(_scores, case, y, rtol), first, diff_step=step).x)
    return np.asarray(
        minimize(partial(_misfit, case, y, rtol), first, method="L-BFGS-B", options={"eps": step}).x
    )


def _fastest(call: Callable[[], Any]) -> tuple[float, Any]:
    seconds = []
    for _ in range(3):
        began, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def compare(case: Case, n_runs: int) -> tuple[float, float, float]:
    """SciPy's time over ours, and the misfit of each."""
    rng, sizes = np.random.default_rng(0), _sizes(n_runs)
    values = [rng.normal(case.values(size, *case.truth.values(), rtol=1e-10), case.sigma) for size in sizes]
    runs = [
        pd.DataFrame({"t": case.t, "y": y, **case.inputs(size)})
        for size, y in zip(sizes, values, strict=True)
    ]
    first = {name: value * 1.5 ** (-1) ** k for k, (name, value) in enumerate(case.truth.items())}
    constants = {name: (0, value, None) for name, value in first.items()}
    model = MIORegressor(**case.settings, constants=constants, sigma=case.sigma, random_state=0)
    seconds, y = _fastest(partial(model.fit, runs))[0], np.concatenate(values)
    ours = _misfit(case, y, 1e-10, np.log(model.estimate(*first)["value"].to_numpy()))
    for rtol in (1e-4, 1e-6, 1e-8):
        other_seconds, logs = _fastest(partial(_scipy_fit, case, y, rtol, np.log(list(first.values()))))
        if (theirs := _misfit(case, y, 1e-10, logs)) < ours + 0.05:
            break
    return other_seconds / seconds, ours, theirs


def main() -> None:
    for (name, case), n_runs in product(CASES.items(), _STUDIES):
        ratio, ours, theirs = compare(case, n_runs)
        print(
            f"{name}, {n_runs} runs: {ratio:.1f} times as fast; misfit {ours:.2f} against {theirs:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
