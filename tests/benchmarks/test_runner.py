import json
import os
from pathlib import Path

import pandas as pd
import pytest
from distributed import LocalCluster

from benchmarks import experiments, fitter, methods, run, sweep
from benchmarks.process import Child, Crashed, Failed

DECAY = {"name": "=decay", "rhs": ["-0.5*x0"], "times": [0, 5, 60], "train": [[1], [3]], "test": [2]}
SLOW = DECAY | {"name": "slow", "rhs": ["-0.05*x0"]}  # below SINDy's threshold
SERVER = """
import os, time
from benchmarks.process import serve

def respond(request):
    print("chatter")
    return {"sleep": lambda: time.sleep(60), "die": lambda: os._exit(7), "exit": exit}.get(request, os.getpid)()

serve(respond)
"""


@pytest.fixture
def harness(tmp_path):
    (tmp_path / "suite.json").write_text(json.dumps([DECAY, SLOW]))

    def call(flags):
        run.main(
            ["--suite", str(tmp_path / "suite.json"), "--out", str(tmp_path), "--jobs", "1", *flags.split()]
        )
        return pd.read_csv(tmp_path / "results.csv")

    return call


def test_a_worker_survives_errors_and_is_replaced_after_a_time_out_or_a_crash(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    child = Child(
        "server", environment={"PYTHONPATH": f"{tmp_path}{os.pathsep}{Path(run.__file__).parents[1]}"}
    )
    first = child.ask("pid")
    with pytest.raises(Failed, match="SystemExit"):
        child.ask("exit")
    assert child.ask("pid") == first
    with pytest.raises(TimeoutError):
        child.ask("sleep", 0.2)
    with pytest.raises(Crashed, match="exit code 7"):
        child.ask("die")
    assert child.ask("pid") != first
    child.close()


def test_a_sweep_reports_and_resumes(harness, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(methods, "find_spec", lambda name: None if name == "pysr" else name)
    flags = "--methods skodesr-search sindy pysr odeformer --runs 1 2 --noise 0.001"
    results = harness(flags)
    assert results.groupby("method")["generalization"].mean().to_dict() == {"sindy": 0.5, "skodesr-search": 1}
    assert set(results["problem"]) == {"'=decay", "slow"}
    printed = capsys.readouterr().out
    assert "100 (34–100)" in printed
    assert "pysr: not run: pysr is not installed: pip install" in printed
    assert "odeformer: not run: no weights" in printed
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "time.png",
        "generalization.png",
        "reconstruction.png",
    }

    log = tmp_path / "results.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:6]) + lines[6][:40])  # as if killed while writing
    resumed = harness(flags)
    assert log.read_text().startswith("".join(lines[:6]))
    assert [json.loads(line)["key"] for line in log.read_text().splitlines()] == results["key"].tolist()
    assert resumed["equations"].equals(results["equations"])


@pytest.mark.parametrize(
    ("error", "status"), [(TimeoutError, "timeout"), (Crashed, "crash"), (Failed, "error")]
)
def test_a_failure_is_recorded_as_such_and_is_a_miss(harness, monkeypatch, capsys, error, status):
    def fail(*_):
        raise error("the cause")

    monkeypatch.setattr(Child, "ask", fail)
    results = harness("--methods sindy --runs 1")
    assert results[["status", "generalization"]].to_numpy().tolist() == [[status, False]] * 2
    assert f"sindy: first {status} on =decay: the cause" in capsys.readouterr().out


def test_hindsight_takes_the_best_or_the_worst_run(monkeypatch):
    ask, fitted = Child.ask, {"seconds": 1, "answers": [["x0"], ["-0.5*x0"], ["0"]]}
    monkeypatch.setattr(
        Child, "ask", lambda self, *a: fitted if "benchmarks.fitter" in self.command else ask(self, *a)
    )
    for which, expected in (("max", True), ("min", False)):
        job = sweep.Job("systems", "s", DECAY, f"odeformer-{which}-hindsight", [], 0, 2, 0, None, 0, 9)
        assert sweep.attempt(job)["generalization"] == expected
    sweep._close_workers()


def test_on_a_dask_cluster(harness, monkeypatch):
    monkeypatch.delattr(Child, "ask")  # so no job can run in this process
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster:
        results = harness(f"--methods sindy --runs 2 --noise 0 --scheduler {cluster.scheduler_address}")
    assert results["generalization"].tolist() == [True, False]


def test_points_are_swept(harness):
    results = harness("--methods sindy --points 5 60 --runs 2 --noise 0")
    assert sorted(results["points"]) == [5, 5, 60, 60]
    assert len(set(results.loc[results["problem"] == "'=decay", "equations"])) == 2


def test_an_experiment_is_forecast():
    job = {
        "task": "experiments",
        "problem": experiments.written()[3],
        "options": [{}],
        "runs": 4,
        "noise": 0.02,
    }
    misses = [
        fitter.fit(job | {"method": name, "seed": 0})["miss"] for name in ("skodesr-both", "skodesr-alike")
    ]
    assert misses[0] < misses[1]


def test_a_missing_extra_is_named_at_once(harness, monkeypatch, capsys):
    monkeypatch.setattr(methods, "find_spec", lambda name: None)
    with pytest.raises(SystemExit):
        harness("")
    assert "[benchmarks]" in capsys.readouterr().err
