"""The user's refinements, added to an answer that was found and fitted without them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.care import Care
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.study import Study
from skodesr._estimators.thresholds import Final, Probabilities
from skodesr._expressions.tree import parameters_of
from skodesr._fitting.guessing import Guesses
from skodesr._model.likelihood import LIKELIHOODS
from skodesr._model.model import Model
from skodesr._model.population import Population
from skodesr._model.refinements import Refinements

_WIDE_SCATTER = 3.0  # A free start may differ between runs by so many times its state's size.


def refined_fit(
    answer: Answer, refinements: Refinements, study: Study, care: Care, stop: Callable[[], bool]
) -> FinalFit | None:
    """Return the polished fit of an answer with the refinements, or None if it has no solution under them."""
    draft = _with_refinements(answer, refinements)
    draft = _with_first_noise(draft, study, FinalFit(draft, study, stop).first_means)
    fit = FinalFit(draft, study, stop)
    if not fit.begin(is_draft=False):
        return None
    fit.polish(care.tolerance, Final.ITERATIONS)
    return fit


def _with_refinements(answer: Answer, refinements: Refinements) -> Answer:
    """Return the answer with the refinements. A further constant has its first guess, or else the value 1."""
    model = refinements.added_to(answer.model)
    n_named = len(answer.model.constants)
    further = model.constants[n_named:]
    values = [np.clip(1.0, one.low, one.high) if one.guess is None else one.guess for one in further]
    places = [n_named] * len(further)

    def with_rows(matrix: Array) -> Array:
        return np.insert(matrix, places, 0.0, axis=0)

    n_unknowns = answer.n_unknowns + len(further)
    answer = answer._replace(
        model=model,
        solution=answer.solution._replace(constants=(*answer.solution.constants, *map(float, values))),
        covariance=np.zeros((n_unknowns, n_unknowns)),
        errors=np.zeros(n_unknowns),
        chi_square=None,
    )
    if answer.ties.size:
        own = np.eye(n_unknowns)[:, n_named : n_named + len(further)]
        answer = answer._replace(ties=np.hstack([with_rows(answer.ties), own]))
    if answer.arbitrary.size:
        answer = answer._replace(arbitrary=with_rows(answer.arbitrary))
    if answer.population is not None:
        answer = answer._replace(
            population=answer.population._replace(loadings=with_rows(answer.population.loadings))
        )
    return _with_held_rests(with_stated_noise(answer))


def with_stated_noise(answer: Answer) -> Answer:
    """Return the answer with normal noise in each column that has a formula, unless another kind was named."""
    findings = answer.findings
    if not answer.model.sigmas:
        return answer
    names = [
        "additive" if k in answer.model.sigmas and name == "auto" else name
        for k, name in enumerate(findings.likelihoods)
    ]
    return answer.found(likelihoods=tuple(names), may_widen=False)


def _with_held_rests(answer: Answer) -> Answer:
    """Return the answer with no start fitted for a state that begins at rest."""
    model = answer.model
    if not model.rests:
        return answer
    assert answer.starts is not None
    n_states = len(model.equations)
    population = answer.population
    if population is None:
        population = Population.alike(model, answer.solution)
        centres = np.where(population.scatter > 0, np.nanmean(answer.runs, axis=0), population.centres)
        scatter = np.where(population.scatter > 0, _WIDE_SCATTER * answer.sizes[:n_states], 0.0)
        population = population._replace(centres=centres, scatter=scatter, is_flat=False)
    is_free = ~np.isin(np.arange(n_states), list(model.rests))
    starts = answer.starts
    return answer._replace(
        population=population._replace(
            centres=population.centres * is_free, scatter=population.scatter * is_free
        ),
        starts=starts._replace(
            spreads=np.where(is_free, starts.spreads, 0.0), fitted=starts.fitted & is_free
        ),
    )


def _with_first_noise(answer: Answer, study: Study, means: Array) -> Answer:
    """Return the answer with first values for the constants of its noise, which suit the residuals at those means."""
    model = answer.model
    others = [*model.equations, *model.start_formulas.values(), *model.lags.values()]
    is_set = {k for formula in others for k in parameters_of(formula)}
    values = list(answer.solution.constants)
    for column, formula in model.sigmas.items():
        is_own = study.values.columns == column
        y = study.values.y[is_own]
        is_relative = LIKELIHOODS[answer.findings.likelihoods[column]].positive
        residuals = np.log(y / means[is_own]) if is_relative else y - means[is_own]
        size = np.sqrt(np.mean(residuals**2)) + 1e-9 * np.abs(y).max()
        if np.isfinite(size):
            alone = replace(Model((formula,), ()), constants=model.constants)
            points = np.vstack([means[is_own], study.inputs()[:, is_own]])
            first = Guesses.of(alone, points, np.array([size])).first
            for k in parameters_of(formula) - is_set:
                values[k] = float(first[k])
        is_set |= parameters_of(formula)
    return answer._replace(solution=answer.solution._replace(constants=tuple(values)))


def reweighed(answers: Sequence[Answer], losses: Array) -> list[Answer]:
    """Return the answers with the costs and probabilities that they have if each loses so many nats of likelihood.

    The search ranked them without the refinements, and the `losses` are what those cost each.
    """
    changes = np.nan_to_num(losses, nan=np.inf, posinf=np.inf) / Probabilities.TEMPERATURE
    probabilities = np.array([answer.probability for answer in answers])
    is_possible = np.isfinite(changes) & (probabilities > 0)
    if not is_possible.any():
        return list(answers)
    changes -= changes[is_possible].min()
    weights = np.where(is_possible, probabilities * np.exp(-changes), 0.0)
    weights *= probabilities.sum() / weights.sum()
    return [
        answer._replace(cost=answer.cost + change, probability=weight)
        for answer, change, weight in zip(answers, changes.tolist(), weights.tolist(), strict=True)
    ]
