"""`python -m benchmarks.deadlines`: how long fits with `max_time=2` take on data of every awkward size."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from skodesr import GraphEqRegressor, MIORegressor

_SECONDS = 2.0


def cases() -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    rng = np.random.default_rng(0)

    def run(points: int, states: int) -> tuple[np.ndarray, np.ndarray]:
        t = np.linspace(0, 3, points)
        x = rng.uniform(1, 3, states) * np.cos(np.outer(t**1.5, np.arange(1, states + 1) / 2))
        return t, x + 0.02 * rng.normal(size=x.shape)

    yield "3 runs", MIORegressor(), ([run(100, 2) for _ in range(3)],)
    yield "20,000 runs", MIORegressor(), ([run(10, 2) for _ in range(20_000)],)
    frames = [pd.DataFrame(x, columns=["a", "b"]).assign(t=t) for t, x in (run(10, 2) for _ in range(20_000))]
    yield "20,000 frames", MIORegressor(), (frames,)
    yield "2,000,000 points", MIORegressor(), ([run(2_000_000, 2)],)
    yield "12 states", MIORegressor(), ([run(300, 12) for _ in range(8)],)
    yield "12 states, 2,000 runs", MIORegressor(), ([run(50, 12) for _ in range(2000)],)
    yield "a given system", MIORegressor(known="a*sin(b*x0)", constants=["a", "b"]), ([run(100, 1)] * 5000,)
    for rows, columns, targets in ((1000, 4, 1), (10_000_000, 2, 1), (2000, 10_000, 1), (1000, 8, 20)):
        X = rng.uniform(1, 2, (rows, columns))
        y = np.tanh(np.sin(9 * X[:, :1] * X[:, 1:2]) * np.arange(1, targets + 1))
        yield f"{rows:,} rows, {columns:,} columns, {targets} target(s)", GraphEqRegressor(), (X, y)
    yield "an unknown function", GraphEqRegressor(known="x0*g(x1)", functions=["g"]), (X, y[:, 0])


def main() -> None:
    warnings.simplefilter("ignore")
    for name, model, data in cases():
        for _ in range(2):  # the first fit may load or compile kernels, and torch
            model.set_params(max_time=10 if name == "3 runs" and not _ else _SECONDS, random_state=0)
            began = time.perf_counter()
            model.fit(*data)
        print(f"{name}: {(time.perf_counter() - began) / _SECONDS:.2f} times max_time", flush=True)


if __name__ == "__main__":
    main()
