"""The last step for a system: along whole runs, or from its segments if it cannot follow those."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.judgement import Residuals, judged
from skodesr._estimators.final.noise import measurements_of, without_unclear_growth
from skodesr._estimators.final.optima import exchanges, further_starts
from skodesr._estimators.final.statement import (
    ENDLESS,
    Care,
    other_optima,
    stated,
    try_afresh,
    with_likelihood,
    with_noise,
)
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.study import RunStudy, scored
from skodesr._expressions.tree import parameters_of
from skodesr._fitting import run_statistics
from skodesr._fitting.multistart import fastest_process, guesses_for
from skodesr._fitting.noise import RESOLUTION
from skodesr._fitting.shooting import SHORT_STRETCHES, Shooting
from skodesr._fitting.uncertainty import Uncertainty, root_of
from skodesr._search.budget import Budget
from skodesr._search.settings import Clock, Final, Verdicts

_FIRST_ITERATIONS = 12  # in which a model must come to follow whole runs
_DECADES = np.geomspace(1e-16, 1e4, 21)


def _first_values(draft: Draft, data: Dataset) -> Array:
    """The start and the effects of each run. One that the search has not seen begins at its first values."""
    answer, problem = draft.answer, draft.candidate.problem
    n = len(answer.model.equations)
    rows = problem.first_rows(draft.candidate.fit)
    rows[:, :n] *= answer.sizes[:n]
    seen = dict(
        zip(zip(problem.data.numbers.tolist(), problem.data.origins.tolist(), strict=True), rows, strict=True)
    )
    firsts = np.empty((len(data), rows.shape[1]))
    for run, key in enumerate(zip(data.numbers.tolist(), data.origins.tolist(), strict=True)):
        firsts[run] = seen.get(key, rows.mean(axis=0))
        if key not in seen:
            measured = data.measured[data.bounds[run]]
            firsts[run, : len(measured)] = np.where(
                np.isnan(measured), firsts[run, : len(measured)], measured
            )
    return firsts


def _errors(study: RunStudy, means: Array, sizes: Array) -> Array:
    """The root mean square of each column's plain residuals, in its size."""
    values = study.values
    squares = np.where(values.sides == 0, (values.y - means) / sizes[values.columns], 0.0) ** 2
    return np.sqrt(np.bincount(values.columns, squares) / np.bincount(values.columns))


def _in_segments(draft: Draft, names: Sequence[str]) -> tuple[RunStudy, Array]:
    """The points of the search's fit in the user's units, and its means there."""
    problem: Shooting = draft.candidate.problem
    m, sizes = problem.data.n_measured, draft.answer.sizes
    units = np.ones(problem.data.n_states + problem.data.u.shape[1])
    units[:m] = 1 / sizes[:m]
    study = RunStudy(problem.data.rescaled(Scale(1.0, units)), np.zeros(0), names, 1.0)
    path = problem.on_grid(draft.candidate.fit).states[problem.grid.where]
    return study, (path[:, :m] * sizes[:m])[study.rows, study.values.columns]


def along_whole_runs(
    draft: Draft, data: Dataset, names: Sequence[str], care: Care, budget: Budget
) -> Answer | None:
    """None if the model cannot follow them about as closely as its segments do."""
    answer, problem = draft.answer, draft.candidate.problem
    if problem.process_noise > SHORT_STRETCHES:
        return None
    is_pooled = answer.population is not None
    in_segments = _errors(*_in_segments(draft, names), answer.sizes)
    share = float(in_segments.min()) * (1.0 if care.work else Final.BRIEF_LEEWAY)
    study = RunStudy(data, _first_values(draft, data), names, share)
    fit = FinalFit(answer, study, lambda: not budget.allows(-Clock.GRACE))

    def departure(means: Array) -> float:
        """The residuals of whole runs over those of the segments."""
        ratios = _errors(study, means, answer.sizes) / (in_segments + RESOLUTION)
        return float(np.exp(np.log(ratios + 1e-3).mean()))

    def excess(means: Array) -> float:
        """Only a plain run can be predicted in pieces, so any other model is taken as it is."""
        return 0.0 if is_pooled else departure(means)

    def is_suspect() -> bool:
        return fit.has_runaway or (is_pooled and departure(fit.point.means) > Final.HOPELESS)

    if not care.work and not excess(fit.first_means) < Final.HOPELESS:
        return None
    if not fit.begin(is_draft=True, starts=_fresh_starts(draft, budget.effort) if is_pooled else ()):
        return None
    if is_pooled and departure(fit.point.means) > Final.FOLLOWED:
        _try_other_seeds(fit)
    if excess(fit.point.means) > Final.FOLLOWED:
        fit.polish(care.tolerance, min(care.iterations, _FIRST_ITERATIONS), rounds=1)
    if excess(fit.point.means) > Final.FOLLOWED:
        other_optima(fit, care, further_starts(answer, ()) if care.work else ())
        if excess(fit.point.means) > Final.FOLLOWED:
            return None
    if not is_pooled and fit.covariance.unresolved.size and _amplifies(fit, answer.sizes):
        return None
    fit.polish(care.tolerance, care.iterations)
    if not care.work:
        return stated(fit, care)
    try_afresh(fit, care, _fresh_starts(draft, budget.effort), is_suspect)
    starts = chain(further_starts(answer, draft.candidate.fit.alternatives), exchanges(answer))
    return stated(fit, care, other_optima(fit, care, starts))


