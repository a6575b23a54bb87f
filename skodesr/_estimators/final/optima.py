"""The search for other maxima of the likelihood, by descents from other starts.

A better maximum replaces the fit's. One that is nearly as good is handed back, so that it can be reported.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import quantile
from skodesr._estimators.final.care import Care
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.thresholds import Final
from skodesr._inference.descent import Surface
from skodesr._inference.objective import Point
from skodesr._inference.quadratic import Quadratic
from skodesr._model.catalogue.ordering import keeps_order

# Two optima whose misfits differ by fewer nats than this are equally good.
SAME = 0.02
# A descent from another start ends when it gains fewer nats than this.
_TOLERANCE = SAME / 20
# A descent from a fresh start agrees with the fit if it ends within this many nats of it.
_AGREEMENT = 5 * SAME
# Another optimum is kept if it lies within the confidence region of this level.
_KEPT_LEVEL = 0.99
# A start is promising while a full Gauss-Newton step would leave it at most this many nats out of reach.
_PROMISING = 10.0
# A descent from another start goes in rounds of a few iterations, and may be given up after each.
_ITERATIONS_PER_ROUND = 5
_ROUNDS_IF_SCREENED = 8
_ROUNDS = 16
# Constants are swapped only in a model with at most this many, and only if their ratio is below the second number.
_MOST_EXCHANGED = 10
_WIDEST_EXCHANGE = 300.0


class Start(NamedTuple):
    """Constants from which to look for another optimum."""

    constants: Array
    is_screened: (
        bool  # Whether it is dropped as soon as the linearised model sees no way to come near the best.
    )


def further_starts(answer: Answer, alternatives: Sequence[Array]) -> Iterator[Start]:
    """Yield the user's first guesses, and the `alternatives` that the model's earlier fits have met.

    Only a model that is written out whole has such starts.
    """
    if answer.model.holes:
        return
    values = answer.solution.unknowns
    guesses = answer.first_guesses
    guessed = np.where(np.isnan(guesses), values, guesses)
    for constants in [guessed, *alternatives]:
        if len(constants) != len(values):
            continue
        if not np.allclose(constants, values, rtol=1e-6, atol=0):
            yield Start(constants, is_screened=False)


def exchanges(answer: Answer) -> Iterator[Start]:
    """Yield the answer's constants with two of them swapped.

    Consecutive steps, such as absorption and elimination, often look alike in either order.
    """
    values = answer.solution.unknowns
    if answer.model.holes or len(values) > _MOST_EXCHANGED:
        return
    low, high = answer.limits.T
    for a, b in combinations(range(len(values)), 2):
        if not _are_alike(values[a], values[b]):
            continue
        swapped = values.copy()
        swapped[a] = values[b]
        swapped[b] = values[a]
        is_within_bounds = (low <= swapped).all() and (swapped <= high).all()
        if is_within_bounds and keeps_order(answer.model, swapped):
            yield Start(swapped, is_screened=True)


def _are_alike(a: float, b: float) -> bool:
    """Return whether two constants have the same sign, and sizes that are not too far apart."""
    if b == 0:
        return False
    return 1 / _WIDEST_EXCHANGE < a / b < _WIDEST_EXCHANGE


def other_optima(fit: FinalFit, care: Care, starts: Iterable[Start]) -> list[Array]:
    """Descend from each start, move the fit to the best optimum, and return the unknowns of the other good ones."""
    work_limit = fit.response.work + care.work
    others = []
    for start in starts:
        if fit.response.work > work_limit or fit.stop():
            break
        point = _distinct_optimum(fit, start)
        if point is None:
            continue
        is_better = point.misfit < fit.point.misfit - SAME
        if is_better and fit.is_in_order(point):
            others.append(fit.point.z)
            _adopt(fit, point, care)
        else:
            others.append(point.z)
    return others


def try_afresh(fit: FinalFit, care: Care, starts: Iterable[Array], is_suspect: Callable[[], bool]) -> None:
    """Rescue a suspect fit by full descents from independent constants, and move it to any better optimum.

    This ends when the fit is no longer suspect, when several descents agree with it, or when the work is spent.
    Unlike `other_optima`, it trusts neither the fit's scales nor its linearisation, and keeps no worse optimum.
    """
    work_limit = fit.response.work + care.work
    remaining = iter(starts)
    n_agreeing = 0
    while n_agreeing < Final.AGREEING and fit.response.work < work_limit:
        if fit.stop() or not is_suspect():
            break
        constants = next(remaining, None)
        if constants is None:
            break
        first = fit.point_with(constants)
        if first.misfit == np.inf:
            continue
        surface = Surface(fit.objective, first, fit.stop)
        point, _ = surface.descend(first, _TOLERANCE, care.iterations)
        gain = fit.point.misfit - point.misfit
        if abs(gain) < _AGREEMENT:
            n_agreeing += 1
        elif gain > 0 and fit.is_in_order(point):
            _adopt(fit, point, care)
            n_agreeing = 1


def _adopt(fit: FinalFit, point: Point, care: Care) -> None:
    fit.restart_at(point)
    fit.polish(care.tolerance, care.iterations)


def _distinct_optimum(fit: FinalFit, start: Start) -> Point | None:
    """Return the optimum that a start leads to, or None if that is the fit's own or is clearly worse."""
    least = fit.point.misfit
    reach = fit.significance(widening=1.0).rise(quantile(_KEPT_LEVEL, fit.freedom))
    point = _descend(fit, start, hopeless=least + reach + _PROMISING)
    if point is None:
        return None
    if point.misfit < least - SAME:
        return point
    if point.misfit < least + reach and not _is_in_same_basin(fit, point):
        return point
    return None


