"""The last step for a model that cannot follow whole runs: state the numbers of the search's fit in segments."""

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Scale
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.final.judgement import Residuals, judged
from skodesr._estimators.final.noise import measurements_of, without_unclear_growth
from skodesr._estimators.final.statement import ENDLESS, with_likelihood, with_noise
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.scoring import scored
from skodesr._estimators.systems.study import RunStudy
from skodesr._estimators.thresholds import Verdicts
from skodesr._fitting import run_statistics
from skodesr._fitting.shooting import SHORT_STRETCHES
from skodesr._fitting.uncertainty import Uncertainty, root_of
from skodesr._inference.measurements import Measurements

_REMARK = "The model cannot follow whole runs, so its constants come from short stretches, and no likelihood is given."


def segmented_means(draft: Draft) -> tuple[RunStudy, Array]:
    """Return the values that the search has fitted, in the user's units, and its fit's mean for each of them."""
    problem = draft.problem
    data = problem.data
    n_measured = data.n_measured
    sizes = draft.answer.sizes[:n_measured]
    units = np.ones(data.n_states + data.u.shape[1])
    units[:n_measured] = 1 / sizes
    # Nothing is integrated for this study, so it needs neither first values nor a tolerance.
    study = RunStudy(data.rescaled(Scale(1.0, units)), np.zeros(0), draft.layout.states, relative_error=1.0)

    states = problem.on_grid(draft.candidate.fit).states[problem.grid.where]
    means = states[:, :n_measured] * sizes
    return study, means[study.rows, study.values.columns]


def from_segments(draft: Draft, scored_by_prediction: Callable[[Answer], Answer]) -> Answer:
    """Return the finished answer. That function gives a plain model the R² of whole runs, as `predict` follows them."""
    study, means = segmented_means(draft)
    answer = draft.answer._replace(findings=without_unclear_growth(study, draft.answer.findings, means))
    if answer.population is None:
        answer = scored_by_prediction(answer)
    else:
        in_segments = study.predicted_runs(means)
        answer = scored(answer, in_segments)

    measurements = measurements_of(study, answer.findings, means)
    residual_dof = run_statistics.degrees_of_freedom(draft.problem, draft.candidate.fit)
    is_noise_known = not any(column.likelihood.has_level for column in measurements.columns)
    no_basis = np.zeros((len(means), 0))
    answer = judged(answer, study, Residuals(measurements, means, no_basis, residual_dof, is_noise_known))
    answer = _with_adequacy_of_segments(answer, draft)
    answer = _with_errors(answer, draft)
    answer = answer.found(in_segments=True, remarks=(*answer.findings.remarks, _REMARK))

    factors = _unbiased_factors(measurements, means, residual_dof)
    answer = with_noise(answer, study, measurements, means, factors)
    n_parameters = measurements.count - residual_dof
    return with_likelihood(answer, measurements, -measurements.misfit(means), n_parameters)


def _with_adequacy_of_segments(answer: Answer, draft: Draft) -> Answer:
    """Return the answer marked as lost, or as following short stretches only, which its residuals cannot show."""
    findings = answer.findings
    if findings.adequacy == Adequacy.TOO_FEW:
        return answer
    if min(findings.explained) < Verdicts.FOLLOWS:
        return answer.found(adequacy=Adequacy.LOST.value, column=int(np.argmin(findings.explained)))
    if draft.problem.process_noise > SHORT_STRETCHES:
        return answer.found(adequacy=Adequacy.STRETCHES.value)
    return answer


def _with_errors(answer: Answer, draft: Draft) -> Answer:
    """Return the answer with the covariance of the search's fit, in the user's units."""
    in_search_units = run_statistics.uncertainty(draft.problem, draft.candidate.fit)
    covariance, undetermined = in_search_units.mapped(draft.jacobian())
    widening = answer.findings.widening
    unresolved = np.hstack([root_of(undetermined), ENDLESS * answer.arbitrary]) * np.sqrt(widening)
    uncertainty = Uncertainty(widening * covariance, unresolved @ unresolved.T)
    return answer._replace(
        covariance=uncertainty.covariance, errors=uncertainty.errors, unresolved=unresolved
    )


def _unbiased_factors(measurements: Measurements, means: Array, residual_dof: float) -> list[float]:
    """Return the factor on each state's variances. An estimated one allows for the degrees of freedom of the fit."""
    inflation = measurements.count / residual_dof
    factors = []
    for column, factor in zip(measurements.columns, measurements.factors(means), strict=True):
        if column.likelihood.has_level:
            factor = factor * inflation
        factors.append(factor)
    return factors
