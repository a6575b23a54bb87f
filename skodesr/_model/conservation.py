"""Systems that conserve weighted totals of their states exactly, because their terms cancel one by one.

`laws` is `(totals, states)`, and holds the weights.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, System, add, constant, mul, scaled, split, terms_of

_MOST_CHOICES = 30


class _Term(NamedTuple):
    state: int
    coefficient: Expr
    body: Expr
    place: int  # of its first constant, among all of the system's


def _groups(system: System, laws: Array) -> list[list[_Term]]:
    """The terms that must cancel each other. A state in no total has each term in a group of its own."""
    groups, place = defaultdict(list), 0
    for i, equation in enumerate(system):
        seen: Counter[str] = Counter()
        for term in terms_of(equation):
            coefficient, body = split(term)
            seen[body.form] += 1
            groups[body.form, seen[body.form], laws[:, i].any() or (i,)].append(
                _Term(i, coefficient, body, place)
            )
            place += term.n_constants
    return list(groups.values())


def balanced(system: System, laws: Array) -> System | None:
    """The nearest system that conserves the totals, without the terms that nothing can cancel.

    None if such a term has a fixed coefficient.
    """
    terms: list[list[Expr]] = [[] for _ in system]
    for group in _groups(system, laws):
        weights = laws[:, [term.state for term in group]]
        values = np.array([term.coefficient.value for term in group])
        free = np.array([term.coefficient.n_constants > 0 for term in group])
        size = np.abs(values).max()
        if not np.isfinite(size):
            return None
        values[free] -= np.linalg.lstsq(weights[:, free], weights @ values)[0]
        if np.abs(weights @ values).max() > 1e-9 * size:
            return None
        for term, value, is_free in zip(group, values, free, strict=True):
            if abs(value) > 1e-13 * size:
                terms[term.state].append(
                    scaled(constant(value) if is_free else term.coefficient, group[0].body)
                )
    return tuple(add(*own) for own in terms)


def ties(system: System, laws: Array) -> Array:
    """The directions `(constants, directions)` in which a balanced system's constants keep it balanced."""
    identity = np.eye(sum(equation.n_constants for equation in system))
    directions = [identity[:, :0]]
    for group in _groups(system, laws):
        if free := [term for term in group if term.coefficient.n_constants]:
            places = [term.place for term in free]
            directions.append(identity[:, places] @ null_space(laws[:, [term.state for term in free]]))
        for k in range(group[0].body.n_constants):
            places = [term.place + term.coefficient.n_constants + k for term in group]
            directions.append(identity[:, places].sum(axis=1, keepdims=True))
    return np.hstack(directions)


def completions(system: System, laws: Array, free: Collection[int]) -> Iterator[System]:
    """For each choice of as few of the `free` states as can balance the rest, the system in which they do."""
    involved = [i for i in free if laws[:, i].any()]
    rank = np.linalg.matrix_rank(laws[:, involved]) if involved else 0
    choices = (
        list(c) for c in combinations(involved, rank) if c and np.linalg.matrix_rank(laws[:, c]) == rank
    )
    for chosen in islice(choices, _MOST_CHOICES):
        shares, completed = -np.linalg.pinv(laws[:, chosen]) @ laws, list(system)
        for i, row in zip(chosen, shares, strict=True):
            others = [k for k in np.flatnonzero(np.abs(row) > 1e-12) if k not in chosen]
            completed[i] = add(*[mul(constant(row[k]), term) for k in others for term in terms_of(system[k])])
        yield tuple(completed)
