"""Systems that conserve weighted totals of their states exactly, because their terms cancel one by one.

`laws` holds the weights, as `(totals, states)`. Take all terms that have the same body, and let c hold their
coefficients by state. They cancel in every total if `laws @ c` is 0.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, System, add, constant, mul, scaled, split, terms_of

# `completions` tries at most so many choices of the states that balance the rest.
_MOST_CHOICES = 30
# Terms cancel if their weighted sum is below this fraction of their largest coefficient.
_CANCELLED = 1e-9
# A term is dropped if balancing leaves its coefficient below this fraction of the largest one.
_VANISHED = 1e-13


class _Term(NamedTuple):
    """One term of the rate of a state."""

    state: int
    coefficient: Expr
    body: Expr
    # The index of the term's first constant among all of the system's.
    first_constant: int

    @property
    def is_free(self) -> bool:
        """Whether the coefficient is fitted, and is no fixed number."""
        return self.coefficient.n_constants > 0


def _cancelling_groups(system: System, laws: Array) -> list[list[_Term]]:
    """Return the groups of terms that must cancel each other.

    A rate may hold one form twice, with different constants inside. Its second copy then belongs with the second
    copies of the other rates. A state that stands in no total has each of its terms in a group of its own.
    """
    groups = defaultdict(list)
    first_constant = 0
    for state, rate in enumerate(system):
        lone_state = None if laws[:, state].any() else state
        copies: Counter[str] = Counter()
        for term in terms_of(rate):
            coefficient, body = split(term)
            copies[body.form] += 1
            key = (body.form, copies[body.form], lone_state)
            groups[key].append(_Term(state, coefficient, body, first_constant))
            first_constant += term.n_constants
    return list(groups.values())


def balanced(system: System, laws: Array) -> System | None:
    """Return the nearest system that conserves the totals. It lacks the terms that nothing can cancel.

    The result is None if such a term has a fixed coefficient.
    """
    terms_by_state: list[list[Expr]] = [[] for _ in system]
    for group in _cancelling_groups(system, laws):
        given = np.array([term.coefficient.value for term in group])
        size = np.abs(given).max()
        if not np.isfinite(size):
            return None
        values = _cancelling_coefficients(group, given, laws, size)
        if values is None:
            return None

        # Terms can cancel only if the constants inside their bodies are equal, so all take the first one's.
        body = group[0].body
        for term, value in zip(group, values, strict=True):
            if abs(value) > _VANISHED * size:
                coefficient = constant(value) if term.is_free else term.coefficient
                terms_by_state[term.state].append(scaled(coefficient, body))
    return tuple(add(*terms) for terms in terms_by_state)


def _cancelling_coefficients(group: list[_Term], given: Array, laws: Array, size: float) -> Array | None:
    """Return the coefficients nearest to the `given` ones at which a group cancels, or None if there are none."""
    weights = laws[:, [term.state for term in group]]
    is_free = np.array([term.is_free for term in group])
    correction, *_ = np.linalg.lstsq(weights[:, is_free], weights @ given)
    values = given.copy()
    values[is_free] -= correction
    if np.abs(weights @ values).max() > _CANCELLED * size:
        return None
    return values


def ties(system: System, laws: Array) -> Array:
    """Return the directions `(constants, directions)` in which a balanced system's constants keep it balanced."""
    n_constants = sum(rate.n_constants for rate in system)
    identity = np.eye(n_constants)
    directions = [identity[:, :0]]
    for group in _cancelling_groups(system, laws):
        # The free coefficients may move in the null space of their states' weights.
        free = [term for term in group if term.is_free]
        if free:
            places = [term.first_constant for term in free]
            weights = laws[:, [term.state for term in free]]
            directions.append(identity[:, places] @ null_space(weights))

        # A constant inside the body must move in all terms of the group at once.
        for k in range(group[0].body.n_constants):
            places = [term.first_constant + term.coefficient.n_constants + k for term in group]
            directions.append(identity[:, places].sum(axis=1, keepdims=True))
    return np.hstack(directions)


def completions(system: System, laws: Array, free: Collection[int]) -> Iterator[System]:
    """Yield the systems in which the rates of some `free` states are replaced by those that balance all the others."""
    for chosen in islice(_balancing_states(laws, free), _MOST_CHOICES):
        # Row j expresses the rate of the j-th chosen state as a weighted sum of the other states' rates.
        weights = -np.linalg.pinv(laws[:, chosen]) @ laws
        completed = list(system)
        for state, row in zip(chosen, weights, strict=True):
            others = [k for k in np.flatnonzero(np.abs(row) > 1e-12) if k not in chosen]
            terms = []
            for k in others:
                terms += [mul(constant(row[k]), term) for term in terms_of(system[k])]
            completed[state] = add(*terms)
        yield tuple(completed)


def _balancing_states(laws: Array, free: Collection[int]) -> Iterator[list[int]]:
    """Yield each choice of as few of the `free` states as can balance the rest."""
    involved = [i for i in free if laws[:, i].any()]
    if not involved:
        return
    rank = np.linalg.matrix_rank(laws[:, involved])
    for chosen in combinations(involved, rank):
        if chosen and np.linalg.matrix_rank(laws[:, chosen]) == rank:
            yield list(chosen)
