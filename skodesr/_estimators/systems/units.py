"""Carry a fit from the search's rescaled units into the user's."""

from functools import partial

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import Expr
from skodesr._fitting.fit import Fit
from skodesr._fitting.uncertainty import conversion
from skodesr._model.model import Solution

# Loadings come from finite differences, so they are rounded to restore their simple values.
_LOADING_DECIMALS = 4


def in_user_units(fit: Fit, sizes: Array) -> Fit:
    """Return the fit with its model, its parts and its population in units where the variables have those `sizes`."""
    model = fit.model.original
    assert model is not None
    n_holes = len(model.holes)
    state_sizes = sizes[: len(model.equations)]
    converted, _ = conversion(_parts_of(fit), partial(_converted_part, fit, sizes), False)
    population = fit.population._replace(
        centres=fit.population.centres * state_sizes,
        scatter=fit.population.scatter * state_sizes,
        start_formulas=converted.fillings[n_holes:],
        loadings=_converted_loadings(fit, sizes, converted.unknowns),
    )
    solution = converted._replace(fillings=converted.fillings[:n_holes])
    return fit._replace(model=model, solution=solution, population=population)


def units_jacobian(fit: Fit, sizes: Array) -> Array:
    """Return the derivatives of the unknowns in the user's units by those of the fit. They are dear to compute."""
    _, jacobian = conversion(_parts_of(fit), partial(_converted_part, fit, sizes), True)
    return np.nan_to_num(jacobian)


def _parts_of(fit: Fit) -> Solution:
    """Return a solution whose fillings are the fit's own, followed by the found start formula of each state."""
    return Solution(fit.parts, fit.solution.constants)


def _converted_part(fit: Fit, sizes: Array, index: int, part: Expr) -> Expr:
    holes = fit.model.holes
    if index < len(holes):
        return in_units(part, holes[index].scales, holes[index].output)
    state = index - len(holes)
    return in_units(part, sizes.tolist(), sizes[state])


def _converted_loadings(fit: Fit, sizes: Array, new_unknowns: Array) -> Array:
    """Return the loadings of the effects on the `new_unknowns`, by the chain rule.

    An additive effect moves an unknown by its loading, and any other by its loading times the unknown's value.
    """
    loadings = fit.population.loadings
    if not loadings.size:
        return np.zeros((len(new_unknowns), loadings.shape[1]))
    is_additive = fit.population.additive
    old_moves = loadings * np.where(is_additive, 1.0, fit.unknowns[:, None])
    new_moves = units_jacobian(fit, sizes) @ old_moves
    relative_moves = np.nan_to_num(new_moves / new_unknowns[:, None])
    return np.where(is_additive, new_moves, relative_moves.round(_LOADING_DECIMALS))
