"""The choice of the columns on which a hole is searched."""

from typing import NamedTuple

import numpy as np

from skodesr._data.tables import Table, informative_columns, most_relevant
from skodesr._expressions.tree import variables_of
from skodesr._model.rules import Rule
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock

# The forest that ranks columns is grown on at most so many rows.
_FOREST_ROWS = 2000


class Columns(NamedTuple):
    """Each list holds numbers of a table's columns, in their order."""

    idle: list[int]  # These are constant or repeat another, and no rule requires them.
    usable: list[int]  # A formula may use these.
    searched: list[int]  # These are the most relevant of the usable ones.


def choose_columns(table: Table, rule: Rule, budget: Budget, rng: np.random.Generator) -> Columns:
    """Return the columns that a search uses. Those in a term that the `rule` requires are always among them."""
    required = {column for _, term in rule.required for column in variables_of(term)}
    kept = required.union(informative_columns(table))
    idle = [column for column in range(len(table.x)) if column not in kept]
    usable = sorted(kept - rule.banned_variables)
    most = budget.settings.tables.columns
    if len(usable) <= most:
        return Columns(idle, usable, usable)

    cells = len(usable) * min(len(table.y), _FOREST_ROWS)
    with_forest = budget.allows(2 * Clock.FOREST_PER_CELL * cells)
    optional = [column for column in usable if column not in required]
    count = max(most - len(required), 1)
    chosen = most_relevant(table.with_columns(optional), count, rng, with_forest)
    return Columns(idle, usable, sorted(required.union(optional[k] for k in chosen)))
