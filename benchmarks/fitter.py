"""The worker process that fits. Peers install alarms and patch libraries, so each package gets its own."""

import json
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from sklearn.base import clone

from benchmarks import catalogue, contests, measured
from benchmarks.experiments import Study, written
from benchmarks.measures import size
from benchmarks.methods import METHODS
from benchmarks.problems import Problem, is_system, noisy_table, observe
from benchmarks.process import serve
from benchmarks.report import MEASURED


def fit(job: dict[str, Any]) -> dict[str, Any]:
    problem, seed, method = job["problem"], job["seed"], METHODS[job["task"]][job["method"]]
    model = clone(method.build(*job["options"]))
    model.set_params(**{key: seed for key in model.get_params() if key.endswith("random_state")})
    if job["task"] == "contests":
        return contests.judged(model, problem, seed)
    if job["task"] in MEASURED:
        return measured.judged(model, problem)
    data: tuple[Any, ...]
    if job["task"] == "experiments":
        study = Study(problem, job["runs"], job["noise"], seed)
        data = (study.training,)
        model.set_params(inputs=["u"] * ("input" in problem))
    elif is_system(problem):
        data = (observe(problem, job["runs"], job["noise"], job["drop"], seed),)
    else:
        data = noisy_table(problem, job["rows"], job["noise"], seed)
    began = time.perf_counter()
    model.fit(*data)
    seconds = time.perf_counter() - began
    if job["task"] == "experiments":  # only the fitted model can forecast, so it is judged here
        miss, equations = study.miss(model), list(map(str, model.equations_))
        judged = {"forecast": miss < problem.get("tolerance", 0.1), "miss": miss, "equations": equations}
        return {"seconds": seconds, "size": size(model.equations_)} | judged
    answers = model.per_run_ if method.hindsight else [model.equations_]
    return {"seconds": seconds, "answers": [list(map(str, answer)) for answer in answers]}


@cache
def warm_up(text: str) -> None:
    """Pay for imports and compilation on an example, outside every measured time."""
    task, method, options = json.loads(text)
    suites: dict[str, Callable[[], list[Problem]]] = {
        "systems": catalogue.systems,
        "tables": catalogue.laws,
        "experiments": written,
        "contests": lambda: [contests.example()],
    }
    problem = measured.example(task) if task in MEASURED else suites[task]()[0]
    settings = {"runs": 1, "rows": 100, "noise": 0.01, "drop": 0, "seed": 0}
    fit({"task": task, "method": method, "options": options, "problem": problem, **settings})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(lambda request: warm_up(json.dumps(request)) if isinstance(request, list) else fit(request))
