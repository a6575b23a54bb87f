"""A plan is a table of named rows, which a search follows from the top.

Each row can be switched off by its name in `Settings.without`, and is reported to `Settings.on_decisive` when it
changes the leader. That is how `benchmarks.ablation` measures what it is worth.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from skodesr._search.budget import Budget
from skodesr._search.pool import losing_overflows


def _always(_: object) -> bool:
    return True


class Row(NamedTuple):
    """A start, a move or a step. Both functions take the search that follows the plan."""

    name: str
    run: Callable[[Any], object]
    wanted: Callable[[Any], bool] = _always  # It must change nothing.
    # An essential row runs even when time is up, since there is no answer without it.
    essential: bool = False


class Search(ABC):
    """The state that the rows of a plan work on."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.settings = budget.settings

    @property
    @abstractmethod
    def leading_form(self) -> object:
        """Any value that changes when another form takes the lead."""

    def follow(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.name not in self.settings.without and row.wanted(self):
                before = self.leading_form
                self._run(row)
                if self.leading_form != before:
                    self.settings.on_decisive(row.name)

    def _run(self, row: Row) -> None:
        if row.essential:
            self.budget.essential(partial(row.run, self))
            return
        with self.budget.stoppable(), losing_overflows():
            self.budget.count()
            row.run(self)
