"""The rows that fit what the user has written down: guesses, and a model without holes."""

from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._model.model import Model
from skodesr._search.tables.search import TableSearch, Undefined


def has_no_holes(search: TableSearch) -> bool:
    return not search.model.holes


def fit_guesses(search: TableSearch) -> None:
    guesses = []
    for k, model in enumerate(search.knowledge.guesses):
        _, fit = _best_optimum(search, search.sample, model, f"guesses[{k}]")
        guesses.append(fit)
    search.guesses = guesses


def fit_given_model(search: TableSearch) -> None:
    problem, fit = _best_optimum(search, search.problem, search.model, "known")
    search.adopt_noise(problem)
    search.pool.keep(fit, None, problem)


def _best_optimum(search: TableSearch, problem: Curves, model: Model, parameter: str) -> tuple[Curves, Fit]:
    """Return the best fit from many starts, and the problem with the noise that it calls for."""
    budget = search.budget
    # With a generator of its own, a guess does not shift the draws of the search.
    (rng,) = search.rng.spawn(1)
    optimum = problem.best_optimum(model, rng, budget.effort, lambda: budget.cut_short)
    if optimum is None:
        raise Undefined(parameter, model)
    if not problem.n_groups:
        return optimum
    # Differences between groups are no noise, so the weights wait until the effects have been fitted.
    _, pooled = optimum
    return problem, search.fitter.fit(problem, pooled)