def _descend(fit: FinalFit, start: Start, hopeless: float) -> Point | None:
    """Return where a descent from the start ends, or None if it was given up.

    It is given up once it enters the basin of the fit's own optimum. A screened start is also given up if the
    linearised model promises no misfit below `hopeless`.
    """
    point = fit.point_with(start.constants)
    if point.misfit == np.inf:
        return None
    surface = fit.surface
    if fit.has_runaway:
        surface = Surface(fit.objective, point, fit.stop)

    rounds = _ROUNDS_IF_SCREENED if start.is_screened else _ROUNDS
    for _ in range(rounds):
        if fit.stop():
            return None
        is_no_better = point.misfit > fit.point.misfit - SAME
        if is_no_better and _is_in_same_basin(fit, point):
            return None
        if start.is_screened and _promised_misfit(fit, surface, point) > hopeless:
            return None
        point, converged = surface.descend(point, _TOLERANCE, _ITERATIONS_PER_ROUND)
        if converged:
            break
    return point


def _promised_misfit(fit: FinalFit, surface: Surface, point: Point) -> float:
    """Return the misfit that the linearised model promises after a Gauss-Newton step with next to no damping."""
    wide_scales = 1e3 * surface.sizes(point.z)
    gain = Quadratic(point, wide_scales, surface.n_shared).gain
    with_held_noise = point.misfit - gain

    sum_of_squares = point.residuals @ point.residuals + 1e-300
    explained = min(2 * gain / sum_of_squares, 1 - 1e-12)
    count = fit.objective.measurements.count
    with_free_noise = point.misfit + 0.5 * count * np.log1p(-explained)
    return float(min(with_free_noise, with_held_noise))


def _is_in_same_basin(fit: FinalFit, point: Point) -> bool:
    """Return whether the misfit has no ridge between that point and the fit's optimum."""
    best = fit.point
    if fit.has_runaway:
        # The derivatives by a runaway constant vanish however far away the point is, so the means are compared.
        change = best.roots * (point.means - best.means)
        return bool(np.linalg.norm(change) < 1)

    step = point.z - best.z
    n_local = len(fit.objective.unknowns.priors)
    shared_jacobian = best.slopes[:, n_local:]
    linearised_change = shared_jacobian @ step[: fit.surface.n_shared]
    if np.linalg.norm(linearised_change) < 1:
        return True
    if not point.misfit < best.misfit + _PROMISING:
        return False
    ridge = max(point.misfit, best.misfit) + SAME
    between = [best.z + fraction * step for fraction in (0.5, 0.2)]
    return all(fit.objective.misfit(z) < ridge for z in between)
