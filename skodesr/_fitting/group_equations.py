"""The linear mixed-effects model that each step of a fit to groups solves.

Group g has the constants θ + η, with η ~ N(0, σ² Λ²) and Λ diagonal. Linearised, with the Jacobian J and the working
residual z of that group, the effects η integrate out (Lindstrom and Bates 1990, Biometrics 46):

    A = I + Λ JᵀJ Λ,    P = Λ A⁻¹ Λ,    S = Σ [J z]ᵀ (I - J P Jᵀ) [J z],    η = P Jᵀ (z - J δθ)

S holds the normal equations of δθ and the error E that they leave. The misfit is ½ n log E + ½ Σ log det A.
Each spread is updated by MacKay's rule: the squared effects, over how many of them the data determine.

The entries of Λ are called *ratios*, since each is the spread of an effect over that of the noise.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array

_RATIO_UPDATES = 8
# A ratio stays between these multiples of its unknown's standard error at unit noise.
_LEAST_RATIO = 1e-3
_LARGEST_RATIO = 1e6


class Solved(NamedTuple):
    """The optimum of the linearised model."""

    misfit: float
    log_determinant: float  # This is Σ log det A.
    level: float  # This is σ².
    ratios: Array  # This is the diagonal of Λ.
    step: Array  # This is δθ.
    effects: Array  # This is η, with the shape (groups, unknowns).
    normal: Array  # This is S.


class _Optimum(NamedTuple):
    """The optimum at fixed ratios, with the matrices that an update of those needs. Most have one for each group."""

    scaled_precision: Array  # This is A.
    effect_covariance: Array  # This is P, the covariance of η over σ² if θ were known.
    absorbed: Array  # This is P JᵀJ, by which the effects make up for a change of θ.
    normal: Array  # This is S.
    step_covariance: Array  # This is the covariance of δθ over σ².
    step: Array
    effects: Array
    error: float
    level: float


class GroupEquations:
    """The normal equations of all groups. `grams` holds [J z]ᵀ [J z] for each, from `count` values in all.

    Only the typical constants that are marked as `moving` take a step. No error counts as less than the `floor`.
    With `known_noise`, σ is 1.
    """

    def __init__(self, grams: Array, *, count: int, moving: Array, floor: float, known_noise: bool) -> None:
        self.grams = grams
        self.count = count
        self.floor = floor
        self.known_noise = known_noise
        self.information = grams[:, :-1, :-1]
        self.norms = np.sqrt(np.einsum("gii->i", self.information)) + 1e-150
        self.directions = np.diag(1 / self.norms)[:, moving]

    def solved_at(self, ratios: Array) -> Solved:
        """Return the optimum with the `ratios` as they are."""
        optimum = self._optimum(ratios)
        _, log_determinants = np.linalg.slogdet(optimum.scaled_precision)
        log_determinant = float(log_determinants.sum())
        deviance = optimum.error
        if not self.known_noise:
            deviance = self.count * np.log(optimum.error / self.count)
        return Solved(
            misfit=0.5 * (deviance + log_determinant),
            log_determinant=log_determinant,
            level=optimum.level,
            ratios=ratios,
            step=optimum.step,
            effects=optimum.effects,
            normal=optimum.normal,
        )

    def solved_from(self, ratios: Array) -> Solved:
        """Return the optimum with the `ratios` estimated anew, from those values. A ratio of zero stays zero."""
        for _ in range(_RATIO_UPDATES):
            if not (ratios > 0).any():
                break
            ratios = self._updated(ratios)
        return self.solved_at(ratios)

    def _optimum(self, ratios: Array) -> _Optimum:
        """Return the step and the effects that are best at these `ratios`."""
        n = len(ratios)
        grams = self.grams
        scaled_precision = np.eye(n) + ratios[:, None] * self.information * ratios
        effect_covariance = ratios[:, None] * np.linalg.inv(scaled_precision) * ratios
        gains = effect_covariance @ grams[:, :n]  # This is P Jᵀ [J z].
        normal = (grams - grams[:, :, :n] @ gains).sum(axis=0)

        step_covariance = _inverse_within(self.directions, normal[:n, :n])
        step = step_covariance @ normal[:n, n]
        remaining = normal[n, n] - normal[n, :n] @ step
        error = max(remaining, 0.0) + self.floor
        level = 1.0
        if not self.known_noise:
            level = error / max(self.count - n, 1)
        absorbed = gains[:, :, :n]
        return _Optimum(
            scaled_precision=scaled_precision,
            effect_covariance=effect_covariance,
            absorbed=absorbed,
            normal=normal,
            step_covariance=step_covariance,
            step=step,
            effects=gains[:, :, n] - absorbed @ step,
            error=error,
            level=level,
        )

    def _updated(self, ratios: Array) -> Array:
        """Return the `ratios` after one update by MacKay's rule."""
        optimum = self._optimum(ratios)
        varies = ratios > 0
        from_step = optimum.absorbed @ optimum.step_covariance @ optimum.absorbed.transpose(0, 2, 1)
        posterior_variances = np.einsum("gii->i", optimum.effect_covariance + from_step)
        n_undetermined = posterior_variances[varies] / ratios[varies] ** 2
        n_determined = np.maximum(len(self.grams) - n_undetermined, 1e-9)
        squared_effects = (optimum.effects[:, varies] ** 2).sum(axis=0)
        wanted = np.sqrt(squared_effects / n_determined / optimum.level)

        norms = self.norms[varies]
        updated = ratios.copy()
        updated[varies] = np.clip(wanted, _LEAST_RATIO / norms, _LARGEST_RATIO / norms)
        return updated


def _inverse_within(directions: Array, normal: Array) -> Array:
    """Return D (Dᵀ N D)⁺ Dᵀ, in a third of the time that `pinv` takes for so small a matrix."""
    eigenvalues, eigenvectors = np.linalg.eigh(directions.T @ normal @ directions)
    sizes = np.abs(eigenvalues)
    is_resolved = sizes > 1e-13 * sizes.max(initial=0)
    axes = directions @ eigenvectors[:, is_resolved]
    return np.asarray(axes / eigenvalues[is_resolved] @ axes.T)
