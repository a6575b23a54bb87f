"""Choose the candidates of a finished search that `candidates_` lists, and put their drafts in order."""

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.posterior import Posterior
from skodesr._estimators.systems.discovery import Discovered
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.rivals import signature
from skodesr._expressions.tree import forms_of
from skodesr._search.clock import Clock
from skodesr._search.pareto import front, size_of
from skodesr._search.pool import STANDARD, Candidate
from skodesr._search.systems.search import SystemSearch
from skodesr._search.systems.untried import untried_odds

# It returns the answers that are to be listed, in their order and with their probabilities.
Ranker = Callable[[Posterior], list[Answer]]

ALWAYS_LISTED = 2  # So many candidates are listed however little time is left, as are the user's own models.


def listed_drafts(discovered: Discovered, runs: Prepared, rank: Ranker) -> list[Draft]:
    """Return a draft for each row of `candidates_`. Candidates that are the same function are merged."""
    candidates, unlisted_costs = _chosen_candidates(discovered.search)
    drafts = _drafts_of(candidates, discovered, runs)
    answers = [draft.answer for draft in drafts]
    points = _visible_points(drafts[0])
    signatures = [signature(answer, discovered.data, points) for answer in answers]
    ranked = rank(Posterior.of(answers, signatures, unlisted_costs, untried_odds(discovered.search)))

    # Merging and ranking leave each answer the very solution that its draft has.
    by_solution = {id(draft.answer.solution): draft for draft in drafts}
    return [by_solution[id(answer.solution)]._replace(answer=answer) for answer in ranked]


def _chosen_candidates(search: SystemSearch) -> tuple[list[Candidate], list[float]]:
    """Return the candidates to list, by cost, and the costs of all the others.

    Listed are the best ones, each that is smaller than all better ones, the best standard models and the user's own.
    """
    assert search.ranking is not None
    settings = search.settings
    ranked = search.ranking.ranked()
    searched = [one for one in ranked if one.fit.model.holes]
    sizes = [size_of(one.fit.fillings) + len(one.fit.population.spreads) for one in searched]
    standard = [one for one in ranked if one.sources == STANDARD]
    given = [one for one in ranked if not one.sources]
    chosen = [
        *ranked[: settings.loop.reported],
        *front(searched, sizes, 1),
        *standard[: settings.comparison.standard_shown],
        *given,
    ]

    keys = {one.fit.key for one in chosen}
    listed = [one for one in ranked if one.fit.key in keys]
    unlisted_costs = [one.cost for one in ranked if one.fit.key not in keys]
    # A guess stands even if a rule forbids it.
    forbidden_guesses = [one._replace(cost=np.inf) for one in search.guesses if one.fit.key not in keys]
    return listed + forbidden_guesses, unlisted_costs


def _drafts_of(candidates: list[Candidate], discovered: Discovered, runs: Prepared) -> list[Draft]:
    """Return the drafts of as many candidates as there is time for, but only the first of any that look the same."""
    search = discovered.search
    by_appearance: dict[object, Draft] = {}
    for candidate in candidates:
        is_needed = len(by_appearance) < ALWAYS_LISTED or not candidate.sources
        if is_needed or search.budget.allows(-Clock.GRACE / 2):
            draft = Draft.of(candidate, candidate.source(search.request.edits), runs, discovered.data)
            by_appearance.setdefault(_appearance(draft), draft)
    return list(by_appearance.values())


def _appearance(draft: Draft) -> object:
    """Return a key that is equal for drafts that differ in the start of a hidden state alone."""
    model_key, _, effects_key = draft.candidate.fit.key
    return model_key, effects_key, forms_of(draft.answer.solution.fillings)


def _visible_points(draft: Draft) -> Array:
    """Return the draft's path `(variables, points)` in the user's units, without its hidden states."""
    n_states = len(draft.answer.model.equations)
    hidden = range(n_states - len(draft.layout.hidden), n_states)
    points = draft.path.variables * draft.answer.sizes[:, None]
    return np.delete(points, hidden, axis=0)
