"""A best-first search for the equation with the shortest description on one regression."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr, has_inner_constants
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._search.budget import Budget
from skodesr._search.edits import loosen, simplifications, variations
from skodesr._search.evidence import evidence, worst_within
from skodesr._search.prior import Context, Prior, front
from skodesr._search.selection import Selector


class Found(NamedTuple):
    cost: float
    price: float
    error: float
    equation: Expr
    source: str


class EquationSearch:
    def __init__(self, problem: Regression, prior: Prior, budget: Budget, context: Context) -> None:
        self.problem, self.prior, self.budget, self.context = problem, prior, budget, context
        self.found: dict[str, Found] = {}
        self.rule, self.settings = context.rule, prior.settings
        self.lowest, self.fits = math.inf, 0
        self.most_constants = math.inf
        # A further price, for what a form does between the points.
        self.probe: Callable[[Expr], float] | None = None
        self._attempts: dict[str, int] = {}
        self._edited: set[str] = set()

    def offer(self, equation: Expr, source: str = "search", rng: np.random.Generator | None = None) -> None:
        """Fit a form with a free coefficient on each term, unless that has been done, and keep it.

        With `rng`, its inner constants are not trusted as a start.
        """
        if (tidied := tidy(equation := loosen(equation))) is not equation:
            equation = loosen(tidied)
        equation = self.rule.completed(equation) if self.rule.required else equation
        attempts = self._attempts.get(equation.form, 0)
        if (
            attempts <= has_inner_constants(equation)
            and equation.n_constants <= self.settings.forms.most_constants
        ):
            self._attempts[equation.form] = attempts + 1
            self.fit(equation, source, rng)

    def offer_all(self, equations: Iterable[Expr]) -> None:
        for equation in equations:
            self.offer(equation)

    def fit(
        self,
        equation: Expr,
        source: str,
        rng: np.random.Generator | None = None,
        margin: float | None = None,
        worst: float = math.inf,
    ) -> Found | None:
        """Fit a form as it stands, and keep it. None if it is undefined, has no chance of
        coming within `margin` of the lowest cost, or leaves an error above `worst`.
        """
        problem, price = self.problem, self.prior.price(equation, self.context)
        margin = self.settings.forms.margin if margin is None else margin
        if price == math.inf or equation.n_constants > self.most_constants:
            return None
        allowed = worst_within(self.lowest + margin - price, problem.observations, equation.n_constants)
        if (hopeless := problem.spread * allowed - problem.rest) < 0:
            return None
        self.budget.count()
        self.fits, offered = self.fits + 1, equation.form
        equation, error = fit_equation(self.problem, equation, hopeless=min(hopeless, worst), rng=rng)
        if error > worst or error == math.inf:
            return None
        if (pinned := self.rule.pinned(equation)) is not equation:
            return self.fit(pinned, source, None, margin, worst)
        if equation.form != offered or has_inner_constants(equation):
            price = self.prior.price(equation, self.context)
        known = self.found.get(equation.form)
        cost = self._evidence(equation, error) + price
        if self.probe and cost < self.lowest + margin and cost < (known.cost if known else math.inf):
            wildness = 0.0 if "wild between rows" in self.settings.without else self.probe(equation)
            if cost < self.lowest <= cost + wildness:
                self.settings.on_decisive("wild between rows")
            cost, price = cost + wildness, price + wildness
        if cost < (known.cost - 0.01 if known else math.inf):
            self.found[equation.form] = Found(cost, price, error, equation, known.source if known else source)
            self.lowest = min(self.lowest, cost)
        return self.found.get(equation.form)

    def adopt(self, forms: Iterable[Found]) -> None:
        """Take over what another search found on the same regression."""
        for found in forms:
            if (known := self.found.get(found.equation.form)) is None or found.error < known.error:
                self.found[found.equation.form] = found._replace(source=(known or found).source)
        self.recount(self.problem.observations)

    def branch(self, size: int) -> "EquationSearch":
        """A search of its own that starts from the `size` best forms and some simpler ones."""
        branch = EquationSearch(self.problem, self.prior, self.budget, self.context)
        branch.most_constants, branch.probe = self.most_constants, self.probe
        branch.adopt(self.shortlist(size, size // 4))
        branch._edited, branch._attempts = set(self._edited), dict(self._attempts)
        return branch

    def _evidence(self, equation: Expr, error: float) -> float:
        problem = self.problem
        return evidence((problem.rest + error) / problem.spread, problem.observations, equation.n_constants)

    def recount(self, count: float) -> None:
        """Weigh the data as `count` independent observations from now on."""
        self.problem = self.problem._replace(observations=count)
        self.found = {
            form: f._replace(cost=self._evidence(f.equation, f.error) + f.price)
            for form, f in self.found.items()
        }
        self.lowest = min((found.cost for found in self.found.values()), default=math.inf)

    def explore(self, edit: Callable[[Found], None], fits: int, patience: int) -> bool:
        """Call `edit` on the best forms in turn. True if `patience` calls in a row gained nothing; False if
        `fits` were spent first.
        """
        limit, failures = self.fits + fits, 0
        while failures < patience:
            waiting = [found for form, found in self.found.items() if form not in self._edited]
            if not waiting or self.fits >= limit:
                return not waiting
            # Every other turn goes to a simple form, so that one elaborate family cannot take them all.
            weight = self.settings.forms.simple_turn * (len(self._edited) % 2)
            chosen = min(waiting, key=lambda found: found.cost + weight * found.price)
            self._edited.add(chosen.equation.form)
            before = self.lowest
            edit(chosen)
            failures = 0 if self.lowest < before - self.settings.forms.gain else failures + 1
        return True

    def edit(self, found: Found, selector: Selector) -> None:
        """Try the neighbours of a form."""
        self.offer_all(simplifications(found.equation, self.prior))
        self.offer_all(selector.neighbours(found.equation))
        self.offer_all(variations(found.equation, self.prior))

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
