"""The covariance of fitted constants, and draws from it."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, norm, qmc

from skodesr._compiled import Array
from skodesr._fitting.conversion import Converter, conversion_jacobian, converted
from skodesr._model.model import Solution

_DRAWS = 256  # Sobol's points are evenly spread only in powers of two.

# Below these eigenvalues, a direction of the information with a unit diagonal cannot be told from one without any.
# Normal equations have lost half of the digits that the Jacobian holds.
_LEAST_EIGENVALUE_OF_NORMAL_EQUATIONS = 1e-10
_LEAST_EIGENVALUE_OF_JACOBIAN = 1e-20
_UNRESOLVED_VARIANCE = 1e12  # On that scale, such a direction is given this variance.


class Uncertainty(NamedTuple):
    """The covariance of constants, in two parts."""

    covariance: Array  # This part lies in the directions that the data determine.
    unresolved: (
        Array  # This lies in the others, as if each held the least information that can be told from none.
    )

    @classmethod
    def of(cls, information: Array) -> Uncertainty:
        """Return the inverse of an `information` matrix, such as the normal equations of standardised residuals."""
        information = np.nan_to_num(information, posinf=0, neginf=0)
        scales = np.sqrt(np.maximum(information.diagonal(), 1e-200))
        eigenvalues, eigenvectors = np.linalg.eigh(information / scales / scales[:, None])
        directions = eigenvectors / scales[:, None]
        return cls._of_spectrum(eigenvalues, directions, least=_LEAST_EIGENVALUE_OF_NORMAL_EQUATIONS)

    @classmethod
    def of_jacobian(cls, jacobian: Array) -> Uncertainty:
        """Return the uncertainty from the derivatives `(constants, rows)` of standardised residuals."""
        jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
        scales = np.maximum(np.linalg.norm(jacobian, axis=1), 1e-100)
        triangle = np.linalg.qr(jacobian.T / scales, "r")
        _, singular_values, right_vectors = np.linalg.svd(triangle)
        # With fewer rows than constants, the last directions have no singular value.
        eigenvalues = np.zeros(len(scales))
        eigenvalues[: len(singular_values)] = singular_values**2
        directions = right_vectors.T / scales[:, None]
        return cls._of_spectrum(eigenvalues, directions, least=_LEAST_EIGENVALUE_OF_JACOBIAN)

    @classmethod
    def _of_spectrum(cls, eigenvalues: Array, directions: Array, least: float) -> Uncertainty:
        """Return the uncertainty, given the information along each column of `directions`."""
        is_resolved = eigenvalues > least
        resolved = directions[:, is_resolved]
        unresolved = directions[:, ~is_resolved]
        return cls(
            covariance=(resolved / eigenvalues[is_resolved]) @ resolved.T,
            unresolved=_UNRESOLVED_VARIANCE * unresolved @ unresolved.T,
        )

    def mapped(self, jacobian: Array) -> Uncertainty:
        """Return the uncertainty of quantities with that `jacobian` by the constants, by the delta method."""
        return Uncertainty(
            covariance=jacobian @ self.covariance @ jacobian.T,
            unresolved=jacobian @ self.unresolved @ jacobian.T,
        )

    @property
    def errors(self) -> Array:
        """The standard errors, which are infinite for a constant that an unresolved direction moves."""
        variances = np.abs(self.covariance.diagonal())
        is_unresolved = self.unresolved.diagonal() > variances
        return np.where(is_unresolved, np.inf, np.sqrt(variances))


def conversion(solution: Solution, convert: Converter, with_slopes: bool) -> tuple[Solution, Array]:
    """Return the `converted` solution and its `conversion_jacobian`, which is 0 for the fillings unless asked for."""
    result = converted(solution, convert)
    if with_slopes:
        return result, conversion_jacobian(solution, convert)
    n_named = len(solution.constants)
    jacobian = np.zeros((len(result.unknowns), len(solution.unknowns)))
    jacobian[:n_named, :n_named] = np.eye(n_named)
    return result, jacobian


def draws(mean: Array, covariance: Array, degrees_of_freedom: float = np.inf) -> Array:
    """Return rows from the multivariate Student distribution, which are the same on every call."""
    if not len(mean):
        return mean[None]
    standard = _standard_draws(len(mean), degrees_of_freedom)
    return np.asarray(mean + standard @ root_of(covariance).T)


@lru_cache(64)
def _standard_draws(width: int, degrees_of_freedom: float) -> Array:
    """Return quasi-random rows from the standard multivariate Student distribution."""
    uniform = qmc.Sobol(width, seed=0).random(_DRAWS)
    standard = norm.ppf(uniform)
    if degrees_of_freedom < np.inf:
        # The noise level is itself uncertain, and takes one more dimension of the sequence.
        level_quantiles = qmc.Sobol(width + 1, seed=0).random(_DRAWS)[:, -1:]
        levels = chi2.ppf(level_quantiles, degrees_of_freedom) / degrees_of_freedom
        standard /= np.sqrt(levels)
    return np.asarray(standard)


def root_of(covariance: Array) -> Array:
    """Return a square L with L Lᵀ equal to the covariance, which may be singular."""
    covariance = np.nan_to_num(covariance)
    scales = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / scales / scales[:, None])
    deviations = np.sqrt(np.maximum(eigenvalues, 0))
    return np.asarray(scales[:, None] * eigenvectors * deviations)


def interval(samples: Array, level: float) -> tuple[Array, Array]:
    """Return the central interval that holds the fraction `level` of the samples, along their first axis.

    A sample that is NaN may lie on either side, so it counts against both ends.
    """
    is_undefined = np.isnan(samples)
    low_samples = np.where(is_undefined, -np.inf, samples)
    lower = np.quantile(low_samples, (1 - level) / 2, axis=0, method="nearest")
    high_samples = np.where(is_undefined, np.inf, samples)
    upper = np.quantile(high_samples, (1 + level) / 2, axis=0, method="nearest")
    return lower, upper
