"""Values of which only a limit is known. Each enters the likelihood as the probability of lying beyond it (method M3
of Beal 2001, J. Pharmacokinet. Pharmacodyn. 28).

That probability is Φ(z), where the normal score z depends on the mean m. With λ = φ(z) / Φ(z), a Newton step in m has

    the working precision  λ (λ + z) z'²    and the working target  m + 1 / ((λ + z) z')

The noise's factor 1 / τ² minimises -n log τ + ½ D τ² - Σ log Φ(τ z), for n plain values with the deviance D.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr

from skodesr._compiled import Array
from skodesr._model.likelihood import Likelihood

_SURE = 6.0  # deviations, beyond which a value that agrees has no say
_FIRST_SHARE = 0.1  # of a plain value's precision, for a limit before any fit


def _hazard(z: Array) -> Array:
    return np.asarray(np.sqrt(2 / np.pi) / erfcx(-np.minimum(z, 30.0) / np.sqrt(2)))


class Censored(NamedTuple):
    """Those of one column. The `variances` and `weights` are as a `Likelihood` takes them."""

    likelihood: Likelihood
    limits: Array
    sides: Array
    variances: Array
    weights: Array | float = 1.0

    def scores(self, means: Array) -> Array:
        scores = self.likelihood.normal_scores(self.limits, self.sides, means, self.variances, self.weights)
        return np.asarray(np.clip(scores, -1e100, 1e100))

    def dispersion(self, means: Array, deviance: float, count: float) -> float:
        """By Newton's method, as the function is convex."""
        z, count = self.scores(means), max(count, 1)
        if not (deviance < np.inf and np.isfinite(z).all()):
            return np.inf
        root = np.sqrt(count / (deviance + (np.minimum(z, 0) ** 2).sum() + 1e-200))
        for _ in range(30):
            hazard = _hazard(scaled := root * z)
            slope = deviance * root**2 - count - hazard @ scaled
            change = slope / (
                count + deviance * root**2 + np.clip(hazard * (hazard + scaled), 0, 1) @ scaled**2
            )
            root *= max(1 - change, 0.1)
            if abs(change) < 1e-9:
                break
        return self.likelihood.dispersion(count / root**2, count)

    def misfit(self, means: Array, deviance: float, count: float) -> tuple[float, float]:
        """As `Likelihood.misfit`, with the plain values' `deviance`; and the deviance that gives the same noise."""
        if not 0 < (dispersion := self.dispersion(means, deviance, count)) < np.inf:
            return np.inf, np.inf
        plain = 0.5 * (count * np.log(dispersion) + deviance / dispersion - count)
        tails = float(-log_ndtr(self.scores(means) / np.sqrt(dispersion)).sum())
        return float(plain + tails), count * dispersion if dispersion != 1 else deviance

    def working(self, means: Array | None, dispersion: float = 1.0) -> tuple[Array, Array]:
        """The targets and the precisions, beside plain values whose variances are too small by that `dispersion`."""
        plain = self.likelihood.working(self.limits, self.limits, self.variances, self.weights)[1]
        if means is None:
            return self.limits, _FIRST_SHARE * plain
        means = np.maximum(means, self.likelihood.least_mean)
        near = self.likelihood.working(means, means, self.variances, self.weights)[1]
        nudge = np.minimum(1e-5 / np.sqrt(near), 1e-5 * np.abs(means) + 1e-7 / np.sqrt(near))
        z, higher = (self.scores(at) / np.sqrt(dispersion) for at in (means, means + nudge))
        slopes, hazard = (higher - z) / nudge, _hazard(z)
        margin = np.where(z < -1e3, -1 / z, hazard + z)  # λ + z, whose digits would cancel
        counts = (z < _SURE) & (slopes != 0) & np.isfinite(slopes)
        targets = np.where(counts, means + 1 / (margin * np.where(counts, slopes, 1.0)), means)
        return targets, np.where(counts, dispersion * hazard * margin * slopes**2, 1e-12 * plain)
