"""From the joint maximum of constants and random effects to the maximum of the marginal likelihood.

By Laplace's approximation, the two objectives differ by one term, which _inference/laplace.py derives. Each round
takes the gradient of that term at the present point, adds it to the misfit as a linear *tilt*, makes one step of
Fisher scoring in the spreads, and fits again.
"""

from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.final.fitting import SETTLED, FinalFit, LaplaceCorrection
from skodesr._inference.laplace import LaplaceSlopes

_MOST_ROUNDS = 25
# A joint maximum that lies within this many standard errors of the marginal one is left as it is.
_SLIGHT_BIAS = 0.2
# The rounds end once the constants would move by fewer standard errors than this,
_SETTLED_SHIFT = _SLIGHT_BIAS / 10
# and the logarithm of no spread would change by as much as this.
_SETTLED_STEP = SETTLED / 2
# The restricted estimates of the spreads and the noise may lower the likelihood by this many nats.
_MOST_LOSS = 0.5


def integrate_out_effects(fit: FinalFit, tolerance: float, iterations: int) -> None:
    """Move the fit from the joint maximum to the marginal one, if that lies far enough away to matter."""
    n_random = fit.parameters.n_random
    if not n_random or fit.has_runaway:
        return
    for round_number in range(_MOST_ROUNDS):
        laplace = LaplaceSlopes(fit.objective, fit.point, fit.covariance)
        root = fit.covariance.root
        gradient = laplace.by_shared()
        if round_number == 0:
            shift = np.linalg.norm(gradient)
            if shift < _SLIGHT_BIAS:
                return
        else:
            shift = np.linalg.norm(gradient - fit.correction.tilt @ root)
        if fit.stop():
            return

        through_modes = laplace.through_modes()
        # Only the spreads of the random effects are estimated here, and not those of the starts.
        is_effect = np.arange(len(through_modes)) < n_random
        spread_steps = laplace.spread_steps(through_modes) * is_effect
        if shift < _SETTLED_SHIFT and np.abs(spread_steps).max() < _SETTLED_STEP:
            return

        correction = LaplaceCorrection(tilt=_tilt(gradient, root), freedom=-float(through_modes.sum()))
        if not _refit(fit, correction, spread_steps, tolerance, iterations):
            return


def _tilt(gradient: Array, root: Array) -> Array:
    """Return the gradient by the shared unknowns, given that by the columns of their covariance's `root`."""
    errors = np.linalg.norm(root, axis=1) + 1e-300
    correlation_root = root / errors[:, None]
    standardised, *_ = np.linalg.lstsq(correlation_root.T, gradient)
    return np.asarray(standardised / errors)


def _refit(
    fit: FinalFit, correction: LaplaceCorrection, spread_steps: Array, tolerance: float, iterations: int
) -> bool:
    """Fit again with that correction and those steps in the log spreads, and return whether the result was kept.

    A tilt is only a linear approximation. If it does not hold as far as the fit went, all is put back.
    """
    old_point = fit.point
    old_objective = fit.objective
    old_correction = fit.correction
    old_unknowns = fit.parameters.unknowns
    old_likelihood = fit.log_likelihood()

    fit.correction = correction
    priors = old_unknowns.priors * np.exp(-spread_steps)
    fit.parameters.unknowns = replace(old_unknowns, priors=priors)
    if fit.linearise_at(old_point.z, old_objective.measurements):
        fit.polish(tolerance, iterations)

    if fit.log_likelihood() < old_likelihood - _MOST_LOSS:
        fit.objective = old_objective
        fit.correction = old_correction
        fit.parameters.unknowns = old_unknowns
        fit.restart_at(old_point)
        return False
    return True
