"""Checks of the parameters that both estimators take."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skodesr._data.arguments import check_number
from skodesr._expressions.operators import ON_REQUEST

_ALWAYS_ALLOWED = {"+", "-", "*", "add", "sub", "mul"}
_ALIASES = {"/": "div", "inv": "div", "^": "pow", "**": "pow", "arcsin": "asin", "arctan": "atan"}


def check_search_parameters(estimator: Any) -> None:
    """Refuse a value of the parameters that steer and limit the search."""
    proposals = estimator.proposals
    if not isinstance(proposals, str) or proposals not in ("both", "network", "search"):
        raise ValueError(f"proposals must be 'both', 'network' or 'search', not {proposals!r}.")
    check_number("parsimony", estimator.parsimony, 0, above=True)
    check_number("effort", estimator.effort, 0, above=True)
    if estimator.max_time is not None:
        check_number("max_time", estimator.max_time, 0, above=True)
    if estimator.max_size is not None:
        check_number("max_size", estimator.max_size, 1, whole=True)
    n_jobs = estimator.n_jobs
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")


def generator_for(random_state: Any) -> np.random.Generator:
    """Return a new generator for a fit. None gives fresh entropy, so that NumPy's global generator is left alone."""
    if random_state is None:
        return np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        seed = int(random_state.integers(2**31))
    else:
        seed = int(check_random_state(random_state).randint(2**31))
    return np.random.default_rng(seed)


def allowed_operators(operators: Any, usual: Sequence[str]) -> frozenset[str]:
    """Return the names of the operators that an answer may hold. None allows the estimator's `usual` ones."""
    if operators is None:
        return frozenset(usual)
    if isinstance(operators, str) or not isinstance(operators, Iterable):
        raise ValueError(f"operators must be a list of names, such as ['sin', 'div'], not {operators!r}.")
    names = {_ALIASES.get(name, name) for name in map(str, operators)}
    names -= _ALWAYS_ALLOWED
    known = [*usual, *ON_REQUEST]
    unknown = sorted(names.difference(known))
    if unknown:
        raise ValueError(
            f"Unknown operators {unknown}. Choose among {known}; "
            "sums, products and whole powers are always allowed."
        )
    return frozenset(names)


def check_level(level: Any) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
