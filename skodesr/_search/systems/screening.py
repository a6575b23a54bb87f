"""The screening of a system's holes: a search for each filling, on a regression that stands in for shooting."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import ZERO, Expr, add, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import arguments_of, parted
from skodesr._fitting.screening import Regressions, around
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Model
from skodesr._search.budget import Budget
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.holes import HoleSearch, Offer
from skodesr._search.library import Library
from skodesr._search.pool import Candidate
from skodesr._search.prior import Context
from skodesr._search.systems.forcing import forcing_waves
from skodesr._search.systems.prices import SystemPricing

Shortlists = dict[int, list[Found]]  # The most promising forms for each hole, the best first.
_SETUP_SHARE = 0.3  # Building a hole's regression takes this share of the work of a full screening.


class _Surroundings(NamedTuple):
    """The model in which a hole is screened, and its best candidate so far, if there is one."""

    model: Model
    best: Candidate | None


class Screening:
    """What one attempt's screenings share. `offers` holds forms for each hole, such as the network's."""

    def __init__(
        self,
        pricing: SystemPricing,
        offers: Sequence[Sequence[Offer]],
        edits: bool,
        budget: Budget,
        rng: np.random.Generator,
    ) -> None:
        self.pricing = pricing
        self.offers = offers
        self.edits = edits  # If not, the offers are the only forms that are tried for a whole equation.
        self.budget = budget
        self.rng = rng
        self.settings = budget.settings
        self.depth = 1.0  # The share of the usual work. At 0, only plain sums join the offers.
        self.spent = 0.0  # The work so far, counted as `Shooting.work` is.
        self.libraries: list[Library] = []
        self.remembered: Shortlists = {}
        self.last_forms: dict[int, str] = {}  # For each hole, the form around which it was last screened.

    def stock(self, fit: Fit, points: Array) -> None:
        """Build each hole's library of blocks, to suit those `points` of the variables."""
        prior = self.pricing.prior(fit.model)
        self.libraries = []
        self.last_forms = {}
        for k, hole in enumerate(fit.model.holes):
            self.budget.count()
            if k and hole.equation is not None:
                # Whole equations have the same arguments, and come first.
                self.libraries.append(self.libraries[0])
                continue
            arguments = np.nan_to_num(arguments_of(fit.model, fit.solution, k, points))
            waves = (
                [] if hole.equation is None else forcing_waves(self.pricing.data, points, prior.of_hole[k])
            )
            self.libraries.append(Library.for_states(arguments, prior.of_hole[k], waves))

    def around(self, problem: Shooting, fit: Fit) -> Regressions:
        """Return each hole's regression for replacing its filling in a fit."""
        return around(problem, fit, lambda hole: self.libraries[hole].span)

    def shortlists(
        self,
        regressions: Regressions,
        holes: Iterable[int],
        share: float,
        model: Model,
        best: Candidate | None = None,
    ) -> Shortlists:
        """Search for the fillings of some `holes` of a model, if that effective `share` of the values counts."""
        surroundings = _Surroundings(model, best)
        searches = {}
        dose_terms = {}
        for k in holes:
            self.budget.count()
            searches[k], dose_terms[k] = self._search_for(k, regressions, share, surroundings)
        results = self.budget.each([search.run for search in searches.values()])

        lists = {}
        for k, (remembered, promising) in zip(searches, results, strict=True):
            self.remembered[k] = remembered
            lists[k] = [found._replace(equation=add(found.equation, dose_terms[k])) for found in promising]
        return lists

    def _search_for(
        self, k: int, regressions: Regressions, share: float, surroundings: _Surroundings
    ) -> tuple[HoleSearch, Expr]:
        """Return the search for one hole, and the terms of its doses, which that search leaves alone."""
        model, best = surroundings
        hole = model.holes[k]
        doses = set(model.dose_variables) if hole.equation is not None else set()

        offers = [Offer(found.equation, found.source) for found in self.remembered.get(k, ())]
        if len(self.offers) == len(model.holes):
            offers += self.offers[k]
        offers += [Offer(law, "search", guessed=True) for law, _ in hole.curves]
        dose_terms = ZERO
        if best is not None:
            rate, dose_terms = parted(best.fit.fillings[k], doses)
            offers.insert(0, Offer(rate, best.sources[k]))

        depth = self._depth_for(k, surroundings)
        self.spent += self.settings.systems.screening_work * self.budget.effort * (_SETUP_SHARE + depth)
        regression = regressions(k)
        regression = regression._replace(observations=share * regression.observations)
        prior = self.pricing.prior(model).of_hole[k]
        search = EquationSearch(regression, prior, self.budget, self._context(k, doses, surroundings))
        library = self.libraries[k] if self.edits or hole.equation is None else None
        return HoleSearch(search, offers, library, depth, int(self.rng.integers(2**63))), dose_terms

    def _depth_for(self, k: int, surroundings: _Surroundings) -> float:
        """Return the share of the usual work that a hole gets, and note the form around which it is screened."""
        model, best = surroundings
        systems = self.settings.systems
        n_arguments = len(model.holes[k].scales)
        is_wide = n_arguments > self.settings.forms.few_variables
        depth = self.depth * min(1.0, self.settings.forms.few_variables / n_arguments)
        if best is None:
            return depth
        # A filling that one screening has left alone is seldom beaten in the next, unless it is long.
        form = best.fit.fillings[k].form
        if self.last_forms.get(k) == form and (
            is_wide or filling_price(self.pricing, best.fit, k) < systems.short
        ):
            depth *= systems.calm_share
        self.last_forms[k] = form
        return depth

    def _context(self, k: int, doses: set[int], surroundings: _Surroundings) -> Context:
        """Return what the other fillings share with a hole, and its rule, from which any doses are taken."""
        model, best = surroundings
        others = () if best is None else best.fit.solution.with_filling(k, ZERO).fillings
        context = self.pricing.prior(model).context(k, others)
        if not doses:
            return context
        rule = model.holes[k].rule
        required = tuple((sign, body) for sign, body in rule.required if not variables_of(body) & doses)
        return context._replace(
            rule=rule._replace(required=required, banned_variables=rule.banned_variables | doses)
        )


def filling_price(pricing: SystemPricing, fit: Fit, hole: int) -> float:
    """Return the price of one filling, as if it stood alone."""
    prior = pricing.prior(fit.model)
    return prior.of_hole[hole].price(fit.fillings[hole], prior.context(hole, ()))


def dearest_filling(pricing: SystemPricing, fit: Fit) -> float:
    """Return the highest price among a fit's fillings, or 0 if it has none."""
    return max((filling_price(pricing, fit, hole) for hole in range(len(fit.fillings))), default=0.0)
