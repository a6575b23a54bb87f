"""The row that begins an attempt from random systems, for runs whose few points may hide their turns from a smoother.

Each *structure* names the terms of every rate. It is fitted from random coefficients on very short segments, which
needs no smoother. The closest of all those fits begins the attempt.
"""

from collections.abc import Sequence

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr, System, add, constant, mul, split, terms_of, variable
from skodesr._fitting.fit import Fit
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.stepping import Steps
from skodesr._search.edits import loosen
from skodesr._search.holes import Offer
from skodesr._search.library import monomials
from skodesr._search.pool import Pool
from skodesr._search.systems import moves, starts
from skodesr._search.systems.attempt import PlainAttempt
from skodesr._search.systems.search import SystemSearch

Structure = list[list[Expr]]  # For each rate, these are its terms without coefficients.

_FASTEST = (
    2.5  # A first coefficient is at most about this large, in units of one over the gap between points.
)
_SLOWEST_POWER = 0.4  # And it is at least about that size to this power.
_NONLINEAR_SHARE = 0.1  # The terms after the constant and the linear ones begin so much smaller.
_PRICE_OF_A_CONSTANT = 1.5  # Among these first fits, each constant must gain so many nats.


def is_wanted(search: SystemSearch) -> bool:
    return starts.wants_another_attempt(search) and starts.is_sparse(search)


def search_from_random_systems(search: SystemSearch) -> None:
    search.run(search.new_plain_attempt(), _from_random_systems)


def _from_random_systems(attempt: PlainAttempt) -> None:
    ladder = attempt.settings.systems.ladder
    path, noise = starts.first_path(attempt, raw=True)
    problem = starts.first_problem(attempt, path, noise, ladder[0], Steps.least(attempt.workspace.data))
    start = starts.open_pool(attempt, problem)

    count = attempt.budget.scaled(attempt.settings.systems.random_systems)
    fits = []
    for structure in [*_polynomials(attempt, count), *_blends(attempt, count)]:
        attempt.budget.count()
        drawn = start.with_fillings(_with_random_coefficients(attempt, structure))
        fits.append(problem.fit(drawn, attempt.settings.loop.iterations))
    closest = min(fits, key=_rough_cost)

    attempt.pool = Pool(problem, attempt.pool.pricing, attempt.pool.weighing)
    if attempt.pool.enter(closest.unfitted()):
        attempt.screening.stock(closest, problem.path(closest).variables)
        _fit_offers(attempt)
        moves.refill(attempt)
        attempt.ladder = ladder[1:]


def _rough_cost(fit: Fit) -> float:
    return fit.misfit + _PRICE_OF_A_CONSTANT * len(fit.unknowns)


def _polynomials(attempt: PlainAttempt, count: int) -> list[Structure]:
    """Return so many structures, in which linear, Lotka-Volterra and full polynomial systems take turns."""
    n_states = attempt.workspace.data.n_states
    n_variables = len(attempt.workspace.model().holes[0].arguments)
    linear = monomials(n_variables, 1)
    lotka_volterra = [[mul(variable(i), term) for term in linear] for i in range(n_states)]
    kinds = [[linear] * n_states, lotka_volterra, [monomials(n_variables, 2)] * n_states]
    if n_variables <= 2:
        kinds.append([monomials(n_variables, 3)] * n_states)
    return [kinds[trial % len(kinds)] for trial in range(count)]


def _blends(attempt: PlainAttempt, count: int) -> list[Structure]:
    """Return so many structures in which each rate has the terms of two of its offers, if all rates have some."""
    offers = attempt.screening.offers
    if not offers or not all(offers):
        return []
    return [[_terms_of_two(own, attempt.rng) for own in offers] for _ in range(count)]


def _terms_of_two(offers: Sequence[Offer], rng: np.random.Generator) -> list[Expr]:
    bodies = {}
    for _ in range(2):
        # The square favours the earlier offers, which are the likelier ones.
        offer = offers[int(len(offers) * rng.random() ** 2)]
        for term in terms_of(offer.filling):
            body = split(term)[1]
            bodies[body.form] = body
    return list(bodies.values())


def _with_random_coefficients(attempt: PlainAttempt, structure: Structure) -> System:
    rng = attempt.rng
    speed = (_FASTEST / attempt.workspace.data.step) ** rng.uniform(_SLOWEST_POWER, 1)
    fillings = []
    for hole, bodies in zip(attempt.workspace.model().holes, structure, strict=True):
        coefficients = speed * rng.normal(size=len(bodies))
        coefficients[len(hole.arguments) + 1 :] *= _NONLINEAR_SHARE
        terms = [
            mul(constant(coefficient), body)
            for coefficient, body in zip(coefficients.tolist(), bodies, strict=True)
            if not hole.rule.bans(body)
        ]
        fillings.append(hole.rule.completed(add(*terms)))
    return tuple(fillings)


def _fit_offers(attempt: PlainAttempt) -> None:
    """Give each offer a real fit. With few points, screening is rough and such a fit is quick."""
    for k, offers in enumerate(attempt.screening.offers):
        if not offers:
            continue
        best = attempt.pool.best
        regression = attempt.screening.around(attempt.pool.problem, best.fit)(k)
        for offer in offers:
            attempt.budget.count()
            rng = attempt.rng if offer.guessed else None
            filling, error = fit_equation(regression, tidy(loosen(offer.filling)), rng=rng)
            if error < np.inf:
                sources = (*best.sources[:k], offer.source, *best.sources[k + 1 :])
                attempt.pool.enter(best.fit.unfitted().with_filling(k, loosen(filling)), sources)
