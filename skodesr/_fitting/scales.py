"""The arbitrary scales of a fit's hidden states, which must be held while it is fitted.

A hidden state would otherwise shrink, to escape its prior. `_model/symmetries.py` finds such scales.
"""

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._model.symmetries import Symmetries

_LESSER_MERIT = 0.2  # The factor for an unknown that is no coefficient in the rate of a measured state.


def symmetries_of(fit: Fit) -> Symmetries:
    without_effects = fit.population.with_effects(np.zeros(len(fit.population.spreads), bool))
    dynamics, slots = without_effects.dynamics(fit.model, fit.solution)
    return Symmetries.of(fit.model, dynamics, slots, len(fit.unknowns))


def held_unknowns(fit: Fit, symmetries: Symmetries) -> list[int]:
    """The unknowns that fix the scales. Large coefficients in the rates of measured states are preferred."""
    if not symmetries.count:
        return []
    holes = fit.model.holes
    merits = np.minimum(np.abs(fit.unknowns), 1.0)
    for (part, _, inner), k in fit.places.items():
        equation = holes[part].equation if 0 <= part < len(holes) else None
        is_measured = equation is not None and equation < len(fit.model.likelihoods)
        if inner or not is_measured:
            merits[k] *= _LESSER_MERIT
    return symmetries.pivots(merits)


def normalised(fit: Fit, symmetries: Symmetries) -> Fit:
    """With each found state positive and of size 1, as far as that is arbitrary."""
    if not symmetries.count:
        return fit
    owners = fit.states[-1, np.argmax(symmetries.states == 1, axis=0)]
    may_change_sign = (symmetries.unknowns % 1 == 0).all(axis=0)
    signs = np.where(may_change_sign & (owners.mean(axis=1) < 0), -1, 1)
    factors = signs / np.sqrt((owners**2).mean(axis=1) + 1e-12)
    # A scale that reaches a named constant is the user's to fix.
    factors[symmetries.unknowns[: len(fit.model.constants)].any(axis=0)] = 1.0
    return fit.rescaled(symmetries, factors)
