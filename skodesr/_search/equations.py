"""A best-first search for the equation with the lowest cost on one regression."""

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
from skodesr._search.pareto import front
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector

PROBE_SWITCH = "wild between rows"  # `Settings.without` switches the probe off by this name.
_LEAST_IMPROVEMENT = 0.01  # A new fit of a known form replaces the old one if it gains this many nats.


class Found(NamedTuple):
    """A fitted equation."""

    cost: float  # This includes the price.
    price: float
    error: float
    equation: Expr
    source: str  # This names what first proposed the form.


class EquationSearch:
    """The forms that have been fitted to one regression, and the means to find more.

    `found` holds the best fit of each form, `lowest` is their lowest cost, and `fits` counts the fits so far.
    """

    def __init__(self, problem: Regression, prior: Prior, budget: Budget, context: Context) -> None:
        self.problem = problem
        self.prior = prior
        self.budget = budget
        self.context = context
        self.rule = context.rule
        self.settings = prior.settings
        self.most_constants = math.inf
        # If this is set, it gives a further price for what a form does between the points.
        self.probe: Callable[[Expr], float] | None = None

        # If this is set, a form is kept only if it passes, with the values of its constants.
        self.test: Callable[[Expr], bool] | None = None

        self.found: dict[str, Found] = {}
        self.lowest = math.inf
        self.fits = 0
        self._attempts: dict[str, int] = {}
        self._edited: set[str] = set()

    def offer(self, equation: Expr, source: str = "search", rng: np.random.Generator | None = None) -> None:
        """Fit a form with a free coefficient on each term, unless that has been done, and keep it.

        With `rng`, the values of its inner constants are not trusted, and random ones compete with them.
        """
        equation = loosen(equation)
        tidied = tidy(equation)
        if tidied is not equation:
            equation = loosen(tidied)
        if self.rule.required:
            equation = self.rule.completed(equation)
        if equation.n_constants > self.settings.forms.most_constants:
            return
        # The fit of inner constants depends on where they start, so such a form gets a second attempt.
        attempts = self._attempts.get(equation.form, 0)
        if attempts == 0 or (attempts == 1 and has_inner_constants(equation)):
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
        """Fit a form as it stands, keep it, and return the best fit of that form so far.

        The result is None if the form is not allowed, is undefined, fails the test, has no chance of coming within
        `margin` of the lowest cost, or leaves an error above `worst`.
        """
        if margin is None:
            margin = self.settings.forms.margin
        price = self.prior.price(equation, self.context)
        if price == math.inf or equation.n_constants > self.most_constants:
            return None
        hopeless = self._largest_error(self.lowest + margin - price, equation.n_constants)
        if hopeless < 0:
            return None

        self.budget.count()
        self.fits += 1
        fitted, error = fit_equation(self.problem, equation, hopeless=min(hopeless, worst), rng=rng)
        if error > worst or error == math.inf:
            return None
        pinned = self.rule.pinned(fitted)
        if pinned is not fitted:  # A required term came out with the wrong sign.
            return self.fit(pinned, source, margin=margin, worst=worst)

        if self.test is not None and not self.test(fitted):
            return None
        if fitted.form != equation.form or has_inner_constants(fitted):
            price = self.prior.price(fitted, self.context)
        found = Found(self._evidence(fitted, error) + price, price, error, fitted, source)
        self._keep(self._probed(found, margin))
        return self.found.get(fitted.form)

    def _evidence(self, equation: Expr, error: float) -> float:
        problem = self.problem
        unexplained = (problem.rest + error) / problem.spread
        return evidence(unexplained, problem.observations, equation.n_constants)

    def _largest_error(self, most_evidence: float, n_constants: int) -> float:
        """Return the error at which `_evidence` reaches this value. It is negative if no fit can get so low."""
        problem = self.problem
        unexplained = worst_within(most_evidence, problem.observations, n_constants)
        return problem.spread * unexplained - problem.rest

    def _known_cost(self, equation: Expr) -> float:
        known = self.found.get(equation.form)
        if known is None:
            return math.inf
        return known.cost

    def _probed(self, found: Found, margin: float) -> Found:
        """Return the fit with the probe's price added. Only a fit that may matter is probed, since that is slow."""
        if not self.probe or PROBE_SWITCH in self.settings.without:
            return found
        may_matter = found.cost < self.lowest + margin and found.cost < self._known_cost(found.equation)
        if not may_matter:
            return found
        wildness = self.probe(found.equation)
        cost = found.cost + wildness
        if found.cost < self.lowest <= cost:
            self.settings.on_decisive(PROBE_SWITCH)
        return found._replace(cost=cost, price=found.price + wildness)

    def _keep(self, found: Found) -> None:
        if found.cost < self._known_cost(found.equation) - _LEAST_IMPROVEMENT:
            self._store(found)
            self.lowest = min(self.lowest, found.cost)

    def _store(self, found: Found) -> None:
        """Make this the fit of its form. A form that is known keeps its first source."""
        known = self.found.get(found.equation.form)
        if known is not None:
            found = found._replace(source=known.source)
        self.found[found.equation.form] = found

    def adopt(self, forms: Iterable[Found]) -> None:
        """Take over what another search found on the same regression."""
        for found in forms:
            known = self.found.get(found.equation.form)
            if known is None or found.error < known.error:
                self._store(found)
        self.recount(self.problem.observations)

    def branch(self, size: int) -> "EquationSearch":
        """Return a search of its own that starts from the `size` best forms and some simpler ones."""
        branch = EquationSearch(self.problem, self.prior, self.budget, self.context)
        branch.most_constants = self.most_constants
        branch.probe = self.probe
        branch.test = self.test
        branch.adopt(self.shortlist(size, simpler=size // 4))
        branch._edited = set(self._edited)
        branch._attempts = dict(self._attempts)
        return branch

    def recount(self, count: float) -> None:
        """Weigh the data as `count` independent observations from now on."""
        self.problem = self.problem._replace(observations=count)
        recounted = {}
        for form, found in self.found.items():
            cost = self._evidence(found.equation, found.error) + found.price
            recounted[form] = found._replace(cost=cost)
        self.found = recounted
        self.lowest = min((found.cost for found in recounted.values()), default=math.inf)

    def explore(self, edit: Callable[[Found], None], fits: int, patience: int) -> bool:
        """Call `edit` on the best forms in turn, and return whether the search converged.

        It has converged if `patience` calls in a row gain nothing, or if every form has been edited. It has not if
        that many `fits` are spent first.
        """
        limit = self.fits + fits
        failures = 0
        while failures < patience:
            chosen = self._next_to_edit()
            if chosen is None:
                return True
            if self.fits >= limit:
                return False
            self._edited.add(chosen.equation.form)
            before = self.lowest
            edit(chosen)
            if self.lowest < before - self.settings.forms.gain:
                failures = 0
            else:
                failures += 1
        return True

    def _next_to_edit(self) -> Found | None:
        """Return the best form that has not been edited, if there is one."""
        waiting = [found for form, found in self.found.items() if form not in self._edited]
        # Every other turn favours a simple form, so that one elaborate family cannot take them all.
        is_simple_turn = len(self._edited) % 2 == 1
        weight = self.settings.forms.simple_turn if is_simple_turn else 0.0
        return min(waiting, key=lambda found: found.cost + weight * found.price, default=None)

    def edit(self, found: Found, selector: Selector) -> None:
        """Try the neighbours of a form."""
        self.offer_all(simplifications(found.equation, self.prior))
        self.offer_all(selector.neighbours(found.equation))
        self.offer_all(variations(found.equation, self.prior))

    def ranked(self) -> list[Found]:
        """Return all the fits, the lowest cost first."""
        return sorted(self.found.values(), key=lambda found: found.cost)

    def shortlist(self, best: int, simpler: int) -> list[Found]:
        """Return the `best` forms, then up to `simpler` others that are spread along the front of price and cost."""
        ranked = self.ranked()
        prices = [round(found.price) for found in ranked]
        listed = front(ranked, prices, best)
        others = listed[best:]
        if len(others) > simpler:
            others = [others[k * len(others) // simpler] for k in range(simpler)]
        return listed[:best] + others
