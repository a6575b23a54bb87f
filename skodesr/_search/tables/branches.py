"""A search of the same rows in other coordinates, in which a law may be much simpler."""

from collections.abc import Sequence

from skodesr._data.tables import Table
from skodesr._data.units import Unit
from skodesr._expressions.tree import Expr
from skodesr._model.model import Hole
from skodesr._search.plan import Row
from skodesr._search.tables.hole import FormSearch, HoleRequest
from skodesr._search.tables.layouts import Layouts


def searched_branch(
    search: FormSearch,
    table: Table,
    layouts: Layouts,
    rows: Sequence[Row],
    seeds: Sequence[Expr] = (),
    are_groups: bool = False,
) -> FormSearch:
    """Return the search of another `table`, after it has followed those rows of a plan.

    If the columns and the target `are_groups`, they are known to be pure numbers.
    """
    n_columns = len(table.x)
    units = (Unit.pure(),) * (n_columns + 1) if are_groups else ()
    hole = Hole(search.request.hole.name, tuple(f"z{k}" for k in range(n_columns)), units=units)
    branch = FormSearch(HoleRequest(hole, table, seeds, layouts=layouts), search.options)
    if branch.is_searchable:
        branch.follow(rows)
    return branch
