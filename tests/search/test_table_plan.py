"""The plan of the search for a table's model, on models that are built here."""

import numpy as np
import pytest
from scipy.optimize import brentq

from skodesr import GraphEqRegressor
from skodesr._compiled import numerics
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import add, constant, mul, number, power, variable
from skodesr._fitting.curves import Curves
from skodesr._fitting.rows import Rows
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Automatic
from skodesr._model.model import Solution
from skodesr._search.budget import Budget
from skodesr._search.cost import Weighing, cost
from skodesr._search.plan import Row
from skodesr._search.settings import Settings
from skodesr._search.tables import filling, plan
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.noise import NoiseModels
from skodesr._search.tables.options import Design, TableOptions
from skodesr._search.tables.search import TableSearch
from tests.support import assert_same_terms

NAMES, OPERATORS = ["x0", "x1"], ["div", "exp"]
X = np.random.default_rng(0).uniform(1, 3, (2, 300))
NOISE = np.random.default_rng(1).standard_normal(300)
LAW = 1.37 * X[0] ** 2 / X[1] + 0.58 * X[1]
NO_LAW = np.maximum(X[0], X[1]) * np.arctan(5 * (X[0] - X[1])) + np.sin(2 * X[0] * X[1]) + 0.01 * NOISE


def searched(y, rows=plan.WHOLE_MODEL, budget=None, **knowledge):
    knowledge = Knowledge.read(knowledge, NAMES, ["y"], [Automatic()], OPERATORS)
    table = Rows(X, y[None], np.ones(300), np.full((1, 300), np.nan), np.full(300, -1))
    options = TableOptions(None, True, True, OPERATORS, 1.0, budget or Budget(), np.random.default_rng(0))
    with numerics():
        design = Design(Layouts.of(X), None, np.zeros((0, 0)))
        search = TableSearch(knowledge, Curves(knowledge.model.likelihoods, table), design, options, False)
        search.follow(rows)
    return search


@pytest.mark.parametrize(
    ("knowledge", "filling", "constants"),
    [
        ({}, "1.37*x0**2/x1 + 0.58*x1", []),
        ({"known": "f(x0)/x1 + a*x1", "constants": ["a"], "functions": ["f"]}, "1.37*x0**2", [0.58]),
    ],
)
def test_the_same_plan_finds_a_whole_formula_and_a_part_of_one(knowledge, filling, constants):
    solution = searched(LAW, **knowledge).ranking.listed[0].fit.solution
    assert_same_terms([to_sympy(found, NAMES) for found in solution.fillings], [filling], rel=1e-6)
    assert solution.constants == pytest.approx(constants)


def test_no_two_rules_share_a_name():
    rows = [*plan.WHOLE_MODEL, *plan.ONE_HOLE.proposing, *plan.ONE_HOLE.finishing, *plan.WIDER_LINES]
    names = [rule.name for rule in (*rows, *searched(LAW, rows=()).pricing.refusals)]
    assert len(set(names)) == len(names)


def test_a_row_of_one_hole_is_reported_and_can_be_switched_off():
    def decisive_rows(without):
        reported = set()
        settings = Settings(without=frozenset(without), on_decisive=reported.add)
        searched(X[0] ** 2 / X[1] * (1 + 0.001 * NOISE), budget=Budget(settings=settings))
        return reported

    assert "products" in decisive_rows([])
    assert "products" not in decisive_rows(["products"])


def test_a_new_way_to_find_forms_is_one_row():
    def offer_the_law(search):
        x0, x1 = variable(0), variable(1)
        search.forms.offer(add(mul(power(x0, 2), power(x1, -1)), x1))

    one_hole = plan.ONE_HOLE._replace(proposing=[Row("the law", offer_the_law)])
    search = searched(LAW, rows=[Row("fill", lambda search: filling.fill_holes(search, one_hole))])
    assert_same_terms([to_sympy(search.pool.best.fit.fillings[0], NAMES)], ["1.37*x0**2/x1 + 0.58*x1"])


def test_every_listed_cost_is_that_of_its_fit_to_all_rows():
    search = searched(
        LAW + 0.05 * np.random.default_rng(2).standard_normal(300), guesses=["a*x0**2/x1"], constants=["a"]
    )
    assert len(search.ranking.listed) > 5

    def excess(share, candidate):
        with numerics():
            return cost(candidate.problem, candidate.fit, search.pricing, Weighing(share)) - candidate.cost

    share = brentq(excess, 0.9, 1.001, args=(search.ranking.listed[0],))
    for candidate in search.ranking.listed:
        assert candidate.problem.rows is search.problem.rows
        assert excess(share, candidate) == pytest.approx(0, abs=1e-6)


def test_without_a_law_a_guess_is_scored_by_held_out_error_like_all_others():
    search = searched(NO_LAW, budget=Budget(effort=0.2), guesses=["a*x0 + b"], constants=["a", "b"])
    assert search.ranking.by_held_out_error
    criterion = search.proposals[0].criterion
    for candidate in search.ranking.listed:
        with numerics():
            assert candidate.cost == criterion.cost(candidate.fit.written_out[0])


def test_a_law_beside_a_target_without_one_stays_a_law():
    model = GraphEqRegressor(proposals="search", operators=OPERATORS, effort=0.2, random_state=0)
    model.fit(X.T, np.column_stack([NO_LAW, LAW + 0.01 * NOISE]))
    assert_same_terms(model.equations_[1:], ["1.37*x0**2/x1 + 0.58*x1"], rel=0.01)


def test_a_form_gets_the_noise_that_suits_it_whatever_suited_those_before():
    y = 1.37 * X[0] ** 6 * np.exp(0.1 * NOISE)
    search = searched(y, rows=())
    noise_models = NoiseModels(search, search.problem, Weighing(), leader=None)

    def noise_of(filling):
        start = search.problem.start(search.model, Solution((filling,)))
        return noise_models.best_fit(start).problem.likelihoods[0].name

    with numerics():
        # These lines turn negative, which no mean under relative noise may.
        lines = [
            add(mul(constant(200.0), variable(0)), number(offset)) for offset in (-500, -600, -700, -800)
        ]
        assert {noise_of(line) for line in lines} == {"auto"}
        assert noise_of(mul(constant(), power(variable(0), 6))) == "relative"
