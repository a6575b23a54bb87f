"""Evaluate a system's equations at the points that a user passes, and answer in a container like theirs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array, numerics
from skodesr._data.layout import Layout
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import System


def rates_at(x: Any, equations: System, layout: Layout, time_name: str) -> Array:
    """Return the values `(points, equations)` at the user's points `x`, which need no observed columns."""
    names = layout.true_states + layout.driven
    given = layout.points(x, names, "x", time_name)
    points = np.zeros((len(given), len(layout.variables)))
    points[:, np.isin(layout.variables, names)] = given
    with numerics():
        return evaluate(equations, points.T).T


def shaped_like(x: Any, rates: Array, state_names: Sequence[str]) -> Any:
    """Return the `rates` in the kind of container that `x` is."""
    if isinstance(x, pd.DataFrame):
        return pd.DataFrame(rates, x.index, state_names)
    if isinstance(x, Mapping | pd.Series) and all(np.ndim(value) == 0 for value in dict(x).values()):
        if len(rates) == 1:
            return pd.Series(rates[0], state_names)
        # A Series without names holds many points of a lone state.
        return rates[:, 0]
    if isinstance(x, Mapping):
        return pd.DataFrame(rates, columns=state_names)
    if np.ndim(x) == 0:
        return rates.reshape(())
    if np.ndim(x) == 2:
        return rates
    return rates.ravel()
