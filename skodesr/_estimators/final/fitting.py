"""The printed model of an answer, fitted to all its data by maximum likelihood.

Descents of the misfit alternate with new estimates of the noise, as in iteratively reweighted least squares.
No step of this can end worse than it began.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.noise import (
    dispersion,
    grows,
    largest_log_change,
    measurements_of,
    with_free_noise,
    with_least_noise,
    without_unclear_growth,
)
from skodesr._estimators.final.parameters import Parameters
from skodesr._estimators.final.study import Study
from skodesr._expressions.tree import parameters_of
from skodesr._inference.covariance import Covariance
from skodesr._inference.descent import Surface
from skodesr._inference.measurements import Measurements
from skodesr._inference.noise_formula import NoiseFormula
from skodesr._inference.objective import Objective, Point
from skodesr._inference.profiles import Significance
from skodesr._model.catalogue.ordering import keeps_order

# The weights have settled when the logarithm of none changes by more than this.
SETTLED = 0.02
_MOST_REWEIGHTINGS = 8
# A valley is thin if a constant's error is this many times what it would be if the others were known.
_THIN_VALLEY = 300.0
# A constant has run away if its error is this many times its value.
_RUNAWAY = 10.0
# An estimate of the noise is divided by no fewer degrees of freedom than this.
_LEAST_FREEDOM = 0.5
# Laplace's correction may take away at most this fraction of a column's degrees of freedom.
_MOST_FREEDOM_LOST = 0.7


class LaplaceCorrection(NamedTuple):
    """What moves a fit with random effects from the joint to the marginal maximum; see marginal.py."""

    tilt: Array = np.zeros(0)  # The gradient of Laplace's term by the shared unknowns.
    freedom: float = 0.0  # What that term adds to the degrees of freedom of the noise.


class _Linearisation:
    """What follows from the Jacobian at one point. Each part is computed when it is first needed."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self._objective = objective
        self._point = point

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance.within_bounds(self._objective, self._point)

    @cached_property
    def basis(self) -> Array:
        return self.covariance.basis(self._objective, self._point)

    @cached_property
    def freedom_by_column(self) -> Array:
        """Each column's residual degrees of freedom: its count of values, less the sum of their leverages."""
        leverages = (self.basis**2).sum(axis=1)
        freedoms = []
        for column in self._objective.measurements.columns:
            spent = leverages[column.places].sum()
            freedoms.append(column.count - spent)
        return np.array(freedoms)


