import os
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest

from skodesr._search.budget import Budget


def wait_for(path):
    deadline = time.monotonic() + 300  # a first worker may have to compile
    while not path.exists():
        assert time.monotonic() < deadline, f"{path.name} never happened"
        time.sleep(0.01)


def process_id(folder):
    (folder / "begun").touch()
    return os.getpid()


def search_until_stopped(folder, budget):
    (folder / "begun").touch()
    deadline = time.monotonic() + 60
    with budget.stoppable():
        while time.monotonic() < deadline:
            budget.count()
        return "never stopped"
    (folder / "stopped").touch()
    return "the best so far"


def die_in_a_worker(folder, parent):
    if process_id(folder) != parent:
        os._exit(1)
    return "done here"


def refuse(folder):
    (folder / "begun").touch()
    raise ValueError("no such form")


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("method", [Budget.each, Budget.in_threads])
def test_results_keep_their_order(method, n_jobs):
    before = sys.getswitchinterval()
    assert method(Budget(n_jobs=n_jobs), [partial(pow, 2, k) for k in range(40)]) == [2**k for k in range(40)]
    assert sys.getswitchinterval() == before


def test_threads_run_side_by_side_with_the_callers_numpy_settings():
    both = threading.Barrier(2, timeout=60)

    def task():
        both.wait()
        return np.geterr()["over"]

    with np.errstate(over="ignore"):
        assert Budget(n_jobs=2).in_threads([task, task]) == ["ignore", "ignore"]


def test_a_worker_begins_before_the_results_are_asked_for(tmp_path):
    with Budget(n_jobs=2).started([partial(process_id, tmp_path)]) as results:
        wait_for(tmp_path / "begun")
        assert results() != [os.getpid()]


def test_one_core_does_nothing_that_is_not_asked_for(tmp_path):
    with Budget().started([partial(process_id, tmp_path)]):
        pass
    assert not (tmp_path / "begun").exists()


def test_a_worker_stops_a_task_that_is_not_needed(tmp_path):
    budget = Budget(n_jobs=2)
    with budget.started([partial(search_until_stopped, tmp_path, budget)]):
        wait_for(tmp_path / "begun")
    wait_for(tmp_path / "stopped")
    assert budget.stop_reason == "converged"


def test_after_ctrl_c_a_worker_gives_what_it_has(tmp_path):
    budget = Budget(n_jobs=2)
    with budget.started([partial(search_until_stopped, tmp_path, budget)]) as results:
        wait_for(tmp_path / "begun")
        with budget.stoppable():
            raise KeyboardInterrupt
        assert results() == ["the best so far"]


def test_a_workers_error_reaches_the_caller(tmp_path):
    with Budget(n_jobs=2).started([partial(refuse, tmp_path)]) as results:
        wait_for(tmp_path / "begun")
        with pytest.raises(ValueError, match="no such form"):
            results()


def test_the_task_of_a_killed_worker_is_done_here_and_the_next_fit_gets_a_new_one(tmp_path):
    with Budget(n_jobs=2).started([partial(die_in_a_worker, tmp_path, os.getpid())]) as results:
        wait_for(tmp_path / "begun")
        assert results() == ["done here"]
    (tmp_path / "begun").unlink()
    test_a_worker_begins_before_the_results_are_asked_for(tmp_path)
