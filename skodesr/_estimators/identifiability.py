"""Practical identifiability: which constants of an answer are *loose*, in that the data hardly determine them.

A constant is loose if its interval is open, or holds 0, or all but does. There are two exceptions. For a baseline or
a place, 0 is a value like any other, so such a constant is loose only if its error moves the model much. And a typical
value may be near 0, or be known from few groups or runs, so it is enough that each owner's own value is determined.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import USUAL_LEVEL, intervals, quantile
from skodesr._estimators.thresholds import Verdicts
from skodesr._expressions.operators import ADD, MAX, MIN, PARAMETER
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import split, walk

# A constant is examined if Wald's interval reaches further than this fraction of its value,
_WIDE_MARGIN = 0.5
# or if an end of its traced profile differs from its value by more than this factor.
_WIDE_TRACE = 5


def with_loose_constants(answer: Answer, points: Array) -> Answer:
    """Return the answer with its loose constants among its findings. `points` are the data's variables."""
    has_error = np.isfinite(answer.errors) & (answer.errors > 0)
    examined = np.flatnonzero(has_error & _may_be_loose(answer)).tolist()
    if not examined:
        return answer
    region = answer.region
    best_only = region._replace(optima=region.optima[:1])

    loose = []
    for k, (lower, upper) in zip(examined, intervals(answer, best_only, examined), strict=True):
        is_open = np.isinf(lower) or np.isinf(upper)
        if not is_open and not _holds_zero(lower, upper):
            continue
        if _is_determined_for_each_owner(answer, k):
            continue
        if is_open or not _is_baseline(answer, k) or _error_moves_model(answer, k, points):
            loose.append(k)
    if not loose:
        return answer
    return answer.found(loose=tuple(loose))


def _may_be_loose(answer: Answer) -> Array:
    """Return which unknowns need their interval, after a quick look at their errors and their traces."""
    values = answer.solution.unknowns
    freedom = answer.findings.spare
    if answer.population is not None:
        freedom = min(freedom, len(answer.owners) - 1)
    margins = quantile(USUAL_LEVEL, max(freedom, 1.0)) * answer.errors
    is_doubtful = margins > _WIDE_MARGIN * np.abs(values)

    for trace in answer.region.optima[0].traces:
        k = trace.constant
        if k >= len(values):
            continue
        if any(trace.ended) or values[k] == 0:
            is_doubtful[k] = True
            continue
        ratios = trace.values[[0, -1], k] / values[k]
        is_near = (ratios > 1 / _WIDE_TRACE) & (ratios < _WIDE_TRACE)
        if not is_near.all():
            is_doubtful[k] = True
    return np.asarray(is_doubtful)


def _holds_zero(lower: float, upper: float) -> bool:
    """Return whether an interval holds 0, or has one end that is as good as 0 beside the other."""
    return lower <= Verdicts.NEAR_ZERO * upper and upper >= Verdicts.NEAR_ZERO * lower


def _is_determined_for_each_owner(answer: Answer, k: int) -> bool:
    """Return whether unknown k differs between owners, and none has it within two standard errors of 0."""
    if not answer.own_covariances.size or not answer.spreads[k] > 0:
        return False
    own_values = answer.own_values(answer.effects)[:, k]
    is_near_zero = 2 * answer.own_errors[:, k] > np.abs(own_values)
    return not is_near_zero.any()


def _is_baseline(answer: Answer, k: int) -> bool:
    """Return whether unknown k is a term of its own in a sum, a minimum or a maximum."""
    nodes = [node for equation in answer.parametrised.equations for node in walk(equation)]
    terms = [term for node in nodes if node.op in (ADD, MIN, MAX) for term in node.args]
    for term in terms:
        _, body = split(term)
        if body.op == PARAMETER and int(body.value) == k:
            return True
    return False


def _error_moves_model(answer: Answer, k: int, points: Array) -> bool:
    """Return whether one standard error of unknown k moves any equation by much of its own spread."""
    shifted = answer.solution.unknowns.copy()
    shifted[k] += answer.errors[k]
    usual = evaluate(answer.dynamics.rates, points)
    moved = evaluate(answer.with_unknowns(shifted).dynamics.rates, points)
    changes = np.sqrt(((moved - usual) ** 2).mean(axis=1))
    is_slight = changes <= Verdicts.LOOSE * usual.std(axis=1)
    return not is_slight.all()
