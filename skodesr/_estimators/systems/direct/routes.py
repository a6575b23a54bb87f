"""Which fits take the direct route, and the whole of such a fit."""

import numpy as np

from skodesr._estimators.systems.direct.fitter import DirectFitter
from skodesr._estimators.systems.direct.mechanisms import mechanisms
from skodesr._estimators.systems.direct.ranking import finished_answers, outcome_of
from skodesr._estimators.systems.listing import Ranker
from skodesr._estimators.systems.outcome import Outcome
from skodesr._estimators.systems.preparing import Prepared
from skodesr._search.budget import Budget
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.sampling import in_canonical_order

# The search of a rate law sees a narrow family of forms. These are the odds that the truth lies outside it.
_UNTRIED_RATE_LAWS = 0.2


def fit_mechanism(
    runs: Prepared, preferences: Preferences, budget: Budget, rng: np.random.Generator, rank: Ranker
) -> Outcome:
    fitter = DirectFitter(runs, in_canonical_order(runs.from_first_times()), budget, rng)
    ranked = mechanisms(fitter, preferences)
    untried_odds = _UNTRIED_RATE_LAWS if runs.knowledge.model.holes else 0.0
    answers = budget.essential(lambda: finished_answers(fitter, ranked, rank, untried_odds))
    return outcome_of(answers, fitter)
