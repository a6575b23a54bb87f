"""Runs jobs in worker processes, and appends each result to a file from which a sweep resumes."""

import contextlib
import hashlib
import json
import os
import threading
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from tqdm import tqdm

from benchmarks.contests import quoted_scores
from benchmarks.methods import METHODS
from benchmarks.problems import Problem, width
from benchmarks.process import Child, Crashed, Failed
from benchmarks.report import RATES

Row = dict[str, Any]
_JUDGING_SECONDS = {"numerical": 120, "form": 5, "symbolic": 10}
_WARM_UP_SECONDS = 900  # Julia compiles for minutes
_workers: dict[tuple[int, str], Child] = {}  # a fitter and a judge for each thread


class Job(NamedTuple):
    task: str
    suite: str
    problem: Problem
    method: str
    options: list[Any]
    noise: float
    runs: int | None
    drop: float | None
    rows: int | None
    seed: int
    time_limit: float

    @property
    def key(self) -> str:
        """Equal only for jobs whose results may stand for each other."""
        return hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()[:20]


def _worker(module: str, *arguments: str) -> Child:
    place, wanted = (threading.get_ident(), module), Child(module, *arguments)
    if place in _workers and _workers[place].command != wanted.command:
        _workers.pop(place).close()
    return _workers.setdefault(place, wanted)


def _close_workers() -> None:
    while _workers:
        _workers.popitem()[1].close()


def attempt(job: Job) -> Row:
    """Fit and judge. A time-out, a crash and an error are misses, and `status` says which."""
    settings = {key: value for key, value in job._asdict().items() if key not in ("options", "time_limit")}
    row = {"key": job.key, **settings, "problem": job.problem["name"], "width": width(job.problem)}
    row |= {"points": job.problem.get("points", 0), "status": "ok", **dict.fromkeys(RATES[job.task], False)}
    if job.task == "contests":
        row |= {"r2": 0.0, "quoted": quoted_scores(job.problem)}
    try:
        fitter = _worker("benchmarks.fitter", METHODS[job.task][job.method].package or "skodesr")
        fitter.ask([job.task, job.method, job.options], _WARM_UP_SECONDS)
        fitted = fitter.ask(job._asdict(), job.time_limit)
    except TimeoutError as error:
        return row | {"status": "timeout", "detail": str(error), "seconds": job.time_limit}
    except (Crashed, Failed) as error:
        return row | {"status": "crash" if isinstance(error, Crashed) else "error", "detail": str(error)}
    if "answers" not in fitted:
        return row | fitted
    judged = [row | _judged(job, answer) for answer in fitted["answers"]]
    pick = METHODS[job.task][job.method].hindsight or max
    chosen = pick(judged, key=lambda one: [one[rate] for rate in RATES[job.task]])
    return chosen | {"seconds": fitted["seconds"]}


def _judged(job: Job, answer: list[str]) -> Row:
    row: Row = {"equations": answer}
    for measure, seconds in _JUDGING_SECONDS.items():
        try:
            row |= _worker("benchmarks.judge").ask(
                job._asdict() | {"answer": answer, "measure": measure}, seconds
            )
        except (TimeoutError, Crashed, Failed) as error:
            row["detail"] = f"judging {measure}: {error}"
    return row


def stored(path: Path) -> dict[str, Row]:
    """The results so far, by key. A last line that an interruption cut short is removed."""
    if not path.exists():
        return {}
    content = path.read_bytes()
    whole = content[: content.rfind(b"\n") + 1]
    try:
        rows = {row["key"]: row for row in map(json.loads, whole.splitlines())}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file of results. Choose another folder with --out.") from error
    os.truncate(path, len(whole))
    return rows


def _attempts(jobs: list[Job], n_jobs: int, scheduler: str | None) -> Generator[Row, None, None]:
    """Results as they come. Threads are enough, because they only wait for worker processes."""
    with contextlib.ExitStack() as stack:
        if scheduler is None:
            stack.callback(_close_workers)
            parallel = Parallel(n_jobs, "threading", return_as="generator_unordered", batch_size=1)
            yield from parallel(map(delayed(attempt), jobs))
            return
        # Not through joblib, which runs everything here if the cluster has one thread just then.
        from distributed import Client, as_completed

        client = stack.enter_context(Client(scheduler))
        stack.callback(client.run, _close_workers)
        futures = [client.submit(partial(attempt, job), key=f"attempt-{job.key}") for job in jobs]
        yield from (future.result() for future in as_completed(futures))


def sweep(jobs: list[Job], path: Path, n_jobs: int = 1, scheduler: str | None = None) -> list[Row]:
    """The result of every job. Only those that `path` lacks are run."""
    rows, unique = stored(path), {job.key: job for job in jobs}
    waiting = [job for key, job in unique.items() if key not in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(_attempts(waiting, n_jobs, scheduler)) as results, path.open("a") as file:
        for row in tqdm(results, total=len(unique), initial=len(unique) - len(waiting), unit="fit"):
            print(json.dumps(row), file=file, flush=True)
            rows[row["key"]] = row
    return [{"points": 0} | rows[key] for key in unique]
