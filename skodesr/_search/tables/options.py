"""What the user has asked of a search for formulas."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.folds import NO_FOLDS
from skodesr._data.tables import Table
from skodesr._expressions.tree import Expr
from skodesr._model.shapes import Shape
from skodesr._search.budget import Budget
from skodesr._search.tables.layouts import Layouts

# A proposer takes a table of few columns, and the number that each column has in a formula. It yields the network's
# forms in two batches: a few that come quickly, and then more.
Proposer = Callable[[Table, list[int]], Iterator[list[Expr]]]


@dataclass
class TableOptions:
    """The options of a search, which hold for all its holes."""

    propose: Proposer | None  # It is None if the network is not used.
    edit: bool  # It is False if only the network's forms may be fitted.
    fit_constants: bool
    operators: Collection[str]
    parsimony: float
    budget: Budget
    rng: np.random.Generator


class Design(NamedTuple):
    """What is known of a table beyond its values and its model."""

    layouts: Layouts
    shape: Shape | None = None  # It is None if nothing is demanded of any target.
    folds: Array = NO_FOLDS  # These follow the order of the rows in the search.
