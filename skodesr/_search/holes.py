"""The search for what fills one hole, on the regression that stands in for its model."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from skodesr._expressions.tree import ONE, ZERO, Expr, add, constant, mul, variable
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.library import Library, monomials
from skodesr._search.selection import Selector


class Offer(NamedTuple):
    filling: Expr
    source: str
    guessed: bool = False  # whether its inner constants mean nothing yet


class HoleSearch(NamedTuple):
    """It needs nothing of the other holes, so it may run in another process."""

    search: EquationSearch
    offers: list[Offer]
    library: Library | None  # None if no edits are allowed
    share: float  # of the usual work; with none, only plain sums join the offers
    seed: int

    def run(self) -> tuple[list[Found], list[Found]]:
        """The forms to remember, and those that deserve a real fit."""
        search, budget, rng = self.search, self.search.budget, np.random.default_rng(self.seed)
        holes = search.settings.holes
        for filling, source, guessed in self.offers:
            search.offer(filling, source, rng if guessed else None)
        if self.library is not None:
            library = self.library.without(search.rule.banned_variables, search.prior)
            if not self.share:
                library = Library(library.monomials, library.multipliers, [], search.prior)
            selector = Selector(search.problem, library, search.prior, search.context)
            search.offer_all(selector.sums(*holes.plain_sums, plain=True))
        if self.library is not None and self.share:
            search.offer_all(selector.sums(*holes.block_sums, plain=False))
            if search.context.state is None:
                besides = [[], [ONE], [variable(0)]]
            else:  # beside a curve, a state mostly decays, is fed, or grows to a limit
                own = variable(search.context.state)
                besides = [[own], [ONE, own], [own, mul(own, own)]]
            for beside in besides:
                search.offer_all(selector.curves(beside, budget.scaled(holes.curves * self.share)))
            edit = partial(search.edit, selector=selector)
            search.explore(
                edit, budget.scaled(holes.fits * self.share), budget.scaled(holes.patience * self.share)
            )
        if self.library is not None or not search.found:
            search.offer(ZERO)
        least = Found(0.0, 0.0, 0.0, search.rule.completed(ZERO), "search")  # if even that is undefined here
        best, simpler = holes.judged
        return search.shortlist(*holes.remembered), search.shortlist(budget.scaled(best), simpler) or [least]


def flexible(filling: Expr, n_arguments: int, degrees: Sequence[int]) -> Expr:
    """The same values, as a polynomial that can bend toward any smooth function."""
    degree = degrees[min(n_arguments, len(degrees)) - 1]
    return add(filling, *[mul(constant(0.0), body) for body in monomials(n_arguments, degree)])
