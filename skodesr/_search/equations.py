"""A best-first search for the equation with the shortest description on one regression."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr, terms_of
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._search.budget import Budget
from skodesr._search.edits import loosen, simplifications, variations
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior, front
from skodesr._search.selection import Selector

_MOST_CONSTANTS = 14
_MARGIN = 15.0  # nats above the best, beyond which a form is neither fitted to the end nor edited


class Found(NamedTuple):
    cost: float
    price: float
    equation: Expr
    source: str


class EquationSearch:
    def __init__(self, problem: Regression, prior: Prior, budget: Budget, context: Context) -> None:
        self.problem, self.prior, self.budget, self.context = problem, prior, budget, context
        self.found: dict[str, Found] = {}
        self.lowest, self.fits = math.inf, 0
        self._attempts: dict[str, int] = {}
        self._edited: set[str] = set()
        self._least_misfit = float(problem.misfit(0.0))

    def offer(self, equation: Expr, source: str = "search", rng: np.random.Generator | None = None) -> None:
        """Fit a form and keep it. With `rng`, its inner constants are not trusted as a start."""
        equation = loosen(tidy(loosen(equation)))
        attempts = self._attempts.get(equation.form, 0)
        nonlinear = equation.n_constants > len(terms_of(equation))
        if attempts >= (2 if nonlinear else 1) or equation.n_constants > _MOST_CONSTANTS:
            return
        self._attempts[equation.form] = attempts + 1
        price = self.prior.price(equation, self.context)
        allowed = self.lowest + _MARGIN - price
        if price == math.inf or allowed < self._least_misfit:
            return
        self.budget.count()
        self.fits += 1
        count, rest = self.problem.count, self.problem.rest
        hopeless = count * math.exp(min(2 * allowed / count, 600)) - rest
        equation, error = fit_equation(self.problem, equation, hopeless=hopeless, rng=rng)
        cost = 0.5 * count * math.log((rest + error) / count) + price
        known = self.found.get(equation.form)
        if cost < (known.cost - 0.01 if known else math.inf):
            self.found[equation.form] = Found(cost, price, equation, known.source if known else source)
            self.lowest = min(self.lowest, cost)

    def explore(self, library: Library, fits: int, patience: int) -> None:
        """Seed from the library, then edit the best forms until `fits` are spent or `patience` edits fail."""
        selector = Selector(self.problem, library)
        self._offer_all(selector.sums(width=24, depth=8, plain=True))
        self._offer_all(selector.sums(width=10, depth=5, plain=False))
        limit, failures = self.fits + fits, 0
        while self.fits < limit and failures < patience:
            waiting = [found for form, found in self.found.items() if form not in self._edited]
            if not waiting:
                return
            # Every other turn goes to a simple form, so that one elaborate family cannot take them all.
            weight = 2.0 * (len(self._edited) % 2)
            equation = min(waiting, key=lambda found: found.cost + weight * found.price).equation
            self._edited.add(equation.form)
            before = self.lowest
            self._offer_all(simplifications(equation, self.prior))
            self._offer_all(selector.neighbours(equation))
            self._offer_all(variations(equation, len(self.problem.points)))
            failures = 0 if self.lowest < before - 0.5 else failures + 1

    def _offer_all(self, equations: Iterable[Expr]) -> None:
        for equation in equations:
            self.offer(equation)

    def ranked(self) -> list[Found]:
        return sorted(self.found.values(), key=lambda found: found.cost)

    def shortlist(self, best: int, simpler: int) -> list[Found]:
        """The `best` forms, then up to `simpler` others, spread along the front of price against cost."""
        ranked = self.ranked()
        listed = front(ranked, [round(found.price) for found in ranked], best)
        others = listed[best:]
        if len(others) > simpler:
            others = [others[k * len(others) // simpler] for k in range(simpler)]
        return listed[:best] + others
