"""The network's forms for the holes of any system.

It reads up to four variables, and takes them all for states. So a velocity or a hidden state is shown by its smoothed
or fitted path, doses are left out, and a state of a larger system is shown with its most relevant partners.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._data.tables import Table, most_relevant
from skodesr._expressions.tree import Expr, constant, holes_of, substitute, variable, variables_of
from skodesr._model.model import Model
from skodesr._networks.mio.tokens import MAX_STATES
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer

# From rescaled runs, forms for some of their states.
Proposer = Callable[[Dataset, Sequence[int], np.random.Generator], list[list[Expr]]]


def _partners(path: Dataset, state: int, others: list[int], rng: np.random.Generator) -> list[int]:
    """Those that best explain its slopes."""
    rows, points = np.flatnonzero(path.gaps > 0), path.variables
    slopes = (points[state, rows] - points[state, rows - 1]) / path.gaps[rows]
    table = Table(points[others][:, rows], slopes, path.gaps[rows] / path.gaps.max())
    return [others[k] for k in most_relevant(table, MAX_STATES - 1, rng)]


def _rates(
    propose: Proposer,
    data: Dataset,
    path: Dataset,
    states: list[int],
    budget: Budget,
    rng: np.random.Generator,
) -> Iterator[tuple[int, list[Expr]]]:
    seen = np.hstack([data.measured, path.x[:, data.n_measured :], data.u])
    usable = [k for k in range(seen.shape[1]) if k - path.n_states not in data.doses]
    views = [(usable, states)]
    if len(usable) > MAX_STATES:
        views = [(sorted([i, *_partners(path, i, [k for k in usable if k != i], rng)]), [i]) for i in states]
    for shown, wanted in views:
        budget.count()
        runs = Dataset.join([(data.t[part], seen[part][:, shown]) for part in data.parts])
        for i, forms in zip(wanted, propose(runs, list(map(shown.index, wanted)), rng), strict=True):
            yield i, [substitute(form, list(map(variable, shown))) for form in forms]


def proposed(
    propose: Proposer, model: Model, data: Dataset, path: Dataset, budget: Budget, rng: np.random.Generator
) -> list[list[Offer]]:
    """By hole. The `path` holds all the model's states at the points of the `data`.

    An unknown function gets the forms of the first rate that it stands in, with the other variables as constants.
    """
    rates = [i for i in range(len(model.equations)) if i not in model.outputs]
    owners = [
        next((i for i in rates if k in holes_of(model.equations[i])), None) for k in range(len(model.holes))
    ]
    if not (states := sorted({i for i in owners if i is not None})):
        return [[] for _ in owners]
    forms, offers = dict(_rates(propose, data, path, states, budget, rng)), []
    for k, (hole, owner) in enumerate(zip(model.holes, owners, strict=True)):
        own = [] if owner is None else forms[owner]
        if hole.equation is None:
            leaves = [constant()] * len(path.variables)
            for j, used in enumerate(map(variables_of, model.calls(k)[0].args)):
                if len(used) == 1:
                    leaves[min(used)] = variable(j)
            own = [substitute(form, leaves) for form in own]
        offers.append([Offer(form, "network", guessed=True) for form in own])
    return offers
