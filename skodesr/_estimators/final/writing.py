"""A fitted vector z written back into an answer. This undoes the layout of parameters.py."""

from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.parameters import Parameters
from skodesr._expressions.tree import mul, number
from skodesr._model.population import Population

# The spread of own constants stays above this fraction of its first value, so that it is never 0.
_LEAST_SPREAD = 1e-6


def answer_at(parameters: Parameters, z: Array) -> Answer:
    """Return the answer with the constants, the spreads, the effects and the typical starts that `z` holds."""
    unknowns = parameters.unknowns
    n_constants = len(parameters.typical)
    # These are the arguments of each owner before its local unknowns act.
    arguments = unknowns.base + unknowns.by_shared @ z[: unknowns.n_shared]
    # The mean of equal numbers could leave a bound by its rounding.
    are_equal = np.ptp(arguments, axis=0) == 0
    typical = np.where(are_equal, arguments[0], arguments.mean(axis=0))

    answer = parameters.answer.with_unknowns(typical[:n_constants])
    if answer.population is None:
        return answer
    answer = _with_effects(answer, parameters, z, arguments, typical)
    if answer.starts is None:
        return answer
    return _with_typical_starts(answer, parameters, z, typical[n_constants:])


def _with_effects(
    answer: Answer, parameters: Parameters, z: Array, arguments: Array, typical: Array
) -> Answer:
    """Return the answer with each owner's effects in `runs`, and their spreads in its population.

    An own constant is written as the effect that leads from the typical value to it.
    """
    assert answer.population is not None
    loadings = answer.population.loadings.copy()
    spreads = answer.population.spreads.copy()
    additive = answer.population.additive.copy()
    effects = np.zeros((parameters.count, len(spreads)))

    is_random = ~parameters.own_effects
    effects[:, is_random] = parameters.unknowns.local(z)[:, : parameters.n_random]
    spreads[is_random] = 1 / parameters.unknowns.priors[: parameters.n_random]

    for j, k in zip(np.flatnonzero(parameters.own_effects), parameters.own, strict=True):
        effects[:, j] = Population.exponents(answer.model, k, typical[k], arguments[:, k])
        if additive[j] or not np.isfinite(effects[:, j]).all():
            additive[j] = True
            effects[:, j] = arguments[:, k] - typical[k]
        loadings[k, j] = 1.0
        variance = (effects[:, j] ** 2).sum() / max(parameters.count - 1, 1)
        spreads[j] = max(np.sqrt(variance), _LEAST_SPREAD * spreads[j])

    runs = answer.runs.copy()
    first_effect = runs.shape[1] - len(spreads)
    runs[parameters.owners, first_effect:] = effects
    population = answer.population._replace(loadings=loadings, spreads=spreads, additive=additive)
    return answer._replace(population=population, runs=runs)


def _with_typical_starts(answer: Answer, parameters: Parameters, z: Array, pooled: Array) -> Answer:
    """Return the answer with its fitted typical starts. `pooled` are the typical offsets of the states.

    A state that has a formula for its start gets that formula rescaled. Any other gets a new centre.
    """
    assert answer.population is not None and answer.starts is not None
    arguments, _ = parameters.unknowns.arguments(z)
    own_offsets = arguments[:, len(parameters.typical) :]
    is_free = answer.starts.spreads == np.inf
    after = np.where(is_free, own_offsets.mean(axis=0), pooled)
    before = parameters.typical_offsets.mean(axis=0)

    centres = answer.population.centres.copy()
    formulas = dict(answer.model.start_formulas)
    for state in np.flatnonzero(answer.starts.fitted).tolist():
        if state not in formulas:
            centres[state] = after[state]
        elif before[state]:
            factor = number(after[state] / before[state])
            formulas[state] = mul(factor, formulas[state])
        else:
            centres[state] += after[state] - before[state]
    return answer._replace(
        model=replace(answer.model, start_formulas=formulas),
        population=answer.population._replace(centres=centres),
    )
