"""The network's forms reach every kind of system, in its own variables."""

import numpy as np
import pandas as pd
import pytest
import sympy

from skodesr import MIORegressor
from skodesr._expressions.tree import constant, mul, power, variable
from skodesr._search.holes import HoleSearch
from tests.support import observe


class Listening(MIORegressor):
    """Its network proposes, for every state, the product of the seventh powers of all that it is shown."""

    def _proposer(self, operators):
        return lambda runs, states, rng: [
            [mul(constant(), *(power(variable(k), 7) for k in range(runs.n_states)))] for _ in states
        ]


@pytest.fixture
def offered(monkeypatch):
    forms, run = set(), HoleSearch.run

    def recorded(search):
        own = (offer.filling for offer in search.offers if offer.source == "network" and offer.guessed)
        forms.update((search.search.context.state, filling.form) for filling in own)
        return run(search)

    monkeypatch.setattr(HoleSearch, "run", recorded)
    return forms


def product(*numbers):
    return mul(constant(), *(power(variable(k), 7) for k in numbers)).form


def fit(runs, **settings):
    return Listening(standard=None, effort=0.1, random_state=0, **settings).fit(runs)


def test_a_state_of_a_large_system_is_shown_with_its_partners(offered):
    equations = ["x5 - x0", "-0.4*x1", "0.6 - x2", "-0.2*x3", "x1 + x2 - x3 - x4", "-0.7*x5"]
    fit(observe(equations, np.random.default_rng(0).uniform(0.3, 4, (8, 6)), end=3, noise=0.002))
    own = [form for state, form in offered if state == 0]
    assert len(own) == 1
    assert own[0].count("pow") == 4
    assert "x0" in own[0]
    assert "x5" in own[0]


def test_a_hidden_state_is_shown_and_a_dose_is_not(offered):
    t = np.linspace(0, 12, 25)
    conc = np.random.default_rng(0).normal(np.exp(-0.2 * t) - np.exp(-1.5 * t), 0.01)
    run = pd.DataFrame({"t": t, "conc": conc, "dose": 1.0 * (t == 0)})
    fit(run, inputs={"dose": "dose"}, hidden=1, lags={})
    assert offered == {(0, product(0, 1)), (1, product(0, 1))}


def test_an_unknown_function_gets_forms_in_its_own_argument(offered):
    runs = observe(["-x0 + sin(4*x1)", "-0.5*x1"], [[1, 4], [3, 1]], end=5, noise=0.01)
    model = fit(runs, known={"x0": "-x0 + g(x1)", "x1": "-0.5*x1"}, functions=["g"])
    assert {form for _, form in offered} == {product(0)}
    assert model.equations_[0].has(sympy.sin)


@pytest.mark.parametrize(("force", "asked"), [("0.6*x0**3", False), ("3*sin(4*x0)", True)])
def test_the_network_is_asked_only_if_plain_sums_leave_a_pattern(force, asked, offered):
    starts = np.random.default_rng(0).uniform(-2, 2, (4, 2))
    fit(observe(["x1", f"-0.3*x1 - {force}"], starts, end=6, noise=0.02))
    assert bool(offered) == asked
