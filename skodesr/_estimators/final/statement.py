"""From a final fit to all that its answer states: constants, errors, likelihood, noise and the shape of the optimum."""

from collections.abc import Sequence

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import USUAL_LEVEL, quantile
from skodesr._estimators.final.care import Care as Care
from skodesr._estimators.final.errors import ENDLESS as ENDLESS
from skodesr._estimators.final.errors import with_errors
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.judgement import Residuals, judged
from skodesr._estimators.final.marginal import integrate_out_effects
from skodesr._estimators.final.noise import grows, noise_terms
from skodesr._estimators.final.optima import SAME
from skodesr._estimators.final.optima import other_optima as other_optima
from skodesr._estimators.final.optima import try_afresh as try_afresh
from skodesr._estimators.final.study import Study
from skodesr._estimators.final.symmetries import is_meant
from skodesr._estimators.final.writing import answer_at
from skodesr._estimators.thresholds import Final
from skodesr._expressions.symbolic import quoted
from skodesr._inference.covariance import Covariance
from skodesr._inference.measurements import Measurements
from skodesr._inference.objective import Point
from skodesr._inference.regions import OneConstant
from skodesr._inference.traces import Tracer

# Tracing begins anew when it meets a better point. After this many attempts, the answer goes without traces.
_MOST_TRACINGS = 3
_UNTRACED = (
    "Not every profile was traced, so some intervals come from a linear approximation of the model. "
    "For profile-likelihood intervals, pass the data to estimate()."
)


def stated(fit: FinalFit, care: Care, others: Sequence[Array] = ()) -> Answer:
    """Return the finished answer of a polished fit. `others` hold the unknowns of further optima."""
    if care.work:
        integrate_out_effects(fit, care.tolerance, care.iterations)
    traced = _traced(fit, care)
    if traced is None:
        return stated(fit, care._replace(work=0.0), others)
    answer, tracer = traced

    answer = _with_other_optima(answer, fit, tracer, others, care)
    if not tracer.is_complete:
        answer = answer.with_remark(_UNTRACED)
    measurements = fit.measurements
    factors = fit.unbiased_factors(measurements)
    answer = with_noise(answer, fit.study, measurements, fit.point.means, factors)
    return with_likelihood(answer, measurements, fit.log_likelihood(), fit.n_parameters)


def _traced(fit: FinalFit, care: Care) -> tuple[Answer, Tracer] | None:
    """Return the judged answer with its errors and its traced profiles, and the tracer that made those.

    A walk along a profile may meet a better point, to which the fit then moves. The result is None if every
    attempt does so.
    """
    for _ in range(_MOST_TRACINGS):
        answer = _judged(fit)
        significance = fit.significance(answer.findings.widening)
        threshold = quantile(USUAL_LEVEL, fit.freedom)
        tracer = Tracer(fit.surface, significance, fit.parameters.report, fit.point.misfit, threshold)
        best = tracer.optimum(fit.point, fit.covariance, care.work)
        better = _better_point(fit, tracer)
        if better is None:
            return with_errors(answer, fit, best, significance.error_factor(0.0)), tracer
        fit.settle_at(better)
        fit.polish(care.tolerance, care.iterations)
    return None


def _better_point(fit: FinalFit, tracer: Tracer) -> Point | None:
    """Return the lowest point that the tracer met, if the fit should move there and has the time to."""
    lowest = tracer.lowest
    if lowest is None or lowest.misfit > fit.point.misfit - max(SAME, fit.flattery):
        return None
    if fit.stop() or not fit.is_in_order(lowest):
        return None
    return lowest


def _judged(fit: FinalFit) -> Answer:
    """Return the answer at the fit's present point, with its R² and the judgement of its residuals."""
    point = fit.point
    unknowns = fit.parameters.unknowns
    arguments, _ = unknowns.arguments(point.z)
    answer = answer_at(fit.parameters, point.z)
    answer = fit.study.with_means(answer, point.means, arguments)
    residuals = Residuals(
        measurements=fit.measurements,
        means=point.means,
        basis=fit.basis,
        spare=fit.residual_freedom,
        is_noise_known=fit.is_noise_known,
        n_local=len(unknowns.priors),
    )
    return judged(answer, fit.study, residuals)


