"""A start for one model, from the fit of a related one."""

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._model.model import Model, Solution


def in_units_of(fit: Fit, given: Model) -> Model:
    """Return a model that is `given` in the user's units, in those of the fit."""
    if fit.model.original:
        return given.rescaled(fit.model.sizes, fit.model.time)
    return given


def start_from(fit: Fit, model: Model, solution: Solution) -> Fit:
    """Return a start for another model of the same states. The first unknowns keep their effects."""
    old_loadings = fit.population.loadings
    n_old, n_effects = old_loadings.shape
    n_new = len(solution.unknowns)
    n_kept = min(n_old, n_new)
    loadings = np.zeros((n_new, n_effects))
    loadings[:n_kept] = old_loadings[:n_kept]
    population = fit.population._replace(loadings=loadings)
    return fit._replace(model=model, solution=solution, population=population, misfit=np.inf)