class FinalFit:
    """The fit of one answer to a study. Call `begin` first, and then `polish`.

    `stop` is asked between steps, and says whether the time is over.
    """

    # These exist once `begin` has succeeded.
    objective: Objective
    surface: Surface
    point: Point

    def __init__(self, answer: Answer, study: Study, stop: Callable[[], bool]) -> None:
        self.answer = answer
        self.study = study
        self.stop = stop
        self.parameters = Parameters(answer, study)
        self.response = study.response(answer)
        self.noise = None
        if answer.model.sigmas:
            self.noise = NoiseFormula(
                answer.model.sigmas, study.values.columns, study.values.bounds, study.inputs()
            )
        self.correction = LaplaceCorrection()
        # If the fit is near a limit, rounding errors further out may feign a gain of so many nats.
        self.flattery = 0.0

    @cached_property
    def first_means(self) -> Array:
        return self._means_at(self.parameters.first)

    def begin(self, is_draft: bool, starts: Iterable[Array] = ()) -> bool:
        """Linearise the model at the answer's constants, and return whether that succeeded.

        If the model has no solution there, the first of the `starts` at which it has one is taken.
        """
        z = self.parameters.first
        means = self.first_means
        remaining = iter(starts)
        while not np.isfinite(means).all():
            constants = next(remaining, None)
            if constants is None or self.stop():
                return False
            z = self.parameters.nearest(z, constants)
            means = self._means_at(z)

        if is_draft:
            findings = without_unclear_growth(self.study, self.answer.findings, means)
            self.answer = self.answer._replace(findings=findings)
            self.parameters.answer = self.answer
        self._first_z = z
        return self.linearise_at(z, self._measurements(means))

    def _means_at(self, z: Array) -> Array:
        arguments, _ = self.parameters.unknowns.arguments(z)
        return self.response.means(arguments)

    def _measurements(self, means: Array) -> Measurements:
        """Return the measurements with their weights at those means, and a floor on the noise of short columns."""
        measurements = measurements_of(self.study, self.answer.findings, means, self.answer.model.sigmas)
        columns = measurements.columns
        unknowns = self.parameters.unknowns
        has_short_column = any(column.count <= unknowns.n_shared + 1 for column in columns)
        if len(columns) < 2 or not has_short_column:
            return measurements

        objective = Objective(self.response, measurements, unknowns, noise=self.noise)
        point = objective.at(self._first_z)
        if point.misfit == np.inf:
            return measurements
        n_acting = []
        for column in columns:
            acts = point.slopes[column.places].any(axis=0)
            n_acting.append(int(acts.sum()))
        return with_least_noise(measurements, means, n_acting)

    # Moving from point to point.

    def linearise_at(self, z: Array, measurements: Measurements) -> bool:
        """Go on from `z` with a new objective for those measurements, and return whether it is finite there.

        If it is not, the fit stays as it was.
        """
        objective = Objective(
            self.response, measurements, self.parameters.unknowns, self.correction.tilt, self.noise
        )
        point = objective.at(z)
        if point.misfit == np.inf:
            return False
        self.objective = objective
        self.restart_at(point)
        return True

    def restart_at(self, point: Point) -> None:
        """Move to a point that is so far away that the scales of the unknowns must be learnt anew."""
        self.surface = Surface(self.objective, point, self.stop)
        self.settle_at(point)

    def settle_at(self, point: Point) -> None:
        """Move to a point nearby, and keep the scales of the unknowns."""
        self.point = point
        self._linearisation = _Linearisation(self.objective, point)

    def point_with(self, constants: Array) -> Point:
        """Return the point that has those constants, and is otherwise like the present one."""
        z = self.parameters.nearest(self.point.z, constants)
        return self.objective.at(z)

    def polish(self, tolerance: float, iterations: int, rounds: int = _MOST_REWEIGHTINGS) -> None:
        """Move to the nearest maximum of the likelihood, with new weights in each round until they settle."""
        if self.has_random_effects:
            self._reweigh()
        for _ in range(min(rounds, iterations // 2)):
            point, _converged = self.surface.descend(self.point, tolerance, iterations)
            if point is not self.point:
                self.settle_at(point)
            if self.stop():
                break
            has_changed = self._sharpen() or self._reweigh()
            if not has_changed:
                break

    def _sharpen(self) -> bool:
        """Take more precise derivatives in a thin valley, where they all but cancel. Return whether that was done."""
        errors = np.linalg.norm(self.covariance.root, axis=1)
        inverse_conditional_errors = self.objective.lengths(self.point)[: len(errors)]
        inflations = errors * inverse_conditional_errors
        if not (inflations > _THIN_VALLEY).any():
            return False
        if not self.response.sharpen():
            return False
        return self.linearise_at(self.point.z, self.objective.measurements)

    def _reweigh(self) -> bool:
        """Take the weights of the present point, if they differ from those that led there. Return whether they do."""
        before = self.objective.measurements
        after = before
        if any(grows(self.answer.findings, k) for k in range(len(before.columns))):
            after = self._measurements(self.point.means)
        if not self._profiles_noise:
            after = after.holding(self.unbiased_factors(after))

        tolerance = SETTLED
        if self.has_random_effects:
            tolerance = SETTLED / 10
        if largest_log_change(before, after) > tolerance:
            return self.linearise_at(self.point.z, after)
        return False

    # What holds at the present point.

    @property
    def measurements(self) -> Measurements:
        return self.objective.measurements_at(self.point.z, self.point.means)

    @property
    def covariance(self) -> Covariance:
        return self._linearisation.covariance

    @property
    def basis(self) -> Array:
        """A root of the hat matrix, as `Covariance.basis` gives it."""
        return self._linearisation.basis

    @property
    def has_runaway(self) -> bool:
        return self.is_runaway(self.point, self.covariance)

    def is_runaway(self, point: Point, covariance: Covariance) -> bool:
        """Return whether a constant has next to no effect at that point, like one that has run off to infinity."""
        if covariance.unresolved.size:
            return True
        report = self.parameters.report
        root = report.matrix[report.traced] @ covariance.root
        errors = np.linalg.norm(root, axis=1)
        values = report.values(point.z)[report.traced]
        is_vague = errors > _RUNAWAY * np.abs(values)
        return bool((is_vague & (values != 0)).any())

    def is_in_order(self, point: Point) -> bool:
        """Return whether a point's constants are in the order that the catalogue asks of this model."""
        constants = self.parameters.report.values(point.z)
        return keeps_order(self.answer.model, constants)

    @property
    def has_random_effects(self) -> bool:
        return bool(self.parameters.unknowns.priors.any())

    @property
    def n_parameters(self) -> int:
        """The count of fitted parameters, with the spreads and the starts, but without those of the noise."""
        unknowns = self.parameters.unknowns
        n_spreads = np.count_nonzero(unknowns.priors)
        n_free_per_owner = np.count_nonzero(unknowns.priors == 0)
        return int(unknowns.n_shared + n_free_per_owner * self.parameters.count + n_spreads)

    def log_likelihood(self) -> float:
        """Return the log likelihood as R's `logLik` does: at the likeliest noise, and for counts at dispersion 1."""
        if self.has_random_effects:
            return self.objective.log_likelihood(self.point)
        measurements = with_free_noise(self.measurements)
        return -measurements.misfit(self.point.means)

    # The noise and its degrees of freedom.

    @property
    def _profiles_noise(self) -> bool:
        """Whether the noise is estimated anew at each point. Beside a known variance or a prior it must be held."""
        if self.has_random_effects:
            return False
        return all(column.likelihood.has_level for column in self.objective.measurements.columns)

    @property
    def is_noise_known(self) -> bool:
        """Whether no variance comes from the residuals, as a level, a dispersion or a formula's constants."""
        if any(map(parameters_of, self.answer.model.sigmas.values())):
            return False
        for column in self.objective.measurements.columns:
            factor = column.held or 1.0
            if column.likelihood.has_level or factor != 1:
                return False
        return True

    @property
    def residual_freedom(self) -> float:
        """The residual degrees of freedom of all columns together."""
        total = float(self._linearisation.freedom_by_column.sum())
        return max(round(total, 2), 0.0)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of Student's distribution in an interval. Known noise has infinitely many."""
        if self.is_noise_known:
            return np.inf
        return max(self.residual_freedom, 1.0)

    def unbiased_factors(self, measurements: Measurements) -> list[float]:
        """Return the factor on each column's variances, allowing for the degrees of freedom that the fit spent."""
        means = self.point.means
        freedoms = self._linearisation.freedom_by_column
        likeliest = with_free_noise(measurements).factors(means)
        factors = []
        for k, column in enumerate(measurements.columns):
            if column.likelihood.has_level:
                factor = likeliest[k] * self._bessel_correction(measurements, k)
            elif column.likelihood.absolute:
                factor = 1.0
            else:
                factor = dispersion(column, means[column.places], freedoms[k])
            factors.append(factor)
        return factors

    def _bessel_correction(self, measurements: Measurements, k: int) -> float:
        """Return the count of values over their degrees of freedom, which unbiases the variance of column k."""
        freedoms = self._linearisation.freedom_by_column
        if self._profiles_noise:
            return measurements.count / max(freedoms.sum(), _LEAST_FREEDOM)
        count = measurements.columns[k].count
        shift = self.correction.freedom * count / measurements.count
        freedom = freedoms[k] + max(shift, -_MOST_FREEDOM_LOST * freedoms[k])
        return count / max(freedom, _LEAST_FREEDOM)

    def significance(self, widening: float) -> Significance:
        """Return how a rise of the misfit reads as a t statistic.

        `widening` is the factor on each variance that allows for correlated residuals.
        """
        measurements = self.objective.measurements
        count = measurements.count
        proportions = [column.count / count for column in measurements.columns]
        inefficiencies = [column.likelihood.inefficiency for column in measurements.columns]
        inefficiency = float(np.dot(proportions, inefficiencies))
        if not self._profiles_noise:
            return Significance(np.inf, widening, inefficiency)
        inflation = widening * count / self.freedom
        return Significance(count, inflation, inefficiency)
