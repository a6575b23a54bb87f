"""The row that searches in dimensionless groups. hidden_quantities.py says why that is enough for a complete law."""

from collections.abc import Sequence

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, add, constant, mul, number, substitute, terms_of, variable
from skodesr._search.edits import factorings
from skodesr._search.pareto import size_of
from skodesr._search.plan import Row
from skodesr._search.tables.branches import searched_branch
from skodesr._search.tables.hole import FormSearch
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.shortlist import likely_laws
from skodesr._search.tables.snapping import snap

# The groups are searched only if at least this share of the rows has a value for all of them.
_LEAST_DEFINED = 0.5


def has_groups(search: FormSearch) -> bool:
    dimensions = search.prior.dimensions
    return (
        search.may_edit
        and search.options.fit_constants
        and dimensions is not None
        and bool(dimensions.groups)
    )


def search_groups(search: FormSearch, rows: Sequence[Row]) -> None:
    """Offer the complete forms m × f(π), from a search for f that follows those rows."""
    dimensions = search.prior.dimensions
    assert dimensions is not None and dimensions.groups is not None
    coherent_columns = [mul(number(scale), variable(k)) for k, scale in enumerate(search.units.scales)]
    scale = substitute(dimensions.groups.scale, coherent_columns)
    groups = [substitute(group, coherent_columns) for group in dimensions.groups.groups]

    free_parts = [constant()]
    x, y, weights = search.table
    scale_values, *group_values = values = evaluate([scale, *groups], x)
    is_defined = np.isfinite(values).all(axis=0) & (scale_values != 0)
    if groups and is_defined.mean() >= _LEAST_DEFINED:
        # The weights make an error in y / m count as much as the error in y that it stands for.
        sizes = scale_values[is_defined] / np.abs(scale_values[is_defined]).max()
        table = Table(
            x=np.ascontiguousarray(np.array(group_values)[:, is_defined]),
            y=y[is_defined] / scale_values[is_defined],
            weights=(weights[is_defined] * sizes**2).clip(1e-250),
        )
        branch = searched_branch(search, table, Layouts.of(table.x), rows, are_groups=True)
        free_parts += [formula.equation for formula in likely_laws(branch)]

    for free_part in free_parts:
        found = search.forms.fit(_shortest(scale, substitute(free_part, groups)), "search", margin=np.inf)
        if found is not None:
            snap(search.forms, found)
    search.recount()


def _shortest(scale: Expr, free_part: Expr) -> Expr:
    """Return a short spelling of the product, in which the scale may have cancelled the groups' denominators."""
    whole = mul(scale, free_part)
    spellings = [whole, add(*[mul(scale, term) for term in terms_of(free_part)]), *factorings(whole)]
    return min(spellings, key=lambda spelling: (spelling.n_constants, size_of((spelling,))))
