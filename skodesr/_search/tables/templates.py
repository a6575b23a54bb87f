"""Plain fillings for unknown functions that stand inside a formula of the user's.

The search of such a hole sees the model linearised around a fit. So it cannot leave a start at which the hole has no
influence, as in cos(f) at f = 0. Nor can it see that a constant of the filling only repeats another, as in f*g. Both
are mended here, by fits of the whole model.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.numbers import nearest_simple
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.rewriting import spread_numbers, tidy
from skodesr._expressions.tree import (
    Expr,
    add,
    constant,
    constants_of,
    holes_of,
    mul,
    number,
    power,
    variable,
    walk,
    with_leaves,
)
from skodesr._fitting.fit import Fit
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.hole_influence import arguments_of
from skodesr._model.model import Model
from skodesr._search.edits import simplifications
from skodesr._search.pool import Candidate
from skodesr._search.tables.fitter import PRECISE
from skodesr._search.tables.search import TableSearch

# A hole within a wave starts as a line or a square, whose angle changes by each of these many radians over the data.
_RADIANS = (1.5, *range(3, 42, 3))
# Each argument gets such starts only if there are at most so many.
_MOST_ARGUMENTS = 4
# So many leaders are simplified, each in at most so many steps.
_LEADERS = 2
_STEPS = 8
# A constant that lies within this relative distance of a simple number is tried at that number.
_EXACTLY = 1e-6


def linear_starts(search: TableSearch, start: Fit) -> Iterator[Fit]:
    """Yield starts in which the unknown functions are lines or chirps, and named constants have natural sizes."""
    model = search.model
    rows = search.sample.rows
    named = tuple(Guesses.for_table(model, rows.x, rows.y).first.tolist())
    start = search.sample.start(model, start.solution._replace(constants=named))
    inner = [k for k, hole in enumerate(model.holes) if hole.equation is None]
    for index in inner:
        points = np.nan_to_num(arguments_of(model, start.solution, index, rows.x))
        if len(points) > _MOST_ARGUMENTS:
            continue
        in_wave = _stands_in_wave(model, index)
        for k, values in enumerate(points):
            for filling in _first_fillings(k, values, in_wave):
                yield start.with_filling(index, filling)


def _first_fillings(k: int, values: Array, in_wave: bool) -> Iterator[Expr]:
    """Yield fillings in the argument `k` alone, which takes those `values`."""
    for exponent, phase in product((1, 2), (0.0, np.pi / 2)) if in_wave else [(1, 0.0)]:
        width = float(np.ptp(values**exponent)) or 1.0
        for slope in [1.0, *(radians / width for radians in (_RADIANS if in_wave else _RADIANS[:1]))]:
            yield add(constant(phase), mul(constant(slope), power(variable(k), exponent)))


def _stands_in_wave(model: Model, index: int) -> bool:
    waves = [node for equation in model.equations for node in walk(equation) if node.op in (SIN, COS)]
    return any(index in holes_of(wave) for wave in waves)


def has_inner_holes(search: TableSearch) -> bool:
    return search.options.fit_constants and any(hole.equation is None for hole in search.model.holes)


def simplify_fillings(search: TableSearch) -> None:
    """Simplify the leaders' fillings one step after another, for as long as that lowers the whole model's cost."""
    for leader in search.pool.ranked()[:_LEADERS]:
        tried: set[object] = {leader.fit.key}
        for _ in range(_STEPS):
            best = min([leader, *_simpler(search, leader, tried)], key=lambda candidate: candidate.cost)
            if best is leader:
                break
            leader = best


def _simpler(search: TableSearch, parent: Candidate, tried: set[object]) -> Iterator[Candidate]:
    for index, hole in enumerate(search.model.holes):
        if hole.equation is not None:
            continue
        for filling in _simpler_fillings(search, parent.fit.fillings[index], len(hole.arguments)):
            start = parent.fit.with_filling(index, filling)
            if start.key in tried or search.pricing.price(search.sample, start) == np.inf:
                continue
            tried.add(start.key)
            search.budget.count()
            candidate = search.pool.keep(search.fitter.fit(search.sample, start, PRECISE), parent.sources)
            if candidate is not None:
                yield candidate


def _simpler_fillings(search: TableSearch, filling: Expr, n_arguments: int) -> Iterator[Expr]:
    """Yield each bare argument, the filling with one constant fixed or its sign reversed, and with a part removed."""
    for k in range(min(n_arguments, _MOST_ARGUMENTS)):
        yield variable(k)
        yield mul(constant(), variable(k))
    values = constants_of(filling)
    for k, value in enumerate(values):
        simple, distance = nearest_simple(value)
        for fixed in {1.0, np.copysign(1.0, value), simple if distance < _EXACTLY else 1.0}:
            yield with_leaves(filling, (number(fixed) if j == k else None for j in range(len(values))))
    yield spread_numbers(mul(number(-1), filling))
    yield from map(tidy, simplifications(filling, search.pricing.prior))
