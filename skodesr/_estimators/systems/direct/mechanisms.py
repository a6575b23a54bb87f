"""The whole fit of a mechanistic model: one that the user has written out, but for any unknown functions."""

from dataclasses import replace

import numpy as np

from skodesr._estimators.systems.direct.fitter import DirectFitter, Trial
from skodesr._estimators.systems.direct.ranking import Ranked, given_cost
from skodesr._estimators.systems.direct.rate_laws import RateLawSearch
from skodesr._fitting.resting import at_rest
from skodesr._inference.multistart import Settings
from skodesr._model.model import Model, Solution
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.search import cannot_integrate

# The descents of one model may take so many steps of an integrator, and so many iterations, times the effort.
_WORK = 3e8
_ITERATIONS = 12_000
_STARTS_PER_CONSTANT = 5


def mechanisms(fitter: DirectFitter, preferences: Preferences) -> list[Ranked]:
    """Return the user's model or its likeliest fillings, and the user's guesses."""
    knowledge = fitter.runs.knowledge
    ranked = []
    for k, written in enumerate([knowledge.model, *knowledge.guesses]):
        model = _completed(written, fitter)
        if model.holes:
            ranked += RateLawSearch(fitter, model, preferences).run()
            continue
        trial = _best_optimum(fitter, model)
        if trial is None:
            raise _no_solution(f"guesses[{k - 1}]" if k else "known", model)
        ranked.append(Ranked(trial, given_cost(trial, preferences)))
    if not ranked:
        raise _no_solution("known", model)
    return ranked


def _completed(model: Model, fitter: DirectFitter) -> Model:
    """Return a model with the user's refinements, and with the names of its hidden states."""
    runs = fitter.runs
    hidden = tuple(runs.layout_of(model).hidden)
    model = runs.knowledge.refinements.added_to(model)
    if model.doses:
        model = at_rest(model, fitter.data)
    return replace(model, label=model.label._replace(hidden=hidden))


def _best_optimum(fitter: DirectFitter, model: Model) -> Trial | None:
    budget = fitter.budget
    usual = Settings()
    settings = Settings(
        least_starts=budget.scaled(min(_STARTS_PER_CONSTANT * len(model.constants), usual.least_starts)),
        most_starts=budget.scaled(usual.most_starts),
        work=_WORK * budget.effort,
        most_iterations=_ITERATIONS * budget.effort,
    )
    draft = fitter.draft(model, Solution((), tuple(np.ones(len(model.constants)))), "given")
    trial = fitter.searched(draft, settings)
    if trial is not None and not trial.is_settled:
        budget.exhausted = True
    return trial


def _no_solution(parameter: str, model: Model) -> ValueError:
    error = cannot_integrate(f"{parameter}: no solution")
    if not model.rests:
        return error
    return ValueError(f"{error} Check too that the states which begin at rest do come to rest.")
