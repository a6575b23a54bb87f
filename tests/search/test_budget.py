import gc
import os
import sys
from functools import partial

import joblib
import numpy as np
import pytest

from skodesr import MIORegressor
from skodesr._compiled import COMPILING
from skodesr._search.budget import Budget


@pytest.mark.parametrize("options", [{}, {"n_jobs": 2}, {"n_jobs": 2, "max_time": 1e6}])
def test_results_keep_their_order_and_errors_reach_the_caller(options):
    assert Budget(**options).each([partial(pow, 2, k) for k in range(40)]) == [2**k for k in range(40)]
    with pytest.raises(ValueError, match="no number"):
        Budget(**options).each([partial(float, "1"), partial(float, "no number")])


def test_no_more_processes_than_asked_for_whatever_the_backend():
    class Cluster(joblib.parallel.ThreadingBackend):
        def effective_n_jobs(self, n_jobs):
            return 64

    with joblib.parallel_config(Cluster()):
        assert Budget().each([os.getpid] * 9) == [os.getpid()] * 9
        workers = set(Budget(n_jobs=2).each([os.getpid] * 9))
    assert len(workers) <= 2
    assert os.getpid() not in workers


def test_time_ends_only_what_is_stoppable():
    budget, reached = Budget(max_time=1e-9), []
    with budget.stoppable():
        budget.essential(lambda: reached.append(budget.count()))
        budget.count()
        reached.append("too far")
    assert (reached, budget.stop_reason) == ([None], "max_time")


def test_ctrl_c_while_compiling_ends_the_fit():
    with pytest.raises(KeyboardInterrupt), Budget().stoppable():
        raise KeyboardInterrupt(COMPILING)


def test_a_fit_changes_no_setting_of_the_interpreter(monkeypatch):
    changes = []
    for module, name in ((gc, "set_threshold"), (gc, "disable"), (gc, "freeze"), (sys, "setswitchinterval")):
        monkeypatch.setattr(module, name, lambda *_, name=name: changes.append(name))
    t = np.linspace(0, 5, 30)
    MIORegressor(proposals="search", n_jobs=2).fit((t, np.exp(-np.outer(t, [1, 2]))))
    assert changes == []
