import numpy as np
import pytest

from skodesr._data.tables import Table
from skodesr._expressions.operators import ASIN, COS, SIN
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import add, call, constant, mul, number, power, variable
from skodesr._fitting.regression import fit_equation
from skodesr._search.budget import Budget
from skodesr._search.equations import EquationSearch
from skodesr._search.grammar import has_wave
from skodesr._search.pareto import front
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import forward_selection
from skodesr._search.settings import Settings
from skodesr._search.tables.problems import regression_for
from skodesr._search.tables.products import products
from skodesr._search.tables.snapping import snap
from tests.support import values_of

x, y = variable(0), variable(1)
PRIOR = Prior(np.ones(3), 300, 1.0, ["div", "sqrt", "pow", "exp", "sin", "cos"], Settings(), rates=True)
X = np.random.default_rng(0).uniform(1, 2, (300, 3))


def problem_for(target):
    return regression_for(Table(X.T.copy(), target, np.ones(len(X))))


def test_prices_favour_what_is_short_slow_and_shared():
    term = mul(constant(), x, y)
    assert PRIOR.price(mul(constant(), x)) < PRIOR.price(term) < PRIOR.price(add(term, constant()))
    assert PRIOR.price(term, Context.of(0, [term])) < PRIOR.price(term)
    assert PRIOR.price(call(SIN, mul(constant(2), x))) < PRIOR.price(call(SIN, mul(constant(40), x)))
    assert Prior(np.ones(3), 300, 1.0, ["sqrt"], Settings()).price(power(x, -0.5)) == np.inf


def test_inner_constants_that_agree_with_another_equations_are_cheap():
    def saturation(half, sign=1):
        return mul(constant(), x, power(add(constant(half), mul(number(sign), x)), -1))

    alike, unlike = (PRIOR.price(saturation(1), Context.of(0, [saturation(half)])) for half in (1.02, 5))
    assert alike < unlike - 5
    assert unlike == PRIOR.price(saturation(1), Context(0)) < PRIOR.price(saturation(1, -1), Context(0))


def test_front_keeps_the_close_and_the_smaller():
    assert front("abcde", [9, 12, 10, 5, 5], close=2) == ["a", "b", "d"]


def test_the_beam_finds_a_pair_that_greedy_selection_misses():
    a, b, other = np.linalg.qr(X)[0].T
    columns = np.array([a, b, (a + b + 0.3 * other) / np.sqrt(2.09)])
    problem = problem_for(X[:, 0])._replace(target=a + b)
    subsets = [list(forward_selection(problem, columns, np.ones(3), np.arange(3), w, 2, 1)) for w in (1, 3)]
    assert 2 in subsets[0][-1]
    assert set(subsets[1][-1]) == {0, 1}


@pytest.mark.parametrize(
    "law", ["3.1*x0**2/(x1*sqrt(x2))", "x0*exp(-0.7*x1/x2)/(x0 + x2)", "x0*sin(x1*x2)**2"]
)
def test_product_search_proposes_the_law(law):
    target = values_of(law, X)
    problem = problem_for(target)
    with np.errstate(all="ignore"):
        assert min(fit_equation(problem, form)[1] for form in products(problem, target, PRIOR)) < 1e-12


def test_only_what_the_data_allow_is_snapped():
    search = EquationSearch(problem_for(values_of("x0**2/2 + 1.003*x1", X)), PRIOR, Budget(), Context())
    found = search.fit(
        add(mul(constant(), power(x, constant(1.7))), mul(constant(), y), constant()), "search"
    )
    equation = to_sympy(snap(search, found).equation, ["x0", "x1"])
    assert str(equation.n(6).coeff("x1")) == "1.00300"
    assert str(equation.subs("x1", 0)) == "x0**2/2"


def test_a_budget_ends_nested_work_and_keeps_the_first_reason():
    budget, reached = Budget(), []
    with budget.stoppable():
        with budget.stoppable():
            raise KeyboardInterrupt
        budget.count()
        reached.append(True)
    budget.count()  # outside, finishing work is never cut short
    assert (budget.stop_reason, reached) == ("interrupted", [])


def test_a_high_power_is_no_cheaper_in_two_steps():
    for exponent in (number(2.5), constant(2.5)):
        assert PRIOR.price(power(x, constant(7.5))) < PRIOR.price(power(power(x, 3), exponent))


def test_an_arcsine_is_no_wave():
    x = variable(0)
    forms = [call(ASIN, x), call(SIN, x), call(ASIN, mul(constant(), call(COS, x)))]
    assert list(map(has_wave, forms)) == [False, True, True]
