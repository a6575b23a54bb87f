"""The network's forms for the holes of any system.

It reads up to four variables, and takes them all for states. So a velocity or a hidden state is shown by its smoothed
or fitted path, doses are left out, and a state of a larger system is shown with its most relevant partners.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._data.tables import Table, most_relevant
from skodesr._expressions.tree import Expr, constant, holes_of, substitute, variable, variables_of
from skodesr._model.model import Model
from skodesr._networks.mio.tokens import MAX_STATES
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer

# It takes rescaled runs and some of their states, and returns a list of forms for each of those states.
Proposer = Callable[[Dataset, Sequence[int], np.random.Generator], list[list[Expr]]]


class _View(NamedTuple):
    """One question to the network."""

    shown: list[int]  # These are the variables that it sees.
    wanted: list[int]  # These are the states among them whose rates it proposes.


def proposed(
    propose: Proposer, model: Model, data: Dataset, path: Dataset, budget: Budget, rng: np.random.Generator
) -> list[list[Offer]]:
    """Return the offers for each hole. The `path` holds all the model's states at the points of the `data`."""
    owners = [_first_rate_with(model, k) for k in range(len(model.holes))]
    states = sorted({state for state in owners if state is not None})
    if not states:
        return [[] for _ in owners]

    forms_by_state = dict(_proposed_rates(propose, data, path, states, budget, rng))
    offers = []
    for k, owner in enumerate(owners):
        forms = [] if owner is None else forms_by_state[owner]
        if model.holes[k].equation is None:
            forms = _as_unknown_function(forms, model, k, len(path.variables))
        offers.append([Offer(form, "network", guessed=True) for form in forms])
    return offers


def _first_rate_with(model: Model, hole: int) -> int | None:
    """Return the first state in whose rate a hole stands, if there is one."""
    for state, equation in enumerate(model.equations):
        if state not in model.outputs and hole in holes_of(equation):
            return state
    return None


def _as_unknown_function(forms: list[Expr], model: Model, hole: int, n_variables: int) -> list[Expr]:
    """Return forms of a whole rate as forms of an unknown function in it. Other variables become constants."""
    leaves = [constant()] * n_variables
    for place, argument in enumerate(model.calls(hole)[0].args):
        used = variables_of(argument)
        if len(used) == 1:
            leaves[min(used)] = variable(place)
    return [substitute(form, leaves) for form in forms]


def _proposed_rates(
    propose: Proposer,
    data: Dataset,
    path: Dataset,
    states: list[int],
    budget: Budget,
    rng: np.random.Generator,
) -> Iterator[tuple[int, list[Expr]]]:
    """Yield each of the `states` with the forms that the network proposes for its rate."""
    values = np.hstack([data.measured, path.x[:, data.n_measured :], data.u])
    usable = [k for k in range(values.shape[1]) if k - path.n_states not in data.doses]
    for view in _views(path, usable, states, rng):
        budget.count()
        runs = Dataset.join([(data.t[part], values[part][:, view.shown]) for part in data.parts])
        places = [view.shown.index(state) for state in view.wanted]
        leaves = [variable(k) for k in view.shown]
        for state, forms in zip(view.wanted, propose(runs, places, rng), strict=True):
            yield state, [substitute(form, leaves) for form in forms]


def _views(path: Dataset, usable: list[int], states: list[int], rng: np.random.Generator) -> list[_View]:
    """Return one view of all `usable` variables, or one for each state if those are too many."""
    if len(usable) <= MAX_STATES:
        return [_View(usable, states)]
    views = []
    for state in states:
        others = [k for k in usable if k != state]
        partners = _partners(path, state, others, rng)
        views.append(_View(sorted([state, *partners]), [state]))
    return views


def _partners(path: Dataset, state: int, others: list[int], rng: np.random.Generator) -> list[int]:
    """Return those of the `others` that best explain a state's slopes."""
    rows = np.flatnonzero(path.gaps > 0)
    points = path.variables
    slopes = (points[state, rows] - points[state, rows - 1]) / path.gaps[rows]
    table = Table(points[others][:, rows], slopes, path.gaps[rows] / path.gaps.max())
    return [others[k] for k in most_relevant(table, MAX_STATES - 1, rng)]
