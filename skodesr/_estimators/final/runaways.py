"""Bringing back constants that have run off toward 0 or infinity.

Where the likelihood is greatest in a limit, descents go on for ever smaller gains. So far out, as for v = 1e-15 in
(1 + v·x)^(1/v), the formula gives rounding errors. No profile can start from there, and the fit may even follow them.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.final.care import Care
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.optima import SAME
from skodesr._inference.descent import Spring, Surface
from skodesr._inference.objective import Point

# A constant has run off if it lies more than the first number of decades from its natural size. Those that lie more
# than the second number from theirs may have gone along with it.
_FAR = 4
_DRAGGED = 2
# The limit is reached when one more decade gains fewer nats than this.
_NEGLIGIBLE = 1e-3
# Beyond so many decades, rounding errors may have lowered the misfit, by up to so many nats.
_ROUNDED = 11
_MOST_FLATTERY = 3.0
_HELD_WITHIN = 0.05  # This is the standard deviation of a held constant, as a share of its value.


def retreat(fit: FinalFit, care: Care, natural: Array) -> None:
    """Move the fit to the first decade beyond the `natural` sizes at which it has reached its limit, if any."""
    values = fit.parameters.report.values(fit.point.z)[: len(natural)]
    decades = np.nan_to_num(np.log10(np.abs(values / natural)), posinf=0.0, neginf=0.0)
    decades[np.abs(decades) < _DRAGGED] = 0.0
    farthest = int(np.abs(decades).argmax())
    distance = abs(decades[farthest])
    if distance <= _FAR:
        return

    work_limit = fit.response.work + care.work
    highest = fit.point.misfit + (_MOST_FLATTERY if distance > _ROUNDED else SAME)
    before = np.inf
    for decade in range(1, int(distance)):
        if fit.stop() or fit.response.work > work_limit:
            return
        nearer = values * 10 ** (-decades * (1 - decade / distance))
        point = _optimum_with_held(fit, care, nearer, farthest)
        has_levelled = abs(before - point.misfit) < _NEGLIGIBLE
        if has_levelled and point.misfit < highest and fit.is_in_order(point):
            fit.restart_at(point)
            fit.flattery = _MOST_FLATTERY
            return
        before = point.misfit


def _optimum_with_held(fit: FinalFit, care: Care, constants: Array, held: int) -> Point:
    """Return the point to which the other `constants` descend while one of them is held."""
    first = fit.point_with(constants)
    if first.misfit == np.inf:
        return first
    function = fit.parameters.report.constant(held)
    spring = Spring(function, constants[held], _HELD_WITHIN * abs(constants[held]))
    surface = Surface(fit.objective, first, fit.stop)
    point, _ = surface.descend(first, care.tolerance, care.iterations, spring)
    return point
