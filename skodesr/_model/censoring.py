"""Censored values, of which only a limit is known. The other values of their column are called *plain*.

A censored value enters the likelihood as the probability of lying beyond its limit (method M3 of Beal 2001,
J. Pharmacokinet. Pharmacodyn. 28). That probability is Φ(z), where the normal score z depends on the mean m. With the
inverse Mills ratio λ = φ(z) / Φ(z), a Newton step in m has

    the working precision  λ (λ + z) z'²    and the working target  m + 1 / ((λ + z) z')

The dispersion is 1 / τ², where τ minimises -n log τ + ½ D τ² - Σ log Φ(τ z), for n plain values with the deviance D.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr

from skodesr._compiled import Array
from skodesr._model.likelihood import Likelihood

# A mean that lies so many standard deviations beyond its limit agrees with it for sure, and is pulled no further.
_SURE_SCORE = 6.0
# Before any fit, a limit is treated as a value with this fraction of a plain value's precision.
_FIRST_PRECISION = 0.1
# The most Newton steps for the dispersion, and the least factor by which one step may multiply τ.
_MOST_STEPS = 30
_LEAST_STEP_FACTOR = 0.1


def _inverse_mills_ratio(z: Array) -> Array:
    """Return λ = φ(z) / Φ(z), in a way that does not overflow in either tail."""
    scaled_tail = erfcx(-np.minimum(z, 30.0) / np.sqrt(2))
    return np.asarray(np.sqrt(2 / np.pi) / scaled_tail)


class Censored(NamedTuple):
    """The censored values of one column. Each array has an entry for each of them, and so have any `means`."""

    likelihood: Likelihood
    limits: Array
    # A side is 1 if the value lies below its limit, and -1 if it lies above.
    sides: Array
    # The variances and weights are as a `Likelihood` takes them.
    variances: Array
    weights: Array | float = 1.0

    def scores(self, means: Array) -> Array:
        """Return the normal score z of each value, at a dispersion of 1."""
        scores = self.likelihood.normal_scores(self.limits, self.sides, means, self.variances, self.weights)
        return np.asarray(np.clip(scores, -1e100, 1e100))

    def dispersion(self, means: Array, deviance: float, count: float) -> float:
        """Return the most likely dispersion of these values together with `count` plain ones of that `deviance`.

        The function of τ in the module's docstring is convex, so Newton's method finds its minimum.
        """
        z = self.scores(means)
        count = max(count, 1)
        if not (deviance < np.inf and np.isfinite(z).all()):
            return np.inf

        # At first, each mean that is on the wrong side of its limit counts as if the limit were a plain value.
        violations = (np.minimum(z, 0) ** 2).sum()
        tau = np.sqrt(count / (deviance + violations + 1e-200))
        for _ in range(_MOST_STEPS):
            relative_step = _newton_step(tau, z, deviance, count)
            tau *= max(1 - relative_step, _LEAST_STEP_FACTOR)
            if abs(relative_step) < 1e-9:
                break
        return self.likelihood.dispersion(count / tau**2, count)

    def misfit(self, means: Array, deviance: float, count: float) -> tuple[float, float]:
        """Return the misfit of the whole column as `Likelihood.misfit` defines it, and an equivalent deviance.

        `deviance` and `count` are those of the plain values. The equivalent deviance is the one from which the plain
        values alone would give the same dispersion.
        """
        dispersion = self.dispersion(means, deviance, count)
        if not 0 < dispersion < np.inf:
            return np.inf, np.inf
        plain_misfit = 0.5 * (count * np.log(dispersion) + deviance / dispersion - count)
        z = self.scores(means) / np.sqrt(dispersion)
        censored_misfit = float(-log_ndtr(z).sum())
        misfit = float(plain_misfit + censored_misfit)
        if dispersion == 1:
            return misfit, deviance
        return misfit, count * dispersion

    def working(self, means: Array | None, dispersion: float = 1.0) -> tuple[Array, Array]:
        """Return the working targets and precisions around the `means`, which are None before any fit.

        The precisions suit plain values whose variances are too small by the factor `dispersion`.
        """
        plain_precision = self._plain_precision(self.limits)
        if means is None:
            return self.limits, _FIRST_PRECISION * plain_precision

        means = np.maximum(means, self.likelihood.least_mean)
        z, derivative = self._scores_with_derivatives(means, dispersion)
        mills_ratio = _inverse_mills_ratio(z)
        # Far below 0, the sum λ + z would be lost to rounding, so its asymptote stands in for it.
        margin = np.where(z < -1e3, -1 / z, mills_ratio + z)

        is_informative = (z < _SURE_SCORE) & (derivative != 0) & np.isfinite(derivative)
        safe_derivative = np.where(is_informative, derivative, 1.0)
        targets = means + 1 / (margin * safe_derivative)
        precisions = dispersion * mills_ratio * margin * derivative**2
        return (
            np.where(is_informative, targets, means),
            np.where(is_informative, precisions, 1e-12 * plain_precision),
        )

    def _plain_precision(self, values: Array) -> Array:
        """Return the working precision of plain `values` that their means meet exactly."""
        _, precision = self.likelihood.working(values, values, self.variances, self.weights)
        return precision

    def _scores_with_derivatives(self, means: Array, dispersion: float) -> tuple[Array, Array]:
        """Return z and its derivative z' by the mean, which is a forward difference."""
        # The step is small against the standard deviation, and against the mean itself unless that is next to 0.
        root_precision = np.sqrt(self._plain_precision(means))
        step = np.minimum(1e-5 / root_precision, 1e-5 * np.abs(means) + 1e-7 / root_precision)
        z = self.scores(means) / np.sqrt(dispersion)
        z_after_step = self.scores(means + step) / np.sqrt(dispersion)
        return z, (z_after_step - z) / step


def _newton_step(tau: float, z: Array, deviance: float, count: float) -> float:
    """Return the fraction of τ that one step of Newton's method takes off it."""
    scores = tau * z
    mills_ratio = _inverse_mills_ratio(scores)
    curvatures = np.clip(mills_ratio * (mills_ratio + scores), 0, 1)
    # These are the objective's first derivative times τ, and its second derivative times τ².
    first = deviance * tau**2 - count - mills_ratio @ scores
    second = count + deviance * tau**2 + curvatures @ scores**2
    return float(first / second)
