"""A named constant, as the user or a standard model declares it."""

from math import inf
from typing import NamedTuple


class Constant(NamedTuple):
    """A named constant, with its bounds and any first guess."""

    name: str
    low: float = -inf
    guess: float | None = None
    high: float = inf
    # Whether the user says that it differs between runs, or between the groups of a table.
    per_run: bool = False
    # Whether the stated units make it a pure number, so that it takes up no conversion.
    is_pure: bool = False