def _fresh_starts(draft: Draft, effort: float) -> Iterator[Array]:
    """For the user's own model: its first guesses or natural sizes, and then draws around those."""
    if draft.answer.source == "given" and not draft.answer.model.holes:
        _, fit, problem, _ = draft.candidate
        guesses, fastest = guesses_for(problem, fit.model), fastest_process(problem.data, fit)
        yield guesses.first
        yield from guesses.draw(np.random.default_rng(0), round(Final.FRESH_STARTS * effort), fastest)


def _try_other_seeds(fit: FinalFit) -> None:
    """Move each fitted start of a hidden state to its best decade.

    In segments, the process noise stands in for a start that is smaller than itself, so such a start is not yet known.
    """
    model, count = fit.answer.model, len(fit.answer.errors)
    named = [k for formula in model.start_formulas.values() for k in parameters_of(formula)]
    hidden = range(count + len(fit.study.names), fit.parameters.width)
    seeds = fit.parameters.unknowns.by_shared[:, [*named, *hidden]].any(axis=(0, 1))
    for k in np.flatnonzero(seeds).tolist():
        options = np.tile(fit.point.z, (len(_DECADES), 1))
        options[:, k] = np.clip(_DECADES * abs(fit.point.z[k]), fit.surface.low[k], fit.surface.high[k])
        if (point := fit.objective.at(min(options, key=fit.objective.misfit))).misfit < fit.point.misfit:
            fit.restart_at(point)


def _amplifies(fit: FinalFit, sizes: Array) -> bool:
    point, q = fit.point, len(fit.parameters.unknowns.priors)
    changes = point.slopes[:, q:] * point.z[: fit.surface.n_shared] / point.roots[:, None]
    return bool(np.abs(changes / sizes[fit.study.values.columns, None]).max(initial=0.0) > Final.AMPLIFIED)


def from_segments(draft: Draft, names: Sequence[str], predicted: Callable[[Answer], Answer]) -> Answer:
    """Its R² is still that of whole runs, as far as they can be `predicted`."""
    problem: Shooting = draft.candidate.problem
    fit, (study, means) = draft.candidate.fit, _in_segments(draft, names)
    answer = draft.answer._replace(findings=without_unclear_growth(study, draft.answer.findings, means))
    if answer.population is not None:
        path = np.full(study.data.measured.shape, np.nan)
        path[study.rows, study.values.columns] = means
        answer = scored(answer, [(study.data.measured[part], path[part]) for part in study.data.parts])
    else:
        answer = predicted(answer)

    measurements = measurements_of(study, answer.findings, means)
    spare = run_statistics.degrees_of_freedom(problem, fit)
    is_known = not any(column.likelihood.has_level for column in measurements.columns)
    answer = judged(answer, study, Residuals(measurements, means, np.zeros((len(means), 0)), spare, is_known))
    findings = answer.findings
    if min(findings.explained) < Verdicts.FOLLOWS and findings.adequacy != Adequacy.TOO_FEW:
        answer = answer.found(adequacy=Adequacy.LOST.value, column=int(np.argmin(findings.explained)))
    elif problem.process_noise > SHORT_STRETCHES and findings.adequacy != Adequacy.TOO_FEW:
        answer = answer.found(adequacy=Adequacy.STRETCHES.value)

    covariance, unseen = run_statistics.uncertainty(problem, fit).mapped(draft.jacobian())
    unresolved = np.hstack([root_of(unseen), ENDLESS * answer.arbitrary]) * np.sqrt(findings.widening)
    uncertainty = Uncertainty(findings.widening * covariance, unresolved @ unresolved.T)
    answer = answer._replace(
        covariance=uncertainty.covariance, errors=uncertainty.errors, unresolved=unresolved
    )
    remark = "The model cannot follow whole runs, so its constants and likelihood come from short stretches."
    answer = answer.found(in_segments=True, remarks=(*findings.remarks, remark))
    inflation = measurements.count / spare
    factors = [
        factor * inflation if column.likelihood.has_level else factor
        for column, factor in zip(measurements.columns, measurements.factors(means), strict=True)
    ]
    answer = with_noise(answer, study, measurements, means, factors)
    return with_likelihood(answer, measurements, -measurements.misfit(means), measurements.count - spare)
