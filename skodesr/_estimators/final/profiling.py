"""Exact profile likelihood intervals, for `estimate` when it is given the data of the fit again."""

import warnings
from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import Estimate, threshold_of
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.marginal import integrate_out_effects
from skodesr._estimators.final.optima import SAME
from skodesr._estimators.quantities import FormulaQuantity, View
from skodesr._estimators.questions import Question
from skodesr._estimators.thresholds import Final
from skodesr._inference.objective import Point
from skodesr._inference.profiles import Walk

OTHER_DATA = "These are not the data of the fit, since they give other constants. Pass the same ones."
# A walk ends when its t statistic is within this fraction of the quantile.
_TOLERANCE = 0.003
# The same data give the same constants, to within a standard error plus this fraction of their values.
_REPRODUCIBLE = 1e-4


def refit(fit: FinalFit) -> None:
    """Bring a fit that has begun at a finished answer to its maximum. A maximum in a limit is not pursued again."""
    fit.polish(SAME if fit.has_runaway else Final.TOLERANCE, Final.ITERATIONS)
    integrate_out_effects(fit, Final.TOLERANCE, Final.ITERATIONS)


def has_moved(fit: FinalFit) -> bool:
    """Return whether the fit's constants differ from its answer's, as they do on other data."""
    before = fit.answer.solution.unknowns
    after = fit.parameters.report.values(fit.point.z)[: len(before)]
    tolerance = fit.answer.errors + _REPRODUCIBLE * np.abs(before)
    return bool((np.abs(after - before) > tolerance).any())


def profiled(
    fit: FinalFit, questions: Sequence[Question], estimates: Sequence[Estimate], level: float
) -> list[Estimate]:
    """Return the `estimates` of those questions, each with the interval from a walk along its own profile.

    An estimate that has no profile keeps its interval, and so does one for which the time runs out.
    """
    optima = _optima(fit)
    results = []
    n_late = 0
    for question, estimate in zip(questions, estimates, strict=True):
        view = View.of(fit.answer, question.owners)
        formula = FormulaQuantity(question.expr, view.places)
        if np.isfinite(estimate.value) and _has_profile(fit.answer, view, formula):
            threshold = threshold_of(fit.answer, view.region, formula, level)
            lower, upper = _profile_interval(fit, optima, formula, threshold)
            if fit.stop():
                n_late += 1
            else:
                value = estimate.value
                estimate = estimate._replace(lower=min(lower, value), upper=max(upper, value))
        results.append(estimate)
    if n_late:
        warnings.warn(
            f"max_time ran out, so {n_late} interval(s) were not profiled anew. "
            "They are the approximate intervals that estimate gives without the data.",
            stacklevel=3,
        )
    return results


def _optima(fit: FinalFit) -> list[Point]:
    """Return the fit's own point, and one for each further optimum that its answer reports."""
    points = [fit.point]
    for optimum in fit.answer.optima[1:]:
        first = fit.point_with(optimum.values)
        if first.misfit < np.inf:
            point, _ = fit.surface.descend(first, Final.TOLERANCE, Final.ITERATIONS)
            points.append(point)
    return points


def _has_profile(answer: Answer, view: View, formula: FormulaQuantity) -> bool:
    """Return whether a walk can find the formula's interval.

    A random effect has a prior and no profile, and the profile of an arbitrary scale has no end.
    """
    if not view.is_reported or not formula.used:
        return False
    return not _is_arbitrary(answer, formula)


def _is_arbitrary(answer: Answer, formula: FormulaQuantity) -> bool:
    """Return whether the formula changes with a scale that the equations leave arbitrary."""
    if not answer.arbitrary.size:
        return False
    _, gradient = formula.at(answer.region.optima[0].values)
    changes = gradient[: answer.n_unknowns, None] * answer.arbitrary
    net = np.abs(changes.sum(axis=0))
    gross = np.abs(changes).sum(axis=0)
    return bool((net > 1e-6 * gross).any())


def _profile_interval(
    fit: FinalFit, optima: Sequence[Point], formula: FormulaQuantity, threshold: float
) -> tuple[float, float]:
    """Return the lowest and the highest end of the walks to both sides of each optimum that the data allow."""
    # An answer that was stored without optima has no own constants, and no starts, among those of its region.
    n_reported = len(fit.answer.region.limits)
    offset = fit.parameters.report.offset[:n_reported]
    matrix = fit.parameters.report.matrix[:n_reported]

    def value_and_gradient(shared: Array) -> tuple[float, Array]:
        value, gradient = formula.at(offset + matrix @ shared)
        return float(value), np.nan_to_num(gradient) @ matrix

    significance = fit.significance(fit.answer.findings.widening)
    least = min(point.misfit for point in optima)

    def end_from(point: Point, side: int) -> float:
        walk = Walk(fit.surface, significance, least, point, value_and_gradient, side)
        return walk.end(threshold, _TOLERANCE)

    def is_allowed(point: Point) -> bool:
        return significance.tau(point.misfit - least) < threshold

    # The valley may fork, or be too flat for a descent to follow. The traces of the fit show where else it leads.
    traced = _traced_constants(fit.answer, threshold)
    values, _ = formula(traced)
    ends = []
    for side in (-1, 1):
        furthest = max(side * end_from(point, side) for point in optima if is_allowed(point))
        beyond = np.flatnonzero(side * values > furthest)
        if len(beyond):
            point = fit.point_with(traced[beyond[np.argmax(side * values[beyond])]])
            if is_allowed(point):
                furthest = max(furthest, side * end_from(point, side))
        ends.append(side * furthest)
    lower, upper = ends
    return lower, upper


def _traced_constants(answer: Answer, threshold: float) -> Array:
    """Return the constants of the best optimum, and of each node of its traces that lies within the `threshold`."""
    best = answer.region.optima[0]
    return np.vstack([best.values, *(trace.values[np.abs(trace.taus) < threshold] for trace in best.traces)])
