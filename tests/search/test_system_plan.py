"""The plan of the search for a system, its pool and its settings, on models that are built here."""

from dataclasses import replace

import numpy as np
import pytest

from skodesr._compiled import numerics
from skodesr._data.dataset import Dataset, Scale
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import constant, mul, variable
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Automatic
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer
from skodesr._search.plan import Row
from skodesr._search.settings import Prices, Settings
from skodesr._search.systems.plan import PLAN
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.sampling import thinned
from skodesr._search.systems.search import Request, SystemSearch
from skodesr._search.systems.workspace import LatentWorkspace, Workspace
from tests.support import assert_same_terms, observe

NAMES, OPERATORS = ["x0", "x1"], ["div", "exp"]
CHAIN = ["-0.7*x0*x1", "0.7*x0*x1"]
STARTS = [(2, 0.1), (1, 0.3), (1.5, 0.2)]
DATA = Dataset.join(observe(CHAIN, STARTS, end=4, points=30, noise=0.01, additive=True))


@pytest.fixture(autouse=True)
def quiet():
    with numerics():
        yield


def knowledge_of(**settings):
    return Knowledge.read(settings, NAMES, NAMES, [Automatic()] * 2, OPERATORS)


def searched(knowledge, offers=None, edits=True, budget=None, plan=PLAN, kind=Workspace):
    budget = budget or Budget()
    workspace = kind([knowledge], DATA, Scale(1.0, np.ones(2)), Preferences(1.0, OPERATORS, budget.settings))
    search = SystemSearch(Request(workspace, edits=edits), plan, budget, np.random.default_rng(0))
    search.offers = offers or search.offers
    search.follow(plan.proposals)
    search.follow(plan.comparison)
    return search.ranking


def shown(fillings):
    return [to_sympy(filling, NAMES) for filling in fillings]


def test_the_search_fills_every_hole_and_ranks_its_finalists():
    pool = searched(knowledge_of())
    assert_same_terms(shown(pool.best.fit.fillings), CHAIN)
    true, *others = pool.leaders(5)
    assert len(others) > 2
    for other in others:  # each loses by its fit or by its further constants
        assert other.fit.misfit > true.fit.misfit or len(other.fit.unknowns) > len(true.fit.unknowns)


def test_one_form_has_one_cost_whichever_workspace_proposes_it():
    plain, latent = (searched(knowledge_of(), kind=kind).best for kind in (Workspace, LatentWorkspace))
    assert plain.fit.key == latent.fit.key
    assert plain.cost == pytest.approx(latent.cost, abs=0.1)


def test_without_edits_only_what_was_offered_is_fitted():
    offers = [[Offer(mul(constant(), variable(0)), "network")]] * 2
    pool = searched(knowledge_of(), offers, edits=False)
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
    plan = PLAN._replace(plain_moves=(*PLAN.plain_moves, Row("count", calls.append)))
    searched(knowledge_of(), plan=plan)
    assert calls
    calls.clear()
    without = frozenset({"count", "plain sums", "integral form", "raw data"})
    pool = searched(knowledge_of(), budget=Budget(settings=Settings(without=without)), plan=plan)
    assert not calls
    assert "x0*x1" not in str(shown(pool.best.fit.fillings))


def test_the_rows_that_change_the_leader_are_reported():
    decisive = set()
    searched(knowledge_of(), budget=Budget(settings=Settings(on_decisive=decisive.add)))
    assert "plain sums" in decisive
    assert not decisive & {"integral form", "guesses", "lag"}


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
