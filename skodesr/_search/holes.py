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
    """A filling that is tried before any other."""

    filling: Expr
    source: str
    guessed: bool = False  # Whether the values of its inner constants mean nothing yet.


class Shortlists(NamedTuple):
    """The result of the search for one hole."""

    remembered: list[Found]  # These are offered again in the next round.
    judged: list[Found]  # These deserve a fit of the whole model.


class HoleSearch(NamedTuple):
    """One round of search for one hole. It needs nothing of the other holes, so it may run in another process."""

    search: EquationSearch
    offers: list[Offer]
    library: Library | None  # Without a library, only the offers are fitted.
    # The search does this share of the usual work. At 0, only sums of monomials join the offers.
    share: float
    seed: int

    def run(self) -> Shortlists:
        """Search, and return the forms to remember and those that deserve a real fit."""
        search = self.search
        self._try_offers()
        if self.library is not None:
            self._try_blocks(self.library)
        if self.library is not None or not search.found:
            search.offer(ZERO)

        settings = search.settings.holes
        remembered = search.shortlist(*settings.remembered)
        best, simpler = settings.judged
        judged = search.shortlist(search.budget.scaled(best), simpler)
        if not judged:
            # Even the terms that the rule requires are undefined on this regression.
            required = search.rule.completed(ZERO)
            judged = [Found(cost=0.0, price=0.0, error=0.0, equation=required, source="search")]
        return Shortlists(remembered, judged)

    def _try_offers(self) -> None:
        rng = np.random.default_rng(self.seed)
        for offer in self.offers:
            if offer.guessed:
                self.search.offer(offer.filling, offer.source, rng)
            else:
                self.search.offer(offer.filling, offer.source)

    def _try_blocks(self, library: Library) -> None:
        """Try sums of the library's blocks, and then edit the best forms."""
        search = self.search
        settings = search.settings.holes
        library = library.without(search.rule.banned_variables, search.prior)
        if not self.share:
            library = Library(library.monomials, library.multipliers, atoms=[], prior=search.prior)
        selector = Selector(search.problem, library, search.prior, search.context)
        search.offer_all(selector.sums(*settings.plain_sums, plain=True))
        if not self.share:
            return

        search.offer_all(selector.sums(*settings.block_sums, plain=False))
        n_curves = search.budget.scaled(max(settings.curves * self.share, settings.least_curves))
        for beside in _usual_terms(search.context.state):
            search.offer_all(selector.curves(beside, n_curves))
        edit = partial(search.edit, selector=selector)
        search.explore(edit, fits=self._scaled(settings.fits), patience=self._scaled(settings.patience))

    def _scaled(self, amount: int) -> int:
        return self.search.budget.scaled(amount * self.share)


def _usual_terms(state: int | None) -> list[list[Expr]]:
    """Return the sets of terms that often stand beside a curve: in the rate of a `state`, or else in a function."""
    if state is None:
        return [[], [ONE], [variable(0)]]
    x = variable(state)
    decay = [x]
    supply = [ONE, x]
    limited_growth = [x, mul(x, x)]
    return [decay, supply, limited_growth]


def flexible(filling: Expr, n_arguments: int, degrees: Sequence[int]) -> Expr:
    """Return the filling plus a polynomial that is zero so far, so that it can bend toward any smooth function.

    `degrees` gives the degree for one argument, for two, and so on. The last holds for any greater number.
    """
    degree = degrees[min(n_arguments, len(degrees)) - 1]
    terms = [mul(constant(0.0), body) for body in monomials(n_arguments, degree)]
    return add(filling, *terms)
