"""The noise on one measured column.

A likelihood gives its true value, which ranks models, and a *working* target and precision, with which a step
of least squares is a step toward its maximum. That is iteratively reweighted least squares (Green 1984,
J. R. Stat. Soc. B 46), so the kernels know only sums of squares. For a value y with the mean m:

    kind        deviance                          working target       working precision
    additive    (y - m)² / v                      y                    1 / v
    relative    (log y - log m)² / v              m + m log(y / m)     1 / (v m²)
    poisson     2 (y log(y / m) - y + m)          y                    1 / m
    robust      (ν + 1) log(1 + (y - m)² / ν v)   y                    (ν + 1) / (ν v + (y - m)²)

"auto" is additive with a variance v that may grow with m.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from skodesr._compiled import Array

KINDS = ("auto", "additive", "relative", "poisson", "robust")
_NU = 4.0  # Student's degrees of freedom; Lange, Little and Taylor (1989) found 4 to serve widely
_REACH = 30.0  # a mean that is further than this factor from its value is linearised nearer to it


class Likelihood(NamedTuple):
    kind: str = "auto"
    absolute: bool = False  # whether the variance is known
    unit: float = (
        1.0  # for Poisson noise, one count; for relative noise, the size below which a value is zero
    )

    @property
    def is_gaussian(self) -> bool:
        """Whether the working sum of squares is the deviance."""
        return self.kind in ("auto", "additive")

    def _log(self, values: Array) -> Array:
        """The logarithm up to a constant, but linear through zero, where a run may start."""
        return np.asarray(np.arcsinh(values / self.unit))

    def level(self, y: Array, mean: Array, weights: Array | float = 1.0) -> float:
        """The most likely v at a weight of 1."""
        squares = weights * (self._log(y) - self._log(mean) if self.kind == "relative" else y - mean) ** 2
        if self.kind != "robust":
            return float(squares.mean())
        level = float(np.median(squares)) + 1e-300
        for _ in range(8):
            level = float(np.mean((_NU + 1) * squares / (_NU + squares / level))) + 1e-300
        return level

    def working(
        self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """The target and the precision. `weights` are for counts, since the other kinds have them in `variance`."""
        if self.kind == "relative":
            near = np.clip(mean, y / _REACH - self.unit, y * _REACH + self.unit)
            size = np.hypot(near, self.unit)
            return near + size * (self._log(y) - self._log(near)), 1 / (variance * size**2)
        if self.kind == "poisson":
            return y, weights / (self.unit * np.maximum(self._rate(mean), y / _REACH))
        if self.kind == "robust":
            return y, (_NU + 1) / (_NU * variance + (y - mean) ** 2)
        return y, np.broadcast_to(1 / variance, y.shape)

    def _rate(self, mean: Array) -> Array:
        return np.asarray(np.maximum(mean, 1e-3 * self.unit))

    def deviance(self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0) -> float:
        if self.kind == "relative":
            return float(((self._log(y) - self._log(mean)) ** 2 / variance).sum())
        if self.kind == "poisson":
            rate = self._rate(mean)
            return float(
                2 * (weights * (xlogy(y, y / rate) - y + rate + np.maximum(-mean, 0))).sum() / self.unit
            )
        squares = (y - mean) ** 2 / variance
        return float((_NU + 1) * np.log1p(squares / _NU).sum() if self.kind == "robust" else squares.sum())

    def log_weights(self, y: Array, variance: Array | float) -> float:
        """The logarithm of the density's normalising factor, but for what all models share."""
        if self.kind == "poisson":
            return float(-0.5 * np.log(self.unit * (y + self.unit / 6)).sum())
        sizes = np.hypot(y, self.unit) if self.kind == "relative" else np.ones(len(y))
        return float(-0.5 * np.log(variance * sizes**2).sum())

    def dispersion(self, deviance: float, count: float) -> float:
        """The factor on the variance that a deviance calls for. Counts may scatter more than Poisson's, never less."""
        if self.absolute or self.kind == "robust":
            return 1.0
        return max(deviance / count, 1.0) if self.kind == "poisson" else deviance / count

    def misfit(self, deviance: float, count: float) -> float:
        """The negative log likelihood in nats at the most likely dispersion, plus `log_weights`."""
        if not 0 < deviance < np.inf:
            return 0.0 if deviance == 0 else np.inf
        dispersion = self.dispersion(deviance, count)
        return float(0.5 * (count * np.log(dispersion) + deviance / dispersion - count))

    @property
    def inefficiency(self) -> float:
        """The working information over Fisher's."""
        return (_NU + 3) / (_NU + 1) if self.kind == "robust" else 1.0
