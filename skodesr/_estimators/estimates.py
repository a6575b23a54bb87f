"""The value, the standard error and the interval of any function g of an answer's constants.

A standard error is the delta method's: √(∇gᵀ C ∇g). An interval is that of the profile likelihood. Here it comes from
the traces that the fit has kept. Given the data again, final/profiling.py walks along the profile of g itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._inference import regions
from skodesr._inference.regions import Region

USUAL_LEVEL = 0.95


class Estimate(NamedTuple):
    """One row of the table that `estimate` returns. The names of the fields are its columns."""

    value: float
    std_error: float
    lower: float
    upper: float


def quantile(level: float, freedom: float) -> float:
    """Return Student's quantile for a two-sided interval. With infinite `freedom` it is the normal one."""
    return float(stdtrit(min(freedom, 1e9), (1 + level) / 2))


def _residual_freedom(answer: Answer) -> float:
    return max(answer.findings.freedom, 1.0)


def _effective_freedom(answer: Answer, gradient: Array, error: float) -> float:
    """Return the degrees of freedom of a function with that `gradient` by the typical unknowns and that `error`.

    The part of its variance that comes from the spread between owners has only one degree less than their count.
    Satterthwaite's (1946) formula combines that with the residual degrees of freedom.
    """
    within = _residual_freedom(answer)
    n_owners = len(answer.owners)
    if answer.population is None or n_owners < 2 or not 0 < error < np.inf:
        return within
    is_random = np.ones(len(gradient), bool)
    is_random[list(answer.own_constants)] = False
    by_random = gradient * is_random
    if not (by_random * answer.varies).any():
        return within

    variance_between = ((by_random * answer.spreads) ** 2).sum() / n_owners
    fraction = min(variance_between / error**2, 1.0)
    inverse = fraction**2 / (n_owners - 1) + (1 - fraction) ** 2 / within
    return float(1 / (inverse + 1e-300))


def _at_optimum(region: Region, quantity: regions.Quantity) -> tuple[float, Array]:
    """Return the value and the gradient of a quantity at the best optimum."""
    (value,), (gradient,) = quantity(region.optima[0].values[None])
    return float(value), gradient


def threshold_of(answer: Answer, region: Region, quantity: regions.Quantity, level: float) -> float:
    """Return the t statistic at which the quantity's interval of that level ends."""
    _, gradient = _at_optimum(region, quantity)
    freedom = _effective_freedom(answer, gradient[: answer.n_unknowns], region.error(quantity))
    return quantile(level, freedom)


def estimated(answer: Answer, region: Region, quantity: regions.Quantity, level: float) -> Estimate:
    """Return the estimate of a quantity from the shape of the likelihood that the `region` has kept."""
    value, gradient = _at_optimum(region, quantity)
    if not np.isfinite([value, *gradient]).all():
        return Estimate(value, np.nan, np.nan, np.nan)
    threshold = threshold_of(answer, region, quantity, level)
    lower, upper = region.interval(quantity, threshold, curved=True)
    error = region.error(quantity)
    if error == np.inf and lower == upper:
        # The variance has overflowed, so the profile could not take a step.
        return Estimate(value, error, np.nan, np.nan)
    return Estimate(value, error, lower, upper)


def intervals(answer: Answer, region: Region, chosen: Sequence[int]) -> Array:
    """Return the intervals of the `chosen` unknowns at the usual level, as `(chosen, 2)`.

    An unknown with a parabolic profile, a single optimum and no spread has Wald's interval, which is quick.
    """
    threshold = quantile(USUAL_LEVEL, _residual_freedom(answer))
    traced = {trace.constant for trace in region.optima[0].traces}
    low, high = np.hsplit(answer.limits, 2)
    with np.errstate(all="ignore"):
        margins = np.outer(answer.errors, [-threshold, threshold])
        ends = np.clip(answer.solution.unknowns[:, None] + margins, low, high)
        for k in chosen:
            if k in traced or answer.varies[k] or len(region.optima) > 1:
                estimate = estimated(answer, region, regions.OneConstant(k), USUAL_LEVEL)
                ends[k] = estimate.lower, estimate.upper
    return np.asarray(ends[list(chosen)])
