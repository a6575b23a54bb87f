"""What the data say of a fit's own constants, and of further terms that its equations might have.

The model is widened by the terms b_m φ_m(x), with every b_m at 0, and linearised there. Let the old constants adapt,
which takes the Schur complement of their block in the normal equations. The log likelihood of one b is then

    u b - ½ I b²

where u is its score and I its information. One pass over the data gives those for all terms, and nothing is refitted.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, System, add, mul, parameter, with_leaves
from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._model.constants import Constant
from skodesr._model.model import Model, Solution

# This is added to the diagonal of correlations, so that constants which the data cannot tell apart get huge errors.
_RIDGE = 1e-12


class TermTests(NamedTuple):
    """The score and the information of each further term's coefficient, in nats."""

    scores: Array
    informations: Array


def parametrised(model: Model, solution: Solution) -> Model:
    """Return the model with its holes filled, and with every unknown as a named constant."""
    n_named = len(model.constants)
    symbols = [parameter(k) for k in range(len(solution.unknowns))]
    equations = model.written_out(parametrised_fillings(solution), symbols[:n_named])
    nameless = [Constant("") for _ in symbols[n_named:]]
    return replace(model, equations=equations, constants=(*model.constants, *nameless), holes=(), laws=None)


def parametrised_fillings(solution: Solution) -> System:
    """Return the fillings with each constant as a named one, under its number among the unknowns."""
    symbols = map(parameter, count(len(solution.constants)))
    return tuple(with_leaves(filling, symbols) for filling in solution.fillings)


def standard_errors(problem: Problem, fit: Fit) -> Array:
    """Return the standard error of each unknown, from the linearised model."""
    information = problem.normal_equations(fit)[:-1, :-1] / fit.level
    return np.sqrt(np.abs(_covariance(information, problem.directions(fit)).diagonal()))


def tests_of_terms(problem: Problem, fit: Fit, equation: int, terms: Sequence[Expr]) -> TermTests:
    """Return the tests of adding each of the `terms`, which hold no free constant, to one equation."""
    normal = problem.normal_equations(_widened(fit, equation, terms)) / fit.level
    n_before = len(fit.solution.unknowns)
    new = n_before + np.arange(len(terms))
    old = np.setdiff1d(np.arange(len(normal) - 1), new)
    covariance = _covariance(normal[np.ix_(old, old)], problem.directions(fit))
    overlaps = normal[np.ix_(old, new)]
    adaptations = covariance @ overlaps
    informations = normal[new, new] - (overlaps * adaptations).sum(axis=0)
    scores = normal[-1, new] - normal[-1, old] @ adaptations
    return TermTests(scores, np.maximum(informations, 0.0))


def _widened(fit: Fit, equation: int, terms: Sequence[Expr]) -> Fit:
    """Return the same fit of a model with the further terms. Their constants precede those of any start formulas."""
    model = parametrised(fit.model, fit.solution)
    n_before = len(model.constants)
    further = [mul(parameter(n_before + k), term) for k, term in enumerate(terms)]
    equations = list(model.equations)
    equations[equation] = add(equations[equation], *further)
    constants = (*model.constants, *[Constant("")] * len(terms))
    values = np.append(fit.solution.unknowns, np.zeros(len(terms)))
    loadings = np.insert(fit.population.loadings, [n_before] * len(terms), 0.0, axis=0)
    return fit._replace(
        model=replace(model, equations=tuple(equations), constants=constants),
        solution=Solution((), tuple(values.tolist())),
        population=fit.population._replace(loadings=loadings),
    )


def _covariance(information: Array, directions: Array) -> Array:
    """Return the covariance of unknowns that may move only in those `directions`."""
    reduced = directions.T @ information @ directions
    sizes = np.sqrt(np.abs(reduced.diagonal())) + 1e-150
    correlations = reduced / sizes / sizes[:, None]
    scaled_directions = directions / sizes
    ridged = correlations + _RIDGE * np.eye(len(sizes))
    return np.asarray(scaled_directions @ np.linalg.solve(ridged, scaled_directions.T))
