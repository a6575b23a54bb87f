"""The loop, the pool and the settings, on models that are built here."""

from dataclasses import replace

import numpy as np
import pytest

from skodesr._compiled import numerics
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import constant, mul, variable
from skodesr._fitting.curves import Curves
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.rows import Rows
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Automatic
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer
from skodesr._search.loop import Row, search
from skodesr._search.settings import Prices, Settings
from skodesr._search.systems import plan as systems
from skodesr._search.systems.attempt import SystemAttempt, Task
from skodesr._search.systems.models import Models
from skodesr._search.systems.sampling import thinned
from skodesr._search.systems.steps import beside_pool
from skodesr._search.tables import plan as tables
from skodesr._search.tables.attempt import TableAttempt
from skodesr._search.tables.formulas import FormulaSearch
from tests.support import assert_same_terms, observe

NAMES, OPERATORS = ["x0", "x1"], ["div", "exp"]
CHAIN = ["-0.7*x0*x1", "0.7*x0*x1"]
DATA = Dataset.join(observe(CHAIN, [(2, 0.1), (1, 0.3)], end=4, points=40, noise=0.01, additive=True))


@pytest.fixture(autouse=True)
def quiet():
    with numerics():
        yield


def knowledge_of(outputs=NAMES, **settings):
    return Knowledge.read(settings, NAMES, outputs, [Automatic()] * len(outputs), OPERATORS)


def searched(knowledge, offers=(), edit=True, budget=None, plan=systems.PLAN):
    budget = budget or Budget()
    models = Models([knowledge], DATA, Scale(1.0, np.ones(2)), 1.0, OPERATORS, budget.settings)
    task = Task(models, None, edit, offers=offers)
    return search(SystemAttempt(task, plan, budget, np.random.default_rng(0))).pool


def shown(fillings):
    return [to_sympy(filling, NAMES) for filling in fillings]


def test_the_system_search_fills_every_hole_and_ranks_its_finalists():
    pool = searched(knowledge_of())
    assert_same_terms(shown(pool.best.fit.fillings), CHAIN)
    true, *others = pool.leaders(5)
    assert len(others) > 2
    for other in others:  # each loses by its fit or by its further constants
        assert other.fit.misfit > true.fit.misfit or len(other.fit.unknowns) > len(true.fit.unknowns)


def test_without_edits_only_what_was_offered_is_fitted():
    offers = [[Offer(mul(constant(), variable(0)), "network")]] * 2
    pool = searched(knowledge_of(), offers, edit=False)
    assert {f.form for c in pool.candidates.values() for f in c.fit.fillings} <= {"0", "mul(#,x0)"}
    assert pool.best.sources == ("network", "network")


def test_a_pool_that_conserves_ties_constants_and_pays_for_one():
    free, tied = searched(knowledge_of()), searched(knowledge_of(conserve=["x0 + x1"]))
    first, second = tied.best.fit.solution.unknowns
    assert first == pytest.approx(-second, rel=1e-12)
    assert tied.best.cost < free.best.cost


def test_a_search_that_is_out_of_time_still_obeys_the_rules():
    pool = searched(knowledge_of(require={"x1": ["+x0"]}), budget=Budget(max_time=1e-9))
    assert shown(pool.best.fit.fillings)[1].coeff("x0") > 0


def test_a_new_move_is_one_row_and_any_row_can_be_switched_off():
    calls = []
    plan = systems.PLAN._replace(moves=(*systems.PLAN.moves, Row("count", calls.append)))
    searched(knowledge_of(), plan=plan)
    assert calls
    calls.clear()
    without = Settings(
        without=frozenset({"count", "plain sums", "integral form", "raw data", "raw polynomials"})
    )
    pool = searched(knowledge_of(), budget=Budget(settings=without), plan=plan)
    assert not calls
    assert "x0*x1" not in str(shown(pool.best.fit.fillings))


def test_a_candidate_keeps_its_effects_beside_a_pool_with_loose_paths():
    runs = [observe([f"-{k}*x0", f"{k}*x0"], [(2, 1)], end=4, points=20)[0] for k in (0.3, 0.5, 0.9)]
    knowledge = knowledge_of(known={"x0": "-k*x0", "x1": "k*x0"}, constants=["k"], per_run=["k"])
    budget, data = Budget(), Dataset.join(runs)
    models = Models([knowledge], data, Scale(1.0, np.ones(2)), 1.0, OPERATORS, budget.settings, False, True)
    attempt = search(SystemAttempt(Task(None, models), systems.PLAN, budget, np.random.default_rng(0)))
    attempt.pool = attempt.renewed(LOOSE, 1)
    entered = beside_pool(attempt, attempt.pool.best)
    assert entered.cost == pytest.approx(attempt.pool.best.cost, abs=1)
    assert entered.fit.population.spreads == pytest.approx([np.log([0.3, 0.5, 0.9]).std()], rel=0.3)


def test_the_numbers_are_passed_in():
    dearer = Settings(prices=replace(Prices(), least_observations=10**6, least_rows=10**6))
    usual, other = (searched(knowledge_of(), budget=Budget(settings=s)).best for s in (Settings(), dearer))
    assert other.cost > usual.cost + 3 * len(usual.fit.unknowns) > usual.cost


def test_thinning_keeps_the_ends_the_steps_and_a_rare_state():
    t = np.sort(np.append(np.arange(9000.0), 4001))
    rare = np.where(np.isin(t, [7, 13]), 1.0, np.nan)
    sample = thinned(Dataset.join([(t, np.column_stack([t, rare, np.arange(9001) > 4001]))], n_inputs=1))
    assert len(sample.t) < 3000
    assert {0, 7, 13, 8999} <= set(sample.t)
    assert sample.t[sample.jumps].tolist() == [4001]


@pytest.mark.parametrize(
    ("settings", "filling", "constants"),
    [
        ({}, "1.37*x0**2/x1 + 0.58*x1", []),
        ({"known": "f(x0)/x1 + a*x1", "constants": ["a"], "functions": ["f"]}, "1.37*x0**2", [0.58]),
    ],
)
def test_the_same_loop_finds_a_whole_formula_and_a_part_of_one(settings, filling, constants):
    rng, knowledge = np.random.default_rng(0), knowledge_of(["y"], **settings)
    x = rng.uniform(1, 3, (2, 100))
    y = 1.37 * x[0] ** 2 / x[1] + 0.58 * x[1]
    rows = Rows(x, y[None], np.ones(100), np.full((1, 100), np.nan), np.full(100, -1))
    formulas = FormulaSearch(None, True, True, OPERATORS, 1.0, Budget(), rng)
    attempt = TableAttempt(knowledge, Curves(knowledge.model.likelihoods, rows), formulas, tables.PLAN, False)
    solution = search(attempt).pool.best.fit.solution
    assert_same_terms(shown(solution.fillings), [filling], rel=1e-6)
    assert solution.constants == pytest.approx(constants)
