"""A fit as its answer states it: in the user's units, at conventional scales, and with no idle unknown."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.systems.conventions import with_conventional_scales
from skodesr._estimators.systems.units import in_user_units, units_jacobian
from skodesr._expressions.operators import CONSTANT
from skodesr._expressions.tree import ZERO, Expr, add, map_leaves, number, with_leaves
from skodesr._fitting.fit import Fit
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population


class StatedFit(NamedTuple):
    model: (
        Model  # It holds the start formulas that the search found too, with their constants as plain numbers.
    )
    solution: Solution
    population: Population
    arbitrary: Array  # (unknowns, scales): the directions of the scales that are left to the user.
    sizes: Array  # The search's states and inputs must be multiplied by these to be in the stated units.
    remarks: list[str]
    jacobian: Callable[[], Array]  # It computes the derivatives of the stated unknowns by those of the fit.

    @classmethod
    def of(cls, fit: Fit, names: Sequence[str], doses: Sequence[int]) -> "StatedFit":
        """Return a fit of the search as it is stated. Its variables have those `names`, and some are `doses`."""
        sizes = np.array(fit.model.sizes[: len(names)])
        rescaled = with_conventional_scales(in_user_units(fit, sizes), names, doses)
        scaled_fit = rescaled.fit
        n_states = len(scaled_fit.model.equations)
        stated_sizes = sizes.copy()
        stated_sizes[:n_states] *= rescaled.scales

        # Unit coefficients and the constants of start formulas become numbers, so they are no longer unknowns.
        n_in_solution = len(scaled_fit.solution.unknowns)
        kept = [k for k in range(n_in_solution) if k not in rescaled.unit_coefficients]
        selection = np.eye(len(scaled_fit.unknowns))[kept]
        population = scaled_fit.population._replace(
            start_formulas=(ZERO,) * n_states, loadings=selection @ scaled_fit.population.loadings
        )

        def jacobian() -> Array:
            return np.asarray(selection @ (rescaled.jacobian @ units_jacobian(fit, sizes)))

        return cls(
            model=_with_found_start_formulas(scaled_fit),
            solution=_with_unit_coefficients(scaled_fit, rescaled.unit_coefficients),
            population=population,
            arbitrary=selection @ rescaled.arbitrary,
            sizes=stated_sizes,
            remarks=rescaled.remarks,
            jacobian=jacobian,
        )


def _with_unit_coefficients(fit: Fit, unit_coefficients: Sequence[int]) -> Solution:
    """Return the fit's solution with the number 1 or -1 in the place of each of those unknowns."""
    values = fit.unknowns
    replacements: list[Expr | None] = [None] * len(values)
    for k in unit_coefficients:
        replacements[k] = number(np.sign(values[k]))
    n_named = len(fit.model.constants)
    leaves = iter(replacements[n_named:])
    return fit.solution._replace(fillings=tuple(with_leaves(filling, leaves) for filling in fit.fillings))


def _with_found_start_formulas(fit: Fit) -> Model:
    """Return the fit's model with each start formula that the search found added to any that the model has."""
    given = fit.model.start_formulas
    formulas = {}
    for state, found in enumerate(fit.population.start_formulas):
        if found.form != "0" or state in given:
            formulas[state] = add(given.get(state, ZERO), map_leaves(found, _as_number))
    return replace(fit.model, start_formulas=formulas)


def _as_number(leaf: Expr) -> Expr:
    if leaf.op == CONSTANT:
        return number(leaf.value)
    return leaf