def _with_other_optima(
    answer: Answer, fit: FinalFit, tracer: Tracer, others: Sequence[Array], care: Care
) -> Answer:
    """Return the answer with those of the other optima that are worth reporting, the best first."""
    points = [fit.objective.at(z) for z in others]
    for point in sorted(points, key=lambda point: point.misfit):
        if len(answer.optima) >= Final.OPTIMA:
            break
        if _is_worth_reporting(answer, fit, tracer, point):
            covariance = Covariance.within_bounds(fit.objective, point)
            optimum = tracer.optimum(point, covariance, care.work)
            answer = answer._replace(optima=(*answer.optima, optimum))
    return answer


def _is_worth_reporting(answer: Answer, fit: FinalFit, tracer: Tracer, point: Point) -> bool:
    """Return whether the data allow the optimum at that point, and the answer's intervals leave it out."""
    rise = point.misfit - fit.point.misfit
    is_allowed = tracer.significance.tau(rise) < tracer.threshold
    if not is_allowed:
        return False

    count = answer.n_unknowns
    values = tracer.report.values(point.z)
    known = [optimum.values[:count] for optimum in answer.optima]
    if not is_meant(answer, values[:count], known, is_tied=rise < SAME):
        return False

    # Where a constant is open to infinity, a fit that stalls out there, on either side, is that same limit.
    is_open = any(any(trace.opened) for trace in answer.optima[0].traces)
    if is_open and fit.is_runaway(point, Covariance.at(fit.objective, point)):
        return False

    region = answer.region
    for k in tracer.report.traced:
        lower, upper = region.interval(OneConstant(k), tracer.threshold)
        if not lower <= values[k] <= upper:
            return True
    return False


def with_noise(
    answer: Answer, study: Study, measurements: Measurements, means: Array, factors: Sequence[float]
) -> Answer:
    """Return the answer with the variance of a new value of each column, and with the notes on its noise.

    `factors` are the fitted factors on the columns' variances.
    """
    noise = []
    is_uneven = False
    for k, column in enumerate(measurements.columns):
        terms, describes_values = noise_terms(answer.findings, k, column, means[column.places], factors[k])
        noise.append(terms)
        if not describes_values:
            is_uneven = True
    for remark in _remarks_on_noise(answer, study, measurements, factors):
        answer = answer.with_remark(remark)
    return answer.found(noise=tuple(noise), uneven_noise=is_uneven)


def _remarks_on_noise(
    answer: Answer, study: Study, measurements: Measurements, factors: Sequence[float]
) -> list[str]:
    """Return a note wherever the fit chose a model of the noise that changes the constants or their errors."""
    if not answer.n_unknowns:
        return []
    findings = answer.findings
    weighted = []
    overdispersed = []
    for k, column in enumerate(measurements.columns):
        name = quoted(study.names[k])
        if grows(findings, k) or (findings.may_widen and column.likelihood.positive):
            weighted.append(name)
        if not column.likelihood.has_level and factors[k] > 1:
            overdispersed.append(f"{name} ({factors[k]:.3g})")

    remarks = []
    if weighted and answer.leaves_residuals:
        remarks.append(
            f"The noise of {some_of(weighted)} grows with its value, so the fit was weighted for relative noise. "
            "noise='additive' gives plain least squares."
        )
    if overdispersed:
        remarks.append(
            "The counts scatter more than chance alone would make them, so the errors allow for Pearson's dispersion "
            f"of {some_of(overdispersed)}."
        )
    return remarks


def with_likelihood(answer: Answer, measurements: Measurements, value: float, n_parameters: int) -> Answer:
    """Return the answer with that log likelihood and its AIC, which counts the noise's parameters too, as R does."""
    for k, column in enumerate(measurements.columns):
        n_of_noise = 0
        if column.likelihood.has_level:
            n_of_noise += 1
        if grows(answer.findings, k):
            n_of_noise += 1
        n_parameters += n_of_noise
    return answer._replace(log_likelihood=value, aic=2 * (n_parameters - value))
