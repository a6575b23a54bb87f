"""The search's drivers and the pool, on models that are built here."""

from dataclasses import replace

import numpy as np
import pytest

from skodesr._compiled import numerics
from skodesr._data.dataset import Dataset
from skodesr._data.tables import Table
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import constant, mul, variable
from skodesr._fitting.curves import Rows
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Hole
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer
from skodesr._search.prior import ModelPrior
from skodesr._search.systems.sampling import thinned
from skodesr._search.systems.search import SystemSearch
from skodesr._search.tables.formulas import FormulaSearch
from skodesr._search.tables.holes import ModelSearch
from tests.support import assert_same_terms, observe

NAMES, OPERATORS = ["x0", "x1"], ["div", "exp"]
CHAIN = ["-0.7*x0*x1", "0.7*x0*x1"]
DATA = Dataset.join(observe(CHAIN, [(2, 0.1), (1, 0.3)], end=4, points=40, noise=0.01, additive=True))


@pytest.fixture(autouse=True)
def quiet():
    with numerics():
        yield


def model_of(outputs=NAMES, **settings):
    return Knowledge.read(settings, NAMES, outputs, [Likelihood()] * len(outputs), OPERATORS).model


def searched(model, offers=None, edit=True, budget=None):
    model = model.rescaled([1.0, 1.0], 1.0)
    prior, offers = ModelPrior(model, 160, 1.0, OPERATORS), offers or [[] for _ in model.holes]
    search = SystemSearch(
        replace(model, laws=None), DATA, prior, budget or Budget(), np.random.default_rng(0), offers, edit
    )
    return search.run()


def shown(fillings):
    return [to_sympy(filling, NAMES) for filling in fillings]


def test_the_system_search_fills_every_hole_and_ranks_its_finalists():
    pool = searched(model_of())
    assert_same_terms(shown(pool.best.fit.fillings), CHAIN)
    costs = [candidate.cost for candidate in pool.leaders(5)]
    assert costs == sorted(costs)
    assert len(costs) > 3


def test_without_edits_only_what_was_offered_is_fitted():
    offers = [[Offer(mul(constant(), variable(0)), "network")]] * 2
    pool = searched(model_of(), offers, edit=False)
    assert {f.form for c in pool.candidates.values() for f in c.fit.fillings} <= {"0", "mul(#,x0)"}
    assert pool.best.sources == ("network", "network")


def test_a_pool_that_conserves_ties_constants_and_pays_for_one():
    model = model_of(conserve=["x0 + x1"])
    free = searched(model)
    tied = free.conserving(model.laws, Budget())
    first, second = tied.best.fit.solution.unknowns
    assert first == pytest.approx(-second, rel=1e-12)
    assert tied.best.cost < free.best.cost


def test_a_search_that_is_out_of_time_still_obeys_the_rules():
    pool = searched(model_of(require={"x1": ["+x0"]}), budget=Budget(max_time=1e-9))
    assert shown(pool.best.fit.fillings)[1].coeff("x0") > 0


def test_thinning_keeps_the_ends_the_steps_and_a_rare_state():
    t = np.sort(np.append(np.arange(9000.0), 4001))
    rare = np.where(np.isin(t, [7, 13]), 1.0, np.nan)
    sample = thinned(Dataset.join([(t, np.column_stack([t, rare, np.arange(9001) > 4001]))], n_inputs=1))
    assert len(sample.t) < 3000
    assert {0, 7, 13, 8999} <= set(sample.t)
    assert sample.t[sample.jumps].tolist() == [4001]


def test_the_table_drivers_find_a_whole_formula_and_a_part_of_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (2, 100))
    y = 1.37 * x[0] ** 2 / x[1] + 0.58 * x[1]
    search = FormulaSearch(None, True, True, OPERATORS, 1.0, Budget(), rng)
    formulas, notes, _ = search(Table(x, y, np.ones(100)), Hole("y", tuple(NAMES)), [], True)
    assert_same_terms(shown([formulas[0].equation]), ["1.37*x0**2/x1 + 0.58*x1"], rel=1e-6)
    assert notes == []
    model = model_of(["y"], known="f(x0)/x1 + a*x1", constants=["a"], functions=["f"])
    rows = Rows(x, y[None], np.ones(100), np.full((1, 100), np.nan))
    solution = ModelSearch(model, rows, search, [[]]).run()[0][0].fit.solution
    assert_same_terms(shown(solution.fillings), ["1.37*x0**2"], rel=1e-6)
    assert solution.constants == pytest.approx([0.58])
