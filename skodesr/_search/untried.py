"""The odds that the true form is one that no search has tried, against all that were.

A search meets a few thousand of the countless forms. The others that could still be true are those which the data
cannot tell from the leader. They are its *relatives*, and the odds of each kind are added up.

One more term. For a term φ that the leader lacks, let the coefficient have a normal prior with the deviation s. With
the score u and the information I of further_terms.py, the Bayes factor for having that term is

    exp(½ s² u² / (1 + s² I)) / √(1 + s² I)

It is near 1 for a term that the data could not show, small for one that they rule out, and large for one that they
ask for. Its mean over some plain terms stands for all.

A term of another shape. A term whose constant has the relative error ε is known only to about ε of its size. By Savage
and Dickey's ratio, the odds of all shapes that differ from it by less are in proportion to ε. A long form has more such
relatives, and a search has tried fewer of them, so the odds grow with the price of its structure.

A faster oscillation. At evenly spaced times, a linear system of the frequency ω fits exactly as well as its aliases
m Ω ± ω, where Ω is the frequency of sampling. Under a prior that is flat in the logarithm of the frequency, each alias
has the odds ω / (m Ω ± ω).

benchmarks/calibration.py tests the factors on these odds, which stand in `settings.Untried`.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, Expr, holes_of, mul, number, variable, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.further_terms import standard_errors, tests_of_terms
from skodesr._fitting.hole_influence import finite_or_zero, jacobian_by_unknowns
from skodesr._fitting.problem import Problem
from skodesr._search.cost import Weighing
from skodesr._search.pool import losing_overflows
from skodesr._search.settings import Untried

# Further terms hold at most so many variables in all, and only the first few of them in products and powers.
_MOST_VARIABLES = 12
_MOST_MULTIPLIED = 5
# Whether a model has a term already is judged at so many points, which are moved off the data by up to this share.
_N_PROBES = 80
_JITTER = 0.4
# It has the term if its constants can imitate all but this share of it there.
_IMITATED = 1e-6


def odds_of_relatives(
    problem: Problem, fit: Fit, points: Array, weighing: Weighing, structure: float, settings: Untried
) -> float:
    """Return the odds of the relatives with one more term, or with one of another shape, against the fitted form.

    `points` `(variables, points)` are a sample of the data, and `structure` is the mean price of the discovered
    equations without their constants.
    """
    share = weighing.share * _share_of_information(problem, fit, weighing)
    with losing_overflows():
        one_more = settings.one_more_term * _bayes_factor_of_terms(problem, fit, points, share, settings)
        log_growth = min(settings.growth * structure, 100.0)
        other_shape = settings.other_shape * _sum_of_errors(problem, fit, share) * math.exp(log_growth)
        if math.isfinite(one_more + other_shape):
            return one_more + other_shape
    return settings.unmeasured


def _share_of_information(problem: Problem, fit: Fit, weighing: Weighing) -> float:
    """Return the factor on the information that a fit has at its own most likely level of noise."""
    if weighing.dispersions:
        return fit.level / max(weighing.dispersions.values())
    # With that level integrated out, the constants follow Student's distribution, which has this larger variance.
    spare = problem.count - len(fit.unknowns)
    return max(spare - 2, 0.5) / problem.count


def _sum_of_errors(problem: Problem, fit: Fit, share: float) -> float:
    """Return the sum of the constants' relative errors, each up to 1.

    A constant that differs by run is left out. Its error is that of a mean, and says little of its term's shape.
    """
    errors = standard_errors(problem, fit) / math.sqrt(share)
    is_shared = ~fit.population.loadings.any(axis=1)
    relative_errors = errors / (np.abs(fit.unknowns) + 1e-300)
    return float(np.fmin(relative_errors, 1.0)[is_shared].sum())


def _bayes_factor_of_terms(
    problem: Problem, fit: Fit, points: Array, share: float, settings: Untried
) -> float:
    """Return the mean Bayes factor of one more term, summed over the equations."""
    probes = _moved_off_data(points)
    tangents = _tangents(problem, fit, probes)
    log_factors = []
    for equation in _open_equations(fit):
        terms = _further_terms(fit, equation, points, probes, tangents)
        if not terms:
            continue
        scores, informations = tests_of_terms(problem, fit, equation, terms)
        deviation = settings.term_size * _root_mean_square(evaluate([fit.system[equation]], points))[0]
        narrowing = 1 + deviation**2 * share * informations
        of_terms = 0.5 * (deviation * share * scores) ** 2 / narrowing - 0.5 * np.log(narrowing)
        log_factors.append(logsumexp(of_terms) - math.log(len(terms)))
    if not log_factors:
        return 0.0
    return math.exp(min(float(logsumexp(log_factors)), math.log(settings.largest_factor)))


def _open_equations(fit: Fit) -> list[int]:
    """Return the equations that were left to the search. A whole model stands for all but velocities and outputs."""
    model = fit.model
    if model.holes:
        return [i for i, equation in enumerate(model.equations) if holes_of(equation)]
    fixed = {*model.outputs, *(velocity.state for velocity in model.velocities.values())}
    return [i for i in range(len(model.equations)) if i not in fixed]


def _further_terms(fit: Fit, equation: int, points: Array, probes: Array, tangents: Array) -> list[Expr]:
    """Return the plain terms that an equation lacks, each scaled to a root mean square of 1 at the `points`."""
    used = variables_of(fit.system[equation])
    no_terms_of = {*fit.model.dose_variables, *fit.model.outputs}
    indices = sorted(set(range(len(points))) - no_terms_of, key=lambda k: (k not in used, k))
    monomials = list(_monomials([variable(k) for k in indices[:_MOST_VARIABLES]]))
    sizes = _root_mean_square(evaluate(monomials, points))

    changes = np.zeros((len(monomials), len(fit.system), probes.shape[1]))
    changes[:, equation] = finite_or_zero(evaluate(monomials, probes))
    changes = _unit_rows(changes.reshape(len(monomials), -1))
    is_new = np.linalg.norm(changes - changes @ tangents @ tangents.T, axis=1) > _IMITATED
    is_usable = is_new & (sizes > 0) & np.isfinite(sizes)
    return [mul(number(1 / sizes[k]), monomials[k]) for k in np.flatnonzero(is_usable)]


def _monomials(variables: list[Expr]) -> Iterator[Expr]:
    """Yield 1, the variables, their products of two, and their cubes."""
    yield ONE
    yield from variables
    multiplied = variables[:_MOST_MULTIPLIED]
    for first, second in combinations_with_replacement(multiplied, 2):
        yield mul(first, second)
    for one in multiplied:
        yield mul(one, one, one)


def _moved_off_data(points: Array) -> Array:
    """Return points near the data, but off any curve on which those lie."""
    rng = np.random.default_rng(0)
    chosen = points[:, rng.integers(points.shape[1], size=_N_PROBES)]
    return np.ascontiguousarray(chosen * rng.uniform(1 - _JITTER, 1 + _JITTER, chosen.shape))


def _tangents(problem: Problem, fit: Fit, probes: Array) -> Array:
    """Return an orthonormal basis of the changes that the constants can make to all equations at the `probes`."""
    n_unknowns = len(fit.solution.unknowns)
    n_values = len(fit.system) * probes.shape[1]
    if not n_unknowns:
        return np.zeros((n_values, 0))
    jacobian = finite_or_zero(jacobian_by_unknowns(fit.model, fit.solution, probes))
    by_direction = problem.directions(fit)[:n_unknowns].T @ jacobian.reshape(n_unknowns, n_values)
    return np.asarray(linalg.orth(_unit_rows(by_direction).T, rcond=1e-9))


def _unit_rows(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300))


def _root_mean_square(rows: Array) -> Array:
    return np.asarray(np.sqrt((rows**2).mean(axis=1)))
