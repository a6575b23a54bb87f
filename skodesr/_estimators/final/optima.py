"""Other maxima of the likelihood: a better one replaces the fit's, and one nearly as good is reported beside it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.fitting import FinalFit
from skodesr._expressions.operators import ADD, COS, SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, parameters_of, variables_of, walk
from skodesr._inference.descent import Surface
from skodesr._inference.objective import Point
from skodesr._inference.quadratic import Quadratic
from skodesr._model.catalogue.ordering import keeps_order

SAME = 0.02  # nats within which two optima are equally good
_PROMISING = 10.0  # nats that a start may still trail by after a full step of the linearised model
_ROUNDS, _ITERATIONS = 8, 5  # from another start
_MOST_EXCHANGED = 10  # constants
_WIDEST_EXCHANGE = 300.0  # their ratio


def further_starts(answer: Answer, alternatives: Sequence[Array]) -> Iterator[tuple[Array, bool]]:
    """For a model that is written out whole: the user's first guesses, and the `alternatives` that its fit has met.

    Each comes with whether it may be screened, which these may not.
    """
    if answer.model.holes:
        return
    values = answer.solution.unknowns
    guesses = np.array([np.nan if one.guess is None else one.guess for one in answer.model.constants])
    for start in [np.where(np.isnan(guesses), values, guesses), *alternatives]:
        if len(start) == len(values) and not np.allclose(start, values, rtol=1e-6, atol=0):
            yield start, False


def exchanges(answer: Answer) -> Iterator[tuple[Array, bool]]:
    """The constants with two of them swapped. Consecutive steps, such as absorption and elimination, often look alike
    in either order.
    """
    values, (low, high) = answer.solution.unknowns, answer.limits.T
    for a, b in (
        combinations(range(len(values)), 2)
        if len(values) <= _MOST_EXCHANGED and not answer.model.holes
        else ()
    ):
        swapped = values.copy()
        swapped[[a, b]] = values[[b, a]]
        is_alike = values[b] and 1 / _WIDEST_EXCHANGE < values[a] / values[b] < _WIDEST_EXCHANGE
        if (
            is_alike
            and (low <= swapped).all()
            and (swapped <= high).all()
            and keeps_order(answer.model, swapped)
        ):
            yield swapped, True


def descended(fit: FinalFit, constants: Array, reach: float, screened: bool) -> Point | None:
    """The optimum from those constants, unless it is the fit's own or trails that by more than `reach` nats.

    If starts are `screened`, one is dropped as soon as the linearised model sees no way to come near.
    """
    best = fit.point
    if (point := fit.objective.at(fit.parameters.nearest(best.z, constants))).misfit == np.inf:
        return None
    surface = Surface(fit.objective, point, fit.stop) if fit.has_runaway else fit.surface
    count = fit.objective.measurements.count
    for _ in range(_ROUNDS * (1 if screened else 2)):
        if fit.stop() or (point.misfit > best.misfit - SAME and _is_near(fit, point)):
            return None
        gain = Quadratic(point, 1e3 * surface.sizes(point.z), surface.n_shared).gain
        explained = min(2 * gain / (point.residuals @ point.residuals + 1e-300), 1 - 1e-12)
        hoped = min(point.misfit + 0.5 * count * np.log1p(-explained), point.misfit - gain)
        if screened and hoped > best.misfit + reach + _PROMISING:
            return None
        point, converged = surface.descend(point, SAME / 20, _ITERATIONS)
        if converged:
            break
    if point.misfit < best.misfit - SAME or (point.misfit < best.misfit + reach and not _is_near(fit, point)):
        return point
    return None


def _is_near(fit: FinalFit, point: Point) -> bool:
    """Whether the misfit has no ridge between it and the fit's optimum."""
    highest = max(point.misfit, fit.point.misfit) + SAME
    step = point.z - fit.point.z
    if fit.has_runaway:  # whose slopes vanish, however far away the point is
        return bool(np.linalg.norm(fit.point.roots * (point.means - fit.point.means)) < 1)
    if (
        np.linalg.norm(
            fit.point.slopes[:, len(fit.objective.unknowns.priors) :] @ step[: fit.surface.n_shared]
        )
        < 1
    ):
        return True
    is_close = point.misfit < fit.point.misfit + _PROMISING
    return is_close and all(
        fit.objective.misfit(fit.point.z + share * step) < highest for share in (0.5, 0.2)
    )


def is_meant(answer: Answer, constants: Array, others: Iterable[Array], is_tied: bool) -> bool:
    """Whether an optimum says something that the `others` do not, of which the first is the best.

    The catalogue's order rules out some. Of two that are equally good, the user's first guesses say which is meant.
    And one may only relabel another.
    """
    if not keeps_order(answer.model, constants):
        return False
    others = list(others)
    if is_tied:
        guesses = np.array([np.nan if one.guess is None else one.guess for one in answer.model.constants])
        if _distance(constants, guesses) > _distance(others[0], guesses) + 0.1:
            return False
    return not any(_relabels(answer, constants, other) for other in others)


def _distance(constants: Array, guesses: Array) -> float:
    own = constants[: len(guesses)]
    return float(np.nansum(np.abs(own - guesses) / (np.abs(own) + np.abs(guesses) + 1e-300)))


def _relabels(answer: Answer, first: Array, second: Array) -> bool:
    """Whether two sets of constants differ only in their signs, or give the same equations by a swap or a phase."""
    if _are_close(np.abs(first), np.abs(second)):
        return True
    equations = answer.parametrised.equations
    waves = (node for equation in equations for node in walk(equation) if node.op in (SIN, COS, TAN))
    phases = {k for node in waves for k in parameters_of(node) if _is_phase(node, k)}
    kept = [k for k in range(len(first)) if k not in phases]
    if not _are_close(np.sort(np.abs(first[kept])), np.sort(np.abs(second[kept]))):
        return False
    if not answer.sizes.size:  # a formula that fits as well with the same numbers is the same formula
        return True
    points = answer.sizes[:, None] * np.random.default_rng(0).uniform(0.5, 1.5, (len(answer.sizes), 8))
    rates = [evaluate(answer.with_unknowns(values).dynamics.rates, points) for values in (first, second)]
    return bool((np.abs(rates[0] - rates[1]) <= 0.02 * np.abs(rates[0]).max(axis=1, keepdims=True)).all())


def _is_phase(wave: Expr, k: int) -> bool:
    """Whether constant k stands in a wave's argument as, or in, a term without any variable."""
    return any(
        k in parameters_of(node) and not variables_of(node)
        for sum_ in walk(wave)
        if sum_.op == ADD
        for node in sum_.args
    )


def _are_close(a: Sequence[float] | Array, b: Sequence[float] | Array) -> bool:
    return bool(np.allclose(a, b, rtol=0.02, atol=0))
