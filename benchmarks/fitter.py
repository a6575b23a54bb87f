"""The worker process that fits one method. Peers install alarms and patch libraries, so each gets its own."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from sklearn.base import clone

from benchmarks import catalogue
from benchmarks.methods import METHODS
from benchmarks.problems import is_system, noisy_table, observe
from benchmarks.process import serve


def prepare() -> Callable[[dict[str, Any]], dict[str, Any]]:
    task, name, options = json.loads(sys.argv[1])
    method = METHODS[task][name]
    warnings.simplefilter("ignore")

    def fit(job: dict[str, Any]) -> dict[str, Any]:
        problem, seed, model = job["problem"], job["seed"], clone(method.build(*options))
        model.set_params(**{key: seed for key in model.get_params() if key.endswith("random_state")})
        data: tuple[Any, ...]
        if is_system(problem):
            data = (observe(problem, job["runs"], job["noise"], job["drop"], seed),)
        else:
            data = noisy_table(problem, job["rows"], job["noise"], seed)
        began = time.perf_counter()
        model.fit(*data)
        seconds = time.perf_counter() - began
        answers = model.per_run_ if method.hindsight else [model.equations_]
        return {"seconds": seconds, "answers": [list(map(str, answer)) for answer in answers]}

    # Imports and compilation are paid here, outside every time and time limit.
    example = (catalogue.systems() if task == "systems" else catalogue.laws())[0]
    fit({"problem": example, "runs": 1, "rows": 100, "noise": 0.01, "drop": 0, "seed": 0})
    return fit


if __name__ == "__main__":
    serve(prepare)
