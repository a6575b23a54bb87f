import json

import numpy as np
import pytest
import sympy
from scipy.stats import binomtest

from benchmarks import measures, suites
from benchmarks.problems import Flow, noisy_table, observe, read, truth
from benchmarks.report import wilson

GROWTH = {"name": "g", "rhs": ["x0 - 0.1*x0**2"], "times": [0, 2, 50], "train": [[0.1], [5]], "test": [30]}
LAW = {"name": "l", "formula": "2*x0*sin(x1)", "low": [1, 0], "high": [2, 1]}


@pytest.mark.parametrize(
    ("answer", "runs", "expected"),
    [
        ("1.01*x0 - 0.1*x0**2", 2, (True, True)),
        ("0.97*x0", 1, (True, False)),
        ("0.97*x0", 2, (False, False)),  # the worst run counts
        ("x0**9 + 5", 1, (False, False)),
    ],
)
def test_systems(answer, runs, expected):
    judged = measures.numerical(GROWTH, [read(answer, 1)], runs, 0)
    assert (judged["reconstruction"], judged["generalization"]) == expected


@pytest.mark.parametrize(
    ("answer", "solved", "accurate", "form", "symbolic"),
    [
        ("2.0001*x0*sin(x1)", True, True, True, True),
        ("4*sqrt(x0**2)*sin(x1/2)*cos(x1/2)", False, True, False, True),
        ("2.01*x0*cos(x1 - pi/2)", True, True, True, False),
        ("2*x0*(x1 - x1**3/6.2)", False, True, False, False),
        ("log(-x0)", False, False, False, False),
    ],
)
def test_tables(answer, solved, accurate, form, symbolic):
    equations = [read(answer, 2)]
    judged = measures.numerical(LAW, equations, 0, 0.01)
    assert (judged["solved"], judged["accurate"]) == (solved, accurate)
    assert measures.exact_form(LAW, equations) == form
    assert measures.symbolic_solution(LAW, equations) == symbolic


def test_wilson_matches_scipy():
    assert wilson(7 / 20, 20) == pytest.approx(binomtest(7, 20).proportion_ci(method="wilson"))


def test_data_have_the_noise_and_gaps_asked_for():
    dense = GROWTH | {"times": [0, 2, 4000]}
    [(t, x)] = observe(dense, 1, 0.05, 0.3, seed=1)
    assert (t[0], len(t)) == (0, pytest.approx(2800, abs=100))
    assert (x[:, 0] * (1 + 99 * np.exp(-t)) / 10).std() == pytest.approx(0.05, rel=0.05)
    (_, y), (_, clean) = noisy_table(LAW, 4000, 0.1, 0), noisy_table(LAW, 4000, 0, 0)
    assert (y - clean).std() == pytest.approx(0.1 * clean.std(), rel=0.05)


@pytest.mark.parametrize("name", suites.NAMES)
def test_suites_are_seeded_and_their_truth_passes(name, tmp_path):
    problems = suites.load(name, count=2)
    assert problems == suites.load(name, count=2)
    (tmp_path / "suite.json").write_text(json.dumps(problems))
    assert suites.load(str(tmp_path / "suite.json")) == problems
    for problem in problems if name != "experiments" else ():
        judged = measures.numerical(problem, truth(problem), 8, 0)
        assert all(judged.values()), problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not JSON"),
        (json.dumps([{"name": "a", "rhs": ["x0"]}]), "problem 0: it lacks"),
        (json.dumps([LAW | {"formula": "__import__('os')"}]), "not a known function"),
        (json.dumps([GROWTH | {"test": [1, 2]}]), "must have 1 numbers"),
        (json.dumps([LAW, LAW]), "two problems of one name"),
    ],
)
def test_bad_suites(content, message, tmp_path):
    (tmp_path / "suite.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        suites.load(str(tmp_path / "suite.json"))


def test_a_solution_that_ends_early_is_missing():
    assert np.isnan(Flow([sympy.Symbol("x0") ** 2])([1.0], np.array([0, 2.0]))).all()
